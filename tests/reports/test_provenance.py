import shutil
from pathlib import Path

import numpy as np
import pytest

import labloop
from labloop.console.headlines import learned
from labloop.console.scene import Scene
from labloop.core.measurement import Measurement
from labloop.reports.results import open_results
from labloop.reports.verdict import trust
from tests.campaign.studies import SIMULATED, TEXT
from tests.reports.runs import begin_acquiring, make_run, simulated
from tests.reports.test_export import rows_of

PLAYED, TOLD = simulated({"x": 1.0}), ({"x": 1.0}, 1.4)
EARLIER = "[[measurements]]\nat = { x = 1 }\nvalue = 1.4\n"


def accounts(folder):
    """Return what the report, the console and the export say of the data's origin."""
    with open_results(folder) as results:
        points = [f"{p.topic}: {p.text}" for p in trust(results) if "imulated" in p.text]
        scene = Scene(results.journal)
        for event in results.journal.events():
            scene.take(event)
    origins = [row["origin"] for row in rows_of(labloop.export(folder)[0])]
    return "".join(points), learned(scene).plain, origins


def test_values_told_by_hand_are_not_called_simulated(tmp_path):
    folder = make_run(tmp_path, TEXT + SIMULATED)
    labloop.tell(folder, *TOLD)
    report, console, origins = accounts(folder)
    assert (report, origins) == ("", ["told by hand"]) and "imulated" not in console


def test_a_real_instruments_readings_are_not_called_simulated(tmp_path):
    reading = Measurement({"x": 1.0}, np.array([1.4]))
    report, console, origins = accounts(make_run(tmp_path, TEXT, [lambda study: reading]))
    assert (report, origins) == ("", ["measured"]) and "imulated" not in console


def test_a_mixed_run_says_which_were_simulated(tmp_path):
    folder = make_run(tmp_path, TEXT + SIMULATED + EARLIER, [PLAYED, PLAYED, TOLD, PLAYED])
    report, console, origins = accounts(folder)
    assert "Simulated measurements: 1 to 2, 4. Entered by hand: 3. From the study file: 1" in report
    assert console.startswith("Partly simulated (no. 1 to 2, 4): ")
    assert origins == ["study file", "simulated", "simulated", "told by hand", "simulated"]


def test_a_value_told_after_a_crash_is_not_the_simulators(tmp_path):
    folder = make_run(tmp_path, TEXT + SIMULATED)
    with labloop.open_run(folder, write=True) as run:
        begin_acquiring(run.writer)
        run.writer.keep_partial(Measurement({"x": 1.0}, np.empty(0)))
    labloop.tell(folder, *TOLD)
    assert accounts(folder)[2] == ["simulated", "told by hand"]


@pytest.mark.parametrize(
    ("name", "topic", "note", "earlier"),
    [
        ("format1", "Partly simulated", "Partly simulated (no. 1 to 6): ", ["study file"]),
        ("format1_photons", "A dry run", "Simulated: ", []),
    ],
)
def test_a_stored_dry_run_is_called_simulated(tmp_path, name, topic, note, earlier):
    folder = shutil.copytree(Path(__file__).parents[1] / "runtime" / name, tmp_path / name)
    report, console, origins = accounts(folder)
    assert report.startswith(topic) and console.startswith(note)
    assert [origin for origin in origins if origin != "simulated"] == earlier
    assert "simulated" in origins
