"""Each driver against conversations written out from the makers' manuals, with no simulator."""

import struct
from contextlib import contextmanager

import pytest
from labloop_drivers.devices.cornerstone import Cornerstone, CornerstoneB
from labloop_drivers.devices.elliptec import ElliptecAttenuator, ElliptecShutter
from labloop_drivers.devices.keysight import Keysight53230A
from labloop_drivers.devices.scpi import ScpiChanger, ScpiHistogrammer
from labloop_drivers.devices.spectrapro import SpectraPro
from labloop_drivers.devices.tc1 import TC1
from labloop_drivers.devices.text_shutter import TextShutter
from labloop_drivers.devices.thorlabs import FW102C, SC10
from labloop_drivers.devices.time_controller import TimeController

from labloop.core.errors import InstrumentError
from labloop.instruments.devices import DeviceError, TimeAxis
from tests.drivers.script import Script

AXIS = TimeAxis(4, 13.0, 52.0)
OK = '+0,"No error"\n'


@contextmanager
def talking(driver, exchanges, **options):
    script = Script(exchanges)
    yield driver(driver.Options(**options), AXIS, script, script)
    assert script.exchanges == []


def console(*pairs):
    return [(f"{sent}\r", f"{sent}\r{value}{value and chr(13)}> ") for sent, value in pairs]


def frames(*pairs):
    return [(sent, reply + "\n") for sent, reply in pairs]


@pytest.mark.parametrize("echo", [True, False])
@pytest.mark.parametrize(
    "info",
    [
        "Oriel,Model 74100 Cornerstone 260,SN1,V04",
        "Oriel Instruments, Cornerstone 260, SN281,V03.10",
    ],
)
def test_cornerstone_connects_and_moves_with_three_decimals(echo, info):
    exchanges = [
        ("HANDSHAKE 1\r\n", "00\r\n"),
        ("INFO?\r\n", f"{info}\r\n00\r\n"),
        ("STB?\r\n", "20\r\n00\r\n"),
        ("UNITS NM\r\n", "00\r\n"),
        ("GOWAVE 532.123\r\n", "00\r\n"),
        ("WAVE?\r\n", "532.110\r\n00\r\n"),
        ("SHUTTER?\r\n", "O\r\n00\r\n"),
    ]
    (hello, reply), *rest = [(sent, sent * echo + reply) for sent, reply in exchanges]
    late_reply = "450.000\r\n00\r\n"
    with talking(Cornerstone, [(hello, late_reply + reply), *rest]) as device:
        assert device.connect() == info
        device.move_to(532.12345)


@pytest.mark.parametrize("status", ["20", "32"])
def test_cornerstone_explains_a_refused_wavelength(status):
    exchanges = [("GOWAVE 9000.000\r\n", f"{status}\r\n"), ("ERROR?\r\n", "3\r\n00\r\n")]
    with talking(Cornerstone, exchanges) as device, pytest.raises(InstrumentError, match="allowed"):
        device.move_to(9000)


@pytest.mark.parametrize("echo", [True, False])
def test_cornerstone_b_sends_one_statement_at_a_time_and_waits_for_the_motor(echo):
    steps = [("HANDSHAKE 0", ""), ("*IDN?", "Newport Corp,CS260B,1,1.0"), ("STB?", "0")]
    steps += [("UNITS NM", ""), ("STB?", "0"), ("GOWAVE 500.000", ""), ("STB?", "0")]
    steps += [("IDLE?", "0"), ("IDLE?", "1"), ("WAVE?", "500.001"), ("SHUTTER?", "C")]
    steps += [("SHUTTER O", ""), ("STB?", "0"), ("SHUTTER?", "O")]
    exchanges = [
        (f"{sent}\r\n", f"{sent}\r\n" * echo + (reply and f"{reply}\r\n")) for sent, reply in steps
    ]
    with talking(CornerstoneB, exchanges) as device:
        device.connect()
        device.move_to(500)


