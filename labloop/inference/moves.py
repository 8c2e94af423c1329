"""MCMC moves that restore a population's variety after resampling."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from labloop.core.measurement import FloatArray
from labloop.inference.proposals import (
    FEW_DIMENSIONS,
    Mixture,
    fit_halves,
    fit_where_slow,
    halves,
    kernels,
    refit_halves,
)

# Particles -> (base, increment), shape (2, n). The target is exp(base + beta * increment).
Path = Callable[[FloatArray], FloatArray]

MAX_SWEEPS = 24
# Moving stops once no direction keeps more than this correlation with where it started.
_CORRELATION_GOAL = 0.3
# Before the last step a population need only keep up, since the evidence is bridged at the end.
# One that stays more correlated than this is stuck, and would lose a mode that no bridge can see.
_CORRELATION_ON_THE_WAY, _SWEEPS_ON_THE_WAY = 0.5, 7
# Above this acceptance, independent proposals mix faster than anything else.
_GOOD_ACCEPTANCE = 0.35
# Above this, a mixture is so like the population that a bridge to it errs by about 0.02 nat.
_CLOSE_ACCEPTANCE = 0.5
# The share of the coordinates that a proposal changes is tuned to this.
_AIMED_ACCEPTANCE = 0.25


@dataclass(frozen=True)
class Cloud:
    """Equally weighted particles (n, d) with their values on a path (2, n).

    A move may leave `mixtures` that fit them well, one for each of the `halves`, and its last
    `draws` from those.
    """

    particles: FloatArray
    terms: FloatArray
    mixtures: Sequence[Mixture] = ()
    draws: "Cloud | None" = None

    def log_target(self, beta: float) -> FloatArray:
        """Return the tempered log density; -inf where it is undefined."""
        with np.errstate(invalid="ignore"):
            density = self.terms[0] + beta * self.terms[1]
        return np.where(np.isfinite(density), density, -np.inf)


def metropolis(
    cloud: Cloud,
    proposed: Cloud,
    beta: float,
    rng: Generator,
    log_correction: FloatArray | float = 0.0,
) -> tuple[Cloud, float]:
    """Accept or reject each proposal, and return the share accepted.

    `log_correction` is ln q(back) - ln q(forth).
    """
    least_gains = -rng.standard_exponential(len(cloud.particles)) - log_correction
    particles, terms = cloud.particles.copy(), cloud.terms.copy()
    theirs = map(np.ascontiguousarray, (proposed.particles, proposed.terms))
    n_moved = kernels().accept(particles, terms, *theirs, float(beta), least_gains)
    return Cloud(particles, terms), n_moved / len(particles)


def mixed_move(cloud: Cloud, path: Path, beta: float, rng: Generator) -> tuple[Cloud, float]:
    """Move by proposals from a Student-t mixture, and by differential evolution, until mixed.

    The first jump anywhere and between modes. In many dimensions they change only some
    coordinates, mostly those that have moved least. The second (ter Braak, Stat. Comput. 16, 239,
    2006) still make headway on curved ridges, where the first are rarely accepted.
    Also returns the largest correlation that any direction keeps with where it started.
    """
    n, d = cloud.particles.shape
    mixtures = fit_halves(cloud.particles, rng, 1)
    whiten = mixtures[0].inverses[0]
    start, correlations = standardised(cloud, whiten), np.ones(d + 1)
    step_scale, by_mixture = 2.38 / np.sqrt(2 * d), True
    share, least_share, effort = 1.0, FEW_DIMENSIONS / d, 0
    for sweep in range(MAX_SWEEPS):
        if by_mixture:
            if cloud.mixtures:
                mixtures = refit_halves(cloud.particles, cloud.mixtures)
            elif d <= FEW_DIMENSIONS:  # A fit costs far less than the sweeps that it saves.
                mixtures = fit_halves(cloud.particles, rng)
            lags = correlations[:d].clip(0.05) ** 2
            shares = np.maximum(share * lags / lags.max(), least_share)
            points, log_correction = _redrawn(cloud.particles, mixtures, shares, rng)
            draws = Cloud(points, path(points))
            cloud, acceptance = metropolis(cloud, draws, beta, rng, log_correction)
            share *= np.exp(3 * (acceptance - _AIMED_ACCEPTANCE))
            by_mixture = acceptance > _GOOD_ACCEPTANCE or min(share, 1) > least_share
            # A sweep that changes only some coordinates mixes as much as one of each kind.
            effort += 1 + (by_mixture and shares.min() < 1)
        else:
            cloud, accepted = _difference_sweep(cloud, path, beta, step_scale, rng)
            step_scale *= np.exp(2 * (accepted - 0.25))
            by_mixture, share, effort = True, least_share, effort + 1
        correlations = np.vecdot(start, standardised(cloud, whiten))
        lenient = beta < 1 and effort > _SWEEPS_ON_THE_WAY
        goal = _CORRELATION_ON_THE_WAY if lenient else _CORRELATION_GOAL
        if correlations.max() < goal or (beta < 1 and effort >= MAX_SWEEPS):
            break
        if sweep % 4 == 1 and d > FEW_DIMENSIONS:
            slow = np.argsort(-correlations[:d])[:FEW_DIMENSIONS]
            mixtures = [fit_where_slow(cloud.particles[other], slow, rng) for _, other in halves(n)]
    if correlations.max() < goal and acceptance > _CLOSE_ACCEPTANCE and d <= FEW_DIMENSIONS:
        cloud = replace(cloud, mixtures=mixtures, draws=draws)
    return cloud, float(correlations.max())


def standardised(cloud: Cloud, whiten: FloatArray) -> FloatArray:
    """Return whitened coordinates and the increment, as rows of mean 0 and length 1."""
    rows = np.concatenate([whiten @ cloud.particles.T, cloud.terms[1:]])
    kernels().standardise(rows)
    return rows


def _redrawn(
    particles: FloatArray, mixtures: list[Mixture], shares: FloatArray, rng: Generator
) -> tuple[FloatArray, FloatArray]:
    points, log_correction = np.empty(particles.shape), np.empty(len(particles))
    for (own, _), mixture in zip(halves(len(points)), mixtures, strict=True):
        points[own], log_correction[own] = mixture.redrawn(particles[own], shares, rng)
    return points, log_correction


def _difference_sweep(
    cloud: Cloud, path: Path, beta: float, step_scale: float, rng: Generator
) -> tuple[Cloud, float]:
    n = len(cloud.particles)
    partners = np.hstack(
        [
            rng.integers(other.start, other.stop, (2, own.stop - own.start))
            for own, other in halves(n)
        ]
    )
    # A spread of step lengths suits both the neck and the mouth of a funnel.
    lengths = step_scale * np.exp(0.7 * rng.standard_normal((n, 1)))
    points = cloud.particles + lengths * (
        cloud.particles[partners[0]] - cloud.particles[partners[1]]
    )
    return metropolis(cloud, Cloud(points, path(points)), beta, rng)
