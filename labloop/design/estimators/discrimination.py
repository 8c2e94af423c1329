"""Utilities for telling hypotheses apart.

Both estimators produce the same thing: log Bayes factors of shape (true hypothesis, rival, draw).
Every utility is an average over those.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from labloop.core.errors import InputError
from labloop.core.measurement import FloatArray, Setting
from labloop.design.criterion import Collapsed, Criterion, Estimate
from labloop.design.ensemble import IndexArray, Subsample
from labloop.design.estimators.outcomes import (
    compress,
    match,
    matched_scores,
    simulate,
    usable_rows,
)
from labloop.design.estimators.pairwise import FEWEST_EFFECTIVE, weigh
from labloop.design.estimators.variational import log_ratio, resolution_nats

# Draws are cut into this many runs, which share no particles, to measure errors.
BLOCKS = 16
# From this many draws, refits on quarters are as good as on halves, and cheaper.
_QUARTERED_DRAWS = 6000
# kl is a lower bound if this share of outcomes is beyond what draws resolve, or this share is
# beyond what is extrapolated.
_UNRESOLVED_SHARE, _CLIPPED_SHARE = 0.10, 0.01
# It is one too if more than this, and this share of its value, may lie beyond a sharp edge.
_UNSEEN_NATS, _UNSEEN_SHARE = 0.2, 0.2
# Monte Carlo refuses when more than this share of outcomes has collapsed weights.
_COLLAPSED_SHARE = 0.05


@dataclass(frozen=True)
class Effort:
    """How much work an estimate gets.

    Attributes
    ----------
    draws
        The fewest outcomes for each hypothesis; a small population gives several a particle.
    centres
        Kernels for a single reading; longer outcomes get twice as many.
    refits
        Fits to a part of the particles, whose scatter is the error.
    outcomes
        The most outcomes that Monte Carlo weighs.
    negligible
        A hypothesis this much less probable than the runner-up is left out.
    rivals
        Only this many of the likeliest are compared, since the work grows with their pairs.
    matched
        Whether outcomes are sweeps, which `match` sums up.
    """

    draws: int
    centres: int
    refits: int
    outcomes: int
    negligible: float
    rivals: int | None = None
    matched: bool = False


RANKING = Effort(draws=800, centres=12, refits=0, outcomes=256, negligible=1e-3, rivals=8)
STOPPING = Effort(draws=2000, centres=16, refits=6, outcomes=0, negligible=1e-3)
REPORTING = Effort(draws=4000, centres=20, refits=8, outcomes=4000, negligible=0.0)


def discriminate(
    subsample: Subsample,
    settings: Sequence[Setting],
    criterion: Criterion,
    effort: Effort,
    seed: int,
    repeats: int = 1,
) -> Estimate:
    """Estimate a utility for settings measured together, each `repeats` times."""
    rivals = _rivals(subsample, effort)
    weights = subsample.ensemble.weights[rivals] / subsample.ensemble.weights[rivals].sum()
    utility, effective_size, unseen = criterion.utility, None, np.zeros(1)
    if criterion.method == "variational":
        outcomes = _outcomes(subsample, settings, rivals, effort, seed, repeats)
        factors, unseen = _variational_factors(outcomes, effort)
        if effort.matched:
            factors = np.maximum(factors, _plain_matches(outcomes))
    else:
        factors, effective_size = _monte_carlo_factors(
            subsample, list(settings) * repeats, rivals, weights, criterion, effort, seed
        )
    terms = _terms(utility, factors, weights)
    value, error = float(terms.mean()), block_error(terms)
    if criterion.method == "variational":
        if effort.refits:
            error = max(error, _refit_error(outcomes, utility, weights, effort, seed))
        else:
            error = _rough_error(terms, utility, factors, weights)
    names = [subsample.ensemble.names[index] for index in rivals]
    pairs = {}
    if utility in ("kl", "hellinger2"):
        divergences = _divergences(utility, factors).mean(axis=2).clip(min=0)
        pairs = {
            f"{name}|{rival}": float(divergences[row, column])
            for row, name in enumerate(names)
            for column, rival in enumerate(names)
            if row != column
        }
    saturated = _is_saturated(utility, value, factors, unseen, weights)
    return Estimate(max(value, 0.0), float(error), saturated, pairs, effective_size)


def log_bayes_factors(subsample: Subsample, settings: Sequence[Setting], seed: int) -> FloatArray:
    """Return the factors that a planned measurement may bring, for every pair of hypotheses."""
    outcomes = _outcomes(subsample, settings, _rivals(subsample, REPORTING), REPORTING, seed, 1)
    return _variational_factors(outcomes, REPORTING)[0]


def block_error(terms: FloatArray) -> float:
    """Return the standard error of a mean whose neighbouring terms may share a particle."""
    n_blocks = min(BLOCKS, len(terms))
    means = terms[: len(terms) // n_blocks * n_blocks].reshape(n_blocks, -1).mean(axis=1)
    return float(means.std(ddof=1) / np.sqrt(n_blocks))


def baseline(utility: str, weights: FloatArray) -> float:
    """Return the utility of a measurement that tells nothing."""
    return float(weights.max()) if utility == "zero_one" else 0.0


def ceiling(utility: str, weights: FloatArray) -> float:
    """Return a bounded utility's value for a measurement that settles the question."""
    return float(-weights @ np.log(weights)) if utility == "mutual_information" else 1.0


