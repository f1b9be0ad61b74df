"""What is run, and what is compared with what."""

from typing import Any, NamedTuple

LOCAL = ("file", "sqlite")
UNSYNCED = "sqlite?sync=false"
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

# The arguments that follow the contender's name.
SHORT, LONG, CLOUD = (10, 30), (500,), (200,)
TASKS = (1000,)
COLD, SIDEBAR, CROWD = ("cold", 1000), ("sidebar", 10_000), ("crowd", 200)
SESSION, RESTORED, KEYS = (10_000,), (1000,), (1000,)
ARTIFACT, FLOW = (50_000,), (50,)


class Group(NamedTuple):
    """Cases that are run alternately. Each case is the arguments for the module's `measure`."""

    module: str
    # Short measurements are noisier, so they get more runs.
    runs: int
    cases: list[tuple[Any, ...]]


def _each(*contenders: str, then: tuple[Any, ...] = ()) -> list[tuple[Any, ...]]:
    return [(contender, *then) for contender in contenders]


# The first table of docs/performance.md. It must take at most 9 minutes on 2 idle cores.
PAGE = [
    Group("graphs", 5, _each(*LOCAL, "SqliteSaver", "swarmstate", then=SHORT)),
    Group("graphs", 3, _each(*LOCAL, "SqliteSaver", "DeltaChannel", "swarmstate", then=LONG)),
    Group("graphs", 1, _each("postgresql", "PostgresSaver", "redis", "ValkeySaver", then=LONG)),
    Group("service", 5, _each("postgresql", "AsyncPostgresSaver", "swarmstate", then=CROWD)),
    Group("service", 1, _each("postgresql", "PostgresSaver", then=SIDEBAR)),
    Group("sessions", 5, _each(*LOCAL, "SQLiteSession", then=SESSION)),
    Group("restoring", 1, _each("s3", "S3SessionManager", "S3Storage", then=RESTORED)),
    Group("key_values", 3, _each(*LOCAL, "SqliteStore", "FileTreeStore", "floor", then=KEYS)),
    Group("key_values", 3, _each(UNSYNCED, "diskcache", "memory", "MemoryStore", then=KEYS)),
    Group("starting", 7, _each("memory", "dependencies")),
]

ADAPTERS = [
    Group("tasks", 3, _each("sqlite", "SQL store (SQLite)", then=TASKS)),
    Group("tasks", 3, _each("postgresql", "SQL store (PostgreSQL)", then=TASKS)),
    Group("claude_sessions", 3, _each("memory", "InMemorySessionStore", then=LONG)),
    Group("claude_sessions", 3, _each(*LOCAL, "config folder", then=LONG)),
    Group("llamaindex_memory", 3, _each("memory", "SQLAlchemy memory", then=(200,))),
    Group("llamaindex_memory", 3, _each("sqlite", "SQLAlchemy", then=(200,))),
    Group("artifacts", 5, _each(UNSYNCED, "FileArtifactService", then=ARTIFACT)),
]
# CrewAI needs an environment of its own: `nox -s crewai_benchmark`.
CREWAI = [Group("flows", 5, _each(*LOCAL, "SQLiteFlowPersistence", then=FLOW))]
#: By the name of each table in docs/performance.md, the run that it comes from.
TABLES = {"peers": PAGE, "adapters": ADAPTERS, "crewai": CREWAI}

# These run only when a pattern names them.
BY_NAME = [
    Group("graphs", 3, _each("floor", then=LONG)),
    Group("graphs", 5, _each("mongodb", "MongoDBSaver", then=CLOUD)),
    Group("graphs", 3, _each("dynamodb", "DynamoDBSaver", then=CLOUD)),
    Group("service", 1, _each("postgresql", "PostgresSaver", then=COLD)),
    # These are printed as they run, for docs/search.md.
    Group("search", 1, _each("sqlite", "postgresql", then=("words",))),
    Group("search", 1, _each("sqlite", "postgresql", "InMemoryStore", then=("both",))),
    Group("search", 3, _each("sqlite", "InMemoryStore", "SqliteStore", then=(10_000,))),
    Group("search", 1, _each("sqlite", "postgresql", "PostgresStore", then=(100_000,))),
    # These are printed as they run, for docs/runs.md.
    Group("following", 1, _each(*LOCAL, "postgresql", "redis")),
    # One round of these takes up to twenty minutes.
    Group("scaling", 3, [(b, job, n) for job in SCALES for b in LOCAL for n in SCALES[job]]),
]
# These measure memory, which a fork's inherited heap would distort.
NEVER_FORKED = {"scaling", "search"}

