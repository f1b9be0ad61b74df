"""An instance of each of the release's classes that a program could have stored."""

from datetime import UTC, datetime

import statekeep as sk
from statekeep import backend, compat

TIME = datetime(2026, 12, 25, tzinfo=UTC)


def instances():
    checkpoint = sk.Checkpoint(id="a", parent_id=None, created_at=TIME, metadata={})
    place = {"kind": "keys", "namespace": ("acme",), "name": "k"}
    return [
        sk.Message(role="user", parts=[sk.TextPart(text="Hello")]),
        sk.TextPart(text="Hello"),
        sk.FilePart(mime_type="image/png", data=b"png"),
        sk.ToolCallPart(id="1", name="find", arguments={"ticket": 4417}),
        sk.ToolResultPart(call_id="1", result="ready"),
        sk.Entry(value=1, version="v", expires_at=TIME),
        checkpoint,
        sk.SavedState(checkpoint=checkpoint, state=1, attachments={}),
        sk.MessageEntry(id="a", message="Hello", created_at=TIME, metadata={}),
        sk.ThreadInfo(thread_id="t", name="T"),
        sk.DumpRecord(**place, format=1, data=b"data"),
        sk.Location(**place),
        sk.Damage(**place, problem="cut short"),
        sk.Transfer(written=1),
        sk.Pruning(checkpoints=1, threads=1, expired_keys=0, damaged=[]),
        sk.Usage(keys=1, key_bytes=9, threads={}, namespaces={}),
        sk.BackendInfo(scheme="file", package="statekeep-filesystem", version="0.1.0"),
        sk.ANY,
        backend.Item(b"data", "v"),
        backend.LogSlice([b"record"], 1, "v"),
        backend.Remains(b"data"),
        backend.Options(),
        backend.Uri("file", path="/data"),
        compat.Todo(content="ship"),
        compat.Interrupt(tool_name="pay", tool_args={}, created_at=TIME, call_id="1"),
        compat.AgentStateSnapshot(files={"a": "b"}),
    ]
