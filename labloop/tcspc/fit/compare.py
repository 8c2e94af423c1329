"""One comparison of models, from the files to the result.

Each model is fitted twice. The calibrated analysis gives the evidence, the verdict and the
intervals. The conventional one gives the residuals, and values to set beside other software's.
"""

from collections.abc import Sequence
from dataclasses import asdict, replace

import numpy as np

from labloop.campaign.rules.stopping import jeffreys_word
from labloop.core.measurement import FloatArray
from labloop.tcspc.catalogue import Model
from labloop.tcspc.facts import EMISSION
from labloop.tcspc.fit.conventional import ConventionalFit, fit_conventionally
from labloop.tcspc.fit.doubts import quality
from labloop.tcspc.fit.doubts.minor_components import describe_minor, doubt_about, minor_components
from labloop.tcspc.fit.evidence import Judgement, judge, unconverged
from labloop.tcspc.fit.models import Builder, chosen_models
from labloop.tcspc.fit.options import FitOptions
from labloop.tcspc.fit.polarised import (
    anisotropy_cautions,
    measured_g_factor,
    needed_lifetimes,
    with_polarisers,
)
from labloop.tcspc.fit.prepare.records import Record, prepare, too_few_counts
from labloop.tcspc.fit.prepare.sources import Reader, Source
from labloop.tcspc.fit.result import DecayFacts, DecayFit, Estimate, FitResult, ModelFit
from labloop.tcspc.laws.rise import RISE_MODELS

_DRAWS = 2000
_DISTANCE_DRAWS, _DISTANCES_IN_R0 = 200, np.linspace(0.01, 3, 300)


def compare_models(decays: Sequence[Source], reader: Reader, options: FitOptions) -> FitResult:
    """Compare the models on one decay, or on several as one, with their controls."""
    records = prepare(_with_controls(decays, options), reader, options)
    builder = Builder(records, options)
    if options.perpendicular is None:
        models = chosen_models(options)
    else:
        g_factor = measured_g_factor(decays[0], reader, options)
        n_lifetimes = options.lifetimes or needed_lifetimes(builder, g_factor)
        models = chosen_models(options, None, n_lifetimes, g_factor)
    linked = [builder.linked(model) for model in models]
    builder.check_names(linked)
    fits = [fit_conventionally(each, options.held) for each in linked]
    unlisted = None
    if rise := _rise(fits, builder):
        if not options.models:
            models, fits = [*models, rise[0]], [*fits, rise[1]]
        elif quality.is_clear_rise(rise[1]):
            unlisted = f"the residuals show a rising component; add {rise[0].name} to --models"
    judgement = None if options.quick else _judged(models, fits, builder)
    return _result(fits, judgement, unlisted, options)


def _with_controls(decays: Sequence[Source], options: FitOptions) -> list[Source]:
    sources = (
        with_polarisers(decays[0], options) if options.perpendicular is not None else [*decays]
    )
    if options.donor_only is not None:
        donor = sources[0].beside(
            options.donor_only, "the donor", options.donor_column, "donor_only"
        )
        sources.append(
            donor if options.donor_irf is None else replace(donor, irf=options.donor_irf)
        )
    if options.reference is not None:
        named = options.reference, "the reference", options.reference_column, "reference"
        sources.append(sources[0].beside(*named))
    return sources


def _rise(
    fits: Sequence[ConventionalFit], builder: Builder
) -> tuple[Model, ConventionalFit] | None:
    """Return the model with a rise that the residuals call for, if there is one."""
    options, best = builder.options, max(fits, key=lambda fit: fit.log_evidence)
    is_plain = options.donor_only is None and options.perpendicular is None
    # Without a measured IRF, the pulse's slow tail would look like a rise.
    is_seen = all(record.irf_origin != "fitted" for record in builder.records)
    if not (is_plain and is_seen and quality.may_need_rise(best)):
        return None
    listed = {fit.linked.hypothesis.name for fit in fits}
    if "3exp" not in listed:  # A rise must fit better than a further lifetime does.
        (rival,) = chosen_models(options, "3exp")
        plain = fit_conventionally(builder.linked(rival), options.held)
        best = max(best, plain, key=lambda fit: fit.log_evidence)
    models = chosen_models(options, list(RISE_MODELS))
    tried = [
        (model, fit_conventionally(builder.linked(model), options.held))
        for model in models
        if model.name not in listed
    ]
    useful = [each for each in tried if quality.rise_explains(each[1], best)]
    if len(useful) > 1 and quality.rise_explains(useful[1][1], useful[0][1]):
        return useful[1]
    return useful[0] if useful else None


def _judged(
    models: Sequence[Model], fits: Sequence[ConventionalFit], builder: Builder
) -> Judgement:
    linked = fits[0].linked
    seen = {group[0] for group in builder.noise.observe(linked.data).prepared}
    for record, measurement in zip(linked.records, linked.data, strict=True):
        if measurement not in seen:
            raise too_few_counts(record.saved)
    return judge(builder.analysis(models), fits, builder)


