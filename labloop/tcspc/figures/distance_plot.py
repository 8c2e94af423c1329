"""The distribution of the donor-acceptor distance under each hypothesis."""

from collections.abc import Iterable, Mapping

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from labloop.core.measurement import FloatArray
from labloop.reports import style


def furthest_nm(distance_nm: FloatArray, densities: Iterable[FloatArray]) -> float:
    """Return a distance a little beyond nearly all the probability of every hypothesis."""
    sums = (np.cumsum(density.mean(axis=0)) for density in densities)
    return 1.15 * float(distance_nm[max(np.searchsorted(each, 0.995 * each[-1]) for each in sums)])


def draw_distances(
    axes: Axes,
    distance_nm: FloatArray,
    densities: Mapping[str, FloatArray],
    colours: Mapping[str, str],
    forster_nm: float,
) -> list[tuple[Artist, str]]:
    """Draw the mean and pointwise 95 % band of densities of shape (n_draws, n_distances).

    Returns the entries of the legend.
    """
    entries: list[tuple[Artist, str]] = []
    for name, density in densities.items():
        low, high = np.quantile(density, [0.025, 0.975], axis=0)
        if low.any():  # Otherwise the distances are discrete, and a band would only show the grid.
            axes.fill_between(distance_nm, low, high, color=colours[name], alpha=0.2, lw=0)
        (line,) = axes.plot(distance_nm, density.mean(axis=0), color=colours[name])
        entries.append((line, style.label(name)))
    entries.append((axes.axvline(forster_nm, color=style.GREY, lw=0.8, ls="--"), "Förster radius"))
    end_nm = max(furthest_nm(distance_nm, densities.values()), 1.15 * forster_nm)
    axes.set(xlabel="Distance (nm)", ylabel="Probability density (1/nm)", xlim=(0, end_nm))
    # A narrow distribution of uncertain position has a band far above its mean.
    tallest = max(density.mean(axis=0).max() for density in densities.values())
    axes.set_ylim(0, min(axes.get_ylim()[1], 2 * tallest))
    return entries
