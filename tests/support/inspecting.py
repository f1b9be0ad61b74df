"""A walk through the inspector's pages, for each kind of server."""

import statekeep
from statekeep_runs import Runs
from support.browser import inspector, new_page, texts
from support.embedders import Topics
from support.showcase import fill_desk


def assert_the_inspector_works(browser, uri):
    with statekeep.open(uri) as top, inspector(uri) as address, new_page(browser, address) as page:
        fill_desk(keep := top.namespace("ann"))
        keep.memories(Topics()).put("pet", "Has a cat")
        with Runs(keep).start("ticket-4821") as run:
            run.emit("Looking")
            page.goto("/")
            assert "Running 1" in " ".join(page.inner_text(".choices").split())
            page.goto("/?q=stoneware&deep=1&status=running")
            page.click("a.row")
            assert texts(page, "#at mark, .status") == ["Running.", "Stoneware"]
            page.wait_for_selector("#live >> text=Looking")
        page.wait_for_selector(".status:has-text('Finished')")
        for target, shown in [("Timeline", "24 of 24"), ("Keys", "policy"), ("Memories", "a cat")]:
            page.get_by_role("link", name=target).click()
            page.wait_for_selector(f"main:has-text('{shown}')")
