"""The rules that choose a setting. Each raises `SpaceExhausted` if its setting cannot be had."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from labloop import design
from labloop.campaign.proposal import Proposal, chosen_as
from labloop.campaign.rules.opening import first_look, next_opening
from labloop.campaign.state import Ruling, State, random_stream
from labloop.core.deferred import Deferred, Stream
from labloop.core.measurement import EXPOSURE, Measurement, Setting, channel_of
from labloop.core.space import extent
from labloop.design.settings import (
    SpaceExhausted,
    allowed,
    candidates,
    constrained,
    embed,
    random_setting,
    restrict,
    space_filling_setting,
    with_exposure,
    without_exposure,
)
from labloop.models.memory import FROM_TABLE

# Of a long table, this many of the last settings are searched for checks.
_SEARCHED_SETTINGS = 1000
_OUT_OF_TIME = "the next measurement would exceed the time budget"


def finish_the_replicates(state: State) -> Ruling:
    previous, owed = state.record.previous, state.record.repeats % state.question.replicates
    if not previous or not owed or state.is_resting(previous):
        return None, state
    # The replicates of a batch may come in any order.
    if _came_with_others(state.record.data[-1]):
        return None, state
    return _measure(state, "replicate", "a replicate", _affordable(state, previous)), state


def measure_what_the_analysis_needs(state: State, in_full: bool = False) -> Ruling:
    """Take the opening measurements. The search chooses the variables that one leaves open."""
    opening = next_opening(state)
    if opening is None:
        return None, state
    if opening.keys() != state.space.variables.keys():
        return _measure_scored(state, "opening", best_setting(state, fixed=opening)), state
    setting = opening if in_full else first_look(state, opening)
    return _measure(state, "opening", "the analysis needs this measurement first", setting), state


def check_before_a_verdict(state: State) -> Ruling:
    """Fill the space once the lead is decisive, or while a late lead can still be checked."""
    if state.is_decisive or _is_last_chance_for_checks(state):
        return measure_a_check(state, "before a verdict")
    return None, state


def follow_the_plan(state: State) -> Ruling:
    plan, taken = state.plan, state.record.taken
    if plan is None:
        return None, state
    if plan.draw == "random":
        setting = random_setting(state.space, state.rng("plan"), taken, plan.fixed)
    else:
        start = state.memory.n_planned % len(plan.settings)
        turns = plan.settings[start:] + plan.settings[:start]
        setting = next((each for each in turns if allowed(state.space, [each], taken)), {})
    if not setting:
        raise SpaceExhausted("every setting of the plan has been used")
    return _measure(state, "plan", "next in the plan", _affordable(state, setting)), state


def continue_the_sweep(state: State) -> Ruling:
    """Spread the budget over the space, where the rule that gives up has found that best."""
    if not state.is_sweeping:
        return None, state
    setting = design.next_of_sweep(
        state.ensemble, state.search, state.rng("sweep"), state.record.taken
    )
    if EXPOSURE in setting:
        setting = best_setting(state, {k: v for k, v in setting.items() if k != EXPOSURE}).setting
    if state.question.cost(None, setting) > state.seconds_left:
        return None, state
    reason = "part of a scan, which is more informative than a few settings"
    return _measure(state, "sweep", reason, setting), state


def measure_the_most_useful(state: State) -> Ruling:
    return _measure_scored(state, "utility", state.decision or best_setting(state)), state


def best_setting(state: State, fixed: Setting | None = None) -> design.Decision:
    """Search for the setting that gains most per second, among those that the time allows."""
    decide = partial(
        design.decide,
        state.ensemble,
        criterion=state.criterion,
        rng=Stream(random_stream, state.seed, state.record.cycle, "search"),
        taken=state.record.taken,
        fixed=fixed,
        among=state.memory.horizon_plan if state.follows_the_horizon else (),
        seconds_left=state.seconds_left - _reserved_s(state),
        measurements_left=max(state.measurements_left - _reserved_measurements(state), 1),
        evidence_needed=evidence_needed(state),
    )

    def fits(setting: Setting) -> bool:
        if EXPOSURE in setting:
            # The search sizes the exposure, so the shortest must fit.
            setting = {**setting, EXPOSURE: extent(state.space.variables[EXPOSURE])[0]}
        return state.question.cost(None, setting) <= state.seconds_left

    decision = decide(state.search)
    if fits(decision.setting):
        return decision
    try:
        return decide(replace(state.search, space=constrained(state.space, "it must fit", fits)))
    except SpaceExhausted:
        raise SpaceExhausted(_OUT_OF_TIME) from None


def _reserved_measurements(state: State) -> int:
    """Return how many measurements the checks will take, which exposures cannot count on."""
    return 0 if state.is_refining else max(state.checks_left, 0) * state.question.replicates


def _reserved_s(state: State) -> float:
    return 0.0 if state.is_refining else min(_checks_seconds(state), state.seconds_left / 2)


def needed_margin(state: State) -> float:
    """Return the lead, in nats, at which a verdict is next examined."""
    return max(math.log(state.question.stop.decisive), state.memory.wanted_margin)


def evidence_needed(state: State) -> float | None:
    """Return the nats still missing, of the Bayes factor or of the target's precision."""
    if not state.criterion.targeted:
        lacking = needed_margin(state) - state.beliefs.lead.margin
        return lacking if 0 < lacking < math.inf else math.log(state.question.stop.decisive)
    if EXPOSURE not in state.space.variables or not state.targets:
        return None
    pursued = state.targets[0]
    return math.log(pursued.distance) if pursued.wanted_sd and pursued.distance > 1 else None


