"""A histogram as a linear model: counts = basis · decay + offset + columns · N(0, 1) + shot noise.

Each instrument term is a column, scaled by its prior sd, so it integrates out in closed form. A
term is the histogram's *own*, or *shared* with others. Sharing matters: errors that were taken as
independent would average away over a night, and the evidence would never level off.
"""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from labloop.core.measurement import FloatArray
from labloop.tcspc.likelihood.anchor import (
    USUAL_SCATTER,
    background_sd,
    shape_changes,
    shift_prior_bins,
)
from labloop.tcspc.likelihood.histogram import Histogram
from labloop.tcspc.likelihood.terms import Term, Terms

# Where a file does not give the count rate, it is taken to lie around the customary limit.
_USUAL_PER_PULSE = 0.01
_IRF_TAIL_SD = 0.3
_UNSHARED_AFTERPULSES = 0.02
# A detector's slow tail depends on colour. It is this share of the light, at these IRF widths.
_MISSED_TAIL_SD, _MISSED_TAIL_SDS = 0.005, np.array([3, 10, 30])
# Random fields: two correlation lengths in merged bins, and the first one's share of the variance.
# Twelve bins are a factor of about 3 in time, the scale of an impurity; ripple takes a bin or two.
_SMOOTH, _ROUGH, _AFTERPULSES = ((12, 4), 0.95), ((0.1, 2), 0.5), ((12, 3), 0.8)
# Afterpulses, impurities and earlier pulses all weigh more where the decay is faint, so smooth
# relative errors grow as this power of the fall from the peak.
_TAIL_GROWTH = 0.25
_FAINT_PHOTONS = 1e4


@dataclass(frozen=True, eq=False)
class LinearModel:
    """The parts of one histogram's model, each with one row a merged bin."""

    histogram: Histogram
    basis: FloatArray
    signal: FloatArray  # the anchor's decay, whose scale is free
    offset: FloatArray
    own: FloatArray
    n_coloured: int  # the first own columns, which belong to its wavelengths and not to its counts
    shared: dict[Hashable, FloatArray]
    smooth: FloatArray  # the discrepancy's columns at a size of 1
    rough: FloatArray
    slope: FloatArray  # the change per bin of delay
    delay: Term  # its prior, in bins from the anchor
    stray: FloatArray | float = 0.0  # the part of the signal that blanks show to be the buffer's

    def sharing(self, key: Hashable) -> "LinearModel":
        """Return the model with the terms of its wavelengths shared under this key."""
        coloured, own = np.hsplit(self.own, [self.n_coloured])
        return replace(self, own=own, n_coloured=0, shared={**self.shared, key: coloured})

    def noise_gain(self, precision: FloatArray) -> FloatArray:
        """Return the log likelihood that a unit of discrepancy in each bin gains from noise.

        The columns scale with the anchor, which follows the noise. The gain is small, but it has
        the same sign in every histogram, and would add up to a bias. Noise that the scale and the
        own terms take up gains nothing, so `precision` is the counts' with those integrated out.
        """
        followed = np.vecdot(self.histogram.anchor.covariance, precision)
        return (1 - _TAIL_GROWTH) * followed / self.histogram.variance

    def covariance(self) -> FloatArray:
        """Return the covariance of the counts under the own terms and shot noise."""
        return np.diag(self.histogram.variance) + self.own @ self.own.T

    @property
    def share_of_signal(self) -> FloatArray:
        """Weights that read any light as a share of the signal, blind to the background.

        They are those of a faint histogram, since a bright one would read it from fine details.
        """
        blur = self.histogram.variance * self.histogram.counts.sum() / _FAINT_PHOTONS
        weights = np.linalg.solve(self.covariance() + np.diag(blur), self.signal)
        return weights / max(weights @ self.signal, 1e-300)

    def marginal_covariance(self) -> FloatArray:
        """Return the covariance with the shared terms too, but not the discrepancy."""
        return sum((block @ block.T for block in self.shared.values()), self.covariance())


