"""An agent's conversation, with each turn in another process."""

import asyncio
import inspect
import json
import os
import subprocess
import sys
import tempfile
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType

TESTS = Path(__file__).parents[1]


def two_turns(turn, uris, first, second):
    """Call `turn(uri, first)` in a new process, then `turn(uri, second)` in this one.

    Return the pair of results for each URI. One child serves them all, because importing
    a framework takes seconds. Pass `[file_uri, s3_uri]`.
    """
    firsts = in_new_process(turn, *([uri, first] for uri in uris))
    seconds = [json.loads(json.dumps(_call(turn, [uri, second]))) for uri in uris]
    return list(zip(firsts, seconds, strict=True))


def in_new_process(function, *calls):
    """Call a module-level function, sync or async, once with each list of arguments.

    Arguments and results travel as JSON. The module keeps its name, and so do its classes.
    """
    job = [function.__module__, inspect.getfile(function), function.__name__, calls]
    with tempfile.TemporaryDirectory() as folder:
        child = subprocess.run(
            [sys.executable, "-m", "support.turns", json.dumps(job)],
            cwd=folder,
            env=os.environ | {"PYTHONPATH": str(TESTS)},
            capture_output=True,
            text=True,
        )
        assert child.returncode == 0, child.stdout + child.stderr
        return json.loads(Path(folder, "results.json").read_text("utf-8"))


def _call(function, arguments):
    result = function(*arguments)
    return asyncio.run(result) if inspect.iscoroutine(result) else result


def _serve(module_name, path, function_name, calls):
    spec = spec_from_file_location(module_name, path)
    module = sys.modules[module_name] = module_from_spec(spec)
    # As pytest does, for frameworks that pickle a tool by its module's name.
    while "." in module_name:
        module_name, _, leaf = module_name.rpartition(".")
        parent = sys.modules.setdefault(module_name, ModuleType(module_name))
        setattr(parent, leaf, sys.modules[f"{module_name}.{leaf}"])
    spec.loader.exec_module(module)
    results = [_call(getattr(module, function_name), arguments) for arguments in calls]
    Path("results.json").write_text(json.dumps(results), "utf-8")


if __name__ == "__main__":
    _serve(*json.loads(sys.argv[1]))