def measure_a_check(state: State, when: str) -> Ruling:
    check, state = next_check(state)
    reason = f"far from earlier settings, to test the hypotheses {when}"
    return _measure(state, "check", reason, _affordable(state, check)) if check else None, state


def next_check(state: State) -> tuple[Setting | None, State]:
    """Return the next space-filling setting, if any is needed. A filled space is remembered."""
    question, sample = state.question, state.question.main_sample
    if state.checks_left <= 0 or len(question.prior) == 1:
        return None, state
    state = state.remembering(n_checks=max(state.memory.n_checks, checks_shown(state)))
    if state.checks_left <= 0:
        return None, state
    taken = [each for each in state.record.taken if sample.items() <= each.items()]
    try:
        setting = space_filling_setting(state.space, taken, state.rng("check"), sample)
    except SpaceExhausted:
        return None, state
    if is_near(state, setting, taken):
        return None, state.remembering(n_checks=question.stop.checks)
    setting = _shortened(state, setting)
    room_s = state.seconds_left / (state.checks_left * question.replicates)
    excess_s = question.cost(None, setting) - room_s
    if EXPOSURE in setting and excess_s > 0:
        wanted_s, taken = float(setting[EXPOSURE]), state.record.taken
        setting = with_exposure(state.space, setting, wanted_s, taken, wanted_s - excess_s)
    return setting, state


def checks_shown(state: State) -> int:
    """Count the checks among measurements that were not proposed one by one.

    They are those that a batch held as checks or, in tables, those that could have been.
    """
    kinds = ("check", "plan") if state.plan and state.plan.draw else ("check",)
    sound = [each for each in state.record.told if not each.suspect]
    held = {channel_of(each.setting) for each in sound if chosen_as(each) in kinds}
    if not any(each.details.get(FROM_TABLE) for each in state.record.data):
        return len(held)
    return max(len(held), _lone_settings(state))


def _lone_settings(state: State) -> int:
    """Count the settings that lie about as far from the other data as a new check would.

    As many settings as the leader has parameters are needed to fit it, and test nothing.
    """
    from scipy.spatial.distance import cdist  # Slow to import.

    question, gap = state.question, state.constants.filled_gap
    space, sample = without_exposure(question.space), question.main_sample
    taken = [each.setting for each in state.record.data if sample.items() <= each.setting.items()]
    points = embed(space, taken[-_SEARCHED_SETTINGS:])
    apart = points[:1]
    for point in points:
        if cdist([point], apart).min() >= gap:
            apart = np.vstack([apart, point])
    n_spare = len(apart) - state.beliefs.posteriors[state.beliefs.leader].particles.shape[1]
    if n_spare <= 0 or len(apart) < 2:
        return 0
    pool = candidates(restrict(question.space, sample), 128, state.rng("lone"))
    widest_gap = cdist(embed(space, pool), points).min(axis=1).max()
    nearest = np.sort(cdist(apart, apart), axis=1)[:, 1]
    return min(int((nearest >= widest_gap - gap).sum()), n_spare)


def _came_with_others(measurement: Measurement) -> bool:
    return bool(chosen_as(measurement) or measurement.details.get(FROM_TABLE))


def is_near(state: State, setting: Setting, others: Sequence[Setting]) -> bool:
    """Whether one of the others stands in for a setting, as far as filling the space goes."""
    points = embed(without_exposure(state.question.space), [setting, *others])
    return bool((np.linalg.norm(points[1:] - points[0], axis=1) < state.constants.filled_gap).any())


def _shortened(state: State, setting: Setting) -> Setting:
    if EXPOSURE not in setting:
        return setting
    wanted_s = state.constants.check_exposure_share * float(setting[EXPOSURE])
    return with_exposure(state.space, setting, wanted_s, state.record.taken)


def _checks_seconds(state: State) -> float:
    """Return about how long the checks that are left will take, judging by the last measurement."""
    if state.checks_left <= 0 or state.record.previous is None:
        return 0.0
    each_s = state.question.cost(None, _shortened(state, state.record.previous))
    return state.checks_left * state.question.replicates * each_s


def _is_last_chance_for_checks(state: State) -> bool:
    question, record = state.question, state.record
    if question.goal and not question.goal.decide_first:
        return False
    if state.measurements_left <= min(state.checks_left * question.replicates, record.cycle):
        return True
    needed_s = state.constants.check_time_margin * _checks_seconds(state)
    return state.seconds_left <= min(needed_s, record.seconds)


def _affordable(state: State, setting: Setting) -> Setting:
    if state.question.cost(None, setting) > state.seconds_left:
        raise SpaceExhausted(_OUT_OF_TIME)
    return setting


def _measure(state: State, kind: str, reason: str, setting: Setting, **scores: Any) -> Proposal:
    seconds = state.question.cost(state.record.previous, setting)
    return Proposal(kind, reason, dict(setting), expected_seconds=seconds, **scores)


def _measure_scored(state: State, kind: str, decision: design.Decision) -> Proposal:
    return _measure(
        state,
        kind,
        decision.reason,
        decision.setting,
        utility_name=state.criterion.utility,
        utility=float(decision.estimate.value),
        utility_error=float(decision.estimate.error),
        saturated=bool(decision.estimate.saturated),
        surface=Deferred(lambda: [vars(scored) for scored in decision.surface]),
    )
