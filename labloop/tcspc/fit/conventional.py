"""The conventional fit: Poisson maximum likelihood with background, shift and scatter alone.

Scale, scatter and background are linear, and are solved for at every point. The shift is fitted
exactly. Linearised, it would stretch until it imitated a lifetime that the model lacks.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import kl_div

from labloop.core.errors import InputError
from labloop.core.measurement import FloatArray
from labloop.tcspc.fit.least_squares import Minimum, Misfit, Part, covariance_root
from labloop.tcspc.fit.linking import Linked
from labloop.tcspc.fit.options import BACKGROUND, SCATTER, SHIFT
from labloop.tcspc.likelihood.fitted import FittedDecay
from labloop.tcspc.likelihood.hypothesis import Population
from labloop.tcspc.likelihood.noise import MAIN

# The starts' shifts, in widths of the pulse. Shift and scatter make separate minima.
_START_SHIFTS = np.array([0, 0.7, -0.7])
_SHIFT_SD_WIDTHS = 10.0
# Prior draws that share their linked values, among which each decay picks its own.
_OWN_DRAWS = 8
_DRAWS_A_PARAMETER, _MOST_STARTS = 20, 10
_SMALL_STEP = 1e-3


class _Histogram:
    """One record's merged counts, as a function of the model's parameters and the shift."""

    def __init__(self, linked: Linked, k: int, held: Mapping[str, float]) -> None:
        self.linked, self.k, self.record = linked, k, linked.records[k]
        record, response = self.record, self.record.response
        # A pulse too narrow for its bins is fitted as their sum.
        self.used = record.fitted_bins[record.edges[:-1]] | record.shows_pulse
        self.counts = response.merge(record.counts, record.edges)[self.used]
        self.sizes = response.mean_bin_size(record.edges)[self.used]
        self.flat = self.sizes * np.diff(record.edges)[self.used]
        self.held = {**held, **({} if record.shows_pulse else {SCATTER: 0.0})}
        self.shift_bins: float | None = None if record.shows_pulse else 0.0
        if SHIFT in held and record.irf_origin != "fitted":
            self.shift_bins = (held[SHIFT] - record.moved_ns) / record.saved.bin_width_ns
        self.is_free = np.array([True, SCATTER not in self.held, BACKGROUND not in self.held])
        self.is_tied = linked.is_polarised and record.source.role == MAIN
        self.error = self.counts.sum() ** -0.5

    def shifts(self, points: FloatArray) -> FloatArray:
        return points[:, -1] if self.shift_bins is None else np.full(len(points), self.shift_bins)

    def solve(self, decays: FloatArray, shifts: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the amplitudes (n, 3) of decay, scatter and background, and the fitted counts."""
        from labloop.tcspc.fit.linear_terms import best_sizes

        # Points come in runs of one shift, since only one of a Jacobian's nudges changes it.
        is_new = np.append(True, shifts[1:] != shifts[:-1])
        rows = self.record.response.rows(self.record.edges, shifts[is_new])
        rows = rows if len(rows) == 1 else rows[np.cumsum(is_new) - 1]
        design = np.empty((len(shifts), 3, len(self.counts)))
        design[:, 0] = (rows[..., :-1] @ decays[..., None])[:, self.used, 0] * self.sizes
        design[:, 1], design[:, 2] = rows[:, self.used, -1] * self.sizes, self.flat
        share, background = self.held.get(SCATTER, 0.0), self.held.get(BACKGROUND, 0.0)
        odds = share / (1 - share) * design[:, 0].sum(axis=1)
        design[:, 0] += odds[:, None] * design[:, 1]
        sizes, expected = best_sizes(design, self.counts, background * self.flat, self.is_free)
        sizes[:, 1] += odds * sizes[:, 0]
        sizes[:, 2] += background
        return sizes, expected

    def residuals(self, points: FloatArray) -> FloatArray:
        particles, linked = points[:, :-1], self.linked
        population = Population(linked.hypothesis, particles)
        decays = population.coordinates(linked.data[self.k].setting)
        sizes, expected = self.solve(decays, self.shifts(points))
        parts = [self.deviances(expected), linked.walls(population, self.k, particles)]
        if self.is_tied:
            parts.append(linked.brightness(population, self.k, sizes[:, 0])[:, None] / self.error)
        return np.hstack(parts)

    def deviances(self, expected: FloatArray) -> FloatArray:
        return np.copysign(
            np.sqrt(2 * np.abs(kl_div(self.counts, expected))), self.counts - expected
        )

    def part(self) -> Part:
        columns = np.append(self.linked.columns[self.k], self.linked.n_columns + self.k)
        if not self.is_tied:
            return Part(columns, self.residuals, self.k)
        n_rows = self.residuals(np.append(self.linked.prior_draws[0], 0)[None]).shape[1]
        return Part(columns, self.residuals, None, self.linked.brightness_term(n_rows, self.error))


@dataclass(frozen=True, eq=False)
class RecordFit:
    """A model's conventional fit to one record.

    Attributes
    ----------
    values
        Each parameter's best value, and its sd from the photon noise alone.
    photons, scatter, background
        The fluorescence in a whole period; the scattered fraction of all light; counts per bin.
    residuals, starts, n_free
        Deviance residuals in merged bins, the first raw bin of each, and the number of parameters.
    """

    values: dict[str, tuple[float, float]]
    shift_ns: float
    photons: float
    scatter: float
    background: float
    curve: FittedDecay
    residuals: FloatArray
    starts: np.ndarray
    n_free: int

    @cached_property
    def reduced_chi_squared(self) -> float:
        return self.curve.reduced_chi_squared(self.n_free)


