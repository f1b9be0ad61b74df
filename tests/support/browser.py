"""The inspector as a child process, and headless Chromium to look at it."""

import re
import shutil
import subprocess
from contextlib import closing, contextmanager

from support import missing
from support.command import PROGRAM
from support.packages import require
from support.programs import running

_OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextmanager
def inspector(uri):
    """Gives the link that it prints, which has its token."""
    command = [*PROGRAM, "ui", "--port", "0", "--uri", uri]
    with running(command, stdout=subprocess.PIPE, text=True) as process:
        yield re.search(r"http://127\.0\.0\.1:\d+/\S+", process.stdout.readline())[0]


def new_page(browser, link, **options):
    """A page of its own that has the inspector's cookie, and takes paths."""
    page = browser.new_page(base_url=link, **options)
    assert page.request.get(link.replace("/?", "/static/icon.svg?")).ok
    return page


def texts(page, selector):
    return page.locator(selector).all_inner_texts()


@contextmanager
def chromium():
    require("playwright")
    from playwright.sync_api import sync_playwright  # noqa: PLC0415

    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        missing("chromium is not on PATH")
    with (
        sync_playwright() as playwright,
        closing(playwright.chromium.launch(executable_path=program, args=_OFFLINE)) as browser,
    ):
        yield browser
