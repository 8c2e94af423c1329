"""The state machine: decide, acquire, update, until a rule or a fault ends the run."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from labloop.core.errors import InputError, InstrumentError
from labloop.core.measurement import Measurement
from labloop.core.results import EventData
from labloop.core.shell import command_line
from labloop.core.wording import count, describe_setting
from labloop.instruments.protocol import Collector, Instrument, OperatorNeeded, SampleChanged
from labloop.runtime.exposure import Exposure, Oversight
from labloop.runtime.journal.reader import Event
from labloop.runtime.journal.writer import require_room
from labloop.runtime.runs import Run, record_interrupted, versions
from labloop.runtime.states import State, end, ending, enter


class Machine:
    """Steps an open run with an open instrument.

    It obeys the commands journalled after event `since`, so a pause outlasts a restart.
    `accept_devices` holds for the first start after that event, and for no restart.
    """

    def __init__(
        self,
        run: Run,
        instrument: Instrument,
        oversight: Oversight,
        since: int,
        accept_devices: bool = False,
    ) -> None:
        self._run = run
        self._journal = run.writer
        self._instrument = instrument
        self._oversight = oversight
        self._since = since
        self._accept_devices = accept_devices
        self._scribe = ThreadPoolExecutor(1)

    def run(self) -> None:
        """Go from `starting` to `finished`. A fault leaves as its exception."""
        steps = {
            State.STARTING: self._start,
            State.UPDATING: self._update,
            State.DECIDING: self._decide,
            State.ACQUIRING: self._acquire,
            State.PAUSED: self._pause,
        }
        state = State.STARTING
        with self._scribe:
            while (state := steps[state]()) is not State.FINISHED:
                enter(self._journal, state)

    def _start(self) -> State:
        with self._oversight.driving():
            devices = self._instrument.identify()
        self._compare_devices(devices)
        for measurement in self._run.measurements:
            # An exposure cut off before it had counts does not show which cuvette is in place.
            if measurement.values.size:
                self._instrument.remember(measurement)
        if self._operator_has_answered():
            self._instrument.operator_done()
        header, resumed = self._journal.header, self._journal.last("started") is not None
        verb = "Resumed" if resumed else "Started"
        message = f"{verb} {header.name} with seed {header.seed}, in {self._journal.folder}"
        data: EventData = {"resumed": resumed, "devices": devices, "versions": versions()}
        cautions = list(self._run.study.cautions)
        if old_files := self._ignore_old_files():
            cautions.append(
                f"The watched folder held {count(len(old_files), 'file')} before this run, which "
                "it ignores. To include one, save or copy it again under a new name."
            )
        if isinstance(self._instrument, Collector):
            data["old_files"] = old_files
        self._journal.append("started", message, data)
        for caution in cautions:
            self._journal.append("caution", caution, {}, "warning")
        return State.UPDATING

    def _ignore_old_files(self) -> list[str]:
        """What was saved while a run was stopped is not old, so the first list is kept."""
        if not isinstance(instrument := self._instrument, Collector):
            return []
        if started := self._journal.last("started"):
            files = started.data["old_files"]
        else:
            files = instrument.files_from_before(self._journal.header.created)
        instrument.ignore(files)
        return files

    def _compare_devices(self, devices: dict[str, str]) -> None:
        """Refuse a device that is not the one the run last used, unless the user accepts it."""
        started = self._journal.last("started")
        if started is None or self._run.study.rig.truth is not None:
            return
        known = started.data["devices"]
        changes = "; ".join(
            f"{role} is now {identity!r}, not {known[role]!r}"
            for role, identity in devices.items()
            if known.get(role, identity) != identity
        )
        if not changes:
            return
        if not self._accept_devices or (started.seq or 0) > self._since:
            raise InstrumentError(
                f"{changes}. Connect the device that this run used, "
                "or accept the change by resuming with --accept-devices"
            )
        self._journal.incident("devices", f"Accepted by the operator: {changes}.")

    def _update(self) -> State:
        self._run.update()
        self._oversight.tidy()
        return State.PAUSED if self._held() else State.DECIDING

    def _decide(self) -> State:
        if self._run.decide().kind == "ended":
            return State.FINISHED
        return State.PAUSED if self._held() else State.ACQUIRING

    def _acquire(self) -> State:
        setting = self._run.decide().data["setting"]
        if reason := self._run.study.space.objection(setting):
            raise InputError(f"refusing to measure at {describe_setting(setting)}: {reason}")
        require_room(self._journal.folder)
        if not isinstance(self._instrument, Collector):
            # From here a crash leaves a record that the sample may have been lit.
            self._journal.keep_partial(Measurement(setting, np.empty(0)))
        exposure = Exposure(self._run, self._oversight, self._scribe)
        try:
            try:
                with self._oversight.driving():
                    exposure.finished(self._instrument.acquire(setting, exposure))
            finally:
                exposure.flush()
        except OperatorNeeded as request:
            with self._journal.transaction():
                self._close_exposure("the operator was needed")
                advice = f"then run: {command_line(['labloop', 'resume', self._journal.folder])}"
                self._journal.incident("operator", f"Waiting for you: {request}, {advice}")
            return State.PAUSED
        except SampleChanged as change:
            with self._journal.transaction():
                self._close_exposure("the sample changed")
                end(self._journal, ending(State.FINISHED, "sample_changed", str(change)))
            return State.FINISHED
        return State.UPDATING

    def _pause(self) -> State:
        with self._oversight.driving():
            self._instrument.make_safe()
        while self._held():
            self._oversight.idle()
        if self._operator_has_answered():
            self._instrument.operator_done()
        return State.UPDATING

    def _close_exposure(self, cause: str) -> None:
        partial = self._journal.partial()
        if partial and partial.values.size:
            record_interrupted(self._journal, cause)
        self._journal.drop_partial()

    def _steering(self) -> list[Event]:
        """Return the commands, and the requests to the operator, since the last measurement."""
        command = self._journal.last("command")
        measured = self._journal.last("measurement")
        after = max(self._since, measured.seq or 0 if measured else 0)
        incidents = self._journal.events(after, ["incident"])
        events = [
            e for e in incidents if e.data["kind"] == "operator" and e.data.get("pauses", True)
        ]
        if command and (command.seq or 0) > self._since:
            events.append(command)
        return sorted(events, key=lambda event: event.seq or 0)

    def _held(self) -> bool:
        """Whether the last word was a pause, a stop, or a request to the operator."""
        steering = self._steering()
        return bool(steering) and steering[-1].data.get("command") != "resume"

    def _operator_has_answered(self) -> bool:
        return not self._held() and any(event.kind == "incident" for event in self._steering())
