"""What the count rates say, where a law predicts how they change.

A histogram's own scale is free, so its shape alone cannot show static quenching or the G factor.
Here the log of each rate is compared with the others of its group. Their errors are normal, and
far above shot noise, so counting for longer does not shrink them.
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.linalg import solve_triangular

from labloop.core.measurement import (
    EXPOSURE,
    SAMPLE,
    Dataset,
    FloatArray,
    Measurement,
    Setting,
    channel_of,
)
from labloop.tcspc.facts import POLARISER
from labloop.tcspc.laws.anisotropy import detection, polarisation
from labloop.tcspc.likelihood.hypothesis import Population
from labloop.tcspc.likelihood.joint import Whitened
from labloop.tcspc.likelihood.noise import MAIN, PhotonNoise
from labloop.tcspc.readers.live_time import ASSUMED
from labloop.tcspc.sections import IntensitySection

# The sd of light that is not the dye's, as a share of the brightest of a group.
_STRAY = 0.01
# Fewer sds of shot noise than this are no measure of a rate.
_LEAST_SIGNAL = 10
# Counting up to a preset leaves the peaks within this factor.
_SAME_PEAK = 1.06


@dataclass(frozen=True, eq=False)
class Rate:
    """A measured count rate, or a planned one, which has no `part`.

    `filters` is the share of its light that came through each transmission of the attenuator.
    """

    setting: Setting
    role: str
    filters: Mapping[float, float]
    part: Whitened | None = None

    @property
    def hz(self) -> float:
        assert self.part
        histogram = self.part.model.histogram
        return histogram.signal_photons / (histogram.exposure_s or 1.0)


@dataclass(frozen=True, eq=False)
class Comparison:
    """Rates, and the matrix that takes their logs to independent differences of unit variance.

    Row k involves no rate after `last[k]`.
    """

    rates: Sequence[Rate]
    whitening: FloatArray
    last: np.ndarray
    log_normaliser: float

    def residuals(self, population: Population) -> FloatArray:
        """Return shape (n_particles, n_rows). A planned rate is taken to have come out as 1."""
        logs = np.empty((population.n, len(self.rates)))
        for column, rate in enumerate(self.rates):
            logs[:, column] = _log_scale(population, rate)
        return logs @ self.whitening.T

    def log_likelihood(self, population: Population) -> FloatArray:
        total = self.log_normaliser - 0.5 * np.square(self.residuals(population)).sum(axis=1)
        return np.nan_to_num(total, nan=-np.inf, neginf=-np.inf)


@np.errstate(all="ignore")
def _log_scale(population: Population, rate: Rate) -> FloatArray:
    """Return the log of the factor that takes each particle's light to this rate."""
    coordinates = population.coordinates(rate.setting)
    if rate.part:
        light = coordinates @ rate.part.gauge * (rate.part.model.histogram.exposure_s or 1.0)
    else:
        response = population.hypothesis.noise.sample(rate.setting).response
        light = coordinates @ response.rows(response.edges, 0.0)[:, :-1].sum(axis=0)
    if POLARISER in population.hypothesis.conditions:
        light = light * detection(population.at(rate.setting))[:, 0]
    # A decay nothing like the data may read as zero or less. It is then merely very unlikely.
    return -np.log(np.maximum(light, 1e-30))


