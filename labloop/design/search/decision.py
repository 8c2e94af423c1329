"""Choose the next measurement."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from numpy.random import Generator

from labloop.core.deferred import Stream
from labloop.core.measurement import Setting
from labloop.design.criterion import Criterion, Estimate
from labloop.design.ensemble import Ensemble
from labloop.design.estimators.discrimination import RANKING
from labloop.design.estimators.scoring import Scorer
from labloop.design.exposure import with_step
from labloop.design.search.groups import Group, Planner, Search
from labloop.design.search.lookahead import (
    comparable_share,
    familiar_group,
    is_flat,
    least_measured,
    look_ahead,
    most_amount,
)
from labloop.design.search.ranking import Scored, pool_of, rank, shortlist_of
from labloop.design.settings import on_offer, restrict

# The measurements that a look-ahead spans when the caller names no limit.
_USUAL_MEASUREMENTS = 100
# After a screen, the figure for the log must not cost more than the search did.
_QUICK = replace(RANKING, outcomes=64)


@dataclass(frozen=True)
class Decision:
    """The next setting, and why.

    Attributes
    ----------
    estimate, seconds
        The utility and the instrument time of this one measurement.
    group
        The settings that it was chosen with, at their look-ahead exposures.
    surface
        Every single setting that was tried, best first.
    flat
        Whether no single measurement tells much, in a comparison that does not choose exposures.
    """

    setting: Setting
    estimate: Estimate
    seconds: float
    reason: str
    group: Group
    surface: Sequence[Scored]
    flat: bool = False


def decide(
    ensemble: Ensemble,
    search: Search,
    criterion: Criterion,
    rng: Generator | Stream,
    *,
    taken: Sequence[Setting] = (),
    fixed: Setting | None = None,
    among: Sequence[Setting] = (),
    seconds_left: float = math.inf,
    measurements_left: int | None = None,
    evidence_needed: float | None = None,
) -> Decision:
    """Choose the setting that gains most per second, looking ahead where one step shows little.

    Parameters
    ----------
    taken
        All earlier settings, in order.
    fixed
        Values that some variables must take.
    among
        The only settings to try, if any of them is allowed.
    evidence_needed
        Nats still missing: of the log Bayes factor or, for a target, ln(its sd / the sd wanted).
    """
    if fixed:
        search = replace(search, space=restrict(search.space, fixed))
    planner = Planner(Scorer(ensemble, criterion, rng), search, taken)
    left = max(measurements_left or _USUAL_MEASUREMENTS, 1)
    pool = on_offer(search.space, among, taken) or pool_of(planner, rng)
    most = partial(most_amount, planner, pool[:64], seconds_left, left)
    share = (
        comparable_share(planner, familiar_group(planner, pool), most()) if planner.timed else 1.0
    )
    ranking = rank(planner, pool, share)
    group: Group = (ranking.best,)
    flat = not (planner.timed or criterion.targeted) and is_flat(planner, group)
    if planner.timed or flat:
        group, share = look_ahead(planner, shortlist_of(planner, ranking), share, most(), left)
    reason = (
        ranking.how
        if len(group) == 1
        else f"one of {len(group)} settings that are most informative together"
    )
    setting = least_measured(planner, group) if len(group) > 1 else group[0]
    if planner.timed:
        setting = with_step(planner, setting, group, evidence_needed, seconds_left, left)

    if not (estimate := ranking.estimate):
        # Fresh random numbers, or the winner's luck would be reported as its utility.
        effort = _QUICK if criterion.targeted and not planner.timed else RANKING
        estimate = Scorer(ensemble, criterion, rng, effort)([setting], search.replicates)
    group, _ = planner.expand(group, share * len(group))
    seconds = search.seconds(planner.previous, setting)
    return Decision(setting, estimate, seconds, reason, group, ranking.surface, flat)
