"""Hypotheses that count successes, and so know how many trials each setting has."""

from collections.abc import Sequence
from dataclasses import fields

import numpy as np

from labloop.core.errors import InputError
from labloop.core.measurement import FloatArray, Measurement, Setting
from labloop.models.parametric import ParametricHypothesis
from labloop.models.readings import columns_of

# Beyond this, the rounding of a log factorial would show in the evidence.
MAX_TRIALS = 10**9


class TrialsHypothesis(ParametricHypothesis):
    """Has binomial noise."""

    def trials(self, settings: Sequence[Setting], n_draws: int = 1) -> FloatArray:
        """Return `n` for some draws from the prior, with shape (n_settings, n_values, n_draws)."""
        parameters = self.parameters(self.sample_prior(n_draws, np.random.default_rng(0)))
        columns, rows = columns_of(settings, self.variables_read)
        table = self.equations.bind(parameters)(columns)[1]
        return np.broadcast_to(table, (columns.n_settings, self.n_values, n_draws))[rows]

    def objection(self, measurement: Measurement) -> str | None:
        if reason := super().objection(measurement):
            return reason
        n = self.trials([measurement.setting])[0, :, 0]
        for successes in np.reshape(measurement.values, (-1, self.n_values)):
            for count, most in zip(successes, n, strict=True):
                if not count <= most or most % 1:
                    return f"there cannot be {count:g} successes in {most:g} trials"
        return None


def counting_trials(
    hypothesis: ParametricHypothesis, settings: Sequence[Setting], place: str
) -> TrialsHypothesis:
    """Refuse an `n` that is not a known, whole number at each of these settings."""
    counting = TrialsHypothesis(*(getattr(hypothesis, each.name) for each in fields(hypothesis)))
    n = counting.trials(settings, n_draws=8)
    if (wrong := n[~((n >= 1) & (n <= MAX_TRIALS) & (n == np.rint(n)))]).size:
        raise InputError(
            f"{place}: binomial(n) needs a whole number of trials, from 1 to {MAX_TRIALS:,} "
            f"(found {wrong[0]:g}); if n is a design variable, give it choices, or step = 1"
        )
    if np.ptp(n, axis=2).any():
        raise InputError(f"{place}: the n of binomial(n) must be known, not a free parameter")
    return counting