def test_spectrapro_notices_a_clamped_wavelength():
    exchanges = [("1500.000 GOTO\r", "1500.000 GOTO ok\r\n"), ("?NM\r", "?NM 1400.00 nm  ok\r\n")]
    with talking(SpectraPro, exchanges) as device, pytest.raises(DeviceError, match="as 1400"):
        device.move_to(1500)


def test_spectrapro_falls_back_on_lower_case():
    exchanges = [
        ("?NM\r", " ?\r\n"),
        ("?nm\r", " 0.000  ok\r\n"),
        ("?grating\r", " 1  ok\r\n"),
        ("model\r", " SP-2-150i  ok\r\n"),
        ("serial\r", " 21500123  ok\r\n"),
        ("450.000 goto\r", " ok\r\n"),
        ("?nm\r", " 450.000  ok\r\n"),
    ]
    with talking(SpectraPro, exchanges) as device:
        assert device.connect() == "SP-2-150i 21500123"
        device.move_to(450)


@pytest.mark.parametrize(
    ("model", "serial", "identity"),
    [
        ([" Acton 2300i  ok"], [" s/n 23-A  ok"], "Acton 2300i s/n 23-A"),
        ([" ?"] * 3, [" ?"] * 3, "SpectraPro"),
        ([" ?", " 300i  ok"], [" ok"], "300i"),
    ],
)
def test_spectrapro_needs_no_model_or_serial_of_any_form(model, serial, identity):
    late_reply = " 450.00 nm  ok\r\n"
    exchanges = [("?NM\r", 2 * late_reply), ("?GRATING\r", " 2  ok\r\n")]
    exchanges += [("MODEL\r", f"{reply}\r\n") for reply in model]
    exchanges += [("SERIAL\r", f"{reply}\r\n") for reply in serial]
    with talking(SpectraPro, exchanges) as device:
        assert device.connect() == identity


def test_sc10_left_open_is_closed_once_even_if_it_has_stopped_answering():
    opening = console(("interlock?", "0"), ("ens?", "0"), ("ens", ""), ("closed?", "0"))
    exchanges = [*opening, ("ens?\r", ""), ("\rens\r", ""), ("closed?\r", "")]
    with talking(SC10, exchanges) as device:
        device.set_open(True)
        for _ in range(2):
            with pytest.raises(DeviceError):
                device.set_open(False)


def test_sc10_reads_before_it_toggles_and_waits_for_the_sensor():
    steps = ("interlock?", "0"), ("ens?", "0"), ("ens", ""), ("closed?", "1"), ("closed?", "0")
    with talking(SC10, console(*steps)) as device:
        device.set_open(True)


def test_sc10_does_not_repeat_a_toggle_whose_reply_was_lost():
    hello = "\rCommand error CMD_NOT_DEFINED\r> id?\rTHORLABS SC10 VERSION 1.07\r> "
    exchanges = [
        *console(("ens?", "1")),
        ("ens\r", ""),
        ("\rid?\r", "ens\r> " + hello),
        *console(("mode?", "1"), ("ens?", "0"), ("closed?", "1")),
    ]
    with talking(SC10, exchanges) as device:
        with pytest.raises(DeviceError):
            device.set_open(False)
        assert device.connect() == "THORLABS SC10 VERSION 1.07"
        device.set_open(False)


def test_sc10_uses_its_sensor_when_the_enable_query_goes_unanswered():
    exchanges = [("ens?\r", ""), *console(("closed?", "0"), ("ens", ""), ("closed?", "1"))]
    with talking(SC10, exchanges) as device:
        with pytest.raises(DeviceError):
            device.set_open(False)
        device.set_open(False)


def test_sc10_stays_shut_when_its_interlock_is_tripped():
    with (
        talking(SC10, console(("interlock?", "1"))) as device,
        pytest.raises(InstrumentError, match="interlock"),
    ):
        device.set_open(True)


