"""Finding and running the server programs that tests need."""

import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

from support import missing

ROOT = Path(__file__).parents[2]
SERVERS = Path(os.environ.get("STATEKEEP_SERVERS", ROOT / ".servers"))


def find_program(name, package):
    """From PATH, or from the environment that `.ci/run` makes for its conda-forge package."""
    found = shutil.which(name, path=SERVERS / package / "bin") or shutil.which(name)
    if not found:
        missing(
            f"{name} is missing: micromamba create -p .servers/{package} -c conda-forge {package}"
        )
    return found


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(ready, what):
    deadline = time.monotonic() + 90
    while True:
        try:
            return ready()
        except Exception as error:
            if time.monotonic() > deadline:
                raise RuntimeError(f"{what} did not start") from error
            time.sleep(0.05)


@contextmanager
def running(command, **options):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, **{**quiet, **options}) as process:
        try:
            yield process
        finally:
            process.kill()


def but_slow_calls(log):
    """What is left of a log without its warnings about time, which depend on the machine."""
    return "".join(line for line in log.splitlines(keepends=True) if "Slow call: " not in line)


def unpack(archive, folder):
    """With tar itself, since `tarfile` wants a filter that Python before 3.11.4 lacks."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    subprocess.run(["tar", "-xf", archive, "-C", folder, "--no-same-owner"], check=True)
