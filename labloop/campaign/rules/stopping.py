"""The rules that end a run with a misfit, a verdict, a target reached or the budget spent."""

import math
from dataclasses import replace

import numpy as np

from labloop.campaign.beliefs import doubt_about, pooled, refit, with_lost_modes
from labloop.campaign.proposal import Proposal
from labloop.campaign.residuals import find_outlier, is_latest_wild
from labloop.campaign.rules.choosing import next_check
from labloop.campaign.rules.opening import next_opening, rest_of_a_calibration
from labloop.campaign.state import Ruling, State
from labloop.campaign.verdict import MIN_P_VALUE, check_fit, examine
from labloop.core.hypothesis import Diagnosis, Scores
from labloop.core.measurement import EXPOSURE
from labloop.core.space import extent
from labloop.core.wording import (
    describe_bayes_factor,
    describe_duration,
    describe_setting,
    describe_values,
)
from labloop.study.options import JEFFREYS


def stop_if_no_model_fits(state: State) -> Ruling:
    """Run the model check when the data have grown enough, after a wild reading, and at the end."""
    data, constants = state.record.data, state.constants
    due = state.spent or len(data) >= state.memory.fit_checked_at * constants.fit_check_growth
    due = due or is_latest_wild(state.question, state.beliefs, data, constants.wild_sds)
    return model_check(state) if due else (None, state)


def stop_with_a_verdict(state: State) -> Ruling:
    """Examine a decisive leader. Its verdict ends the run, unless there is a target as well."""
    if not state.is_decisive:
        return None, state.remembering(verdict=None, withheld=None)
    if state.memory.verdict != state.leader or state.beliefs.unconverged:
        missing, state = _missing_measurements(state)
        state = state.remembering(verdict=None, withheld=missing or state.memory.withheld)
        if missing or not (state.spent or _examination_due(state)):
            return None, state
        refutation, state = _examination(state)
        if refutation:
            return refutation, state
    if state.memory.verdict is None or state.question.goal is not None:
        return None, state
    factor = describe_bayes_factor(state.beliefs.lead.log_factor)
    lead = f"beats every other hypothesis by a Bayes factor of at least {factor}"
    if state.beliefs.lead.log_factor == math.inf:
        lead = "is the only hypothesis that can produce the data"
    return _stop(state, "decisive", f"{state.memory.verdict} {lead}, and passed every test")


def stop_at_the_target(state: State) -> Ruling:
    """Stop once every target is as precise as stated, if some hypothesis fits."""
    goal = state.question.goal
    pursued = goal and (goal.sd or goal.relative_sd) and state.is_refining
    if not pursued or not all(target.precise for target in state.targets):
        return None, state
    if state.beliefs.unconverged:
        due = _effort(state) >= state.memory.refitted_at * state.constants.retry_growth[0]
        if not (due or state.spent):
            return None, state
        fresh = refit(state.question, state.record.data, state.rng("fresh"))
        state = replace(state, beliefs=pooled(state.beliefs, fresh))
        state = state.remembering(refitted_at=_effort(state))
    # A population that has lost a mode is precise for the wrong reason.
    beliefs = with_lost_modes(state.question, state.beliefs, state.record.data, state.rng("modes"))
    state = replace(state, beliefs=beliefs)
    if not all(target.reached for target in state.targets):
        return None, state
    text = "; ".join(
        f"{t.label} has an sd of {t.sd:.2g}, within {t.wanted_sd:.2g}" for t in state.targets
    )
    misfit, state = model_check(state)
    return (misfit, state) if misfit else _stop(state, "target_reached", text)


