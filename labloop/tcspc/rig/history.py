"""What a spectrometer remembers of a run: time, light doses, and how each setting first looked."""

import math
from collections import defaultdict
from dataclasses import dataclass

from labloop.core.errors import InstrumentError
from labloop.core.measurement import SAMPLE, Measurement, Setting, Status, channel_of
from labloop.instruments.basic import was_sound
from labloop.instruments.devices import TimeAxis
from labloop.instruments.protocol import SampleChanged
from labloop.tcspc.rig.anomalies import Anomaly, Fingerprint, compare, merge
from labloop.tcspc.rig.axes import axes_of
from labloop.tcspc.rig.guards import Guards
from labloop.tcspc.rig.irf import Responses

# A much brighter setting shows bleaching sooner, which is worth starting the comparison afresh.
_BRIGHTER = 10


@dataclass
class _RecheckPoint:
    """The setting to which a sample returns, and its exposure since the last visit."""

    setting: Setting
    brightness_hz: float
    unchecked_s: float = 0.0


class History:
    def __init__(self, guards: Guards, axis: TimeAxis, knows_response: bool = True) -> None:
        self._guards, self._axis = guards, axis
        self.responses = Responses(knows_response)
        self.seconds = 0.0
        self.n_sound = 0
        self.doses_s: dict[str, float] = defaultdict(float)
        self._first_looks: dict[frozenset, Fingerprint] = {}
        self._recheck_points: dict[tuple, _RecheckPoint] = {}
        self._times_changed: dict[str, int] = defaultdict(int)
        self.suspect_in_a_row = 0

    def fingerprint(self, measurement: Measurement) -> Fingerprint:
        details = measurement.details
        in_period = int(self._axis.period_ns / self._axis.bin_width_ns + 1e-6)
        counts, factor = merge(measurement.values[:in_period])
        facts = (details[key] for key in ("rate_hz", "gate_s", "dark_hz", "transmission"))
        return Fingerprint(counts, factor * self._axis.bin_width_ns, *facts)

    def difference(self, measurement: Measurement) -> Anomaly | None:
        """Compare with the first sound histogram at the same setting, if there is one."""
        before = self._first_looks.get(channel_of(measurement.setting))
        return compare(before, self.fingerprint(measurement), self._guards) if before else None

    def due_recheck(self, setting: Setting, live_s: float) -> Setting | None:
        """Return the setting to revisit after this exposure, since a search may never repeat."""
        point = self._recheck_points.get(_specimen(setting))
        if point is None or channel_of(point.setting) == channel_of(setting):
            return None
        return point.setting if point.unchecked_s + live_s >= self._guards.recheck_s else None

    def add(self, measurement: Measurement) -> None:
        details, setting = measurement.details, measurement.setting
        self.seconds += measurement.seconds
        self.n_sound += was_sound(measurement)
        self.responses.add(measurement)
        if measurement.status is Status.CALIBRATION:  # Earlier looks had another response.
            self.n_sound += 1
            self._first_looks.clear()
            self._recheck_points.clear()
        if "gate_s" not in details:  # Entered by hand, or interrupted before its first slice.
            return
        self.doses_s[sample_of(setting)] += details["live_s"] * details["transmission"]
        point = self._recheck_points.get(_specimen(setting))
        if point:
            point.unchecked_s += details["live_s"]
            if "finding" in details:
                # In doubt, every acquisition is checked until one agrees with the past.
                point.unchecked_s = math.inf
            elif details.get("rechecked") or channel_of(point.setting) == channel_of(setting):
                point.unchecked_s = 0.0
        if measurement.suspect is None:
            self._times_changed[sample_of(setting)] = 0
            fingerprint = self.fingerprint(measurement)
            self._first_looks.setdefault(channel_of(setting), fingerprint)
            brightness_hz = max(fingerprint.signal_hz, fingerprint.error_hz)
            if point is None or brightness_hz > _BRIGHTER * point.brightness_hz:
                self._recheck_points[_specimen(setting)] = _RecheckPoint(setting, brightness_hz)

    def refuse_beyond_limits(self, setting: Setting, exposure_s: float) -> None:
        if self.seconds + exposure_s > 3600 * self._guards.max_hours:
            raise InstrumentError(
                f"the limit of {self._guards.max_hours:g} hours (guards.max_hours) is reached"
            )
        self.refuse_beyond_dose(setting, 0.0)

    def refuse_beyond_dose(self, setting: Setting, dose_s: float) -> None:
        limit_s = self._guards.max_dose_s
        if limit_s is not None and self.doses_s[sample_of(setting)] + dose_s > limit_s:
            raise InstrumentError(
                f"this exposure would take the sample past its light dose of {limit_s:g} s "
                "(guards.max_dose_s)"
            )

    def strike(self, setting: Setting, anomaly: Anomaly | None) -> None:
        """Count an anomaly, and end the run once it cannot be a passing glitch."""
        self.suspect_in_a_row = self.suspect_in_a_row + 1 if anomaly else 0
        if anomaly is None:
            return
        if anomaly.kind == "changed":
            self._times_changed[sample_of(setting)] += 1
            if self._times_changed[sample_of(setting)] >= 2:
                raise SampleChanged(anomaly.message)
        if self.suspect_in_a_row >= self._guards.max_suspect:
            raise InstrumentError(
                f"{self.suspect_in_a_row} acquisitions in a row were suspect; {anomaly.message}"
            )


def sample_of(setting: Setting) -> str:
    return str(setting.get(SAMPLE, ""))


def _specimen(setting: Setting) -> tuple:
    return tuple(setting[axis.name] for axis in axes_of(setting) if axis.alters_sample)
