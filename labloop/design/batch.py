"""A few measurements chosen together, by scoring whole sets. `plate` serves for many."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from labloop.core.errors import InputError
from labloop.core.measurement import EXPOSURE, FloatArray, Setting
from labloop.core.space import Space
from labloop.design.criterion import Criterion, Estimate
from labloop.design.ensemble import Ensemble, IndexArray
from labloop.design.estimators.discrimination import RANKING, STOPPING
from labloop.design.estimators.scoring import Scorer
from labloop.design.search.decision import decide
from labloop.design.search.groups import Planner, Search
from labloop.design.search.ranking import Ranking, shortlist_of
from labloop.design.settings import (
    SpaceExhausted,
    candidates,
    distinct,
    embed,
    on_offer,
    restrict,
    spread_out,
    with_exposure,
)

# The wells of the largest usual plate.
LARGEST_BATCH = 384
# Candidates that batches are made from: where one forecast serves them all, and where each set
# needs its own.
_TABULATED, _UNTABULATED = 256, 16
# The best pairs are each grown into a batch, and those are scored again in full.
_SHORTLIST = 20
# Large batches start from fewer pairs, so that about this many settings are added in all.
_GROWN_SETTINGS = 100
_FULL_PARTICLES = 4000

# Rows of candidate numbers -> the value of each row as a set.
SetValues = Callable[[IndexArray], FloatArray]


@dataclass(frozen=True)
class PairMap:
    """The utility of every two candidates together; NaN where the pair is not allowed."""

    candidates: tuple[Setting, ...]
    values: FloatArray

    def best(self, n: int) -> list[tuple[Setting, Setting, float]]:
        rows, columns = np.nonzero(np.triu(np.isfinite(self.values)))
        order = np.argsort(-self.values[rows, columns], kind="stable")[:n]
        return [
            (self.candidates[row], self.candidates[column], float(self.values[row, column]))
            for row, column in zip(rows[order], columns[order], strict=True)
        ]


@dataclass(frozen=True)
class Batch:
    """Settings to measure together, their joint utility, and the map that they were found on."""

    settings: tuple[Setting, ...]
    estimate: Estimate
    pairs: PairMap | None


def choose_batch(
    ensemble: Ensemble,
    search: Search,
    criterion: Criterion,
    size: int,
    rng: Generator,
    *,
    taken: Sequence[Setting] = (),
    fixed: Setting | None = None,
    seconds_left: float = math.inf,
) -> Batch:
    """Choose `size` allowed settings with the greatest joint utility per second.

    Every pair of candidates is valued, by the linearised estimator for a targeted utility. The
    best pairs grow one setting at a time, and the batches that result are scored in full.
    """
    if not 1 <= size <= LARGEST_BATCH:
        raise InputError(f"a batch of {size} is outside 1 to {LARGEST_BATCH}")
    space = restrict(search.space, fixed)
    scorer = Scorer(ensemble, criterion, rng, replace(RANKING, outcomes=1000), _FULL_PARTICLES)
    pool = pool_for(space, size, rng, taken)
    if space.once and len(pool) < size:
        raise SpaceExhausted(f"only {len(pool)} allowed settings are left for a batch of {size}")
    values_of = _linearised_values(scorer, pool)
    n_grown = min(_SHORTLIST, max(_GROWN_SETTINGS // size, 1))
    if values_of is None:
        scorer = Scorer(ensemble, criterion, rng)
        planner = Planner(scorer, replace(search, space=space), taken)
        pool = _promising(planner, pool, size, rng, seconds_left / size / search.replicates)
        values_of, n_grown = _direct_values(scorer, pool), 1

    previous = taken[-1] if taken else None
    charges_s = np.array([search.seconds(previous, setting) for setting in pool])
    charges_s = np.maximum(charges_s + search.overhead_s, 1e-9)

    def rates(sets: IndexArray, values: FloatArray) -> FloatArray:
        return (values - scorer.baseline) / charges_s[sets].sum(axis=1)

    pairs = None
    if size == 1:
        sets = np.arange(len(pool))[:, None]
        values = values_of(sets)
    else:
        sets = np.column_stack(np.triu_indices(len(pool), k=int(space.once)))
        values = values_of(sets)
        grid = np.full((len(pool), len(pool)), np.nan)
        grid[sets[:, 0], sets[:, 1]] = grid[sets[:, 1], sets[:, 0]] = values
        pairs = PairMap(tuple(pool), grid)

    batches = set()
    for members in sets[np.argsort(-rates(sets, values), kind="stable")[:n_grown]]:
        while len(members) < size:
            more = np.setdiff1d(np.arange(len(pool)), members if space.once else [])
            grown = np.column_stack([np.tile(members, (len(more), 1)), more])
            members = grown[rates(grown, values_of(grown)).argmax()]
        batches.add(tuple(sorted(members)))
    sets = np.array(sorted(batches))
    best = sets[rates(sets, _direct_values(scorer, pool)(sets)).argmax()]
    settings = tuple(pool[row] for row in best)
    return Batch(
        settings, value_batch(ensemble, criterion, settings, rng, search.replicates), pairs
    )


def value_batch(
    ensemble: Ensemble,
    criterion: Criterion,
    settings: Sequence[Setting],
    rng: Generator,
    repeats: int = 1,
) -> Estimate:
    effort = replace(STOPPING, outcomes=_FULL_PARTICLES)
    return Scorer(ensemble, criterion, rng, effort, _FULL_PARTICLES)(settings, repeats)


def pool_for(space: Space, size: int, rng: Generator, taken: Sequence[Setting]) -> list[Setting]:
    """Return the candidates that a batch of this size is made from."""
    n = max(_TABULATED, size)
    pool = candidates(space, n, rng, taken)
    if len(pool) <= n:
        return pool
    return [pool[row] for row in sorted(spread_out(embed(space, pool), n))]


def _linearised_values(scorer: Scorer, pool: Sequence[Setting]) -> SetValues | None:
    table = scorer.subsample.tabulate(pool) if scorer.criterion.targeted else None
    if table is None or table.width > 8:
        return None
    scatter, width = scorer.scatter(pool), table.width
    return lambda sets: scatter.of_sets(
        (sets[..., None] * width + np.arange(width)).reshape(len(sets), -1)
    )


def _direct_values(scorer: Scorer, pool: Sequence[Setting]) -> SetValues:
    return lambda sets: np.array([scorer([pool[row] for row in rows]).value for rows in sets])


def _promising(
    planner: Planner, pool: Sequence[Setting], size: int, rng: Generator, each_s: float
) -> list[Setting]:
    """Keep what one decision would weigh, at its exposure, and others spread over the space."""
    space, taken, scorer = planner.search.space, planner.taken, planner.scorer
    n = max(_UNTABULATED, size if space.once else 0)
    if len(pool) <= n:
        return list(pool)
    decision = decide(scorer.ensemble, planner.search, scorer.criterion, rng, taken=taken)
    ranking = Ranking(
        decision.setting, [point.setting for point in decision.surface], decision.surface, ""
    )
    good = [*decision.group, *shortlist_of(planner, ranking, _UNTABULATED // 2)]
    if planner.timed:
        exposure_s = float(decision.setting[EXPOSURE])
        most_s = each_s - (decision.seconds - exposure_s)
        good, pool = (
            [with_exposure(space, each, exposure_s, taken, most_s) for each in part]
            for part in (good, pool)
        )
    good = on_offer(space, good, taken)
    others = spread_out(embed(space, pool), 2 * n, embed(space, good))
    return distinct([*good, *(pool[row] for row in others)])[:n]
