"""The one reader of text tables: decays, spectra, measurements, input curves and PEtab.

It finds the separator, the header and the first row of data. Cells stay text until a caller asks
for numbers, so that every complaint can name its line.
"""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from os import PathLike
from pathlib import Path
from statistics import median_high

import numpy as np
from charset_normalizer import from_bytes

from labloop.errors import InputError
from labloop.files.cells import MISSING, decimal_mark, is_number, plain_name, readings
from labloop.models.measurement import FloatArray

FilePath = str | PathLike[str]

MAX_TEXT_BYTES = 32 * 2**20
MAX_COLUMNS = 4096
# The layout is judged on this many rows, spread over the second half of the file.
_SAMPLE_ROWS = 25
_COMMENT = re.compile(r"#(?:[#\s]|$)")


@dataclass(frozen=True, eq=False)
class Table:
    """Rows of text under column names.

    Attributes
    ----------
    names
        The header's cells; empty strings where the file has none.
    preamble
        The lines above the data, as written.
    lines
        The line of the file that each row came from, counted from 1.
    """

    source: str
    names: tuple[str, ...]
    preamble: tuple[str, ...]
    rows: Sequence[Sequence[str]]
    lines: Sequence[int]
    separator: str

    def __len__(self) -> int:
        return len(self.rows)

    def where(self, row: int) -> str:
        return f"{self.source}, line {self.lines[row]}"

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
        index = self._index(column)
        return [row[index] for row in self.rows]

    def number(self, row: int, column: str | int) -> float | None:
        """Return one cell's value, or None if it is not a number."""
        cell = self.rows[row][self._index(column)]
        found = readings(cell)
        if len(set(found.values())) < 2:
            return next(iter(found.values()), None)
        if self._decimal_mark is not None:
            return found[self._decimal_mark]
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
        index = self._index(column)
        values = np.empty(len(self))
        point = self.separator != ";" and self._decimal_mark != ","
        for row, cell in enumerate(self.texts(index)):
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
        return _numeric_columns(self.rows, len(self.names))

    def stated(self, pattern: str) -> re.Match[str] | None:
        """Search the lines above the data, ignoring case."""
        return re.search(pattern, "\n".join(self.preamble), re.IGNORECASE)

    @cached_property
    def _decimal_mark(self) -> str | None:
        return decimal_mark(chain.from_iterable(self.rows))

    def _index(self, column: str | int) -> int:
        index = column if isinstance(column, int) else self.find(column)
        if index is None:
            raise _no_column(self.source, [str(column)], self.names)
        return index


def read_table(path: FilePath, *, require: Sequence[str] = ()) -> Table:
    """Read a text table whose header has the `require`d names, or any table if none are given."""
    return parse_table(read_lines(path), str(path), require=require)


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
        content = Path(path).read_bytes()
    except OSError as error:
        raise InputError(
            f"{path}: cannot be read ({error.strerror}). Close any program that has it open."
        ) from error
    text = str(from_bytes(content, cp_isolation=["utf_8", "utf_16", "cp1252"]).best() or "")
    if not text or "\0" in text:
        raise InputError(f"{path}: this is not a text file. Export it as CSV or plain text.")
    return re.split(r"\r*\n|\r", text.rstrip("\x1a"))


def parse_table(
    lines: Sequence[str], source: str, *, require: Sequence[str] = (), first_line: int = 1
) -> Table:
    """Split lines into a preamble, a header and rows."""
    separator = _separator(lines, source)
    rows, ends = _split(lines, separator, source)
    if not rows:
        raise _no_rows(source)
    width = median_high(map(len, _sample(rows)))
    if max(map(len, rows)) > MAX_COLUMNS:
        raise InputError(f"{source}: there are over {MAX_COLUMNS} columns. Keep those you need.")
    if require:
        start = _header_row(rows, require, source) + 1
        header = _uncommented(rows[start - 1])
    else:
        start = _first_data_row(rows, width, source)
        header = _header(rows[:start], width)
    width = len(header) if require else max(width, len(header))

    body = [i for i in range(start, len(rows)) if not _COMMENT.match(rows[i][0])]
    while body and width > 1 and _is_note(rows[body[-1]]):
        body.pop()
    if not body:
        raise _no_rows(source)
    for i in body:
        if any(rows[i][width:]):
            raise InputError(
                f"{source}, line {ends[i] + first_line - 1}: there are {len(rows[i])} cells where "
                f"the table has {width} columns. Look for a stray separator or a decimal comma."
            )
    return Table(
        source=source,
        names=tuple(header + [""] * (width - len(header))),
        preamble=tuple(lines[: ends[start] - 1]),
        rows=[rows[i] + [""] * (width - len(rows[i])) for i in body],
        lines=[ends[i] + first_line - 1 for i in body],
        separator=separator,
    )


