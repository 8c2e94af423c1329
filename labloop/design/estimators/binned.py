"""The targeted utility of many single readings at once, from histograms of their predictions.

The sum over particles and outcomes then becomes a small matrix product.
"""

from functools import lru_cache
from typing import cast

import numpy as np
from scipy.special import entr

from labloop.core.measurement import FloatArray
from labloop.design.ensemble import ForecastTable, Subsample, noise_variance
from labloop.design.estimators.linearised import standardised
from labloop.models.distributions import LOG_ROOT_TWO_PI
from labloop.models.noise import NOISES, Binomial
from labloop.models.prediction import Prediction

# Binning pays while the predictions span at most this many noise standard deviations.
_MOST_BINS = 48
# Outcomes are followed this many standard deviations beyond the outermost prediction.
_MARGIN_BINS = 4
# With more trials, the arcsine of the share of successes is taken as normal.
_MOST_EXACT_TRIALS = 100


def binned(subsample: Subsample, table: ForecastTable, utility: str) -> FloatArray | None:
    """Return the utility of every tabulated setting, or None where binning does not apply.

    It needs one reading a setting, with binomial noise or known normal noise.
    """
    if table.width > 1:
        return None
    for_target = utility != "parameter_information"
    target = standardised(subsample.pool(subsample.targets)) if for_target else None
    if all(isinstance(p, Prediction) and isinstance(p.noise, Binomial) for p in table.predictives):
        return _of_successes(subsample, cast(list[Prediction], table.predictives), target)
    if not table.normal:
        return None
    variance = subsample.pool([noise_variance(predictive) for predictive in table.predictives])
    if not (variance[:16] == variance[-1]).all():
        return None
    means = subsample.pool([predictive.mean for predictive in table.predictives]).T
    places = (means - means.min(axis=1, keepdims=True)) * variance[0, :, None] ** -0.5
    return _of_normal(places, target)


def _of_normal(places: FloatArray, target: FloatArray | None) -> FloatArray | None:
    """`places` are the predictions above the lowest, in noise sds: (n_settings, n_particles)."""
    span = places.max()
    if not span < _MOST_BINS:
        return None
    n_bins = int(span) + 2
    # Sharing a particle between two bins adds a sixth of a bin's width squared to the noise.
    gaps = np.arange(n_bins)[:, None] - np.arange(-_MARGIN_BINS, n_bins + _MARGIN_BINS)
    kernel = np.exp(-np.minimum(gaps**2 / (2 * 5 / 6), 100))
    kernel /= kernel.sum(axis=1, keepdims=True)
    if target is not None:
        return _explained(places, kernel, target)
    density = _histogram(places, n_bins).clip(min=0) @ kernel
    return (entr(density).sum(axis=1) - LOG_ROOT_TWO_PI - 0.5).clip(min=0)


def _of_successes(
    subsample: Subsample, predictions: list[Prediction], target: FloatArray | None
) -> FloatArray | None:
    trials = predictions[0].arguments[1][:1]
    if not all(p.alive.all() and (p.arguments[1][:1] == trials).all() for p in predictions):
        return None
    probabilities = subsample.pool([each.arguments[0] for each in predictions]).T
    # On this scale the noise has an sd of 1 / sqrt(n), whatever the probability.
    angles = 2 * np.arcsin(np.sqrt(probabilities.clip(0, 1)))
    values = np.empty(len(angles))
    for n in np.unique(trials):
        rows = trials[0] == n
        own = angles[rows]
        if n > _MOST_EXACT_TRIALS:
            found = _of_normal((own - own.min(axis=1, keepdims=True)) * np.sqrt(n), target)
            if found is None:
                return None
            values[rows] = found
            continue
        kernel = _binomial_kernel(int(n))
        places = own * ((len(kernel) - 1) / np.pi * (1 - 1e-12))
        if target is not None:
            values[rows] = _explained(places, kernel, target)
        else:
            counts = _histogram(places, len(kernel)).clip(min=0)
            values[rows] = entr(counts @ kernel).sum(axis=1) - counts @ entr(kernel).sum(axis=1)
    return values


@lru_cache(_MOST_EXACT_TRIALS)
def _binomial_kernel(n: int) -> FloatArray:
    """Return each count's chance at even angles, a third of the noise's sd apart or less."""
    angles = np.linspace(0, np.pi, int(3 * np.pi * np.sqrt(n)) + 8)
    chances = np.sin(angles[:, None] / 2) ** 2
    return np.exp(NOISES["binomial"].log_density(np.arange(n + 1.0), chances, np.array(float(n))))


def _histogram(places: FloatArray, n_bins: int, weights: FloatArray | None = None) -> FloatArray:
    """Share each particle between the two nearest bins. Returns (n_settings, n_bins)."""
    n_settings, n_particles = places.shape
    below = places.astype(np.intp)
    upper = places - below
    if weights is not None:
        upper, weights = upper * weights, np.tile(weights, n_settings)
    bins = (below + n_bins * np.arange(n_settings)[:, None]).ravel()
    moved = np.bincount(bins, upper.ravel(), n_settings * n_bins)
    counts = np.bincount(bins, weights, n_settings * n_bins) - moved + np.roll(moved, 1)
    return counts.reshape(n_settings, n_bins) / n_particles


def _explained(places: FloatArray, kernel: FloatArray, target: FloatArray) -> FloatArray:
    """Return the share of the target's variance that the outcome explains."""
    density = _histogram(places, len(kernel)).clip(min=0) @ kernel
    moment = _histogram(places, len(kernel), target) @ kernel
    # A lone particle would seem to give its target exactly; half another, at the mean, curbs that.
    lone = kernel[len(kernel) // 2].max() / (2 * len(target))
    return (moment**2 / (density + lone)).sum(axis=1)
