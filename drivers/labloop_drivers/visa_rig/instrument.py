"""Sets a VISA device, reads it and leaves it safe."""

import math
import re
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from labloop.core.errors import InputError, InstrumentError
from labloop.core.measurement import Measurement, Setting
from labloop.instruments.basic import BasicInstrument, Unobserved, reading
from labloop.instruments.clock import Clock
from labloop.instruments.devices import DeviceError
from labloop.instruments.protocol import Observer, hand_over
from labloop_drivers.recovery import FIRST_ATTEMPTS, Devices, uninterrupted
from labloop_drivers.visa_rig.dialogue import Dialogue
from labloop_drivers.visa_rig.replies import names_word, numbers_in
from labloop_drivers.visa_rig.section import PLACEHOLDER, Setter, VisaSection
from labloop_drivers.wire import confirm, unexpected

T = TypeVar("T")

_ROLE = "instrument"
# A word from a setting must not be able to end the command or begin another.
_PLAIN_WORD = re.compile(r"[A-Za-z0-9_.+-]+")


class _Device:
    def __init__(self, section: VisaSection, dialogue: Dialogue) -> None:
        self._section, self._dialogue = section, dialogue
        self._is_set_up = False
        self._comma = section.comma

    def connect(self) -> str:
        self._is_set_up = False  # It may have lost power.
        self._dialogue.reconnect()
        return self._dialogue.identity or str(self._section.resource)

    def close(self) -> None:
        self._dialogue.close()

    def make_safe(self) -> None:
        if self._section.safe:
            self._dialogue.confirm(*self._section.safe)

    def set_up(self) -> None:
        self._dialogue.catch_up()
        if self._section.setup and not self._is_set_up:
            self._dialogue.send(*self._section.setup, *self._section.safe)
            self._dialogue.catch_up(slow=True)
        self._is_set_up = True

    def switch_on(self, setting: Setting) -> None:
        self.set_up()
        for name, setter in self._section.set.items():
            self._apply(name, setter, setting[name])
        self._dialogue.send(*self._section.before)

    def read(self) -> list[float]:
        query = self._section.read
        values = numbers_in(self._dialogue.ask(query, slow=True), query, self._comma)
        if len(values) > 1:  # That settles what its commas mean.
            self._comma = self._comma or "separator"
        return values

    def _apply(self, name: str, setter: Setter, value: float | str) -> None:
        if isinstance(value, str) and not _PLAIN_WORD.fullmatch(value):
            raise InputError(
                f"{name} = {value!r} cannot be put into a command; use only letters, digits "
                "and _ . + -"
            )
        self._dialogue.send(PLACEHOLDER.sub(setter.text(value), setter.command))
        if setter.query is None:
            return
        reply = self._dialogue.ask(setter.query)
        if isinstance(value, str):
            if not names_word(reply, value):
                raise DeviceError(f"{name} reads back as {reply[:80]!r}, not {value!r}")
            return
        found, *more = numbers_in(reply, setter.query, self._comma)
        if more or math.isnan(found):
            raise unexpected(setter.query, reply, ", which is not one number")
        tolerance = 1e-3 * abs(value) + 1e-12 if setter.tolerance is None else setter.tolerance
        confirm(name, found, float(setter.text(value)), tolerance)


class VisaInstrument(BasicInstrument):
    """Opening only identifies the device and makes it safe, since it may be the wrong one.

    A failed measurement is begun again from its first command.
    """

    def __init__(self, section: VisaSection, clock: Clock) -> None:
        self._section, self._clock = section, clock
        self._dialogue = Dialogue(
            section,
            clock,
            may_go_on=lambda: self._devices.refuse_if_halted(),
            heartbeat=lambda: self._devices.observer.progress(0.0, None),
        )
        self._devices: Devices[_Device] = Devices(
            {_ROLE: _Device(section, self._dialogue)}, clock, section.attempts
        )
        try:
            self._make_safe(FIRST_ATTEMPTS)
        except BaseException:
            self.close()
            raise
        super().__init__(self._devices.identities[_ROLE])

    def close(self) -> None:
        self._devices.close()

    def prepare(self) -> None:
        """Send `setup`, as the first acquisition otherwise does."""
        self._safely(lambda: self._devices.once(_ROLE, _Device.set_up), Unobserved())

    def acquire(self, setting: Setting, observer: Observer) -> Measurement:
        started, devices, sent = self._clock.now(), self._devices, self._section.sent(setting)

        def measure() -> Measurement:
            devices.once(_ROLE, lambda device: device.switch_on(sent))
            self._clock.sleep(self._section.settle_s)
            values = devices.once(_ROLE, _Device.read)
            devices.refuse_if_halted()  # The source may have gone off during the reading.
            measurement = reading(sent, values, self._clock.now() - started)
            hand_over(measurement, observer)
            return measurement

        return self._safely(measure, observer)

    def _safely(self, step: Callable[[], T], observer: Observer) -> T:
        """Try a step until it succeeds, with the device safe in each wait and at the end."""

        def attempt() -> T:
            try:
                return step()
            except DeviceError:
                with suppress(DeviceError):
                    self._try_to_make_safe()
                raise

        self._devices.begin(observer)
        try:
            return self._devices.retry(_ROLE, attempt)
        finally:
            self.make_safe()

    def make_safe(self) -> None:
        """May be called from another thread, and then ends the acquisition in progress."""
        self._devices.halt()
        if not self._section.safe:
            return
        try:
            self._make_safe()
        except InstrumentError as error:
            raise InstrumentError(
                f"{error}. The instrument may not be safe: check it by hand"
            ) from None

    def _make_safe(self, attempts: int | None = None) -> None:
        uninterrupted(lambda: self._devices.retry(_ROLE, self._try_to_make_safe, attempts))

    def _try_to_make_safe(self) -> None:
        # After a failure, or beside a stuck exchange, `safe` goes out before anything is awaited.
        if self._devices.is_in_doubt(_ROLE):
            with suppress(DeviceError):
                self._dialogue.write(*self._section.safe)
        self._devices.secure(_ROLE, _Device.make_safe)
