"""Uses an instrument object from PyMeasure, QCoDeS or pylablib as a device."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import reduce
from typing import Annotated, ClassVar, Generic, Self, TypeVar

from pydantic import (
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    StringConstraints,
    model_validator,
)

from labloop.core.errors import InputError, did_you_mean
from labloop.core.sections import Section
from labloop.instruments.clock import Clock
from labloop.instruments.devices import DeviceError, TimeAxis
from labloop_drivers.vendor import recoverable
from labloop_drivers.wire import number, poll

# A property, a QCoDeS parameter or a method, such as "x.position".
_Member = Annotated[str, StringConstraints(pattern=r"^[A-Za-z]\w*(\.[A-Za-z]\w*)*$")]
_Value = bool | int | float | str


class AdapterOptions(Section):
    """`connect` is "file.py:function", which opens the instrument and returns its object.

    `tolerance` is in the object's own units.
    """

    connect: str
    set: _Member
    get: _Member
    wait: _Member | None = None
    identify: _Member | None = None
    address: str | None = None
    tolerance: NonNegativeFloat = 0.0
    move_timeout_s: PositiveFloat = 30.0

    @property
    def resource(self) -> str:
        return self.address or self.connect


class ShutterOptions(AdapterOptions):
    open_at: _Value = True
    closed_at: _Value = False
    # Short, because the light may stay on for this long if a command is lost.
    move_timeout_s: PositiveFloat = 1.0

    @model_validator(mode="after")
    def _two_places(self) -> Self:
        if _agree(self.open_at, self.closed_at, 2 * self.tolerance):
            raise ValueError("open_at and closed_at must be different positions")
        return self


class AttenuatorOptions(AdapterOptions):
    places: Annotated[tuple[_Value, ...], Field(min_length=1)] | None = None


class ChangerOptions(AttenuatorOptions):
    positions: dict[str, PositiveInt] = {}


class ScaledOptions(AdapterOptions):
    """The object's value is `scale` times labloop's (in nm, degrees or °C), plus `offset`."""

    scale: PositiveFloat = 1.0
    offset: float = 0.0
    tolerance: NonNegativeFloat

    def convert(self, value: float) -> float:
        return self.scale * value + self.offset


class ThermostatOptions(ScaledOptions):
    soak_s: NonNegativeFloat = 60.0


OptionsT = TypeVar("OptionsT", bound=AdapterOptions)


class Adapter(Generic[OptionsT]):
    """`load` imports the user's file and returns the function. Errors begin with `place`."""

    Options: ClassVar[type[AdapterOptions]]

    def __init__(
        self,
        options: OptionsT,
        axis: TimeAxis,
        clock: Clock,
        load: Callable[[], Callable[[], object]],
        place: str,
    ) -> None:
        self.options, self.clock, self._load, self._place = options, clock, load, place
        self._instrument: object = None

    @recoverable()
    def connect(self) -> str:
        """Close and reopen it: no other way to discard late replies works in every library."""
        self.close()
        options, function = self.options, self._load()
        if not callable(function) or (instrument := function()) is None:
            raise InputError(
                f"{self._place}.connect: {options.connect} must be a function that opens the "
                "instrument and returns it"
            )
        self._instrument = instrument
        for member in filter(None, (options.set, options.wait)):
            self._find(member)
        self._use(options.get)
        identity = f" {self._use(options.identify)}" if options.identify else ""
        return " ".join(f"{type(instrument).__name__}{identity}".split())

    def close(self) -> None:
        instrument, self._instrument = self._instrument, None
        # PyMeasure's port is its adapter's. Its `shutdown` may move things, so it is not used.
        with suppress(Exception):
            getattr(instrument, "adapter", instrument).close()  # type: ignore[attr-defined]

    def _find(self, member: str) -> tuple[object, str, bool]:
        """Return the object that has the member, its name there, and whether it is a property."""
        if self._instrument is None:
            raise DeviceError("it is not connected")
        *path, name = member.split(".")
        owner = reduce(self._attribute, path, self._instrument)
        if isinstance(inspect.getattr_static(owner, name, None), property):
            return owner, name, True
        # A plain attribute would read back whatever was set, with no device involved.
        if not callable(self._attribute(owner, name)):
            raise InputError(f"{self._place}: {member} is not a property, parameter or method")
        return owner, name, False

    def _attribute(self, owner: object, name: str) -> object:
        try:
            return getattr(owner, name)
        except AttributeError:
            advice = did_you_mean(name, (each for each in dir(owner) if each[0] != "_"))
            raise InputError(
                f"{self._place}: {type(owner).__name__} has no {name!r}; {advice}"
            ) from None

    @recoverable()
    def _use(self, member: str) -> object:
        owner, name, is_property = self._find(member)
        return getattr(owner, name) if is_property else getattr(owner, name)()

    @recoverable()
    def _send(self, value: _Value) -> None:
        owner, name, is_property = self._find(self.options.set)
        if is_property:
            setattr(owner, name, value)
        else:
            getattr(owner, name)(value)

    def _go_to(self, value: _Value) -> None:
        options = self.options
        self._send(value)
        if options.wait:
            self._use(options.wait)
        readings = []

        def arrived() -> bool:
            readings.append(self._use(options.get))
            return _agree(readings[-1], value, options.tolerance)

        try:
            poll(self.clock, arrived, options.move_timeout_s, "it did not reach that value")
        except DeviceError as error:
            last = f"; {options.get} last gave {readings[-1]!r:.80}" if readings else ""
            raise DeviceError(f"{options.set} was set to {value!r}, but {error}{last}") from None


def _agree(found: object, wanted: _Value, tolerance: float) -> bool:
    if isinstance(wanted, str):
        return str(found).strip() == wanted
    with suppress(TypeError, ValueError):
        return abs(float(found) - wanted) <= tolerance  # type: ignore[arg-type]
    return False


class AdaptedShutter(Adapter[ShutterOptions]):
    Options = ShutterOptions

    def set_open(self, wanted: bool) -> None:
        self._go_to(self.options.open_at if wanted else self.options.closed_at)


class AdaptedAttenuator(Adapter[AttenuatorOptions]):
    Options = AttenuatorOptions

    def move_to(self, position: int) -> None:
        places = self.options.places
        self._go_to(places[position - 1] if places else position)


class AdaptedChanger(AdaptedAttenuator):
    Options = ChangerOptions


class AdaptedMonochromator(Adapter[ScaledOptions]):
    Options = ScaledOptions

    def move_to(self, wavelength_nm: float) -> None:
        self._go_to(self.options.convert(wavelength_nm))

    def block(self) -> bool:
        return False


class AdaptedPolariser(Adapter[ScaledOptions]):
    Options = ScaledOptions

    def move_to(self, angle_deg: float) -> None:
        self._go_to(self.options.convert(angle_deg))


class AdaptedThermostat(Adapter[ThermostatOptions]):
    """`set` names the set point, and `get` the measured temperature."""

    Options = ThermostatOptions
    _target: float | None = None
    _steady_since = 0.0

    def settled_at(self, temperature_c: float) -> bool:
        options = self.options
        target, found = options.convert(temperature_c), str(self._use(options.get))
        # The set point is sent again until it is reached, in case a command was lost.
        if abs(number(found, options.get) - target) > options.tolerance or target != self._target:
            self._send(target)
            self._target, self._steady_since = target, self.clock.now()
            return False
        return self.clock.now() - self._steady_since >= options.soak_s
