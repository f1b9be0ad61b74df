"""What every benchmark uses: sample text, timing, checking results, and new processes."""

import gc
import importlib
import multiprocessing
import os
import random
import re
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any, TypeVar

import pytest

T = TypeVar("T")
Figures = dict[str, float]
# The figures of each run, by the name of its case.
Results = dict[str, list[Figures]]


_WORDS = re.findall(r"[A-Za-z]+[,.]?", " ".join(topics.values()))


def texts(count: int, size: int, seed: int = 0) -> list[str]:
    """English words at their frequencies in Python's manual, in an order that never repeats."""
    choose = random.Random(seed).choices
    return [" ".join(choose(_WORDS, k=size // 4 + 8))[:size] for _ in range(count)]


def chat(count: int, size: int = 650) -> list[dict[str, Any]]:
    roles = ("user", "assistant")
    return [{"role": roles[n % 2], "content": text} for n, text in enumerate(texts(count, size))]


def expect(found: object, expected: object) -> None:
    if found != expected:
        raise AssertionError("A read gave the wrong answer.")


def timed(call: Callable[[], T]) -> tuple[float, T]:
    began = time.perf_counter()
    result = call()
    return time.perf_counter() - began, result


def typical(call: Callable[[T], Any], items: Iterable[T]) -> tuple[float, list[Any]]:
    """The mean seconds of a call, and all the results. A mean counts the rare slow call too."""
    seconds, results = timed(lambda: list(map(call, items)))
    return seconds / len(results), results


async def atypical(
    call: Callable[[T], Awaitable[Any]], items: Iterable[T]
) -> tuple[float, list[Any]]:
    began = time.perf_counter()
    results = [await call(item) for item in items]
    return (time.perf_counter() - began) / len(results), results


def in_new_process(function: Callable[..., T], *arguments: Any) -> T:
    # A collection writes to every container, so a fork copies their pages before it is timed.
    with ProcessPoolExecutor(1, initializer=gc.collect) as pool:
        return pool.submit(function, *arguments).result()


def case_name(*parts: object) -> str:
    return " ".join(map(str, parts))


def run_cases(root: Path, module: str, cases: Iterable[Any], start_method: str) -> Results:
    """Measure each case in turn. Call it in a process that has imported no other benchmark.

    Importing a framework takes longer than most cases. With "fork", it is done once, here.
    """
    importlib.import_module(f"benchmarks.{module}")
    multiprocessing.set_start_method(start_method, force=True)
    results: Results = {}
    for case in cases:
        name, began = case_name(module, *case), time.perf_counter()
        results.setdefault(name, []).append(figures := _run_case(root, module, case))
        shown = {figure: float(f"{number:.3g}") for figure, number in figures.items()}
        print(name, shown, f"in {time.perf_counter() - began:.1f} s", file=sys.stderr)
    return results


def _run_case(root: Path, module: str, case: Iterable[Any]) -> Figures:
    """Measure one case, in a new process and a new folder below `root`."""
    folder = Path(tempfile.mkdtemp(dir=root))
    os.sync()
    figures = in_new_process(_measure, module, folder, *case)
    # Deleting many files can slow the creation of the next run's, so they are only emptied.
    for path in filter(Path.is_file, folder.rglob("*")):
        os.truncate(path, 0)
    return figures


def _measure(module: str, folder: Path, *case: Any) -> Figures:
    try:
        figures: Figures = importlib.import_module(f"benchmarks.{module}").measure(folder, *case)
    except (pytest.skip.Exception, pytest.fail.Exception) as missing:
        # The servers come from the tests, which skip, or fail in CI, if a program is not installed.
        raise SystemExit(str(missing)) from None
    return figures


def folder_bytes(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def local_uri(backend: str, folder: Path) -> str:
    return {"file": (folder / "store").as_uri(), "sqlite": f"sqlite:///{folder}/store.db"}[backend]
