"""The files of a PEtab problem, as rows of text that know where they came from."""

import math
import re
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path

import pandas as pd
import petab.v1 as petab
from jsonschema import ValidationError
from yaml import YAMLError

from labloop.core.errors import InputError, did_you_mean
from labloop.study.options import MAX_MEASUREMENTS

MAX_FILE_BYTES = 32 * 2**20
FORMULAS = ("observableFormula", "noiseFormula")
IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")

_COLUMNS: Mapping[object, list[str]] = {
    petab.get_measurement_df: petab.C.MEASUREMENT_DF_COLS,
    petab.get_observable_df: petab.C.OBSERVABLE_DF_COLS,
    petab.get_parameter_df: petab.C.PARAMETER_DF_COLS,
}


@dataclass(frozen=True)
class Row:
    """A table's row. `cells` has every column of its file; an empty cell or NaN is ""."""

    where: str
    cells: Mapping[str, str]

    def refuse(self, why: str) -> InputError:
        return InputError(f"{self.where}: {why}")

    def get(self, column: str) -> str:
        return self.cells.get(column, "")

    def text(self, column: str) -> str:
        if not self.get(column):
            raise self.refuse(f"{column} is missing; fill it in")
        return self.cells[column]

    def one_of(self, column: str, allowed: Iterable[str], default: str = "") -> str:
        word, allowed = self.get(column) or default or self.text(column), list(allowed)
        if word not in allowed:
            raise self.refuse(f"{column} cannot be {word[:80]!r}; {did_you_mean(word, allowed)}")
        return word

    def number(self, column: str) -> float:
        value = finite(self.text(column))
        if value is None:
            raise self.refuse(f"{column} must be a finite number (found {self.get(column)[:40]!r})")
        return value

    def entries(self, column: str) -> tuple[str, ...]:
        """Return the parts of a list such as "scale; 0.5"."""
        return tuple(map(str.strip, self.get(column).split(";"))) if self.get(column) else ()


def finite(text: str) -> float | None:
    try:
        return float(text) if math.isfinite(float(text)) else None
    except ValueError:
        return None


@dataclass(frozen=True)
class Problem:
    """The tables' rows, by identifier where they have one."""

    sbml: Path
    parameters: Mapping[str, Row]
    conditions: Mapping[str, Row]
    observables: Mapping[str, Row]
    measurements: list[Row]

    @cached_property
    def observed_names(self) -> set[str]:
        """Every word in the formulas of the observables."""
        texts = (row.get(column) for row in self.observables.values() for column in FORMULAS)
        return set(IDENTIFIER.findall(" ".join(texts)))


def read_problem(path: Path) -> Problem:
    if not path.is_file():
        raise InputError(f"{path}: there is no such file; give the problem's YAML file")
    try:
        document = petab.yaml.load_yaml(_local(path, path.name))
        if not isinstance(document, dict):
            raise ValueError("it holds no keys")
        version = str(document.get("format_version", 1))
        if version.partition(".")[0] != "1":
            raise InputError(f"{path}: format_version {version} is not supported; use PEtab 1")
        petab.yaml.validate_yaml_syntax(document)
    except InputError:
        raise
    except (YAMLError, ValidationError, ValueError, RecursionError) as error:
        reason = str(error).partition("\n\n")[0][:300]
        raise InputError(f"{path}: this is not a PEtab problem file: {reason}") from None

    if len(document["problems"]) != 1 or len(document["problems"][0]["sbml_files"]) != 1:
        raise InputError(f"{path}: give exactly one entry under problems, with one of sbml_files")
    files = {**document, **document["problems"][0]}
    for key in ("extensions", "mapping_files"):
        if files.get(key):
            raise InputError(f"{path}: {key} are not supported; write the problem without them")

    def rows(key: str, read: Callable[[Path], pd.DataFrame]) -> list[Row]:
        names = files[key] if isinstance(files[key], list) else [files[key]]
        return [row for name in names for row in _rows(_local(path, str(name)), read)]

    measurements = rows("measurement_files", petab.get_measurement_df)
    if not 0 < len(measurements) <= MAX_MEASUREMENTS:
        raise InputError(f"{path}: measurement_files must hold 1 to {MAX_MEASUREMENTS} rows")
    return Problem(
        _local(path, files["sbml_files"][0]),
        _by_identifier(rows("parameter_file", petab.get_parameter_df), "parameterId"),
        _by_identifier(rows("condition_files", petab.get_condition_df), "conditionId"),
        _by_identifier(rows("observable_files", petab.get_observable_df), "observableId"),
        measurements,
    )


def _local(problem: Path, name: str) -> Path:
    """Find a file here, since the petab library would fetch anything that looks like a URL."""
    path = (problem.parent / name).absolute()
    if "://" in name or not path.is_file():
        raise InputError(f"{problem}: there is no file {name!r}; put it beside the problem file")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(
            f"{path}: a file may be at most {MAX_FILE_BYTES // 2**20} MB; make it smaller"
        )
    return path


def _rows(path: Path, read: Callable[[Path], pd.DataFrame]) -> list[Row]:
    try:
        # The petab library calls pandas in ways that it has deprecated.
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            table = read(path)
    except (ValueError, KeyError, AssertionError) as error:
        reason = str(error).strip()[:300]
        raise InputError(
            f"{path}: cannot read it as a table of tab-separated text: {reason}"
        ) from None
    table = table.reset_index(drop=table.index.name is None)
    # PEtab allows further columns, so a misspelt optional one would be ignored.
    absent = {name.casefold(): name for name in _COLUMNS.get(read, ()) if name not in table}
    for column in set(map(str, table)) - set(_COLUMNS.get(read, ())):
        for near in get_close_matches(column.casefold(), absent, 1, cutoff=0.9):
            raise InputError(f"{path}: PEtab has no column {column}; did you mean {absent[near]}?")
    return [
        Row(
            f"{path.name}, row {index + 1}",
            {str(key): "" if pd.isna(cell) else str(cell).strip() for key, cell in cells.items()},
        )
        for index, cells in enumerate(table.to_dict("records"))
        if not all(map(pd.isna, cells.values()))
    ]


def _by_identifier(rows: list[Row], column: str) -> dict[str, Row]:
    found: dict[str, Row] = {}
    for row in rows:
        name = row.text(column)
        if not IDENTIFIER.fullmatch(name):
            raise row.refuse(f"{column} may hold only letters, digits and _ (found {name[:80]!r})")
        if found.setdefault(name, row).cells != row.cells:
            raise row.refuse(f"{name} is also in {found[name].where}; remove one")
    return found