@dataclass(frozen=True)
class Intensities:
    """Which rates are compared, and their errors.

    Attributes
    ----------
    strengths
        Each cuvette of a titration, with its concentration over the highest.
    """

    errors: IntensitySection
    across_angles: bool = False
    strengths: Mapping[str, float] = field(default_factory=dict)

    def untimed(self, data: Dataset) -> list[Measurement]:
        """Return the decays whose live time is unknown.

        Cuvettes that were counted up to one peak look just like dynamic quenching. So where the
        times are only assumed, equal peaks are not trusted.
        """
        assumed = [
            each
            for each in data
            if each.details.get(ASSUMED) and each.setting.get(SAMPLE) in self.strengths
        ]
        peaks = [each.values.max() for each in assumed]
        is_preset = len(peaks) > 1 and max(peaks) < _SAME_PEAK * min(peaks)
        return [e for e in data if not e.details.get("live_s") or (is_preset and e in assumed)]

    def measured(self, noise: PhotonNoise, data: Dataset) -> list[Rate]:
        """Return the rate of each pooled histogram that has light, and a known exposure."""
        observed, untimed, rates = noise.observe(data), set(self.untimed(data)), []
        for group, part in zip(observed.prepared, observed.joint.parts, strict=True):
            histogram = part.model.histogram
            role, least = noise.sample(histogram.setting).role, histogram.counts.sum() ** 0.5
            if role == "blank" or not histogram.exposure_s or untimed.intersection(group):
                continue
            if histogram.signal_photons > _LEAST_SIGNAL * least:
                filters: dict[float, float] = defaultdict(float)
                for each in group:
                    passed = each.details.get("transmission", 1.0)
                    filters[passed] += passed * each.details["live_s"] / histogram.exposure_s
                rates.append(Rate(histogram.setting, role, filters, part))
        return rates

    def group_of(self, setting: Setting) -> Hashable:
        """Identify the settings whose rates share one unknown scale."""
        compared = {EXPOSURE, *[POLARISER] * self.across_angles}
        if setting.get(SAMPLE) in self.strengths:
            compared.add(SAMPLE)
        return channel_of({k: v for k, v in setting.items() if k not in compared})

    def compare(self, rates: Sequence[Rate]) -> Comparison:
        """Set each rate against the first of its group."""
        groups = [self.group_of(rate.setting) for rate in rates]
        first = np.array([groups.index(group) for group in groups], dtype=int)
        last = np.flatnonzero(first != np.arange(len(rates)))
        differences = np.eye(len(rates))[last] - np.eye(len(rates))[first[last]]
        loadings = differences @ self._loadings(rates, groups)
        factor = np.linalg.cholesky(loadings @ loadings.T)
        whitening = solve_triangular(factor, differences, lower=True)
        log_normaliser = -float(np.log(np.diag(factor) * np.sqrt(2 * np.pi)).sum())
        return Comparison(rates, whitening, last, log_normaliser)

    def _loadings(self, rates: Sequence[Rate], groups: Sequence[Hashable]) -> FloatArray:
        """Return how far one sd of each independent error moves each log rate."""
        errors, brightest_hz = self.errors, defaultdict[Hashable, float](float)
        for rate, group in zip(rates, groups, strict=True):
            brightest_hz[group] = max(brightest_hz[group], rate.hz if rate.part else 0.0)
        columns: dict[Hashable, FloatArray] = defaultdict(lambda: np.zeros(len(rates)))
        for row, (rate, group) in enumerate(zip(rates, groups, strict=True)):
            sample = str(rate.setting.get(SAMPLE))
            columns["drift", row][row] = errors.drift
            if rate.part:
                histogram = rate.part.model.histogram
                columns["shot", row][row] = histogram.counts.sum() ** 0.5 / histogram.signal_photons
                columns["stray", group][row] = _STRAY * brightest_hz[group] / rate.hz
            for passed, share in rate.filters.items():
                columns["filter", passed][row] = errors.attenuator * share * np.log(passed)
            if rate.role == MAIN and self.strengths:
                columns["cuvette", sample][row] = errors.cuvettes
                columns["inner filter"][row] = errors.inner_filter * self.strengths[sample]
            if rate.role == "reference" and self.across_angles:
                weight = polarisation({POLARISER: np.array(rate.setting[POLARISER])})
                columns["anisotropy", sample][row] = errors.reference_anisotropy * weight
        return np.column_stack([np.empty((len(rates), 0)), *columns.values()])
