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
def by_moments(
    places: FloatArray, scale: float, shifts: FloatArray, weights: FloatArray, target: FloatArray
) -> FloatArray:
    """Value readings that are nearly normal, with noise of variance 1. Shape (5, n_settings).

    The rows are: the share of the target's variance that the outcome and its square explain; the
    information if the outcome is normal; the information that its skew and kurtosis remove
    (Edgeworth's series); its variance; and the target's slope against it.
    """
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
        total, excess = 1 + second, fourth - 3 * second**2
        left = 2 * total**2 + excess - third**2 / total
        found[0, setting] = linear**2 / total + (quadratic - third * linear / total) ** 2 / left
        found[1, setting] = math.log(total) / 2
        found[2, setting] = (third**2 / 12 + excess**2 / (48 * total)) / total**3
        found[3, setting], found[4, setting] = total, linear / total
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
            place = scale * places[setting, i] + shift
            nearest = np.rint(place)
            offset, where = (
                place - nearest,
                min(np.uint64(np.int64(nearest)), np.uint64(n_bins - 1)),
            )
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
        where = min(max(np.int64(np.rint(places[i])), 0), len(constant) // 3 - 1)
        k, offset, z = 3 * where, places[i] - where, target[i]
        at_bin = constant[k] + z * slope[k]
        rise, curve = constant[k + 1] + z * slope[k + 1], constant[k + 2] + z * slope[k + 2]
        terms[i] = at_bin + offset * (rise + offset * curve) + bend * z**2
    return math.sqrt(((weights * (terms - (weights * terms).sum())) ** 2).sum())
