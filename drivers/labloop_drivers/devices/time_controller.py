"""The ID Quantique Time Controller (ID900, ID1000), with its old and its new command set."""

import json
import re
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from labloop.core.errors import InstrumentError
from labloop.core.measurement import FloatArray
from labloop.instruments.devices import BIN_WIDTH_TOLERANCE, DeviceError, Recording
from labloop_drivers.links import Link, LinkOptions, ZmqLink
from labloop_drivers.wire import Command, WireDevice, confirm, number, unexpected

_REFUSALS = ("SCPI_ERR", "No connection")
_UNKNOWN = "SCPI_ERR_INVALID_CMD"
# For old ID900 firmware, which cannot be asked.
_ID900_BASE_PS = {"HIRES": 13, "LOWRES": 100}
_STAGES = ("PLAYING", "IDLE", "WAITING", "ARMED", "STOPPED")
_HIRES_ERRORS = {
    1: "it needs recalibration",
    2: "an input is over 25 MHz",
    5: "the channel is disabled until the unit is restarted",
}


class TimeControllerOptions(LinkOptions):
    """The sync goes to START, and the detector to `input`. `setup` runs after our own."""

    input: Annotated[int, Field(ge=1, le=4)] = 1
    resolution: Literal["HIRES", "LOWRES"] = "HIRES"
    threshold_v: float | None = None
    sync_threshold_v: float | None = None
    edge: Literal["RISING", "FALLING"] | None = None
    sync_edge: Literal["RISING", "FALLING"] | None = None
    setup: tuple[Command, ...] = ()


