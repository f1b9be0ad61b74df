"""show, history and diff."""

from collections.abc import Iterator
from textwrap import indent
from typing import Annotated, Any

import typer

from statekeep import SavedState
from statekeep_cli import _catalog, _langgraph
from statekeep_cli._arguments import (
    Json,
    Limit,
    Namespace,
    Thread,
    TrackName,
    Uri,
    opened,
)
from statekeep_cli._chat import Piece, Turn, as_turn, is_message, paired
from statekeep_cli._states import Track, compare
from statekeep_cli._terminal import Span, note, safe, say, say_json, say_table
from statekeep_cli._transcript import Transcript
from statekeep_cli._wording import (
    a_few,
    clipped,
    counted,
    moment,
    one_line,
    pretty,
    size,
)

Full = Annotated[bool, typer.Option("--full", help="Do not shorten long values.")]

_COLORS = {"user": "cyan", "assistant": "green", "tool": "yellow"}
_UNCUT = 10**12


def show(
    thread_id: Thread,
    state: Annotated[bool, typer.Option("--state", help="The state, and not the chat.")] = False,
    checkpoint: Annotated[
        str | None, typer.Option("--checkpoint", "-c", help="The state at this checkpoint.")
    ] = None,
    track: TrackName = None,
    last: Annotated[int | None, typer.Option(min=0, help="Only the newest messages.")] = None,
    search: Annotated[str, typer.Option("--search", "-s", help="Only messages with this.")] = "",
    full: Full = False,
    uri: Uri = None,
    namespace: Namespace = None,
    as_json: Json = False,
) -> None:
    """Read a thread's conversation, or its state."""
    wants_state = state or checkpoint is not None or track is not None
    if wants_state and (search or last is not None):
        raise typer.BadParameter("--last and --search choose from the chat, and not from a state.")
    with opened(uri, namespace) as keep:
        _catalog.require(keep, thread_id)
        result: dict[str, Any] = {"thread_id": thread_id}
        lines, saved = [], None
        if wants_state:
            saved = Track(keep, thread_id, track).find(checkpoint)
        else:
            transcript = Transcript(keep, thread_id)
            if search:
                lines = transcript.search(search)
                lines = lines[0 if last is None else max(0, len(lines) - last) :]
            else:
                lines = transcript.lines(0 if last is None else max(0, transcript.count - last))
            result["messages"] = [line.message for line in lines]
            if as_json or not transcript.count:
                saved = transcript.saved or Track(keep, thread_id).read()
        record = keep.checkpointer.get_thread(thread_id, raw=True)
    if as_json:
        return say_json(result | (vars(saved) if saved else {}) | {"record": record})
    say((safe(thread_id), "bold"), f"  {safe(record.name)}" if record and record.name else "")
    if record and record.owner:
        say((f"owner {safe(record.owner)}", "dim"))
    if record and record.metadata:
        say((one_line(record.metadata, _UNCUT if full else 200), "dim"))
    for turn in paired(line.turn() for line in lines):
        say(*_turn(turn, _UNCUT if full else 400))
    if saved:
        _say_state(saved)
    elif transcript.saved and (status := _langgraph.status(transcript.saved)):
        say((f"\nStatus: {status}. --state shows why.", "bold yellow"))
    elif not lines and last != 0:
        note("No messages match." if search else "There are no messages.")
    return None


def _turn(turn: Turn, length: int) -> Iterator[Span]:
    yield f"\n{safe(turn.role)}", f"bold {_COLORS.get(turn.role, 'magenta')}"
    yield f"  #{turn.number}  {moment(turn.created_at)}".rstrip(), "dim"
    for piece in turn.pieces:
        for text, style in _piece(piece, length):
            # Indented, so that no stored line can pass for the start of another message.
            yield "\n" + indent(safe(text, lines=True), "  "), style


