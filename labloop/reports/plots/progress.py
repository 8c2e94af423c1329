"""How the evidence, or the precision of a target, grew during a run."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from labloop.core.measurement import FloatArray
from labloop.core.wording import JEFFREYS, UNCONVERGED
from labloop.reports import style
from labloop.reports.results import CampaignResults
from labloop.runtime.journal.reader import Event

_MAX_RIVALS = 8
_MAX_MARKERS = 60
_DECISIVE_DECADES = math.log10(JEFFREYS["decisive"])


def evidence_figure(results: CampaignResults) -> Figure:
    """Draw the leader's Bayes factor over each of its closest rivals, on Jeffreys' scale."""
    leader, updates = results.summary["leader"], results.updates
    figure = style.new_figure(3.0)
    axes = figure.subplots()
    x = _time_axis(axes, updates)
    # A verdict's checks compute the last evidence again, and the curve ends on that better value.
    summaries = [*(event.data["summary"] for event in updates[:-1]), results.summary]

    def series(name: str, key: Literal["log_evidence", "log_evidence_error"]) -> FloatArray:
        values = [summary["hypotheses"][name][key] for summary in summaries]
        return np.array(values, dtype=float) / math.log(10)

    entries, lowest, highest = [], -1.0, _DECISIVE_DECADES + 0.5
    for rival in [name for name in results.ranked if name != leader][:_MAX_RIVALS]:
        decades = series(leader, "log_evidence") - series(rival, "log_evidence")
        margin = 2 * np.hypot(*(series(name, "log_evidence_error") for name in (leader, rival)))
        low, middle, high = _height(decades + np.outer([-1, 0, 1], margin))
        colour = results.colour(rival)
        axes.fill_between(x, low, high, color=colour, alpha=0.25, lw=0)
        (line,) = axes.plot(x, middle, color=colour, marker=_marker(x), ms=3, clip_on=False)
        entries.append((line, f"{style.label(leader, 17)} over {style.label(rival, 17)}"))
        lowest, highest = np.nanmin([lowest, *low]), np.nanmax([highest, *high])
    _factor_axis(axes, lowest - 0.15, highest + 0.15)
    if results.summary["jeffreys"] != UNCONVERGED:
        _jeffreys_scale(axes, *axes.get_ylim())
    if entries:
        style.legend(figure, entries)
    return figure


def _height(decades: FloatArray) -> FloatArray:
    """Keep decades even up to "decisive" and compress them beyond, so the scale stays legible."""
    beyond = np.maximum(np.abs(decades) - _DECISIVE_DECADES, 0)
    return np.sign(decades) * (np.abs(decades) - beyond + 0.6 * np.log1p(beyond / 0.6))


def _factor_axis(axes: Axes, lowest: float, highest: float) -> None:
    marks = np.array([1, 2, 3, 5, 10, 30, *np.logspace(2, 9, 8)])
    ticks = np.concatenate([-marks, [0], marks])
    axes.set_yticks(_height(ticks), [style.power_of_ten(tick) for tick in ticks])
    axes.set(ylim=(lowest, highest), ylabel="Bayes factor")
    axes.figure.set_figheight(max(3.0, 0.8 + 0.27 * (highest - lowest)))  # type: ignore[union-attr]
    axes.axhline(0, color=style.GREY, lw=0.5)


def _jeffreys_scale(axes: Axes, lowest: float, highest: float) -> None:
    beside = {"transform": axes.get_yaxis_transform(), "va": "center", "size": 7}
    axes.text(1.01, 0, "inconclusive", **beside)  # type: ignore[arg-type]
    for word, factor in JEFFREYS.items():
        edge = math.log10(factor)
        axes.text(1.01, edge + 0.25, word, **beside)  # type: ignore[arg-type]
        for span in ((edge, highest), (min(lowest, -edge), -edge)):
            axes.axhspan(*span, color=style.GREY, alpha=0.06, lw=0)


def target_figure(results: CampaignResults, label: str) -> Figure:
    """Draw a target's estimate, and its sd against the one wanted."""
    updates = results.updates
    estimates = [
        next(each for each in event.data["summary"]["targets"] if each["label"] == label)
        for event in updates
    ]
    mean, sd, wanted = (
        np.array([each[key] for each in estimates], dtype=float)
        for key in ("mean", "sd", "wanted_sd")
    )
    figure = style.new_figure(2.5)
    value, precision = figure.subplots(1, 2)
    x, colour = _time_axis(value, updates), style.colour(0)
    _time_axis(precision, updates)
    value.fill_between(x, mean - 2 * sd, mean + 2 * sd, color=colour, alpha=0.2, lw=0)
    value.plot(x, mean, color=colour, marker=_marker(x), ms=3)
    value.set_title(f"{style.label(label)}: mean ± 2 sd")
    precision.plot(x, sd, color=colour, marker=_marker(x), ms=3)
    precision.set_title("Posterior sd")
    if np.isfinite(wanted).any():
        precision.legend(precision.plot(x, wanted, color=style.INK, lw=0.8, ls="--"), ["wanted"])
    if (sd > 0).any() and np.nanmax(sd) > 5 * np.nanmin(sd[sd > 0]):
        style.logarithmic(precision.yaxis)
    return figure


def _marker(x: FloatArray) -> str:
    return "o" if len(x) <= _MAX_MARKERS else ""


def _time_axis(axes: Axes, updates: Sequence[Event]) -> FloatArray:
    """Return each update's instrument time or, if the run is not timed, its number."""
    seconds = np.array([event.data["instrument_seconds"] for event in updates], dtype=float)
    return time_axis(axes, seconds, [event.data["number"] for event in updates])


def time_axis(axes: Axes, seconds: FloatArray, numbers: Sequence[int]) -> FloatArray:
    """Label the axis, and return these times in its unit or, if under a second, the numbers."""
    x = seconds
    if x.max() >= 1:
        unit, size = ("h", 3600) if x.max() > 7200 else ("min", 60) if x.max() > 600 else ("s", 1)
        x = x / size
        axes.set_xlabel(f"Instrument time ({unit})")
    else:
        x = np.array(numbers, dtype=float)
        axes.set_xlabel("Measurements")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set_xlim(0, 1.03 * max(x.max(), 1e-9))
    return x
