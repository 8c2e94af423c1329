"""Errors that reach the user as one message and an exit status, never as a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class LabloopError(Exception):
    """The base class of labloop's errors. A command prints the message and exits with status 1."""

    exit_status = 1


class InputError(LabloopError, ValueError):
    """Invalid input. The message says what is wrong, where, and how to fix it. Exit status 2."""

    exit_status = 2


class ArgumentError(InputError, TypeError):
    """A call from Python with an argument that is missing, unknown or of the wrong type."""


class InstrumentError(LabloopError):
    """A device failed and could not be recovered. The message names the device. Exit status 3."""

    exit_status = 3


class AlreadyTaken(InputError):
    """The run already has the data of this file."""


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """Suggest the nearest known word, or else list them all."""
    known = list(known)
    nearest = get_close_matches(word.lower(), known, n=1)
    return f"did you mean {nearest[0]!r}?" if nearest else f"choose from {', '.join(known)}"
