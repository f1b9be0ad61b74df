"""Importing statekeep and opening `memory://`, beside importing only what it depends on."""

import statistics
import subprocess
import sys
from pathlib import Path

from benchmarks.measuring import Figures

_PROGRAMS = {
    "memory": "import statekeep; statekeep.open('memory://')",
    # pydantic imports next to nothing until it is given a model.
    "dependencies": "import importlib_metadata, ormsgpack, pluggy, pydantic, xxhash, "
    "zstandard\nclass Model(pydantic.BaseModel): field: int",
}


def measure(folder: Path, program: str) -> Figures:
    source = f"from time import perf_counter as now; began = now()\n{_PROGRAMS[program]}\n"
    command = [sys.executable, "-I", "-c", source + "print(now() - began)"]
    return {"start": statistics.median(float(subprocess.check_output(command)) for _ in range(3))}
