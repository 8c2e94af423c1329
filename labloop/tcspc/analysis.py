"""A photon study's analysis, which follows once the rig has said how it counts photons."""

from dataclasses import replace
from typing import Any

from labloop.core.errors import InputError, did_you_mean
from labloop.core.hypothesis import Analysis
from labloop.core.measurement import SAMPLE
from labloop.core.space import Choices, Space, holds_words
from labloop.design.settings import grid_settings, levels, n_levels
from labloop.tcspc.catalogue import Catalogue, Model, Pair
from labloop.tcspc.facts import EMISSION, EXCITATION, PhotonCounter
from labloop.tcspc.laws.optics import SpectralOptics
from labloop.tcspc.likelihood.noise import MAIN, PhotonNoise, Sample
from labloop.tcspc.likelihood.response import Response
from labloop.tcspc.likelihood.terms import SampleTerms, Term, Terms
from labloop.tcspc.planning.opening import Landmarks, opening_settings, with_first_looks
from labloop.tcspc.questions.opening import constraints, series_opening
from labloop.tcspc.questions.series import allowing_for, series_of
from labloop.tcspc.sections import DYE_CONTROLS, FretSection, PhotonStudy

# A parameter that has a value at each level of a variable adds as many dimensions.
_MOST_LEVELS = 24
_SPREAD_SETTINGS = 24
# A donor's unlisted components, and their change with wavelength.
_DONOR_SD, _DONOR_COLOUR_SD = 0.03, 0.01


def photon_analysis(study: PhotonStudy, counter: PhotonCounter, space: Space) -> Analysis:
    models = _models(study, space)
    _check_variables(study, space)
    values = {name: levels(variable, _MOST_LEVELS) for name, variable in space.variables.items()}
    if study.samples:  # Only the cuvettes with the dye have a value of a scoped parameter.
        lit = [name for name, role in study.samples.items() if role in (MAIN, *DYE_CONTROLS)]
        values[SAMPLE] = [*sorted(lit, key=lambda name: study.samples[name] != MAIN)]
    series, fret = series_of(study, values), study.fret
    noise = allowing_for(series, _noise(study, counter, space))
    catalogue = Catalogue(
        noise,
        _pair(study, fret) if fret else None,
        fret.priors if fret else {},
        f"{study.source}: fret.priors",
        values,
        series,
    )
    rules = tuple(constraints(study, series, space))
    opening = opening_settings(study, noise.optics, space)
    space = replace(space, constraints=(*space.constraints, *rules))
    scoped = {name: values.get(name, ()) for m in models for name in m.law.scopes.values()}
    opening = series_opening(study, series, space, scoped, opening)
    if fret:
        analysis = catalogue.analysis(models, opening, Landmarks(noise, space, opening))
    else:
        analysis = catalogue.analysis(
            models, opening, spread=grid_settings(space, _SPREAD_SETTINGS)
        )
    return replace(with_first_looks(analysis, study, space), constraints=rules)


def _models(study: PhotonStudy, space: Space) -> list[Model]:
    models = []
    for name, section in study.hypotheses.items():
        place = f"{study.source}: hypotheses.{name}"
        for variable in {**study.laws[name].scopes, **section.scopes}.values():
            if variable not in space.variables:
                advice = did_you_mean(variable, space.variables)
                raise InputError(f"{place}.scopes: {variable!r} is not a design variable; {advice}")
            if n_levels(space.variables[variable]) > _MOST_LEVELS:
                raise InputError(
                    f"{place}.scopes: {variable} can have at most {_MOST_LEVELS} values; "
                    "give it a step or choices under [design]"
                )
        models.append(Model(name, study.laws[name], section.priors, place, section.scopes))
    return models


def _check_variables(study: PhotonStudy, space: Space) -> None:
    for name in (EXCITATION, EMISSION) if study.fret else ():
        if name not in space.variables or holds_words(space.variables[name]):
            raise InputError(
                f"{study.source}: design: a FRET study needs {name}, as numbers. For a fixed "
                f"wavelength, write {name} = {{ choices = [475] }}"
            )
    listed = space.variables.get(SAMPLE, Choices(()))
    if not isinstance(listed, Choices) or set(listed.values) != set(study.samples):
        raise InputError(
            f"{study.source}: design.sample: remove it, and list the samples in [samples]"
        )


def _noise(study: PhotonStudy, counter: PhotonCounter, space: Space) -> PhotonNoise:
    response, roles = Response(counter), study.samples or {MAIN: MAIN}
    of_sample = {"intensity", "polarisation", "buffer", "impurity"}
    stated = study.options.model_dump(exclude_none=True, exclude=of_sample).items()
    terms: dict[str, Any] = {k: Term(**v) if isinstance(v, dict) else v for k, v in stated}
    terms["sample"] = _sample_terms(study)
    samples = {name: Sample(role, response) for name, role in roles.items()}
    if not study.fret:
        return PhotonNoise(samples, Terms(**terms))
    x_nm, m_nm = (
        list(map(float, levels(space.variables[name], 128))) for name in (EXCITATION, EMISSION)
    )
    dyes = study.dyes["donor"], study.dyes["acceptor"]
    optics = SpectralOptics(*dyes, study.fret.spectra_error_nm, x_nm, m_nm, counter.passbands_nm)
    return PhotonNoise(samples, Terms(**terms), optics)


def _sample_terms(study: PhotonStudy) -> SampleTerms:
    options, fret = study.options, study.fret
    terms = SampleTerms(
        options.buffer, options.impurity, at_magic_angle=options.polarisation == "magic_angle"
    )
    if fret is None:
        return terms
    frozen = fret.assumed_orientation == "static"
    return replace(
        terms, donor_lifetimes=_DONOR_SD, donor_by_colour=_DONOR_COLOUR_SD, frozen=frozen
    )


def _pair(study: PhotonStudy, fret: FretSection) -> Pair:
    dyes = study.dyes["donor"], study.dyes["acceptor"]
    forster_nm = study.assumed["forster_nm"]
    donor_nm, acceptor_nm = (dye.wavelength_nm[dye.emission.argmax()] for dye in dyes)
    if donor_nm > acceptor_nm or not forster_nm > 1:
        raise InputError(
            f"{study.source}: fret: the donor emits at {donor_nm:g} nm and the acceptor at "
            f"{acceptor_nm:g} nm, with a Förster radius of {forster_nm:.2g} nm; check "
            "that the donor and the acceptor are not swapped"
        )
    return Pair(forster_nm, fret.stated_lifetimes or 2, fret.assumed_orientation)
