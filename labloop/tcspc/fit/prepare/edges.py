"""Where a histogram rises, how often it does, and where its usable range ends."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import maximum_filter1d, uniform_filter1d

from labloop.core.measurement import FloatArray
from labloop.tcspc.readers.pulses import baseline

# Converters roll off over a few channels at each end, and their spikes lie within this share.
_MARGIN, _END_ZONE = 0.01, 0.05
# A step is no chance beyond this many sds, and no ripple beyond this share of the level.
_SIGNIFICANT, _RIPPLE = 5.0, 0.1
# Beyond the converter's range, stray counts stay under this share of the level within it.
_DEAD = 0.2
# A rise is read off a curve whose height is this many times its noise.
_CLEAR = 10.0
_STRETCHES = (2, 8, 32, 128)


@dataclass(frozen=True)
class Rise:
    """Where the counts pass a tenth and a half of their height, and their peak, in bins.

    `blur` is the number of bins that were averaged to see them through the noise.
    """

    foot: float
    half: float
    peak: int
    blur: int = 1

    @property
    def width(self) -> float:
        """About the pulse's sd, and at least one bin."""
        return max(self.half - self.foot, 1.0)

    def moved(self, bins: float) -> "Rise":
        return Rise(self.foot + bins, self.half + bins, self.peak + round(bins), self.blur)


def filled(counts: FloatArray) -> slice:
    """Return the range from the first count to the last."""
    nonzero = np.flatnonzero(counts)
    return slice(int(nonzero[0]), int(nonzero[-1]) + 1) if nonzero.size else slice(0, 1)


