"""Rigs in which a role is absent, fixed, or filled by the operator."""

import re
import shutil
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from labloop_drivers.spectrometer import Spectrometer

import labloop
from labloop.core.errors import InputError, InstrumentError
from labloop.core.measurement import Status
from labloop.core.space import Choices, Range, Space
from labloop.instruments.protocol import OperatorNeeded
from labloop.runtime.journal.reader import Journal
from labloop.tcspc.rig.fixed import narrowed
from tests.drivers.rigs import (
    CARDS,
    FILTERS,
    SAMPLES,
    VARIABLES,
    Log,
    at,
    dry_run,
    make_context,
    make_rig,
)
from tests.paths import CONFIG

BARE = {"shutter": "none", "attenuator": "none"}
CARD = {"histogrammer": {"address": "ASRL7::INSTR"}}
DIM = {"brightness": 0.3}
SURGE = {"source_surge": {"from_s": 20.23}}


def context_with(**choices):
    """A study of five samples, whose wavelengths have two values unless they are given."""
    choices = {"excitation_nm": (405, 433), "emission_nm": (475, 530)} | choices
    space = Space({name: Choices(values) for name, values in choices.items()})
    return replace(make_context(tuple({*VARIABLES, *choices})), space=space)


def attended(rig):
    """Return a spectrometer with no simulated operator, and the bench for the test to act on."""
    devices, bench = rig._simulation.twin(0, None)
    spectrometer = Spectrometer(devices, rig._setup, bench)
    spectrometer._stage, spectrometer._operator._simulated = None, False
    return spectrometer, bench


@pytest.mark.parametrize(
    ("devices", "message"),
    [
        ({}, 'add shutter, attenuator[.] .*If there is no shutter, write shutter = "none"'),
        ({"attenuator": "none", "shuter": {"address": "ASRL4::INSTR"}}, "did you mean 'shutter'"),
        (BARE | {"shutter": "sc10"}, 'shutter: give a table with its model, or "none", or "oper'),
        (BARE | {"shutter": False}, "shutter: give a table"),
        (BARE | {"shutter": {}}, "shutter: add its address"),
        (BARE | {"histogrammer": "none"}, r"histogrammer: give a table with its model \(found"),
    ],
)
def test_a_real_rig_lacks_a_protection_only_by_saying_so(devices, message):
    with pytest.raises(InputError, match=message):
        make_rig(False, context=make_context(("exposure_s",), {}), devices=CARD | devices)


def test_filters_without_an_attenuator_are_refused_but_for_a_fixed_one():
    assert make_rig(devices=BARE).photon_counter.transmissions == (1.0,)
    assert make_rig(devices=BARE, attenuator_od=[1]).photon_counter.transmissions == (0.1,)
    with pytest.raises(
        InputError, match="attenuator_od: it lists several filters, but there is no attenuator"
    ):
        make_rig(devices=BARE, attenuator_od=[0, 1])


def test_each_missing_protection_has_its_caution():
    assert make_rig().cautions == make_rig(devices={}).cautions == ()
    shutter, attenuator = make_rig(devices=BARE).cautions
    assert "no shutter" in shutter and "nothing blocks the light" in shutter
    assert make_rig(devices={"attenuator": "none"}).cautions == (attenuator,)
    assert "darkest filter is used instead" in make_rig(devices={"shutter": "none"}).cautions[0]


@pytest.mark.parametrize("emission", [{}, {"emission": "none"}])
def test_a_variable_with_several_values_needs_a_device_or_the_operator(emission):
    context = context_with(excitation_nm=(433,))
    with pytest.raises(InputError, match='emission_nm.*write emission = "operator"'):
        make_rig(False, context=context, devices=BARE | CARD | emission)
    rig = make_rig(False, context=context, devices=BARE | CARD | {"emission": "operator"})
    assert rig.resources == ("ASRL7::INSTR",)


def test_fixed_and_hand_set_values_give_the_light_that_devices_would():
    context = context_with(excitation_nm=(433,), temperature_c=(37,))
    rig = make_rig(context=context, devices={"emission": "operator"})
    assert set(rig._fittings) == {"shutter", "attenuator", "histogrammer"}
    automatic = make_rig(context=context).twin(0)
    with dry_run(rig) as (instrument, _):
        for sample, emission_nm in [("main", 475), ("main", 530), ("blank", 530)]:
            setting, log = at(433, emission_nm, 2.0, sample, temperature_c=37), Log()
            got, expected = (each.acquire(setting, log).values for each in (instrument, automatic))
            assert got.sum() == pytest.approx(expected.sum(), abs=6 * (2 * expected.sum()) ** 0.5)
            assert not log.incidents


