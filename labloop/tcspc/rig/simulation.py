"""What a spectrometer's plug-in and its simulator agree on, since neither imports the other."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol

from labloop.instruments.clock import Clock
from labloop.instruments.devices import Device, TimeAxis
from labloop.instruments.protocol import Truth
from labloop.tcspc.facts import PhotonCounter
from labloop.tcspc.rig.timing import Timing


@dataclass(frozen=True, eq=False)
class Layout:
    """The rig to be played.

    Attributes
    ----------
    gaussian_irf
        The centre and sd in ns, where the response is stated and not measured.
    devices
        Each role's table from the study file, defaults filled in.
    positions
        Each sample's place in the changer.
    slots_nm
        The `emission_nm` of the filter in each slot of the wheel, or None for an open one.
    scatterer
        The name of the sample on which the response is measured, if there is one.
    """

    axis: TimeAxis
    counter: PhotonCounter
    gaussian_irf: tuple[float, float] | None
    bin_depth: int
    trip_hz: float
    timing: Timing
    devices: Mapping[str, Mapping[str, Any]]
    positions: Mapping[str, int]
    turns_polariser: bool
    slots_nm: tuple[float | None, ...]
    scatterer: str | None


class Stage(Clock, Protocol):
    """The simulated clock, and the hands of the simulated operator."""

    def cue(self, take: tuple[int, int], seconds: float, doses_s: Mapping[str, float]) -> None:
        """Say how far the run has come, so that a restarted simulator carries on from there.

        `take` seeds the noise of the coming acquisition.
        """

    def insert(self, sample: str) -> None:
        """Put a cuvette in a rig that has no changer."""

    def adjust(self, role: str, value: float) -> None:
        """Do by hand what a device in this role would do."""


class Simulation(Protocol):
    """Built by an entry point in "labloop.simulators" from (table, layout, context)."""

    @property
    def truth(self) -> Truth | None: ...

    @property
    def timeout_s(self) -> float:
        """How long drivers wait, in real time, for a simulated device."""

    def serve(self, seed: int) -> AbstractContextManager[dict[str, str]]: ...

    def stage(self, addresses: Mapping[str, str]) -> AbstractContextManager[Stage]:
        """Reach the simulation that `serve` started, maybe in another process."""

    def library(self, role: str, addresses: Mapping[str, str]) -> AbstractContextManager[object]:
        """Return a stand-in for the C library of this role's device, as ctypes would load it."""

    def twin(self, seed: int, truth: Truth | None) -> tuple[Mapping[str, Device], Stage]:
        """Return in-process devices by role."""
