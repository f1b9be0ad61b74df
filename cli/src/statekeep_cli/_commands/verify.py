"""verify."""

from typing import Annotated

import typer

from statekeep import Damage
from statekeep_cli._arguments import Json, Namespace, Uri
from statekeep_cli._opening import existing
from statekeep_cli._terminal import note, progress_bar, safe, say, say_json, unreadable
from statekeep_cli._wording import counted

_KEPT = {"messages": "message", "states": "checkpoint"}


def verify(
    repair: Annotated[
        bool, typer.Option("--repair", help="Set damaged parts aside, and keep the rest.")
    ] = False,
    uri: Uri = None,
    namespace: Namespace = None,
    as_json: Json = False,
) -> None:
    """Read everything, and name what is damaged."""
    with existing(uri, namespace) as keep, progress_bar("Verifying") as progress:
        found = keep.verify(repair=repair, progress=progress)
    if as_json:
        say_json(found)
    else:
        for damage in found:
            _say_damage(damage, [*(namespace or ()), *damage.namespace])
        _conclude(found, repair)
    if not all(damage.repaired for damage in found):
        raise typer.Exit(1)


def _say_damage(damage: Damage, path: list[str]) -> None:
    label, problem = unreadable(damage)
    say(("Repaired: ", "yellow") if damage.repaired else label, problem)
    if path and _is_in_catalog(damage):
        say(safe(f"  It is in the namespace {'/'.join(path)!r}."))
    if damage.repaired and damage.kind in _KEPT:
        say(f"  Kept {counted(damage.kept, _KEPT[damage.kind])}.")
    if damage.set_aside:
        where = "/".join([*path, "lost+found"])
        say(safe(f"  The old bytes are in the namespace {where!r}, under {damage.set_aside}."))


def _conclude(found: list[Damage], repair: bool) -> None:
    damaged = [damage for damage in found if not damage.is_newer]
    if not damaged:
        can_read = "that this release can read " if found else ""
        say((f"Nothing {can_read}is damaged.", "green"))
    if any(map(_is_in_catalog, damaged)):
        fix = "It was corrected" if repair else "--repair corrects it"
        note(f"The catalog only lists the threads. {fix} from them, and no data is lost.")
    if not repair and not all(map(_is_in_catalog, damaged)):
        note("--repair sets the damaged parts aside and keeps the rest.")
    if len(damaged) < len(found):
        note("What a newer release wrote was left as it is. Install that release to check it.")


def _is_in_catalog(damage: Damage) -> bool:
    """Whether it is a fault of the thread catalog, which has the same kind as a thread's info."""
    is_about_catalog = not damage.name or damage.problem.startswith("The catalog")
    return damage.kind == "threads" and is_about_catalog
