"""A DataFrame as a table, so that it is read by the same rules as a file."""

import csv
import io
import sys
from typing import TYPE_CHECKING, TypeGuard

from labloop.core.errors import InputError
from labloop.tables.reader import Table

if TYPE_CHECKING:
    from pandas import DataFrame

FRAME = "the DataFrame"


class _FrameTable(Table):
    def place(self, row: int) -> str:
        return f"row {self.lines[row]}"


def is_frame(value: object) -> "TypeGuard[DataFrame]":
    # Importing pandas takes half a second, and a caller with a DataFrame has already done so.
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, pandas.DataFrame)


def table_of(frame: "DataFrame") -> Table:
    """Rows are named by their position, from 0."""
    names, *rows = csv.reader(io.StringIO(csv_of(frame)))
    return _FrameTable(FRAME, tuple(names), (), (), rows, range(len(rows)), ",")


def csv_of(frame: "DataFrame") -> str:
    """Numbers keep all their digits. An index counts as a column if it has a name."""
    if frame.empty or frame.columns.nlevels > 1:
        raise InputError("the DataFrame must have rows, and one name for each column")
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    flat = frame.reset_index(named) if named else frame
    flags = dict.fromkeys(flat.select_dtypes(["bool", "boolean"]), "Int64")
    return str(flat.astype(flags).to_csv(index=False, lineterminator="\n"))