def stop_if_the_target_is_out_of_reach(state: State) -> Ruling:
    """Stop at once where an allowance or a prior, and not the amount of data, sets the limit."""
    diagnosis = state.question.analysis.diagnosis
    if type(diagnosis) is Diagnosis or not (state.is_refining and state.targets):
        return None, state
    target, seconds = state.targets[0], min(state.seconds_left, state.constants.longest_run_s)
    if not target.wanted_sd or target.precise:
        return None, state
    least_sd = diagnosis.least_sd(
        state.record.data, state.ensemble.populations, _scores(state), seconds
    )
    least_sd = min(least_sd, target.sd)
    # The forecast is linear, so it errs less the less is left to gain.
    margin = min(state.constants.out_of_reach * target.wanted_sd, target.sd - least_sd)
    if not least_sd - margin > target.wanted_sd:
        return None, state
    misfit, state = model_check(state)
    text = (
        f"no plan within the budget would bring the sd of {target.label} under about "
        f"{least_sd:.3g}, and {target.wanted_sd:.3g} is wanted"
    )
    return (misfit, state) if misfit else stop_undecided(state, "below_threshold", text)


def stop_at_the_budget(state: State) -> Ruling:
    return stop_undecided(state, "budget", str(state.spent))


def stop_undecided(state: State, reason: str, explanation: str) -> Ruling:
    """Stop without an answer, and add what stands in its way, unless a control may remove it."""
    if reason == "below_threshold" and (
        control := rest_of_a_calibration(state) or _longest_control(state)
    ):
        return control, state
    if state.memory.withheld:
        explanation += f", and there is no verdict because {state.memory.withheld}"
    doubt = doubt_about(state.question, state.beliefs)
    if doubt and doubt != state.memory.withheld:
        explanation += f"; {doubt}"
    diagnosis, data = state.question.analysis.diagnosis, state.record.data
    state = state.remembering(limit=None)
    if data and (limit := diagnosis.limit(data, state.ensemble.populations, _scores(state))):
        explanation, state = f"{explanation}; {limit}", state.remembering(limit=limit)
    return _stop(state, reason, explanation)


def after_a_second_look(state: State) -> State | None:
    """Search for lost modes. If that changes the beliefs, return a state to decide afresh from."""
    old = state.beliefs
    new = with_lost_modes(state.question, old, state.record.data, state.rng("last look"))
    risen = any(
        after.log_evidence > before.log_evidence + state.constants.lost_mode_nats
        for before, after in zip(old.posteriors, new.posteriors, strict=True)
    )
    if not risen and new.unconverged == old.unconverged:
        return None
    state = replace(state, beliefs=new, decision=None, horizon=None)
    return state.remembering(low_cycles=0, fit_checked_at=0, examined_at=0.0, withheld=None)


def _longest_control(state: State) -> Proposal | None:
    """Propose, once, the longest exposure of a control whose use the forecasts cannot see."""
    diagnosis, data, space = state.question.analysis.diagnosis, state.record.data, state.space
    if EXPOSURE not in space.variables or not data:
        return None
    if (control := diagnosis.control(data, state.ensemble.populations, _scores(state))) is None:
        return None
    setting = {**control, EXPOSURE: extent(space.variables[EXPOSURE])[1]}
    seconds = state.question.cost(state.record.previous, setting)
    made = any(each.setting == setting for each in state.record.told)
    if made or space.objection(setting) or seconds > state.seconds_left:
        return None
    reason = "a long control may reduce the systematic error that limits the answer"
    return Proposal("opening", reason, setting, expected_seconds=seconds)


def _scores(state: State) -> Scores:
    populations, leader = state.ensemble.populations, state.beliefs.leader
    if target := state.is_refining and state.ensemble.target:
        return {leader: target(state.question.analysis.hypotheses[leader], populations[leader])}
    closest = (-state.beliefs.probabilities).argsort(kind="stable")[:2].tolist()
    return {k: np.full(len(populations[k]), float(k == leader)) for k in closest}


def spent_budget(state: State) -> str | None:
    """Say which budget is used up, or return None."""
    if state.measurements_left <= 0:
        return f"the budget of {state.question.stop.max_measurements} measurement(s) is spent"
    if state.seconds_left <= 0:
        return f"the budget of {describe_duration(state.question.stop.budget_s)} is spent"
    return None


