import io
import json
from dataclasses import replace

import numpy as np
import pytest

import labloop
from labloop.core.errors import InputError
from labloop.core.measurement import Measurement
from tests.campaign.studies import CURVE, INDEPENDENT, LINE, build, drive

FAINT = {"kind": "simulated", "truth": "line", "parameters": {"b": 0.12}}


def decided(proposal):
    return replace(proposal, decide_seconds=0.0)


def evidences(campaign):
    return [posterior.log_evidence for posterior in campaign.posteriors.values()]


def suspect(setting, why):
    return Measurement(setting, np.array([999.0]), 1.0, suspect=why)


def test_a_campaign_keeps_neither_the_rig_nor_the_truth():
    question = labloop.Campaign(build()).question
    assert not hasattr(question, "rig") and not hasattr(question, "truths")


def test_the_summary_has_the_promised_shape_and_the_exact_evidence():
    campaign, _ = drive(build(analysis=INDEPENDENT))
    summary = json.loads(json.dumps(campaign.summary()))
    assert (summary["stop_reason"], summary["verdict"]) == ("decisive", "line")
    x = np.array([m.setting["x"] for m in campaign.data])
    y = np.array([m.values[0] for m in campaign.data])
    covariance = 4 * np.outer(x, x) + 0.04 * np.eye(len(x))
    exact = -(y @ np.linalg.solve(covariance, y) + np.linalg.slogdet(2 * np.pi * covariance)[1]) / 2
    line = summary["hypotheses"]["line"]
    assert line["log_evidence"] == pytest.approx(exact, abs=0.2)
    assert line["parameters"]["b"]["mean"] == pytest.approx(x @ y / (x @ x + 0.01), abs=0.02)
    assert summary["instrument_seconds"] == len(summary["measurements"]) == len(x)
    assert summary["measurements"][0]["decide_seconds"] > 0


def test_a_restored_campaign_decides_as_an_undisturbed_one():
    study = build(instrument=FAINT, stop={"max_measurements": 6, "threshold": 1.01})
    original, proposals = drive(study, seed=3)
    told = original.measurements
    campaign = labloop.Campaign(study, 3)
    for n, expected in enumerate(proposals):
        campaign = labloop.Campaign.restore(study, 3, told[:n], campaign.snapshot())
        assert decided(campaign.ask()) == decided(expected)
        again = labloop.Campaign.restore(study, 3, told[:n], campaign.snapshot())
        assert again.ask() == campaign.ask()
    assert evidences(campaign) == evidences(original)
    with np.load(io.BytesIO(campaign.snapshot()), allow_pickle=False) as archive:
        assert all(archive[name].dtype != object for name in archive)


def test_a_larger_budget_reopens_a_run_that_had_spent_its_own():
    spent, proposals = drive(build(stop={"max_measurements": 1}))
    assert proposals[-1].stop_reason == "budget"
    campaign = labloop.Campaign.restore(build(), 0, spent.measurements, spent.snapshot())
    campaign.reconsider()
    assert campaign.ask().setting is not None


def test_an_interrupted_exposure_changes_no_decision():
    study = build(design={"x": {"min": 0, "max": 3, "step": 0.25}})
    calm, disturbed = labloop.Campaign(study), labloop.Campaign(study)
    setting = calm.ask().setting
    disturbed.tell(suspect(disturbed.ask().setting, None).interrupted("power cut"))
    assert (disturbed.cycle, disturbed.ask().setting) == (0, setting)
    for campaign in (calm, disturbed):
        campaign.tell(setting, 1.0)
    assert decided(calm.ask()) == decided(disturbed.ask())


def test_suspect_data_cost_budget_teach_nothing_and_rest_their_setting():
    campaign = labloop.Campaign(build())
    assert campaign.ask().setting == {"x": 3}
    for _ in range(2):
        campaign.tell(suspect({"x": 3.0}, "room light"))
    assert (campaign.cycle, campaign.data, evidences(campaign)) == (2, (), [0, 0])
    assert campaign.ask().setting != {"x": 3}
    for x in (0.0, 1.0, 2.0) * 2:
        campaign.tell(suspect({"x": x}, "room light"))
    # When nothing works the fault is not the settings', and the run is not over.
    assert campaign.ask().setting == {"x": 3}


def test_a_retraction_leaves_the_evidence_of_the_other_data():
    clean, mistyped = labloop.Campaign(build()), labloop.Campaign(build())
    for campaign in (clean, mistyped):
        campaign.tell({"x": 3}, 4.4)
    mistyped.tell({"x": 1}, 150.0)
    assert mistyped.ask().stop_reason == "no_model_fits"
    before = mistyped.snapshot()
    mistyped.retract(1)
    assert evidences(mistyped) == pytest.approx(evidences(clean), abs=0.2)
    assert mistyped.ask().setting is not None
    restored = labloop.Campaign.restore(build(), 0, mistyped.measurements, before)
    assert evidences(restored) == evidences(mistyped)


@pytest.mark.parametrize(
    ("setting", "values", "message"),
    [
        ({"x": 5}, 1, "not one of"),
        ({"y": 1}, 1, "unknown variable"),
        ({"x": 1}, float("nan"), "finite"),
        ({"x": 1}, "high", "must be real numbers"),
        ({"x": 1}, [], "finite number"),
    ],
)
def test_a_refused_measurement_changes_nothing(setting, values, message):
    campaign = labloop.Campaign(build())
    with pytest.raises(InputError, match=message):
        campaign.tell(setting, values)
    assert campaign.measurements == ()


def test_a_hypothesis_that_cannot_give_the_data_is_ruled_out_and_the_run_goes_on():
    positive = {**CURVE, "mean": "exp(c * x)", "noise": "log_normal(0.2)"}
    campaign = labloop.Campaign(build(hypotheses={"line": LINE, "positive": positive}))
    for x in (3, 2, 1, 0):
        campaign.tell({"x": x}, -0.1 - x)
    assert campaign.probabilities.tolist() == [1, 0]
    assert campaign.ask().verdict == "line"


def test_replicates_constraints_and_costs_are_kept_to():
    design = {"x": {"choices": [0, 1, 2, 3]}, "replicates": 2, "constraints": ["x < 3"]}
    campaign, proposals = drive(build(design={**design, "cost": "10 + x"}))
    xs = [proposal.setting["x"] for proposal in proposals[:-1]]
    assert xs[::2] == xs[1::2] and max(xs) == 2
    assert campaign.summary()["instrument_seconds"] == sum(10 + x for x in xs)


def test_a_run_ends_when_each_single_use_setting_is_gone():
    design = {"x": {"choices": [0, 1, 2, 3]}, "once": True}
    study = build(design=design, hypotheses={"line": LINE})
    _, proposals = drive(study)
    assert sorted(proposal.setting["x"] for proposal in proposals[:-1]) == [0, 1, 2, 3]
    assert proposals[-1].stop_reason == "budget"


def test_late_cycles_rarely_walk_all_the_data(monkeypatch):
    study = build(hypotheses={"line": LINE}, stop={"max_measurements": 400})
    kind, walks = type(study.analysis.hypotheses[0]), []
    prepare = kind._prepare

    def counted(self, datasets):
        walks.append(sum(map(len, datasets)))
        return prepare(self, datasets)

    monkeypatch.setattr(kind, "_prepare", counted)
    campaign, _ = drive(study, plan=study.plans["grid"])
    assert campaign.cycle == 400
    assert sum(walks) < 20 * 400
