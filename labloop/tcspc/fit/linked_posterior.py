"""The calibrated posterior of a global fit, which may have hundreds of parameters.

Least squares finds the mode and a normal distribution around it. A population drawn from that is
then tempered into the posterior. In many dimensions it moves by preconditioned Crank-Nicolson
steps (Cotter, Roberts, Stuart and White, Stat. Sci. 28, 424, 2013), which lose nothing to the
directions that are normal already.
"""

from dataclasses import replace

import numpy as np
from numpy.random import Generator
from scipy.special import chdtrc

from labloop.core.measurement import SAMPLE, FloatArray
from labloop.inference.evidence import KINSHIP
from labloop.inference.moves import MAX_SWEEPS, Cloud, Path, metropolis, mixed_move, standardised
from labloop.inference.smc import Posterior
from labloop.inference.weights import effective_sample_size, normalised, resample
from labloop.tcspc.fit.least_squares import Misfit, Part, covariance_root
from labloop.tcspc.fit.linking import Linked
from labloop.tcspc.likelihood.hypothesis import Population
from labloop.tcspc.likelihood.joint import Whitened
from labloop.tcspc.likelihood.noise import MAIN, Sample
from labloop.tcspc.likelihood.response import Response

_PARTICLES = 400
_MOST_STEPS, _SWEEPS_ON_THE_WAY = 20, 6
_MOST_SWEEPS = 4 * MAX_SWEEPS
_ACCEPTANCE = 0.3
# Up to here a run's usual moves can learn the particles' shape, which suits curved ridges.
_FEW_DIMENSIONS = 16
# The correlation with its start at which a population has mixed, or has failed to.
_MIXED, _STUCK = 0.4, 0.9
# Shift and scatter leave this much doubt about the photons in each polarised decay.
_BRIGHTNESS_ERROR = 0.007


class LinkedLikelihood:
    """The calibrated likelihood, to second order, with every instrument term integrated out."""

    def __init__(self, linked: Linked) -> None:
        self.linked = linked
        observed, parts = linked.hypothesis.noise.observe(linked.data), []
        self.n_bins, normaliser, first_seen = 0, 0.0, dict[Response, Sample]()
        for prepared in observed.prepared.values():
            model, sample = prepared.model, prepared.sample
            if len(linked.decays) > 1:
                # Decays with one IRF share its smooth errors, and each has its own of equal size.
                sample = first_seen.setdefault(model.histogram.response, sample)
                own = np.hstack([model.own, observed.discrepancy.smooth * model.smooth])
                model = replace(model, own=own)
            whitened = observed.whiten(model, sample)
            parts.append(self._part(int(model.histogram.setting[SAMPLE]), whitened))
            self.n_bins += len(whitened.residual)
            normaliser += whitened.log_normaliser
        self.misfit = Misfit(parts, *linked.normal_prior)
        self.log_normaliser = normaliser - self.misfit.log_determinant / 2

    def _part(self, k: int, whitened: Whitened) -> Part:
        linked, record = self.linked, self.linked.records[k]
        is_tied = linked.is_polarised and record.source.role == MAIN
        error = float(np.hypot(_BRIGHTNESS_ERROR, whitened.photons**-0.5))

        def residuals(particles: FloatArray) -> FloatArray:
            population = Population(linked.hypothesis, particles)
            decays = population.coordinates(linked.data[k].setting)
            misses = whitened.residual - whitened.departure(decays) @ whitened.basis.T
            parts = [misses, linked.walls(population, k, particles)]
            if is_tied:
                photons = 1 / (decays @ whitened.gauge)
                parts.append(linked.brightness(population, k, photons)[:, None] / error)
            return np.hstack(parts)

        with np.errstate(all="ignore"):
            n_rows = residuals(linked.prior_draws[:1]).shape[1]
        padding = (0, n_rows - len(whitened.residual)), (0, 0)
        shared = {key: np.pad(block, padding) for key, block in whitened.shared.items()}
        if is_tied:
            shared |= linked.brightness_term(n_rows, error)
        group = None if linked.is_polarised else record.response
        return Part(linked.columns[k], residuals, group, shared, whitened.noise_gains)

    def log_likelihood(self, points: FloatArray) -> FloatArray:
        if len(self.linked.decays) > 1:
            return self.log_normaliser - self.misfit.of_data(points) / 2
        # A run's likelihood, which goes beyond second order, so that the evidences can be compared.
        return self.linked.hypothesis.likelihood(self.linked.data)(points)[0]

    def _heights(self, points: FloatArray) -> FloatArray:
        return self.linked.log_prior(points) + self.log_likelihood(points)

    @np.errstate(all="ignore")
    def has_lost_mode(self, posterior: Posterior, starts: FloatArray) -> bool:
        """Whether these starts lead clearly higher than any particle of a posterior has come."""
        if (mode := self.misfit.minimum(starts)) is None:
            return False
        heights = self._heights(np.vstack([mode.point, posterior.particles]))
        return bool(heights[0] > heights[1:].max() + 1)

    def p_value(self, posterior: Posterior) -> float:
        return float(chdtrc(self.n_bins, self.misfit.of_data(posterior.particles[::8])).mean())

    @np.errstate(all="ignore")
    def posterior(self, starts: FloatArray, rng: Generator) -> Posterior:
        """Return equally weighted points around the best mode that these starts lead to."""
        d, even = starts.shape[1], np.full(_PARTICLES, -np.log(_PARTICLES))
        if (mode := self.misfit.minimum(starts)) is None:
            return Posterior(starts[:1].repeat(_PARTICLES, axis=0), even, -np.inf, 0.0, 0, False)
        root = covariance_root(mode.precision, self.misfit.spread)
        constant = np.linalg.slogdet(root)[1] + d / 2 * np.log(2 * np.pi)

        def path(noise: FloatArray) -> FloatArray:
            """Return the logs of the normal, and of the posterior over it."""
            points, normal = mode.point + noise @ root.T, -0.5 * np.vecdot(noise, noise)
            height = self._heights(points)
            return np.stack(
                [normal, np.nan_to_num(constant + height - normal, nan=-np.inf, neginf=-np.inf)]
            )

        noise, log_evidence, error, is_mixed = _tempered(path, d, rng)
        converged = is_mixed and mode.is_reached
        return Posterior(mode.point + noise @ root.T, even, log_evidence, error, 0, converged)


