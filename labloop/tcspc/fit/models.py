"""The models that `fit` is asked for, as hypotheses about the prepared records."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from labloop.core.errors import InputError, did_you_mean
from labloop.core.hypothesis import Analysis
from labloop.models.scopes import Scopes
from labloop.tcspc.catalogue import Catalogue, Model, Pair
from labloop.tcspc.fit.linking import Linked
from labloop.tcspc.fit.options import SCATTER, SHIFT, FitOptions, words
from labloop.tcspc.fit.prepare.records import Record
from labloop.tcspc.laws.anisotropy import ROTATION_MODELS, polarised
from labloop.tcspc.laws.distances import DISTANCE_LAWS
from labloop.tcspc.laws.law import Law
from labloop.tcspc.laws.lookup import find_law
from labloop.tcspc.laws.quenching import STERN_VOLMER
from labloop.tcspc.laws.rise import RISE_MODELS, with_rise
from labloop.tcspc.likelihood.hypothesis import PhotonHypothesis
from labloop.tcspc.likelihood.noise import PhotonNoise, Sample
from labloop.tcspc.likelihood.terms import Term, Terms

_FILE = "file"
# Colour shifts of 130 ps occur, and aligning a decay with its IRF leaves about a pulse's width.
_LEAST_SHIFT_SD_NS = 0.1
# What differs between the samples of a titration.
_UNPAIRED = "donor_only_fraction"
_G_FACTORS = "log_normal(0, 0.5)"
_THETAS = ("theta1_ns", "theta2_ns")


def chosen_models(
    options: FitOptions,
    names: str | Sequence[str] | None = None,
    n_lifetimes: int = 1,
    g_factor: str | float | None = None,
) -> list[Model]:
    """Return these models, or those asked for, or the usual ones; or raise `InputError`."""
    usual = "1exp,2exp,3exp" if options.donor_only is None else "gaussian,shell"
    usual = usual if options.perpendicular is None else ",".join(ROTATION_MODELS)
    models = {}
    for name in words(names) or words(options.models) or words(usual):
        label = name.rpartition(":")[2] if ".py" in name else name.lower()
        if options.perpendicular is None:
            law = _law(name, options)
        elif label in ROTATION_MODELS:
            law = polarised(label, n_lifetimes, g_factor or options.g_factor or _G_FACTORS)
        else:
            advice = did_you_mean(name, ROTATION_MODELS)
            raise InputError(f"--models: {name!r} is not an anisotropy model; {advice}")
        if options.priors.keys() & set(law.rising):  # The others must still not change places.
            law = replace(law, rising=tuple(n for n in law.rising if n not in options.priors))
        models[label] = Model(label, law, place=f"--models {name}")
    return list(models.values())


def _law(name: str, options: FitOptions) -> Law:
    is_pair, plain = options.donor_only is not None, name.lower()
    if plain in DISTANCE_LAWS and not is_pair:
        raise InputError(
            f"--models: {name} needs the decay of the donor alone; add --donor-only FILE"
        )
    if plain in ROTATION_MODELS:
        raise InputError(f"--models: {name} needs both polarisations; add --perpendicular FILE")
    if plain in RISE_MODELS and not is_pair:
        # In a series, what decays at one wavelength may rise at another.
        return with_rise(RISE_MODELS[plain], either_sign=bool(options.link))
    is_quenched = plain == "stern_volmer" and not is_pair
    law = STERN_VOLMER if is_quenched else find_law(name, is_pair, Path, "--models")
    for variable in set(law.variables) - options.variables.keys():
        raise InputError(
            f"--models: {name} depends on {variable}; fit a series with --link, and give each "
            f"decay's value with --at {variable}=V1,V2,..."
        )
    return law


class Builder:
    """Builds the hypotheses about one set of records."""

    def __init__(self, records: Sequence[Record], options: FitOptions) -> None:
        self.records, self.options = records, options
        samples = {(r.source.role, r.response): Sample(r.source.role, r.response) for r in records}
        self.noise = PhotonNoise(
            {str(r.index): samples[r.source.role, r.response] for r in records},
            self._terms(),
        )

    def _terms(self) -> Terms:
        first, held = self.records[0], self.options.held
        width_ns = first.saved.bin_width_ns * max(first.response.pulse.sd_bins, 1)
        terms = Terms(shift_ns=Term(0.0, max(_LEAST_SHIFT_SD_NS, width_ns)))
        if first.irf_origin == "measured":
            # A measured IRF includes the afterpulses. Fitting more hides or invents lifetimes.
            terms = replace(terms, afterpulses=0.0)
        if SHIFT in held and first.irf_origin != "fitted":
            terms = replace(terms, shift_ns=Term(held[SHIFT] - first.moved_ns))
        if SCATTER in held and first.shows_pulse:
            terms = replace(terms, scatter=Term(held[SCATTER] / (1 - held[SCATTER])))
        return terms

    def _catalogue(self, models: Sequence[Model]) -> Catalogue:
        options, pair = self.options, None
        if options.donor_only is not None:
            orientation = "static" if options.static else "dynamic"
            pair = Pair(options.forster_nm or 0, options.donor_lifetimes, orientation)
        levels = {
            name: [self.records[0].source.variables[name]]
            for model in models
            for name in model.law.variables
        }
        return Catalogue(self.noise, pair, options.priors, "--fix or --prior", levels)

    def analysis(self, models: Sequence[Model]) -> Analysis:
        return replace(self._catalogue(models).analysis(models), raw=None)

    def linked(self, model: Model) -> Linked:
        hypothesis = self._catalogue([model]).hypothesis(model)
        if set(_THETAS) <= set(hypothesis.priors.names) - self.options.priors.keys():
            hypothesis = replace(hypothesis, ordered=(*hypothesis.ordered, _THETAS))
        return self.linked_hypothesis(hypothesis)

    def linked_hypothesis(self, hypothesis: PhotonHypothesis) -> Linked:
        formulas, links = hypothesis.priors.formulas, words(self.options.link)
        if not links:
            return Linked(hypothesis, self.records)
        linked = {name for name in formulas if any(_is_named(name, link) for link in links)}
        own = formulas.keys() - linked - {"reference_tau_ns"}
        if self.options.donor_only is not None:
            # Donor and R0 are always linked, and so is the distribution unless a part is named.
            of_law = hypothesis.kinetics.law.priors.keys()
            own &= {_UNPAIRED, *(of_law if linked & of_law else ())}
        # A parameter whose prior depends on a decay's own is that decay's own too.
        parents = {name: " ".join(formula.names) for name, formula in formulas.items()}
        scopes = Scopes(dict.fromkeys(own & set(hypothesis.priors.names), _FILE))
        return Linked(hypothesis, self.records, scopes.covering(parents, "--link").variables)

    def check_names(self, models: Sequence[Linked]) -> None:
        """Refuse a name in --link, --fix or --prior that no model has."""
        known = sorted({name for each in models for name in each.hypothesis.priors.formulas})
        for name in self.options.priors.keys() - set(known):
            advice = did_you_mean(name, known)
            raise InputError(f"--fix or --prior: unknown parameter {name!r}; {advice}")
        for link in words(self.options.link):
            is_distance = link == "distance" and self.options.donor_only is not None
            if not is_distance and not any(_is_named(name, link) for name in known):
                raise InputError(
                    f"--link: no parameter is called {link!r}; {did_you_mean(link, known)}"
                )


def _is_named(parameter: str, link: str) -> bool:
    return link == "all" or parameter.removeprefix("donor_").startswith(link) or parameter == link
