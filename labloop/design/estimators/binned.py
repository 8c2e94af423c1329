"""The targeted utility of many single readings at once, from histograms of their predictions.

The predictions are put on a scale on which the noise has an sd of about 1. A kernel gives each
outcome's chance at each bin, and a parabola through three bins gives it in between. The sum over
particles and outcomes then becomes a small matrix product. Narrow predictions need only
their moments.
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
# Moments replace the bins while the outcomes' variance is at most twice the noise's, and their
# shape changes the largest information by at most this share.
_NARROW_NATS, _NARROW_SHAPE = math.log(2) / 2, 0.05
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


class Table(NamedTuple):
    """Predictions, each with a row for each setting.

    Attributes
    ----------
    places
        For each particle: the mean or the chance of counts, or else the centre over the scale.
    scales
        One column: the number of trials, or the largest of the particles' sds.
    sds
        Each particle's sd over the scale, or None if they are all the same.
    """

    places: FloatArray
    scales: FloatArray
    sds: FloatArray | None


def table_of(noise: Noise, centres: FloatArray, scales: FloatArray) -> Table:
    """Prepare the noise's arguments, each (n_settings, n_particles), whatever the weights."""
    largest = scales.max(axis=1, keepdims=True)
    if not isinstance(noise, Counts):
        centres = _centred((np.log(centres) if isinstance(noise, LogNormal) else centres) / largest)
    return Table(centres, largest, None if (scales == largest).all() else scales / largest)


def binned(noise: Noise, table: Table, particles: Weighted) -> Binned | None:
    """Return the utility of each row, or None if neither bins nor moments can give it."""
    (places, scales, sds), deviates = table, particles.deviates
    if not isinstance(noise, Counts):
        return _of_normal(places, sds, particles, deviates)
    if sds is not None:
        return None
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


def _of_normal(
    places: FloatArray, sds: FloatArray | None, particles: Weighted, deviates: Deviates | None
) -> Binned | None:
    scale, shifts = 1.0, np.zeros(places.shape[1])
    if deviates:
        scale = 1 / deviates.spread
        shifts = deviates.level[0] * scale
    if (found := _of_narrow(places, scale, shifts, sds, particles)) or sds is not None:
        return found
    shifts -= shifts @ particles.weights
    low, high = scale * places.min() + shifts.min(), scale * places.max() + shifts.max()
    if not high - low < _WIDEST_SDS:
        return None
    first, last = round(low * _BINS_PER_SD), round(high * _BINS_PER_SD)
    kernel = _normal_kernel(last - first + 1)
    return _utilities(
        places, scale * _BINS_PER_SD, shifts * _BINS_PER_SD - first, kernel, particles
    )


def _of_narrow(
    places: FloatArray,
    scale: float,
    shifts: FloatArray,
    sds: FloatArray | None,
    particles: Weighted,
) -> Binned | None:
    """Predictions that the noise blurs need no bins, since a few moments say nearly everything."""
    weights, target = particles.weights, _standard_target(particles)
    found = np.empty((6, len(places)))
    compiled(_SUMS).by_moments(places, scale, shifts, sds, weights, target, found)
    most_nats, most_lost = found[1:3].max(axis=1).tolist()
    if not (most_nats <= _NARROW_NATS and most_lost <= _NARROW_SHAPE * most_nats):
        return None

    def error_of(row: int) -> float:
        explained, _, _, mean, variance, slope = found[:, row].tolist()
        own = 1.0 if sds is None else sds[row]
        offsets = scale * places[row] + (shifts * own - mean)
        if particles.target is None:
            return _error((offsets**2 + own**2) / (2 * variance) - np.log(own), weights)
        expected = slope * offsets
        return _error((1 - explained) * target**2 - (target - expected) ** 2, weights)

    values = np.maximum(found[1] - found[2], 0.0) if particles.target is None else found[0]
    return Binned(values, error_of)


def _standard_target(particles: Weighted) -> FloatArray:
    if particles.target is None:
        return np.zeros(len(particles.weights))
    target = particles.target.copy()
    compiled(_SUMS).standardise(target, particles.weights)
    return target


def _error(influence: FloatArray, weights: FloatArray) -> float:
    """Return a value's standard error, from each particle's influence on it."""
    terms = weights * (influence - weights @ influence)
    return math.sqrt(terms @ terms)


def _of_counts(noise: Noise, stable: FloatArray, kind: float, particles: Weighted) -> Binned | None:
    """`stable` is twice the root of the expected count, or twice the arcsine of the chance's."""
    root = math.sqrt(kind) if isinstance(noise, Binomial) else 1.0
    if kind > _MOST_EXACT_COUNTS:
        return _of_normal(_centred(stable * root), None, particles, None)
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
    sums = np.zeros((2, len(places), len(chances) // 3, 3))
    compiled(_SUMS).histograms(places, float(scale), shifts, weights, target, sums)
    density, moment = sums.reshape(2, len(places), -1) @ chances
    np.maximum(density, 0.0, out=density)
    # A lone particle would seem to give its target exactly; half another, at the mean, curbs that.
    lone = kernel.usual_peak * (weights @ weights) / 2
    if particles.target is None:
        of_noise = sums[0].reshape(len(places), -1) @ kernel.entropies
        values = np.maximum(entr(density).sum(axis=1) - of_noise, 0.0)
    else:
        expected = moment / (density + lone)
        values = np.vecdot(expected, moment)

    def error_of(row: int) -> float:
        place = scale * places[row] + shifts
        nearest = np.rint(place)
        offset, bins = place - nearest, nearest.astype(np.intp)

        def at_particles(parabolas: FloatArray) -> FloatArray:
            constant, slope, bend = parabolas.reshape(-1, 3).T.take(bins, axis=1, mode="clip")
            return constant + offset * (slope + offset * bend)

        if particles.target is None:
            surprise = chances @ -np.log(density[row] + lone) - kernel.entropies
            return _error(at_particles(surprise), weights)
        mean, square = (
            at_particles(chances @ expected[row]),
            at_particles(chances @ expected[row] ** 2),
        )
        return _error(target * (2 * mean - values[row] * target) - square, weights)

    return Binned(values, error_of)
