"""The one reader of text tables: decays, spectra, measurements, input curves and PEtab.

Cells stay text until a caller asks for numbers, so that every complaint can name its line.
"""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from os import PathLike
from pathlib import Path

import numpy as np

from labloop.core.errors import InputError
from labloop.core.measurement import FloatArray
from labloop.core.stored import strict
from labloop.tables import layout
from labloop.tables.cells import MISSING, decimal_mark, plain_name, readings

FilePath = str | PathLike[str]

MAX_TEXT_BYTES = 32 * 2**20
# A little over a spreadsheet's 1,048,576 rows.
MAX_LINES = 1_100_000
MAX_COLUMNS = 4096
MAX_LINE_CHARACTERS = 64 * MAX_COLUMNS
_SUMMARIES: dict[str, Callable[[FloatArray], float]] = {
    "total": np.nansum,
    "sum": np.nansum,
    "mean": np.nanmean,
    "average": np.nanmean,
}
# A spreadsheet exports its cells as they are shown, rounded.
_SUMMARY_TOLERANCE = 0.005


@dataclass(frozen=True, eq=False)
class Table:
    """Rows of text under column names.

    Attributes
    ----------
    names, units
        The header's cells, and those of a row of units under it; empty where the file has none.
    preamble
        The lines above the data, as written.
    lines
        The line of the file that each row came from, counted from 1.
    """

    source: str
    names: tuple[str, ...]
    units: tuple[str, ...]
    preamble: tuple[str, ...]
    rows: Sequence[Sequence[str]]
    lines: Sequence[int]
    separator: str
    _marks: dict[int, str | None] = field(default_factory=dict, init=False, repr=False)

    def __len__(self) -> int:
        return len(self.rows)

    def only(self, rows: Sequence[int]) -> "Table":
        return replace(self, rows=[self.rows[i] for i in rows], lines=[self.lines[i] for i in rows])

    def where(self, row: int) -> str:
        return f"{self.source}, {self.place(row)}"

    def place(self, row: int) -> str:
        return f"line {self.lines[row]}"

    def label(self, column: int) -> str:
        """Return a column's name or, if it has none, its number counted from 1."""
        return self.names[column] or str(column + 1)

    def find(self, name: str) -> int | None:
        """Return the column with this name, or else the one that differs only in style."""
        found = [i for i, each in enumerate(self.names) if each == name] or [
            i for i, each in enumerate(self.names) if plain_name(each) == plain_name(name)
        ]
        if len(found) > 1:
            raise InputError(f"{self.source}: several columns are named {name!r}. Rename one.")
        return found[0] if found else None

    def texts(self, column: str | int) -> list[str]:
        index = self.index(column)
        return [row[index] for row in self.rows]

    def number(self, row: int, column: str | int) -> float | None:
        """Return one cell's value, or None if it is not a number."""
        index = self.index(column)
        cell = self.rows[row][index]
        found = readings(cell)
        if len(set(found.values())) < 2:
            return next(iter(found.values()), None)
        if (mark := self._decimal_mark(index)) is not None:
            return found[mark]
        if "." in cell and self.separator != ";":
            return found["."]
        if "," in cell and self.separator == ";":
            return found[","]
        low, high = sorted(found.values())
        raise InputError(
            f"{self.where(row)}: {cell!r} could be {low:g} or {high:g}. "
            "Save the file with commas between columns, decimal points and no thousands separators."
        )

    def numbers(self, column: str | int, blank: float | None = None) -> FloatArray:
        """Return a column's values. Empty cells become `blank`, or are errors if that is None."""
        index = self.index(column)
        cells = self.texts(index)
        if all(cells) and max(map(len, cells), default=100) < 100 and "".join(cells).isdecimal():
            return np.fromiter(map(float, cells), float, len(cells))
        values = np.empty(len(self))
        point = self.separator != ";" and self._decimal_mark(index) != ","
        for row, cell in enumerate(cells):
            # Most cells are plain, and skipping the patterns for them is ten times faster.
            plain = len(cell) < 100 and (cell.replace(".", "", 1) if point else cell).isdecimal()
            value = float(cell) if plain else self.number(row, index)
            if value is None and cell.casefold() in MISSING:
                value = blank
            if value is None:
                found = f"{cell[:40]!r}, which is not a number" if cell else "no value"
                raise InputError(
                    f"{self.where(row)}: column {self.label(index)} has {found}. "
                    "Correct the cell or remove the line."
                )
            values[row] = value
        return values

    def numeric_columns(self) -> list[int]:
        """Return the columns whose filled cells are mostly numbers."""
        return layout.numeric_columns(self.rows, len(self.names))

    def stated(self, pattern: str) -> re.Match[str] | None:
        """Search the lines above the data, ignoring case."""
        return re.search(pattern, "\n".join(self.preamble), re.IGNORECASE)

    def _decimal_mark(self, column: int) -> str | None:
        """Return the mark that the column shows, or else the one that the table does."""
        if column not in self._marks:
            self._marks[column] = decimal_mark(chain(self.texts(column), *self.rows))
        return self._marks[column]

    def index(self, column: str | int) -> int:
        index = column if isinstance(column, int) else self.find(column)
        if index is None:
            raise _no_column(self.source, [str(column)], self.names)
        return index


def read_table(path: FilePath, *, require: Sequence[str] = (), max_rows: int = MAX_LINES) -> Table:
    """Read a text table whose header has the `require`d names, or any table if none are given."""
    return parse_within(max_rows, read_lines(path), str(path), require)