def _result(
    fits: Sequence[ConventionalFit],
    judgement: Judgement | None,
    unlisted: str | None,
    options: FitOptions,
) -> FitResult:
    by_name, records = {fit.linked.hypothesis.name: fit for fit in fits}, fits[0].linked.records
    models = {name: _model_fit(fit, k, judgement) for k, (name, fit) in enumerate(by_name.items())}
    if judgement:
        summary = dict(judgement.summary)
    else:
        keys = "stop_reason", "verdict", "explanation", "withheld", "log_bayes_factor", "jeffreys"
        summary = {
            **dict.fromkeys((*keys, "finding")),
            "leader": max(by_name, key=lambda name: by_name[name].log_evidence),
        }
    leader = str(summary["leader"])
    flaw = unlisted or quality.flaw(by_name[leader])
    summary["poor_fit"], doubt = flaw, flaw
    if judgement and judgement.doubt:
        doubt = judgement.doubt
    elif judgement:
        if not doubt and (failed := unconverged(judgement.beliefs, fits)):
            doubt = f"the sampler did not converge for {', '.join(failed)}"
        # With its lifetime fixed, 1exp no longer represents every single exponential.
        if "tau1_ns" not in options.priors:
            _weigh_single(summary, models)
    is_polarised = fits[0].linked.is_polarised
    minors = minor_components(leader, models[leader], records, is_polarised)
    if judgement and not is_polarised and _claims_several(summary):
        doubt = doubt or doubt_about(minors, models[leader], options)
    if doubt or summary["stop_reason"] == "no_model_fits":
        _withhold(summary, doubt)
    summary["finding"] = quality.qualified(summary["finding"], records[0])
    warnings = list(dict.fromkeys(each for record in records for each in record.warnings))
    if judgement and not by_name[leader].is_reached:
        warnings.append(f"{leader}: the conventional fit did not converge, so its values are rough")
    warnings += quality.cautions(leader, models[leader].parameters, records[0])
    if is_polarised:
        warnings += anisotropy_cautions(leader, models[leader].parameters, options)
    summary["minor_components"] = list(map(asdict, minors))
    warnings += map(describe_minor, minors)
    return FitResult(summary, models, list(map(_facts, records)), warnings)


def _weigh_single(summary: dict[str, object], models: dict[str, ModelFit]) -> None:
    evidences = {name: model.log_evidence or 0.0 for name, model in models.items()}
    if "1exp" in evidences and len(evidences) > 1 and summary["stop_reason"] != "no_model_fits":
        gain = -evidences.pop("1exp") + max(evidences.values())
        word = jeffreys_word(gain)
        summary["more_than_one_exponential"] = {"log_bayes_factor": gain, "jeffreys": word}


def _claims_several(summary: dict[str, object]) -> bool:
    several = summary.get("more_than_one_exponential")
    return not isinstance(several, dict) or several["jeffreys"] != jeffreys_word(0.0)


def _withhold(summary: dict[str, object], reason: str | None) -> None:
    """Remove the verdict and the words of Jeffreys' scale. The numbers stay."""
    if summary["stop_reason"] != "no_model_fits":
        summary |= {"stop_reason": None, "verdict": None, "explanation": reason}
    summary |= {"withheld": reason or summary["withheld"], "finding": None}
    for entry in (summary, summary.get("more_than_one_exponential")):
        if isinstance(entry, dict) and entry["jeffreys"]:
            entry["jeffreys"] = jeffreys_word(0.0)


def _model_fit(fit: ConventionalFit, index: int, judgement: Judgement | None) -> ModelFit:
    linked, rng = fit.linked, np.random.default_rng(0)
    posterior = judgement and judgement.beliefs.posteriors[index]
    points = posterior.draws(min(_DRAWS, len(posterior.particles)), rng) if posterior else None
    shared, decays = dict[str, Estimate](), []
    for k, each in enumerate(fit.records):
        estimates = {name: Estimate(*value) for name, value in each.values.items()}
        if points is not None:
            draws = linked.parameters(k, points[:, linked.columns[k]])
            estimates = {name: each.with_draws(draws[name]) for name, each in estimates.items()}
        # A mean lifetime means nothing where amplitudes cancel, or through one polariser.
        if linked.is_polarised or linked.hypothesis.name in RISE_MODELS:
            estimates = {name: each for name, each in estimates.items() if "_mean_tau" not in name}
        own = {name: each for name, each in estimates.items() if name in linked.own_names}
        shared = shared or {name: each for name, each in estimates.items() if name not in own}
        facts = each.reduced_chi_squared, each.shift_ns, each.scatter, each.background, each.photons
        decays.append(DecayFit(own if k in linked.decays else {}, *facts, each.curve))
    chi_squared = float(np.mean([decays[k].reduced_chi_squared for k in linked.decays]))
    model = ModelFit(shared, decays, chi_squared, fit.log_evidence, fit.is_reached)
    model = replace(model, distances=_distances(fit, fit.point[None] if points is None else points))
    if not judgement or not posterior:
        return model
    return replace(
        model,
        converged=posterior.converged,
        log_evidence=float(posterior.log_evidence),
        log_evidence_error=float(posterior.log_evidence_error),
        probability=float(judgement.beliefs.probabilities[index]),
        failed_simulations=posterior.n_failed,
    )


def _distances(fit: ConventionalFit, points: FloatArray) -> tuple[FloatArray, FloatArray] | None:
    if (forster := fit.records[0].values.get("forster_nm")) is None:
        return None
    distance_nm, step = forster[0] * _DISTANCES_IN_R0, 1 + len(points) // _DISTANCE_DRAWS
    particles = points[::step, fit.linked.columns[0]]
    densities = fit.linked.hypothesis_at(0).distance_density(particles, distance_nm)
    return None if densities is None else (distance_nm, densities)


def _facts(record: Record) -> DecayFacts:
    source, emission_nm = record.source, record.saved.conditions.emission_nm
    start_ns, end_ns = map(float, record.time_ns[[record.edges[0], record.edges[-1] - 1]])
    return DecayFacts(
        source.file,
        source.column,
        source.role,
        int(record.saved.counts.sum()),
        (start_ns, end_ns),
        record.response.counter.period_ns,
        record.period_origin,
        record.irf_origin,
        record.saved.live_s,
        {**({EMISSION: emission_nm} if emission_nm else {}), **source.variables},
    )
