"""In a format-1 store, a value has the bytes that the release gives it, or ones that it reads."""

import sys

from support.released import run_script

# Both sides run this. The hash seed is fixed, since a set of mixed types is stored in hash order.
VALUES = """
import collections, dataclasses, datetime as dt, decimal, enum, pathlib, sys, typing, uuid
import pydantic
from statekeep._codec import Codec

class Colour(enum.Enum):
    RED = 1

class Pair(typing.NamedTuple):
    left: int

class Note(pydantic.BaseModel, extra="allow"):
    text: str = ""
    tags: list[str] = []
    body: typing.Any = None
    _seen: int = 0

class Root(pydantic.RootModel):
    root: int

class State(pydantic.BaseModel):
    notes: list[Note]

@dataclasses.dataclass
class Row:
    count: int
    body: object = None

    def __post_init__(self):
        pass

notes = [Note(text=str(n)) for n in range(150)]
odd = Note.model_construct(text=1)
SAME = [
    None, 1, 1.0, True, 2**70, "\\ud800", b"b", bytearray(b"b"), (1, [2]), {1, "a"}, {1: 2},
    dt.datetime(2026, 1, 1, tzinfo=dt.UTC), decimal.Decimal("1.0"), uuid.UUID(int=1),
    pathlib.Path("a"), collections.deque([1], 2), Colour.RED, Pair(1), Row(1, notes[0]),
    Note(more=1), Root(1), State(notes=notes), Row(1, notes),
    notes, notes[:7], [*notes, Note(tags=["a"], body=(1,))], [*notes, Note(body=bytearray())],
    [*notes, 1], [1, *notes], [*notes, Root(1)], [Row(1)] * 100,
    [{"role": "user", "content": "a" * n} for n in range(700)], list(range(70_000)),
]
# These would be converted or refused on loading, if nothing said that they were saved so.
MARKED = [odd, Row("one"), [*notes, odd], [*notes, Note.model_construct(tags=[1])]]
codec = Codec()
if hasattr(codec, "following"):
    # The release stores private attributes unasked.
    codec = codec.following(codec.classes.rules._replace(store_excluded=True))

def cases(values):
    for value in values:
        for whole in (value, {"a": {"b": value}, "c": 1}):
            yield from [(whole, False), (whole, True)]

def encoded(values):
    return [codec.encode(value, runs=runs).hex() for value, runs in cases(values)]
"""
LOADS = """
for (value, _), line in zip(cases(SAME + MARKED), open(sys.argv[1]), strict=True):
    assert repr(codec.decode(bytes.fromhex(line))) == repr(value), value
"""


def test_only_a_value_that_needs_a_mark_differs_and_the_release_reads_it(released_python, tmp_path):
    def run(python, script):
        return run_script(python, VALUES + script, tmp_path / "ours", env={"PYTHONHASHSEED": "0"})

    write = "open(sys.argv[1], 'w').write('\\n'.join(encoded(SAME + MARKED)))"
    run(sys.executable, write + LOADS)
    theirs = run(released_python, LOADS + "print(*encoded(SAME), '|', *encoded(MARKED))")
    same, marked = (part.split() for part in theirs.split("|"))
    ours = (tmp_path / "ours").read_text().split()
    differs = [one != other for one, other in zip(ours, same + marked, strict=True)]
    assert differs == [False] * len(same) + [True] * len(marked)
