import itertools
import os
import shutil
import signal
import subprocess
import sys
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

import statekeep
from statekeep import BackendError, ConfigError, CorruptDataError
from statekeep.backend import ANY
from support import missing
from support.backends import require_plugin
from support.programs import but_slow_calls, free_port
from support.proxy import proxy_to
from support.redis import PASSWORD, redis_server
from support.scale import scaled


@pytest.fixture(params=["redis", "valkey"])
def server(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["redis-server", "valkey-server"])
def program(request):
    require_plugin("redis")
    return request.param


def fill(keep):
    keep.store["key"] = "value"
    for step in range(3):
        keep.conversation("chat").add_messages([step])


def data_keys(keys):
    return {key.decode() for key in keys if b":receipts:" not in key and b":meta/" not in key}


def test_prefixes_and_databases_are_stores_of_their_own(server):
    stem = uuid.uuid4().hex
    places = [(0, stem + end) for end in ("", ":", ":items", "*", "é {x}")] + [(3, stem)]
    keeps = [statekeep.open(server.uri, db=db, prefix=prefix) for db, prefix in places]
    for keep, place in zip(keeps, places, strict=True):
        keep.store["key"] = place
    keeps[0].erase(everything=True)
    for keep, place in zip(keeps, places, strict=True):
        with keep:
            assert dict(keep.store.items()) == ({} if keep is keeps[0] else {"key": place})
    with statekeep.open(f"{server.uri[:-1]}3?prefix={stem}") as keep:
        assert keep.store["key"] == (3, stem)


def test_a_user_confined_to_its_prefix_and_the_documented_commands(server):
    name = uuid.uuid4().hex
    commands = "+@read +@write +eval +evalsha +ping +select -@dangerous +info +wait -scan"
    server.client.execute_command(
        "ACL", "SETUSER", name, "on", ">p@ss/#%40", f"~{name}:*", *commands.split()
    )
    uri = f"REDIS://{name}:p%40ss%2F%23%2540@127.0.0.1:{server.port}?prefix={name}"
    with statekeep.open(uri) as keep:
        fill(keep.namespace("tenant"))
        assert keep.namespace("tenant").conversation("chat").pop() == 2
        assert (keep.sweep(), keep.verify()) == (0, [])
        keep.erase(everything=True)
    assert data_keys(server.keys(uri)) == {f"{name}:items"}
    with pytest.raises(BackendError, match="permission"):
        statekeep.open(uri, prefix="other")


def test_receipts_are_few_and_expire(server):
    with statekeep.open(uri := server.new_uri()) as keep:
        fill(keep)
    (receipt,) = (key for key in server.keys(uri) if b":receipts:" in key)
    assert server.client.ttl(receipt) > 0
    assert {server.client.ttl(key) for key in server.keys(uri) if key != receipt} == {-1}


def test_dropped_connections_and_forgotten_scripts(server):
    with statekeep.open(server.new_uri(), client_name="agent") as keep:
        for count in (1, 2):
            assert "agent" in [client["name"] for client in server.client.client_list()]
            server.client.client_kill_filter(_type="normal", skipme=True)
            server.client.script_flush()
            assert keep.store.modify("count", lambda count: count + 1, 0) == count


def test_the_documented_settings_survive_a_crash(program, tmp_path):
    durable = ["--appendonly", "yes", "--appendfsync", "always"]
    with redis_server(program, tmp_path, *durable) as server, statekeep.open(server.uri) as keep:
        fill(keep)
        server.stop()
        server.start()
        keep.conversation("chat").add_messages([3])
        assert keep.store["key"] == "value"
        with statekeep.open(server.uri) as other:
            assert other.conversation("chat").list_messages() == [0, 1, 2, 3]


def test_a_full_server_refuses_whole_writes_and_allows_deletes(server):
    with statekeep.open(uri := server.new_uri()) as keep:
        fill(keep)
        for step in range(3):
            keep.checkpointer.save_state("states", os.urandom(1000 + step))
        before = {key: server.client.dump(key) for key in server.keys(uri)}
        server.client.config_set("maxmemory", 1)
        try:
            for write in (
                lambda: keep.store.set("key", "other"),
                lambda: keep.conversation("chat").add_messages([3]),
                lambda: keep.conversation("new").add_messages([0]),
            ):
                with pytest.raises(BackendError, match="maxmemory"):
                    write()
            assert {key: server.client.dump(key) for key in server.keys(uri)} == before
            keep.checkpointer.prune("states", keep_last=1)
            assert keep.store.delete("key")
            keep.checkpointer.delete_thread("chat")
        finally:
            server.client.config_set("maxmemory", 0)
        assert keep.checkpointer.list_threads() == ["states"]


