"""Channel versions. LangGraph compares them to decide which nodes run.

The stock savers write a 32-digit count, a period and a random fraction. `PostgresSaver` and
`InMemorySaver` keep one value for each version of a channel, so the fraction is what keeps two
branches of a thread apart. statekeep's first release wrote ten digits and no fraction.
"""

import hashlib
import os
from typing import Any, NamedTuple

from langgraph.checkpoint.base import BaseCheckpointSaver, ChannelVersions, Checkpoint

_DIGITS = 32
_FRACTIONS = 10**16

Version = str | int | float


def next_version(current: Version | None) -> Version:
    """A thread keeps the type and the width that it began with, so that its versions compare."""
    if isinstance(current, int | float):
        return current + 1
    count = (current or "0" * _DIGITS).partition(".")[0]
    # `random` would repeat in processes that seed it alike.
    return _join(str(int(count) + 1).zfill(len(count)), int.from_bytes(os.urandom(8)) % _FRACTIONS)


class _Channel(NamedTuple):
    ours: Version
    digest: bytes
    theirs: Version


class Translator:
    """Gives one track's checkpoints, parents first, the versions that `target` would understand.

    Order is kept, and two different values of a channel never get the same version. The result
    depends only on the thread, so a copy can be repeated.
    """

    def __init__(self, target: BaseCheckpointSaver[Any]) -> None:
        self._serde = target.serde
        self._wants_text = isinstance(target.get_next_version(None, None), str)
        self._channels: dict[str | None, dict[str, _Channel]] = {}
        self._digests: dict[tuple[str, Version], bytes] = {}

    def translate(self, checkpoint: Checkpoint, parent_id: str | None) -> ChannelVersions:
        """Change `checkpoint` in place, and return the versions that its parent lacks."""
        before = self._channels.get(parent_id, {})
        now = self._channels[checkpoint["id"]] = {}
        for name, version in checkpoint["channel_versions"].items():
            # A node that edits a value in place changes it without changing its version.
            digest = self._digest(checkpoint["channel_values"], name)
            if name in before and before[name][:2] == (version, digest):
                now[name] = before[name]
                continue
            theirs = self._convert(version, checkpoint["id"])
            if self._digests.setdefault((name, theirs), digest) != digest:
                theirs = self._convert(_count(version), checkpoint["id"])
            now[name] = _Channel(version, digest, theirs)
        for seen in checkpoint["versions_seen"].values():
            for name, version in seen.items():
                is_current = name in now and now[name].ours == version
                seen[name] = now[name].theirs if is_current else self._convert(version, "")
        checkpoint["channel_versions"] = {name: channel.theirs for name, channel in now.items()}
        return {name: new.theirs for name, new in now.items() if new != before.get(name)}

    def _convert(self, version: Version, seed: str) -> Version:
        count = _count(version)
        if not self._wants_text:
            return int(count)
        if count != version and len(count) == _DIGITS and isinstance(version, str):
            return version
        fraction = int.from_bytes(hashlib.sha256(seed.encode()).digest()) % _FRACTIONS
        # Zeros on the right keep the order of texts, even in a thread that has both widths.
        return _join(count.ljust(_DIGITS, "0"), fraction)

    def _digest(self, values: dict[str, Any], name: str) -> bytes:
        if name not in values:
            return b""
        return hashlib.sha256(self._serde.dumps_typed(values[name])[1]).digest()


def _count(version: Version) -> str:
    return version.partition(".")[0] if isinstance(version, str) else f"{int(version):0{_DIGITS}}"


def _join(count: str, fraction: int) -> str:
    return f"{count}.0.{fraction:016}"
