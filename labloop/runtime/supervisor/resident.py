"""A run inside the calling process, for a study with objects that no other process can have.

The calling thread does the worker's job, since many drivers work only in the thread that opened
them. The supervisor runs in a second thread, and a third does the watchdog's job.
"""

import gc
import threading
import time
import traceback
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import SimpleQueue
from typing import Unpack, cast

from labloop.core.errors import InstrumentError, LabloopError
from labloop.core.results import EventData
from labloop.core.user_code import describe
from labloop.runtime.locks import own_journal
from labloop.runtime.supervisor.child import Job, Outcome, Reports
from labloop.runtime.supervisor.interrupts import deferred_interrupts, overheard_interrupts
from labloop.runtime.supervisor.stopping import Stopper, signal_main_thread
from labloop.runtime.supervisor.watchdog import GRACE_S, NO_ANSWER, RESCUE_S, TICK_S
from labloop.runtime.supervisor.worker import PatientWriter, measure
from labloop.study.study import Study


class Resident:
    """The supervisor's `Watched`. There is no restart, since the objects would be the same."""

    exit_code = None

    def __init__(self, study: Study, seed: int) -> None:
        self.reports: Reports = {}
        self._study, self._seed = study, seed
        self._jobs: SimpleQueue[Job | None] = SimpleQueue()
        self._left, self._over = threading.Event(), threading.Event()
        self._heard = time.monotonic()
        self._unsafe: str | None = None
        # Only the main thread can be sent a signal.
        in_main = threading.current_thread() is threading.main_thread()
        self._stopper = Stopper(self._hear, signal_main_thread if in_main else lambda: None)

    def tell(self, order: Mapping[str, object]) -> None:
        self._jobs.put(cast(Job, order))

    @property
    def alive(self) -> bool:
        return not self._over.is_set()

    @property
    def quiet_seconds(self) -> float:
        return time.monotonic() - self._heard

    def hang_up(self) -> None:
        self._stopper.ask()

    def end(self, patience_s: float | None = None) -> None:
        self._over.wait(patience_s)

    def serve(self, supervise: Callable[[], EventData]) -> EventData:
        """Run `supervise` in a thread, do the worker's job here, and return the run's ending."""
        with (
            deferred_interrupts(self._on_signal),
            overheard_interrupts(self._dismiss),
            ThreadPoolExecutor(1) as background,
        ):
            ending = background.submit(supervise)
            ending.add_done_callback(lambda _: self._jobs.put(None))
            try:
                if job := self._jobs.get():
                    threading.Thread(target=self._watch, args=(job,), daemon=True).start()
                    self._work(job)
            finally:
                self._stopper.retire()
                self._left.set()
            return ending.result()

    def _hear(self, **report: Unpack[Reports]) -> None:
        self._heard = time.monotonic()
        self.reports.update(report)

    def _dismiss(self) -> None:
        if not self._stopper.interrupting:  # Otherwise the signal may be the stopper's own.
            self.reports["dismissed"] = True
            self._stopper.ask()

    def _on_signal(self) -> None:
        self._dismiss()
        if self._stopper.interrupting and self.reports.get("ready"):
            self._stopper.interrupt_if_asked()

    def _work(self, job: Job) -> None:
        folder, reports = Path(job["folder"]), self.reports
        gc.freeze()  # Each cycle's collection then skips all that the caller holds.
        try:
            try:
                with own_journal(folder), PatientWriter(folder) as journal:
                    reports["ready"] = True  # To be interrupted.
                    measure(journal, self._study, job, self._stopper)
            finally:
                reports["ready"] = False
        except KeyboardInterrupt:  # The instrument's own code may raise it too.
            reports["dismissed"] = "failure" not in reports
        except BaseException as error:
            explained = isinstance(error, LabloopError)
            self._fail(
                str(error) if explained else describe(error),
                getattr(error, "exit_status", LabloopError.exit_status),
            )
            reports["crash"] = {"trace": "".join(traceback.format_exception(error))}
        gc.unfreeze()
        if "driving" in reports and not reports.get("closed"):
            self._rescue()

    def _fail(self, explanation: str, exit_status: int) -> None:
        self.reports.setdefault("failure", {"explanation": explanation, "exit_status": exit_status})

    def _rescue(self) -> None:
        rig = self._study.rig
        try:
            if "opened" in self.reports:
                self._stopper.make_safe()
            else:
                with rig.serve(self._seed) as addresses, rig.open(addresses, self._seed):
                    pass
            self._unsafe = None
        except BaseException as error:
            self._unsafe = str(error) or type(error).__name__

    def _watch(self, job: Job) -> None:
        """Report the outcome once the calling thread has finished, or is stuck in a driver."""
        reports, limit_s = self.reports, job["silence_limit_s"]
        while not self._left.wait(TICK_S):
            driving, asked = reports.get("driving"), "asked" in reports
            if driving and not asked and self.quiet_seconds > limit_s:
                self._fail(f"a driver call hung for {limit_s:g} s", InstrumentError.exit_status)
                self._stopper.ask()
            if "stuck" in reports or (driving and asked and self.quiet_seconds > GRACE_S):
                self._stopper.abandoned = True
                self._unsafe = NO_ANSWER
                rescuer = threading.Thread(target=self._rescue, daemon=True)
                rescuer.start()
                rescuer.join(RESCUE_S)
                break
        outcome: Outcome = {
            "failure": reports.get("failure"),
            "crash": reports.get("crash", {}),
            "cause": "it was stopped",
            "dismissed": reports.get("dismissed", False),
            "unsafe": self._unsafe,
        }
        reports["outcome"] = outcome
        self._over.set()
