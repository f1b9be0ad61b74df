"""The entry point: it registers the commands, and turns errors into messages and exit codes."""

import io
import os
import re
import sys
from importlib.metadata import version
from typing import Annotated, Any

import typer

from statekeep import CorruptDataError, StatekeepError
from statekeep_cli._commands import (
    erase,
    history,
    keys,
    listing,
    prune,
    redact,
    runs,
    search,
    setup,
    show,
    transfer,
    upkeep,
    verify,
)
from statekeep_cli._terminal import note, safe, say

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["--help", "-h"]},
)

_PANELS: dict[str, list[Any]] = {
    "Threads": [listing.threads, show.show, history.history, history.diff],
    "Runs": [runs.follow, runs.cancel],
    "The Store": [keys.keys, keys.get, keys.set_, keys.delete, search.search],
    "Moving data": [transfer.copy, transfer.export, transfer.import_],
    "Upkeep": [upkeep.du, prune.prune, verify.verify, redact.redact, erase.erase, upkeep.upgrade],
    "Tools": [setup.ui, setup.backends],
}
for panel, commands in _PANELS.items():
    for command in commands:
        app.command(command.__name__.rstrip("_"), rich_help_panel=panel)(command)

# A URI typed in the wrong place is quoted in the error, so its secrets must be masked.
_SECRETS = re.compile(
    r"(?<=:/)(/?[^\s:/@]*:)\S*(?=@)|([?&][\w-]*(?:pass|secret|token|key)[\w-]*=)[^\s&'\")]*", re.I
)


def _print_version(wanted: bool) -> None:
    if wanted:
        say(f"statekeep {version('statekeep-cli')}")
        raise typer.Exit


@app.callback()
def _root(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Inspect, copy and maintain what AI agents have stored."""


def main(arguments: list[str] | None = None) -> None:
    """Run a command, and exit with 0, with 1 if it failed, or with 2 if it was misused."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    # Any integer can be stored, and Python's own limit would refuse to print a long one.
    sys.set_int_max_str_digits(100_000)
    try:
        status = app(arguments, prog_name="statekeep", standalone_mode=False)
        sys.stdout.flush()
    except BrokenPipeError:
        # Otherwise Python reports the broken pipe again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 1
    except typer.Abort:
        status = _fail("Nothing was done.")
    except typer.TyperException as error:
        message = error.format_message()
        status = _fail(_with_advice(message), error.exit_code) if message else error.exit_code
    except CorruptDataError as error:
        advice = " `statekeep verify` finds all damage."
        if "backup" in str(error) or "`statekeep verify" in str(error):
            advice = ""
        status = _fail(f"{error}{advice}")
    except StatekeepError as error:
        status = _fail(str(error))
    except OSError as error:
        status = _fail(f"{error.filename}: {error.strerror}." if error.filename else f"{error}.")
    except Exception as error:
        if os.environ.get("STATEKEEP_TRACEBACK"):
            raise
        status = _fail(
            f"Unexpected {type(error).__name__}: {error}. STATEKEEP_TRACEBACK=1 shows where."
        )
    sys.exit(status or 0)


def _with_advice(misuse: str) -> str:
    advice = "See --help."
    if re.match(r"No such option: -\d", misuse):
        advice = "Put -- before an argument that starts with a dash."
    elif re.match(r"No such option: (--uri|-u|--namespace|-n)\b", misuse):
        advice = "Options go after the command."
    return f"{misuse}{'' if misuse.endswith(('.', '?')) else '.'} {advice}"


def _fail(message: str, status: int = 1) -> int:
    note(("Error: ", "bold red"), safe(_SECRETS.sub(r"\1\2***", message), lines=True))
    return status
