"""What the current beliefs predict, arranged so that many settings are cheap to score."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from labloop.core.deferred import Deferred, Memo
from labloop.core.errors import InputError
from labloop.core.hypothesis import Analysis, Forecaster, Predictive, Target
from labloop.core.measurement import EXPOSURE, Dataset, FloatArray, Setting
from labloop.design.settings import Key, key_of
from labloop.models.memory import Deviates
from labloop.models.noise import NORMAL, Normal
from labloop.models.prediction import Prediction, prediction_from

IndexArray = NDArray[np.intp]

# Particles for each hypothesis when settings are ranked, and the most used for a reported figure.
RANKING_PARTICLES = 1000
REPORTING_PARTICLES = 20_000
# The most predicted values (particles x readings) that one table holds for a hypothesis: 32 MB.
_TABLE_VALUES = 4_000_000
# A forecast needs some particles of every hypothesis, even of one that has no weight left.
_FEWEST_PARTICLES = 8


def is_normal(predictive: Predictive) -> bool:
    """Whether the mean and the variance say everything, which opens faster paths."""
    return isinstance(predictive, Prediction) and isinstance(predictive.noise, Normal)


@dataclass(frozen=True)
class ForecastTable:
    """Forecasts for many settings from one call, each of `width` readings, side by side."""

    predictives: list[Predictive]
    positions: dict[Key, int]
    width: int

    @property
    def normal(self) -> bool:
        return all(map(is_normal, self.predictives))

    def columns(self, settings: Sequence[Setting]) -> IndexArray:
        first = np.array([self.positions[key_of(setting)] for setting in settings]) * self.width
        return (first[:, None] + np.arange(self.width)).ravel()

    def holds(self, settings: Sequence[Setting]) -> bool:
        return all(key_of(setting) in self.positions for setting in settings)


class Subsample:
    """A sample of each hypothesis's particles, and its forecasts.

    Particles are in a scrambled order in which copies are neighbours, so that any run of rows is
    a fair sample that shares no particle with the other rows. `families` numbers the copies.
    """

    def __init__(self, ensemble: "Ensemble", sizes: Sequence[int]) -> None:
        self.ensemble = ensemble
        arranged = [
            _arrange(population, max(size, _FEWEST_PARTICLES))
            for population, size in zip(ensemble.populations, sizes, strict=True)
        ]
        self.sizes = tuple(sizes)
        self.particles = [particles for particles, _ in arranged]
        self.families = [families for _, families in arranged]
        self.table: ForecastTable | None = None

    @cached_property
    def _forecaster(self) -> Forecaster:
        return self.ensemble.analysis.forecast(self.particles, self.ensemble.data)

    @cached_property
    def targets(self) -> list[FloatArray]:
        return [
            self.ensemble.target_of(index, particles) if size else np.zeros(len(particles))
            for index, (particles, size) in enumerate(zip(self.particles, self.sizes, strict=True))
        ]

    def pool(self, arrays: Sequence[np.ndarray]) -> np.ndarray:
        """Join per-particle arrays, one for each hypothesis, into one for their mixture."""
        parts = [array[:size] for array, size in zip(arrays, self.sizes, strict=True) if size]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def tabulate(self, settings: Sequence[Setting]) -> ForecastTable | None:
        """Forecast all these settings in one call, if their outcomes can be told apart again.

        Histograms' cannot: their outcome is one summary of all the settings together.
        """
        width = self.ensemble.analysis.n_values
        if width is None or EXPOSURE in settings[0]:
            return None
        if len(settings) * width * max(self.sizes) > _TABLE_VALUES:
            return None
        predictives = self._forecaster(settings)
        # A particle that fails at one setting is lost to the whole table.
        if np.isnan(self.pool([predictive.mean[:, 0] for predictive in predictives])).mean() > 0.1:
            return None
        positions = {key_of(setting): index for index, setting in enumerate(settings)}
        self.table = ForecastTable(predictives, positions, width)
        return self.table

    def forecast(self, settings: Sequence[Setting]) -> list[Predictive]:
        table = self.table
        if not (table and table.normal and table.holds(settings)):
            return self._forecaster(settings)
        columns = table.columns(settings)
        return [
            prediction_from(
                NORMAL, [whole.mean[:, columns], noise_variance(whole)[:, columns] ** 0.5]
            )
            for whole in table.predictives
        ]


def noise_variance(predictive: Predictive) -> FloatArray:
    """Return the noise variance in the shape of the mean."""
    return np.broadcast_to(predictive.variance, predictive.mean.shape)


def _arrange(population: FloatArray, size: int) -> tuple[FloatArray, IndexArray]:
    """Take `size` evenly spaced particles, sort them by a hash of their values, and number them."""
    particles = np.array(population[np.arange(size) * len(population) // size], dtype=np.float64)
    _, families, sizes = np.unique(_hashes(particles), return_inverse=True, return_counts=True)
    # So many copies are no accident of resampling: the prior itself has weight on that one point.
    atoms = sizes[families] > max(size // 20, 1)
    if atoms.any():
        labelled = np.c_[particles, atoms * np.arange(1, size + 1)]
        families = np.unique(_hashes(labelled), return_inverse=True)[1]
    order = np.argsort(families)
    return particles[order], families[order]


def _hashes(rows: FloatArray) -> NDArray[np.uint64]:
    hashes = np.zeros(len(rows), dtype=np.uint64)
    for column in rows.T:
        hashes ^= column.view(np.uint64)
        for _ in range(2):
            hashes = (hashes ^ (hashes >> np.uint64(31))) * np.uint64(0x9E3779B97F4A7C15)
    return hashes


class Population(NamedTuple):
    """Weighted particles, and what each expects of the next reading's noise."""

    particles: FloatArray
    weights: FloatArray
    deviates: Deviates | None = None


