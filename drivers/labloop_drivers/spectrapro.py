"""Acton (Princeton Instruments) SpectraPro monochromators."""

import re

from labloop_drivers.cornerstone import MonochromatorOptions
from labloop_drivers.wire import WireDevice, confirm, own_answer, unexpected


class SpectraPro(WireDevice):
    Options = MonochromatorOptions
    # The manuals use upper case, but some SP-2150i units take only lower.
    _lower_case = False

    def connect(self) -> str:
        self.link.reset()
        self._write("MODEL")
        refusals = 0

        def reply() -> str:
            nonlocal refusals
            line = self.link.read_until("\n").strip()
            if line.endswith("?") and (refusals := refusals + 1) < 3:
                self._lower_case = not self._lower_case
                self._write("MODEL")
            return line

        model = own_answer(reply, r"(?<![!-~])[A-Z]{2,3}[- ]?\d[-A-Za-z0-9]*(?= +ok$)")
        serial = self._ask("SERIAL")
        if not (serial.isascii() and serial.isalnum()):
            raise unexpected("SERIAL", serial)
        return f"{model} {serial}"

    def move_to(self, wavelength_nm: float) -> None:
        self._ask(f"{wavelength_nm:.3f} GOTO", slow=True)
        # A wavelength out of range is clamped and still answered "ok".
        reply = self._ask("?NM")
        found = re.search(r"(-?\d+\.\d+) *(nm)?$", reply, re.ASCII)
        if not found:
            raise unexpected("?NM", reply)
        confirm("the wavelength", float(found[1]), wavelength_nm, self.options.tolerance_nm)

    def block(self) -> bool:
        return False

    def _write(self, command: str) -> str:
        sent = command.lower() if self._lower_case else command
        self.link.write(sent + "\r")
        return sent

    def _ask(self, command: str, slow: bool = False) -> str:
        sent = self._write(command)
        reply = self.link.read_until("\n", slow).strip()
        if not reply.endswith("ok"):
            raise unexpected(sent, reply)
        # Drops the echo, where there is one, and any junk before it.
        return reply.removesuffix("ok").rpartition(sent)[2].strip()
