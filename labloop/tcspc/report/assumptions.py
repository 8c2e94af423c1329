"""What a photon study assumed, and which of it was measured."""

from collections.abc import Iterator

from labloop.reports.blocks import TextTable
from labloop.reports.results import Results
from labloop.tcspc.likelihood.hypothesis import PhotonHypothesis
from labloop.tcspc.likelihood.terms import Allowance
from labloop.tcspc.questions.intensities import Intensities
from labloop.tcspc.questions.with_intensities import IntensityHypothesis
from labloop.tcspc.sections import DYE_CONTROLS, PhotonStudy

_ORIENTATIONS = {
    "static": "Static, at random angles",
    "dynamic": "Rotating freely (κ² = 2/3)",
    "unknown": "Anywhere from freely rotating to static",
}


def assumptions(results: Results, study: PhotonStudy, leader: PhotonHypothesis) -> TextTable:
    needs = leader.needs(results.draws[leader.name], results.data)
    rows = [
        [subject, assumed, measured, f"{needs[name]:.1f} sd" if name in needs else ""]
        for subject, assumed, measured, name in _rows(results, study, leader)
    ]
    return TextTable(["What", "Assumed", "Measured by", "Fitted deviation"], rows, n_words=3)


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
