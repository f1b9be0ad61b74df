"""Cache values, and the stop requests among them. They are keys of the Keep's store."""

from typing import Any
from urllib.parse import quote

from statekeep.adapter import twin
from statekeep_adapters._values import ModelKeepOwner, lenient
from statekeep_adapters.pyagenity._framework import Config

_STOP, _STOP_SECONDS = "stop_request", 3600


def _by_stop_key(_: object, config: Config) -> tuple[str, str]:
    # Not the thread's queue: a request to stop must not wait behind the run that it stops.
    return _STOP, _stop_key(config)


class CacheValues(ModelKeepOwner):
    def put_cache_value(
        self, namespace: str, key: str, value: Any, ttl_seconds: int | None = None
    ) -> Any:
        self._data.store.set(
            _cache_key(namespace, key), lenient(value, key), ttl=ttl_seconds or None
        )
        return value

    def get_cache_value(self, namespace: str, key: str) -> Any:
        return self._data.store.get(_cache_key(namespace, key))

    def clear_cache_value(self, namespace: str, key: str) -> Any:
        if entry := self._data.store.entry(_cache_key(namespace, key)):
            self._data.store.delete(_cache_key(namespace, key))
        return entry.value if entry else None

    def list_cache_keys(self, namespace: str, prefix: str | None = None) -> list[str]:
        start = _cache_key(namespace, "")
        return [key.removeprefix(start) for key in self._data.store.keys(start + (prefix or ""))]

    def request_stop(self, config: Config) -> Any:
        return self.put_cache_value(_STOP, _stop_key(config), True, _STOP_SECONDS)

    def is_stop_requested(self, config: Config) -> bool:
        return bool(self.get_cache_value(_STOP, _stop_key(config)))

    def clear_stop_request(self, config: Config) -> Any:
        return self.clear_cache_value(_STOP, _stop_key(config))

    # Not twins, because it takes two arguments to name a key's queue.
    async def aput_cache_value(
        self, namespace: str, key: str, value: Any, ttl_seconds: int | None = None
    ) -> Any:
        put = self.put_cache_value
        return await self._queued((namespace, key), put, namespace, key, value, ttl_seconds)

    async def aget_cache_value(self, namespace: str, key: str) -> Any:
        return await self._queued((namespace, key), self.get_cache_value, namespace, key)

    async def aclear_cache_value(self, namespace: str, key: str) -> Any:
        return await self._queued((namespace, key), self.clear_cache_value, namespace, key)

    alist_cache_keys = twin(list_cache_keys)
    arequest_stop = twin(request_stop, queue=_by_stop_key)
    ais_stop_requested = twin(is_stop_requested, queue=_by_stop_key)
    aclear_stop_request = twin(clear_stop_request, queue=_by_stop_key)


def _cache_key(namespace: str, key: str) -> str:
    return f"cache/{quote(namespace, safe='')}/{key}"


def _stop_key(config: Config) -> str:
    return f"{config.get('thread_id')}:{config.get('user_id')}"
