"""Predictions from a user's Python function of design variables and parameters."""

import inspect
import math
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from labloop.core.errors import InputError, did_you_mean
from labloop.core.measurement import FloatArray
from labloop.core.user_code import describe
from labloop.core.workers import Workers
from labloop.models.equations import Parameters
from labloop.models.readings import Columns

# The name under which formulas see the function's result. No study can spell it.
RESULT = "<result>"
# Sharing a population out costs about 10 ms, so shorter work stays in this process.
_WORTH_SHARING_S = 0.1
_PIECES_PER_WORKER = 4


@dataclass(frozen=True)
class FunctionModel:
    """A `Mechanism` that calls `function` with keyword arguments.

    Attributes
    ----------
    takes_arrays
        Whether one call on whole arrays was seen to give the same as calls on single numbers.
    seconds_each
        The time for one particle at one setting, as measured on trial calls.
    """

    function: Callable[..., FloatArray]
    parameter_names: tuple[str, ...]
    variables: frozenset[str]
    n_values: int
    workers: Workers
    takes_arrays: bool = False
    seconds_each: float = 0.0

    def bind(
        self, parameters: Parameters, wanted: frozenset[str], reused: bool
    ) -> Callable[[Columns], dict[str, FloatArray]]:
        n_particles = max(map(len, parameters.values()), default=1)
        population = np.empty((n_particles, len(self.parameter_names)))
        for column, name in enumerate(self.parameter_names):
            population[:, column] = parameters[name]

        def at(columns: Columns) -> dict[str, FloatArray]:
            return {RESULT: self._shared_out(columns, population)} if RESULT in wanted else {}

        return at

    @cached_property
    def _can_be_sent(self) -> bool:
        return self.workers.can_send(self.function)

    def _shared_out(self, columns: Columns, population: FloatArray) -> FloatArray:
        seconds = self.seconds_each * columns.n_settings * len(population)
        if seconds < _WORTH_SHARING_S or not self._can_be_sent:
            return self.evaluate(columns, population)
        n_pieces = min(len(population), _PIECES_PER_WORKER * self.workers.count)
        pieces = np.array_split(population, n_pieces)
        return np.dstack(list(self.workers.map(partial(self.evaluate, columns), pieces)))

    @np.errstate(all="ignore")
    def evaluate(self, columns: Columns, population: FloatArray) -> FloatArray:
        """Return shape (n_settings, n_values, n_particles). An exception costs one particle."""
        if not self.takes_arrays:
            return self.one_by_one(columns, population)
        try:
            return self.all_at_once(columns, population)
        except Exception:
            return self.one_by_one(columns, population)

    def all_at_once(self, columns: Columns, population: FloatArray) -> FloatArray:
        shape = (columns.n_settings, len(population))
        arrays = {name: columns.values[name][:, 0] for name in self.variables}
        arrays |= dict(zip(self.parameter_names, population.T, strict=True))
        # Copies, in case the function changes its arguments in place.
        result = self.function(
            **{k: np.broadcast_to(v, shape).flatten() for k, v in arrays.items()}
        )
        parts = result if isinstance(result, list | tuple) or np.ndim(result) == 2 else [result]
        table = np.array([np.broadcast_to(part, math.prod(shape)) for part in parts], dtype=float)
        return table.reshape(self.n_values, *shape).swapaxes(0, 1)

    def one_by_one(self, columns: Columns, population: FloatArray) -> FloatArray:
        table = np.empty((columns.n_settings, self.n_values, len(population)))
        settings = columns.settings(self.variables)
        for index, values in enumerate(population.tolist()):
            parameters = dict(zip(self.parameter_names, values, strict=True))
            for row, setting in enumerate(settings):
                try:
                    table[row, :, index] = self.function(**setting, **parameters)
                except Exception:
                    table[row, :, index] = np.nan
        return table


@np.errstate(all="ignore")
def function_model(
    function: Callable[..., FloatArray],
    parameters: Parameters,
    columns: Columns,
    workers: Workers,
    place: str,
) -> FunctionModel:
    """Learn how to call a function, by trying it on a few prior draws and settings."""
    names = _arguments_of(function, [*columns.values, *parameters], place)
    parameter_names = tuple(name for name in names if name in parameters)
    variables = frozenset(names) - set(parameter_names)
    model = FunctionModel(function, parameter_names, variables, 0, workers)
    n_draws = max(map(len, parameters.values()), default=1)
    population = np.array([parameters[name] for name in parameter_names]).reshape(-1, n_draws).T
    index, n_values = _first_success(model, columns.settings(variables), population, place)
    model = replace(model, n_values=n_values)

    trial = np.roll(population, -index, axis=0)[:4]
    started = time.perf_counter()
    expected = model.one_by_one(columns, trial)
    seconds_each = (time.perf_counter() - started) / (len(trial) * columns.n_settings)
    if not np.array_equal(expected, model.one_by_one(columns, trial), equal_nan=True):
        raise InputError(
            f"{place}: the function gives different results for the same arguments; return the "
            "noise-free prediction, and state the noise under `noise`"
        )
    started = time.perf_counter()
    try:
        together = model.all_at_once(columns, population)
    except Exception:
        return replace(model, seconds_each=seconds_each)
    array_seconds = (time.perf_counter() - started) / (len(population) * columns.n_settings)
    if np.allclose(together, model.one_by_one(columns, population), 1e-12, 0, equal_nan=True):
        return replace(model, takes_arrays=True, seconds_each=array_seconds)
    return replace(model, seconds_each=seconds_each)


def _arguments_of(
    function: Callable[..., FloatArray], known: Collection[str], place: str
) -> list[str]:
    try:
        arguments = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        raise InputError(f"{place}: expected a Python function (found {function!r})") from None
    for each in arguments:
        required = each.default is each.empty and each.kind is not each.VAR_KEYWORD
        if required and each.name not in known:
            raise InputError(
                f"{place}: the function's argument {each.name!r} is neither a design variable nor "
                f"a parameter with a prior; {did_you_mean(each.name, known)}"
            )
    if any(each.kind is each.VAR_KEYWORD for each in arguments):
        return list(known)
    return [each.name for each in arguments if each.name in known]


def _first_success(
    model: FunctionModel, settings: list[dict[str, float | str]], population: FloatArray, place: str
) -> tuple[int, int]:
    """Return the first draw for which the function works, and the number of values it gives."""
    for index, values in enumerate(population.tolist()):
        parameters = dict(zip(model.parameter_names, values, strict=True))
        try:
            returned = model.function(**settings[index % len(settings)], **parameters)
            result = np.asarray(returned, dtype=float)
        except Exception as error:
            fault = describe(error)
            continue
        if result.ndim <= 1 and result.size and np.isfinite(result).all():
            return index, result.size
        fault = f"it returned {returned!r:.80}, not a finite number or a list of them"
    raise InputError(f"{place}: the function failed on all {len(population)} trial calls: {fault}")
