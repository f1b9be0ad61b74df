"""Moving flows in from CrewAI's SQLite file, whose class can list neither flows nor history."""

import json
import sqlite3
from contextlib import closing
from datetime import datetime
from pathlib import Path

from statekeep import ConfigError, ConflictError
from statekeep.adapter import is_lost_race
from statekeep_adapters._ids import as_name
from statekeep_adapters.crewai._flows import FEEDBACK, Flows

# Starts the id of a checkpoint that was copied in. The rest names its row.
_COPIED = "copied "


def copy_all(flows: Flows, path: Path) -> int:
    copied, diverged = 0, []
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as db:
            db.execute("BEGIN")  # one snapshot, so that each pause fits its flow's states
            for (flow_id,) in db.execute("SELECT DISTINCT flow_uuid FROM flow_states").fetchall():
                try:
                    copied += _copy(flows, db, flow_id)
                except ConflictError as error:
                    if not is_lost_race(error):
                        raise
                    diverged.append(repr(flow_id))
    except sqlite3.Error as error:
        raise ConfigError(f"CrewAI's flows cannot be read from {str(path)!r}: {error}.") from error
    if diverged:
        raise ConflictError(
            f"Flows that differ here were left alone ({len(diverged)} in all): "
            f"{', '.join(diverged[:5])}. The others are copied."
        )
    return copied


def _copy(flows: Flows, db: sqlite3.Connection, flow_id: str) -> bool:
    """Store what is missing of a flow, and say whether that was anything."""
    name, of_flow = as_name(flow_id), "FROM flow_states WHERE flow_uuid = ?"
    rows = db.execute(f"SELECT id, timestamp {of_flow} ORDER BY id", [flow_id]).fetchall()
    ids = [f"{_COPIED}{row:012} {time}" for row, time in rows]
    here = [each.id for each in flows.keep.checkpointer.history(name, raw=True)]
    latest = here[0] if here else None
    if latest and latest not in ids:
        if ids[-1] in here:
            return False  # it has gone on here
        raise ConflictError(flow_id)
    start = ids.index(latest) + 1 if latest else 0
    for new, (row, time) in zip(ids[start:], rows[start:], strict=True):
        query = db.execute(f"SELECT method_name, state_json {of_flow} AND id = ?", [flow_id, row])
        method, state = query.fetchone()
        at = datetime.fromisoformat(time)
        flows.save(
            name, method, json.loads(state), checkpoint_id=new, if_latest=latest, created_at=at
        )
        latest = new
    return _copy_pause(flows, db, flow_id) or start < len(ids)


def _copy_pause(flows: Flows, db: sqlite3.Connection, flow_id: str) -> bool:
    name = as_name(flow_id)
    here = [each.id for each in flows.keep.checkpointer.history(name, track=FEEDBACK, raw=True)]
    query = "SELECT context_json, state_json, created_at FROM pending_feedback WHERE flow_uuid = ?"
    if row := db.execute(query, [flow_id]).fetchone():
        context, state, time = row
        # A pause that was copied and then answered here must not come back.
        if is_new := _COPIED + time not in here:
            options = {"checkpoint_id": _COPIED + time, "created_at": datetime.fromisoformat(time)}
            flows.pause(name, json.loads(context), json.loads(state), **options)
        return bool(is_new)
    if was_answered := bool(here) and here[0].startswith(_COPIED):
        flows.end_pause(name)
    return was_answered
