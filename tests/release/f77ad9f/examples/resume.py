"""Play an agent's conversations turn by turn, and pick up where the last run stopped.

    python examples/resume.py                      # two more turns of the sample
    python examples/resume.py chats.jsonl          # every turn of your own file
    python examples/resume.py chats.jsonl --check  # read it all back

A line of the file is {"messages": [...]}, with a "thread_id" if it has one.
STATEKEEP_URI says where the data goes. Without it, that is the folder ./.statekeep.
"""

import argparse
import hashlib
import io
import json
import sys
from pathlib import Path
from typing import Any

import statekeep

Messages = list[dict[str, Any]]
SAMPLE = Path(__file__).with_name("sample.jsonl")


def play(keep: statekeep.Keep, thread_id: str, script: Messages, turns: int | None) -> str:
    conversation = keep.conversation(thread_id)
    stored = conversation.list_messages()
    if stored != script[: len(stored)]:
        raise ValueError(f"The thread {thread_id!r} already holds another conversation.")

    state = keep.checkpointer.load_state(thread_id) or {"turn": 0, "messages": []}
    first, ends = state["turn"], turn_ends(script)
    for end in ends[first:][:turns]:
        start = len(state["messages"])
        # With ids, repeating a turn that was interrupted before its checkpoint doubles nothing.
        conversation.add_messages(script[start:end], ids=[str(n) for n in range(start, end)])
        state = {"turn": state["turn"] + 1, "messages": script[:end]}
        keep.checkpointer.save_state(thread_id, state)
        if turns is not None:
            for message in script[start:end]:
                print(f"  {describe(message)}")
    origin = f"resumed after turn {first}" if first else "started"
    advice = " Run it again to go on." if state["turn"] < len(ends) else ""
    return f"{origin}, now at turn {state['turn']} of {len(ends)}.{advice}"


def check(keep: statekeep.Keep, thread_id: str, script: Messages) -> str:
    states = [
        keep.checkpointer.load_state(thread_id, checkpoint_id=checkpoint.id)
        for checkpoint in reversed(keep.checkpointer.history(thread_id))
    ]
    expected = [{"turn": n, "messages": script[:end]} for n, end in enumerate(turn_ends(script), 1)]
    # Unlike ==, repr tells 1 from 1.0 and sees the order of keys.
    if repr([keep.conversation(thread_id).list_messages(), states]) != repr([script, expected]):
        raise ValueError(f"The thread {thread_id!r} is unfinished, or differs from the file.")
    return f"{len(script)} messages and {len(states)} checkpoints read back exactly."


def turn_ends(script: Messages) -> list[int]:
    """A turn runs from one user message to the next."""
    starts = [n for n, message in enumerate(script) if message.get("role") == "user"]
    return [*starts[1:], len(script)] if script else []


def describe(message: dict[str, Any]) -> str:
    said = message.get("content") or message.get("tool_calls") or message
    return f"{printable(str(message.get('role')))}: {printable(str(said))[:100]}"


def printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def read_scripts(path: Path) -> dict[str, Messages]:
    scripts: dict[str, Messages] = {}
    try:
        lines = path.read_text("utf-8-sig").split("\n")
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8. Save it as UTF-8.") from None
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
        except ValueError as error:
            raise ValueError(f"Line {number} of {path} is not JSON: {error}") from None
        script = record.get("messages") if isinstance(record, dict) else None
        if not isinstance(script, list) or not all(isinstance(m, dict) for m in script):
            raise ValueError(f'Line {number} of {path} is not {{"messages": [{{...}}, ...]}}.')
        digest = hashlib.sha256(json.dumps(script).encode()).hexdigest()[:12]
        given = record.get("thread_id")
        thread_id = f"chat-{len(scripts) + 1}-{digest}" if given is None else str(given)
        if thread_id in scripts:
            raise ValueError(f"Line {number} of {path} repeats the thread id {thread_id!r}.")
        scripts[thread_id] = script
    if not scripts:
        raise ValueError(f"{path} holds no conversations.")
    return scripts


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("file", nargs="?", type=Path, help="a chat JSONL file")
    parser.add_argument("--turns", type=int, help="show and play only so many more turns of each")
    parser.add_argument("--check", action="store_true", help="compare the store with the file")
    options = parser.parse_args()
    turns = options.turns if options.file or options.turns is not None else 2
    if turns is not None and turns < 1:
        parser.error("--turns must be at least 1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        scripts = read_scripts(options.file or SAMPLE)
        with statekeep.open(create=not options.check) as keep:
            for name, script in scripts.items():
                said = (
                    check(keep, name, script) if options.check else play(keep, name, script, turns)
                )
                print(f"{printable(name)}: {said}")
    except (OSError, ValueError, statekeep.StatekeepError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
