"""`faulty://<fault>/<name>`: the memory backend, with one deliberate mistake."""

import socket
import threading
import time
from contextlib import suppress

from statekeep.backend import (
    ANY,
    BackendError,
    ConflictError,
    Item,
    Limits,
    check_version,
    hookimpl,
)
from statekeep_memory import statekeep_options  # noqa: F401
from statekeep_memory._backend import MemoryLogs, MemoryStore


class CheckThenWrite(MemoryStore):
    def put(self, key, data, if_version):
        item = self.get(key)
        check_version(item and item.version, if_version)
        time.sleep(0.0005)
        return super().put(key, data, ANY)


class CountedVersions(MemoryStore):
    def put(self, key, data, if_version):
        with self._lock.get():
            version = self._items.get(key, (None, None))[1]
            check_version(version, if_version)
            self._items[key] = item = Item(data, str(int(version or 0) + 1))
        return item.version


class UnsortedScan(MemoryStore):
    def scan(self, prefix, after, limit):
        return [key for key in list(self._items) if key.startswith(prefix) and key > after][:limit]


class CutOffScan(MemoryStore):
    def scan(self, prefix, after, limit):
        return super().scan(prefix, after, min(limit, 1000))


class FoldedNames(MemoryStore):
    """Keys have no capitals, so this has to find the user's name in one to fold it."""

    def _fold(self, key):
        space, _, name = key.partition("/")
        try:
            return f"{space}/{bytes.fromhex(name).lower().hex()}"
        except ValueError:
            return key

    def get(self, key):
        return super().get(self._fold(key))

    def put(self, key, data, if_version):
        return super().put(self._fold(key), data, if_version)


class HalfBatches(MemoryStore):
    class Logs(MemoryLogs):
        def append(self, key, records, if_version):
            for record in records:
                if_version = super().append(key, [record], if_version)
                time.sleep(0.0005)
            return if_version

    def __init__(self):
        super().__init__()
        self.logs = self.Logs()


class FirstPageOnly(MemoryStore):
    def scan(self, prefix, after, limit):
        keys, size = [], 0
        for key in super().scan(prefix, after, limit):
            if size < 1_000_000:
                keys.append(key)
            size += len(self._items.get(key, [b""])[0])
        return keys


class CheckThenDelete(MemoryStore):
    def delete(self, key, if_version):
        item = self.get(key)
        check_version(item and item.version, if_version)
        time.sleep(0.0005)
        return super().delete(key, ANY)


class StaleReads(MemoryStore):
    """The first read after a write still gives what was there before."""

    def __init__(self):
        super().__init__()
        self.before = {}

    def get(self, key):
        return self.before.pop(key, None) or super().get(key)

    def put(self, key, data, if_version):
        self.before[key] = super().get(key)
        return super().put(key, data, if_version)


class OverstatedLimit(MemoryStore):
    is_self_sufficient = False
    limits = Limits(max_value_bytes=400_000)

    def put(self, key, data, if_version):
        return super().put(key, data[: 400_000 - len(key)], if_version)


class LeftParts(MemoryStore):
    is_self_sufficient = False
    limits = Limits(max_value_bytes=400_000)

    def discard(self, keys):
        super().discard(keys[:1])


class BlindResend(MemoryStore):
    """It claims to settle its own writes, and sends one again if the reply does not come."""

    def put(self, key, data, if_version):
        version = super().put(key, data, if_version)
        client, server = socket.socketpair()
        with client, server:
            client.send(b"?")
            server.send(b"!")
            try:
                client.recv(1)
            except ConnectionError:
                return super().put(key, data, if_version)
        return version


def over_a_socket(call):
    """Have a server make `call` when the request reaches it."""
    client, server = socket.socketpair()
    outcome = []

    def serve():
        with server, suppress(OSError):
            if server.recv(1):
                try:
                    outcome.append(call())
                except ConflictError as error:
                    outcome.append(error)
                server.send(b"!")

    threading.Thread(target=serve, daemon=True).start()
    with client, suppress(ConnectionError):
        client.send(b"?")
        if client.recv(1):
            if isinstance(outcome[0], ConflictError):
                raise outcome[0]
            return outcome[0]
    raise BackendError("No reply.", retryable=True, outcome_unknown=True)


class Remote(MemoryStore):
    """It has no fault: it sends each write once, and leaves the rest to the core."""

    is_self_sufficient = False

    def __init__(self):
        super().__init__()
        self.logs = None

    def put(self, key, data, if_version):
        return self._send(lambda: MemoryStore.put(self, key, data, if_version))

    def delete(self, key, if_version):
        return self._send(lambda: MemoryStore.delete(self, key, if_version))

    def _send(self, call):
        return over_a_socket(call)


class HiddenRetry(Remote):
    """Its client sends a write again, so the core never learns that a copy is on its way."""

    def _send(self, call):
        try:
            return over_a_socket(call)
        except BackendError:
            return over_a_socket(call)


class RetryWithoutReceipts(HiddenRetry):
    is_self_sufficient = True


class RemoteLogs(MemoryStore):
    """Nothing stops a log's first append from arriving after the log was deleted."""

    is_self_sufficient = False

    class Logs(MemoryLogs):
        def append(self, key, records, if_version):
            return over_a_socket(lambda: MemoryLogs.append(self, key, records, if_version))

    def __init__(self):
        super().__init__()
        self.logs = self.Logs()


class CommitInSteps(MemoryStore):
    def commit(self, puts, discards, append=None):
        for put in puts:
            super().commit([put], [])
            time.sleep(0.0005)
        return super().commit([], discards, append)


class CheckThenCommit(MemoryStore):
    def commit(self, puts, discards, append=None):
        for put in puts:
            self._check(put.key, put.if_version)
        time.sleep(0.0005)
        version = super().commit([put._replace(if_version=ANY) for put in puts], discards)
        if append:
            self.logs._items[append.key] = self.logs._extended(*append), version
        return version


class ResentCommit(MemoryStore):
    def commit(self, *parts):
        try:
            return over_a_socket(lambda: MemoryStore.commit(self, *parts))
        except BackendError:
            return over_a_socket(lambda: MemoryStore.commit(self, *parts))


class OneNotification(MemoryStore):
    class Logs(MemoryLogs):
        def watch(self, hear):
            super().watch(lambda topics: hear(topics) and not topics)

    def __init__(self):
        super().__init__()
        self.logs = self.Logs()


_stores = {}


@hookimpl
def statekeep_open_store(options):
    return _stores.setdefault(options.name, globals()[options.name.split("/")[0]]())


@hookimpl
def statekeep_open_checkpointer(store):
    return store.logs
