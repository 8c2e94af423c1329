"""The `labloop` command: its subcommands, and how errors become exit statuses."""

import atexit
import errno
import functools
import gc
import io
import os
import sys
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from importlib import import_module
from typing import Annotated

import typer

import labloop
from labloop.cli.common import note, only_results_on_stdout
from labloop.cli.help import Command
from labloop.core.errors import InputError, LabloopError
from labloop.core.user_code import hasten_exit
from labloop.runtime.journal.reader import JournalError

# Each module of labloop.cli, and the commands that it holds.
COMMANDS = {
    "runs": ("init", "check", "run", "resume", "status", "pause", "stop", "simulate", "watch"),
    "manual": ("suggest", "tell", "retract", "reanalyse", "utility"),
    "rehearse": ("rehearse",),
    "fit": ("fit",),
    "results": ("report", "export"),
    "checks": ("verify", "profile"),
}
INTERRUPTED = 130

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"labloop {labloop.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Run a lab instrument, and choose each measurement to decide between hypotheses.

    \b
    To try it with a simulated instrument:
      labloop init polynomial demo
      labloop run demo/polynomial.toml

    For the options of a command, use labloop COMMAND --help.
    Long jobs show their progress on standard error. Set LABLOOP_PROGRESS=0 to hide it.

    \b
    Exit status:
      0    finished, with or without a verdict
      1    an error in labloop itself (set LABLOOP_DEBUG=1 for details)
      2    invalid input
      3    an instrument fault, an instrument in use, or a full disk
      130  interrupted, for example by Ctrl+C
    """


def _explained(command: Callable[..., None]) -> Callable[..., None]:
    """Make a command end in one message and an exit status, whatever goes wrong."""

    @functools.wraps(command)
    def explained(**arguments: object) -> None:
        try:
            with only_results_on_stdout() if arguments.get("as_json") else nullcontext():
                command(**arguments)
        except KeyboardInterrupt:
            raise typer.Exit(INTERRUPTED) from None
        except (typer.Exit, typer.Abort, typer.BadParameter, BrokenPipeError):
            raise
        except Exception as error:
            if os.environ.get("LABLOOP_DEBUG"):
                raise
            failure = _as_labloop_error(error)
            note(f"error: {failure}")
            raise typer.Exit(failure.exit_status) from None

    return explained


def _as_labloop_error(error: Exception) -> LabloopError:
    if isinstance(error, LabloopError):
        return error
    if isinstance(error, OSError) and error.errno == errno.ENOSPC:
        return JournalError("the disk is full; free some space")
    if isinstance(error, OSError) and error.filename:
        return InputError(f"{error.filename}: {error.strerror}")
    return LabloopError(
        f"unexpected {type(error).__name__}: {error}. Set LABLOOP_DEBUG=1 to see where it happened."
    )


for _module, _names in COMMANDS.items():
    for _name in _names:
        _command = getattr(import_module(f"labloop.cli.{_module}"), _name)
        # `tell --value 1.5 -2` holds a negative number, not an option.
        _settings = {"ignore_unknown_options": _name == "tell"}
        app.command(_name, cls=Command, context_settings=_settings)(_explained(_command))


def main() -> None:
    # A Windows pipe is often cp1252, which lacks most of what a name may hold.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # The matrices are small: more BLAS threads cost memory and contend with the simulator.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    # Imports make many objects that stay, and collecting every 700 takes a tenth of the time.
    gc.set_threshold(20_000)
    atexit.register(hasten_exit)
    app(prog_name="labloop")
