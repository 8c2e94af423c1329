"""The calibrated analysis: each model's posterior and evidence, and whether there is a verdict."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from labloop.campaign.beliefs import ROUGH_SHARE, Beliefs, n_particles, reanalyse, refit
from labloop.campaign.rules.stopping import jeffreys_word
from labloop.campaign.verdict import MIN_P_VALUE, OUTSIDER_DOUBT_FACTOR, challenge
from labloop.core.hypothesis import Analysis, Hypothesis
from labloop.core.measurement import FloatArray
from labloop.core.wording import JEFFREYS, describe_bayes_factor
from labloop.inference.convergence import disagree
from labloop.inference.smc import Posterior, infer
from labloop.study.options import InferenceOptions
from labloop.study.study import Question
from labloop.tcspc.fit.conventional import ConventionalFit, fit_conventionally
from labloop.tcspc.fit.linked_posterior import LinkedLikelihood
from labloop.tcspc.fit.linking import Linked
from labloop.tcspc.fit.models import Builder
from labloop.tcspc.laws.decays import MAX_LIFETIMES
from labloop.tcspc.likelihood.hypothesis import PhotonHypothesis
from labloop.tcspc.nested import lifetimes_needed

_LOG_DECISIVE = math.log(JEFFREYS["decisive"])
# A model that is behind by this, and by a nat more for each parameter, need not have converged.
_HOPELESS_NATS = 50.0
_CHECK_DRAWS = 200
# In simulations, photon fractions were biased once the reference fit's shift was this many pulse
# widths off. Models less probable than the second number are not worth sampling again.
_LINEAR_WIDTHS, _PLAUSIBLE = 0.15, 0.01
# For three lifetimes this gives a Bayes factor to 0.05 nat, and an interval's ends to 0.1 sd.
_FEWEST_PARTICLES, _PARTICLES_A_PARAMETER = 600, 120
# On real decays, sampling from the best fit missed half this much of a flexible model's evidence.
_UNSEEN_NATS = 1.0


@dataclass(frozen=True)
class Judgement:
    """The posteriors, in the models' order, and the JSON's keys that compare them.

    `doubt` says why the comparison itself is unsound.
    """

    beliefs: Beliefs
    summary: dict[str, object]
    doubt: str | None = None


def judge(analysis: Analysis, fits: Sequence[ConventionalFit], builder: Builder) -> Judgement:
    """Work out each model's posterior, and give a decisive leader the tests before a verdict."""
    kind = _Global if len(fits[0].linked.decays) > 1 else _OneDecay
    sampler = kind(analysis, fits, builder)
    judgement = _compared(sampler)
    posteriors = tuple(map(sampler.at_own_shift, range(len(fits))))
    return replace(judgement, beliefs=replace(sampler.beliefs, posteriors=posteriors))


def _compared(sampler: "_Global") -> Judgement:
    analysis, fits = sampler.analysis, sampler.fits
    beliefs, log_factors = sampler.beliefs, dict[str, float]()
    leader, lead = _names(fits)[beliefs.leader], beliefs.lead if len(fits) > 1 else None
    p_value = sampler.p_value()
    summary: dict[str, object] = {
        **dict.fromkeys(("stop_reason", "verdict", "explanation", "withheld", "finding")),
        "leader": leader,
        "log_bayes_factor": lead and lead.log_factor,
        "log_bayes_factor_error": lead and lead.error,
        "jeffreys": lead and jeffreys_word(lead.log_factor),
        "checks": {"p_values": {leader: p_value}, "log_bayes_factors": log_factors},
        "analysis": dict(analysis.notes(fits[0].linked.data)),
    }
    if p_value < MIN_P_VALUE:
        text = f"no model fits the data: the best has p = {p_value:.2g}, below {MIN_P_VALUE}"
        text = "; ".join(filter(None, [text, sampler.misfit()]))
        return Judgement(beliefs, summary | {"stop_reason": "no_model_fits", "explanation": text})
    if doubt := sampler.doubt(log_factors):
        return Judgement(beliefs, summary, doubt)
    if lead and lead.margin >= _LOG_DECISIVE:
        checks = sampler.outsiders(), sampler.challenges()
        found = challenge(beliefs, beliefs.leader, *checks, _LOG_DECISIVE, log_factors)
        if found.refutes_all:
            summary |= {"stop_reason": "no_model_fits", "explanation": found.objection}
        if found.objection:
            return Judgement(beliefs, summary | {"withheld": found.objection})
        factor = describe_bayes_factor(lead.log_factor)
        text = f"{leader} beats every other model by a Bayes factor of at least {factor}"
        explanation = f"{text}, and passed every test"
        summary |= {"stop_reason": "decisive", "verdict": leader, "explanation": explanation}
    return Judgement(beliefs, summary | {"finding": sampler.finding()})


