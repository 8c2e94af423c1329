"""The utility of each setting, with the settings that were chosen or are forbidden."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import product

import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import BoundaryNorm
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator
from scipy.interpolate import griddata

from labloop.core.measurement import EXPOSURE, FloatArray, Setting
from labloop.core.space import Choices, Range, Space, extent, holds_words
from labloop.core.wording import describe_setting
from labloop.design import Scored
from labloop.reports import style

_MAX_CURVES = 8
_MAX_BARS = 30
_MAX_TICKS = 12
_MASK_POINTS = 120
_CHOSEN, _CHOSEN_LABEL = "#d55e00", "chosen (area: fraction of the effort)"
SHADES = colormaps["YlGnBu"].with_extremes(bad=(0, 0, 0, 0))
_FORBIDDEN = {"facecolor": "#f3f4f6", "edgecolor": style.GREY, "hatch": "////", "linewidth": 0}
Entries = list[tuple[Artist, str]]


def surface_figure(
    space: Space, surface: Sequence[Scored], taken: Sequence[Setting], utility: str
) -> Figure:
    """Draw the utility over the first two numeric variables, at its best over any others."""
    varied = [name for name in space.variables if len({p.setting[name] for p in surface}) > 1]
    numeric = [name for name in varied if not holds_words(space.variables[name])]
    figure = style.new_figure(3.7 if len(numeric) > 1 else 2.8)
    axes = figure.subplots()
    if len(numeric) > 1:
        entries = _draw_map(axes, space, surface, taken, numeric[:2], utility)
    elif numeric:
        words = [name for name in varied if name not in numeric]
        entries = _draw_curves(axes, space, surface, taken, numeric[0], words)
        axes.set_ylabel(utility)
    else:
        entries = _draw_bars(axes, surface, taken, varied or list(space.variables))
        axes.set_xlabel(utility)
    if entries:
        style.legend(figure, entries)
    return figure


def levels(variable: Range | Choices, n: int) -> FloatArray:
    """Return `n` even values across a numeric variable's range."""
    spaced = np.geomspace if isinstance(variable, Range) and variable.log else np.linspace
    return spaced(*extent(variable), n)


def _tested_levels(variable: Range | Choices) -> FloatArray:
    if isinstance(variable, Choices):
        return np.sort(np.array(variable.values, dtype=float))
    return levels(variable, _MASK_POINTS)


def _is_forbidden(space: Space, point: Setting, others: Sequence[Setting]) -> bool:
    """Whether the rules forbid these values, whatever the other variables are."""
    return not any(all(c.allows({**rest, **point}) for c in space.constraints) for rest in others)


def _forbidden_entry() -> tuple[Artist, str]:
    patch = Patch()
    patch.update(_FORBIDDEN)
    return patch, "forbidden"


