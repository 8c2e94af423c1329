"""The shutter closes whatever else is stuck, and a whole histogram is saved first."""

import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from labloop_drivers.light_path import LightPath

from labloop.core.errors import InstrumentError
from labloop.instruments.devices import DeviceError
from labloop.tcspc.rig.guards import Guards
from tests.drivers.rigs import Log, at, dry_run, make_rig


@pytest.mark.parametrize(
    ("role", "method", "lit"),
    [
        ("histogrammer", "read", True),
        ("histogrammer", "rate_hz", True),
        ("emission", "move_to", False),
    ],
)
def test_another_thread_closes_the_shutter_while_a_device_is_stuck(role, method, lit):
    stuck, wake, log, asked = threading.Event(), threading.Event(), Log(), []
    with dry_run(make_rig()) as (instrument, stage), ThreadPoolExecutor(2) as pool:
        devices = instrument._devices._devices
        step, set_open = getattr(devices[role], method), devices["shutter"].set_open

        def hang(*arguments):
            if stage.safety().shutter_open == lit:
                stuck.set()
                wake.wait()
            return step(*arguments)

        setattr(devices[role], method, hang)
        acquiring = pool.submit(instrument.acquire, at(exposure_s=10), log)
        try:
            assert stuck.wait(60)
            devices["shutter"].set_open = lambda wanted: asked.append(wanted) or set_open(wanted)
            pool.submit(instrument.make_safe).result(60)
            assert asked and not stage.safety().shutter_open and not acquiring.done()
        finally:
            wake.set()
        assert isinstance(acquiring.exception(), KeyboardInterrupt)
        assert not any(asked) and not log.whole
        assert instrument.acquire(at(), log).suspect is None


def test_a_count_rate_that_is_not_a_number_ends_the_exposure():
    with dry_run(make_rig()) as (instrument, stage):
        instrument._devices._devices["histogrammer"].rate_hz = lambda: float("nan")
        assert instrument.acquire(at(exposure_s=10), Log()).details["finding"] == "count_rate"
        assert not stage.safety().shutter_open


def test_a_histogram_is_handed_over_though_the_shutter_then_fails():
    class Jamming(Log):
        def keep(self, partial):
            if partial.details["live_s"] == 2:
                instrument._devices._devices["shutter"].set_open = jam

    def jam(wanted):
        raise DeviceError("jammed")

    instrument, log = make_rig().twin(0), Jamming()
    with pytest.raises(InstrumentError, match="jammed"):
        instrument.acquire(at(exposure_s=2), log)
    (whole,) = log.whole
    assert whole.suspect is None and whole.details["live_s"] == 2


def test_a_histogram_is_handed_over_though_the_recheck_after_it_fails():
    instrument, log = make_rig(guards={"recheck_s": 1}).twin(0), Log()
    instrument.acquire(at(), log)
    emission = instrument._devices._devices["emission"]
    move_to = emission.move_to

    def stay_away(wavelength_nm):
        if wavelength_nm == at()["emission_nm"]:
            raise InstrumentError("jammed")
        move_to(wavelength_nm)

    emission.move_to = stay_away
    with pytest.raises(InstrumentError, match="jammed"):
        instrument.acquire(at(emission_nm=530), log)
    assert [(m.setting["emission_nm"], m.suspect) for m in log.whole] == [(475, None), (530, None)]


class Shutter:
    """Obeys every command. While `mute` is above 0, that many calls get no answer."""

    def __init__(self):
        self.identity, self.is_open, self.mute = "unit A", False, 0

    def connect(self):
        self._answer()
        return self.identity

    def set_open(self, wanted):
        self.is_open = wanted
        self._answer()

    def _answer(self):
        if self.mute:
            self.mute -= 1
            raise DeviceError("no reply")


def light_path(shutter, waits):
    clock = SimpleNamespace(sleep=lambda seconds: waits.append(shutter.is_open))
    light = LightPath({"shutter": shutter}, clock, Guards(attempts=4), 2e7, 6)
    light.confirm_closed()
    return light


def test_a_shutter_that_stops_answering_as_it_opens_is_closed_before_each_wait():
    light = light_path(shutter := Shutter(), waits := [])
    shutter.mute = 1000
    with pytest.raises(InstrumentError, match="no reply"):
        light.set_open(True)
    assert waits and not any(waits) and not shutter.is_open


def test_a_stranger_in_the_shutters_place_is_not_commanded():
    light = light_path(shutter := Shutter(), [])
    shutter.mute = 1
    with pytest.raises(DeviceError):
        light.devices.once("shutter", lambda device: device.set_open(True))
    shutter.identity = "unit B"
    with pytest.raises(InstrumentError, match="now 'unit B'"):
        light.make_safe()
    assert shutter.is_open
