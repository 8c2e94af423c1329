"""Decays in tables: Horiba, PicoQuant, Edinburgh and Becker & Hickl text, and spreadsheets."""

import heapq
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from labloop.core.errors import InputError
from labloop.core.measurement import FloatArray
from labloop.core.stored import strict
from labloop.tables.cells import plain_name, readings
from labloop.tables.curves import axis_of
from labloop.tables.layout import MAX_TITLE_ROWS
from labloop.tables.reader import FilePath, Table, parse_table, read_lines
from labloop.tables.workbook import read_sheets
from labloop.tcspc.readers.axes import unit_that_fits
from labloop.tcspc.readers.counts import common_factor
from labloop.tcspc.readers.curves import MIN_BINS, Contents, RawCurve
from labloop.tcspc.readers.headers import DecayHeader, mentions_slow_times, time_unit_ns
from labloop.tcspc.readers.vendor_decays import picoquant_curve

# Rounded times stray by less than this share of a step, and a lost row by at least a half.
_MAX_STRAY = 0.3
_CHANNELS = re.compile(r"chan|bin|index", re.IGNORECASE)


def open_text(path: FilePath) -> Contents:
    return _contents(read_lines(path), str(path))


def open_workbook(path: FilePath) -> Contents:
    """List the curves of every sheet that has enough rows of numbers to hold one."""
    return _joined(
        {
            sheet: _contents(lines, f"{path}, sheet {sheet}")
            for sheet, lines in read_sheets(path).items()
            if sum(bool(re.search(r"(^|\t)\d[\d.e+-]*(\t|$)", line)) for line in lines) >= MIN_BINS
        }
    )


def _contents(lines: Sequence[str], source: str) -> Contents:
    if any(map(_starts_block, lines[:MAX_TITLE_ROWS])):
        return _blocks(lines, source)
    marks = {
        plain_name(line): i
        for i, line in enumerate(lines[:MAX_TITLE_ROWS])
        if line.startswith(("#", '"#'))
    }
    widths_at = marks.get("nschannel", marks.get("nsbin"))
    if widths_at is not None and "counts" in marks:
        return _harp_columns(lines, source, widths_at + 1, marks["counts"] + 1)
    return _columns(parse_table(_squared(lines), source))


def _squared(lines: Sequence[str]) -> list[str]:
    """Restore the empty cells that some exports leave out once their last curves have ended."""
    if len({line.count("\t") for line in lines[::MIN_BINS] if line[:1].isdigit()}) < 2:
        return list(lines)
    n_tabs = {i: line.count("\t") for i, line in enumerate(lines) if line[:1].isdigit()}
    # Fewer rows than a histogram has are a fault, which the parser names.
    width = min(heapq.nlargest(MIN_BINS, n_tabs.values()), default=0)
    return [line + "\t" * (width - n_tabs.get(i, width)) for i, line in enumerate(lines)]


def _joined(parts: Mapping[str, Contents]) -> Contents:
    """Number the curves of a file's several sheets or blocks as one list."""
    if len(parts) == 1:
        return next(iter(parts.values()))
    places = [(title, n) for title, part in parts.items() for n in part.names]
    names = [
        title if len(parts[title].names) == 1 else f"{title} {parts[title].names[n] or n}"
        for title, n in places
    ]

    def read(number: int) -> RawCurve:
        title, n = places[number - 1]
        return parts[title].read(n)

    return Contents(dict(enumerate(names, 1)), read)


def _columns(table: Table) -> Contents:
    numeric = table.numeric_columns()
    axes = [i for i in numeric if _is_axis(table, i)]
    names = {i + 1: table.names[i] for i in numeric if i not in axes}
    if axes and not names:
        raise InputError(f"{table.source}: there are times but no counts. Export the decay again.")
    channels = [i for i in axes if _CHANNELS.match(table.names[i])]
    if len(channels) < len(axes):
        axes, numeric = ([i for i in each if i not in channels] for each in (axes, numeric))

    def read(number: int) -> RawCurve:
        return _curve(table, axis_of(number - 1, axes, numeric) if axes else None, number - 1)

    if len(numeric) == 1 and len(parts := _unstack((whole := read(*names)).counts)) > 1:
        size = len(parts[0])
        names = {i + 1: f"stacked rows {i * size + 1}-{(i + 1) * size}" for i in range(len(parts))}
        return Contents(names, lambda number: replace(whole, counts=parts[number - 1]))
    return Contents(names, read)


def _harp_columns(lines: Sequence[str], source: str, widths_at: int, counts_at: int) -> Contents:
    """List the curves that PicoHarp, HydraHarp or TimeHarp software wrote, each with its width."""
    table = parse_table(lines[counts_at:], source, first_line=counts_at + 1)
    cells = lines[widths_at].replace(table.separator, " ").replace('"', " ").split()
    # Widths are below 1000 ns, so a mark in one is a decimal mark and gives the smaller reading.
    widths_ns = [min(readings(cell).values(), default=0.0) for cell in cells]
    numeric = table.numeric_columns()
    if len(widths_ns) != len(numeric) or min(widths_ns, default=0) <= 0:
        if not strict():
            return _columns(parse_table(lines, source))
        raise InputError(
            f"{source}, line {widths_at + 1}: this line must give one bin width for each of the "
            f"{len(numeric)} columns of counts. Export the curves again."
        )
    curves = {
        i + 1: picoquant_curve(_curve(table, None, i).counts, width_ns=width_ns)
        for i, width_ns in zip(numeric, widths_ns, strict=True)
    }
    names = {n: f"curve {n}" for n, curve in curves.items() if curve.counts.any()}
    return Contents(names, curves.__getitem__)