def _others(surface: Sequence[Scored], shown: Sequence[str]) -> list[Setting]:
    rests = {tuple((k, v) for k, v in p.setting.items() if k not in shown) for p in surface}
    ordered = sorted(rests, key=str)
    return [dict(rest) for rest in ordered[:: max(1, len(ordered) // 8)]]


def _effort(taken: Sequence[Setting], names: Sequence[str]) -> FloatArray:
    """Return a row for each named variable and one of effort, with a column for each point."""
    effort: dict[tuple, float] = defaultdict(float)
    for setting in taken:
        effort[tuple(setting[name] for name in names)] += float(setting.get(EXPOSURE, 1))
    return np.array([[*point, amount] for point, amount in effort.items()], dtype=float).T


def _mark_chosen(axes: Axes, x: FloatArray, y: FloatArray, effort: FloatArray, colour: str) -> None:
    areas = 16 + 130 * effort / effort.sum()
    axes.scatter(x, y, areas, color=colour, edgecolors="white", lw=0.8, clip_on=False, zorder=5)


def _draw_map(
    axes: Axes,
    space: Space,
    surface: Sequence[Scored],
    taken: Sequence[Setting],
    names: Sequence[str],
    utility: str,
) -> Entries:
    best: dict[tuple, float] = defaultdict(float)
    for point in surface:
        key = tuple(point.setting[name] for name in names)
        best[key] = max(best[key], point.value)
    (x, y), values = np.array(list(best), dtype=float).T, np.array(list(best.values()))
    variables = [space.variables[name] for name in names]
    tested = [_tested_levels(variable) for variable in variables]
    # The utility is scored at the dots and interpolated between them.
    scored = np.column_stack(
        [np.interp(v, at, np.linspace(0, 1, len(at))) for v, at in zip((x, y), tested, strict=True)]
    )
    between = tuple(np.meshgrid(*(np.linspace(0, 1, len(at)) for at in tested)))
    heights = griddata(scored, values, between, "nearest")
    if np.linalg.matrix_rank(scored - scored[0]) == 2:
        linear = griddata(scored, values, between, "linear")
        heights = np.where(np.isnan(linear), heights, linear)
    steps = MaxNLocator(10).tick_values(0, max(values.max(), 1e-3))
    others = _others(surface, names)
    cells = (dict(zip(names, at, strict=True)) for at in product(*tested))
    forbidden = np.reshape([_is_forbidden(space, at, others) for at in cells], heights.T.shape).T
    axes.patch.update(_FORBIDDEN if forbidden.any() else {})
    heights = np.ma.masked_array(heights, forbidden)
    if all(isinstance(variable, Range) for variable in variables):
        shading: ScalarMappable = axes.contourf(*tested, heights, steps, cmap=SHADES)
    else:
        norm = BoundaryNorm(steps, SHADES.N)
        shading = axes.pcolormesh(
            *tested, heights, norm=norm, cmap=SHADES, edgecolors="face", lw=0.2
        )
    axes.figure.colorbar(shading, ax=axes, label=utility, pad=0.02)

    (dots,) = axes.plot(x, y, "o", color=style.INK, alpha=0.45, ms=1.5, mew=0)
    entries: Entries = [(dots, "computed")]
    if forbidden.any():
        entries.append(_forbidden_entry())
    if taken:
        at_x, at_y, effort = _effort(taken, names)
        _mark_chosen(axes, at_x, at_y, effort, _CHOSEN)
        entries.append((chosen_marker(), _CHOSEN_LABEL))
    for axis, name, variable, span in zip(
        (axes.xaxis, axes.yaxis), names, variables, tested, strict=True
    ):
        axis.set_label_text(style.label(name))
        if isinstance(variable, Range):
            axes.set(**{f"{axis.axis_name}lim": (span[0], span[-1])})  # type: ignore[attr-defined]
            if variable.log:
                style.logarithmic(axis)
        elif len(span) <= _MAX_TICKS:
            axis.set_ticks(span)
    return entries


def _draw_curves(
    axes: Axes,
    space: Space,
    surface: Sequence[Scored],
    taken: Sequence[Setting],
    name: str,
    words: Sequence[str],
) -> Entries:
    curves: dict[str, list[Scored]] = defaultdict(list)
    for point in sorted(surface, key=lambda point: -point.value):
        curves[describe_setting({word: point.setting[word] for word in words})].append(point)
    variable = space.variables[name]
    entries: Entries = []
    for index, (title, points) in enumerate(list(curves.items())[:_MAX_CURVES]):
        x, value, error = np.array(sorted((p.setting[name], p.value, p.error) for p in points)).T
        colour = style.colour(index)
        if isinstance(variable, Choices):
            bars = axes.errorbar(
                x, value, 2 * error, color=colour, marker="o", ms=3, lw=0.8, ls=":"
            )
            line = bars.lines[0]
        else:
            axes.fill_between(
                x, value - 2 * error, value + 2 * error, color=colour, alpha=0.2, lw=0
            )
            (line,) = axes.plot(x, value, color=colour)
        entries.append((line, title or "utility ± 2 standard errors"))
        own = [s for s in taken if describe_setting({word: s[word] for word in words}) == title]
        if own:
            at, effort = _effort(own, [name])
            _mark_chosen(axes, at, np.interp(at, x, value), effort, colour if words else _CHOSEN)
    if taken:
        entries.append((chosen_marker(style.GREY if words else _CHOSEN), _CHOSEN_LABEL))
    tested, others = _tested_levels(variable), _others(surface, [name])
    forbidden = np.array([_is_forbidden(space, {name: value}, others) for value in tested])
    if forbidden.any():
        edges = np.concatenate([tested[:1], (tested[1:] + tested[:-1]) / 2, tested[-1:]])
        for start, stop in np.flatnonzero(np.diff(np.r_[0, forbidden, 0])).reshape(-1, 2):
            axes.axvspan(edges[start], edges[stop], zorder=3).update(_FORBIDDEN)
        entries.append(_forbidden_entry())
    axes.set_xlabel(style.label(name))
    axes.set_ylim(bottom=min(0, min(point.value for point in surface)))
    if isinstance(variable, Range) and variable.log:
        style.logarithmic(axes.xaxis)
    return entries


def _draw_bars(
    axes: Axes, surface: Sequence[Scored], taken: Sequence[Setting], names: Sequence[str]
) -> Entries:
    def title(setting: Setting) -> str:
        return describe_setting({name: setting[name] for name in names})

    shown = sorted(surface, key=lambda point: -point.value)[:_MAX_BARS]
    times = Counter(map(title, taken))
    counts = [times[title(point.setting)] for point in shown]
    axes.figure.set_figheight(max(2.0, 0.2 * len(shown) + 1))  # type: ignore[union-attr]
    axes.barh(
        range(len(shown)),
        [point.value for point in shown],
        xerr=[2 * point.error for point in shown],
        color=[_CHOSEN if count else style.colour(0) for count in counts],
    )
    labels = [style.label(title(point.setting)) for point in shown]
    axes.set_yticks(range(len(shown)), labels)
    axes.invert_yaxis()
    return [(Patch(color=_CHOSEN), "chosen")] if any(counts) else []


def chosen_marker(colour: str = _CHOSEN) -> Line2D:
    return Line2D([], [], marker="o", ls="", color=colour, markeredgecolor="white", ms=7)
