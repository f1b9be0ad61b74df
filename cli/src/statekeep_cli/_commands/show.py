"""show."""

from collections.abc import Iterator, Sequence
from textwrap import indent
from typing import Annotated, Any

import typer

from statekeep import (
    DataPart,
    ErrorPart,
    FilePart,
    SavedState,
    ToolCallPart,
    ToolResultPart,
    TranscriptMessage,
)
from statekeep.reading import OutlineEntry, ThreadView
from statekeep_cli import _catalog, _runs
from statekeep_cli._arguments import Full, Json, Namespace, Thread, TrackName, Uri
from statekeep_cli._branches import choose
from statekeep_cli._opening import opened
from statekeep_cli._states import find
from statekeep_cli._terminal import Span, hint, note, safe, say, say_json
from statekeep_cli._turns import Piece, Turn, about_file, contents, outcome, turns
from statekeep_cli._wording import (
    UNCUT,
    clipped,
    counted,
    in_words,
    moment,
    one_line,
    own_metadata,
    pretty,
    size,
)

_COLORS = {"user": "cyan", "assistant": "green", "tool": "yellow"}


def show(
    thread_id: Thread,
    state: Annotated[bool, typer.Option("--state", help="The state, and not the chat.")] = False,
    checkpoint: Annotated[
        str | None, typer.Option("--checkpoint", "-c", help="The state at this checkpoint.")
    ] = None,
    track: TrackName = None,
    chat: Annotated[bool, typer.Option("--chat", help="With --track, its messages.")] = False,
    last: Annotated[int | None, typer.Option(min=0, help="Only the newest messages.")] = None,
    search: Annotated[str, typer.Option("--search", "-s", help="Only messages with this.")] = "",
    include_removed: Annotated[
        bool, typer.Option("--include-removed", help="Also what trimming or a summary took.")
    ] = False,
    abandoned: Annotated[
        bool, typer.Option("--abandoned", help="The messages that were edited away.")
    ] = False,
    branch: Annotated[
        str | None, typer.Option(metavar="ID", help="The branch through this message.")
    ] = None,
    full: Full = False,
    uri: Uri = None,
    namespace: Namespace = None,
    as_json: Json = False,
) -> None:
    """Read a thread's conversation, or its state."""
    wants_state = state or checkpoint is not None or (track is not None and not chat)
    if wants_state and (search or chat or last is not None):
        raise typer.BadParameter("--last and --search choose from the chat, and not from a state.")
    choices = include_removed + abandoned + bool(branch)
    if choices + wants_state > 1:
        raise typer.BadParameter(
            "give one of --include-removed, --abandoned, --branch and a state."
        )
    with opened(uri, namespace) as keep:
        view = _catalog.require(keep, thread_id, track)
        chosen = choose(view, branch=branch, include_removed=include_removed, abandoned=abandoned)
        view = chosen.view
        result: dict[str, Any] = {"thread_id": thread_id}
        messages, saved = [], None
        if wants_state:
            saved = find(view, thread_id, checkpoint)
        else:
            numbers: Sequence[int] = range(1, view.count() + 1)
            if search.strip():
                numbers = sorted({m.place.message.number for m in view.search(search) if m.place})
            numbers = numbers[0 if last is None else max(0, len(numbers) - last) :]
            offset, wanted = numbers[0] - 1 if numbers else view.count(), set(numbers)
            if as_json:
                stored = enumerate(view.stored(offset), offset + 1)
                result["messages"] = [each.value for number, each in stored if number in wanted]
                if choices:
                    result["outline"] = [_place(chosen.entries[number - 1]) for number in numbers]
            else:
                messages = [each for each in view.messages(offset) if each.number in wanted]
            if as_json or not (view.count() or choices):
                saved = view.state()
        record = keep.checkpointer.get_thread(thread_id, raw=True)
        status = _runs.explained(keep, thread_id, view.status())
        if as_json:
            return say_json(
                result | (vars(saved) if saved else {}) | {"record": record, "run": status}
            )
        uses = view.tool_uses(messages)
        is_whole = messages and last is None and not (search or choices)
        advice = _about_the_rest(view) if is_whole else None
    say((safe(thread_id), "bold"), f"  {safe(record.name)}" if record and record.name else "")
    if record and record.owner:
        say((f"owner {safe(record.owner)}", "dim"))
    if record and (metadata := record.metadata if full else own_metadata(record.metadata)):
        say((one_line(metadata, UNCUT if full else 200), "dim"))
    if status:
        say((safe(in_words(status)), "dim" if status.state == "finished" else "bold yellow"))
        if status.detail is not None:
            say(("  " + one_line(status.detail, UNCUT if full else 400), "yellow"))
    for turn in turns(messages, uses):
        say(*_turn(turn, chosen.at(turn.message.number), UNCUT if full else 400))
    if saved:
        _say_state(saved)
    elif not messages and last != 0:
        note(
            "No messages match." if search else f"There are no {'abandoned ' * abandoned}messages."
        )
    if advice:
        hint(advice)
    return None


