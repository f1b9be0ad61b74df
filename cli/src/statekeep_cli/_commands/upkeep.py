"""du and upgrade."""

import sys
from collections.abc import Iterator
from typing import Annotated, Any

import typer

from statekeep import Usage
from statekeep_cli import _catalog
from statekeep_cli._arguments import Json, Limit, Namespace, Uri, Yes, existing, opened
from statekeep_cli._terminal import fail_for, note, progress_bar, say, say_json, say_table
from statekeep_cli._wording import counted, size

_UPGRADE_PLAN = """\
This moves the whole store to format 2, in place, and builds the catalog of its threads.
Release f77ad9f cannot open the store afterwards, so stop its workers first.
Workers of this release may keep running. If the upgrade is interrupted, run it again."""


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
    damaged = [damage for _, level in levels for damage in level.damaged]
    if as_json:
        totals = {"keys": keys, "key_bytes": key_bytes, "total_bytes": usage.total_bytes}
        say_json({"threads": rows[:limit], **totals, "damaged": damaged})
    else:
        cells = ([size(r["bytes"]), r["thread_id"], "/".join(r["namespace"])] for r in rows[:limit])
        say_table(("SIZE", "THREAD", "NAMESPACE"), cells, right="0")
        parts = f"{counted(len(rows), 'thread')} and {counted(keys, 'key')} ({size(key_bytes)})"
        say((f"{size(usage.total_bytes)} in all", "bold"), f": {parts}.")
    fail_for(damaged)


def _levels(usage: Usage, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Usage]]:
    yield path, usage
    for name, below in usage.namespaces.items():
        yield from _levels(below, (*path, name))


def upgrade(
    yes: Yes = False,
    uri: Uri = None,
    namespace: Annotated[list[str] | None, typer.Option("--namespace", "-n", hidden=True)] = None,
    as_json: Json = False,
) -> None:
    """Move a store to format 2. Release f77ad9f cannot open it afterwards."""
    if namespace:
        raise typer.BadParameter("an upgrade covers the whole store.", param_hint="--namespace")
    with opened(uri, None) as keep:
        count, is_needed = 0, not _catalog.has_catalog(keep)
        if is_needed:
            note(_UPGRADE_PLAN)
            if not yes and sys.stdin.isatty():
                typer.confirm("Upgrade it?", abort=True, err=True)
            with progress_bar("Upgrading") as progress:
                count = keep.upgrade(progress=progress)
    if as_json:
        say_json({"format": 2, "upgraded": is_needed, "threads": count})
    elif is_needed:
        say(f"The store now has format 2, and its catalog lists {counted(count, 'thread')}.")
    else:
        say("The store has format 2 already. Nothing was changed.")