def model_check(state: State) -> Ruling:
    """Stop if no hypothesis fits all the data. A leader that does not fit loses its verdict."""
    question, data, beliefs = state.question, state.record.data, state.beliefs
    if state.memory.fit_checked_at != len(data):
        rng = state.rng("rules")
        p_values = check_fit(question, beliefs, data, rng)
        if max(p_values.values()) < MIN_P_VALUE:
            # A population that has lost the right mode also fails, so start afresh first.
            state = replace(state, beliefs=pooled(beliefs, refit(question, data, rng)))
            p_values = check_fit(question, state.beliefs, data, rng)
        state = state.remembering(p_values=p_values, fit_checked_at=len(data), outlier=None)
    if not _leader_fits(state):
        state = state.remembering(verdict=None)
    best = max(state.memory.p_values.values(), default=1.0)
    if best >= MIN_P_VALUE:
        return None, state
    text = f"no hypothesis fits the data: the best p-value is {best:.2g}, under {MIN_P_VALUE}"
    leader = state.beliefs.leader
    if cause := question.analysis.diagnosis.misfit(
        data, leader, state.ensemble.populations[leader]
    ):
        text += f"; {cause}"
    if outlier := find_outlier(question, state.beliefs, data, state.rng("outlier")):
        name = f"measurement {outlier.number}" if outlier.number else "the earlier measurement"
        found = f"{describe_values(outlier)} at {describe_setting(outlier.setting)}"
        text += f"; without {name} ({found}) the rest fit"
        state = state.remembering(outlier=outlier.number)
    if doubt := doubt_about(question, state.beliefs):
        text += f"; {doubt}"
    return _misfit(state, text)


def _misfit(state: State, text: str | None) -> Ruling:
    clauses = filter(None, [text, state.question.analysis.diagnosis.rig_faults])
    return _stop(state, "no_model_fits", "; ".join(clauses))


def jeffreys_word(log_bayes_factor: float) -> str:
    """Name the strength of a Bayes factor, whichever way it points."""
    reached = [
        word for word, factor in JEFFREYS.items() if abs(log_bayes_factor) >= math.log(factor)
    ]
    return reached[-1] if reached else "inconclusive"


def _stop(state: State, reason: str, explanation: str) -> Ruling:
    if state.beliefs.unconverged:
        state = state.remembering(verdict=None)
    return Proposal("stop", explanation, stop_reason=reason, verdict=state.memory.verdict), state


def _leader_fits(state: State) -> bool:
    return state.memory.p_values.get(state.leader, 1.0) >= MIN_P_VALUE


def _missing_measurements(state: State) -> tuple[str | None, State]:
    if next_opening(state) is not None:
        return "a control that the analysis needs has not been measured", state
    check, state = next_check(state)
    return "the hypotheses have not yet been checked at other settings" if check else None, state


def _effort(state: State) -> float:
    timed = EXPOSURE in state.question.space.variables and state.record.seconds > 0
    return state.record.seconds if timed else len(state.record.data)


def _examination_due(state: State) -> bool:
    made_up = state.beliefs.lead.margin >= state.memory.wanted_margin
    return _effort(state) >= state.memory.examined_at * state.constants.retry_growth[not made_up]


def _examination(state: State) -> Ruling:
    """Give the leader its verdict or remember why not. Stop if no hypothesis can be right."""
    misfit, state = model_check(state)
    if misfit:
        return misfit, state
    leader, effort = state.leader, _effort(state)
    if not _leader_fits(state):
        withheld = f"{leader} fails the model check"
        return None, state.remembering(withheld=withheld, examined_at=effort)
    if not state.is_decisive:
        return None, state
    found = examine(state.question, state.beliefs, state.record.data, state.rng("examination"))
    state = replace(state, beliefs=found.beliefs)
    if state.leader != leader:
        # A rival had lost its best mode. It now leads, and is examined in its turn.
        return _examination(state.remembering(fit_checked_at=0, withheld=None))
    state = state.remembering(withheld=found.objection, log_factors=found.log_factors)
    if found.objection is None:
        return None, state.remembering(verdict=leader)
    wanted = state.beliefs.lead.margin + found.shortfall
    state = state.remembering(wanted_margin=wanted, examined_at=effort)
    return _misfit(state, found.objection) if found.refutes_all else (None, state)