def test_the_operator_is_asked_for_each_change_and_for_nothing_else():
    rig = make_rig(
        context=context_with(excitation_nm=(433,)),
        devices={"emission": "operator"},
        guards={"recheck_s": 1},
        timing={"operator_s": 600},
    )
    assert rig.seconds(at(), at(433, 530)) > 600 > rig.seconds(at(), at()) + rig.seconds(None, at())
    instrument, bench = attended(rig)
    bench.adjust("excitation", 433)
    totals = []
    for setting, request in [
        (at(sample="blank"), "put the sample 'blank' in the holder and set emission_nm to 475"),
        (at(), "put the sample 'main' in the holder"),
        (at(433, 530), "set emission_nm to 530"),
    ]:
        for _ in range(2):  # Asking is not taken for an answer.
            with pytest.raises(OperatorNeeded, match=f"^{request}$"):
                instrument.acquire(setting, Log())
            assert not bench.safety.shutter_open
        bench.insert(setting["sample"])
        bench.adjust("emission", setting["emission_nm"])
        instrument.operator_done()
        for _ in range(2):
            measurement = instrument.acquire(setting, Log())
            # A recheck at 475 nm would be taken through the wrong filter.
            assert measurement.suspect is None and "rechecked" not in measurement.details
        totals.append(measurement.values.sum())
    assert totals[0] < 400 < 1e5 < totals[1] and measurement.seconds < 60


def test_an_unanswered_request_leaves_it_unknown_what_is_in_the_holder():
    instrument, _ = attended(make_rig(devices={}))
    instrument.operator_done()
    instrument.acquire(at(), Log())
    for sample in ("blank", "main"):
        with pytest.raises(OperatorNeeded, match=sample):
            instrument.acquire(at(sample=sample), Log())


def test_with_nothing_to_cut_the_light_a_trip_still_ends_the_exposure_and_then_the_run():
    rig = make_rig({"brightness": 0.6}, SURGE, devices=BARE, guards={"max_suspect": 2})
    with dry_run(rig) as (instrument, stage):
        log = Log()
        measurement = instrument.acquire(at(exposure_s=60), log)
        assert (
            "over the safety limit" in measurement.suspect
            and "switch the source off" in measurement.suspect
        )
        assert measurement.details["live_s"] == 20 and measurement.values.any()
        assert log.incidents == [("guard", measurement.suspect)]
        with pytest.raises(InstrumentError, match="2 acquisitions in a row.*over the safety limit"):
            instrument.acquire(at(exposure_s=60), log)
        assert log.whole[-1].details["live_s"] == 0


def test_without_a_shutter_the_darkest_filter_is_in_whenever_one_would_be_closed():
    rig = make_rig(None, {"source_surge": {"from_s": 27.23}}, devices={"shutter": "none"})
    devices, bench = rig._simulation.twin(0, None)
    instrument, slots = Spectrometer(devices, rig._setup, bench), []
    move = devices["emission"].move_to
    devices["emission"].move_to = lambda nm: (slots.append(bench.positions["attenuator"]), move(nm))
    sound, tripped = (instrument.acquire(at(433, nm, 10), Log()) for nm in (530, 475))
    shuttered = make_rig().twin(0).acquire(at(433, 530, 10), Log())
    assert sound.values.sum() == pytest.approx(shuttered.values.sum(), rel=0.01)
    assert "over the safety limit" in tripped.suspect and 0 < bench.safety.seconds_over_limit <= 0.5
    assert slots == [6, 6] and bench.positions["attenuator"] == 6


def test_a_failure_without_a_shutter_brings_the_same_filter_back():
    rig = make_rig(None, {"link_errors": 0.03}, devices={"shutter": "none"})
    with dry_run(rig) as (instrument, _):
        measurement = instrument.acquire(at(exposure_s=20), log := Log())
    assert any("histogrammer" in message for _, message in log.incidents)
    expected = make_rig().twin(0).acquire(at(exposure_s=20), Log())
    assert measurement.values.sum() == pytest.approx(expected.values.sum(), rel=5e-3)


@pytest.mark.parametrize("devices", [BARE, {"attenuator": "none"}], ids=["bare", "shutter"])
def test_without_an_attenuator_too_much_light_is_not_measured(devices):
    instrument = make_rig({"brightness": 3}, devices=devices).twin(0)
    measurement = instrument.acquire(at(exposure_s=60), Log())
    assert "dim the source" in measurement.suspect and measurement.details["live_s"] == 0.1


