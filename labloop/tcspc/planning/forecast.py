"""Planned histograms, reduced to the few numbers in which the particles' predictions differ.

In raw bins an estimator sees only shot noise. Here predictions are whitened by all the noise that
is left once the instrument's terms are integrated out, as the evidence will do, and projected on
the directions in which they vary. Given the particle, the summary is normal with unit variance.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import eigh, solve_triangular

from labloop.core.hypothesis import Predictive
from labloop.core.measurement import EXPOSURE, Dataset, FloatArray, Setting, channel_of
from labloop.models.noise import Normal
from labloop.models.prediction import prediction_from
from labloop.tcspc.facts import IRF
from labloop.tcspc.likelihood.anchor import Anchor
from labloop.tcspc.likelihood.histogram import Histogram, window_edges
from labloop.tcspc.likelihood.hypothesis import PhotonHypothesis, Population
from labloop.tcspc.likelihood.joint import Joint, Whitened
from labloop.tcspc.likelihood.noise import colour_gap_nm
from labloop.tcspc.likelihood.nuisance import LinearModel, linearise
from labloop.tcspc.likelihood.response import Response
from labloop.tcspc.planning.brightness import Brightness

MAX_DIMENSIONS = 12
# A direction in which the predictions vary by less than this share of the noise holds nothing.
_MIN_VARIANCE = 2e-3
_SAMPLED_PARTICLES = 200
_USUAL_EXPOSURE_S = 60.0
_KEPT_PLANS = 16
# The search gains nothing by stepping this little aside, as if the errors there were new.
_SAME_COLOUR_NM, _SAME_MIXTURE = 12.0, 0.05


def _mean_anchor(
    coordinates: FloatArray, response: Response, edges: np.ndarray, rate_hz: float, dark_hz: float
) -> Anchor:
    """Return the particles' mean decay over one second."""
    sizes = response.mean_bin_size(edges)
    rows = sizes[:, None] * response.rows(edges, 0.0)[:, :-1]
    sample = coordinates[:: max(len(coordinates) // _SAMPLED_PARTICLES, 1)]
    decay = rate_hz * np.nanmean(sample / (sample @ rows.sum(axis=0))[:, None], axis=0)
    background = dark_hz / response.n_bins
    expected = np.maximum(rows @ decay + background * sizes * np.diff(edges), 1e-12)
    return Anchor(np.append(decay, 0.0), 0.0, background, expected, np.diag(0 * expected))


@dataclass(frozen=True)
class _Planned:
    """A histogram that is expected, with each particle's departure from its anchor.

    `known` is its columns for the shared terms, scaled by what the data leave unknown of those.
    """

    part: Whitened
    known: FloatArray
    departure: FloatArray


class PhotonForecaster:
    """A `Forecaster` for one set of populations and the data so far."""

    def __init__(
        self,
        hypotheses: Sequence[PhotonHypothesis],
        particles: Sequence[FloatArray],
        data: Dataset,
        n_dimensions: int = MAX_DIMENSIONS,
    ) -> None:
        self._n_dimensions = n_dimensions
        self._noise = hypotheses[0].noise
        self._conditions = {name for hypothesis in hypotheses for name in hypothesis.conditions}
        self._observed = self._noise.observe(data)
        models = [each.model for each in self._observed.prepared.values()]
        seen = [model.histogram for model in models]
        # What is measured next has the latest IRF, and is pooled only with its like.
        self._latest = self._noise.response(data[-1]) if data and IRF in data[-1].details else None
        current = [h for h in seen if self._latest in (None, h.response)]
        self._mixtures = {h: self._noise.optics(h.setting).mixture() for h in current}
        # A repeat is pooled with what came before, so it meets the same shift and scatter again.
        joint = self._joint = Joint([self._whitened(model, model.histogram) for model in models])
        self._gauges = {part.model.histogram: part.gauge for part in joint.parts}
        self._brightness = Brightness(self._noise, seen)
        self._populations = [Population(h, p) for h, p in zip(hypotheses, particles, strict=True)]
        # Each particle explains the past with its own values of the shared terms.
        changes = np.vstack([joint.shared_change(p.stacked(joint)) for p in self._populations])
        changes -= np.nanmean(changes, axis=0)
        sample = np.nan_to_num(changes)
        sizes, axes = np.linalg.eigh(sample.T @ sample / len(sample))
        axes = axes[:, sizes > 1e-6]
        self._changes, self._directions = (axes.T @ changes.T).T, joint.directions @ axes
        # The search tries each of a few settings in several sets.
        self._plans: dict[Hashable, _Planned | None] = {}

    def __call__(self, settings: Sequence[Setting]) -> list[Predictive]:
        pooled: dict[Hashable, dict[str, float | str]] = {}
        for setting in settings:
            entry = pooled.setdefault(channel_of(setting), {**setting, EXPOSURE: 0.0})
            entry[EXPOSURE] = float(entry[EXPOSURE]) + float(
                setting.get(EXPOSURE, _USUAL_EXPOSURE_S)
            )
        keys = [(key, setting[EXPOSURE]) for key, setting in pooled.items()]
        for key, setting in zip(keys, pooled.values(), strict=True):
            self._plans[key] = self._plans.pop(key) if key in self._plans else self._plan(setting)
        planned = [plan for key in keys if (plan := self._plans[key])]
        self._plans = dict(list(self._plans.items())[-_KEPT_PLANS:])
        means = self._summarise(planned) if planned else np.zeros((len(self._changes), 1))
        bounds = np.cumsum([population.n for population in self._populations])[:-1]
        return [prediction_from(Normal(), [m, np.ones_like(m)]) for m in np.split(means, bounds)]

    def _plan(self, setting: Setting) -> _Planned | None:
        exposure_s, (rate_hz, transmission) = float(setting[EXPOSURE]), self._brightness.at(setting)
        if rate_hz * exposure_s < 1:
            return None
        response, like = self._latest or self._noise.sample(setting).response, self._like(setting)
        decay_at = like.setting if like else setting
        coordinates = np.hstack([each.coordinates(decay_at).T for each in self._populations]).T
        if like:
            # Any other anchor would seem to tell the errors that the two share from the decay.
            edges, anchor = like.edges, like.anchor
            counts = (rate_hz + self._brightness.dark_hz) * exposure_s
            longer = counts / anchor.expected.sum()
            anchor, lit_s = anchor.scaled(longer), longer * (like.exposure_s or 1.0)
            # The free fit to a faint histogram may dip below zero.
            dark = self._brightness.dark_hz * exposure_s * np.diff(edges) / response.n_bins
            anchor = replace(anchor, expected=np.where(anchor.expected < 0, dark, anchor.expected))
        else:
            edges = window_edges(response, slice(0, response.n_bins), self._noise.terms)
            anchor = _mean_anchor(coordinates, response, edges, rate_hz, self._brightness.dark_hz)
            anchor, lit_s = anchor.scaled(exposure_s), exposure_s * transmission
        period_ns = response.counter.period_ns
        per_pulse = period_ns and rate_hz * period_ns / 1e9
        histogram = Histogram(
            setting,
            response,
            edges,
            anchor.expected,
            anchor,
            per_pulse,
            exposure_s,
            lit_s,
        )
        part = self._whitened(linearise(histogram, self._noise.terms), like or histogram)
        if like:
            # A repeat is pooled. With a gauge of its own it would seem to tell more than it can.
            part = replace(part, gauge=self._gauges[like] / longer)
        known = self._joint.known_columns(part)
        return _Planned(part, known, part.departure(coordinates))

    def _like(self, setting: Setting) -> Histogram | None:
        """Return the histogram that a setting repeats, or so nearly that it counts as a repeat."""
        noise = self._noise
        sample, mixture = noise.sample(setting), noise.optics(setting).mixture()
        near = [
            h
            for h, its_mixture in self._mixtures.items()
            if noise.sample(h.setting) is sample
            and all(h.setting[name] == setting[name] for name in self._conditions)
            and colour_gap_nm(setting, h.setting) <= _SAME_COLOUR_NM
            and np.abs(its_mixture - mixture).max() <= _SAME_MIXTURE
        ]
        return min(near, key=lambda h: colour_gap_nm(setting, h.setting), default=None)

    def _whitened(self, model: LinearModel, like: Histogram) -> Whitened:
        key = channel_of(like.setting), like.response
        model, sample = model.sharing(key), self._noise.sample(like.setting)
        return self._observed.whiten(model, sample, like.setting)

    def _summarise(self, planned: list[_Planned]) -> FloatArray:
        joint, parts = self._joint, [each.part for each in planned]
        known = np.vstack([each.known for each in planned])
        covariance = np.eye(len(known)) + known @ known.T
        starts = np.cumsum([0, *(len(part.residual) for part in parts)])
        basis = np.zeros((len(known), sum(part.basis.shape[1] for part in parts)))
        fresh: dict[Hashable, FloatArray] = {}
        column = 0
        for part, start, stop in zip(parts, starts, starts[1:], strict=False):
            basis[start:stop, column : (column := column + part.basis.shape[1])] = part.basis
            for key, block in part.shared.items():
                if not joint.knows(key):
                    fresh.setdefault(key, np.zeros((len(known), block.shape[1])))[start:stop] = (
                        block
                    )
        covariance = sum((block @ block.T for block in fresh.values()), covariance)

        loadings = np.hstack([basis, known @ self._directions])
        loadings = solve_triangular(
            np.linalg.cholesky(covariance), loadings, lower=True, check_finite=False
        )
        # Distances stay the same in the loadings' own span, which is far smaller than the bins'.
        loadings = np.asarray(np.linalg.qr(loadings, mode="r"))
        features = np.vstack([*(each.departure.T for each in planned), self._changes.T])
        alive = np.flatnonzero(np.isfinite(features.sum(axis=0)))
        sample = features[:, alive[:: max(len(alive) // (2 * _SAMPLED_PARTICLES), 1)]]
        features -= (centre := sample.mean(axis=1, keepdims=True))
        sample = (sample - centre).T @ loadings.T
        widest = max(len(loadings) - self._n_dimensions, 0), len(loadings) - 1
        variances, axes = eigh(sample.T @ sample / len(sample), subset_by_index=widest)
        n_kept = max(int((variances > _MIN_VARIANCE).sum()), 1)
        return features.T @ (loadings.T @ axes[:, : -n_kept - 1 : -1])
