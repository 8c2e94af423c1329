"""What a large set of readings would show, by Laplace's approximation.

Truths are drawn from the beliefs, and every hypothesis is fitted to each truth's noise-free
readings. About that fit the hypothesis is taken to be linear, with its present population as a
normal prior. Its evidence then has a closed form, for the set and for the set with any one
setting more. Particles alone cannot do this: after a plate, hardly one of them still fits.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from labloop.core.hypothesis import Predictive
from labloop.core.measurement import FloatArray, Setting
from labloop.design.ensemble import RANKING_PARTICLES, Ensemble, is_normal, noise_variance

_GAUSS_NEWTON_STEPS = 10
# Of a finite difference, in sds of the population.
_NUDGE = 1e-4
# A rival this many sds of the noise away is as good as ruled out, and squares stay finite.
_FARTHEST = 1e8


class Learned(NamedTuple):
    """One hypothesis after a set of readings. Each has shape (n_truths, n_candidates)."""

    chi_squared: FloatArray
    log_shrinkage: FloatArray  # ln(volume before / volume after), of the parameters
    squared_error: FloatArray  # of the target, in units of its present sd


@dataclass(frozen=True)
class Fits:
    """One hypothesis, linear about its fit to each truth. A row is its slopes, then its residual.

    Attributes
    ----------
    prior, target
        Shapes (n_truths, n_dimensions, n_dimensions + 1) and (n_truths, 0 or 1, n_dimensions + 1).
    readings
        Shape (n_truths, n_settings, n_values, n_dimensions + 1), in units of the noise.
    """

    prior: FloatArray
    readings: FloatArray
    target: FloatArray

    def triangle(self, counts: FloatArray) -> FloatArray:
        """Return the R of least squares, with each setting measured that many times."""
        used = np.flatnonzero(counts)
        n_truths, _, _, width = self.readings.shape
        rows = self.readings[:, used] * np.sqrt(counts[used])[:, None, None]
        stacked = [self.prior, rows.reshape(n_truths, -1, width), np.zeros((n_truths, 1, width))]
        return np.asarray(np.linalg.qr(np.concatenate(stacked, axis=1), mode="r"))

    def with_each(self, counts: FloatArray, repeats: int) -> Learned:
        """Return what `counts` would show with each setting in turn added, `repeats` times."""
        triangle = self.triangle(counts)
        chi_squared = triangle[:, -1, -1, None] ** 2
        triangle[:, -1, -1] = 1
        log_shrinkage = np.log(np.abs(np.einsum("tii->ti", triangle))).sum(axis=1, keepdims=True)
        # In these coordinates the posterior is a unit normal, and residuals are from its mean.
        whiten = np.linalg.inv(triangle).swapaxes(1, 2)
        readings = self.readings.transpose(2, 0, 3, 1)
        rows = [whiten * np.sqrt(repeats) @ each for each in readings]
        rows += [whiten @ each[..., None] for each in self.target.swapaxes(0, 1)]
        for _ in readings:
            row, *rows = rows
            slopes, residual = row[:, :-1], row[:, -1]
            variance = 1 + np.einsum("tds,tds->ts", slopes, slopes)
            chi_squared = chi_squared + residual**2 / variance
            log_shrinkage = log_shrinkage + np.log(variance) / 2
            rows = [_given(each, row, variance) for each in rows]
        squared_error = sum(((each**2).sum(axis=1) for each in rows), np.zeros_like(chi_squared))
        return Learned(chi_squared, log_shrinkage, squared_error)


def _given(row: FloatArray, reading: FloatArray, variance: FloatArray) -> FloatArray:
    """Return a row once a reading is known, by Potter's square-root update."""
    shared = (row[:, :-1] * reading[:, :-1]).sum(axis=1)
    change = reading * (shared / variance)[:, None]
    change[:, :-1] /= 1 + variance[:, None] ** -0.5
    return row - change


