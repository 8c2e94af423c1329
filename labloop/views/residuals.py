"""How far photon counts lie from their fit."""

import numpy as np

from labloop.models.measurement import FloatArray


def weighted_residuals(counts: FloatArray, expected: FloatArray) -> FloatArray:
    """Return Pearson's residuals: each difference in units of the fit's Poisson noise."""
    return (counts - expected) / np.sqrt(np.maximum(expected, 1e-9))


def autocorrelation(residuals: FloatArray) -> FloatArray:
    """Return the correlation about zero, at lags from 0 to half the window."""
    power = np.abs(np.fft.rfft(residuals, 2 * len(residuals))) ** 2
    sums = np.fft.irfft(power)[: len(residuals) // 2 + 1]
    return sums / max(sums[0], 1e-300)
