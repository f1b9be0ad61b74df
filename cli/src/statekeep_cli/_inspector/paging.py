"""What all pages share: paging, and the namespaces at the side."""

from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any, NamedTuple, TypeVar

from flask import g, render_template

from statekeep import NotFoundError
from statekeep_cli._inspector.links import given, name, number, token

T = TypeVar("T")

ROWS = 50
_MOST_NAMESPACES = 30
# A cursor only leads on, so an address keeps those of the last few pages to lead back.
_MOST_CURSORS = 8

Arguments = dict[str, str | int]


class Paging(NamedTuple):
    number: int
    #: What the addresses of the neighbouring pages need, where there are such pages.
    previous: Arguments | None
    next: Arguments | None
    #: The number of the last page, where that is cheap to know.
    last: int | None = None


def numbered(page: int, last: int) -> Paging:
    """For a list that grows only at its end."""
    if page > last:
        raise NotFoundError(f"There is no page {page:,}. The last is page {last:,}.")
    previous: Arguments | None = {"page": page - 1} if page > 1 else None
    return Paging(page, previous, {"page": page + 1} if page < last else None, last)


def cursor() -> str:
    """Where the page before this one ended, or ""."""
    return name(given("after").rpartition(",")[2])


def continued(next_cursor: str) -> Paging:
    """For a list that is read from a cursor. With an empty `next_cursor`, this page is its last."""
    trail = list(filter(None, given("after").split(",")))
    page = max(2, number("page")) if trail else 1

    def arguments(cursors: list[str], step: int) -> Arguments:
        return {"after": ",".join(cursors[-_MOST_CURSORS:]), "page": page + step}

    previous = arguments(trail[:-1], -1) if trail[1:] or page == 2 else None
    return Paging(
        page, previous, arguments([*trail, token(next_cursor)], 1) if next_cursor else None
    )


def page_of(items: Iterable[T], cursor_of: Callable[[T], str]) -> tuple[list[T], Paging]:
    """`items` are those that follow `cursor()`."""
    found = list(islice(items, ROWS + 1))
    return found[:ROWS], continued(cursor_of(found[ROWS - 1]) if found[ROWS:] else "")


def render(template: str, **values: Any) -> str:
    below = g.keep.namespaces()
    return render_template(
        template, below=below[:_MOST_NAMESPACES], below_count=len(below), q=given("q"), **values
    )
