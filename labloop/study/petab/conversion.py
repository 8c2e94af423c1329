"""Write a problem as a study, and check the study by its likelihood at the nominal values."""

import json
import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from labloop.core.errors import InputError
from labloop.models.formula import Formula, in_dependency_order, symbol
from labloop.models.parametric import ParametricHypothesis
from labloop.models.priors import parse_priors
from labloop.study.hypotheses import MAX_DEFINITIONS, MAX_FORMULAS_AN_OUTCOME
from labloop.study.load import parse_study
from labloop.study.petab.conditions import Protocol, System, conditioned, named_protocols
from labloop.study.petab.mathematics import OBSERVED, TIME, ZERO, chosen, substituted
from labloop.study.petab.observations import Observations, Reading, observations
from labloop.study.petab.priors import Parameters, read_parameters
from labloop.study.petab.problem import read_problem
from labloop.study.petab.sbml import Names, read_model
from labloop.study.petab.writing import VARIABLES, Writer, number_text

# The solver's tolerance is the first of these whose likelihood the next confirms, within this.
_TOLERANCES = (1e-4, 1e-6, 1e-8, 1e-10)
_AGREEMENT_NATS = 0.01
# The rest of a study's definitions are kept for the pieces of long formulas.
_ROOM_FOR_DEFINITIONS = 0.8
_HYPOTHESIS = "hypotheses.model"


@dataclass(frozen=True)
class _Draft:
    name: str
    conditions: list[str]
    parameters: Parameters
    system: System
    observed: Observations
    names: Names

    @property
    def data_file(self) -> str:
        return f"{self.name}_measurements.csv"


def convert(path: Path) -> tuple[dict[str, bytes], float | None]:
    """Return the files by name, the study first, and the negative log-likelihood, if finite."""
    try:
        draft = _draft(path)
        head, tail = _study_text(draft)
    except RecursionError:
        raise InputError(
            f"{path}: a formula nests too deeply, or a function calls itself; simplify it"
        ) from None
    data = "\n".join(_data_lines(draft.observed.readings)).encode() + b"\n"

    def text(tolerance: float) -> str:
        return head + (f"tolerance = {tolerance:.0e}\n" if draft.system.rates else "") + tail

    with TemporaryDirectory(prefix="labloop-") as scratch:
        (table := Path(scratch, draft.data_file)).write_bytes(data)
        nlls: list[float | None] = []
        for tolerance in _TOLERANCES:
            nlls.append(_nominal_nll(draft, text(tolerance), f"{path}, as a study", table))
            if len(nlls) > 1 and _agree(*nlls[-2:]):
                break
    # Without agreement, the tightest tolerance that gave an answer is the best there is.
    usable = [index for index, nll in enumerate(nlls) if nll is not None] or [0]
    index = len(nlls) - 2 if _agree(*nlls[-2:]) else usable[-1]
    study = text(_TOLERANCES[index]).encode()
    return {f"{draft.name}.toml": study, draft.data_file: data}, nlls[index]


def _agree(first: float | None, second: float | None) -> bool:
    return first is not None and second is not None and abs(first - second) < _AGREEMENT_NATS


def _nominal_nll(draft: _Draft, text: str, source: str, table: Path) -> float | None:
    study = parse_study(text, source, (), lambda _: table)
    [hypothesis] = study.analysis.hypotheses
    assert isinstance(hypothesis, ParametricHypothesis)
    spelt = Writer(draft.names).name
    nominal = {spelt(k): v for k, v in draft.parameters.nominal.items() if v is not None}
    if len(nominal) < len(draft.parameters.nominal):
        return None
    # Nominal values often lie on a bound, where a particle's coordinate is infinite.
    fixed = replace(hypothesis, priors=parse_priors(nominal, source))
    nll = -fixed.likelihood(study.earlier)(np.empty((1, 0))).item() - draft.observed.log_jacobian
    return nll if math.isfinite(nll) else None


def _draft(path: Path) -> _Draft:
    problem = read_problem(path)
    columns = {column for row in problem.conditions.values() for column in row.cells}
    model = read_model(problem.sbml, [*problem.parameters, *problem.observed_names, *columns])
    parameters = read_parameters(problem.parameters, model.names)
    protocols = named_protocols(problem)
    system = conditioned(model, problem, parameters, protocols)
    known = {*model.values, *model.rules, *problem.parameters, *(columns & system.define.keys())}
    observed = observations(problem, protocols, known)

    _check(system, parameters, observed, protocols, problem.sbml.name)
    if len(system.define) > MAX_DEFINITIONS * _ROOM_FOR_DEFINITIONS:
        _write_out_reactions(system, observed)
    return _Draft(path.stem, list(protocols.values()), parameters, system, observed, model.names)


