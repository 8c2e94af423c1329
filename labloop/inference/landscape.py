"""A log posterior with its slope and curvature, by finite differences over many points at once.

Points far in the tails overflow, so callers silence NumPy's warnings.
"""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np

from labloop.core.hypothesis import Hypothesis
from labloop.core.measurement import Dataset, FloatArray

# Steps in prior sds. A first difference must stay within a ridge a millionth of the prior wide.
# A second difference loses twice as many digits to rounding, so it needs a longer step.
_FIRST_DIFFERENCE, _SECOND_DIFFERENCE = 1e-6, 3e-5
_BLOCK_ELEMENTS = 2**20


def prior_spread(hypothesis: Hypothesis) -> tuple[FloatArray, FloatArray]:
    """Return each coordinate's prior median, and an sd that heavy tails do not inflate."""
    draws = hypothesis.sample_prior(2000, np.random.default_rng(0))
    low, median, high = np.quantile(draws, [0.16, 0.5, 0.84], axis=0)
    return median, (high - low) / 2


@runtime_checkable
class Summarising(Protocol):
    """A hypothesis that has no plain residuals, but whose likelihood is nearly a sum of squares."""

    def summaries(self, data: Dataset) -> Callable[[FloatArray], FloatArray]:
        """Return particles -> predictions (n_values, n_particles) whose noise is N(0, 1)."""


@dataclass(frozen=True)
class Curvature:
    """Precisions (n, d), each at least the prior's 1, and their axes as columns (n, d, d).

    Where there are residuals, `bend` takes steps (n, m, d) from the points, and returns the slope
    that each step's departure from a straight line adds.
    """

    precisions: FloatArray
    axes: FloatArray
    bend: Callable[[FloatArray], FloatArray] | None

    def steps(self, slopes: FloatArray, dampings: FloatArray) -> FloatArray:
        """Return Newton's steps (n, m, d) for slopes (n, m or 1, d) and dampings (n, m)."""
        along = slopes @ self.axes / (self.precisions[:, None] + dampings[..., None])
        return along @ self.axes.mT


