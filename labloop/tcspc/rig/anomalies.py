"""What a record shows to be wrong, alone or beside an earlier one at the same setting.

A test fails only when a change is both larger than its tolerance and `_SIGMAS` standard errors
from zero, so that neither a bright nor a dim healthy rig trips one in a night of tests.
"""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from labloop.core.measurement import FloatArray
from labloop.tcspc.rig.guards import Guards

# The length of the dark record and of each probe.
PROBE_S = 0.1

_SIGMAS = 6.0
_MERGED_BINS = 1024
_LEAST_POOLED = 200
# Filters differ from their nominal density by this much, which limits comparisons across them.
_FILTER_TOLERANCE = 0.4
# Nothing bleaches this much between two looks: the sample is gone, or the light is.
_VANISHED = 0.8

Kind = Literal[
    "count_rate", "lost_sync", "room_light", "overflow", "device", "empty", "moved_irf", "changed"
]


@dataclass(frozen=True)
class Anomaly:
    kind: Kind
    message: str


@dataclass(frozen=True, eq=False)
class Fingerprint:
    """What is kept of a histogram for later comparisons."""

    counts: FloatArray
    bin_width_ns: float
    rate_hz: float
    gate_s: float
    dark_hz: float
    transmission: float

    @property
    def signal_hz(self) -> float:
        return self.rate_hz - self.dark_hz

    @property
    def error_hz(self) -> float:
        return math.hypot(
            rate_error_hz(self.rate_hz, self.gate_s), rate_error_hz(self.dark_hz, PROBE_S)
        )

    def excess_hz(self, bright: NDArray[np.bool_]) -> tuple[float, float]:
        """Return how far the rate in these bins exceeds their even share, and its error."""
        total = self.counts.sum()
        share = self.counts[bright].sum() / total - bright.mean()
        counting_hz = 0.5 * self.rate_hz / math.sqrt(total)  # The largest binomial error.
        meter_hz = share * rate_error_hz(self.rate_hz, self.gate_s)
        return share * self.rate_hz, math.hypot(counting_hz, meter_hz)