@cache
def _field(n_merged: int, lengths: tuple[float, float], first_share: float) -> FloatArray:
    """Return the leading modes of a unit random field over merged bins, so over log time."""
    gaps = np.subtract.outer(np.arange(n_merged), np.arange(n_merged))
    first, second = (np.exp(-0.5 * (gaps / length) ** 2) for length in lengths)
    sizes, modes = np.linalg.eigh(first_share * first + (1 - first_share) * second)
    keep = sizes > 2e-3 * sizes[-1]
    return modes[:, keep] * np.sqrt(sizes[keep])


def linearise(
    histogram: Histogram,
    terms: Terms,
    held_shift_bins: float | None = None,
) -> LinearModel:
    """Linearise every instrument term around the histogram's anchor, or hold the shift."""
    if held_shift_bins is not None:
        histogram = replace(histogram, anchor=replace(histogram.anchor, shift_bins=held_shift_bins))
    response, edges, shift_bins = histogram.response, histogram.edges, histogram.anchor.shift_bins
    sizes, widths, rows = response.mean_bin_size(edges), np.diff(edges), histogram.rows
    signal = rows[:, :-1] @ histogram.anchor.coordinates[:-1]
    expected, total = histogram.anchor.expected, histogram.counts.sum()
    changes = sizes[:, None] * shape_changes(
        response, edges, shift_bins, histogram.anchor.coordinates
    )
    own, coloured, shared, offset = [], [], [], np.zeros(len(widths))

    def add(column: FloatArray, term: Term, shared_part: float = 0.0) -> None:
        nonlocal offset
        offset = offset + term.mean * column
        if shared_part:
            coloured.append(np.sqrt(1 - shared_part) * term.sd * column)
            shared.append(np.sqrt(shared_part) * term.sd * column)
        else:
            own.append(term.sd * column)

    flat = sizes * widths
    if terms.background is None:
        add(flat, Term(0.0, background_sd(histogram.counts, edges)))
    else:
        add(flat * total / response.n_bins, terms.background)
    mean, sd = shift_prior_bins(response, terms)
    delay = Term(mean - shift_bins, sd) if held_shift_bins is None else Term()
    add(changes[:, 0], delay, shared_part=0.5)
    add(changes[:, 1], terms.irf_width, shared_part=0.5)
    for change in changes[:, 2:].T:
        add(change, Term(0.0, terms.irf_width.sd), shared_part=0.5)
    add(rows[:, -1] * signal.sum(), terms.scatter or USUAL_SCATTER, shared_part=0.5)
    if terms.scatter is None:
        unusual = max(histogram.anchor.coordinates[-1] - USUAL_SCATTER.sd * signal.sum(), 0)
        coloured.append(2 * unusual * rows[:, -1])

    piled = _piled_up(histogram)
    if histogram.per_pulse is None:
        unsure = Term(terms.pile_up.mean, 2 * terms.pile_up.sd)
        add(_USUAL_PER_PULSE * piled, unsure, shared_part=0.5)
    else:
        add(histogram.per_pulse * piled, terms.pile_up, shared_part=0.96)

    index = np.searchsorted(response.edges, edges[:-1], side="right") - 1
    width_error = terms.nonlinearity / np.sqrt(widths)
    if terms.nonlinearity and response.counter.flat_light is not None:
        width_error = response.merge(response.counter.flat_light, edges) ** -0.5
    n_merged = len(response.edges) - 1
    per_bin = (expected * width_error)[:, None] * np.eye(n_merged)[index]

    blocks = {"instrument": np.column_stack(shared), "bins": per_bin}
    decay = histogram.anchor.coordinates
    blocks["afterpulses"] = terms.afterpulses * response.afterpulses(decay, edges, shift_bins)
    # These follow each anchor's noise a little, and must not be measured by their differences.
    coloured.extend(_UNSHARED_AFTERPULSES * blocks["afterpulses"].T if terms.afterpulses else ())
    if terms.irf_errors:
        blocks["irf"] = _irf_errors(histogram, index)
        if response.pulse.measured:
            # Where the IRF's noise lies within a merged bin is not modelled, so part is not shared.
            own.extend(np.diag(0.2 * np.linalg.norm(blocks["irf"][:, -n_merged:], axis=1)))
    if terms.irf_errors and response.counter.period_ns is None:
        own.append(_earlier_pulses(histogram))
    # The anchor cannot part a faint tail from the background, so the errors scale with both.
    level = np.abs(expected) + 1e-300
    with np.errstate(over="ignore"):  # What overflows is capped.
        faintness = np.minimum((level / widths).max() * widths / level, 1e4)
    smooth = (level * faintness**_TAIL_GROWTH)[:, None] * _field(n_merged, *_SMOOTH)[index]
    return LinearModel(
        histogram,
        rows[:, :-1],
        signal,
        offset,
        np.column_stack([*coloured, *own]),
        len(coloured),
        {(name, response): block for name, block in blocks.items() if block.any()},
        smooth,
        expected[:, None] * _field(n_merged, *_ROUGH)[index],
        changes[:, 0],
        delay,
    )


