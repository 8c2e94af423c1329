"""The process that drives the instrument and computes."""

import gc
import json
import os
import signal
import sqlite3
import threading
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TextIO

from labloop.core.user_code import hasten_exit
from labloop.runtime.journal.writer import JournalWriter
from labloop.runtime.locks import own_journal
from labloop.runtime.machine import Machine
from labloop.runtime.runs import Run, stored_study
from labloop.runtime.supervisor.child import Job, reporting_errors, say, take_orders
from labloop.runtime.supervisor.interrupts import deferred_session_end
from labloop.runtime.supervisor.stopping import Stopper, signal_main_thread
from labloop.study.study import Study

# A worker whose watchdog has died ends itself, in time for `resume` to get the journal's lock.
LEAVE_S = 20.0
_FOR_EVER_MS = 2**31 - 1


class PatientWriter(JournalWriter):
    """Waits without limit for a supervisor that froze while writing. The light is off meanwhile."""

    def _open(self, stack: ExitStack) -> sqlite3.Connection:
        connection = super()._open(stack)
        connection.execute(f"PRAGMA busy_timeout = {_FOR_EVER_MS}")
        return connection


def measure(journal: JournalWriter, study: Study, job: Job, stopper: Stopper) -> None:
    """Open the instrument, and step the run until it ends or is stopped."""
    seed = journal.header.seed
    with ExitStack() as rig:
        stopper.say(driving=True)
        # Served here, so that a simulated instrument, like a real one, needs no supervisor.
        addresses = rig.enter_context(study.rig.serve(seed))
        instrument = rig.enter_context(study.rig.open(addresses, seed))
        stopper.make_safe = instrument.make_safe
        stopper.say(opened=True)
        try:
            Machine(Run(journal, study), instrument, stopper, job["since"], job["accept"]).run()
        finally:
            stopper.close()
            rig.close()
            stopper.say(closed=stopper.safe)


def _stopper(orders: TextIO) -> Stopper:
    """Return a stopper that reacts to signals, and to the closing of the watchdog's pipe."""

    def interrupt() -> None:
        threading.Timer(LEAVE_S, os._exit, [1]).start()  # A daemon, as its caller is.
        signal_main_thread()

    stopper = Stopper(say, interrupt)

    def on_interrupt(number: int, frame: object) -> None:
        stopper.ask()
        stopper.interrupt_if_asked()

    def listen() -> None:
        orders.read()
        stopper.ask()

    signal.signal(signal.SIGINT, on_interrupt)
    signal.signal(signal.SIGTERM, lambda number, frame: stopper.ask())
    threading.Thread(target=listen, daemon=True).start()
    return stopper


def main() -> None:
    orders = take_orders()
    if not (line := orders.readline()):
        return
    job = json.loads(line)
    folder = Path(job["folder"])
    with suppress(KeyboardInterrupt), reporting_errors():
        stopper = _stopper(orders)

        def dismiss() -> None:
            say(dismissed=True)
            stopper.ask()

        with (
            deferred_session_end(dismiss, last=True),
            own_journal(folder),
            PatientWriter(folder) as journal,
            # The supervisor has refused any code that is not trusted.
            stored_study(journal, trusted=True) as study,
        ):
            gc.freeze()  # Collections then skip all that was imported.
            measure(journal, study, job, stopper)


if __name__ == "__main__":
    main()
    hasten_exit()
