"""Histograms and their fits as CSV tables."""

from collections.abc import Mapping, Sequence

import numpy as np

from labloop.core.measurement import EXPOSURE, FloatArray, Measurement, Status
from labloop.core.space import Space
from labloop.reports.presenter import CsvFiles, Rows
from labloop.tcspc.facts import IRF, PhotonCounter
from labloop.tcspc.figures.residuals import mean_square, weighted_residuals
from labloop.tcspc.likelihood.fitted import FittedDecay

# A spreadsheet's sheet holds 16,384 columns.
_HISTOGRAMS_PER_FILE = 10_000


def histograms(counter: PhotonCounter, measurements: Mapping[int | str, Measurement]) -> CsvFiles:
    n_bins = max([len(counter.irf), *(len(each.values) for each in measurements.values())])
    time_ns: FloatArray = ((np.arange(n_bins, dtype=float) + 0.5) * counter.bin_width_ns).round(9)
    measured = {
        f"irf of measurement {number}": each.values
        for number, each in measurements.items()
        if each.status is Status.CALIBRATION
    }
    response = {"time_ns": time_ns[: len(counter.irf)], "irf": counter.irf, **measured}
    if measured and all(IRF in each.details for each in measurements.values() if not each.suspect):
        del response["irf"]  # No decay was analysed with the study's own.
    if counter.flat_light is not None:
        response["flat_light"] = counter.flat_light
    yield "irf.csv", _columns(response)
    counts = [(f"measurement {number}", each.values) for number, each in measurements.items()]
    for part, start in enumerate(range(0, len(counts), _HISTOGRAMS_PER_FILE), 1):
        columns = {"time_ns": time_ns, **dict(counts[start : start + _HISTOGRAMS_PER_FILE])}
        yield f"counts-{part}.csv" if start else "counts.csv", _columns(columns)


def fits(decays: Sequence[Sequence[FittedDecay]], names: Sequence[str], space: Space) -> CsvFiles:
    """Yield a file for each setting, with the fit of each named hypothesis, and their index."""
    variables = [name for name in space.variables if name != EXPOSURE]
    index: list[list[object]] = [
        ["file", *variables, "photons", *(f"{name} chi2 per bin" for name in names)]
    ]
    for number, same in enumerate(decays, 1):
        first, file = same[0], f"fit-{number:03d}.csv"
        columns = {"time_ns": first.time_ns.round(9), "counts": first.counts, "irf": first.irf}
        for name, fit in zip(names, same, strict=True):
            residuals = weighted_residuals(fit.counts, fit.expected)
            parts = {"fit": fit.expected, "low": fit.low, "high": fit.high, "residual": residuals}
            columns |= {f"{name} {part}": values.round(4) for part, values in parts.items()}
        yield file, _columns({heading: values[first.window] for heading, values in columns.items()})
        photons = float(first.counts[first.window].sum())
        index.append([file, *map(first.setting.get, variables), photons, *map(mean_square, same)])
    yield "fits.csv", index


def _columns(columns: Mapping[str, FloatArray]) -> Rows:
    """Lay arrays side by side. A short one, such as an interrupted exposure, ends in blanks."""
    table = np.full((max(map(len, columns.values())), len(columns)), np.nan)
    for index, values in enumerate(columns.values()):
        table[: len(values), index] = values
    yield list(columns)
    yield from (row.tolist() for row in table)