class Landscape:
    """Prior times likelihood^power. Steps and derivatives are in units of the prior's sds."""

    def __init__(self, hypothesis: Hypothesis, data: Dataset) -> None:
        self.hypothesis = hypothesis
        self.scales = prior_spread(hypothesis)[1]
        self._power = 1.0
        self._likelihood = hypothesis.likelihood(data)
        self._expectations = hypothesis.expectations(data)
        self._summaries = (
            hypothesis.summaries(data) if isinstance(hypothesis, Summarising) else None
        )
        self._readings = np.concatenate([each.values for each in data])

    def sharpened(self, power: float) -> "Landscape":
        other = copy(self)
        other._power = power
        return other

    @property
    def has_residuals(self) -> bool:
        return self._expectations is not None

    @property
    def n_readings(self) -> int:
        return len(self._readings)

    @property
    def step_cost(self) -> int:
        """How many simulations one point's slope and curvature take, at most."""
        d = len(self.scales)
        return 3 * d + 1 if self.has_residuals else d * (d + 3) + 1

    def blocks(self, rows: np.ndarray) -> list[np.ndarray]:
        """Split rows of points, so that the curvature of each part takes bounded memory."""
        width = len(self._readings) if self.has_residuals else len(self.scales)
        n_blocks = 1 + len(rows) * self.step_cost * width // _BLOCK_ELEMENTS
        return [each for each in np.array_split(rows, n_blocks) if len(each)]

    def height(self, points: FloatArray) -> FloatArray:
        """Return the log density at points of shape (..., d); -inf where it is undefined."""
        flat = points.reshape(-1, points.shape[-1])
        heights = self.hypothesis.log_prior(flat) + self._power * self._likelihood(flat)[0]
        return np.where(np.isfinite(heights), heights, -np.inf).reshape(points.shape[:-1])

    def slope(self, points: FloatArray) -> FloatArray:
        """Return shape (n, d); zero along an axis on which a simulation fails."""
        nudges = np.diag(_FIRST_DIFFERENCE * self.scales)
        up, down = self.height(points[:, None] + np.stack([nudges, -nudges])[:, None])
        return _finite((up - down) / (2 * _FIRST_DIFFERENCE))

    def curvature(self, points: FloatArray) -> Curvature:
        """Use the Fisher information where there are residuals or summaries, else the Hessian."""
        if self._summaries:
            return self._of_summaries(points, self._summaries)
        if self._expectations is None:
            return _decomposed(self._hessian(points), None)
        expectations, (n, d) = self._expectations, points.shape

        def moments(steps: FloatArray) -> FloatArray:
            flat = (points[:, None] + steps * self.scales).reshape(-1, d)
            return expectations(flat).reshape(2, len(self._readings), n, -1).swapaxes(1, 2)

        means, variances = moments(np.eye(d + 1, d, -1) * _FIRST_DIFFERENCE)
        mean, variance = means[..., :1], variances[..., :1]
        root_weight = np.sqrt(self._power / variance)
        by_mean = (means[..., 1:] - mean) * root_weight / _FIRST_DIFFERENCE
        by_variance = np.log(variances[..., 1:] / variance) / _FIRST_DIFFERENCE
        # A noise scale that is too small is as much stiffer as the residuals are too large.
        misfit = ((self._readings[:, None] - mean) ** 2 / variance).mean(axis=1, keepdims=True)
        of_variance = self._power / 2 * np.maximum(misfit, 1) * (by_variance.mT @ by_variance)

        def bend(steps: FloatArray) -> FloatArray:
            departures = (moments(steps)[0] - mean) * root_weight - by_mean @ steps.mT
            return _finite(-departures.mT @ by_mean)

        return _decomposed(by_mean.mT @ by_mean + of_variance, bend)

    def _of_summaries(
        self, points: FloatArray, summaries: Callable[[FloatArray], FloatArray]
    ) -> Curvature:
        n, d = points.shape

        def at(steps: FloatArray) -> FloatArray:
            values = summaries((points[:, None] + steps * self.scales).reshape(-1, d))
            return np.sqrt(self._power) * values.reshape(len(values), n, -1).swapaxes(0, 1)

        values = at(np.eye(d + 1, d, -1) * _FIRST_DIFFERENCE)
        slopes = (values[..., 1:] - values[..., :1]) / _FIRST_DIFFERENCE

        def bend(steps: FloatArray) -> FloatArray:
            return _finite(-(at(steps) - values[..., :1] - slopes @ steps.mT).mT @ slopes)

        return _decomposed(slopes.mT @ slopes, bend)

    def _hessian(self, points: FloatArray) -> FloatArray:
        n, d = points.shape
        rows, columns = np.triu_indices(d)
        nudges = np.diag(_SECOND_DIFFERENCE * self.scales)
        pairs = nudges[rows] + nudges[columns]
        up, down = self.height(points[:, None] + np.stack([pairs, -pairs])[:, None])
        # The fall along the sum of two axes is H_ii + 2 H_ij + H_jj, which is 4 H_ii if i = j.
        falls = np.empty((n, d, d))
        falls[:, rows, columns] = falls[:, columns, rows] = (
            2 * self.height(points)[:, None] - up - down
        )
        own = np.diagonal(falls, axis1=1, axis2=2) / 4
        return (falls - own[:, None] - own[:, :, None]) / (2 * _SECOND_DIFFERENCE**2)


def _decomposed(matrices: FloatArray, bend: Callable[[FloatArray], FloatArray] | None) -> Curvature:
    values, axes = np.linalg.eigh(_finite(matrices))
    return Curvature(np.abs(values) + 1, axes, bend)


def _finite(values: FloatArray) -> FloatArray:
    return np.where(np.abs(values) < 1e150, values, 0.0)
