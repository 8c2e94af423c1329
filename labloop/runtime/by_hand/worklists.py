"""A batch as a table to fill in, and what is new in a table that comes back."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from string import ascii_uppercase

from labloop.campaign.telling import at_place, new_in
from labloop.core.errors import AlreadyTaken, InputError
from labloop.core.measurement import GROWN, Dataset, Measurement, Setting
from labloop.core.space import Variables
from labloop.core.wording import count, is_left_out
from labloop.models.memory import FROM_TABLE
from labloop.runtime.runs import Run
from labloop.study.data.repeats import find_repeats, tables_of
from labloop.study.data.rows import (
    ROW,
    VALUE,
    Rows,
    filled_columns,
    name_of,
    open_rows,
    place_of,
    read_values,
    rows_of,
    settings_of,
)
from labloop.study.study import Study
from labloop.study.variables import parse_setting
from labloop.tables.reader import Table
from labloop.tables.workbook import WORKBOOK_SUFFIXES
from labloop.tables.writer import as_typed, write_csv

# The column that names the instrument's own file, where outcomes are not typed in.
FILE = "file"


def write_worklist(path: Path, study: Study, settings: Sequence[Setting]) -> None:
    variables = list(study.space.variables)
    # A plate of 96 wells has 12 to a row, and one of 384 has 24.
    width = 12 if len(settings) <= 96 else 24
    wells = [f"{ascii_uppercase[i // width]}{i % width + 1}" for i in range(len(settings))]
    label, outcomes = _label_column(study), _outcome_columns(study)
    rows = [
        [well if label == "well" else number, *map(setting.get, variables), *[None] * len(outcomes)]
        for number, (well, setting) in enumerate(zip(wells, settings, strict=True), 1)
    ]
    path.parent.mkdir(parents=True, exist_ok=True)
    write_csv(path, [[label, *variables, *outcomes], *rows])


def _label_column(study: Study) -> str:
    has_wells = "well" not in map(str.lower, study.space.variables)
    return "well" if has_wells and not study.experiment.read_outcome else "order"


def _outcome_columns(study: Study) -> list[str]:
    if study.experiment.read_outcome:
        return [FILE]
    n_values = study.analysis.n_values or 1
    if n_values == 1 and VALUE not in map(str.lower, study.space.variables):
        return [VALUE]
    return [f"{VALUE}_{number}" for number in range(1, n_values + 1)]


def require_free(path: Path, study: Study, told: Dataset) -> None:
    """Refuse to write a worklist over anything but an empty one, or one that has been told."""
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        raise InputError(
            f"--csv {path}: a worklist is written as CSV, so end its name in .csv. "
            "You may save it as a workbook once it is filled in."
        )
    if path.exists() and not _is_spare(path, study, told):
        raise InputError(
            f"--csv {path}: this file exists, and may contain results that the run does not have. "
            "Enter them first with `labloop tell RUN --file`, or give another name."
        )


def _is_spare(path: Path, study: Study, told: Dataset) -> bool:
    variables = study.space.variables
    try:
        table = open_rows(path, variables, {})
        written = {table.find(name) for name in (_label_column(study), *variables)}
        if not any(any(table.texts(i)) for i in filled_columns(table) if i not in written):
            return True
        rows = [each for _, each in rows_of(table, variables).found]
        repeats = find_repeats(rows, tables_of(told))
        return len(repeats.certain | repeats.alike) == len(rows)
    except InputError:
        return False


def read_told(
    run: Run,
    path: Path,
    at: Setting,
    columns: Sequence[str],
    sheet: str | None,
    sd: float | None,
    again: bool,
) -> tuple[list[Measurement], list[str]]:
    """Return what a file adds to a run, and notices of what was skipped."""
    study, variables = run.study, run.study.space.variables
    is_whole = at and len(parse_setting(at, variables, "--at", partial=True)) == len(variables)
    if study.experiment.read_outcome:
        if at or not (table := _list_of_files(path, variables, sheet)):
            saved = _saved(run, at, path, again)
            return [saved], list(_notices(saved, path.name))
        return _listed_files(run, table, path.parent)
    if is_whole:
        values = read_values(path, variables, columns, sheet)
        details: dict[str, object] = {FROM_TABLE: True, **({} if sd is None else {"sd": sd})}
        measurement = run.campaign.measurement_at(at, values, **details)
        rows = Rows([(str(path), measurement)], [])
    else:
        table = open_rows(path, variables, at, columns, sheet)
        rows = rows_of(table, variables, columns, fixed=at, sd=sd)
    return new_in(rows, path.name, run.campaign, again)


def _notices(saved: Measurement, name: str) -> Iterator[str]:
    if is_left_out(saved.suspect):
        yield f"{name} is excluded: {saved.suspect}."
    if GROWN in saved.details:
        yield (
            f"{name} has grown in every bin since it was last entered, so only the added counts "
            "are used. If it is a new measurement, retract it and enter the file with --again."
        )


def _saved(run: Run, at: Setting, path: Path, again: bool = False) -> Measurement:
    """Read the instrument's file. What `at` leaves out is as in the pending suggestion."""
    study, pending = run.study, run.decide().data.get("setting")
    assert study.experiment.take_export
    unstated = {**(pending or {}), **(study.main_sample if at or not pending else {})}
    # Without its file's name, no earlier measurement passes for this one's beginning.
    told = [replace(m, details={**m.details, FILE: ""}) if again else m for m in run.measurements]
    return study.experiment.take_export(path, at, unstated, told)


def _list_of_files(path: Path, variables: Variables, sheet: str | None) -> Table | None:
    """Return a worklist, or None if this is rather the instrument's own file."""
    try:
        return open_rows(path, variables, {}, [FILE], sheet)
    except InputError:
        return None


def _listed_files(run: Run, table: Table, folder: Path) -> tuple[list[Measurement], list[str]]:
    """Read the files that a worklist names, and that the run does not have yet."""
    variables, n_rows = run.study.space.variables, len(table)
    table = table.only([row for row, name in enumerate(table.texts(FILE)) if name])
    spoken_for = set(map(table.find, (*variables, FILE)))
    others = [index for index in filled_columns(table) if index not in spoken_for]
    measurements: dict[bytes, Measurement] = {}
    for row, setting in enumerate(settings_of(table, variables, {})):
        with at_place(table.where(row)):
            try:
                saved = _saved(run, setting, folder / as_typed(table.rows[row][table.index(FILE)]))
            except AlreadyTaken:
                continue
            if (content := saved.values.tobytes()) in measurements:
                raise InputError("an earlier line names the same data; give each row its own file")
        details = {**saved.details, ROW: place_of(table, row, others)}
        measurements[content] = replace(saved, details=details)
    if not (new := list(measurements.values())):
        raise InputError(f"{table.source}: column {FILE} names no file that is new to the run.")
    skipped = f"skipped {count(n_rows - len(new), 'row')} with no file, or a file entered before"
    return new, [f"{name_of(table)}: {skipped}."] * (len(new) < n_rows)