def find_rise(counts: FloatArray) -> Rise:
    """Return the rise to the highest peak, which a spike at either end of the range is not."""
    span = filled(counts)
    counts = _without_opening_spike(counts, span)
    usual = np.quantile(counts[span.start : (span.start + span.stop + 1) // 2], 0.1)
    level = uniform_filter1d(counts[: span.stop], 16)
    last = np.flatnonzero(level >= _DEAD * min(usual, level.max()))[-1]
    end = max(last + 1 - int(_END_ZONE / 2 * (last - span.start)), span.start + 1)
    raw, blur = counts, 1
    # Only counts have a known noise. An IRF may be normalised.
    while blur < len(raw) / 32 and np.all(raw == np.round(raw)):
        height = counts[:end].max()
        if (height - usual) * blur > _CLEAR * np.sqrt(height * blur):
            break
        blur = 2 * blur + 1
        counts = uniform_filter1d(raw, blur)
    peak = int(counts[:end].argmax())

    def crossing(share: float, floor: float) -> float:
        level = floor + share * (counts[peak] - floor)
        below = np.flatnonzero(counts[:peak] < level)
        if not below.size:
            return 0.0
        low, high = counts[below[-1] : below[-1] + 2]
        return float(below[-1] + 0.5 + (level - low) / (high - low))

    # Earlier pulses can leave a high floor, so it is read just before the rise.
    floor = float(np.quantile(counts[span], 0.1))
    half = crossing(0.5, floor)
    reach = 12 * (half - crossing(0.3, floor) + 1)
    before = counts[max(int(half - reach), span.start) : int(half)]
    floor = float(np.quantile(before, 0.25)) if before.size > 4 else 0.0
    return Rise(crossing(0.1, floor), crossing(0.5, floor), peak, blur)


def _without_opening_spike(counts: FloatArray, span: slice) -> FloatArray:
    """Level a highest peak that opens the range, if a pulse with far more light comes after it."""
    peak, zone = int(counts.argmax()), span.start + int(_END_ZONE / 2 * (span.stop - span.start))
    if peak >= zone:
        return counts
    later = zone + int(counts[zone : span.stop - (zone - span.start)].argmax())
    trough = peak + int(counts[peak : later + 1].argmin())
    above = counts - np.median(counts[span])
    is_pulse = counts[later] - 2 * counts[trough] > _SIGNIFICANT * np.sqrt(abs(counts[later]))
    if not is_pulse or above[trough : span.stop].sum() < 2 * above[span.start : trough].sum():
        return counts
    levelled = counts.copy()
    levelled[span.start : trough] = np.round(np.median(counts[span.start : later]))
    return levelled


def stands_out(counts: FloatArray, rise: Rise, live: slice) -> bool:
    """Whether the counts after the rise are more than a steady light would give."""
    level, start = counts[live].mean(), max(int(rise.foot), 0)
    after = np.cumsum(counts[start : live.stop] - level)
    noise = np.sqrt(level * np.arange(1, len(after) + 1) + 1)
    return bool((after > _SIGNIFICANT * noise).any())


def find_pulses(counts: FloatArray, rise: Rise) -> FloatArray:
    """Return the position of each rise that is like the highest, in bins."""
    span, w = filled(counts), int(np.ceil(3 * rise.width))
    total = np.append(0, np.cumsum(counts))
    at = np.arange(span.start + w, span.stop - 3 * w)
    if not at.size:
        return np.array([rise.half])
    after, before = total[at + w] - total[at], total[at] - total[at - w]
    step, area = after - before, total[at + 3 * w] - total[at]
    main = np.abs(at - rise.half) <= w
    if not main.any():
        return np.array([rise.half])
    best = np.flatnonzero(main)[step[main].argmax()]
    is_top = step + 1e-9 * at == maximum_filter1d(step + 1e-9 * at, 8 * w + 1)
    alike = (np.abs(step / step[best] - 1) < 0.3) & (np.abs(area / area[best] - 1) < 0.3)
    found = np.flatnonzero(is_top & alike & (step > 2 * _SIGNIFICANT * np.sqrt(np.abs(after))))
    if found.size < 2:
        return np.array([rise.half])
    near = np.clip(found[:, None] + np.arange(-w, w + 1), 0, at.size - 1)
    weights = np.maximum(step[near] - step[found, None] / 2, 0)
    centres = (at[near] * weights).sum(axis=1) / weights.sum(axis=1)
    return centres - centres[np.abs(centres - rise.half).argmin()] + rise.half


def live_range(counts: FloatArray, first: Rise, last_peak: int, irf_stop: int = 0) -> slice:
    """Return the range without its dead ends, their stray counts and their spikes.

    For an IRF, `irf_stop` is where its decay ends. An IRF falls steeply to its floor, which may be
    zero, so neither that fall nor its last count marks the end of the converter's range.
    """
    span, floor = filled(counts), baseline(counts) if irf_stop else np.inf
    span = slice(span.start, max(span.stop, irf_stop))
    onset, calm = max(int(first.foot - 3 * first.width), 0), int(last_peak + 10 * first.width)
    size = span.stop - span.start
    start = min(span.start, onset)
    if onset > span.start:
        start = onset - _sound_length(counts[span.start : onset][::-1], size, floor)
    stop = span.stop
    if calm < stop:
        stop = calm + _sound_length(counts[calm:stop], size, floor)
    margin = int(_MARGIN * (stop - start))
    return slice(max(min(start + margin, onset), span.start), stop - margin)


def _sound_length(counts: FloatArray, size: int, floor: float) -> int:
    """Return how far counts that lead away from the pulse carry on smoothly."""
    total = np.append(0, np.cumsum(np.abs(counts)))
    cliffs = [(0.0, len(counts))]
    for w in _STRETCHES[1:]:
        at, expected, sd = _forecast(total, w, len(counts))
        rest = (total[-1] - total[at]) / (len(counts) - at) * w
        found = total[at + w] - total[at]
        # The fall after a reflection or a spike is no cliff, unless it goes below all before it.
        lowest = np.minimum(np.minimum.accumulate(total[at] - total[at - w]), floor * w)
        is_dead = np.maximum(rest, found) < _DEAD * np.minimum(expected, lowest)
        fall = (expected - found) / sd * is_dead
        if at.size and fall.max() > _SIGNIFICANT:
            cliffs.append((1 / w, int(at[fall.argmax()])))
    end = length = max(cliffs)[1]
    for w in _STRETCHES[:3]:
        at, expected, sd = _forecast(total, w, end)
        gap = np.abs(total[at + w] - total[at] - expected)
        odd = (gap > _SIGNIFICANT * sd + _RIPPLE * expected + 3) & (at > end - _END_ZONE * size)
        length = int(at[odd].min(initial=length))
    return length


def _forecast(total: FloatArray, w: int, end: int) -> tuple[np.ndarray, FloatArray, FloatArray]:
    """Return positions, and the mean and sd of the next w bins' sum if the fall carries on."""
    back = max(w, 8)
    at = np.arange(2 * back, end - w + 1)
    recent = total[at] - total[at - back]
    earlier = total[at - back] - total[at - 2 * back]
    # A fall counts only as far as noise cannot explain it.
    ratio = np.minimum((recent + 2 * np.sqrt(recent + 1)) / (earlier + 1), 1)
    expected = recent * w / back * ratio ** ((back + w) / (2 * back))
    return at, expected, np.sqrt(expected * (1 + w / back) + 1)
