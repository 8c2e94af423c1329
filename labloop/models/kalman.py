"""The recursion for noise with memory, compiled because it is a loop over readings."""

import math

import numpy as np
from numba import njit

from labloop.core.measurement import FloatArray
from labloop.models.noise import LARGEST_TILT

_compiled = njit(cache=True, error_model="numpy")


@_compiled
def advance(
    terms: FloatArray,
    processes: FloatArray,
    variances: FloatArray,
    log_scales: FloatArray,
    squares: FloatArray,
    levels: FloatArray,
) -> None:
    """Take in `series_terms`, of shape (n_terms, n_steps, n_values, n_particles), in place.

    One term is a normal deviate, two are Student's and its degrees of freedom, and four are counts.
    The other arrays are those of `NoiseMemory.processes` and of a `Filter`.
    """
    n_terms, n_steps, n_values, _ = terms.shape
    for k in range(len(processes)):
        persistence, step_variance, white_variance, _, shared = processes[k]
        for step in range(n_steps):
            for value in range(n_values):
                precision = 1 / (variances[k] + white_variance)
                gain = variances[k] * precision
                # A shared level meets an outcome's values in turn, and only then moves on.
                last = value == n_values - 1
                kept = persistence if last or not shared else 1.0
                level = levels[k, 0 if shared else value]
                seen = terms[:, step, value]
                if n_terms == 1:
                    _see_normal(terms[0, step, value], level, squares[k], precision, gain, kept)
                elif n_terms == 2:
                    _see_student(seen, level, squares[k], precision, gain, kept)
                else:
                    _see_counts(terms, step, value, level, squares[k], gain, kept)
                if n_terms <= 2:
                    log_scales[k] -= 0.5 * math.log(precision)
                if last or shared:
                    variances[k] = kept**2 * gain * white_variance + last * step_variance
        for value in range(1, n_values if shared else 1):
            for i in range(levels.shape[2]):
                levels[k, value, i] = levels[k, 0, i]


@_compiled
def below_the_best(squares: FloatArray, log_weights: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return each process's log density less that of the particle's best process, and the best."""
    n_processes, n_particles = squares.shape
    logs, best = np.empty(squares.shape), np.full(n_particles, -np.inf)
    for k in range(n_processes):
        for i in range(n_particles):
            value = log_weights[k] - 0.5 * squares[k, i]
            best[i] = value if value > best[i] else best[i]
    for k in range(n_processes):
        for i in range(n_particles):
            logs[k, i] = log_weights[k] - 0.5 * squares[k, i] - best[i]
    return logs, best


@_compiled
def _see_normal(
    seen: FloatArray,
    level: FloatArray,
    squares: FloatArray,
    precision: float,
    gain: float,
    kept: float,
) -> None:
    for i in range(len(level)):
        surprise = seen[i] - level[i]
        squares[i] += surprise * surprise * precision
        level[i] = kept * (level[i] + gain * surprise)


@_compiled
def _see_student(
    seen: FloatArray,
    level: FloatArray,
    squares: FloatArray,
    precision: float,
    gain: float,
    kept: float,
) -> None:
    """The level follows the density's slope, so an outlier hardly moves it."""
    for i in range(len(level)):
        surprise, dof = seen[0, i] - level[i], seen[1, i]
        excess = 1 + surprise * surprise * precision / dof
        squares[i] += (dof + 1) * math.log(excess)
        level[i] = kept * (level[i] + gain * surprise * (1 + 1 / dof) / excess)


@_compiled
def _see_counts(
    terms: FloatArray,
    step: int,
    value: int,
    level: FloatArray,
    squares: FloatArray,
    gain: float,
    kept: float,
) -> None:
    """Add the change in deviance when the level moves the mean by `tilt` times the variance."""
    counts, means = terms[0, step, value], terms[1, step, value]
    chances, units = terms[2, step, value], terms[3, step, value]
    for i in range(len(level)):
        y, mean, p, unit = counts[i], means[i], chances[i], units[i]
        tilt = min(max(level[i] / unit, -LARGEST_TILT), LARGEST_TILT)
        rise = tilt * (1 - p)
        successes = y * rise * _log1p_over(rise)
        failures = (y * p - mean) * tilt * _log1p_over(-tilt * p)
        squares[i] -= 2 * (successes + failures)
        level[i] = kept * (tilt * unit + gain * (y - mean * (1 + rise)) / unit)


@_compiled
def _log1p_over(x: float) -> float:
    """Return ln(1 + x) / x, to 1e-6 within the largest tilt. Unlike log1p, a series vectorises."""
    inverse = 1 / (2 + x)
    t = (x * inverse) ** 2
    series = 1 + t * (1 / 3 + t * (1 / 5 + t * (1 / 7 + t * (1 / 9 + t * (1 / 11 + t / 13)))))
    return 2 * inverse * series
