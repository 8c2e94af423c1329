"""Measurements as the rows of a table: a filled worklist, a plate reader's file or an export."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath

import numpy as np

from labloop.core.errors import InputError
from labloop.core.measurement import FloatArray, Measurement, Setting
from labloop.core.space import Choices, Range, holds_words
from labloop.core.stored import strict
from labloop.core.wording import count
from labloop.models.memory import FROM_TABLE
from labloop.study.options import MAX_MEASUREMENTS
from labloop.study.variables import Variables, parse_setting
from labloop.tables.cells import has_no_reading, is_number
from labloop.tables.layout import is_filled, is_word
from labloop.tables.reader import Table
from labloop.tables.workbook import read_any_table
from labloop.tables.writer import as_typed

# In a measurement's details: its `file` and `line`, and the user's other `columns`, such as a well.
ROW = "row"
VALUE = "value"
# What measurements.csv has besides settings and outcomes.
EXPORTED = ("measurement", "instrument_seconds", "left_out", "chosen_as", "origin")
_LISTED = 8
# A spreadsheet saves a number as it shows it, which may be to six digits.
_ROUNDING = 1e-5


@dataclass(frozen=True)
class Rows:
    """Each measurement with its place in the file, and what the user should know of the rest."""

    found: list[tuple[str, Measurement]]
    notices: list[str]


def open_rows(
    path: Path,
    variables: Variables,
    fixed: Setting,
    columns: Sequence[str] = (),
    sheet: str | None = None,
) -> Table:
    """Open a table that has a column for each variable that is not fixed and can vary."""
    known = parse_setting(fixed, variables, "the setting", partial=True)
    wanted = [name for name in variables if name not in known] + [*columns]
    return read_any_table(path, require=wanted, sheet=sheet, max_rows=MAX_MEASUREMENTS)


def rows_of(
    table: Table,
    variables: Variables,
    columns: Sequence[str] = (),
    *,
    fixed: Setting | None = None,
    sd: object = None,
) -> Rows:
    """Read a table with a column for each variable, and the outcome in `columns` or in "value".

    Rows with no reading are skipped, and so are those that an export marks as left out.
    """
    is_export = {"measurement", "left_out"} <= set(table.names) - set(variables)
    own = [name for name in ("sd", *EXPORTED * is_export) if name not in variables]
    _refuse_shared_columns(table, [*variables, *columns], fixed or {})
    outcomes = [table.index(name) for name in columns] or outcome_columns(table, [*variables, *own])
    spoken_for = {*outcomes, *map(table.find, (*variables, *own))}
    others = [index for index in filled_columns(table) if index not in spoken_for]
    notices = []
    if not columns and others and not table.label(outcomes[0]).lower().startswith(VALUE):
        notices.append(f"{name_of(table)}: the values are from column {table.label(outcomes[0])}.")

    numeric = [table.find(name) for name, each in variables.items() if not holds_words(each)]
    left_out, unread, kept = [], [], []
    for row, cells in enumerate(table.rows):
        if is_export and cells[table.index("left_out")] and strict():
            left_out.append(_describe(table, row, others, cells[table.index("left_out")]))
        elif (missing := [cells[i] for i in outcomes if has_no_reading(cells[i])]) and not any(
            _is_mistyped(cells[i]) for i in numeric if i is not None
        ):
            unread.append(_describe(table, row, others, missing[0] or "empty"))
        else:
            kept.append(row)
    for skipped, why in ((unread, "with no reading"), (left_out, "marked as excluded")):
        if skipped:
            listed = "; ".join(skipped[:_LISTED] + ["..."] * (len(skipped) > _LISTED))
            notices.append(
                f"{name_of(table)}: skipped {count(len(skipped), 'row')} {why}: {listed}."
            )
    if not kept:
        raise InputError(
            f"{table.source}: column {table.label(outcomes[0])} has no value that can be used. "
            f"Fill it in, or name another with {_NAMING}."
        )

    table = table.only(kept)
    settings = settings_of(table, variables, fixed or {})
    values = np.column_stack([table.numbers(index) for index in outcomes])
    has_sd = "sd" in own and table.find("sd") not in (None, *outcomes)
    sds = table.numbers("sd", blank=math.nan) if has_sd else np.full(len(table), math.nan)
    found = []
    for row, setting in enumerate(settings):
        details: dict[str, object] = {FROM_TABLE: True, ROW: place_of(table, row, others)}
        if (stated := sd if math.isnan(sds[row]) else float(sds[row])) is not None:
            details["sd"] = stated
        found.append((table.where(row), Measurement(setting, values[row], details=details)))
    if is_export and strict():
        found = _joined(found, table.texts("measurement"))
    return Rows(found, notices)


_NAMING = '--column NAME (in Python, column="NAME"; in a study, columns = ["NAME"])'


def name_of(table: Table) -> str:
    return PureWindowsPath(table.source).name


def place_of(table: Table, row: int, others: Sequence[int]) -> dict[str, object]:
    """Return what a measurement's details keep of its row."""
    cells: dict[str, str] = {}
    for index in others:
        name = table.names[index]
        unique = name if name and name not in cells else f"{name} (column {index + 1})".strip()
        cells[as_typed(unique)] = as_typed(table.rows[row][index])
    return {"file": name_of(table), "line": table.lines[row], "columns": cells}


