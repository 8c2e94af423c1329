"""The recursion for noise with memory, compiled because it is a loop over readings."""

import math

import numpy as np
from numba import njit

from labloop.core.measurement import FloatArray
from labloop.models.noise import LARGEST_TILT

_compiled = njit(cache=True, error_model="numpy", fastmath={"contract"})
_READINGS_PER_PASS = 4
# An exponential that underflows takes seven times as long.
_NEGLIGIBLE_NATS = -200.0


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
    n_terms, n_steps, n_values, n_particles = terms.shape
    rows = terms.reshape(n_terms, n_steps * n_values, n_particles)
    # For each reading: its precision, its gain, and the share of the level that is kept after it.
    factors = np.empty((n_steps * n_values, 3))
    for k in range(len(processes)):
        persistence, step_variance, white_variance, _, shared = processes[k]
        for row in range(len(factors)):
            precision = 1 / (variances[k] + white_variance)
            gain = variances[k] * precision
            # A shared level meets an outcome's values in turn, and only then moves on.
            last = row % n_values == n_values - 1
            kept = persistence if last or not shared else 1.0
            factors[row, 0], factors[row, 1], factors[row, 2] = precision, gain, kept
            if n_terms <= 2:
                log_scales[k] -= 0.5 * math.log(precision)
            if last or shared:
                variances[k] = kept**2 * gain * white_variance + last * step_variance
        n_levels = 1 if shared else n_values
        for value in range(n_levels):
            own, level = range(value, len(factors), n_levels), levels[k, value]
            if n_terms == 1:
                _see_normal(rows[0], value, n_levels, factors, level, squares[k])
            elif n_terms == 2:
                for row in own:
                    _see_student(rows, row, factors, level, squares[k])
            else:
                for row in own:
                    _see_counts(rows, row, factors, level, squares[k])
        for value in range(n_levels, n_values):
            for i in range(n_particles):
                levels[k, value, i] = levels[k, 0, i]


@_compiled
def below_the_best(
    squares: FloatArray, prior: FloatArray, log_scales: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return each process's log density less that of the particle's best process, and the best."""
    n_processes, n_particles = squares.shape
    logs, best = np.empty(squares.shape), np.full(n_particles, -np.inf)
    for k in range(n_processes):
        log_weight = math.log(prior[k]) - log_scales[k]
        for i in range(n_particles):
            logs[k, i] = value = log_weight - 0.5 * squares[k, i]
            best[i] = value if value > best[i] else best[i]
    for k in range(n_processes):
        for i in range(n_particles):
            value = logs[k, i] - best[i]
            logs[k, i] = _NEGLIGIBLE_NATS if value < _NEGLIGIBLE_NATS else value
    return logs, best


@_compiled
def normalise(shares: FloatArray) -> FloatArray:
    """Divide each column by its sum, in place, and return the sums. A NaN gives zeros."""
    totals = np.zeros(shares.shape[1])
    # Indices, since numba does not vectorise a loop over an array's rows.
    for k in range(len(shares)):
        for i in range(len(totals)):
            totals[i] += shares[k, i]
    inverses = 1 / totals
    for k in range(len(shares)):
        for i in range(len(totals)):
            shares[k, i] = shares[k, i] * inverses[i] if inverses[i] > 0 else 0.0
    return totals


@_compiled
def _see_normal(
    seen: FloatArray,
    first: int,
    stride: int,
    factors: FloatArray,
    level: FloatArray,
    squares: FloatArray,
) -> None:
    """Take several readings in each pass, since loading and storing costs more than the sums."""
    whole = len(range(first, len(seen), stride)) // _READINGS_PER_PASS * _READINGS_PER_PASS
    for row in range(first, first + whole * stride, _READINGS_PER_PASS * stride):
        a, b, c, d = row, row + stride, row + 2 * stride, row + 3 * stride
        of_a, of_b, of_c, of_d = _at(factors, a), _at(factors, b), _at(factors, c), _at(factors, d)
        at_a, at_b, at_c, at_d = seen[a], seen[b], seen[c], seen[d]
        for i in range(len(level)):
            state = _step((level[i], squares[i]), at_a[i], of_a)
            state = _step(_step(state, at_b[i], of_b), at_c[i], of_c)
            level[i], squares[i] = _step(state, at_d[i], of_d)
    for row in range(first + whole * stride, len(seen), stride):
        of_row, at_row = _at(factors, row), seen[row]
        for i in range(len(level)):
            level[i], squares[i] = _step((level[i], squares[i]), at_row[i], of_row)


@_compiled
def _at(factors: FloatArray, row: int) -> tuple[float, float, float]:
    return factors[row, 0], factors[row, 1], factors[row, 2]


@_compiled
def _step(
    state: tuple[float, float], seen: float, factors: tuple[float, float, float]
) -> tuple[float, float]:
    (level, squares), (precision, gain, kept) = state, factors
    surprise = seen - level
    return kept * (level + gain * surprise), squares + surprise * surprise * precision


@_compiled
def _see_student(
    terms: FloatArray, row: int, factors: FloatArray, level: FloatArray, squares: FloatArray
) -> None:
    """The level follows the density's slope, so an outlier hardly moves it."""
    precision, gain, kept = _at(factors, row)
    for i in range(len(level)):
        surprise, dof = terms[0, row, i] - level[i], terms[1, row, i]
        excess = 1 + surprise * surprise * precision / dof
        squares[i] += (dof + 1) * math.log(excess)
        level[i] = kept * (level[i] + gain * surprise * (1 + 1 / dof) / excess)


@_compiled
def _see_counts(
    terms: FloatArray, row: int, factors: FloatArray, level: FloatArray, squares: FloatArray
) -> None:
    """Add the change in deviance when the level moves the mean by `tilt` times the variance."""
    _, gain, kept = _at(factors, row)
    counts, means, chances, units = terms[0, row], terms[1, row], terms[2, row], terms[3, row]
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
