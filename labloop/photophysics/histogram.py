"""Histograms at one setting, pooled and merged, with the free fit that anchors their likelihood.

The anchor is a free multi-exponential that follows the data closely, whichever hypothesis is true.
The Poisson likelihood is expanded to second order around it, and the instrument's terms are
linearised there. Both are then the same for every particle of every hypothesis.
"""

from dataclasses import dataclass

import numpy as np

from labloop.models.measurement import Dataset, FloatArray, Setting
from labloop.photophysics.pulse import live_channels
from labloop.photophysics.response import Response
from labloop.photophysics.terms import Terms

# Below a few counts a normal likelihood would be overconfident, so variances level off here.
_MIN_VARIANCE = 3.0
MIN_MERGED_BINS = 12
_SHIFT_REACH_SDS = 3
_REFINEMENTS = 5


@dataclass(frozen=True, eq=False)
class Histogram:
    """Counts between `edges`, and their anchor.

    Attributes
    ----------
    coordinates
        The anchor's decay, scaled to the counts, followed by its scattered photons.
    background
        The anchor's flat counts per raw bin.
    per_pulse
        Detections per laser pulse, where the exposure and the period are known.
    exposure_s
        Live time, multiplied by the attenuator's transmission.
    """

    setting: Setting
    response: Response
    edges: np.ndarray
    counts: FloatArray
    coordinates: FloatArray
    shift_bins: float
    background: float
    expected: FloatArray
    per_pulse: float | None
    live_s: float | None
    exposure_s: float | None

    @property
    def variance(self) -> FloatArray:
        return shot_variance(self.expected)


def shot_variance(expected: FloatArray) -> FloatArray:
    return np.hypot(np.maximum(expected, 0), _MIN_VARIANCE)


def background_sd(counts: FloatArray, edges: np.ndarray) -> float:
    """Return a prior sd for the counts a raw bin: a few times what the faintest stretch allows."""
    return 3 * float(((counts + 3 * np.sqrt(counts) + 5) / np.diff(edges)).min())


def pooled_counts(measurements: Dataset, response: Response) -> FloatArray:
    return np.sum([m.values[: response.n_bins] for m in measurements], axis=0, dtype=float)


def mean_bin_size(response: Response, edges: np.ndarray) -> FloatArray:
    return response.merge(response.bin_sizes, edges) / np.diff(edges)


def shift_prior_bins(response: Response, terms: Terms) -> tuple[float, float]:
    """Return the mean and sd of the shift."""
    width_ns = response.counter.bin_width_ns
    if terms.shift_ns is None:
        return 0.0, max(0.1 / width_ns, response.pulse.sd_bins / 4, 1.0)
    return terms.shift_ns.mean / width_ns, terms.shift_ns.sd / width_ns


def _shift_step_bins(response: Response) -> float:
    """Return a delay over which a decay changes almost linearly."""
    return 0.7 * max(response.pulse.sd_bins, 1.0)


def window_edges(response: Response, live: slice, terms: Terms) -> np.ndarray:
    """Return the merged bins' edges within the live channels."""
    pulse, start, stop = response.pulse, live.start, live.stop
    if terms.tail_only:
        start, stop = pulse.peak + int(pulse.sd_bins), stop - (stop - pulse.peak) // 4
    if response.counter.flat_light is not None:
        lit = live_channels(response.bin_sizes, pulse.onset)
        start, stop = max(start, lit.start), min(stop, lit.stop)
    return np.unique(np.clip(response.edges, start, max(start, stop)))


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


def pool(measurements: Dataset, response: Response, terms: Terms) -> Histogram | None:
    """Pool measurements of one sample at one pair of wavelengths; None if nearly empty."""
    raw = pooled_counts(measurements, response)
    live = live_channels(raw, response.pulse.onset)
    edges = window_edges(response, live, terms)
    if len(edges) <= MIN_MERGED_BINS or not (counts := response.merge(raw, edges)).any():
        return None
    # The anchor always sees the pulse, without which it could not place the decay in time.
    whole = window_edges(response, live, Terms())
    coordinates, shift_bins, background, fitted = _anchor(
        response.merge(raw, whole), whole, response, terms
    )
    expected = np.diff(np.interp(edges, whole, np.append(0, np.cumsum(fitted))))

    live_s = exposure_s = per_pulse = None
    if all(m.details.get("live_s") for m in measurements):
        lives_s = np.array([m.details["live_s"] for m in measurements])
        live_s = float(lives_s.sum())
        exposure_s = float(lives_s @ [m.details.get("transmission", 1.0) for m in measurements])
        if response.counter.period_ns is not None:
            totals = np.array([m.values.sum() for m in measurements])
            per_pulse = (
                np.average(totals / lives_s, weights=totals) * response.counter.period_ns / 1e9
            )
    setting = measurements[0].setting
    return Histogram(
        setting,
        response,
        edges,
        counts,
        coordinates,
        shift_bins,
        background,
        expected,
        per_pulse,
        live_s,
        exposure_s,
    )


