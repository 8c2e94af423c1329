"""The rule that ends a comparison which further measurement is not expected to settle."""

import math
from dataclasses import replace

from labloop import design
from labloop.campaign.beliefs import N_ERRORS
from labloop.campaign.rules.choosing import best_setting, measure_a_check
from labloop.campaign.rules.stopping import model_check, stop_undecided
from labloop.campaign.state import Ruling, State
from labloop.core.measurement import EXPOSURE
from labloop.core.wording import describe_bayes_factor
from labloop.design.search.groups import LARGEST_GROUP


def give_up_below_the_threshold(state: State) -> Ruling:
    """Value the rest of the run. If it stays low, make the checks that are left, and stop.

    A study with a target does not stop, but turns to refining it.
    """
    if state.is_refining:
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
    if not confirmed or _is_too_early(state, horizon):
        return None, state
    misfit, state = model_check(state)
    if misfit:
        return misfit, state
    explanation = (
        "the best measurements that the budget allows would move the Bayes factor by about "
        f"{describe_bayes_factor(max(horizon.value, 0.0))}, under the threshold of {threshold:g}"
    )
    return stop_undecided(state, "below_threshold", explanation)


def _value_the_horizon(state: State) -> tuple[design.Estimate, State]:
    """Return the most evidence that the horizon offers, and count the cycle as low or not."""
    stop, memory = state.question.stop, state.memory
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
    )
    low = not horizon.saturated and _share_of_threshold(state, horizon) < 1
    cycle, constants, until = state.record.cycle, state.constants, 0
    if len(settings) > LARGEST_GROUP:
        until, settings = round(cycle * constants.sweep_growth) + constants.shortest_sweep, ()
    elif not low and settings and decision and decision.flat and not state.space.once:
        until = round(cycle * constants.flat_growth)
    return horizon, replace(state, decision=decision, horizon=horizon.value).remembering(
        low_cycles=memory.low_cycles + 1 if low else 0,
        horizon_plan=[dict(setting) for setting in settings],
        sweep_until=until,
        sweep_nats=horizon.value,
    )


def _share_of_threshold(state: State, horizon: design.Estimate) -> float:
    """Return the most that an estimate may be, over the threshold."""
    return (horizon.value + N_ERRORS * horizon.error) / math.log(state.question.stop.threshold)


def _is_too_early(state: State, horizon: design.Estimate) -> bool:
    """Whether a low estimate may only show how little has been measured so far.

    Under a vague posterior the estimator sees little of what long exposures would tell.
    """
    horizon_s = state.question.stop.horizon_s
    if EXPOSURE not in state.question.space.variables or math.isinf(horizon_s):
        return False
    trust = state.record.seconds / (state.constants.early_share * horizon_s)
    return _share_of_threshold(state, horizon) >= trust
