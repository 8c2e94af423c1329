"""The tables of a photon study: [fret], [samples], [analysis] and its [hypotheses]."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator, Field, PositiveFloat

from labloop.design.settings import grid_settings
from labloop.errors import InputError
from labloop.files.decays import read_decay
from labloop.files.spectra import is_built_in, load_dye
from labloop.models.hypothesis import Analysis
from labloop.models.measurement import (
    EMISSION,
    EXCITATION,
    EXPOSURE,
    SAMPLE,
    TEMPERATURE,
    Measurement,
    Setting,
)
from labloop.models.photons import Dye, PhotonCounter
from labloop.models.sections import Section, did_you_mean, parse_section
from labloop.models.space import Choices, Space

Role = Literal["main", "donor_only", "acceptor_only", "blank", "reference"]
PriorTable = dict[str, str | float]

# The reference comes first, since it sizes the discrepancy, and the main sample last, since a rig
# with no changer keeps it for the night.
_OPENING_ORDER = ("reference", "blank", "donor_only", "acceptor_only", "main")
_DYE_CONTROLS = {"donor_only", "acceptor_only"}
_CONTROL_EXPOSURE_S, _FIRST_EXPOSURE_S = 30.0, 10.0
_OPENING_CANDIDATES, _LANDMARK_CANDIDATES = 400, 800


class DyeSection(Section):
    """A built-in dye's name or a file, with the constants that the file lacks."""

    file: str
    column: str | None = None
    extinction_per_m_cm: PositiveFloat | None = None
    quantum_yield: float | None = Field(None, gt=0, le=1)


DyeEntry = Annotated[
    DyeSection, BeforeValidator(lambda v: {"file": v} if isinstance(v, str) else v)
]


class FretSection(Section):
    donor: DyeEntry
    acceptor: DyeEntry
    donor_lifetimes: int | None = Field(None, ge=1, le=4)
    orientation: Literal["dynamic", "static"] = "dynamic"
    refractive_index: float = Field(1.33, ge=1, le=2)
    priors: PriorTable = {}


class SampleSection(Section):
    """A cuvette, and the setting at which it is first measured."""

    role: Role
    excitation_nm: PositiveFloat | None = None
    emission_nm: PositiveFloat | None = None
    exposure_s: PositiveFloat | None = None


class TermSection(Section):
    mean: float = 0.0
    sd: float = Field(0.0, ge=0)


# A bare number fixes a term.
TermEntry = Annotated[
    TermSection, BeforeValidator(lambda v: v if isinstance(v, dict) else {"mean": v})
]


class AnalysisSection(Section):
    background: TermEntry | None = None
    shift_ns: TermEntry | None = None
    irf_width: TermEntry | None = None
    scatter: TermEntry | None = None
    pile_up: TermEntry | None = None
    nonlinearity: float | None = Field(None, ge=0, le=0.5)
    irf_errors: bool | None = None
    discrepancy: float | None = Field(None, ge=0, le=0.5)


class HypothesisSection(Section):
    distance: str | None = None
    decay: str | None = None
    priors: PriorTable = {}


def is_photon_study(document: Mapping[str, Any]) -> bool:
    tables = [t for t in document.get("hypotheses", {}).values() if isinstance(t, dict)]
    return "fret" in document or any({"distance", "decay"} & table.keys() for table in tables)


