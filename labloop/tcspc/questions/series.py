"""What a study's series adds to every hypothesis: its values, its errors and its count rates."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from labloop.core.errors import InputError
from labloop.core.measurement import SAMPLE
from labloop.models.scopes import Level, named_at
from labloop.tcspc.facts import POLARISER
from labloop.tcspc.laws.anisotropy import POLARISER_PRIORS, WOBBLE_PRIORS
from labloop.tcspc.laws.kinetics import RATE_FACTOR
from labloop.tcspc.laws.law import HIGHEST, PriorTable
from labloop.tcspc.likelihood.noise import PhotonNoise
from labloop.tcspc.questions.intensities import Intensities
from labloop.tcspc.sections import PhotonStudy

# Pipetting errs by about 2 %, and a cuvette's temperature and oxygen move a lifetime by 0.5 %.
_RATE_FACTOR = "log_normal(0, 0.015)"
# Where the question is not how many lifetimes a dye has, it may have more than are listed.
_UNLISTED_SD = 0.03


@dataclass(frozen=True)
class Series:
    """Parameters that belong to the experiment, and not to one law.

    Attributes
    ----------
    priors, scopes
        A value that the cuvettes carry is a fixed parameter, with the scope of the sample.
    values
        Those values, by their names at each sample.
    constants
        Names that a law's default priors may use.
    scoped
        The design variables that any hypothesis has as a scope.
    """

    priors: PriorTable = field(default_factory=dict)
    scopes: Mapping[str, str] = field(default_factory=dict)
    values: Mapping[str, float] = field(default_factory=dict)
    constants: Mapping[str, float] = field(default_factory=dict)
    intensities: Intensities | None = None
    scoped: frozenset[str] = frozenset()

    @property
    def turns_polariser(self) -> bool:
        return bool(self.intensities and self.intensities.across_angles)


def series_of(study: PhotonStudy, levels: Mapping[str, Sequence[Level]]) -> Series:
    priors: dict[str, str | float] = dict.fromkeys(study.carried, 0.0)
    if study.carried and not study.fret:
        priors[RATE_FACTOR] = _RATE_FACTOR
    scopes = dict.fromkeys(priors, SAMPLE)
    if turns := _turns_polariser(study, levels):
        priors |= {**POLARISER_PRIORS, **(WOBBLE_PRIORS if study.fret else {})}
    strengths = _strengths(study)
    return Series(
        priors,
        scopes,
        {
            named_at(name, sample): values[str(sample)]
            for name, values in study.carried.items()
            for sample in levels[SAMPLE]
        },
        {HIGHEST.format(name): max(values.values()) for name, values in study.carried.items()},
        Intensities(study.options.intensity, turns, strengths) if turns or strengths else None,
        frozenset(
            variable
            for name, section in study.hypotheses.items()
            for variable in {**study.laws[name].scopes, **section.scopes}.values()
        ),
    )


def allowing_for(series: Series, noise: PhotonNoise) -> PhotonNoise:
    """Where the polariser turns, the law describes the polarisation and leaves little to allow."""
    if not series.intensities or not (terms := noise.terms.sample):
        return noise
    at_magic_angle = terms.at_magic_angle or series.turns_polariser
    unlisted = terms.donor_lifetimes or _UNLISTED_SD
    return noise.with_terms(
        sample=replace(terms, at_magic_angle=at_magic_angle, donor_lifetimes=unlisted)
    )


def _turns_polariser(study: PhotonStudy, levels: Mapping[str, Sequence[Level]]) -> bool:
    turns = len(levels.get(POLARISER, ())) > 1
    for name, law in study.laws.items() if not study.fret else ():
        if turns != (POLARISER in law.variables):
            raise InputError(
                f"{study.source}: hypotheses.{name}: a rotation model (1rot, 2rot or hindered) "
                f"and a rotating polariser need each other. Give both, with {POLARISER} = "
                "{ choices = [0, 54.7, 90] } under [design], or neither"
            )
    return turns


def _strengths(study: PhotonStudy) -> dict[str, float]:
    """Return the main cuvettes, if a law says how their intensities differ."""
    laws = [law for law in study.laws.values() if law.uses_intensity]
    read = [study.carried[name] for law in laws for name in law.variables if name in study.carried]
    mains = [name for name, role in study.samples.items() if role == "main" and read]
    return {name: max(each[name] / max(each.values()) for each in read) for name in mains}
