"""Cache values, and the stop requests among them. They are keys of the Keep's store."""

from typing import Any
from urllib.parse import quote

from statekeep.adapter import twin
from statekeep_adapters._values import ModelKeepOwner, lenient
from statekeep_adapters.pyagenity._framework import Config

_STOP, _STOP_SECONDS = "stop_request", 3600


class CacheValues(ModelKeepOwner):
    def put_cache_value(
        self, namespace: str, key: str, value: Any, ttl_seconds: int | None = None
    ) -> Any:
        self.keep.store.set(_cache_key(namespace, key), lenient(value), ttl=ttl_seconds or None)
        return value

    def get_cache_value(self, namespace: str, key: str) -> Any:
        return self.keep.store.get(_cache_key(namespace, key))

    def clear_cache_value(self, namespace: str, key: str) -> Any:
        if entry := self.keep.store.entry(_cache_key(namespace, key)):
            self.keep.store.delete(_cache_key(namespace, key))
        return entry.value if entry else None

    def list_cache_keys(self, namespace: str, prefix: str | None = None) -> list[str]:
        start = _cache_key(namespace, "")
        return [key.removeprefix(start) for key in self.keep.store.keys(start + (prefix or ""))]

    def request_stop(self, config: Config) -> Any:
        return self.put_cache_value(_STOP, _stop_key(config), True, _STOP_SECONDS)

    def is_stop_requested(self, config: Config) -> bool:
        return bool(self.get_cache_value(_STOP, _stop_key(config)))

    def clear_stop_request(self, config: Config) -> Any:
        return self.clear_cache_value(_STOP, _stop_key(config))

    aput_cache_value = twin(put_cache_value)
    aget_cache_value = twin(get_cache_value)
    aclear_cache_value = twin(clear_cache_value)
    alist_cache_keys = twin(list_cache_keys)
    arequest_stop = twin(request_stop)
    ais_stop_requested = twin(is_stop_requested)
    aclear_stop_request = twin(clear_stop_request)


def _cache_key(namespace: str, key: str) -> str:
    return f"cache/{quote(namespace, safe='')}/{key}"


def _stop_key(config: Config) -> str:
    return f"{config.get('thread_id')}:{config.get('user_id')}"
