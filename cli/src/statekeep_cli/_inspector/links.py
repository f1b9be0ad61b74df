"""Names in URLs. Browsers rewrite line ends and surrogates, so names travel as plain ASCII."""

from typing import Any
from urllib.parse import parse_qs, quote, unquote, urlencode

from flask import abort, g, request, url_for

from statekeep.reading import Place

_NAMES = {"thread", "track", "at", "key", "memory", "message", "branch"}
# What a list was showing. The pages that it leads to pass it on, for their breadcrumbs.
_LIST_ARGUMENTS = (
    "q",
    "deep",
    "owner",
    "status",
    "unrecorded",
    "collection",
    "level",
    "page",
    "after",
)
_DEPTHS = {str(depth) for depth in range(1, 101)}
_LISTS = "threads", "keys", "memories"
_DETAILS = "thread", "chat", "timeline", "key", "memory"


def token(text: str) -> str:
    return quote(text, safe="", errors="surrogatepass").replace("~", "%7E").replace("%", "~")


def name(text: str) -> str:
    try:
        return unquote(text.replace("~", "%"), errors="surrogatepass")
    except UnicodeError:
        abort(400, "The address is malformed.")


def link(page: str, /, ns: list[str] | None = None, **arguments: Any) -> str:
    """The address of a page, in the present namespace unless `ns` is given."""
    query: dict[str, Any] = {
        key: token(str(value)) if key in _NAMES else value
        for key, value in arguments.items()
        if value
    }
    here = g.get("path", [])
    path = here if ns is None else ns
    listed = _listed()
    # A form's address has no arguments, since a browser would drop them.
    if page in _DETAILS and query and (listed or path != here):
        # A list shows threads from below, so the way back may lead up.
        listed |= {"up": [str(len(path) - len(here))]} if path != here else {}
        query["back"] = urlencode(listed, doseq=True)
    return url_for(page, ns=list(map(token, path)), **query)


def back(page: str) -> str:
    """The list that led here, with its search and its page."""
    listed = _listed()
    up = listed.pop("up", [""])[0]
    return link(page, g.path[: -int(up)] if up in _DEPTHS else None, **listed)


def to_part(thread_id: str, place: Place, mark: str = "", ns: list[str] | None = None) -> str:
    """It opens at a message or a part of one, on whichever page that is by then."""
    where = {"message": place.message.id, "part": place.part + 1}
    return link("chat", ns, thread=thread_id, mark=mark, **where) + "#at"


def _listed() -> dict[str, list[str]]:
    if request.endpoint in _LISTS:
        given = {key: request.args.getlist(key) for key in _LIST_ARGUMENTS}
    else:
        given = parse_qs(request.args.get("back", ""))
    return {key: given[key] for key in (*_LIST_ARGUMENTS, "up") if any(given.get(key, ()))}


def given(key: str) -> str:
    """An argument of this request, or ""."""
    value = request.args.get(key, "")
    return name(value) if key in _NAMES else value


def number(key: str, default: int = 0) -> int:
    return min(max(request.args.get(key, default, type=int), 0), 10**9)