def _anchor(
    counts: FloatArray, edges: np.ndarray, response: Response, terms: Terms
) -> tuple[FloatArray, float, float, FloatArray]:
    """Return the free fit's coordinates, shift, background and expected counts."""
    sizes, widths = mean_bin_size(response, edges), np.diff(edges)
    components = prior_components = free_components(response, counts, edges)
    strengths = np.ones(len(components))
    scatter_sd = max(terms.scatter.sd, 1e-3) * counts.sum()
    level = background_sd(counts, edges)
    mean, sd = shift_prior_bins(response, terms)
    step = _shift_step_bins(response)

    def solve(
        shift: float, variance: FloatArray, extra: FloatArray, offset: FloatArray | float = 0.0
    ) -> tuple[FloatArray, FloatArray, float]:
        rows = response.rows(edges, shift)
        design = sizes[:, None] * np.column_stack(
            [rows[:, :-1] @ components.T, scatter_sd * rows[:, -1], level * widths, extra]
        )
        weighted = design / variance[:, None]
        precision = design.T @ weighted + np.eye(design.shape[1])
        solution: FloatArray = np.linalg.solve(precision, (counts - offset) @ weighted).astype(
            float
        )
        fitted = offset + design @ solution
        return (
            solution,
            fitted,
            float((counts - fitted) ** 2 @ (1 / variance) + solution @ solution),
        )

    def decay(solution: FloatArray) -> FloatArray:
        n = len(components)
        return np.append(solution[:n] @ components, scatter_sd * solution[n])

    # A generous error while searching keeps a misshapen IRF from dragging the shift about.
    variance, extra = shot_variance(counts) + (0.02 * counts) ** 2, np.empty((len(counts), 0))
    reach = int(min(_SHIFT_REACH_SDS * sd / step, 12))
    trials = mean + np.arange(-reach, reach + 1) * max(step, _SHIFT_REACH_SDS * sd / 13)
    shift = min(trials, key=lambda s: solve(s, variance, extra)[2] + ((s - mean) / (sd or 1)) ** 2)
    solution, fitted, _ = solve(shift, variance, extra)
    for _ in range(_REFINEMENTS):
        slope = shape_changes(response, edges, shift, decay(solution))[:, :1]
        # Shrinking the weak components favours a simple decay over one that imitates a shift.
        strengths *= np.abs(solution[: len(components)])
        strengths = np.sqrt(strengths / strengths.max() + 1e-4)
        components = prior_components * strengths[:, None]
        solution, _, _ = solve(shift, variance, sd * slope, (mean - shift) * sizes * slope[:, 0])
        shift += np.clip(mean - shift + sd * solution[-1], -step, step)
    # The IRF's shape is freed last, since it too can imitate a shift.
    shapes = terms.irf_width.sd * shape_changes(response, edges, shift, decay(solution))[:, 1:]
    for _ in range(2):
        solution, fitted, _ = solve(shift, variance, shapes)
        variance = shot_variance(fitted) + (0.002 * fitted) ** 2
    return decay(solution), float(shift), float(level * solution[len(components) + 1]), fitted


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


def shape_changes(
    response: Response, edges: np.ndarray, shift_bins: float, coordinates: FloatArray
) -> FloatArray:
    """Return, as columns, the change per bin of delay, then five changes of the IRF's shape."""
    step = _shift_step_bins(response)
    changes = _TAPS @ (response.rows(edges, shift_bins + step * np.arange(-3, 4)) @ coordinates)
    changes[0] /= step
    return changes.T