def _split(lines: Sequence[str], separator: str, source: str) -> tuple[list[list[str]], list[int]]:
    """Return the rows that hold anything, and the line on which each ends."""
    spaced = (line.strip() if separator == " " else line for line in lines)
    reader = csv.reader(
        (f"{line}\n" for line in spaced), delimiter=separator, skipinitialspace=True
    )
    rows, ends = [], []
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells):
                rows.append(cells)
                ends.append(reader.line_num)
    except csv.Error as error:
        line = ends[-1] + 1 if ends else 1
        raise InputError(f"{source}, line {line}: {error}. Look for an unclosed quote.") from error
    return rows, ends


def _sample(rows: Sequence[list[str]]) -> Sequence[list[str]]:
    half = rows[len(rows) // 2 :]
    return half[:: max(1, len(half) // _SAMPLE_ROWS)]


def _separator(lines: Sequence[str], source: str) -> str:
    """Choose the separator that splits most rows, and into the most numbers."""
    filled = [line for line in lines if line.strip(' \t,;|"') and not _COMMENT.match(line)]
    half = filled[len(filled) // 2 :]
    sample = half[:: max(1, len(half) // _SAMPLE_ROWS)]
    split = {mark: _split(sample, mark, source)[0] for mark in "\t;|, "}
    splitting = [m for m, rows in split.items() if 2 * sum(len(r) > 1 for r in rows) >= len(rows)]
    if not splitting:
        return "\t"
    if splitting == [","]:
        # One column with decimal commas has a header, or whole numbers, with no comma in them.
        lone = sum(is_number(line.strip()) and "," not in line for line in filled[-1000:])
        titled = len(filled) > 1 and "," not in filled[0] and is_number(filled[1].strip())
        if (lone > 1 or titled) and all(is_number(line.strip()) for line in sample):
            return "\t"
    if splitting[0] != " " and not all(map(is_number, chain.from_iterable(split[" "]))):
        # Spaces also occur inside names, so they compete only in tables of numbers alone.
        splitting = [mark for mark in splitting if mark != " "]
    return max(splitting, key=lambda mark: sum(map(is_number, chain.from_iterable(split[mark]))))


def _numeric_columns(rows: Sequence[Sequence[str]], width: int) -> list[int]:
    sample = rows[:: max(1, len(rows) // (4 * _SAMPLE_ROWS))]
    columns = []
    for i in range(width):
        cells = [row[i] for row in sample if i < len(row) and row[i].casefold() not in MISSING]
        if 2 * sum(map(is_number, cells)) > len(cells):
            columns.append(i)
    return columns


def _first_data_row(rows: Sequence[list[str]], width: int, source: str) -> int:
    numeric = _numeric_columns(rows[len(rows) // 2 :], width)
    for i, row in enumerate(rows):
        cells = [row[j] for j in numeric if j < len(row) and row[j]]
        # "Start,0.0" is metadata and a lone year is a title, but "300,," is data.
        if cells and is_number(cells[0]) and len(row) >= min(2, len(numeric)):
            titled = row[0] and not is_number(row[0]) and is_number(rows[-1][0])
            if not titled:
                return i
    raise _no_rows(source)


def _header(above: Sequence[list[str]], width: int) -> list[str]:
    # Edinburgh's exports name their columns on the first line of a long preamble.
    for row in above:
        if row[0].casefold() == "labels":
            return ["", *row[1:]]
    header = _uncommented(above[-1]) if above else []
    while len(header) > width and not header[-1]:
        header.pop()
    fits = len(header) <= width and (width == 1 or sum(map(bool, header)) > 1 or not header[:1])
    return header if fits else []


def _header_row(rows: Sequence[list[str]], require: Sequence[str], source: str) -> int:
    wanted = {plain_name(name) for name in require}
    matches = [len(wanted & set(map(plain_name, row))) for row in rows[:1000]]
    best = matches.index(max(matches))
    names = _uncommented(rows[best])
    missing = [name for name in require if plain_name(name) not in map(plain_name, names)]
    if missing:
        raise _no_column(source, missing, names)
    return best


def _uncommented(row: list[str]) -> list[str]:
    """Return a header without the mark that NumPy and gnuplot put before it."""
    return row[1:] if row[0] == "#" else [row[0].lstrip("# "), *row[1:]]


def _is_note(row: list[str]) -> bool:
    """Whether a row is a remark under the table rather than a damaged row of it."""
    return len(row) == 1 and not any(map(str.isdecimal, row[0][:1])) and not is_number(row[0])


def _no_rows(source: str) -> InputError:
    return InputError(f"{source}: there are no rows of numbers. Export the data as CSV or text.")


def _no_column(source: str, missing: Sequence[str], names: Sequence[str]) -> InputError:
    return InputError(
        f"{source}: there is no column named {', '.join(map(repr, missing))}. The header has "
        f"{', '.join(repr(name[:40]) for name in names[:30] if name) or 'no names'}. "
        "Add or rename a column."
    )
