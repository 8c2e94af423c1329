"""The free multi-exponential fit that anchors a histogram's likelihood.

It follows the data closely, whichever hypothesis is true. The Poisson likelihood is expanded to
second order around it, and the instrument's terms are linearised there. Both are then the same for
every particle of every hypothesis.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.linalg import block_diag

from labloop.core.measurement import FloatArray
from labloop.tcspc.likelihood.response import Response
from labloop.tcspc.likelihood.terms import Term, Terms

# Below a few counts a normal likelihood would be overconfident, so variances level off here.
_MIN_VARIANCE = 3.0
_SHIFT_REACH_SDS = 3
# Offsets from the best coarse shift, in steps. A false twin always lies before the true shift.
_FINE_STEPS = np.linspace(-1, 2, 19)
# While the shift is chosen, scatter this far below zero, as a share of the counts, is one sd.
_NEGATIVE_SCATTER_SD = 0.002
# Ordinary scatter, as a share of the signal. A histogram that shows more is allowed more.
USUAL_SCATTER = Term(0.01, 0.03)

# Central differences of order 1 to 6 on seven taps, scaled to their size for a unit change in the
# IRF's relative variance.
_TAPS = np.array(
    [
        np.array([-1, 9, -45, 0, 45, -9, 1]) / 60,
        np.array([0, 0, 1, -2, 1, 0, 0]) * 1.0,
        np.array([0, -1, 2, 0, -2, 1, 0]) * 0.15,
        np.array([0, 1, -4, 6, -4, 1, 0]) * 0.2,
        np.array([-1, 4, -5, 0, 5, -4, 1]) * 0.03,
        np.array([1, -6, 15, -20, 15, -6, 1]) * 0.03,
    ]
)


@dataclass(frozen=True, eq=False)
class Anchor:
    """A free fit.

    Attributes
    ----------
    coordinates
        The decay, scaled to the counts, followed by its scattered photons.
    background
        Flat counts per raw bin.
    covariance
        Of `expected` (rows) with the counts (columns), whose noise it partly follows.
    """

    coordinates: FloatArray
    shift_bins: float
    background: float
    expected: FloatArray
    covariance: FloatArray

    def scaled(self, factor: float) -> Self:
        return replace(
            self,
            coordinates=factor * self.coordinates,
            background=factor * self.background,
            expected=factor * self.expected,
        )


def shot_variance(expected: FloatArray) -> FloatArray:
    return np.hypot(np.maximum(expected, 0), _MIN_VARIANCE)


def background_sd(counts: FloatArray, edges: np.ndarray) -> float:
    """Return a prior sd for the counts a raw bin: a few times what the faintest stretch allows."""
    return 3 * float(((counts + 3 * np.sqrt(counts) + 5) / np.diff(edges)).min())


def shift_prior_bins(response: Response, terms: Terms) -> tuple[float, float]:
    """Return the mean and sd of the shift."""
    width_ns = response.counter.bin_width_ns
    if terms.shift_ns is None:
        return 0.0, max(0.1 / width_ns, response.pulse.sd_bins / 4, 1.0)
    return terms.shift_ns.mean / width_ns, terms.shift_ns.sd / width_ns


def _shift_step_bins(response: Response) -> float:
    """Return a delay over which a decay changes almost linearly."""
    return 0.7 * max(response.pulse.sd_bins, 1.0)


def shape_changes(
    response: Response, edges: np.ndarray, shift_bins: float, coordinates: FloatArray
) -> FloatArray:
    """Return, as columns, the change per bin of delay, then five changes of the IRF's shape."""
    changes = _TAPS @ (_rows_around(response, edges, np.array(shift_bins)) @ coordinates)
    changes[0] /= _shift_step_bins(response)
    return changes.T


def _rows_around(response: Response, edges: np.ndarray, shifts_bins: FloatArray) -> FloatArray:
    """Return the response's rows at each tap around each shift; the middle tap is the shift."""
    taps = _shift_step_bins(response) * np.arange(-3, 4)
    return response.rows(edges, shifts_bins[..., None] + taps)


def free_components(response: Response, counts: FloatArray, edges: np.ndarray) -> FloatArray:
    """Return the free multi-exponential's coordinates, each scaled by its prior sd in photons.

    Amplitudes are of order one, and less near the IRF's width, where they would imitate a shift.
    """
    density = counts / np.diff(edges)
    signal = max(counts.sum() - density.min() * (edges[-1] - edges[0]), np.sqrt(counts.sum()))
    lifetime_ns = signal / density.max() * response.counter.bin_width_ns
    lifetimes_ns = 1 / response.free_rates_per_ns
    resolved_ns = 8 * response.pulse.sd_bins * response.counter.bin_width_ns
    shares = np.minimum(1.0, lifetimes_ns / lifetime_ns)
    shares *= np.minimum(1.0, lifetimes_ns / min(resolved_ns, lifetime_ns))
    return 0.5 * signal * shares[:, None] * response.free_coordinates


