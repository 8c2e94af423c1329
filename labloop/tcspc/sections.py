"""The tables of a photon study: [fret], [samples], [analysis] and its [hypotheses]."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PositiveFloat

from labloop.core.errors import InputError, did_you_mean
from labloop.core.sections import Section, parse_section
from labloop.models.scopes import named_at, names_in
from labloop.tcspc.facts import Dye
from labloop.tcspc.laws.law import Law
from labloop.tcspc.laws.lookup import find_law, laws_of_a_run, takes_lifetimes
from labloop.tcspc.laws.optics import forster_radius_nm
from labloop.tcspc.likelihood.terms import SampleTerms
from labloop.tcspc.readers.spectra import OTHER_DYES, is_built_in, load_dye

Role = Literal["main", "donor_only", "acceptor_only", "blank", "reference"]
PriorTable = dict[str, str | float]

DYE_CONTROLS = {"donor_only", "acceptor_only"}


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
    orientation: Literal["dynamic", "static", "unknown"] | None = None
    refractive_index: float = Field(1.33, ge=1, le=2)
    spectra_error_nm: float = Field(2.0, ge=0, le=10)
    priors: PriorTable = {}

    @property
    def assumed_orientation(self) -> str:
        """The built-in dyes are fluorescent proteins, which hardly turn within a lifetime."""
        proteins = is_built_in(self.donor.file) and is_built_in(self.acceptor.file)
        return self.orientation or ("static" if proteins else "unknown")

    @property
    def stated_lifetimes(self) -> int:
        """The donor's lifetimes, as counted outright or by their priors; 0 if by neither."""
        return self.donor_lifetimes or sum(f"donor_tau{k}_ns" in self.priors for k in range(1, 5))


class SampleSection(Section):
    """A cuvette, and the setting at which it is first measured."""

    role: Role = "main"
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


class IntensitySection(Section):
    """The errors of count rates, as sds, in a study that compares them."""

    cuvettes: float = Field(default=0.03, ge=0, le=1)
    inner_filter: float = Field(default=0.05, ge=0, le=1)
    attenuator: float = Field(default=0.1, ge=0, le=1)
    drift: float = Field(default=0.01, gt=0, le=1)
    reference_anisotropy: float = Field(default=0.01, ge=0, le=0.2)


class AnalysisSection(Section):
    background: TermEntry | None = None
    shift_ns: TermEntry | None = None
    irf_width: TermEntry | None = None
    scatter: TermEntry | None = None
    pile_up: TermEntry | None = None
    nonlinearity: float | None = Field(None, ge=0, le=0.5)
    irf_errors: bool | None = None
    discrepancy: float | None = Field(None, ge=0, le=0.5)
    afterpulses: float | None = Field(None, ge=0, le=0.5)
    polarisation: Literal["magic_angle", "unknown"] = "unknown"
    buffer: float = Field(SampleTerms.buffer, ge=0, le=1)
    impurity: float = Field(SampleTerms.impurity, ge=0, le=1)
    intensity: IntensitySection = Field(default_factory=IntensitySection)


class HypothesisSection(Section):
    distance: str | None = None
    decay: str | None = None
    lifetimes: int = Field(1, ge=1, le=4)
    priors: PriorTable = {}
    scopes: dict[str, str] = {}


@dataclass(frozen=True)
class PhotonStudy:
    """The validated tables. The analysis follows once the rig has said how it counts photons.

    `carried` holds what the cuvettes carry, such as a concentration: by name, then by sample.
    """

    source: str
    fret: FretSection | None
    dyes: dict[str, Dye]
    sample_sections: dict[str, SampleSection]
    hypotheses: dict[str, HypothesisSection]
    laws: dict[str, Law]
    options: AnalysisSection
    carried: dict[str, dict[str, float]] = field(default_factory=dict)

    @property
    def families(self) -> dict[str, str]:
        return {name: str(h.distance or h.decay) for name, h in self.hypotheses.items()}

    @property
    def samples(self) -> dict[str, str]:
        return {name: section.role for name, section in self.sample_sections.items()}

    @property
    def stated_priors(self) -> dict[str, PriorTable]:
        shared = self.fret.priors if self.fret else {}
        return {name: shared | each.priors for name, each in self.hypotheses.items()}

    @property
    def assumed(self) -> dict[str, float]:
        """What a simulator takes from the study, unless its own truth says otherwise."""
        assumed = {
            named_at(name, sample): value
            for name, values in self.carried.items()
            for sample, value in values.items()
        }
        if not self.fret:
            return assumed
        dyes = self.dyes["donor"], self.dyes["acceptor"]
        assumed["forster_nm"] = forster_radius_nm(*dyes, self.fret.refractive_index)
        if (orientation := self.fret.assumed_orientation) != "unknown":
            assumed["order_parameter"] = float(orientation == "static")
        return assumed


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
    laws = {
        name: _law(each, bool(fret), locate, f"{source}: hypotheses.{name}")
        for name, each in hypotheses.items()
    }
    prior_tables = [fret.priors if fret else {}, *(each.priors for each in hypotheses.values())]
    read = _names_read(laws.values(), prior_tables) - document.get("design", {}).keys()
    samples, carried = _samples(document.get("samples", {}), read, source)
    roles = [section.role for section in samples.values()]

    dyes = {}
    if fret:
        _require_donor_decay(fret, roles, source)
        for role, dye in (("donor", fret.donor), ("acceptor", fret.acceptor)):
            try:
                where = dye.file if is_built_in(dye.file) else locate(dye.file)
            except InputError as error:
                raise InputError(f"{error}. Nor is it a built-in dye. {OTHER_DYES}") from None
            dyes[role] = load_dye(where, **dye.model_dump(exclude={"file"}))
    elif DYE_CONTROLS & set(roles):
        raise InputError(f"{source}: samples: donor and acceptor controls need a [fret] table")
    options = parse_section(AnalysisSection, document.get("analysis", {}), source, "analysis")
    return PhotonStudy(source, fret, dyes, samples, hypotheses, laws, options, carried)


