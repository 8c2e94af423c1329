"""The devices that a spectrometer is made of, as drivers and simulators both see them.

Every operation states the result wanted, so it may be called again after a reconnect.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from labloop.core.errors import InstrumentError
from labloop.core.measurement import FloatArray

# The design variable that each monochromator sets.
MONOCHROMATORS: Mapping[str, str] = {"excitation": "excitation_nm", "emission": "emission_nm"}
# A bin width that differs by this much moves lifetimes by as much.
BIN_WIDTH_TOLERANCE = 1e-4


class DeviceError(InstrumentError):
    """Communication failed, so it is not known whether the device carried out the command.

    labloop reconnects and tries again. Any other `InstrumentError` ends the run.
    """


class Device(Protocol):
    def connect(self) -> str:
        """Open or reset the connection, set the device up and return its identity.

        Must not move anything, open a shutter or erase a record.
        """

    def close(self) -> None: ...


class Shutter(Device, Protocol):
    def set_open(self, wanted: bool) -> None: ...


class Monochromator(Device, Protocol):
    def move_to(self, wavelength_nm: float) -> None:
        """Return once the wavelength has been reached and read back."""

    def block(self) -> bool:
        """Close the built-in shutter until the next move; return False if there is none."""


class Positioner(Device, Protocol):
    """A filter wheel or a sample changer."""

    def move_to(self, position: int) -> None:
        """Return once the position, counted from 1, has been reached and read back."""


class Polariser(Device, Protocol):
    def move_to(self, angle_deg: float) -> None:
        """Return once this angle from the vertical has been reached and read back."""


class Thermostat(Device, Protocol):
    def settled_at(self, temperature_c: float) -> bool:
        """Hold this temperature, and say whether it has been reached."""


@dataclass(frozen=True)
class TimeAxis:
    n_bins: int
    bin_width_ns: float
    period_ns: float


@dataclass(frozen=True, eq=False)
class Recording:
    """One histogram, as the device recorded it.

    Attributes
    ----------
    live_s
        The time in which `counts` arrived.
    detections, gate_s
        What the rate meter counted, and for how long. In most devices that is the record itself.
    complaint
        What the device itself says is wrong with the record.
    """

    counts: FloatArray
    live_s: float
    detections: float
    gate_s: float
    sync_hz: float
    complaint: str | None = None

    @property
    def rate_hz(self) -> float:
        return float(self.detections / self.gate_s)


class Histogrammer(Device, Protocol):
    def start(self, duration_s: float) -> None:
        """Drop any earlier record and begin one that ends by itself."""

    def rate_hz(self) -> float:
        """Return the latest detection rate, while a record runs."""

    def finished(self) -> bool: ...

    def read(self) -> Recording | None:
        """Return the finished record, or None if a failed read has destroyed it."""
