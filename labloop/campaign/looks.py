"""Looks at an exposure in progress, so that it can end once it has told enough.

A look is a rough update, and decides nothing but the exposure's length. The usual update follows,
and so does every test before a verdict. A Bayes factor does not depend on why the counting
stopped, so looking adds no bias.
"""

import math
from dataclasses import replace

from labloop.campaign.beliefs import thinned, update
from labloop.campaign.rules.choosing import needed_margin
from labloop.campaign.rules.opening import next_opening
from labloop.campaign.state import State
from labloop.core.measurement import EXPOSURE, Measurement, Setting
from labloop.design.settings import with_exposure


class Looks:
    """The `Assessor` of one acquisition."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._beliefs = state.beliefs
        self._pieces: list[Measurement] = []

    def looks_s(self, setting: Setting) -> list[float]:
        """Space the looks by a share of the run's time, and leave out those that save less."""
        state = self._state
        if EXPOSURE not in setting or state.question.replicates > 1 or not _is_open(state):
            return []
        share, planned_s = state.constants.look_share, float(setting[EXPOSURE])
        # A look that cannot save as much as a cycle costs is not worth its interruption.
        cycle_s = state.question.cost(setting, setting) - planned_s + state.search.overhead_s
        looks_s, wanted_s = set(), 0.0
        while gap_s := max(share * (state.record.seconds + wanted_s), cycle_s):
            if (wanted_s := wanted_s + gap_s) > planned_s - gap_s:
                break
            shorter = with_exposure(state.space, setting, wanted_s, state.record.taken)
            looks_s.add(float(shorter[EXPOSURE]))
        return sorted(each for each in looks_s if each < planned_s)

    def has_enough(self, partial: Measurement) -> bool:
        state, pieces = self._state, self._pieces
        rng = state.rng(f"look {len(pieces)}")
        beliefs = self._beliefs if pieces else thinned(state.question, self._beliefs, rng)
        piece = _beyond(partial, pieces)
        self._beliefs = update(state.question, beliefs, [*state.record.data, *pieces], [piece], rng)
        pieces.append(piece)
        return not _is_open(replace(state, beliefs=self._beliefs))


def _beyond(partial: Measurement, pieces: list[Measurement]) -> Measurement:
    """Return the counts that have come since the last look, as a measurement of their own."""
    setting, details = dict(partial.setting), dict(partial.details)
    setting[EXPOSURE] = float(setting[EXPOSURE]) - sum(float(p.setting[EXPOSURE]) for p in pieces)
    details["live_s"] -= sum(piece.details["live_s"] for piece in pieces)
    values = partial.values - sum(piece.values for piece in pieces)
    return replace(partial, setting=setting, values=values, details=details)


def _is_open(state: State) -> bool:
    """Whether more counts are all that stands between this state and its answer."""
    if next_opening(state) is not None:
        return False
    if state.is_refining:
        return any(target.wanted_sd and not target.precise for target in state.targets)
    return state.beliefs.lead.margin < needed_margin(state) < math.inf