@pytest.mark.parametrize("program", ["redis-6", "redis-server", "valkey-server"])
def test_every_way_to_delete_works_on_a_full_server(program, tmp_path):
    require_plugin("redis")
    with (
        redis_server(program, tmp_path) as server,
        statekeep.open(server.uri) as root,
        statekeep.open(server.uri) as other,
    ):
        keep = root.namespace("tenant")
        chat, states = keep.conversation("chat"), keep.checkpointer
        chat.add_messages(["a", "b", "c"])
        first = chat.entries()[0].id
        # So that the first delete starts from an old version, and loses a race.
        other.namespace("tenant").conversation("chat").add_messages(["d"])
        for thread in ("one", "two", "three"):
            for step in range(4):
                states.save_state(thread, step)
            keep.conversation(thread).add_messages(["a"])
        keep.store.set_many({"a": 1, "b": 2})
        server.client.config_set("maxmemory", 1)

        with pytest.raises(BackendError, match=r"refused: (OOM )?command not allowed"):
            chat.add_messages(["e"])
        assert chat.delete_message(first)
        assert chat.pop() == "d"
        assert other.namespace("tenant").conversation("chat").list_messages() == ["b", "c"]
        chat.clear(if_version=chat.version())
        assert (chat.pop(), chat.delete_message(first)) == (None, False)
        keep.conversation("one").clear()
        assert states.delete_checkpoints("one", [states.history("one")[1].id]) == 1
        assert states.prune("one", keep_last=2) == 1
        assert keep.prune(keep_last=1).checkpoints == 7
        states.clear_state("one")
        states.delete_thread("two")
        assert keep.store.delete("a")
        assert (states.list_threads(), list(keep.store), root.verify()) == (["three"], ["b"], [])
        keep.erase_thread("three")
        keep.erase()
        root.erase(everything=True)
        assert data_keys(server.client.scan_iter()) == {"statekeep:items"}


