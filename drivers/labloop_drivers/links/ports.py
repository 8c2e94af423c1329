"""Open connections: VISA's kinds of resource, and serial lines that are served over TCP."""

import re
import time
from contextlib import nullcontext
from typing import TYPE_CHECKING, Protocol, cast

from labloop.instruments.devices import DeviceError
from labloop.instruments.usb_serial import ports_with
from labloop_drivers.links.protocol import LinkOptions

if TYPE_CHECKING:
    from pyvisa.resources import MessageBasedResource, SerialInstrument

# The longest that one read of a stream blocks, since Ctrl+C cannot break into it on Windows.
# A serial port allows a write the same time, which is enough for 1400 bytes at 9600 baud.
LONGEST_WAIT_S = 1.5
_DRIVERS = {"usb": "the WinUSB driver for it on Windows", "gpib": "the GPIB adapter's driver"}


class Port(Protocol):
    """`framed` ports (GPIB, USB, VXI-11, HiSLIP) carry whole messages; the others are streams."""

    framed: bool
    serial: bool

    def write(self, data: bytes) -> None: ...

    def read(self, at_most: int, end: str | None, timeout_s: float) -> bytes:
        """Return the next bytes, none of them past `end`, or nothing if none came for a while.

        VISA drops what it has read when it times out, so streams give a line byte by byte.
        """

    def unread(self, wait_s: float) -> bytes:
        """Return some bytes that are waiting unread, or nothing if the port stays quiet."""

    def close(self) -> None: ...


def open_port(options: LinkOptions, baud_rate: int, ends_gpib_reads: bool) -> Port:
    address = options.address or find_usb_port(str(options.usb_serial))
    # PyVISA-py would put "COM" before a URL on Windows, and other VISA libraries know no URLs.
    if url := re.fullmatch(r"ASRL(\w+://.+?)(::INSTR)?", address, re.IGNORECASE):
        return _ServedLine(url[1], options, baud_rate)

    import pyvisa

    manager = pyvisa.ResourceManager(options.visa_library)
    wait_ms = int(1000 * max(options.timeout_s, 2.0))
    try:
        opened = manager.open_resource(address, open_timeout=wait_ms)
    except ValueError as error:
        bus = re.match("usb|gpib", address.lower())
        if not (bus and "install" in str(error)):
            raise
        raise DeviceError(
            f"{address} needs a library that is not installed: install a vendor's VISA, or run "
            f'pip install "labloop[{bus[0]}]" and install {_DRIVERS[bus[0]]}'
        ) from None
    resource = cast("MessageBasedResource", opened)
    try:
        if isinstance(resource, pyvisa.resources.SerialInstrument):
            return _SerialLine(resource, options, baud_rate)
        if isinstance(resource, pyvisa.resources.TCPIPSocket):
            return _Socket(resource)
        if isinstance(resource, pyvisa.resources.GPIBInstrument) and not ends_gpib_reads:
            return _UnframedGpib(resource)
        return _Messages(resource)
    except BaseException:
        resource.close()  # Windows lets nobody open a port that is still held.
        raise


def find_usb_port(serial_number: str) -> str:
    """Return the VISA address of the one USB serial port that has this serial number."""
    from serial.tools.list_ports import comports

    if len(found := ports_with(serial_number)) == 1:
        return f"ASRL{found[0].removeprefix('COM')}::INSTR"
    present = ", ".join(f"{p.device} ({p.serial_number or 'no serial number'})" for p in comports())
    raise DeviceError(
        f"{'more than one' if found else 'no'} USB serial port has the serial number "
        f"{serial_number!r}; the ports present are: {present or 'none'}"
    )


class _Messages:
    framed, serial = True, False

    def __init__(self, resource: "MessageBasedResource") -> None:
        self._resource = resource
        self._mode: tuple[str | None, float] | None = None

    def write(self, data: bytes) -> None:
        self._resource.write_raw(data)

    def read(self, at_most: int, end: str | None, timeout_s: float) -> bytes:
        if self._mode != (end, timeout_s):
            self._mode = None
            self._resource.read_termination = end
            self._resource.timeout = 1000 * timeout_s
            self._mode = end, timeout_s
        return self._take(at_most, whole_line=end is not None)

    def _take(self, n_bytes: int, whole_line: bool = False) -> bytes:
        from pyvisa import VisaIOError
        from pyvisa.constants import StatusCode

        try:
            return self._resource.read_bytes(n_bytes, break_on_termchar=whole_line)
        except VisaIOError as error:
            if error.error_code == StatusCode.error_timeout:
                return b""
            raise

    def unread(self, wait_s: float) -> bytes:
        # A new command discards an unread reply, and a read without a query is an error (-420).
        return b""

    def close(self) -> None:
        self._resource.close()


class _UnframedGpib(_Messages):
    framed = False

    def read(self, at_most: int, end: str | None, timeout_s: float) -> bytes:
        return super().read(1, None, timeout_s)


class _Socket(_Messages):
    framed = False

    def read(self, at_most: int, end: str | None, timeout_s: float) -> bytes:
        if end or at_most < 10:  # A line, or the header of a binary block.
            return super().read(1, None, min(timeout_s, LONGEST_WAIT_S))
        return super().read(at_most, None, timeout_s)

    def unread(self, wait_s: float) -> bytes:
        return self.read(1, None, wait_s)


class _SerialLine(_Messages):
    """Set up once. A new timeout would reconfigure the port, and FTDI adapters then lose bytes."""

    framed, serial = False, True

    def __init__(self, line: "SerialInstrument", options: LinkOptions, baud_rate: int) -> None:
        from pyvisa.constants import ControlFlow, Parity, StopBits

        super().__init__(line)
        self._line = line
        line.timeout = 1000 * min(options.timeout_s, LONGEST_WAIT_S)
        line.baud_rate, line.data_bits = baud_rate, options.data_bits
        line.parity = Parity[options.parity]
        line.stop_bits = StopBits.two if options.stop_bits == 2 else StopBits.one
        if options.flow_control != "none":
            line.flow_control = ControlFlow[options.flow_control]

    def read(self, at_most: int, end: str | None, timeout_s: float) -> bytes:
        return self._take(1 if end else min(max(self._line.bytes_in_buffer, 1), at_most))

    def unread(self, wait_s: float) -> bytes:
        if not self._line.bytes_in_buffer:
            time.sleep(wait_s)
        return self._take(self._line.bytes_in_buffer)


class _ServedLine:
    """A pyserial URL: `socket://` for a simulator or a serial device server, or `rfc2217://`."""

    framed, serial = False, True

    def __init__(self, url: str, options: LinkOptions, baud_rate: int) -> None:
        from serial import serial_for_url

        self._line = serial_for_url(
            url,
            baudrate=baud_rate,
            bytesize=options.data_bits,
            parity=options.parity[0].upper(),
            stopbits=options.stop_bits,
            rtscts=options.flow_control == "rts_cts",
            dsrdtr=options.flow_control == "dtr_dsr",
            xonxoff=options.flow_control == "xon_xoff",
            timeout=min(options.timeout_s, LONGEST_WAIT_S),
        )

    def write(self, data: bytes) -> None:
        self._line.write(data)

    def read(self, at_most: int, end: str | None, timeout_s: float) -> bytes:
        return self._line.read(1 if end else at_most)

    def unread(self, wait_s: float) -> bytes:
        if not self._line.in_waiting:
            time.sleep(wait_s)
        return self._line.read(self._line.in_waiting)

    def close(self) -> None:
        # pyserial drops its socket without closing it if the peer has reset the connection.
        with getattr(self._line, "_socket", None) or nullcontext():
            self._line.close()
