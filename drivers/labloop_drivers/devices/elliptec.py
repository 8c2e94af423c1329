"""Thorlabs Elliptec sliders and rotators: shutter, filter holder, changer or polariser."""

from typing import Annotated, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from labloop.core.errors import InstrumentError
from labloop.instruments.devices import DeviceError
from labloop_drivers.links import LinkOptions
from labloop_drivers.wire import WireDevice, confirm, own_answer

_FULL_TURN_DEG = 360
_LONGEST_MOVE_S = 30.0
_BUSY = 9
_FAULTS = {
    1: "a communication timeout",
    2: "a mechanical timeout",
    3: "an unknown command",
    4: "an invalid value",
    10: "a sensor fault",
    11: "a motor fault",
    12: "a position out of range",
    13: "too much current",
}


class _Options(LinkOptions):
    """Positions and `tolerance` are in mm for a slider, and in degrees for a rotator."""

    bus_address: Annotated[int, Field(ge=0, le=15)] = 0
    tolerance: PositiveFloat = 0.5


class ShutterOptions(_Options):
    open_at: NonNegativeFloat
    closed_at: NonNegativeFloat
    # Short, because the light may stay on for this long if a reply is lost.
    move_timeout_s: PositiveFloat = 3.0

    @model_validator(mode="after")
    def _two_places(self) -> Self:
        if abs(self.open_at - self.closed_at) <= 2 * self.tolerance:
            raise ValueError("open_at and closed_at must be different positions")
        return self


class AttenuatorOptions(_Options):
    places: Annotated[tuple[NonNegativeFloat, ...], Field(min_length=1)]


class ChangerOptions(AttenuatorOptions):
    positions: dict[str, PositiveInt] = {}


class PolariserOptions(_Options):
    """`vertical_at` is the rotator's own angle at which the polariser is vertical."""

    vertical_at: float = 0.0


class _Elliptec(WireDevice):
    _travel: int | None = None

    def connect(self) -> str:
        self.link.reset()
        info = self._ask("in", "IN[0-9A-F]{2}[ -~]{16}[0-9A-F]{12}")
        self._travel, pulses = int(info[18:22], 16), int(info[22:], 16)
        # A rotator gives its pulses for a whole turn. A slider gives 0 or 1, and counts in mm.
        self._pulses_per_unit = pulses / self._travel if self._rotates else max(pulses, 1)
        self._status()  # An old fault stays until it is read.
        return f"Thorlabs ELL{int(info[:2], 16)} {info[2:10]}"

    @property
    def _rotates(self) -> bool:
        return self._travel == _FULL_TURN_DEG

    def _ask(self, request: str, pattern: str, slow: bool = False) -> str:
        """Return the reply's data. Other messages, such as a button's, may come unasked."""
        unit = f"{self.options.bus_address:X}"
        self.link.write(unit + request)
        reply = own_answer(lambda: self.link.read_until("\n", slow).strip(), f"^{unit}({pattern})$")
        return reply[3:]  # Without the bus address and the two letters of the reply's type.

    def _status(self) -> int:
        return int(self._ask("gs", "GS[0-9A-F]{2}", slow=True), 16)

    def _go_to(self, place: float) -> None:
        if self._travel is None:
            raise DeviceError("it has not yet reported its range and units")
        if place > self._travel:
            raise InstrumentError(
                f"{self.options.resource}: this Elliptec cannot move to {place:g}, because its "
                f"range ends at {self._travel}; correct its positions in the study"
            )
        pulses = round(place * self._pulses_per_unit)
        reply = self._ask(f"ma{pulses:08X}", "PO[0-9A-F]{8}|GS[0-9A-F]{2}", slow=True)
        if len(reply) == 2:
            _is_still(int(reply, 16))
        self.poll(lambda: _is_still(self._status()), _LONGEST_MOVE_S, f"it did not reach {place:g}")
        position = bytes.fromhex(self._ask("gp", "PO[0-9A-F]{8}"))
        found = int.from_bytes(position, signed=True) / self._pulses_per_unit
        if self._rotates:
            found -= _FULL_TURN_DEG * round((found - place) / _FULL_TURN_DEG)
        confirm("its position", found, place, self.options.tolerance)


def _is_still(status: int) -> bool:
    if status not in (0, _BUSY):
        raise DeviceError(f"it reports {_FAULTS.get(status, f'status {status}')}")
    return status == 0


class ElliptecShutter(_Elliptec):
    Options = ShutterOptions

    def set_open(self, wanted: bool) -> None:
        self._go_to(self.options.open_at if wanted else self.options.closed_at)


class ElliptecAttenuator(_Elliptec):
    Options = AttenuatorOptions

    def move_to(self, position: int) -> None:
        self._go_to(self.options.places[position - 1])


class ElliptecChanger(ElliptecAttenuator):
    Options = ChangerOptions


class ElliptecPolariser(_Elliptec):
    Options = PolariserOptions

    def connect(self) -> str:
        identity = super().connect()
        if not self._rotates:
            raise InstrumentError(
                f"polariser: {identity} is a slider; connect a rotator, such as the ELL14"
            )
        return identity

    def move_to(self, angle_deg: float) -> None:
        self._go_to((self.options.vertical_at + angle_deg) % _FULL_TURN_DEG)
