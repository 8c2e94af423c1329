"""Hypotheses from laws and priors, and the analysis that sets them side by side."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from math import ceil, log

import numpy as np

from labloop.core.errors import InputError, did_you_mean
from labloop.core.hypothesis import Analysis, Forecast
from labloop.core.measurement import Dataset, Setting
from labloop.core.user_code import describe
from labloop.models.priors import parse_priors
from labloop.models.scopes import Level, Scopes, names_in, renamed
from labloop.tcspc.diagnosis import PhotonDiagnosis
from labloop.tcspc.facts import POLARISER, TEMPERATURE
from labloop.tcspc.laws.anisotropy import G_FACTOR, MAGIC_ANGLE_DEG, PolarisedControls
from labloop.tcspc.laws.decays import MAX_LIFETIMES, exponentials
from labloop.tcspc.laws.distances import free_distances
from labloop.tcspc.laws.fret import ACCEPTOR_EXTRAS, CONTROL_TAU_RATIO, CONTROL_TILT, Fret
from labloop.tcspc.laws.kinetics import (
    ACTIVATION,
    LAG,
    RADIATIVE,
    TEMPERATURE_ERROR,
    Fluorophore,
    Kinetics,
)
from labloop.tcspc.laws.law import (
    ANY_LIFETIME,
    LONGEST,
    NEAR_FORSTER_RADIUS,
    SHORTEST,
    Law,
    PriorTable,
    component_priors,
    numbered_names,
)
from labloop.tcspc.laws.optics import DIRECT_SD, GAIN_SD, SLOPE_SD, SpectralOptics, donor_light_only
from labloop.tcspc.laws.orientation import ORDER
from labloop.tcspc.laws.spectral_errors import EMISSION_ERROR, EXCITATION_ERROR
from labloop.tcspc.laws.swapped import swapped_advice
from labloop.tcspc.likelihood.hypothesis import PhotonHypothesis, Population
from labloop.tcspc.likelihood.noise import PhotonNoise
from labloop.tcspc.planning.forecast import PhotonForecaster
from labloop.tcspc.questions.series import Series
from labloop.tcspc.questions.with_intensities import (
    IntensityDiagnosis,
    IntensityForecaster,
    IntensityHypothesis,
)
from labloop.tcspc.readers.live_time import implied_live_time

_ARRHENIUS = {ACTIVATION: "normal(0, 30)", RADIATIVE: "uniform(0, 1)"}
# A cuvette lags its holder, and settles a little differently each time.
_THERMOSTAT = {LAG: "normal(0, 0.02)", TEMPERATURE_ERROR: "normal(0, 0.2)"}
_MOST_TEMPERATURE_ERRORS = 8
# What a short summary leaves out, since there is one of each at every level.
_LESSER = re.compile(r"(amplitude\d|\w+_mean_tau_ns)_at_")
_PRIOR_WIDENING = 2.0
_LEAST_POSSIBLE_SHARE = 0.02
# Each is a histogram of its own, and this many already cover the mixtures several times over.
_MOST_CHANNELS = 40


@dataclass(frozen=True)
class Pair:
    """What all FRET hypotheses of a study have in common."""

    forster_nm: float
    donor_lifetimes: int = 2
    orientation: str = "dynamic"

    @property
    def donor_names(self) -> tuple[str, ...]:
        return numbered_names("donor_tau{}_ns", self.donor_lifetimes)


@dataclass(frozen=True)
class Model:
    """A hypothesis as asked for: its law, the priors that replace the defaults, and its scopes."""

    name: str
    law: Law
    priors: PriorTable = field(default_factory=dict)
    place: str = "hypothesis"
    scopes: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Catalogue:
    """Builds hypotheses for one instrument.

    `priors` replace the defaults of all of them, and `levels` holds each design variable's values.
    """

    noise: PhotonNoise
    pair: Pair | None = None
    priors: PriorTable = field(default_factory=dict)
    place: str = "priors"
    levels: Mapping[str, Sequence[Level]] = field(default_factory=dict)
    series: Series = field(default_factory=Series)

    def analysis(
        self,
        models: Sequence[Model],
        opening: Sequence[Setting] = (),
        landmarks: Iterable[Setting] = (),
        spread: Sequence[Setting] = (),
    ) -> Analysis:
        """`landmarks` and `spread` are settings that, with the opening, show all that a rig can."""
        hypotheses = tuple(self.hypothesis(model) for model in models)
        known = {name for h in hypotheses for name in (*h.priors.formulas, *h.scopes.variables)}
        _refuse_unknown(self.priors, known, self.place)
        tail_only = self.noise.with_terms(tail_only=True)
        raw = self.noise.with_terms(discrepancy=0.0)
        forecast: Forecast = partial(PhotonForecaster, hypotheses)
        diagnosis = PhotonDiagnosis(hypotheses, (opening, landmarks, spread))
        if with_rates := [h for h in hypotheses if isinstance(h, IntensityHypothesis)]:
            forecast = partial(IntensityForecaster, with_rates)
            diagnosis = IntensityDiagnosis(with_rates, diagnosis.settings)
        return Analysis(
            hypotheses,
            forecast,
            opening=tuple(opening),
            landmarks=landmarks,
            diagnosis=diagnosis,
            most_channels=_MOST_CHANNELS,
            challenges={
                "another window": tuple(replace(h, noise=tail_only) for h in hypotheses),
                "wider priors": tuple(replace(h, widening=_PRIOR_WIDENING) for h in hypotheses),
            },
            outsiders=(outsiders := self._outsiders(models)),
            spared={
                model.name: frozenset(h.name for h in outsiders if not h.name.startswith((*own,)))
                for model in models
                if (own := model.law.outsiders)
            },
            raw=tuple(replace(h, noise=raw) for h in hypotheses),
            implied_details=implied_live_time,
            notes=self._notes,
        )

    def hypothesis(self, model: Model) -> PhotonHypothesis:
        law, defaults = model.law, self._default_priors(model)
        stated = {**self.priors, **model.priors}
        # A formula may bring parameters of its own.
        used = {*defaults, *(name for prior in stated.values() for name in names_in(prior))}
        table = defaults | {name: prior for name, prior in stated.items() if name in used}
        scopes = self._scopes(model, table)
        expanded = {**scopes.expanded(table), **self.series.values}
        place = f"{model.place}.priors" if model.priors or not self.priors else self.place
        _refuse_unknown(model.priors, {*table, *expanded}, place)
        priors = parse_priors(expanded | {k: v for k, v in stated.items() if k in expanded}, place)
        ordered = tuple(
            copy
            for names in (law.rising, self.pair.donor_names if self.pair else ())
            for copy in scopes.copies(names)
            if len(names) > 1 and not stated.keys() & {*names, *copy}
        )
        nuisance = defaults.keys() - {*law.priors, *_ARRHENIUS}
        nuisance -= {ORDER, G_FACTOR} if self.series.turns_polariser else set()
        intensities = self.series.intensities
        kind = partial(IntensityHypothesis, intensities=intensities) if intensities else None
        hypothesis = (kind or PhotonHypothesis)(
            model.name,
            priors,
            self._kinetics(law),
            self.noise,
            ordered,
            scopes=scopes,
            nuisance=frozenset(scopes.expanded(dict.fromkeys(nuisance, 0))),
            conditions=self._conditions(model, scopes, ACTIVATION in defaults),
        )
        reported = _try_out(hypothesis, model.place)
        if lesser := {name for name in reported if _LESSER.match(name)}:
            return replace(hypothesis, nuisance=hypothesis.nuisance | lesser)
        return hypothesis

    def _kinetics(self, law: Law) -> Kinetics:
        if not self.pair:
            return Fluorophore(law, keeps_scale=self.series.intensities is not None)
        return (PolarisedControls if self.series.turns_polariser else Fret)(law, self.noise.optics)

    def _scopes(self, model: Model, table: PriorTable) -> Scopes:
        place = f"{model.place}.scopes"
        for name in model.scopes.keys() - table.keys():
            if re.fullmatch(r"(intensity|amplitude)\d", name) and "intensity1" in table:
                raise InputError(
                    f"{place}: {name} is not a free parameter. It is calculated from intensity1 "
                    "and any other fractions of the photons. Put intensity1 under scopes instead. "
                    "The other fractions then have separate values too"
                )
        variables, levels = {**self.series.scopes, **model.law.scopes, **model.scopes}, self.levels
        if TEMPERATURE_ERROR in table:
            variables[TEMPERATURE_ERROR] = TEMPERATURE
        if TEMPERATURE_ERROR in table and TEMPERATURE not in self.series.scoped:
            every = sorted(levels[TEMPERATURE])
            stride = ceil(len(every) / _MOST_TEMPERATURE_ERRORS)
            levels = {**levels, TEMPERATURE: every[::stride]}
        return Scopes(variables, levels, self.series.scoped).covering(table, place)

    def _conditions(self, model: Model, scopes: Scopes, warms: bool) -> dict[str, Sequence[Level]]:
        names = [*[TEMPERATURE] * warms, *self._variables(model), *scopes.variables.values()]
        conditions = {name: self.levels[name] for name in names}
        if self.series.turns_polariser:  # The lifetimes are reported without the rotation.
            conditions[POLARISER] = [MAGIC_ANGLE_DEG]
        return conditions

    def _variables(self, model: Model) -> list[str]:
        """Return the design variables that a model reads."""
        names = *model.law.variables, *model.law.scopes.values(), *model.scopes.values()
        return [name for name in names if name not in self.series.priors]

    def _default_priors(self, model: Model) -> dict[str, str | float]:
        for name in self._variables(model):
            if name not in self.levels:
                raise InputError(
                    f"{model.place}: the model depends on {name}, which is not a design variable. "
                    f"Add it under [design], or to each sample, as in first = {{ {name} = 0 }}"
                )
        priors = {**model.law.priors, **self.series.priors}
        meanings = {ANY_LIFETIME: self._any_lifetime}
        if self.pair:
            priors |= self._pair_priors(self.pair)
            meanings[NEAR_FORSTER_RADIUS] = f"log_normal({log(self.pair.forster_nm):.6f}, 0.3)"
        if any(sample.role == "reference" for sample in self.noise.samples.values()):
            priors["reference_tau_ns"] = ANY_LIFETIME
        if TEMPERATURE in self.levels and TEMPERATURE not in self._variables(model):
            priors |= _ARRHENIUS
            priors |= _THERMOSTAT if len(self.levels[TEMPERATURE]) > 1 else {}
        return {k: renamed(meanings.get(str(v), v), self._constants) for k, v in priors.items()}

    @property
    def _constants(self) -> dict[str, str]:
        visible_ns = next(iter(self.noise.samples.values())).response.visible_ns
        values = {
            **dict(zip((SHORTEST, LONGEST), visible_ns, strict=True)),
            **self.series.constants,
        }
        return {name: f"{value:.6g}" for name, value in values.items()}

    @property
    def _any_lifetime(self) -> str:
        """Any lifetime that the time axis can show, so that no study needs to edit it."""
        response = next(iter(self.noise.samples.values())).response
        width_ns = response.counter.bin_width_ns
        shortest_ns = width_ns * max(response.pulse.sd_bins / 4, 0.5)
        return f"log_uniform({shortest_ns:.6g}, {width_ns * response.n_bins:.6g})"

    def _pair_priors(self, pair: Pair) -> dict[str, str | float]:
        priors = component_priors(pair.donor_names, ANY_LIFETIME, "donor_amplitude{}")
        priors["forster_nm"] = f"log_normal({log(pair.forster_nm):.6f}, 0.05)"
        priors["donor_only_fraction"] = "beta(1, 2)"
        if pair.orientation != "dynamic":
            priors[ORDER] = 1.0 if pair.orientation == "static" else "uniform(0, 1)"
        roles = {sample.role for sample in self.noise.samples.values()}
        if self.noise.terms.sample and "donor_only" in roles:
            priors[CONTROL_TAU_RATIO] = "log_normal(0, 0.02)"
            if pair.donor_lifetimes > 1:
                priors[CONTROL_TILT] = "normal(0, 0.1)"
        if self.noise.optics is not donor_light_only:
            priors |= dict.fromkeys(ACCEPTOR_EXTRAS, "normal(0, 0.08)")
            priors["acceptor_tau_ns"] = ANY_LIFETIME
            priors["acceptor_gain"] = f"log_normal(0, {GAIN_SD})"
            priors["gain_slope"] = f"normal(0, {SLOPE_SD})"
            priors["direct_excitation"] = f"log_normal(0, {DIRECT_SD})"
            priors["direct_slope"] = f"normal(0, {SLOPE_SD})"
        if isinstance(optics := self.noise.optics, SpectralOptics):
            errors = {
                EMISSION_ERROR: optics.emission_errors,
                EXCITATION_ERROR: optics.excitation_errors,
            }
            for stem, each in errors.items():
                priors |= {f"{stem}{k + 1}": "normal(0, 1)" for k in range(each.modes.shape[1])}
        return priors

    def _outsiders(self, models: Sequence[Model]) -> tuple[PhotonHypothesis, ...]:
        """Return the laws' own, or else a free multi-exponential with one more component."""
        most = max(model.law.n_discrete for model in models)
        laws = {name: law for model in models for name, law in model.law.outsiders.items()}
        if self.pair:
            laws[f"a model of {max(most, 1) + 1} distances"] = free_distances(max(most, 1) + 1)
        elif not laws and (n := (most or 2) + 1) <= MAX_LIFETIMES:
            laws[f"a model of {n} exponentials"] = exponentials(n)
        # Without the scopes of a listed model, an outsider would lose to it whatever the truth.
        outsiders = {}
        for (name, law), model in product(laws.items(), models):
            known = self._default_priors(Model(name, law))
            scopes = {key: variable for key, variable in model.scopes.items() if key in known}
            label = ", ".join([name, *(f"{key} by {each}" for key, each in scopes.items())])
            outsiders[label] = Model(label, law, scopes=scopes)
        return tuple(map(self.hypothesis, outsiders.values()))

    def _notes(self, data: Dataset) -> dict[str, object]:
        observed = self.noise.observe(data)
        return {
            "discrepancy": observed.discrepancy.smooth,
            "ripple": observed.discrepancy.rough,
            "calibrated": observed.calibrated,
        }


