"""The whole spectrometer through real drivers and sockets, while things go wrong."""

import socket
from types import SimpleNamespace

import numpy as np
import pytest
from labloop_drivers.links import LinkOptions, VisaLink
from labloop_drivers.recovery import Devices
from labloop_simulators.stage import RemoteStage

from labloop.core.errors import InputError, InstrumentError
from labloop.instruments.devices import DeviceError
from tests.drivers.rigs import (
    ELLIPTECS,
    TEXT_SHUTTER,
    VARIABLES,
    Log,
    at,
    dry_run,
    make_context,
    make_rig,
)
from tests.drivers.sweep import INTERRUPT, RIGS, SPECTROMETER_FAULTS, spectrometer_run

REAL = {
    "shutter": {"address": "ASRL4::INSTR"},
    "attenuator": {"usb_serial": "TP01"},
    "excitation": {"address": "ASRL5::INSTR"},
    "emission": {"address": "ASRL6::INSTR"},
    "histogrammer": {"address": "ASRL7::INSTR"},
}


@pytest.mark.parametrize("name", RIGS)
def test_a_sample_of_failed_exchanges_changes_no_data_and_harms_nothing(name):
    n_exchanges = spectrometer_run(name).exchanges
    rng = np.random.default_rng(len(name))
    for kind in SPECTROMETER_FAULTS:
        # A write may hold several exchanges, so there are fewer to interrupt.
        exchange = int(rng.integers(1, n_exchanges // 2 if kind == INTERRUPT else n_exchanges))
        tally = spectrometer_run(name, exchange, kind, timeout_s=0.3)
        assert tally.fired and tally.harmless, (kind, exchange, tally)
        assert tally.stopped == (kind == INTERRUPT), (kind, exchange)


def test_a_long_exposure_survives_frequent_failures_with_its_whole_live_time():
    with dry_run(make_rig(None, {"link_errors": 0.02})) as (instrument, stage):
        log = Log()
        measurement = instrument.acquire(at(exposure_s=120), log)
        safety = stage.safety()
    assert safety.failed_exchanges > 5 and log.incidents and not safety.moves_with_shutter_open
    assert measurement.suspect is None and measurement.details["live_s"] == 120
    expected = make_rig().twin(0).acquire(at(exposure_s=120), Log()).values.sum()
    assert measurement.values.sum() == pytest.approx(expected, rel=2e-3)
    assert [kept.details["live_s"] for kept in log.kept] == list(range(5, 125, 5))


def test_a_restarted_simulator_gives_a_resumed_run_the_same_photons():
    rig = make_rig({"ordinary_faults": True})
    with dry_run(rig, 3) as (instrument, _):
        first, second = (instrument.acquire(at(), Log()) for _ in range(2))
    with dry_run(rig, 3) as (instrument, _):
        instrument.remember(first)
        resumed = instrument.acquire(at(), Log())
    assert (resumed.values == second.values).all() and (first.values != second.values).any()
    assert second.seconds == pytest.approx(rig.seconds(at(), at()))


@pytest.mark.parametrize("error", [KeyboardInterrupt, OSError])
def test_the_shutter_closes_when_the_observer_raises_mid_exposure(error):
    class Failing(Log):
        def progress(self, fraction, rate_hz):
            if fraction > 0.3:
                assert stage.safety().shutter_open
                raise error

    with dry_run(make_rig()) as (instrument, stage):
        with pytest.raises(error):
            instrument.acquire(at(exposure_s=30), Failing())
        assert not stage.safety().shutter_open


def test_more_interrupts_cannot_stop_the_shutter_from_closing():
    with dry_run(make_rig()) as (instrument, stage):
        shutter = instrument._devices._devices["shutter"]
        shutter.set_open(True)
        read, interrupts = shutter.link.read_until, [None, KeyboardInterrupt, KeyboardInterrupt]

        def impatient(*arguments):
            if interrupts and (interrupt := interrupts.pop()):
                raise interrupt
            return read(*arguments)

        shutter.link.read_until = impatient
        with pytest.raises(KeyboardInterrupt):
            instrument.make_safe()
        assert not interrupts and not stage.safety().shutter_open


def test_a_surge_trips_the_shutter_within_one_look():
    with dry_run(make_rig(faults={"source_surge": {"from_s": 20.23}})) as (instrument, stage):
        measurement = instrument.acquire(at(exposure_s=60), Log())
        assert "over the safety limit" in measurement.suspect and measurement.values.any()
        assert 0 < stage.safety().seconds_over_limit <= 0.5


@pytest.mark.parametrize("role", ["histogrammer", "emission", "attenuator"])
def test_a_device_that_stays_dead_stops_the_run_safely(role):
    rig = make_rig(None, {"dead_device": {"role": role, "from_s": 15}}, guards={"attempts": 5})
    with dry_run(rig) as (instrument, stage):
        with pytest.raises(InstrumentError, match=f"{role} failed 5 times") as stopped:
            for _ in range(2):
                instrument.acquire(at(exposure_s=20), Log())
        assert not isinstance(stopped.value, DeviceError) and not stage.safety().shutter_open


def test_a_device_that_comes_back_is_waited_for():
    rig = make_rig(None, {"dead_device": {"role": "histogrammer", "from_s": 10, "until_s": 40}})
    with dry_run(rig) as (instrument, _):
        measurement = instrument.acquire(at(exposure_s=20), Log())
    assert measurement.suspect is None and measurement.seconds > 50


def test_monochromators_block_the_light_when_the_shutter_dies_open():
    rig = make_rig(None, {"dead_device": {"role": "shutter", "from_s": 10}}, guards={"attempts": 4})
    with (
        dry_run(rig) as (instrument, _),
        pytest.raises(InstrumentError, match="own shutter is closed"),
    ):
        instrument.acquire(at(exposure_s=20), Log())


def test_opening_closes_the_shutter_though_another_device_is_dead():
    rig = make_rig(None, {"dead_device": {"role": "histogrammer"}})
    left_open = 0
    for seed in range(5):
        with rig.serve(seed) as addresses, RemoteStage(addresses) as stage:
            if stage.safety().shutter_open:
                left_open += 1
                with (
                    pytest.raises(InstrumentError, match="histogrammer"),
                    rig.open(addresses, seed),
                ):
                    pass
                assert not stage.safety().shutter_open
    assert left_open


def test_a_lost_coolant_supply_ends_the_run():
    rig = make_rig(
        None, {"coolant_loss": {"from_s": 50}}, make_context((*VARIABLES, "temperature_c"))
    )
    with dry_run(rig) as (instrument, _), pytest.raises(InstrumentError, match="coolant"):
        instrument.acquire(at(temperature_c=40), Log())


def test_without_a_changer_a_swap_costs_a_night_but_a_dry_run_makes_it_at_once():
    rig = make_rig(devices={})
    assert rig.seconds(at(), at(sample="blank")) > 8 * 3600 > rig.seconds(None, at())
    with dry_run(rig) as (instrument, _):
        blank, main = (instrument.acquire(at(sample=name), Log()) for name in ("blank", "main"))
    assert blank.values.sum() < 400 < 1e5 < main.values.sum() and main.seconds < 60


def test_another_device_on_the_same_port_is_not_accepted():
    identities = iter(["unit A", *["unit B"] * 5])
    device = SimpleNamespace(connect=lambda: next(identities))
    devices = Devices({"emission": device}, SimpleNamespace(sleep=lambda seconds: None), 3)

    def fail(device):
        raise DeviceError("timeout")

    with pytest.raises(InstrumentError, match="now 'unit B', not 'unit A'"):
        devices.call("emission", fail)


def test_an_endless_reply_is_cut_off():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"TCPIP::127.0.0.1::{listener.getsockname()[1]}::SOCKET"
        link = VisaLink(LinkOptions(address=address, visa_library="@py"), 9600)
        link.reset()
        with listener.accept()[0] as peer, pytest.raises(DeviceError, match="over 4096 bytes"):
            peer.sendall(b"1" * 50_000)
            link.read_until("\n")
        link.close()


def test_a_usb_adapter_is_found_again_under_a_new_name(monkeypatch):
    ports = []
    monkeypatch.setattr("serial.tools.list_ports.comports", lambda: ports)
    link = VisaLink(LinkOptions(usb_serial="TP01", visa_library="@py", timeout_s=10), 9600)
    with pytest.raises(DeviceError, match="no USB serial port has the serial number 'TP01'"):
        link.reset()
    for _ in range(2):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            name = f"socket://127.0.0.1:{listener.getsockname()[1]}"
            ports[:] = [SimpleNamespace(serial_number="TP01", device=name)]
            link.reset()
            with listener.accept()[0] as peer:
                peer.sendall(b"here\n")
                assert link.read_until("\n") == "here"
        with pytest.raises(DeviceError, match="cannot reach"):
            link.read_until("\n")


def test_a_real_rig_lists_what_it_must_own():
    rig = make_rig(False, devices=REAL)
    assert "USB serial TP01" in rig.resources and len(rig.resources) == 5 and rig.truth is None
    assert make_rig(devices=REAL).resources == ()


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ({}, "add shutter, attenuator, histogrammer, excitation, emission. For a dry run, add"),
        ({"devices": REAL | {"emission": {}}}, "emission: add its address"),
        ({"devices": REAL | {"emission": REAL["shutter"]}}, "also given for shutter"),
        ({"devices": REAL | {"emission": {"model": "spectropro"}}}, "did you mean 'spectrapro'"),
        ({"devices": REAL | {"emission": {"adress": "x"}}}, "did you mean 'address'"),
        (
            {"devices": REAL | {"shutter": TEXT_SHUTTER | {"close": "O"}}},
            "toggles the shutter is not safe",
        ),
        (
            {"devices": REAL | {"shutter": ELLIPTECS["shutter"] | {"open_at": 0}}},
            "different positions",
        ),
        (
            {"devices": REAL | {"attenuator": ELLIPTECS["changer"] | REAL["attenuator"]}},
            "attenuator.places: it lists 5 positions, but attenuator_od needs 6",
        ),
        ({"devices": REAL | {"turret": {}}}, "unknown role"),
        ({"devices": REAL | {"changer": {"address": "ASRL9::INSTR"}}}, "a position of its own"),
        ({"devices": REAL, "irf": {"centre_ns": 2}}, "either file, or centre_ns and sd_ns"),
        ({"devices": REAL, "irf": {"centre_ns": 60, "sd_ns": 0.1}}, "within the time axis"),
        ({"devices": REAL, "repetition_mhz": None}, "add the source's repetition rate"),
        ({"devices": REAL, "guards": {"max_rate_fraction": 0.2}}, "less than or equal to 0.05"),
    ],
)
def test_a_bad_section_is_explained(section, message):
    with pytest.raises(InputError, match=message):
        make_rig(False, **section)


