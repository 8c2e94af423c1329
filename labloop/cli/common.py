"""Options and output that the commands share."""

import json
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from contextvars import ContextVar
from pathlib import Path
from typing import Annotated, Any, TextIO

import typer

from labloop.core.wording import printable
from labloop.runtime.journal.reader import plain


def option(metavar: str | None, text: str, *flags: str, **settings: Any) -> Any:
    """Declare an option. Its `text` gives the default, since `--help` adds nothing to it."""
    return typer.Option(*flags, metavar=metavar, help=text, **settings)


def flag(name: str, text: str, **settings: Any) -> Any:
    return option(None, text, name, **settings)


def argument(metavar: str, text: str) -> Any:
    return typer.Argument(metavar=metavar, help=text)


def seed_option(default: str) -> Any:
    text = f"Seed of the random numbers. The same seed gives the same result. Default: {default}."
    return option("N", text, "--seed", min=0)


StudyFile = Annotated[Path, argument("STUDY", "The study file (TOML).")]
RunFolder = Annotated[Path, argument("RUN", "The folder of the run.")]
Out = Annotated[
    Path | None,
    option("RUN", "A new or empty folder for the run. Default: runs/STUDY-DATE-TIME.", "--out"),
]
Json = Annotated[
    bool,
    flag("--json", "Print the result as one JSON object. All other text goes to standard error."),
]
Seed = Annotated[int | None, seed_option("a random seed")]
ZeroSeed = Annotated[int, seed_option("0")]
Trust = Annotated[
    bool,
    flag(
        "--trust",
        "Allow the Python code that is stored in the run to be executed. This is needed once "
        "for a run with code from another user or computer.",
    ),
]
Overrides = Annotated[
    list[str] | None,
    option(
        "KEY=VALUE",
        "Change one value of the study, for example --set stop.max_hours=2. The study file is "
        "not changed. Repeat the option for more values.",
        "--set",
    ),
]


_results: ContextVar[TextIO | None] = ContextVar("results", default=None)


@contextmanager
def only_results_on_stdout() -> Iterator[None]:
    """Send whatever a library or a user's model prints to standard error."""
    token = _results.set(sys.stdout)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        _results.reset(token)


def show(result: Mapping[str, object], as_json: bool, text: str) -> None:
    """Print a command's result on standard output, as one JSON object or as text."""
    typer.echo(json.dumps(plain(result)) if as_json else printable(text), _results.get())


def note(text: str) -> None:
    """Print a line for the operator on standard error."""
    # Named outright, since a progress bar replaces it, to print such lines above itself.
    typer.echo(printable(text), sys.stderr)
