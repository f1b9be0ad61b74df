"""The versions of an ADK session's artifacts that go with a fork."""

from bisect import bisect_left
from collections.abc import Sequence
from typing import Any

from statekeep import Keep, MessageEntry
from statekeep.plugin import Host, Rows
from statekeep_readers._data import as_dict

SPACE = "artifacts"
# ADK's own mark for a version that has no content. It holds the place of one that stays behind,
# since events name versions by their numbers.
_ABSENT = {"inline_data": {"data": b"", "mime_type": "application/octet-stream"}}


class Artifacts:
    """`events` are all of the session's, and `kept` are the fork's."""

    def __init__(
        self, events: Sequence[MessageEntry], kept: Sequence[MessageEntry], *, is_cut: bool
    ) -> None:
        self._events = events
        self._times = [event.created_at.timestamp() for event in events]
        self._kept = {event.id for event in kept}
        self._until = kept[-1].created_at.timestamp() if is_cut and kept else float("inf")
        self._saved_by = {saved: event for event in events for saved in _delta(event).items()}

    def rows(self, keep: Keep, thread_id: str) -> dict[str, Any]:
        """By name, the rows of the fork. Each lists the versions of one artifact."""
        rows, host, found = Rows(keep, SPACE, thread_id), Host(keep), {}
        for row_name, row in rows.get_many(rows.names()).items():
            name, versions, count = row.value["name"], [], 0
            for number, (file_id, encoded) in enumerate(row.value["versions"]):
                about = host.decode(encoded, f"The artifact {name!r}", raw=True)
                if self._goes(name, number, about["create_time"]) and not _is_reference(about):
                    versions.append([file_id, encoded])
                    count = len(versions)
                else:
                    blank = about | {"part": _ABSENT, "mime_type": None, "custom_metadata": {}}
                    versions.append([None, host.encode(blank, "artifact")])
            if count:
                found[row_name] = {"name": name, "versions": versions[:count]}
        return found

    def _goes(self, name: str, number: int, time: float) -> bool:
        """A version goes with the event that saved it. One that no event saved goes by its time."""
        event = self._saved_by.get((name, number))
        # Numbers begin again after a deletion, so an earlier event named another version.
        if not event or event.created_at.timestamp() < time:
            # An event names only the last of the versions that its tool saved.
            at = bisect_left(self._times, time)
            event = next((e for e in self._events[at : at + 1] if _saves(e, name)), None)
        return event.id in self._kept if event else time <= self._until


def _delta(event: MessageEntry) -> dict[str, int]:
    return as_dict(as_dict(as_dict(event.message).get("actions")).get("artifact_delta"))


def _saves(event: MessageEntry, name: str) -> bool:
    actions = as_dict(as_dict(event.message).get("actions"))
    return name in _delta(event) and not actions.get("rewind_before_invocation_id")


def _is_reference(about: dict[str, Any]) -> bool:
    """It names the old user and session, so ADK would refuse to follow it from the fork."""
    return str(as_dict(about["part"].get("file_data")).get("file_uri")).startswith("artifact://")
