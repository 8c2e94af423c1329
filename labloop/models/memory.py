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
        return Filter(variances, np.zeros(n), np.zeros((n, n_particles)), levels)

    def advanced(self, before: Filter, terms: list[FloatArray]) -> Filter:
        """Take in `series_terms`: each (n_readings, n_particles), in the order measured."""
        # The compiler is loaded only by a study that has such readings.
        from labloop.models.kalman import advance

        after = Filter(*(np.array(each, order="C") for each in before))
        steps = np.array(terms, order="C").reshape(len(terms), -1, *before.levels.shape[1:])
        advance(steps, self.processes, *after)
        return after

    def _log_joint(self, found: Filter) -> FloatArray:
        log_prior = np.log(list(self.prior.values()))
        return (log_prior - found.log_scales)[:, None] - found.squares / 2

    def log_density(self, found: Filter) -> FloatArray:
        """Return the density of each particle's deviates, summed over the processes."""
        joint = self._log_joint(found)
        top = joint.max(axis=0)
        return top + np.log(np.exp(joint - top).sum(axis=0))

    @np.errstate(all="ignore")
    def probabilities(self, found: Filter) -> FloatArray:
        """Return shape (n_processes, n_particles); zeros for a particle that failed."""
        return np.nan_to_num(np.exp(self._log_joint(found) - self.log_density(found)), posinf=0)


def part_of(whole: Filter, particles: slice) -> Filter:
    return whole._replace(squares=whole.squares[:, particles], levels=whole.levels[..., particles])


def joined(parts: Iterable[Filter]) -> Filter:
    """Join the filters of some particles each. The levels of long outcomes are dropped."""
    kept = [
        each._replace(levels=each.levels[:, :0].copy())
        if each.levels.shape[1] > MOST_KEPT_VALUES
        else each
        for each in parts
    ]
    return kept[0]._replace(
        squares=np.concatenate([each.squares for each in kept], axis=-1),
        levels=np.concatenate([each.levels for each in kept], axis=-1),
    )
