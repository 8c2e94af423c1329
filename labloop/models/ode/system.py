"""An ODE system from a study file, as a mechanism that supplies its states to formulas."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count

import numpy as np

from labloop.core.measurement import FloatArray
from labloop.core.space import Choices, Range
from labloop.models.equations import Parameters, definitions_behind
from labloop.models.formula import Formula, symbol
from labloop.models.ode.memory import SolutionMemory
from labloop.models.ode.rosenbrock import LARGEST_PEAK, OWN_PEAK, record_step
from labloop.models.ode.tape import Dual, Program, Tape
from labloop.models.readings import Columns

MAX_STATES = 100
# Where rates read the time, the span takes at least this many steps, so that none strides over
# a pulse that comes while the system is at rest.
_FEWEST_STEPS = 200
_ORDERINGS = ("<", "<=", ">", ">=")
# The middle of the current step. Steps end where a test such as t > 5 changes, so testing this
# time instead gives every stage of a step the same answer.
_CLOCK = "<clock>"
# A system is at rest if it hardly changes between one of these times, in spans, and twice that
# time. The shortest that will do is used, since rounding errors grow with the step.
_SETTLING_SPANS = (1e4, 1e7, 1e10)


@dataclass(frozen=True)
class Preequilibration:
    """The system first runs from its initial values to a steady state, wherever `when` holds.

    Attributes
    ----------
    definitions
        All the definitions that hold meanwhile. They may hide parameters and design variables.
    reset
        States that then take a new value, which may read the steady state.
    """

    when: Formula
    definitions: Mapping[str, Formula]
    reset: Mapping[str, Formula]


@dataclass(frozen=True)
class _Split:
    """Rates and definitions in terms of what moves, and of constants that NumPy works out once.

    `switches` are the indices of the constants with which the time is compared.
    """

    constants: list[Formula]
    definitions: dict[str, Formula]
    rates: list[Formula]
    switches: list[int]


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
    preequilibration: Preequilibration | None = None
    _programs: dict[tuple[int, ...], Program] = field(default_factory=dict, init=False)

    # The integrator's steps depend on all the times that are asked for.
    pointwise = False

    @cached_property
    def _settling(self) -> "OdeSystem":
        assert self.preequilibration is not None
        return replace(self, definitions=self.preequilibration.definitions, preequilibration=None)

    @cached_property
    def _start_formulas(self) -> list[Formula]:
        before = self.preequilibration
        return [*self.initial.values(), *([before.when, *before.reset.values()] if before else [])]

    @cached_property
    def _read(self) -> frozenset[str]:
        formulas = [*self.rates.values(), *self._start_formulas]
        names = definitions_behind(formulas, self.definitions)[1]
        return names | self._settling._read if self.preequilibration else names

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
    def _split(self) -> _Split:
        moving = set(self._moving)
        constants: dict[Formula, int] = {}
        switches = set()

        def constant(formula: Formula) -> Formula:
            return symbol(f"<constant {constants.setdefault(formula, len(constants))}>")

        def hoisted(formula: Formula) -> Formula:
            if formula.operation == "number":
                return formula
            if not formula.names & moving:
                return constant(formula)
            fixed = [each for each in formula.operands if not each.names & moving]
            if formula.operation in _ORDERINGS and fixed and symbol(self.time) in formula.operands:
                sides = [constant(s) if s in fixed else symbol(_CLOCK) for s in formula.operands]
                switches.add(constants[fixed[0]])
                return Formula(formula.operation, tuple(sides))
            return Formula(formula.operation, tuple(map(hoisted, formula.operands)), formula.value)

        definitions = {}
        for name, formula in definitions_behind(self.rates.values(), self.definitions)[0].items():
            if formula.names & moving:
                definitions[name] = hoisted(formula)
                moving.add(name)
        rates = [hoisted(formula) for formula in self.rates.values()]
        return _Split(list(constants), definitions, rates, sorted(switches))

    @cached_property
    def _segments(self) -> tuple[FloatArray, FloatArray]:
        """Return the times at which an input bends, and each input's slope after them."""
        knots = [t for times, _ in self.curves.values() for t in times if t > self.start]
        times = np.unique([self.start, *knots])
        slopes = np.zeros((len(times), len(self.curves)))
        for column, curve in enumerate(self.curves.values()):
            slopes[:-1, column] = np.diff(np.interp(times, *curve)) / np.diff(times)
        return np.append(times, np.inf), slopes

    def _record(self, wanted: Sequence[int]) -> Program:
        """Record one step, on registers in the order that `integrate` expects."""
        split, registers = self._split, count()
        states, peaks, constants, slopes = (
            [next(registers) for _ in each]
            for each in (self._moving, self.rates, split.constants, self.curves)
        )
        step, clock = next(registers), next(registers)
        tape = Tape(next(registers))
        given = {f"<constant {index}>": Dual(each) for index, each in enumerate(constants)}

        def record_rates(point: Sequence[Dual]) -> list[Dual]:
            scope = {**given, _CLOCK: Dual(clock), **dict(zip(self._moving, point, strict=True))}
            for name, formula in split.definitions.items():
                scope[name] = tape.record(formula, scope)
            recorded = [tape.record(formula, scope) for formula in split.rates]
            return [*recorded, *map(Dual, slopes), Dual(1.0)][: len(point)]

        instant = 1e-10 * (self.end - self.start)
        return tape.program(record_step(tape, record_rates, states, peaks, step, instant, wanted))

    def _starts(self, parameters: Parameters, conditions: Columns) -> FloatArray:
        """Return the states, peaks and constants: shape (n_conditions, n_particles, n_of_those)."""
        values: dict[str, FloatArray | float] = {
            **parameters,
            **conditions.values,
            self.time: self.start,
        }
        values |= {name: np.interp(self.start, *curve) for name, curve in self.curves.items()}
        constants = self._split.constants
        needed, _ = definitions_behind([*self._start_formulas, *constants], self.definitions)
        for name, formula in needed.items():
            values[name] = formula(values)
        states = [self.initial[name](values) for name in self.rates]
        if before := self.preequilibration:
            when = np.broadcast_to(before.when(values) != 0, (conditions.n_settings, 1, 1))
            steady = self._settling._steady(parameters, conditions, when.ravel())
            values |= dict(zip(self.rates, steady, strict=True))
            states = [
                np.where(when, before.reset.get(name, symbol(name))(values), state)
                for name, state in zip(self.rates, states, strict=True)
            ]
        clocks = [values[name] for name in self._moving[len(states) :]]
        loaded = [*states, *clocks, *map(np.abs, states), *(f(values) for f in constants)]
        n_particles = max(map(len, parameters.values()), default=1)
        starts = np.empty((conditions.n_settings, 1, n_particles, len(loaded)))
        for register, value in enumerate(loaded):
            starts[..., register] = value
        return starts[:, 0]

    def _steady(self, parameters: Parameters, conditions: Columns, used: np.ndarray) -> FloatArray:
        """Return (n_states, n_conditions, 1, n_particles); NaN where there is no steady state."""
        starts, n_states = self._starts(parameters, conditions), len(self.rates)
        steady = np.full((*starts.shape[:2], n_states), np.nan)
        # Many conditions usually follow the same pre-equilibration.
        solved: dict[bytes, FloatArray] = {}
        for row in np.flatnonzero(used):
            if (key := starts[row].tobytes()) not in solved:
                solved[key] = self._settled(starts[row])
            steady[row] = solved[key]
        return np.moveaxis(steady, -1, 0)[:, :, None]

    def _settled(self, starts: FloatArray) -> FloatArray:
        """Run one condition's particles until they are at rest: shape (n_particles, n_states)."""
        n_states = len(self.rates)
        steady = np.full((len(starts), n_states), np.nan)
        moving = np.arange(len(starts))
        for spans in _SETTLING_SPANS:
            times = self.start + spans * (self.end - self.start) * np.array([1.0, 2.0])
            out = self._run(starts[None, moving], tuple(self.rates), np.zeros(2), times, np.inf)
            early, late = out[:, 0], out[:, 1]
            peaks = np.maximum(np.abs(starts[moving, :n_states]), np.abs(late))
            size = np.abs(late) + OWN_PEAK * peaks + LARGEST_PEAK * peaks.max(axis=1)[:, None]
            at_rest = (np.abs(late - early) <= self.tolerance * size).all(axis=1)
            steady[moving[at_rest]] = late[at_rest]
            moving = moving[~at_rest & np.isfinite(late).all(axis=1)]
            if not moving.size:
                break
        return steady

    def solve(
        self,
        parameters: Parameters,
        wanted: tuple[str, ...],
        conditions: Columns,
        rows: np.ndarray,
        times: FloatArray,
    ) -> FloatArray:
        """Return states (n_wanted, n_times, n_particles); `rows` gives each time's condition."""
        span = self.end - self.start
        longest_step = span / _FEWEST_STEPS if self.time in self._read else span
        order = np.lexsort((times, rows))
        starts = self._starts(parameters, conditions)
        out = self._run(starts, wanted, rows[order], times[order], longest_step)
        return out.T[:, np.argsort(order)]

    def _run(
        self,
        starts: FloatArray,
        wanted: tuple[str, ...],
        rows: np.ndarray,
        times: FloatArray,
        longest_step: float,
    ) -> FloatArray:
        """Return (n_particles, n_times, n_wanted), for times in order within each rising row."""
        # Importing numba takes half a second, which studies without an ODE are spared.
        from labloop.models.ode.integrator import integrate, lanes_for

        indices = tuple(self._moving.index(name) for name in wanted)
        if indices not in self._programs:
            self._programs[indices] = self._record(indices)
        program = self._programs[indices]
        first_constant = len(self._moving) + len(self.rates)
        out = np.full((starts.shape[1], len(times), len(wanted)), np.nan)
        integrate(
            program.code,
            lanes_for(program.registers, starts.shape[0] * starts.shape[1]),
            program.results,
            starts,
            *self._segments,
            first_constant + np.array(self._split.switches, dtype=np.intp),
            np.array(indices, dtype=np.intp),
            times,
            np.searchsorted(rows, np.arange(len(starts) + 1)),
            self.tolerance,
            1e-6 * (self.end - self.start),
            longest_step,
            out,
        )
        return out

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
            solution = solver(*columns.distinct(self.conditions), times)
            outputs = dict(zip(states, solution[:, :, None], strict=True))
            for name, curve in self.curves.items():
                outputs[name] = np.interp(columns.values[self.time], *curve)
            return outputs

        return at