def _try_out(hypothesis: PhotonHypothesis, place: str) -> list[str]:
    """Find a mistake in a law now, and not in the night. Return the names that it reports."""
    try:
        with np.errstate(all="ignore"):
            possible = hypothesis.possible_share >= _LEAST_POSSIBLE_SHARE
            if possible:
                particles = hypothesis.sample_prior(3, np.random.default_rng(0))
                reported = list(hypothesis.parameters(particles))
                setting = {name: levels[0] for name, levels in hypothesis.conditions.items()}
                p = Population(hypothesis, particles).at(setting)
                swapped = swapped_advice(hypothesis.kinetics.law, p)
    except Exception as error:
        raise InputError(
            f"{place}: the model failed: {describe(error)}. Each parameter is passed as a column. "
            "`components` must return two arrays, with one column for each component"
        ) from None
    if not possible:
        raise InputError(
            f"{place}: here sd_nm is at most {hypothesis.widest_spread:.3f} times mean_nm. "
            "The priors almost never meet this limit. Give sd_nm a prior with smaller values"
        )
    if swapped:
        raise InputError(f"{place}: {swapped}")
    return reported


def _refuse_unknown(table: PriorTable, known: set[str], place: str) -> None:
    for name in table:
        if name not in known:
            raise InputError(
                f"{place}: unknown parameter {name!r}; {did_you_mean(name, sorted(known))}"
            )
