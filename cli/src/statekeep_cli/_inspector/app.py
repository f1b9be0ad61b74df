"""The Flask application: security checks, error pages, and helpers for the templates."""

from difflib import get_close_matches
from typing import Any

from flask import Flask, Response, g, render_template, request
from markupsafe import Markup, escape
from werkzeug.exceptions import HTTPException, SecurityError

from statekeep import (
    ConfigError,
    FilePart,
    Keep,
    LimitError,
    NewerDataError,
    NotFoundError,
    StatekeepError,
)
from statekeep.reading import find
from statekeep_cli import _catalog, _terminal, _text_changes, _turns, _wording
from statekeep_cli._inspector import chat, files, links, lists, live, threads, timeline, values

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; "
        "img-src 'self' data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def create_app(top: Keep) -> Flask:
    app = Flask(__package__)
    # A page on another site can point its own name at 127.0.0.1, but cannot forge this header.
    app.config["TRUSTED_HOSTS"] = ["127.0.0.1", "localhost"]
    for module in (threads, lists, chat, live, timeline, values, files):
        for path, page in module.PAGES.items():
            app.add_url_rule(path, view_func=page)
    app.jinja_options = {"trim_blocks": True, "lstrip_blocks": True, "finalize": _encodable}
    for function in (links.link, links.token, links.back, links.to_part, _turns.outcome):
        app.add_template_global(function)
    app.jinja_env.globals.update(store=_store_name(top), differing=_text_changes.differing)
    app.jinja_env.tests.update(
        file=lambda value: isinstance(value, FilePart),
        found=lambda value: bool(g.mark) and _catalog.mentions([value], g.mark),
    )
    app.jinja_env.filters.update(
        {name: getattr(_wording, name) for name in ("size", "counted", "moment", "relative")},
        clipped=_wording.clipped,
        one_line=_wording.one_line,
        own_metadata=_wording.own_metadata,
        pretty=_wording.pretty,
        visible=_terminal.safe,
        legible=_wording.legible,
        in_words=_wording.in_words,
        contents=_turns.contents,
        about_file=_turns.about_file,
        token=links.token,
        picture=chat.picture,
        marked=_marked,
    )

    @app.before_request
    def enter_namespace() -> None:
        if request.routing_exception:
            raise request.routing_exception
        g.keep, g.path = top, []
        g.mark = (links.given("mark") or links.given("q")).strip()
        for name in map(links.name, request.args.getlist("ns")):
            child = g.keep.namespace(name)
            if name not in (names := g.keep.namespaces()):
                hint = "".join(
                    f" Did you mean {near!r}?" for near in get_close_matches(name, names, 1)
                )
                raise NotFoundError(f"There is no namespace {name!r}.{hint}")
            g.keep, g.path = child, [*g.path, name]

    @app.after_request
    def guard(response: Response) -> Response:
        response.headers.update(_HEADERS)
        if request.endpoint != "static":
            response.cache_control.no_store = True
        return response

    @app.errorhandler(HTTPException)
    def refuse(error: HTTPException) -> Response | tuple[str, int]:
        if isinstance(error, SecurityError):
            return Response("Open the inspector as 127.0.0.1.\n", 400, mimetype="text/plain")
        return render_template("error.html", message=error.description), error.code or 500

    @app.errorhandler(NewerDataError)
    def ask_for_newer(error: NewerDataError) -> tuple[str, int]:
        heading = "A newer release wrote this"
        return render_template("error.html", heading=heading, message=str(error)), 501

    @app.errorhandler(StatekeepError)
    def explain(error: StatekeepError) -> tuple[str, int]:
        status = 400 if isinstance(error, ConfigError | LimitError) else 500
        page = render_template("error.html", message=str(error))
        return page, 404 if isinstance(error, NotFoundError) else status

    return app


def _store_name(keep: Keep) -> str:
    try:
        config = keep.to_dict()
    except ConfigError:
        return "memory://"
    return " · ".join([config["uri"], *config["namespace"]])


def _marked(value: object) -> Markup:
    """Text, with what was searched for highlighted."""
    text, pieces, done = str(value), [], 0
    for start, stop in find(text, g.get("mark", "")):
        if start >= done:
            pieces += [escape(text[done:start]), Markup("<mark>{}</mark>").format(text[start:stop])]
            done = stop
    return Markup("").join([*pieces, escape(text[done:])])


def _encodable(value: Any) -> Any:
    """A lone surrogate cannot be sent, so it is spelled out."""
    if isinstance(value, str) and not value.isascii():
        text = value.encode(errors="backslashreplace").decode()
        return Markup(text) if isinstance(value, Markup) else text
    return value
