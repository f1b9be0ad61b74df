"""What PostgreSQL, Redis and Valkey must all do when the network or the login fails."""

import logging
import socket
import subprocess
import sys
from contextlib import closing

import pytest

import statekeep
from statekeep import BackendError, ConfigError, ConflictError, NotFoundError
from statekeep.backend import Append, Put, connect
from support.programs import but_slow_calls, free_port
from support.proxy import proxy_to
from support.secrets import everything_in

SECRET = "hunter2-dummy"
_IN_EVERY_WRITE = {"postgres": b"statekeep_write", "redis": b":receipts:", "valkey": b":receipts:"}


@pytest.fixture(params=_IN_EVERY_WRITE)
def kind(request):
    return request.param


@pytest.fixture
def server(request, kind):
    return request.getfixturevalue(kind)


@pytest.fixture
def uri(server):
    return server.new_uri()


@pytest.fixture
def proxy(server, kind):
    with proxy_to(server.port, _IN_EVERY_WRITE[kind]) as proxy:
        yield proxy


@pytest.fixture
def other(uri):
    with statekeep.open(uri) as keep:
        yield keep


@pytest.fixture
def keep(uri, proxy):
    with statekeep.open(proxy.reroute(uri)) as keep:
        yield keep


def password_of(uri):
    return uri.partition("@")[0].rpartition(":")[2]


@pytest.mark.usefixtures("stopped_clock")
def test_each_operation_is_one_round_trip(keep, proxy):
    chat = keep.conversation("t")
    chat.add_messages(["first"])
    keep.checkpointer.save_state("t", 0)
    for operation in (
        lambda: keep.store.set("k", 1),
        lambda: keep.store.get("k"),
        lambda: keep.store.get("absent"),
        lambda: keep.store.set_many(dict.fromkeys("abc", 1)),
        lambda: keep.store.get_many(list("abc")),
        lambda: chat.add_messages(["a", "b"]),
        lambda: chat.list_messages(last=2),
        lambda: keep.checkpointer.save_state("t", 1),
        lambda: keep.checkpointer.load_state("t"),
    ):
        before = proxy.requests
        operation()
        assert proxy.requests - before == 1


@pytest.mark.parametrize("fault", ["lose_request", "lose_reply"])
def test_every_kind_of_write_counts_once(keep, proxy, other, fault):
    def despite_faults(write, *arguments, **keywords):
        for _ in range(2):
            getattr(proxy, fault)()
        result = write(*arguments, **keywords)
        assert not proxy.faults
        return result

    store, states, chat = keep.store, keep.checkpointer, keep.conversation("t")
    version = despite_faults(store.set, "new", 1, if_version=None)
    assert other.store.entry("new").version == version
    assert despite_faults(store.modify, "new", lambda n: n + 1) == other.store["new"] == 2
    assert despite_faults(store.delete, "new") is True
    despite_faults(store.set_many, {"a": 1, "b": 2})
    assert dict(other.store.items()) == {"a": 1, "b": 2}
    despite_faults(chat.add_messages, ["a"])
    despite_faults(chat.add_messages, ["b", "c"])
    assert despite_faults(chat.pop) == "c"
    assert other.conversation("t").list_messages() == ["a", "b"]
    for step in range(3):
        despite_faults(states.save_state, "t", step)
    assert len(other.checkpointer.history("t")) == 3
    despite_faults(states.prune, "t", keep_last=1)
    assert len(other.checkpointer.history("t")) == 1


def test_a_lost_reply_is_settled_after_others_have_written(keep, proxy, other):
    proxy.lose_reply(lambda: [other.store.modify("n", lambda n: n + 1) for _ in range(20)])
    assert keep.store.modify("n", lambda n: n + 1, 0) == 1
    assert other.store["n"] == 21

    proxy.lose_reply(lambda: other.store.set("n", "later"))
    keep.store.set("n", "earlier")
    assert other.store["n"] == "later"

    proxy.lose_reply(lambda: other.store.set("n", "again"))
    assert keep.store.delete("n")
    assert other.store["n"] == "again"

    proxy.marker = b"deleted since"  # the append, and not the write of the card before it
    proxy.lose_reply(lambda: other.checkpointer.delete_thread("t"))
    keep.conversation("t").add_messages(["deleted since"])
    assert other.checkpointer.list_threads() == []