def parse_within(max_rows: int, lines: Sequence[str], source: str, require: Sequence[str]) -> Table:
    if strict() and _has_over(max_rows, lines, source, require):
        raise InputError(
            f"{source}: there are over {max_rows:,} rows of data, which is the limit. "
            "Average the replicates, or keep the rows that you need."
        )
    return parse_table(lines, source, require=require)


def _has_over(max_rows: int, lines: Sequence[str], source: str, require: Sequence[str]) -> bool:
    """Count rows quickly: only a table's ends are parsed, since all between them is data."""
    if len(lines) <= max_rows:
        return False
    filled = [i for i, line in enumerate(lines) if layout.is_filled(line)]
    if not max_rows < len(filled) <= max_rows + layout.MAX_TITLE_ROWS:
        return len(filled) > max_rows
    middle = filled[2 * layout.MAX_TITLE_ROWS : -layout.MAX_TITLE_ROWS]
    ends = list(lines)
    for i in middle:
        ends[i] = ""
    table = parse_table(ends, source, require=require)
    has_summary = plain_name(table.rows[-1][0]) in _SUMMARIES
    return len(table) - has_summary + len(middle) > max_rows


def check_size(path: FilePath, max_bytes: int) -> None:
    """Refuse a file that is missing, empty or larger than its reader's limit."""
    if not Path(path).is_file():
        raise InputError(f"{path}: there is no such file. Check the path.")
    size = Path(path).stat().st_size
    if size == 0:
        raise InputError(f"{path}: the file is empty. Export it again.")
    if size > max_bytes:
        raise InputError(
            f"{path}: {size / 2**20:,.0f} MiB is over the limit of {max_bytes / 2**20:,.0f} MiB "
            "for this kind of file. Export only the part that you need."
        )


def read_lines(path: FilePath) -> list[str]:
    check_size(path, MAX_TEXT_BYTES)
    try:
        # Instruments write the odd degree sign in a Windows code page, and numbers are unaffected.
        text = Path(path).read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise InputError(
            f"{path}: cannot be read ({error.strerror}). Close any program that has it open."
        ) from error
    if "\0" in text:
        raise InputError(
            f"{path}: this is a binary or UTF-16 file. Save it as CSV or plain text in UTF-8."
        )
    if text.count("\n") > MAX_LINES and strict():
        raise InputError(
            f"{path}: there are over {MAX_LINES:,} lines, which is the limit. "
            "Export only the part that you need."
        )
    lines = text.rstrip("\x1a").replace("\xa0", " ").split("\n")
    for number, line in enumerate(lines, 1):
        if len(line) > MAX_COLUMNS and _is_too_wide(line) and strict():
            raise InputError(
                f"{path}, line {number}: a line may hold {MAX_COLUMNS} columns and "
                f"{MAX_LINE_CHARACTERS:,} characters. Write one row a line, with the columns "
                "that you need."
            )
    return lines


def _is_too_wide(line: str) -> bool:
    """Judge a line without parsing it. Spaces separate cells only where nothing else does."""
    if len(line) > MAX_LINE_CHARACTERS:
        return True
    return (max(map(line.count, "\t;|,")) or len(line.split()) - 1) >= MAX_COLUMNS


def parse_table(
    lines: Sequence[str], source: str, *, require: Sequence[str] = (), first_line: int = 1
) -> Table:
    """Split lines into a preamble, a header and rows."""
    separator = layout.separator(lines, source)
    rows, ends = layout.split(lines, separator, source)
    if max(map(len, rows), default=0) > MAX_COLUMNS:
        raise InputError(
            f"{source}: there are over {MAX_COLUMNS} columns. Keep only the columns that you need."
        )
    header = layout.named_header(rows, require) if require else layout.header(rows, ends)
    known = set(map(plain_name, header.names))
    if missing := [name for name in require if plain_name(name) not in known]:
        raise _no_column(source, missing, header.names)

    width = len(header.names)
    body = layout.body(rows, header)
    if not body:
        raise InputError(f"{source}: there are no rows of numbers. Export the data as CSV or text.")
    for i in body:
        if len(rows[i]) < width:
            rows[i] += [""] * (width - len(rows[i]))
        elif len(rows[i]) > width and any(rows[i][width:]):
            raise InputError(
                f"{source}, line {ends[i] + first_line - 1}: there are {len(rows[i])} cells where "
                f"the table has {width} columns. Look for a stray separator or a decimal comma."
            )
    table = Table(
        source=source,
        names=header.names,
        units=header.units,
        preamble=tuple(lines[: ends[header.first_row] - 1]),
        rows=[rows[i] for i in body],
        lines=[ends[i] + first_line - 1 for i in body],
        separator=separator,
    )
    return _without_summary(table)


def _without_summary(table: Table) -> Table:
    """Drop a last row that is named like a total or a mean, and is one: the name may be data."""
    summarise = _SUMMARIES.get(plain_name(table.rows[-1][0]))
    if summarise is None or len(table) < 3:
        return table
    above = table.only(range(len(table) - 1))
    stated = {column: table.number(-1, column) for column in above.numeric_columns()}

    def summary(column: int) -> float:
        return summarise(np.array([above.number(i, column) for i in range(len(above))], float))

    agreed = [
        math.isclose(value, summary(column), rel_tol=_SUMMARY_TOLERANCE)
        for column, value in stated.items()
        if value is not None
    ]
    return above if agreed and all(agreed) else table


def _no_column(source: str, missing: Sequence[str], names: Sequence[str]) -> InputError:
    return InputError(
        f"{source}: there is no column named {', '.join(map(repr, missing))}. The header has "
        f"{', '.join(repr(name[:40]) for name in names[:30] if name) or 'no names'}. "
        "Add or rename a column."
    )