def _piece(piece: Piece, length: int) -> Iterator[tuple[str, str]]:
    match piece.kind:
        case "text":
            yield piece.value.rstrip(), ""
        case "reasoning":
            yield clipped(f"(reasoning) {piece.value}", length), "dim italic"
        case "call":
            arguments = "" if piece.value is None else one_line(piece.value, length)
            yield f"→ {piece.name}({arguments})", "yellow"
            yield from _piece(piece.result, length) if piece.result else [("← no result", "dim")]
        case "result":
            text = " ".join(text for part in piece.content for text, _ in _piece(part, length))
            yield (f"← error: {text}", "red") if piece.is_error else (f"← {text}", "dim")
        case "image":
            yield f"[{piece.name}]", "blue"
        case "file":
            yield f"[{piece.name or 'file'}: {clipped(piece.value, length)}]", "blue"
        case "data":
            yield one_line(piece.value, length), ""


def _say_state(saved: SavedState) -> None:
    step = saved.checkpoint
    say((f"checkpoint {safe(step.id)}  {moment(step.created_at)}  {size(step.size)}", "dim"))
    if step.metadata:
        say((f"metadata {one_line(step.metadata, _UNCUT)}", "dim"))
    say("\n", pretty(saved.state))
    if saved.attachments:
        say(("\nAttached", "bold"), "\n", pretty(saved.attachments))


def history(
    thread_id: Thread,
    track: TrackName = None,
    limit: Limit = None,
    uri: Uri = None,
    namespace: Namespace = None,
    as_json: Json = False,
) -> None:
    """List a thread's checkpoints, newest first."""
    with opened(uri, namespace) as keep:
        _catalog.require(keep, thread_id)
        chosen = Track(keep, thread_id, track)
        steps = chosen.history(limit)
        if as_json:
            return say_json(steps)
        others = [name for name in keep.checkpointer.tracks(thread_id) if name != chosen.name]
    older = [*(step.id for step in steps[1:]), None]
    rows = (
        [
            step.id,
            moment(step.created_at),
            size(step.size),
            (step.parent_id or "") if previous not in (step.parent_id, None) else "",
            one_line(step.metadata) if step.metadata else "",
        ]
        for step, previous in zip(steps, older, strict=False)
    )
    say_table(("CHECKPOINT", "SAVED", "SIZE", "BRANCHED FROM", "METADATA"), rows, right="2")
    if not chosen.latest:
        note("There are no checkpoints.")
    if others:
        note((f"{counted(len(others), 'other track')}, for --track: {a_few(others)}", "dim"))
    return None


def diff(
    thread_id: Thread,
    first: Annotated[
        str | None, typer.Argument(metavar="FROM", help="Default: the latest one's parent.")
    ] = None,
    second: Annotated[str | None, typer.Argument(metavar="TO", help="Default: the latest.")] = None,
    track: TrackName = None,
    full: Full = False,
    uri: Uri = None,
    namespace: Namespace = None,
    as_json: Json = False,
) -> None:
    """Compare two checkpoints. The start or the end of an id is enough."""
    with opened(uri, namespace) as keep:
        _catalog.require(keep, thread_id)
        chosen = Track(keep, thread_id, track)
        new = chosen.find(second)
        old = chosen.parent(new) if first is None else chosen.find(first)
    found, bookkeeping = compare(old, new)
    found += bookkeeping if full or as_json else []
    start, end = old.checkpoint.id if old else None, new.checkpoint.id
    if as_json:
        return say_json({"from": start, "to": end, "changes": [c._asdict() for c in found]})
    say((safe(f"{start or '(no earlier checkpoint)'} → {end}"), "bold"))
    length = _UNCUT if full else 160
    for kind, path, before, after in found:
        if kind == "changed":
            text = f"~ {path}: {one_line(before, length)} → {one_line(after, length)}"
            say((safe(text), "yellow"))
        elif kind == "added":
            say((safe(f"+ {path}: {_gist(after, length)}"), "green"))
        else:
            say((safe(f"- {path}: {_gist(before, length)}"), "red"))
    if bookkeeping and not full:
        say((f"{counted(len(bookkeeping), 'change')} to bookkeeping: --full shows them.", "dim"))
    elif not found:
        say("The states are the same.")
    return None


def _gist(value: Any, length: int) -> str:
    """A value in one line. A message is summarized, since its JSON starts with ids and such."""
    if length == _UNCUT or not is_message(value):
        return one_line(value, length)
    turn = as_turn(0, value)
    return f"({turn.role}) {turn.summary}"