def _piled_up(histogram: Histogram) -> FloatArray:
    """Return the change of shape at one detection a pulse. Each blinds the counter for a time."""
    counter, edges, expected = (
        histogram.response.counter,
        histogram.edges,
        histogram.anchor.expected,
    )
    blinding = (np.cumsum(expected) - expected / 2) / expected.sum()
    if counter.dead_time_ns and counter.period_ns:
        recovered = (edges[1:] + edges[:-1]) / 2 - counter.dead_time_ns / counter.bin_width_ns
        pulses, phase = np.divmod(recovered, counter.period_ns / counter.bin_width_ns)
        arrived = np.append(0, np.cumsum(expected)) / expected.sum()
        blinding -= pulses + np.interp(phase, edges, arrived)
    return expected * (expected @ blinding / expected.sum() - blinding)


def _irf_errors(histogram: Histogram, index: np.ndarray) -> FloatArray:
    """Return the effects of a missed tail and, if the IRF is measured, of its own errors."""
    response, pulse = histogram.response, histogram.response.pulse
    edges = response.edges
    effects = response.impulse_responses(
        histogram.anchor.coordinates[:-1], histogram.edges, histogram.anchor.shift_bins
    )
    effects[np.arange(len(index)), index] += histogram.anchor.coordinates[-1]
    after = np.maximum(edges - pulse.peak, 0)[:, None] / (pulse.sd_bins * _MISSED_TAIL_SDS)
    missed = _MISSED_TAIL_SD * effects @ -np.diff(np.exp(-after), axis=0)
    if not pulse.measured:
        return missed
    # Afterpulses make the tail, and they differ between scattered light and fluorescence.
    tail = response.merge(pulse.shape, edges) * (edges[:-1] > pulse.peak + 10 * pulse.sd_bins)
    return np.column_stack(
        [
            missed,
            effects @ (pulse.floor_error * np.diff(edges)),
            effects @ (_IRF_TAIL_SD * tail[:, None] * _field(len(tail), *_AFTERPULSES)),
            effects * np.sqrt(response.merge(pulse.variance, edges)),
        ]
    )


def _earlier_pulses(histogram: Histogram) -> FloatArray:
    """Return the tail of one earlier pulse at the shortest period that the window allows."""
    response, edges = histogram.response, histogram.edges
    span = edges[-1] - edges[0]
    # The counts above background in the last bins bound what an earlier pulse leaves at the start.
    last = edges[:-1] >= min(edges[-1] - span // 8, edges[-2])
    level = histogram.anchor.expected[last].sum() / np.diff(edges)[last].sum()
    late = (edges[:-1] > (response.pulse.peak + edges[-1]) / 2 - span // 8) & ~last
    before = histogram.anchor.expected[late].sum() / max(np.diff(edges)[late].sum(), 1)
    floor = min(histogram.anchor.background, level)
    rate = np.log(max((before - floor) / max(level - floor, 1e-9), 1.5)) / (span / 4)
    return (level - floor) * -np.diff(np.exp(-rate * (edges - edges[0]))) / rate