class _Global:
    """Several decays as one. Each model is sampled outwards from its best fit."""

    def __init__(
        self, analysis: Analysis, fits: Sequence[ConventionalFit], builder: Builder
    ) -> None:
        self.analysis, self.fits, self.builder = analysis, fits, builder
        self.data, self.rng = fits[0].linked.data, np.random.default_rng(builder.options.seed)
        self.likelihoods = [LinkedLikelihood(fit.linked) for fit in fits]
        self.beliefs = Beliefs(self._posteriors(), (1 / len(fits),) * len(fits))

    def _posteriors(self) -> tuple[Posterior, ...]:
        pairs = zip(self.likelihoods, self.fits, strict=True)
        return tuple(each.posterior(fit.point[None], self.rng) for each, fit in pairs)

    @property
    def leading(self) -> Posterior:
        return self.beliefs.posteriors[self.beliefs.leader]

    def _linked(self, hypothesis: Hypothesis) -> Linked:
        assert isinstance(hypothesis, PhotonHypothesis)
        return self.builder.linked_hypothesis(hypothesis)

    def _unlisted(self, linked: Linked) -> Posterior:
        start = fit_conventionally(linked, self.builder.options.held).point
        return LinkedLikelihood(linked).posterior(start[None], self.rng)

    def _sampled(self, linked: Linked, start: FloatArray) -> Posterior:
        return LinkedLikelihood(linked).posterior(start[None], self.rng)

    def at_own_shift(self, index: int) -> Posterior:
        """Return a model's posterior, drawn again if its shift is too far off to be linearised.

        The reference fit mistakes a rise or a very short lifetime for a shift. The evidence is
        kept, since evidences are comparable only around the same reference fit.
        """
        posterior, fit = self.beliefs.posteriors[index], self.fits[index]
        prepared = self.builder.noise.observe(self.data).prepared.values()
        records, is_far = list(self.builder.records), False
        for k, (record, own, each) in enumerate(zip(records, fit.records, prepared, strict=True)):
            if record.shows_pulse and not record.hides_pulse:
                records[k] = replace(record, fitted_shift_ns=own.shift_ns - record.moved_ns)
                anchor_ns = each.model.histogram.anchor.shift_bins * record.saved.bin_width_ns
                gap_ns = own.shift_ns - record.moved_ns - anchor_ns
                is_far |= abs(gap_ns) > _LINEAR_WIDTHS * record.pulse_width_ns
        if not is_far or self.beliefs.probabilities[index] < _PLAUSIBLE:
            return posterior
        noise = self.builder.noise.with_terms()  # The copy keeps its own work.
        linked = Linked(replace(fit.linked.hypothesis, noise=noise), records, fit.linked.own)
        if not (again := self._sampled(linked, fit.point)).converged:
            return posterior
        return replace(posterior, particles=again.particles, log_weights=again.log_weights)

    def p_value(self) -> float:
        return self.likelihoods[self.beliefs.leader].p_value(self.leading)

    def misfit(self) -> str | None:
        return None

    def doubt(self, log_factors: dict[str, float]) -> str | None:
        """Check that a lifetime that changes between files was not mistaken for several linked."""
        leader = self.fits[self.beliefs.leader].linked
        is_pair = self.builder.options.donor_only is not None
        if len(leader.decays) == 1 or leader.is_polarised or is_pair:
            return None
        for fit in self.fits:
            hypothesis = fit.linked.hypothesis
            if len(hypothesis.priors.names) < len(leader.is_own):
                linked = Linked(hypothesis, leader.records, hypothesis.kinetics.law.priors.keys())
                gain = self._unlisted(linked).log_evidence - self.leading.log_evidence
                log_factors[name := f"{hypothesis.name} with nothing linked"] = -gain
                if gain > math.log(OUTSIDER_DOUBT_FACTOR):
                    factor = describe_bayes_factor(gain)
                    return f"{name} fits better by a factor of {factor}; leave out --link"
        return None

    def outsiders(self) -> Iterator[tuple[str, Posterior]]:
        # The catalogue's flexible models do not describe polarisers.
        for outsider in () if self.fits[0].linked.is_polarised else self.analysis.outsiders:
            yield outsider.name, self._unlisted(self._linked(outsider))

    def challenges(self) -> Iterator[tuple[str, Beliefs]]:
        tail, again = self.builder.noise.with_terms(tail_only=True), []
        for fit in self.fits:
            linked = self._linked(replace(fit.linked.hypothesis, noise=tail))
            again.append(self._sampled(linked, fit.point))
        yield "another window", replace(self.beliefs, posteriors=tuple(again))

    def finding(self) -> str | None:
        # Each decay has its own shares, so no one share bounds a further lifetime.
        names = _names(self.fits)
        places = {n: names.index(k) for n in range(MAX_LIFETIMES + 1) if (k := f"{n}exp") in names}
        if self.beliefs.leader not in places.values():
            return None
        evidences = {n: self.beliefs.posteriors[at].log_evidence for n, at in places.items()}
        return lifetimes_needed(evidences, _LOG_DECISIVE)


