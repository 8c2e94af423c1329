"""Simulated SCPI devices: the configurable histogrammer and changer, and the Keysight 53230A."""

import re

import numpy as np

from labloop_simulators.device import SimulatedDevice, to_number


class _Scpi(SimulatedDevice):
    transport = "socket"
    identity = ""

    def power_up(self) -> None:
        self.errors: list[str] = []
        self.identify, self.error_query = "*IDN?", "SYST:ERR?"

    def answer(self, request: str) -> str | bytes:
        request = request.strip()
        if request == self.identify:
            return f"{self.identity}\n"
        if request == self.error_query:
            return (self.errors.pop(0) if self.errors else '+0,"No error"') + "\n"
        if request == "*CLS":
            self.errors.clear()
            return ""
        reply = self.carry_out(request)
        if reply is None:
            self.errors = [*self.errors[:19], '-113,"Undefined header"']
        if isinstance(reply, str) and reply:
            return reply + "\n"
        return reply or ""

    def carry_out(self, request: str) -> str | bytes | None:
        """Return the reply, empty for a command, or None if the request is not understood."""
        raise NotImplementedError


def _definite_block(data: bytes) -> bytes:
    return f"#{len(str(len(data)))}{len(data)}".encode() + data


class ScpiHistogrammer(_Scpi):
    identity = "labloop,Simulated histogrammer,0,1.0"

    def power_up(self) -> None:
        super().power_up()
        words = self.words = self.options["commands"]
        self.identify, self.error_query = words["identify"], words["error"]
        self.values = {
            words["bins"]: 1024.0,
            words["bin_width_ps"]: 100.0,
            words["duration_s"]: 1.0,
        }
        self.indefinite = self.either([False, True])

    def carry_out(self, request: str) -> str | bytes | None:
        bench, words = self.bench, self.words
        header, _, argument = request.rpartition(" ")
        if request.endswith("?") and request[:-1] in self.values:
            return f"{self.values[request[:-1]]:+.9E}"
        if request == words["finished"]:
            return "0" if bench.recording else "1"
        if request == words["photon_rate_hz"]:
            return f"{bench.rate_hz():+.6E}"
        if request == words["sync_rate_hz"]:
            return f"{bench.recorded_sync_hz():+.6E}"
        if request == words["data"]:
            return self.block()
        if header in self.values and (value := to_number(argument)) is not None and value > 0:
            self.values[header] = value
            if header != words["duration_s"]:
                bench.clear_record()
        elif request == words["start"]:
            bench.start_record(self.values[words["duration_s"]])
        elif request == words["stop"]:
            bench.stop_record()
        elif request == words["clear"]:
            bench.clear_record()
        elif request not in words["setup"]:
            return None
        return ""

    def block(self) -> bytes:
        dtype = np.dtype(self.options["datatype"]).newbyteorder(self.options["byte_order"])
        counts = self.bench.counts()[: int(self.values[self.words["bins"]])]
        if dtype.kind != "f":
            counts = np.minimum(counts, min(np.iinfo(dtype).max, 2**62))
        data = counts.astype(dtype).tobytes()
        block = b"#0" + data if self.indefinite else _definite_block(data)
        return block + (b"\n" if self.options["block_terminator"] else b"")


class ScpiChanger(_Scpi):
    identity = "labloop,Simulated sample changer,0,1.0"

    def power_up(self) -> None:
        super().power_up()
        self.identify = self.options["identify"]
        self.move = re.escape(self.options["move"]).replace(r"\{position\}", "([0-9]{1,4})")

    def carry_out(self, request: str) -> str | None:
        if request == self.options["position"]:
            return "0" if self.bench.moving(self.role) else f"{self.bench.positions[self.role]:g}"
        if found := re.fullmatch(self.move, request):
            self.bench.move(self.role, int(found[1]))
            return ""
        return None