class Resampled(Deferred[FloatArray]):
    """Equally weighted draws from these `sources`, which are made only if they are needed."""

    def __init__(self, sources: Sequence[Population], draw: Callable[[], list[FloatArray]]) -> None:
        super().__init__(draw)
        self.sources = sources


@dataclass(frozen=True, eq=False)
class Ensemble:
    """The beliefs that a decision rests on.

    Attributes
    ----------
    populations
        Equally weighted particles for each hypothesis.
    probabilities
        The hypotheses' current probabilities.
    memo
        Work that later decisions can use again.
    """

    analysis: Analysis
    populations: Sequence[FloatArray]
    probabilities: Sequence[float] | FloatArray
    data: Dataset = ()
    target: Target | None = None
    memo: Memo = field(default_factory=Memo, repr=False)
    _cache: dict[tuple[int, ...], Subsample] = field(default_factory=dict, init=False, repr=False)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(hypothesis.name for hypothesis in self.analysis.hypotheses)

    @cached_property
    def weights(self) -> FloatArray:
        """The probabilities, kept above zero so that the leader always has a rival."""
        weights = np.maximum(np.asarray(self.probabilities, dtype=float), 1e-100)
        return weights / weights.sum()

    @cached_property
    def weighted(self) -> Sequence[Population]:
        """The populations as they were before any resampling."""
        if isinstance(self.populations, Resampled):
            return list(self.populations.sources)
        return [Population(each, np.full(len(each), 1 / len(each))) for each in self.populations]

    def target_of(self, index: int, particles: FloatArray) -> FloatArray:
        if self.target is None:
            raise InputError("variance_reduction needs a target; add a [target] table")
        return self.target(self.analysis.hypotheses[index], particles)

    def subsample(self, n_particles: int, *, mixture: bool = False) -> Subsample:
        """Return up to that many particles of each hypothesis or, as a `mixture`, of them all."""
        size = min(n_particles, *map(len, self.populations))
        shares = self.weights if mixture else np.ones(len(self.weights))
        sizes = tuple(round(size * share) for share in shares)
        if sizes not in self._cache:
            # A copy with no cache, or the cycle would hold the arrays until a full collection.
            self._cache[sizes] = Subsample(replace(self), sizes)
        return self._cache[sizes]
