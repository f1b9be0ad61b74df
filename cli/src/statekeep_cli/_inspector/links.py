"""Names in URLs. Browsers rewrite line ends and surrogates, so names travel as plain ASCII."""

from urllib.parse import quote, unquote

from flask import abort, g, request, url_for

_NAMES = {"thread", "track", "at", "key"}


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
    path = g.get("path", []) if ns is None else ns
    return url_for(f"pages.{page}", ns=list(map(token, path)), **query)  # type: ignore[arg-type]


def given(key: str) -> str:
    """An argument of this request, or ""."""
    value = request.args.get(key, "")
    return name(value) if key in _NAMES else value


def number(key: str, default: int = 0) -> int:
    return min(max(request.args.get(key, default, type=int), 0), 10**9)
