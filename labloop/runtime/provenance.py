"""Where each measurement came from: a simulator, an instrument or a person."""

from collections.abc import Iterable, Mapping
from enum import StrEnum
from itertools import groupby

from labloop.runtime.journal.reader import Event
from labloop.runtime.states import State


class Origin(StrEnum):
    SIMULATED = "simulated"
    MEASURED = "measured"
    BY_HAND = "told by hand"


class Provenance:
    """Reads each measurement's origin from the order of a run's events, as every release has it.

    An acquisition gives at most one measurement, which is recorded late if the run was cut off.
    Any other was told by hand, even in a study whose instrument is simulated.
    """

    def __init__(self, simulated: bool, events: Iterable[Event] = ()) -> None:
        self._instrument = Origin.SIMULATED if simulated else Origin.MEASURED
        self._next = Origin.BY_HAND
        self.origins: dict[int, Origin] = {}
        for event in events:
            self.take(event)

    def take(self, event: Event) -> None:
        state = event.data["state"] if event.kind == "state" else None
        if event.kind == "measurement":
            # One that was copied from another run says where it first came from.
            first = str(event.data["details"].get("origin"))
            self.origins[event.data["number"]] = Origin(first) if first in [*Origin] else self._next
        if state == State.ACQUIRING:
            self._next = self._instrument
        elif state == State.WAITING or event.kind == "measurement":
            self._next = Origin.BY_HAND

    def listed(self, origin: Origin) -> str:
        """Return the numbers of one origin, as in "1 to 3, 5", or "" if there are none."""
        runs = groupby(self.origins, self.origins.__getitem__)
        spans = [list(numbers) for each, numbers in runs if each is origin]
        return ", ".join(f"{n[0]} to {n[-1]}" if len(n) > 1 else str(n[0]) for n in spans)


def states_a_simulation(document: Mapping[str, object]) -> bool:
    """Whether a study's instrument is simulated, for callers that cannot wait for its rig."""
    table = document.get("instrument")
    return isinstance(table, dict) and (table.get("kind") == "simulated" or "simulation" in table)
