"""Choose the next measurement, and say what the rest of a run could still show."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from numpy.random import Generator

from labloop.design.criterion import Criterion, Estimate
from labloop.design.discrimination import RANKING, STOPPING, ceiling
from labloop.design.outlook import REPORTING_PARTICLES, Outlook
from labloop.design.plans import LARGEST_PLAN, Plan, Planner, Search
from labloop.design.ranking import (
    Scored,
    channel_of,
    channels,
    earlier_settings,
    pool_of,
    rank,
    scored,
    shortlist_of,
)
from labloop.design.scoring import Scorer
from labloop.design.settings import (
    SpaceExhausted,
    embed,
    grid_settings,
    is_listed,
    restrict,
    spread_out,
    with_exposure,
    without_exposure,
)
from labloop.models.measurement import EXPOSURE, Setting

# A decisive Bayes factor from even odds, for callers that do not say how much is missing.
_DECISIVE_NATS = math.log(100)
# Evidence wanders, so a run that is nearly decisive still aims for this much more.
_LEAST_NATS = 1.0
# Settings are compared over the amount that brings this much: far above the estimators' noise,
# and far below their saturation.
_COMPARED_NATS = 2.5
# A single measurement that brings less than this is too flat to be chosen on its own merit.
_FLAT_NATS = 0.15
# The measurements that a look-ahead spans when the caller names no limit.
_USUAL_MEASUREMENTS = 100
# A step may be this share of the exposure so far, which keeps the number of cycles logarithmic.
_STEP_SHARE = 0.2
# Points of a surface that is too large to list.
_SURVEY_POINTS = 100


@dataclass(frozen=True)
class Decision:
    """The next setting, and why.

    Attributes
    ----------
    estimate, seconds
        The utility and the instrument time of this one measurement.
    plan, plan_estimate
        The settings that it was chosen with, at their look-ahead exposures, and their utility.
    surface
        Every single setting that was tried, best first.
    """

    setting: Setting
    estimate: Estimate
    seconds: float
    reason: str
    plan: Plan
    plan_estimate: Estimate
    surface: tuple[Scored, ...]


def decide(
    outlook: Outlook,
    search: Search,
    criterion: Criterion,
    rng: Generator,
    *,
    taken: Sequence[Setting] = (),
    fixed: Setting | None = None,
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
    evidence_needed
        Nats still missing: of the log Bayes factor or, for a target, ln(its sd / the sd wanted).
    """
    search = replace(search, space=restrict(search.space, fixed))
    planner = Planner(Scorer(outlook, criterion, rng), search, taken)
    left = max(measurements_left or _USUAL_MEASUREMENTS, 1)
    needed = _DECISIVE_NATS if evidence_needed is None else max(evidence_needed, _LEAST_NATS)
    enough, compared = (_as_gain(planner, nats) for nats in (needed, _COMPARED_NATS))
    pool = pool_of(planner, rng)
    most = _most_amount(planner, pool[0], seconds_left, left)
    amount = 1.0
    if planner.timed:
        amount = planner.growth(_handy_plan(planner, pool), compared, most).amount_for(compared)
    ranking = rank(planner, pool, amount, rng)
    plan: Plan = (ranking.settings[0],)
    reason = ranking.how

    if planner.timed or (not criterion.targeted and _is_flat(planner, plan)):
        shortlist = shortlist_of(planner, ranking)
        if not (planner.timed or search.space.once):
            growth = planner.growth(tuple(shortlist[:LARGEST_PLAN]), compared, most)
            amount = growth.amount_for(compared)
        largest = min(LARGEST_PLAN, left)
        plan = planner.best_plan(shortlist, amount, per_second=True, largest=largest)
        if len(plan) > 1:
            reason = f"one of {len(plan)} settings that tell most together"
    setting = _first_step(planner, plan, amount)
    if planner.timed:
        amount = planner.growth(plan, enough, most).amount_for(enough)
        setting = _with_step(planner, setting, plan, amount, seconds_left, left)

    # Fresh random numbers, or the winner's luck would be reported as its worth.
    effort = replace(RANKING, outcomes=64) if criterion.targeted else RANKING
    estimate = Scorer(outlook, criterion, rng, effort)([setting], search.replicates)
    settings, repeats = planner.expand(plan, amount)
    alone = settings == (setting,) and repeats == search.replicates
    plan_estimate = estimate if alone else planner.estimate(plan, amount)
    seconds = search.seconds(planner.previous, setting)
    return Decision(setting, estimate, seconds, reason, settings, plan_estimate, ranking.surface)


def _as_gain(planner: Planner, nats: float) -> float:
    """Express an amount of evidence in the utility's own units, as for two normal predictives."""
    utility = planner.scorer.criterion.utility
    if utility == "kl":
        return min(nats, 1.2 * _DECISIVE_NATS)
    if planner.scorer.criterion.targeted:
        # Importance weights stay healthy while a step shrinks the sd by less than half.
        nats = min(nats, math.log(2))
        return nats if utility == "parameter_information" else 1 - math.exp(-2 * nats)
    room = ceiling(utility, planner.scorer.outlook.weights) - planner.scorer.baseline
    return room * (1 - math.exp(-nats / 4))


