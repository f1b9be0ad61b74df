"""The Lua scripts. Each begins with pin.lua, which checks that the store is still there."""

import hashlib
from collections.abc import Sequence
from importlib.resources import files
from typing import Any

from statekeep_redis._connection import RedisConnection, RefusalError


class Script:
    def __init__(self, *parts: str) -> None:
        self._source = b"".join(
            files(__package__).joinpath(f"{name}.lua").read_bytes() for name in ("pin", *parts)
        )
        self._digest = hashlib.sha1(self._source, usedforsecurity=False).hexdigest()

    def run(self, conn: RedisConnection, keys: Sequence[str], arguments: Sequence[object]) -> Any:
        try:
            return conn.ask("EVALSHA", self._digest, len(keys), *keys, *arguments)
        except RefusalError as error:
            if error.code != "NOSCRIPT":
                raise
        return conn.ask("EVAL", self._source, len(keys), *keys, *arguments)
