"""A hypothesis made of a prior, equations and a noise family: every kind but photon counting."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import accumulate
from typing import cast

import numpy as np
from numpy.random import Generator
from scipy.special import chdtrc

from labloop.core.deferred import Memo
from labloop.core.errors import InputError, did_you_mean
from labloop.core.hypothesis import (
    Analysis,
    Carried,
    Forecast,
    Forecaster,
    JointPrior,
    LogLikelihood,
    Predictive,
)
from labloop.core.measurement import Dataset, FloatArray, Measurement, Setting
from labloop.models.equations import Equations
from labloop.models.memory import MOST_KEPT_VALUES, Deviates, Filter, NoiseMemory, joined, part_of
from labloop.models.noise import Counts, Gaussian, Noise, Normal, Shiftable
from labloop.models.prediction import Prediction, prediction_from
from labloop.models.readings import Columns, Readings, columns_of, readings_of

# Readings times particles in one block of work: 1 MB an array, which stays in cache.
_BLOCK_ELEMENTS = 2**17
_SMALLEST_BLOCK = 64
# glibc keeps freed memory only up to the size of the largest array freed so far. Freeing this one
# saves fetching each block's arrays from the system, which can double a likelihood's time.
np.empty(2**24, np.uint8)
# Replicated datasets behind a simulated p-value. The model check's limit, 0.001, is ten of them.
_REPLICATES = 10_000
# A forecast judges the noise's present level from this many of the latest measurements.
_RECENT = 32


@dataclass(frozen=True, eq=False)
class ParametricHypothesis:
    """Readings, `n_values` to an outcome, in a design with the named `variables`.

    They are independent, but for those that a `memory` covers. That needs `Shiftable` noise.
    """

    name: str
    priors: JointPrior
    equations: Equations
    noise: Noise
    n_values: int
    variables: tuple[str, ...]
    memory: NoiseMemory | None = None

    @property
    def independent(self) -> bool:
        return self.memory is None

    def sample_prior(self, n_particles: int, rng: Generator) -> FloatArray:
        return self.priors.sample(n_particles, rng)

    def log_prior(self, particles: FloatArray) -> FloatArray:
        return self.priors.log_density(particles)

    def parameters(self, particles: FloatArray) -> dict[str, FloatArray]:
        return self.priors.constrain(particles)

    @cached_property
    def variables_read(self) -> tuple[str, ...]:
        """The design variables on which the outcome depends."""
        read = self.equations.reads(self.equations.formulas)
        return tuple(name for name in self.variables if name in read)

    def objection(self, measurement: Measurement) -> str | None:
        """Say why no parameters could give this measurement, or return None."""
        values = np.asarray(measurement.values, dtype=float)
        if malformed := self._malformed(measurement):
            return malformed
        return (
            self.noise.objection(values) if np.isfinite(values).all() else "a value is not finite"
        )

    def _malformed(self, measurement: Measurement) -> str | None:
        size = len(measurement.values)
        if size == 0 or size % self.n_values:
            return f"an outcome has {self.n_values} value(s), not {size}"
        sd = measurement.details.get("sd")
        if sd is not None and (np.size(sd) not in (1, size) or not np.all(np.greater(sd, 0))):
            return "a stated sd must be positive, and be one number or one for each value"
        return None

    def _prepare(self, datasets: Sequence[Dataset]) -> tuple[Columns, dict[int, Readings]]:
        """Return the distinct settings, and the readings of each dataset that has any."""
        everything = [measurement for data in datasets for measurement in data]
        for measurement in everything:
            if why := self._malformed(measurement):
                raise InputError(f"hypothesis {self.name!r} at {dict(measurement.setting)}: {why}")
        columns, rows = columns_of((each.setting for each in everything), self.variables_read)
        ends = accumulate(map(len, datasets))
        return columns, {
            index: readings_of(data, rows[end - len(data) : end], self.n_values)
            for index, (data, end) in enumerate(zip(datasets, ends, strict=True))
            if data
        }

    @cached_property
    def _memo(self) -> Memo:
        return Memo()

    def _blocks(
        self, particles: FloatArray, columns: Columns, n_readings: int, *, lasting: bool = False
    ) -> Iterator[tuple[slice, list[FloatArray]]]:
        """Yield the noise's arguments for a few particles at a time, in bounded memory.

        `lasting` particles are those of a posterior, which never change and will come again.
        """
        size = max(_SMALLEST_BLOCK, _BLOCK_ELEMENTS // n_readings)
        constrain = partial(self.priors.constrain, particles)
        parameters = self._memo.get("values", [particles], constrain) if lasting else constrain()
        for start in range(0, len(particles), size):
            block = slice(start, start + size)
            some = {name: values[block] for name, values in parameters.items()}
            yield block, self.equations.bind(some)(columns)

    def _arguments_at(self, readings: Readings, tables: list[FloatArray]) -> list[FloatArray]:
        arguments = [readings.pick(table) for table in tables]
        if self.noise.has_scale and readings.stated_sd.any():
            stated = self.noise.stated_scale(readings.values, readings.stated_sd)[:, None]
            arguments[-1] = stated if stated.all() else np.where(stated > 0, stated, arguments[-1])
        return arguments

    def _split(self, data: Dataset) -> tuple[Dataset, Dataset]:
        return self.memory.split(data) if self.memory else (data, ())

    def likelihood(self, *datasets: Dataset) -> LogLikelihood:
        return self._likelihood(datasets, in_turn=False)

    def likelihood_in_turn(self, *datasets: Dataset) -> LogLikelihood:
        return self._likelihood(datasets, in_turn=True)

    def _likelihood(self, datasets: Sequence[Dataset], in_turn: bool) -> LogLikelihood:
        # Each dataset is in two parts: its independent readings, then its series.
        columns, prepared = self._prepare([part for data in datasets for part in self._split(data)])
        impossible = [i // 2 for i, each in prepared.items() if self.noise.objection(each.values)]
        if type(self.noise) is Normal:
            prepared = {i: each if i % 2 else each.pooled() for i, each in prepared.items()}
        n_readings = sum(len(each.values) for each in prepared.values())

        @np.errstate(all="ignore")
        def log_likelihood(particles: FloatArray) -> FloatArray:
            totals = np.zeros((len(datasets), len(particles)))
            if not prepared:
                return totals
            for block, tables in self._blocks(particles, columns, n_readings):
                found = None
                for index, readings in prepared.items():
                    arguments = self._arguments_at(readings, tables)
                    if self.memory and index % 2:
                        if found is None or not in_turn:
                            found = self.memory.start(self.n_values, len(particles[block]))
                        term, found = self._in_series(readings, arguments, found)
                    else:
                        term = self._independently(readings, arguments)
                    totals[index // 2, block] += term
            totals[impossible] = -np.inf
            totals[~np.isfinite(totals)] = -np.inf
            return totals

        return log_likelihood

    def _independently(self, readings: Readings, arguments: list[FloatArray]) -> FloatArray:
        if type(self.noise) is Normal:
            return readings.normal_log_likelihood(*arguments)
        return readings.counts @ self.noise.log_density(readings.values[:, None], *arguments)

    def _in_series(
        self, readings: Readings, arguments: list[FloatArray], before: Filter
    ) -> tuple[FloatArray, Filter]:
        """Return the log likelihood given the earlier readings, and the new filter."""
        assert self.memory
        y = readings.values[:, None]
        terms, rest = cast(Shiftable, self.noise).series_terms(y, *arguments)
        after = self.memory.advanced(before, terms, len(y))
        rest = rest.sum(axis=0) * (len(y) // len(rest))
        return after.log_densities - before.log_densities + rest, after

    def _filtered(
        self, particles: FloatArray, series: Dataset, skipped: int = 0
    ) -> Iterator[Filter]:
        """Yield what the memory makes of a series, for a few particles at a time."""
        assert self.memory
        if not series:
            # Zeros that are never written take no memory.
            yield self.memory.start(self.n_values, len(particles))
            return
        columns, prepared = self._prepare([series])
        for block, tables in self._blocks(particles, columns, len(prepared[0].values)):
            first = self.memory.start(self.n_values, len(particles[block]), skipped)
            yield self._in_series(prepared[0], self._arguments_at(prepared[0], tables), first)[1]

    def filter_of(self, particles: FloatArray, data: Dataset, carried: Carried = ()) -> Filter:
        """Return what the memory makes of the data, which is at hand if it was carried."""
        if len(carried) == 1 + len(Filter._fields):
            return Filter(*carried[1:])
        with np.errstate(all="ignore"):
            return joined(self._filtered(particles, self._split(data)[1]))

    def latest_misfits(self, carried: Carried) -> FloatArray | None:
        """Return each particle's largest squared residual in the last update, if it was carried."""
        return carried[0] if len(carried) in (1, 1 + len(Filter._fields)) else None

    @np.errstate(all="ignore")
    def advance(
        self, particles: FloatArray, carried: Carried, earlier: Dataset, added: Dataset
    ) -> tuple[FloatArray, Carried]:
        """It carries the `latest_misfits`, and then any filter."""
        if self.memory and self.n_values > MOST_KEPT_VALUES:
            return self.likelihood_in_turn(earlier, added)(particles)[1], ()
        before = self.memory and self.filter_of(particles, earlier, carried)
        columns, prepared = self._prepare(self._split(added))
        n_readings = sum(len(each.values) for each in prepared.values())
        (increment, misfits), filters = np.zeros((2, len(particles))), []
        for block, tables in self._blocks(particles, columns, n_readings, lasting=True):
            for is_series, readings in prepared.items():
                arguments = self._arguments_at(readings, tables)
                if before and is_series:
                    term, after = self._in_series(readings, arguments, part_of(before, block))
                    filters.append(after)
                else:
                    term = self._independently(readings, arguments)
                increment[block] += -np.inf if self.noise.objection(readings.values) else term
                mean, variance = self.noise.moments(*arguments)
                squares = (readings.values[:, None] - mean) ** 2 / variance
                misfits[block] = np.maximum(misfits[block], squares.max(axis=0))
        return increment, (misfits, *(joined(filters) if filters else before or ()))

    def expectations(self, data: Dataset) -> Callable[[FloatArray], FloatArray]:
        """Prepare data, to get each reading's mean and variance: (2, n_readings, n_particles)."""
        columns, prepared = self._prepare([data])
        n_readings = len(prepared[0].values)

        @np.errstate(all="ignore")
        def moments(particles: FloatArray) -> FloatArray:
            result = np.empty((2, n_readings, len(particles)))
            for block, tables in self._blocks(particles, columns, n_readings):
                arguments = self._arguments_at(prepared[0], tables)
                result[0, :, block], result[1, :, block] = self.noise.moments(*arguments)
            return result

        return moments

    @np.errstate(all="ignore")
    def fit_p_value(
        self, particles: FloatArray, data: Dataset, rng: Generator, found: Filter | None = None
    ) -> float:
        """`found` is the `filter_of` these particles, if it is at hand."""
        apart, series = self._split(data)
        if not series:
            return self._independent_p_value(particles, apart, rng, np.zeros(len(particles)))
        assert self.memory
        found = found or self.filter_of(particles, series)
        weights, squares = found.shares, found.squares
        if not isinstance(self.noise, Gaussian):
            excused = weights * (self._white_squares(particles, series) - squares)
            if isinstance(self.noise, Counts):
                # Their likelihood has no scale, to allow for the level's own uncertainty.
                widening = (found.variances + self.memory.processes[:, 2] - 1).clip(min=0)
                excused += weights * widening[:, None] * sum(len(each.values) for each in series)
            return self._independent_p_value(particles, data, rng, np.nansum(excused, axis=0))
        if apart:
            squares = squares + self._white_squares(particles, apart)
        # Whichever process is true, its surprises are independent and normal.
        reached = (weights * np.isfinite(squares)).cumsum(axis=0)
        alive = np.flatnonzero(reached[-1] > 0)
        if not len(alive):
            return 0.0
        # A process is drawn for each particle, as the particle itself was.
        drawn = (reached < reached[-1] * (1 - rng.random(len(particles)))).sum(axis=0)
        n_readings = sum(len(each.values) for each in data)
        return float(chdtrc(n_readings, squares[drawn[alive], alive]).mean())

    def _white_squares(self, particles: FloatArray, data: Dataset) -> FloatArray:
        return replace(self, memory=NoiseMemory.stated(0.0)).filter_of(particles, data).squares

    def _independent_p_value(
        self, particles: FloatArray, data: Dataset, rng: Generator, excused: FloatArray
    ) -> float:
        if not data:
            return 1.0
        columns, prepared = self._prepare([data])
        y = prepared[0].values[:, None]
        if self.noise.objection(y):
            return 0.0
        repeats = -(-_REPLICATES // len(particles))
        p_values = []
        for block, tables in self._blocks(particles, columns, len(y)):
            shape = (len(y), len(particles[block]))
            arguments = [np.broadcast_to(a, shape) for a in self._arguments_at(prepared[0], tables)]
            alive = np.isfinite(np.add(*self.noise.moments(*arguments))).all(axis=0)
            arguments = [each[:, alive] for each in arguments]
            p_values += list(
                self.noise.p_values(y, repeats, rng, *arguments, excused=excused[block][alive])
            )
        return float(np.mean(p_values)) if p_values else 0.0

    def predictor(self, particles: FloatArray) -> Callable[[Sequence[Setting]], Prediction]:
        """Fix a population, to get its predictive at many settings in turn."""
        return self._predictor(self.priors.constrain(particles), len(particles), reused=True)

    @np.errstate(all="ignore")
    def predictor_after(
        self, particles: FloatArray, data: Dataset, weights: FloatArray
    ) -> Callable[[Sequence[Setting]], Prediction]:
        """As `predictor`, for the very next reading, given the memory's processes' probabilities.

        Each particle expects its own latest residuals to persist. So the last setting has little
        more to tell, and a setting that contrasts with it has more.
        """
        assert self.memory
        series = self._split(data)[1]
        filtered = self._filtered(particles, series[-_RECENT:], len(series[:-_RECENT]))
        parts = [self.memory.next_deviates(found, weights) for found in filtered]
        deviates = Deviates(np.hstack([part.level for part in parts]), parts[0].spread)
        return self._predictor(self.priors.constrain(particles), len(particles), True, deviates)

    def predict(self, particles: FloatArray, settings: Sequence[Setting]) -> Prediction:
        """Return the predictive of the settings' outcomes, side by side."""
        return self._predictor(self.priors.constrain(particles), len(particles), False)(settings)

    def arguments(self, particles: FloatArray) -> Callable[[Sequence[Setting]], list[FloatArray]]:
        """As `predictor`, for the noise's bare arguments."""
        return self._arguments(self.priors.constrain(particles), reused=True)

    def _arguments(
        self, parameters: Mapping[str, FloatArray], reused: bool
    ) -> Callable[[Sequence[Setting]], list[FloatArray]]:
        """Each argument broadcasts to (n_settings, n_values, n_particles)."""
        tables_at = self.equations.bind(parameters, reused)

        def at(settings: Sequence[Setting]) -> list[FloatArray]:
            columns, rows = columns_of(settings, self.variables_read)
            tables, repeats = tables_at(columns), len(rows) > columns.n_settings
            return [table[rows] if repeats and len(table) > 1 else table for table in tables]

        return at

    def _predictor(
        self,
        parameters: Mapping[str, FloatArray],
        n_particles: int,
        reused: bool,
        deviates: Deviates | None = None,
    ) -> Callable[[Sequence[Setting]], Prediction]:
        arguments_at = self._arguments(parameters, reused)

        def predict(settings: Sequence[Setting]) -> Prediction:
            shape = (len(settings), self.n_values, n_particles)
            tables = [np.broadcast_to(table, shape).copy() for table in arguments_at(settings)]
            if deviates:
                with np.errstate(all="ignore"):
                    tables = cast(Shiftable, self.noise).shifted(*deviates, *tables)
            return prediction_from(self.noise, [t.reshape(-1, n_particles).T for t in tables])

        return predict

    def simulate(
        self,
        parameters: Mapping[str, float],
        setting: Setting,
        rng: Generator,
        deviates: FloatArray | None = None,
    ) -> FloatArray:
        """Return one noisy outcome. The parameters need not lie within their priors.

        `deviates` disturb it, as `Shiftable.disturbed` says.
        """
        if missing := [name for name in self.priors.names if name not in parameters]:
            raise InputError(f"hypothesis {self.name!r} needs a value for {', '.join(missing)}")
        complete = self.priors.complete(parameters)
        for name in parameters:
            if name not in complete:
                hint = did_you_mean(name, complete)
                raise InputError(f"hypothesis {self.name!r} has no parameter {name!r}; {hint}")
        prediction = self._predictor(complete, 1, False)([setting])
        outcome = prediction.draw(rng)[0]
        if deviates is not None and prediction.alive.all():
            outcome = cast(Shiftable, self.noise).disturbed(rng, deviates, *prediction.arguments)[0]
        if not np.isfinite(outcome).all():
            raise InputError(
                f"hypothesis {self.name!r} predicts no finite outcome at {dict(setting)} with "
                f"{dict(parameters)}; check those values"
            )
        return outcome


def analysis_of(hypotheses: Sequence[ParametricHypothesis]) -> Analysis:
    """Set rival hypotheses beside each other."""
    rivals = tuple(hypotheses)
    return Analysis(rivals, forecast_of(rivals), n_values=rivals[0].n_values)


def forecast_of(
    rivals: Sequence[ParametricHypothesis], weights: FloatArray | None = None
) -> Forecast:
    """Forecast independent readings or, given the weights of a memory's processes, the next one."""

    def forecast(populations: Sequence[FloatArray], data: Dataset) -> Forecaster:
        predictors = [
            h.predictor(p) if weights is None else h.predictor_after(p, data, weights)
            for h, p in zip(rivals, populations, strict=True)
        ]

        def forecaster(settings: Sequence[Setting]) -> list[Predictive]:
            return [predict(settings) for predict in predictors]

        return forecaster

    return forecast
