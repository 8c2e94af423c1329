"""The quantities that a [target] table names: parameters, formulas and trajectory properties."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from labloop.core.errors import InputError
from labloop.core.hypothesis import Analysis, Hypothesis, Target
from labloop.core.measurement import FloatArray, Setting
from labloop.core.space import Variables, extent
from labloop.models.equations import MEAN, Equations, definitions_behind
from labloop.models.formula import Formula, parse_formula, symbol, words_of
from labloop.models.ode.system import OdeSystem
from labloop.models.readings import Columns, columns_of
from labloop.models.trajectory import PROPERTIES, time_grid
from labloop.study.options import FormulaText, TargetOptions
from labloop.study.variables import parse_setting

MAX_QUANTITIES = 20
_N_TIMES = 301
_BLOCK = 1000
# value_at(curve, time); the others take a curve, and optionally the start and end of a window.
_CALLS = {name: (2,) if name == "value_at" else (1, 3) for name in PROPERTIES}


def build_target(
    options: TargetOptions,
    analysis: Analysis,
    equations: Mapping[str, Equations],
    variables: Variables,
    source: str,
) -> dict[str, Target]:
    """Return each quantity by its label. `quantity` is a formula, or a list or table of them."""
    place = f"{source}: target.quantity"
    texts = options.quantity
    if not isinstance(texts, dict):
        texts = {str(text): text for text in (texts if isinstance(texts, list) else [texts])}
    if not 0 < len(texts) <= MAX_QUANTITIES:
        raise InputError(f"{place}: give 1 to {MAX_QUANTITIES} quantities")
    at = parse_setting(options.at, variables, f"{source}: target.at", partial=True)

    def build(text: FormulaText) -> Target:
        quantities = {
            each.name: _Reader(each, variables, at, f"{place} (under {each.name})").read(
                text, equations.get(each.name), analysis.n_values
            )
            for each in analysis.hypotheses
        }
        return lambda hypothesis, particles: quantities[hypothesis.name](hypothesis, particles)

    return {label: build(text) for label, text in texts.items()}


@dataclass(frozen=True)
class _Measure:
    """One property of one curve."""

    kind: str
    curve: Formula
    times: FloatArray
    columns: Columns

    def __call__(
        self, equations: Equations, parameters: Mapping[str, FloatArray], n: int
    ) -> FloatArray:
        values = equations.scope(parameters, [self.curve])(self.columns)
        curves = np.broadcast_to(self.curve(values), (len(self.times), 1, n))[:, 0]
        result = PROPERTIES[self.kind](self.times, curves)
        return np.where(np.isfinite(curves).all(axis=0), result, np.nan)


@dataclass(frozen=True)
class _Quantity:
    """A `Target` for one hypothesis. It is NaN where a simulation fails."""

    formula: Formula
    at: Setting
    equations: Equations
    measures: Mapping[str, _Measure]

    @np.errstate(all="ignore")
    def __call__(self, hypothesis: Hypothesis, particles: FloatArray) -> FloatArray:
        definitions, _ = definitions_behind([self.formula], self.equations.definitions)
        result = np.empty(len(particles))
        for start in range(0, len(particles), _BLOCK):
            block = particles[start : start + _BLOCK]
            parameters = hypothesis.parameters(block)
            values: dict[str, object] = {**parameters, **self.at}
            for name, measure in self.measures.items():
                values[name] = measure(self.equations, parameters, len(block))
            for name, formula in definitions.items():
                values[name] = formula(values)
            result[start : start + _BLOCK] = self.formula(values)
        return result


@dataclass(frozen=True)
class _Reader:
    hypothesis: Hypothesis
    variables: Variables
    at: Setting
    place: str
    measures: dict[str, _Measure] = field(default_factory=dict)

    def read(self, text: FormulaText, own: Equations | None, n_values: int | None) -> _Quantity:
        hypothesis = self.hypothesis
        parameters = hypothesis.parameters(hypothesis.sample_prior(2, np.random.default_rng(0)))
        equations, known, calls = Equations((), ()), [*parameters], {}
        if own:
            equations, calls = own, _CALLS
            known += [*self.variables, *equations.definitions]
            if isinstance(equations.mechanism, OdeSystem):
                known += [*equations.mechanism.rates, *equations.mechanism.curves]
            if n_values == 1 and MEAN not in known:
                definitions = {**equations.definitions, MEAN: equations.mean[0]}
                equations = Equations((), (), definitions, equations.mechanism)
                known.append(MEAN)
        words = words_of(self.variables)
        formula = parse_formula(text, known, self.place, words=words, calls=calls)
        formula = self._with_measures(formula, equations)

        _, names = definitions_behind([formula], equations.definitions)
        if names - {*parameters, *self.at, *self.measures, *equations.definitions}:
            changing = min(formula.names - {*parameters, *self.at, *self.measures})
            raise InputError(
                f"{self.place}: {changing} changes with the setting; reduce it to one number with "
                f"one of {', '.join(PROPERTIES)}"
            )
        return _Quantity(formula, self.at, equations, self.measures)

    def _with_measures(self, formula: Formula, equations: Equations) -> Formula:
        """Put a name in the place of each trajectory property, and record how to measure it."""
        if formula.operation not in PROPERTIES:
            operands = tuple(self._with_measures(each, equations) for each in formula.operands)
            return Formula(formula.operation, operands, formula.value)
        curve, *window = formula.operands
        nested = any(n.operation in PROPERTIES for each in formula.operands for n in each.walk())
        if nested or any(each.names for each in window):
            raise InputError(
                f"{self.place}: {formula.operation} takes a formula of the model's own names, and "
                "then times as plain numbers"
            )
        reads = equations.reads([curve])
        axis, start, end = self._axis(reads, equations)
        ends = [float(each({})) for each in window] or [start, end]
        if not (np.isfinite(ends).all() and np.all(np.diff(ends) > 0)):
            raise InputError(
                f"{self.place}: the window of {formula.operation} must end after it starts"
            )
        times = time_grid(ends[0], ends[1], _N_TIMES) if len(ends) == 2 else np.array(ends)
        settings = ({**self.at, axis: time} for time in times.tolist())
        name = f"<measure {len(self.measures)}>"
        columns, _ = columns_of(settings, list({*self.at, axis}))
        self.measures[name] = _Measure(formula.operation, curve, times, columns)
        return symbol(name)

    def _axis(self, reads: frozenset[str], equations: Equations) -> tuple[str, float, float]:
        """Return the design variable along which a curve runs, and its default window."""
        system = equations.mechanism
        loose = [name for name in self.variables if name in reads and name not in self.at]
        if isinstance(system, OdeSystem):
            if set(loose) <= {system.time}:
                return system.time, system.start, system.end
        elif len(loose) == 1 and loose[0] not in words_of(self.variables):
            return loose[0], *extent(self.variables[loose[0]])
        raise InputError(
            f"{self.place}: a curve runs along one design variable, and this one depends on "
            f"{', '.join(loose) or 'none'}; fix the others in [target] with at = {{ NAME = VALUE }}"
        )
