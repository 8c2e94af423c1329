"""The log evidence of any hypothesis from PyMC's own SMC, started at the prior.

PyMC tempers, resamples, moves and sums the evidence; labloop supplies only the two densities.
Importing this module imports PyMC, which takes seconds.
"""

import logging
from collections.abc import Callable

import numpy as np
import pymc as pm
from numpy.random import Generator
from pymc.smc.kernels import MH

from labloop.core.hypothesis import Hypothesis
from labloop.core.measurement import Dataset, FloatArray

# PyMC finds each step in β only to 1e-6, and a likelihood that spans more than a million nats
# needs finer ones. So the way is split into legs, each raising β by at most this factor.
_LEG = 1e4
# PyMC stops moving once the correlation with the start falls by less than this in a sweep.
_CORRELATION_THRESHOLD = 1e-4


class _Densities:
    """Answers PyMC's calls for single particles from one evaluation of the population."""

    def __init__(self, evaluate: Callable[[FloatArray], FloatArray]) -> None:
        self._evaluate = evaluate
        self._priors: list[float] = []
        self._likelihoods: list[float] = []
        self._rows: dict[bytes, int] = {}

    def expect(self, points: FloatArray) -> None:
        keys = np.ascontiguousarray(points).view(f"V{points[0].nbytes}").ravel().tolist()
        self._rows = dict(zip(keys, range(len(keys)), strict=True))
        self._priors, self._likelihoods = self._evaluate(points).tolist()

    def prior(self, point: FloatArray) -> float:
        return self._priors[self._rows[point.tobytes()]]

    def likelihood(self, point: FloatArray) -> float:
        return self._likelihoods[self._rows[point.tobytes()]]


def _kernel(population: FloatArray, densities: _Densities) -> type:
    class Kernel(MH):
        proposal_dist: Callable[..., FloatArray]

        def initialize_population(self) -> dict[str, FloatArray]:
            self.prior_logp_func = densities.prior
            self.likelihood_logp_func = densities.likelihood
            densities.expect(population)
            return {"point": population}

        def tune(self) -> None:
            super().tune()
            propose = self.proposal_dist

            def announced(**options: object) -> FloatArray:
                steps = propose(**options)
                densities.expect(self.tempered_posterior + steps * self.proposal_scales[:, None])
                return steps

            self.proposal_dist = announced

    return Kernel


def pymc_evidence(hypothesis: Hypothesis, data: Dataset, n_particles: int, rng: Generator) -> float:
    """Return the log evidence; -inf if no particle can produce the data."""
    likelihood = hypothesis.likelihood(data)
    particles = hypothesis.sample_prior(n_particles, rng)
    with np.errstate(all="ignore"):
        at_start = np.fmax(likelihood(particles)[0], -np.inf)
    alive = at_start[np.isfinite(at_start)]
    if not len(alive) or not particles.shape[1]:
        return float(at_start.max())

    n_legs = max(1, int(np.ceil(np.log(alive.max() - np.median(alive) + 1) / np.log(_LEG))))
    powers = [0.0, *_LEG ** np.arange(1.0 - n_legs, 1)]
    log_evidence = 0.0
    for before, after in zip(powers, powers[1:], strict=False):

        @np.errstate(all="ignore")
        def densities(points: FloatArray, low: float = before, high: float = after) -> FloatArray:
            values = likelihood(points)[0]
            base = hypothesis.log_prior(points) + (low * values if low else 0.0)
            return np.fmax(np.stack([base, (high - low) * values]), -np.inf)

        particles, gain = _sample(particles, densities, rng)
        log_evidence += gain
    return log_evidence


def _sample(
    particles: FloatArray, densities: Callable[[FloatArray], FloatArray], rng: Generator
) -> tuple[FloatArray, float]:
    # PyMC adds 1e-6 to its proposals' variances, so coordinates are stretched to dwarf that.
    unit = 1e-6 * particles.std(axis=0)
    kernel = _kernel(particles / unit, _Densities(lambda points: densities(points * unit)))
    logger = logging.getLogger("pymc")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with pm.Model(), np.errstate(all="ignore"):
            pm.Flat("point", shape=particles.shape[1])
            trace = pm.sample_smc(
                len(particles),
                kernel,
                chains=1,
                cores=1,
                random_seed=int(rng.integers(2**30)),
                progressbar=False,
                compute_convergence_checks=False,
                return_inferencedata=False,
                compile_kwargs={"mode": "FAST_COMPILE"},
                correlation_threshold=_CORRELATION_THRESHOLD,
            )
    finally:
        logger.setLevel(level)
    return trace["point"] * unit, float(np.ravel(trace.report.log_marginal_likelihood)[-1])
