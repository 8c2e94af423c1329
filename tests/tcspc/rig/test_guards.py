"""Probing, limits and the detection of a rig or sample gone wrong, on the in-process twin."""

import numpy as np
import pytest

from labloop.core.errors import InputError, InstrumentError
from labloop.instruments.protocol import SampleChanged
from tests.drivers.rigs import VARIABLES, Log, at, make_context, make_rig, wander


def run(rig, settings, seed=0):
    instrument, log = rig.twin(seed), Log()
    return [instrument.acquire(setting, log) for setting in settings], log


def findings(measurements):
    return [m.details.get("finding") for m in measurements]


@pytest.mark.parametrize("brightness", [0.002, 0.05, 1, 30])
def test_a_healthy_rig_trips_no_guard_and_stays_under_one_percent(brightness):
    rig = make_rig({"brightness": brightness, "ordinary_faults": True})
    for seed in range(3):
        instrument, log = rig.twin(seed), Log()
        for setting in wander(rig, 60, np.random.default_rng(seed)):
            instrument.acquire(setting, log)
        assert log.incidents == []
        assert instrument._stage.safety.peak_rate_hz <= 0.01 * 20e6


@pytest.mark.parametrize("brightness", [0.01, 0.7, 1.5, 3, 20, 200])
def test_the_weakest_safe_filter_is_used(brightness):
    rig = make_rig({"brightness": brightness})
    details = run(rig, [at()])[0][0].details
    full_hz = details["rate_hz"] / details["transmission"]
    allowed = [t for t in rig.photon_counter.transmissions if t * full_hz <= 2e5]
    assert details["transmission"] == max(allowed)


def test_seconds_match_the_cost_model():
    rig = make_rig(context=make_context((*VARIABLES, "temperature_c")))
    settings = [
        at(temperature_c=25),
        at(420, 540, 30, temperature_c=25),
        at(sample="blank", temperature_c=37),
        at(sample="blank", temperature_c=37),
    ]
    costs = [rig.seconds(*pair) for pair in zip([None, *settings], settings, strict=False)]
    assert [m.seconds for m in run(rig, settings)[0]] == pytest.approx(costs)
    assert costs[2] > 180 + 3 * 60 and costs[3] == 6


@pytest.mark.parametrize(
    ("setting", "rule"),
    [
        (at(450, 440), "to the red"),
        (at(450, 464), "to the red"),
        (at(270, 545), "second-order"),
        (at(440, 520), "Raman"),
        (at(exposure_s=1e5), "exposure_s between"),
        (at(emission_nm=float("nan")), "emission_nm between"),
        (at(sample="coffee"), "sample must be one of"),
    ],
)
def test_forbidden_settings_are_refused_whoever_asks(setting, rule):
    with pytest.raises(InputError, match=rule):
        run(make_rig(), [setting])


def test_a_sample_too_bright_for_the_darkest_filter_is_not_exposed():
    (measurement,), _ = run(make_rig({"brightness": 2000}), [at(exposure_s=100)])
    assert "full attenuation" in measurement.suspect and measurement.details["live_s"] == 0.1


@pytest.mark.parametrize(
    ("fault", "kind"),
    [
        ("lost_sync", "lost_sync"),
        ("room_light", "room_light"),
        ("empty_cuvette", "empty"),
        ("moved_irf", "moved_irf"),
        ("source_surge", "count_rate"),
    ],
)
def test_a_passing_fault_spoils_one_histogram_which_is_kept_and_marked(fault, kind):
    rig = make_rig(faults={fault: {"from_s": 18, "until_s": 33}})
    measurements, log = run(rig, [at(exposure_s=30)] * 2)
    assert findings(measurements) == [kind, None]
    assert measurements[0].suspect and measurements[0].values.sum() > 1e6
    assert [kind for kind, _ in log.incidents] == ["guard"]


@pytest.mark.parametrize("fault", ["lost_sync", "room_light"])
def test_the_shutter_stays_closed_until_sync_and_darkness_return(fault):
    (measurement,), log = run(make_rig(faults={fault: {"until_s": 100}}), [at()])
    assert measurement.suspect is None and measurement.seconds > 100 and len(log.incidents) == 1
    with pytest.raises(InstrumentError, match="patience_s"):
        run(make_rig(faults={fault: {}}), [at()])


def test_a_cuvette_that_was_empty_from_the_start_ends_the_run():
    instrument, log = make_rig(faults={"empty_cuvette": {}}).twin(0), Log()
    assert instrument.acquire(at(sample="blank"), log).suspect is None
    with pytest.raises(InstrumentError, match="5 acquisitions in a row.*empty"):
        for _ in range(5):
            assert instrument.acquire(at(), log).suspect


def test_a_full_counter_is_noticed():
    # Slices are shortened to suit the depth, but to no less than a probe.
    assert run(make_rig(bin_depth=65535), [at(exposure_s=100)])[0][0].suspect is None
    assert findings(run(make_rig(bin_depth=100), [at(exposure_s=100)])[0]) == ["overflow"]


def test_slow_bleaching_is_caught_though_no_setting_is_repeated():
    instrument, log = make_rig(faults={"bleaching_dose_s": 8000}).twin(0), Log()
    with pytest.raises(SampleChanged, match="lost"):
        for step in range(100):
            instrument.acquire(at(emission_nm=470 + 0.1 * step, exposure_s=30), log)
    assert 0.05 < instrument._history.doses_s["main"] / 8000 < 0.1
    assert log.whole[-1].suspect


def test_bleaching_is_caught_in_a_sample_little_brighter_than_the_dark():
    rig = make_rig({"brightness": 0.002}, {"bleaching_dose_s": 2000})
    with pytest.raises(SampleChanged, match=r"lost 1?\d% of"):
        run(rig, [at(exposure_s=60)] * 20)


def test_a_moved_response_keeps_new_settings_out_of_inference():
    rig = make_rig(faults={"moved_irf": {"from_s": 14}})
    measurements, _ = run(rig, [at(), at(), at(emission_nm=480), at(emission_nm=485)])
    assert findings(measurements) == [None, *["moved_irf"] * 3]


def test_a_changed_lifetime_is_noticed_across_a_resume():
    before = run(make_rig(), [at(exposure_s=20)])[0][0]
    instrument = make_rig({"parameters": {"mean_nm": 5.2, "sd_nm": 0.8}}).twin(0)
    instrument.remember(before)
    assert "lifetime has changed by +" in instrument.acquire(at(exposure_s=20), Log()).suspect


def test_limits_on_dose_and_time_count_what_came_before_a_resume():
    for guards, message in (({"max_dose_s": 80}, "light dose"), ({"max_hours": 0.05}, "hours")):
        rig = make_rig(guards=guards)
        instrument = rig.twin(0)
        instrument.remember(run(rig, [at(exposure_s=100)])[0][0])
        with pytest.raises(InstrumentError, match=message):
            instrument.acquire(at(exposure_s=100), Log())
