"""Histograms at one setting, pooled and merged, with the anchor of their likelihood."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from labloop.core.measurement import Dataset, FloatArray, Setting
from labloop.tcspc.likelihood.anchor import Anchor, fit_anchor, shot_variance
from labloop.tcspc.likelihood.pulse import live_channels
from labloop.tcspc.likelihood.response import Response
from labloop.tcspc.likelihood.terms import Term, Terms

MIN_MERGED_BINS = 12


@dataclass(frozen=True, eq=False)
class Histogram:
    """Counts between `edges`, and their anchor.

    Attributes
    ----------
    per_pulse
        Detections per laser pulse, where the exposure and the period are known.
    exposure_s
        Live time, multiplied by the attenuator's transmission.
    """

    setting: Setting
    response: Response
    edges: np.ndarray
    counts: FloatArray
    anchor: Anchor
    per_pulse: float | None
    live_s: float | None
    exposure_s: float | None

    @cached_property
    def variance(self) -> FloatArray:
        return shot_variance(self.anchor.expected)

    @cached_property
    def rows(self) -> FloatArray:
        """The counts of each coordinate and, last, of the IRF, at the anchor's shift."""
        sizes = self.response.mean_bin_size(self.edges)
        return sizes[:, None] * self.response.rows(self.edges, self.anchor.shift_bins)

    @property
    def signal_photons(self) -> float:
        """The counts above the background."""
        flat = max(self.anchor.background, 0) * (self.edges[-1] - self.edges[0])
        return float(self.counts.sum() - flat)


def pooled_counts(measurements: Dataset, response: Response) -> FloatArray:
    return np.sum([m.values[: response.n_bins] for m in measurements], axis=0, dtype=float)


def window_edges(response: Response, live: slice, terms: Terms) -> np.ndarray:
    """Return the merged bins' edges within the live channels."""
    pulse, start, stop = response.pulse, live.start, live.stop
    if terms.tail_only:
        start = max(start, pulse.peak + int(pulse.sd_bins), response.unresolved.stop)
        stop -= (stop - pulse.peak) // 4
    if response.counter.flat_light is not None:
        lit = live_channels(response.bin_sizes, pulse.onset)
        start, stop = max(start, lit.start), min(stop, lit.stop)
    return np.unique(np.clip(response.edges, start, max(start, stop)))


def pool(measurements: Dataset, response: Response, terms: Terms) -> Histogram | None:
    """Pool measurements of one sample at one pair of wavelengths; None if nearly empty."""
    raw = pooled_counts(measurements, response)
    # A saved decay states its sound range and its window; a rig's histogram has the usual ones.
    stated = measurements[0].details
    live = slice(*stated["live"]) if "live" in stated else live_channels(raw, response.pulse.onset)
    edges = window_edges(response, slice(*stated["window"]) if "window" in stated else live, terms)
    if len(edges) <= MIN_MERGED_BINS or not (counts := response.merge(raw, edges)).any():
        return None
    # The anchor always sees the pulse, without which it could not place the decay in time.
    whole = window_edges(response, live, Terms())
    if (shift_ns := stated.get("fitted_shift_ns")) is not None:
        terms = replace(terms, shift_ns=Term(shift_ns))
    anchor = fit_anchor(response.merge(raw, whole), whole, response, terms)
    # The share of each of its bins that lies in each of the window's.
    shares = np.diff(np.clip((edges[:, None] - whole[:-1]) / np.diff(whole), 0, 1), axis=0)
    covariance = shares @ anchor.covariance @ shares.T
    anchor = replace(anchor, expected=shares @ anchor.expected, covariance=covariance)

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
    return Histogram(setting, response, edges, counts, anchor, per_pulse, live_s, exposure_s)
