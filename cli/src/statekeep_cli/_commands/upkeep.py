"""du and upgrade."""

from collections.abc import Iterator
from typing import Annotated, Any

import typer

from statekeep import Usage
from statekeep_cli._arguments import Json, Limit, Namespace, Uri
from statekeep_cli._opening import existing, opened
from statekeep_cli._terminal import fail_for, progress_bar, say, say_json, say_table
from statekeep_cli._wording import counted, size


def du(
    limit: Limit = None, uri: Uri = None, namespace: Namespace = None, as_json: Json = False
) -> None:
    """Stored size by thread, largest first."""
    with existing(uri, namespace) as keep, progress_bar("Measuring") as progress:
        usage = keep.usage(progress=progress)
    levels = list(_levels(usage, ()))
    rows: list[dict[str, Any]] = [
        {"thread_id": thread_id, "namespace": path, "bytes": count}
        for path, level in levels
        for thread_id, count in level.threads.items()
    ]
    rows.sort(key=lambda row: -row["bytes"])
    keys = sum(level.keys for _, level in levels)
    key_bytes = sum(level.key_bytes for _, level in levels)
    plugin_bytes = sum(sum(level.plugins.values()) for _, level in levels)
    damaged = [damage for _, level in levels for damage in level.damaged]
    if as_json:
        totals = {"keys": keys, "key_bytes": key_bytes, "plugin_bytes": plugin_bytes}
        totals["total_bytes"] = usage.total_bytes
        say_json({"threads": rows[:limit], **totals, "damaged": damaged})
    else:
        cells = ([size(r["bytes"]), r["thread_id"], "/".join(r["namespace"])] for r in rows[:limit])
        say_table(("SIZE", "THREAD", "NAMESPACE"), cells, right="0")
        parts = f"{counted(len(rows), 'thread')} and {counted(keys, 'key')} ({size(key_bytes)})"
        parts += f", with {size(plugin_bytes)} of plugins' data" if plugin_bytes else ""
        say((f"{size(usage.total_bytes)} in all", "bold"), f": {parts}.")
    fail_for(damaged)


def _levels(usage: Usage, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Usage]]:
    yield path, usage
    for name, below in usage.namespaces.items():
        yield from _levels(below, (*path, name))


def upgrade(
    yes: Annotated[bool, typer.Option("--yes", "-y", hidden=True)] = False,
    uri: Uri = None,
    namespace: Annotated[list[str] | None, typer.Option("--namespace", "-n", hidden=True)] = None,
    as_json: Json = False,
) -> None:
    """Bring an old store up to date now, which its first write and listing would do."""
    if namespace:
        raise typer.BadParameter("an upgrade covers the whole store.", param_hint="--namespace")
    with opened(uri, None) as keep, progress_bar("Upgrading") as progress:
        count = keep.upgrade(progress=progress)
    if as_json:
        say_json({"format": 2, "upgraded": count > 0, "threads": count})
    else:
        added = f" Its catalog now lists {counted(count, 'thread')}." if count else ""
        say(f"The store is up to date.{added}")
