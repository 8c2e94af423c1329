"""Readings with each hypothesis's predictive band, and their residuals."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from labloop.core.measurement import FloatArray, Measurement, Setting
from labloop.core.space import Choices, Range, holds_words
from labloop.core.wording import describe_setting
from labloop.design.settings import n_levels
from labloop.models.memory import FROM_TABLE
from labloop.models.noise import Binomial
from labloop.models.parametric import ParametricHypothesis
from labloop.reports import style
from labloop.reports.plots.progress import time_axis
from labloop.reports.plots.surface import levels
from labloop.reports.presenter import Rows
from labloop.reports.results import FIT_DRAWS, CampaignResults

_MAX_PANELS = 6
_CURVE_POINTS, _MOST_CURVE_POINTS = 80, 640
# A bend by this share of a curve's height shows as a corner.
_KINK = 0.1
_BAND_DRAWS = 1000
# Readings drawn one by one, each with its own interval; of more, an even sample is drawn.
_MAX_LISTED = 400
_MAX_NAMED = 8
_FEWEST_IN_TIME = 3


def stated_sd(measurement: Measurement) -> FloatArray:
    """Return each value's stated error, or NaN."""
    stated = np.array(measurement.details.get("sd"), dtype=float)
    return np.broadcast_to(stated, measurement.values.shape)


@dataclass(frozen=True)
class FittedReadings:
    """One hypothesis's posterior mean for each reading, and the noise there."""

    expected: FloatArray
    noise_sd: FloatArray
    residuals: FloatArray


class Readings:
    """Every single number in the data. `components` counts along a vector outcome."""

    def __init__(self, results: CampaignResults) -> None:
        self._results, self._data, self._draws = results, results.data, results.draws
        self.hypotheses = cast(dict[str, ParametricHypothesis], results.hypotheses)
        self.settings = [each.setting for each in self._data for _ in each.values]
        self.values = np.concatenate([each.values for each in self._data])
        self.stated_sd = np.concatenate([stated_sd(each) for each in self._data])
        self.components = np.arange(len(self.values)) % self.hypotheses[results.ranked[0]].n_values

    def fit(self, name: str) -> FittedReadings:
        moments = self.hypotheses[name].expectations(self._data)(self._draws[name][:FIT_DRAWS])
        expected, variance = np.ma.masked_invalid(moments).mean(axis=2).filled(np.nan)
        noise_sd = np.sqrt(variance)
        with np.errstate(divide="ignore", invalid="ignore"):
            return FittedReadings(expected, noise_sd, (self.values - expected) / noise_sd)

    def rows(self) -> Rows:
        """Tabulate each hypothesis's fit of each reading."""
        variables = list(self._results.study.space.variables)
        yield ["hypothesis", *variables, "component", "value", "fit", "noise_sd", "residual"]
        for name in self._results.ranked:
            columns = [self.components + 1, self.values, *astuple(self.fit(name))]
            for setting, row in zip(self.settings, np.array(columns).T.tolist(), strict=True):
                yield [name, *map(setting.get, variables), *row]

    def quantiles(self, name: str, settings: Sequence[Setting]) -> FloatArray:
        """Return 2.5, 50 and 97.5 % of new outcomes, with shape (3, n_settings, n_values).

        The middle one is the mean for successes in trials, since a shot's median is 0 or 1.
        """
        predict = self.hypotheses[name].predictor(self._draws[name][:_BAND_DRAWS])
        quantiles = np.full((3, len(settings), self.hypotheses[name].n_values), np.nan)
        for index, setting in enumerate(settings):
            # The same noise at every setting keeps the band's edges smooth.
            prediction = predict([setting])
            outcomes = prediction.draw(np.random.default_rng(0))
            if len(finite := outcomes[np.isfinite(outcomes).all(axis=1)]):
                quantiles[:, index] = np.quantile(finite, [0.025, 0.5, 0.975], axis=0)
                if isinstance(prediction.noise, Binomial):
                    quantiles[1, index] = np.nanmean(prediction.mean, axis=0)
        return quantiles

    def curve_points(
        self, name: str, setting: Setting, variable: str, over: Range | Choices
    ) -> int:
        """Return how many points follow a hypothesis's curve, fringes and narrow lines too."""
        hypothesis, n_points = self.hypotheses[name], _CURVE_POINTS
        while n_points < min(_MOST_CURVE_POINTS, n_levels(over)):
            settings = [{**setting, variable: x} for x in np.array(levels(over, n_points)).tolist()]
            mean = hypothesis.predict(self._draws[name][:1], settings).mean
            curves = mean.reshape(len(settings), -1)
            kinks = np.abs(np.diff(curves, 2, axis=0)) > _KINK * np.ptp(curves, axis=0)
            if kinks.sum(axis=0).max() <= 2:  # A steep start or a step, which stays a corner.
                break
            n_points *= 2
        return n_points


