"""Photon counting as a `Domain`. Every study imports this module, so it imports next to nothing."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from labloop.core.measurement_status import Status
from labloop.core.wording import describe_number, describe_setting
from labloop.study.domain import Domain

if TYPE_CHECKING:
    from labloop.core.measurement import Measurement


def _claims(document: Mapping[str, object]) -> bool:
    hypotheses = document.get("hypotheses")
    tables = hypotheses.values() if isinstance(hypotheses, dict) else ()
    keys = {key for table in tables if isinstance(table, dict) for key in table}
    return "fret" in document or bool(keys & {"distance", "decay"})


def _describe(histogram: "Measurement") -> str:
    photons, live_s = f"{histogram.values.sum():,.0f} photons", histogram.details.get("live_s")
    words = photons if live_s is None else f"{photons} in {describe_number(live_s)} s"
    if "planned_s" in histogram.details:
        words += " (ended early, since that was enough)"
    if file := histogram.details.get("file"):
        words += " added since it was last read" * ("grown" in histogram.details)
        words = f"{file}, as {describe_setting(histogram.setting)}: {words}"
    for warning in histogram.details.get("warnings", ()):
        words += f" (warning: {warning.removeprefix(f'{file}: ').rstrip('.')})"
    if requests := histogram.details.get("requests"):
        words += f" (you would have been asked to {'; then to '.join(requests)})"
    if histogram.suspect == Status.CALIBRATION and not file:
        words = f"on {histogram.setting['sample']}, {words}"
    return f"first the IRF, {words}" if histogram.suspect == Status.CALIBRATION else words


DOMAIN = Domain(
    claims=_claims,
    tables=("fret", "samples", "analysis"),
    describe=_describe,
    builder="labloop.tcspc.experiment:build",
    presenter="labloop.tcspc.report.presenter:PhotonPresenter",
    panel="labloop.tcspc.panel:DECAY",
)
