"""The answer where each model is the last with one more lifetime.

The simpler model can seldom win outright, since a faint extra component is never ruled out. What
can be said is how many lifetimes are needed, and how bright one more could be.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields

import numpy as np

from labloop.core.measurement import Dataset, FloatArray
from labloop.inference.smc import infer
from labloop.tcspc.figures.times import describe_time
from labloop.tcspc.laws.decays import DECAY_LAWS
from labloop.tcspc.laws.law import fractions, numbered
from labloop.tcspc.likelihood.hypothesis import PhotonHypothesis, Population

# Lifetimes closer than this factor pass for one, however the photons are shared between them.
DISTINCT = 2.0
_PARTICLES = 400
# The faintest of n components has 1 / n at most, and this share of that is no limit.
_USELESS_LIMIT = 0.7
_NUMBERS = ("one", "two", "three", "four")
_ORDINALS = ("a second", "a third", "a fourth")


class _Distinct(PhotonHypothesis):
    """Keeps its lifetimes apart, and the faintest one clear of scatter and background."""

    def possible(self, particles: FloatArray) -> np.ndarray:
        p = Population(self, particles).values
        lifetimes_ns, shares = numbered(p, "tau{}_ns"), fractions(p, "intensity{}")
        faintest_ns = lifetimes_ns[np.arange(len(shares)), shares.argmin(axis=1)]
        shortest_ns, longest_ns = self.noise.sample({}).response.visible_ns
        apart = (np.diff(np.log(np.sort(lifetimes_ns))) >= np.log(DISTINCT)).all(axis=1)
        return apart & (faintest_ns > shortest_ns) & (faintest_ns < longest_ns)


def nested_finding(
    hypotheses: Sequence[PhotonHypothesis],
    log_evidences: Sequence[float],
    data: Dataset,
    log_decisive: float,
) -> str | None:
    """Say how many lifetimes the data need, if the leader is a sum of exponentials."""
    sums = {
        law.n_discrete: index
        for index, hypothesis in enumerate(hypotheses)
        if (law := hypothesis.kinetics.law) == DECAY_LAWS.get(f"{law.n_discrete}exp")
    }
    if int(np.argmax(log_evidences)) not in sums.values():
        return None
    return lifetimes_needed(
        {n: log_evidences[index] for n, index in sums.items()},
        log_decisive,
        lambda n: _excluded(hypotheses[sums[n]], data),
    )


def lifetimes_needed(
    log_evidences: Mapping[int, float],
    log_decisive: float,
    excluded: Callable[[int], str | None] = lambda n: None,
) -> str | None:
    """Say so in words, given each model by its number of lifetimes."""
    if len(log_evidences) < 2:
        return None
    best = max(log_evidences.values())
    n = min(n for n, log_evidence in log_evidences.items() if best - log_evidence < log_decisive)
    clauses = []
    if n - 1 in log_evidences:
        clauses.append(f"{_NUMBERS[n - 1]} lifetimes are needed")
    elif log_evidences[n] == best:
        clauses.append(f"{_NUMBERS[n - 1]} lifetime{'s are' if n > 1 else ' is'} enough")
    else:
        clauses.append(f"{_ORDINALS[n - 1]} lifetime is neither shown nor ruled out")
    if n + 1 in log_evidences and (limit := excluded(n + 1)):
        clauses.append(f"{_ORDINALS[n - 1]} {limit}")
    return "; ".join(clauses) or None


def _excluded(hypothesis: PhotonHypothesis, data: Dataset) -> str | None:
    """Say how bright the faintest of these lifetimes can be, and for which lifetimes that holds."""
    if hypothesis.scopes.variables:
        return None
    distinct = _Distinct(**{f.name: getattr(hypothesis, f.name) for f in fields(hypothesis)})
    rng = np.random.default_rng(0)
    if distinct.possible(hypothesis.sample_prior(10 * _PARTICLES, rng)).mean() < 0.005:
        return None  # The study's priors keep the lifetimes together.
    posterior = infer(distinct, data, _PARTICLES, rng)
    draws = distinct.parameters(posterior.draws(_PARTICLES, rng))
    shares = [draws[f"intensity{k + 1}"] for k in range(hypothesis.kinetics.law.n_discrete)]
    if not posterior.converged:
        return None
    share = np.quantile(np.abs(shares).min(axis=0), 0.95)
    if share > _USELESS_LIMIT / hypothesis.kinetics.law.n_discrete:
        return "is not excluded by these data, even if it is about as bright as the others"
    shortest, longest = (describe_time(t, 2) for t in distinct.noise.sample({}).response.visible_ns)
    return (
        f"with over {100 * share:.2g} % of the photons is excluded only if it differs from the "
        f"others by a factor of {DISTINCT:g} or more (at 95 %, from {shortest} to {longest})"
    )
