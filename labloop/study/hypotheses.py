"""The [hypotheses] tables of a study of readings."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import reduce
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field

from labloop.core.errors import InputError, did_you_mean
from labloop.core.sections import parse_section
from labloop.core.space import Choices, Range, Variables
from labloop.core.user_code import load_object
from labloop.core.workers import Workers
from labloop.models.equations import MEAN, Equations, Mechanism
from labloop.models.formula import (
    Formula,
    in_dependency_order,
    parse_formula,
    refuse_inner_calls,
    symbol,
    words_of,
)
from labloop.models.function import RESULT, function_model
from labloop.models.noise import NOISES, Binomial, Noise
from labloop.models.parametric import ParametricHypothesis
from labloop.models.priors import parse_priors
from labloop.models.readings import columns_of
from labloop.models.trials import counting_trials
from labloop.study.kinetics import KineticsSection, build_system, time_variable
from labloop.study.options import Formulas, FormulaText

# The design variable that picks among the entries of a `mean` or `noise` table.
OBSERVABLE = "observable"
MAX_DEFINITIONS = 500
MAX_FORMULAS_AN_OUTCOME = 100
_TRIAL_DRAWS = 64
_NOISE_FORMS = (
    '"normal(sd)", "student_t(dof, scale)", "log_normal(sigma)", "poisson" or "binomial(n)"'
)


class HypothesisSection(KineticsSection):
    mean: Formulas | None = None
    function: object = None
    pymc: object = None
    noise: Formulas | None = None
    priors: dict[str, FormulaText] = Field(default_factory=dict)
    define: dict[str, FormulaText] = Field(default_factory=dict, max_length=MAX_DEFINITIONS)


def build_hypotheses(
    tables: Mapping[str, object],
    variables: Variables,
    source: str,
    locate: Callable[[str], Path],
    workers: Workers | None = None,
) -> list[ParametricHypothesis]:
    hypotheses = []
    for name, table in tables.items():
        section = parse_section(HypothesisSection, table, source, f"hypotheses.{name}")
        builder = _Builder(section, variables, f"{source}: hypotheses.{name}", locate)
        hypotheses.append(builder.build(name, workers or Workers()))
    if len({each.n_values for each in hypotheses}) > 1:
        sizes = ", ".join(f"{each.name} has {each.n_values}" for each in hypotheses)
        raise InputError(
            f"{source}: hypotheses: all hypotheses must predict the same number of values ({sizes})"
        )
    return hypotheses


@dataclass(frozen=True)
class _Builder:
    section: HypothesisSection
    variables: Variables
    place: str
    locate: Callable[[str], Path]

    def build(self, name: str, workers: Workers) -> ParametricHypothesis:
        if self.section.pymc is None:
            hypothesis = self._from_formulas(name, workers)
        elif others := self.section.model_fields_set - {"pymc"}:
            raise InputError(
                f"{self.place}: a PyMC model has its own priors and noise; remove {min(others)}"
            )
        else:
            place = f"{self.place}.pymc"
            if find_spec("pymc") is None:
                raise InputError(f'{place}: PyMC is not installed; run pip install "labloop[pymc]"')
            from labloop.models.pymc_model import pymc_hypothesis

            model = self._loaded(self.section.pymc, place)
            hypothesis = pymc_hypothesis(name, model, self._trial_settings(), place)
        if isinstance(hypothesis.noise, Binomial):
            hypothesis = counting_trials(hypothesis, self._trial_settings(), f"{self.place}.noise")
        self._try_out(hypothesis)
        return hypothesis

    def _loaded(self, reference: object, place: str) -> Any:
        return (
            load_object(reference, self.locate, place) if isinstance(reference, str) else reference
        )

    def _from_formulas(self, name: str, workers: Workers) -> ParametricHypothesis:
        section, place = self.section, self.place
        priors = parse_priors(section.priors, f"{place}.priors")
        known = self._names()
        definitions = {k: self._parse(v, known, f"define.{k}") for k, v in section.define.items()}
        definitions = {
            k: definitions[k] for k in in_dependency_order(definitions, f"{place}.define")
        }

        function = section.mean if callable(section.mean) else section.function
        mechanism: Mechanism | None = None
        if sum(each is not None for each in (section.mean, section.function)) != 1:
            raise InputError(f"{place}: give exactly one of mean, function and pymc")
        if function is None:
            assert section.mean is not None
            mean = self._per_value(self._each(section.mean, "mean", known), "mean")
            n_values = len(mean)
        elif section.rates:
            raise InputError(f"{place}: rates need a formula as mean; remove rates or function")
        else:
            draws = priors.constrain(priors.sample(_TRIAL_DRAWS, np.random.default_rng(0)))
            columns, _ = columns_of(self._trial_settings(), list(self.variables))
            function = self._loaded(function, f"{place}.function")
            mechanism = model = function_model(
                function, draws, columns, workers, f"{place}.function"
            )
            mean, n_values = (symbol(RESULT),), model.n_values
        if time := time_variable(section, self.variables, place):
            mechanism = build_system(
                section, time, definitions, known, self.variables, place, self.locate
            )

        noise, arguments = self._noise([*known, MEAN], n_values)
        equations = Equations(mean, arguments, definitions, mechanism)
        return ParametricHypothesis(name, priors, equations, noise, n_values, tuple(self.variables))

    def _names(self) -> list[str]:
        """Return every name that a formula may read, refusing any that means two things."""
        section = self.section
        owners: dict[str, str] = {}
        for owner, names in (
            ("a design variable", self.variables),
            ("a parameter", section.priors),
            ("a definition", section.define),
            ("a state", section.rates),
            ("an input", section.inputs),
        ):
            for name in names:
                if name in owners:
                    raise InputError(
                        f"{self.place}: {name!r} is both {owners[name]} and {owner}; rename one"
                    )
                owners[name] = owner
        return list(owners)

    def _parse(self, text: FormulaText, known: Collection[str], key: str) -> Formula:
        place = f"{self.place}.{key}"
        if not key.startswith("noise"):
            return parse_formula(text, known, place, words=words_of(self.variables))
        calls = {name: (len(family.arguments),) for name, family in NOISES.items()}
        text = "poisson()" if text == "poisson" else text
        formula = parse_formula(text, known, place, words=words_of(self.variables), calls=calls)
        refuse_inner_calls(formula, calls, place)
        if formula.operation not in NOISES:
            raise InputError(f"{place}: write {_NOISE_FORMS} (found {text!r})")
        if MEAN in formula.names and list(known).count(MEAN) > 1:
            raise InputError(f"{place}: here mean is the prediction; rename your own 'mean'")
        return formula

    def _each(self, entry: Formulas, key: str, known: Collection[str]) -> dict[str | int, Formula]:
        """Parse one formula, a list (by position in the outcome) or a table (by observable)."""
        if not isinstance(entry, list | dict):
            return {0: self._parse(entry, known, key)}
        if not 0 < len(entry) <= MAX_FORMULAS_AN_OUTCOME:
            raise InputError(f"{self.place}.{key}: give 1 to {MAX_FORMULAS_AN_OUTCOME} formulas")
        items = entry.items() if isinstance(entry, dict) else enumerate(entry)
        return {which: self._parse(text, known, f"{key}.{which}") for which, text in items}

    def _per_value(self, formulas: Mapping[str | int, Formula], key: str) -> tuple[Formula, ...]:
        """Return a formula for each value of the outcome; a table becomes one that chooses."""
        if 0 in formulas:
            return tuple(formulas.values())
        choices = words_of(self.variables).get(OBSERVABLE)
        if choices is None:
            raise InputError(
                f"{self.place}.{key}: a table picks by observable, so add to [design]: "
                f"{OBSERVABLE} = {{ choices = {list(formulas)} }}. For values that are measured "
                "together, write a list"
            )
        for choice in choices:
            if choice not in formulas:
                hint = did_you_mean(str(choice), map(str, formulas))
                raise InputError(
                    f"{self.place}.{key}: nothing for the observable {choice!r}; {hint}"
                )

        def chosen(otherwise: Formula, name: str | int) -> Formula:
            test = Formula("==", (symbol(OBSERVABLE), Formula("word", value=name)))
            return Formula("where", (test, formulas[name], otherwise))

        first, *rest = formulas
        return (reduce(chosen, rest, formulas[first]),)

    def _noise(
        self, known: Collection[str], n_values: int
    ) -> tuple[Noise, tuple[tuple[Formula, ...], ...]]:
        place = f"{self.place}.noise"
        if self.section.noise is None:
            raise InputError(f"{place}: this key is missing; write {_NOISE_FORMS}")
        calls = self._each(self.section.noise, "noise", known)
        families = {call.operation for call in calls.values()}
        if len(families) > 1:
            raise InputError(
                f"{place}: use one kind of noise, not {' and '.join(sorted(families))}"
            )
        if 0 in calls and len(calls) not in (1, n_values):
            raise InputError(f"{place}: give one noise, or one for each of the {n_values} values")
        noise = NOISES[families.pop()]
        return noise, tuple(
            self._per_value({which: call.operands[index] for which, call in calls.items()}, "noise")
            for index in range(len(noise.arguments))
        )

    def _trial_settings(self) -> list[dict[str, float | str]]:
        """Return three settings spread over the design."""

        def value(variable: Range | Choices, share: float) -> float | str:
            if isinstance(variable, Choices):
                return variable.values[int(share * len(variable.values))]
            offset = share * (variable.high - variable.low)
            return variable.low + offset - (offset % variable.step if variable.step else 0)

        shares = [0.513, 0.207, 0.891]
        return [
            {
                name: value(each, shares[(row + i) % 3])
                for i, (name, each) in enumerate(self.variables.items())
            }
            for row in range(3)
        ]

    def _try_out(self, hypothesis: ParametricHypothesis) -> None:
        """Refuse now a model that would fail for every particle after the first measurement."""
        particles = hypothesis.sample_prior(_TRIAL_DRAWS, np.random.default_rng(0))
        if not any(hypothesis.predict(particles, [s]).alive.any() for s in self._trial_settings()):
            raise InputError(
                f"{self.place}: no trial draw from the priors gives a finite prediction with valid "
                "noise; look for a root or logarithm of a negative number, a division by zero, "
                "a noise scale that is not positive, or a probability outside 0 to 1"
            )