@dataclass(frozen=True, eq=False)
class ConventionalFit:
    """A model's best point, without the shifts, and its evidence by Laplace's method."""

    linked: Linked
    point: FloatArray
    cost: float
    log_evidence: float
    is_reached: bool
    records: list[RecordFit]


@np.errstate(all="ignore")
def fit_conventionally(linked: Linked, held: Mapping[str, float]) -> ConventionalFit:
    histograms = [_Histogram(linked, k, held) for k in range(len(linked.records))]
    widths = np.array([max(record.response.pulse.sd_bins, 1.0) for record in linked.records])
    centre, spread = linked.normal_prior
    centre, spread = np.append(centre, 0 * widths), np.append(spread, _SHIFT_SD_WIDTHS * widths)
    misfit = Misfit([each.part() for each in histograms], centre, spread)

    def descend(starts: FloatArray) -> Minimum | None:
        shifts = np.outer(np.resize(_START_SHIFTS, len(starts)), widths)
        return misfit.minimum(np.hstack([starts, shifts]))

    if (best := descend(_starts(linked, histograms))) is None:
        raise InputError(
            f"{linked.hypothesis.name} gives no finite decay; check its priors and fixed values"
        )
    # Two components that have merged may be needed apart, somewhere that no start led to.
    if linked.has_merged(best.point) and (other := descend(linked.spread_out(_MOST_STARTS))):
        best = min(best, other, key=lambda each: each.cost)
    # The shifts are then fixed. To first order a shift cannot be told from scatter and the
    # amplitudes, so leaving it free would make the errors many times too large.
    d = linked.n_columns
    root = covariance_root(best.precision[:d, :d], spread[:d])
    saturated = sum(_saturated_log_likelihood(each.counts) for each in histograms)
    occam = np.linalg.slogdet(root / spread[:d, None])[1]
    fits = [_record_fit(each, best, root) for each in histograms]
    log_evidence = saturated - best.cost / 2 + occam
    return ConventionalFit(linked, best.point[:d], best.cost, log_evidence, best.is_reached, fits)


def _saturated_log_likelihood(counts: FloatArray) -> float:
    return float(-0.5 * np.log(2 * np.pi * counts + 1).sum())


def _starts(linked: Linked, histograms: list[_Histogram]) -> FloatArray:
    """Return the best of many prior draws, and more of them for a model with more parameters."""
    n_own = _OWN_DRAWS if linked.is_own.any() else 1
    draws = linked.prior_draws[: _DRAWS_A_PARAMETER * n_own * max(len(linked.is_own), 1)]
    draws = np.where(linked.is_own, draws, draws[::n_own].repeat(n_own, axis=0))
    points, costs = np.empty((len(draws) // n_own, linked.n_columns)), 0.0
    # Controls come last, and must not replace the first decay's own values.
    for each in reversed(histograms):
        residuals = each.residuals(np.pad(draws, ((0, 0), (0, 1))))[
            :, : -1 if each.is_tied else None
        ]
        squares = np.nan_to_num((residuals**2).sum(axis=1), nan=np.inf).reshape(-1, n_own)
        chosen = n_own * np.arange(len(squares)) + squares.argmin(axis=1)
        points[:, linked.columns[each.k]] = draws[chosen]
        costs = costs + squares.min(axis=1)
    return points[np.argsort(costs)[: np.clip(draws.shape[1], len(_START_SHIFTS), _MOST_STARTS)]]


def _record_fit(histogram: _Histogram, best: Minimum, root: FloatArray) -> RecordFit:
    linked, k, record = histogram.linked, histogram.k, histogram.record
    response, columns = record.response, linked.columns[k]
    particle, shift = (
        best.point[columns],
        histogram.shifts(best.point[None, [linked.n_columns + k]]),
    )
    # Errors follow from small steps along the axes of this record's own covariance.
    axes = np.linalg.qr(root[columns].T).R
    named = linked.parameters(k, np.vstack([particle, particle + _SMALL_STEP * axes]))
    values = {
        name: (float(each[0]), float(np.linalg.norm(each[1:] - each[0]) / _SMALL_STEP))
        for name, each in named.items()
    }
    decay = Population(linked.hypothesis, particle[None]).coordinates(linked.data[k].setting)
    sizes, merged = histogram.solve(decay, shift)
    photons, scattered, background = sizes[0]
    light = response.curve(np.append(photons * decay[0], scattered), float(shift[0]))
    expected = np.maximum(response.bin_sizes * (light + background), 1e-3)
    expected[~record.fitted_bins] = np.nan
    margin = 1.96 * np.sqrt(expected)
    curve = FittedDecay(
        linked.data[k].setting,
        record.time_ns,
        record.counts,
        response.counter.irf,
        slice(int(record.edges[0]), int(record.edges[-1])),
        expected,
        np.maximum(expected - margin, 0),
        expected + margin,
    )
    n_own = len(columns) if len(linked.records) == 1 else int(linked.is_own.sum())
    return RecordFit(
        values,
        record.moved_ns + float(shift[0]) * record.saved.bin_width_ns,
        float(photons),
        float(scattered / light[curve.window].sum()),
        float(background),
        curve,
        histogram.deviances(merged)[0],
        record.edges[:-1][histogram.used],
        n_own + int(histogram.is_free.sum()) + (histogram.shift_bins is None),
    )
