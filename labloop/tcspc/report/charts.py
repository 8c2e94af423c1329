"""A chart of measured points and fitted bands, as a figure and as a table."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.artist import Artist

from labloop.core.measurement import FloatArray
from labloop.reports import style
from labloop.reports.blocks import Picture
from labloop.reports.presenter import Rows


@dataclass(frozen=True, eq=False)
class Curve:
    """Values with their 95 % intervals. `marks` is "points", "band" or "joined" points."""

    label: str
    colour: str
    marks: str
    x: Sequence[float | str] | FloatArray
    y: FloatArray
    low: FloatArray
    high: FloatArray


def of_draws(
    label: str,
    colour: str,
    marks: str,
    x: Sequence[float | str] | FloatArray,
    draws: FloatArray,
) -> Curve:
    """Summarise draws of shape (n_draws, len(x))."""
    return Curve(label, colour, marks, x, *np.quantile(draws, [0.5, 0.025, 0.975], axis=0))


def of_points(
    label: str, colour: str, x: Sequence[float] | FloatArray, y: FloatArray, sd: FloatArray
) -> Curve:
    return Curve(label, colour, "points", x, y, y - 2 * sd, y + 2 * sd)


@dataclass(frozen=True)
class Chart:
    """`floor` is a value that the vertical axis must show."""

    stem: str
    caption: str
    x_label: str
    y_label: str
    curves: Sequence[Curve]
    floor: float | None = None

    def picture(self) -> Picture:
        figure = style.new_figure(3.0)
        axes, entries = figure.subplots(), list[tuple[Artist, str]]()
        for curve in self.curves:
            x = [style.label(each, 12) if isinstance(each, str) else each for each in curve.x]
            if curve.marks == "band":
                axes.fill_between(x, curve.low, curve.high, color=curve.colour, alpha=0.2, lw=0)
                (line,) = axes.plot(x, curve.y, color=curve.colour, zorder=3)
            else:
                axes.vlines(x, curve.low, curve.high, color=curve.colour, lw=0.6)
                form, size = "o-" if curve.marks == "joined" else "o", 4 if len(x) < 30 else 1.5
                (line,) = axes.plot(x, curve.y, form, ms=size, color=curve.colour)
            entries.append((line, curve.label))
        if self.floor is not None:
            axes.axhline(self.floor, color=style.GREY, lw=0.5)
        axes.set(xlabel=style.label(self.x_label), ylabel=style.label(self.y_label))
        style.legend(figure, entries)
        return Picture(self.stem, self.caption, figure)

    def rows(self) -> Rows:
        yield ["curve", self.x_label, self.y_label, "low", "high"]
        for curve in self.curves:
            values = np.column_stack([curve.y, curve.low, curve.high]).tolist()
            for x, row in zip(curve.x, values, strict=True):
                yield [curve.label, x if isinstance(x, str) else float(x), *row]
