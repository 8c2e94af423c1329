"""Incremental, tempered sequential Monte Carlo, with the evidence and its error.

A population is carried from one target to the next along base + beta * increment. Each step in
beta halves the effective sample size, and is followed by resampling and MCMC moves (Del Moral,
Doucet and Jasra, J. R. Stat. Soc. B 68, 411, 2006).
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np
from numpy.random import Generator

from labloop.core.deferred import Stream, generator_of
from labloop.core.errors import InputError
from labloop.core.hypothesis import Carried, Hypothesis, Recursive
from labloop.core.measurement import Dataset, FloatArray
from labloop.inference.convergence import Checks, disagree
from labloop.inference.evidence import KINSHIP, bridge_evidence, combine
from labloop.inference.importance import sample_posterior
from labloop.inference.landscape import Landscape
from labloop.inference.modes import (
    find_modes,
    other_ground,
    party_size,
    points_needed,
    search_widely,
)
from labloop.inference.moves import Cloud, Path, mixed_move
from labloop.inference.weights import effective_sample_size, normalised, resample

# A measurement that needs more steps lies thousands of sds from every prediction.
MAX_STEPS = 150
# A step may leave this share of the usual sample size, if that saves a small step after it.
_LAST_STEP_SHARE = 0.7
# Points tried in a search for modes.
_TRIED, _TRIED_IN_SECOND_LOOK = 8000, 64_000
_TRIED_FOR_EACH_START = 160


class ImpossibleData(InputError):
    """No particle of a hypothesis can produce the data."""


@dataclass(frozen=True, eq=False)
class Posterior:
    """A weighted population, and the evidence for the data that it has taken in."""

    particles: FloatArray  # (n_particles, n_dimensions)
    log_weights: FloatArray  # (n_particles,), normalised
    log_evidence: float  # nats
    log_evidence_error: float
    n_failed: int = 0  # particles lost to failed simulations
    converged: bool = True  # whether the sampler passed its own checks
    carried: Carried = ()  # holds for these very particles only

    @cached_property
    def weights(self) -> FloatArray:
        return np.exp(self.log_weights)

    def draws(self, n: int, rng: Generator) -> FloatArray:
        """Return n equally weighted particles, with copies next to each other."""
        return self.particles[resample(self.log_weights, n, rng)]

    def evenly(self, n: int) -> FloatArray:
        """As `draws`, at even steps through the weights, which needs no random numbers."""
        cumulative = self.weights.cumsum()
        return self.particles[cumulative.searchsorted(np.arange(0.5, n) * (cumulative[-1] / n))]


def from_prior(hypothesis: Hypothesis, n_particles: int, rng: Generator) -> Posterior:
    """Return the population before any data."""
    log_weights = np.full(n_particles, -np.log(n_particles))
    return Posterior(hypothesis.sample_prior(n_particles, rng), log_weights, 0.0, 0.0)


def infer(hypothesis: Hypothesis, data: Dataset, n_particles: int, rng: Generator) -> Posterior:
    """Run a fresh SMC from the prior on all the data."""
    return assimilate(from_prior(hypothesis, n_particles, rng), hypothesis, (), data, rng)


def assimilate(
    posterior: Posterior,
    hypothesis: Hypothesis,
    earlier: Dataset,
    added: Dataset,
    rng: Generator | Stream,
) -> Posterior:
    """Take `added` into a posterior that has already seen `earlier`."""
    if not added:
        return posterior
    # Most late measurements only reweight, which needs none of the earlier data.
    recursive = cast(Recursive, hypothesis) if hasattr(hypothesis, "advance") else None
    if recursive:
        increment, carried = recursive.advance(
            posterior.particles, posterior.carried, earlier, added
        )
        if after := _only_reweighted(posterior, increment, carried):
            return after
        likelihood = recursive.likelihood_in_turn(earlier, added)
    elif hypothesis.independent or not earlier:
        likelihood = hypothesis.likelihood(earlier, added)
    else:
        so_far_and_in_all = hypothesis.likelihood(earlier, [*earlier, *added])

        def likelihood(particles: FloatArray) -> FloatArray:
            return np.diff(so_far_and_in_all(particles), axis=0, prepend=0.0)

    def path(particles: FloatArray) -> FloatArray:
        before, increment = likelihood(particles)
        return np.array([hypothesis.log_prior(particles) + before, increment])

    is_double = bool(earlier) and not (recursive or hypothesis.independent)
    posterior = _temper(posterior, path, hypothesis, earlier, added, generator_of(rng), is_double)
    if recursive and not hypothesis.independent:
        carried = recursive.advance(posterior.particles, (), earlier, added)[1]
        return replace(posterior, carried=carried)
    return posterior


def reanalyse(
    posterior: Posterior, hypothesis: Hypothesis, variant: Hypothesis, data: Dataset, rng: Generator
) -> Posterior:
    """Carry a posterior over to other priors or another likelihood in the same coordinates."""
    # Histograms' hypotheses can get both likelihoods from one simulation.
    both = hasattr(hypothesis, "likelihood_beside") and hypothesis.likelihood_beside(variant, data)
    likelihoods = [both] if both else [hypothesis.likelihood(data), variant.likelihood(data)]

    def path(particles: FloatArray) -> FloatArray:
        priors = [hypothesis.log_prior(particles), variant.log_prior(particles)]
        before, after = priors + np.vstack([each(particles) for each in likelihoods])
        return np.stack([before, after - before])

    return _temper(posterior, path, variant, data, (), rng, is_double=True)


def second_look(
    posterior: Posterior, hypothesis: Hypothesis, data: Dataset, rng: Generator
) -> Posterior:
    """Search the whole prior for modes that a posterior has lost, and return it with them.

    No check on a population can see such a mode, and a fresh SMC may miss it too if it is narrow.
    """
    if not data or not posterior.particles.shape[1] or posterior.log_evidence == -np.inf:
        return posterior
    landscape = Landscape(hypothesis, data)
    particles = posterior.draws(len(posterior.particles), rng)
    n_tried = int(np.clip(points_needed(landscape, particles), _TRIED, _TRIED_IN_SECOND_LOOK))
    n_starts = party_size(landscape, n_tried // _TRIED_FOR_EACH_START)
    modes, settled = search_widely(landscape, particles, n_tried, n_starts, rng)
    return _rebuilt(posterior, landscape, modes, settled, rng)


def _alive(increment: FloatArray) -> FloatArray:
    return np.where(np.isfinite(increment), increment, -np.inf)


def _only_reweighted(
    posterior: Posterior, increment: FloatArray, carried: Carried = ()
) -> Posterior | None:
    """Reweight, unless that leaves an effective sample size under half the particles."""
    if not np.isfinite(posterior.log_weights + increment).any():
        return None
    after = reweighted(posterior, increment, carried)
    return after if after.weights @ after.weights <= 2 / len(increment) else None


def reweighted(posterior: Posterior, increment: FloatArray, carried: Carried = ()) -> Posterior:
    log_weights, n_failed = posterior.log_weights + increment, 0
    if not (alive := np.isfinite(log_weights)).all():
        log_weights[~alive] = -np.inf
        n_failed = int((np.isfinite(posterior.log_weights) & ~alive).sum())
    weights, log_mean = normalised(log_weights)
    before = posterior.weights
    # Between resamplings the steps form one importance sample, whose variance is 1/ESS - 1/n.
    variance = max(KINSHIP * float(weights @ weights - before @ before), 0.0)
    return Posterior(
        posterior.particles,
        log_weights - log_mean,
        posterior.log_evidence + log_mean,
        math.sqrt(posterior.log_evidence_error**2 + variance),
        posterior.n_failed + n_failed,
        posterior.converged,
        carried,
    )


def _step_size(log_weights: FloatArray, increment: FloatArray, remaining: float) -> float:
    alive = np.isfinite(log_weights + increment)
    log_weights, increment = log_weights[alive], increment[alive] - increment[alive].max()
    # Failed simulations may already have taken the sample size below a half.
    goal = min(len(alive) / 2, 0.8 * effective_sample_size(log_weights))

    def surplus(log_step: float) -> float:
        return effective_sample_size(log_weights + np.exp(log_step) * increment) - goal

    if surplus(np.log(remaining)) >= (_LAST_STEP_SHARE - 1) * goal:
        return remaining
    from scipy.optimize import brentq  # Slow to import, and most updates only reweight.

    harmless = np.log(0.01) - np.log(-increment.min())
    return float(np.exp(brentq(surplus, harmless, np.log(remaining), xtol=0.02)))


def _temper(
    posterior: Posterior,
    path: Path,
    hypothesis: Hypothesis,
    earlier: Dataset,
    added: Dataset,
    rng: Generator,
    is_double: bool,
) -> Posterior:
    """Follow a path that ends at the posterior of this hypothesis, given both sets of data.

    A path that `is_double` works out two likelihoods, of which its end needs only one.
    """

    def quiet_path(particles: FloatArray) -> FloatArray:
        # Proposals far in the tails overflow; they come back as -inf and are rejected.
        with np.errstate(all="ignore"):
            return _alive(path(particles))

    cloud = Cloud(posterior.particles, quiet_path(posterior.particles))
    if not np.isfinite(posterior.log_weights + cloud.terms[1]).any():
        raise ImpossibleData(
            f"hypothesis {hypothesis.name!r} cannot produce the data for any of its particles; "
            "check the latest value, and that the model and its priors give finite predictions"
        )
    n, d = cloud.particles.shape
    if d == 0:
        return reweighted(posterior, cloud.terms[1])
    if after := _only_reweighted(posterior, cloud.terms[1]):
        return after

    remaining, correlations = 1.0, []
    for steps_left in range(MAX_STEPS, 0, -1):
        step = _step_size(posterior.log_weights, cloud.terms[1], remaining)
        step = max(step, remaining / 2 ** (steps_left - 1))
        posterior = reweighted(posterior, step * cloud.terms[1])
        remaining -= step
        chosen = resample(posterior.log_weights, n, rng)
        cloud = Cloud(cloud.particles.take(chosen, 0), cloud.terms.take(chosen, 1), cloud.mixtures)
        if is_double and remaining <= 0:
            path = _from_the_prior(hypothesis, [*earlier, *added])
            log_prior = hypothesis.log_prior(cloud.particles)
            cloud = replace(cloud, terms=np.stack([log_prior, cloud.log_target(1.0) - log_prior]))
        cloud, correlation = mixed_move(cloud, quiet_path, 1 - remaining, rng)
        correlations.append(correlation)
        posterior = replace(
            posterior, particles=cloud.particles, log_weights=np.full(n, -np.log(n))
        )
        if remaining <= 0:
            break

    running = posterior.log_evidence, posterior.log_evidence_error**2
    bridged = bridge_evidence(cloud, quiet_path, rng, posterior.log_evidence)
    log_evidence, variance = combine(running, bridged)
    overdetermined = sum(len(each.values) for each in added) > d
    checks = Checks(correlations, running, bridged, overdetermined)
    posterior = replace(
        posterior,
        log_evidence=log_evidence,
        log_evidence_error=variance**0.5,
        converged=posterior.converged and not checks.failed,
    )
    return _repaired(posterior, checks, hypothesis, [*earlier, *added], rng)


def _from_the_prior(hypothesis: Hypothesis, data: Dataset) -> Path:
    likelihood = hypothesis.likelihood(data)
    return lambda particles: np.vstack([hypothesis.log_prior(particles), likelihood(particles)])


def _repaired(
    posterior: Posterior, checks: Checks, hypothesis: Hypothesis, data: Dataset, rng: Generator
) -> Posterior:
    """Spend as much on a tempered population as its checks call for."""
    # Without residuals a search costs more than the update did, so only a failure pays for one.
    suspect = (checks.doubtful or checks.went_far) and hypothesis.expectations(data) is not None
    if posterior.converged and not suspect:
        return posterior
    landscape, particles = Landscape(hypothesis, data), posterior.particles
    passed = posterior.converged and not checks.doubtful
    others = other_ground(landscape, particles, rng) if passed else particles[:0]
    if passed and not len(others):
        return posterior
    search = landscape, particles, _TRIED, party_size(landscape), rng
    # One reading at a time leaves many hills for a while, and a conclusion gets a second look.
    modes, settled = (
        search_widely(*search) if checks.overdetermined else (find_modes(*search), True)
    )
    return _rebuilt(posterior, landscape, np.vstack([others, modes]), settled, rng)


def _rebuilt(
    posterior: Posterior, landscape: Landscape, modes: FloatArray, settled: bool, rng: Generator
) -> Posterior:
    """Draw the population and the evidence afresh, from the modes and their curvature.

    Unless the search for those has `settled`, the result has not converged.
    """
    n = len(posterior.particles)
    sample = sample_posterior(landscape, posterior.draws(n, rng), modes, rng)
    own = posterior.log_evidence, posterior.log_evidence_error**2
    found = sample.log_evidence, sample.log_evidence_variance
    # A sampler that misses part of the posterior reports too little evidence.
    if not disagree(own, found):
        better = sample.trusted
    else:
        better = found[0] > own[0] or (sample.trusted and not posterior.converged)
    if not better:
        return replace(posterior, converged=posterior.converged and settled)
    return Posterior(
        sample.points[resample(sample.log_weights, n, rng)],
        np.full(n, -np.log(n)),
        found[0],
        found[1] ** 0.5,
        posterior.n_failed,
        sample.trusted and settled,
    )
