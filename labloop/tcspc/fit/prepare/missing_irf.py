"""An instrument response where no scatterer was recorded: from a dye, or from the decay's rise."""

import numpy as np
from scipy.optimize import least_squares, nnls
from scipy.special import log_ndtr, ndtr

from labloop.core.errors import InputError
from labloop.core.measurement import FloatArray
from labloop.tcspc.fit.prepare.edges import Rise
from labloop.tcspc.likelihood.response import excited_decays

# Knots lie this share of the pulse's width apart, and further out this share of their distance.
_FINEST, _GROWTH = 0.4, 0.2
# A dye whose fit is worse than this reduced chi-squared does not have the stated lifetime.
_WORST_DYE_FIT = 3.0
# A response with more than this share of its light long after the pulse is still a decay.
_MOST_LATE_LIGHT, _LATE_WIDTHS = 0.1, 12


def pulse_region(rise: Rise) -> slice:
    """Return the bins in which a decay depends on the shape of the pulse."""
    return slice(max(int(rise.foot - 2 * rise.width), 0), int(np.ceil(rise.half + 5 * rise.width)))


def gaussian_pulse(counts: FloatArray, rise: Rise) -> FloatArray:
    """Return the Gaussian pulse, of sum 1, that best explains a decay's rise."""
    region = pulse_region(rise)
    start = max(region.start - 4, 0)
    found = counts[start : region.stop + 4]
    times = start + np.arange(len(found)) + 0.5
    weights = 1 / np.sqrt(found + 3 + (0.02 * found) ** 2)

    def misfit(point: FloatArray) -> FloatArray:
        centre, sd, rate = point
        z = (times - centre) / sd
        decay = np.exp(log_ndtr(z - rate * sd) + rate * sd * (rate * sd / 2 - z))
        design = np.column_stack([decay, np.ones_like(z)]) * weights[:, None]
        return design @ np.linalg.lstsq(design, found * weights)[0] - found * weights

    width = rise.width
    bounds = [rise.foot - width, 0.3, 0], [rise.half + 3 * width, 3 * width, 2 / width]
    centre, sd, _ = least_squares(misfit, [rise.half, width, 0.1 / width], bounds=bounds).x
    shape = np.diff(ndtr((np.arange(len(counts) + 1) - centre) / sd))
    return shape / shape.sum()


def response_from_dye(
    counts: FloatArray, rise: Rise, live: slice, lifetime: float, period: float | None, source: str
) -> FloatArray:
    """Return the smooth, positive IRF that explains a dye of this lifetime, in bins."""
    knots = [max(rise.foot - 4 * rise.width, 0.0)]
    while knots[-1] < min(rise.peak + 40 * rise.width, live.stop):
        late = knots[-1] - rise.half - 2 * rise.width
        knots.append(knots[-1] + max(_FINEST * rise.width, _GROWTH * late, 1.0))
    bins = np.arange(len(counts)) + 0.5
    tents = np.array([np.interp(bins, knots, row) for row in np.eye(len(knots))[1:-1]])
    decays = [excited_decays(tent, np.array([1 / lifetime]), period)[0] for tent in tents]
    design, found = np.column_stack([*decays, np.ones(len(counts))])[live], counts[live]
    expected = found
    for _ in range(3):
        weights = 1 / np.sqrt(np.maximum(expected, 1))
        sizes, norm = nnls(design * weights[:, None], found * weights, maxiter=10_000)
        expected = design @ sizes
    irf = sizes[:-1] @ tents
    late = irf[int(rise.half + _LATE_WIDTHS * rise.width) :].sum() / irf.sum()
    if norm**2 > _WORST_DYE_FIT * len(found) or late > _MOST_LATE_LIGHT:
        raise InputError(
            f"{source}: this is not a single exponential with the lifetime given by --irf-dye-ns. "
            "Fit the dye alone to check its lifetime."
        )
    return irf