def test_fw102c_darkens_its_sensors_and_reads_the_slot_back():
    name = "THORLABS FW102C/FW212C Filter Wheel version 1.07"
    steps = ("sensors=0", ""), ("sensors?", "0"), ("pcount?", "6"), ("pos=4", ""), ("pos?", "3")
    exchanges = [("\r*idn?\r", f"\0\0\r> *idn?\r{name}\r> "), *console(*steps)]
    with talking(FW102C, exchanges) as device:
        assert device.connect() == name
        with pytest.raises(DeviceError, match="reads back as 3"):
            device.move_to(4)
        with pytest.raises(InstrumentError, match="6 slots"):
            device.move_to(7)


def test_tc1_restores_its_target_after_a_power_cut_and_distrusts_a_stale_stable():
    exchanges = [
        ("[F1 IS ?]", "[F1 IS R][F1 CT 22.00][F1 IS 0--C]"),
        ("[F1 TT ?]", "[F1 TT 20.00]"),
        ("[F1 TT S 37.00][F1 TC +][F1 TT ?]", "[F1 TT 37.00]"),
    ]
    for holder_c in ("22.10", "36.98"):
        exchanges += [
            ("[F1 IS ?]", "[F1 IS 0-+S]"),
            ("[F1 TT ?]", "[F1 TT 37.00]"),
            ("[F1 CT ?]", f"[F1 CT {holder_c}]"),
        ]
    with talking(TC1, exchanges, soak_s=0) as device:
        assert [device.settled_at(37) for _ in range(3)] == [False, False, True]


def test_tc1_latches_a_fault_that_is_announced_once():
    exchanges = [("[F1 IS ?]", "[F1 ER 08][F1 IS 0--C]"), ("[F1 IS ?]", "[F1 IS 0--C]")]
    with talking(TC1, exchanges) as device:
        for _ in range(2):
            with pytest.raises(InstrumentError, match="coolant"):
                device.settled_at(25)


SCPI_START = [
    ("*CLS\n*IDN?\n", "+1.0E+03\nAcme,H1,7,1.0\n"),
    ("ABOR\nSYST:ERR?\n", OK),
    ("HIST:BINS 4\nHIST:BINS?\n", "+4\n"),
    ("HIST:BWID 13000\nHIST:BWID?\n", "1.3E4\n"),
    ("ABOR\nHIST:TIME 2.5\nHIST:TIME?\n", "2.5\n"),
    ("HIST:CLE\nGO\nSYST:ERR?\n", OK),
]


@pytest.mark.parametrize("header", [b"#216", b"#0"])
def test_scpi_histogrammer_reads_blocks_that_hold_line_feeds(header):
    block = ("HIST:DATA?\n", header + struct.pack(">4I", 10, 0, 2570, 1) + b"\n")
    exchanges = [*SCPI_START, ("HIST:DONE?\n", "1\n"), block, block, ("RATE:SYNC?\n", "2E7\n")]
    with talking(ScpiHistogrammer, exchanges, commands={"start": "GO"}, byte_order="big") as device:
        assert device.connect() == "Acme,H1,7,1.0"
        device.start(2.5)
        assert device.finished()
        recording = device.read()
    assert (list(recording.counts), recording.live_s) == ([10, 0, 2570, 1], 2.5)


def test_scpi_histogrammer_refuses_a_block_of_the_wrong_size_before_reading_it():
    exchanges = [("HIST:DATA?\n", "#9999999999")]
    with talking(ScpiHistogrammer, exchanges) as device, pytest.raises(DeviceError, match="header"):
        device.read()


def test_changer_waits_until_it_has_arrived():
    exchanges = [("POS?\n", "1\n"), ("CELL 3\nPOS?\n", "0\n"), ("POS?\n", "0\n"), ("POS?\n", "3\n")]
    with talking(ScpiChanger, exchanges, move="CELL {position}") as device:
        device.move_to(3)


