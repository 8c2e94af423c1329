"""What the rest of a run could still show, for the rule that gives up."""

from collections.abc import Sequence

from numpy.random import Generator

from labloop.core.measurement import Setting
from labloop.design.criterion import Criterion, Estimate
from labloop.design.ensemble import REPORTING_PARTICLES, Ensemble
from labloop.design.estimators.discrimination import STOPPING
from labloop.design.estimators.scoring import Scorer
from labloop.design.search.decision import Decision
from labloop.design.search.groups import LARGEST_GROUP, Group, Planner, Search, best_group
from labloop.design.search.lookahead import familiar_group, most_amount
from labloop.design.search.ranking import pool_of, rank, shortlist_of
from labloop.design.search.spread import spread_plans
from labloop.design.settings import SpaceExhausted, is_listed

# A spread plan takes the search's place only if it is worth this many times the search's sets.
_SPREAD_MARGIN = 2.0


def horizon_value(
    ensemble: Ensemble,
    search: Search,
    rng: Generator,
    *,
    seconds: float,
    measurements: int,
    threshold: float,
    taken: Sequence[Setting] = (),
    decision: Decision | None = None,
    thorough: bool = True,
) -> tuple[Estimate, Group]:
    """Return the kl of the best plan for the whole horizon, and its settings.

    A plan is a set of up to three settings, or many that are spread over the space. Those are
    returned only if a sweep should take the search's place.
    The search ends early once some plan is clearly worth more than `threshold` nats.
    Unless it is `thorough`, it tries no new set, and a low value then proves nothing.
    """
    planner = Planner(Scorer(ensemble, Criterion("kl"), rng), search, taken)
    try:
        pool = pool_of(planner, rng)
    except SpaceExhausted:
        return Estimate(0.0, 0.0), ()
    if search.space.once and is_listed(search.space) and not planner.timed:
        measurements = min(measurements, len(pool) * search.replicates)
    largest = min(LARGEST_GROUP, max(measurements, 1))

    def whole(group: Sequence[Setting]) -> float:
        return most_amount(planner, group, seconds, measurements)

    def worth(group: Group) -> Estimate:
        return planner.estimate(group, whole(group))

    def nats(group: Group) -> float:
        return worth(group).value

    def is_ample(estimate: Estimate) -> bool:
        return estimate.value - 2 * estimate.error > threshold

    groups = [decision.group] if decision else []
    groups.append(familiar_group(planner, pool)[:largest])
    for group in groups:
        if is_ample(worth(group)):
            return worth(group), group
    spread = Estimate(0.0, 0.0)
    affordable = measurements if planner.timed else int(whole(pool[:64]))
    for valuer, plan in spread_plans(planner, pool, affordable // search.replicates, rng):
        estimate = valuer.estimate(plan, whole(plan))
        spread = max(spread, estimate, key=_upper_bound)
        telling = is_ample(estimate) or estimate.saturated
        if telling and estimate.value > _SPREAD_MARGIN * max(map(nats, groups)):
            return estimate, plan
    if not thorough:
        return worth(max(groups, key=nats)), max(groups, key=nats)
    shortlist = shortlist_of(planner, rank(planner, pool, whole(pool[:64])))
    best = max([*groups, best_group(shortlist, nats, largest)], key=nats)
    if is_ample(worth(best)) or worth(best).saturated:
        return worth(best), best
    careful = Scorer(ensemble, Criterion("kl"), rng, STOPPING, REPORTING_PARTICLES)
    return max(careful(*planner.expand(best, whole(best))), spread, key=_upper_bound), best


def _upper_bound(estimate: Estimate) -> tuple[bool, float]:
    return estimate.saturated, estimate.value + 2 * estimate.error
