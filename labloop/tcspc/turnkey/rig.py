"""`kind = "manual"` in a photon study: a spectrometer with no devices for labloop to drive."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Annotated

from pydantic import Field, NonNegativeFloat

from labloop.core.errors import InputError
from labloop.core.measurement import Setting
from labloop.core.sections import parse_section
from labloop.instruments.basic import BasicRig, BasicSection
from labloop.instruments.clock import SystemClock
from labloop.instruments.manual import ManualRig
from labloop.instruments.protocol import Instrument, RigContext, Truth
from labloop.tcspc.rig.counter import CounterSection, describe_counter
from labloop.tcspc.turnkey.exports import Exports
from labloop.tcspc.turnkey.folder import WatchedFolder


class TurnkeySection(CounterSection):
    """`seconds` is what a person needs for one file, on top of its exposure."""

    seconds: NonNegativeFloat = 60.0
    watch_folder: Annotated[str, Field(min_length=1)] | None = None


class TurnkeyRig(BasicRig):
    """The experiment sets `exports` later, since they need the design that this rig constrains."""

    exports: Exports

    def __init__(self, section: TurnkeySection, context: RigContext) -> None:
        super().__init__(BasicSection(), context)
        if not (section.irf.file or section.irf.centre_ns):
            raise InputError(
                f"{context.source}: instrument.irf.file is missing. Measure the IRF first and name "
                "its file here; labloop also takes the time axis from it"
            )
        self.section = section
        self.photon_counter = describe_counter(section, context)[1]
        bands = self.photon_counter.passbands_nm
        self.constraints = section.guards.constraints(context.variables, bands)
        self._timing = section.timing.model_copy(update={"probing_s": section.seconds})

    def seconds(self, previous: Setting | None, setting: Setting) -> float:
        return self._timing.seconds(previous, setting)

    def twin(self, seed: int, truth: Truth | None = None) -> Instrument:
        raise InputError(
            f'{self.source}: instrument: to simulate this spectrometer, set kind = "tcspc" and '
            "add an [instrument.simulation] table"
        )


class ToldRig(TurnkeyRig, ManualRig):
    """Its files come by `tell` alone."""


class WatchedRig(TurnkeyRig):
    """Its files appear in a folder, which is named from the study file's own."""

    def __init__(self, section: TurnkeySection, context: RigContext) -> None:
        super().__init__(section, context)
        path = Path(context.source).absolute().parent / Path(str(section.watch_folder)).expanduser()
        self._folder, self._pattern = (path.parent, path.name) if "*" in path.name else (path, "*")
        self.resources = (str(self._folder / self._pattern),)

    def serve(self, seed: int) -> AbstractContextManager[dict[str, str]]:
        if not self._folder.is_dir():
            raise InputError(
                f"{self.source}: instrument.watch_folder: there is no folder {self._folder}; "
                "create it, or name the folder in which the spectrometer saves its files"
            )
        return nullcontext({})

    def open(self, addresses: Mapping[str, str], seed: int) -> AbstractContextManager[Instrument]:
        return nullcontext(WatchedFolder(self._folder, self._pattern, self.exports, SystemClock()))


def build_turnkey(table: Mapping[str, object], context: RigContext) -> TurnkeyRig:
    options = {key: value for key, value in table.items() if key != "kind"}
    section = parse_section(TurnkeySection, options, context.source, "instrument")
    return (WatchedRig if section.watch_folder else ToldRig)(section, context)