def _starts_block(line: str) -> bool:
    return "*" in line and line.lstrip(' "').upper().startswith("*BLOCK")


def _blocks(lines: Sequence[str], source: str) -> Contents:
    """List the curves of an .asc file, each of which lies between *BLOCK and *END."""
    marks = [i for i, line in enumerate(lines) if line.lstrip(' "').startswith("*")]
    ends = [*marks[1:], len(lines)]
    spans = [span for span in zip(marks, ends, strict=True) if _starts_block(lines[span[0]])]

    def read(number: int) -> RawCurve:
        start, end = spans[number - 1]
        table = parse_table(lines[start + 1 : end], source, first_line=start + 2)
        table = replace(table, preamble=tuple(lines[: spans[0][0]]))
        numeric = table.numeric_columns()
        if len(numeric) == 1:
            curve = _curve(table, None, numeric[0])
        else:
            curve = replace(_curve(table, *numeric[:2]), unit_ns=time_unit_ns(lines[start]))
        # The export leaves out the card's count increment, but every value is a multiple of it.
        return replace(curve, increment=common_factor(curve.counts))

    return Contents({n: f"block {n}" for n in range(1, len(spans) + 1)}, read)


def _curve(table: Table, axis: int | None, column: int) -> RawCurve:
    counts = table.numbers(column, blank=np.nan)
    # A column may be shorter than its neighbours, but may have no gaps.
    filled = np.flatnonzero(~np.isnan(counts))
    rows = slice(filled[0] if axis is not None else 0, filled[-1] + 1)
    table = replace(table, rows=table.rows[rows], lines=table.lines[rows])
    header = DecayHeader(table, column)
    curve = RawCurve(
        table.numbers(column) if np.isnan(counts[rows]).any() else counts[rows],
        period_ns=header.period_ns,
        live_s=header.live_s,
        conditions=header.conditions,
    )
    if axis is not None and len(table) >= MIN_BINS:
        first, step = _even_axis(table, axis)
        unit_ns = time_unit_ns(f"{table.names[axis]} {table.units[axis]}") or header.axis_unit_ns
        if unit_ns is None and step == 1:
            first = max(first - 1, 0)  # Channels are numbered from 1, or from 0.
        slow = mentions_slow_times(table.preamble)
        curve = replace(curve, first=first, step=step, unit_ns=unit_ns, may_be_ns=not slow)
    if curve.unit_ns is None and (width_ns := header.bin_width_ns):
        step = curve.step or 1.0
        if (unit_ns := unit_that_fits(step, width_ns)) or step.is_integer():
            return replace(curve, step=step, unit_ns=unit_ns or width_ns)
    return curve


def _is_axis(table: Table, column: int) -> bool:
    """Whether a column runs in one direction, in steps of one size, as no decay does."""
    if re.match(r"time\b", table.names[column], re.IGNORECASE):
        return True
    values = (table.number(row, column) for row in range(min(len(table), 100)))
    steps = np.diff([value for value in values if value is not None])
    typical = np.median(steps) if steps.size else 0.0
    return bool(typical and np.mean(np.abs(steps / typical - 1) < 2 * _MAX_STRAY) > 0.9)


def _even_axis(table: Table, column: int) -> tuple[float, float]:
    """Return an axis's first value and its step, fitted because exports round their times."""
    values = table.numbers(column)
    bins = np.arange(values.size)
    step = (bins - bins.mean()) @ values / (bins.size * bins.var())
    offset = values.mean() - step * bins.mean()
    if step <= 0 or np.abs(values - offset - step * bins).max() > _MAX_STRAY * step:
        steps = np.diff(values)
        row = int(np.argmax(np.abs(steps - abs(np.median(steps))))) + 1
        raise InputError(
            f"{table.where(row)}: the time axis goes from {values[row - 1]:g} to {values[row]:g}, "
            "but must rise in even steps. Export the decay again with every bin, in order, and "
            "with enough digits in its times."
        )
    return float(values[0]), float(f"{step:.7g}")


def _unstack(counts: FloatArray) -> list[FloatArray]:
    """Split a column that holds several polarisation or colour channels, one after another."""
    for n_parts in (4, 3, 2):
        if counts.size % n_parts or counts.size < 4 * MIN_BINS * n_parts:
            continue
        parts = counts.reshape(n_parts, -1)
        peaks = parts.argmax(axis=1)
        aligned = np.ptp(peaks) < parts.shape[1] / 8
        # Each part must rise to a pulse of its own, from its own start and from the part before.
        before = np.minimum(parts[:, :2].mean(axis=1), np.roll(parts[:, -4:].mean(axis=1), 1))
        typical = np.median(parts, axis=1)
        pulsed = parts.max(axis=1) > np.maximum(5 * before, 1.5 * typical) + counts.max() / 100
        if aligned and pulsed.all() and parts.max(axis=1).min() > min(20, counts.max() / 10):
            return list(parts)
    return [counts]