class TimeController(WireDevice):
    Options = TimeControllerOptions
    _duration_s: float | None = None
    _reports_errors = False

    def make_link(self) -> Link:
        return ZmqLink(self.options)

    def connect(self) -> str:
        self.link.reset()
        self._input = f"INPU{self.options.input}"
        identity = self._ask("*IDN?")
        # The old command set has no record block, and gates with a pulse generator.
        stage = self._ask_if_known("REC:STAG?")
        if stage is not None and stage.upper() not in _STAGES:
            raise unexpected("REC:STAG?", stage)
        self._has_recorder = stage is not None
        self._ready = False
        # Setting the axis may erase a record, so after a reconnect it waits for the next start.
        if self._duration_s is None:
            self._set_up()
        return identity

    def _set_up(self) -> None:
        options, n = self.options, self.options.input
        self._stop()
        base_ps, width_ps = self._set_resolution(), 1000 * self.axis.bin_width_ns
        if abs(width_ps - base_ps * round(width_ps / base_ps)) > BIN_WIDTH_TOLERANCE * width_ps:
            raise InstrumentError(
                f"histogrammer: its bins are multiples of {base_ps:g} ps, so "
                f"instrument.bin_width_ns cannot be {self.axis.bin_width_ns:.5g}"
            )
        for name, threshold_v, edge in (
            ("STAR", options.sync_threshold_v, options.sync_edge),
            (self._input, options.threshold_v, options.edge),
        ):
            self._set_word(f"{name}:ENAB", "ON")
            for setting in ("COUP DC", "SELE UNSHAPED", "COUN:MODE ACCU"):
                self._ask(f"{name}:{setting}")
            if threshold_v is not None:
                self._ask(f"{name}:THRE {threshold_v:g}V")
                confirm(f"{name}:THRE", self._number(f"{name}:THRE?"), threshold_v, 0.01)
            if edge is not None:
                self._set_word(f"{name}:EDGE", edge)
        # Every block on the way is set, since other programs leave delays and mutes behind.
        self._ask_if_known("STAR:DELAY 0")
        port, gate = ("", "REC") if self._has_recorder else (":INPO", "TSGE8")
        wiring = [
            f"DELA{n}{port}:LINK {self._input}",
            f"DELA{n}:VALU 0",
            f"TSCO{n + 4}{port}:FIR:LINK DELA{n}",
            f"TSCO{n + 4}:OPIN ONLYFIR",
            f"TSCO{n + 4}:OPOU ONLYFIR",
            f"TSCO{n + 4}:WIND:ENAB OFF",
            f"HIST1{port}:REF:LINK STAR",
            f"HIST1{port}:STOP:LINK TSCO{n + 4}",
            f"HIST1{port}:ENAB:LINK {gate}",
        ]
        if self._has_recorder:
            wiring += ["REC:TRIG:ARM:MODE MANUAL", "REC:ENAB ON", "REC:NUM 1"]
        for command in (*wiring, *options.setup):
            self._ask(command)
        self._set("HIST1:MIN", 0)
        self._set("HIST1:BCOU", self.axis.n_bins)
        self._set("HIST1:BWID", round(width_ps))
        self._ready = True

    def _set_resolution(self) -> float:
        """Return the width of the smallest bin, in ps."""
        resolution = self.options.resolution
        if (found := self._ask_if_known("DEVI:RES?")) is None:
            self._ask(f"{self._input}:MODE {resolution}")
        elif found.upper() != resolution:
            self._ask(f"DEVI:RES {resolution}")
        base = self._ask_if_known("DEVI:RES:BWID?")
        return _ID900_BASE_PS[resolution] if base is None else _number(base, "DEVI:RES:BWID?")

    def _stop(self) -> None:
        self._ask("REC:STOP" if self._has_recorder else "TSGE8:ENAB OFF")

    def start(self, duration_s: float) -> None:
        if not self._ready:
            self._set_up()
        self._stop()
        self._duration_s = duration_s
        # No manual shows a query for the duration.
        timer = "REC:DUR" if self._has_recorder else "TSGE8:ONES:PWID"
        self._ask(f"{timer} {round(duration_s * 1e12)}")
        self._ask("HIST1:FLUS")
        self._reports_errors = (
            self.options.resolution == "HIRES"
            and self._ask_if_known(f"{self._input}:HIRES:ERROR:CLEAR") is not None
        )
        self._counting_since = self.clock.now()
        self._ask("STAR:COUN:RESE")
        self._ask(f"{self._input}:COUN:RESE")
        self._last_count = self._counting_since, 0.0
        self._ask("REC:PLAY" if self._has_recorder else "TSGE8:ENAB ON")
        self._ends = self.clock.now() + duration_s

    def rate_hz(self) -> float:
        (then, before), asked = self._last_count, self.clock.now()
        count = self._number(f"{self._input}:COUN?")
        self._last_count = asked, count
        return (count - before) / max(self.clock.now() - then, 1e-3)

    def finished(self) -> bool:
        if not self._has_recorder:
            return self.clock.now() >= self._ends
        stage = self._ask("REC:STAG?").upper()
        if stage not in _STAGES:
            raise unexpected("REC:STAG?", stage)
        return stage != "PLAYING"

    def read(self) -> Recording:
        live_s = self._duration_s or 0.0
        pulses = self._number("STAR:COUN?")
        # The counter may or may not be gated by the record, which leaves a range of sync rates.
        counted_s = max(self.clock.now() - self._counting_since, live_s)
        sync_hz = float(np.clip(1e9 / self.axis.period_ns, pulses / counted_s, pulses / live_s))
        # Text has no checksum, so it is read twice.
        text = self._ask("HIST1:DATA?")
        if text != self._ask("HIST1:DATA?"):
            raise DeviceError("the histogram was read twice, and the two copies differ")
        counts = self._counts(text)
        complaint = None
        if self._reports_errors:
            code = int(self._number(f"{self._input}:HIRES:ERROR?"))
            if code:
                reason = _HIRES_ERRORS.get(code, "lower the rate or move the threshold")
                complaint = f"the Time Controller reports timing error {code}: {reason}"
        return Recording(counts, live_s, counts.sum(), live_s, sync_hz, complaint)

    def _counts(self, text: str) -> FloatArray:
        try:
            counts = np.array(json.loads(text), dtype=float)
        except (ValueError, TypeError, RecursionError):
            raise unexpected("HIST1:DATA?", text) from None
        if counts.shape != (self.axis.n_bins,):
            raise DeviceError(f"the histogram has {counts.size} bins, not {self.axis.n_bins}")
        return counts

    def _exchange(self, command: str) -> str:
        self.link.write(command)
        return self.link.read_until("\n").strip()

    def _ask(self, command: str) -> str:
        return _accepted(self._exchange(command), command)

    def _ask_if_known(self, command: str) -> str | None:
        """Return None if this firmware lacks the command. It asks twice, in case of noise."""
        for _ in range(2):
            if not (reply := self._exchange(command)).endswith(_UNKNOWN):
                return _accepted(reply, command)
        return None

    def _number(self, query: str) -> float:
        return _number(self._ask(query), query)

    def _set(self, header: str, value: int) -> None:
        self._ask(f"{header} {value}")
        confirm(header, self._number(f"{header}?"), value, 1e-6 * value)

    def _set_word(self, header: str, word: str) -> None:
        self._ask(f"{header} {word}")
        if (found := self._ask(f"{header}?").upper()) not in (word, word[:4]):  # Or short form.
            raise DeviceError(f"{header} reads back as {found[:80]!r}, not {word}")


def _accepted(reply: str, command: str) -> str:
    if not reply.isascii() or any(refusal in reply for refusal in _REFUSALS):
        raise unexpected(command, reply)
    return reply


def _number(reply: str, query: str) -> float:
    return number(re.sub(r"(TB|V)$", "", reply), query)
