"""The targeted utility of many single readings at once, from histograms of their predictions.

The predictions are put on a scale on which the noise has an sd of about 1. A kernel gives each
outcome's chance at each bin, and a parabola through three bins gives it in between. The sum over
particles and outcomes then becomes a small matrix product.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np
from scipy.special import entr

from labloop.core.deferred import compiled
from labloop.core.measurement import FloatArray
from labloop.models.memory import Deviates
from labloop.models.noise import NOISES, Binomial, Counts, LogNormal, Noise, Normal, Poisson

# With two bins to a noise sd, the parabolas add about 1 % to a utility.
_BINS_PER_SD, _BINS_PER_SD_OF_COUNTS = 2, 3
# Binning pays while the predictions span at most this many noise sds.
_WIDEST_SDS = 48
# Outcomes are followed this many sds beyond the outermost prediction.
_MARGIN_SDS = 5
# With more trials or expected counts, their arcsine or their root is taken as normal.
_MOST_EXACT_COUNTS = 100
# Moments replace the bins while the outcomes' variance is at most this many times the noise's, and
# their shape changes the largest information by at most this share.
_NARROW_VARIANCE, _NARROW_SHAPE = 2.0, 0.05
_SUMS = "labloop.design.estimators.sums"
NOISES_BINNED = (Normal, LogNormal, Binomial, Poisson)


class Binned(NamedTuple):
    """Each setting's utility, and a function that gives the standard error of one, by its row."""

    values: FloatArray
    error_of: Callable[[int], float]


class Weighted(NamedTuple):
    """Particles' weights, which sum to 1. Without a `target`, all the parameters are wanted."""

    weights: FloatArray
    target: FloatArray | None
    deviates: Deviates | None


