"""Restarts the worker when it fails, publishes the run's events, and receives its commands.

The instrument's safety does not depend on this process. It owns the sockets, so that consoles are
answered while the worker computes or hangs. Commands reach the worker through the journal.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, suppress

import zmq

from labloop.core.errors import InputError, InstrumentError
from labloop.core.results import EventData
from labloop.core.wording import describe_ending
from labloop.instruments.protocol import Rig
from labloop.runtime.journal.reader import Event, JournalError
from labloop.runtime.journal.writer import JournalWriter
from labloop.runtime.messages.control import ACKNOWLEDGEMENTS, ControlServer
from labloop.runtime.messages.events import Publisher
from labloop.runtime.messages.listeners import Listener
from labloop.runtime.messages.live import announce
from labloop.runtime.runs import record_interrupted
from labloop.runtime.states import AT_REST, State, current_state, end, ending, enter
from labloop.runtime.supervisor.child import Outcome, Watched
from labloop.runtime.supervisor.interrupts import (
    deferred_interrupts,
    deferred_session_end,
    stay_awake,
)

MAX_RESTARTS = 20
# A worker that fails this often without measuring anything will not do better.
MAX_FRUITLESS_RESTARTS = 3
TICK_S = 0.05
HEARTBEAT_S = 1.0


def _warning(problem: str) -> str:
    return f"a source may be on or a shutter open, so check the instrument by hand: {problem}"


class Supervisor:
    """Supervises one run until it ends. It takes a new one of the `watchdogs` for each worker.

    The listeners are told of every event after number `since`.
    """

    def __init__(
        self,
        journal: JournalWriter,
        rig: Rig,
        watchdogs: Iterator[Watched],
        listeners: Sequence[Listener],
        since: int,
        accept_devices: bool,
    ) -> None:
        self._journal = journal
        self._rig = rig
        self._watchdogs = watchdogs
        self._listeners = listeners
        self._relayed = since
        self._job = {
            "folder": str(journal.folder),
            "since": since,
            "accept": accept_devices,
            "simulated": rig.truth is not None,
            "silence_limit_s": rig.silence_limit_s,
        }
        self._beat = 0.0
        self._asked_to_end: EventData | None = None
        # Why the last worker may have left the instrument unsafe.
        self._unsafe: str | None = None

    def run(self) -> EventData:
        """Return the data of the run's `ended` event."""
        with ExitStack() as stack:
            stack.enter_context(deferred_interrupts(self._interrupt))
            stack.enter_context(deferred_session_end(self._interrupt))
            context = stack.enter_context(zmq.Context())
            self._publisher = stack.enter_context(closing(Publisher(context)))
            self._control = stack.enter_context(closing(ControlServer(context)))
            sockets = (self._publisher.address, self._control.address)
            self._secret = stack.enter_context(announce(self._journal.folder, *sockets))
            try:
                enter(self._journal, State.STARTING)
                if self._rig.truth is None and not stack.enter_context(stay_awake()):
                    self._journal.incident(
                        "sleep",
                        "labloop cannot keep this PC awake. Turn sleep off in its power settings.",
                    )
                record_interrupted(self._journal, "the run was cut off")
                outcome = self._keep_working()
            except JournalError as error:
                outcome = self._fault(str(error))
            return self._finish(outcome)

    def _fault(self, explanation: str, exit_status: int = InstrumentError.exit_status) -> EventData:
        """Return the ending of a fault. Whatever the fault, it warns of an unsafe instrument."""
        if self._unsafe and self._unsafe not in explanation:
            explanation = f"{explanation.rstrip('.')}. Warning: {_warning(self._unsafe)}"
        return ending(State.FAULT, "fault", explanation, exit_status=exit_status)

    def _keep_working(self) -> EventData | None:
        """Restart workers until the run ends. Return its ending, or None if a worker saved it."""
        restarts = fruitless = 0
        while True:
            measured = self._journal.count()
            outcome = self._work()
            if current_state(self._journal) is State.FINISHED:
                return None
            fruitless = 0 if self._journal.count() > measured else fruitless + 1
            if self._asked_to_end:
                # Whoever stops a run assumes that the instrument is then safe.
                return self._fault(_warning(self._unsafe)) if self._unsafe else self._asked_to_end
            crash, cause = outcome.get("crash", {}), outcome["cause"]
            if failure := outcome.get("failure"):
                return self._fault(**failure) | crash
            if restarts == MAX_RESTARTS or fruitless == MAX_FRUITLESS_RESTARTS:
                explanation = f"the worker failed {restarts + 1} times; the last cause was: {cause}"
                return self._fault(explanation) | crash
            restarts += 1
            with self._journal.transaction():
                message = f"Restarting the worker, which failed: {cause}."
                self._journal.incident("restart", message, trace=crash.get("trace"))
                record_interrupted(self._journal, "the worker failed")
                enter(self._journal, State.STARTING)

    def _work(self) -> Outcome:
        """Follow one worker until it exits, and return the watchdog's outcome."""
        outcome = self._follow(rescue=False)
        if "unsafe" not in outcome:
            rescue = self._follow(rescue=True)
            outcome["unsafe"] = rescue.get("unsafe", rescue.get("cause"))
        self._unsafe = outcome["unsafe"]
        if outcome.get("dismissed"):
            self._interrupt()
        ending_anyway = self._asked_to_end or current_state(self._journal) is State.FINISHED
        # Otherwise the failure ends the run, and that ending carries the warning.
        if self._unsafe and (ending_anyway or not outcome.get("failure")):
            self._journal.incident("guard", f"Warning: {_warning(self._unsafe)}", "error")
        return outcome

    def _follow(self, rescue: bool) -> Outcome:
        watchdog = next(self._watchdogs)
        try:
            watchdog.tell({**self._job, "rescue": rescue})
            while watchdog.alive:
                if self._asked_to_end:
                    watchdog.hang_up()
                if self._control.socket.poll(round(1000 * TICK_S)):
                    self._control.answer(self._secret, self._obey)
                self._relay()
                self._report(watchdog)
        finally:
            watchdog.hang_up()
            watchdog.end(patience_s=None)  # It sets its own limits.
        died: Outcome = {"cause": f"its watchdog exited with code {watchdog.exit_code}"}
        return watchdog.reports.get("outcome", died)

    def _interrupt(self) -> None:
        self._asked_to_end = self._asked_to_end or ending(
            State.INTERRUPTED, "operator", "the run was interrupted"
        )

    def _obey(self, command: str) -> Event:
        if self._asked_to_end and command != "stop":
            raise InputError("the run is already stopping")
        if command == "stop":
            # Before the journal, since even a full disk must not keep a run from stopping.
            self._asked_to_end = ending(State.FINISHED, "operator", "the operator stopped the run")
        return self._journal.append("command", ACKNOWLEDGEMENTS[command], {"command": command})

    def _finish(self, outcome: EventData | None) -> EventData:
        if outcome is None:
            self._relay()
            ended = self._journal.last("ended")
            assert ended
            return ended.data
        journalled = False
        # A full disk may have kept even the start from being journalled.
        if current_state(self._journal) not in AT_REST:
            with suppress(JournalError):
                with self._journal.transaction():
                    record_interrupted(self._journal, str(outcome["stop_reason"]))
                    end(self._journal, outcome)
                journalled = True
        self._relay()
        if not journalled:  # The alert must go out even so.
            message = describe_ending(outcome)
            self._tell(Event(None, time.time(), "ended", "error", message, outcome))
        return outcome

    def _relay(self) -> None:
        for event in self._journal.events(after=self._relayed):
            self._relayed += 1
            self._tell(event)

    def _tell(self, event: Event) -> None:
        self._publisher.publish(event)
        for listener in self._listeners:
            listener(event)

    def _report(self, watchdog: Watched) -> None:
        """Publish what the journal does not save: the latest progress, and a heartbeat."""
        if progress := watchdog.reports.pop("progress", None):
            self._publisher.publish(Event(None, time.time(), "progress", data=progress))
        if time.monotonic() - self._beat >= HEARTBEAT_S:
            self._beat = time.monotonic()
            data: EventData = {"last_seq": self._relayed, "quiet_seconds": watchdog.quiet_seconds}
            self._publisher.publish(Event(None, time.time(), "heartbeat", data=data))
