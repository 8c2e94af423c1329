"""Beliefs as the JSON that commands print and the journal keeps."""

import math

import numpy as np

from labloop.campaign.rules.stopping import jeffreys_word
from labloop.campaign.state import State
from labloop.campaign.targets import moments
from labloop.campaign.verdict import MIN_P_VALUE
from labloop.core.measurement import FloatArray
from labloop.core.results import Belief, ParameterEstimate, Standing, TargetSummary
from labloop.core.wording import UNCONVERGED

_EDGE_DRAWS = 4000


def _estimate(values: FloatArray, weights: FloatArray) -> ParameterEstimate:
    """Return the posterior's mean, its sd and its central 95 %."""
    mean, sd = moments(values, weights)
    order = np.argsort(values)[: np.isfinite(values).sum() + np.isneginf(values).sum()]
    below = np.cumsum(weights[order])
    ends = np.interp([0.025, 0.975], below / below[-1], values[order]) if sd > 0 else (mean, mean)
    return {"mean": mean, "sd": sd, "low": float(ends[0]), "high": float(ends[1])}


def describe_finding(state: State) -> str | None:
    """Say what the data settle beyond the verdict, unless a check has spoken against them."""
    posteriors, question = state.beliefs.posteriors, state.question
    fits = state.memory.p_values.get(state.leader, 0.0) >= MIN_P_VALUE
    if state.memory.withheld or not fits or state.beliefs.unconverged:
        return None
    return question.analysis.diagnosis.finding(
        state.record.data,
        [each.log_evidence for each in posteriors],
        math.log(question.stop.decisive),
    )


def at_prior_edge(state: State) -> list[str]:
    """Name the leader's parameters that the data push to the edge of their priors."""
    hypothesis = state.question.analysis.hypotheses[state.beliefs.leader]
    rng, posterior = state.rng("edge"), state.beliefs.posteriors[state.beliefs.leader]
    before = hypothesis.parameters(hypothesis.sample_prior(_EDGE_DRAWS, rng))
    after = hypothesis.parameters(posterior.draws(_EDGE_DRAWS, rng))
    shown = (after.keys() & hypothesis.priors.names) - state.question.analysis.diagnosis.nuisance
    shares = {name: np.mean(before[name] < np.median(after[name])) for name in sorted(shown)}
    varies = {name for name in shown if np.ptp(before[name]) > 0}
    return [name for name, share in shares.items() if name in varies and abs(share - 0.5) > 0.49]


def describe_beliefs(state: State) -> Standing:
    question, beliefs, memory = state.question, state.beliefs, state.memory
    hypotheses: dict[str, Belief] = {}
    for index, hypothesis in enumerate(question.analysis.hypotheses):
        posterior, probability = beliefs.posteriors[index], beliefs.probabilities[index]
        weights = np.exp(posterior.log_weights)
        hypotheses[hypothesis.name] = {
            "log_evidence": float(posterior.log_evidence),
            "log_evidence_error": float(posterior.log_evidence_error),
            "probability": float(probability),
            "converged": index not in beliefs.unconverged,
            "failed_simulations": int(posterior.n_failed),
            "parameters": {
                name: _estimate(values, weights)
                for name, values in hypothesis.parameters(posterior.particles).items()
            },
        }
    lead = beliefs.lead if len(hypotheses) > 1 else None
    strength = UNCONVERGED if beliefs.unconverged else jeffreys_word(beliefs.lead.log_factor)
    targets = [
        TargetSummary(
            label=each.label,
            mean=each.mean,
            sd=each.sd,
            wanted_sd=each.wanted_sd,
            undefined=each.undefined,
            reached=each.reached,
            converged=each.converged,
        )
        for each in state.targets
    ]
    return {
        "hypotheses": hypotheses,
        "leader": state.leader,
        "log_bayes_factor": float(lead.log_factor) if lead else None,
        "log_bayes_factor_error": float(lead.error) if lead else None,
        "jeffreys": strength if lead else None,
        "nuisance": sorted(question.analysis.diagnosis.nuisance),
        "earlier_measurements": len(question.earlier),
        "withheld": memory.withheld,
        "checks": {"p_values": memory.p_values, "log_bayes_factors": memory.log_factors},
        "target": targets[0] if targets else None,
        "targets": targets,
    }
