"""Telling from its config which run a call belongs to, and what that run has loaded."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property, wraps
from typing import Any, TypeVar, cast

import statekeep
from statekeep.adapter import ErasureGuard
from statekeep_adapters._ids import as_name
from statekeep_adapters._recent import Recent
from statekeep_adapters._values import ModelKeepOwner
from statekeep_adapters.pyagenity._framework import Config

M = TypeVar("M", bound=Callable[..., Any])
T = TypeVar("T")


@dataclass
class Run:
    guard: ErasureGuard
    keep: statekeep.Keep
    #: A config without a run id names the run by its address, which no other may take meanwhile.
    config: Config | None
    #: By track, the checkpoint that the run loaded first or saved last.
    built_on: dict[str, str | None] = field(default_factory=dict)
    is_owner: bool = False
    #: PyAgenity gives a config that is used again the same run id. Its next load begins a run.
    has_ended: bool = False


class GraphRuns(ModelKeepOwner):
    @cached_property
    def _graph_runs(self) -> Recent[Run]:
        return Recent()

    def _run_of(self, config: Config) -> Run | None:
        run = self._graph_runs.get(_key(config))
        return run if run and run.keep is self.keep else None

    def _run_under_way(self, config: Config) -> Run | None:
        run = self._run_of(config)
        return run if run and "run_id" in config and not run.has_ended else None

    def _read_in_run(self, config: Config, read: Callable[[], T]) -> tuple[T, Run]:
        """A graph loads its state again before each step, which does not begin a new run."""
        if run := self._run_under_way(config):
            result = run.guard.call(read)
        else:
            result, guard = self._runs.load(thread_of(config), read)
            run = Run(guard, self.keep, None if "run_id" in config else config)
            self._graph_runs.renew(_key(config), run)
        self._enter(config)
        return result, run

    def _enter(self, config: Config) -> None:
        """Count what the run's nodes and tools write as part of it."""
        if run := self._run_of(config):
            run.guard.enter()

    def _start_afresh(self, config: Config) -> None:
        """After its own deletion the program may write again. Its graphs' other runs may not."""
        self._runs.forget(name := thread_of(config))
        for key, run in self._graph_runs.copy().items():
            if run.config and name_for(run.config.get("thread_id")) == name:
                self._graph_runs.pop(key, None)
        self._graph_runs.pop(_key(config), None)


def guarded(write: M) -> M:
    """For a method that writes to a thread which its run may have loaded."""

    @wraps(write)
    def method(self: GraphRuns, config: Config, *args: Any, **kwargs: Any) -> Any:
        run = self._run_of(config)
        guard = run.guard if run else self._runs.guard(name_for(config.get("thread_id")))
        try:
            return guard.call(write, self, config, *args, **kwargs)
        except statekeep.ConflictError:
            if run:
                run.has_ended = True
            raise

    return cast(M, method)


def thread_of(config: Config) -> str:
    if config.get("thread_id") is None:
        raise statekeep.ConfigError("The config has no thread_id.")
    return name_for(config["thread_id"])


def name_for(given: object) -> str:
    return as_name(str(given))


def _key(config: Config) -> Hashable:
    names = (str(config.get(name)) for name in ("thread_id", "user_id", "run_id", "timestamp"))
    return *names, None if "run_id" in config else id(config)