@dataclass(frozen=True)
class PhotonStudy:
    """The validated tables. The analysis follows once the rig has said how it counts photons."""

    source: str
    fret: FretSection | None
    dyes: dict[str, Dye]
    sample_sections: dict[str, SampleSection]
    hypotheses: dict[str, HypothesisSection]
    options: AnalysisSection

    @property
    def families(self) -> dict[str, str]:
        return {name: str(h.distance or h.decay) for name, h in self.hypotheses.items()}

    @property
    def samples(self) -> dict[str, str]:
        return {name: section.role for name, section in self.sample_sections.items()}

    def analysis(self, counter: PhotonCounter, space: Space) -> Analysis:
        # Imported here so that other studies do not wait for the compiler.
        from labloop.photophysics import catalogue, optics
        from labloop.photophysics.landmarks import brightest_mixtures
        from labloop.photophysics.noise import MAIN, PhotonNoise, Sample
        from labloop.photophysics.response import Response
        from labloop.photophysics.terms import Term, Terms

        known = catalogue.DISTANCE_MODELS if self.fret else catalogue.DECAY_MODELS
        models = []
        for name, kind in self.families.items():
            place = f"{self.source}: hypotheses.{name}"
            if kind not in known:
                raise InputError(f"{place}: unknown model {kind!r}; {did_you_mean(kind, known)}")
            models.append(
                catalogue.Model(name, kind, self.hypotheses[name].priors, f"{place}.priors")
            )
        self._check_variables(space, (EXCITATION, EMISSION) * bool(self.fret))

        response = Response(counter)
        samples = {
            name: Sample(role, response) for name, role in (self.samples or {MAIN: MAIN}).items()
        }
        stated = self.options.model_dump(exclude_none=True).items()
        terms: dict[str, Any] = {k: Term(**v) if isinstance(v, dict) else v for k, v in stated}
        channel: optics.Optics = optics.donor_light_only
        pair = None
        if self.fret:
            dyes = self.dyes["donor"], self.dyes["acceptor"]
            channel = optics.SpectralOptics(*dyes)
            forster_nm = optics.forster_radius_nm(*dyes, self.fret.refractive_index)
            donor_nm, acceptor_nm = (dye.wavelength_nm[dye.emission.argmax()] for dye in dyes)
            if donor_nm > acceptor_nm or not forster_nm > 1:
                raise InputError(
                    f"{self.source}: fret: the donor emits at {donor_nm:g} nm and the acceptor at "
                    f"{acceptor_nm:g} nm, with a Förster radius of {forster_nm:.2g} nm; check "
                    "that the two are not exchanged"
                )
            n_lifetimes = self.fret.donor_lifetimes or _stated_lifetimes(self.fret) or 2
            pair = catalogue.Pair(forster_nm, n_lifetimes, self.fret.orientation == "static")

        def merit(role: str, setting: Setting) -> float:
            if role == "acceptor_only":
                return channel(setting).acceptor_absorption * channel(setting).acceptor_gain
            donor, acceptor = channel(setting).photons()
            return donor**2 / (donor + acceptor + 1e-300)

        noise, opening = PhotonNoise(samples, Terms(**terms), channel), self._opening(space, merit)
        analysis = catalogue.Catalogue(
            noise,
            pair,
            self.fret.priors if self.fret else {},
            f"{self.source}: fret.priors",
            TEMPERATURE in space.variables,
        ).analysis(models, opening)
        if not self.fret:
            return analysis
        fixed = {k: v for k, v in opening[-1].items() if k not in (EXCITATION, EMISSION)}
        colours = grid_settings(space, _LANDMARK_CANDIDATES, fixed)
        controls = [each for each in opening if noise.sample(each).role in _DYE_CONTROLS]
        return replace(analysis, landmarks=(*controls, *brightest_mixtures(noise, colours)))

    def read_measurement(self, setting: Setting, path: Path, counter: PhotonCounter) -> Measurement:
        """Read a saved decay, which must lie on the rig's time axis."""
        decay = read_decay(path, bin_width_ns=counter.bin_width_ns)
        if len(decay.counts) != len(counter.irf):
            raise InputError(
                f"{path}: {len(decay.counts)} bins, but the instrument has {len(counter.irf)}; "
                "give a decay that was recorded on the same time axis as the IRF"
            )
        live_s = decay.live_s or setting.get(EXPOSURE)
        return Measurement(setting, decay.counts, details={"live_s": live_s} if live_s else {})

    def _check_variables(self, space: Space, needed: tuple[str, ...]) -> None:
        for name in needed:
            if name not in space.variables:
                raise InputError(
                    f"{self.source}: design: a FRET study needs {name}; for a fixed "
                    f"wavelength write {name} = {{ choices = [475] }}"
                )
        listed = space.variables.get(SAMPLE, Choices(()))
        if not isinstance(listed, Choices) or set(listed.values) != set(self.samples):
            raise InputError(
                f"{self.source}: design.sample: remove it; [samples] lists the samples"
            )

    def _opening(self, space: Space, merit: Callable[[str, Setting], float]) -> list[Setting]:
        """Return each sample's first setting: as stated, or else where its own dye is brightest."""
        opening = []
        sections = self.sample_sections or {"": SampleSection(role="main")}
        for name, section in sorted(
            sections.items(), key=lambda s: _OPENING_ORDER.index(s[1].role)
        ):
            fixed = section.model_dump(exclude={"role"}, exclude_none=True)
            if name:
                fixed[SAMPLE] = name
            if EXPOSURE in space.variables and EXPOSURE not in fixed:
                wanted_s = _FIRST_EXPOSURE_S if section.role == "main" else _CONTROL_EXPOSURE_S
                fixed[EXPOSURE] = _nearest_exposure_s(space, wanted_s)
            place = f"{self.source}: samples.{name}"
            try:
                candidates = grid_settings(space, _OPENING_CANDIDATES, fixed)
            except InputError as error:
                raise InputError(f"{place}: {error}") from None
            best = max(candidates, key=lambda setting: merit(section.role, setting))
            if objection := space.objection(best):
                raise InputError(f"{place}: {objection}; state an allowed setting")
            opening.append(best)
        return opening


