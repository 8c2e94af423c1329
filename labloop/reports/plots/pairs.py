"""The map of the utility of each pair of measurements."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from labloop.core.measurement import Setting
from labloop.design import PairMap
from labloop.reports import style
from labloop.reports.plots.surface import SHADES, chosen_marker

_MAX_TICKS = 20
_MAX_GROUPS = 6


def pairs_figure(pairs: PairMap, best: Sequence[Setting], utility: str) -> Figure:
    """Draw the candidates along both axes, grouped by their words and ordered by their numbers."""
    candidates = pairs.candidates
    varied = [name for name in candidates[0] if len({each[name] for each in candidates}) > 1]
    words = [name for name in varied if any(isinstance(each[name], str) for each in candidates)]
    numeric = [name for name in varied if name not in words]
    keys = [
        (", ".join(str(each[name]) for name in words), [each[name] for name in numeric])
        for each in candidates
    ]
    order = sorted(range(len(keys)), key=keys.__getitem__)
    groups = [keys[i][0] for i in order]
    labels = [", ".join(f"{value:.3g}" for value in keys[i][1]) for i in order]

    figure = style.new_figure(5.6)
    axes = figure.subplots()
    shades = SHADES.with_extremes(bad=style.PALE)
    values = pairs.values[np.ix_(order, order)]
    image = axes.imshow(values, cmap=shades, origin="lower", interpolation="none")
    figure.colorbar(image, ax=axes, label=utility, pad=0.03, shrink=0.8)
    if numeric and len(set(groups)) <= _MAX_GROUPS:
        _name_groups(axes, groups)
    else:
        labels = [", ".join(filter(None, parts)) for parts in zip(groups, labels, strict=True)]
        numeric = varied
    ticks = range(0, len(order), -(-len(order) // _MAX_TICKS))
    shown = [style.label(labels[i], 24) for i in ticks]
    axes.set_xticks(ticks, shown, rotation=90 * (max(map(len, shown)) > 4))
    axes.set_yticks(ticks, shown)
    described = style.label(", ".join(numeric), 60)
    axes.set(xlabel=f"First measurement: {described}", ylabel=f"Second measurement: {described}")

    at = [order.index(candidates.index(setting)) for setting in best]
    marker = chosen_marker()
    marker.set(data=(at, at[::-1]), clip_on=False)
    axes.add_line(marker)
    entries: list[tuple[Artist, str]] = [(marker, "best pair")]
    if np.isnan(values).any():
        entries.append((Patch(color=style.PALE), "not allowed"))
    style.legend(figure, entries)
    return figure


def _name_groups(axes: Axes, groups: Sequence[str]) -> None:
    start = -0.5
    for name, members in groupby(groups):
        size = len(list(members))
        middle, text = start + size / 2, style.label(name, max(70 * size // len(groups), 4))
        axes.text(
            middle, 1.01, text, transform=axes.get_xaxis_transform(), ha="center", va="bottom"
        )
        axes.text(
            1.01, middle, text, transform=axes.get_yaxis_transform(), va="center", rotation=270
        )
        if start > 0:
            axes.axhline(start, color="white", lw=1.5)
            axes.axvline(start, color="white", lw=1.5)
        start += size
