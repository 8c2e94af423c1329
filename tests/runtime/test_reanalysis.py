import shutil

import numpy as np
import pytest
from scipy.stats import multivariate_normal

import labloop
from labloop.core.errors import InputError
from tests.campaign.studies import SIMULATED, TEXT, write
from tests.paths import ROOT
from tests.runtime.test_manual import command
from tests.runtime.test_plates import STUDY, rows, table

EARLIER = "[[measurements]]\nat = { x = 1 }\nvalue = 1.4\n"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reanalysis")
    labloop.suggest(write(folder, EARLIER), folder / "run", seed=1)
    labloop.tell(folder / "run", file=table(folder, "x,value\n2,3.1\n3,45\n3,4.4\n"))
    labloop.retract(folder / "run", 2, "slipped")
    return folder / "run"


def line_evidence(prior_sd, noise_sd):
    x, y = np.array([1.0, 2, 3]), [1.4, 3.1, 4.4]
    return multivariate_normal(cov=prior_sd**2 * np.outer(x, x) + noise_sd**2 * np.eye(3)).logpdf(y)


def test_the_same_data_and_retractions_get_the_evidence_of_other_priors(run, tmp_path):
    before = labloop.status(run)
    assert "and 1 from before the run" in command("status", run)
    wide = "hypotheses.line.priors.b=normal(0, 20)"
    result = command("reanalyse", run, "--out", tmp_path / "new", "--set", wide, "--json")
    found = result["hypotheses"]["line"]["log_evidence"]
    assert found == pytest.approx(line_evidence(20, 0.2), abs=0.3)
    assert [each["suspect"] for each in result["measurements"]] == [
        None,
        "retracted: slipped",
        None,
    ]
    assert labloop.status(run) == before


def test_another_study_gets_the_earlier_measurements_too(run, tmp_path):
    study = write(tmp_path, text=TEXT.replace("normal(0.2)", "normal(1)"))
    result = labloop.reanalyse(run, tmp_path / "new", study=study)
    found = result["hypotheses"]["line"]["log_evidence"]
    assert found == pytest.approx(line_evidence(2, 1), abs=0.3)
    assert "1 earlier measurement" in result["notices"][0]


def test_an_override_may_name_a_new_file(run, tmp_path):
    table(run.parent, "x,value\n1,1.6\n2,2.9\n", "more.csv")
    more = ['measurements=[{ file = "more.csv" }]']
    assert labloop.reanalyse(run, tmp_path / "new", overrides=more)["earlier_measurements"] == 2


def test_a_misspelt_prior_is_refused(run, tmp_path):
    with pytest.raises(InputError, match="no formula uses B"):
        labloop.reanalyse(run, tmp_path / "new", overrides=["hypotheses.line.priors.B=normal(0,9)"])
    added = ["hypotheses.line.priors.a=0", "hypotheses.line.mean=a + b * x"]
    assert labloop.load_study(write(tmp_path), [*added, "hypotheses.line.priors.twice=2 * b"])


def test_no_measurement_counts_twice_through_a_study(tmp_path):
    plate = table(tmp_path, "x,value\n0,0.13\n1,1.41\n2,3.12\n3,4.44\n")
    labloop.suggest(write(tmp_path), tmp_path / "old", seed=1)
    labloop.tell(tmp_path / "old", file=plate)
    listed = '[[measurements]]\nfile = "plate.csv"\n'
    with pytest.raises(InputError, match="repeat the run's own"):
        labloop.reanalyse(tmp_path / "old", tmp_path / "new", study=write(tmp_path, listed))
    with pytest.raises(InputError, match="measurements.1: plate.csv repeats"):
        labloop.load_study(write(tmp_path, listed * 2))


def test_a_study_that_cannot_take_the_data_makes_no_run(run, tmp_path):
    with pytest.raises(InputError, match="cannot use measurement 1: dye is missing"):
        other = write(tmp_path, text=TEXT.replace("[design]", "[design]\ndye.choices = [1, 2]"))
        labloop.reanalyse(run, tmp_path / "new", study=other)
    assert not (tmp_path / "new").exists()


def test_a_closed_loop_keeps_its_checks_and_stays_marked_as_simulated(tmp_path):
    old = labloop.run(write(tmp_path, SIMULATED, STUDY), tmp_path / "old", seed=1, report=False)
    new = labloop.reanalyse(tmp_path / "old", tmp_path / "new")
    assert new["verdict"] == old["verdict"] == "line"
    labloop.export(tmp_path / "new")
    assert {row["origin"] for row in rows(tmp_path / "new/export/measurements.csv")} == {
        "simulated"
    }


def test_code_that_only_measures_is_not_trusted_by_being_reanalysed(tmp_path, monkeypatch):
    table(tmp_path, "def read(x):\n    return x\n", "meter.py")
    study = write(tmp_path, '[instrument]\nkind = "python"\nfunction = "meter.py:read"')
    labloop.suggest(study, tmp_path / "old", seed=1)
    monkeypatch.setenv("LABLOOP_HOME", str(tmp_path / "another account"))
    with pytest.raises(InputError, match="--trust"):
        labloop.reanalyse(tmp_path / "old", tmp_path / "new")


def test_a_stored_photon_run_is_reanalysed(tmp_path):
    old = shutil.copytree(ROOT / "tests/runtime/format1_photons", tmp_path / "old")
    result = labloop.reanalyse(old, tmp_path / "new", overrides=["inference.particles=100"])
    with labloop.Journal(old) as before, labloop.Journal(result["run"]) as after:
        for first, second in zip(before.measurements(), after.measurements(), strict=True):
            assert np.array_equal(first.values, second.values)
            assert first.details.items() <= second.details.items()
    assert result["hypotheses"].keys() == labloop.status(old)["hypotheses"].keys()
