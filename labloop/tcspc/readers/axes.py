"""Giving saved curves a time axis, and putting a decay and its IRF on the same one."""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from labloop.core.errors import InputError
from labloop.core.measurement import FloatArray
from labloop.tcspc.readers.curves import MIN_BINS, RawCurve, SavedDecay
from labloop.tcspc.readers.pulses import baseline, outline

# Two statements of one bin width or period may differ this much, since people and files round them.
_WIDTH_TOLERANCE = 2e-3
_PERIOD_TOLERANCE = 0.01
# EasyTau, Edinburgh and most plain exports give times in ns without saying so. Steps in this range
# cannot be channel numbers, picoseconds or seconds; any others need a stated bin width.
_NANOSECOND_STEPS = (5e-4, 1.0)


def on_one_axis(decay: SavedDecay, irf: SavedDecay) -> tuple[SavedDecay, SavedDecay]:
    """Return a decay and its IRF with the same bins and period.

    The decay keeps its axis, unless the IRF has wider bins: then its own are summed to match.
    The IRF is summed, moved by whole bins, cut, or continued at its baseline. What is left of a
    difference in start, about one bin at most, is for the fitted shift.
    """
    period_ns, irf = agreed_period_ns([decay, irf]), _relabelled(irf, decay)
    if (factor := _whole_factor(irf.bin_width_ns, decay.bin_width_ns) or 1) > 1:
        decay = _coarsened(decay, factor, irf)
    counts = _in_bins_of(irf, decay)
    pulse = outline(irf.counts)
    recorded = np.flatnonzero(~np.isnan(counts))
    foot_ns = irf.start_ns + irf.bin_width_ns * np.array([pulse.start + 1, pulse.peak])
    first, peak = (foot_ns - decay.start_ns) / decay.bin_width_ns
    if not recorded.size or round(first) < 0 or peak >= counts.size:
        raise _mismatch(decay, irf, f"the IRF's pulse at {foot_ns[1]:g} ns is outside the decay")
    if recorded[-1] + 1 < counts.size and pulse.stop == irf.counts.size:
        raise _mismatch(decay, irf, "the IRF ends before its pulse is over")
    level = baseline(irf.counts) * round(decay.bin_width_ns / irf.bin_width_ns)
    irf = _with_axis(irf, np.nan_to_num(counts, nan=level), decay)
    return replace(decay, period_ns=period_ns), replace(irf, period_ns=period_ns)


def on_axis_of(record: SavedDecay, decay: SavedDecay) -> SavedDecay:
    """Return a record, such as flat light, in a decay's bins. It must cover all of them."""
    counts = _in_bins_of(_relabelled(record, decay), decay)
    if n_missing := np.isnan(counts).sum():
        raise _mismatch(decay, record, f"the second does not cover {n_missing} bins of the first")
    return _with_axis(record, counts, decay)


def agreed_period_ns(
    curves: Iterable[SavedDecay], repetition_mhz: float | None = None
) -> float | None:
    """Return the period that the user and the files state, or None. Refuse a contradiction."""
    periods_ns = [(curve.source, curve.period_ns) for curve in curves if curve.period_ns]
    if repetition_mhz is not None:
        if not 0 < repetition_mhz < 1e4:
            raise InputError(f"--repetition-mhz: give a rate in MHz (found {repetition_mhz})")
        periods_ns.insert(0, ("--repetition-mhz", 1e3 / repetition_mhz))
    if not periods_ns:
        return None
    first, period_ns = periods_ns[0]
    for other, other_ns in periods_ns[1:]:
        if not math.isclose(period_ns, other_ns, rel_tol=_PERIOD_TOLERANCE):
            advice = "Leave the option out" if repetition_mhz else "Use files taken at one rate"
            raise InputError(
                f"{first} gives a repetition rate of {1e3 / period_ns:.4g} MHz, but {other} was "
                f"recorded at {1e3 / other_ns:.4g} MHz. {advice}, or check that these are the "
                "right files."
            )
    return period_ns


def timed(curve: RawCurve, bin_width_ns: float | None, like: SavedDecay | None) -> SavedDecay:
    """Give a curve its bin width: from its file, else from the user, else from the curve `like`."""
    source, step, stated = curve.source, curve.step, curve.stated_width_ns
    warnings = curve.warnings
    if bin_width_ns is not None and not 0 < bin_width_ns < math.inf:
        raise InputError(f"{source}: the bin width must be positive, not {bin_width_ns:g} ns.")
    if stated and bin_width_ns and _whole_factor(stated, bin_width_ns) != 1:
        raise InputError(
            f"{source}: the file says that its bins are {stated:g} ns wide, not {bin_width_ns:g}. "
            "Leave out the bin width, or correct it."
        )
    if stated:
        width_ns = stated
    elif bin_width_ns:
        width_ns = bin_width_ns
        if step and not step.is_integer() and not unit_that_fits(step, width_ns):
            raise InputError(
                f"{source}: its times rise in steps of {step:g}, which does not match the bin "
                f"width of {width_ns:g} ns in any unit. Leave out the bin width, or correct it."
            )
    elif like:
        width_ns = _borrowed_width_ns(curve, like)
    elif curve.may_be_ns and step and _NANOSECOND_STEPS[0] <= step < _NANOSECOND_STEPS[1]:
        width_ns = step
        warnings += (
            f"{source}: the time column has no unit, so it is assumed to be in ns, with bins of "
            f"{step:g} ns. Give --bin-width-ns to confirm or correct that.",
        )
    else:
        fact = f"its axis, in steps of {step:g}, has no unit" if step else "it has no time axis"
        raise _no_width(source, fact)
    if curve.first is not None and step:
        start_ns = curve.first / step * width_ns
    else:
        start_ns = like.start_ns if like else 0.0
    facts = curve.period_ns, curve.live_s, source, warnings, curve.conditions
    return SavedDecay(curve.photons, width_ns, start_ns, *facts)


