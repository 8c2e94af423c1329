"""A photon run sizes its controls, and ends an exposure that has told enough."""

import csv
from itertools import count

import pytest

import labloop
from labloop.campaign.trial import Assessing
from labloop.instruments.basic import Unobserved
from labloop.instruments.protocol import Truth
from labloop.runtime.runs import create_run, open_run
from labloop.runtime.status import status
from tests.drivers.rigs import Log, at, dry_run, make_rig
from tests.paths import CONFIG
from tests.runtime.studies import events
from tests.runtime.test_machine import step

# So dim that the first 10 s cannot tell, though 600 s would be far more than enough.
DIM = ["instrument.simulation.brightness=0.0003", "plans.long={settings=[{exposure_s=600}]}"]


def lifetimes(*overrides):
    return labloop.load_study(CONFIG / "lifetimes.toml", ["inference.particles=300", *overrides])


def play(study, seed=0, plan=None, truth=None, observer=Assessing):
    campaign = labloop.Campaign(study, seed, study.plans.get(plan))
    instrument = study.rig.twin(seed, truth)
    while (proposal := campaign.ask()).setting:
        campaign.tell(instrument.acquire(proposal.setting, observer(campaign.state())))
    return campaign


def exposures_s(campaign, sample):
    return [m.setting["exposure_s"] for m in campaign.data if m.setting["sample"] == sample]


@pytest.mark.parametrize("seed", range(2))
def test_an_easy_question_is_answered_with_short_controls(seed):
    campaign = play(lifetimes(), seed)
    assert campaign.summary()["verdict"] == "two"
    assert exposures_s(campaign, "dye") == exposures_s(campaign, "buffer") == [5]


def test_the_reference_gets_its_full_exposure_once_the_question_proves_hard():
    study = lifetimes()
    campaign, instrument = labloop.Campaign(study), study.rig.twin(0, Truth("one", {"tau1_ns": 4}))
    for _ in study.analysis.opening:
        campaign.tell(instrument.acquire(campaign.ask().setting, Unobserved()))
    assert campaign.ask().kind == "utility"
    campaign.tell(instrument.acquire({"sample": "sample", "exposure_s": 30}, Unobserved()))
    assert campaign.ask().setting == {"sample": "dye", "exposure_s": 25}


@pytest.mark.parametrize(
    "override",
    ["samples.dye.exposure_s=30", "instrument.timing.swap_s=40", "stop.max_measurements=7"],
)
def test_a_control_is_not_shortened_if_it_is_given_or_the_run_cannot_come_back(override):
    assert labloop.Campaign(lifetimes(override)).ask().setting["exposure_s"] == 30


def test_a_fixed_plan_and_a_worklist_have_the_full_controls():
    study = lifetimes()
    assert labloop.Campaign(study, 0, study.plans["random"]).ask().setting["exposure_s"] == 30
    assert [each["exposure_s"] for each in labloop.Campaign(study).ask(2).settings] == [30, 30]


def test_an_exposure_ends_once_it_has_told_enough():
    study = lifetimes(*DIM)
    early, whole = (play(study, 0, "long", None, o) for o in (Assessing, lambda _: Unobserved()))
    assert early.summary()["verdict"] == whole.summary()["verdict"] == "two"
    assert 600 in exposures_s(whole, "sample")
    assert early.summary()["instrument_seconds"] < whole.summary()["instrument_seconds"] - 200
    cut = next(each for each in early.data if "planned_s" in each.details)
    assert cut.details["planned_s"] == 600
    assert cut.setting["exposure_s"] == pytest.approx(cut.details["live_s"])


def test_an_exposure_that_tells_too_little_runs_to_its_end():
    study = lifetimes(*DIM, "stop.max_measurements=6", "stop.checks=0")
    campaign = play(study, 0, "long", Truth("one", {"tau1_ns": 4.0}))
    assert exposures_s(campaign, "sample")[1] == 600


def test_a_run_records_an_exposure_that_ended_early_as_valid(tmp_path):
    listed = "design.exposure_s={choices=[5, 20, 50, 100, 200, 600]}"
    study = lifetimes(DIM[0], listed, "samples.buffer.exposure_s=100")
    folder = create_run(study, tmp_path / "run", 0)
    instrument = study.rig.twin(0)
    acquire, numbers = instrument.acquire, count()

    def at_length(setting, observer):
        is_first_free = next(numbers) == len(study.analysis.opening)
        long = {"sample": "sample", "exposure_s": 600}
        return acquire(long if is_first_free else setting, observer)

    instrument.acquire = at_length
    step(folder, instrument)
    assert status(folder)["verdict"] == "two"
    with open_run(folder) as run:
        cut = next(each for each in run.measurements if "planned_s" in each.details)
    assert not cut.suspect and cut.setting["exposure_s"] in (20, 50, 100, 200)
    assert any("ended early" in event.message for event in events(folder, "measurement"))
    with labloop.export(folder)[0].open(encoding="utf-8-sig") as file:
        assert [row["planned_s"] for row in csv.DictReader(file) if row["planned_s"]] == ["600"]


def test_the_light_is_cut_during_a_look_and_no_photon_is_lost():
    class Looking(Log):
        def looks_s(self, setting):
            return [3.0, 12.0, 30.0]

        def has_enough(self, partial):
            looks.append((partial, instrument._light._open))
            return partial.setting["exposure_s"] == 12

    looks, observer = [], Looking()
    with dry_run(make_rig()) as (instrument, _):
        measurement = instrument.acquire(at(exposure_s=60), observer)
    assert [(each.setting["exposure_s"], lit) for each, lit in looks] == [(3, False), (12, False)]
    assert measurement.details["live_s"] == pytest.approx(12) and not measurement.suspect
    assert (measurement.values == looks[-1][0].values).all() and observer.whole == [measurement]
    assert measurement.values.sum() / looks[0][0].values.sum() == pytest.approx(4, rel=0.02)
    assert measurement.seconds < 30
