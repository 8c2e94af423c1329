"""The instrument response function (IRF), cleaned for convolution, and the live channels."""

from dataclasses import dataclass, replace

import numpy as np

from labloop.core.errors import InputError
from labloop.core.measurement import FloatArray
from labloop.tcspc.facts import PhotonCounter

FWHM_PER_SD = 2.355
# Converters roll off over a few channels at each end of their range.
_EDGE_MARGIN = 0.01
_MIN_FLOOR_BINS = 20
# An IRF with a lower peak has been normalised, and one worth more counts is a stated shape.
_LEAST_COUNTED_PEAK, _NOISELESS_COUNTS = 101, 1e10


@dataclass(frozen=True, eq=False)
class Pulse:
    """An IRF within one period, its floor removed and its sum 1. Positions are in bins."""

    shape: FloatArray
    variance: FloatArray  # its own shot noise; zero for a stated shape
    floor_error: float  # in units of `shape`
    onset: int
    peak: int
    sd_bins: float

    @property
    def measured(self) -> bool:
        return bool(self.variance.any())


def live_channels(counts: FloatArray, keep_from: int) -> slice:
    """Return the channels between the dead ends, with no margin taken beyond `keep_from`."""
    filled = np.flatnonzero(counts)
    if not len(filled):
        return slice(0, 0)
    margin = int(_EDGE_MARGIN * len(counts))
    return slice(max(filled[0], min(filled[0] + margin, keep_from)), filled[-1] + 1 - margin)


def _in_counts(irf: FloatArray, peak: int, fwhm_bins: int) -> FloatArray:
    """Undo a normalisation, by the roughness that shot noise leaves away from the pulse."""
    away = np.abs(np.arange(1, len(irf) - 1) - peak) > 4 * fwhm_bins + 2
    light, roughness = np.abs(irf[1:-1][away]).sum(), (np.diff(irf, 2)[away] ** 2).sum() / 6
    least_unit = irf.sum() / (2 * _NOISELESS_COUNTS)
    return irf / max(roughness / light if light else 0.0, least_unit)


def clean_pulse(counter: PhotonCounter) -> Pulse:
    """Cut the IRF to one period and remove its floor."""
    irf = np.asarray(counter.irf, dtype=float)
    if counter.period_ns is not None:
        irf = irf[: int(counter.period_ns / counter.bin_width_ns + 1e-2)]
    if len(irf) < 32 or irf.max() <= 0 or irf.max() < np.max(counter.irf) / 2:
        raise InputError(
            "the IRF needs at least 32 bins, and its peak must be in the first pulse period. "
            "Check the IRF, the bin width and the repetition rate"
        )
    peak = int(irf.argmax())
    low = np.flatnonzero(irf < irf[peak] / 2)
    fwhm_bins = low[low > peak].min(initial=len(irf)) - low[low < peak].max(initial=-1) - 1
    onset = max(peak - 2 * int(fwhm_bins) - 1, 0)
    sd_bins = float(fwhm_bins / FWHM_PER_SD)
    if irf[peak] < _LEAST_COUNTED_PEAK:
        irf = _in_counts(irf, peak, int(fwhm_bins))
    if irf.sum() > _NOISELESS_COUNTS:
        return Pulse(irf / irf.sum(), np.zeros_like(irf), 0.0, onset, peak, sd_bins)

    filled = np.flatnonzero(irf)
    live = slice(filled[0], filled[-1] + 1)
    quiet = irf[live.start : max(onset - int(fwhm_bins), 0)]
    if len(quiet) >= _MIN_FLOOR_BINS:
        floor = quiet.mean()
        floor_error = np.sqrt((floor + 0.1) / len(quiet))
    else:
        # With nothing before the pulse, the quietest stretch after it is only an upper limit.
        blocks = np.array_split(irf[live], min(32, len(irf[live])))
        floor = floor_error = min(min(block.mean() for block in blocks), 1e-3 * irf[peak])
    shape = irf.copy()
    shape[live] -= floor  # not clipped at zero, which would leave a false tail
    total = shape.sum()
    return Pulse(shape / total, np.abs(irf) / total**2, floor_error / total, onset, peak, sd_bins)


def without_noise(pulse: Pulse, edges: np.ndarray) -> Pulse:
    """Zero the stretches between `edges` in which a measured IRF is only its floor's noise.

    Convolved, that noise would ripple through the faint ends of every prediction.
    """
    if not pulse.measured:
        return pulse
    light, variance = (np.add.reduceat(each, edges[:-1]) for each in (pulse.shape, pulse.variance))
    # A faint but broad tail shows only when its neighbours are counted with it.
    faint, nearby = light < 6 * np.sqrt(variance), np.ones(5)
    broad = np.convolve(light * faint, nearby, "same") > 3 * np.sqrt(
        np.convolve(variance * faint, nearby, "same")
    )
    shape = pulse.shape * np.repeat(~faint | broad, np.diff(edges))
    return replace(pulse, shape=shape / shape.sum())
