"""A project's summaries, each checked against the version of its conversation."""

from contextlib import suppress

from claude_agent_sdk import SessionSummaryEntry

from statekeep import Keep, ThreadInfo
from statekeep.adapter import begin_run, conversation_versions
from statekeep.plugin import Host
from statekeep_adapters._ids import as_id
from statekeep_adapters._reading import UNREADABLE, skipping_unreadable
from statekeep_adapters.claude_agent._session import Session
from statekeep_adapters.claude_agent._summaries import SUMMARY, if_current, summarize

# With more changed sessions than this, all the threads' infos are read in batches.
_FEW = 8
_SUMMARY_BYTES = 1500


def summaries(project: Keep) -> list[SessionSummaryEntry]:
    """The Keep remembers them, since the SDK asks twice for each listing."""
    threads, host = project.checkpointer, Host(project)
    key = SUMMARY, host.hasher().digest()  # which differs between namespaces
    versions = conversation_versions(project, names := threads.list_threads())
    before: dict[tuple[str, str | None], SessionSummaryEntry | None] = host.cached(key, dict)
    known = {each: before[each] for each in versions.items() if each in before}
    changed = [name for name in names if (name, versions[name]) not in known]
    infos = {}
    with suppress(*UNREADABLE):  # each is then read on its own
        infos = {info.thread_id: info for info in threads.find_threads()} if changed[_FEW:] else {}
    for name in changed:
        with skipping_unreadable(name):
            info = infos.get(name) or threads.get_thread(name)
            known[name, versions[name]] = _summary(project, name, versions[name], info)
    host.weigh(key, known, _SUMMARY_BYTES * (len(known) + 1))
    return [{**each, "data": {**each["data"]}} for each in known.values() if each]


def _summary(
    project: Keep, name: str, version: str | None, info: ThreadInfo | None
) -> SessionSummaryEntry | None:
    metadata = info.metadata if info else {}
    if version and (summary := if_current(metadata, name, version)):
        return summary
    is_session = SUMMARY in metadata or (
        version is not None and Session(project, as_id(name)).is_marked()
    )
    return begin_run(project).call(summarize, project, name, info) if is_session else None