def _tempered(path: Path, d: int, rng: Generator) -> tuple[FloatArray, float, float, bool]:
    """Carry N(0, 1) along a path. Return draws, the log of its mass, that error, and success."""
    noise = rng.standard_normal((_PARTICLES, d))
    cloud, power, log_mass, variance = Cloud(noise, path(noise)), 0.0, 0.0, 0.0
    if not np.isfinite(cloud.terms[1]).any():
        return noise, -np.inf, 0.0, False
    move = mixed_move if d <= _FEW_DIMENSIONS else _normal_move
    for steps_left in range(_MOST_STEPS, 0, -1):
        heights = cloud.terms[1]
        step, goal = 1 - power, np.isfinite(heights).sum() / 2
        while steps_left > 1 and effective_sample_size(step * heights) < goal:
            step *= 0.8
        size = effective_sample_size(step * heights)
        log_mass += normalised(step * heights)[1] - np.log(_PARTICLES)
        variance += KINSHIP * max(1 / size - 1 / _PARTICLES, 0)
        power = 1.0 if step == 1 - power else power + step
        chosen = resample(step * heights, _PARTICLES, rng)
        cloud, correlation = move(
            Cloud(cloud.particles[chosen], cloud.terms[:, chosen]), path, power, rng
        )
        if power == 1:
            break
    is_mixed = size >= goal / 2 and correlation < _STUCK
    return cloud.particles, float(log_mass), float(np.sqrt(variance)), bool(is_mixed)


def _normal_move(cloud: Cloud, path: Path, power: float, rng: Generator) -> tuple[Cloud, float]:
    """Move by steps that keep N(0, 1). Return the largest correlation that is left, too."""
    unchanged = np.eye(cloud.particles.shape[1])
    start, stride = standardised(cloud, unchanged), 0.6
    for sweep in range(_SWEEPS_ON_THE_WAY if power < 1 else _MOST_SWEEPS):
        tried = np.sqrt(1 - stride**2) * cloud.particles + stride * rng.standard_normal(
            cloud.particles.shape
        )
        proposed = Cloud(tried, path(tried))
        cloud, taken = metropolis(cloud, proposed, power, rng, cloud.terms[0] - proposed.terms[0])
        stride = min(stride * np.exp(3 * (taken - _ACCEPTANCE)), 1.0)
        correlation = float(np.vecdot(start, standardised(cloud, unchanged)).max())
        # Only a population that would otherwise count as stuck gets more than the usual sweeps.
        if correlation < (_MIXED if sweep + 1 < MAX_SWEEPS else _STUCK):
            break
    return cloud, correlation
