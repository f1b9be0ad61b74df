"""What is run, and what is compared with what."""

from typing import Any, NamedTuple

LOCAL = ("file", "sqlite")
SCALES = {
    "checkpoints": (500, 5000),
    "messages": (10_000, 100_000),
    "threads": (10_000, 100_000),
    "numbered keys": (10_000, 100_000),
    "random keys": (10_000, 100_000),
    "MB of text": (10, 100),
    "MB of noise": (10, 100),
    "writers": (6, 64),
}


COLD, SIDEBAR, CROWD = ("cold", 1000), ("sidebar", 100_000), ("crowd", 200)


class Group(NamedTuple):
    """Cases that are run alternately. Each case is the arguments for the module's `measure`."""

    module: str
    # Short measurements are noisier, so they get more runs.
    runs: int
    cases: list[tuple[Any, ...]]


def _each(*contenders: str, then: tuple[Any, ...] = ()) -> list[tuple[Any, ...]]:
    return [(contender, *then) for contender in contenders]


GROUPS = [
    Group("graphs", 15, _each(*LOCAL, "SqliteSaver", "DeltaChannel", "floor", then=(500,))),
    Group("graphs", 15, _each(*LOCAL, "SqliteSaver", then=(20,))),
    Group("graphs", 5, _each("postgresql", "PostgresSaver", then=(500,))),
    Group("graphs", 5, _each("redis", "ValkeySaver", then=(500,))),
    Group("graphs", 15, _each("mongodb", "MongoDBSaver", then=(200,))),
    Group("graphs", 3, _each("dynamodb", "DynamoDBSaver", then=(200,))),
    # These two take long to set up, so each repeats its measurement within one run.
    Group("service", 1, _each("postgresql", "PostgresSaver", then=COLD)),
    Group("service", 1, _each("postgresql", "PostgresSaver", then=SIDEBAR)),
    Group("service", 3, _each("postgresql", "AsyncPostgresSaver", then=CROWD)),
    Group("sessions", 15, _each(*LOCAL, "SQLiteSession")),
    Group("restoring", 3, _each("s3", "S3SessionManager", "S3Storage")),
    Group("key_values", 7, _each(*LOCAL, "SqliteStore", "FileTreeStore", "floor")),
    Group("key_values", 7, _each("sqlite?sync=false", "diskcache", "memory", "MemoryStore")),
    # These are printed as they run, for docs/search.md.
    Group("search", 1, _each("sqlite", "postgresql", then=("words",))),
    Group("search", 1, _each("sqlite", "postgresql", "InMemoryStore", then=("both",))),
    Group("search", 3, _each("sqlite", "InMemoryStore", "SqliteStore", then=(10_000,))),
    Group("search", 1, _each("sqlite", "postgresql", "PostgresStore", then=(100_000,))),
    Group("starting", 15, _each("memory", "dependencies")),
    # One round of these takes up to twenty minutes.
    Group("scaling", 3, [(b, job, n) for job in SCALES for b in LOCAL for n in SCALES[job]]),
]


# Only statekeep's side of the rows, with few runs so that it is quick.
AGAINST_COMMIT = [
    Group("graphs", 3, _each(*LOCAL, "postgresql", "redis", then=(500,))),
    Group("graphs", 5, _each(*LOCAL, then=(20,))),
    Group("sessions", 3, _each(*LOCAL)),
    Group("restoring", 3, _each("s3")),
    Group("key_values", 5, _each(*LOCAL, "sqlite?sync=false", "memory")),
    Group("starting", 3, _each("memory")),
    Group("scaling", 3, [(b, job, SCALES[job][0]) for job in SCALES for b in LOCAL]),
]
# A time may be this many times the other commit's.
MOST_SLOWDOWN = 1.1


class Comparison(NamedTuple):
    work: str
    module: str
    figure: str
    ours: tuple[str, ...]
    peer: str
    # The peer's figure over ours should be at least this.
    target: float | None = None
    arguments: tuple[Any, ...] = ()


def _graph(
    work: str, figure: str, ours: tuple[str, ...], peer: str, target: float | None
) -> Comparison:
    return Comparison(f"LangGraph, {work}", "graphs", figure, ours, peer, target, (500,))


def _totals(ours: tuple[str, ...], peer: str, *targets: float | None) -> list[Comparison]:
    works = {"total": "500 turns", "bytes": "stored", "first load": "first load"}
    return [_graph(works[f], f, ours, peer, t) for f, t in zip(works, targets, strict=True)]


def _service(
    work: str, figure: str, case: tuple[str, int], target: float | None = None
) -> Comparison:
    peer = "AsyncPostgresSaver" if case == CROWD else "PostgresSaver"
    return Comparison(work, "service", figure, ("postgresql",), peer, target, case)


COMPARISONS = [
    *_totals(LOCAL, "SqliteSaver", 2.5, 200, 1 / 1.5),
    _graph("each of the last 50 turns", "last turns", LOCAL, "SqliteSaver", 4),
    Comparison("LangGraph, 20 turns", "graphs", "total", LOCAL, "SqliteSaver", 1, (20,)),
    *_totals(LOCAL, "DeltaChannel", 1.5, 2.5, None),
    *_totals(("postgresql",), "PostgresSaver", 2.5, 50, None),
    *_totals(("redis",), "ValkeySaver", 2.5, 50, None),
    *(
        Comparison(f"LangGraph, {work}", "graphs", figure, (ours,), peer, target, (200,))
        for ours, peer in (("mongodb", "MongoDBSaver"), ("dynamodb", "DynamoDBSaver"))
        for work, figure, target in (("200 turns", "total", 1), ("200 turns stored", "bytes", 50))
    ),
    _graph("500 turns", "total", ("file",), "floor", None),
    _service("Cold worker, a turn after 1,000", "turn", COLD),
    _service("Sidebar, newest 20 of 100,000", "all", SIDEBAR),
    _service("Sidebar, one owner's newest 20", "owner", SIDEBAR),
    _service("200 async threads, the loop's worst gap", "gap", CROWD, 1),
    _service("200 async threads, two turns each", "total", CROWD),
    Comparison("Session, append", "sessions", "append", LOCAL, "SQLiteSession", 1),
    Comparison("Session, last 20", "sessions", "last 20", LOCAL, "SQLiteSession", 1),
    Comparison("Session, all", "sessions", "all", LOCAL, "SQLiteSession"),
    Comparison("Strands, restore", "restoring", "restore", ("s3",), "S3SessionManager", 50),
    Comparison("Strands, restore", "restoring", "restore", ("s3",), "S3Storage"),
    Comparison("Durable set", "key_values", "set", ("sqlite",), "SqliteStore", 3),
    Comparison("Durable set", "key_values", "set", ("file",), "FileTreeStore", 2),
    Comparison("Durable set", "key_values", "set", LOCAL, "floor"),
    Comparison("Set", "key_values", "set", ("sqlite?sync=false",), "diskcache", 1),
    Comparison("Get", "key_values", "get", ("sqlite?sync=false",), "diskcache", 1 / 1.5),
    Comparison("Set", "key_values", "set", ("memory",), "MemoryStore", 3),
    Comparison("Get", "key_values", "get", ("memory",), "MemoryStore", 3),
    Comparison("Import and open", "starting", "start", ("memory",), "dependencies", 1 / 1.5),
]