def _about_the_rest(view: ThreadView) -> str | None:
    if view.latest():  # counting would take every checkpoint
        return "--abandoned and --include-removed look for messages that were edited or trimmed."
    count = len(view.abandoned())
    return f"--abandoned shows {counted(count, 'message')} on other branches." if count else None


def _place(entry: OutlineEntry) -> dict[str, Any]:
    return {"id": entry.id, "parent_id": entry.parent_id, "standing": entry.standing}


def _turn(turn: Turn, entry: OutlineEntry | None, length: int) -> Iterator[Span]:
    message = turn.message
    yield f"\n{safe(message.role)}", f"bold {_COLORS.get(message.role, 'magenta')}"
    facts = f"#{message.number}", message.name, message.track, moment(message.created_at)
    yield "  " + safe("  ".join(filter(None, facts))), "dim"
    if entry and entry.standing != "live":
        yield f"  {entry.standing}", "yellow"
        if entry.standing == "abandoned":
            yield f"  id {safe(entry.id)}", "dim"
    lines = [line for piece in turn.pieces for line in _piece(piece, message, length)]
    if turn.extra:
        lines.append((one_line(turn.extra, length), "dim"))
    for text, style in lines:
        # Indented, so that no stored line can pass for the start of another message.
        yield "\n" + indent(safe(text, lines=True), "  "), style


def _piece(piece: Piece, message: TranscriptMessage, length: int) -> Iterator[tuple[str, str]]:
    match piece.part:
        case ToolCallPart(name=name, arguments=arguments):
            yield f"→ {name}({one_line(arguments, length) if arguments else ''})", "yellow"
            if piece.use and (answer := piece.use.answered_at):
                yield from _piece(Piece(0, piece.use.result), answer.message, length)
            else:
                yield "← no result", "dim"
        case ToolResultPart() as result:
            text = " ".join(_value(value, length) for value in contents(result))
            kind = outcome(result, message)
            yield (f"← {text}", "dim") if kind == "result" else (f"← {kind}: {text}", "red")
        case FilePart() as file:
            yield _value(file, length), "blue"
        case DataPart(value=value):
            yield one_line(value, length), ""
        case ErrorPart(kind=kind, text=text):
            yield f"({kind}) {text}", "red"
        case part if part.type == "reasoning":
            yield clipped(f"(reasoning) {part.text}", length), "dim italic"
        case part:
            yield part.text.rstrip(), ""


def _value(value: Any, length: int) -> str:
    is_file = isinstance(value, FilePart)
    return f"[{clipped(about_file(value), length)}]" if is_file else one_line(value, length)


def _say_state(saved: SavedState) -> None:
    step = saved.checkpoint
    say((f"checkpoint {safe(step.id)}  {moment(step.created_at)}  {size(step.size)}", "dim"))
    if step.metadata:
        say((f"metadata {one_line(step.metadata, UNCUT)}", "dim"))
    say("\n", pretty(saved.state))
    if saved.attachments:
        say(("\nAttached", "bold"), "\n", pretty(saved.attachments))