def test_a_conflict_is_still_one_when_its_reply_is_lost(uri, proxy, other):
    other.store.set("k", 1)
    connection = statekeep.backend.connect(proxy.reroute(uri))
    (key,) = connection.store.scan("keys", "", 9)
    proxy.lose_reply(lambda: other.store.delete("k"))
    with pytest.raises(ConflictError):
        connection.store.put(key, b"data", None)
    assert connection.store.get(key) is None
    connection.close()


def test_a_commit_is_one_round_trip_and_counts_once(uri, proxy):
    def move(data, version, added, gone):
        puts = [Put("keys/a", data, version), *(Put(key, b"") for key in added)]
        return store.commit(puts, gone, Append("logs/a", [data], version))

    with closing(connect(proxy.reroute(uri))) as ours, closing(connect(uri)) as theirs:
        store, other = ours.store, theirs.store
        proxy.lose_reply(lambda: other.discard(["index/gone"]))
        version = move(b"1", None, ["index/a", "index/gone"], [])
        deliver = proxy.delay_request()
        version = move(b"2", version, ["index/b"], ["index/a"])
        deliver()
        assert other.scan("index/", "", 9) == ["index/b"]
        proxy.lose_reply(lambda: other.discard(["index/b"]))
        with pytest.raises(ConflictError):
            store.commit([Put("index/a", b"", None), Put("index/b", b"", None)], [])
        before = proxy.requests
        version = move(b"3", version, ["index/c"], ["index/b"])
        assert other.get("keys/a") == (b"3", version)
        assert theirs.checkpointer.read("logs/a", 0, None) == ([b"1", b"2", b"3"], 3, version)
        store.discard(["index/c", "keys/a"])
        store.discard([])
        assert proxy.requests - before == 2
        assert other.scan("index/", "", 9) == other.scan("keys/", "", 9) == []


def test_a_request_that_arrives_late_does_nothing(keep, proxy, other):
    deliver = proxy.delay_request()
    keep.store.set("k", "old")
    keep.store.set("k", "new")
    deliver()
    assert other.store["k"] == "new"


def test_connections_that_died_in_silence_are_replaced(uri, proxy, other):
    with statekeep.open(proxy.reroute(uri), timeout=0.5) as keep:
        proxy.forget_connections()
        keep.conversation("t").add_messages(["once"])
    assert other.conversation("t").list_messages() == ["once"]


def test_a_write_that_cannot_be_settled_says_so(uri, proxy, other):
    with statekeep.open(proxy.reroute(uri), timeout=0.3) as keep:
        proxy.lose_reply(proxy.close)
        with pytest.raises(BackendError, match=r"outcome .* unknown") as write:
            keep.store.set("k", 1)
        with pytest.raises(BackendError) as read:
            keep.store.get("k")
    assert other.store["k"] == 1
    assert (read.value.retryable, read.value.outcome_unknown) == (True, False)
    assert password_of(uri) not in everything_in(write.value) + everything_in(read.value)


def test_a_wrong_password_is_refused_and_never_shown(uri, caplog):
    caplog.set_level(logging.DEBUG)
    for wrong, options in [
        (uri.replace(password_of(uri), SECRET), {}),
        (f"{uri}&password={SECRET}", {}),
        (uri, {"password": SECRET}),
    ]:
        with pytest.raises(BackendError, match="password") as caught:
            statekeep.open(wrong, **options)
        assert not caught.value.retryable
        assert SECRET not in everything_in(caught.value) + caplog.text


