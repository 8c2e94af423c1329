"""Links against mock peers: how ports are found and set up, and what errors quote."""

import socket
import threading
from contextlib import contextmanager, suppress
from types import SimpleNamespace

import pytest
import pyvisa
import serial
from labloop_drivers.catalogue import DRIVERS
from labloop_drivers.devices.cornerstone import Cornerstone
from labloop_drivers.links import LinkOptions, ReplyTimeout, VisaLink, ZmqLink
from labloop_drivers.links.ports import find_usb_port
from labloop_drivers.wire import WireDevice
from pyvisa.constants import StatusCode

from labloop.core.errors import InstrumentError
from labloop.instruments.clock import SystemClock
from labloop.instruments.devices import DeviceError

SERIAL, SOCKET = "ASRLsocket://127.0.0.1:{}::INSTR", "TCPIP::127.0.0.1::{}::SOCKET"
REQUIRED = {"open": "O", "close": "C", "state": "S?", "places": (0, 32)}
REQUIRED |= {"open_at": 31, "closed_at": 0}
OVER_VISA = {
    model: driver
    for drivers in DRIVERS.values()
    for model, driver in drivers.items()
    if issubclass(driver, WireDevice) and model != "time_controller"
}


@contextmanager
def peer(reply):
    """Yield the port of a device that sends `reply` whatever it is asked."""

    def serve():
        with suppress(OSError), listener.accept()[0] as connection:
            while connection.recv(4096):
                connection.sendall(reply)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield listener.getsockname()[1]


def connection_error(driver, address, reply, timeout_s):
    with peer(reply) as port, pytest.raises(DeviceError) as raised:
        stated = {k: v for k, v in REQUIRED.items() if k in driver.Options.model_fields}
        options = driver.Options(
            address=address.format(port), visa_library="@py", timeout_s=timeout_s, **stated
        )
        device = driver(options, None, SystemClock())
        try:
            device.connect()
        finally:
            device.close()
    return str(raised.value)


def quoted_error(driver, address, reply):
    """Wait briefly, as each case ends in a timeout, and longer only if the peer was held up."""
    for timeout_s in (0.05, 5.0):
        if "no reply" not in (error := connection_error(driver, address, reply, timeout_s)):
            break
    return error


@pytest.mark.parametrize("model", OVER_VISA)
@pytest.mark.parametrize(
    "reply",
    [b"ACME pump 7\r\n>]", b"ACME pump 7\r", b"\xf8\x80ACME pump 7\x00", b"ACME pump 7\r\n>]" * 30],
    ids=["stranger", "wrong_terminator", "noise", "chatter"],
)
def test_an_unexpected_reply_is_quoted(model, reply):
    error = quoted_error(OVER_VISA[model], SOCKET, reply)
    assert "ACME pump 7" in error and "no reply" not in error and error.isprintable()


def test_a_serial_line_quotes_noise_and_names_the_missing_terminator():
    error = quoted_error(Cornerstone, SERIAL, b"\xf8\x0000\r")
    assert r"'\xf8\x0000\r', which stops before '\n'" in error


def test_only_silence_is_called_no_reply():
    assert "no reply from TCPIP" in connection_error(Cornerstone, SOCKET, b"", 0.05)


def test_a_peer_that_does_not_speak_zeromq_is_not_called_silent():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"tcp://127.0.0.1:{listener.getsockname()[1]}"
        link = ZmqLink(LinkOptions(address=address, timeout_s=0.05))
        link.reset()
        with pytest.raises(DeviceError, match="no ZeroMQ server answers there"):
            link.write("*IDN?")
        link.close()


@pytest.mark.parametrize(("address", "survives"), [(SERIAL, True), (SOCKET, False)])
def test_only_a_serial_line_stays_open_over_a_reset(address, survives):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = address.format(listener.getsockname()[1])
        link = VisaLink(LinkOptions(address=address, visa_library="@py", timeout_s=10), 9600)
        link.reset()
        with listener.accept()[0] as first:
            link.reset()
            with first if survives else listener.accept()[0] as current:
                current.sendall(b"late\nleft over")
                assert link.read_until("\n") == "late"
                assert link.drain() == "left over"
        link.close()


@pytest.fixture
def port(monkeypatch):
    """A serial port that echoes, opened by PyVISA-py's own session; `changes` are its set-ups."""
    line = serial.serial_for_url("loop://")
    line.changes = []
    monkeypatch.setattr(line, "_reconfigure_port", lambda: line.changes.append(line.timeout))
    monkeypatch.setattr(serial, "serial_for_url", lambda name, **settings: line)
    return line


def test_a_serial_port_is_never_reconfigured_once_it_is_open(port):
    options = LinkOptions(address="ASRL4::INSTR", visa_library="@py", move_timeout_s=0.01)
    link = VisaLink(options, 9600)
    link.reset()
    assert port.changes
    port.changes.clear()
    link.write("quick\nslow>a\nb")
    assert link.read_until("\n") == "quick" and link.read_until(">", slow=True) == "slow"
    assert link.read_exactly(3) == b"a\nb"
    link.write("stale")
    link.reset()
    assert port.changes == [] and not port.in_waiting
    link.close()


