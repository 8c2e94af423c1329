"""The base of SCPI devices, and a histogrammer and a changer whose commands the study gives."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field, PositiveInt

from labloop.core.errors import InstrumentError
from labloop.core.sections import Section
from labloop.instruments.devices import BIN_WIDTH_TOLERANCE, DeviceError, Recording
from labloop_drivers.links import LinkOptions
from labloop_drivers.wire import Command, WireDevice, confirm, flag, number, own_answer, read_block

# Maker, model, serial number and version, with at least one word: unlike any list of readings.
IDENTITY = r"^(?=.*[A-Za-z]{2})[ -~]*,[ -~]*,[ -~]*$"


class ScpiDevice(WireDevice):
    def identify(self, query: str = "*IDN?") -> str:
        self.link.reset()
        self.link.write(f"*CLS\n{query}\n")
        return own_answer(self._line, IDENTITY)

    def _line(self) -> str:
        return self.link.read_until("\n").strip()

    def ask(self, *commands: str) -> str:
        """Send commands of which only the last is a query.

        They go in one write, since PyVISA-py cannot turn off Nagle's algorithm, which would hold
        the query back until the device had acknowledged the command before it.
        """
        self.link.write("".join(f"{command}\n" for command in commands))
        return self._line()

    def ask_number(self, *commands: str) -> float:
        return number(self.ask(*commands), commands[-1])

    def send(self, *commands: str, error_query: str = "SYST:ERR?") -> None:
        reply = self.ask(*commands, error_query)
        if number(reply.partition(",")[0], error_query) != 0:
            raise DeviceError(f"{'; '.join(commands)!r} gave the error {reply[:80]!r}")


class HistogrammerCommands(Section):
    """The first three take a value after a space, and are read back with a question mark."""

    bins: Command = "HIST:BINS"
    bin_width_ps: Command = "HIST:BWID"
    duration_s: Command = "HIST:TIME"
    identify: Command = "*IDN?"
    error: Command = "SYST:ERR?"
    setup: tuple[Command, ...] = ()
    stop: Command = "ABOR"
    clear: Command = "HIST:CLE"
    start: Command = "INIT"
    finished: Command = "HIST:DONE?"
    data: Command = "HIST:DATA?"
    photon_rate_hz: Command = "RATE:PHOT?"
    sync_rate_hz: Command = "RATE:SYNC?"


class ScpiHistogrammerOptions(LinkOptions):
    commands: HistogrammerCommands = Field(default_factory=HistogrammerCommands)
    datatype: Literal["uint16", "uint32", "int32", "uint64", "float32", "float64"] = "uint32"
    byte_order: Literal["little", "big"] = "little"
    block_terminator: bool = True


class ScpiHistogrammer(ScpiDevice):
    Options = ScpiHistogrammerOptions
    _duration_s: float | None = None

    def connect(self) -> str:
        identity = self.identify(self.options.commands.identify)
        self._ready = False
        # Setting the axis may erase a record, so after a reconnect it waits for the next start.
        if self._duration_s is None:
            self._set_up()
        return identity

    def _set_up(self) -> None:
        words, axis = self.options.commands, self.axis
        self.send(words.stop, *words.setup, error_query=words.error)
        self._set(words.bins, axis.n_bins, 0.0)
        self._set(words.bin_width_ps, 1000 * axis.bin_width_ns, BIN_WIDTH_TOLERANCE)
        self._ready = True

    def _set(self, word: str, value: float, tolerance: float) -> None:
        found = self.ask_number(f"{word} {value:.10g}", f"{word}?")
        confirm(word, found, value, tolerance * value)

    def start(self, duration_s: float) -> None:
        words = self.options.commands
        if not self._ready:
            self._set_up()
        self._duration_s = self.ask_number(
            words.stop, f"{words.duration_s} {duration_s:.10g}", f"{words.duration_s}?"
        )
        confirm(words.duration_s, self._duration_s, duration_s, 0.001 + 0.001 * duration_s)
        self.send(words.clear, words.start, error_query=words.error)

    def rate_hz(self) -> float:
        return self.ask_number(self.options.commands.photon_rate_hz)

    def finished(self) -> bool:
        query = self.options.commands.finished
        return flag(self.ask(query), query)

    def read(self) -> Recording:
        options = self.options
        dtype = np.dtype(options.datatype).newbyteorder(options.byte_order)
        # A block has no checksum, so it is read twice.
        block = self._block(dtype.itemsize)
        if block != self._block(dtype.itemsize):
            raise DeviceError("the histogram was read twice, and the two copies differ")
        counts = np.frombuffer(block, dtype).astype(float)
        if not ((counts >= 0) & (counts == np.round(counts))).all():
            raise InstrumentError(
                "histogrammer: the data that it sent are not counts; check datatype and byte_order"
            )
        live_s = self._duration_s or 0.0
        sync_hz = self.ask_number(options.commands.sync_rate_hz)
        return Recording(counts, live_s, counts.sum(), live_s, sync_hz)

    def _block(self, item_bytes: int) -> bytes:
        self.link.write(self.options.commands.data + "\n")
        return read_block(self.link, item_bytes * self.axis.n_bins, self.options.block_terminator)


class ChangerOptions(LinkOptions):
    """`position` must report where the changer has arrived, not where it was sent."""

    positions: dict[str, PositiveInt] = {}
    identify: Command = "*IDN?"
    move: Annotated[Command, Field(pattern=r"^[ -~]*\{position\}[ -~]*$")] = "POS {position}"
    position: Command = "POS?"


class ScpiChanger(ScpiDevice):
    Options = ChangerOptions

    def connect(self) -> str:
        return self.identify(self.options.identify)

    def move_to(self, position: int) -> None:
        query = self.options.position
        if self.ask_number(query) == position:
            return
        self.ask_number(self.options.move.replace("{position}", str(position)), query)
        self.poll(
            lambda: self.ask_number(query) == position,
            60.0,
            f"it did not reach position {position}",
        )
