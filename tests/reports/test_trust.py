import pytest

from labloop.campaign import campaign
from labloop.reports.results import open_results
from labloop.reports.verdict import headline, trust
from labloop.runtime import runs
from labloop.study.examples import examples
from tests.reports.runs import LINES, SMALL, make_run, simulated


def opening_of(folder):
    with open_results(folder) as results:
        return headline(results), {point.topic: point for point in trust(results)}


@pytest.mark.parametrize(
    ("shift_nm", "error_nm", "tone", "words"),
    [(0, 2, "good", "about 2 nm"), (10, 2, "warning", "too large"), (0, 0, "warning", "be exact")],
)
def test_a_fret_report_says_how_the_spectra_fared(tmp_path, shift_nm, error_nm, tone, words):
    study = examples()["fret"].read_text(encoding="utf-8").replace("bins = 4096", "bins = 1024")
    study = study.replace("[fret]", f"[fret]\nspectra_error_nm = {error_nm}")
    study += f"[instrument.simulation.faults]\nacceptor_shift_nm = {shift_nm}\n"
    study += SMALL
    channels = [("dye", 475), ("donor", 475), *(("pair", nm) for nm in (475, 505, 515, 530, 560))]
    readings = [
        simulated({"excitation_nm": 420, "emission_nm": nm, "exposure_s": 10, "sample": sample})
        for sample, nm in channels
    ]
    point = opening_of(make_run(tmp_path, study, readings))[1]["Spectra"]
    assert point.tone == tone and words in point.text


def test_a_verdict_that_a_later_release_does_not_find_is_not_announced(tmp_path, monkeypatch):
    readings = [({"x": x, "batch": "=b"}, 1 + 2 * x) for x in (0, 2, 6, 10)]
    folder = make_run(tmp_path, LINES + "[stop]\nchecks = 0\n", readings)
    with runs.open_run(folder, write=True) as run:
        assert run.decide().kind == "ended"
    monkeypatch.setitem(runs.versions(), "labloop", "99.0")
    top, points = opening_of(folder)
    assert (top.tone, points["Another release"].tone) == ("good", "note")

    # An analysis under which these data say nothing.
    monkeypatch.setattr(campaign, "update", lambda question, beliefs, *data: beliefs)
    top, points = opening_of(folder)
    assert top.tone == points["Another release"].tone == "warning"
    assert "does not hold" in top.text
