"""Each job at its usual size and at ten times that: seconds, and the rise in peak memory."""

import random
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import Any

import statekeep
from benchmarks.measuring import Figures, chat, expect, in_new_process, local_uri, texts, timed

Step = Callable[[statekeep.Keep], Any]
# What to write, what to read in a new process, and what that read must give.
Job = tuple[Step, Step, Any]


def _checkpoints(count: int) -> Job:
    said = chat(count)

    def write(keep: statekeep.Keep) -> None:
        for n in range(count):
            keep.checkpointer.save_state("thread", {"messages": said[: n + 1]})

    return write, lambda keep: keep.checkpointer.load_state("thread"), {"messages": said}


def _messages(count: int) -> Job:
    said = chat(count)

    def write(keep: statekeep.Keep) -> None:
        for start in range(0, count, 10):
            keep.conversation("thread").add_messages(said[start : start + 10])

    return write, lambda keep: keep.conversation("thread").list_messages(), said


def _threads(count: int) -> Job:
    names = [f"{n:06}" for n in range(count)]

    def write(keep: statekeep.Keep) -> None:
        for name in names:
            keep.conversation(name).add_messages([name])

    return write, lambda keep: keep.checkpointer.list_threads(), names


def _prefixes(count: int, prefix: Callable[[int], str]) -> Job:
    names = [f"{prefix(n // 10)}/{n % 10}" for n in range(count)]
    chosen = range(0, count, count // 100)

    def read(keep: statekeep.Keep) -> list[list[str]]:
        first = list(islice(keep.store.keys(), 10))
        return [first, *(list(keep.store.keys(names[n][:-1])) for n in chosen)]

    expected = [sorted(names)[:10], *(names[n : n + 10] for n in chosen)]
    return lambda keep: keep.store.set_many(dict.fromkeys(names, 0)), read, expected


def _large(state: list[Any]) -> Job:
    def write(keep: statekeep.Keep) -> None:
        for step in range(3):
            keep.checkpointer.save_state("thread", [step, state])

    return write, lambda keep: keep.checkpointer.load_state("thread"), [2, state]


def _writers(count: int) -> Job:
    said = chat(200)

    def write(keep: statekeep.Keep) -> None:
        def talk(writer: int) -> None:
            for message in said:
                keep.conversation(str(writer)).add_messages([message])

        with ThreadPoolExecutor(count) as pool:
            list(pool.map(talk, range(count)))

    def read(keep: statekeep.Keep) -> list[Any]:
        return [keep.conversation(str(writer)).list_messages() for writer in range(count)]

    return write, read, [said] * count


_JOBS: dict[str, Callable[[int], Job]] = {
    "checkpoints": _checkpoints,
    "messages": _messages,
    "threads": _threads,
    "numbered keys": lambda size: _prefixes(size, "tenants/acme/users/{:06}".format),
    "random keys": lambda size: _prefixes(size, lambda n: random.Random(n).randbytes(8).hex()),
    "MB of text": lambda size: _large(texts(size * 100, 10_000)),
    "MB of noise": lambda size: _large([random.Random(0).randbytes(size * 1_000_000)]),
    "writers": _writers,
}


def _memory(field: str) -> int:
    return int(re.findall(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())[0]) * 1024


def _step(uri: str, job: str, size: int, name: str) -> Figures:
    write, read, expected = _JOBS[job](size)
    with statekeep.open(uri) as keep:
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        before = _memory("VmRSS")
        seconds, found = timed(lambda: (write if name == "write" else read)(keep))
        peak = _memory("VmHWM") - before
    expect(found, None if name == "write" else expected)
    return {name: seconds, f"{name} memory": peak}


def measure(folder: Path, backend: str, job: str, size: int) -> Figures:
    # 100,000 syncs would only measure the disk.
    uri = local_uri(backend, folder) + ("?sync=false" if job.endswith(("threads", "keys")) else "")
    written = in_new_process(_step, uri, job, size, "write")
    return written | in_new_process(_step, uri, job, size, "read")
