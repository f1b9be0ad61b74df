"""`nox` runs lint, types, imports and tests. The other sessions are run by name."""

import os
from pathlib import Path

import nox

nox.options.default_venv_backend = "uv|venv"
nox.options.sessions = ["lint", "types", "imports", "tests"]

PYPROJECT = nox.project.load_toml("pyproject.toml")
PLUGINS = sorted(path.parent.as_posix() for path in Path("plugins").glob("*/pyproject.toml"))
PACKAGES = ["core", "engine", *PLUGINS, "adapters", "cli[ui]"]
# The frameworks need 3.13, and their old releases cannot share an environment with the new.
FRAMEWORK_TESTS = ["tests/adapters", "tests/adapters_legacy", "tests/langgraph_apps"]
FRAMEWORK_TESTS += ["tests/claude_and_llamaindex", "tests/crewai_flows"]
# These build packages or fail over real servers, and would take `nox` past six minutes.
DEPLOYMENT_TESTS = [
    "tests/test_installing.py",
    "tests/release",
    "tests/plugins/test_postgres_failover.py",
    "tests/plugins/test_redis_failover.py",
]
SERVER_TESTS = ["tests/clouds", "tests/mysql"]
OF_OTHER_SESSIONS = [
    f"--ignore={path}" for path in [*FRAMEWORK_TESTS, *DEPLOYMENT_TESTS, *SERVER_TESTS]
]
# `STATEKEEP_CLOUDS` or `STATEKEEP_MYSQL` moves these to those backends.
BACKEND_TESTS = [
    "tests/test_conformance.py",
    *(f"tests/reliability/test_{name}.py" for name in ("races", "crashes", "fencing", "runs")),
]
# Thousands of requests each, which other backends and smaller tests also cover.
BULK = "many_threads or many_expired or beside_an_image or processes or 50_real"
# Valkey shares its plugin with Redis, so CI gives it only the plugin's own tests.
LEFT_FOR_BULK = (
    f"(test_conformance.py or test_example.py) and (s3 or minio) and ({BULK}) "
    "or (valkey and not plugins) or (reliability and (encrypted or (minio and not test_races.py)))"
)
# Races, kills and fuzzing, and the slower servers where other backends run the same test.
THOROUGH = (
    "reliability or test_catches_faults or eight_workers or killed_and_repeated "
    "or processes_write_at_once or a_late_copy or a_fault_at_any_write or 1000_idle "
    "or test_inspector or rotation_on_every_backend or ((s3 or minio or valkey) and not plugins)"
)
# Tests often wait for a server, so there is one more worker than there are cores.
IN_PARALLEL = [f"--numprocesses={min((os.cpu_count() or 1) + 1, 8)}", "--dist=worksteal"]
OLDEST_TESTS = [
    "10xgraph",
    "adk",
    "adk_artifacts",
    "adk_as_stock",
    "agent_framework",
    "agent_framework_as_stock",
    "agentle",
    "agentswarm",
    "imports",
    "openai_agents",
    "pydantic_ai",
    "strands",
    "langgraph_copying",
    "langgraph_format",
    "langgraph_graphs",
    "langgraph_leaving",
    "langgraph_overlaps",
    "langgraph_parity",
    "langgraph_runs",
    "langgraph_saver",
    "langgraph_store",
]


def install(session: nox.Session, *groups: str, requirements: str | None = None) -> None:
    # uv installs no bytecode, so with this set each child process would compile every import.
    session.env["PYTHONDONTWRITEBYTECODE"] = ""
    # The sources in pyproject.toml say "not editable", which would conflict with `-e`.
    session.env["UV_NO_SOURCES"] = "1"
    editable = [argument for package in PACKAGES for argument in ("-e", package)]
    pinned = ["-r", f"{requirements}/requirements.txt"] if requirements else []
    session.install(*editable, *nox.project.dependency_groups(PYPROJECT, *groups), *pinned)


def modules(folder: str) -> list[str]:
    return [path.name for path in Path(folder.partition("[")[0], "src").iterdir()]


def pytest(session: nox.Session, *arguments: str, **environment: str) -> None:
    session.run("pytest", "-q", *(session.posargs or arguments), env=environment)


