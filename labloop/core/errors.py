"""Errors that reach the user as one message and an exit status, never as a traceback."""


class LabloopError(Exception):
    """Base of every error that labloop explains itself."""

    exit_status = 1


class InputError(LabloopError, ValueError):
    """Bad input. The message names the file, the place and the mend."""

    exit_status = 2


class ArgumentError(InputError, TypeError):
    """A call from Python with an argument that is missing, unknown or of the wrong type."""


class InstrumentError(LabloopError):
    """A device failed and could not be recovered. The message names the device."""

    exit_status = 3


class AlreadyTaken(InputError):
    """The run already has the data of this file."""
