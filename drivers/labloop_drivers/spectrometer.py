"""A TCSPC spectrometer that is made of separate devices.

For each measurement it moves the devices, measures the dark rate, and chooses a filter by short
test exposures (probes). It then exposes in parts (slices), and checks and saves each part.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from operator import methodcaller

import numpy as np

from labloop.core.errors import InputError, InstrumentError
from labloop.core.measurement import EXPOSURE, PLANNED, SAMPLE, Measurement, Setting, Status
from labloop.core.space import Constraint
from labloop.instruments.clock import Clock, SystemClock
from labloop.instruments.devices import Device, Recording, TimeAxis
from labloop.instruments.protocol import Assessor, Observer, hand_over
from labloop.tcspc.facts import EMISSION, EXCITATION, PhotonCounter
from labloop.tcspc.rig.anomalies import PROBE_S, Anomaly, compare, rate_error_hz, shows_no_light
from labloop.tcspc.rig.axes import Drive, targets
from labloop.tcspc.rig.counter import Irf
from labloop.tcspc.rig.guards import Guards
from labloop.tcspc.rig.history import History, sample_of
from labloop.tcspc.rig.irf import flaw_of_response
from labloop.tcspc.rig.simulation import Stage
from labloop.tcspc.rig.timing import Timing
from labloop_drivers.attenuation import PROBE_SIGMAS, Attenuation, density_of
from labloop_drivers.by_hand import DENSITY, SHUTTER, Operator
from labloop_drivers.light_path import LightPath, Tripped
from labloop_drivers.roles import WHEEL

_SYNC_TOLERANCE = 0.05
# One pulse in the shortest gate of any card's rate meter, which matters for a slow source.
_SYNC_STEP_HZ = 20.0
_RECHECK_S = 2.0
_WAIT_S = 5.0
_SETTLE_LIMIT_S = 3600.0


@dataclass(frozen=True, eq=False)
class Setup:
    """What a spectrometer knows beyond its devices.

    Attributes
    ----------
    positions
        Each sample's position in the changer.
    should_glow
        Whether the spectra predict light at a setting, so that no light there is a fault.
    on_request
        What the operator is asked to change.
    slots_nm
        The `emission_nm` of the filter in each slot of the wheel, or None for an open one.
    """

    axis: TimeAxis
    counter: PhotonCounter
    trip_hz: float
    bin_depth: int
    guards: Guards
    timing: Timing
    constraints: tuple[Constraint, ...]
    positions: Mapping[str, int]
    should_glow: Callable[[Setting], bool]
    on_request: tuple[str, ...]
    slots_nm: tuple[float | None, ...]
    irf: Irf

    def changes_by_hand(self, before: Setting, after: Setting) -> list[str]:
        return [name for name in self.on_request if before.get(name) != after.get(name)]


class Spectrometer:
    """A shutter is open only inside `acquire`, and never while anything moves."""

    def __init__(
        self, devices: Mapping[str, Device], setup: Setup, stage: Stage | None = None
    ) -> None:
        self._setup, self._guards, self._stage = setup, setup.guards, stage
        self._clock: Clock = stage or SystemClock()
        self._repetition_hz = 1e9 / setup.axis.period_ns
        self._darkest = min(setup.counter.transmissions)
        slot = setup.counter.transmissions.index(self._darkest) + 1
        self._light = LightPath(devices, self._clock, setup.guards, setup.trip_hz, slot)
        self._devices = self._light.devices
        self._roles = list(devices)
        self._history = History(setup.guards, setup.axis, bool(setup.irf.file))
        self._previous: Setting | None = None
        self._operator = Operator(setup.on_request, setup.counter.passbands_nm, bool(stage))
        crowded_limit_hz = setup.guards.max_rate_fraction * self._repetition_hz
        self._attenuation = Attenuation(
            setup.counter, crowded_limit_hz, self._light, self._operator, stage
        )

    def connect(self) -> None:
        """Close the shutter, then reach every other device. The error names all that fail."""
        failures = []
        try:
            self.make_safe()
        except InstrumentError as error:
            failures.append(str(error))
        failures += self._devices.connect(
            [role for role in self._roles if role != self._light.gate]
        )
        if failures:
            raise InstrumentError("\n".join(failures))

    def close(self) -> None:
        self._devices.close()

    def identify(self) -> dict[str, str]:
        return dict(self._devices.identities)

    def make_safe(self) -> None:
        self._light.make_safe()

    def remember(self, measurement: Measurement) -> None:
        self._history.add(measurement)
        self._attenuation.start_afresh()
        # An acquisition that was cut short before its first slice says nothing of the rig.
        if "live_s" in measurement.details:
            self._previous = measurement.setting
            self._operator.measured_at(measurement.setting)

    def operator_done(self) -> None:
        self._operator.done()

    def acquire(self, setting: Setting, observer: Observer) -> Measurement:
        for constraint in self._setup.constraints:
            if not constraint.allows(setting):
                raise InputError(
                    f"the instrument does not allow {dict(setting)}: {constraint.rule}"
                )
        history = self._history
        if self._setup.irf.sample and history.responses.is_due:
            # The IRF is measured first. The run then asks for its own setting again.
            setting = self._scatter_setting(setting)
        history.refuse_beyond_limits(setting, self._setup.timing.exposure(setting))
        if self._stage:
            take = history.n_sound, history.suspect_in_a_row
            self._stage.cue(take, history.seconds, history.doses_s)
        self._devices.begin(observer)
        try:
            measurement, anomaly = self._measure(setting, observer)
        finally:
            self.make_safe()
        self.remember(measurement)
        if anomaly:
            observer.incident("guard", anomaly.message)
            if anomaly.kind == "count_rate":
                self._operator.forget(SHUTTER, DENSITY)
        history.strike(setting, anomaly)
        return measurement

    def _scatter_setting(self, setting: Setting) -> Setting:
        irf = self._setup.irf
        unshifted = {EMISSION: setting[EXCITATION]} if EMISSION in setting else {}
        return {**setting, **unshifted, SAMPLE: str(irf.sample), EXPOSURE: irf.exposure_s}

    def _measure(self, setting: Setting, observer: Observer) -> tuple[Measurement, Anomaly | None]:
        started, timing = self._clock.now(), self._setup.timing
        is_scatter = sample_of(setting) == self._setup.irf.sample

        def keep(partial: Measurement) -> None:
            observer.keep(replace(partial, seconds=self._clock.now() - started))

        self._light.confirm_closed()
        self._set_by_hand(setting)
        self._select_sample(setting)
        self._settle(setting)
        assessor = observer if isinstance(observer, Assessor) and not is_scatter else None
        measurement, anomaly = self._expose(setting, timing.exposure(setting), keep, assessor)
        planned_s = timing.seconds(self._previous, measurement.setting)
        if not is_scatter:
            measurement = self._history.responses.attached_to(measurement)
        elif anomaly := anomaly or flaw_of_response(measurement.values, self._setup.axis):
            anomaly = replace(anomaly, message=f"on {setting[SAMPLE]!r}, {anomaly.message}")
        else:
            measurement = replace(measurement, status=Status.CALIBRATION)
        details = dict(measurement.details)
        if self._operator.met:
            details["requests"] = self._operator.met
        try:
            revisited = self._history.due_recheck(setting, details["live_s"])
            by_hand = self._attenuation.is_by_hand or self._operator.changes(revisited or {})
            if revisited and not (anomaly or by_hand):
                recheck, anomaly = self._expose(revisited, _RECHECK_S, lambda partial: None)
                details["rechecked"] = {
                    "setting": dict(revisited),
                    "counts": recheck.values.tolist(),
                }
                planned_s += _RECHECK_S + timing.probing_s
        finally:  # Save the complete histogram, even if the recheck or the shutter fails.
            if anomaly:
                details["finding"] = anomaly.kind
            seconds, suspect = self._clock.now() - started, anomaly.message if anomaly else None
            if self._stage:  # Simulated devices are never slower than the cost model allows.
                seconds = max(seconds, planned_s)
            measurement = replace(measurement, seconds=seconds, details=details, suspect=suspect)
            if is_scatter and anomaly:  # The requested setting has not been tried.
                measurement = measurement.interrupted("the IRF was not measured")
            hand_over(measurement, observer)
        self._light.set_open(False)
        observer.progress(1.0, details["rate_hz"])
        if self._stage:
            self._stage.sleep(max(started + planned_s - self._clock.now(), 0.0))
        return measurement, anomaly

    def _set_by_hand(self, setting: Setting) -> None:
        """Ask the operator for what no device sets. Any change starts at the darkest filter."""
        wanted, operator = {**setting, SHUTTER: "open"}, self._operator
        if operator.changes(setting) or DENSITY not in operator.in_place:
            wanted[DENSITY] = density_of(self._darkest)
        operator.require(wanted)
        if stage := self._stage:
            if sample_of(setting) and "changer" not in self._devices:
                stage.insert(sample_of(setting))
            for role, value in (*targets(setting, "move"), *targets(setting, "settle")):
                if self._device_for(role) not in self._devices:
                    stage.adjust(role, value)

    def _device_for(self, role: str) -> str:
        return WHEEL if role == "emission" and self._setup.slots_nm else role

    def _targets(self, setting: Setting, drive: Drive) -> Iterator[tuple[str, float]]:
        slots_nm = self._setup.slots_nm
        for role, value in targets(setting, drive):
            if (device := self._device_for(role)) == WHEEL and device in self._devices:
                is_scatter = sample_of(setting) == self._setup.irf.sample
                yield device, slots_nm.index(None if is_scatter else value) + 1
            elif device in self._devices:
                yield device, value

    def _select_sample(self, setting: Setting) -> None:
        if (sample := sample_of(setting)) and "changer" in self._devices:
            self._light.move("changer", self._setup.positions[sample])

    def _settle(self, setting: Setting) -> None:
        for role, value in self._targets(setting, "settle"):
            deadline = self._clock.now() + _SETTLE_LIMIT_S
            while not self._devices.call(role, methodcaller("settled_at", value)):
                if self._clock.now() > deadline:
                    raise InstrumentError(f"{role}: it did not settle at {value:g} within an hour")
                self._wait()

    def _wait(self) -> None:
        self._devices.observer.progress(0.0, None)
        self._clock.sleep(_WAIT_S)

    def _expose(
        self,
        setting: Setting,
        exposure_s: float,
        keep: Callable[[Measurement], None],
        assessor: Assessor | None = None,
    ) -> tuple[Measurement, Anomaly | None]:
        for role, position in self._targets(setting, "move"):
            self._light.move(role, position)
            self._devices.observer.progress(0.0, None)
        transmission, total, dark_hz = self._darkest, None, 0.0

        def measured(recording: Recording | None) -> Measurement:
            return self._measurement(setting, recording, transmission, dark_hz)

        try:
            dark_hz = self._wait_for_dark()
            transmission, total, anomaly = self._attenuation.choose(dark_hz, self._inspect)
            if anomaly:
                return measured(total), anomaly
            slice_s = self._slice_s(total)
            total = first = None
            self._history.refuse_beyond_dose(setting, exposure_s * transmission)
            looks_s = assessor.looks_s(setting) if assessor else []
            for begin_s, end_s in _slices_s(exposure_s, slice_s, looks_s):
                piece = self._light.record(end_s - begin_s, True, begin_s / exposure_s)
                total = _joined(total, piece)
                fingerprint = self._history.fingerprint(measured(piece))
                anomaly = self._inspect(piece)
                if first and not anomaly:
                    anomaly = compare(first, fingerprint, self._guards)
                if anomaly:
                    return measured(total), anomaly
                first = first or fingerprint
                keep(measured(total))
                if end_s < exposure_s:
                    self._devices.observer.progress(end_s / exposure_s, piece.rate_hz)
                if assessor and end_s in looks_s:
                    so_far = _ended_early(measured(total), end_s)
                    self._light.set_open(False)  # Nothing watches the rate meanwhile.
                    if assessor.has_enough(self._history.responses.attached_to(so_far)):
                        return so_far, self._judge(so_far)
        except Tripped as trip:
            return measured(total), trip.anomaly
        return measured(total), self._judge(measured(total))

    def _slice_s(self, probe: Recording) -> float:
        """Keep the fullest bin to half its depth, which leaves room for the probe's noise."""
        filling_s = probe.live_s * self._setup.bin_depth / max(probe.counts.max(), 1)
        return min(self._guards.slice_s, max(filling_s / 2, PROBE_S))

    def _wait_for_dark(self) -> float:
        """Return the dark rate, once the sync is there and no light leaks in.

        Without a shutter the dark rate cannot be measured, so it is taken as 0. A rate over the
        safety limit is then raised at once.
        """
        has_shutter = self._light.has_shutter
        deadline, reported = self._clock.now() + self._guards.patience_s, False
        while True:
            try:
                dark = self._light.record(PROBE_S, lit=False)
                anomaly = self._inspect(dark)
                excess_hz = dark.rate_hz - PROBE_SIGMAS * rate_error_hz(dark.rate_hz, dark.gate_s)
                if has_shutter and not anomaly and excess_hz > self._guards.max_dark_hz:
                    message = (
                        f"room light gives {dark.rate_hz:,.0f} counts/s with the shutter closed"
                    )
                    anomaly = Anomaly("room_light", message)
            except Tripped as trip:
                if not has_shutter:
                    raise
                anomaly = trip.anomaly
            if anomaly is None:
                return dark.rate_hz if has_shutter else 0.0
            if self._clock.now() >= deadline:
                raise InstrumentError(
                    f"{anomaly.message}; this lasted longer than instrument.guards.patience_s"
                )
            if not reported:
                self._devices.observer.incident("guard", f"{anomaly.message}; waiting")
                reported = True
            self._wait()

    def _inspect(self, recording: Recording) -> Anomaly | None:
        tolerance_hz = _SYNC_TOLERANCE * self._repetition_hz + _SYNC_STEP_HZ
        if abs(recording.sync_hz - self._repetition_hz) > tolerance_hz:
            return Anomaly(
                "lost_sync",
                f"the sync rate is {recording.sync_hz / 1e6:.3g} MHz, but the study gives "
                f"{self._repetition_hz / 1e6:.3g} MHz",
            )
        if recording.counts.max() >= self._setup.bin_depth:
            return Anomaly(
                "overflow", "a bin's counter overflowed; reduce instrument.guards.slice_s"
            )
        return Anomaly("device", recording.complaint) if recording.complaint else None

    def _judge(self, measurement: Measurement) -> Anomaly | None:
        if anomaly := self._history.difference(measurement):
            return anomaly
        fingerprint = self._history.fingerprint(measurement)
        if not self._light.has_shutter:  # With no dark rate to compare, only the shape can tell.
            fingerprint = replace(fingerprint, dark_hz=fingerprint.rate_hz)
        if shows_no_light(fingerprint) and self._setup.should_glow(measurement.setting):
            return Anomaly(
                "empty", "there are only dark counts: the cuvette is empty or the source is off"
            )
        return None

    def _measurement(
        self, setting: Setting, recording: Recording | None, transmission: float, dark_hz: float
    ) -> Measurement:
        nothing = np.zeros(self._setup.axis.n_bins)
        recording = recording or Recording(nothing, 0.0, 0.0, PROBE_S, 0.0)
        details = {
            "transmission": transmission,
            "live_s": recording.live_s,
            "rate_hz": recording.rate_hz,
            "gate_s": recording.gate_s,
            "dark_hz": dark_hz,
            "sync_hz": recording.sync_hz,
        }
        return Measurement(dict(setting), recording.counts, details=details)


def _slices_s(
    exposure_s: float, longest_s: float, looks_s: Sequence[float]
) -> Iterator[tuple[float, float]]:
    """Yield where each slice begins and ends. There are two at least, so that a change shows."""
    for begin_s, end_s in pairwise([0.0, *looks_s, exposure_s]):
        n_slices = max(math.ceil((end_s - begin_s) / longest_s), 1 if begin_s else 2)
        yield from pairwise(np.linspace(begin_s, end_s, n_slices + 1).tolist())


def _ended_early(measurement: Measurement, exposed_s: float) -> Measurement:
    details = {**measurement.details, PLANNED: measurement.setting[EXPOSURE]}
    return replace(
        measurement, setting={**measurement.setting, EXPOSURE: exposed_s}, details=details
    )


def _joined(total: Recording | None, piece: Recording) -> Recording:
    if total is None:
        return piece
    return Recording(
        total.counts + piece.counts,
        total.live_s + piece.live_s,
        total.detections + piece.detections,
        total.gate_s + piece.gate_s,
        min(total.sync_hz, piece.sync_hz),
    )
