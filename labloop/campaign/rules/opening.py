"""The measurements that an analysis needs first, and how long its controls are measured.

Where the rig can soon come back to a control, it first gets only a short look. An easy question is
then answered without the rest. In a harder one the search returns to a control when that tells
most, and a calibration, which the search cannot value, is completed by rule.
"""

from collections.abc import Iterable

from labloop.campaign.proposal import Proposal
from labloop.campaign.state import Ruling, State
from labloop.core.measurement import EXPOSURE, Setting, channel_of
from labloop.design.settings import candidates, with_exposure

# Settings from which the way back to a control is timed.
_TIMED_SETTINGS = 32


def next_opening(state: State) -> Setting | None:
    uncovered = (each for each in state.question.analysis.opening if not state.record.covers(each))
    return next(uncovered, None)


def first_look(state: State, full: Setting) -> Setting:
    """Shorten a control, if coming back for the rest would take less time than that saves."""
    question, analysis = state.question, state.question.analysis
    look = next((s for s in analysis.first_looks if channel_of(s) == channel_of(full)), None)
    # A fixed plan never comes back, and a tight budget cannot.
    can_return = question.stop.max_measurements >= 2 * len(analysis.opening) + question.stop.checks
    if look is None or state.plan or not can_return:
        return full
    others = candidates(question.space, _TIMED_SETTINGS, state.rng("way back"))
    way_back_s = max(question.cost(other, look) for other in others) - float(look[EXPOSURE])
    return look if way_back_s < float(full[EXPOSURE]) - float(look[EXPOSURE]) else full


def complete_a_calibration(state: State) -> Ruling:
    """Wait until the sample itself has had as long, so that an easy question is spared this."""
    if (proposal := rest_of_a_calibration(state)) is None:
        return None, state
    controls = set(map(channel_of, state.question.analysis.first_looks))
    sample_s = _exposure_s(each for each in state.record.taken if channel_of(each) not in controls)
    return proposal if sample_s >= proposal.expected_seconds else None, state


def rest_of_a_calibration(state: State) -> Proposal | None:
    """Propose what a calibration still lacks, if it has had under half of its exposure."""
    question, record = state.question, state.record
    for full in question.analysis.calibrations:
        had_s = _exposure_s(each for each in record.taken if channel_of(each) == channel_of(full))
        rest_s = float(full[EXPOSURE]) - had_s
        if rest_s <= had_s or state.space.objection(full) or first_look(state, full) is full:
            continue
        setting = with_exposure(state.space, full, rest_s, record.taken)
        seconds = question.cost(record.previous, setting)
        if seconds <= state.seconds_left:
            reason = "the question is not answered yet, so this control is measured for longer"
            return Proposal("opening", reason, dict(setting), expected_seconds=seconds)
    return None


def _exposure_s(settings: Iterable[Setting]) -> float:
    return sum(float(setting.get(EXPOSURE, 0.0)) for setting in settings)