def _law(
    section: HypothesisSection, is_pair: bool, locate: Callable[[str], Path], place: str
) -> Law:
    name = str(section.distance or section.decay)
    law = find_law(name, is_pair, locate, place, laws_of_a_run(section.lifetimes))
    if "lifetimes" in section.model_fields_set and not takes_lifetimes(name):
        raise InputError(
            f"{place}.lifetimes: only a quenching or rotation model takes this key; remove it"
        )
    return law


def _names_read(laws: Iterable[Law], prior_tables: Iterable[PriorTable]) -> set[str]:
    """Return the names that a law reads, or that a prior uses and does not define."""
    read = {name for law in laws for name in law.variables}
    for table in prior_tables:
        read |= {name for prior in table.values() for name in names_in(prior)} - table.keys()
    return read


def _samples(
    tables: object, read: set[str], source: str
) -> tuple[dict[str, SampleSection], dict[str, dict[str, float]]]:
    """Return the cuvettes, and the values that they carry of the names that are `read`."""
    if not isinstance(tables, dict):
        raise InputError(f'{source}: samples: write a table, such as pair = {{ role = "main" }}')
    samples, carried, own = {}, dict[str, dict[str, float]](), SampleSection.model_fields
    for sample, table in tables.items():
        for name in [key for key in table if key not in own] if isinstance(table, dict) else ():
            place = f"{source}: samples.{sample}"
            if name not in read:
                raise InputError(
                    f"{place}: unknown key {name!r}, which no model or prior uses; "
                    f"{did_you_mean(name, [*own, *sorted(read)])}"
                )
            if type(value := table[name]) not in (int, float) or not 0 <= value < math.inf:
                raise InputError(f"{place}.{name}: give a number, 0 or more (found {value!r})")
            carried.setdefault(name, {})[sample] = float(value)
            table = {key: each for key, each in table.items() if key != name}
        samples[sample] = parse_section(SampleSection, table, source, f"samples.{sample}")
    mains = [name for name, section in samples.items() if section.role == "main"]
    if samples and not mains:
        raise InputError(f'{source}: samples: give at least one sample the role "main"')
    if len({named_at("", name) for name in samples}) < len(samples):
        raise InputError(f"{source}: samples: two names differ only in punctuation; rename one")
    for name, values in carried.items():
        for sample in (each for each in mains if each not in values):
            raise InputError(f"{source}: samples.{sample}: add its {name}, as the others have")
        if len({values[each] for each in mains}) < 2:
            raise InputError(f"{source}: samples: give {name} at least two different values")
        carried[name] = {sample: values.get(sample, 0.0) for sample in samples}
    return samples, carried


def _require_donor_decay(fret: FretSection, roles: list[Role], source: str) -> None:
    n = fret.stated_lifetimes or 1
    needed = [f"donor_tau{k + 1}_ns" for k in range(n)] + [
        f"donor_amplitude{k}" for k in range(1, n)
    ]
    missing = [name for name in needed if name not in fret.priors]
    if missing and "donor_only" not in roles:
        raise InputError(
            f"{source}: fret: say where the donor's decay comes from. A second donor lifetime "
            "looks like a spread of distances, and gives confident wrong verdicts. Either add a "
            'control with role = "donor_only" under [samples], or state '
            f"{', '.join(missing)} under [fret.priors]"
        )
