"""Noise that remembers: correlation and drift in the order of measurement.

A reading's deviate, its residual in units of the noise, is a hidden level plus white noise. From
one reading to the next the level is multiplied by a persistence, and takes a random step. The
likelihood is summed over a few such processes, each by a Kalman filter, so the data size the
memory and the sampler gets no further dimension. Under other noise than normal, the same
filter's level is taken as the next reading's centre, which again gives an exact likelihood.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from labloop.core.deferred import compiled
from labloop.core.measurement import Dataset, FloatArray, Measurement

# Marks a measurement that came as a row of a table, whose order says nothing about time.
FROM_TABLE = "from_table"
# Each value of an outcome has a level for every particle and process. Those of longer outcomes
# would fill the memory, so they are worked out afresh for a few particles at a time.
MOST_KEPT_VALUES = 16


class Process(NamedTuple):
    """Variances are in units of the noise's own. A `shared` level moves all of an outcome."""

    persistence: float
    step_variance: float
    white_variance: float
    first_variance: float
    shared: bool = False


def correlated(persistence: float, share: float = 1.0) -> Process:
    """Return noise of the stated sd, of whose variance a share is autoregressive."""
    return Process(persistence, share * (1 - persistence**2), 1 - share, share)


def drifting(step_sd: float) -> Process:
    """Return white noise about a level that starts at zero and walks at random."""
    return Process(1.0, step_sd**2, 1.0, 0.0)


INDEPENDENT = correlated(0.0, 0.0)


class Filter(NamedTuple):
    """What each process makes of the readings so far; all that the next reading needs of them."""

    variances: FloatArray  # (n_processes,): of the next level
    log_scales: FloatArray  # (n_processes,): the normaliser of the deviates' density
    # (n_processes, n_particles): the surprises' chi-square, or deviance up to a constant
    squares: FloatArray
    levels: FloatArray  # (n_processes, n_values, n_particles): the next level's mean
    log_densities: FloatArray  # (n_particles,): of the deviates, summed over the processes
    shares: FloatArray  # (n_processes, n_particles): of that sum; zeros for a particle that failed


class Deviates(NamedTuple):
    """The mean and the sd of the next reading's deviate. Without a memory they are 0 and 1."""

    level: FloatArray  # (n_values, n_particles)
    spread: float


@dataclass(frozen=True, eq=False)
class NoiseMemory:
    """Processes with their prior probabilities. With `in_tables`, rows are taken to be in order."""

    prior: dict[Process, float]
    in_tables: bool = False

    @classmethod
    def inferred(cls, n_values: int) -> Self:
        """Share the prior among independent, correlated and drifting noise, of a few sizes each."""
        correlations = [*map(correlated, (0.5, 0.8, 0.9, 0.97)), correlated(0.9, 0.6)]
        drifts = [*map(drifting, (0.03, 0.08, 0.2, 0.5))]
        if n_values > 1:
            common = [correlated(0.5, 0.3), correlated(0.9, 0.1), correlated(0.9, 0.6)]
            correlations += [each._replace(shared=True) for each in common]
            drifts += [each._replace(shared=True) for each in drifts]
        kinds = [([INDEPENDENT], 0.4), (correlations, 0.2), (drifts, 0.4)]
        return cls({each: weight / len(kind) for kind, weight in kinds for each in kind})

    @classmethod
    def stated(cls, correlation: float) -> Self:
        return cls({correlated(correlation): 1.0}, in_tables=True)

    @cached_property
    def processes(self) -> FloatArray:
        return np.array(list(self.prior), dtype=float)

    @cached_property
    def probabilities(self) -> FloatArray:
        return np.array(list(self.prior.values()))

    @cached_property
    def is_independent(self) -> np.ndarray:
        return np.array([each == INDEPENDENT for each in self.prior])

    def covers(self, measurement: Measurement) -> bool:
        """Whether a measurement has a known place in time."""
        in_turn = measurement.number is not None and not measurement.details.get(FROM_TABLE)
        return in_turn or self.in_tables

    def split(self, data: Dataset) -> tuple[Dataset, Dataset]:
        """Return the measurements that are independent, and the series of the others."""
        parts: tuple[list[Measurement], list[Measurement]] = [], []
        for measurement in data:
            parts[self.covers(measurement)].append(measurement)
        return parts

    def start(self, n_values: int, n_particles: int, skipped: int = 0) -> Filter:
        """Return the filter before any reading, or after some that it was not shown."""
        persistence, step_variance, _, first_variance, _ = self.processes.T
        n = len(self.prior)
        variances = first_variance + skipped * step_variance * (persistence == 1)
        levels = np.zeros((n, n_values, n_particles))
        squares = np.zeros((n, n_particles))
        shares = self.probabilities[:, None].repeat(n_particles, axis=1)
        return Filter(variances, np.zeros(n), squares, levels, np.zeros(n_particles), shares)

    def advanced(self, before: Filter, terms: list[FloatArray], n_readings: int) -> Filter:
        """Take in `series_terms`, which broadcast to (n_readings, n_particles), as measured."""
        shape = n_readings, before.squares.shape[1]
        if len(terms) > 1 or terms[0].shape != shape:
            terms = [np.array([np.broadcast_to(each, shape) for each in terms])]
        _, n_values, n_particles = before.levels.shape
        steps = np.ascontiguousarray(terms[0]).reshape(
            -1, n_readings // n_values, n_values, n_particles
        )
        kalman = compiled("labloop.models.kalman")
        variances, log_scales, squares, levels = map(np.ndarray.copy, before[:4])
        kalman.advance(steps, self.processes, variances, log_scales, squares, levels)
        shares, best = kalman.below_the_best(squares, self.probabilities, log_scales)
        # NumPy's exponential uses vector instructions, and numba's does not.
        total = kalman.normalise(np.exp(shares, out=shares))
        return Filter(variances, log_scales, squares, levels, best + np.log(total), shares)

    def next_deviates(self, found: Filter, weights: FloatArray) -> Deviates:
        """Return what is expected of the next reading, given the processes' probabilities."""
        level = weights @ found.levels.reshape(len(weights), -1)
        variance = weights @ (found.variances + self.processes[:, 2])
        return Deviates(level.reshape(found.levels.shape[1:]), float(variance) ** 0.5)


def part_of(whole: Filter, particles: slice | np.ndarray) -> Filter:
    variances, log_scales, squares, levels, log_densities, shares = whole
    at = ..., particles
    return Filter(variances, log_scales, squares[at], levels[at], log_densities[at], shares[at])


def joined(parts: Iterable[Filter]) -> Filter:
    """Join the filters of some particles each. The levels of long outcomes are dropped."""
    kept = [
        each._replace(levels=each.levels[:, :0].copy())
        if each.levels.shape[1] > MOST_KEPT_VALUES
        else each
        for each in parts
    ]
    if len(kept) == 1:
        return kept[0]
    by_particle = list(zip(*kept, strict=True))[2:]
    return Filter(*kept[0][:2], *(np.concatenate(each, axis=-1) for each in by_particle))