def test_a_slow_reply_may_outlast_the_ports_own_timeout(port):
    link = VisaLink(LinkOptions(address="ASRL4::INSTR", visa_library="@py", timeout_s=0.02), 9600)
    link.reset()
    link.write("half")
    threading.Timer(0.2, link.write, [" done\n"]).start()
    assert link.read_until("\n", slow=True) == "half done"
    with pytest.raises(ReplyTimeout):
        link.read_until("\n")
    link.close()


@pytest.mark.parametrize("flow_control", ["none", "rts_cts", "dtr_dsr", "xon_xoff"])
def test_the_frame_and_flow_control_reach_the_port(port, flow_control):
    frame = {"baud_rate": 1200, "data_bits": 7, "parity": "odd", "stop_bits": 2}
    options = LinkOptions(
        address="ASRL4::INSTR", visa_library="@py", flow_control=flow_control, **frame
    )
    link = VisaLink(options, 9600)
    link.reset()
    assert (port.baudrate, port.bytesize, port.parity, port.stopbits) == (1200, 7, "O", 2)
    flows = {"rts_cts": port.rtscts, "dtr_dsr": port.dsrdtr, "xon_xoff": port.xonxoff}
    assert {name for name, on in flows.items() if on} == {flow_control} - {"none"}
    link.close()


@pytest.fixture
def adapters(monkeypatch):
    ports = [
        SimpleNamespace(device="COM1", serial_number=None, vid=None),
        SimpleNamespace(device="COM7", serial_number="FT4X9KA", vid=0x0403),
        SimpleNamespace(device="COM8", serial_number="77A", vid=0x10C4),
        SimpleNamespace(device="COM11", serial_number="0001", vid=0x10C4),
        SimpleNamespace(device="COM12", serial_number="0001", vid=0x10C4),
    ]
    monkeypatch.setattr("serial.tools.list_ports.comports", lambda: ports)


@pytest.mark.parametrize("number", ["FT4X9K", "FT4X9KA", "ft4x9k"])
def test_an_ftdi_adapter_is_found_as_windows_spells_it(adapters, number):
    assert find_usb_port(number) == "ASRL7::INSTR"


@pytest.mark.parametrize(("number", "how_many"), [("77", "no"), ("0001", "more than one")])
def test_a_missing_or_shared_serial_number_lists_the_ports(adapters, number, how_many):
    with pytest.raises(DeviceError, match=rf"^{how_many} USB.*COM1 \(no serial.*COM7 \(FT4X9KA\)"):
        find_usb_port(number)


def test_a_cornerstone_on_gpib_is_read_although_nothing_ends_its_replies(monkeypatch):
    info = "Oriel Instruments, Cornerstone 260, SN281,V03.10"

    class Bus(pyvisa.resources.GPIBInstrument):
        timeout = read_termination = None

        def __init__(self):
            self.waiting, self._session = b"", None

        def write_raw(self, message):
            answer = {b"INFO?\r\n": f"{info}\r\n", b"STB?\r\n": "0\r\n"}.get(message, "")
            self.waiting = f"{answer}0\r\n".encode()

        def read_bytes(self, count, break_on_termchar=False):
            reply, self.waiting = self.waiting[:count], self.waiting[count:]
            if len(reply) < count:
                raise pyvisa.VisaIOError(StatusCode.error_timeout)
            return reply

    manager = SimpleNamespace(open_resource=lambda address, open_timeout: Bus())
    monkeypatch.setattr(pyvisa, "ResourceManager", lambda library: manager)
    device = Cornerstone(Cornerstone.Options(address="GPIB0::4::INSTR"), None, SystemClock())
    assert device.connect() == info


@pytest.mark.parametrize(
    ("address", "complaint", "advice"),
    [
        ("USB0::1::2::3::INSTR", "Please install PyUSB", r"labloop\[usb\]"),
        ("GPIB0::4::INSTR", "Please install linux-gpib", r"labloop\[gpib\]"),
        ("USB0::1::2::3::INSTR", "No device found.", "cannot reach .*No device found"),
    ],
)
def test_a_bus_without_its_library_says_what_to_install(monkeypatch, address, complaint, advice):
    def refuse(address, open_timeout):
        raise ValueError(complaint)

    manager = SimpleNamespace(open_resource=refuse)
    monkeypatch.setattr(pyvisa, "ResourceManager", lambda library: manager)
    with pytest.raises(DeviceError, match=advice):
        VisaLink(LinkOptions(address=address), 9600).reset()


def test_the_first_cornerstones_usb_version_is_refused_with_the_reason():
    options = Cornerstone.Options(address="USB0::1::2::3::INSTR")
    with pytest.raises(InstrumentError, match="Newport's DLL"):
        Cornerstone(options, None, None, link=object()).connect()
