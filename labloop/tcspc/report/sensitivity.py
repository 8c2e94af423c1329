"""Which other assumptions would remove a photon study's verdict."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from labloop.campaign.beliefs import Beliefs, reanalyse
from labloop.core.wording import UNCONVERGED
from labloop.models.formula import parse_formula
from labloop.models.priors import Priors
from labloop.reports.blocks import Blocks, Paragraph, Point, TextTable, bayes_factor
from labloop.reports.results import Results
from labloop.tcspc.laws.orientation import ORDER
from labloop.tcspc.likelihood.hypothesis import PhotonHypothesis
from labloop.tcspc.questions.with_intensities import IntensityHypothesis
from labloop.tcspc.sections import PhotonStudy

Change = Callable[[PhotonHypothesis], PhotonHypothesis]

_STRAY_SHARES = (0.01, 0.02, 0.05)
_INNER_FILTERS = (0.1, 0.2, 0.4)
_ORDERS = {"static": (0.8, 0.5, 0.0), "dynamic": (0.5, 0.8, 1.0)}


class Variation(NamedTuple):
    """One changed assumption and its result, in words."""

    change: str
    bayes_factor: str
    still_decisive: str


def in_full(results: Results, tried: Sequence[Variation]) -> Blocks:
    if tried:
        best, second = results.ranked[:2]
        yield Paragraph(
            f"The next table shows how far the assumptions can change before {best} is no longer "
            f"decisively ahead of {second}. Only these two hypotheses were analysed again."
        )
        yield TextTable(["If instead", "Bayes factor", "Still decisive"], tried)


def in_brief(tried: Sequence[Variation]) -> Iterator[Point]:
    if failed := [each for each in tried if each.still_decisive != "Yes"]:
        cases = "; ".join(
            f"{e.bayes_factor} if {e.change[0].lower()}{e.change[1:]}" for e in failed
        )
        text = f"The verdict depends on the assumptions. The Bayes factor would be {cases}."
        yield Point("warning", "Assumptions", f"{text} See “What was assumed”.")


def variations(results: Results, study: PhotonStudy) -> Iterator[Variation]:
    """Change each assumption behind a verdict, in steps, until the lead is no longer decisive."""
    if not results.summary["verdict"] or results.verdict_is_outdated or len(results.ranked) < 2:
        return
    series = [
        {
            f"Impurities were 0 ± {100 * share:g} %": _with_impurity(share)
            for share in _STRAY_SHARES
            if share > study.options.impurity
        }
    ]
    if study.fret and ORDER not in study.fret.priors:
        orders = _ORDERS.get(study.fret.assumed_orientation, ())
        label = "The order parameter were {:g} (0 is free rotation, 1 is static)"
        series.append({label.format(order): _with_order(order) for order in orders})
    leader = results.hypotheses[results.drawn[0]]
    if isinstance(leader, IntensityHypothesis) and leader.intensities.strengths:
        losses = [each for each in _INNER_FILTERS if each > study.options.intensity.inner_filter]
        label = "The inner filter were 0 ± {:g} %"
        series.append({label.format(100 * loss): _with_inner_filter(loss) for loss in losses})
    for changes in series:
        yield from _until_indecisive(results, changes)


def _until_indecisive(results: Results, changes: Mapping[str, Change]) -> Iterator[Variation]:
    """Analyse the best two hypotheses again under ever larger changes."""
    campaign, study = results.campaign, results.study
    pair = [study.names.index(name) for name in results.ranked[:2]]
    beliefs = Beliefs(tuple(campaign.beliefs.posteriors[k] for k in pair), (0.5, 0.5))
    current = [study.analysis.hypotheses[k] for k in pair]
    for label, change in changes.items():
        question = replace(
            campaign.question, analysis=replace(study.analysis, hypotheses=(*current,))
        )
        current = [change(each) for each in current if isinstance(each, PhotonHypothesis)]
        beliefs = reanalyse(question, beliefs, current, results.data, campaign.rng(label))
        if beliefs.unconverged:  # An evidence may be far too low, which would exaggerate the lead.
            yield Variation(label, UNCONVERGED, "Unknown")
            return
        lead = beliefs.lead_of(0).log_factor
        holds = lead >= math.log(study.stop.decisive)
        yield Variation(label, bayes_factor(lead), "Yes" if holds else "No")
        if not holds:
            return


def _with_impurity(share: float) -> Change:
    def change(hypothesis: PhotonHypothesis) -> PhotonHypothesis:
        noise = hypothesis.noise
        assert noise.terms.sample
        wider = replace(noise.terms.sample, impurity=share)
        return replace(hypothesis, noise=noise.with_terms(sample=wider))

    return change


def _with_inner_filter(loss: float) -> Change:
    def change(hypothesis: PhotonHypothesis) -> PhotonHypothesis:
        assert isinstance(hypothesis, IntensityHypothesis)
        errors = hypothesis.intensities.errors.model_copy(update={"inner_filter": loss})
        return replace(hypothesis, intensities=replace(hypothesis.intensities, errors=errors))

    return change


def _with_order(order: float) -> Change:
    def change(hypothesis: PhotonHypothesis) -> PhotonHypothesis:
        priors = hypothesis.priors
        if ORDER in priors.names:  # It is fitted, so nothing about it was assumed.
            return hypothesis
        formulas = {**priors.formulas, ORDER: parse_formula(order, (), ORDER)}
        names = tuple(dict.fromkeys((ORDER, *priors.order)))
        return replace(hypothesis, priors=Priors(formulas, names))

    return change
