"""What all pages share: paging, and the namespaces at the side."""

from collections.abc import Iterable
from itertools import islice
from typing import Any, NamedTuple, TypeVar

from flask import g, render_template

from statekeep import NotFoundError
from statekeep_cli._inspector.links import given, number

T = TypeVar("T")

ROWS = 50
_MOST_NAMESPACES = 30


class Paging(NamedTuple):
    number: int
    has_next: bool
    #: The number of the last page, where that is cheap to know.
    last: int | None = None


def page_of(items: Iterable[T]) -> tuple[list[T], Paging]:
    page = max(1, number("page"))
    found = list(islice(items, page * ROWS + 1))
    check_page(page, max(1, -(-len(found) // ROWS)))
    return found[(page - 1) * ROWS :][:ROWS], Paging(page, len(found) > page * ROWS)


def check_page(page: int, last: int) -> None:
    if page > last:
        raise NotFoundError(f"There is no page {page:,}. The last is page {last:,}.")


def render(template: str, **values: Any) -> str:
    below = g.keep.namespaces()
    return render_template(
        template, below=below[:_MOST_NAMESPACES], below_count=len(below), q=given("q"), **values
    )
