"""Servers that would forget what they acknowledged: by eviction, a restart or a failover."""

import time

import pytest

import statekeep
from statekeep import BackendError, ConfigError
from support.backends import require_plugin
from support.programs import but_slow_calls
from support.proxy import proxy_to
from support.redis import PASSWORD, redis_server, replicated, until

STOCK = "--appendonly", "no"


@pytest.fixture(params=["redis-6", "redis-server", "valkey-server"])
def program(request):
    require_plugin("redis")
    return request.param


@pytest.fixture
def stock(program, tmp_path):
    with redis_server(program, tmp_path, *STOCK) as server:
        yield server


def limit_memory(server, policy):
    server.do(f"CONFIG SET maxmemory-policy {policy}")
    server.do("CONFIG SET maxmemory 100mb")


def test_a_stock_server_gets_a_new_store_only_if_the_risk_is_accepted(stock, caplog):
    with pytest.raises(ConfigError, match=r"\A.*appendonly yes.*replica.*sync=false.*\Z") as caught:
        statekeep.open(stock.uri)
    assert PASSWORD not in str(caught.value)
    assert stock.client.keys() == []
    with statekeep.open(f"{stock.uri}?sync=false") as keep:
        keep.store["key"] = 1
    assert but_slow_calls(caplog.text) == ""

    with statekeep.open(stock.uri) as keep:
        keep.store["key"] += 1
        keep.store["key"] += 1
    assert caplog.text.count("sync=false") == 1
    stock.do("CONFIG SET appendonly yes")
    statekeep.open(stock.uri, prefix="other").close()


def test_a_store_that_a_restart_lost_is_an_error_and_is_not_written_again(stock):
    with statekeep.open(stock.uri, sync=False) as keep:
        keep.conversation("chat").add_messages(["hello"])
        stock.stop()
        stock.start()
        for call in (keep.conversation("chat").list_messages, lambda: keep.store.set("key", 1)):
            with pytest.raises(BackendError, match="has lost the store"):
                call()
    assert stock.client.keys() == []


def test_a_store_whose_set_of_names_was_evicted_is_an_error(redis):
    with statekeep.open(uri := redis.new_uri()) as keep:
        keep.store["key"] = 1
    redis.client.delete(*(key for key in redis.keys(uri) if not key.endswith(b"meta/format")))
    with pytest.raises(BackendError, match="has lost the store"), statekeep.open(uri) as keep:
        keep.store.get("key")


def test_a_server_that_evicts_takes_only_deletes(stock):
    stock.do("ACL SETUSER hosted on >dummy ~* +@all -config")
    uri = stock.uri.replace(f":{PASSWORD}", "hosted:dummy") + "?sync=false"
    stock.do("CONFIG SET maxmemory-policy allkeys-lfu")  # harmless without a limit
    with statekeep.open(uri) as keep:
        keep.store["key"] = 1
        keep.namespace("ann").conversation("chat").add_messages(["hello"])
        limit_memory(stock, "allkeys-lru")
        for write in (
            lambda: keep.store.set("key", 2),
            lambda: keep.namespace("ann").conversation("chat").add_messages(["more"]),
        ):
            with pytest.raises(BackendError, match=r"maxmemory-policy allkeys-lru.*noeviction"):
                write()
        with pytest.raises(ConfigError, match="maxmemory-policy allkeys-lru"):
            statekeep.open(uri, prefix="new")
        assert keep.store["key"] == 1
        with statekeep.open(uri, allow_eviction=True) as cache:
            cache.store["key"] = 3
        assert keep.store.delete("key")
        keep.namespace("ann").erase()
        assert keep.namespaces() == []
        stock.do("CONFIG SET maxmemory-policy noeviction")
        keep.store["key"] = 4


