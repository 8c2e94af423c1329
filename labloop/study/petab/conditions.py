"""A model under a problem's conditions, as the tables of an ODE hypothesis."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from labloop.core.errors import InputError, did_you_mean
from labloop.models.formula import Formula, in_dependency_order, number, symbol
from labloop.study.petab.mathematics import CONDITION, TIME, ZERO, chosen, is_among, substituted
from labloop.study.petab.priors import Parameters
from labloop.study.petab.problem import Problem, Row, finite
from labloop.study.petab.sbml import Model, Names


class Protocol(NamedTuple):
    """A pre-equilibration condition or "", and then a condition or "" to stay at rest."""

    before: str
    during: str


def protocol_of(row: Row, problem: Problem) -> Protocol:
    during = row.one_of("simulationConditionId", problem.conditions)
    column = "preequilibrationConditionId"
    before = row.one_of(column, problem.conditions) if row.get(column) else ""
    if row.get("time") != "inf":
        return Protocol(before, during)
    if before not in ("", during):
        raise row.refuse(f"time = inf is not supported after a {column}; give a long, finite time")
    return Protocol(during, "")


def named_protocols(problem: Problem) -> dict[Protocol, str]:
    """Name the choices of the design variable `condition`."""
    protocols = dict.fromkeys(protocol_of(row, problem) for row in problem.measurements)
    # A condition without data is one to try, if it is plain how it would begin.
    if len(beginnings := {each.before for each in protocols if each.during}) == 1:
        used = {name for each in protocols for name in each}
        unused = [name for name in problem.conditions if name not in used]
        protocols |= dict.fromkeys(Protocol(min(beginnings), name) for name in unused)
    names = Names(problem.conditions)

    def name_of(own: Protocol) -> str:
        if not own.during:
            return names.fresh(f"{own.before}_steady")
        if own.before and sum(each.during == own.during for each in protocols) > 1:
            return names.fresh(f"{own.during}_after_{own.before}")
        return own.during

    return {each: name_of(each) for each in protocols}


@dataclass
class System:
    """The tables of the same names. `when`, `meanwhile` and `reset` are the pre-equilibration's.

    `moving` are the names that change in time.
    """

    rates: dict[str, Formula]
    define: dict[str, Formula] = field(default_factory=dict)
    initial: dict[str, Formula] = field(default_factory=dict)
    when: Formula | None = None
    meanwhile: dict[str, Formula] = field(default_factory=dict)
    reset: dict[str, Formula] = field(default_factory=dict)
    moving: set[str] = field(default_factory=set)


def number_or_name(text: str, known: Collection[str], row: Row, column: str) -> Formula:
    if text in known:
        return symbol(text)
    if (value := finite(text)) is None:
        hint = did_you_mean(text, known)
        raise row.refuse(
            f"{column} has {text[:80]!r}, which is neither a number nor a parameter; {hint}"
        )
    return number(value)


def conditioned(
    model: Model, problem: Problem, parameters: Parameters, protocols: Mapping[Protocol, str]
) -> System:
    for name, row in problem.parameters.items():
        if name in model.rules or name in model.rates:
            raise row.refuse(f"{name} is a species or is set by a rule; remove this row")
    system = System(model.rates, moving={TIME, *model.rates})
    for name in in_dependency_order(model.rules, problem.sbml.name):
        if model.rules[name].names & system.moving:
            system.moving.add(name)
    if changing := model.volumes & system.moving:
        raise InputError(
            f"{problem.sbml.name}: the compartment {min(changing)} changes its size, which is not "
            "supported; give its species as amounts, with hasOnlySubstanceUnits"
        )

    values = {k: v for k, v in model.values.items() if k not in problem.parameters}
    overrides = _overrides(model, problem, values)
    at_start = _AtStart(model, system)
    system.define |= parameters.fixed
    for name in {**values, **overrides}:
        default = values.get(name)
        if name not in overrides:
            if default is not None:
                (system.initial if name in model.rates else system.define)[name] = at_start(default)
            continue
        cells, target = overrides[name], name
        if name in model.rates:
            target = at_start.name_of(name)
            system.initial[name] = symbol(target)
            if set_anew := [w for p, w in protocols.items() if p.before and p.during in cells]:
                test = is_among(CONDITION, set_anew)
                system.reset[name] = Formula("where", (test, symbol(target), symbol(name)))
        during = {word: each.during or each.before for each, word in protocols.items()}
        system.define[target] = at_start(_by_condition(name, during, cells, default, problem))
        if before := {word: each.before for each, word in protocols.items() if each.before}:
            system.meanwhile[target] = at_start(
                _by_condition(name, before, cells, default, problem)
            )
    if missing := model.rates.keys() - system.initial.keys():
        raise InputError(f"{problem.sbml.name}: {min(missing)} has no initial value; give it one")
    at_start.define_states()
    system.define |= model.rules

    if settled := [word for each, word in protocols.items() if each.before]:
        system.when = number(1) if len(settled) == len(protocols) else is_among(CONDITION, settled)
    return system


def _overrides(
    model: Model, problem: Problem, settable: Collection[str]
) -> dict[str, dict[str, Formula]]:
    """Return the condition table's filled cells, by column and condition."""
    known = {*settable, *problem.parameters} - model.rates.keys()
    found: dict[str, dict[str, Formula]] = {}
    for condition, row in problem.conditions.items():
        for column, cell in row.cells.items():
            if column in ("conditionId", "conditionName") or not cell:
                continue
            if column in model.rules or column in problem.parameters:
                raise row.refuse(f"a rule or the parameter table sets {column}; remove this column")
            if column not in settable and column not in problem.observed_names:
                hint = did_you_mean(column, settable)
                raise row.refuse(f"the model has nothing named {column!r}; {hint}")
            found.setdefault(column, {})[condition] = number_or_name(cell, known, row, column)
    return found


def _by_condition(
    name: str,
    conditions: Mapping[str, str],
    cells: Mapping[str, Formula],
    default: Formula | None,
    problem: Problem,
) -> Formula:
    """Return a column as a formula. `conditions` has the table's row for each choice."""
    cases = {}
    for word, condition in conditions.items():
        if (value := cells.get(condition, default)) is None:
            raise problem.conditions[condition].refuse(f"{name} has no value; fill it in")
        cases[word] = value
    return chosen(CONDITION, cases)


class _AtStart:
    """Rewrites a formula to its value at time zero, which may read no state."""

    def __init__(self, model: Model, system: System) -> None:
        self._model, self._system = model, system
        self._names: dict[str, str] = {}

    def __call__(self, formula: Formula) -> Formula:
        moving = sorted(formula.names & self._system.moving - {TIME})
        return substituted(formula, {TIME: ZERO} | {n: symbol(self.name_of(n)) for n in moving})

    def name_of(self, name: str) -> str:
        if name not in self._names:
            self._names[name] = self._model.names.fresh(f"initial_{name}")
            if name in self._model.rules:
                self._system.define[self._names[name]] = self(self._model.rules[name])
        return self._names[name]

    def define_states(self) -> None:
        """Move the initial values that others read into definitions."""
        for name, own in self._names.items():
            if own not in self._system.define:
                self._system.define[own] = self._system.initial[name]
                self._system.initial[name] = symbol(own)
