"""Acton (Princeton Instruments) SpectraPro monochromators."""

import re

from labloop_drivers.devices.cornerstone import MonochromatorOptions
from labloop_drivers.wire import WireDevice, confirm, own_answer, unexpected

_WAVELENGTH = r"(-?\d+\.\d+) *(nm)?"
# The device answers line noise as it does an unknown command, so one refusal proves nothing.
_REFUSALS = 3


class SpectraPro(WireDevice):
    Options = MonochromatorOptions
    # The manuals use upper case, but some SP-2150i units take only lower.
    _lower_case = False

    def connect(self) -> str:
        self.link.reset()
        self._write("?NM")
        refusals = 0

        def reply() -> str:
            nonlocal refusals
            line = self._line()
            if line.endswith("?") and (refusals := refusals + 1) < _REFUSALS:
                self._lower_case = not self._lower_case
                self._write("?NM")
            return line

        own_answer(reply, rf"{_WAVELENGTH} +ok$")
        # That may have been a late wavelength. A reply of another form shows where ours begin.
        self._write("?GRATING")
        own_answer(self._line, r"(^| )\d +ok$")
        return f"{self._label('MODEL') or 'SpectraPro'} {self._label('SERIAL')}".strip()

    def _label(self, query: str) -> str:
        """Return the reply, in whatever form it has, or "" if the device lacks the query."""
        for _ in range(_REFUSALS):
            sent, reply = self._write(query), self._line()
            if not (reply.isascii() and reply.isprintable()):
                raise unexpected(sent, reply)
            if not reply.endswith("?"):
                return _value(sent, reply)
        return ""

    def move_to(self, wavelength_nm: float) -> None:
        self._ask(f"{wavelength_nm:.3f} GOTO", slow=True)
        # A wavelength out of range is clamped and still answered "ok".
        reply = self._ask("?NM")
        found = re.search(rf"{_WAVELENGTH}$", reply, re.ASCII)
        if not found:
            raise unexpected("?NM", reply)
        confirm("the wavelength", float(found[1]), wavelength_nm, self.options.tolerance_nm)

    def block(self) -> bool:
        return False

    def _write(self, command: str) -> str:
        sent = command.lower() if self._lower_case else command
        self.link.write(sent + "\r")
        return sent

    def _line(self, slow: bool = False) -> str:
        return self.link.read_until("\n", slow).strip()

    def _ask(self, command: str, slow: bool = False) -> str:
        return _value(self._write(command), self._line(slow))


def _value(sent: str, reply: str) -> str:
    if not reply.endswith("ok"):
        raise unexpected(sent, reply)
    # Drops the echo, where there is one, and any junk before it.
    return reply.removesuffix("ok").rpartition(sent)[2].strip()
