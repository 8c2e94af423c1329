"""What is believed about each hypothesis, and the pure steps that change it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.random import Generator

from labloop.core.deferred import Stream
from labloop.core.hypothesis import Hypothesis
from labloop.core.measurement import Dataset, FloatArray
from labloop.core.progress import counted
from labloop.inference import smc
from labloop.inference.evidence import combine
from labloop.inference.smc import ImpossibleData, Posterior
from labloop.inference.weights import normalised
from labloop.study.study import Question

# Monte Carlo errors allowed for wherever an estimate is compared with a limit.
N_ERRORS = 2.0
# Two runs further apart than this many errors have found different modes.
_DISAGREEMENT = 5.0
# Other assumptions and outsiders are tried for gross differences, which need fewer particles.
ROUGH_SHARE = 0.4
_FEWEST_PARTICLES = 300


@dataclass(frozen=True)
class Lead:
    """A hypothesis against its closest rival, in nats.

    `margin` is the lead that is certain: against every rival, after Monte Carlo error, and by
    both the Bayes factor and the posterior odds, so that no prior weight makes a verdict.
    """

    log_factor: float
    error: float
    margin: float


@dataclass(frozen=True, eq=False)
class Beliefs:
    """One posterior for each hypothesis. One that the data rule out has a log evidence of -inf."""

    posteriors: tuple[Posterior, ...]
    prior: tuple[float, ...]

    @cached_property
    def probabilities(self) -> FloatArray:
        if len(self.prior) == 1:
            return np.ones(1)
        log_odds = np.log(self.prior) + [each.log_evidence for each in self.posteriors]
        return normalised(log_odds)[0] if log_odds.max() > -np.inf else np.array(self.prior)

    @cached_property
    def leader(self) -> int:
        return int(self.probabilities.argmax())

    @property
    def unconverged(self) -> list[int]:
        """The hypotheses whose sampler failed its checks. Their evidence may be far too low."""
        return [
            index
            for index, each in enumerate(self.posteriors)
            if not each.converged and each.log_evidence > -math.inf
        ]

    def lead_of(self, index: int) -> Lead:
        own = self.posteriors[index]
        if own.log_evidence == -math.inf:
            return Lead(-math.inf, 0.0, -math.inf)
        closest, margin = (math.inf, 0.0), math.inf
        for other, rival in enumerate(self.posteriors):
            if other != index:
                log_factor = own.log_evidence - rival.log_evidence
                error = math.hypot(own.log_evidence_error, rival.log_evidence_error)
                handicap = min(0.0, math.log(self.prior[index] / self.prior[other]))
                closest = min(closest, (log_factor, error))
                margin = min(margin, log_factor + handicap - N_ERRORS * error)
        return Lead(*closest, margin)

    @cached_property
    def lead(self) -> Lead:
        return self.lead_of(self.leader)


def n_particles(question: Question, share: float = 1.0) -> int:
    n = question.inference.particles
    return max(round(share * n), min(n, _FEWEST_PARTICLES))


def update(
    question: Question, beliefs: Beliefs, earlier: Dataset, added: Dataset, rng: Generator | Stream
) -> Beliefs:
    """Take `added` into beliefs that have seen `earlier`."""

    def step(index: int, posterior: Posterior) -> Posterior:
        return smc.assimilate(posterior, question.analysis.hypotheses[index], earlier, added, rng)

    return _stepped(beliefs, step)


def refit(question: Question, data: Dataset, rng: Generator, share: float = 1.0) -> Beliefs:
    """Run a fresh SMC from the priors on all the data, with a share of the usual particles."""
    n = n_particles(question, share)
    priors = tuple(smc.from_prior(each, n, rng) for each in question.analysis.hypotheses)
    return update(question, Beliefs(priors, question.prior), (), data, rng)


def reanalyse(
    question: Question,
    beliefs: Beliefs,
    variants: Sequence[Hypothesis],
    data: Dataset,
    rng: Generator,
) -> Beliefs:
    """Return the beliefs under other assumptions about the same hypotheses."""

    def step(index: int, posterior: Posterior) -> Posterior:
        hypothesis = question.analysis.hypotheses[index]
        return smc.reanalyse(posterior, hypothesis, variants[index], data, rng)

    return _stepped(thinned(question, beliefs, rng), step)


def thinned(question: Question, beliefs: Beliefs, rng: Generator) -> Beliefs:
    """Return the beliefs with fewer particles, for a rough answer."""
    n = n_particles(question, ROUGH_SHARE)
    log_weights = np.full(n, -math.log(n))
    posteriors = (
        replace(each, particles=each.draws(n, rng), log_weights=log_weights, carried=())
        for each in beliefs.posteriors
    )
    return Beliefs(tuple(posteriors), beliefs.prior)


def doubt_about(question: Question, beliefs: Beliefs) -> str | None:
    """Say which hypotheses have not converged, if any."""
    names = ", ".join(question.names[index] for index in beliefs.unconverged)
    return f"the sampler has not converged for {names}" if names else None


def with_lost_modes(question: Question, beliefs: Beliefs, data: Dataset, rng: Generator) -> Beliefs:
    """Search each hypothesis's whole prior for modes that its population has lost."""
    hypotheses = question.analysis.hypotheses
    return _stepped(beliefs, lambda i, each: smc.second_look(each, hypotheses[i], data, rng))


def pooled(running: Beliefs, fresh: Beliefs) -> Beliefs:
    """Merge two independent runs on the same data."""
    posteriors = [_pool(*pair) for pair in zip(running.posteriors, fresh.posteriors, strict=True)]
    return Beliefs(tuple(posteriors), running.prior)


def _pool(running: Posterior, fresh: Posterior) -> Posterior:
    lower, higher = sorted((running, fresh), key=lambda each: each.log_evidence)
    error = math.hypot(running.log_evidence_error, fresh.log_evidence_error)
    if not higher.log_evidence - lower.log_evidence <= _DISAGREEMENT * error:
        # A sampler that misses a mode reports too little evidence, never too much.
        return _resized(higher, len(running.particles))
    if fresh.converged and not running.converged:
        return _resized(fresh, len(running.particles))
    log_evidence, variance = combine(
        (running.log_evidence, running.log_evidence_error**2),
        (fresh.log_evidence, fresh.log_evidence_error**2),
    )
    return replace(running, log_evidence=log_evidence, log_evidence_error=math.sqrt(variance))


def _resized(posterior: Posterior, n: int) -> Posterior:
    rows = np.arange(n) * len(posterior.particles) // n
    log_weights = posterior.log_weights[rows] - normalised(posterior.log_weights[rows])[1]
    return replace(
        posterior, particles=posterior.particles[rows], log_weights=log_weights, carried=()
    )


def _stepped(beliefs: Beliefs, step: Callable[[int, Posterior], Posterior]) -> Beliefs:
    posteriors = []
    for index, posterior in enumerate(counted(beliefs.posteriors, "hypotheses")):
        try:
            alive = posterior.log_evidence > -math.inf
            posteriors.append(step(index, posterior) if alive else posterior)
        except ImpossibleData:
            posteriors.append(replace(posterior, log_evidence=-math.inf, log_evidence_error=0.0))
    return Beliefs(tuple(posteriors), beliefs.prior)
