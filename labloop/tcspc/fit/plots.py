"""The figure of a fit: one decay with every model, or several with what ties them together."""

import re
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from labloop.core.measurement import FloatArray
from labloop.reports import style
from labloop.tcspc.figures.decay_plot import MAX_POINTS, fits_figure, mean_of
from labloop.tcspc.figures.distance_plot import draw_distances
from labloop.tcspc.figures.times import time_unit
from labloop.tcspc.fit.result import DecayFacts, FitResult
from labloop.tcspc.laws.anisotropy import G_FACTOR

_POINTS_A_DECAY, _MOST_NAMED = 600, 8
# r(t) is drawn until its points are this uncertain, and for at most this many rotation times.
_NOISIEST_ANISOTROPY, _MOST_ROTATIONS = 0.03, 15
_IRFS = {"measured": "IRF", "dye": "IRF from the dye", "fitted": "Fitted pulse"}
_ROLES = {"main": "", "donor_only": " (donor)", "reference": " (reference)"}


def figure_of(result: FitResult) -> Figure:
    colours = {name: style.colour(index) for index, name in enumerate(result.models)}
    leader = result.models[result.leader]
    if not result.is_global and leader.distances is None:
        curves = {name: model.decays[0].curve for name, model in result.models.items()}
        decay = result.decays[0]
        return fits_figure(curves, colours, Path(decay.name).name, MAX_POINTS, _IRFS[decay.irf])
    n = len(colours)
    figure = style.new_figure(3.1 + 0.55 * n)
    grid = figure.add_gridspec(1 + n, 2, height_ratios=[4] + [1] * n, width_ratios=(3, 2))
    top = figure.add_subplot(grid[0, 0])
    strips = [figure.add_subplot(grid[1 + k, 0], sharex=top) for k in range(n)]
    _draw_decays(top, strips, result)
    side = figure.add_subplot(grid[:, 1])
    if leader.distances is not None:
        densities = {name: m.distances[1] for name, m in result.models.items() if m.distances}
        forster_nm = leader.parameters["forster_nm"].mean
        entries = draw_distances(side, leader.distances[0], densities, colours, forster_nm)
        side.legend(*zip(*entries, strict=True))
    elif G_FACTOR in leader.parameters:
        _draw_anisotropy(side, result, colours)
    else:
        _draw_spectra(side, result)
    return figure


def _draw_decays(top: Axes, strips: list[Axes], result: FitResult) -> None:
    n, n_main = len(result.decays), sum(decay.role == "main" for decay in result.decays)
    unit, unit_ns = time_unit(result.decays[0].window_ns[1] / 3)
    lines, lowest = [], []
    for k, decay in enumerate(result.decays):
        colour = style.colour(k) if n <= _MOST_NAMED else matplotlib.colormaps["viridis"](k / n)
        colour = style.GREY if n > _MOST_NAMED and k >= n_main else colour
        for strip, (name, model) in zip(strips, result.models.items(), strict=True):
            curve = model.decays[k].curve
            step = 1 + (curve.window.stop - curve.window.start) // _POINTS_A_DECAY
            time, counts, expected = (
                mean_of(each, curve.window, step)
                for each in (curve.time_ns / unit_ns, curve.counts, curve.expected)
            )
            strip.plot(time, (counts - expected) * np.sqrt(step / expected), color=colour, lw=0.35)
            if name == result.leader:
                top.plot(time, np.maximum(counts, 1e-3), color=colour, lw=0.5, alpha=0.5)
                label = style.label(_short_name(decay, result), 28) + _ROLES[decay.role]
                lines.append((top.plot(time, expected, color=colour, lw=0.9)[0], label))
                lowest.append(max(np.nanmin(expected), 0.5 / step))
    top.set(ylabel="Counts per bin", ylim=(min(lowest) / 3, None), xmargin=0)
    top.set_title(f"Fits of {style.label(result.leader)}")
    style.logarithmic(top.yaxis)
    top.set_ylim(top=3 * top.dataLim.ymax)
    shown = lines if n <= _MOST_NAMED else [lines[0], *lines[n_main - 1 :]]
    top.legend(*zip(*shown, strict=True), loc="upper right", fontsize=6.5)
    for strip, (name, model) in zip(strips, result.models.items(), strict=True):
        reach = max(4.0, *np.abs(strip.get_ylim()))
        strip.set(ylim=(-reach, reach), ylabel="σ")
        strip.axhline(0, color=style.INK, lw=0.5)
        title = f"Residuals of {style.label(name, 20)}, χ² = {model.reduced_chi_squared:.2f}"
        strip.set_title(title, fontsize=7, pad=2)
    for axes in (top, *strips[:-1]):
        axes.tick_params(labelbottom=False)
    strips[-1].set_xlabel(f"Time ({unit})")


def _short_name(decay: DecayFacts, result: FitResult) -> str:
    is_one_file = all(each.file == decay.file for each in result.decays)
    return f"column {decay.column}" if is_one_file else Path(decay.name).name


