"""A project's summaries, each checked against the version of its conversation."""

from claude_agent_sdk import SessionSummaryEntry

from statekeep import Keep
from statekeep.adapter import begin_run, conversation_versions, metadata_by_thread
from statekeep.plugin import Host
from statekeep_adapters._ids import as_id
from statekeep_adapters._reading import skipping_unreadable
from statekeep_adapters.claude_agent._session import Session
from statekeep_adapters.claude_agent._summaries import SUMMARY, if_current, summarize

_SUMMARY_BYTES = 1500


class Listing(list[SessionSummaryEntry]):
    """Summaries that know which store and project they are from."""

    #: The store is there by its `id`, so that the list can be copied or pickled.
    source: tuple[int, str]


def summaries(project: Keep) -> list[SessionSummaryEntry]:
    """The Keep remembers them, so it reads only those whose conversation has changed."""
    threads, host = project.checkpointer, Host(project)
    key = SUMMARY, host.hasher().digest()  # which differs between namespaces
    versions = conversation_versions(project, names := threads.list_threads())
    before: dict[tuple[str, str | None], SessionSummaryEntry | None] = host.cached(key, dict)
    known = {each: before[each] for each in versions.items() if each in before}
    changed = [name for name in names if (name, versions[name]) not in known]
    for name, saved in metadata_by_thread(project, SUMMARY, changed).items():
        with skipping_unreadable(name):
            summary = if_current(saved, name, version := versions[name])
            known[name, version] = summary or _renewed(project, name, version)
    host.weigh(key, known, _SUMMARY_BYTES * (len(known) + 1))
    return [{**each, "data": {**each["data"]}} for each in known.values() if each]


def _renewed(project: Keep, name: str, version: str | None) -> SessionSummaryEntry | None:
    info = project.checkpointer.get_thread(name)
    is_session = (info and SUMMARY in info.metadata) or (
        version is not None and Session(project, as_id(name)).is_marked()
    )
    return begin_run(project).call(summarize, project, name, info) if is_session else None
