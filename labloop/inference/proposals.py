"""Student-t mixtures fitted to a population, to propose from and to bridge to."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from math import lgamma, log, pi

import numpy as np
from numpy.random import Generator

from labloop.core.deferred import compiled
from labloop.core.measurement import FloatArray

# Tails heavy enough to cover a skewed posterior, at little cost in acceptance on a normal one.
DEGREES_OF_FREEDOM = 8
# Steps of a fit from random centres, and from a mixture that fitted the last population.
_EM_STEPS, _FURTHER_STEPS = 6, 2
# Points pass through a large mixture in blocks that stay in the processor's cache.
_BLOCK_ELEMENTS, _SMALLEST_BLOCK = 2**15, 128
# Up to here a population fixes every correlation well, and whole proposals are often accepted.
FEW_DIMENSIONS = 6
# Beyond, a coordinate depends only on those that show at this many errors, if they are few.
_LEAST_ERRORS, _MOST_LINKS = 3.5, 16
kernels = partial(compiled, "labloop.inference.kernels")


@dataclass(frozen=True)
class Mixture:
    """Weights (k,), centres (k, d), Cholesky factors of the scales (k, d, d) and their inverses."""

    weights: FloatArray
    centres: FloatArray
    factors: FloatArray
    inverses: FloatArray

    @cached_property
    def _components(self) -> tuple[FloatArray, ...]:
        # Each other layout would have the loops compiled again.
        arrays = self.weights, self.centres, self.factors, self.inverses
        return tuple(map(np.ascontiguousarray, arrays))

    def sample(self, n: int, rng: Generator) -> FloatArray:
        """Return n independent draws."""
        white = rng.standard_normal((n, self.centres.shape[1]))
        white *= np.sqrt(DEGREES_OF_FREEDOM / rng.chisquare(DEGREES_OF_FREEDOM, (n, 1)))
        return self._placed(white, self._labels(n, rng))

    def _labels(self, n: int, rng: Generator) -> np.ndarray:
        return self.weights[:-1].cumsum().searchsorted(rng.random(n), "right")

    def _placed(self, white: FloatArray, labels: np.ndarray) -> FloatArray:
        _, centres, factors, _ = self._components
        return kernels().transformed(factors, labels, white) + centres.take(labels, axis=0)

    def redrawn(
        self, points: FloatArray, shares: FloatArray, rng: Generator
    ) -> tuple[FloatArray, FloatArray]:
        """Return proposals from the points, and ln q(back) - ln q(forth) for each.

        A point is a component and whitened coordinates. Each coordinate is drawn afresh, given
        those that are kept, with its chance in `shares`, and so is the component with their mean.
        """
        if shares.min() >= 1:
            proposed = self.sample(len(points), rng)
            back, forth = self.log_density(np.concatenate([points, proposed])).reshape(2, -1)
            return proposed, back - forth
        (n, d), (_, centres, _, inverses) = points.shape, self._components
        (memberships, back), nu = self._memberships(points), DEGREES_OF_FREEDOM
        labels = (memberships[:-1].cumsum(axis=0) < rng.random(n)).sum(axis=0, dtype=np.intp)
        white = kernels().transformed(inverses, labels, points - centres.take(labels, axis=0))
        # Some particles change much and others little, since their surroundings differ.
        boldness = np.exp(0.5 * rng.standard_normal(n))
        kept = rng.random((n, d), np.float32) >= boldness[:, None] * shares
        kernels().refill(white, kept, rng.standard_normal((n, d)), rng.chisquare(nu, n), nu)
        jumps = rng.random(n) < np.minimum(shares, 1).sum() / d * boldness
        proposed = self._placed(white, np.where(jumps, self._labels(n, rng), labels))
        return proposed, back - self.log_density(proposed)

    def _memberships(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return each component's share (k, n) of the density at the points, and its logarithm."""
        nu, d = DEGREES_OF_FREEDOM, points.shape[1]
        found = kernels().memberships(np.ascontiguousarray(points.T), self._components, nu)
        constant = lgamma((nu + d) / 2) - lgamma(nu / 2) - d / 2 * log(nu * pi)
        least, most = np.log(found[-2:])
        return found[:-2], constant - (nu + d) / 2 * least - most

    def log_density(self, points: FloatArray) -> FloatArray:
        """Return shape (n,)."""
        size = max(_SMALLEST_BLOCK, _BLOCK_ELEMENTS // sum(self.centres.shape))
        densities = np.empty(len(points))
        for start in range(0, len(points), size):
            densities[start : start + size] = self._memberships(points[start : start + size])[1]
        return densities

    def refitted(self, points: FloatArray, n_steps: int) -> "Mixture":
        """Return the mixture after some steps of expectation-maximisation."""
        columns, found = np.ascontiguousarray(points.T), tuple(map(np.array, self._components))
        for _ in range(n_steps):
            shares = kernels().memberships(columns, found, DEGREES_OF_FREEDOM)
            kernels().refit(columns, shares, found)
        return Mixture(*found)

    def blended(self, other: "Mixture", share: float) -> "Mixture":
        """Return a mixture in which the other has this share."""
        return Mixture(
            np.concatenate([(1 - share) * self.weights, share * other.weights]),
            np.vstack([self.centres, other.centres]),
            np.vstack([self.factors, other.factors]),
            np.vstack([self.inverses, other.inverses]),
        )


def fit_mixture(points: FloatArray, n_components: int, rng: Generator) -> Mixture:
    """Fit by a few steps of expectation-maximisation, from randomly chosen centres."""
    (n, d), columns = points.shape, np.ascontiguousarray(points.T)
    found = np.ones(1), np.empty((1, d)), np.empty((1, d, d)), np.empty((1, d, d))
    kernels().refit(columns, np.ones((1, n)), found)
    mixture = Mixture(*found)
    if n_components > 1:
        weights, _, factors, inverses = (each.repeat(n_components, axis=0) for each in found)
        centres = points.take((n * rng.random(n_components)).astype(int), axis=0)
        mixture = Mixture(weights, centres, factors, inverses).refitted(columns.T, _EM_STEPS)
    return mixture if d <= FEW_DIMENSIONS else _sparse(mixture, n)


def fit_where_slow(points: FloatArray, slow: np.ndarray, rng: Generator) -> Mixture:
    """Fit components that differ only in a few coordinates, on which the others depend alike.

    Few dimensions support many components, and it is mostly a few that are far from normal.
    The factors are triangular once the slow coordinates are put first.
    """
    (n, d), m = points.shape, len(slow)
    order = np.argsort(-np.bincount(slow, minlength=d), kind="stable")
    whole = fit_mixture(points[:, order], 1, rng)
    few = fit_mixture(points[:, order[:m]], affordable_components(n, m), rng)
    following = whole.factors[0, :, :m] @ whole.inverses[0, :m, :m]
    centres = whole.centres + (few.centres - whole.centres[:, :m]) @ following.T
    factors, inverses = (
        np.repeat(each, len(centres), 0) for each in (whole.factors, whole.inverses)
    )
    factors[..., :m], inverses[:, :m, :m] = following @ few.factors, few.inverses
    back = np.argsort(order)
    square = np.s_[:, back[:, None], back]
    return Mixture(few.weights, centres[:, back], factors[square], inverses[square])


def _sparse(mixture: Mixture, n_points: int) -> Mixture:
    """Drop the correlations that are only noise. In 25 dimensions they halve the acceptance.

    A row of the inverse factor is one coordinate's regression on those before it. It is fitted
    again on those that matter, unless that leaves more unexplained than chance would.
    """
    whole, (k, d) = mixture.inverses, mixture.centres.shape
    sizes, squares = n_points * mixture.weights[:, None], whole**2
    earlier = np.cumsum(squares, axis=1) - squares
    linked = np.tril(sizes[..., None] * squares > _LEAST_ERRORS**2 * earlier, -1)
    width = min(linked.sum(axis=2).max(), _MOST_LINKS)
    links = np.argsort(~linked, axis=2, kind="stable")[..., :width]
    used = np.take_along_axis(linked, links, axis=2)
    scales = mixture.factors @ mixture.factors.mT
    among = scales[np.arange(k)[:, None, None, None], links[..., None], links[..., None, :]]
    among = np.where(used[..., None] & used[..., None, :], among, np.eye(width))
    slopes = np.linalg.solve(among, (np.take_along_axis(scales, links, axis=2) * used)[..., None])
    rows = np.zeros_like(whole)
    np.put_along_axis(rows, links, -slopes[..., 0], axis=2)
    rows += np.eye(d)
    left = np.linalg.norm(rows @ mixture.factors, axis=2)
    # Twice the log likelihood that is lost. Copies among the points double it.
    lost = 2 * sizes * np.log(left * np.diagonal(whole, axis1=1, axis2=2))
    is_harmless = lost < 4 * (np.arange(d) - used.sum(axis=2) + 2)
    inverses = np.where(is_harmless[..., None], rows / left[..., None], whole)
    return Mixture(mixture.weights, mixture.centres, np.linalg.inv(inverses), inverses)


def halves(n: int) -> tuple[tuple[slice, slice], ...]:
    """Pair each half of a population with the other half, on which its proposal is fitted.

    A proposal fitted to the particles that it moves favours them, which biases the evidence.
    Resampling keeps relatives next to each other, so the halves share few ancestors.
    """
    first, second = slice(0, n // 2), slice(n // 2, n)
    return (first, second), (second, first)


def fit_halves(points: FloatArray, rng: Generator, n_components: int = 0) -> list[Mixture]:
    """Return a mixture for each of the `halves`, by default as large as the points support."""
    n, d = points.shape
    n_components = n_components or affordable_components(n // 2, d)
    return [fit_mixture(points[other], n_components, rng) for _, other in halves(n)]


def refit_halves(points: FloatArray, mixtures: Sequence[Mixture]) -> list[Mixture]:
    """As `fit_halves`, from mixtures that nearly fit already."""
    pairs = zip(mixtures, halves(len(points)), strict=True)
    return [mixture.refitted(points[other], _FURTHER_STEPS) for mixture, (_, other) in pairs]


def affordable_components(n_points: int, n_dimensions: int) -> int:
    """Return how many components these points can support: ten points a dimension each."""
    return min(max(n_points // (10 * n_dimensions), 1), 5)
