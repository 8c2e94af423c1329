"""The utility of given settings, by any criterion."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from labloop.core.deferred import Stream, generator_of
from labloop.core.measurement import EXPOSURE, FloatArray, Setting
from labloop.core.results import EvidenceOdds
from labloop.design.criterion import Collapsed, Criterion, Estimate, Unpredictable
from labloop.design.ensemble import (
    RANKING_PARTICLES,
    REPORTING_PARTICLES,
    Ensemble,
    IndexArray,
    Subsample,
)
from labloop.design.estimators.discrimination import (
    RANKING,
    REPORTING,
    Effort,
    baseline,
    discriminate,
    log_bayes_factors,
)
from labloop.design.estimators.fisher import Sensitivities
from labloop.design.estimators.linearised import Scatter, scatter_of
from labloop.design.estimators.screen import can_bin, screen_binned
from labloop.design.estimators.targeted import importance_sample

# A screen of many settings uses fewer particles, to make about this many predictions.
_SCREENED_VALUES = 25_000


class Screened(NamedTuple):
    """Many settings' values. They are the criterion's own if `faithful`, or else linearised.

    `error_of` gives the standard error of one, by its row, where that takes little work.
    """

    values: FloatArray
    faithful: bool
    error_of: Callable[[int], float] | None = None


class Scorer:
    """Scores every setting with the same particles and random numbers, so that errors cancel."""

    def __init__(
        self,
        ensemble: Ensemble,
        criterion: Criterion,
        rng: Generator | Stream,
        effort: Effort = RANKING,
        n_particles: int = RANKING_PARTICLES,
    ) -> None:
        self.ensemble = ensemble
        self.criterion = criterion
        self.effort = effort
        self.baseline = baseline(criterion.utility, ensemble.weights)
        self.bins = criterion.targeted and criterion.method == "monte_carlo" and can_bin(ensemble)
        self._rng, self._n_particles = rng, n_particles

    @cached_property
    def seed(self) -> int:
        return int(generator_of(self._rng).integers(2**63))

    @cached_property
    def subsample(self) -> Subsample:
        return self.ensemble.subsample(self._n_particles, mixture=self.criterion.targeted)

    @cached_property
    def _sensitivities(self) -> Sensitivities:
        return Sensitivities(self.ensemble, self.criterion.utility, self.seed)

    def scatter(self, settings: Sequence[Setting], subsample: Subsample | None = None) -> Scatter:
        if self.criterion.method == "fisher":
            return self._sensitivities.scatter(settings)
        subsample = subsample or self.subsample
        return scatter_of(subsample, subsample.forecast(settings), self.criterion.utility)

    def estimate(self, settings: Sequence[Setting], repeats: int = 1) -> Estimate:
        """Return the utility of measuring all the settings, each `repeats` times.

        Collapsed Monte Carlo weights raise `Collapsed` if that estimator was asked for by name.
        """
        criterion = self.criterion
        if not criterion.targeted:
            try:
                return self._discriminate(settings, criterion.method, repeats)
            except Collapsed:
                if criterion.estimator:
                    raise
                return self._discriminate(settings, "variational", repeats)
        settings = list(settings) * repeats
        if criterion.method == "monte_carlo":
            n_outcomes = self.effort.outcomes
            return importance_sample(self.subsample, settings, criterion, n_outcomes, self.seed)
        value, error = self.scatter(settings).of_all()
        # Sensitivities involve no sampling.
        return Estimate(value, 0.0 if criterion.method == "fisher" else error)

    def _discriminate(self, settings: Sequence[Setting], method: str, repeats: int) -> Estimate:
        criterion = replace(self.criterion, estimator=method)
        return discriminate(self.subsample, settings, criterion, self.effort, self.seed, repeats)

    def __call__(self, settings: Sequence[Setting], repeats: int = 1) -> Estimate:
        """As `estimate`, but a search goes on where an estimator refuses."""
        try:
            return self.estimate(settings, repeats)
        except Collapsed:
            return self._discriminate(settings, "variational", repeats)
        except Unpredictable:
            return Estimate(0.0, 0.0)

    def screen(self, pool: Sequence[Setting], rows: IndexArray | None = None) -> Screened | None:
        """Value many settings, or some `rows` of them, singly and in one pass.

        Returns None if the criterion or the outcomes do not allow that.
        """
        if not self.criterion.targeted:
            return None
        method, utility = self.criterion.method, self.criterion.utility
        n_particles = _SCREENED_VALUES // len(pool if rows is None else rows)
        n_particles = min(max(n_particles, RANKING_PARTICLES // 8), RANKING_PARTICLES)
        if self.bins and EXPOSURE not in pool[0]:
            for_target = utility == "variance_reduction"
            if found := screen_binned(self.ensemble, pool, rows, n_particles, for_target):
                return Screened(found.values, True, found.error_of)
        settings = pool if rows is None else [pool[row] for row in rows]
        subsample = self.ensemble.subsample(n_particles, mixture=True)
        if (table := subsample.tabulate(settings)) is None:
            return None
        columns = np.arange(len(settings) * table.width).reshape(len(settings), -1)
        return Screened(self.scatter(settings, subsample).of_sets(columns), method != "monte_carlo")


def evaluate(
    ensemble: Ensemble, settings: Sequence[Setting], criterion: Criterion, rng: Generator
) -> Estimate:
    """Return the utility of measuring these settings together, from all the particles."""
    return Scorer(ensemble, criterion, rng, REPORTING, REPORTING_PARTICLES).estimate(settings)


def bayes_factor_odds(
    ensemble: Ensemble, settings: Sequence[Setting], rng: Generator
) -> dict[str, EvidenceOdds]:
    """Return the distribution of Bayes factors under each hypothesis in turn."""
    subsample = ensemble.subsample(REPORTING_PARTICLES)
    factors = log_bayes_factors(subsample, settings, int(rng.integers(2**63)))
    odds = {}
    for index, name in enumerate(ensemble.names):
        weakest = np.delete(factors[index], index, axis=0).min(axis=0)
        substantial, strong, decisive = (
            float(np.mean(weakest >= np.log(factor))) for factor in (3.2, 10, 100)
        )
        misleading = float(np.mean(weakest <= -np.log(3.2)))
        low, median, high = np.quantile(weakest, [0.05, 0.5, 0.95]).tolist()
        odds[name] = EvidenceOdds(
            substantial=substantial,
            strong=strong,
            decisive=decisive,
            misleading=misleading,
            median_log_factor=median,
            log_factor_interval=(low, high),
        )
    return odds
