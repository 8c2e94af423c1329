"""What a photon study assumed and measured, and which other assumptions remove its verdict."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from labloop.campaign.beliefs import Beliefs, reanalyse
from labloop.core.wording import UNCONVERGED
from labloop.models.formula import parse_formula
from labloop.models.priors import Priors
from labloop.reports.blocks import Blocks, Paragraph, TextTable, bayes_factor
from labloop.reports.results import Results
from labloop.tcspc.laws.orientation import ORDER
from labloop.tcspc.likelihood.hypothesis import PhotonHypothesis
from labloop.tcspc.likelihood.terms import Allowance
from labloop.tcspc.questions.intensities import Intensities
from labloop.tcspc.questions.with_intensities import IntensityHypothesis
from labloop.tcspc.sections import DYE_CONTROLS, PhotonStudy

Change = Callable[[PhotonHypothesis], PhotonHypothesis]

_STRAY_SHARES = (0.01, 0.02, 0.05)
_INNER_FILTERS = (0.1, 0.2, 0.4)
_ORDERS = {"static": (0.8, 0.5, 0.0), "dynamic": (0.5, 0.8, 1.0)}
_ORIENTATIONS = {
    "static": "Static, at random angles",
    "dynamic": "Rotating freely (κ² = 2/3)",
    "unknown": "Anywhere from freely rotating to static",
}


def assumptions(results: Results, study: PhotonStudy, leader: PhotonHypothesis) -> Blocks:
    needs = leader.needs(results.draws[leader.name], results.data)
    rows = [
        [subject, assumed, measured, f"{needs[name]:.1f} sd" if name in needs else ""]
        for subject, assumed, measured, name in _rows(results, study, leader)
    ]
    yield TextTable(["What", "Assumed", "Measured by", "Fitted deviation"], rows, n_words=3)
    if not results.summary["verdict"] or results.verdict_is_outdated or len(results.ranked) < 2:
        return
    if rows := list(_breaking_points(results, study)):
        best, second = results.ranked[:2]
        yield Paragraph(
            f"The next table shows how far the assumptions can change before {best} is no longer "
            f"decisively ahead of {second}. Only these two hypotheses were analysed again."
        )
        yield TextTable(["If instead", "Bayes factor", "Still decisive"], rows)


def _rows(
    results: Results, study: PhotonStudy, leader: PhotonHypothesis
) -> Iterator[tuple[str, str, str, str]]:
    options, noise = study.options, leader.noise
    roles = {noise.sample(each.setting).role for each in results.data}

    def by(role: str, control: str) -> str:
        return control if role in roles else "Nothing"

    stray = "0 ± {:.2g} % of the photons at each lifetime, with a spectrum of its own"
    buffer, impurity = (stray.format(100 * each) for each in (options.buffer, options.impurity))
    yield "The buffer’s fluorescence", buffer, by("blank", "The blank"), Allowance.BUFFER
    yield "Impurities in each cuvette", impurity, "Nothing", Allowance.IMPURITY
    angle = (
        "The magic angle, within 3° (an sd of 1.5°)"
        if options.polarisation == "magic_angle"
        else "Unknown"
    )
    rates = leader.intensities if isinstance(leader, IntensityHypothesis) else None
    if turns := bool(rates and rates.across_angles):
        angle = "Vertical excitation, and each polariser angle ± 1.5°"
    yield "Polarisation", angle, "The polariser" if turns else "Nothing", Allowance.POLARISATION
    if rates:
        yield from _rate_rows(rates, by("reference", "The reference dye"))
    yield "Reabsorption", "None, as at an optical density well under 0.1", "Nothing", ""
    errors = "Afterpulses, scatter, timing, and other smooth errors"
    yield "The instrument", errors, by("reference", "The reference dye"), Allowance.DISCREPANCY
    optional = [name for name, each in type(options).model_fields.items() if each.default is None]
    if own := [name for name in optional if getattr(options, name) is not None]:
        yield "Set in the study", f"{', '.join(own)}, in place of the defaults", "Nothing", ""
    if study.fret:
        measured = "The controls’ anisotropy" if turns and roles & DYE_CONTROLS else "Nothing"
        yield "Dipole orientations", _ORIENTATIONS[study.fret.assumed_orientation], measured, ""
        donor = "May have more lifetimes than listed, and differ by 2 % in its control"
        yield "The donor", donor, by("donor_only", "The donor alone"), Allowance.DONOR
        acceptor = "May have shorter lifetimes, with about 8 % of the amplitude each"
        yield "The acceptor", acceptor, by("acceptor_only", "The acceptor alone"), "acceptor_extra1"


def _rate_rows(rates: Intensities, reference: str) -> Iterator[tuple[str, str, str, str]]:
    sd = {name: f"± {100 * value:.2g} %" for name, value in rates.errors}
    steady = f"Steady to {sd['drift']}, with each filter’s density known to {sd['attenuator']}"
    yield "The source", steady, "Nothing", ""
    if rates.strengths:
        yield "The dye in each cuvette", f"The same, {sd['cuvettes']}", "Nothing", ""
        loss = f"0 {sd['inner_filter']} of the light, in the strongest cuvette"
        yield "Inner filter and dilution", loss, "Nothing", ""
    if rates.across_angles:
        isotropic = f"The reference dye’s anisotropy is 0 ± {rates.errors.reference_anisotropy:g}"
        yield "The G factor", isotropic, reference, ""


def _breaking_points(results: Results, study: PhotonStudy) -> Iterator[list[str]]:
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


def _until_indecisive(results: Results, changes: Mapping[str, Change]) -> Iterator[list[str]]:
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
            yield [label, UNCONVERGED, "Unknown"]
            return
        lead = beliefs.lead_of(0).log_factor
        holds = lead >= math.log(study.stop.decisive)
        yield [label, bayes_factor(lead), "Yes" if holds else "No"]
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
