"""From parameters and settings to the noise's arguments, through formulas.

Every array here broadcasts to (n_settings, n_values, n_particles).
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

import numpy as np

from labloop.core.measurement import FloatArray
from labloop.models.formula import Formula
from labloop.models.readings import Columns

Parameters = Mapping[str, FloatArray]
# What a noise formula calls the prediction.
MEAN = "mean"


class Mechanism(Protocol):
    """What formulas cannot compute: an ODE's states, or the result of a user's code."""

    @property
    def variables(self) -> frozenset[str]:
        """The design variables that it reads."""

    def bind(
        self, parameters: Parameters, wanted: frozenset[str], reused: bool
    ) -> Callable[[Columns], dict[str, FloatArray]]:
        """Fix a population, to get its outputs among `wanted`; NaN where a simulation fails.

        With `reused`, many more calls will follow, at settings not yet known.
        """


def definitions_behind(
    formulas: Iterable[Formula], definitions: Mapping[str, Formula]
) -> tuple[dict[str, Formula], frozenset[str]]:
    """Return the definitions that the formulas need, in order, and every name that is read."""
    names = set().union(*(formula.names for formula in formulas))
    for name in reversed(list(definitions)):
        if name in names:
            names |= definitions[name].names
    return {name: f for name, f in definitions.items() if name in names}, frozenset(names)


@dataclass(frozen=True)
class Equations:
    """A hypothesis's predictions.

    Attributes
    ----------
    mean
        One formula for each value of the outcome, or one for them all.
    noise_arguments
        The same, for each further argument of the noise.
    definitions
        Named formulas, each after those that it reads.
    """

    mean: tuple[Formula, ...]
    noise_arguments: tuple[tuple[Formula, ...], ...]
    definitions: Mapping[str, Formula] = field(default_factory=dict)
    mechanism: Mechanism | None = None

    @cached_property
    def formulas(self) -> tuple[Formula, ...]:
        return sum(self.noise_arguments, self.mean)

    @cached_property
    def _behind_formulas(self) -> tuple[dict[str, Formula], frozenset[str]]:
        return definitions_behind(self.formulas, self.definitions)

    @property
    def pointwise(self) -> bool:
        """Whether a setting's prediction is the same, whichever others are computed with it."""
        return getattr(self.mechanism, "pointwise", True)

    def reads(self, formulas: Iterable[Formula]) -> frozenset[str]:
        """Return every name on which the formulas depend."""
        _, names = definitions_behind(formulas, self.definitions)
        return names | self.mechanism.variables if self.mechanism else names

    def scope(
        self, parameters: Parameters, formulas: Sequence[Formula], reused: bool = False
    ) -> Callable[[Columns], dict[str, FloatArray]]:
        """Fix a population, to get the value of every name that the formulas read."""
        definitions, names = (
            self._behind_formulas
            if formulas is self.formulas
            else definitions_behind(formulas, self.definitions)
        )
        simulate = self.mechanism.bind(parameters, names, reused) if self.mechanism else None

        def at(columns: Columns) -> dict[str, FloatArray]:
            values = {**parameters, **columns.values, **(simulate(columns) if simulate else {})}
            for name, formula in definitions.items():
                values[name] = formula(values)
            return values

        return at

    def bind(
        self, parameters: Parameters, reused: bool = False
    ) -> Callable[[Columns], list[FloatArray]]:
        """Fix a population, to get the noise's arguments, each with three axes."""
        scope = self.scope(parameters, self.formulas, reused)

        def at(columns: Columns) -> list[FloatArray]:
            values = scope(columns)
            mean = _side_by_side([formula(values) for formula in self.mean])
            arguments = [mean]
            for formulas in self.noise_arguments:
                means = np.split(mean, len(formulas), axis=1) if len(formulas) > 1 else [mean]
                parts = [f(values | {MEAN: own}) for f, own in zip(formulas, means, strict=True)]
                arguments.append(_side_by_side(parts))
            return arguments

        return at


def _side_by_side(parts: list[FloatArray]) -> FloatArray:
    arrays = [np.array(part, dtype=float, copy=None, ndmin=3) for part in parts]
    return arrays[0] if len(arrays) == 1 else np.concatenate(np.broadcast_arrays(*arrays), axis=1)
