"""What the residuals of readings show: the noise's memory, and a reading that breaks the fit."""

from itertools import accumulate
from typing import cast

import numpy as np
from numpy.random import Generator

from labloop.campaign.beliefs import ROUGH_SHARE, Beliefs, refit
from labloop.campaign.verdict import MIN_P_VALUE, check_fit
from labloop.core.measurement import Dataset, FloatArray, Measurement
from labloop.core.results import NoiseSummary
from labloop.models.memory import NoiseMemory
from labloop.models.parametric import ParametricHypothesis
from labloop.study.study import Question

# An outlier pulls the fit towards it, so its own residual need not be the largest.
_SUSPECTS = 3
_RESIDUAL_DRAWS = 100


def noise_processes(
    question: Question, beliefs: Beliefs, data: Dataset
) -> tuple[NoiseMemory, FloatArray] | None:
    """Return any memory, and its processes' probabilities averaged over the hypotheses."""
    hypotheses = cast(tuple[ParametricHypothesis, ...], question.analysis.hypotheses)
    if not isinstance(hypotheses[0], ParametricHypothesis) or not (memory := hypotheses[0].memory):
        return None
    total = np.zeros(len(memory.prior))
    for hypothesis, posterior, probability in zip(
        hypotheses, beliefs.posteriors, beliefs.probabilities, strict=True
    ):
        if probability > 0 and posterior.log_evidence > -np.inf:
            found = hypothesis.filter_of(posterior.particles, data, posterior.carried)
            total += probability * (found.shares @ posterior.weights)
    return memory, total / whole if (whole := total.sum()) > 0 else memory.probabilities


def describe_noise(question: Question, beliefs: Beliefs, data: Dataset) -> NoiseSummary | None:
    """Give each kind of noise its probability, and its size supposing that it is there."""
    if not (found := noise_processes(question, beliefs, data)):
        return None
    memory, weights = found
    persistence, step_variance, _, first_variance, _ = memory.processes.T
    correlated, drifting = weights * (first_variance > 0), weights * (persistence == 1)
    return {
        "independent": float(weights @ memory.is_independent),
        "correlated": float(correlated.sum()),
        "drifting": float(drifting.sum()),
        "correlation": float(correlated @ (persistence * first_variance) / (correlated.sum() or 1)),
        "drift": float(drifting @ np.sqrt(step_variance) / (drifting.sum() or 1)),
    }


def is_latest_wild(question: Question, beliefs: Beliefs, data: Dataset, sds: float) -> bool:
    """Whether the latest measurement is further than this from most of the leader's particles."""
    leader = question.analysis.hypotheses[beliefs.leader]
    posterior = beliefs.posteriors[beliefs.leader]
    if isinstance(leader, ParametricHypothesis):
        squares = leader.latest_misfits(posterior.carried)
        if squares is not None:
            return bool(posterior.weights @ (squares <= sds**2) < 0.5)
    worst = worst_misfits(question, beliefs, data[-1:])
    return worst is not None and worst[0] > sds


def worst_misfits(question: Question, beliefs: Beliefs, data: Dataset) -> FloatArray | None:
    """Return each measurement's largest residual under the leader in sds, if it has residuals."""
    leader = beliefs.leader
    if not data or not (expectations := question.analysis.hypotheses[leader].expectations(data)):
        return None
    mean, variance = expectations(beliefs.posteriors[leader].evenly(_RESIDUAL_DRAWS))
    readings = [each.values for each in data]
    with np.errstate(all="ignore"):
        squares = (np.concatenate(readings)[:, None] - mean) ** 2 / variance
    # A failed simulation sorts last, as a bad fit would.
    squares.sort()
    typical = np.sqrt(np.fmin(squares[:, _RESIDUAL_DRAWS // 2], np.inf))
    return np.maximum.reduceat(typical, [0, *accumulate(map(len, readings[:-1]))])


def find_outlier(
    question: Question, beliefs: Beliefs, data: Dataset, rng: Generator
) -> Measurement | None:
    """Return the measurement without which some hypothesis fits, if there is such a one."""
    if len(data) < 2 or (worst := worst_misfits(question, beliefs, data)) is None:
        return None
    outlier, best = None, -np.inf
    for index in np.argsort(-worst, kind="stable")[:_SUSPECTS]:
        rest = [*data[:index], *data[index + 1 :]]
        without = refit(question, rest, rng, ROUGH_SHARE)
        log_evidence = without.posteriors[without.leader].log_evidence
        fits = max(check_fit(question, without, rest, rng).values()) >= MIN_P_VALUE
        if fits and log_evidence > best:
            outlier, best = data[index], log_evidence
    return outlier
