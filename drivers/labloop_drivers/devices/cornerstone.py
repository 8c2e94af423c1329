"""Newport (Oriel) Cornerstone 130 and 260 monochromators, and their B models."""

from pydantic import PositiveFloat

from labloop.core.errors import InstrumentError
from labloop.instruments.devices import DeviceError
from labloop_drivers.links import Link, LinkOptions, VisaLink
from labloop_drivers.wire import WireDevice, confirm, flag, number, own_answer, unexpected

# Some units write the status byte in hexadecimal.
_FAILED = ("20", "32")
_ALREADY_THERE = 7
_LASTING_ERRORS = {
    3: "the wavelength is not allowed",
    6: "an accessory is missing",
    8: "it cannot find its home position",
}


class MonochromatorOptions(LinkOptions):
    tolerance_nm: PositiveFloat = 0.5


class Cornerstone(WireDevice):
    """Uses the handshake, whose status line is the only documented sign that a move has ended."""

    Options = MonochromatorOptions

    def make_link(self) -> Link:
        return VisaLink(self.options, self.BAUD_RATE, ends_gpib_reads=False)

    def connect(self) -> str:
        if (self.options.address or "").upper().startswith("USB"):
            raise InstrumentError(
                f"{self.options.address}: the older Cornerstone needs Newport's DLL for USB; "
                'use RS-232 or GPIB, or model = "cornerstone_b" for a B model'
            )
        self.link.reset()
        self._write("HANDSHAKE 1")
        own_answer(self._line, r"^(0|00|20|32)$")
        self._write("INFO?")
        identity = own_answer(self._line, r"(?i)^Oriel[ -~]*Cornerstone[ -~]*$")
        self._line()
        self._query("STB?")  # Clears any error from before the reconnect.
        self._command("UNITS NM")
        return identity

    def move_to(self, wavelength_nm: float) -> None:
        # More than three decimals can hang the controller.
        self._command(f"GOWAVE {wavelength_nm:.3f}")
        self._wait_until_idle()
        found_nm = number(self._query("WAVE?"), "WAVE?")
        confirm("the wavelength", found_nm, wavelength_nm, self.options.tolerance_nm)
        self._set_shutter("O")

    def block(self) -> bool:
        self._set_shutter("C")
        return True

    def _wait_until_idle(self) -> None:
        pass

    def _set_shutter(self, state: str) -> None:
        if self._query("SHUTTER?") != state:
            self._command(f"SHUTTER {state}")
            if (found := self._query("SHUTTER?")) != state:
                raise unexpected("SHUTTER?", found, f", not {state!r}: its shutter did not move")

    def _write(self, *statements: str) -> None:
        """Write each statement separately, since no manual shows two in one message."""
        self._echoes = statements
        for statement in statements:
            self.link.write(statement + "\r\n")

    def _line(self, slow: bool = False) -> str:
        """Return the next line that is not an echo, which only RS-232 gives."""
        for _ in range(len(self._echoes) + 1):
            line = self.link.read_until("\n", slow).strip()
            if line not in self._echoes:
                break
        return line

    def _command(self, statement: str) -> None:
        self._write(statement)
        self._check(statement, self._line(slow=True))

    def _query(self, statement: str) -> str:
        self._write(statement)
        answer = self._line()
        status = self._line()
        # These two are how an error is read, so their own status may still show it.
        if statement not in ("STB?", "ERROR?") or status not in _FAILED:
            self._check(statement, status)
        return answer

    def _check(self, statement: str, status: str) -> None:
        if status in ("0", "00"):
            return
        if status not in _FAILED:
            raise unexpected(statement, status)
        code = int(number(self._query("ERROR?"), "ERROR?"))
        if code in _LASTING_ERRORS:
            raise InstrumentError(
                f"the Cornerstone at {self.options.resource} refused {statement!r}: "
                f"{_LASTING_ERRORS[code]}"
            )
        if code != _ALREADY_THERE:
            raise DeviceError(f"{statement!r} gave error {code}")


class CornerstoneB(Cornerstone):
    """Here the handshake marks only receipt, so it is off, and status and motion are polled."""

    def connect(self) -> str:
        self.link.reset()
        self._write("HANDSHAKE 0", "*IDN?")
        identity = own_answer(self._line, r"(?i)^Newport[ -~]*,CS\d+B[ -~]*$")
        self._query("STB?")
        self._command("UNITS NM")
        return identity

    def _wait_until_idle(self) -> None:
        self.poll(lambda: flag(self._query("IDLE?"), "IDLE?"), 60.0, "the motor did not stop")

    def _command(self, statement: str) -> None:
        self._write(statement, "STB?")
        self._check(statement, self._line())

    def _query(self, statement: str) -> str:
        self._write(statement)
        return self._line()
