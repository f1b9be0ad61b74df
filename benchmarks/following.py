"""The time from a run's `emit` until a follower in another process has the value."""

import multiprocessing
import statistics
import time
from contextlib import ExitStack
from multiprocessing.connection import Connection
from pathlib import Path

import statekeep
from benchmarks.measuring import Figures, expect, local_uri
from statekeep_runs import Runs
from support.postgres import postgres_server
from support.redis import redis_server

# About the pace of a model's tokens.
_VALUES, _PAUSE = 300, 0.02


def measure(folder: Path, backend: str) -> Figures:
    with ExitStack() as stack:
        if backend == "postgresql":
            uri = stack.enter_context(postgres_server()).uri
        elif backend == "redis":
            uri = stack.enter_context(redis_server("redis-server", folder)).uri
        else:
            uri = local_uri(backend, folder)
        spawn = multiprocessing.get_context("spawn")
        ours, theirs = spawn.Pipe()
        with statekeep.open(uri) as keep, Runs(keep).start("chat") as run:
            follower = spawn.Process(target=_follow, args=(uri, theirs))
            follower.start()
            theirs.close()
            ours.recv()
            for _ in range(_VALUES):
                run.emit(time.time())
                time.sleep(_PAUSE)
        delays = ours.recv()
        follower.join()
    expect(len(delays), _VALUES)
    return {"median": statistics.median(delays), "p95": statistics.quantiles(delays, n=20)[-1]}


def _follow(uri: str, pipe: "Connection[object, object]") -> None:
    with statekeep.open(uri) as keep:
        events = Runs(keep).follow("chat")
        pipe.send(next(events).kind)
        pipe.send([time.time() - event.data for event in events if event.kind == "data"])
