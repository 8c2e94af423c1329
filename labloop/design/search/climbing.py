"""A search near the best settings of a pool, for a space that the pool covers too coarsely.

It is an evolution strategy. A screen values a whole generation in one pass.
"""

from collections.abc import Sequence

import numpy as np

from labloop.core.measurement import FloatArray, Setting
from labloop.design.search.groups import Planner
from labloop.design.settings import allowed, at_fractions, distinct, fractions_of, n_levels

# The best settings so far, and the new ones that are tried near them in each round.
_PARENTS, _CHILDREN = 8, 42
# A smaller share of the utility is not worth searching for.
_SMALL_GAIN = 0.03
# The search ends after this many rounds in a row with no more than that, or after the last round.
_PATIENCE, _ROUNDS_PER_VARIABLE = 2, 2
# In units of each variable's range.
_SHORTEST_STEP, _LONGEST_STEP = 0.002, 0.2


def is_resolved(planner: Planner, rates: FloatArray) -> bool:
    """Whether so many of a pool's `rates`, highest first, are alike that they surround the peak."""
    n_alike = 2 * _n_free(planner)
    return len(rates) > n_alike and bool(rates[n_alike] > (1 - _SMALL_GAIN) * rates[0])


def climb(planner: Planner, starts: Sequence[Setting]) -> list[tuple[Setting, float]]:
    """Return the best settings that are found near these, best first, with their utilities."""
    search, rng = planner.search, np.random.default_rng(planner.scorer.seed)
    parents, found, idle, record = distinct(starts), [], 0, 0.0
    for _ in range(_ROUNDS_PER_VARIABLE * _n_free(planner) + _PATIENCE):
        points = _children(fractions_of(search.space, parents), rng)
        tried = [
            *parents,
            *allowed(search.space, at_fractions(search.space, points), planner.taken),
        ]
        # Repeats keep the number the same, so that every round is valued by the same particles.
        tried = (tried * (_PARENTS + _CHILDREN))[: _PARENTS + _CHILDREN]
        if (screened := planner.scorer.screen(tried)) is None:
            break
        seconds = np.array([search.seconds(planner.previous, setting) for setting in tried])
        rates = screened.values / np.maximum(seconds + search.overhead_s, 1e-9)
        order = (-rates).argsort(kind="stable")
        parents = distinct(tried[row] for row in order)[:_PARENTS]
        found = [(each, float(screened.values[tried.index(each)])) for each in parents]
        idle = 0 if rates.max() > (1 + _SMALL_GAIN) * record else idle + 1
        record = max(record, rates.max()) if not idle else record
        if idle >= _PATIENCE:
            break
    return found


def _children(parents: FloatArray, rng: np.random.Generator) -> FloatArray:
    """Step at random from the parents, the best most often, and from their mean."""
    shares = 1 / np.arange(1, len(parents) + 1)
    shares /= shares.sum()
    mean = shares @ parents
    centres = np.where(
        rng.random((_CHILDREN, 1)) < 0.5,
        mean,
        parents[rng.choice(len(parents), _CHILDREN, p=shares)],
    )
    spread = np.sqrt(shares @ ((parents - mean) ** 2).mean(axis=1))
    # The parents may be on different peaks, so steps of many lengths are tried.
    steps = spread * np.exp(rng.normal(-0.5, 1.0, (_CHILDREN, 1)))
    steps = steps.clip(_SHORTEST_STEP, _LONGEST_STEP)
    return (centres + steps * rng.standard_normal(centres.shape)).clip(0, 1)


def _n_free(planner: Planner) -> int:
    return sum(n_levels(variable) > 1 for variable in planner.search.space.variables.values())