class _OneDecay(_Global):
    """A decay and its controls, which have few enough parameters for the sampler of a run.

    That starts from the prior, and so covers the many ways in which a needless component can hide.
    It may miss a narrow mode, which the sampler that starts from the best fit cannot.
    """

    @cached_property
    def _question(self) -> Question:
        d = max(len(fit.point) for fit in self.fits)
        n = min(max(_FEWEST_PARTICLES, _PARTICLES_A_PARAMETER * d), InferenceOptions().particles)
        return Question(analysis=self.analysis, inference=InferenceOptions(particles=n))

    def _posteriors(self) -> tuple[Posterior, ...]:
        found = list(refit(self._question, self.data, self.rng).posteriors)
        for k, (likelihood, fit) in enumerate(zip(self.likelihoods, self.fits, strict=True)):
            if likelihood.has_lost_mode(found[k], fit.point[None]):
                found[k] = _more_complete(found[k], likelihood.posterior(fit.point[None], self.rng))
        return tuple(found)

    def _sampled(self, linked: Linked, start: FloatArray) -> Posterior:
        return infer(linked.hypothesis, linked.data, n_particles(self._question), self.rng)

    def outsiders(self) -> Iterator[tuple[str, Posterior]]:
        limit = self.leading.log_evidence + math.log(OUTSIDER_DOUBT_FACTOR)
        for outsider, (name, found) in zip(
            self.analysis.outsiders, super().outsiders(), strict=True
        ):
            if limit - _UNSEEN_NATS < found.log_evidence <= limit:
                n = n_particles(self._question, ROUGH_SHARE)
                found = _more_complete(infer(outsider, self.data, n, self.rng), found)
            yield name, found

    def p_value(self) -> float:
        if self.leading.log_evidence == -math.inf:
            return 0.0
        draws = self.leading.draws(_CHECK_DRAWS, self.rng)
        return self.analysis.hypotheses[self.beliefs.leader].fit_p_value(draws, self.data, self.rng)

    def misfit(self) -> str | None:
        draws = self.leading.draws(_CHECK_DRAWS, self.rng)
        return self.analysis.diagnosis.misfit(self.data, self.beliefs.leader, draws)

    def challenges(self) -> Iterator[tuple[str, Beliefs]]:
        for name, variants in self.analysis.challenges.items():
            yield name, reanalyse(self._question, self.beliefs, variants, self.data, self.rng)

    def finding(self) -> str | None:
        log_evidences = [each.log_evidence for each in self.beliefs.posteriors]
        return self.analysis.diagnosis.finding(self.data, log_evidences, _LOG_DECISIVE)


def _more_complete(broad: Posterior, local: Posterior) -> Posterior:
    """A sampler that misses a mode reports too little evidence, never too much."""
    estimates = [(each.log_evidence, each.log_evidence_error**2) for each in (broad, local)]
    is_lost = local.log_evidence > broad.log_evidence and disagree(estimates[0], estimates[1])
    return local if is_lost else broad


def unconverged(beliefs: Beliefs, fits: Sequence[ConventionalFit]) -> list[str]:
    """Return the models whose sampler failed its checks, and that could matter."""
    best = max(each.log_evidence for each in beliefs.posteriors)
    return [
        name
        for name, each in zip(_names(fits), beliefs.posteriors, strict=True)
        if not each.converged
        and not -math.inf < each.log_evidence < best - _HOPELESS_NATS - each.particles.shape[1]
    ]


def _names(fits: Sequence[ConventionalFit]) -> list[str]:
    return [fit.linked.hypothesis.name for fit in fits]
