"""Measurements made before the run: listed in the study, or in files that it names."""

import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field, PositiveFloat, model_validator

from labloop.core.errors import InputError, did_you_mean
from labloop.core.hypothesis import Analysis
from labloop.core.measurement import Measurement, Setting
from labloop.core.sections import Section, parse_section
from labloop.core.space import Choices
from labloop.core.stored import strict
from labloop.study.data.repeats import are_copies
from labloop.study.data.rows import open_rows, rows_of
from labloop.study.hypotheses import OBSERVABLE
from labloop.study.options import MAX_MEASUREMENTS
from labloop.study.variables import Variables, parse_setting
from labloop.tables.petab import PetabRow, read_petab, require_plain


class SkippedRowsWarning(UserWarning):
    """Rows of a table of earlier measurements were skipped, or its column was guessed."""


class _Entry(Section):
    at: dict[str, object] = {}
    value: float | None = None
    values: list[float] | None = Field(default=None, min_length=1)
    sd: PositiveFloat | list[PositiveFloat] | None = None
    file: str | None = None
    format: Literal["table", "petab"] = "table"
    columns: list[str] | None = Field(default=None, min_length=1)
    sheet: str | None = None
    observables: dict[str, str] | None = None
    condition: str | None = None

    @model_validator(mode="after")
    def _one_source(self) -> "_Entry":
        if sum(each is not None for each in (self.value, self.values, self.file)) != 1:
            raise ValueError("give exactly one of value, values and file")
        if self.format != "petab" and (self.observables or self.condition):
            raise ValueError('observables and condition need format = "petab"')
        return self


def objection(measurement: Measurement, analysis: Analysis) -> str | None:
    """Say why no hypothesis can take this measurement, or return None."""
    if not measurement.values.size or not np.isfinite(measurement.values).all():
        return "every value must be a finite number"
    if "sd" in measurement.details:
        sd = np.asarray(measurement.details["sd"], dtype=float)
        if sd.size not in (1, measurement.values.size) or not ((sd > 0) & (sd < np.inf)).all():
            return "sd must be one positive number, or one for each value"
    reason = None
    for hypothesis in analysis.hypotheses:
        reason = hypothesis.objection(measurement)
        if reason is None:
            break
    return reason


def read_earlier(
    entries: object,
    variables: Variables,
    analysis: Analysis,
    source: str,
    locate: Callable[[str], Path],
    read_outcome: Callable[[Setting, Path], Measurement] | None,
) -> tuple[Measurement, ...]:
    """Read [[measurements]]. Their settings need not lie in the ranges that the run may use."""
    measurements: list[Measurement] = []
    for index, table in enumerate(entries if isinstance(entries, list) else [entries]):
        entry = parse_section(_Entry, table, source, f"measurements.{index}")
        place = f"{source}: measurements.{index}"
        if entry.file is None:
            values = entry.values if entry.value is None else [entry.value]
            setting = parse_setting(entry.at, variables, f"{place}.at")
            found = [(place, _measurement(setting, values, entry.sd))]
        elif read_outcome is not None:
            setting = parse_setting(entry.at, variables, f"{place}.at")
            found = [(place, read_outcome(setting, locate(entry.file)))]
        else:
            read = _read_petab if entry.format == "petab" else _read_columns
            found = read(entry, locate(entry.file), variables, place)
        is_saved = entry.file and entry.format == "table" and strict()
        if is_saved and measurements and are_copies([each for _, each in found], measurements):
            raise InputError(
                f"{place}: {entry.file} repeats data of an earlier entry, which would count twice; "
                "list each measurement once"
            )
        for where, measurement in found:
            if reason := objection(measurement, analysis):
                raise InputError(f"{where}: {reason}")
            measurements.append(measurement)
    if len(measurements) > MAX_MEASUREMENTS:
        raise InputError(
            f"{source}: measurements: a study may have at most {MAX_MEASUREMENTS}; average the "
            "replicates"
        )
    return tuple(measurements)


def _measurement(setting: Setting, values: ArrayLike | None, sd: ArrayLike | None) -> Measurement:
    details = {} if sd is None else {"sd": sd}
    return Measurement(setting, np.array(values, dtype=float), details=details)


def _read_columns(
    entry: _Entry, path: Path, variables: Variables, place: str
) -> list[tuple[str, Measurement]]:
    fixed = parse_setting(entry.at, variables, f"{place}.at", partial=True)
    fixed = {name: value for name, value in fixed.items() if name in entry.at}
    table = open_rows(path, variables, fixed, entry.columns or (), entry.sheet)
    rows = rows_of(table, variables, entry.columns or (), fixed=fixed, sd=entry.sd)
    for notice in rows.notices:
        warnings.warn(notice, SkippedRowsWarning, stacklevel=1)
    return rows.found


def _read_petab(
    entry: _Entry, path: Path, variables: Variables, place: str
) -> list[tuple[str, Measurement]]:
    rows = read_petab(path, MAX_MEASUREMENTS)
    fixed = parse_setting(entry.at, variables, f"{place}.at", partial=True)
    free = [name for name in variables if name not in fixed and name != OBSERVABLE]
    if len(free) != 1:
        raise InputError(
            f"{place}: a PEtab table gives a time and an observable; fix every other design "
            f"variable under at (not fixed: {', '.join(free) or 'none'})"
        )
    names = _observable_names(entry, [row.observable for row in rows], variables, place)
    rows = [r for r in _rows_of_condition(rows, entry.condition, place) if r.observable in names]
    require_plain(rows, with_noise=True)
    found = []
    for row in rows:
        cells = {**fixed, free[0]: row.time}
        if OBSERVABLE in variables:
            cells[OBSERVABLE] = names[row.observable]
        setting = parse_setting(cells, variables, row.where)
        sd = entry.sd if row.sd is None else row.sd
        found.append((row.where, _measurement(setting, [row.value], sd)))
    return found


def _observable_names(
    entry: _Entry, identifiers: list[str], variables: Variables, place: str
) -> Mapping[str, str]:
    present = list(dict.fromkeys(identifiers))
    names = entry.observables or {identifier: identifier for identifier in present}
    for identifier in names:
        if identifier not in present:
            hint = did_you_mean(identifier, present)
            raise InputError(f"{place}.observables: the table has no {identifier!r}; {hint}")
    variable = variables.get(OBSERVABLE)
    if isinstance(variable, Choices):
        matched = set(names.values()) <= set(variable.values)
    else:
        matched = len(names) == 1
    if not matched:
        raise InputError(
            f"{place}: the table observes {', '.join(present)}; say which to use, and which choice "
            f'of design.{OBSERVABLE} each is, as in observables = {{ {present[0]} = "NAME" }}'
        )
    return names


def _rows_of_condition(rows: list[PetabRow], condition: str | None, place: str) -> list[PetabRow]:
    present = list(dict.fromkeys(row.condition for row in rows))
    if condition not in present and (condition is not None or len(present) > 1):
        raise InputError(
            f"{place}: the table's conditions are {', '.join(present)}; choose one with "
            'condition = "NAME", and use a [[measurements]] entry for each'
        )
    return [row for row in rows if condition in (None, row.condition)]
