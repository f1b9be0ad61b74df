"""Running the `statekeep` command, in this process or as a child."""

import io
import json
import os
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple
from unittest.mock import patch

import pytest

from statekeep_cli import main

PROGRAM = [sys.executable, "-m", "statekeep_cli"]


class Result(NamedTuple):
    status: int
    data: bytes
    err: str

    @property
    def out(self):
        return self.data.decode()


def run(*arguments, stdin=b"", status=0):
    """Run a command and check its exit status."""
    given, out, err = (io.TextIOWrapper(io.BytesIO(data), "utf-8") for data in (stdin, b"", b""))
    with (
        patch("sys.stdin", given),
        redirect_stdout(out),
        redirect_stderr(err),
        pytest.raises(SystemExit) as stop,
    ):
        main([str(argument) for argument in arguments])
    out.flush()
    err.flush()
    result = Result(stop.value.code, out.buffer.getvalue(), err.buffer.getvalue().decode())
    assert "Unexpected" not in result.err
    assert result.status == status, result
    return result


def run_json(*arguments, **options):
    return json.loads(run(*arguments, "--json", **options).out)


def on_a_terminal(*arguments, typed=b""):
    """What a command shows to a person, who answers with `typed`."""
    pty = pytest.importorskip("pty")
    ours, theirs = pty.openpty()
    settings = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    with subprocess.Popen(
        [*PROGRAM, *arguments], stdin=theirs, stdout=theirs, stderr=theirs, env=settings
    ):
        os.close(theirs)
        os.write(ours, typed)
        output = b""
        with open(ours, "rb", buffering=0) as screen, pytest.raises(OSError, match="Input/output"):  # noqa: PT012
            while True:
                output += screen.read(65536)
    return output.decode()
