"""Whether a store answers, and how busy its Keep is."""

import threading
from datetime import timedelta

from statekeep._errors import ConfigError
from statekeep._runtime import clock
from statekeep._runtime.stats import Stats
from statekeep._storage.engine import Engine


def ping(engine: Engine, timeout: float | timedelta) -> float:
    if not (microseconds := clock.duration(timeout, "timeout")):
        raise ConfigError("timeout must be more than 0.")
    engine.check_open()
    return engine.probes.get().ping(min(microseconds / 1e6, threading.TIMEOUT_MAX / 2))


def stats(engine: Engine) -> Stats:
    workers = engine.workers.stats()
    return Stats(
        cache=engine.cache.get().stats(), workers=workers, pool=engine.connection._pool_stats()
    )
