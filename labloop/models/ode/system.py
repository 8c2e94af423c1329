"""An ODE system from a study file, as a mechanism that supplies its states to formulas."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from labloop.models.equations import Parameters, definitions_behind
from labloop.models.formula import Formula, symbol
from labloop.models.measurement import FloatArray
from labloop.models.ode.memory import SolutionMemory
from labloop.models.ode.rosenbrock import record_step
from labloop.models.ode.tape import Dual, Program, Tape, Term
from labloop.models.readings import Columns, columns_of
from labloop.models.space import Choices, Range

MAX_STATES = 100
# Where rates read the time, the span takes at least this many steps, so that none strides over
# a pulse that comes while the system is at rest.
_FEWEST_STEPS = 200


@dataclass(frozen=True, eq=False)
class OdeSystem:
    """A `Mechanism`.

    Attributes
    ----------
    rates, initial
        Each state's derivative, and its value at `start`.
    curves
        Inputs as (times, values). They are linear between their points and level beyond them.
    time
        The design variable that is the system's time. Any others that it reads are conditions.
    """

    rates: Mapping[str, Formula]
    initial: Mapping[str, Formula]
    definitions: Mapping[str, Formula]
    curves: Mapping[str, tuple[FloatArray, FloatArray]]
    design: Mapping[str, Range | Choices]
    time: str
    start: float
    end: float
    tolerance: float
    _programs: dict[tuple[str, ...], Program] = field(default_factory=dict)

    @cached_property
    def _read(self) -> frozenset[str]:
        return definitions_behind([*self.rates.values(), *self.initial.values()], self.definitions)[
            1
        ]

    @cached_property
    def conditions(self) -> tuple[str, ...]:
        return tuple(name for name in self.design if name in self._read and name != self.time)

    @property
    def variables(self) -> frozenset[str]:
        return frozenset([self.time, *self.conditions])

    @cached_property
    def _moving(self) -> tuple[str, ...]:
        """The states, then the inputs and the time, which the solver carries as states too."""
        return (*self.rates, *self.curves, *({self.time} & self._read))

    @cached_property
    def _split(self) -> tuple[dict[str, Formula], dict[str, Formula], dict[str, Formula]]:
        """Return constants, and the definitions and rates in terms of them and of what moves."""
        moving = set(self._moving)
        constants: dict[Formula, str] = {}

        def hoisted(formula: Formula) -> Formula:
            if formula.operation == "number":
                return formula
            if not formula.names & moving:
                return symbol(constants.setdefault(formula, f"<constant {len(constants)}>"))
            return Formula(formula.operation, tuple(map(hoisted, formula.operands)), formula.value)

        definitions = {}
        for name, formula in definitions_behind(self.rates.values(), self.definitions)[0].items():
            if formula.names & moving:
                definitions[name] = hoisted(formula)
                moving.add(name)
        rates = {name: hoisted(formula) for name, formula in self.rates.items()}
        return {name: formula for formula, name in constants.items()}, definitions, rates

    @cached_property
    def _segments(self) -> tuple[FloatArray, FloatArray]:
        """Return the times at which an input bends or a rate switches, and the slopes after."""
        knots = [self.start, *(t for times, _ in self.curves.values() for t in times)]
        for formula in (*self.rates.values(), *self.definitions.values()):
            for node in formula.walk():
                if node.operation in ("<", "<=", ">", ">=") and node.names == {self.time}:
                    knots += [float(side({})) for side in node.operands if not side.names]
        times = np.unique([t for t in knots if t >= self.start])
        slopes = np.zeros((len(times), len(self.curves)))
        for column, curve in enumerate(self.curves.values()):
            slopes[:-1, column] = np.diff(np.interp(times, *curve)) / np.diff(times)
        return np.append(times, np.inf), slopes

    def _program(self, wanted: tuple[str, ...]) -> Program:
        if wanted not in self._programs:
            constants, definitions, rates = self._split
            ends = np.cumsum([len(self._moving), len(rates), len(constants), len(self.curves)])
            step = int(ends[-1])
            states, peaks, given, slopes = (
                p.tolist() for p in np.split(np.arange(step), ends[:-1])
            )
            tape = Tape(step + 1)

            def record_rates(point: Sequence[Dual]) -> list[Dual]:
                scope = dict(
                    zip([*self._moving, *constants], [*point, *map(Dual, given)], strict=True)
                )
                for name, formula in definitions.items():
                    scope[name] = tape.record(formula, scope)
                clocks: list[Term] = [*slopes, 1.0]
                recorded = [tape.record(formula, scope) for formula in rates.values()]
                return [*recorded, *map(Dual, clocks)][: len(point)]

            indices = [self._moving.index(name) for name in wanted]
            results = record_step(tape, record_rates, states, peaks, step, indices)
            self._programs[wanted] = tape.program(results)
        return self._programs[wanted]

    def _starts(self, parameters: Parameters, conditions: Columns) -> FloatArray:
        """Return the states, peaks and constants: shape (n_conditions, n_particles, n_of_those)."""
        values: dict[str, Any] = {**parameters, **conditions.values, self.time: self.start}
        values |= {name: np.interp(self.start, *curve) for name, curve in self.curves.items()}
        constants = self._split[0].values()
        needed, _ = definitions_behind([*self.initial.values(), *constants], self.definitions)
        for name, formula in needed.items():
            values[name] = formula(values)
        states = [self.initial[name](values) for name in self.rates]
        clocks = [values[name] for name in self._moving[len(states) :]]
        loaded = [*states, *clocks, *map(np.abs, states), *(f(values) for f in constants)]
        n_particles = max(map(len, parameters.values()), default=1)
        starts = np.empty((conditions.n_settings, 1, n_particles, len(loaded)))
        for register, value in enumerate(loaded):
            starts[..., register] = value
        return starts[:, 0]

    def solve(
        self,
        parameters: Parameters,
        wanted: tuple[str, ...],
        conditions: Columns,
        rows: np.ndarray,
        times: FloatArray,
    ) -> FloatArray:
        """Return states (n_wanted, n_times, n_particles); `rows` gives each time's condition."""
        # Importing numba takes half a second, which studies without an ODE are spared.
        from labloop.models.ode.integrator import integrate, lanes_for

        program = self._program(wanted)
        starts = self._starts(parameters, conditions)
        order = np.lexsort((times, rows))
        span = self.end - self.start
        out = np.full((starts.shape[1], len(times), len(wanted)), np.nan)
        integrate(
            program.code,
            lanes_for(program.registers, starts.shape[0] * starts.shape[1]),
            program.results,
            starts,
            *self._segments,
            np.array([self._moving.index(name) for name in wanted], dtype=np.intp),
            times[order],
            np.searchsorted(rows[order], np.arange(conditions.n_settings + 1)),
            self.tolerance,
            1e-6 * span,
            span / _FEWEST_STEPS if self.time in self._read else span,
            out,
        )
        return out.T[:, np.argsort(order)]

    def bind(
        self, parameters: Parameters, wanted: frozenset[str], reused: bool
    ) -> Callable[[Columns], dict[str, FloatArray]]:
        states = tuple(name for name in self.rates if name in wanted)

        def solve(conditions: Columns, rows: np.ndarray, times: FloatArray) -> FloatArray:
            return self.solve(parameters, states, conditions, rows, times)

        # A search hardly ever returns to the same value of a continuous condition.
        revisits = all(isinstance(self.design[name], Choices) for name in self.conditions)
        solver = SolutionMemory(solve, self.design[self.time]) if reused and revisits else solve

        def at(columns: Columns) -> dict[str, FloatArray]:
            times = columns.values[self.time].ravel()
            solution = solver(
                *columns_of(columns.settings(self.conditions), self.conditions), times
            )
            outputs = dict(zip(states, solution[:, :, None], strict=True))
            for name, curve in self.curves.items():
                outputs[name] = np.interp(columns.values[self.time], *curve)
            return outputs

        return at
