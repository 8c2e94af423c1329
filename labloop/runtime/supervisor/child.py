"""Both ends of the pipes between a process and the one that it starts.

The child reads one JSON line, its job, from standard input. That pipe closes when the parent wants
it to leave, or has died. It reports in JSON lines on standard output. Each begins with MARK, which
separates it from whatever a user's code prints.
"""

import json
import os
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Protocol, TextIO, TypedDict, Unpack

import psutil

from labloop.core.errors import LabloopError
from labloop.core.results import EventData

MARK = "\x1elabloop"

# Out of the console's reach, so that neither Ctrl+C, Ctrl+Z nor a closed window stops it with the
# shutter open.
_NO_WINDOW = 0
if sys.platform == "win32":
    _NO_WINDOW = subprocess.CREATE_NO_WINDOW


class Job(TypedDict):
    """See `Machine` for `since` and `accept`. `rescue` only makes the instrument safe."""

    folder: str
    since: int
    accept: bool
    simulated: bool
    silence_limit_s: float
    rescue: bool


class Failure(TypedDict):
    explanation: str
    exit_status: int


class Outcome(TypedDict, total=False):
    """How a worker ended. `unsafe` says why the instrument may not be safe."""

    failure: Failure | None
    crash: EventData
    cause: str
    dismissed: bool
    unsafe: str | None


class Reports(TypedDict, total=False):
    ready: bool
    opened: bool
    driving: bool
    progress: EventData
    asked: bool
    dismissed: bool
    leaving: bool
    stuck: bool
    closed: bool
    failure: Failure
    crash: EventData
    outcome: Outcome


class Watched(Protocol):
    """What a supervisor follows and controls: a watchdog `Child`, or a `Resident`."""

    reports: Reports

    @property
    def alive(self) -> bool: ...

    @property
    def exit_code(self) -> int | None: ...

    @property
    def quiet_seconds(self) -> float: ...

    def tell(self, order: Mapping[str, object]) -> None: ...

    def hang_up(self) -> None: ...

    def end(self, patience_s: float | None = ...) -> None: ...


def take_orders() -> TextIO:
    """Return the child's end of the pipe from its parent."""
    # On Windows a thread that waits on standard input itself hangs the loading of DLLs.
    orders = os.fdopen(os.dup(0), encoding="utf-8")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    return orders


def as_line(report: Mapping[str, object]) -> str:
    return f"{MARK}{json.dumps(report, default=float)}"


def send(line: str) -> None:
    """Write a line to the parent."""
    try:
        os.write(1, f"{line}\n".encode())
    except OSError:
        # It has died. A `print` in the user's `make_safe` must not fail for that.
        with Path(os.devnull).open("wb") as nowhere:
            for stream in (1, 2):
                os.dup2(nowhere.fileno(), stream)


def say(**report: Unpack[Reports]) -> None:
    send(as_line(report))


@contextmanager
def reporting_errors() -> Iterator[None]:
    """Report an error that labloop explains as a `failure`, and any other as a `crash`."""
    try:
        yield
    except LabloopError as error:
        say(failure={"explanation": str(error), "exit_status": error.exit_status})
    except Exception as error:
        say(crash={"cause": f"{type(error).__name__}: {error}", "trace": traceback.format_exc()})
        sys.exit(1)


class Child:
    """A fresh interpreter, so that a calling script needs no `__main__` guard.

    `show` is given each line that it prints, and `hear` each report. Neither may block.
    """

    def __init__(
        self,
        module: str,
        show: Callable[[str], None],
        hear: Callable[[Mapping[str, object]], None] = lambda report: None,
    ) -> None:
        environment = {
            "OMP_NUM_THREADS": "1",  # The matrices are small, and more threads only contend.
            **os.environ,
            "PYTHONPATH": os.pathsep.join(sys.path),
            "PYTHONIOENCODING": "utf-8",
        }
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-u", "-m", f"{__package__}.{module}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=environment,
            encoding="utf-8",
            errors="replace",
            creationflags=_NO_WINDOW,
            start_new_session=not _NO_WINDOW,
        )
        # The latest report of each kind.
        self.reports: Reports = {}
        self._show, self._hear = show, hear
        self._heard = time.monotonic()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self) -> None:
        assert self._process.stdout
        with self._process.stdout as lines:
            for line in lines:
                printed, _, text = line.rstrip("\n").partition(MARK)
                if printed:
                    self._show(printed)
                if text:
                    with suppress(ValueError):  # A kill cut it off.
                        self._take(json.loads(text))

    def _take(self, report: Reports) -> None:
        self._heard = time.monotonic()
        self.reports.update(report)
        self._hear(report)

    def tell(self, order: Mapping[str, object]) -> None:
        assert self._process.stdin
        self._heard = time.monotonic()
        with suppress(OSError):  # If it has died already, `alive` will say so.
            print(json.dumps(order), file=self._process.stdin, flush=True)

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    @property
    def exit_code(self) -> int | None:
        return self._process.returncode

    @property
    def quiet_seconds(self) -> float:
        return time.monotonic() - self._heard

    def hang_up(self) -> None:
        """Ask it to make the instrument safe and exit."""
        assert self._process.stdin
        with suppress(OSError):
            self._process.stdin.close()

    def end(self, patience_s: float | None = 0.0) -> None:
        """Kill it and all that it started, unless it leaves in time. Its ports are then free."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(patience_s)
        if self.alive:
            descendants = []
            with suppress(psutil.Error):
                descendants = psutil.Process(self._process.pid).children(recursive=True)
            # The parent first, or it could continue when a process that it waits for dies.
            self._process.kill()
            for descendant in descendants:
                with suppress(psutil.Error):
                    descendant.kill()
        self._process.wait()
        self.hang_up()
        # Bounded, since a process that it started may still hold the pipe.
        self._reader.join(2)