def test_a_resent_write_counts_once_though_its_receipt_was_evicted(stock, monkeypatch):
    def evict_receipts():
        stock.do("CONFIG SET maxmemory 1")
        until(lambda: not stock.client.keys("*:receipts:*"))
        stock.do("CONFIG SET maxmemory 100mb")

    def copies():
        return stock.client.zlexcount("statekeep:items", "[~receipt:", "(~receipt;")

    limit_memory(stock, "volatile-lru")
    with (
        proxy_to(stock.port, b":receipts:") as proxy,
        statekeep.open(proxy.reroute(stock.uri), sync=False) as keep,
    ):
        proxy.lose_reply(evict_receipts)
        assert keep.store.modify("count", lambda count: count + 1, 0) == 1
        assert (dict(keep.store.items()), keep.verify(), copies()) == ({"count": 1}, [], 1)

    # A writer clears the old copies that follow its own, so this one must come first.
    later = time.time() + 2 * 86_400
    monkeypatch.setattr(time, "time", lambda: later)
    with statekeep.open(stock.uri, sync=False) as keep:
        keep._engine.connection.store.server._resender._idle_writers.get().append((0, 1))
        keep.store["count"] = 2
    assert copies() == 1


def test_a_server_that_hides_its_settings_is_not_trusted_with_a_new_store(stock, caplog):
    stock.do("ACL SETUSER worker on >dummy ~* +@all -info")
    uri = stock.uri.replace(f":{PASSWORD}", "worker:dummy")
    with pytest.raises(ConfigError, match=r"\+info.*sync=false"):
        statekeep.open(uri)
    statekeep.open(uri, sync=False).close()
    with statekeep.open(uri) as keep:
        keep.store["key"] = 1
    assert "+info" in caplog.text


def test_a_service_that_keeps_info_from_scripts_is_asked_directly(stock, monkeypatch):
    from statekeep_redis import _keys, _scripts  # noqa: PLC0415 (not every environment has it)

    # No setting of a real server has this effect, so the script asks for a command that it lacks.
    blind = _scripts.Script("durability", "write")
    blind._source = blind._source.replace(b"pcall('INFO'", b"pcall('NOTHING'")
    blind._digest = "0" * 40
    monkeypatch.setattr(_keys, "_WRITE", blind)
    with pytest.raises(ConfigError, match="appendonly"):
        statekeep.open(stock.uri)
    stock.do("CONFIG SET appendonly yes")
    statekeep.open(stock.uri).close()
    limit_memory(stock, "allkeys-random")
    with statekeep.open(stock.uri) as keep, pytest.raises(BackendError, match="allkeys-random"):
        keep.store["key"] = 1


def test_no_write_returns_that_a_promoted_replica_lacks(program, tmp_path):
    with (
        replicated(program, tmp_path, *STOCK) as (old, new),
        statekeep.open(old.uri, timeout=60) as keep,
    ):
        keep.conversation("chat").add_messages(["replicated"])
        new.do("REPLICAOF NO ONE")
        until(lambda: old.client.info("replication")["connected_slaves"] == 0)
        # This Keep never saw the replica itself.
        with (
            statekeep.open(old.uri, timeout=0.3) as late,
            pytest.raises(BackendError, match=r"its replica.*wait_replicas=0") as caught,
        ):
            late.conversation("chat").add_messages(["refused"])
        assert (caught.value.retryable, caught.value.outcome_unknown) == (True, False)
        for options in ({"wait_replicas": 0}, {"sync": False}):
            with statekeep.open(old.uri, **options) as risky:
                risky.store["key"] = "at risk"
        with statekeep.open(new.uri) as successor:
            successor.conversation("chat").add_messages(["after"])
            assert successor.conversation("chat").list_messages() == ["replicated", "after"]


def test_a_write_waits_for_a_replica_that_is_cut_off_unnoticed(tmp_path):
    require_plugin("redis")
    with (
        replicated("valkey-server", tmp_path) as (primary, replica),
        proxy_to(primary.port, b"") as network,
    ):
        replica.follow(network)
        until(lambda: primary.client.info("replication")["connected_slaves"] == 1)
        statekeep.open(primary.uri, timeout=60).close()
        primary.do("ACL SETUSER worker on >dummy ~* +@all -wait")
        with (
            statekeep.open(primary.uri, username="worker", password="dummy") as keep,
            pytest.raises(BackendError, match=r"\+wait.*wait_replicas=0"),
        ):
            keep.store["key"] = 1
        network.forget_connections()
        with (
            statekeep.open(primary.uri, timeout=0.3) as keep,
            pytest.raises(BackendError, match=r"0 of 1 replicas.*wait_replicas=0") as caught,
        ):
            keep.store["key"] = 2
        assert (caught.value.retryable, caught.value.outcome_unknown) == (False, True)
