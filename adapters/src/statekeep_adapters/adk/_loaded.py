"""Which session the caller's run has loaded, so that its artifacts cannot bring that back."""

from contextvars import ContextVar
from typing import NamedTuple

from statekeep import BackendError
from statekeep_adapters.adk._framework import SessionNotFoundError
from statekeep_adapters.adk._user import User


class LoadedSession(NamedTuple):
    #: In the session service's store, which need not be that of the artifacts.
    user: User
    name: str
    incarnation: str

    @staticmethod
    def current(app_name: str, user_id: str, name: str | None) -> "LoadedSession | None":
        """Return this session, if it is the one that the caller loaded last."""
        found = loaded_session.get()
        is_it = found and (found.user.app_name, found.user.id) == (app_name, user_id)
        return found if found and is_it and found.name == name else None

    def check(self) -> None:
        """Raise if it has been deleted since, even if its id is in use again."""
        try:
            head = self.user.head(self.name)
        except BackendError as error:
            if error.retryable:
                raise
            return  # its service has been closed, so no run is under way
        if not head or head.incarnation != self.incarnation:
            raise SessionNotFoundError(f"Session {self.name} not found.")


loaded_session: ContextVar[LoadedSession | None] = ContextVar("statekeep_session", default=None)