def _draw_anisotropy(axes: Axes, result: FitResult, colours: dict[str, str]) -> None:
    """Draw (VV - G VH) / (VV + 2 G VH) of the counts and of each fit, less their backgrounds."""
    leader, (vv, vh) = result.models[result.leader], result.decays[:2]
    first = leader.decays[0].curve
    start = max(
        int(first.counts.argmax()),
        int(np.isnan(first.expected[: first.counts.argmax() + 1]).argmin()),
    )
    edges = np.unique(
        start + np.geomspace(20, first.window.stop - start + 19, 120).astype(int) - 20
    )
    edges_ns = first.time_ns[edges] - leader.decays[0].shift_ns
    g = leader.parameters[G_FACTOR].mean * (vv.live_s / vh.live_s if vv.live_s and vh.live_s else 1)

    def summed(name: str, k: int, of_fit: bool) -> FloatArray:
        fit = result.models[name].decays[k]
        values = (fit.curve.expected if of_fit else fit.curve.counts) - fit.background
        total = np.append(0, np.cumsum(np.nan_to_num(values)))[:-1]
        return np.diff(np.interp(edges_ns, fit.curve.time_ns - leader.decays[k].shift_ns, total))

    def anisotropy(name: str, of_fit: bool) -> FloatArray:
        parallel, across = summed(name, 0, of_fit), g * summed(name, 1, of_fit)
        return (parallel - across) / (parallel + 2 * across)

    light = np.maximum(summed(result.leader, 0, True), 1e-9)
    error = np.sqrt((1 + g) * (light + leader.decays[0].background * np.diff(edges))) / (3 * light)
    kept = np.isfinite(first.expected[edges[:-1]]) & (
        error < max(_NOISIEST_ANISOTROPY, 2 * error.min())
    )
    time_ns = (edges_ns[1:] + edges_ns[:-1]) / 2 - edges_ns[0]
    slowest_ns = max(each.mean for name, each in leader.parameters.items() if "theta" in name)
    kept &= time_ns <= max(_MOST_ROTATIONS * slowest_ns, time_ns[len(time_ns) // 3])
    kept[-1] = False  # The two windows end a little apart.
    time_ns = time_ns[kept]
    unit, unit_ns = time_unit(time_ns[-1] / 3)
    with np.errstate(all="ignore"):
        found = anisotropy(result.leader, False)[kept]
        axes.errorbar(
            time_ns / unit_ns, found, error[kept], fmt=".", color=style.GREY, ms=2, lw=0.5
        )
        for name, colour in colours.items():
            axes.plot(time_ns / unit_ns, anisotropy(name, True)[kept], color=colour, label=name)
    axes.axhline(0, color=style.INK, lw=0.5)
    axes.set(xlabel=f"Time after the peak ({unit})", ylabel="Anisotropy r(t)")
    axes.legend()


def _draw_spectra(axes: Axes, result: FitResult) -> None:
    """Draw each linked lifetime's amplitude across the series, or else the decays' lifetimes."""
    model = result.models[result.leader]
    fits = [
        fit for fit, decay in zip(model.decays, result.decays, strict=True) if decay.role == "main"
    ]
    label, positions = _positions(result, len(fits))
    order, every = np.argsort(positions), [model.parameters | fit.parameters for fit in fits]
    linked = [name for name in model.parameters if re.fullmatch(r"tau\d_ns", name)]
    curves = {}
    for name in linked if "intensity1" in every[0] else ():
        unit, unit_ns = time_unit(lifetime_ns := model.parameters[name].mean)
        shares = np.array([each[f"intensity{name[3]}"].mean for each in every])
        photons = np.array([fit.fluorescence for fit in fits])
        curves[f"{lifetime_ns / unit_ns:.3g} {unit}"] = photons * shares / lifetime_ns
    if curves:
        exposures_s = [decay.live_s or 0 for decay in result.decays[: len(fits)]]
        is_timed = all(exposures_s)
        curves = {name: each / exposures_s if is_timed else each for name, each in curves.items()}
        axes.set_title("Decay-associated spectra")
        axes.set_ylabel(f"Amplitude (counts per ns{', each second' if is_timed else ''})")
    else:
        names = [n for n in every[0] if "tau" in n and n in fits[0].parameters and "mean" not in n]
        curves = {
            n: np.array([e[n].mean for e in every]) for n in names or ["intensity_mean_tau_ns"]
        }
        axes.set(title="Each decay's lifetimes", ylabel="Lifetime (ns)")
    for k, (name, values) in enumerate(curves.items()):
        axes.plot(positions[order], values[order], "o-", ms=3, color=style.colour(k), label=name)
    axes.axhline(0, color=style.INK, lw=0.5)
    axes.set_xlabel(style.label(label))
    axes.legend()


def _positions(result: FitResult, n: int) -> tuple[str, FloatArray]:
    """Return what varies across the series: a variable, a number in the names, or their order."""
    decays = result.decays[:n]
    candidates = {
        name: [decay.variables.get(name, np.nan) for decay in decays]
        for name in reversed(decays[0].variables)
    }
    numbers = [re.findall(r"\d+(?:\.\d+)?", Path(decay.name).name) for decay in decays]
    for place in range(min(map(len, numbers))):
        if len({each[place] for each in numbers}) == n:
            candidates["Number in the name"] = [float(each[place]) for each in numbers]
    for name, values in candidates.items():
        if np.ptp(values) > 0:
            return name.replace("emission_nm", "Emission (nm)"), np.array(values)
    return "Decay", np.arange(1.0, n + 1)
