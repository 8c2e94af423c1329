"""Sums over the particles for many settings at once, compiled because each takes several passes.

A particle is at `scale * places + shifts`, with shapes (n_settings, n_particles) and
(n_particles,). The `target` has a weighted mean of 0 and a variance of 1.
"""

import math

import numpy as np
from numba import njit

from labloop.core.measurement import FloatArray

# Sums may be taken in any order, which lets them use vector instructions.
_compiled = njit(cache=True, error_model="numpy", fastmath={"reassoc", "contract"})


@_compiled
def standardised(target: FloatArray, weights: FloatArray) -> FloatArray:
    offsets = target - (weights * target).sum()
    return offsets / (math.sqrt((weights * offsets**2).sum()) or 1.0)


@_compiled
def moments(
    places: FloatArray, scale: float, shifts: FloatArray, weights: FloatArray, target: FloatArray
) -> FloatArray:
    """Return central moments 2 to 4, then the target's covariances with powers 1 and 2."""
    found = np.empty((5, len(places)))
    for setting in range(len(places)):
        row, mean = places[setting], 0.0
        for i in range(len(row)):
            mean += weights[i] * (scale * row[i] + shifts[i])
        second = third = fourth = linear = quadratic = 0.0
        for i in range(len(row)):
            offset = scale * row[i] + shifts[i] - mean
            term = weights[i] * offset
            linear += term * target[i]
            term *= offset
            quadratic += term * target[i]
            second += term
            third += term * offset
            fourth += term * offset * offset
        found[:, setting] = second, third, fourth, linear, quadratic
    return found


@_compiled
def histograms(
    places: FloatArray,
    scale: float,
    shifts: FloatArray,
    weights: FloatArray,
    target: FloatArray,
    n_bins: int,
) -> FloatArray:
    """Sum the weights in each bin, times 1, the offset from the bin's centre, and its square.

    Returns shape (2, n_settings, 3 * n_bins). The second sums are also multiplied by the target.
    """
    n_settings, n_particles = places.shape
    sums = np.zeros((2, n_settings, n_bins, 3))
    # Successive sums are of different settings, so that none waits for the one before.
    for i in range(n_particles):
        plain, targeted, shift = weights[i], weights[i] * target[i], shifts[i]
        for setting in range(n_settings):
            where, offset = _bin_of(scale * places[setting, i] + shift, n_bins)
            sums[0, setting, where, 0] += plain
            sums[0, setting, where, 1] += plain * offset
            sums[0, setting, where, 2] += plain * offset**2
            sums[1, setting, where, 0] += targeted
            sums[1, setting, where, 1] += targeted * offset
            sums[1, setting, where, 2] += targeted * offset**2
    return sums.reshape(2, n_settings, 3 * n_bins)


@_compiled
def mean_error(
    places: FloatArray,
    weights: FloatArray,
    target: FloatArray,
    constant: FloatArray,
    slope: FloatArray,
    bend: float,
) -> float:
    """Return the standard error of the mean of constant + slope * target + bend * target^2.

    The first two are parabolas in each bin, shape (3 * n_bins,), taken at one setting's `places`.
    """
    terms = np.empty(len(places))
    for i in range(len(places)):
        where, offset = _bin_of(places[i], len(constant) // 3)
        k, z = 3 * np.int64(where), target[i]
        at_bin = constant[k] + z * slope[k]
        rise, curve = constant[k + 1] + z * slope[k + 1], constant[k + 2] + z * slope[k + 2]
        terms[i] = at_bin + offset * (rise + offset * curve) + bend * z**2
    return math.sqrt(((weights * (terms - (weights * terms).sum())) ** 2).sum())


@_compiled
def _bin_of(place: float, n_bins: int) -> tuple[np.uint64, float]:
    nearest = np.rint(place)
    return min(np.uint64(np.int64(nearest)), np.uint64(n_bins - 1)), place - nearest
