"""The optional `watch`, and waiting for a log, which works without it."""

import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from statekeep import Keep
from statekeep.backend import CheckpointerBackend, connect
from statekeep.plugin import Logs
from statekeep.testing._rules.base import Rules

# Only a backend that breaks a rule makes a test wait this long.
_PATIENCE = 20


class WatchRules(Rules):
    def test_watch_hears_notify(self, uri: str, logs: CheckpointerBackend) -> None:
        """Once watch has called hear, it hears each notify, and it returns when hear says so."""
        topics = {f"{number:032x}" for number in range(3)}
        heard: set[str] = set()
        began, ended, is_over = threading.Event(), threading.Event(), threading.Event()
        failures: list[Exception] = []
        calls: list[None] = []

        def hear(news: Sequence[str]) -> bool:
            calls.append(None)
            began.set()
            heard.update(news)
            return not (topics <= heard or is_over.is_set())

        def watch() -> None:
            try:
                logs.watch(hear)
            except Exception as error:
                failures.append(error)
            began.set()
            ended.set()

        threading.Thread(target=watch, daemon=True).start()
        try:
            assert began.wait(_PATIENCE), "watch neither called hear nor returned"
            with closing(connect(uri)) as other:
                for topic in topics:
                    (other.checkpointer or logs).notify(topic)
            assert ended.wait(_PATIENCE), f"watch heard {len(heard)} of 3, and has not returned"
        finally:
            is_over.set()
        assert failures == []
        assert not calls or topics <= heard, "watch returned while it was still wanted"

    def test_a_waiter_sees_another_keeps_append(self, keep: Keep, other: Keep) -> None:
        """A wait for a log ends when it grows or goes, with or without watch."""
        ours, theirs = Logs(keep, "events", watched=True), Logs(other, "events", watched=True)
        assert ours.wait_past("a", 0, 0) == 0
        with ThreadPoolExecutor(1) as pool:
            waiting = pool.submit(ours.wait_past, "a", 0, _PATIENCE)
            theirs.append("a", [1, 2])
            assert waiting.result() == 2
            waiting = pool.submit(ours.wait_past, "a", 2, _PATIENCE)
            theirs.delete("a")
            assert waiting.result() == 0