@pytest.mark.parametrize("dialect", ["recorder", "generator", "oldest"])
def test_time_controller_takes_one_record_in_each_dialect(dialect):
    has_recorder, oldest = dialect == "recorder", dialect == "oldest"
    stop, play, duration, port, gate = (
        ("REC:STOP", "REC:PLAY", "REC:DUR", "", "REC")
        if has_recorder
        else ("TSGE8:ENAB OFF", "TSGE8:ENAB ON", "TSGE8:ONES:PWID", ":INPO", "TSGE8")
    )

    def setters(*commands):
        return [(command, "") for command in commands]

    def answered(command, reply, known):
        return [(command, reply)] if known else [(command, "SCPI_ERR_INVALID_CMD")] * 2

    steps = [("*IDN?", "ID900"), *answered("REC:STAG?", "IDLE", has_recorder), (stop, "")]
    steps += answered("DEVI:RES?", "HIRES", not oldest) + setters("INPU1:MODE HIRES") * oldest
    steps += answered("DEVI:RES:BWID?", "13", not oldest)
    for name in ("STAR", "INPU1"):
        steps += [(f"{name}:ENAB ON", ""), (f"{name}:ENAB?", "ON")]
        steps += setters(f"{name}:COUP DC", f"{name}:SELE UNSHAPED", f"{name}:COUN:MODE ACCU")
    steps += setters("STAR:DELAY 0", f"DELA1{port}:LINK INPU1", "DELA1:VALU 0")
    steps += setters(f"TSCO5{port}:FIR:LINK DELA1", "TSCO5:OPIN ONLYFIR", "TSCO5:OPOU ONLYFIR")
    steps += setters("TSCO5:WIND:ENAB OFF", f"HIST1{port}:REF:LINK STAR")
    steps += setters(f"HIST1{port}:STOP:LINK TSCO5", f"HIST1{port}:ENAB:LINK {gate}")
    steps += setters("REC:TRIG:ARM:MODE MANUAL", "REC:ENAB ON", "REC:NUM 1") * has_recorder
    steps += [
        ("HIST1:MIN 0", ""),
        ("HIST1:MIN?", "0TB"),
        ("HIST1:BCOU 4", ""),
        ("HIST1:BCOU?", "4"),
    ]
    steps += [("HIST1:BWID 13000", ""), ("HIST1:BWID?", "13000TB"), (stop, "")]
    steps += setters(f"{duration} 5000000000000", "HIST1:FLUS")
    steps += answered("INPU1:HIRES:ERROR:CLEAR", "", not oldest)
    steps += setters("STAR:COUN:RESE", "INPU1:COUN:RESE")
    steps += [(play, ""), *[("REC:STAG?", "PLAYing")] * has_recorder, ("STAR:COUN?", "96153846")]
    steps += [("HIST1:DATA?", "[0,3,1,212]")] * 2 + [("INPU1:HIRES:ERROR?", "1")] * (not oldest)
    with talking(TimeController, frames(*steps)) as device:
        device.connect()
        device.start(5.0)
        assert not device.finished()
        recording = device.read()
    assert list(recording.counts) == [0, 3, 1, 212]
    assert recording.sync_hz == pytest.approx(1e9 / 52)
    assert recording.complaint is None if oldest else "recalibration" in recording.complaint


def keysight_start():
    def inputs(n):
        return f"INP{n}:LEV:AUTO OFF\nINP{n}:LEV 0.5\nINP{n}:SLOP POS\n"

    return [
        ("ABOR\nFORM:DATA ASC\nSYST:ERR?\n", OK),
        (f"CONF:TOT:TIM 0.01,(@2)\n{inputs(2)}SYST:ERR?\n", OK),
        ("INP2:LEV?\n", "+5E-1\n"),
        ("READ?\n", "+1.92307E5\n"),
        (f"CONF:TOT:TIM 0.1,(@1)\n{inputs(1)}SYST:ERR?\n", OK),
        ("INP1:LEV?\n", "+5E-1\n"),
        ("READ?\n", "+1E2\n"),
        (f"CONF:TINT (@1),(@2)\n{inputs(1)}{inputs(2)}SYST:ERR?\n", OK),
        ("INP1:LEV?\n", "+5E-1\n"),
        ("INP2:LEV?\n", "+5E-1\n"),
        ("SAMP:COUN 1000000\nSAMP:COUN?\n", "+1000000\n"),
        ("FORM:DATA REAL,64\nFORM:BORD NORM\nINIT\nSYST:ERR?\n", OK),
        ("DATA:POIN?\n", "+3\n"),
    ]


