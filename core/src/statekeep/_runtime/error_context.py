"""Lower layers know what is wrong with stored data, and upper ones know whose it is."""

from statekeep._errors import CorruptDataError, EncodingError


class Naming:
    """A context in which an error from reading stored data comes to name its `subject`."""

    def __init__(self, subject: str) -> None:
        self.subject = subject

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None:
            name_subject(self.subject, error)


def name_subject(subject: str, error: BaseException) -> None:
    """Reword `error` in place, which keeps its cause and its traceback."""
    problem = str(error)
    if problem.startswith(subject):
        return
    if isinstance(error, CorruptDataError):
        error.args = (f"{subject} is damaged: {problem.rstrip('.')}.",)
    elif isinstance(error, EncodingError):
        error.args = (f"{subject} cannot be loaded. {problem}",)
