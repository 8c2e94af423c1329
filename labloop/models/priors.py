"""A joint prior over named parameters, each of which may depend on the others."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import cast

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from labloop.core.errors import InputError
from labloop.core.measurement import FloatArray
from labloop.models.distributions import DISTRIBUTIONS, SCIPY, Distribution, distribution
from labloop.models.formula import Formula, in_dependency_order, parse_formula, refuse_inner_calls

MAX_PARAMETERS = 200
# Draws on which a prior's arguments are tried. They find a fault that affects 1 % of the prior.
_TRIAL_DRAWS = 1000


@dataclass(frozen=True)
class Priors:
    """Free, fixed and derived parameters.

    Attributes
    ----------
    formulas
        Each parameter's distribution or value, in the order in which they were declared.
    order
        All parameters, each after those that it depends on.
    """

    formulas: Mapping[str, Formula]
    order: tuple[str, ...]

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The free parameters, in the order of the particles' columns."""
        return tuple(name for name, f in self.formulas.items() if distribution(f.operation))

    @cached_property
    def _columns(self) -> dict[str, int]:
        return {name: column for column, name in enumerate(self.names)}

    @cached_property
    def _parents(self) -> frozenset[str]:
        return frozenset().union(*(formula.names for formula in self.formulas.values()))

    def _family(self, name: str) -> Distribution:
        return cast(Distribution, distribution(self.formulas[name].operation))

    @cached_property
    def _constants(self) -> dict[str, list[object]]:
        """The arguments of the distributions that depend on no other parameter."""
        free = (name for name in self.names if not self.formulas[name].names)
        return {name: [float(each({})) for each in self.formulas[name].operands] for name in free}

    def _arguments(self, name: str, values: Mapping[str, object]) -> list[object]:
        if name in self._constants:
            return self._constants[name]
        return [operand(values) for operand in self.formulas[name].operands]

    def _value(self, name: str, particles: FloatArray, values: Mapping[str, object]) -> FloatArray:
        formula = self.formulas[name]
        if name not in self._columns:
            return np.full(len(particles), formula(values), dtype=float)
        z = particles[:, self._columns[name]]
        return self._family(name).constrain(z, *self._arguments(name, values))

    @np.errstate(all="ignore")
    def sample(self, n: int, rng: Generator) -> FloatArray:
        """Return particles of shape (n, len(names))."""
        particles = np.empty((n, len(self.names)))
        values: dict[str, FloatArray] = {}
        for name in self.order:
            if name in self._columns:
                family = self._family(name)
                draws = family.sample(rng, n, *self._arguments(name, values))
                particles[:, self._columns[name]] = draws
            values[name] = self._value(name, particles, values)
        return particles

    @np.errstate(all="ignore")
    def log_density(self, particles: FloatArray) -> FloatArray:
        """Return the normalised log density in the particles' own coordinates."""
        total = np.zeros(len(particles))
        values: dict[str, FloatArray] = {}
        for name in self.order:
            if name in self._columns:
                family = self._family(name)
                z = particles[:, self._columns[name]]
                total += family.log_density(z, *self._arguments(name, values))
            if name in self._parents:
                values[name] = self._value(name, particles, values)
        total[np.isnan(total)] = -np.inf
        return total

    @np.errstate(all="ignore")
    def constrain(self, particles: FloatArray) -> dict[str, FloatArray]:
        """Return every parameter by name, fixed ones included, each of shape (n_particles,)."""
        values: dict[str, FloatArray] = {}
        for name in self.order:
            values[name] = self._value(name, particles, values)
        return {name: values[name] for name in self.formulas}

    def complete(self, values: Mapping[str, ArrayLike]) -> dict[str, FloatArray]:
        """Add the fixed and derived parameters that `values` lacks; it holds all the free ones."""
        known = {name: np.atleast_1d(np.asarray(v, dtype=float)) for name, v in values.items()}
        n = max(map(len, known.values()), default=1)
        for name in self.order:
            given = name in known or name in self._columns
            known[name] = np.full(n, known[name] if given else self.formulas[name](known))
        return {name: known[name] for name in self.formulas}

    @np.errstate(all="ignore")
    def unconstrain(self, values: Mapping[str, ArrayLike]) -> FloatArray:
        """Return particles from the free parameters' values. Impossible values are not finite."""
        known = self.complete(values)
        particles = np.empty((max(map(len, known.values()), default=1), len(self.names)))
        for name, column in self._columns.items():
            family = self._family(name)
            particles[:, column] = family.unconstrain(known[name], *self._arguments(name, known))
        return particles


def parse_priors(table: Mapping[str, str | float], place: str) -> Priors:
    """Read a table in which each entry is a distribution, a number, or a formula of the others."""
    if len(table) > MAX_PARAMETERS:
        raise InputError(f"{place}: a hypothesis may have {MAX_PARAMETERS} parameters; fix some")
    named = [*DISTRIBUTIONS, *re.findall(rf"\b{SCIPY}\w+", " ".join(map(str, table.values())))]
    calls = {name: (len(family.arguments),) for name in named if (family := distribution(name))}
    formulas = {}
    for name, text in table.items():
        formulas[name] = parse_formula(text, table, f"{place}.{name}", calls=calls)
        refuse_inner_calls(formulas[name], calls, f"{place}.{name}")
    priors = Priors(formulas, tuple(in_dependency_order(formulas, place)))
    _try_out(priors, table, place)
    return priors


@np.errstate(all="ignore")
def _try_out(priors: Priors, table: Mapping[str, str | float], place: str) -> None:
    """Refuse arguments that are invalid anywhere, since the prior would not integrate to one."""
    rng = np.random.default_rng(0)
    values: dict[str, FloatArray] = {}
    for name in priors.order:
        formula = priors.formulas[name]
        family = distribution(formula.operation)
        if family is None:
            values[name] = formula(values)
            if np.isnan(values[name]).any():
                raise InputError(f"{place}.{name}: {table[name]!r} is not always a number; mend it")
            continue
        arguments = [operand(values) for operand in formula.operands]
        if not (
            all(np.isfinite(a).all() for a in arguments) and np.all(family.is_valid(*arguments))
        ):
            raise InputError(
                f"{place}.{name}: {formula.operation}({', '.join(family.arguments)}) needs "
                f"finite numbers with {family.rule}, which {table[name]!r} does not always meet"
            )
        values[name] = family.constrain(family.sample(rng, _TRIAL_DRAWS, *arguments), *arguments)
