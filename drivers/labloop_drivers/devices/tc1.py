"""The Quantum Northwest TC 1 cuvette temperature controller."""

import re

from pydantic import NonNegativeFloat, PositiveFloat

from labloop.core.errors import InstrumentError
from labloop.instruments.devices import DeviceError
from labloop_drivers.links import LinkOptions
from labloop_drivers.wire import WireDevice, confirm, number, own_answer

_FAULTS = {
    5: "the holder's sensor is out of range",
    6: "both sensors are out of range",
    7: "the heat exchanger's sensor is out of range",
    8: "there is too little coolant, so control has shut down",
}
_SYNTAX_ERROR = 9


class TC1Options(LinkOptions):
    """`soak_s` lets the liquid catch up with the metal holder, which is what is measured."""

    tolerance_c: PositiveFloat = 0.2
    soak_s: NonNegativeFloat = 60.0


class TC1(WireDevice):
    Options = TC1Options
    BAUD_RATE = 19200
    _fault: str | None = None
    _stable_since: float | None = None

    def connect(self) -> str:
        self.link.reset()
        self.link.write("[F1 CT -][F1 IS -][F1 ID ?]")
        holder = own_answer(self._message, r"^ID \d+$")
        return f"Quantum Northwest TC 1, {holder}, version {number(self._ask('VN'), 'VN'):g}"

    def settled_at(self, temperature_c: float) -> bool:
        status = self._ask("IS")
        if not re.fullmatch(r"\d[-+][-+][SC].?", status):
            raise DeviceError(f"it sent the invalid status {status[:80]!r}")
        if status[0] != "0":
            self._ask("ER")
        if self._fault:
            raise InstrumentError(f"thermostat: {self._fault}")
        # Read first: resending a target may restart a ramp. This also recovers from a power cut.
        target = f"{temperature_c:.2f}"
        if number(self._ask("TT"), "TT") != float(target) or status[2] != "+":
            found = self._ask("TT", before=f"[F1 TT S {target}][F1 TC +]")
            confirm("the target", number(found, "TT"), float(target))
            self._stable_since = None
            return False
        # The status may still say stable just after a new target.
        error_c = abs(number(self._ask("CT"), "CT") - temperature_c)
        if status[3] != "S" or error_c > self.options.tolerance_c:
            self._stable_since = None
            return False
        if self._stable_since is None:
            self._stable_since = self.clock.now()
        return self.clock.now() - self._stable_since >= self.options.soak_s

    def _message(self) -> str:
        text = self.link.read_until("]")
        # Other text is kept, for an error to quote. The added space stops it from matching a code.
        message = text.partition("[F1 ")[2] or f" {text}"
        # A fault is announced only once, whenever it happens.
        if error := re.match(r"ER (\d+)", message, re.ASCII):
            self._fault = _FAULTS.get(int(error[1]), self._fault)
        return message

    def _ask(self, code: str, before: str = "") -> str:
        """Messages may come unasked at any time, so the answer is found by its code."""
        self.link.write(f"{before}[F1 {code} ?]")

        def message() -> str:
            text = self._message()
            if code != "ER" and re.match(rf"ER 0?{_SYNTAX_ERROR}", text):
                raise DeviceError(f"it did not understand a command: {text[:80]!r}")
            return text

        return own_answer(message, rf"(?<=^{code} )(?!R$).+")
