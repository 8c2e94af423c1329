"""Posteriors against their priors."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy.ndimage import gaussian_filter1d

from labloop.core.measurement import FloatArray
from labloop.reports import style
from labloop.reports.results import CampaignResults

_MAX_PARAMETERS = 20
_COLUMNS = 4
_ROW_IN, _GAP_IN = 0.62, 0.5
_POINTS = 100
# The prior is followed this many posterior widths to either side.
_CONTEXT = 1.5


def posteriors_figure(
    results: CampaignResults, name: str, priors: Mapping[str, FloatArray]
) -> Figure | None:
    """Draw the posterior and prior of each free parameter in `priors`, scaled to a peak of 1."""
    free = [
        key
        for key, values in priors.items()
        if _varies(values) and _varies(results.parameters[name][key])
    ]
    free = free[:_MAX_PARAMETERS]
    if not free:
        return None
    n_rows = -(-len(free) // _COLUMNS)
    height_in = n_rows * (_ROW_IN + _GAP_IN)
    figure = style.StyledFigure(figsize=(style.WIDTH_IN, height_in))
    grid = figure.add_gridspec(
        n_rows,
        _COLUMNS,
        left=0.03,
        right=0.97,
        top=1 - 0.06 / height_in,
        bottom=0.44 / height_in,
        hspace=_GAP_IN / _ROW_IN,
        wspace=0.22,
    )
    colour = results.colour(name)
    for index, key in enumerate(free):
        axes = figure.add_subplot(grid[divmod(index, _COLUMNS)])
        _draw_parameter(axes, _finite(results.parameters[name][key]), _finite(priors[key]), colour)
        axes.set_xlabel(style.label(key, 26), labelpad=2)
    return figure


def _finite(values: FloatArray) -> FloatArray:
    return values[np.isfinite(values)]


def _varies(values: FloatArray) -> bool:
    finite = _finite(values)
    return bool(
        finite.size and np.ptp(np.quantile(finite, [0.005, 0.995])) > 1e-12 * np.abs(finite).min()
    )


def _draw_parameter(axes: Axes, posterior: FloatArray, prior: FloatArray, colour: str) -> None:
    low, high = np.quantile(posterior, [0.025, 0.975])
    logarithmic = min(posterior.min(), prior.min()) > 0 and high > 30 * low
    if logarithmic:
        posterior, prior = np.log(posterior), np.log(prior)
    low, high = np.quantile(posterior, [0.002, 0.998])
    prior_low, prior_high = np.quantile(prior, [0.002, 0.998])
    margin = _CONTEXT * (high - low)
    start, stop = min(low, max(prior_low, low - margin)), max(high, min(prior_high, high + margin))
    x = np.linspace(start, stop, _POINTS)
    shown = np.exp(x) if logarithmic else x
    bounds = min(prior.min(), low), max(prior.max(), high)
    axes.fill_between(shown, _density(prior, x, bounds), color=style.GREY, alpha=0.3, lw=0)
    height = _density(posterior, x, bounds)
    axes.fill_between(shown, height, facecolor=(colour, 0.45), edgecolor=colour, lw=0.8)
    axes.set(xlim=(shown[0], shown[-1]), ylim=(0, 1.05), yticks=[])
    axes.spines["left"].set_visible(False)
    if logarithmic:
        style.logarithmic(axes.xaxis)
        axes.xaxis.get_major_locator().set_params(numticks=4)  # type: ignore[call-arg]
    else:
        axes.xaxis.set_major_locator(MaxNLocator(3))


def _density(values: FloatArray, x: FloatArray, bounds: tuple[float, float]) -> FloatArray:
    """Return a smoothed histogram at `x`, with a peak of 1 and nothing beyond the bounds."""
    low, first, third, high = np.quantile(values, [0.001, 0.25, 0.75, 0.999])
    spread = third - first or high - low
    # Heavy tails would leave the bulk in a single bin.
    start = max(bounds[0], low - spread, min(first - 8 * spread, x[0]))
    stop = min(bounds[1], high + spread, max(third + 8 * spread, x[-1]))
    counts, edges = np.histogram(values, 4 * _POINTS, (start, stop))
    # Silverman's bandwidth. Reflecting at the ends keeps a bounded density flat up to its bound.
    width = 0.8 * spread * len(values) ** -0.2 / (edges[1] - edges[0])
    smooth = gaussian_filter1d(counts.astype(float), max(width, 1.0), mode="reflect")
    return np.interp(x, np.linspace(start, stop, len(smooth)), smooth / smooth.max(), 0, 0)