@pytest.mark.parametrize("seed", range(3))
def test_a_simulated_operator_dims_the_source_for_the_brightest_sample(seed):
    rig = make_rig({"ordinary_faults": True}, context=context_with(), devices=BARE)
    instrument, rates_hz = rig.twin(seed), []
    for sample, emission_nm in product(SAMPLES, (475, 530)):
        measurement = instrument.acquire(at(433, emission_nm, 1.0, sample), Log())
        assert measurement.suspect is None
        rates_hz.append(measurement.details["rate_hz"])
    assert max(rates_hz) == pytest.approx(0.7 * rig.photon_counter.max_rate_hz, rel=0.03)


def test_without_a_shutter_light_is_no_leak_and_an_empty_cuvette_is_still_seen():
    assert make_rig(DIM, devices=BARE).twin(0).acquire(at(), Log()).suspect is None
    empty = make_rig(DIM, {"empty_cuvette": {}}, devices=BARE).twin(0)
    assert "only dark counts" in empty.acquire(at(exposure_s=10), Log()).suspect


def test_one_diode_and_a_card_pass_check_and_dry_run_unattended(tmp_path):
    study = tmp_path / "study.toml"
    shutil.copy(CONFIG / "rigs/becker_hickl.toml", study)
    with study.open("a", encoding="utf-8") as file:
        file.write(
            "[instrument.simulation]\n"
            "truth = 'one'\nparameters = { tau1_ns = 3.0 }\n"
            "[design]\nemission_nm = { min = 500, max = 560 }\n"
            "[hypotheses]\none = { decay = '1exp' }\ntwo = { decay = '2exp' }\n"
            "[samples]\ndye = { role = 'main' }\nbuffer = { role = 'blank' }\n"
            "[stop]\nmax_measurements = 2\n[inference]\nparticles = 200\n"
        )
    assert len((CONFIG / "rigs/becker_hickl.toml").read_text("utf-8").splitlines()) <= 15
    checked = labloop.check(study, seed=1)
    assert checked["devices"] == {"histogrammer": "SPC-150 000000"}
    assert len(checked["cautions"]) == 2
    labloop.run(study, out=tmp_path / "run", seed=1, report=False)
    with Journal(tmp_path / "run") as journal:
        assert [each.message for each in journal.events(kinds=["caution"])] == checked["cautions"]
        assert [m.suspect for m in journal.measurements()] == ["calibration", None, None]
        assert not list(journal.events(kinds=["incident"]))
        first, second, _ = (each.message for each in journal.events(kinds=["measurement"]))
    assert "the IRF, on ludox" in first and "take the emission filter out" in first
    assert "'buffer' in the holder and put in the 525 nm filter (500 to 550 nm)" in second


def test_fixed_roles_and_filters_give_the_design_its_values():
    table = {"emission_filters": FILTERS, "devices": {"excitation": {"fixed": 433}}}
    expected = {"emission_nm": Choices((480, 535, 570)), "excitation_nm": Choices((433,))}
    assert narrowed({}, table, "s") == expected
    assert narrowed({"emission_nm": Range(500, 560)}, table, "s")["emission_nm"] == Choices((535,))
    with pytest.raises(InputError, match="devices.excitation: .* outside 440 to 500; remove"):
        narrowed({"excitation_nm": Range(440, 500)}, table, "s")
    assert make_rig(devices={"attenuator": {"fixed": 2}}).photon_counter.transmissions == (0.01,)


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ({"emission_filters": [525]}, "emission_filters.0: write centre/width"),
        ({"emission_filters": ["525/0"]}, "must have a width"),
        ({"emission_filters": ["525/50", "LP525"]}, "no two with the same"),
        ({"devices": {"filter_wheel": {}}}, "list its filters"),
        ({"emission_filters": FILTERS, "devices": {"emission": {}}}, "call it filter_wheel"),
        ({"emission_filters": FILTERS[:2], "irf": {"sample": "ludox"}}, 'slot .* as "open"'),
        ({"irf": {"sample": "blank"}}, "remove 'blank' from"),
        ({"devices": {"excitation": {"fixed": "blue"}}}, "excitation.fixed"),
        (
            {"dead_time_ns": 10, "devices": {"histogrammer": {"model": "keysight_53230a"}}},
            "one photon",
        ),
    ],
)
def test_a_contradictory_rig_is_explained(section, message):
    with pytest.raises(InputError, match=message):
        make_rig(**section)


def test_a_filter_must_keep_the_source_out():
    rules = make_rig(emission_filters=FILTERS).constraints
    settings = [at(460, 480), at(461, 480), at(488, 535), at(433, 500)]
    assert [all(rule.allows(s) for rule in rules) for s in settings] == [True, False, True, False]


