"""How one photon counter records any decay: the rate basis, on merged bins.

Convolved exponentials span only about 30 directions, so a decay is carried as its *coordinates*
along them, and bins appear only when a histogram is prepared.
"""

from collections.abc import Hashable, Sequence
from copy import copy
from dataclasses import replace

import numpy as np

from labloop.core.measurement import FloatArray
from labloop.tcspc.facts import PhotonCounter
from labloop.tcspc.laws.rates import kernels, rate_grid, spline_at, spline_coefficients, tabulate
from labloop.tcspc.likelihood.pulse import FWHM_PER_SD, Pulse, clean_pulse, without_noise

# A merged bin is this share of its distance from the pulse. It loses under 1 % of the information.
_GROWTH = 0.09
_RANK_TOLERANCE, _PICKS = 1e-7, 6
# Rates in the free multi-exponential: every fifth on the grid, a factor of 1.57 apart.
_FREE_STRIDE = 5
# Echoes that come sooner than this many IRF widths are part of the IRF's own tail.
_EARLIEST_AFTERPULSE_SDS = 10
# The spread of a broad echo's delays, and the step between sharp ones, in the delay's logarithm.
_AFTERPULSE_SD, _DELAY_STEP = 0.2, 0.025
_NO_BINS = slice(0, 0)


class Response:
    """A counter's basis.

    Attributes
    ----------
    table
        Exponentials -> coordinates.
    reach
        The largest size that each coordinate of one photon can have.
    edges
        Raw-bin indices of the merged bins' edges.
    unresolved
        Raw bins that are merged into one, since the pulse's shape is not known.
    free_rates_per_ns, free_coordinates
        The components of a free multi-exponential, each of one photon.
    """

    edges: np.ndarray
    pulse: Pulse

    def __init__(self, counter: PhotonCounter, unresolved: slice = _NO_BINS) -> None:
        self.unresolved = unresolved
        self._remeasured: dict[Hashable, Response] = {}
        self._take_pulse(counter)
        width_ns, span_ns = counter.bin_width_ns, self.n_bins * counter.bin_width_ns

        rates = rate_grid(max(0.1, self.pulse.sd_bins / 100) * width_ns, 10 * span_ns)
        curves = _convolved(self.pulse, rates * width_ns, counter)
        # Weighting as shot noise does keeps the faint tail as exact as the peak.
        # A few bins stand for each merged one, since they all vary with the rate alike.
        picks = np.unique(np.linspace(self.edges[:-1], self.edges[1:], _PICKS, False, dtype=int))
        picked = curves[:, picks]
        variances = np.abs(picked).mean(axis=0) + 1e-3 / self.n_bins
        weights = np.sqrt(np.diff(picks, append=self.n_bins) / variances)
        # The triangle has the same left vectors, and spares working out the long right ones.
        triangle = np.asarray(np.linalg.qr((picked * weights).T, mode="r"))
        left, sizes, _ = np.linalg.svd(triangle.T, full_matrices=False)
        rank = int((sizes > _RANK_TOLERANCE * sizes[0]).sum())
        coordinates = left[:, :rank] * sizes[:rank]
        self._rates_per_bin, self._to_basis = rates * width_ns, (left[:, :rank] / sizes[:rank]).T
        self._take_curves(curves)
        self.reach = np.abs(coordinates).max(axis=0)
        self.table = tabulate(rates, coordinates)

        resolved = (rates < 2 / (self.pulse.sd_bins * width_ns)) & (rates > 1 / span_ns)
        self.free_rates_per_ns = rates[resolved][::_FREE_STRIDE]
        self.free_coordinates = coordinates[resolved][::_FREE_STRIDE]
        # Coordinates -> photons emitted within each lag of an instant pulse.
        self._lags = np.append(0, np.geomspace(0.1, self.n_bins, 200))
        emitted = -np.expm1(-np.outer(self._lags, self.free_rates_per_ns * width_ns))
        self._emitted = emitted @ np.linalg.pinv(self.free_coordinates, rcond=1e-4).T

        if unresolved.stop:
            outside = (self.edges < unresolved.start) | (self.edges > unresolved.stop)
            ends = np.minimum([unresolved.start, unresolved.stop], self.n_bins)
            self.edges = np.union1d(self.edges[outside], ends)
        self.bin_sizes = np.ones(self.n_bins)
        if counter.flat_light is not None:
            flat = np.asarray(counter.flat_light[: self.n_bins], dtype=float)
            self.bin_sizes = flat / np.median(flat[flat > 0])

    def _take_pulse(self, counter: PhotonCounter) -> None:
        self.counter, pulse = counter, clean_pulse(counter)
        self.n_bins, self.edges = len(pulse.shape), _merged_edges(pulse)
        self.pulse = without_noise(pulse, self.edges)
        self._delays_bins, self._humps = _echo_delays(self.pulse)

    def _take_curves(self, curves: FloatArray) -> None:
        # One array is filled and summed in place, since fresh memory costs more than the sums.
        totals = np.zeros((self.n_bins + 1, len(self._to_basis) + 1))
        np.matmul(curves.T, self._to_basis.T, out=totals[1:, :-1])
        totals[1:, -1] = self.pulse.shape
        self._first_level, self._last_level = totals[[1, -1]]
        self._totals = np.cumsum(totals, axis=0, out=totals)
        self._cumulative = spline_coefficients(self._totals)

    def remeasured(self, key: Hashable, irf: Sequence[float]) -> "Response":
        """Return the response to another IRF. A decay has the same coordinates in both."""
        if key not in self._remeasured:
            other = copy(self)
            other._take_pulse(replace(self.counter, irf=np.array(irf, dtype=float)))
            other._take_curves(_convolved(other.pulse, self._rates_per_bin, other.counter))
            self._remeasured[key] = other
        return self._remeasured[key]

    @property
    def visible_ns(self) -> tuple[float, float]:
        """The lifetimes that can be told from scatter and from background."""
        width_ns = self.counter.bin_width_ns
        return FWHM_PER_SD * self.pulse.sd_bins * width_ns, self.n_bins * width_ns / 3

    def merge(self, values: FloatArray, edges: np.ndarray) -> FloatArray:
        """Sum raw bins between edges."""
        return np.add.reduceat(values[: edges[-1]], edges[:-1])

    def mean_bin_size(self, edges: np.ndarray) -> FloatArray:
        return self.merge(self.bin_sizes, edges) / np.diff(edges)

    def rows(self, edges: np.ndarray, shift_bins: float | FloatArray) -> FloatArray:
        """Return the basis and, as its last column, the IRF, delayed and summed between edges.

        The shape is (n_merged, n_coordinates + 1), after a leading axis for several shifts.
        """
        positions: FloatArray = edges - np.asarray(shift_bins)[..., None]
        return self._between(positions, self._cumulative, self._first_level, self._last_level)

    def curve(self, coordinates: FloatArray, shift_bins: float) -> FloatArray:
        """Return a decay and its scattered photons, as in `rows`, on every raw bin."""
        parts = self._cumulative, self._first_level, self._last_level
        positions = np.arange(self.n_bins + 1, dtype=float) - shift_bins
        return self._between(positions, *(each @ coordinates[:, None] for each in parts))[:, 0]

    def _between(
        self, positions: FloatArray, cumulative: FloatArray, first: FloatArray, last: FloatArray
    ) -> FloatArray:
        totals = spline_at(cumulative, positions)
        # Beyond the axis the curves carry on at the level of their outermost bins.
        if (early := positions < 0).any():
            totals[early] += positions[early, None] * first
        if (late := positions > self.n_bins).any():
            totals[late] += (positions[late, None] - self.n_bins) * last
        return totals[..., 1:, :] - totals[..., :-1, :]

    def impulse_responses(
        self, coordinates: FloatArray, edges: np.ndarray, shift_bins: float
    ) -> FloatArray:
        """Return the decay that a unit of light in each merged bin of the IRF would excite."""
        emitted = self._emitted @ coordinates
        centres = (self.edges[1:] + self.edges[:-1]) / 2 + shift_bins
        return np.diff(np.interp(edges[:, None] - centres, self._lags, emitted), axis=0)

    def echoes(self, coordinates: FloatArray, edges: np.ndarray, shift_bins: float) -> FloatArray:
        """Return copies of a decay, as columns, at delays that are even in their logarithm.

        Late echoes spill into the next period.
        """
        period_ns = self.counter.period_ns or 1e3 * self.n_bins * self.counter.bin_width_ns
        period_bins = period_ns / self.counter.bin_width_ns
        times = edges[:, None] - shift_bins - self._delays_bins
        pulses = np.floor(times / period_bins)
        phases, total = times - pulses * period_bins, self._totals @ coordinates
        return np.diff(pulses * total[-1] + np.interp(phases, np.arange(len(total)), total), axis=0)

    def afterpulses(
        self, coordinates: FloatArray, edges: np.ndarray, shift_bins: float
    ) -> FloatArray:
        """Return broad echoes, as columns, with a unit variance in each factor of e in delay."""
        return self.echoes(coordinates, edges, shift_bins) @ self._humps


