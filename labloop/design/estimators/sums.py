"""Sums over the particles for many settings at once, compiled because each takes several passes.

A particle predicts `scale * places + shifts`, with shapes (n_settings, n_particles) and
(n_particles,). Everything is a plain loop, since numba is slow to compile array expressions.
"""

import math

import numpy as np
from numba import njit

from labloop.core.measurement import FloatArray

# Sums may be taken in any order, which lets them use vector instructions.
_compiled = njit(cache=True, error_model="numpy", fastmath={"reassoc", "contract"})


@_compiled
def standardise(target: FloatArray, weights: FloatArray) -> None:
    """Give the target a weighted mean of 0 and a variance of 1, as the other functions need."""
    mean = variance = 0.0
    for i in range(len(target)):
        mean += weights[i] * target[i]
    for i in range(len(target)):
        target[i] -= mean
        variance += weights[i] * target[i] * target[i]
    factor = 1 / math.sqrt(variance) if variance > 0 else 0.0
    for i in range(len(target)):
        target[i] *= factor


@_compiled
def by_moments(
    places: FloatArray,
    scale: float,
    shifts: FloatArray,
    sds: FloatArray | None,
    weights: FloatArray,
    target: FloatArray,
    found: FloatArray,
) -> None:
    """Value readings whose outcomes are nearly normal, into `found` of shape (6, n_settings).

    The noise has `sds` in the shape of `places`, or an sd of 1. The `shifts` are in units of it.
    The rows are: the share of the target's variance that the outcome and its square explain; the
    information if the outcome is normal; what its skew and kurtosis take from that (Edgeworth's
    series); its mean; its variance; and the target's slope against it.
    """
    n_settings, n_particles = places.shape
    for setting in range(n_settings):
        mean = 0.0
        for i in range(n_particles):
            sd = 1.0 if sds is None else sds[setting, i]
            mean += weights[i] * (scale * places[setting, i] + shifts[i] * sd)
        noise = noise_squared = variance = third = fourth = linear = quadratic = 0.0
        for i in range(n_particles):
            sd = 1.0 if sds is None else sds[setting, i]
            offset, weight = scale * places[setting, i] + shifts[i] * sd - mean, weights[i]
            square, own = offset * offset, sd * sd
            noise += weight * own
            noise_squared += weight * own * own
            variance += weight * (square + own)
            third += weight * offset * (square + 3 * own)
            fourth += weight * square * (square + 6 * own)
            linear += weight * target[i] * offset
            quadratic += weight * target[i] * (square + own)
        excess = fourth + 3 * (noise_squared - variance**2)
        quadratic -= third * linear / variance
        of_square = quadratic**2 / (excess + 2 * variance**2 - third**2 / variance)
        found[0, setting] = linear**2 / variance + of_square
        # A reading also tells of an uncertain sd, whose posterior is taken as log-normal.
        found[1, setting] = math.log(variance**2 * noise_squared / noise**4) / 4
        found[2, setting] = (third**2 / 12 + excess**2 / (48 * variance)) / variance**3
        found[3, setting], found[4, setting], found[5, setting] = mean, variance, linear / variance


@_compiled
def histograms(
    places: FloatArray,
    scale: float,
    shifts: FloatArray,
    weights: FloatArray,
    target: FloatArray,
    sums: FloatArray,
) -> None:
    """Add the weights in each bin, times 1, the offset from the bin's centre, and its square.

    `sums` has shape (2, n_settings, n_bins, 3). The second half is also multiplied by the target.
    """
    (n_settings, n_particles), last = places.shape, np.uint64(sums.shape[2] - 1)
    # Successive sums are of different settings, so that none waits for the one before.
    for i in range(n_particles):
        plain, targeted, shift = weights[i], weights[i] * target[i], shifts[i]
        for setting in range(n_settings):
            place = scale * places[setting, i] + shift
            nearest = np.rint(place)
            offset, where = place - nearest, min(np.uint64(np.int64(nearest)), last)
            sums[0, setting, where, 0] += plain
            sums[0, setting, where, 1] += plain * offset
            sums[0, setting, where, 2] += plain * offset**2
            sums[1, setting, where, 0] += targeted
            sums[1, setting, where, 1] += targeted * offset
            sums[1, setting, where, 2] += targeted * offset**2
