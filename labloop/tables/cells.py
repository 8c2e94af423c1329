"""Numbers as people and spreadsheets spell them."""

import math
import re
import unicodedata
from collections.abc import Iterable

_SPELLINGS = str.maketrans({"\u2212": "-", "\u2019": "'"})
_EXPONENT = r"(?:[eE][+-]?\d+)?"
# For each decimal mark, the numbers that use it. The other mark may group thousands.
_NUMBER = {
    mark: re.compile(
        rf"[+-]?(?:(?:[1-9]\d{{0,2}}(?:[{other} ']\d{{3}})+|\d+)(?:[{mark}]\d*)?|[{mark}]\d+)"
        + _EXPONENT
    )
    for mark, other in (".,", ",.")
}
MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "--"})
# What a plate reader writes for a well that it could not read, and a spreadsheet's errors.
_NO_READING = re.compile(
    r"ovrflw|over(?:flow)?|under(?:flow)?|sat(?:urated)?|invalid|masked|range\?|missed|error"
    r"|[*?]+|[<>]=? ?[\d.,]+|#[^\W\d][\w/]*[!?]?|err:\d+",
    re.IGNORECASE,
)


def readings(cell: str) -> dict[str, float]:
    """Return a cell's value under each decimal mark that fits it.

    "1,5" has one reading, "1,234" two that differ, and text has none.
    """
    if len(cell) < 100 and cell.isdecimal():  # Most cells are counts, which need no pattern.
        return dict.fromkeys(_NUMBER, float(cell))
    cell = unicodedata.normalize("NFKC", cell).translate(_SPELLINGS)
    values = {
        mark: float(re.sub(rf"[^\d{mark}eE+-]", "", cell).replace(",", "."))
        for mark, pattern in _NUMBER.items()
        if pattern.fullmatch(cell)
    }
    return {mark: value for mark, value in values.items() if math.isfinite(value)}


def is_number(cell: str) -> bool:
    return bool(readings(cell))


def has_no_reading(cell: str) -> bool:
    """Whether a cell is empty or says that there is no number. A mistyped number is neither."""
    return cell.casefold() in MISSING or bool(_NO_READING.fullmatch(cell))


def decimal_mark(cells: Iterable[str]) -> str | None:
    """Return the decimal mark of the first cell that can be read in only one way."""
    for cell in cells:
        if ("." in cell or "," in cell) and len(found := readings(cell)) == 1:
            return next(iter(found))
    return None


def plain_name(name: str) -> str:
    """Return a name without the case, spaces and punctuation that vary between files."""
    return re.sub(r"[\W_]+", "", name.casefold())
