"""The list of a namespace's files, and their downloads."""

import re
from contextlib import suppress
from typing import TYPE_CHECKING

from flask import Response, g, send_file

from statekeep import PluginError
from statekeep_cli._catalog import UNREADABLE, mentions
from statekeep_cli._inspector.links import given
from statekeep_cli._inspector.paging import cursor, page_of, render

if TYPE_CHECKING:
    from statekeep_files import FileInfo, Files


def files() -> str:
    try:
        stored = _files().list(given("thread") or None)
    except PluginError as error:
        return render("files.html", problem=str(error))
    after, query = cursor(), given("q").strip()
    found = (
        file
        for file in reversed(stored)
        if (not after or _place(file) < after) and mentions([file.name, file.id], query)
    )
    rows, paging = page_of(found, _place)
    return render("files.html", rows=rows, paging=paging, thread_id=given("thread"))


def of_thread(thread_id: str) -> "list[FileInfo]":
    """Newest first. The page of files says why, if they cannot be listed."""
    with suppress(PluginError, *UNREADABLE):
        return _files().list(thread_id)[::-1]
    return []


def download_file() -> Response:
    """The stored type is never sent, so no browser shows or runs the content."""
    file = _files().info(given("id"))
    response = send_file(
        _files().open(file.id),  # type: ignore[arg-type]
        "application/octet-stream",
        as_attachment=True,
        download_name=re.sub(r"[^\w. ()-]", "_", file.name),
    )
    response.content_length = file.size
    return response


def _files() -> "Files":
    try:
        from statekeep_files import Files  # noqa: PLC0415 (it needs the extra)
    except ImportError as error:
        raise PluginError(
            "Listing files needs statekeep[files]: in statekeep's checkout, "
            'run pip install ".[files]".'
        ) from error
    return Files(g.keep)


def _place(file: "FileInfo") -> str:
    return f"{file.created_at:%Y%m%d%H%M%S%f}{file.id}"


PAGES = {"/files": files, "/files/download": download_file}
