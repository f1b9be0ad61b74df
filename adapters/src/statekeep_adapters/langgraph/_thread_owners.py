"""Giving each thread the owner that its run's config names, and keeping other users out."""

from collections.abc import Callable
from typing import TypeAlias
from uuid import UUID

from langchain_core.runnables import RunnableConfig

from statekeep import Checkpointer, ConfigError, NotOwnerError, ThreadInfo
from statekeep.adapter import Retry
from statekeep_adapters._catalog import LONGEST
from statekeep_adapters._runs import losing_a_race
from statekeep_adapters.langgraph._tenants import TenantsThread, name_as_text

OwnerSource: TypeAlias = str | Callable[[RunnableConfig], str | int | UUID | None]


def user_named_by(source: OwnerSource, config: RunnableConfig) -> str | None:
    fields = config.get("configurable") or {}
    if isinstance(source, str):
        owner = fields.get(source, (config.get("metadata") or {}).get(source))
    else:
        try:
            owner = source(config)
        except KeyError:
            owner = None
    if owner is None or owner == "":
        thread_id = fields.get("thread_id")
        return thread_id.user if isinstance(thread_id, TenantsThread) else None
    if len(text := name_as_text(owner, "An owner")) > LONGEST:
        raise ConfigError(f"An owner may have at most {LONGEST:,} characters.")
    return text


def check_owner(thread_id: str, owner: str | None, user: str | None) -> None:
    if owner not in (None, user):
        caller = "names another user" if user else "names no user"
        raise NotOwnerError(
            f"The thread {str.__str__(thread_id)!r} has an owner, and this config {caller}. Put "
            "the owner in the config or, to reach every user's threads, use a saver without owner=."
        )


def claim(threads: Checkpointer, thread_id: str, user: str | None) -> None:
    """Make `user` the owner of a thread that has none. Of two users at once, one is refused."""
    for _ in Retry():
        info = threads.get_thread(thread_id, raw=True)
        check_owner(thread_id, info.owner if info else None, user)
        if user is None or (info and info.owner):
            return
        # Read again if there is one, since `raw` would turn its metadata into plain data.
        info = (info and threads.get_thread(thread_id)) or ThreadInfo(thread_id=thread_id)
        with losing_a_race():
            if info.owner is None:
                info.owner = user
                threads.put_thread(info, if_version=info.version)
                return


def owner_of(threads: Checkpointer, thread_id: str) -> str | None:
    info = threads.get_thread(thread_id, raw=True)
    return info.owner if info else None
