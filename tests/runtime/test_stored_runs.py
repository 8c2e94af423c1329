"""A run stored in format 1 must open in every release. Never regenerate it: add another."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import labloop
from labloop.inference.smc import infer
from labloop.runtime import runs


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(Path(__file__).parent / "format1", tmp_path / "run")


def exact_log_evidence(shape, data):
    basis = shape(np.array([measurement.setting["x"] for measurement in data]))
    values = np.concatenate([measurement.values for measurement in data])
    covariance = np.eye(len(data)) + np.outer(basis, basis)
    misfit = values @ np.linalg.solve(covariance, values)
    return -0.5 * (misfit + np.linalg.slogdet(2 * np.pi * covariance)[1])


def test_its_history_is_whole(stored):
    with labloop.Journal(stored) as journal:
        assert (journal.header.seed, journal.header.overrides) == (7, ["stop.max_measurements=4"])
        assert journal.files() == {"earlier.csv": b"x,value\n1,1.25\n"}
        assert [event.seq for event in journal.events()] == list(range(1, 57))
        assert [(m.values.round(3).item(), m.suspect) for m in journal.measurements()] == [
            (1.172, None),
            (0.25, "interrupted: the run was cut off"),
            (5.049, "retracted: a bubble"),
            (-1.708, None),
            (4.682, None),
            (6.182, None),
        ]
    result = labloop.status(stored)
    assert (result["state"], result["stop_reason"]) == ("finished", "budget")
    assert result["hypotheses"]["line"]["log_evidence"] == pytest.approx(-10.20987, abs=1e-5)


@pytest.mark.parametrize("release", ["0.1.0", "99.0"])
def test_its_campaign_is_restored_or_else_refitted(stored, monkeypatch, release):
    monkeypatch.setitem(runs.versions(), "labloop", release)
    with labloop.open_run(stored) as run:
        assert len(run.campaign.data) == 5
        for name, shape in [("line", lambda x: x), ("curve", lambda x: x**2 / 3)]:
            exact = exact_log_evidence(shape, run.campaign.data)
            assert run.campaign.posteriors[name].log_evidence == pytest.approx(exact, abs=0.5)


def test_it_can_be_carried_on(stored):
    with labloop.open_run(stored, write=True) as run:
        run.retract(6)
        assert run.decide().data["number"] == 7
    with labloop.Journal(stored) as journal:
        assert journal.last("update").data["number"] == 6


def test_a_stored_photon_run_keeps_its_counts_and_its_evidence(tmp_path):
    folder = shutil.copytree(Path(__file__).parent / "format1_photons", tmp_path / "run")
    recorded = labloop.status(folder)
    assert recorded["log_bayes_factor"] == pytest.approx(20.7, abs=0.1)
    with labloop.open_run(folder) as run:
        totals = [measurement.values.sum() for measurement in run.measurements]
        assert totals == [4839133, 3027484, 1015938, 3614930, 8957206]
        refitted = run.campaign.standing()
    # It was simulated with dipoles that turn freely, and is now analysed with frozen ones.
    evidences = [refitted["hypotheses"][name]["log_evidence"] for name in ("gaussian", "shell")]
    assert evidences == pytest.approx([-1996.7, -1996.5], abs=1.0)
    efficiency = refitted["hypotheses"]["gaussian"]["parameters"]["efficiency"]["mean"]
    assert efficiency == pytest.approx(0.363, abs=0.01)
    assert "The run began under labloop 0.1.0" in labloop.report(folder).read_text("utf-8")


def test_under_its_own_assumptions_a_stored_photon_run_has_the_evidence_of_0_3_0(tmp_path):
    folder = shutil.copytree(Path(__file__).parent / "format1_photons", tmp_path / "run")
    with labloop.Journal(folder) as journal:
        header, data = journal.header, [m for m in journal.measurements() if not m.suspect]
    (tmp_path / "study.toml").write_text(header.text, encoding="utf-8")
    fixed = {"acceptor_extra1": 0, "acceptor_extra2": 0, "control_tilt": 0, "control_tau_ratio": 1}
    stated = ["fret.orientation=dynamic", "analysis.afterpulses=0"]
    stated += [f"fret.priors.{name}={value}" for name, value in fixed.items()]
    study = labloop.load_study(tmp_path / "study.toml", [*header.overrides, *stated])
    noise = study.analysis.hypotheses[0].noise.with_terms(sample=None)
    gaussian, shell = (
        infer(replace(each, noise=noise), data, 200, np.random.default_rng(0)).log_evidence
        for each in study.analysis.hypotheses
    )
    assert gaussian - shell == pytest.approx(17.56, abs=1.0)