def benchmark(session: nox.Session, module: str) -> None:
    install(session, "test", "embedder", requirements="benchmarks")
    path = os.pathsep.join([".", "tests"])
    session.run("python", "-m", module, *session.posargs, env={"PYTHONPATH": path})


@nox.session
def lint(session: nox.Session) -> None:
    session.install(*nox.project.dependency_groups(PYPROJECT, "lint"))
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")


@nox.session
def types(session: nox.Session) -> None:
    """Strict mypy on all source but the adapters, which the `frameworks` session checks."""
    install(session, "types", "embedder")
    names = [name for package in PACKAGES if package != "adapters" for name in modules(package)]
    session.run("mypy", *(f"--package={name}" for name in names))
    scripts = ["noxfile.py", "packaging", "scripts", "tests/type_checks.py"]
    scripts += ["examples/resume.py", "examples/local_embedder.py"]
    scripts += ["examples/statekeep-ratings/statekeep_ratings.py"]
    session.run("mypy", *scripts, "examples/statekeep-lmdb/statekeep_lmdb.py")


@nox.session
def imports(session: nox.Session) -> None:
    install(session, "lint")
    session.run("lint-imports")


@nox.session
def tests(session: nox.Session) -> None:
    """The tests that no other session has, on nox's Python (or on `--force-python`)."""
    install(session, "test", "embedder")
    pytest(session, *IN_PARALLEL, *OF_OTHER_SESSIONS, "-k", f"not ({THOROUGH})")


@nox.session
def thorough(session: nox.Session) -> None:
    """The slow half of the tests, which `tests` leaves out to stay under six minutes."""
    install(session, "test", "embedder")
    wanted = f"({THOROUGH}) and not ({LEFT_FOR_BULK})"
    pytest(session, *IN_PARALLEL, *OF_OTHER_SESSIONS, "-k", wanted)


@nox.session
def bulk(session: nox.Session) -> None:
    """What CI leaves out: long tests on S3, and those that repeat on Valkey or encrypted."""
    install(session, "test")
    pytest(session, *IN_PARALLEL, *OF_OTHER_SESSIONS, "-k", LEFT_FOR_BULK)


@nox.session
def deployment(session: nox.Session) -> None:
    """Installing, the releases' documented examples, and failovers."""
    install(session, "test")
    pytest(session, *IN_PARALLEL, *DEPLOYMENT_TESTS)


@nox.session
@nox.parametrize("part", ["quick", "all"], ids=["quick", "all"])
def clouds(session: nox.Session, part: str) -> None:
    """The kit, the races and the kills on the slow emulators. `quick` leaves out the longest."""
    install(session, "test")
    wanted = "(dynamodb or mongodb or azure)"
    if part == "quick":
        slow = f"{BULK} or upgrade or starves or any_name or doubled_or_invented or is_complete"
        slow += " or catalog or frozen"
        wanted += f" and not ({slow})"
    files = "tests/clouds", *BACKEND_TESTS
    pytest(session, *IN_PARALLEL, "-k", wanted, *files, STATEKEEP_CLOUDS="1")


@nox.session
@nox.parametrize("part", ["quick", "all"], ids=["quick", "all"])
def mysql(session: nox.Session, part: str) -> None:
    """MySQL and MariaDB. `quick` runs the kit on MariaDB, and on MySQL what could differ."""
    install(session, "test")
    wanted = "mysql or mariadb"
    if part == "quick":
        kit = f"test_conformance.py and mariadb and not ({BULK})"
        races = "is_atomic or one_winner or seen_whole or popped_once or killed_writer"
        own = "test_connecting.py or test_outages.py or test_tables.py"
        wanted = f"({kit}) or {races} or lost_reply or late_request or {own} or sides_of_a_fork"
        wanted = f"({wanted}) and not (interrupt_anywhere and not mariadb)"
    files = ["tests/mysql", *BACKEND_TESTS]
    files += [f"tests/reliability/test_{name}.py" for name in ("damage", "hosts", "interrupts")]
    # Not in parallel, since each worker would set up both servers.
    pytest(session, "-k", wanted, *files, STATEKEEP_MYSQL="1")


