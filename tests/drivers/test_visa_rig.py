"""The VISA rig against a mock: it ends safe, and records what happened."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
from labloop_drivers.visa_rig.replies import names_word, numbers_in

from labloop.core.errors import InputError, InstrumentError
from labloop.core.space import Choices, Constraint, Range, Space
from labloop.instruments.clock import SystemClock
from labloop.instruments.devices import DeviceError
from labloop.study.load import load_study
from tests.drivers.plain_sweep import PYTHON_FAULTS, VISA_FAULTS, VISA_RIGS, python_run, visa_run
from tests.drivers.rigs import Log
from tests.drivers.source_meter import SourceMeter, comes_true, connected, visa_rig
from tests.drivers.sweep import INTERRUPT

either_link = pytest.mark.parametrize("serial", [False, True], ids=["socket", "serial"])
IMPATIENT = {"timeout_s": 0.4, "move_timeout_s": 0.4}


def test_a_device_is_set_read_and_left_safe():
    with connected(meter := SourceMeter()) as instrument:
        assert instrument.identify() == {"instrument": "Acme,SM1,1,1"}
        measurement = instrument.acquire({"x": 1.504}, log := Log())
    assert meter.heard[-6:] == ["VOLT 1.50", "VOLT?", "OUTP ON", "READ?", "OUTP OFF", "*IDN?"]
    assert (measurement.setting, list(measurement.values)) == ({"x": 1.5}, [3.0])
    assert log.whole == [measurement]


def test_opening_only_identifies_and_makes_safe_and_safe_follows_setup():
    with connected(meter := SourceMeter()) as instrument:
        assert set(meter.heard) == {"*IDN?", "OUTP OFF"}
        instrument.prepare()
        assert meter.heard[meter.heard.index("GAIN 2") + 1] == "OUTP OFF" and not meter.on
        instrument.acquire({"x": 1.0}, Log())
    assert meter.heard.count("GAIN 2") == 1


def test_setup_is_sent_again_after_a_failure():
    with connected(meter := SourceMeter(True, {("READ?", 1): "dropped"})) as instrument:
        assert list(instrument.acquire({"x": 2.0}, log := Log()).values) == [4.0]
    assert [kind for kind, _ in log.incidents] == ["recovery"]
    assert meter.heard.count("GAIN 2") == 2


@pytest.mark.parametrize(
    ("section", "refused"),
    [
        ({"safe": None, "setup": None}, True),
        ({"safe": None, "before": None}, True),
        ({"safe": []}, False),
        ({"safe": None, "setup": None, "before": None}, False),
    ],
)
def test_switching_on_needs_safe_to_be_stated(section, refused):
    assert ["instrument.safe" in text for text in visa_rig(**section).objections] == [
        True
    ] * refused


@either_link
def test_safe_is_the_first_thing_sent_after_a_timeout_and_precedes_each_wait(serial, monkeypatch):
    meter, waits = SourceMeter(serial, {("READ?", 1): "mute"}), []

    def sleep(clock, seconds):
        if seconds:
            waits.append(comes_true(lambda: not meter.on))

    monkeypatch.setattr(SystemClock, "sleep", sleep)
    with (
        connected(meter, attempts=3, **IMPATIENT) as instrument,
        pytest.raises(InstrumentError, match=r"no reply.*check it by hand"),
    ):
        instrument.acquire({"x": 1.0}, Log())
    assert meter.heard[meter.heard.index("READ?") + 1] == "OUTP OFF"
    assert waits and all(waits) and not meter.on


def test_a_link_that_drops_with_the_source_on_is_reopened_before_any_wait(monkeypatch):
    meter, waits = SourceMeter(True, {("READ?", n): "dropped" for n in (1, 2)}), []
    monkeypatch.setattr(SystemClock, "sleep", lambda _, s: s and waits.append(meter.on))
    with connected(meter, attempts=3) as instrument:
        instrument.acquire({"x": 1.0}, Log())
    assert waits == [False]


def test_a_device_that_never_answers_is_made_safe_on_opening(monkeypatch):
    monkeypatch.setattr(SystemClock, "sleep", lambda clock, seconds: None)
    meter = SourceMeter(faults={1: "mute"})
    meter.on = True
    with pytest.raises(InstrumentError, match="no reply"), connected(meter, timeout_s=0.1):
        pass
    assert not meter.on


@either_link
def test_a_stranger_is_sent_nothing_but_the_identity_query(serial):
    with connected(meter := SourceMeter(serial), **IMPATIENT) as instrument:
        meter.identity, n_heard = "Other,HV9,2,2", len(meter.heard)
        with pytest.raises(InstrumentError, match="now 'Other,HV9,2,2', not 'Acme"):
            instrument.acquire({"x": 1.0}, Log())
    assert set(meter.heard[n_heard:]) == {"*IDN?"}


def test_a_reading_is_handed_over_though_making_safe_then_fails():
    meter = SourceMeter(faults={("OUTP OFF", 2): "mute"})
    with (
        connected(meter, setup=None, **IMPATIENT) as instrument,
        pytest.raises(InstrumentError, match="by hand"),
    ):
        instrument.acquire({"x": 3.0}, log := Log())
    assert [list(m.values) for m in log.whole] == [[3.0]]


@either_link
@pytest.mark.parametrize("stuck_after", ["VOLT?", "OUTP ON", "READ?"])
def test_another_thread_makes_safe_while_a_step_is_stuck(serial, stuck_after, monkeypatch):
    meter, log, wake = SourceMeter(serial), Log(), threading.Event()
    with connected(meter) as instrument, ThreadPoolExecutor(2) as pool:
        link = instrument._dialogue._link
        read = link.read_until

        def stuck_read(*arguments):
            reply = read(*arguments)
            if meter.heard[-1] == stuck_after:
                wake.wait()
            return reply

        link.read_until = stuck_read
        if stuck_after == "OUTP ON":
            monkeypatch.setattr(SystemClock, "sleep", lambda clock, seconds: wake.wait())
        acquiring = pool.submit(instrument.acquire, {"x": 1.0}, log)
        try:
            assert comes_true(lambda: meter.heard[-1] == stuck_after)
            n_heard = len(meter.heard)
            securing = pool.submit(instrument.make_safe)
            assert comes_true(lambda: "OUTP OFF" in meter.heard[n_heard:]) and not acquiring.done()
        finally:
            wake.set()
        assert isinstance(acquiring.exception(), KeyboardInterrupt) and not securing.exception()
    assert set(meter.heard[n_heard:]) == {"OUTP OFF", "*IDN?"} and not log.whole


@either_link
def test_a_device_that_is_always_too_slow_never_falls_a_reading_behind(serial):
    meter = SourceMeter(serial, {("READ?", n): "slow" for n in range(1, 9)}, slow_s=0.7)
    with (
        connected(meter, identify="", set={"x": "VOLT {value}"}, **IMPATIENT) as instrument,
        suppress(InstrumentError),
    ):
        log = Log()
        for volts in (1.0, 2.0):
            instrument.acquire({"x": volts}, log)
    assert meter.n_fired > 1 and all(m.values == 2 * m.setting["x"] for m in log.whole)


@pytest.mark.parametrize("identify", ["*IDN?", ""])
def test_the_reply_to_a_query_among_the_commands_is_not_the_reading(identify):
    meter = SourceMeter(True, {("*OPC?", 1): "slow"}, slow_s=0.2)
    with connected(meter, identify=identify, before=["OUTP ON", "*OPC?"]) as instrument:
        assert list(instrument.acquire({"x": 3.0}, Log()).values) == [6.0]


def test_a_sample_of_failed_exchanges_harms_nothing():
    rng = np.random.default_rng(0)
    cases = [(name, int(rng.integers(1, 20)), kind) for name in VISA_RIGS for kind in VISA_FAULTS]
    # Whatever the sample holds, a serial line without an identity has its readings spoiled.
    cases += [("visa_serial_anonymous", ("READ?", 1), k) for k in VISA_FAULTS if k != INTERRUPT]
    with ThreadPoolExecutor(16) as pool:
        tallies = list(pool.map(lambda case: visa_run(*case, timeout_s=0.6), cases))
    assert [case for case, tally in zip(cases, tallies, strict=True) if not tally.harmless] == []
    assert sum(tally.fired for tally in tallies) > 0.9 * len(cases)


@pytest.mark.parametrize("kind", PYTHON_FAULTS)
def test_no_failed_call_of_a_python_instrument_harms_anything(kind):
    for call in range(1, python_run().exchanges + 1):
        tally = python_run("python", call, kind)
        assert tally.fired and tally.harmless, (call, tally)


def test_a_clamped_value_is_never_measured_at():
    with (
        connected(meter := SourceMeter()) as instrument,
        pytest.raises(InstrumentError, match="x reads back as 8, not 9"),
    ):
        instrument.acquire({"x": 9.0}, Log())
    assert "OUTP ON" not in meter.heard


def test_a_word_cannot_smuggle_in_a_second_command():
    with (
        connected(meter := SourceMeter()) as instrument,
        pytest.raises(InputError, match="cannot be put into a command"),
    ):
        instrument.acquire({"x": "1;OUTP ON"}, Log())
    assert not any("OUTP ON" in command for command in meter.heard)


def objections(variable, form, once=False):
    setter = {"command": f"VOLT {{value{form}}}", "query": "VOLT?"}
    return visa_rig(space=Space({"x": variable}, once=once), set={"x": setter}).objections


@pytest.mark.parametrize(
    ("variable", "form", "once", "message"),
    [
        (Range(1e-6, 1, log=True), ":.4f", False, "x = 1e-06 as 0.0000"),
        (Range(0, 0.99996), ":.4f", False, "x = 0.99996 as 1.0000"),
        (Range(0, 1e-5), ":.4f", False, "x = 1e-05 as 0.0000"),
        (Range(0, 1, step=0.025), ":.2f", False, "x = 0.025 as 0.03"),
        (Range(0, 5000, step=1), ":.3g", False, r"x = 4901 as 4.9e\+03"),
        (Choices((1.0, 1.25)), ":.1f", False, "x = 1.25 as 1.2"),
        (Range(0, 1), ":.2f", True, "two settings to the same value"),
        (Choices(("HIGH", "HIGHZ")), "", False, "look the same when they are read back"),
    ],
)
def test_a_format_that_cannot_send_the_design_is_objected_to(variable, form, once, message):
    (objection,) = objections(variable, form, once)
    assert objection.startswith("s.toml: instrument.set.x: ") and re.search(message, objection)


@pytest.mark.parametrize(
    ("variable", "form", "once"),
    [
        (Range(1e-6, 1, log=True), ":.3e", False),
        (Range(-1, 6.28318), ":.3f", False),
        (Range(-1, 1, step=0.1), ":.1f", True),
        (Range(1 / 3, 2 / 3), "", True),
        (Choices((1 / 3, 0.1 + 0.2)), "", True),
        (Choices(("CH1", "CH12")), "", False),
    ],
)
def test_a_format_that_can_is_not(variable, form, once):
    assert objections(variable, form, once) == ()


def test_a_setting_that_rounding_takes_past_a_constraint_is_not_allowed():
    space = Space({"x": Range(0, 2)}, (Constraint("x < 1", lambda s: s["x"] < 1),))
    (constraint,) = visa_rig(space=space).constraints
    assert constraint.allows({"x": 0.994}) and not constraint.allows({"x": 0.996})


@pytest.mark.parametrize(
    ("word", "accepted", "refused"),
    [
        ("CH12", ["CH12", '"ch12"'], ["CH1", "CH", "CH123", "C", "", '""']),
        ("CH1", ["CH1"], ["CH12"]),
        ("ON", ["1", "ON", "+1"], ["0", "OFF", "O"]),
        ("off", ["0", "OFF"], ["1", "ON"]),
        ("voltage", ["VOLT", "VOLTAGE"], ["V", "VOL", "CURR"]),
        ("INTernal2", ["INT2"], ["INT", "INT1"]),
        ("FRESistance", ["FRES"], ["FREQ"]),
        ("SIN", ["SINUSOID"], ["SINC"]),
    ],
)
def test_a_word_reads_back_only_as_itself(word, accepted, refused):
    assert [reply for reply in accepted + refused if names_word(reply, word)] == accepted


def test_another_channel_is_never_measured_on():
    meter = SourceMeter(replies={"ROUT?": "CH1"})
    with connected(meter, set={"x": {"command": "ROUT {value}", "query": "ROUT?"}}) as instrument:
        instrument.acquire({"x": "CH1"}, Log())
        with pytest.raises(InstrumentError, match="x reads back as 'CH1', not 'CH12'"):
            instrument.acquire({"x": "CH12"}, Log())


@pytest.mark.parametrize(
    ("reply", "comma", "values"),
    [
        ("6,049", "decimal", [6.049]),
        ("6,049", "thousands", [6049]),
        ("6,049", "separator", [6, 49]),
        ("1,5E-3;-2,0", "decimal", [1.5e-3, -2]),
        ("1,234,567.5", "thousands", [1234567.5]),
        ("+1.5E-03,+2.0E+00", None, [1.5e-3, 2]),
        ("6, 49", None, [6, 49]),
        ("1,2,3", None, [1, 2, 3]),
        ("9.9e37", None, [np.nan]),
    ],
)
def test_numbers_are_read_as_stated(reply, comma, values):
    np.testing.assert_array_equal(numbers_in(reply, "READ?", comma), values)


@pytest.mark.parametrize("reply", ["6,049", "-0,5", "1,25E-03", "1,234,567", "1,234.5"])
def test_a_comma_that_could_mean_two_things_stops_the_run_at_once(reply):
    with (
        connected(meter := SourceMeter(replies={"READ?": reply})) as instrument,
        pytest.raises(InstrumentError, match=f"answered '{reply}'.*comma = "),
    ):
        instrument.acquire({"x": 1.0}, Log())
    assert meter.heard.count("READ?") == 1 and not meter.on


@pytest.mark.parametrize(
    ("reply", "comma"), [("1.0,OVER", None), ("6,04", "thousands"), ("", None)]
)
def test_an_unexpected_reply_is_quoted_whole(reply, comma):
    with pytest.raises(DeviceError, match=f"'READ\\?' was answered '{reply}'"):
        numbers_in(reply, "READ?", comma)


def study_on(folder, address, mean='"b * x"', safe=""):
    (folder / "s.toml").write_text(
        f"""
        design.x = {{ min = 1e-6, max = 1, log = true }}
        hypotheses.line = {{ mean = {mean}, noise = "normal(1)", priors.b = "normal(0, 1)" }}
        hypotheses.flat = {{ mean = {mean}, noise = "normal(1)", priors.b = 0 }}
        [instrument]
        kind = "visa"
        address = "{address}"
        set.x = "VOLT {{value:.4f}}"
        before = ["OUTP ON"]
        read = "READ?"
        {safe}
        """,
        encoding="utf-8",
    )
    return load_study(folder / "s.toml")


def test_a_study_that_may_not_measure_still_loads(tmp_path):
    study = study_on(tmp_path, "ASRL3::INSTR")
    with pytest.raises(InputError, match=r"instrument.safe: .*\n.*instrument.set.x: .* as 0.0000"):
        study.require_measurable()


def test_hypotheses_that_predict_a_vector_say_what_a_comma_means(tmp_path):
    with SourceMeter(True, replies={"READ?": "6,49"}) as meter:
        study = study_on(tmp_path, meter.address, '["b * x", "b"]', "safe = []")
        with study.rig.open({}, 0) as instrument:
            assert list(instrument.acquire({"x": 1.0}, Log()).values) == [6, 49]


def test_a_doubled_reading_is_not_taken_for_an_unusually_slow_one():
    faults = {("READ?", 2): "doubled_late", ("READ?", 3): "slow"}
    meter = SourceMeter(serial=True, faults=faults, slow_s=1.5)
    meter.echoes_early = True
    with connected(meter, identify="", set={"x": "VOLT {value}"}) as instrument:
        readings = [instrument.acquire({"x": x}, Log()).values[0] for x in (1.0, 2.0, 3.0)]
    assert readings == [2.0, 4.0, 6.0]
