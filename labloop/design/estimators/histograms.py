"""Histograms of many settings' predictions, compiled because each particle has its own bin."""

import numpy as np
from numba import njit

from labloop.core.measurement import FloatArray


@njit(cache=True, error_model="numpy")
def histograms(
    places: FloatArray, scale: float, shifts: FloatArray, weights: FloatArray, n_bins: int
) -> FloatArray:
    """Sum the weights in each bin, times 1, the offset from the bin's centre, and its square.

    A particle is at `scale * places + shifts`, with shapes (n_settings, n_particles) and
    (n_particles,). There are two rows of `weights`. Returns shape (2, n_settings, 3 * n_bins).
    """
    n_settings, n_particles = places.shape
    sums = np.zeros((2, n_settings, n_bins, 3))
    last = np.uint64(n_bins - 1)
    # Successive sums are of different settings, so that none waits for the one before.
    for i in range(n_particles):
        first, second, shift = weights[0, i], weights[1, i], shifts[i]
        for setting in range(n_settings):
            place = scale * places[setting, i] + shift
            nearest = np.rint(place)
            offset, where = place - nearest, min(np.uint64(np.int64(nearest)), last)
            sums[0, setting, where, 0] += first
            sums[0, setting, where, 1] += first * offset
            sums[0, setting, where, 2] += first * offset**2
            sums[1, setting, where, 0] += second
            sums[1, setting, where, 1] += second * offset
            sums[1, setting, where, 2] += second * offset**2
    return sums.reshape(2, n_settings, 3 * n_bins)
