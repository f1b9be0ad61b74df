"""The records that the public API takes and gives."""

from datetime import datetime
from typing import Any, Generic, Literal, Self, get_args

from pydantic import BaseModel, ConfigDict, Field, PrivateAttr, model_validator
from typing_extensions import TypeVar

#: What `as_type=` named.
T = TypeVar("T", default=Any)
Kind = Literal["namespaces", "keys", "threads", "states", "messages"]


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class Entry(_Record, Generic[T]):
    """A Store value, with the version that `if_version` takes."""

    value: T
    version: str
    expires_at: datetime | None


class Checkpoint(_Record):
    """What is known of a saved state without loading it."""

    id: str
    parent_id: str | None
    created_at: datetime
    metadata: dict[Any, Any]
    track: str = ""
    needs_parent: bool = False
    #: The state's encoded size in bytes, before deltas and compression.
    size: int = 0


class SavedState(_Record, Generic[T]):
    """A checkpoint with its state and attachments, all from one moment."""

    checkpoint: Checkpoint
    state: T
    attachments: dict[str, Any]


class MessageEntry(_Record, Generic[T]):
    """A message of a conversation, with what was stored beside it."""

    id: str
    message: T
    created_at: datetime
    metadata: dict[Any, Any]


class BranchEntry(MessageEntry[T], Generic[T]):
    """A message that is not on the live branch."""

    #: The id of the message that it follows, or None if it is a first message.
    parent_id: str | None


class RemovedEntry(MessageEntry[T], Generic[T]):
    """A message that a summary or a limit took out of its conversation."""

    #: The id of the message that it stands before, or None if a limit dropped it.
    before_id: str | None


class ThreadInfo(BaseModel):
    """A thread's name, owner and metadata. `put_thread` sets `updated_at`, unless you chose it."""

    model_config = ConfigDict(extra="forbid", defer_build=True)

    thread_id: str
    name: str | None = None
    metadata: dict[str, Any] = Field(default_factory=dict)
    updated_at: datetime | None = None
    #: Whose thread it is. `put_thread` keeps the stored owner unless this was set.
    owner: str | None = None

    _version: str | None = PrivateAttr(None)
    _stored_time: datetime | None = PrivateAttr(None)

    @property
    def version(self) -> str | None:
        """For `if_version`: the version that was read, or None if this was not read."""
        return self._version

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ThreadInfo) and vars(self) == vars(other)

    __hash__ = None  # type: ignore[assignment]


Status = Literal["running", "waiting", "failed", "crashed", "cancelled", "finished"]
#: Every status that a listing can show of a thread.
STATUSES: tuple[Status, ...] = get_args(Status)


class ThreadSummary(_Record):
    """A thread as `recent_threads` lists it."""

    thread_id: str
    name: str | None
    owner: str | None
    metadata: dict[str, Any]
    created_at: datetime
    #: The last write to its messages or state, to within a second.
    active_at: datetime
    #: Whether a run holds its lock.
    running: bool = False
    #: How its latest run stands, or None if that is not known.
    status: Status | None = None
    #: Below the Keep that was asked.
    namespace: tuple[str, ...] = ()


class ThreadPage(_Record):
    """One page of `recent_threads`."""

    threads: list[ThreadSummary]
    #: Pass it as `cursor=` to get the next page. It is None on the last.
    cursor: str | None


