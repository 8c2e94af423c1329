"""The instrument response as a sample: when it is due, and which one a histogram belongs with.

A measured response is journalled as a calibration. Each later histogram carries a copy in its
details, so that it can be analysed alone, whatever is retracted or left out before it.
"""

from dataclasses import replace
from zlib import crc32

from labloop.core.measurement import FloatArray, Measurement, Status
from labloop.instruments.devices import TimeAxis
from labloop.tcspc.facts import IRF
from labloop.tcspc.readers.pulses import outline
from labloop.tcspc.rig.anomalies import Anomaly

# With fewer, the analysis could not tell counts from a response that was scaled to 100.
_LEAST_PEAK = 200


class Responses:
    """Follows a run's measurements. `is_due` says whether the response is unknown or has moved."""

    def __init__(self, is_known: bool) -> None:
        self.is_due = not is_known
        self._latest: dict[str, object] = {}

    def add(self, measurement: Measurement) -> None:
        if measurement.status is Status.CALIBRATION:
            counts = measurement.values.astype("<i8")
            self._latest = {IRF: {"id": crc32(counts.tobytes()), "counts": counts.tolist()}}
            self.is_due = False
        elif measurement.details.get("finding") == "moved_irf":
            self.is_due = True

    def attached_to(self, measurement: Measurement) -> Measurement:
        return replace(measurement, details={**measurement.details, **self._latest})


def flaw_of_response(counts: FloatArray, axis: TimeAxis) -> Anomaly | None:
    """Say why these counts cannot serve as the response, if they cannot."""
    pulse = outline(counts)
    if counts.max() < _LEAST_PEAK:
        problem = f"its peak has under {_LEAST_PEAK} counts; use more scatterer, or more time"
    elif not pulse.is_pulse:
        problem = "it falls far slower than it rises, as a dye's light does; check the cuvette"
    elif pulse.start < 0 or pulse.stop >= min(axis.n_bins, axis.period_ns / axis.bin_width_ns):
        problem = "its pulse does not lie within the time axis; change the delay of the sync"
    else:
        return None
    return Anomaly("device", f"this is no usable instrument response: {problem}")
