"""The checks that stand between a decisive Bayes factor and a verdict."""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from numpy.random import Generator

from labloop.campaign.beliefs import (
    N_ERRORS,
    ROUGH_SHARE,
    Beliefs,
    doubt_about,
    n_particles,
    pooled,
    reanalyse,
    refit,
    with_lost_modes,
)
from labloop.core.hypothesis import Hypothesis
from labloop.core.measurement import Dataset
from labloop.core.wording import describe_bayes_factor
from labloop.inference.smc import ImpossibleData, Posterior, infer
from labloop.inference.weights import resample
from labloop.models.memory import part_of
from labloop.models.parametric import ParametricHypothesis
from labloop.study.options import JEFFREYS
from labloop.study.study import Question

MIN_P_VALUE = 0.001
# A challenge may drop data, so it asks for a clear lead and not for a decisive one.
CHALLENGE_FACTOR = JEFFREYS["substantial"]
# A flexible model that beats the leader by these factors withholds the verdict, or ends the run.
OUTSIDER_DOUBT_FACTOR = 10.0
OUTSIDER_REFUTES_FACTOR = 1000.0
_CHECK_DRAWS = 400
_FRESH_SHARE = 0.6


@dataclass(frozen=True)
class Examination:
    """What the checks found.

    Attributes
    ----------
    beliefs
        Pooled with the fresh SMC, and with any modes that both had lost.
    objection
        Why there is no verdict, or None.
    shortfall
        The nats of further lead that might overcome the objection.
    refutes_all
        Whether the objection holds against every hypothesis.
    log_factors
        The leader's log Bayes factor in each check that ran.
    """

    beliefs: Beliefs
    objection: str | None = None
    shortfall: float = 0.0
    refutes_all: bool = False
    log_factors: dict[str, float] = field(default_factory=dict)


def check_fit(
    question: Question, beliefs: Beliefs, data: Dataset, rng: Generator
) -> dict[str, float]:
    """Return p-values of the deviance, likeliest hypothesis first, up to the first that passes."""
    p_values = {}
    for index in (-beliefs.probabilities).argsort(kind="stable"):
        hypothesis, posterior = question.analysis.hypotheses[index], beliefs.posteriors[index]
        p_values[hypothesis.name] = float(_p_value(hypothesis, posterior, data, rng))
        if p_values[hypothesis.name] >= MIN_P_VALUE:
            break
    return p_values


def _p_value(hypothesis: Hypothesis, posterior: Posterior, data: Dataset, rng: Generator) -> float:
    if posterior.log_evidence == -math.inf:
        return 0.0
    rows = resample(posterior.log_weights, _CHECK_DRAWS, rng)
    if isinstance(hypothesis, ParametricHypothesis) and hypothesis.memory and posterior.carried:
        found = hypothesis.filter_of(posterior.particles, data, posterior.carried)
        return hypothesis.fit_p_value(posterior.particles[rows], data, rng, part_of(found, rows))
    return hypothesis.fit_p_value(posterior.particles[rows], data, rng)


def examine(question: Question, beliefs: Beliefs, data: Dataset, rng: Generator) -> Examination:
    """Put a decisive leader to a fresh SMC, to flexible outsiders and to each challenge."""
    leader, needed = beliefs.leader, math.log(question.stop.decisive)
    fresh = refit(question, data, rng, _FRESH_SHARE)
    beliefs = with_lost_modes(question, pooled(beliefs, fresh), data, rng)
    log_factors = {"fresh SMC": fresh.lead_of(leader).log_factor}

    if doubt := doubt_about(question, beliefs):
        return Examination(beliefs, doubt, log_factors=log_factors)

    confirmed = min(log_factors["fresh SMC"], beliefs.lead_of(leader).margin)
    if confirmed < needed:
        factor = describe_bayes_factor(confirmed)
        objection = f"an independent refit gives a Bayes factor of only {factor}"
        return Examination(beliefs, objection, needed - confirmed, log_factors=log_factors)

    def outsiders() -> Iterator[tuple[str, Posterior]]:
        spared = question.analysis.spared.get(question.analysis.hypotheses[leader].name, ())
        for outsider in (each for each in question.analysis.outsiders if each.name not in spared):
            with suppress(ImpossibleData):
                yield outsider.name, infer(outsider, data, n_particles(question, ROUGH_SHARE), rng)

    challenges = (
        (name, reanalyse(question, beliefs, variants, data, rng))
        for name, variants in question.analysis.challenges.items()
    )
    return challenge(beliefs, leader, outsiders(), challenges, needed, log_factors)


def challenge(
    beliefs: Beliefs,
    leader: int,
    outsiders: Iterable[tuple[str, Posterior]],
    challenges: Iterable[tuple[str, Beliefs]],
    needed: float,
    log_factors: dict[str, float],
) -> Examination:
    """Set a leader against outsiders, then under other assumptions, up to the first objection.

    `needed` is the decisive log factor. Each check that runs is added to `log_factors`.
    """
    own = beliefs.posteriors[leader]
    for name, rival in outsiders:
        deficit = rival.log_evidence - own.log_evidence
        log_factors[name] = -deficit
        if deficit > math.log(OUTSIDER_DOUBT_FACTOR):
            error = math.hypot(rival.log_evidence_error, own.log_evidence_error)
            factor = describe_bayes_factor(deficit)
            objection = f"{name}, which is not in the study, fits better by a factor of {factor}"
            refutes_all = deficit - N_ERRORS * error > math.log(OUTSIDER_REFUTES_FACTOR)
            return Examination(beliefs, objection, math.inf, refutes_all, log_factors)

    clear = min(math.log(CHALLENGE_FACTOR), needed)
    for name, changed in challenges:
        lead = log_factors[name] = changed.lead_of(leader).log_factor
        if lead < clear:
            objection = f"the Bayes factor falls to {describe_bayes_factor(lead)} with {name}"
            return Examination(beliefs, objection, clear - lead, log_factors=log_factors)
    return Examination(beliefs, log_factors=log_factors)
