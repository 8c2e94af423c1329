"""Choose the next measurement, and say what the rest of a run could still show."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from numpy.random import Generator

from labloop.design.criterion import Criterion, Estimate
from labloop.design.discrimination import RANKING, STOPPING, ceiling
from labloop.design.outlook import REPORTING_PARTICLES, Outlook
from labloop.design.plans import (
    LARGEST_PLAN,
    MARGIN,
    Plan,
    Planner,
    Search,
    grown_plan,
    searched_plan,
)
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
# Settings are compared over the amount that brings this much: well above the estimators' noise,
# and short enough that a setting which soon levels off still shows its early worth.
_COMPARED_NATS = 1.0
# Information levels off, so the way to a verdict is about this much longer than its start suggests.
_SLOWING = 1.5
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
    pool = pool_of(planner, rng)
    most = _most_amount(planner, pool[0], seconds_left, left)
    share = _comparable_share(planner, _handy_plan(planner, pool), most) if planner.timed else 1.0
    ranking = rank(planner, pool, share, rng)
    plan: Plan = (ranking.settings[0],)
    if planner.timed or (not criterion.targeted and _is_flat(planner, plan)):
        plan, share = _look_ahead(planner, shortlist_of(planner, ranking), share, most, left)
    reason = ranking.how if len(plan) == 1 else f"one of {len(plan)} that tell most together"
    setting, amount = _first_step(planner, plan, share), share * len(plan)
    if planner.timed:
        needed = _DECISIVE_NATS if evidence_needed is None else max(evidence_needed, _LEAST_NATS)
        compared = _as_gain(planner, _COMPARED_NATS)
        to_go_s = planner.amount_for(plan, compared, most) * _SLOWING * needed / _COMPARED_NATS
        setting = _with_step(planner, setting, plan, min(to_go_s, most), seconds_left, left)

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
        return nats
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


def _comparable_share(planner: Planner, plan: Plan, most: float) -> float:
    """Return the amount for each setting at which plans like this one are best compared."""
    share = planner.amount_for(plan, _as_gain(planner, _COMPARED_NATS), most) / len(plan)
    # No step is much shorter than the moves around it.
    return max(share, _overhead_s(planner, plan[:1]) if planner.timed else 1.0)


def _look_ahead(
    planner: Planner, shortlist: list[Setting], share: float, most: float, left: int
) -> tuple[Plan, float]:
    """Return the plan that gains most per second, and the amount that each setting was given."""
    compared = _as_gain(planner, _COMPARED_NATS)
    if not planner.timed and not planner.search.space.once:
        share = _comparable_share(planner, tuple(shortlist[:LARGEST_PLAN]), most)
    elif planner.timed and planner.gain((shortlist[0],), share) > 2 * compared:
        share = _comparable_share(planner, (shortlist[0],), most)

    def worth(plan: Plan) -> float:
        return planner.rate(plan, share * len(plan)) / _prejudice(planner, plan)

    shows_alone = planner.gain((shortlist[0],), share) > compared / 3
    find = grown_plan if shows_alone else searched_plan
    return find(shortlist, worth, min(LARGEST_PLAN, left)), share


def _prejudice(planner: Planner, plan: Plan) -> float:
    """Return the margin that a plan must win by: some for each setting, and for each new one."""
    used = set(map(channel_of, earlier_settings(planner))) if planner.timed else None
    n_new = sum(used is not None and channel_of(setting) not in used for setting in plan)
    return MARGIN ** (len(plan) / 2 + n_new / len(plan))


def _first_step(planner: Planner, plan: Plan, share: float) -> Setting:
    """Start a plan with its best single setting or, if none shows much, its least measured."""
    if len(plan) == 1:
        return plan[0]
    best = max(plan, key=lambda setting: planner.rate((setting,), share))
    if planner.gain((best,), share) > planner.gain(plan, share * len(plan)) / (3 * len(plan)):
        return best
    measured = {channel_of(setting): 0.0 for setting in plan}
    for setting in planner.taken:
        if channel_of(setting) in measured:
            measured[channel_of(setting)] += float(setting.get(EXPOSURE, 1.0))
    return min(plan, key=lambda setting: measured[channel_of(setting)])


def _overhead_s(planner: Planner, plan: Plan) -> float:
    """Return what a step costs beyond its exposure. A move that is made only once is left out."""
    search, (settings, _) = planner.search, planner.expand(plan, 0)
    return max(search.seconds(settings[-1], settings[0]) - planner.least, 0.0) + search.overhead_s


def _with_step(
    planner: Planner, setting: Setting, plan: Plan, to_go_s: float, seconds_left: float, left: int
) -> Setting:
    """Choose the exposure, given the plan's total exposure to a verdict.

    Steps of t seconds waste (to_go / t) * overhead on cycles, and t / 2 past the verdict. The sum
    is least at t = sqrt(2 * overhead * to_go).
    """
    search = planner.search
    overhead_s = _overhead_s(planner, plan)
    so_far_s = sum(float(each.get(EXPOSURE, 0.0)) for each in planner.taken)
    step_s = math.sqrt(2 * overhead_s * to_go_s)
    step_s = max(step_s, min(_STEP_SHARE * so_far_s, to_go_s / len(plan)), to_go_s / left)
    # Early forecasts are vague and a short measurement sharpens them, so the total exposure at
    # most doubles in a step, unless too few steps are left for that.
    step_s = min(step_s, max(so_far_s, 4 * overhead_s, to_go_s * 0.5 ** (left - 1)))
    shortest = {**setting, EXPOSURE: planner.least}
    moves_s = search.seconds(planner.previous, shortest) - planner.least
    most_s = (seconds_left - moves_s) / search.replicates
    return with_exposure(search.space, setting, step_s, planner.taken, most_s)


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
    plans.append(searched_plan(shortlist, lambda plan: planner.gain(plan, most), largest))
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
