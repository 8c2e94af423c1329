"""The beliefs in the form that a search needs."""

from dataclasses import replace
from typing import cast

import numpy as np

from labloop.campaign.beliefs import Beliefs
from labloop.campaign.residuals import noise_processes
from labloop.core.deferred import Deferred, Stream
from labloop.core.hypothesis import Analysis
from labloop.core.measurement import Dataset, FloatArray
from labloop.design.ensemble import Population, Resampled
from labloop.inference.smc import Posterior
from labloop.models.parametric import ParametricHypothesis, forecast_of
from labloop.study.study import Question

# A comparison's forecasts take the noise for independent until that is this improbable.
_DOUBTFUL_INDEPENDENCE = 0.2
# Drift hides in a target's estimate until a contrast is measured, and none would be while the noise
# looks independent. So a target's forecasts divide the odds of independence by this.
_CAUTION = 5.0


def outlook(
    question: Question,
    beliefs: Beliefs,
    data: Dataset,
    refining: bool,
    stream: Stream,
) -> tuple[Analysis, Resampled]:
    """Return an analysis and particles that know what the latest residuals say of the next."""
    analysis, posteriors = question.analysis, beliefs.posteriors
    hypotheses = cast(tuple[ParametricHypothesis, ...], analysis.hypotheses)
    weights = _process_weights(question, beliefs, data, refining)
    if weights is not None:
        analysis = replace(analysis, forecast=forecast_of(hypotheses, weights))

    def population(hypothesis: ParametricHypothesis, posterior: Posterior) -> Population:
        deviates = None
        if weights is not None and hypothesis.memory and hypothesis.n_values == 1:
            found = hypothesis.filter_of(posterior.particles, data, posterior.carried)
            deviates = hypothesis.memory.next_deviates(found, weights)
        return Population(posterior.particles, posterior.weights, deviates)

    def draw() -> list[FloatArray]:
        return [each.draws(question.inference.particles, stream.generator) for each in posteriors]

    sources = Deferred(lambda: [*map(population, hypotheses, posteriors)])
    return analysis, Resampled(sources, draw)


def _process_weights(
    question: Question, beliefs: Beliefs, data: Dataset, refining: bool
) -> FloatArray | None:
    """Return the weights of the noise's processes, or None to forecast independent noise."""
    if not (found := noise_processes(question, beliefs, data)):
        return None
    memory, weights = found
    if not refining:
        return None if weights @ memory.is_independent > _DOUBTFUL_INDEPENDENCE else weights
    weights = np.where(memory.is_independent, weights / _CAUTION, weights)
    return weights / weights.sum()
