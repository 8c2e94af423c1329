"""Tables as CSV files that spreadsheets open safely."""

import csv
import io
import math
import re
from collections.abc import Iterable
from pathlib import Path

from labloop.core.wording import printable

# A spreadsheet runs a cell that starts like a formula, and one that opens the file with its own
# separator starts new cells after semicolons and tabs.
_START, _FORMULA = r"(^|[;\t\n])", r"(?=[\s\"]*[=+\-@])"


def _cell(value: object) -> object:
    if isinstance(value, float):
        if not math.isfinite(value):
            return None
        return int(value) if value.is_integer() and abs(value) < 1e15 else value
    if isinstance(value, str):
        is_number = re.fullmatch(r"-\d+(?:\.\d+)?(?:[eE][+-]?\d+)?", value)
        return value if is_number else re.sub(f"{_START}{_FORMULA}", r"\1'", printable(value))
    return value


def as_typed(cell: str) -> str:
    """Return a text without the apostrophes by which `write_csv` keeps it from being a formula."""
    return re.sub(f"{_START}'{_FORMULA}", r"\1", cell)


def write_csv(path: Path, rows: Iterable[Iterable[object]]) -> Path:
    buffer = io.StringIO()
    csv.writer(buffer).writerows(map(_cell, row) for row in rows)
    text = buffer.getvalue()
    # Excel needs a byte-order mark to read accented names, and some scripts trip over one.
    path.write_text(text, encoding="ascii" if text.isascii() else "utf-8-sig", newline="")
    return path