# Only statekeep's side of the rows, with few runs so that it is quick.
AGAINST_COMMIT = [
    Group("graphs", 5, _each(*LOCAL, then=SHORT)),
    Group("graphs", 3, _each(*LOCAL, "postgresql", "redis", then=LONG)),
    Group("service", 3, _each("postgresql", then=CROWD)),
    Group("sessions", 3, _each(*LOCAL, then=SESSION)),
    Group("restoring", 3, _each("s3", then=RESTORED)),
    Group("key_values", 5, _each(*LOCAL, UNSYNCED, "memory", then=KEYS)),
    Group("starting", 3, _each("memory")),
    Group("scaling", 3, [(b, job, SCALES[job][0]) for job in SCALES for b in LOCAL]),
]
# A time may be this many times the other commit's.
MOST_SLOWDOWN = 1.1


class Work(NamedTuple):
    """One figure of a case, whichever contender runs it."""

    title: str
    module: str
    figure: str
    arguments: tuple[Any, ...] = ()


class Comparison(NamedTuple):
    work: Work
    ours: tuple[str, ...]
    peer: str
    # The peer's figure over ours should be at least this.
    target: float | None = None


_SHORT = Work("30 threads of 10 turns", "graphs", "total", SHORT)
_SHORT_STORED = Work("30 threads of 10 turns, stored", "graphs", "bytes", SHORT)
_LONG = Work("500 turns", "graphs", "total", LONG)
_LAST = Work("500 turns, each of the last 50", "graphs", "last turns", LONG)
_STORED = Work("500 turns, stored", "graphs", "bytes", LONG)
_LOAD = Work("500 turns, first load", "graphs", "first load", LONG)
_CLOUD = Work("200 turns", "graphs", "total", CLOUD)
_CLOUD_STORED = Work("200 turns, stored", "graphs", "bytes", CLOUD)
_CROWD = Work("200 async threads of two turns", "service", "total", CROWD)
_GAP = Work("200 async threads, the loop's worst gap", "service", "gap", CROWD)
_COLD = Work("Cold worker, a turn after 1,000", "service", "turn", COLD)
_NEWEST = Work("Sidebar, newest 20 of 10,000", "service", "all", SIDEBAR)
_OWNED = Work("Sidebar, one owner's newest 20", "service", "owner", SIDEBAR)
_APPEND = Work("Session, append", "sessions", "append", SESSION)
_TAIL = Work("Session, last 20", "sessions", "last 20", SESSION)
_ALL = Work("Session, all", "sessions", "all", SESSION)
_CLAUDE_APPEND = Work("Claude session, append", "claude_sessions", "append", LONG)
_CLAUDE_READ = Work("Claude session, read", "claude_sessions", "read", LONG)
_CLAUDE_LIST = Work("Claude sessions, list", "claude_sessions", "list", LONG)
_LLAMA_TURN = Work("LlamaIndex memory, a turn", "llamaindex_memory", "turn", (200,))
_LLAMA_ALL = Work("LlamaIndex memory, all", "llamaindex_memory", "all", (200,))
_RESTORE = Work("Strands, restore 1,000 messages", "restoring", "restore", RESTORED)
_A2A = [
    Work("A2A, a task of four saves", "tasks", "task", TASKS),
    Work("A2A, each of 200 streamed pieces", "tasks", "piece", TASKS),
    Work("A2A, get", "tasks", "get", TASKS),
    Work("A2A, newest 50 of 1,000", "tasks", "list", TASKS),
]
_DURABLE_SET = Work("Durable set", "key_values", "set", KEYS)
_SET = Work("Set", "key_values", "set", KEYS)
_GET = Work("Get", "key_values", "get", KEYS)
_START = Work("Import and open", "starting", "start")
_FILE, _SQLITE, _POSTGRES = ("file",), ("sqlite",), ("postgresql",)

