"""The Keysight 53230A counter as a start-stop timer, with the histogram built on the PC.

The timer starts on a photon and stops on the next sync pulse. It times only some of the photons.
So their rate is counted separately before each record, and the live time is the number of timed
photons divided by that rate.
"""

from typing import Literal

import numpy as np

from labloop.instruments.devices import Recording
from labloop_drivers.devices.scpi import ScpiDevice
from labloop_drivers.links import LinkOptions
from labloop_drivers.wire import confirm, read_block

# The size of its memory. Asking for no more means that no reading is ever overwritten.
_MAX_READINGS = 1_000_000
_PHOTON_GATE_S = 0.1
_SYNC_GATE_S = 0.01


class KeysightOptions(LinkOptions):
    """The detector goes to input 1, and the sync to input 2."""

    threshold_v: float = 0.5
    sync_threshold_v: float = 0.5
    slope: Literal["POS", "NEG"] = "POS"
    sync_slope: Literal["POS", "NEG"] = "POS"


class Keysight53230A(ScpiDevice):
    Options = KeysightOptions
    # How many readings belong to the finished record; None if there is none to be read.
    _n_readings: int | None = None

    def connect(self) -> str:
        identity = self.identify()
        self._n_readings = None
        self.send("ABOR", "INP1:COUP DC", "INP1:IMP 50", "INP2:COUP DC", "INP2:IMP 50")
        return identity

    def start(self, duration_s: float) -> None:
        self.send("ABOR", "FORM:DATA ASC")
        self._sync_hz = self._count(2, _SYNC_GATE_S) / _SYNC_GATE_S
        self._detections = self._count(1, _PHOTON_GATE_S)
        self._configure("CONF:TINT (@1),(@2)", 1, 2)
        found = self.ask_number(f"SAMP:COUN {_MAX_READINGS}", "SAMP:COUN?")
        confirm("SAMP:COUN", found, _MAX_READINGS)
        self.send("FORM:DATA REAL,64", "FORM:BORD NORM", "INIT")
        self._began, self._duration_s = self.clock.now(), duration_s

    def _count(self, channel: int, gate_s: float) -> float:
        self._configure(f"CONF:TOT:TIM {gate_s},(@{channel})", channel)
        return self.ask_number("READ?")

    def _configure(self, function: str, *channels: int) -> None:
        options = self.options
        levels_v = {1: options.threshold_v, 2: options.sync_threshold_v}
        slopes = {1: options.slope, 2: options.sync_slope}
        # CONF turns auto-level back on, so the inputs are set after it.
        inputs = [
            f"INP{n}:{word}"
            for n in channels
            for word in ("LEV:AUTO OFF", f"LEV {levels_v[n]:g}", f"SLOP {slopes[n]}")
        ]
        self.send(function, *inputs)
        for n in channels:
            confirm(f"INP{n}:LEV", self.ask_number(f"INP{n}:LEV?"), levels_v[n], 0.01)

    def rate_hz(self) -> float:
        return self._detections / _PHOTON_GATE_S

    def finished(self) -> bool:
        if self.clock.now() < self._began + self._duration_s:
            return False
        # It cannot stop by itself, and no manual says that readings survive ABOR. So it runs until
        # the next start, and the record is the readings that it holds now.
        self._n_readings = min(int(self.ask_number("DATA:POIN?")), _MAX_READINGS)
        self._duration_s = self.clock.now() - self._began
        return True

    def read(self) -> Recording | None:
        n_readings, self._n_readings = self._n_readings, None  # R? erases what it returns.
        if n_readings is None:
            return None
        intervals_s = np.empty(0)
        if n_readings:
            self.link.write(f"R? {n_readings}\n")
            intervals_s = np.frombuffer(read_block(self.link, 8 * n_readings), ">f8")
        axis = self.axis
        # A missed reading is 9.91e37.
        intervals_ns = 1e9 * intervals_s[(intervals_s >= 0) & (intervals_s < 1)]
        # The stop may be a later pulse than the next, if that one came too soon to be timed.
        times_ns = -intervals_ns % axis.period_ns
        counts, _ = np.histogram(times_ns, axis.n_bins, (0, axis.n_bins * axis.bin_width_ns))
        rate_hz = self.rate_hz()
        live_s = min(len(times_ns) / rate_hz, self._duration_s) if rate_hz else self._duration_s
        return Recording(
            counts.astype(float), live_s, self._detections, _PHOTON_GATE_S, self._sync_hz
        )
