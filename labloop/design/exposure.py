"""How long the next acquisition should be."""

import math

from labloop.core.measurement import EXPOSURE, Setting
from labloop.design.search.groups import Group, Planner
from labloop.design.search.lookahead import COMPARED_NATS, as_gain, most_amount, step_overhead_s
from labloop.design.settings import with_exposure

# A decisive Bayes factor from even odds, for callers that do not say how much is missing.
_DECISIVE_NATS = math.log(100)
# A step may be a share of the exposure so far, which keeps the number of cycles logarithmic.
# A small share notices a verdict sooner, and a large one makes few measurements last the budget.
_STEP_SHARES = (0.1, 0.2)


def _to_go_s(planner: Planner, compared_s: float, needed: float) -> float:
    """Return the exposure that a group needs to gain the nats that are still missing."""
    if planner.scorer.criterion.targeted:
        # That exposure doubles the precision, which must grow by a factor of exp(2 * needed).
        return compared_s * math.expm1(2 * min(max(needed, 0.05), _DECISIVE_NATS))
    return compared_s * needed / COMPARED_NATS


def _growing_s(so_far_s: float, lasting: float) -> float:
    return min(max(lasting, _STEP_SHARES[0]), _STEP_SHARES[1]) * so_far_s


def _doubling_s(so_far_s: float, overhead_s: float, to_go_s: float, left: int) -> float:
    """Return the step that doubles the exposure, or more if too few steps are left for that.

    Early forecasts are vague, and a short measurement sharpens them.
    """
    return max(so_far_s, 4 * overhead_s, to_go_s * 0.5 ** (left - 1))


def with_step(
    planner: Planner,
    setting: Setting,
    group: Group,
    evidence_needed: float | None,
    seconds_left: float,
    left: int,
) -> Setting:
    """Give a group's first setting its exposure, with `left` measurements in the budget.

    If the group needs to_go seconds to a verdict, steps of t seconds waste (to_go / t) * overhead
    on cycles, and t / 2 past the verdict. The sum is least at t = sqrt(2 * overhead * to_go).
    """
    search, most_s = planner.search, most_amount(planner, group, seconds_left, left)
    needed = _DECISIVE_NATS if evidence_needed is None else evidence_needed
    compared_s = planner.amount_for(group, as_gain(planner, COMPARED_NATS), most_s)
    to_go_s = min(_to_go_s(planner, compared_s, needed), most_s)
    overhead_s = step_overhead_s(planner, group)
    so_far_s = planner.exposed_s
    step_s = math.sqrt(2 * overhead_s * to_go_s)
    lasting = (1 + most_s / max(so_far_s, planner.least)) ** (1 / left) - 1
    step_s = max(step_s, min(_growing_s(so_far_s, lasting), to_go_s / len(group)), to_go_s / left)
    if planner.scorer.criterion.targeted:
        # Precision grows steadily, so no lucky early finish rewards short steps.
        step_s = max(step_s, to_go_s / (len(group) + 1))
    step_s = min(step_s, _doubling_s(so_far_s, overhead_s, to_go_s, left))
    shortest = {**setting, EXPOSURE: planner.least}
    moves_s = search.seconds(planner.previous, shortest) - planner.least
    room_s = (seconds_left - moves_s) / search.replicates
    return with_exposure(search.space, setting, step_s, planner.taken, room_s)
