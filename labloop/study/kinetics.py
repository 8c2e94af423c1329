"""The keys of a hypothesis that describe an ODE system."""

from collections.abc import Callable, Collection, Mapping
from pathlib import Path

import numpy as np
from pydantic import Field

from labloop.core.errors import InputError, did_you_mean
from labloop.core.measurement import FloatArray
from labloop.core.sections import Section
from labloop.core.space import Variables, extent
from labloop.models.equations import definitions_behind
from labloop.models.formula import Formula, in_dependency_order, parse_formula, words_of
from labloop.models.ode.system import MAX_STATES, OdeSystem, Preequilibration
from labloop.study.options import FormulaText
from labloop.tables.curves import read_curve
from labloop.tables.petab import read_petab, require_plain

MAX_CURVE_POINTS = 10_000


class CurveSection(Section):
    """Points given in place, two columns of a file, or one observable of a PEtab table."""

    times: list[float] | None = None
    values: list[float] | None = None
    file: str | None = None
    column: str | int | None = None
    observable: str | None = None


class PreequilibrationSection(Section):
    when: FormulaText = 1
    define: dict[str, FormulaText] = Field(default_factory=dict)
    reset: dict[str, FormulaText] = Field(default_factory=dict)


class KineticsSection(Section):
    rates: dict[str, FormulaText] = Field(default_factory=dict, max_length=MAX_STATES)
    initial: dict[str, FormulaText] = Field(default_factory=dict)
    inputs: dict[str, CurveSection] = Field(default_factory=dict)
    time: str | None = None
    start: float = 0.0
    tolerance: float = Field(default=1e-4, ge=1e-10, le=1e-2)
    preequilibration: PreequilibrationSection | None = None


def time_variable(section: KineticsSection, variables: Variables, place: str) -> str | None:
    """Return the design variable that is the ODE's time, or None if there is no ODE."""
    if not section.rates:
        if stray := section.model_fields_set & set(KineticsSection.model_fields):
            raise InputError(
                f"{place}.{min(stray)}: this belongs to an ODE; add rates, or remove it"
            )
        return None
    numeric = [name for name in variables if name not in words_of(variables)]
    likely = numeric if len(numeric) == 1 else [name for name in numeric if name in ("t", "time")]
    if section.time is None and len(likely) == 1:
        return likely[0]
    if section.time not in numeric:
        hint = did_you_mean(section.time or "", numeric)
        raise InputError(f"{place}.time: name the design variable that is the time; {hint}")
    return section.time


def build_system(
    section: KineticsSection,
    time: str,
    definitions: Mapping[str, Formula],
    known: Collection[str],
    variables: Variables,
    place: str,
    locate: Callable[[str], Path],
) -> OdeSystem:
    def parse(text: FormulaText, key: str) -> Formula:
        return parse_formula(text, known, f"{place}.{key}", words=words_of(variables))

    for name in section.initial:
        if name not in section.rates:
            hint = did_you_mean(name, section.rates)
            raise InputError(f"{place}.initial: {name!r} has no rate; {hint}")
    rates = {name: parse(text, f"rates.{name}") for name, text in section.rates.items()}
    initial = {name: parse(section.initial.get(name, 0), f"initial.{name}") for name in rates}
    for name, formula in initial.items():
        _refuse_states(formula, definitions, rates, f"{place}.initial.{name}")
    before = None
    if table := section.preequilibration:
        constants = set(known) - {*rates, *section.inputs, *words_of(variables), time}
        before = _preequilibration(table, parse, definitions, initial, constants, place)
        if definitions_behind([before.when], definitions)[1] - {*definitions, *variables}:
            raise InputError(f"{place}.preequilibration.when: it may use only design variables")

    first, last = extent(variables[time])
    if first < section.start or last == section.start:
        raise InputError(
            f"{place}.start: the system starts at {section.start:g}, but the design has {time} = "
            f"{first:g}; set an earlier start"
        )
    curves = {k: _curve(v, f"{place}.inputs.{k}", locate) for k, v in section.inputs.items()}
    start, tolerance = section.start, section.tolerance
    return OdeSystem(
        rates, initial, definitions, curves, variables, time, start, last, tolerance, before
    )


def _refuse_states(
    formula: Formula, definitions: Mapping[str, Formula], states: Collection[str], place: str
) -> None:
    if read := definitions_behind([formula], definitions)[1].intersection(states):
        raise InputError(
            f"{place}: it cannot depend on the state {min(read)}; use parameters and design "
            "variables"
        )


def _preequilibration(
    section: PreequilibrationSection,
    parse: Callable[[FormulaText, str], Formula],
    definitions: Mapping[str, Formula],
    initial: Mapping[str, Formula],
    constants: Collection[str],
    place: str,
) -> Preequilibration:
    def parsed(key: str, allowed: Collection[str]) -> dict[str, Formula]:
        table: Mapping[str, FormulaText] = getattr(section, key)
        for name in table:
            if name not in allowed:
                hint = did_you_mean(name, sorted(allowed))
                raise InputError(f"{place}.preequilibration.{key}: cannot set {name!r}; {hint}")
        return {name: parse(text, f"preequilibration.{key}.{name}") for name, text in table.items()}

    own = f"{place}.preequilibration"
    changed, reset = parsed("define", constants), parsed("reset", initial)
    meanwhile = {**definitions, **changed}
    meanwhile = {name: meanwhile[name] for name in in_dependency_order(meanwhile, f"{own}.define")}
    for name, formula in initial.items():
        _refuse_states(formula, meanwhile, initial, f"{own}.define, for initial.{name}")
    for name, formula in reset.items():
        # A reset may read the steady state, but definitions are worked out before it is known.
        for read in formula.names & definitions.keys():
            _refuse_states(definitions[read], definitions, initial, f"{own}.reset.{name}: {read}")
    return Preequilibration(parse(section.when, "preequilibration.when"), meanwhile, reset)


def _curve(
    section: CurveSection, place: str, locate: Callable[[str], Path]
) -> tuple[FloatArray, FloatArray]:
    if section.file is None:
        times, values = np.array(section.times or []), np.array(section.values or [])
        if not 0 < len(times) == len(values) or np.any(np.diff(times) <= 0):
            raise InputError(
                f"{place}: give a file, or increasing times and the same number of values"
            )
    elif section.times or section.values:
        raise InputError(f"{place}: give either a file or times and values, not both")
    elif section.observable is None:
        times, values = read_curve(locate(section.file), column=section.column)
    else:
        times, values = _petab_curve(locate(section.file), section.observable, place)
    if len(times) > MAX_CURVE_POINTS:
        raise InputError(
            f"{place}: an input may have at most {MAX_CURVE_POINTS} points; remove some"
        )
    return times, values


def _petab_curve(path: Path, observable: str, place: str) -> tuple[FloatArray, FloatArray]:
    """Return one observable's rows, with replicates averaged."""
    rows = read_petab(path)
    own = [row for row in rows if row.observable == observable]
    if not own:
        hint = did_you_mean(observable, dict.fromkeys(row.observable for row in rows))
        raise InputError(f"{place}.observable: {path} has no {observable!r}; {hint}")
    if (n := len({row.condition for row in own})) > 1:
        raise InputError(
            f"{place}: {path} has {observable} under {n} conditions; keep the rows of only one"
        )
    require_plain(own, with_noise=False)
    times, groups = np.unique([row.time for row in own], return_inverse=True)
    return times, np.bincount(groups, [row.value for row in own]) / np.bincount(groups)