def fit_anchor(counts: FloatArray, edges: np.ndarray, response: Response, terms: Terms) -> Anchor:
    """Scan the shift coarsely, then finely, and fit the decay there.

    Scattered light has a twin: an earlier decay with as much light taken away. Their minima are
    narrower than a coarse step, and only the sign of the scatter tells them apart. An anchor that
    is too early makes the scatter pass for a short lifetime.
    """
    fit = _FreeFit(counts, edges, response, terms)
    mean, sd = shift_prior_bins(response, terms)
    step = _shift_step_bins(response)
    # A generous error while searching keeps a misshapen IRF from dragging the shift about.
    generous = shot_variance(counts) + (0.02 * counts) ** 2

    def best_of(shifts: FloatArray) -> float:
        design, sizes = fit.at(shifts, generous)
        misses = counts - _expected(design, sizes)
        lacking = np.minimum(fit.coordinates(sizes)[:, -1], 0) / counts.sum()
        squares = misses**2 @ (1 / generous) + np.vecdot(sizes, sizes)
        squares += (lacking / _NEGATIVE_SCATTER_SD) ** 2 + ((shifts - mean) / (sd or 1)) ** 2
        return float(shifts[squares.argmin()])

    n_steps = int(min(_SHIFT_REACH_SDS * sd / step, 12))
    shift = best_of(mean + np.arange(-n_steps, n_steps + 1) * max(step, _SHIFT_REACH_SDS * sd / 13))
    shift = best_of(shift + np.unique(min(step, sd) * _FINE_STEPS))
    expected = _expected(*fit.at(np.array([shift]), generous, terms.afterpulses))[0]
    return fit.anchor(shift, shot_variance(expected) + (0.002 * expected) ** 2, terms.afterpulses)


class _FreeFit:
    """Ridge regression on components, scatter, background and the IRF's shape."""

    def __init__(
        self, counts: FloatArray, edges: np.ndarray, response: Response, terms: Terms
    ) -> None:
        self._counts, self._edges, self._response = counts, edges, response
        self._sizes = response.mean_bin_size(edges)[:, None]
        scatter_sd = (max(terms.scatter.sd, 1e-3) if terms.scatter else 1.0) * counts.sum()
        self._lights = block_diag(free_components(response, counts, edges), scatter_sd)
        self._background_sd = background_sd(counts, edges)
        self._shape_sd = terms.irf_width.sd

    def coordinates(self, sizes: FloatArray) -> FloatArray:
        return sizes[..., : len(self._lights)] @ self._lights

    def at(
        self, shifts_bins: FloatArray, variance: FloatArray, afterpulses: float = 0.0
    ) -> tuple[FloatArray, FloatArray]:
        """Return the columns (n_shifts, n_bins, k) at each shift, and their best sizes."""
        response, edges = self._response, self._edges
        rows = _rows_around(response, edges, shifts_bins)
        flat = np.tile(self._background_sd * np.diff(edges), (len(shifts_bins), 1))
        design = self._sizes * np.dstack([rows[:, 3] @ self._lights.T, flat])
        decays = self.coordinates(self._best_sizes(design, variance))
        delayed = (rows @ decays[:, None, :, None])[..., 0]
        shapes = self._shape_sd * (_TAPS[1:] @ delayed).mT
        if afterpulses:
            pairs = zip(decays, shifts_bins, strict=True)
            echoes = np.array([response.afterpulses(decay, edges, shift) for decay, shift in pairs])
            shapes = np.dstack([shapes, afterpulses * echoes])
        design = np.dstack([design, self._sizes * shapes])
        return design, self._best_sizes(design, variance)

    def anchor(self, shift_bins: float, variance: FloatArray, afterpulses: float) -> Anchor:
        (design,), (sizes,) = self.at(np.array([shift_bins]), variance, afterpulses)
        estimator = np.linalg.solve(*_normal_equations(design, variance))
        return Anchor(
            coordinates=self.coordinates(sizes),
            shift_bins=shift_bins,
            background=float(self._background_sd * sizes[len(self._lights)]),
            expected=design @ sizes,
            covariance=design @ estimator * shot_variance(design @ sizes),
        )

    def _best_sizes(self, design: FloatArray, variance: FloatArray) -> FloatArray:
        normal, weighted = _normal_equations(design, variance)
        return np.linalg.solve(normal, weighted @ self._counts[:, None])[..., 0].astype(float)


def _expected(design: FloatArray, sizes: FloatArray) -> FloatArray:
    return np.einsum("sbk,sk->sb", design, sizes)


def _normal_equations(design: FloatArray, variance: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the precision of sizes of prior N(0, 1), and what turns counts into their pull."""
    weighted = design.mT / variance
    return weighted @ design + np.eye(design.shape[-1]), weighted
