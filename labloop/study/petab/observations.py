"""The observables and measurements of a problem, as a hypothesis's means, noise and data."""

import math
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from statistics import median_high
from typing import NamedTuple

from labloop.core.errors import did_you_mean
from labloop.models.formula import Formula, number, symbol
from labloop.study.petab.conditions import Protocol, number_or_name, protocol_of
from labloop.study.petab.mathematics import TIME, apply, substituted, table_formula
from labloop.study.petab.problem import FORMULAS, Problem, Row
from labloop.study.petab.sbml import Names

# The natural logarithm of each transformation's base.
_BASES = {"lin": 0.0, "log": 1.0, "log10": math.log(10)}
_DEFAULTS = {"observableTransformation": "lin", "noiseDistribution": "normal"}


class Reading(NamedTuple):
    """A row of the study's table of earlier measurements."""

    condition: str
    observable: str
    time: float
    value: float
    sd: float | None


@dataclass
class Observations:
    """The mean and the noise's scale for each choice of the design variable `observable`.

    `log_jacobian` turns the likelihood of the readings into that of the problem's measurements.
    The two differ where a reading is a measurement's logarithm.
    """

    family: str
    means: dict[str, Formula] = field(default_factory=dict)
    scales: dict[str, Formula] = field(default_factory=dict)
    readings: list[Reading] = field(default_factory=list)
    log_jacobian: float = 0.0


class _Variant(NamedTuple):
    """An observable with its placeholders filled. Without a `scale`, each row states a number."""

    observable: str
    mean: Formula
    scale: Formula | None


def observations(
    problem: Problem, protocols: Mapping[Protocol, str], known: Collection[str]
) -> Observations:
    """`known` are the names that the model and the tables define."""
    formulas = _formulas(problem, known)
    variants: dict[_Variant, list[tuple[Row, Formula]]] = {}
    for row in problem.measurements:
        name = row.one_of("observableId", problem.observables)
        _refuse_qualifiers(row, problem.observables[name])
        filled = _placeholders(row, name, formulas[name], known)
        mean, scale = (substituted(each, filled) for each in formulas[name])
        variant = _Variant(name, mean, scale if scale.names else None)
        variants.setdefault(variant, []).append((row, scale))
    measured = {each.observable for each in variants}
    for name, (mean, scale) in formulas.items():
        is_complete = not any(_is_placeholder(read, name) for read in mean.names | scale.names)
        if name not in measured and is_complete:
            variants[_Variant(name, mean, scale)] = []

    transformations = {
        name: row.one_of("observableTransformation", _BASES, "lin")
        for name, row in problem.observables.items()
    }
    # A hypothesis has one family of noise. In a mixture, logarithms are taken of the readings.
    all_logs = all(transformations[each.observable] != "lin" for each in variants)
    found, names = Observations("log_normal" if all_logs else "normal"), Names(problem.observables)
    for variant, rows in variants.items():
        word, transformation = variant.observable, transformations[variant.observable]
        siblings = [each for each in variants if each.observable == word]
        if len(siblings) > 1:
            word = names.fresh(f"{word}_{siblings.index(variant) + 1}")
        base, mean = _BASES[transformation], variant.mean
        if base and not all_logs:
            word, mean = names.fresh(f"{transformation}_{word}"), Formula(transformation, (mean,))

        sds = [None if variant.scale else _stated_sd(row, scale) for row, scale in rows]
        scale = variant.scale or number(median_high(filter(None, sds)))
        sds = sds if len(set(sds)) > 1 else [None] * len(sds)
        found.means[word] = mean
        found.scales[word] = apply("*", scale, number(base)) if all_logs else scale
        for (row, _), sd in zip(rows, sds, strict=True):
            protocol = protocol_of(row, problem)
            time, value = row.number("time") if protocol.during else 0.0, row.number("measurement")
            if time < 0:
                raise row.refuse("time is negative, and a simulation starts at 0; shift the times")
            if base and value <= 0:
                raise row.refuse(f"measurement must be above 0 on a {transformation} scale")
            if all_logs and sd:
                # A stated sd is in the reading's unit.
                sd = value * math.sqrt(math.expm1((base * sd) ** 2))
            elif base and not all_logs:
                found.log_jacobian -= math.log(value * base)
                value = math.log(value) / base
            found.readings.append(Reading(protocols[protocol], word, time, value, sd))
    return found


def _formulas(problem: Problem, known: Collection[str]) -> dict[str, tuple[Formula, Formula]]:
    """Return each observable's mean and scale, which may read the observables above it."""
    meanings = {"time": symbol(TIME), "pi": number(math.pi)}
    found = {}
    for name, row in problem.observables.items():
        if row.get("noiseDistribution") not in ("", "normal"):
            stated = row.get("noiseDistribution")[:40]
            raise row.refuse(f"noiseDistribution = {stated!r} is not supported; use normal")
        pair = []
        for column in FORMULAS:
            formula = table_formula(row.text(column), f"{row.where}: {column}")
            formula = substituted(formula, {k: v for k, v in meanings.items() if k not in known})
            for read in sorted(formula.names - {*known, TIME}):
                if not _is_placeholder(read, name):
                    hint = did_you_mean(read, known)
                    raise row.refuse(f"{column} has the unknown name {read!r}; {hint}")
            meanings.setdefault(name, formula)
            pair.append(formula)
        found[name] = pair[0], pair[1]
    return found


def _refuse_qualifiers(row: Row, observable: Row) -> None:
    for column, default in _DEFAULTS.items():
        if row.get(column) not in ("", observable.get(column) or default):
            raise row.refuse(f"{column} differs from that in {observable.where}; make them agree")
    if kind := row.get("measurementType"):
        raise row.refuse(f"measurementType = {kind[:40]!r} is not supported; remove this row")


def _is_placeholder(name: str, observable: str) -> bool:
    return bool(re.fullmatch(rf"(observable|noise)Parameter[1-9]\d*_{observable}", name))


def _placeholders(
    row: Row, observable: str, formulas: tuple[Formula, Formula], known: Collection[str]
) -> dict[str, Formula]:
    filled: dict[str, Formula] = {}
    for kind in ("observableParameter", "noiseParameter"):
        column = f"{kind}s"
        given = {f"{kind}{n}_{observable}": text for n, text in enumerate(row.entries(column), 1)}
        read = {n for each in formulas for n in each.names if _is_placeholder(n, observable)}
        wanted = sorted(name for name in read if name.startswith(kind))
        if sorted(given) != wanted:
            raise row.refuse(
                f"{column} has {len(given)} value(s), but the placeholders of {observable} are "
                f"{', '.join(wanted) or 'none'}; give one value for each, numbered from 1"
            )
        filled |= {name: number_or_name(text, known, row, column) for name, text in given.items()}
    return filled


def _stated_sd(row: Row, scale: Formula) -> float:
    if not 0 < (sd := float(scale({}))) < math.inf:
        raise row.refuse(
            f"the noise sd is {sd:g}, but must be positive; correct noiseParameters or noiseFormula"
        )
    return sd
