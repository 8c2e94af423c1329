"""The design variables that a spectrometer sets. A new one is an entry in `AXES`, and a driver."""

import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from labloop.core.errors import did_you_mean
from labloop.core.measurement import EXPOSURE, SAMPLE, Setting
from labloop.tcspc.facts import EMISSION, EXCITATION, POLARISER, TEMPERATURE

if TYPE_CHECKING:
    from labloop.tcspc.rig.guards import Guards
    from labloop.tcspc.rig.timing import Timing

ROOM_C = 22.0
_SHORTEST_EXPOSURE_S = 0.01
Drive = Literal["move", "settle"]


@dataclass(frozen=True)
class Travel:
    """The cost of changing a variable: a fixed time, and the distance at `units_per_s`.

    `rest` is its value before a run, where that is known.
    """

    fixed_s: float = 0.0
    units_per_s: float = math.inf
    rest: float | None = None

    def seconds(self, start: float | str | None, end: float | str) -> float:
        if start == end:
            return 0.0
        start = self.rest if start is None else start
        if start is None or isinstance(end, str):
            return self.fixed_s
        return self.fixed_s + abs(end - float(start)) / self.units_per_s


@dataclass(frozen=True)
class Axis:
    """A design variable, with the device that sets it, its limits and its cost.

    Attributes
    ----------
    role
        The device's name under `[instrument.devices]`.
    drive
        "move" calls the device's `move_to` with the shutter closed, and "settle" calls its
        `settled_at` until that is true. With None, the spectrometer has steps of its own for the
        variable.
    limits, travel
        Given the `[instrument.guards]` and the `[instrument.timing]` table.
    alters_sample
        Whether the sample itself differs along it. A check for bleaching then keeps its value.
    """

    name: str
    role: str
    drive: Drive | None
    limits: Callable[["Guards"], tuple[float, float]] | None
    travel: Callable[["Timing"], Travel] = lambda timing: Travel()
    alters_sample: bool = False


def _slewing(timing: "Timing") -> Travel:
    return Travel(timing.move_s, timing.slew_nm_per_s)


AXES = [
    Axis(EXCITATION, "excitation", "move", lambda guards: guards.excitation_nm, _slewing),
    Axis(EMISSION, "emission", "move", lambda guards: guards.emission_nm, _slewing),
    Axis(
        POLARISER,
        "polariser",
        "move",
        lambda guards: (0, 180),
        lambda timing: Travel(timing.move_s, timing.turn_deg_per_s),
    ),
    Axis(SAMPLE, "changer", None, None, lambda timing: Travel(timing.swap_s), alters_sample=True),
    Axis(
        TEMPERATURE,
        "thermostat",
        "settle",
        lambda guards: guards.temperature_c,
        lambda timing: Travel(timing.settle_s, timing.ramp_c_per_min / 60, rest=ROOM_C),
        alters_sample=True,
    ),
    Axis(
        EXPOSURE, "histogrammer", None, lambda guards: (_SHORTEST_EXPOSURE_S, guards.max_exposure_s)
    ),
]


def axes_of(variables: Collection[str]) -> list[Axis]:
    return [axis for axis in AXES if axis.name in variables]


def targets(setting: Setting, drive: Drive) -> list[tuple[str, float]]:
    """Return the role of each device that is driven in this way, and the value that it needs."""
    return [(a.role, float(setting[a.name])) for a in axes_of(setting) if a.drive == drive]


def objections(variables: Collection[str], source: str) -> Iterator[str]:
    """Object to each variable that would be recorded as set, although nothing sets it."""
    known = [axis.name for axis in AXES]
    for name in variables:
        if name not in known:
            yield (
                f"{source}: design.{name}: no device of a spectrometer sets this variable; "
                f"remove it, or rename it: {did_you_mean(name, known)}"
            )