def test_an_unreachable_server_is_named(uri, server):
    port = free_port()
    with pytest.raises(BackendError, match=f"127.0.0.1.*{port}") as caught:
        statekeep.open(uri.replace(f":{server.port}/", f":{port}/"))
    assert (caught.value.retryable, caught.value.outcome_unknown) == (True, False)
    assert password_of(uri) not in everything_in(caught.value)


@pytest.mark.parametrize("kind", ["postgres", "redis"])
def test_a_server_that_never_answers_times_out(uri, server):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        silent = uri.replace(f":{server.port}/", f":{mute.getsockname()[1]}/")
        with pytest.raises(BackendError, match=r"(?i)timeout") as caught:
            statekeep.open(silent, timeout=0.2)
    assert caught.value.retryable


@pytest.mark.parametrize("kind", ["postgres", "redis"])
@pytest.mark.parametrize(
    "rest",
    [
        f"u:{SECRET}@127.0.0.1:port/0",
        f"u:{SECRET}@127.0.0.1:99999/0",
        f"u:{SECRET}@127.0.0.1:9/0?timeout=soon",
        f"u:{SECRET}@127.0.0.1:9/0?no_such_option=1",
        f"u:{SECRET}/x@127.0.0.1:9/0",
        f"u:{SECRET}",
        f"127.0.0.1:9/0?password={SECRET}&timeout=-1",
        f"127.0.0.1:9/0&password={SECRET}",
        f"127.0.0.1:9/0?password={SECRET}&password={SECRET}",
    ],
)
def test_a_bad_uri_is_refused_without_its_password(kind, server, rest):
    with pytest.raises(ConfigError) as caught:
        statekeep.open(f"{kind}://{rest}")
    assert SECRET not in everything_in(caught.value)


def test_to_dict_reconnects_and_holds_no_password(uri):
    password = password_of(uri)
    for given in (uri, f"{uri.replace(f':{password}@', '@')}&password={password}"):
        with statekeep.open(given, timeout=5) as keep:
            keep.store["k"] = given == uri
            config = keep.to_dict()
            assert password not in f"{config} {keep!r} {keep.store!r}"
        with statekeep.Keep.recreate(config, password=password) as again:
            assert again.store["k"] == (given == uri)


def test_create_false_finds_no_store(uri):
    for _ in range(2):
        with pytest.raises(NotFoundError, match="no statekeep store"):
            statekeep.open(uri, create=False)


@pytest.mark.parametrize("kind", ["postgres", "redis"])
def test_a_program_that_never_closes_exits_quietly(uri):
    program = (
        "import atexit, statekeep, sys\n"
        "atexit.register(lambda: keep.store.set('at exit', 1))\n"
        "keep = statekeep.open(sys.argv[1])"
    )
    child = subprocess.run([sys.executable, "-c", program, uri], capture_output=True, text=True)
    assert (child.returncode, but_slow_calls(child.stderr)) == (0, "")
    with statekeep.open(uri) as keep:
        assert list(keep.store) == ["at exit"]


@pytest.mark.parametrize("is_replaced", [False, True])
def test_a_store_that_was_emptied_under_a_keep_is_an_error(kind, server, uri, other, is_replaced):
    other.store["k"] = 1
    other.conversation("t").add_messages(["hello"])
    if kind == "postgres":
        server.sql("TRUNCATE statekeep_items, statekeep_logs, statekeep_records", uri=uri)
    else:
        server.client.delete(*server.keys(uri))
    if is_replaced:
        statekeep.open(uri).close()
    for call in (
        lambda: other.store.get("k"),
        lambda: other.store.get_many(["k"]),
        lambda: list(other.store),
        lambda: other.store.set("k", 2),
        lambda: other.conversation("t").list_messages(),
        lambda: other.conversation("t").add_messages(["more"]),
        lambda: other.checkpointer.list_threads(),
        lambda: other.ping(60),
    ):
        with pytest.raises(BackendError, match="open it again"):
            call()
    with statekeep.open(uri) as keep:
        assert list(keep.dump()) == []
