"""What is new to a campaign in the rows of a table, which may have been told before."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from labloop.core.errors import InputError
from labloop.core.measurement import Dataset, Measurement
from labloop.core.wording import count
from labloop.study.data.repeats import FEW_ROWS, find_repeats, tables_of
from labloop.study.data.rows import ROW, Rows, rows_of
from labloop.study.study import Question
from labloop.tables.frames import FRAME, table_of

if TYPE_CHECKING:
    from pandas import DataFrame

    from labloop.campaign.campaign import Campaign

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
            if reason := campaign.question.space.objection(row.setting):
                raise InputError(
                    f"the setting is not allowed: {reason}. Correct the row or, if it is a blank "
                    "or a standard, remove it or empty its reading."
                )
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


def _new_rows(rows: Dataset, known: Dataset, source: str) -> tuple[list[Measurement], list[str]]:
    """Return the rows that the run lacks, and a notice of the others. Refuse a file told before."""
    repeats = find_repeats(rows, tables_of(known))
    certain, possible = [*repeats.certain.values()], [*repeats.possible.values()]
    if len(certain) == len(rows):
        raise InputError(
            f"{source}: this was told already, as {_numbers(certain)}, so nothing is recorded. "
            f"{_AGAIN}"
        )
    if repeats.are_most_of(rows):
        raise InputError(
            f"{source}: most of this was told already, as {_numbers(possible)}, so nothing is "
            "recorded. To correct a value, retract its measurement and then tell the whole file "
            f"once more. {_AGAIN}"
        )
    notices = []
    if certain:
        skipped = count(len(certain), "row")
        notices.append(f"{source}: skipped {skipped} told already, as {_numbers(certain)}.")
    possible += repeats.alike.values() if len(repeats.alike) == len(rows) else ()
    if len(possible) >= FEW_ROWS:
        notices.append(
            f"{source}: {len(possible)} rows equal earlier ones ({_numbers(possible)}). They are "
            "recorded, since that may be chance; retract them if they were measured only once."
        )
    return [row for index, row in enumerate(rows) if index not in repeats.certain], notices


def _numbers(measurements: Dataset) -> str:
    numbers = sorted(each.number for each in measurements if each.number)
    parts = ["the study's earlier measurements"] * (len(numbers) < len(measurements))
    if len(numbers) == 1:
        parts.append(f"measurement {numbers[0]}")
    elif numbers:
        among = "among " * (numbers[-1] - numbers[0] >= len(numbers))
        parts.append(f"{among}measurements {numbers[0]} to {numbers[-1]}")
    return " and ".join(parts)
