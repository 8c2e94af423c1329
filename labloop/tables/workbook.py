"""Spreadsheets, turned into lines of text so that one parser reads every table."""

import csv
import io
import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from labloop.core.errors import InputError, did_you_mean
from labloop.tables.reader import (
    MAX_TEXT_BYTES,
    FilePath,
    Table,
    check_size,
    parse_within,
    read_table,
)

WORKBOOK_SUFFIXES = frozenset({".xlsx", ".xlsm", ".xls", ".ods"})
MAX_UNPACKED_BYTES = 4 * MAX_TEXT_BYTES
MAX_CELLS = 4_000_000


def read_any_table(
    path: FilePath, *, require: Sequence[str], sheet: str | None, max_rows: int
) -> Table:
    """Read a text table, or a workbook's `sheet`, or its only one with the `require`d columns."""
    if Path(path).suffix.lower() not in WORKBOOK_SUFFIXES:
        if sheet is not None:
            raise InputError(f"{path}: only a workbook has sheets; leave out {sheet!r}")
        return read_table(path, require=require, max_rows=max_rows)
    sheets = read_sheets(path)
    if sheet is not None and sheet not in sheets:
        raise InputError(f"{path}: there is no sheet {sheet!r}; {did_you_mean(sheet, sheets)}")
    tables, refusals = {}, []
    for name, lines in sheets.items():
        if sheet in (None, name) and any(map(str.strip, lines)):
            try:
                tables[name] = parse_within(max_rows, lines, f"{path}, sheet {name}", require)
            except InputError as refusal:
                refusals.append(str(refusal))
    if not tables:
        raise InputError("\n".join(refusals) or f"{path}: there are no cells. Save it again.")
    if len(tables) > 1:
        raise InputError(
            f"{path}: several sheets have a table with these columns ({', '.join(tables)}). Choose "
            'one with --sheet NAME (in a study, sheet = "NAME").'
        )
    return next(iter(tables.values()))


def read_sheets(path: FilePath) -> dict[str, list[str]]:
    """Return each sheet's rows as tab-separated lines for `parse_table`, by the sheet's name.

    Line n is the sheet's row n. A formula gives the value that was saved with it.
    """
    from python_calamine import CalamineError, CalamineWorkbook

    check_size(path, MAX_TEXT_BYTES)
    sheets, n_cells = {}, 0
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                if sum(part.file_size for part in archive.infolist()) > MAX_UNPACKED_BYTES:
                    raise _too_large(path, f"{MAX_UNPACKED_BYTES // 2**20} MiB when unpacked")
        with CalamineWorkbook.from_path(path) as book:
            for name in book.sheet_names:
                sheet = book.get_sheet_by_name(name, load_merged_cells=False)
                last_row, last_column = sheet.end or (0, 0)
                n_cells += (last_row + 1) * (last_column + 1)
                if n_cells > MAX_CELLS:
                    raise _too_large(path, f"{MAX_CELLS:,} cells")
                sheets[name] = _lines(sheet.to_python(skip_empty_area=False))
    except (CalamineError, zipfile.BadZipFile, OSError) as error:
        raise InputError(
            f"{path}: this is not a readable spreadsheet ({error}). Close any program that has "
            "it open, or save it as CSV."
        ) from error
    return sheets


def _lines(rows: Iterable[Iterable[object]]) -> list[str]:
    text = io.StringIO()
    csv.writer(text, delimiter="\t", lineterminator="\n").writerows(map(_text, row) for row in rows)
    return text.getvalue().split("\n")


def _text(cell: object) -> str:
    # Spreadsheets hold 15 digits; any further ones are the rounding of binary arithmetic.
    return f"{cell:.15g}" if isinstance(cell, float) else " ".join(str(cell).split())


def _too_large(path: FilePath, limit: str) -> InputError:
    return InputError(
        f"{path}: the spreadsheet is over the limit of {limit}. Save only the part that you need."
    )
