"""The same calls on a framework's own store and on ours."""

import asyncio
import inspect


async def outcome(call):
    """What a call gave, or the class of what it raised."""
    try:
        result = call()
        return await result if inspect.isawaitable(result) else result
    except Exception as error:
        return Raised(type(error))


class Raised:
    """Equal to another if either error would be caught as the other."""

    def __init__(self, kind):
        self.kind = kind

    def __eq__(self, other):
        return isinstance(other, Raised) and (
            issubclass(self.kind, other.kind) or issubclass(other.kind, self.kind)
        )

    def __repr__(self):
        return f"Raised({self.kind.__name__})"


def assert_same_answers(script, theirs, ours):
    """`script(store)` is an async generator of answers."""

    async def answers(store):
        return [answer async for answer in script(store)]

    expected, found = asyncio.run(answers(theirs)), asyncio.run(answers(ours))
    assert expected
    for number, (one, other) in enumerate(zip(expected, found, strict=True)):
        assert other == one, f"answer {number}: {other!r}, not {one!r}"
