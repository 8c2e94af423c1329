"""Many settings optimised as a whole, by exchanging one for another while that helps."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.random import Generator
from scipy.special import expit, softmax

from labloop.core.measurement import EXPOSURE, FloatArray, Setting
from labloop.design.batch import pool_for
from labloop.design.criterion import Criterion
from labloop.design.ensemble import Ensemble, IndexArray
from labloop.design.estimators.rival_fits import Fits, Truths
from labloop.design.search.groups import Search
from labloop.design.settings import embed, spread_out

# There are fewer truths, within these limits, where their slopes would number more than this.
_FEWEST_TRUTHS, _MOST_TRUTHS, _SLOPES = 32, 400, 4_000_000
_MOST_VALUES = 16
# Each round fits the hypotheses again, and then offers every well an exchange.
_ROUNDS = 3
# expit(1.7 z) is within 0.01 of the normal integral, and its tails keep a slope for longer.
_PROBIT = 1.7


@np.errstate(all="ignore")
def choose_plate(
    ensemble: Ensemble,
    search: Search,
    criterion: Criterion,
    size: int,
    rng: Generator,
    *,
    taken: Sequence[Setting] = (),
    given: Sequence[Setting] = (),
    seconds_left: float = math.inf,
    evidence_needed: float = math.log(100),
) -> list[Setting] | None:
    """Choose up to `size` settings, to be measured together with those `given`.

    They bring the best chance of the `evidence_needed` or, for a targeted criterion, the most
    precision, for their time. None means that the outcomes do not allow it, as histograms do not.
    """
    space, n_values = search.space, ensemble.analysis.n_values
    if n_values is None or n_values > _MOST_VALUES or EXPOSURE in space.variables:
        return None
    pool = pool_for(space, size, rng, [*taken, *given])
    n_slopes = len(pool) * n_values * sum(each.shape[1] + 1 for each in ensemble.populations)
    n_truths = min(max(_SLOPES // n_slopes, _FEWEST_TRUTHS), _MOST_TRUTHS)
    with_target = criterion.utility == "variance_reduction"
    truths = Truths(ensemble, [*pool, *given], n_truths, with_target=with_target)
    if truths.alive < 0.9:
        return None

    previous = taken[-1] if taken else None
    seconds = np.array([search.seconds(previous, each) for each in pool]) * search.replicates
    charges_s = np.maximum(seconds + search.overhead_s * search.replicates, 1e-9)
    worth = partial(_worth, ensemble, criterion, truths.hypotheses, evidence_needed)

    def counts(members: IndexArray) -> FloatArray:
        wells = np.bincount(members, minlength=len(pool))
        return np.r_[wells * search.replicates, np.ones(len(given))]

    def best_with(fits: Sequence[Fits], others: IndexArray, before: float) -> int:
        gains = worth(fits, counts(others), search.replicates)[: len(pool)] - before
        rates = gains / (charges_s[others].sum() + charges_s)
        if space.once:
            rates[others] = np.nan
        return int(np.nan_to_num(rates, nan=-np.inf).argmax())

    def optimised(size: int) -> IndexArray:
        members = np.resize(spread_out(embed(space, pool), size), size)
        for _ in range(_ROUNDS):
            fits = truths.fit(counts(members))
            before = worth(fits, counts(members[:0]), 0)[0]
            # Once a setting has kept one well, its other wells need no trial in this round.
            kept = set()
            for well, member in enumerate(members.tolist()):
                if member not in kept:
                    members[well] = best_with(fits, np.delete(members, well), before)
                if members[well] == member:
                    kept.add(member)
        return members

    size = min(size, len(pool)) if space.once else size
    while size:
        members = optimised(size)
        if (total_s := seconds[members].sum()) <= seconds_left:
            return [pool[index] for index in members]
        # Fewer good wells tell more than many of the quickest.
        size = int(size * seconds_left / total_s)
    return []


def _worth(
    ensemble: Ensemble,
    criterion: Criterion,
    true: IndexArray,
    evidence_needed: float,
    fits: Sequence[Fits],
    counts: FloatArray,
    repeats: int,
) -> FloatArray:
    """Value the plate that has these counts, with each setting in turn added `repeats` times."""
    learned = [each.with_each(counts, repeats) for each in fits]
    chi_squared, log_shrinkage, squared_error = map(np.array, zip(*learned, strict=True))
    log_weights, own = np.log(ensemble.weights), (true, np.arange(len(true)))
    log_odds = log_weights[:, None, None] - chi_squared / 2 - log_shrinkage
    # Both targeted values are precisions, which unlike variances grow in step with the effort.
    if criterion.utility == "variance_reduction":
        errors = (softmax(log_odds, axis=0) * squared_error).sum(axis=0)
        return np.exp(-np.log(errors + 1e-100).mean(axis=0))
    if criterion.targeted:
        n_dimensions = max(*(each.shape[1] for each in ensemble.populations), 1)
        return np.exp(2 * log_shrinkage[own].mean(axis=0) / n_dimensions)
    wanted = np.ptp(np.sort(log_weights)[-2:]) + evidence_needed
    # Noise scatters a log Bayes factor by the distance between the two fits.
    scatter = np.sqrt(1 + np.abs(chi_squared - chi_squared[own]))
    chances = expit(_PROBIT * (log_odds[own] - log_odds - wanted) / scatter)
    chances[own] = 1
    return chances.prod(axis=0).mean(axis=0)
