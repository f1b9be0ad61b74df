"""Looking for a secret wherever an error could show it."""


def everything_in(error):
    """The text of an error and of all its causes, even the suppressed ones."""
    if error is None:
        return ""
    own = f"{error} {error!r} {vars(error)}"
    return own + everything_in(error.__cause__) + everything_in(error.__context__)
