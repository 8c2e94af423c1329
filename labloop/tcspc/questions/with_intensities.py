"""The photon likelihood, forecast and diagnosis, each with the count rates added."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy.special import chdtrc

from labloop.core.hypothesis import Predictive, Scores
from labloop.core.measurement import Dataset, FloatArray, Setting, channel_of
from labloop.core.wording import count
from labloop.models.noise import Normal
from labloop.models.prediction import prediction_from
from labloop.tcspc.diagnosis import PhotonDiagnosis
from labloop.tcspc.likelihood.hypothesis import PhotonHypothesis, Population
from labloop.tcspc.likelihood.terms import Allowance
from labloop.tcspc.planning.forecast import PhotonForecaster
from labloop.tcspc.questions.intensities import Comparison, Intensities, Rate
from labloop.tcspc.readers.live_time import ASSUMED

_RATES = "the errors of the count rates"


@dataclass(frozen=True, eq=False, kw_only=True)
class IntensityHypothesis(PhotonHypothesis):
    intensities: Intensities

    def comparison(self, data: Dataset) -> Comparison:
        return self.intensities.compare(self.intensities.measured(self.noise, data))

    def log_likelihood_of(self, data: Dataset) -> Callable[[Population], FloatArray]:
        shapes, rates = super().log_likelihood_of(data), self.comparison(data)
        return lambda population: shapes(population) + rates.log_likelihood(population)

    def summaries(self, data: Dataset) -> Callable[[FloatArray], FloatArray]:
        shapes, rates = super().summaries(data), self.comparison(data)
        return lambda x: np.vstack([shapes(x), rates.residuals(Population(self, x)).T])

    def fit_p_value(self, particles: FloatArray, data: Dataset, rng: Generator) -> float:
        """A few rates would be lost among hundreds of bins, so they have a check of their own."""
        return min(super().fit_p_value(particles, data, rng), self.rates_p_value(particles, data))

    def rates_p_value(self, particles: FloatArray, data: Dataset) -> float:
        residuals = self.comparison(data).residuals(Population(self, particles))
        if not residuals.size:
            return 1.0
        squares = np.square(residuals).sum(axis=1)
        return float(np.nan_to_num(chdtrc(residuals.shape[1], squares)).mean())


class IntensityForecaster:
    """Adds the rates of settings that are new. A repeat meets the same errors again."""

    def __init__(
        self,
        hypotheses: Sequence[IntensityHypothesis],
        particles: Sequence[FloatArray],
        data: Dataset,
    ) -> None:
        self._shapes = PhotonForecaster(hypotheses, particles, data)
        self._noise, self._intensities = hypotheses[0].noise, hypotheses[0].intensities
        self._seen = self._intensities.measured(self._noise, data)
        self._tried = {channel_of(each.setting) for each in data}
        self._populations = [Population(h, p) for h, p in zip(hypotheses, particles, strict=True)]
        self._innovations: dict[frozenset, list[FloatArray]] = {}

    def __call__(self, settings: Sequence[Setting]) -> list[Predictive]:
        new = {channel_of(s): s for s in settings if self._noise.sample(s).role != "blank"}
        new = {key: setting for key, setting in new.items() if key not in self._tried}
        if (key := frozenset(new)) not in self._innovations:
            filters = self._seen[-1].filters if self._seen else {}
            planned = [Rate(s, self._noise.sample(s).role, filters) for s in new.values()]
            comparison = self._intensities.compare([*self._seen, *planned])
            rows = comparison.last >= len(self._seen)
            self._innovations[key] = [comparison.residuals(p)[:, rows] for p in self._populations]
        pairs = zip(self._shapes(settings), self._innovations[key], strict=True)
        means = (np.hstack([shapes.mean, rates]) for shapes, rates in pairs)
        return [prediction_from(Normal(), [mean, np.ones_like(mean)]) for mean in means]


@dataclass(frozen=True)
class IntensityDiagnosis(PhotonDiagnosis):
    hypotheses: Sequence[IntensityHypothesis]

    def limit(self, data: Dataset, populations: Sequence[FloatArray], scores: Scores) -> str | None:
        noise, untimed = self.hypotheses[0].noise, self.hypotheses[0].intensities.untimed(data)
        if n := sum(noise.sample(each.setting).role != "blank" for each in untimed):
            return (
                f"{count(n, 'count rate')} cannot be used: there is no live time, or the decays "
                "seem to be counted to the same peak (export each with its live time; or count for "
                "exactly the exposure_s that is asked, and allow several values of it)"
            )
        return super().limit(data, populations, scores)

    def least_sd(
        self, data: Dataset, populations: Sequence[FloatArray], scores: Scores, seconds: float
    ) -> float:
        """The bound counts only the decays' shapes, so it holds once every rate is known."""
        seen = {channel_of(each.setting) for each in data}
        if any(channel_of(each) not in seen for some in self.settings for each in some):
            return 0.0
        return super().least_sd(data, populations, scores, seconds)

    def _costs(
        self, data: Dataset, populations: Sequence[FloatArray], scores: Scores
    ) -> tuple[float, dict[str, float]]:
        shot_noise, costs = super()._costs(data, populations, scores)
        if costs:
            score, comparison = (
                np.concatenate([*scores.values()]),
                self.hypotheses[0].comparison(data),
            )
            each = [
                comparison.residuals(Population(self.hypotheses[k], populations[k])) for k in scores
            ]
            change = (score - score.mean()) / (score.std() * len(score)) @ np.vstack(each)
            costs[_RATES] = float(np.square(np.nan_to_num(change)).sum())
        return shot_noise, costs

    def _cause(self, name: str) -> str:
        return name if name == _RATES else super()._cause(name)

    def _remedy(self, name: str) -> str:
        noise = self.hypotheses[0].noise
        if name == _RATES:
            remedy = "give smaller ones under [analysis.intensity], if you know them"
            if len(noise.sample({}).response.counter.transmissions) > 1:
                return f"dim the source until one filter serves every setting, or {remedy}"
            return remedy
        if name == Allowance.DONOR and not any("only" in s.role for s in noise.samples.values()):
            return "the dye may have more lifetimes; raise `lifetimes` in each hypothesis"
        return super()._remedy(name)

    def misfit(self, data: Dataset, index: int, particles: FloatArray) -> str | None:
        hypothesis = self.hypotheses[index]
        if hypothesis.rates_p_value(particles, data) < 0.01:
            needed = "the reference dye must rotate freely"
            if hypothesis.intensities.strengths:
                needed = "each cuvette must hold the same dye, at an optical density under 0.1"
            if any(each.details.get(ASSUMED) for each in data):
                needed += "; some decays give no live time, so their exposure_s was assumed"
            return (
                f"the count rates do not follow {hypothesis.name} (the source and the slits must "
                f"stay the same, and {needed})"
            )
        return super().misfit(data, index, particles)
