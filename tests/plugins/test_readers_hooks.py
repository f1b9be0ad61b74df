"""Another package adds a reader, a message format and a chat file format."""

import subprocess
import sys
from datetime import UTC, datetime

import importlib_metadata
import pytest

import statekeep
from statekeep import ConfigError, PluginError, reading
from statekeep._runtime.features import load_feature
from statekeep_readers._plugins import installed

SOURCE = """
from datetime import datetime
from itertools import groupby

from statekeep import Message, TextPart, ToolCallPart, ToolResultPart
from statekeep.reading import Chat, ChatFile, Reader, Stored


class Diary(Reader):
    @classmethod
    def recognizes(cls, latest):
        return "diary" in latest.state

    def messages(self, *, whole_thread):
        return self.with_conversation([Stored(("user", d)) for d in self.latest.state["diary"]])


def read(value):
    if "reply_to" in value:
        return Message(role="tool", parts=[ToolResultPart(call_id=value["reply_to"])])
    if "speaker" not in value:
        return None
    calls = [ToolCallPart(id=job["ref"], name="job") for job in value.get("jobs", ())]
    return Message(role=value["speaker"], parts=[TextPart(text=value["said"]), *calls])


class Log(ChatFile):
    def recognizes(self):
        with self.path.open("rb") as file:
            return file.read(5) == b"#log\\n"

    def chats(self):
        with self.path.open(encoding=self.encoding) as file:
            next(file)
            for title, rows in groupby(map(str.split, file), lambda row: row[0]):
                _, times, texts = zip(*rows)
                messages = [{"role": "user", "content": text} for text in texts]
                yield Chat(messages, title=title, times=[*map(datetime.fromisoformat, times)])
"""
ENTRY_POINTS = """
[statekeep.readers]
diary = tiny_reader:Diary
[statekeep.message_formats]
speaker = tiny_reader:read
broken = tiny_reader:missing
[statekeep.chat_files]
log = tiny_reader:Log
"""


@pytest.fixture
def keep(memory_uri, tmp_path, monkeypatch):
    (info := tmp_path / "site" / "tiny_reader-1.0.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: tiny-reader\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(ENTRY_POINTS)
    (info.parent / "tiny_reader.py").write_text(SOURCE)
    monkeypatch.syspath_prepend(info.parent)
    installed.cache_clear()
    with statekeep.open(memory_uri) as opened:
        yield opened
    installed.cache_clear()


def test_a_reader_finds_the_messages_in_its_layout(keep):
    keep.checkpointer.save_state("t", {"diary": ["rain", "sun"]})
    assert [message.text for message in keep.transcript("t")] == ["rain", "sun"]


def test_a_message_format_is_read_searched_and_cut(keep, caplog):
    asked = {"speaker": "assistant", "said": "On it", "jobs": [{"ref": "a"}, {"ref": "b"}]}
    chat = keep.conversation("t")
    chat.add_messages([asked, {"reply_to": "a"}])
    assert [(m.role, m.text) for m in keep.transcript("t")] == [
        ("assistant", "On it"),
        ("tool", ""),
    ]
    assert chat.list_messages(search="on it") == [asked]
    assert chat.list_messages(search="speaker") == []
    assert chat.window(1) == []
    assert chat.window(2, unanswered="drop") == [
        asked | {"jobs": [{"ref": "a"}]},
        {"reply_to": "a"},
    ]
    assert "tiny_reader:missing is broken" in caplog.text


def test_a_chat_file_format_imports_once_with_titles_and_times(keep, tmp_path):
    file = tmp_path / "chats.log"
    file.write_text(
        "#log\nTea 2020-01-01T00:00Z a\nTea 2020-01-02T00:00Z b\nJam 2021-01-01T00:00Z c"
    )
    assert statekeep.check_file(file) == 2
    keep.import_file(file)
    keep.import_file(file)
    threads = {t.name: t.thread_id for t in keep.checkpointer.recent_threads().threads}
    assert threads.keys() == {"Tea", "Jam"}
    assert [(m.text, m.created_at) for m in keep.transcript(threads["Tea"])] == [
        ("a", datetime(2020, 1, 1, tzinfo=UTC)),
        ("b", datetime(2020, 1, 2, tzinfo=UTC)),
    ]
    # The import is activity, however old the messages are.
    keep.expire_threads(3600)
    assert len(keep.checkpointer.list_threads()) == 2


def test_a_bad_chat_stores_nothing_and_other_files_still_import(keep, tmp_path):
    (file := tmp_path / "chats").write_text("#log\nTea 2020-01-01T00:00Z a\nJam 2021-01-01 c")
    with pytest.raises(ConfigError, match=r"Chat 2: .* time zone"):
        keep.import_file(file)
    assert keep.checkpointer.list_threads() == []
    file.write_text('{"thread_id": "t", "messages": [{"speaker": "user", "said": "Hi"}]}')
    keep.import_file(file)
    assert keep.transcript("t")[0].text == "Hi"


def test_without_the_plugin_errors_name_it_and_backups_work(keep, tmp_path, monkeypatch):
    chat = keep.conversation("t")
    chat.add_messages(["Hi"])
    load_feature.cache_clear()
    monkeypatch.setattr(importlib_metadata, "entry_points", lambda **_: [])
    for call in (
        lambda: keep.transcript("t"),
        lambda: chat.window(1),
        lambda: keep.export_file(tmp_path / "chat", format="chat"),
        lambda: reading.Reader,
    ):
        with pytest.raises(PluginError, match="statekeep-readers"):
            call()
    keep.export_file(tmp_path / "backup")
    chat.clear()
    keep.import_file(tmp_path / "backup")
    assert chat.list_messages() == ["Hi"]


def test_everyday_calls_do_not_load_the_plugin():
    program = """
import sys, statekeep, statekeep.adapter, statekeep.reading
chat = statekeep.open("memory://").conversation("t")
chat.add_messages(["Hi"]), chat.list_messages()
print("statekeep_readers" in sys.modules, chat.window(1), "statekeep_readers" in sys.modules)
"""
    assert (
        subprocess.check_output([sys.executable, "-c", program]).split()
        == b"False ['Hi'] True".split()
    )
