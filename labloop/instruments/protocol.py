"""The protocols of instruments.

A plug-in builds a `Rig` from a study's `[instrument]` table. The rig opens an `Instrument`, which
measures and reports to an `Observer`.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from labloop.core.errors import InstrumentError, LabloopError
from labloop.core.hypothesis import Analysis
from labloop.core.measurement import Measurement, Setting
from labloop.core.space import Constraint, Space


class SampleChanged(InstrumentError):
    """The sample bleached or drifted, so later data would describe another sample."""


class OperatorNeeded(LabloopError):
    """A person must act, such as by changing a cuvette. The instrument is safe; the run pauses."""


class Observer(Protocol):
    """Receives an instrument's reports while it measures.

    A run's observer returns quickly, so the light is not left on while it works. Any call may
    raise an exception, to end the measurement.
    """

    def progress(self, fraction: float, rate_hz: float | None) -> None:
        """Report progress. Call it after each move and each part of an exposure, as a heartbeat."""

    def incident(self, kind: str, message: str) -> None:
        """Report something that the user should know.

        `kind` is "recovery" for a fault that was overcome, "guard" if a guard acted, or "operator"
        for a request that `acquire` itself waits for, without pausing the run.
        """

    def keep(self, partial: Measurement) -> None:
        """Hand over the counts so far, replacing earlier ones, so that a crash loses none."""

    def finished(self, measurement: Measurement) -> None:
        """Hand over the complete reading before any step that could fail, such as making safe.

        The run saves it at once, and ignores any later `keep`. `acquire` must still return it.
        If an instrument never calls this, the run saves what `acquire` returns.
        """


@runtime_checkable
class Assessor(Protocol):
    """An observer that can tell when an exposure may end early. An instrument need not ask."""

    def looks_s(self, setting: Setting) -> Sequence[float]:
        """Return the rising exposures, under the setting's own, at which to call `has_enough`."""

    def has_enough(self, partial: Measurement) -> bool:
        """Say whether the counts so far answer the question. This computes, so cut the light first.

        `partial` has `live_s` in its details, and the exposure so far in its setting. So must a
        reading that ends here.
        """


def hand_over(measurement: Measurement, observer: Observer) -> None:
    """Call `observer.finished`, which an observer written for release 0.3.0 lacks."""
    if finished := getattr(observer, "finished", None):
        finished(measurement)


class Instrument(Protocol):
    """An open connection. It is safe on entry, between acquisitions and after any error."""

    def identify(self) -> dict[str, str]:
        """Return each device's identity, by role."""

    def acquire(self, setting: Setting, observer: Observer) -> Measurement:
        """Measure at this setting, and leave the instrument safe."""

    def remember(self, measurement: Measurement) -> None:
        """Receive a measurement from before a resume, for guards that compare with earlier data."""

    def operator_done(self) -> None:
        """Accept that the operator did what the last `OperatorNeeded` asked."""

    def make_safe(self) -> None:
        """Close the shutter, or switch the source off. It may be called any number of times.

        A stop raises KeyboardInterrupt in `acquire` after 1 s. If `acquire` has still not returned
        after 2 s, this is called from another thread. It must then work at once, and that
        `acquire` must not switch anything on again.
        """


@runtime_checkable
class Collector(Protocol):
    """An instrument that a person operates. labloop only collects the files that it saves."""

    def files_from_before(self, time_s: float) -> list[str]:
        """Identify the files that are older than this time, in seconds since the epoch."""

    def ignore(self, files: Collection[str]) -> None:
        """Never take these, unless they change."""


@dataclass(frozen=True)
class Truth:
    """The true model of a simulation. `hypothesis` is None if the study does not include it."""

    hypothesis: str | None
    parameters: Mapping[str, float]


class Rig(Protocol):
    """A validated `[instrument]` table, which can open the instrument. Building it opens nothing.

    If the instrument lacks a usual protection, the rig says so in `cautions`, a tuple of sentences.
    """

    @property
    def constraints(self) -> tuple[Constraint, ...]: ...

    @property
    def truth(self) -> Truth | None:
        """The true model of a simulated instrument, or None for a real one."""

    @property
    def resources(self) -> tuple[str, ...]:
        """Addresses of real devices, which only one run at a time may use."""

    @property
    def silence_limit_s(self) -> float:
        """The longest that a healthy acquisition goes without reporting progress."""

    def seconds(self, previous: Setting | None, setting: Setting) -> float:
        """Return the time that a measurement takes, with moves, test exposures and settling."""

    def serve(self, seed: int) -> AbstractContextManager[dict[str, str]]:
        """Run the simulated devices, if any, and yield their addresses by role."""

    def open(self, addresses: Mapping[str, str], seed: int) -> AbstractContextManager[Instrument]:
        """Connect and make safe. `addresses` comes from `serve`, maybe in another process."""

    def twin(self, seed: int, truth: Truth | None = None) -> Instrument:
        """Return a simulated instrument in this process, for `truth` or else the study's own."""


@dataclass(frozen=True)
class RigContext:
    """What a plug-in may use from the rest of the study.

    Attributes
    ----------
    locate
        Resolves a path relative to the study file, and records the file for the journal.
    analysis
        The study's hypotheses, for simulated instruments. None in photon studies, whose analysis
        is built from the rig.
    dyes, families, samples
        In photon studies: spectra by role, each hypothesis's model, and each sample's role.
    space
        The design's variables with its own constraints, before the rig adds any.
    """

    source: str
    locate: Callable[[str], Path]
    variables: tuple[str, ...]
    analysis: Analysis | None = None
    dyes: Mapping[str, Any] = field(default_factory=dict)
    families: Mapping[str, str] = field(default_factory=dict)
    samples: Mapping[str, str] = field(default_factory=dict)
    space: Space | None = None


# The type of an entry point in the group "labloop.instruments".
RigBuilder = Callable[[Mapping[str, object], RigContext], Rig]
