"""A simulated Thorlabs Elliptec: a slider if the study's places fit one, or else a rotator."""

import re

from labloop_simulators.device import SimulatedDevice

# Model, travel and pulses.
_MODELS = ((6, 31, 0), (9, 96, 0), (14, 360, 143360))
_UNKNOWN, _BUSY, _OUT_OF_RANGE = 3, 9, 12
_BLADE_S = 0.1


class Elliptec(SimulatedDevice):
    def power_up(self) -> None:
        options = self.options
        if self.role == "shutter":
            self.places = options["closed_at"], options["open_at"]
        else:  # A polariser's places are the whole circle.
            self.places = options.get("places", (0, 360))
        fitting = [m for m in _MODELS if max(self.places) <= m[1]] or _MODELS[-1:]
        is_whole = all(place == round(place) for place in self.places)
        self.model, self.travel, self.pulses = self.either(fitting) if is_whole else _MODELS[-1]
        self.per_unit = self.pulses / self.travel or 1
        self.answers_when_there = self.either([True, False])
        self.unasked = self.either(["", f"{options['bus_address']:X}BO00000000\r\n"])
        self.fault = self.either([0, 2])
        self.still_at_s = 0.0
        self.position = round(self.places[0] * self.per_unit)
        if self.role == "shutter":
            self.move(self.either(self.places))

    def split(self, typed: bytes) -> list[bytes]:
        """No character ends a request: its letters say how long it is."""
        requests = []
        while found := re.match(rb"(?s).ma.{8}|.(?!ma)..", typed):
            requests.append(found[0])
            typed = typed[found.end() :]
        return [*requests, typed]

    def answer(self, request: str) -> str:
        if request[0] != f"{self.options['bus_address']:X}":
            return ""
        return f"{self.unasked}{request[0]}{self.carry_out(request[1:])}\r\n"

    def carry_out(self, request: str) -> str:
        bench = self.bench
        if request == "in":
            return f"IN{self.model:02X}1140051720231701{self.travel:04X}{self.pulses:08X}"
        if bench.now() < self.still_at_s:
            return f"GS{_BUSY:02X}"
        if request == "gs":
            fault, self.fault = self.fault, 0
            return f"GS{fault:02X}"
        if re.fullmatch("ma[0-9A-F]{8}", request):
            place = int(request[2:], 16) / self.per_unit
            if place > self.travel:
                return f"GS{_OUT_OF_RANGE:02X}"
            seconds = self.move(place)
            if not self.answers_when_there:
                self.still_at_s = bench.now() + seconds
                return f"GS{_BUSY:02X}"
            bench.sleep(seconds)
        elif request != "gp":
            return f"GS{_UNKNOWN:02X}"
        # A rotator stops a few pulses short, which at 0 is a negative number.
        return f"PO{(self.position - 3 * bool(self.pulses)) % 2**32:08X}"

    def move(self, place: float) -> float:
        self.position = round(place * self.per_unit)
        if self.role == "polariser":
            # Its steps are thousandths of a degree, which would only slow the optics down.
            return self.bench.move(self.role, round(place - self.options["vertical_at"], 2) % 360)
        slot = min(range(len(self.places)), key=lambda index: abs(self.places[index] - place))
        if self.role != "shutter":
            return self.bench.move(self.role, slot + 1)
        self.bench.set_shutter(slot == 1)
        return _BLADE_S
