"""The outline of a histogram's main peak, which tells an instrument response from a decay."""

from dataclasses import dataclass

import numpy as np

from labloop.core.measurement import FloatArray

_FOOT = 0.1
# docs/figures.md gives the ratios of fall to rise that measured curves have.
_MAX_FALL_OVER_RISE = 3.0


@dataclass(frozen=True)
class Outline:
    """The peak's bin, and the nearest bins on each side that are below a tenth of its height."""

    start: int
    peak: int
    stop: int

    @property
    def is_pulse(self) -> bool:
        """Whether it falls about as fast as it rises, as scattered light does."""
        return self.stop - self.peak <= _MAX_FALL_OVER_RISE * (self.peak - self.start)


def outline(counts: FloatArray) -> Outline:
    peak, floor = int(counts.argmax()), np.quantile(counts, _FOOT)
    low = np.flatnonzero(counts <= floor + _FOOT * (counts[peak] - floor))
    start, stop = low[low < peak].max(initial=-1), low[low > peak].min(initial=counts.size)
    return Outline(int(start), peak, int(stop))


def baseline(counts: FloatArray) -> float:
    """Return the mean level well before the pulse, or 0 if none is recorded."""
    pulse = outline(counts)
    stop = max(0, 2 * pulse.start - pulse.peak - 1)
    before = counts[stop // 2 : stop]  # A record often begins with dead bins.
    return float(before.mean()) if before.size else 0.0