def _echo_delays(pulse: Pulse) -> tuple[FloatArray, FloatArray]:
    """Return delays in bins, and broad humps over them as columns."""
    earliest_bins = _EARLIEST_AFTERPULSE_SDS * pulse.sd_bins
    logs = np.arange(np.log(earliest_bins), np.log(len(pulse.shape)), _DELAY_STEP)
    centres = logs[:: round(_AFTERPULSE_SD / _DELAY_STEP)]
    humps = np.exp(-0.5 * ((logs[:, None] - centres) / _AFTERPULSE_SD) ** 2)
    return np.exp(logs), np.sqrt(_AFTERPULSE_SD) * humps / humps.sum(axis=0)


def _merged_edges(pulse: Pulse) -> np.ndarray:
    n_bins = len(pulse.shape)
    finest, widest = max(0.6 * pulse.sd_bins, 1.0), max(n_bins / 36, 1.0)
    edges = [float(pulse.peak)]
    while edges[0] > 0:
        early = pulse.onset - edges[0]
        edges.insert(0, edges[0] - min(max(finest, early), 2 * widest))
    while edges[-1] < n_bins:
        edges.append(edges[-1] + min(max(finest, _GROWTH * (edges[-1] - pulse.peak)), widest))
    return np.unique(np.clip(np.round(edges), 0, n_bins)).astype(np.intp)


def _convolved(pulse: Pulse, rates_per_bin: FloatArray, counter: PhotonCounter) -> FloatArray:
    irf = pulse.shape
    if pulse.sd_bins > 1:
        # Spreading the IRF evenly within bins, then binning again, adds a sixth of a bin² of
        # variance. This takes it back out, where the IRF is wide enough to allow that.
        irf = np.convolve(irf, [-1 / 12, 7 / 6, -1 / 12], mode="same")
    period_bins = counter.period_ns / counter.bin_width_ns if counter.period_ns else None
    return excited_decays(irf, rates_per_bin, period_bins)


def excited_decays(
    irf: FloatArray, rates_per_bin: FloatArray, period_bins: float | None
) -> FloatArray:
    """Return the decay at each rate, as a row integrated over bins, earlier pulses included."""
    period = max(period_bins or np.inf, len(irf))
    return (
        kernels().convolve(np.ascontiguousarray(irf, dtype=float), rates_per_bin, float(period)).T
    )