def readings_figure(results: CampaignResults, readings: Readings) -> Figure:
    """Draw against a numeric variable if a few panels can hold the rest, or else in order."""
    for variable, values in results.study.space.variables.items():
        if holds_words(values) or n_levels(values) < 2:
            continue
        read = {v for name in results.drawn for v in readings.hypotheses[name].variables_read} - {
            variable
        }
        panels: dict[tuple, list[int]] = defaultdict(list)
        for row, (setting, component) in enumerate(
            zip(readings.settings, readings.components, strict=True)
        ):
            panels[tuple((k, v) for k, v in setting.items() if k in read), component].append(row)
        if len(panels) <= _MAX_PANELS:
            return _against(results, readings, variable, list(panels.items()))
    return _in_order(results, readings)


def _against(
    results: CampaignResults,
    readings: Readings,
    variable: str,
    panels: Sequence[tuple[tuple, list[int]]],
) -> Figure:
    described = results.study.space.variables[variable]
    n_columns = min(len(panels), 2 if len(panels) == 4 else 3)
    n_rows = -(-len(panels) // n_columns)
    figure = style.new_figure(0.5 + 2.9 * n_rows)
    grid = figure.subplots(
        2 * n_rows, n_columns, height_ratios=[3, 1] * n_rows, sharex=True, squeeze=False
    )
    x = np.array([setting[variable] for setting in readings.settings], dtype=float)
    n_points = readings.curve_points(results.ranked[0], readings.settings[0], variable, described)
    curve = levels(described, n_points)
    # The curve passes through the data's own settings, which may lie outside the study's range.
    curve = np.union1d(curve, np.quantile(x, np.linspace(0, 1, _CURVE_POINTS), method="nearest"))
    residuals = {name: readings.fit(name).residuals for name in results.drawn}
    slots = [
        (grid[2 * row, column], grid[2 * row + 1, column])
        for row in range(n_rows)
        for column in range(n_columns)
    ]
    for (top, strip), ((fixed, component), rows) in zip(slots, panels, strict=False):
        settings = [{**readings.settings[rows[0]], variable: value} for value in curve.tolist()]
        for order, name in reversed(list(enumerate(results.drawn))):
            low, middle, high = readings.quantiles(name, settings)[:, :, component]
            colour = results.colour(name)
            top.fill_between(curve, low, high, color=colour, alpha=0.18, lw=0)
            top.plot(curve, middle, color=colour, lw=1.0 + 0.6 * order)
            # Each is larger than the one above it, so that equal residuals both show.
            strip.plot(
                x[rows], residuals[name][rows], "o", color=colour, ms=2.8 + 1.4 * order, mew=0
            )
        _draw_data(top, x[rows], readings.values[rows], readings.stated_sd[rows])
        _finish_strip(strip)
        vector = f"value {component + 1}" if readings.components.max() else ""
        top.set_title(
            style.title(
                ", ".join(filter(None, [describe_setting(dict(fixed)), vector])), 110 // n_columns
            )
        )
        strip.set_xlabel(style.label(variable))
        strip.tick_params(labelbottom=True)
    for pair in slots[len(panels) :]:
        for axes in pair:
            axes.set_visible(False)
    if isinstance(described, Range) and described.log:
        style.logarithmic(grid[0, 0].xaxis)
    _finish(figure, results, slots[::n_columns])
    return figure


def _in_order(results: CampaignResults, readings: Readings) -> Figure:
    rows = np.unique(np.linspace(0, len(readings.values) - 1, _MAX_LISTED).astype(int))
    settings = {id(readings.settings[row]): readings.settings[row] for row in rows}
    place = {key: index for index, key in enumerate(settings)}
    at = [place[id(readings.settings[row])] for row in rows]
    figure = style.new_figure(3.4)
    top, strip = figure.subplots(2, height_ratios=(3, 1), sharex=True)
    for order, name in enumerate(results.drawn):
        quantiles = readings.quantiles(name, list(settings.values()))
        low, _, high = quantiles[:, at, readings.components[rows]]
        x = rows + 1 + 0.2 * (order - (len(results.drawn) - 1) / 2)
        colour = results.colour(name)
        top.vlines(x, low, high, color=colour, alpha=0.5, lw=min(3, 100 / len(rows) + 0.5))
        strip.plot(x, readings.fit(name).residuals[rows], "o", color=colour, ms=2.5)
    _draw_data(top, rows + 1.0, readings.values[rows], readings.stated_sd[rows])
    _finish_strip(strip)
    strip.set_xlabel("Reading, in the order taken")
    strip.xaxis.set_major_locator(MaxNLocator(integer=True))
    if len(rows) <= _MAX_NAMED:
        described = [describe_setting(readings.settings[row]) for row in rows]
        strip.set_xticks(rows + 1, [style.title(text, 100 // len(rows)) for text in described])
    _finish(figure, results, [(top, strip)])
    return figure


def time_figure(results: CampaignResults, readings: Readings) -> Figure | None:
    """Draw the leader's residuals as the run took them, if some have a place in time."""
    timed = [each.number is not None and not each.details.get(FROM_TABLE) for each in results.data]
    if sum(timed) < _FEWEST_IN_TIME:
        return None
    sizes, leader = [len(each.values) for each in results.data], results.ranked[0]
    rows = np.repeat(timed, sizes)
    numbers = np.repeat([each.number or 0 for each in results.data], sizes)[rows]
    residuals = readings.fit(leader).residuals[rows]
    figure = style.new_figure(2.2)
    axes = figure.subplots()
    elapsed_s = np.cumsum([0.0, *(each.seconds for each in results.campaign.measurements)])
    time, colour = time_axis(axes, elapsed_s[numbers], numbers.tolist()), results.colour(leader)
    (dots,) = axes.plot(
        time, residuals, "o", color=colour, ms=2.8, mew=0, rasterized=len(time) > _MAX_LISTED
    )
    entries = [(dots, f"from {leader}")]
    if (span := round(len(time) ** 0.5)) >= _FEWEST_IN_TIME:
        window = np.full(span, 1 / span)
        smooth = (np.convolve(each, window, "valid") for each in (time, residuals))
        entries.append((axes.plot(*smooth, color=style.INK, lw=0.9)[0], f"mean of {span} in a row"))
    _finish_strip(axes)
    axes.set_ylabel("Residual (σ)")
    style.legend(figure, entries)
    return figure


def _draw_data(axes: Axes, x: FloatArray, values: FloatArray, stated_sd: FloatArray) -> None:
    errors = np.nan_to_num(stated_sd) if np.isfinite(stated_sd).any() else None
    axes.errorbar(x, values, errors, fmt="o", color=style.INK, ms=3, lw=0.7, zorder=5)


def _finish_strip(axes: Axes) -> None:
    reach = max(3.2, *np.abs(axes.get_ylim()))
    axes.axhspan(-2, 2, color=style.PALE, lw=0, zorder=0)
    axes.axhline(0, color=style.INK, lw=0.5, zorder=1)
    axes.set_ylim(-reach, reach)
    axes.yaxis.set_major_locator(MaxNLocator(4, symmetric=True, integer=True))


def _finish(
    figure: Figure, results: CampaignResults, leftmost: Sequence[tuple[Axes, Axes]]
) -> None:
    for top, strip in leftmost:
        top.set_ylabel("Value")
        strip.set_ylabel("Residual (σ)")
    entries = [(Line2D([], [], color=results.colour(name), lw=2), name) for name in results.drawn]
    style.legend(
        figure, [(Line2D([], [], color=style.INK, marker="o", ms=3, ls=""), "data"), *entries]
    )
