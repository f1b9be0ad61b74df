"""Choosing a namespace from a run's config."""

from collections.abc import Callable, Sequence
from typing import TypeAlias, TypeVar
from uuid import UUID

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config

from statekeep import ConfigError

S = TypeVar("S")
_Name: TypeAlias = str | int | UUID
NamespaceSource: TypeAlias = str | Callable[[RunnableConfig], _Name | Sequence[_Name] | None]


class TenantsThread(str):
    """A thread's id that knows the namespace and the user of the call that gave it.

    LangGraph makes new configs from the thread ids in those that a saver gives, and keeps nothing
    else of them. No request's JSON can give this type, so no client can choose either by it.
    """

    path: tuple[str, ...] = ()
    user: str | None = None

    def __str__(self) -> str:
        return self


def thread_in(path: tuple[str, ...], thread_id: str, user: str | None = None) -> str:
    if not (path or user):
        return thread_id
    named = TenantsThread(thread_id)
    named.path, named.user = path, user
    return named


def checked_source(source: S, option: str) -> S:
    if not (source is None or callable(source) or (isinstance(source, str) and source)):
        raise ConfigError(f"{option} must be a config key, or a function of the config.")
    return source


def path_named_by(source: NamespaceSource, config: RunnableConfig | None) -> tuple[str, ...]:
    """Never empty. Without a config, it is that of the run in progress.

    `source` is a key of `config["configurable"]`, or a function of the config. Either gives a name,
    or a list of names for nested namespaces.
    """
    if config is None and (config := var_child_runnable_config.get()) is None:
        raise ConfigError(
            "With namespace=, a call outside a run must say whose data it means. "
            "Make it on for_config(config)."
        )
    fields = config.get("configurable") or {}
    if isinstance(source, str):
        chosen, lack = fields.get(source), f"has no {source!r} in its 'configurable'"
    else:
        try:
            chosen, lack = source(config), "gave the namespace function nothing to return"
        except KeyError as error:
            chosen, lack = None, f"lacks {error}, which the namespace function reads"
    names = chosen if isinstance(chosen, list | tuple) else [chosen]
    if not names or any(name is None or name == "" for name in names):
        if isinstance(thread_id := fields.get("thread_id"), TenantsThread) and thread_id.path:
            return thread_id.path
        raise ConfigError(f"The config names no namespace: it {lack}.")
    return tuple(name_as_text(name, "A namespace") for name in names)


def name_as_text(name: object, what: str) -> str:
    if isinstance(name, bool) or not isinstance(name, _Name):
        raise ConfigError(f"{what} must be a str, int or UUID, not {type(name).__name__}.")
    return str.__str__(name) if isinstance(name, str) else str(name)
