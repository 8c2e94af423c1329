"""Sets of up to three settings, valued over longer acquisitions than the next one.

A group's `amount` is its total exposure in seconds or, in a study that does not choose exposures,
its number of measurements. Its settings share the amount equally.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from labloop.core.errors import InputError
from labloop.core.measurement import EXPOSURE, FloatArray, Setting
from labloop.core.space import CostModel, Space
from labloop.design.criterion import Estimate
from labloop.design.estimators.scoring import Scorer
from labloop.design.settings import Key, key_of, levels

Group = tuple[Setting, ...]
Merit = Callable[[Group], float]

LARGEST_GROUP = 3
# Each rung of a ladder of amounts is this many times the one below.
_RUNG = 4.0
# The lowest, as a share of the exposure so far. No step is much shorter.
_LOWEST_RUNG = 0.05
# A larger group, or a setting not used before, must be this much better to be preferred.
MARGIN = 1.08
_MOST_EVALUATIONS = 1000
# The times to all the settings are kept for this many settings to start from.
_REMEMBERED_STARTS = 256


@dataclass(frozen=True)
class Search:
    """Where and how to look for the next setting.

    Attributes
    ----------
    cost
        None when all settings cost the same.
    overhead_s
        Charged for each cycle, or noise divided by a tiny exposure would win.
    replicates
        Each chosen setting will be measured this many times, and is valued so.
    evaluations
        Settings tried, Sobol points included, when the space is too large to search in full.
    """

    space: Space
    cost: CostModel | None = None
    overhead_s: float = 2.0
    acquisition: str = "ucb"
    replicates: int = 1
    evaluations: int = 32

    def __post_init__(self) -> None:
        if self.acquisition not in ("ucb", "ei"):
            raise InputError(f"unknown acquisition {self.acquisition!r}; choose from ucb, ei")
        if not 4 <= self.evaluations <= _MOST_EVALUATIONS:
            raise InputError(
                f"evaluations = {self.evaluations} is outside 4 to {_MOST_EVALUATIONS}"
            )
        if self.replicates < 1:
            raise InputError(f"replicates = {self.replicates}; it must be at least 1")

    def seconds(self, previous: Setting | None, setting: Setting) -> float:
        """Return the instrument's time for one measurement; without a cost model, its exposure."""
        return self.cost(previous, setting) if self.cost else float(setting.get(EXPOSURE, 0.0))


class Planner:
    """Values and costs groups for one decision, and remembers the values."""

    def __init__(self, scorer: Scorer, search: Search, taken: Sequence[Setting]) -> None:
        self.scorer = scorer
        self.search = search
        self.taken = taken
        self.previous = taken[-1] if taken else None
        self.timed = EXPOSURE in search.space.variables
        # The least and the most that one measurement can add to an amount.
        self.least = self.most = 1.0
        if self.timed:
            exposures_s = [float(level) for level in levels(search.space.variables[EXPOSURE], 4096)]
            self.least, self.most = max(min(exposures_s), max(exposures_s) / 1e6), max(exposures_s)
        self._estimates: dict[tuple, Estimate] = {}

    def seconds_to(self, pool: Sequence[Setting]) -> FloatArray:
        """Return the instrument's time for each setting of a pool, if it is measured next."""
        search = self.search
        previous = None if hasattr(search.cost, "from_anywhere") else self.previous
        known: dict[Key, FloatArray] = self.scorer.ensemble.memo.get(
            "seconds", [pool, search.cost], dict
        )
        if (start := key_of(previous or {})) not in known:
            if len(known) >= _REMEMBERED_STARTS:
                known.clear()
            known[start] = np.array([search.seconds(previous, setting) for setting in pool])
        return known[start]

    @cached_property
    def exposed_s(self) -> float:
        """The exposure of all the measurements so far."""
        return sum(float(each.get(EXPOSURE, 0.0)) for each in self.taken) if self.timed else 0.0

    def expand(self, group: Group, amount: float) -> tuple[Group, int]:
        """Return the group's settings with their exposures, and how often each is measured."""
        share = max(amount / len(group), self.least)
        if self.timed:
            return tuple({**setting, EXPOSURE: share} for setting in group), self.search.replicates
        return group, max(int(share), self.search.replicates)

    def estimate(self, group: Group, amount: float) -> Estimate:
        settings, repeats = self.expand(group, amount)
        key = (repeats, *sorted(hash(key_of(setting)) for setting in settings))
        if key not in self._estimates:
            self._estimates[key] = self.scorer(settings, repeats)
        return self._estimates[key]

    def gain(self, group: Group, amount: float) -> float:
        return self.estimate(group, amount).value - self.scorer.baseline

    def charge_s(self, group: Group, amount: float) -> float:
        """Return the seconds that ranking charges: the instrument's, and each cycle's overhead."""
        settings, repeats = self.expand(group, amount)
        seconds = self.search.seconds
        total = sum(map(seconds, (self.previous, *settings), settings))
        if repeats > 1:
            total += (repeats - 1) * sum(seconds(setting, setting) for setting in settings)
        return max(total + len(settings) * repeats * self.search.overhead_s, 1e-9)

    def rate(self, group: Group, amount: float) -> float:
        return self.gain(group, amount) / self.charge_s(group, amount)

    def amount_for(self, group: Group, gain: float, most: float) -> float:
        """Return the amount, up to `most`, at which a group brings that gain.

        If the group levels off sooner, return the amount that brings most of what it has. The
        amount is found on a ladder, as the estimates are too noisy for a root finder.
        """
        least = max(self.least * len(group), min(_LOWEST_RUNG * self.exposed_s, most))
        n_rungs = math.ceil(math.log(max(most / least, 1.0), _RUNG)) + 1
        amounts, gains = [0.0], [0.0]
        for amount in np.geomspace(least, max(most, least), n_rungs).tolist():
            amounts.append(amount)
            gains.append(max(self.gain(group, amount), gains[-1]))
            if gains[-1] >= gain:
                break
        else:
            if gains[-1] < gain / 8:
                return most
            gain = 0.75 * gains[-1]
        rung = int(np.searchsorted(gains, gain))
        return float(np.interp(gain, gains[rung - 1 : rung + 1], amounts[rung - 1 : rung + 1]))


def best_group(shortlist: Sequence[Setting], merit: Merit, largest: int) -> Group:
    """Find a good group even if its settings are worthless alone.

    The search starts from triples that between them hold every pair. It then exchanges members,
    and drops those that add nothing.
    """
    sets = [(0,), *_covering(len(shortlist), min(largest, len(shortlist)))]
    best = max((tuple(shortlist[row] for row in rows) for rows in sets), key=merit)
    for _ in best:
        rest = best[1:]
        best = max(((*rest, other) for other in shortlist if other not in rest), key=merit)
    return max((part for k in range(len(best)) for part in combinations(best, k + 1)), key=merit)


def _covering(n: int, size: int) -> list[tuple[int, ...]]:
    """Return a few sets of `size` out of `n` items, such that every pair lies in one."""
    missing = set(combinations(range(n), 2)) if size > 1 else set()
    sets = []
    while missing:
        options = combinations(range(n), size)
        sets.append(max(options, key=lambda rows: len(missing & set(combinations(rows, 2)))))
        missing -= set(combinations(sets[-1], 2))
    return sets