@dataclass(frozen=True)
class _Kernel:
    """For each bin in turn, the three coefficients of a parabola in the offset from its centre."""

    chances: FloatArray  # (3 * n_bins, n_outcomes)
    entropies: FloatArray  # (3 * n_bins,)
    usual_peak: float

    @classmethod
    def through(cls, chances: FloatArray) -> Self:
        """`chances` has a row for each bin, and one more at each end."""
        both = np.column_stack([chances, entr(chances).sum(axis=1)])
        below, at, above = both[:-2], both[1:-1], both[2:]
        terms = np.stack([at, (above - below) / 2, (above + below) / 2 - at], axis=1)
        terms = terms.reshape(-1, both.shape[1])
        return cls(terms[:, :-1].copy(), terms[:, -1].copy(), chances[len(chances) // 2].max())


def places_of(noise: Noise, centres: FloatArray, scales: FloatArray) -> FloatArray:
    """Return what `binned` needs of predictions (n_settings, n_particles), whatever the weights.

    `scales` are each setting's sd or number of trials, with shape (n_settings, 1).
    """
    if isinstance(noise, Counts):
        return centres
    return _centred((np.log(centres) if isinstance(noise, LogNormal) else centres) / scales)


def binned(
    noise: Noise, places: FloatArray, scales: FloatArray, particles: Weighted
) -> Binned | None:
    """Return the utility of each row of `places_of`, or None if they are too wide for bins."""
    deviates = particles.deviates
    if not isinstance(noise, Counts):
        return _of_normal(places, particles, deviates)
    if deviates:
        places = noise.shifted(*deviates, places, scales)[0]
    # Rows with the same number of trials share a kernel, and so do those of few expected counts.
    if isinstance(noise, Binomial):
        stable, kinds = 2 * np.arcsin(np.sqrt(places.clip(0, 1))), scales[:, 0]
    else:
        stable = 2 * np.sqrt(places.clip(min=0))
        kinds = np.where(places.max(axis=1) > _MOST_EXACT_COUNTS, np.inf, 1.0)
    if not np.isfinite(stable.max()):
        return None
    values, groups = np.empty(len(places)), {}
    for kind in set(kinds.tolist()):
        rows = kinds == kind
        if (found := _of_counts(noise, stable[rows], kind, particles)) is None:
            return None
        values[rows], groups[kind] = found
    return Binned(values, lambda row: groups[kinds[row]](int(np.sum(kinds[:row] == kinds[row]))))


def _centred(places: FloatArray) -> FloatArray:
    """Put each row's mean at a bin's centre, where a narrow posterior is valued most exactly."""
    return places - places.sum(axis=1)[:, None] / places.shape[1]


def _of_normal(places: FloatArray, particles: Weighted, deviates: Deviates | None) -> Binned | None:
    scale, shifts = 1.0, np.zeros(places.shape[1])
    if deviates:
        scale = 1 / deviates.spread
        shifts = (deviates.level[0] - deviates.level[0] @ particles.weights) * scale
    if found := _of_narrow(places, scale, shifts, particles):
        return found
    low, high = scale * places.min() + shifts.min(), scale * places.max() + shifts.max()
    if not high - low < _WIDEST_SDS:
        return None
    first, last = round(low * _BINS_PER_SD), round(high * _BINS_PER_SD)
    kernel = _normal_kernel(last - first + 1)
    return _utilities(
        places, scale * _BINS_PER_SD, shifts * _BINS_PER_SD - first, kernel, particles
    )


def _of_narrow(
    places: FloatArray, scale: float, shifts: FloatArray, particles: Weighted
) -> Binned | None:
    """Predictions that the noise blurs need no bins, since a few moments say nearly everything."""
    sums, weights, target = compiled(_SUMS), particles.weights, _standard_target(particles)
    found = sums.by_moments(places, scale, shifts, weights, target)
    _, most_nats, most_lost, widest, _ = found.max(axis=1).tolist()
    if not (widest <= _NARROW_VARIANCE and most_lost <= _NARROW_SHAPE * most_nats):
        return None

    def error_of(row: int) -> float:
        offsets = scale * places[row] + shifts
        at = offsets - weights @ offsets, weights, target
        explained, _, _, variance, slope = found[:, row].tolist()
        if particles.target is None:
            return sums.mean_error(*at, np.array([0, 0, 0.5 / variance]), np.zeros(3), 0.0)
        return sums.mean_error(*at, *np.array([[0, 0, -(slope**2)], [0, 2 * slope, 0]]), -explained)

    values = np.maximum(found[1] - found[2], 0.0) if particles.target is None else found[0]
    return Binned(values, error_of)


def _standard_target(particles: Weighted) -> FloatArray:
    weights, target = particles[:2]
    return (
        np.zeros(len(weights)) if target is None else compiled(_SUMS).standardised(target, weights)
    )


def _of_counts(noise: Noise, stable: FloatArray, kind: float, particles: Weighted) -> Binned | None:
    """`stable` is twice the root of the expected count, or twice the arcsine of the chance's."""
    root = math.sqrt(kind) if isinstance(noise, Binomial) else 1.0
    if kind > _MOST_EXACT_COUNTS:
        return _of_normal(_centred(stable * root), particles, None)
    if isinstance(noise, Binomial):
        kernel, scale = _binomial_kernel(int(kind))
    else:
        scale = _BINS_PER_SD_OF_COUNTS
        kernel = _poisson_kernel(round(stable.max() * scale) + 1)
    return _utilities(stable, scale, np.zeros(stable.shape[1]), kernel, particles)


@lru_cache(2 * _WIDEST_SDS * _BINS_PER_SD)
def _normal_kernel(n_bins: int) -> _Kernel:
    means = np.arange(-1, n_bins + 1)[:, None] / _BINS_PER_SD
    outcomes = np.arange(-_MARGIN_SDS, n_bins / _BINS_PER_SD + _MARGIN_SDS)
    # The floor keeps the products clear of slow subnormal numbers.
    chances = np.exp(-np.minimum((outcomes - means) ** 2 / 2, 100))
    return _Kernel.through(chances / chances.sum(axis=1, keepdims=True))


@lru_cache(_MOST_EXACT_COUNTS)
def _binomial_kernel(n: int) -> tuple[_Kernel, float]:
    """Return the kernel for n trials, and its bins per radian."""
    n_steps = int(_BINS_PER_SD_OF_COUNTS * np.pi * np.sqrt(n)) + 7
    chances = np.sin(np.arange(-1, n_steps + 2)[:, None] * np.pi / n_steps / 2) ** 2
    log_chances = NOISES["binomial"].log_density(np.arange(n + 1.0), chances, np.array(float(n)))
    return _Kernel.through(np.exp(log_chances.clip(min=-100))), n_steps / np.pi


@lru_cache(_MOST_EXACT_COUNTS)
def _poisson_kernel(n_bins: int) -> _Kernel:
    means = (np.arange(-1, n_bins + 1)[:, None] / _BINS_PER_SD_OF_COUNTS / 2) ** 2
    counts = np.arange(means.max() + _MARGIN_SDS * (np.sqrt(means.max()) + 1))
    return _Kernel.through(np.exp(NOISES["poisson"].log_density(counts, means).clip(min=-100)))


def _utilities(
    places: FloatArray, scale: float, shifts: FloatArray, kernel: _Kernel, particles: Weighted
) -> Binned:
    """Return the share of the target's variance that each outcome explains, or its information."""
    weights, target, chances = particles.weights, _standard_target(particles), kernel.chances
    sums = compiled(_SUMS).histograms(
        places, float(scale), shifts, weights, target, len(chances) // 3
    )
    density, moment = sums @ chances
    np.maximum(density, 0.0, out=density)
    # A lone particle would seem to give its target exactly; half another, at the mean, curbs that.
    lone = kernel.usual_peak * (weights @ weights) / 2
    if particles.target is None:
        values = np.maximum(entr(density).sum(axis=1) - sums[0] @ kernel.entropies, 0.0)
    else:
        expected = moment / (density + lone)
        values = np.vecdot(expected, moment)

    def error_of(row: int) -> float:
        """Find the error from each particle's influence on the value."""
        at = scale * places[row] + shifts, weights, target
        if particles.target is None:
            surprise = chances @ -np.log(density[row] + lone) - kernel.entropies
            return compiled(_SUMS).mean_error(*at, surprise, np.zeros(len(surprise)), 0.0)
        own = expected[row]
        return compiled(_SUMS).mean_error(
            *at, chances @ -(own**2), chances @ (2 * own), -float(values[row])
        )

    return Binned(values, error_of)
