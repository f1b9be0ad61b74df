"""The Flask application: security checks, error pages, and helpers for the templates."""

from functools import reduce
from typing import Any

from flask import Flask, Response, g, render_template, request
from markdown_it import MarkdownIt
from markupsafe import Markup
from werkzeug.exceptions import HTTPException, SecurityError

from statekeep import ConfigError, Keep, LimitError, NewerDataError, NotFoundError, StatekeepError
from statekeep_cli import _terminal, _wording
from statekeep_cli._inspector import links
from statekeep_cli._inspector.pages import pages

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; "
        "img-src 'self' data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
# Stored text is rendered as Markdown, but without HTML, links or images.
_MARKDOWN = (
    MarkdownIt("commonmark", {"html": False, "breaks": True})
    .enable("table")
    .disable(["link", "image", "autolink", "reference", "entity"])
)
_LONGEST_MARKDOWN = 20_000


def create_app(top: Keep) -> Flask:
    app = Flask(__package__)
    # A page on another site can point its own name at 127.0.0.1, but cannot forge this header.
    app.config["TRUSTED_HOSTS"] = ["127.0.0.1", "localhost"]
    app.register_blueprint(pages)
    app.jinja_options = {"trim_blocks": True, "lstrip_blocks": True, "finalize": _encodable}
    app.jinja_env.globals.update(link=links.link, token=links.token, store=_store_name(top))
    app.jinja_env.filters.update(
        {name: getattr(_wording, name) for name in ("size", "counted", "moment", "relative")},
        clipped=_wording.clipped,
        one_line=_wording.one_line,
        pretty=_wording.pretty,
        visible=_terminal.safe,
        markdown=_markdown,
    )

    @app.before_request
    def enter_namespace() -> None:
        if request.routing_exception:
            raise request.routing_exception
        g.path = [links.name(token) for token in request.args.getlist("ns")]
        g.keep = reduce(Keep.namespace, g.path, top)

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


def _markdown(text: str) -> Markup:
    if len(text) > _LONGEST_MARKDOWN:
        return Markup('<p class="plain">{}</p>').format(text)
    return Markup(_MARKDOWN.render(text))


def _encodable(value: Any) -> Any:
    """A lone surrogate cannot be sent, so it is spelled out."""
    if isinstance(value, str) and not value.isascii():
        text = value.encode(errors="backslashreplace").decode()
        return Markup(text) if isinstance(value, Markup) else text
    return value
