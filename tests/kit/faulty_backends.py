"""`faulty://<fault>/<name>`: the memory backend, with one deliberate mistake."""

import time

from statekeep.backend import ANY, Item, check_version, hookimpl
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


_stores = {}


@hookimpl
def statekeep_open_store(options):
    return _stores.setdefault(options.name, globals()[options.name.split("/")[0]]())


@hookimpl
def statekeep_open_checkpointer(store):
    return store.logs