DAMAGE = {
    "evicted": lambda client, key: client.delete(key),
    "emptied": lambda client, key: client.set(key, b""),
    "another type": lambda client, key: (client.delete(key), client.hset(key, "a", "b")),
    "cut": lambda client, key: (
        client.rpop(key) if client.type(key) == b"list" else client.set(key, client.get(key)[:-1])
    ),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_and_eviction_are_reported(redis, damage):
    with statekeep.open(uri := redis.new_uri()) as keep:
        fill(keep)
        for key in redis.keys(uri):
            if b":items:keys/" in key or b":logs:" in key:
                DAMAGE[damage](redis.client, key)
        with pytest.raises(CorruptDataError, match="'key'"):
            keep.store.get("key")
        with pytest.raises(CorruptDataError, match="'chat'"):
            keep.conversation("chat").add_messages(["on top of damage"])
        with pytest.raises(CorruptDataError, match="'chat'"):
            keep.conversation("chat").list_messages()
        keep.store["key"] = "mended"
        keep.checkpointer.delete_thread("chat")
        assert (keep.verify(), keep.store["key"]) == ([], "mended")


def test_a_log_of_more_records_than_lua_can_unpack(server):
    connection = statekeep.backend.connect(server.new_uri())
    records = [str(number).encode() for number in range(9001)]
    connection.checkpointer.append("space/log", records, None)
    assert connection.checkpointer.read("space/log", 0, None).records == records
    connection.close()


def test_tls_checks_the_certificate(program, tmp_path):
    if not shutil.which("openssl"):
        missing("openssl is missing: apt-get install openssl")
    key, certificate, port = tmp_path / "key.pem", tmp_path / "certificate.pem", free_port()
    request = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -addext"
    files = ["-keyout", key, "-out", certificate]
    subprocess.run([*request.split(), "subjectAltName=IP:127.0.0.1", *files], check=True)
    settings = ["--tls-port", str(port), "--tls-auth-clients", "no"]
    settings += ["--tls-cert-file", certificate, "--tls-key-file", key]
    uri = f"rediss://:{PASSWORD}@127.0.0.1:{port}"
    with redis_server(program, tmp_path, *settings):
        with pytest.raises(BackendError, match="CERTIFICATE_VERIFY_FAILED") as caught:
            statekeep.open(uri)
        assert not caught.value.retryable
        with statekeep.open(f"{uri}?ssl_ca_certs={certificate}") as keep:
            fill(keep)
        with statekeep.open(f"{uri}?ssl_cert_reqs=none") as keep:
            assert keep.store["key"] == "value"
        plain = uri.replace("rediss", "redis")
        with pytest.raises(BackendError, match="CERTIFICATE_VERIFY_FAILED"):
            statekeep.open(f"{plain}?ssl=true")
        with statekeep.open(f"{plain}?ssl=True&ssl_ca_certs={certificate}") as keep:
            config = keep.to_dict()
        with statekeep.Keep.recreate(config, password=PASSWORD) as keep:
            assert keep.store["key"] == "value"


@pytest.mark.parametrize(
    ("rest", "words"),
    [
        ("/0/agents", "prefix="),
        (",127.0.0.1:0/0", "port"),
        ("?sentinel_password=dummy", "redis.sentinel://"),
        ("?ssl=false&ssl_cert_reqs=none", "ssl=true"),
        ("?prefix=", "prefix"),
        ("?ssl_cert_reqs=none", "rediss://"),
    ],
)
def test_bad_uris_say_what_is_right(rest, words):
    require_plugin("redis")
    with pytest.raises(ConfigError, match=words):
        statekeep.open(f"redis://127.0.0.1:9{rest}")


def test_tls_is_never_switched_off_by_an_option():
    require_plugin("redis")
    with pytest.raises(ConfigError, match="ssl=false"):
        statekeep.open("rediss://127.0.0.1:9?ssl=false")


def test_a_plain_server_is_not_taken_for_a_sentinel_or_a_cluster(server):
    with pytest.raises(ConfigError, match="prefix="):
        statekeep.open(server.uri.replace("/0", "/agents"))
    with pytest.raises(ConfigError, match="one host"):
        statekeep.open(server.uri.replace("/0", f",127.0.0.1:{server.port}"))


class Interrupt(BaseException):
    pass


def interrupted(point, kind, call):
    """Raise `kind` where a signal could, at the `point`th place within the plugin's sending."""
    depth, seen = 0, 0

    def profile(frame, event, _):
        nonlocal depth, seen
        if frame.f_code.co_qualname == "Server._once":
            depth += {"call": 1, "return": -1}.get(event, 0)
        if depth and event in ("call", "c_return") and (seen := seen + 1) == point:
            raise kind

    sys.setprofile(profile)
    try:
        call()
    except kind:
        pass
    finally:
        sys.setprofile(None)
    return seen == point


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize(
    ("kind", "connected"), [(Interrupt, True), (TimeoutError, True), (Interrupt, False)]
)
def test_an_interrupt_inside_the_client_spoils_no_later_call(redis, kind, connected):
    connection = statekeep.backend.connect(redis.new_uri())
    store = connection.store
    store.put("space/a", b"a", None)
    calls = [lambda: store.put("space/b", b"b", ANY), lambda: store.get("space/absent")]
    for call in calls[: scaled(1, 2)]:
        for point in itertools.count(1, 1 if connected else scaled(7, 1)):
            if not connected:
                store.close()
            if not interrupted(point, kind, call):
                break
            assert store.get("space/a").data == b"a"
            assert store.put("space/c", b"c", ANY) == store.get("space/c").version
        assert point > 20
    # Another thread would wait for ever on a lock that was left held.
    with ThreadPoolExecutor(1) as pool:
        pool.submit(store.close).result()
        assert pool.submit(store.get, "space/a").result().data == b"a"
    connection.close()


def test_the_programs_own_timeout_is_not_taken_for_the_sockets(redis):
    def give_up(*_):
        raise TimeoutError("the task's limit")

    def signal_instead(request, client, server):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
        failed.wait(30)

    failed = threading.Event()
    before = signal.signal(signal.SIGUSR1, give_up)
    try:
        with (
            proxy_to(redis.port, b":receipts:") as proxy,
            statekeep.open(proxy.reroute(redis.new_uri())) as keep,
        ):
            proxy.faults.append(signal_instead)
            with pytest.raises(TimeoutError, match="task's limit"):
                keep.store["key"] = "value"
            assert "key" not in keep.store
    finally:
        failed.set()
        signal.signal(signal.SIGUSR1, before)


def test_connections_can_be_made_after_the_main_thread_has_returned(redis):
    program = """
import atexit, statekeep, sys, threading
def write(name):
    with statekeep.open(sys.argv[1]) as keep:
        keep.store.set_many({name: 1})
atexit.register(write, "at exit")
threading.Thread(target=lambda: (threading.main_thread().join(), write("after main"))).start()
"""
    uri = redis.new_uri()
    child = subprocess.run([sys.executable, "-c", program, uri], capture_output=True, text=True)
    assert (child.returncode, but_slow_calls(child.stderr)) == (0, "")
    with statekeep.open(uri) as keep:
        assert list(keep.store) == ["after main", "at exit"]
