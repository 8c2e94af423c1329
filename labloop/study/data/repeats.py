"""Which rows of a table are measurements that are known already, and must not count twice."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from decimal import ROUND_HALF_UP, Decimal
from functools import cache

from labloop.core.measurement import Dataset, Measurement
from labloop.study.data.rows import ROW

# Whole numbers under this are counts, which another plate may well repeat.
_SMALL_COUNT = 100
# Single shots, and counts near their limits, recur in whole tables. Of this many different counts
# most lie between the limits, where each recurs a third of the time or less.
_DISTINCT_COUNTS = 8
# Fewer rows than this may agree by chance, and do not show to how many digits they were saved.
FEW_ROWS = 4
# A longer outcome is an instrument's own record, which no spreadsheet has rounded.
_TYPED_VALUES = 16

# For each variable, and for the readings under None: the most decimals and significant digits.
Precision = dict[str | None, tuple[int, int]]


@dataclass
class Repeats:
    """Known measurements by the index of the row that equals them.

    Attributes
    ----------
    certain
        Those whose own table is repeated whole, or agrees with this one in every shared well.
    possible
        The others, which may be coincidences.
    alike
        Counts with so few different values that even a whole table may agree by chance.
    """

    certain: dict[int, Measurement] = field(default_factory=dict)
    possible: dict[int, Measurement] = field(default_factory=dict)
    alike: dict[int, Measurement] = field(default_factory=dict)

    def are_most_of(self, rows: Dataset) -> bool:
        return 2 * len(self.possible) > len(rows) - len(self.certain)


def find_repeats(rows: Dataset, tables: Iterable[Dataset]) -> Repeats:
    """Compare rows with each known table, to the digits that both have."""
    repeats, own = Repeats(), _precision(rows)

    @cache
    def keys_at(*precision: tuple[str | None, tuple[int, int]]) -> list[Hashable]:
        return [_key(row, dict(precision)) for row in rows]

    for table in tables:
        precision = _coarser(own, _precision(table))
        unclaimed = defaultdict(list)
        for index, key in reversed([*enumerate(keys_at(*precision.items()))]):
            if index not in repeats.certain:
                unclaimed[key].append(index)
        matched, missed = {}, []
        for each in sorted(table, key=lambda each: bool(each.suspect)):
            if indices := unclaimed.get(_key(each, precision)):
                matched[indices.pop()] = each
            elif not each.suspect:
                missed.append(each)
        counts = {i: each for i, each in matched.items() if not (rows[i].values % 1).any()}
        if counts and not precision.get(None, (0, 0))[0]:
            is_whole = not missed or len(matched) == len(rows)
            if len({v for i in counts for v in rows[i].values.tolist()}) >= _DISTINCT_COUNTS:
                counts = {} if is_whole else {i: m for i, m in counts.items() if _is_count(m)}
            elif is_whole:
                repeats.alike |= counts
            missed += counts.values()
            matched = {index: each for index, each in matched.items() if index not in counts}
        repeats.possible |= matched
        if not missed:
            repeats.certain |= matched
        elif not (set(map(_well, missed)) - {None}) & set(map(_well, rows)):
            repeats.certain |= {
                index: each
                for index, each in matched.items()
                if _well(each) and _well(each) == _well(rows[index])
            }
    repeats.possible = {i: each for i, each in repeats.possible.items() if i not in repeats.certain}
    return repeats


def tables_of(measurements: Dataset) -> Iterable[Dataset]:
    """Group measurements by the table that they came in. Those that came singly are one group."""
    tables = defaultdict(list)
    for each in measurements:
        row = each.details.get(ROW, {})
        tables[each.number is None, row.get("told", row.get("file"))].append(each)
    return tables.values()


def are_copies(rows: Dataset, known: Dataset) -> bool:
    """Whether rows certainly repeat known data. Used where the user cannot be asked."""
    repeats = find_repeats(rows, tables_of(known))
    found = [*repeats.certain, *(repeats.possible if repeats.are_most_of(rows) else ())]
    return sum(rows[index].values.size for index in found) >= FEW_ROWS


def _is_count(measurement: Measurement) -> bool:
    values = measurement.values
    return bool((values % 1 == 0).all() and abs(values).sum() < _SMALL_COUNT)


def _well(measurement: Measurement) -> Hashable:
    """Return a row's setting with the first of the user's own cells, or None if it has none."""
    label = next(iter(measurement.details.get(ROW, {}).get("columns", {}).values()), "")
    return (label, frozenset(measurement.setting.items())) if label else None


def _numbers(measurement: Measurement) -> Iterator[tuple[str | None, Decimal]]:
    values = measurement.values.tolist() if measurement.values.size <= _TYPED_VALUES else []
    for name, value in [*measurement.setting.items(), *((None, value) for value in values)]:
        if not isinstance(value, str) and (number := Decimal(f"{value:.15g}")).is_finite():
            yield name, number


def _precision(table: Dataset) -> Precision:
    found: Precision = {}
    for each in table if len(table) >= FEW_ROWS else ():
        for name, number in _numbers(each):
            _, digits, exponent = number.as_tuple()
            decimals, significant = found.get(name, (0, 0))
            found[name] = max(decimals, -int(exponent)), max(significant, len(digits))
    return found


def _coarser(first: Precision, second: Precision) -> Precision:
    return {
        name: (min(each[0], other[0]), min(each[1], other[1]))
        for name, each in (first | second).items()
        for other in [first.get(name, each)]
    }


def _key(measurement: Measurement, precision: Precision) -> Hashable:
    """Return a key that two copies of one measurement share, and two measurements rarely do."""
    rounded = defaultdict(list)
    for name, number in _numbers(measurement):
        decimals, significant = precision.get(name, (400, 15))
        last = max(-decimals, number.adjusted() + 1 - significant)
        # Spreadsheets round halves away from zero.
        rounded[name].append(number.quantize(Decimal(1).scaleb(last), ROUND_HALF_UP))
    readings = tuple(rounded.get(None, ())) or measurement.values.tobytes()
    setting = frozenset((k, *rounded.get(k, [v])) for k, v in measurement.setting.items())
    whole = [each for each in rounded.get(None, ()) if each == each.to_integral_value()]
    is_count = len(whole) == measurement.values.size and sum(map(abs, whole)) < _SMALL_COUNT
    if not is_count or precision.get(None, (0, 0))[0]:
        return setting, readings
    # An object equals no other, so a count that came from no table is never a repeat.
    return setting, readings, measurement.details.get(ROW, {}).get("line", object())
