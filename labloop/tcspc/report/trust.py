"""How far a photon study's calibration, files and spectra can be trusted."""

from collections.abc import Iterator

from labloop.reports.blocks import Point, bayes_factor
from labloop.reports.results import Results
from labloop.tcspc.laws.spectral_errors import is_spectral_error
from labloop.tcspc.sections import FretSection

_MOST_SPECTRAL_SDS = 3.0


def calibration(results: Results) -> Iterator[Point]:
    summary = results.summary
    notes = summary["analysis"]
    if isinstance(discrepancy := notes.get("discrepancy"), int | float):
        text = f"The evidence includes a systematic instrument error of {100 * discrepancy:.2g} %"
        text += (
            ", measured on a reference dye."
            if notes["calibrated"]
            else ", but no reference dye confirms that size."
        )
        if "raw_log_bayes_factor" in summary:
            raw = bayes_factor(summary["raw_log_bayes_factor"])
            text += f" Without that error, the Bayes factor would be {raw}."
        if notes["calibrated"]:
            yield Point("good", "Calibrated", text)
        else:
            yield Point("warning", "Uncalibrated", text)


def files(results: Results) -> Iterator[Point]:
    found = [warning for each in results.data for warning in each.details.get("warnings", ())]
    if found:
        yield Point("warning", "Saved files", " ".join(dict.fromkeys(found)))


def spectra(results: Results, fret: FretSection) -> Iterator[Point]:
    summary, error_nm = results.summary, fret.spectra_error_nm
    parameters = summary["hypotheses"][summary["leader"]]["parameters"]
    sds = [abs(each["mean"] or 0) for name, each in parameters.items() if is_spectral_error(name)]
    if not error_nm:
        text = (
            "The dyes’ spectra were assumed to be exact. With more than two pairs of wavelengths, "
            "an error of 2 nm in them can reverse a verdict."
        )
        yield Point("warning", "Spectra", text)
    elif sds:
        text = (
            f"The evidence includes errors of about {error_nm:g} nm in the dyes’ spectra. The "
            f"largest fitted error is {max(sds):.1f} standard deviations."
        )
        too_far = max(sds) > _MOST_SPECTRAL_SDS
        if too_far:
            text += (
                " That is too large. Measure the spectra of these dyes, and use them in the study."
            )
        yield Point("warning" if too_far else "good", "Spectra", text)
