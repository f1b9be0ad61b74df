"""search."""

import pkgutil
from typing import Annotated, Any

import typer

from statekeep import ConfigError
from statekeep_cli._arguments import Json, Namespace, Uri, as_filter
from statekeep_cli._opening import existing, point_below
from statekeep_cli._terminal import note, say_json, say_table
from statekeep_cli._wording import clipped, within


def search(
    query: Annotated[str, typer.Argument(metavar="QUERY")],
    collection: Annotated[str | None, typer.Option(help="Default: each in turn.")] = None,
    where: Annotated[str | None, typer.Option(help="A filter on the values, in JSON.")] = None,
    prefix: Annotated[str, typer.Option(help="Only keys that start with this.")] = "",
    limit: Annotated[int, typer.Option(min=0, help="At most so many from a collection.")] = 10,
    embed: Annotated[
        str | None, typer.Option(metavar="MODULE:NAME", help="Your embedder, to search by meaning.")
    ] = None,
    uri: Uri = None,
    namespace: Namespace = None,
    as_json: Json = False,
) -> None:
    """Search memories by words and, with an embedder, by meaning."""
    wanted, embedder = as_filter(where), embed and _embedder(embed)
    with existing(uri, namespace) as keep:
        names = keep.memories().collections()
        if collection is not None and collection not in names:
            known = f" There are: {', '.join(names)}." if names else ""
            raise ConfigError(f"There is no collection {collection!r}{within(namespace)}.{known}")
        hits = [
            (name, hit)
            for name in ([collection] if collection else names)
            for hit in keep.memories(embedder or None, collection=name).search(
                query, wanted, prefix, limit, raw=True
            )
        ]
        if as_json:
            return say_json([{"collection": name, **vars(hit)} for name, hit in hits])
        rows = (
            [
                f"{hit.score:.2f}",
                name if names[1:] else "",
                hit.key if hit.thread_id is None else "",
                hit.thread_id or "",
                clipped(" ".join(hit.text[:400].split()), 100),
            ]
            for name, hit in hits
        )
        say_table(("SCORE", "COLLECTION", "KEY", "THREAD", "TEXT"), rows)
        if not names:
            note(f"There are no memories{within(namespace)}. `threads --search` searches threads.")
            point_below(keep, "memories")
        elif not hits and limit:
            note("No memories match.")
    return None


def _embedder(name: str) -> Any:
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        message = f"{error}. Give module:name, of a module on PYTHONPATH."
        raise typer.BadParameter(message, param_hint="--embed") from None