class Keysight53230A(_Scpi):
    identity = "Agilent Technologies,53230A,MY00000000,02.05"

    def power_up(self) -> None:
        super().power_up()
        self.readings_per_s = self.either([20_000, 75_000])
        self.abort_erases = self.either([True, False])
        self.settings: dict[str, str] = {}
        self.gate: tuple[float, str] | None = None
        self.readings = np.empty(0)
        self.running = False

    def carry_out(self, request: str) -> str | bytes | None:
        header, _, argument = request.partition(" ")
        if header in ("CONF:TINT", "CONF:TOT:TIM"):
            return self.configure(header, argument)
        if re.fullmatch(r"INP[12]:(COUP|IMP|LEV|LEV:AUTO|SLOP)|SAMP:COUN|FORM:(DATA|BORD)", header):
            self.settings[header] = argument
        elif request.endswith("?") and request[:-1] in self.settings:
            return self.settings[request[:-1]]
        elif request == "READ?" and self.gate:
            return self.totalize(*self.gate)
        elif request == "INIT":
            self.readings, self.running = np.empty(0), True
            self.bench.clear_record()
            self.bench.start_record(1e6)
            self.seen, self.seen_s = self.bench.counts(), 0.0
        elif request == "ABOR":
            self.abort()
        elif request == "DATA:POIN?":
            self.collect()
            return f"{len(self.readings):+d}"
        elif found := re.fullmatch(r"R\?(?: ([0-9]{1,7}))?", request):
            self.collect()
            return self.read_and_erase(int(found[1] or len(self.readings)))
        else:
            return None
        return ""

    def configure(self, header: str, argument: str) -> str | None:
        gate = re.fullmatch(r"([0-9.]+),\(@([12])\)", argument)
        is_valid = gate if header == "CONF:TOT:TIM" else argument == "(@1),(@2)"
        if not is_valid:
            return None
        self.gate = (to_number(gate[1]) or 0.1, gate[2]) if gate else None
        self.settings |= {"INP1:LEV:AUTO": "ON", "INP2:LEV:AUTO": "ON", "SAMP:COUN": "1"}
        return ""

    def triggers(self, channel: str) -> bool:
        """Auto-level does not find narrow pulses."""
        return self.settings[f"INP{channel}:LEV:AUTO"] == "OFF"

    def totalize(self, gate_s: float, channel: str) -> str:
        bench = self.bench
        pulses, detections = bench.pulses, bench.detections
        bench.sleep(gate_s)
        photons = bench.rng.poisson(bench.detections - detections)
        count = photons if channel == "1" else round(bench.pulses - pulses)
        return f"{count * self.triggers(channel):+.14E}"

    def abort(self) -> None:
        self.collect()
        self.bench.stop_record()
        self.running = False
        if self.abort_erases:
            self.readings = np.empty(0)

    def collect(self) -> None:
        """Add to the memory the photons that were timed since the last look, and one miss."""
        bench, axis = self.bench, self.bench.layout.axis
        if not (self.running and self.gate is None and self.triggers("1") and self.triggers("2")):
            return
        if not (new_s := bench.recorded_s - self.seen_s):
            return
        counts = bench.counts() - self.seen
        self.seen, self.seen_s = bench.counts(), bench.recorded_s
        room = (to_number(self.settings["SAMP:COUN"]) or 1) - len(self.readings)
        most = max(min(self.readings_per_s * new_s, room), 0)
        timed = bench.rng.binomial(counts, min(0.99 * most / max(counts.sum(), 1), 1.0))
        bins = np.repeat(np.arange(axis.n_bins), timed)
        times_ns = (bins + bench.rng.random(len(bins))) * axis.bin_width_ns
        intervals_s = (axis.period_ns - times_ns).clip(0) * 1e-9
        self.readings = np.concatenate([self.readings, intervals_s, [9.91e37]])

    def read_and_erase(self, at_most: int) -> bytes | str:
        readings, self.readings = np.split(self.readings, [at_most])
        if not len(readings):
            self.errors.append('-230,"Data corrupt or stale"')
            return ""
        if self.settings.get("FORM:DATA") != "REAL,64":
            return _definite_block(",".join(f"{r:+.14E}" for r in readings).encode()) + b"\n"
        order = "<" if self.settings.get("FORM:BORD") == "SWAP" else ">"
        return _definite_block(readings.astype(f"{order}f8").tobytes()) + b"\n"