def _rivals(subsample: Subsample, effort: Effort) -> IndexArray:
    weights = subsample.ensemble.weights
    if len(weights) < 2:
        raise InputError(
            "this utility compares hypotheses, and the study has only one; add another, or use "
            "variance_reduction or parameter_information"
        )
    likeliest = np.sort(np.argsort(-weights, kind="stable")[: effort.rivals])
    return likeliest[weights[likeliest] >= effort.negligible * np.sort(weights)[-2]]


def _outcomes(
    subsample: Subsample,
    settings: Sequence[Setting],
    rivals: IndexArray,
    effort: Effort,
    seed: int,
    repeats: int,
) -> FloatArray:
    predictives = subsample.forecast(settings)
    outcomes, means = simulate(
        [predictives[index] for index in rivals],
        [subsample.ensemble.names[index] for index in rivals],
        seed,
        draws=-(-effort.draws // len(subsample.particles[0])),
        repeats=repeats,
    )
    n_draws = outcomes.shape[2] // BLOCKS * BLOCKS
    return (match if effort.matched else compress)(outcomes, means)[..., :n_draws]


def _variational_factors(outcomes: FloatArray, effort: Effort) -> tuple[FloatArray, FloatArray]:
    n_hypotheses, n_values, n_draws = outcomes.shape
    n_centres = effort.centres * min(n_values, 2)
    factors = np.zeros((n_hypotheses, n_hypotheses, n_draws))
    unseen = np.zeros((n_hypotheses, n_hypotheses))
    for pair in map(list, combinations(range(n_hypotheses), 2)):
        both_ways = pair, pair[::-1]
        factors[both_ways], unseen[both_ways] = log_ratio(outcomes[pair], n_centres)
    return factors, unseen


def _plain_matches(outcomes: FloatArray) -> FloatArray:
    """Return the factors of sweeps that match their hypothesis better than any rival's sweep does.

    Such a one has hit a feature. No fit can size a ratio that far out, but the match is that ratio.
    The others get -inf.
    """
    scores = matched_scores(outcomes)
    leads = np.einsum("iik->ik", scores)[:, None] - scores
    beyond = leads > -leads.min(axis=2, keepdims=True).swapaxes(0, 1)
    return np.where(beyond, leads.clip(max=2 * resolution_nats(leads.shape[2])), -np.inf)


def _rough_error(
    terms: FloatArray, utility: str, factors: FloatArray, weights: FloatArray
) -> float:
    """Judge the error without refits.

    The fitted functions err about as much again as the average over them, and by about a fifth
    where they extrapolate, which is beyond half of what the draws resolve.
    """
    folds = terms.reshape(2, -1).mean(axis=1)
    error = max(block_error(terms) * np.sqrt(2), abs(folds[0] - folds[1]) / 2)
    if utility != "kl":
        return error
    beyond = (factors - resolution_nats(factors.shape[2]) / 2).clip(min=0)
    return float(np.hypot(error, _terms(utility, beyond, weights).mean() / 5))


def _refit_error(
    outcomes: FloatArray, utility: str, weights: FloatArray, effort: Effort, seed: int
) -> float:
    """Return the scatter of refits on parts of the particles, scaled to the whole."""
    rng = np.random.default_rng(seed)
    blocks = np.arange(outcomes.shape[2]).reshape(BLOCKS, -1)
    n_parts = 2 if blocks.size < _QUARTERED_DRAWS else 4
    values = [
        _terms(utility, _variational_factors(outcomes[..., part], effort)[0], weights).mean()
        for _ in range(-(-effort.refits // n_parts))
        for part in rng.permutation(blocks).reshape(n_parts, -1)
    ]
    return float(np.std(values, ddof=1) / np.sqrt(n_parts - 1))


def _monte_carlo_factors(
    subsample: Subsample,
    settings: Sequence[Setting],
    rivals: IndexArray,
    weights: FloatArray,
    criterion: Criterion,
    effort: Effort,
    seed: int,
) -> tuple[FloatArray, float]:
    """Return factors from the particle mixtures, and their typical effective sample size."""
    predictives = subsample.forecast(settings)
    sources = [
        (predictives[index], usable_rows(predictives[index].mean, subsample.ensemble.names[index]))
        for index in rivals
    ]
    n_particles = len(subsample.particles[0])
    n_outcomes = min(effort.outcomes, n_particles)
    log_densities, sizes = np.empty((2, len(rivals), len(rivals), n_outcomes))
    for true, (predictive, rows) in enumerate(sources):
        makers = np.arange(n_outcomes) * len(rows) // n_outcomes
        outcomes = predictive.draw(np.random.default_rng(seed))[rows[makers]]
        for rival, source in enumerate(sources):
            own = makers if rival == true else None
            families = subsample.families[rivals[rival]][source[1]]
            weighing = weigh(outcomes, [source], families, own, gpu=criterion.gpu)
            log_densities[true, rival] = weighing.log_density
            sizes[true, rival] = weighing.effective_size
    # A bounded utility does not care how small a far rival's density is, but kl does.
    relevance = _pair_weights(weights) if criterion.utility == "kl" else np.diag(weights)
    own_sizes = np.einsum("iik->ik", sizes)[:, None]
    collapsed = float(
        (relevance * (np.minimum(sizes, own_sizes) < FEWEST_EFFECTIVE).mean(axis=2)).sum()
    )
    typical = float((relevance * np.median(sizes, axis=2)).sum())
    if collapsed > _COLLAPSED_SHARE:
        raise Collapsed(
            f"the monte_carlo estimate cannot be trusted here: for {collapsed:.0%} of outcomes "
            f"the effective sample size is under {FEWEST_EFFECTIVE:g} of {n_particles} particles "
            f"(typically {typical:.0f}); use the variational estimator"
        )
    limit = 2 * resolution_nats(n_particles)
    factors = np.einsum("iik->ik", log_densities)[:, None] - log_densities
    return factors.clip(-limit, limit), typical


def _pair_weights(weights: FloatArray) -> FloatArray:
    products = np.outer(weights, weights) * (1 - np.eye(len(weights)))
    return products / products.sum()


def _divergences(utility: str, factors: FloatArray) -> FloatArray:
    if utility == "kl":
        return factors
    # The integral of sqrt(p q) is the mean of sech(ln(p / q) / 2) over (p + q) / 2, which, unlike
    # sqrt(q / p) over p, is bounded.
    one_sided = 1 - 1 / np.cosh(factors / 2)
    return (one_sided + one_sided.swapaxes(0, 1)) / 2


def _terms(utility: str, factors: FloatArray, weights: FloatArray) -> FloatArray:
    """Return one term for each draw; their mean is the utility."""
    if utility in ("kl", "hellinger2"):
        return np.einsum("ij,ijk->k", _pair_weights(weights), _divergences(utility, factors))
    unscaled = weights[:, None] * np.exp(-factors)
    total = unscaled.sum(axis=1)
    if utility == "mutual_information":
        return -weights @ np.log(total)
    # The leader's probability is the chance that it is the true hypothesis.
    return weights @ (unscaled.max(axis=1) / total)


def _is_saturated(
    utility: str, value: float, factors: FloatArray, unseen: FloatArray, weights: FloatArray
) -> bool:
    if utility != "kl":
        floor = baseline(utility, weights)
        return bool(value - floor > 0.99 * (ceiling(utility, weights) - floor))
    if (_pair_weights(weights) * unseen).sum() > max(_UNSEEN_NATS, _UNSEEN_SHARE * value):
        return True
    resolution = resolution_nats(factors.shape[2])
    unresolved, clipped = (
        (_pair_weights(weights) * (factors > limit).mean(axis=2)).sum()
        for limit in (resolution, 1.95 * resolution)
    )
    return bool(unresolved > _UNRESOLVED_SHARE or clipped > _CLIPPED_SHARE)
