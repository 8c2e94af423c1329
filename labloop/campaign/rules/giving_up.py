"""The rule that ends a comparison which further measurement is not expected to settle."""

import math
from dataclasses import replace

from labloop import design
from labloop.campaign.beliefs import N_ERRORS
from labloop.campaign.rules.choosing import best_setting, measure_a_check
from labloop.campaign.rules.stopping import model_check, stop_undecided
from labloop.campaign.state import Ruling, State
from labloop.core.measurement import EXPOSURE
from labloop.core.space import extent
from labloop.core.wording import describe_bayes_factor
from labloop.design.search.groups import LARGEST_GROUP


def give_up_below_the_threshold(state: State) -> Ruling:
    """Value the rest of the run. If it stays low, make the checks that are left, and stop.

    A study with a target does not stop, but turns to refining it.
    """
    if state.is_refining or (state.plan and _is_too_early(state)):
        return None, state
    if state.follows_the_horizon:
        return None, replace(state, horizon=state.memory.sweep_nats)
    horizon, state = _value_the_horizon(state)
    threshold, low_cycles = state.question.stop.threshold, state.memory.low_cycles
    if state.question.goal or not low_cycles:
        return None, state
    confirmed = low_cycles >= state.constants.low_cycles_to_stop
    if confirmed or horizon.value < state.constants.flat_share * math.log(threshold):
        check, state = measure_a_check(state, "before giving up")
        if check:
            return check, state
    if not confirmed:
        return None, state
    misfit, state = model_check(state)
    if misfit:
        return misfit, state
    explanation = (
        "the best measurements that the budget allows would change the Bayes factor by about "
        f"{describe_bayes_factor(max(horizon.value, 0.0))}, under the threshold of {threshold:g}"
    )
    return stop_undecided(state, "below_threshold", explanation)


def _value_the_horizon(state: State) -> tuple[design.Estimate, State]:
    """Return the most evidence that the horizon offers, and count the cycle as low or not."""
    stop, memory, may_stop = state.question.stop, state.memory, not _is_too_early(state)
    # The search's own choice often settles the test, but after a low cycle it will seldom be used.
    decision = None if state.plan or memory.low_cycles else best_setting(state)
    horizon, settings = design.horizon_value(
        state.ensemble,
        state.search,
        state.rng("horizon"),
        seconds=stop.horizon_s,
        measurements=stop.horizon_measurements or stop.max_measurements,
        threshold=math.log(stop.threshold),
        taken=state.record.taken,
        decision=decision,
        thorough=may_stop,
    )
    most_nats = horizon.value + N_ERRORS * horizon.error
    low = may_stop and not horizon.saturated and most_nats < math.log(stop.threshold)
    cycle, constants, until = state.record.cycle, state.constants, 0
    # A fixed plan's step is a small part of a run with exposures, and moves beliefs as slowly.
    is_slow = decision.flat if decision else state.plan and EXPOSURE in state.space.variables
    if len(settings) > LARGEST_GROUP:
        until, settings = round(cycle * constants.sweep_growth) + constants.shortest_sweep, ()
    elif not low and settings and is_slow and not state.space.once:
        until = round(cycle * constants.flat_growth)
    return horizon, replace(state, decision=decision, horizon=horizon.value).remembering(
        low_cycles=memory.low_cycles + 1 if low else 0,
        horizon_plan=[dict(setting) for setting in settings],
        sweep_until=until,
        sweep_nats=horizon.value,
    )


def _is_too_early(state: State) -> bool:
    """Whether a low estimate may only show how little has been measured so far.

    Under a vague posterior the estimator sees little of what long exposures would tell: a FRET run
    that goes on to a verdict is often valued at under 0.3 nats after its controls.
    """
    stop, variables = state.question.stop, state.question.space.variables
    if EXPOSURE not in variables or math.isinf(stop.horizon_s):
        return False
    measurements = stop.horizon_measurements or stop.max_measurements
    horizon_s = min(stop.horizon_s, measurements * extent(variables[EXPOSURE])[1])
    return state.record.seconds < state.constants.early_share * horizon_s
