"""Settings and what was measured at them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from labloop.core.measurement_status import Status as Status

FloatArray = NDArray[np.float64]
Setting = Mapping[str, float | str]

# The design variable that holds an acquisition's length, in studies that have one.
EXPOSURE = "exposure_s"
# The design variable that names the cuvette, in studies with controls.
SAMPLE = "sample"
# Marks counts as only those that a file has gained. It holds the whole file's `live_s`.
GROWN = "grown"
# Marks an exposure that ended early, having told enough. It holds the seconds that were planned.
PLANNED = "planned_s"


def channel_of(setting: Setting) -> frozenset:
    """Identify a setting apart from its exposure."""
    return frozenset(item for item in setting.items() if item[0] != EXPOSURE)


@dataclass(frozen=True, eq=False)
class Measurement:
    """One outcome at one setting.

    Attributes
    ----------
    values
        Shape (n_values,): a reading, a vector of readings, or a raw histogram.
    seconds
        Instrument time spent: exposure, moves, probes and settling.
    details
        JSON-ready facts about the acquisition. Models read ``sd`` (a stated error),
        ``transmission`` (of the attenuator) and ``live_s`` (the exposure really collected).
    suspect
        Why the measurement is kept but left out of inference, or None.
    status
        Sound or suspect as `suspect` has it, whatever its words, unless the measurement is void.
    number
        Its place in the run, from 1, which a campaign gives it. Earlier data have none.
    """

    setting: Setting
    values: FloatArray
    seconds: float = 0.0
    details: Mapping[str, Any] = field(default_factory=dict)
    suspect: str | None = None
    status: Status = Status.SOUND
    number: int | None = None

    def __post_init__(self) -> None:
        if not self.status.void:
            object.__setattr__(self, "status", Status.SUSPECT if self.suspect else Status.SOUND)
        elif not self.suspect:
            object.__setattr__(self, "suspect", self.status.value)

    def interrupted(self, cause: str) -> Self:
        reasons = filter(None, (f"{Status.INTERRUPTED}: {cause}", self.suspect))
        return replace(self, suspect="; ".join(reasons), status=Status.INTERRUPTED)


Dataset = Sequence[Measurement]
