"""A simulated ID Quantique Time Controller. The seed picks its dialect and its unknown habits."""

import json
import re

from labloop_simulators.device import SimulatedDevice, to_number

_INVALID = "SCPI_ERR_INVALID_CMD"
_BAD_TYPE = "SCPI_ERR_PARAM_TYPE"
_COMMON = (
    r"DEVI:(RES|SYNC)|(STAR|INPU[1-4]):(ENAB|THRE|EDGE|COUP|SELE|COUN:MODE)|DELA\d:(LINK|VALU)"
    r"|TSCO\d:(FIR:LINK|OPIN|WIND:ENAB)|HIST1:(MIN|BWID|BCOU)"
)
_RECORDER = r"HIST1:(REF|STOP|ENAB):LINK|REC:(TRIG:ARM:MODE|ENAB|NUM|DUR)"
_GENERATOR = r"HIST1:INPO:(REF|STOP|ENAB):LINK|TSGE8:(ENAB|ONES:PWID)"
_TIMES = ("HIST1:MIN", "HIST1:BWID", "REC:DUR", "TSGE8:ONES:PWID")


class TimeController(SimulatedDevice):
    transport = "zmq"

    def power_up(self) -> None:
        self.has_recorder = self.either([True, True, False])
        self.identity = self.either(["IDQ,Time Controller,0000,1.0", "ID900 Time Controller"])
        self.acknowledgement = self.either(["", "Value set"])
        self.playing, self.idle = self.either([("PLAYING", "STOPPED"), ("PLAYing", "IDLE")])
        self.counters_gated = self.either([True, False])
        self.play_clears = self.either([True, False])
        self.time_unit = self.either(["TB", ""])
        # An ID900 where that suits the axis, and otherwise an ID1000.
        self.hires_ps = 1 if round(1000 * self.bench.layout.axis.bin_width_ns) % 13 else 13
        self.settings = {"DEVI:RES": "LOWRES", "HIST1:BCOU": "1000", "HIST1:BWID": "100"}
        self.zeroed_at = {"STAR": 0.0, "INPU": 0.0}

    def answer(self, request: str) -> str:
        replies, branch = [], ""
        for statement in request.strip().upper().split(";"):
            whole = statement[1:] if statement.startswith(":") else branch + statement
            header, _, argument = whole.partition(" ")
            branch = header.rpartition(":")[0] + ":"
            replies.append(self.query(header[:-1]) if "?" in header else self.act(header, argument))
        return "\n".join(replies)

    def count(self, name: str) -> float:
        bench = self.bench
        if self.counters_gated:
            return bench.recorded_pulses if name == "STAR" else bench.recorded_detections
        return bench.pulses if name == "STAR" else bench.detections

    def query(self, header: str) -> str:
        if header == "*IDN":
            return self.identity
        if header == "REC:STAG" and self.has_recorder:
            return self.playing if self.bench.recording else self.idle
        if header == "DEVI:RES:BWID":
            return str(self.hires_ps if self.settings["DEVI:RES"] == "HIRES" else 100)
        if re.fullmatch(r"(STAR|INPU[1-4]):COUN", header):
            return str(round(self.count(header[:4]) - self.zeroed_at[header[:4]]))
        if re.fullmatch(r"INPU[1-4]:HIRES:ERROR", header):
            return "2" if self.bench.sync_hz() > 25e6 else "0"
        if header == "HIST1:DATA":
            counts = self.bench.counts()[: int(self.settings["HIST1:BCOU"])] * self.wired()
            return json.dumps(counts.tolist(), separators=(",", ":"))
        if header in self.settings:
            return self.settings[header] + (self.time_unit if header in _TIMES else "")
        return _INVALID

    def wired(self) -> bool:
        branch, gate = ("HIST1", "REC") if self.has_recorder else ("HIST1:INPO", "TSGE8")
        n = self.options["input"]
        needed = {
            f"{branch}:REF:LINK": "STAR",
            f"{branch}:STOP:LINK": f"TSCO{n + 4}",
            f"{branch}:ENAB:LINK": gate,
            f"INPU{n}:ENAB": "ON",
            "STAR:ENAB": "ON",
        }
        return needed.items() <= self.settings.items()

    def act(self, header: str, argument: str) -> str:
        bench = self.bench
        if header == "HIST1:FLUS":
            bench.clear_record()
            return "Flushed Histogram!"
        if re.fullmatch(r"(STAR|INPU[1-4]):COUN:RESE", header):
            self.zeroed_at[header[:4]] = self.count(header[:4])
            return "Counter value set to 0 "
        if re.fullmatch(r"INPU[1-4]:HIRES:ERROR:CLEAR", header):
            return "Cleared Highres errors"
        if header == "REC:PLAY" and self.has_recorder:
            self.play("REC:DUR")
        elif header == "REC:STOP" and self.has_recorder:
            bench.stop_record()
        elif re.fullmatch(f"{_COMMON}|{_RECORDER if self.has_recorder else _GENERATOR}", header):
            return self.assign(header, argument)
        else:
            return _INVALID
        return self.acknowledgement

    def assign(self, header: str, argument: str) -> str:
        if header in (*_TIMES, "HIST1:BCOU"):
            if (value := to_number(argument.removesuffix("TB"))) is None or value < 0:
                return _BAD_TYPE
            argument = str(min(int(value), 16384) if header == "HIST1:BCOU" else int(value))
        elif not (argument and argument.isascii()):
            return _BAD_TYPE
        self.settings[header] = argument
        if header in ("HIST1:BCOU", "HIST1:BWID"):
            self.bench.clear_record()
        elif header == "TSGE8:ENAB" and argument == "ON":
            self.play("TSGE8:ONES:PWID")
        elif header == "TSGE8:ENAB":
            self.bench.stop_record()
        return self.acknowledgement

    def play(self, duration: str) -> None:
        if self.play_clears:
            self.bench.clear_record()
        self.bench.start_record(int(self.settings.get(duration, 0)) / 1e12)