def test_a_wheel_and_the_operator_put_in_the_same_filters_and_none_for_the_response():
    section = {"emission_filters": FILTERS, "irf": {"sample": "ludox", "exposure_s": 1}}
    by_hand = make_rig(DIM, devices={"excitation": {}}, **section).twin(0)
    with dry_run(make_rig(DIM, **section)) as (wheel, stage):
        for emission_nm in (535, 535, 480, 570):
            got, expected = (each.acquire(at(433, emission_nm), Log()) for each in (wheel, by_hand))
            assert got.suspect == expected.suspect and got.setting == expected.setting
            assert got.values.sum() == pytest.approx(expected.values.sum(), rel=0.03)
        assert not stage.safety().moves_with_shutter_open
    assert got.suspect is None and np.argmax(got.details["irf"]["counts"]) in (99, 100)


def test_the_response_is_measured_first_and_again_when_it_moves():
    irf = {"sample": "ludox", "exposure_s": 2, "centre_ns": 2.0, "sd_ns": 0.1}
    rig = make_rig(None, {"moved_irf": {"from_s": 27}}, irf=irf)
    instrument = rig.twin(0)
    taken = [instrument.acquire(at(), Log()) for _ in range(7)]
    assert [each.status[:3] for each in taken] == ["cal", "sou", "sou", "sus", "cal", "sou", "sou"]
    first, second = taken[0], taken[4]
    assert first.setting == at(433, 433, 2, "ludox") and "moved by +0.1" in taken[3].suspect
    assert second.values.argmax() - first.values.argmax() in (2, 3, 4)
    assert [m.details["irf"]["counts"] for m in taken[2::3]] == [
        m.values.tolist() for m in taken[::4]
    ]
    for n_known in (3, 4):  # A resumed run knows as much.
        resumed = rig.twin(0)
        for measurement in taken[:n_known]:
            resumed.remember(measurement)
        assert (resumed.acquire(at(), Log()).status is Status.CALIBRATION) == (n_known == 4)


def test_a_dye_in_place_of_the_scatterer_is_no_response():
    instrument, bench = attended(make_rig(devices={}, irf={"sample": "ludox", "exposure_s": 1}))
    with pytest.raises(OperatorNeeded, match="put the sample 'ludox'"):
        instrument.acquire(at(), Log())
    instrument.operator_done()
    bench.insert("reference")
    bench._optics_at({})._stray_light = lambda *nm: 0.0
    bench._optics_at = lambda setting: bench._optics
    failed = instrument.acquire(at(), Log())
    assert re.search("on 'ludox', .*check the cuvette", failed.suspect) and failed.status.void


def test_a_narrow_response_does_not_overflow_a_cards_bins():
    card = {"histogrammer": CARDS["becker_hickl"]}
    irf = {"sample": "ludox", "exposure_s": 10}
    with dry_run(make_rig(devices=card, irf=irf, repetition_mhz=50, bins=256)) as (instrument, _):
        measurement = instrument.acquire(at(), Log())
    assert measurement.status is Status.CALIBRATION and measurement.values.max() > 4 * 65535


def obeyed(instrument, bench, setting):
    """Do all that is asked, and return the requests and the measurement."""
    requests = []
    while len(requests) < 9:
        try:
            return requests, instrument.acquire(setting, Log())
        except OperatorNeeded as request:
            requests.append(str(request))
            if density := re.search(r"OD ([\d.]+)", requests[-1]):
                bench.adjust("attenuator", (0, 1, 3).index(float(density[1])) + 1)
            bench.insert(setting["sample"])
            instrument.operator_done()
    pytest.fail(f"it never stops asking: {requests}")


def test_an_operators_attenuator_starts_dark_and_changes_only_when_it_must():
    devices = {"attenuator": "operator", "shutter": "operator"}
    rig = make_rig({"brightness": 3}, devices=devices, attenuator_od=[0, 1, 3])
    instrument, bench = attended(rig)
    requests, first = obeyed(instrument, bench, at(433, 475))
    assert requests == [
        "close the shutter, put the sample 'main' in the holder and attenuate the source by OD 3, "
        "and open the shutter",
        "close the shutter, attenuate the source by OD 1, and open the shutter",
    ]
    assert first.suspect is None and first.details["transmission"] == 0.1
    requests, dim = obeyed(instrument, bench, at(400, 600))
    assert not requests and dim.details["transmission"] == 0.1
    assert bench.safety.peak_rate_hz < rig.photon_counter.max_rate_hz
    assert "cannot close the shutter" in rig.cautions[0] and "cannot move the" in rig.cautions[1]
