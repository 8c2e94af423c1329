"""Curves sampled on a rising axis: a model's input, or one spectrum."""

import numpy as np

from labloop.errors import InputError
from labloop.files.choices import Column, choose
from labloop.files.tables import FilePath, Table, read_table
from labloop.models.measurement import FloatArray


def read_curve(path: FilePath, *, column: Column = None) -> tuple[FloatArray, FloatArray]:
    """Return a table's first numeric column, strictly rising, and the values beside it."""
    table = read_table(path)
    numeric = table.numeric_columns()
    if len(numeric) < 2:
        raise InputError(f"{path}: a curve needs a column of times and a column of values.")
    chosen = choose({i + 1: table.names[i] for i in numeric[1:]}, column, table.source, "`column`")
    return curve(table, numeric[0], chosen - 1)


def curve(table: Table, axis: int, column: int) -> tuple[FloatArray, FloatArray]:
    """Return the rows that have a value, sorted along the axis. Repeated points are averaged."""
    x, y = table.numbers(axis, blank=np.nan), table.numbers(column, blank=np.nan)
    filled = ~np.isnan(y)
    if (unplaced := np.flatnonzero(filled & np.isnan(x))).size:
        raise InputError(
            f"{table.where(unplaced[0])}: column {table.label(column)} has a value, but column "
            f"{table.label(axis)} has none. Fill the cell or remove the line."
        )
    points, group = np.unique(x[filled], return_inverse=True)
    if points.size < 2:
        raise InputError(f"{table.source}: column {table.label(column)} needs at least two points.")
    return points, np.bincount(group, y[filled]) / np.bincount(group)