@nox.session(python="3.13")
def frameworks(session: nox.Session) -> None:
    """The adapters, against the current release of each framework."""
    install(session, "test", "types", requirements="tests/adapters")
    session.run(
        "mypy", "--package=statekeep_adapters", "--exclude=/(claude_agent|llamaindex|crewai)"
    )
    # Valkey shares its plugin with Redis, and the clouds have a session of their own.
    repeated = "valkey or (all_81 and (azure or dynamodb or mongodb))"
    pytest(session, *IN_PARALLEL, "-k", f"not ({repeated})", "tests/adapters")


@nox.session(python="3.13")
def oldest_frameworks(session: nox.Session) -> None:
    """Each adapter's own tests, without the servers, against the oldest release it supports."""
    install(session, "test")
    session.install("-r", "tests/adapters/requirements-oldest.txt")
    # The old openai-agents brings griffe, which overwrites the files of its successor.
    session.install("--force-reinstall", "--no-deps", "griffelib==2.5.0")
    files = [f"tests/adapters/test_{name}.py" for name in OLDEST_TESTS]
    quick = "not (s3 or minio or postgres or redis or valkey or encrypted or process)"
    pytest(session, "--numprocesses=2", "--dist=loadfile", "-m", "not newest", "-k", quick, *files)


@nox.session(python="3.13")
def legacy_frameworks(session: nox.Session) -> None:
    """The adapters and `statekeep.compat`, against the releases that came before."""
    install(session, "test", requirements="tests/adapters_legacy")
    pytest(session, "tests/adapters_legacy")


@nox.session(python="3.13")
def langgraph_apps(session: nox.Session) -> None:
    """The LangGraph adapter under deepagents, langmem, `langgraph dev` and the example service."""
    install(session, "test", "types", requirements="tests/langgraph_apps")
    session.run("mypy", "examples/support-service")
    pytest(session, "--numprocesses=2", "--dist=worksteal", "tests/langgraph_apps")


@nox.session(python="3.13")
def claude_and_llamaindex(session: nox.Session) -> None:
    """The adapters for the Claude Agent SDK and LlamaIndex, whose frameworks are large."""
    install(session, "test", "types", requirements="tests/claude_and_llamaindex")
    session.run("mypy", "-pstatekeep_adapters.claude_agent", "-mstatekeep_adapters.llamaindex")
    pytest(session, *IN_PARALLEL, "tests/claude_and_llamaindex")


@nox.session(python="3.13")
def crewai(session: nox.Session) -> None:
    """The CrewAI adapter. CrewAI needs an older pydantic than the other frameworks."""
    install(session, "test", "types", requirements="tests/crewai_flows")
    session.run("mypy", "--package=statekeep_adapters.crewai", "--module=benchmarks.flows")
    pytest(session, "tests/crewai_flows")


@nox.session(python="3.13")
def crewai_benchmark(session: nox.Session) -> None:
    """CrewAI's rows in docs/performance.md."""
    install(session, "test", requirements="tests/crewai_flows")
    session.install("-c", "benchmarks/requirements.txt", "matplotlib")
    path = os.pathsep.join([".", "tests"])
    arguments = session.posargs or ["^flows"]
    session.run("python", "-m", "benchmarks", *arguments, env={"PYTHONPATH": path})


@nox.session
def reference(session: nox.Session) -> None:
    """Rewrite docs/api.md from the docstrings."""
    pins = nox.project.dependency_groups(PYPROJECT, "test")
    session.install(*(pin for pin in pins if pin.startswith("griffelib")))
    session.run("python", "scripts/reference.py")


@nox.session
def reliability(session: nox.Session) -> None:
    """The long runs behind docs/reliability.md."""
    install(session, "test")
    pytest(session, "-s", "--timeout=0", "tests/reliability", STATEKEEP_LONG="1")


@nox.session
def benchmark_types(session: nox.Session) -> None:
    """Strict mypy on the benchmarks, which need their peers installed."""
    install(session, "types", requirements="benchmarks")
    session.run("mypy", "benchmarks", "--exclude=/flows.py")


@nox.session
def benchmarks(session: nox.Session) -> None:
    """The comparisons behind docs/performance.md."""
    benchmark(session, "benchmarks")


@nox.session
def mechanisms(session: nox.Session) -> None:
    """What each special mechanism buys, for docs/performance.md."""
    benchmark(session, "benchmarks.mechanisms")
