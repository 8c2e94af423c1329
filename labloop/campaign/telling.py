"""What is new to a campaign in the rows of a table, which may have been told before."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from labloop.core.errors import InputError
from labloop.core.measurement import Dataset, Measurement
from labloop.core.wording import count
from labloop.study.rows import ROW, Rows, rows_of
from labloop.study.study import Question
from labloop.tables.frames import FRAME, table_of

if TYPE_CHECKING:
    from pandas import DataFrame

    from labloop.campaign.campaign import Campaign

# Whole numbers under this are counts, which another plate may well repeat.
_SMALL_COUNT = 100
_AGAIN = "If these are new measurements, add --again (in Python, again=True)."


def rows_in(
    frame: "DataFrame", question: Question, column: str | Sequence[str], sd: object
) -> Rows:
    if question.analysis.n_values is None:
        raise InputError(f"{FRAME}: this study takes its instrument's own files, not values")
    columns = [column] if isinstance(column, str) else list(column)
    return rows_of(table_of(frame), question.space.variables, columns, sd=sd)


def new_in(
    rows: Rows, source: str, campaign: "Campaign", again: bool
) -> tuple[list[Measurement], list[str]]:
    """Return the rows as checked measurements, and notices of those that are skipped."""
    told, measurements = campaign.measurements, []
    for where, row in rows.found:
        # The rows of one telling are known by the number of the first.
        place = {ROW: {**row.details.get(ROW, {}), "told": len(told) + 1}}
        with at_place(where):
            details = {**row.details, **place}
            measurements.append(campaign.measurement_at(row.setting, row.values, **details))
    if again:
        return measurements, rows.notices
    new, notices = _new_rows(measurements, [*campaign.question.earlier, *told], source)
    return new, rows.notices + notices


@contextmanager
def at_place(where: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{where}: {error}") from None


def identity(measurement: Measurement) -> Hashable:
    """Return what two tellings of a measurement share, and two measurements hardly ever do."""
    values = measurement.values
    is_count = (values % 1 == 0).all() and abs(values).sum() < _SMALL_COUNT
    # An object equals no other, so a count that came from no table is never a repeat.
    line = measurement.details.get(ROW, {}).get("line", object()) if is_count else None
    return frozenset(measurement.setting.items()), tuple(values.tolist()), line


def _new_rows(rows: Dataset, known: Dataset, source: str) -> tuple[list[Measurement], list[str]]:
    """Return the rows that the run lacks, and a notice of the others. Refuse a file told before.

    A file continues an earlier one if it holds all of that one's rows that are still in use.
    """
    tellings = defaultdict(list)
    for each in known:
        tellings[each.number is None, each.details.get(ROW, {}).get("told")].append(each)
    fresh = defaultdict(list)
    for index, row in enumerate(rows):
        fresh[identity(row)].append(index)
    repeated: dict[int, Measurement] = {}
    stray: list[Measurement] = []
    for telling in tellings.values():
        left = {key: list(indices) for key, indices in fresh.items()}
        matched, is_whole = {}, True
        for each in sorted(telling, key=lambda each: bool(each.suspect)):
            if indices := left.get(identity(each)):
                matched[indices.pop(0)] = each
            elif not each.suspect:
                is_whole = False
        if is_whole:
            fresh, repeated = defaultdict(list, left), repeated | matched
        else:
            stray += matched.values()
    new = [row for index, row in enumerate(rows) if index not in repeated]
    if not new:
        raise InputError(
            f"{source}: this was told already, as {_numbers([*repeated.values()])}, so nothing is "
            f"recorded. {_AGAIN}"
        )
    if 2 * len(stray) > len(new):
        raise InputError(
            f"{source}: most of this was told already, as {_numbers(stray)}, so nothing is "
            "recorded. To correct a value, retract its measurement and then tell the whole file "
            f"once more. {_AGAIN}"
        )
    if not repeated:
        return new, []
    return new, [
        f"{source}: skipped {count(len(repeated), 'row')} told already, as "
        f"{_numbers([*repeated.values()])}."
    ]


def _numbers(measurements: Dataset) -> str:
    numbers = sorted(each.number for each in measurements if each.number)
    parts = ["the study's earlier measurements"] * (len(numbers) < len(measurements))
    if len(numbers) == 1:
        parts.append(f"measurement {numbers[0]}")
    elif numbers:
        among = "among " * (numbers[-1] - numbers[0] >= len(numbers))
        parts.append(f"{among}measurements {numbers[0]} to {numbers[-1]}")
    return " and ".join(parts)