def merge(counts: FloatArray, n_bins: int = _MERGED_BINS) -> tuple[FloatArray, int]:
    """Return at most `n_bins` merged bins, and how many raw bins make one."""
    factor = math.ceil(len(counts) / n_bins)
    return counts[: len(counts) // factor * factor].reshape(-1, factor).sum(axis=1), factor


def rate_error_hz(rate_hz: float, gate_s: float) -> float:
    """Return a counted rate's standard error; the extra count keeps it honest near zero."""
    return math.sqrt(rate_hz * gate_s + 1) / gate_s


def shows_no_light(fingerprint: Fingerprint) -> bool:
    """Whether there are enough counts to see a pulse in, and nothing but dark counts."""
    coarse, _ = merge(fingerprint.counts, 16)
    peak_excess = (coarse.max() - coarse.mean()) / math.sqrt(coarse.mean() + 1)
    return bool(
        coarse.sum() >= 100 and peak_excess < 3 and fingerprint.signal_hz < 3 * fingerprint.error_hz
    )


def crowded_share(counts: FloatArray, dead_time_bins: float) -> float:
    """Return the largest share of a decay's photons that comes within one dead time.

    Pairs of photons show it. Two standard errors are taken off, so that a dim probe's chance pair
    keeps no brighter one from being tried. An exponential's peak holds twice the share that a
    photon finds around it on average.
    """
    cells, factor = merge(counts, max(round(len(counts) / max(dead_time_bins, 1)), 1))
    total, pairs = float(cells.sum()), float(cells @ (cells - 1)) / 2
    together = 2 * max(pairs - 2 * math.sqrt(pairs), 0.0) / max(total * (total - 1), 1)
    return float(min(2 * together * dead_time_bins / factor, 1.0))


def compare(before: Fingerprint, now: Fingerprint, guards: Guards) -> Anomaly | None:
    """Say how the later of two looks at one setting differs, if it does."""
    scale = now.transmission / before.transmission
    (earlier_hz, earlier_error_hz), (later_hz, later_error_hz) = _intensities(before, now)
    expected_hz = earlier_hz * scale
    noise_hz = _SIGMAS * math.hypot(earlier_error_hz * scale, later_error_hz)
    tolerance = guards.max_intensity_loss if scale == 1 else _FILTER_TOLERANCE
    lost_hz = expected_hz - later_hz
    if expected_hz > 0 and lost_hz > max(tolerance * expected_hz, noise_hz):
        loss = lost_hz / expected_hz
        if loss > _VANISHED:
            return Anomaly("empty", "the signal has gone: the cuvette is empty or the source off")
        return Anomaly("changed", f"the sample has lost {loss:.0%} of its intensity")
    return compare_shapes(before, now, guards)


def compare_shapes(before: Fingerprint, now: Fingerprint, guards: Guards) -> Anomaly | None:
    shift_ns, lifetime_change, background = _shape_changes(before, now)
    if abs(shift_ns) > guards.max_shift_ns:
        return Anomaly("moved_irf", f"the instrument response has moved by {shift_ns:+.2f} ns")
    if background * now.signal_hz > guards.max_dark_hz:
        return Anomaly("room_light", "the flat background has risen: room light is getting in")
    if abs(lifetime_change) > guards.max_lifetime_change:
        return Anomaly("changed", f"the sample's lifetime has changed by {lifetime_change:+.0%}")
    return None


def _intensities(before: Fingerprint, now: Fingerprint) -> list[tuple[float, float]]:
    """Return a measure of each one's brightness, with its error.

    The brief dark record is too noisy to subtract from a dim signal. The excess of the decay over
    a flat line needs none, and is used where it is the more precise.
    """
    subtracted = [(each.signal_hz, each.error_hz) for each in (before, now)]
    if min(before.counts.sum(), now.counts.sum()) < 100:
        return subtracted
    coarse, factor = merge(before.counts + now.counts, 32)
    bright = np.zeros(len(now.counts), dtype=bool)
    bright[: len(coarse) * factor] = np.repeat(coarse > coarse.mean(), factor)
    excesses = [before.excess_hz(bright), now.excess_hz(bright)]
    return max(subtracted, excesses, key=_precision)


def _precision(intensities: list[tuple[float, float]]) -> float:
    (earlier_hz, earlier_error_hz), (_, later_error_hz) = intensities
    return earlier_hz / max(earlier_error_hz + later_error_hz, 1e-9)


def _shape_changes(before: Fingerprint, now: Fingerprint) -> tuple[float, float, float]:
    """Return the shift, the relative change of lifetime and the added share of flat background.

    Each is zero unless it is significant. Given the pooled counts, the difference of the two
    normalised histograms is binomial in every bin, so the errors hold at any brightness.
    """
    totals = before.counts.sum(), now.counts.sum()
    if min(totals) < 1000:
        return 0.0, 0.0, 0.0
    pooled = (before.counts + now.counts) / sum(totals)
    filled = np.flatnonzero(pooled)
    used = np.zeros(len(pooled), dtype=bool)
    used[filled[0] : filled[-1] + 1] = True
    floor = np.quantile(pooled[used], 0.1)
    decay = np.maximum(pooled - floor, 0)
    time_ns = np.arange(len(pooled)) * now.bin_width_ns
    delay_ns = np.maximum(time_ns - time_ns[pooled.argmax()], 0)
    lifetime_ns = max(float(delay_ns @ decay) / max(decay.sum(), 1e-12), now.bin_width_ns)
    patterns = np.stack(
        [
            -np.gradient(pooled, now.bin_width_ns),
            decay * delay_ns / lifetime_ns,
            used / used.sum(),
            pooled,
        ]
    )
    # The noise of nearly empty bins would turn a change of background into one of lifetime.
    before_bin = np.cumsum(pooled) - pooled
    _, starts = np.unique(before_bin * sum(totals) // _LEAST_POOLED, return_index=True)
    difference = now.counts / totals[1] - before.counts / totals[0]
    patterns = np.add.reduceat(patterns, starts[:-1], axis=1)
    weighted = patterns / (patterns[-1] * (1 / totals[0] + 1 / totals[1]))
    covariance = np.linalg.pinv(weighted @ patterns.T, hermitian=True)
    sizes = covariance @ weighted @ np.add.reduceat(difference, starts[:-1])
    sizes[np.abs(sizes) < _SIGMAS * np.sqrt(np.abs(np.diag(covariance)))] = 0
    return float(sizes[0]), float(sizes[1]), float(sizes[2])
