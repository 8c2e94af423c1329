"""Opens and closes the shutter, and watches the count rate while light may reach the detector."""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from operator import methodcaller
from typing import Any

from labloop.core.errors import InstrumentError
from labloop.instruments.clock import Clock
from labloop.instruments.devices import MONOCHROMATORS, Device, DeviceError, Histogrammer, Recording
from labloop.tcspc.rig.anomalies import Anomaly
from labloop.tcspc.rig.guards import Guards
from labloop_drivers.recovery import FIRST_ATTEMPTS, Devices, uninterrupted

# How long a record may overrun before its device counts as stuck, and how often it is asked.
_OVERRUN_S = 10.0
_POLL_S = 0.02


class Tripped(Exception):
    """The count rate passed the safety limit. The light has been blocked as far as possible."""

    def __init__(self, rate_hz: float, limit_hz: float, has_shutter: bool) -> None:
        message = (
            f"the count rate of {rate_hz:,.0f}/s is over the safety limit of {limit_hz:,.0f}/s"
        )
        if not has_shutter:
            message += (
                "; labloop has no shutter, so block the beam, switch the source off or dim it"
            )
        self.anomaly = Anomaly("count_rate", message)


class LightPath:
    """`gate` is the role that blocks the light: the shutter, or else the attenuator, or None.

    An attenuator is closed at `darkest_slot`, and open at the slot that was last selected.
    """

    def __init__(
        self,
        devices: Mapping[str, Device],
        clock: Clock,
        guards: Guards,
        trip_hz: float,
        darkest_slot: int,
    ) -> None:
        # Each role's device has the methods of that role.
        self.devices: Devices[Any] = Devices(devices, clock, guards.attempts, self._on_failure)
        self._clock, self._guards = clock, guards
        self._trip_hz = trip_hz
        self._open: bool | None = None  # None: not known.
        self.gate = next((role for role in ("shutter", "attenuator") if role in devices), None)
        self.has_shutter = self.gate == "shutter"
        self._darkest_slot = self._slot = darkest_slot

    def set_open(self, wanted: bool) -> None:
        if self._open == wanted or self.gate is None:
            return
        self._open = None
        if wanted:
            self.devices.retry(self.gate, partial(self._try_to_open, self.gate))
        else:
            self._close(self.gate)
        self._open = wanted

    def _gate_action(self, wanted: bool) -> methodcaller:
        if self.has_shutter:
            return methodcaller("set_open", wanted)
        return methodcaller("move_to", self._slot if wanted else self._darkest_slot)

    def _try_to_open(self, gate: str) -> None:
        try:
            self.devices.once(gate, self._gate_action(True))
        except DeviceError:
            # It may have opened, and nothing watches the rate during the wait for a retry.
            with suppress(DeviceError):
                self._try_to_close(gate)
            raise

    def _try_to_close(self, gate: str) -> None:
        self.devices.secure(gate, self._gate_action(False))

    def confirm_closed(self) -> None:
        """Close the shutter, even if it was last known to be closed."""
        self._open = None
        self.set_open(False)

    def _close(self, gate: str) -> None:
        """Close the shutter. If it fails, close the monochromators' shutters, and keep trying."""
        close = partial(self._try_to_close, gate)
        try:
            return self.devices.retry(gate, close, FIRST_ATTEMPTS)
        except InstrumentError as error:
            failure = error
        blocked = [role for role in MONOCHROMATORS if self._block(role)]
        if gate in self.devices.identities:  # It has worked before, so it may come back.
            try:
                return self.devices.retry(gate, close)
            except InstrumentError as error:
                failure = error
        outcome = "The shutter may be open: close it by hand"
        if not self.has_shutter:
            outcome = "The light may be at full strength: switch the source off"
        if blocked:
            outcome = f"The {' and '.join(blocked)} monochromator's own shutter is closed"
        raise InstrumentError(f"{failure}. {outcome}")

    def move(self, role: str, position: float) -> None:
        self.set_open(False)
        self.devices.call(role, lambda device: device.move_to(position))

    def select_filter(self, slot: int) -> None:
        if self.gate == "attenuator":
            self.set_open(False)
            self._slot = slot
        elif "attenuator" in self.devices:
            self.move("attenuator", slot)

    def _on_failure(self, role: str) -> None:
        if role != self.gate and self._open:
            self.set_open(False)

    def make_safe(self) -> None:
        """May be called from another thread, and then ends the acquisition in progress."""
        self.devices.halt()
        uninterrupted(self.confirm_closed)

    def _block(self, role: str) -> bool:
        block = partial(self.devices.secure, role, lambda monochromator: monochromator.block())
        try:
            return role in self.devices and self.devices.retry(role, block, FIRST_ATTEMPTS)
        except InstrumentError:
            return False

    def record(self, duration_s: float, lit: bool, fraction: float = 0.0) -> Recording:
        """Take one record, leaving the shutter as it was asked for.

        A failure closes the shutter, which makes the live time wrong, so the record starts again.
        """
        recording = self.devices.retry(
            "histogrammer", lambda: self._record(duration_s, lit, fraction)
        )
        self._trip_above_limit(recording.rate_hz)
        return recording

    def _record(self, duration_s: float, lit: bool, fraction: float) -> Recording:
        devices, clock = self.devices, self._clock
        devices.once("histogrammer", lambda device: None)  # So that it reconnects in the dark.
        self.set_open(lit)
        devices.once("histogrammer", lambda device: device.start(duration_s))
        end = clock.now() + duration_s
        while (left_s := end - clock.now()) > self._guards.watch_s * 1.001:
            clock.sleep(self._guards.watch_s)
            rate_hz = devices.once("histogrammer", lambda device: device.rate_hz())
            self._trip_above_limit(rate_hz)
            devices.observer.progress(fraction, rate_hz)
        clock.sleep(max(left_s, 0.0))
        devices.once("histogrammer", lambda device: self._wait(device, end + _OVERRUN_S))
        recording = devices.call("histogrammer", lambda device: device.read())
        if recording is None:
            raise DeviceError("the histogram was lost while it was being read")
        return recording

    def _wait(self, histogrammer: Histogrammer, deadline: float) -> None:
        while not histogrammer.finished():
            if self._clock.now() > deadline:
                raise DeviceError("the acquisition did not end on time")
            self._clock.sleep(_POLL_S)

    def _trip_above_limit(self, rate_hz: float) -> None:
        if not rate_hz <= self._trip_hz:  # Also if a driver gives NaN, which proves nothing safe.
            self.set_open(False)
            raise Tripped(rate_hz, self._trip_hz, self.has_shutter)
