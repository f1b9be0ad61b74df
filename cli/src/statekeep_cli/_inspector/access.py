"""Keeping the machine's other users out: a token in the first address, and then in a cookie."""

import secrets
from collections.abc import Iterable
from typing import Any
from urllib.parse import urlencode
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from werkzeug import Request, Response
from werkzeug.http import dump_cookie

_REFUSAL = "Open the inspector with the whole link that `statekeep ui` printed, token included.\n"


class TokenGate:
    """It wraps the whole application, whose error pages name the store and its namespaces."""

    def __init__(self, app: WSGIApplication) -> None:
        self.token = secrets.token_hex(24)
        self._app = app

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        request = Request(environ)
        # Browsers share a host's cookies among its ports, and two inspectors may run at once.
        port = request.host.rpartition(":")[2]
        name = f"statekeep-{port if port.isascii() and port.isdigit() else 80}"
        if not self._is_token(request.args.get("token", "")):
            is_known = any(map(self._is_token, request.cookies.getlist(name)))
            app = self._app if is_known else Response(_REFUSAL, 403)
            return app(environ, start_response)

        def start_with_cookie(status: str, headers: list[tuple[str, str]], *rest: Any) -> Any:
            cookie = dump_cookie(name, self.token, httponly=True, samesite="Lax")
            return start_response(status, [*headers, ("Set-Cookie", cookie)], *rest)

        # Pages repeat their arguments in links.
        query = urlencode([pair for pair in request.args.items(multi=True) if pair[0] != "token"])
        return self._app({**environ, "QUERY_STRING": query}, start_with_cookie)

    def _is_token(self, given: str) -> bool:
        return given.isascii() and secrets.compare_digest(given, self.token)
