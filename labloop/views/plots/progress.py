"""How the evidence, or the precision of a target, grew during a run."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from labloop.loop.journal import Event
from labloop.models.measurement import FloatArray
from labloop.study.options import JEFFREYS
from labloop.views import style
from labloop.views.results import Results

_MAX_RIVALS = 8
_MAX_MARKERS = 60
_DECISIVE_DECADES = math.log10(JEFFREYS["decisive"])


def evidence_figure(results: Results, updates: Sequence[Event]) -> Figure:
    """Draw the leader's Bayes factor over each of its closest rivals, on Jeffreys' scale."""
    leader = results.summary["leader"]
    figure = style.new_figure(3.0)
    axes = figure.subplots()
    x = _time_axis(axes, updates)

    def series(name: str, key: str) -> FloatArray:
        values = [event.data["summary"]["hypotheses"][name][key] for event in updates]
        return np.array(values, dtype=float) / math.log(10)

    entries, lowest, highest = [], -1.0, _DECISIVE_DECADES + 0.5
    for rival in [name for name in results.ranked if name != leader][:_MAX_RIVALS]:
        decades = series(leader, "log_evidence") - series(rival, "log_evidence")
        margin = 2 * np.hypot(*(series(name, "log_evidence_error") for name in (leader, rival)))
        colour = style.colour(results.study.names.index(rival))
        axes.fill_between(x, decades - margin, decades + margin, color=colour, alpha=0.25, lw=0)
        (line,) = axes.plot(x, decades, color=colour, marker=_marker(x), ms=3)
        entries.append((line, f"{style.label(leader, 18)} over {style.label(rival, 18)}"))
        lowest = np.nanmin([lowest, *(decades - margin)])
        highest = np.nanmax([highest, *(decades + margin)])
    _jeffreys_scale(axes, lowest * 1.1, highest * 1.1)
    axes.set_ylabel("Bayes factor")
    if entries:
        style.legend(figure, entries)
    return figure


def _jeffreys_scale(axes: Axes, lowest: float, highest: float) -> None:
    # Linear in decades up to "decisive" and compressed beyond, so that the scale stays legible.
    axes.set_yscale("symlog", linthresh=_DECISIVE_DECADES, linscale=1 + math.log10(highest) / 2)
    beyond = [3, 5, 10, 30, 100] + [10**k for k in range(3, 10)]
    ticks = [t for t in (*range(-2, 3), *beyond, *(-b for b in beyond)) if lowest <= t <= highest]
    axes.set_yticks(ticks, [style.power_of_ten(tick) for tick in ticks])
    axes.minorticks_off()
    axes.set_ylim(lowest, highest)
    edges = [math.log10(factor) for factor in JEFFREYS.values()]
    far = max(highest, -lowest)
    for rank, (low, high) in enumerate(zip(edges, [*edges[1:], far], strict=True), 1):
        for sign in (1, -1):
            axes.axhspan(sign * low, sign * high, color=style.GREY, alpha=0.06 * rank, lw=0)
    axes.axhline(0, color=style.GREY, lw=0.5)
    for word, height in {
        "inconclusive": 0.0,
        **{w: e + 0.25 for w, e in zip(JEFFREYS, edges, strict=True)},
    }.items():
        axes.text(1.01, height, word, transform=axes.get_yaxis_transform(), va="center", size=7)


def target_figure(results: Results, updates: Sequence[Event], label: str) -> Figure:
    """Draw a target's estimate, and its sd against the one wanted."""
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
    x = np.array([event.data["instrument_seconds"] for event in updates], dtype=float)
    if x.max() > 0:
        unit, size = ("h", 3600) if x.max() > 7200 else ("min", 60) if x.max() > 600 else ("s", 1)
        x = x / size
        axes.set_xlabel(f"Instrument time ({unit})")
    else:
        x = np.array([event.data["number"] for event in updates], dtype=float)
        axes.set_xlabel("Measurements")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set_xlim(0, 1.03 * max(x.max(), 1e-9))
    return x