def unit_that_fits(step: float, width_ns: float) -> float | None:
    """Return the unit of time, in ns, in which an unlabelled step is this width."""
    unit_ns = _nearest_unit_ns(step, width_ns)
    return unit_ns if _whole_factor(step * unit_ns, width_ns) == 1 else None


def _nearest_unit_ns(step: float, width_ns: float) -> float:
    return 1000.0 ** round(math.log(width_ns / step, 1000))


def _borrowed_width_ns(curve: RawCurve, like: SavedDecay) -> float:
    step = curve.step or 1.0
    own_ns = step * _nearest_unit_ns(step, like.bin_width_ns)
    is_multiple = _whole_factor(max(own_ns, like.bin_width_ns), min(own_ns, like.bin_width_ns))
    # Unlabelled times may be in any unit, but their digits still hold.
    if step != 1 and (is_multiple or not step.is_integer()):
        return own_ns
    shorter, longer = sorted((curve.counts.size, like.counts.size))
    if longer > shorter and longer % shorter == 0:
        raise _no_width(
            curve.source,
            f"its {curve.counts.size} bins could have the same width, or cover the same time, as "
            f"the {like.counts.size} bins of {like.source}",
        )
    return like.bin_width_ns


def _no_width(source: str, fact: str) -> InputError:
    return InputError(
        f"{source}: the file does not give its bin width ({fact}). Set it with --bin-width-ns, or "
        "with bin_width_ns in a study or in Python."
    )


def _whole_factor(wide_ns: float, narrow_ns: float) -> int | None:
    factor = round(wide_ns / narrow_ns)
    return factor if math.isclose(wide_ns, factor * narrow_ns, rel_tol=_WIDTH_TOLERANCE) else None


def _offset_bins(record: SavedDecay, start_ns: float) -> int:
    """Return which of a record's bins, counted on beyond its ends, begins at this time."""
    return round((start_ns - record.start_ns) / record.bin_width_ns)


def _relabelled(record: SavedDecay, decay: SavedDecay) -> SavedDecay:
    """Undo a difference of up to one bin, since exports label a bin by its start, centre or end."""
    bin_ns = min(record.bin_width_ns, decay.bin_width_ns)
    same = abs(record.start_ns - decay.start_ns) <= 1.1 * bin_ns
    return replace(record, start_ns=decay.start_ns) if same else record


def _in_bins_of(record: SavedDecay, decay: SavedDecay) -> FloatArray:
    """Sum a record into a decay's bins, with NaN in each that it does not fill."""
    factor = _whole_factor(decay.bin_width_ns, record.bin_width_ns)
    if factor is None:
        widths = f"{decay.bin_width_ns:g} and {record.bin_width_ns:g} ns"
        raise _mismatch(decay, record, f"their bins of {widths} cannot be summed to match")
    edges = _offset_bins(record, decay.start_ns) + factor * np.arange(decay.counts.size + 1)
    inside = (edges[:-1] >= 0) & (edges[1:] <= record.counts.size)
    counts = np.full(decay.counts.size, np.nan)
    counts[inside] = record.counts[edges[:-1][inside, None] + np.arange(factor)].sum(axis=1)
    return counts


def _coarsened(decay: SavedDecay, factor: int, irf: SavedDecay) -> SavedDecay:
    """Sum a decay's bins in groups whose edges are the IRF's. Sums of counts are still counts."""
    skipped = _offset_bins(decay, irf.start_ns) % factor
    n_bins = (decay.counts.size - skipped) // factor
    if n_bins < MIN_BINS:
        raise _mismatch(decay, irf, f"the decay spans fewer than {MIN_BINS} of the IRF's bins")
    warning = (
        f"{decay.source}: every {factor} bins were summed, to match the {irf.bin_width_ns:g} ns "
        f"bins of {irf.source}."
    )
    return replace(
        decay,
        counts=decay.counts[skipped : skipped + n_bins * factor].reshape(-1, factor).sum(axis=1),
        bin_width_ns=factor * decay.bin_width_ns,
        start_ns=decay.start_ns + skipped * decay.bin_width_ns,
        warnings=(*decay.warnings, warning),
    )


def _with_axis(record: SavedDecay, counts: FloatArray, decay: SavedDecay) -> SavedDecay:
    return replace(record, counts=counts, bin_width_ns=decay.bin_width_ns, start_ns=decay.start_ns)


def _mismatch(decay: SavedDecay, other: SavedDecay, reason: str) -> InputError:
    return InputError(
        f"{decay.source} and {other.source} cannot share a time axis: {reason}. "
        "Record and export both with the same settings."
    )
