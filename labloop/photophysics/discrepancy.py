"""The size of the smooth errors that the instrument's terms leave unexplained.

A reference dye is known to be one exponential, so whatever it shows beyond that is the instrument.
Without one, only the misfit of a free multi-exponential is visible, and that hides the very errors
that pass for another lifetime. Then the size never goes below what real instruments show.
"""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import cho_factor, cho_solve, solve_triangular
from scipy.optimize import minimize_scalar

from labloop.models.measurement import FloatArray
from labloop.photophysics.histogram import free_components
from labloop.photophysics.nuisance import LinearModel
from labloop.photophysics.rates import Exponentials

UNCALIBRATED_FLOOR = 0.01
# A log-uniform prior. Its steps are coarse, so that the size seldom changes during a run.
SIZES = 0.0005 * 2 ** (np.arange(29) / 4)


def _log_likelihoods(model: LinearModel, free: FloatArray, prediction: FloatArray) -> FloatArray:
    """Return the log likelihood of each size, with the columns of `free` integrated out."""
    factor = np.linalg.cholesky(model.marginal_covariance())
    residual = model.histogram.counts - model.offset - prediction
    white = solve_triangular(factor, np.column_stack([residual, model.smooth, free]), lower=True)
    n_modes = model.smooth.shape[1]
    directions, strengths, _ = np.linalg.svd(white[:, 1 + n_modes :], full_matrices=False)
    white = white[:, : 1 + n_modes]
    white -= directions * (1 - 1 / np.sqrt(1 + strengths**2)) @ (directions.T @ white)
    modes, gains, _ = np.linalg.svd(white[:, 1:], full_matrices=False)
    variances = 1 + np.outer(SIZES, gains) ** 2
    return -0.5 * (np.log(variances) + (white[:, 0] @ modes) ** 2 / variances).sum(axis=1)


def misfit_of_free_fit(model: LinearModel) -> FloatArray:
    """Weigh each size by the misfit of a free multi-exponential."""
    histogram = model.histogram
    components = free_components(histogram.response, histogram.counts, histogram.edges)
    return _log_likelihoods(model, model.basis @ components.T, model.signal)


def misfit_of_one_exponential(model: LinearModel) -> FloatArray:
    """Weigh each size by the misfit of the best single exponential."""
    response, counts = model.histogram.response, model.histogram.counts - model.offset
    factor = cho_factor(model.marginal_covariance())

    def curve(log_rate: float) -> FloatArray:
        one = Exponentials(np.exp([[log_rate]]), np.ones((1, 1, 1)))
        return model.basis @ response.table.superpose(one)[0, 0]

    def scaled(log_rate: float) -> FloatArray:
        shape = curve(log_rate)
        weighted = cho_solve(factor, shape)
        return shape * (weighted @ counts) / (weighted @ shape)

    def chi_squared(log_rate: float) -> float:
        residual = counts - scaled(log_rate)
        return float(residual @ cho_solve(factor, residual))

    start = min(np.log(response.free_rates_per_ns), key=chi_squared)
    best = minimize_scalar(
        chi_squared, bounds=(start - 0.5, start + 0.5), options={"xatol": 1e-6}
    ).x
    fitted = scaled(best)
    return _log_likelihoods(
        model, np.column_stack([fitted, scaled(best + 0.01) - fitted]) * 10, fitted
    )


def _quantile(log_likelihoods: Sequence[FloatArray], level: float) -> float:
    total = np.sum(log_likelihoods, axis=0)
    cumulative = np.cumsum(np.exp(total - total.max()))
    return float(SIZES[np.searchsorted(cumulative, level * cumulative[-1])])


def discrepancy_size(references: Sequence[FloatArray], others: Sequence[FloatArray]) -> float:
    """Return a size that the references do not rule out, and that the other histograms need."""
    allowed = _quantile(references, 0.84) if references else UNCALIBRATED_FLOOR
    return max(allowed, _quantile(others, 0.16)) if others else allowed
