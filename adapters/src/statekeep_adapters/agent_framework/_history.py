"""A session's history is a thread's conversation."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from agent_framework import (
    AgentSession,
    CompactionProvider,
    HistoryProvider,
    InMemoryHistoryProvider,
    Message,
    SessionContext,
    included_messages,
)

from statekeep_adapters._setup import Where
from statekeep_adapters._values import ModelKeepOwner
from statekeep_adapters.agent_framework._classes import register_classes
from statekeep_adapters.agent_framework._source import Source

T = TypeVar("T")


class StatekeepHistoryProvider(ModelKeepOwner, HistoryProvider):
    """For `Agent(context_providers=[...])`. `options` are those of `HistoryProvider`."""

    def __init__(
        self,
        where: Where = None,
        *,
        source_id: str = "statekeep",
        skip_excluded: bool = False,
        store_excluded: bool | None = None,
        **options: Any,
    ) -> None:
        super().__init__(where, store_excluded=store_excluded, source_id=source_id, **options)
        self.skip_excluded = skip_excluded

    async def get_messages(self, session_id: str | None, **_: Any) -> list[Message]:
        source = self._source(session_id)
        messages = await self._begin_run(source.thread_id, source.messages)
        return included_messages(messages) if self.skip_excluded else messages

    async def save_messages(
        self, session_id: str | None, messages: Sequence[Message], **_: Any
    ) -> None:
        if messages:
            source = self._source(session_id)
            await self._write(source, source.add_new, messages)

    async def before_run(self, *, context: SessionContext, **others: Any) -> None:
        await super().before_run(context=context, **others)
        # An agent may load its history again for each call of its model. That is no new run.
        name = self._source(context.session_id).thread_id
        guard = context.metadata.setdefault(f"statekeep/{self.source_id}", self._runs.guard(name))
        self._runs.enter(name, guard)

    async def after_run(self, *, agent: Any, context: SessionContext, **others: Any) -> None:
        before, after = self._compactions(agent, context)
        for compaction in before:
            await self._compact(compaction, agent, context)
        await super().after_run(agent=agent, context=context, **others)
        for compaction in after:
            await self._compact(compaction, agent, context)

    def _compactions(
        self, agent: Any, context: SessionContext
    ) -> tuple[list[CompactionProvider], list[CompactionProvider]]:
        """Those for this history that the framework would run before the turn is saved, and after.

        They look for the history in the session's state, so on their own they find nothing.
        """
        providers = list(reversed(getattr(agent, "context_providers", ())))
        if self not in providers:
            return [], []
        sources = {self.source_id}
        loading = [p for p in providers if isinstance(p, HistoryProvider) and p.load_messages]
        if loading[-1:] == [self]:
            # This provider takes the place of the default one, which they name by default.
            sources |= {InMemoryHistoryProvider.DEFAULT_SOURCE_ID} - {
                p.source_id for p in providers
            }
        at = providers.index(self)
        before, after = (
            [
                provider
                for provider in part
                if isinstance(provider, CompactionProvider)
                and provider.after_strategy
                and provider.history_source_id in sources
            ]
            for part in (providers[:at], providers[at:])
        )
        if not getattr(agent, "require_per_service_call_history_persistence", False):
            return before, after
        replies = context.response.messages if context.response else []
        goes_on = any(part.type == "function_call" for m in replies for part in m.contents)
        return [], [] if goes_on else before + after

    async def _compact(
        self, compaction: CompactionProvider, agent: Any, context: SessionContext
    ) -> None:
        source = self._source(context.session_id)
        draft = await self._queued(source.thread_id, source.draft)
        session = AgentSession(session_id=context.session_id)
        session.state[compaction.history_source_id] = {"messages": draft.messages}
        await compaction.after_run(agent=agent, session=session, context=context, state={})
        await self._write(source, source.revise, draft)

    async def _write(self, source: Source, write: Callable[[T], None], value: T) -> None:
        name = source.thread_id
        # A provider that only records has loaded nothing.
        call = self._guarded(name, write, value) if self.load_messages else partial(write, value)
        await self._queued(name, call)

    def _source(self, session_id: str | None) -> Source:
        register_classes(self.keep)
        return Source(self._data.conversation(session_id or "default"), self.source_id)
