"""Journals what an instrument tells of one acquisition, without holding up the light."""

from collections.abc import Callable
from concurrent.futures import Executor, Future, wait
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Protocol

from labloop.campaign.looks import Looks
from labloop.core.measurement import Measurement, Setting
from labloop.runtime.runs import Run

# How long making safe waits for a finished reading to reach the disk.
SAVE_S = 0.5


class Oversight(Protocol):
    """The machine's line to whoever watches over it. Each call may raise KeyboardInterrupt."""

    def driving(self) -> AbstractContextManager[None]:
        """Mark calls to a driver, during which silence means a hang."""

    def computing(self) -> AbstractContextManager[None]:
        """Mark a computation within such a call, which is no hang however long it takes."""

    def progress(self, fraction: float, rate_hz: float | None) -> None: ...

    def finish(self) -> bool:
        """Let the rest of this step run undisturbed. Return whether it has been so until now."""

    def idle(self) -> None:
        """Wait a moment."""

    def tidy(self) -> None:
        """Free what the last cycle left behind."""


class Exposure:
    """The instrument's `Observer` and `Assessor`. `scribe` has one thread, which writes in order.

    Nothing else may use the journal until `flush` has returned, or `scribe` has shut down.
    """

    def __init__(self, run: Run, oversight: Oversight, scribe: Executor) -> None:
        self._run, self._oversight, self._scribe = run, oversight, scribe
        self._writes: list[Future[object]] = []
        self._partial: Future[object] | None = None
        self._finished = False
        self._looks = Looks(run.campaign.state())

    def progress(self, fraction: float, rate_hz: float | None) -> None:
        self._oversight.progress(fraction, rate_hz)
        self._raise_failure()

    def incident(self, kind: str, message: str) -> None:
        if kind == "operator":
            self._write(lambda: self._run.writer.incident(kind, message, "info", pauses=False))
        else:
            self._write(lambda: self._run.writer.incident(kind, message))

    def keep(self, partial: Measurement) -> None:
        if self._finished:
            return
        superseded, copy = self._partial, _copied(partial)
        self._partial = self._write(lambda: self._run.writer.keep_partial(copy))
        if superseded:
            superseded.cancel()
        self._raise_failure()

    def looks_s(self, setting: Setting) -> list[float]:
        return self._looks.looks_s(setting)

    def has_enough(self, partial: Measurement) -> bool:
        with self._oversight.computing():
            return self._looks.has_enough(partial)

    def finished(self, measurement: Measurement) -> None:
        if self._finished:
            return
        copy = _copied(measurement)
        if not self._oversight.finish():
            copy = copy.interrupted("it was stopped before its end")
        self._finished = True
        wait([self._write(lambda: self._record(copy))], SAVE_S)

    def flush(self) -> None:
        """Wait until all is journalled, and raise the error of any write that failed."""
        wait(self._writes)
        self._raise_failure()

    def _record(self, measurement: Measurement) -> None:
        try:
            suspect = measurement.suspect or self._run.campaign.objection(measurement)
        except Exception:
            self._run.writer.keep_partial(measurement)
            raise
        self._run.record(replace(measurement, suspect=suspect))

    def _write(self, write: Callable[[], object]) -> Future[object]:
        self._writes.append(future := self._scribe.submit(write))
        return future

    def _raise_failure(self) -> None:
        while self._writes and self._writes[0].done():
            if not (write := self._writes.pop(0)).cancelled():
                write.result()


def _copied(measurement: Measurement) -> Measurement:
    # The instrument may go on adding to its own.
    return replace(measurement, values=measurement.values.copy(), details=dict(measurement.details))