COMPARISONS = [
    Comparison(_SHORT, _FILE, "SqliteSaver"),
    Comparison(_SHORT, _SQLITE, "SqliteSaver", 1),
    Comparison(_SHORT, _SQLITE, "swarmstate"),
    Comparison(_SHORT_STORED, _SQLITE, "SqliteSaver"),
    Comparison(_SHORT_STORED, _SQLITE, "swarmstate"),
    Comparison(_CROWD, _POSTGRES, "AsyncPostgresSaver", 1),
    Comparison(_CROWD, _POSTGRES, "swarmstate"),
    Comparison(_GAP, _POSTGRES, "AsyncPostgresSaver", 1),
    Comparison(_GAP, _POSTGRES, "swarmstate"),
    Comparison(_LONG, LOCAL, "SqliteSaver", 2.5),
    Comparison(_LONG, LOCAL, "DeltaChannel", 1.3),
    Comparison(_LONG, _SQLITE, "swarmstate"),
    Comparison(_LONG, _POSTGRES, "PostgresSaver", 2.5),
    Comparison(_LONG, ("redis",), "ValkeySaver", 2.5),
    Comparison(_LONG, LOCAL, "floor"),
    Comparison(_LAST, LOCAL, "SqliteSaver", 3),
    Comparison(_LAST, LOCAL, "DeltaChannel", 1.3),
    Comparison(_LAST, _SQLITE, "swarmstate"),
    Comparison(_STORED, LOCAL, "SqliteSaver", 200),
    Comparison(_STORED, LOCAL, "DeltaChannel", 2.5),
    Comparison(_STORED, _SQLITE, "swarmstate"),
    Comparison(_STORED, _POSTGRES, "PostgresSaver", 50),
    Comparison(_STORED, ("redis",), "ValkeySaver", 50),
    Comparison(_LOAD, LOCAL, "SqliteSaver", 1 / 1.5),
    Comparison(_LOAD, _SQLITE, "DeltaChannel"),
    Comparison(_LOAD, _SQLITE, "swarmstate"),
    Comparison(_LOAD, _POSTGRES, "PostgresSaver"),
    Comparison(_LOAD, ("redis",), "ValkeySaver"),
    Comparison(_CLOUD, ("mongodb",), "MongoDBSaver", 1),
    Comparison(_CLOUD, ("dynamodb",), "DynamoDBSaver", 1),
    Comparison(_CLOUD_STORED, ("mongodb",), "MongoDBSaver", 50),
    Comparison(_CLOUD_STORED, ("dynamodb",), "DynamoDBSaver", 50),
    Comparison(_COLD, _POSTGRES, "PostgresSaver"),
    Comparison(_NEWEST, _POSTGRES, "PostgresSaver"),
    Comparison(_OWNED, _POSTGRES, "PostgresSaver"),
    Comparison(_APPEND, LOCAL, "SQLiteSession", 1.2),
    Comparison(_TAIL, LOCAL, "SQLiteSession", 1),
    Comparison(_ALL, LOCAL, "SQLiteSession"),
    Comparison(_CLAUDE_APPEND, ("memory",), "InMemorySessionStore", 1),
    Comparison(_CLAUDE_READ, ("memory",), "InMemorySessionStore", 1),
    Comparison(_CLAUDE_LIST, ("memory",), "InMemorySessionStore", 1),
    Comparison(_CLAUDE_READ, LOCAL, "config folder", 1),
    Comparison(_CLAUDE_LIST, LOCAL, "config folder", 1),
    Comparison(_LLAMA_TURN, ("memory",), "SQLAlchemy memory", 1),
    Comparison(_LLAMA_TURN, _SQLITE, "SQLAlchemy", 1),
    Comparison(_LLAMA_ALL, ("memory",), "SQLAlchemy memory", 1),
    Comparison(_LLAMA_ALL, _SQLITE, "SQLAlchemy", 1),
    Comparison(_RESTORE, ("s3",), "S3SessionManager"),
    Comparison(_RESTORE, ("s3",), "S3Storage"),
    *(Comparison(work, _SQLITE, "SQL store (SQLite)", 1) for work in _A2A),
    *(Comparison(work, _POSTGRES, "SQL store (PostgreSQL)", 1) for work in _A2A),
    *(
        Comparison(
            Work(f"ADK artifacts, {each}", "artifacts", each, ARTIFACT),
            (UNSYNCED,),
            "FileArtifactService",
            1,
        )
        for each in ("save", "load", "list")
    ),
    *(
        Comparison(Work(f"CrewAI, {each}", "flows", each, FLOW), LOCAL, "SQLiteFlowPersistence", 1)
        for each in ("save", "load", "pause", "bytes")
    ),
    Comparison(_DURABLE_SET, _SQLITE, "SqliteStore", 3),
    Comparison(_DURABLE_SET, _FILE, "FileTreeStore", 2),
    Comparison(_DURABLE_SET, LOCAL, "floor"),
    Comparison(_SET, (UNSYNCED,), "diskcache", 1),
    Comparison(_GET, (UNSYNCED,), "diskcache", 1 / 1.5),
    Comparison(_SET, ("memory",), "MemoryStore", 3),
    Comparison(_GET, ("memory",), "MemoryStore", 3),
    Comparison(_START, ("memory",), "dependencies", 0.75),
]
