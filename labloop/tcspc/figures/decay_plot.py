"""A decay with its IRF and fits, their weighted residuals, and the residuals' autocorrelation."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from labloop.core.measurement import FloatArray
from labloop.reports import style
from labloop.tcspc.figures.residuals import autocorrelation, mean_square, weighted_residuals
from labloop.tcspc.figures.times import time_unit

if TYPE_CHECKING:
    from labloop.tcspc.likelihood.fitted import FittedDecay

# More points than this cannot be told apart in print, and make a vector figure slow to open.
MAX_POINTS = 8192
_Z_95 = 1.96


def fits_figure(
    fits: Mapping[str, "FittedDecay"],
    colours: Mapping[str, str],
    title: str,
    max_points: int,
    irf_name: str = "IRF",
) -> Figure:
    """Draw the fits, averaging neighbouring bins if there are more than `max_points`."""
    first = next(iter(fits.values()))
    unit, unit_ns = time_unit(first.time_ns[first.window.stop - 1] / 3)
    fits = {name: replace(fit, time_ns=fit.time_ns / unit_ns) for name, fit in fits.items()}
    shown = _shown_bins(first)
    step = math.ceil((shown.stop - shown.start) / max_points)

    # The layout is fixed in inches: it is always the same, and solving for it doubles the time.
    heights_in = [2.2] + [0.62] * len(fits)
    top_in = 0.36 if title else 0.1
    height_in = sum(heights_in) + 0.13 * len(fits) + 0.42 + top_in
    figure = style.StyledFigure(figsize=(style.WIDTH_IN, height_in))
    grid = figure.add_gridspec(
        len(heights_in),
        2,
        height_ratios=heights_in,
        width_ratios=(3.6, 1),
        left=0.085,
        right=0.985,
        bottom=0.42 / height_in,
        top=1 - top_in / height_in,
        hspace=0.13 / np.mean(heights_in),
        wspace=0.13,
    )
    top = figure.add_subplot(grid[0, 0])
    _draw_decay(top, fits, colours, shown, step, irf_name)
    top.set_title(style.title(title), y=1.0)
    strips = []
    for row, (name, fit) in enumerate(fits.items(), 1):
        strip, lags = figure.add_subplot(grid[row, 0], sharex=top), figure.add_subplot(grid[row, 1])
        _draw_residuals(strip, fit, colours[name], step)
        _draw_autocorrelation(lags, fit, colours[name])
        for axes in (strip, lags):
            axes.tick_params(labelbottom=row == len(fits))
        if row == 1:
            lags.set_title("Autocorrelation", fontsize=7, y=1.0)
        strips.append(strip)
    strips[len(strips) // 2].set_ylabel("Residual (σ)")
    strip.set_xlabel(f"Time ({unit})" + (f"; each point is {step} bins" if step > 1 else ""))
    lags.set_xlabel(f"Lag ({unit})")
    return figure


def _shown_bins(fit: "FittedDecay") -> slice:
    """Return the window with a little on either side, so that what was left out is seen."""
    margin = (fit.window.stop - fit.window.start) // 40
    return slice(max(fit.window.start - margin, 0), min(fit.window.stop + margin, len(fit.counts)))


def mean_of(values: FloatArray, bins: slice, step: int) -> FloatArray:
    values = values[bins]
    return values[: len(values) - len(values) % step].reshape(-1, step).mean(axis=1)


def _draw_decay(
    axes: Axes,
    fits: Mapping[str, "FittedDecay"],
    colours: Mapping[str, str],
    shown: slice,
    step: int,
    irf_name: str,
) -> None:
    first = next(iter(fits.values()))
    time_ns, counts, irf = (
        mean_of(v, shown, step) for v in (first.time_ns, first.counts, first.irf)
    )
    peak = max(counts.max(), 1.0)
    floor = max(0.5 / step, np.quantile(mean_of(first.counts, first.window, step), 0.01) / 8)
    # The IRF may be a stated shape with no counts, so it is drawn at the decay's height.
    scaled_irf = np.maximum(irf * peak / max(irf.max(), 1e-300), floor / 10)
    handles = axes.plot(time_ns, np.maximum(counts, floor / 10), color=style.INK, lw=0.5, alpha=0.6)
    handles += axes.plot(time_ns, scaled_irf, color=style.GREY, lw=0.5, alpha=0.8, zorder=1)
    names = [f"Decay\n{first.counts[first.window].sum():,.0f} photons", f"{irf_name}, scaled"]
    for order, (name, fit) in enumerate(fits.items()):
        fitted = (mean_of(values, fit.window, step) for values in (fit.time_ns, fit.expected))
        # Good fits coincide, so each has wider gaps than the one beneath it.
        dashes = (3, 3 * order) if order else ()
        handles += axes.plot(*fitted, color=colours[name], lw=1.3, dashes=dashes)
        names.append(f"{style.label(name, 20)}\nχ²/bin = {mean_square(fit):.2f}")
    axes.set(xlim=(time_ns[0], time_ns[-1]), ylim=(floor, 2 * peak), ylabel="Counts per bin")
    style.logarithmic(axes.yaxis)
    axes.tick_params(labelbottom=False)
    axes.legend(handles, names, loc="upper left", bbox_to_anchor=(1.02, 1.02), handlelength=1.4)


def _draw_residuals(axes: Axes, fit: "FittedDecay", colour: str, step: int) -> None:
    # The band is counting noise, which averages down, and a smooth discrepancy, which does not.
    smooth = np.sqrt(np.maximum(((fit.high - fit.expected) / _Z_95) ** 2 - fit.expected, 0))
    time_ns, counts, expected, smooth = (
        mean_of(values, fit.window, step)
        for values in (fit.time_ns, fit.counts, fit.expected, smooth)
    )
    residuals = weighted_residuals(step * counts, step * expected)
    band = _Z_95 * np.sqrt(1 + step * smooth**2 / np.maximum(expected, 1e-9))
    coarse = np.unique(np.linspace(0, len(band) - 1, 300).astype(int))
    axes.fill_between(time_ns[coarse], -band[coarse], band[coarse], color=style.PALE, lw=0)
    axes.plot(time_ns, residuals, color=colour, lw=0.4)
    axes.axhline(0, color=style.INK, lw=0.5)
    reach = 1.1 * max(4.0, np.nan_to_num(np.abs(residuals)).max())
    axes.set_ylim(-reach, reach)
    axes.yaxis.set_major_locator(MaxNLocator(3, symmetric=True, integer=True))


def _draw_autocorrelation(axes: Axes, fit: "FittedDecay", colour: str) -> None:
    values = autocorrelation(weighted_residuals(fit.counts, fit.expected)[fit.window])
    lag_ns = np.arange(len(values)) * (fit.time_ns[1] - fit.time_ns[0])
    chance = _Z_95 / math.sqrt(fit.window.stop - fit.window.start)
    axes.axhspan(-chance, chance, color=style.PALE, lw=0)
    axes.plot(lag_ns[1:], values[1:], color=colour, lw=0.4)
    reach = 1.1 * max(3 * chance, np.nan_to_num(np.abs(values[1:])).max(initial=0))
    axes.set(xlim=(0, lag_ns[-1]), ylim=(-reach, reach))
    axes.xaxis.set_major_locator(MaxNLocator(3))
    axes.yaxis.set_major_locator(MaxNLocator(3, symmetric=True, steps=[1, 2, 5, 10]))
