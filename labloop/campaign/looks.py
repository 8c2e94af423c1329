"""Looks at an exposure in progress, so that it can end once it has told enough.

A look only reweights the particles. It decides nothing but the exposure's length: the usual update
follows, and so does every check before a verdict. A Bayes factor does not depend on why the
counting stopped, so looking adds no bias.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from labloop.campaign.beliefs import Beliefs
from labloop.campaign.rules.choosing import needed_margin
from labloop.campaign.rules.opening import next_opening
from labloop.campaign.state import State
from labloop.core.measurement import EXPOSURE, Dataset, FloatArray, Measurement, Setting
from labloop.design.settings import with_exposure
from labloop.inference.smc import reweighted
from labloop.inference.weights import effective_sample_size

# This many equally weighted particles give an sd to about an eighth.
_FEWEST_EFFECTIVE = 30


class Looks:
    """The `Assessor` of one acquisition."""

    def __init__(self, state: State) -> None:
        self._state = state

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
        state = self._state
        with np.errstate(all="ignore"):
            increments = self._log_likelihoods([*state.record.data, partial]) - self._so_far
        alive = np.isfinite(increments + [each.log_weights for each in state.beliefs.posteriors])
        if not alive.any(axis=1).all():
            return False
        posteriors = tuple(map(reweighted, state.beliefs.posteriors, increments))
        beliefs = Beliefs(posteriors, state.beliefs.prior)
        if effective_sample_size(posteriors[beliefs.leader].log_weights) < _FEWEST_EFFECTIVE:
            return False
        return not _is_open(replace(state, beliefs=beliefs))

    @cached_property
    def _so_far(self) -> FloatArray:
        return self._log_likelihoods(self._state.record.data)

    def _log_likelihoods(self, data: Dataset) -> FloatArray:
        hypotheses, beliefs = self._state.question.analysis.hypotheses, self._state.beliefs
        pairs = zip(hypotheses, beliefs.posteriors, strict=True)
        return np.array([h.likelihood(data)(each.particles)[0] for h, each in pairs])


def _is_open(state: State) -> bool:
    """Whether more counts are all that stands between this state and its answer."""
    if next_opening(state) is not None:
        return False
    if state.is_refining:
        return any(target.wanted_sd and not target.precise for target in state.targets)
    return state.beliefs.lead.margin < needed_margin(state) < np.inf