def test_a_real_section_works_on_the_wall_clock_against_served_devices():
    context = make_context(VARIABLES[:3], {})
    models = {"histogrammer": {"model": "time_controller"}}
    with make_rig(context=context, devices=models).serve(1) as addresses:
        devices = {
            role: {"address": addresses[role], "visa_library": "@py", "timeout_s": 10.0}
            | models.get(role, {})
            for role in REAL
        }
        with make_rig(False, context=context, devices=devices).open({}, 0) as instrument:
            setting = {"excitation_nm": 433, "emission_nm": 475, "exposure_s": 0.2}
            measurement = instrument.acquire(setting, Log())
    assert measurement.suspect is None and measurement.seconds > 0.2
    assert measurement.values.sum() == pytest.approx(0.2 * 1.03e5, rel=0.1)


def test_every_unreachable_device_is_named_in_one_error(monkeypatch):
    monkeypatch.setattr("labloop.instruments.clock.SystemClock.sleep", lambda self, seconds: None)
    with socket.socket() as deaf:  # Bound, so that the port is ours, but not listening.
        deaf.bind(("127.0.0.1", 0))
        port = deaf.getsockname()[1]
        devices = {
            "shutter": {"address": f"ASRLsocket://127.0.0.1:{port}::INSTR"},
            "attenuator": {"address": f"TCPIP0::127.0.0.1::{port}::SOCKET"},
            "histogrammer": {"address": f"TCPIP1::127.0.0.1::{port}::SOCKET"},
        }
        devices = {role: table | {"visa_library": "@py"} for role, table in devices.items()}
        rig = make_rig(False, context=make_context(("exposure_s",), {}), devices=devices)
        with pytest.raises(InstrumentError) as stopped, rig.open({}, 0):
            pass
    lines = str(stopped.value).splitlines()
    assert [line.split()[0] for line in lines] == list(devices) and "by hand" in lines[0]
    assert all("cannot reach" in line and str(port) in line for line in lines)
