"""The inspector lists files, and sends each only as a download."""

import html
import re
import sys

import pytest

import statekeep
from statekeep_cli._inspector import paging
from statekeep_cli._inspector.app import create_app
from statekeep_files import Files

PAGE = b"<script>alert(1)</script>"


@pytest.fixture
def keep(memory_uri):
    with statekeep.open(memory_uri) as opened:
        yield opened


def rows(page):
    found = re.findall(r'<a class="row" href="([^"]*)">(.*?)</a>', page)
    return {html.unescape(name): html.unescape(address) for address, name in found}


def test_a_page_is_listed_as_text_and_sent_as_a_download(keep):
    file = Files(keep.namespace("ann")).put(PAGE, name='../<b id=x>"\r\n\udcff.html')
    client = create_app(keep).test_client()
    listed = client.get("/files?ns=ann").text
    [address] = re.findall(r'<a class="row" href="([^"]*)"', listed)
    assert ("<b id=x>" in listed, "text/html" in listed) == (False, True)
    answer = client.get(html.unescape(address))
    assert (answer.data, answer.content_type) == (PAGE, "application/octet-stream")
    assert answer.headers["Content-Disposition"] == 'attachment; filename="..__b id_x_____.html"'
    assert answer.headers["X-Content-Type-Options"] == "nosniff"
    assert client.get(f"/files/download?id={file.id}").status_code == 404


def test_files_are_paged_newest_first_and_searched(keep, monkeypatch):
    monkeypatch.setattr(paging, "ROWS", 2)
    for name in ("one", "two", "three"):
        Files(keep).put(b"", name=name)
    client = create_app(keep).test_client()
    first = client.get("/files").text
    following = html.unescape(re.search(r'href="(/files\?[^"]*after=[^"]*)"', first)[1])
    assert [*rows(first), *rows(client.get(following).text)] == ["three", "two", "one"]
    assert list(rows(client.get("/files?q=two").text)) == ["<mark>two</mark>"]


def test_the_page_names_the_missing_extra(keep, monkeypatch):
    monkeypatch.setitem(sys.modules, "statekeep_files", None)
    assert "statekeep[files]" in create_app(keep).test_client().get("/files").text