def _check(
    system: System,
    parameters: Parameters,
    observed: Observations,
    protocols: Collection[Protocol],
    file: str,
) -> None:
    """Refuse what only the whole can show."""
    in_dependency_order(system.define, file)
    read = _read_outside_rates(system, observed).union(*(f.names for f in system.rates.values()))
    if missing := read - {*system.define, *system.rates, *parameters.priors, *VARIABLES}:
        raise InputError(f"{file}: {min(missing)} has no value; give it one here or in a table")
    if TIME in read and not all(each.during for each in protocols):
        raise InputError(
            f"{file}: time = inf is not supported where formulas use the time; give a long, finite "
            "time"
        )


def _read_outside_rates(system: System, observed: Observations) -> set[str]:
    tables = (system.define, system.initial, system.meanwhile, observed.means, observed.scales)
    return {name for table in tables for formula in table.values() for name in formula.names}


def _write_out_reactions(system: System, observed: Observations) -> None:
    """Put into the rates each moving definition that nothing else reads."""
    names = (system.moving & system.define.keys()) - _read_outside_rates(system, observed)
    fluxes = {name: system.define.pop(name) for name in names}
    system.rates = {name: substituted(rate, fluxes) for name, rate in system.rates.items()}


def _data_lines(readings: Collection[Reading]) -> Iterator[str]:
    n_columns = len(Reading._fields) - (not any(each.sd for each in readings))
    yield ",".join(Reading._fields[:n_columns])
    for condition, observable, *numbers in readings:
        cells = ["" if each is None else number_text(each) for each in numbers]
        yield ",".join([condition, observable, *cells][:n_columns])


def _choices(name: str, words: Collection[str]) -> str:
    line = f"{name} = {{ choices = {json.dumps(list(words))} }}"
    rows = "".join(f'  "{word}",\n' for word in words)
    return line if len(line) <= 100 else f"{name} = {{ choices = [\n{rows}] }}"


def _study_text(draft: _Draft) -> tuple[str, str]:
    """Return the text before the solver's tolerance, and after it."""
    system, observed, writer = draft.system, draft.observed, Writer(draft.names)
    last = max(each.time for each in observed.readings) or 1
    head = [
        "# Made by labloop init from a PEtab problem. This file does not need the problem's files.",
        "",
        "[design]",
        _choices("condition", draft.conditions),
        _choices("observable", observed.means),
        f"time = {{ min = 0, max = {number_text(last)} }}",
        "",
        f"[{_HYPOTHESIS}]",
    ]

    tables: dict[str, list[str]] = {"priors": writer.table(draft.parameters.priors)}
    for index, name in enumerate(draft.parameters.priors):
        if (nominal := draft.parameters.nominal.get(name)) is not None:
            tables["priors"][index] += f"  # nominal {number_text(nominal)}"
    tables["define"] = writer.table(system.define)
    tables["rates"] = writer.table(system.rates)
    tables["initial"] = writer.table({k: v for k, v in system.initial.items() if v != ZERO})
    if system.when and system.rates:
        tables["preequilibration"] = [writer.entry("when", system.when)]
        tables["preequilibration.define"] = writer.table(system.meanwhile)
        tables["preequilibration.reset"] = writer.table(system.reset)

    def noise(scale: Formula) -> Formula:
        return Formula(observed.family, (scale,))

    def by_observable(formulas: Mapping[str, Formula]) -> list[str]:
        return [writer.entry(word, formula) for word, formula in formulas.items()]

    if len(observed.means) <= MAX_FORMULAS_AN_OUTCOME:
        tables["mean"] = by_observable(observed.means)
        tables["noise"] = by_observable({k: noise(v) for k, v in observed.scales.items()})
    else:
        scale = draft.names.fresh("noise_scale")
        tables["define"].append(writer.entry(scale, chosen(OBSERVED, observed.scales)))
        head.append(writer.entry("mean", chosen(OBSERVED, observed.means)))
        head.append(writer.entry("noise", noise(symbol(scale))))
    tables["define"] += writer.part_lines()

    tail = []
    for key, lines in tables.items():
        tail += ["", f"[{_HYPOTHESIS}.{key}]", *lines] if lines else []
    tail += ["", "[[measurements]]", f"file = {json.dumps(draft.data_file, ensure_ascii=False)}"]
    tail += ["", "[instrument]", 'kind = "manual"']
    return "\n".join([*head, ""]), "\n".join([*tail, ""])
