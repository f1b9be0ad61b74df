"""Names in URLs. Browsers rewrite line ends and surrogates, so names travel as plain ASCII."""

from urllib.parse import parse_qsl, quote, unquote, urlencode

from flask import abort, g, request, url_for

from statekeep.reading import Place

_NAMES = {"thread", "track", "at", "key", "message"}
# What a list was showing. The pages that it leads to pass it on, for their breadcrumbs.
_LIST_ARGUMENTS = "q", "deep", "owner", "status", "page"
_LISTS = "threads", "keys"
_DETAILS = "thread", "chat", "timeline", "key"


def token(text: str) -> str:
    return quote(text, safe="", errors="surrogatepass").replace("~", "%7E").replace("%", "~")


def name(text: str) -> str:
    try:
        return unquote(text.replace("~", "%"), errors="surrogatepass")
    except UnicodeError:
        abort(400, "The address is malformed.")


def link(page: str, /, ns: list[str] | None = None, **arguments: str | int | None) -> str:
    """The address of a page, in the present namespace unless `ns` is given."""
    query = {
        key: token(str(value)) if key in _NAMES else value
        for key, value in arguments.items()
        if value
    }
    if page in _DETAILS and ns is None and (listed := _listed()):
        query["back"] = urlencode(listed)
    path = g.get("path", []) if ns is None else ns
    return url_for(page, ns=list(map(token, path)), **query)  # type: ignore[arg-type]


def back(page: str) -> str:
    """The list that led here, with its search and its page."""
    return link(page, None, **_listed())


def to_part(thread_id: str, place: Place, mark: str = "") -> str:
    """It opens at a message or a part of one, on whichever page that is by then."""
    where: dict[str, str | int] = {"message": place.message.id, "part": place.part + 1}
    return link("chat", None, thread=thread_id, mark=mark, **where) + "#at"


def _listed() -> dict[str, str]:
    given = (
        request.args
        if request.endpoint in _LISTS
        else dict(parse_qsl(request.args.get("back", "")))
    )
    return {key: given[key] for key in _LIST_ARGUMENTS if given.get(key)}


def given(key: str) -> str:
    """An argument of this request, or ""."""
    value = request.args.get(key, "")
    return name(value) if key in _NAMES else value


def number(key: str, default: int = 0) -> int:
    return min(max(request.args.get(key, default, type=int), 0), 10**9)