def test_keysight_mirrors_the_axis_and_drops_missed_readings():
    block = b"#224" + struct.pack(">3d", 50e-9, 9.91e37, 2e-9) + b"\n"
    with talking(Keysight53230A, [*keysight_start(), ("R? 3\n", block)]) as device:
        device.start(1.0)
        device.clock.sleep(1.0)
        assert device.finished()
        recording = device.read()
    assert list(recording.counts) == [1, 0, 0, 1]
    assert (recording.rate_hz, recording.live_s) == (1000, 0.002)


def test_keysight_never_repeats_its_destructive_read():
    with talking(Keysight53230A, [*keysight_start(), ("R? 3\n", "")]) as device:
        device.start(1.0)
        device.clock.sleep(1.0)
        assert device.finished()
        with pytest.raises(DeviceError):
            device.read()
        assert device.read() is None


ELL14 = [("2in", "2GS00\r\n2IN0E1140051720231701016800023000\r\n"), ("2gs", "2GS02\r\n")]


def test_an_elliptec_rotator_counts_in_pulses_and_skips_unasked_messages():
    exchanges = [
        *ELL14,
        ("2ma00008C00", "2BO00001000\r\n2GS09\r\n"),
        ("2gs", "2GS09\r\n"),
        ("2gs", "2PO00008BFE\r\n2GS00\r\n"),
        ("2gp", "2PO00008BFE\r\n"),
        ("2ma00000000", "2PO00022FFD\r\n"),
        ("2gs", "2GS00\r\n"),
        ("2gp", "2PO00022FFD\r\n"),
    ]
    with talking(ElliptecAttenuator, exchanges, places=[0, 90, 400], bus_address=2) as device:
        assert device.connect() == "Thorlabs ELL14 11400517"
        device.move_to(2)
        device.move_to(1)
        with pytest.raises(InstrumentError, match="to 400, because its range ends at 360"):
            device.move_to(3)


@pytest.mark.parametrize(
    ("replies", "message"),
    [(["0GS02"], "mechanical timeout"), (["0PO0000001F", "0GS00", "0PO0000001F"], "as 31, not 0")],
)
def test_an_elliptec_shutter_that_sticks_open_is_an_error(replies, message):
    requests = ["0in", "0gs", "0ma00000000", "0gs", "0gp"]
    replies = ["0IN061140051720231701001F00000000", "0GS00", *replies]
    exchanges = [(sent, f"{reply}\r\n") for sent, reply in zip(requests, replies, strict=False)]
    with talking(ElliptecShutter, exchanges, open_at=31, closed_at=0) as device:
        with pytest.raises(DeviceError, match="units"):  # It must not guess where to go.
            device.set_open(False)
        device.connect()
        with pytest.raises(DeviceError, match=message):
            device.set_open(False)


def test_a_text_shutter_believes_its_state_and_not_its_acknowledgement():
    words = {"open": "on", "close": "off", "state": "?", "when_open": "ON", "when_closed": "OFF"}
    exchanges = [("?\n", "Ready\r\nOFF\r\n"), ("on\n", "ON\r\n"), ("?\n", "ON\r\n")]
    exchanges += [("off\n", "OFF\r\n"), *[("?\n", "ON\r\n")] * 2]
    with talking(TextShutter, exchanges, move_timeout_s=0.01, **words) as device:
        device.connect()
        device.set_open(True)
        with pytest.raises(DeviceError, match="did not close"):
            device.set_open(False)
