"""Real failovers: by hand behind one address, by Sentinel, and in a Cluster."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

import statekeep
from statekeep import BackendError, ConfigError
from support.backends import require_plugin
from support.programs import free_port
from support.proxy import proxy_to
from support.redis import PASSWORD, cluster, redis_server, replicated, sentinel_of, until
from support.scale import scaled
from support.secrets import everything_in

PROGRAMS = ["redis-6", "redis-server", "valkey-server"]


@pytest.fixture(autouse=True)
def _plugin():
    require_plugin("redis")


@contextmanager
def under_load(uri, **options):
    """Three writers append and count. Afterwards, each write must be there once, and in order."""
    done, written = threading.Event(), [0, 0, 0]

    def write(writer):
        for number in itertools.count():
            keep.conversation("chat").add_messages([[writer, number]])
            keep.store.modify("count", lambda count: count + 1, 0)
            written[writer] += 1
            if done.wait(0.01):
                return

    def more():
        goals = [count + 5 for count in written]
        until(lambda: any(w.done() for w in writers) or all(map(int.__ge__, written, goals)))

    with statekeep.open(uri, timeout=60, **options) as keep, ThreadPoolExecutor() as pool:
        writers = [pool.submit(write, writer) for writer in range(3)]
        try:
            more()
            yield
            more()
        finally:
            done.set()
        for writer in writers:
            writer.result()
        messages = keep.conversation("chat").list_messages()
        for writer, count in enumerate(written):
            assert [number for who, number in messages if who == writer] == list(range(count))
        assert (keep.store["count"], keep.verify()) == (sum(written), [])


@pytest.mark.parametrize("program", PROGRAMS)
def test_writes_leave_a_demoted_primary_that_keeps_its_connections(program, tmp_path):
    with replicated(program, tmp_path) as (old, new), proxy_to(old.port, b"") as endpoint:
        assert old.client.info()["redis_version"].startswith("6.") == (program == "redis-6")
        with statekeep.open(endpoint.reroute(old.uri)) as keep:
            keep.conversation("chat").add_messages(["before"])
            until(lambda: new.client.exists("statekeep:logs"))
            new.do("REPLICAOF NO ONE")
            old.follow(new)
            endpoint._server_port = new.port  # as DNS does, for new connections only
            keep.conversation("chat").add_messages(["after"])
        with statekeep.open(new.uri) as keep:
            assert keep.conversation("chat").list_messages() == ["before", "after"]
        with (
            statekeep.open(old.uri, timeout=0.3) as keep,
            pytest.raises(BackendError, match="is a read-only replica") as caught,
        ):
            keep.store["key"] = "value"
        assert (caught.value.retryable, caught.value.outcome_unknown) == (True, False)


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_replica_without_its_primary_is_named_and_waited_for(program, tmp_path):
    with redis_server(program, tmp_path, "--replica-serve-stale-data", "no") as server:
        with statekeep.open(server.uri) as keep:
            keep.store["key"] = "value"
        server.do(f"REPLICAOF 127.0.0.1 {free_port()}")
        with pytest.raises(BackendError, match="replica that has lost its primary") as caught:
            statekeep.open(server.uri, timeout=0.3)
        assert caught.value.retryable

        def refusals():
            return server.client.info("errorstats")["errorstat_MASTERDOWN"]["count"]

        before = refusals()
        with ThreadPoolExecutor() as pool:
            opening = pool.submit(statekeep.open, server.uri, timeout=60)
            until(lambda: refusals() > before)
            server.do("REPLICAOF NO ONE")
        with opening.result() as keep:
            assert keep.store["key"] == "value"


def test_what_a_failover_loses_leaves_no_damage_and_wait_replicas_reports_it(tmp_path):
    with (
        replicated("redis-server", tmp_path) as (old, new),
        proxy_to(old.port, b"") as endpoint,
        statekeep.open(endpoint.reroute(old.uri), wait_replicas=0) as keep,
        statekeep.open(old.uri, wait_replicas=1, timeout=0.5) as careful,
    ):
        chat = keep.conversation("chat")
        chat.add_messages(["replicated"])
        until(lambda: new.client.exists("statekeep:logs"))
        new.do("REPLICAOF NO ONE")
        chat.add_messages(["lost"])
        with pytest.raises(BackendError, match="0 of 1 replicas") as caught:
            careful.conversation("chat").add_messages(["never acknowledged"])
        assert (caught.value.retryable, caught.value.outcome_unknown) == (False, True)
        old.stop()
        endpoint._server_port = new.port
        chat.add_messages(["after"])
        assert (chat.list_messages(), keep.verify()) == (["replicated", "after"], [])


@pytest.mark.parametrize("program", scaled(["redis-server"], PROGRAMS))
def test_sentinel_replaces_a_primary_that_crashed(program, tmp_path):
    with (
        replicated(program, tmp_path) as (old, new),
        sentinel_of(old, program, tmp_path) as sentinel,
    ):
        hosts = f"127.0.0.1:{free_port()},127.0.0.1:{sentinel.port}"
        uri = f"redis+sentinel://:{PASSWORD}@{hosts}/agents/2"
        with under_load(uri), ThreadPoolExecutor() as pool:
            old.stop()
            opening = pool.submit(statekeep.open, uri, timeout=60)
            until(lambda: new.client.info("replication")["role"] == "master")
            old.start()
            old.follow(new)
            opening.result().close()
        assert "db2" in new.client.info("keyspace")


def test_a_planned_failover_is_noticed_while_the_old_primary_takes_writes(tmp_path):
    with (
        replicated("redis-server", tmp_path) as (old, new),
        sentinel_of(old, "redis-server", tmp_path) as sentinel,
    ):
        # A user of its own, so that the Sentinel's can lose the right to demote the old primary.
        for server in (old, new):
            server.do("ACL SETUSER worker on >dummy ~* +@all")
        old.do("ACL SETUSER default -replicaof -slaveof -client|kill")
        uri = f"redis+sentinel://worker:dummy@127.0.0.1:{sentinel.port}/agents"
        with statekeep.open(uri, sentinel_password=PASSWORD, timeout=60) as keep:
            until(lambda: new.client.exists("statekeep:items"))
            until(lambda: sentinel.do("SENTINEL FAILOVER agents"))
            until(lambda: new.client.info("replication")["role"] == "master")
            chat = keep.conversation("chat")
            until(lambda: (chat.add_messages([1]), new.client.exists("statekeep:logs"))[1])
            sentinel.stop()
            chat.add_messages(["needs no Sentinel"])
        assert old.client.info("replication")["role"] == "master"


def test_sentinel_uris_and_logins(tmp_path):
    with (
        replicated("valkey-server", tmp_path) as (primary, _),
        sentinel_of(primary, "valkey-server", tmp_path) as sentinel,
    ):
        place = f"127.0.0.1:{sentinel.port}"
        uri = f"redis+sentinel://:{PASSWORD}@{place}/agents"
        sentinel.do("ACL SETUSER watcher on >dummy-sentinel-password +@all")
        login = {"sentinel_username": "watcher", "sentinel_password": "dummy-sentinel-password"}
        with statekeep.open(uri, **login) as keep:
            keep.store["key"] = "value"
            config = keep.to_dict()
        assert config["uri"] == f"redis+sentinel://{place}/agents"
        assert "dummy" not in str(config)
        with statekeep.Keep.recreate(config, password=PASSWORD, **login) as keep:
            assert keep.store["key"] == "value"

        with pytest.raises(BackendError, match="sentinel_password") as caught:
            statekeep.open(uri, sentinel_password="dummy-wrong")
        assert "dummy" not in everything_in(caught.value)
        with pytest.raises(BackendError, match="no service named 'other'"):
            statekeep.open(uri.replace("agents", "other"))
        with pytest.raises(ConfigError, match=r"is a Sentinel.*/service"):
            statekeep.open(sentinel.uri)
        sentinel.do("ACL SETUSER default nopass")
        with statekeep.open(uri) as keep:
            assert keep.store["key"] == "value"


def test_a_sentinel_that_names_a_replica_is_not_believed(tmp_path):
    with (
        replicated("redis-server", tmp_path) as (old, new),
        sentinel_of(old, "redis-server", tmp_path) as sentinel,
    ):
        sentinel.do("SENTINEL SET agents quorum 2")  # so that it cannot set things right
        uri = sentinel.uri.replace("/0", "/agents")
        statekeep.open(uri).close()
        new.do("REPLICAOF NO ONE")
        old.follow(new)
        with pytest.raises(BackendError, match="no longer the primary"):
            statekeep.open(uri, timeout=0.5)


@pytest.mark.parametrize("program", scaled(["redis-server"], PROGRAMS[1:]))
def test_a_cluster_fails_over_and_moves_the_store(program, tmp_path):
    with cluster(program, tmp_path) as (old, other, third, new):
        hosts = f"127.0.0.1:{free_port()},127.0.0.1:{other.port}"
        uri = f"redis+cluster://:{PASSWORD}@{hosts}"
        statekeep.open(uri).close()
        assert old.client.exists("{statekeep}:items")
        until(lambda: len(max(old.do("CLUSTER SLOTS"), key=len)) == 4)

        old.do("ZADD moved:items 0 meta/format")
        with pytest.raises(ConfigError, match="statekeep copy"):
            statekeep.open(uri, prefix="moved")

        # The only node that this URI names is the one that crashes.
        with under_load(f"{old.uri}?prefix={{agents}}"):
            old.stop()
            until(lambda: new.client.info("replication")["role"] == "master")
            old.start()

        with statekeep.open(uri, timeout=60) as keep:
            for step in range(3):
                keep.checkpointer.save_state("states", step)
            with under_load(uri), moving("{statekeep}", new, third, [other]):
                assert keep.checkpointer.prune("states", keep_last=1) == 2
            assert keep.checkpointer.load_state("states") == 2
        assert third.client.exists("{statekeep}:items")


@contextmanager
def moving(tag, source, target, others):
    """Move a slot as `redis-cli --cluster reshard` does. The body runs before any key goes."""
    slot = source.do(f"CLUSTER KEYSLOT {tag}")
    source_id, target_id = (node.do("CLUSTER MYID").decode() for node in (source, target))
    until(lambda: target.do(f"CLUSTER SETSLOT {slot} IMPORTING {source_id}"))
    source.do(f"CLUSTER SETSLOT {slot} MIGRATING {target_id}")
    yield
    while keys := source.do(f"CLUSTER GETKEYSINSLOT {slot} 1"):
        source.do(f"MIGRATE 127.0.0.1 {target.port} {keys[0].decode()} 0 60000 AUTH {PASSWORD}")
    until(lambda: {"errorstat_ASK", "errorstat_TRYAGAIN"} & set(source.client.info("errorstats")))
    for node in (target, source, *others):
        node.do(f"CLUSTER SETSLOT {slot} NODE {target_id}")
