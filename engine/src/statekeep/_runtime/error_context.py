"""Lower layers know what is wrong with stored data, and upper ones know whose data it is."""

from statekeep._errors import CorruptDataError, EncodingError, NewerDataError


class Naming:
    """A context in which an error from reading stored data comes to name its `subject`."""

    def __init__(self, subject: str) -> None:
        self._subject = subject

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None:
            name_subject(self._subject, error)


def name_subject(subject: str, error: BaseException) -> None:
    """Reword `error` in place, which keeps its cause and its traceback."""
    if not isinstance(error, CorruptDataError | EncodingError | NewerDataError):
        return
    if (problem := str(error)).startswith(subject):
        return
    if isinstance(error, CorruptDataError):
        error.args = (f"{subject} is damaged: {problem.rstrip('.')}.",)
    elif isinstance(error, EncodingError):
        error.args = (f"{subject} cannot be loaded. {problem}",)
    else:
        advice = "" if "upgrade" in problem.lower() else " Upgrade statekeep to read it."
        error.args = (f"{subject} was written by a newer release: {problem.rstrip('.')}.{advice}",)
