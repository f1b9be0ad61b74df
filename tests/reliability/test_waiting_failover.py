"""Notifications in a Redis Cluster, and across a Sentinel's failover."""

import pytest

from support.redis import PASSWORD, cluster, replicated, sentinel_of, until
from support.waiting import append, is_listening, settled, waiter_on, without_polls


@pytest.fixture(autouse=True)
def no_polls(monkeypatch):
    without_polls(monkeypatch)


def test_a_cluster_passes_notifications_on(tmp_path):
    with (
        cluster("redis-server", tmp_path) as (first, second, *_),
        waiter_on(second.uri, listening=True) as (_, result),
    ):
        append(first.uri)
        assert result() == 1


def test_a_waiter_follows_a_sentinels_failover(tmp_path):
    with (
        replicated("redis-server", tmp_path) as (old, new),
        sentinel_of(old, "redis-server", tmp_path) as sentinel,
    ):
        uri = f"redis+sentinel://:{PASSWORD}@127.0.0.1:{sentinel.port}/agents?wait_replicas=0"
        with waiter_on(uri, listening=True) as (keep, result):
            until(lambda: new.client.exists("statekeep:items"))
            old.stop()
            until(lambda: not is_listening(keep))
            settled(keep, listening=True)
            append(uri)
            assert result() == 1
