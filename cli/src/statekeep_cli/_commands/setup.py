"""backends and ui."""

from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

import statekeep
from statekeep import ConfigError
from statekeep_cli._arguments import Json, Namespace, Uri
from statekeep_cli._opening import existing
from statekeep_cli._terminal import safe, say, say_json


def backends(
    uri: Annotated[
        str | None, typer.Option("--uri", "-u", help="Only the schemes of this URI.")
    ] = None,
    _: Annotated[list[str] | None, typer.Option("--namespace", "-n", hidden=True)] = None,
    as_json: Json = False,
) -> None:
    """List the installed schemes and their options, and say why a broken one fails."""
    found = statekeep.installed_backends()
    if uri is not None:
        scheme, is_uri, _rest = uri.lower().partition("://")
        found = [info for info in found if info.scheme in (scheme if is_uri else "file").split("+")]
        if not found:
            raise ConfigError("No backend is installed for that URI's scheme.")
    if as_json:
        say_json(found)
        return
    for info in found:
        form = f"{info.scheme}+" if info.is_layer else f"{info.scheme}://"
        say((f"{form:16}", "bold"), f"{info.package} {info.version}")
        if info.problem:
            say(("  " + safe(info.problem), "red"))
        for name, description in info.options.items():
            if description:
                say(f"  {name:22}", (description, "dim"))
        if rest := [name for name, description in info.options.items() if not description]:
            say("  " + ", ".join(rest))


def ui(
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 8765,
    browser: Annotated[bool, typer.Option("--open", help="Open it in a browser.")] = False,
    uri: Uri = None,
    namespace: Namespace = None,
) -> None:
    """Serve the inspector, a read-only web page, on 127.0.0.1. Its link holds a token."""
    try:
        from statekeep_cli import _inspector  # noqa: PLC0415 (it needs the extra)
    except ImportError as error:
        raise ConfigError(
            "The inspector needs statekeep[ui]: in statekeep's checkout, "
            f'run pip install ".[ui]". ({error})'
        ) from error

    def ready(link: str) -> None:
        print(f"The inspector is at {link} until you press Ctrl+C.", flush=True)
        if browser:
            # Other users can see a browser's arguments, so the link goes by way of a private file.
            page = Path(cleanup.enter_context(TemporaryDirectory()), "inspector.html")
            page.write_text(f'<meta http-equiv="refresh" content="0; url={link}">', "utf-8")
            typer.launch(page.as_uri())

    with existing(uri, namespace) as keep, ExitStack() as cleanup:
        _inspector.serve(keep, port, ready)
