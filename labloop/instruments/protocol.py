"""The instrument that the loop drives, and the rig that a plug-in builds from a study file."""

from collections.abc import Callable, Collection, Mapping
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
    """A person must act, as in swapping a cuvette. The rig is safe, and the run pauses."""


class Observer(Protocol):
    """Hears from an instrument while it works.

    A run's observer never holds up the light for long. Each call may raise, to end the step.
    """

    def progress(self, fraction: float, rate_hz: float | None) -> None:
        """Report on the acquisition. Also a heartbeat: called after every step and slice."""

    def incident(self, kind: str, message: str) -> None:
        """Report a recovered fault ("recovery") or a guard's trip ("guard").

        A request that is waited for within `acquire`, with no pause, is of the kind "operator".
        """

    def keep(self, partial: Measurement) -> None:
        """Hand over the counts so far, replacing earlier ones, so that a crash loses none."""

    def finished(self, measurement: Measurement) -> None:
        """Hand over the whole reading before any step that could fail, such as making safe.

        A run records it as it stands, and ignores any later `keep`. `acquire` must still return
        it. Of an instrument that never calls this, a run records what `acquire` returns.
        """


def hand_over(measurement: Measurement, observer: Observer) -> None:
    """Call `observer.finished`, which an observer written for release 0.3.0 lacks."""
    if finished := getattr(observer, "finished", None):
        finished(measurement)


class Instrument(Protocol):
    """An open connection. It is safe on entry, between acquisitions and after any error."""

    def identify(self) -> dict[str, str]:
        """Return each device's identity, by role."""

    def acquire(self, setting: Setting, observer: Observer) -> Measurement: ...

    def remember(self, measurement: Measurement) -> None:
        """Take in a measurement from before a resume, for guards that compare with the past."""

    def operator_done(self) -> None:
        """Accept that the operator did what the last `OperatorNeeded` asked."""

    def make_safe(self) -> None:
        """Close the shutter, or switch the source off. It may be called any number of times.

        A stop raises KeyboardInterrupt in `acquire` after 1 s. If `acquire` has still not returned
        after 2 s, this is called from another thread. It must then get through at once, and that
        `acquire` must switch nothing on again.
        """


@runtime_checkable
class Collector(Protocol):
    """An instrument that a person operates. labloop lights nothing, and only collects its files."""

    def files_from_before(self, time_s: float) -> list[str]:
        """Identify the files that are older than this time, in seconds since the epoch."""

    def ignore(self, files: Collection[str]) -> None:
        """Never take these, unless they change."""


@dataclass(frozen=True)
class Truth:
    """What a simulator plays. `hypothesis` is None when it is none of the study's."""

    hypothesis: str | None
    parameters: Mapping[str, float]


class Rig(Protocol):
    """A validated instrument section. Building one touches no device.

    A rig that lacks a usual protection says so in `cautions`, a tuple of sentences.
    """

    @property
    def constraints(self) -> tuple[Constraint, ...]: ...

    @property
    def truth(self) -> Truth | None:
        """The stated truth of a simulated rig. Only rehearsal's scoring reads it."""

    @property
    def resources(self) -> tuple[str, ...]:
        """Addresses of real devices, which one run at a time may own."""

    @property
    def silence_limit_s(self) -> float:
        """The longest that a healthy acquisition goes without reporting progress."""

    def seconds(self, previous: Setting | None, setting: Setting) -> float:
        """The cost model: exposure, moves, probes and settling."""

    def serve(self, seed: int) -> AbstractContextManager[dict[str, str]]:
        """Run the simulated devices, if any, and yield their addresses by role."""

    def open(self, addresses: Mapping[str, str], seed: int) -> AbstractContextManager[Instrument]:
        """Connect and make safe. `addresses` comes from `serve`, maybe in another process."""

    def twin(self, seed: int, truth: Truth | None = None) -> Instrument:
        """Return an in-process stand-in, playing `truth` or else the stated one."""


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