def _describe(table: Table, row: int, others: Sequence[int], cell: str) -> str:
    label = [table.rows[row][index][:20] for index in others[:1] if table.rows[row][index]]
    return f"{table.place(row)} ({', '.join([*label, cell[:40]])})"


def _refuse_shared_columns(table: Table, names: Sequence[str], fixed: Setting) -> None:
    # Names are matched whatever their case, but t and T are two variables.
    claimed: dict[int, str] = {}
    for name in names:
        if name in fixed or (index := table.find(name)) is None:
            continue
        if index in claimed and strict():
            raise InputError(
                f"{table.source}: {claimed[index]} and {name} each need a column of their own"
            )
        claimed[index] = name


def settings_of(table: Table, variables: Variables, fixed: Setting) -> list[Setting]:
    columns = {
        name: table.texts(name) if holds_words(variable) else table.numbers(name).tolist()
        for name, variable in variables.items()
        if name not in fixed and table.find(name) is not None
    }
    return [
        parse_setting(
            {**fixed, **{k: _as_meant(cells[row], variables[k]) for k, cells in columns.items()}},
            variables,
            table.where(row),
        )
        for row in range(len(table))
    ]


def _as_meant(cell: float | str, variable: Range | Choices) -> float | str:
    """Undo what a spreadsheet does to a choice or a limit: rounding, or TRUE for true."""
    known = variable.values if isinstance(variable, Choices) else (variable.low, variable.high)
    if cell in known:
        return cell
    if isinstance(cell, str):
        alike = [each for each in known if str(each).casefold() == as_typed(cell).casefold()]
        return alike[0] if len(alike) == 1 else as_typed(cell)
    if isinstance(variable, Range) and variable.low < cell < variable.high:
        return cell
    alike = [each for each in known if math.isclose(float(each), cell, rel_tol=_ROUNDING)]
    return alike[0] if len(alike) == 1 else cell


def _joined(
    found: list[tuple[str, Measurement]], numbers: Sequence[str]
) -> list[tuple[str, Measurement]]:
    """Put together again the values of one outcome, to each of which an export gives a row."""
    joined: list[tuple[str, Measurement]] = []
    for row, (where, measurement) in enumerate(found):
        if row and numbers[row] and numbers[row] == numbers[row - 1]:
            first = joined[-1][1]
            stated = [each.details["sd"] for each in (first, measurement) if "sd" in each.details]
            if first.setting == measurement.setting and len(stated) != 1:
                details = {
                    **first.details,
                    **({"sd": np.hstack(stated).tolist()} if stated else {}),
                }
                values = np.r_[first.values, measurement.values]
                joined[-1] = joined[-1][0], replace(first, values=values, details=details)
                continue
        joined.append((where, measurement))
    return joined


def read_values(
    path: Path, variables: Variables, columns: Sequence[str] = (), sheet: str | None = None
) -> FloatArray:
    """Read one outcome from a table's only column, or from the one named "value"."""
    table = read_any_table(path, require=columns, sheet=sheet, max_rows=MAX_MEASUREMENTS)
    filled = filled_columns(table)
    if columns or len(filled) > 1:
        chosen: Sequence[str | int] = columns or outcome_columns(table, [*variables, "sd"])
        return np.column_stack([table.numbers(each) for each in chosen]).ravel()
    above = [line.strip(' \t,;|"') for line in table.preamble if is_filled(line)]
    if len(above) > 1 and table.names[filled[0]] == above[-1] and not is_word(above[-1]):
        raise InputError(
            f"{table.where(0)}: the line above, {above[-1][:40]!r}, could be a header or a "
            'mistyped value; correct the value, or name the column "value"'
        )
    return table.numbers(filled[0])


def filled_columns(table: Table) -> list[int]:
    """Leave out the nameless, empty columns that a separator at the end of each line makes."""
    return [i for i, name in enumerate(table.names) if name or any(table.texts(i))]


def outcome_columns(table: Table, other_names: Sequence[str]) -> list[int]:
    """Return the column "value", or "value_1" and so on, or the only one that may hold numbers."""
    spoken_for = set(map(table.find, other_names))
    others = [index for index in filled_columns(table) if index not in spoken_for]
    if (named := table.find(VALUE)) is not None and named in others:
        return [named]
    if numbered := [i for i in others if re.fullmatch(rf"{VALUE}_\d+", table.names[i].lower())]:
        return sorted(numbered, key=lambda index: int(table.names[index].rpartition("_")[2]))
    possible = [i for i in others if not _is_label(table.names[i], table.texts(i))]
    if len(others) == 1 and not strict():
        return others
    # Among other columns, one that never changes is more likely a plate's number than its readings.
    is_constant = len(table) > 2 and all(len(set(table.texts(i))) == 1 for i in possible)
    if len(possible) != 1 or (len(others) > 1 and is_constant):
        raise InputError(
            f"{table.source}: cannot tell which column holds the readings (other columns: "
            f'{", ".join(map(table.label, others)) or "none"}); name it "value", or give {_NAMING}'
        )
    return possible


def _is_mistyped(cell: str) -> bool:
    """Whether a setting's cell shows a damaged row, as "2 3.5" does, not an unused well."""
    return not (has_no_reading(cell) or is_number(cell) or is_word(cell))


def _is_label(name: str, cells: Sequence[str]) -> bool:
    words = [is_word(cell) for cell in cells if not has_no_reading(cell)]
    return name.lower() == "well" or (bool(words) and all(words))