def _most_amount(planner: Planner, typical: Setting, seconds: float, measurements: int) -> float:
    """Return the largest amount that the budget holds."""
    if planner.timed:
        return max(min(seconds, measurements * planner.most), planner.least)
    each_s = planner.search.seconds(typical, typical)
    return max(min(measurements, seconds / each_s if each_s else math.inf), 1.0)


def _is_flat(planner: Planner, plan: Plan) -> bool:
    noise = 3 * planner.estimate(plan, 1).error
    return planner.gain(plan, 1) < max(_as_gain(planner, _FLAT_NATS), noise)


def _first_step(planner: Planner, plan: Plan, amount: float) -> Setting:
    """Start a plan with its best single setting or, if none shows much, its least measured."""
    if len(plan) == 1:
        return plan[0]
    best = max(plan, key=lambda setting: planner.rate((setting,), amount / len(plan)))
    if planner.gain((best,), amount / len(plan)) > planner.gain(plan, amount) / (3 * len(plan)):
        return best
    measured = {channel_of(setting): 0.0 for setting in plan}
    for setting in planner.taken:
        if channel_of(setting) in measured:
            measured[channel_of(setting)] += float(setting.get(EXPOSURE, 1.0))
    return min(plan, key=lambda setting: measured[channel_of(setting)])


def _with_step(
    planner: Planner, setting: Setting, plan: Plan, to_go_s: float, seconds_left: float, left: int
) -> Setting:
    """Choose the exposure, given the plan's total exposure to a verdict.

    Steps of t seconds waste (to_go / t) * overhead on cycles, and t / 2 past the verdict. The sum
    is least at t = sqrt(2 * overhead * to_go).
    """
    search = planner.search
    overhead_s = planner.charge_s(plan, 0) / (len(plan) * search.replicates) - planner.least
    overhead_s = max(overhead_s, search.overhead_s)
    so_far_s = sum(float(each.get(EXPOSURE, 0.0)) for each in planner.taken)
    step_s = math.sqrt(2 * overhead_s * to_go_s)
    step_s = max(step_s, min(_STEP_SHARE * so_far_s, to_go_s / len(plan)))
    # Early forecasts are vague, and a short measurement sharpens them.
    step_s = min(step_s, max(so_far_s, 4 * overhead_s))
    step_s = min(max(step_s, to_go_s / left), seconds_left - overhead_s)
    return with_exposure(search.space, setting, step_s, planner.taken)


def horizon_value(
    outlook: Outlook,
    search: Search,
    rng: Generator,
    *,
    seconds: float,
    measurements: int,
    threshold: float,
    taken: Sequence[Setting] = (),
    decision: Decision | None = None,
) -> Estimate:
    """Return the kl of the best set of up to three settings, given the whole horizon.

    The search ends early once some set is clearly worth more than `threshold` nats.
    """
    planner = Planner(Scorer(outlook, Criterion("kl"), rng), search, taken)
    try:
        pool = pool_of(planner, rng)
    except SpaceExhausted:
        return Estimate(0.0, 0.0)
    if search.space.once and is_listed(search.space) and not planner.timed:
        measurements = min(measurements, len(pool) * search.replicates)
    most = _most_amount(planner, pool[0], seconds, measurements)

    def settles_it(option: tuple[Plan, float]) -> bool:
        estimate = planner.estimate(*option)
        return estimate.value - 2 * estimate.error > threshold

    largest = min(LARGEST_PLAN, max(measurements, 1))
    plans = [decision.plan] if decision else []
    plans.append(_handy_plan(planner, pool)[:largest])
    if easy := next(filter(settles_it, ((plan, most) for plan in plans)), None):
        return planner.estimate(*easy)
    shortlist = shortlist_of(planner, rank(planner, pool, most, rng))
    plans.append(planner.best_plan(shortlist, most, per_second=False, largest=largest))
    # More data never tells less, but a very sharp predictive is harder to estimate, so a shorter
    # plan may give the better bound.
    options = [(plan, most / shorter) for plan in plans for shorter in (1, 8, 64)]
    best = max(options, key=lambda option: planner.gain(*option))
    if settles_it(best):
        return planner.estimate(*best)
    careful = Scorer(outlook, Criterion("kl"), rng, STOPPING, REPORTING_PARTICLES)
    return careful(*planner.expand(*best))


def _handy_plan(planner: Planner, pool: Sequence[Setting]) -> Plan:
    """Return a plan that costs no search: the most measured settings, or any spread-out ones."""
    points = embed(without_exposure(planner.search.space), pool)
    spread = [pool[row] for row in spread_out(points, LARGEST_PLAN)]
    return tuple(channels([*earlier_settings(planner), *spread])[:LARGEST_PLAN])


def survey(
    outlook: Outlook,
    search: Search,
    criterion: Criterion,
    rng: Generator,
    *,
    fixed: Setting | None = None,
) -> tuple[Scored, ...]:
    """Return the utility of every setting of a small space, or of an even grid on a large one."""
    space = restrict(search.space, fixed)
    scorer = Scorer(outlook, criterion, rng, replace(RANKING, outcomes=1000), 4000)
    planner = Planner(scorer, replace(search, space=space), ())
    grid = grid_settings(space, 256 if is_listed(space) else _SURVEY_POINTS)
    grid.sort(key=lambda setting: [(isinstance(v, str), v) for v in setting.values()])
    return tuple(scored(planner, setting, float(setting.get(EXPOSURE, 1))) for setting in grid)
