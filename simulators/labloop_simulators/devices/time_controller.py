"""A simulated ID Quantique Time Controller. The seed chooses which variant is simulated."""

import json
import re

import numpy as np

from labloop_simulators.device import SimulatedDevice, to_number

_INVALID = "SCPI_ERR_INVALID_CMD"
_BAD_TYPE = "SCPI_ERR_PARAM_TYPE"
_COMMON = (
    r"DEVI:SYNC|STAR:DELAY|(STAR|INPU[1-4]):(ENAB|THRE|EDGE|COUP|SELE|COUN:MODE)|DELA\d:VALU"
    r"|TSCO\d:(OPIN|OPOUT?|WIND:ENAB)|HIST1:(MIN|BWID|BCOU)"
)
_RECORDER = (
    r"DELA\d:LINK|TSCO\d:FIR:LINK|HIST1:(REF|STOP|ENAB):LINK"
    r"|REC:(TRIG:ARM:MODE|ENAB|NUM|DUR)"
)
_GENERATOR = (
    r"DELA\d:INPO:LINK|TSCO\d:INPO:FIR:LINK|HIST1:INPO:(REF|STOP|ENAB):LINK"
    r"|TSGE8:(ENAB|ONES:PWID)"
)
_DURATIONS = ("REC:DUR", "TSGE8:ONES:PWID")
_TIMES = ("HIST1:MIN", "HIST1:BWID", *_DURATIONS)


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
        # The oldest ID900s set the resolution for each input, and keep no timing error code.
        self.oldest = self.either([True, False]) and self.hires_ps == 13 and not self.has_recorder
        resolution = "INPU[1-4]:MODE" if self.oldest else "DEVI:RES"
        self.setters = f"{_COMMON}|{resolution}|{_RECORDER if self.has_recorder else _GENERATOR}"
        self.tells_duration = self.either([True, False])
        self.settings = {"HIST1:BCOU": "1000", "HIST1:BWID": "100"}
        if not self.oldest:
            self.settings["DEVI:RES"] = "LOWRES"
        # What another program may have left behind.
        n = self.options["input"]
        self.settings |= {
            f"TSCO{n + 4}:OPOU": self.either(["ONLYFIR", "MUTE"]),
            f"DELA{n}:VALU": self.either(["0", "5000"]),
            f"INPU{n}:COUP": self.either(["DC", "AC"]),
            f"INPU{n}:SELE": self.either(["UNSHAPED", "LOOP"]),
        }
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
        if header == "DEVI:RES:BWID" and not self.oldest:
            return str(self.hires_ps if self.settings["DEVI:RES"] == "HIRES" else 100)
        if re.fullmatch(r"(STAR|INPU[1-4]):COUN", header):
            return str(round(self.count(header[:4]) - self.zeroed_at[header[:4]]))
        if re.fullmatch(r"INPU[1-4]:HIRES:ERROR", header) and not self.oldest:
            return "2" if self.bench.sync_hz() > 25e6 else "0"
        if header == "HIST1:DATA":
            delay_ns = int(self.settings[f"DELA{self.options['input']}:VALU"]) / 1000
            delay_bins = round(delay_ns / self.bench.layout.axis.bin_width_ns)
            counts = np.roll(self.bench.counts(), delay_bins) * self.wired()
            counts = counts[: int(self.settings["HIST1:BCOU"])]
            return json.dumps(counts.tolist(), separators=(",", ":"))
        if header in self.settings and (self.tells_duration or header not in _DURATIONS):
            return self.settings[header] + (self.time_unit if header in _TIMES else "")
        return _INVALID

    def wired(self) -> bool:
        port, gate = ("", "REC") if self.has_recorder else (":INPO", "TSGE8")
        n = self.options["input"]
        needed = {
            f"HIST1{port}:REF:LINK": "STAR",
            f"HIST1{port}:STOP:LINK": f"TSCO{n + 4}",
            f"HIST1{port}:ENAB:LINK": gate,
            f"TSCO{n + 4}{port}:FIR:LINK": f"DELA{n}",
            f"TSCO{n + 4}:OPOU": "ONLYFIR",
            f"DELA{n}{port}:LINK": f"INPU{n}",
            f"INPU{n}:COUP": "DC",
            f"INPU{n}:SELE": "UNSHAPED",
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
        if re.fullmatch(r"INPU[1-4]:HIRES:ERROR:CLEAR", header) and not self.oldest:
            return "Cleared Highres errors"
        if header == "REC:PLAY" and self.has_recorder:
            self.play("REC:DUR")
        elif header == "REC:STOP" and self.has_recorder:
            bench.stop_record()
        elif re.fullmatch(self.setters, header):
            return self.assign(header, argument)
        else:
            return _INVALID
        return self.acknowledgement

    def assign(self, header: str, argument: str) -> str:
        if header in (*_TIMES, "HIST1:BCOU") or header.endswith(":VALU"):
            if (value := to_number(argument.removesuffix("TB"))) is None or value < 0:
                return _BAD_TYPE
            argument = str(min(int(value), 16384) if header == "HIST1:BCOU" else int(value))
        elif not (argument and argument.isascii()):
            return _BAD_TYPE
        self.settings[header.replace("OPOUT", "OPOU")] = argument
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