def _nearest_exposure_s(space: Space, wanted_s: float) -> float:
    variable = space.variables[EXPOSURE]
    if isinstance(variable, Choices):
        return min(map(float, variable.values), key=lambda value: abs(value - wanted_s))
    return float(np.clip(wanted_s, variable.low, variable.high))


def _stated_lifetimes(fret: FretSection) -> int:
    return sum(f"donor_tau{k}_ns" in fret.priors for k in range(1, 5))


def describe_sample(
    document: Mapping[str, Any], source: str, locate: Callable[[str], Path]
) -> PhotonStudy:
    """Validate a photon study's own tables, and read its spectra."""
    hypotheses = {
        name: parse_section(HypothesisSection, table, source, f"hypotheses.{name}")
        for name, table in document["hypotheses"].items()
    }
    fret = (
        parse_section(FretSection, document["fret"], source, "fret") if "fret" in document else None
    )
    for name, hypothesis in hypotheses.items():
        if bool(hypothesis.distance) != bool(fret) or bool(hypothesis.decay) == bool(fret):
            raise InputError(
                f'{source}: hypotheses.{name}: with a [fret] table give distance = "gaussian" or '
                'another distance model; without one give decay = "2exp" or another decay model'
            )
    if not isinstance(tables := document.get("samples", {}), dict):
        raise InputError(f'{source}: samples: write a table, such as pair = {{ role = "main" }}')
    samples = {
        n: parse_section(SampleSection, t, source, f"samples.{n}") for n, t in tables.items()
    }
    roles = [section.role for section in samples.values()]
    if samples and roles.count("main") != 1:
        raise InputError(f'{source}: samples: give exactly one sample the role "main"')

    dyes = {}
    if fret:
        _require_donor_decay(fret, roles, source)
        for role, dye in (("donor", fret.donor), ("acceptor", fret.acceptor)):
            where = dye.file if is_built_in(dye.file) else locate(dye.file)
            dyes[role] = load_dye(where, **dye.model_dump(exclude={"file"}))
    elif _DYE_CONTROLS & set(roles):
        raise InputError(f"{source}: samples: donor and acceptor controls need a [fret] table")
    options = parse_section(AnalysisSection, document.get("analysis", {}), source, "analysis")
    return PhotonStudy(source, fret, dyes, samples, hypotheses, options)


def _require_donor_decay(fret: FretSection, roles: list[Role], source: str) -> None:
    n = fret.donor_lifetimes or _stated_lifetimes(fret) or 1
    needed = [f"donor_tau{k + 1}_ns" for k in range(n)] + [
        f"donor_amplitude{k}" for k in range(1, n)
    ]
    missing = [name for name in needed if name not in fret.priors]
    if missing and "donor_only" not in roles:
        raise InputError(
            f"{source}: fret: say where the donor's decay comes from. A second donor lifetime "
            "passes for a spread of distances, and gives confident wrong verdicts. Either add a "
            'control with role = "donor_only" under [samples], or state '
            f"{', '.join(missing)} under [fret.priors]"
        )