class Truths:
    """Draws from the beliefs, with their readings at a pool of settings.

    Attributes
    ----------
    hypotheses
        The index of each truth's hypothesis.
    alive
        The share of the draws that could be simulated at every setting. Only those are kept.
    """

    def __init__(
        self, ensemble: Ensemble, pool: Sequence[Setting], n: int, *, with_target: bool
    ) -> None:
        self._ensemble, self._pool, self._with_target = ensemble, pool, with_target
        self._starts = ensemble.subsample(RANKING_PARTICLES)
        self._frames = [_frame(each) for each in self._starts.particles]
        drawn = ensemble.subsample(n, mixture=True)
        predictives = drawn.forecast(pool)
        variance = drawn.pool([noise_variance(each) for each in predictives])
        # Hypotheses may differ in their noise. Other families tie its size to the mean.
        self._with_noise = all(map(is_normal, predictives)) and any(
            np.abs(noise_variance(each) / variance[0] - 1).max() > 1e-9 for each in predictives
        )
        shape = len(variance), len(pool), -1
        values = drawn.pool([self._values(each, len(pool)) for each in predictives])
        noise = np.sqrt(variance).reshape(shape)
        if self._with_noise:
            noise = np.concatenate([noise, np.full_like(noise, np.sqrt(2))], axis=2)
        targets = drawn.pool(drawn.targets) if with_target else np.zeros(len(values))
        alive = np.isfinite(values).all(axis=(1, 2)) & np.isfinite(targets)
        self.alive = float(alive.mean())
        self.hypotheses = np.repeat(np.arange(len(drawn.sizes)), drawn.sizes)[alive]
        self._readings, self._targets = values[alive], targets[alive]
        self._noise = np.maximum(noise[alive], 1e-100)

    def _values(self, predictive: Predictive, n_settings: int) -> FloatArray:
        """Return shape (n_particles, n_settings, n_values): means, then any log variances."""
        parts = [predictive.mean]
        if self._with_noise:
            parts.append(np.log(noise_variance(predictive) + 1e-300))
        return np.concatenate([each.reshape(len(each), n_settings, -1) for each in parts], axis=2)

    def fit(self, counts: FloatArray) -> list[Fits]:
        """Fit each hypothesis to each truth, with the pool's settings measured that many times."""
        used = np.flatnonzero(counts)
        best = self._nearest(counts)
        steps = [np.zeros_like(each) for each in best]
        least = np.full((len(best), len(self.hypotheses)), np.inf)
        for _ in range(_GAUSS_NEWTON_STEPS):
            tried = [at + step for at, step in zip(best, steps, strict=True)]
            for index, fits in enumerate(self._linear(tried, used)):
                misfit = (fits.readings[..., -1] ** 2).sum(axis=2) @ counts[used]
                misfit += (tried[index] ** 2).sum(axis=1)
                better = misfit < least[index]
                triangle = fits.triangle(counts[used])[better, :-1]
                least[index, better], best[index][better] = misfit[better], tried[index][better]
                steps[index] /= 4
                steps[index][better] = np.linalg.solve(triangle[..., :-1], triangle[..., -1:])[
                    ..., 0
                ]
        return self._linear(best, np.arange(len(self._pool)))

    def _nearest(self, counts: FloatArray) -> list[FloatArray]:
        """Return, for each hypothesis and truth, the particle that fits best."""
        used, n = np.flatnonzero(counts), len(self.hypotheses)
        weights = (counts[used, None] / self._noise[:, used] ** 2).reshape(n, -1)
        readings = self._readings[:, used].reshape(n, -1)
        predictives = self._starts.forecast([self._pool[index] for index in used.tolist()])
        nearest = []
        for particles, predictive, (centre, axes) in zip(
            self._starts.particles, predictives, self._frames, strict=True
        ):
            values = self._values(predictive, len(used)).reshape(len(particles), -1)
            misfits = weights @ values.T**2 - 2 * (weights * readings) @ values.T
            rows = np.nan_to_num(misfits, nan=np.inf).argmin(axis=1)
            nearest.append((particles[rows] - centre) @ np.linalg.pinv(axes))
        return nearest

    def _linear(self, positions: Sequence[FloatArray], used: np.ndarray) -> list[Fits]:
        """Linearise each hypothesis about positions, which are in sds of its population."""
        ensemble, n = self._ensemble, len(self.hypotheses)
        populations = []
        for at, (centre, axes) in zip(positions, self._frames, strict=True):
            nudged = at + _NUDGE * np.eye(len(axes) + 1, len(axes))[:, None]
            populations.append(np.concatenate(centre + nudged @ axes))
        forecaster = ensemble.analysis.forecast(populations, ensemble.data)
        fits = []
        for index, predictive in enumerate(forecaster([self._pool[i] for i in used])):
            at = positions[index]
            unit = np.broadcast_to(np.eye(at.shape[1]), (*at.shape, at.shape[1]))
            prior = np.concatenate([unit, -at[..., None]], axis=2)
            values = self._values(predictive, len(used))
            readings = _rows(values, self._readings[:, used], self._noise[:, used])
            target = np.empty((n, 0, at.shape[1] + 1))
            if self._with_target:
                values = ensemble.target_of(index, populations[index])[:, None]
                target = _rows(values, self._targets[:, None], self._targets.std() or 1.0)
            fits.append(Fits(prior, readings, target))
        return fits


def _rows(nudged: FloatArray, true: FloatArray, noise: FloatArray | float) -> FloatArray:
    """Turn values at each nudge and then at none into slopes and a residual, on the last axis."""
    nudged = nudged.reshape(-1, *true.shape)
    slopes = np.nan_to_num((nudged[:-1] - nudged[-1]) / _NUDGE / noise)
    # Parameters that cannot be simulated do not fit.
    residual = np.nan_to_num((true - nudged[-1]) / noise, nan=np.inf)
    rows = np.concatenate([slopes, residual[None]]).clip(-_FARTHEST, _FARTHEST)
    return np.moveaxis(rows, 0, -1)


def _frame(particles: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return a population's mean and, as rows, its principal axes at the length of one sd."""
    centre = particles.mean(axis=0)
    _, sizes, axes = np.linalg.svd(particles - centre, full_matrices=False)
    return centre, axes * sizes[:, None] / np.sqrt(len(particles))