class DumpRecord(_Record):
    """A key, a thread's info, its whole state or its whole conversation, still encoded."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    format: int = 1
    #: As in `Location`.
    kind: Kind | str
    #: Below the Keep that was dumped.
    namespace: tuple[str, ...]
    name: str
    data: bytes = Field(default=b"", repr=False)
    #: When its thread was made and last active, in microseconds since 1970.
    times: tuple[int, int] | None = Field(default=None, exclude_if=lambda times: times is None)
    #: With a log, its thread's status. A run that has not ended is "crashed" in a copy.
    status: Status | None = Field(default=None, exclude_if=lambda status: status is None)
    expires_at: datetime | None = None
    #: If `kind` is a space that a later release has added, the traits that it is declared with.
    traits: tuple[str, ...] | None = Field(default=None, exclude_if=lambda traits: traits is None)

    @model_validator(mode="after")
    def _check_kind(self) -> Self:
        if (self.kind in get_args(Kind)) != (self.traits is None):
            raise ValueError(f"kind is one of {get_args(Kind)}, or else comes with traits")
        return self


class Location(_Record):
    """A key, a namespace, or one part of a thread: its info, its state or its messages."""

    #: One of these, or a space that a later release has added.
    kind: Kind | str
    #: Below the Keep that was asked.
    namespace: tuple[str, ...]
    name: str


class Damage(Location):
    """Something that could not be read."""

    problem: str
    #: True if it is sound but a newer release wrote it. No repair touches it.
    is_newer: bool = False
    repaired: bool = False
    #: After a repair, how many messages or checkpoints are left.
    kept: int = 0
    #: After a repair, the key in the namespace "lost+found" that holds the bytes as they were.
    set_aside: str | None = None


class Transfer(_Record):
    """What a copy, an export or an import did. It counts keys and parts of threads."""

    written: int = 0
    #: Those that were there already.
    present: int = 0
    #: Left alone, because the destination holds something else.
    conflicts: list[Location] = Field(default_factory=list)
    #: Added, changed or removed in the source while the copy ran.
    changed: list[Location] = Field(default_factory=list)
    damaged: list[Damage] = Field(default_factory=list)
    #: What a copy left in the destination, though the source lacks it. A namespace counts once.
    only_in_destination: list[Location] = Field(default_factory=list)
    #: What `mirror` removed for that reason.
    removed: list[Location] = Field(default_factory=list)
    #: What an import skipped, "other_records" and "zip_files", or an export, "branch_messages".
    left_out: dict[str, int] = Field(default_factory=dict)

    @property
    def is_complete(self) -> bool:
        """Whether `conflicts`, `changed`, `damaged` and `only_in_destination` are all empty."""
        return not (self.conflicts or self.changed or self.damaged or self.only_in_destination)


class Pruning(_Record):
    """What `Keep.prune` removed, or would remove."""

    checkpoints: int
    #: How many threads those were in.
    threads: int
    expired_keys: int
    #: Threads that were left alone.
    damaged: list[Damage]
    #: Tracks of finished subgraph calls. Their checkpoints count in `checkpoints`.
    tracks: int = 0
    #: Checkpoints that no rule keeps, but that stay because a later one needs them.
    needed: int = 0


class Expiry(_Record):
    """What `Keep.expire_threads` removed, or would remove."""

    threads: int
    #: Idle threads that were left alone, because they could not be read.
    damaged: list[Damage]


class Usage(_Record):
    """Stored bytes, without the backend's own overhead."""

    keys: int
    key_bytes: int
    #: Each thread's state, conversation and info together.
    threads: dict[str, int]
    namespaces: "dict[str, Usage]"
    #: What plugins keep here, such as memories, by the name of its space. Indexes are left out.
    plugins: dict[str, int] = Field(default_factory=dict)
    #: What could not be measured in this namespace.
    damaged: list[Damage] = Field(default_factory=list)

    @property
    def total_bytes(self) -> int:
        """The bytes of the keys, threads and plugins' data here and in every namespace below."""
        below = sum(usage.total_bytes for usage in self.namespaces.values())
        return self.key_bytes + sum(self.threads.values()) + sum(self.plugins.values()) + below


class BackendInfo(_Record):
    """An installed scheme."""

    scheme: str
    package: str
    version: str
    #: True if it goes before another scheme, as in `encrypted+file://`.
    is_layer: bool = False
    #: Each option's description, which may be empty.
    options: dict[str, str] = Field(default_factory=dict)
    #: Why it cannot be used.
    problem: str | None = None
