"""Bridge sampling: an estimate of the evidence whose error does not grow over a night.

The SMC estimate is a running sum, so it keeps the error of every step so far. A bridge between
the current population and a mixture fitted to it (Meng and Wong, Stat. Sinica 6, 831, 1996)
depends on the current population alone.
"""

import numpy as np
from numpy.random import Generator
from scipy.special import expit

from labloop.inference.moves import Cloud, Path
from labloop.inference.proposals import fit_halves, halves

# Moved particles keep some kinship, so they are worth about half as many independent draws.
KINSHIP = 2.0
_MAX_ITERATIONS = 50


def bridge_evidence(cloud: Cloud, path: Path, rng: Generator, start: float) -> tuple[float, float]:
    """Return the log normaliser of the path's end and its variance, iterating from `start`."""
    n = len(cloud.particles)
    mixtures = cloud.mixtures or fit_halves(cloud.particles, rng)
    pairs = [(own, mixture) for (own, _), mixture in zip(halves(n), mixtures, strict=True)]
    if (draws := cloud.draws) is None:
        points = np.vstack([mixture.sample(own.stop - own.start, rng) for own, mixture in pairs])
        draws = Cloud(points, path(points))
    at_particles, at_draws = (
        each.log_target(1.0)
        - np.concatenate([mixture.log_density(each.particles[own]) for own, mixture in pairs])
        for each in (cloud, draws)
    )

    log_evidence = start
    for _ in range(_MAX_ITERATIONS):
        forth, back = expit(at_draws - log_evidence), expit(log_evidence - at_particles)
        forth_mean, back_mean = forth.mean(), back.mean()
        if min(forth_mean, back_mean) < 1e-100:
            return start, np.inf
        change = float(np.log(forth_mean / back_mean))
        log_evidence += change
        if abs(change) < 1e-3:
            break
    # A draw that was a move's proposal may have become its particle, so the two vary together.
    forth, back = forth / forth_mean, back / back_mean
    variance = ((forth - back).var() + (KINSHIP - 1) * back.var()) / n
    return log_evidence, float(variance)


def combine(first: tuple[float, float], second: tuple[float, float]) -> tuple[float, float]:
    """Weigh two (estimate, variance) pairs, widening the variance if they disagree."""
    (a, variance_a), (b, variance_b) = first, second
    total = variance_a + variance_b
    if not 0 < total < np.inf:
        return first
    share = variance_a / total
    return a + share * (b - a), share * variance_b * max(1.0, (a - b) ** 2 / total)
