import pytest

import statekeep
from support.browser import chromium, inspector, new_page
from support.folder_store import folder, keep
from support.showcase import fill_desk

__all__ = ["folder", "keep"]


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    path = tmp_path_factory.mktemp("inspected")
    with statekeep.open(path, sync=False) as opened:
        fill_desk(opened)
        with inspector(path) as address:
            yield opened, address


@pytest.fixture(scope="module")
def browser():
    with chromium() as opened:
        yield opened


@pytest.fixture
def page(browser, served):
    """It fails its test if it logs an error, or asks for anything from elsewhere."""
    address, faults = served[1].partition("?")[0], []
    with new_page(browser, served[1]) as page:
        page.on("console", lambda message: faults.append(message.text))
        page.on("pageerror", faults.append)
        page.on("request", lambda sent: sent.url.startswith(address) or faults.append(sent.url))
        yield page
    assert faults == []
