"""Policies side by side: how soon each is right, and how often it is wrong."""

from pathlib import Path
from typing import Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator, PercentFormatter

from labloop.core.results import Outcome, PolicyTally, Rehearsal
from labloop.reports import style

_OUTCOME_COLOURS: dict[Outcome, str] = {
    "right": "#41505f",
    "undecided": style.PALE,
    "wrong": "#c1272d",
}


def plot_rehearsal(result: Rehearsal, path: Path | str) -> Path:
    """Save the result of `rehearse` as SVG, PDF or PNG, by the file's name."""
    policies = result["policies"]
    with style.styled():
        figure = style.new_figure(max(3.0, 0.3 * len(policies) + 1))
        progress, outcomes = figure.subplots(1, 2, width_ratios=(3, 2))
        _draw_progress(progress, policies)
        _draw_outcomes(outcomes, policies)
        return style.save(figure, path)


def _draw_progress(axes: Axes, policies: dict[str, PolicyTally]) -> None:
    runs = [run for policy in policies.values() for run in policy["runs"]]
    timed = all(run["instrument_seconds"] for run in runs)
    key: Literal["instrument_seconds", "n_measurements"]
    key = "instrument_seconds" if timed else "n_measurements"
    least, most = min(run[key] for run in runs), max(run[key] for run in runs)
    logarithmic = timed and most > 20 * least
    start, end = (least / 1.2, most * 1.2) if logarithmic else (0, max(most, 1) * 1.04)
    for index, policy in enumerate(policies.values()):
        times = sorted(run[key] for run in policy["runs"] if run["outcome"] == "right")
        share = np.array([0, *range(1, len(times) + 1), len(times)]) / len(policy["runs"])
        axes.step([start, *times, end], share, where="post", color=style.colour(index), lw=1.5)
    axes.axhline(0.5, color=style.GREY, lw=0.5, ls=":")
    axes.set(xlim=(start, end), ylim=(-0.01, 1.02), ylabel="Runs with the right result")
    axes.set_xlabel("Instrument time (s)" if timed else "Measurements")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    if logarithmic:
        style.logarithmic(axes.xaxis)
    elif not timed:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))


def _draw_outcomes(axes: Axes, policies: dict[str, PolicyTally]) -> None:
    rows, left = np.arange(len(policies)), np.zeros(len(policies))
    longest = max(len(policy["runs"]) for policy in policies.values())
    for outcome, colour in _OUTCOME_COLOURS.items():
        counts = [policy[outcome] for policy in policies.values()]
        bars = axes.barh(rows, counts, 0.6, left=left, color=colour)
        texts = [str(count) if count > longest / 16 else "" for count in counts]
        ink = style.INK if outcome == "undecided" else "white"
        axes.bar_label(bars, texts, label_type="center", color=ink, fontsize=7)
        left += counts
    names = [
        f"{style.label(name, 22)}\n{policy['wrong']} wrong" for name, policy in policies.items()
    ]
    axes.set_yticks(rows, names)
    for index, text in enumerate(axes.get_yticklabels()):
        text.set(color=style.colour(index), fontweight="bold")
    axes.set(xlabel="Runs", xlim=(0, longest), ylim=(len(rows) - 0.5, -0.5))
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.tick_params(axis="y", length=0)
    axes.legend(
        [Patch(color=colour) for colour in _OUTCOME_COLOURS.values()],
        list(_OUTCOME_COLOURS),
        loc="lower center",
        bbox_to_anchor=(0.5, 1),
        ncols=3,
        handlelength=1,
        columnspacing=1,
    )
