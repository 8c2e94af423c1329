"""A simulated Becker & Hickl SPC card, behind the functions of the SPCM library."""

import math
from ctypes import c_char, c_char_p, c_float, c_long, c_short, c_ushort

import numpy as np

from labloop_simulators.library import Out, Refusal, SimulatedLibrary

# Parameters, by their place in the header's list.
SYNC_FREQ_DIV, TAC_RANGE, TAC_GAIN, ADC_RESOLUTION, COLLECT_TIME = 5, 8, 9, 13, 15
STOP_ON_TIME, STOP_ON_OVFL, COUNT_INCR, DEAD_TIME_COMP = 18, 19, 21, 23
MODE, TRIGGER, RATE_COUNT_TIME = 27, 38, 40

_BAD_ID, _BAD_VALUE, _CANNOT_ARM, _DRIVER, _BAD_FUNCTION = -10, -11, -20, -27, -26
_RATES_NOT_READY, _NOT_ACTIVE, _IN_USE = -30, -33, -34
_ERRORS = {_DRIVER: "Error in WinDriver", _NOT_ACTIVE: "module not active"}
_SHORTEST_RANGE_NS, _BIN_DEPTH = 50, 65535
# The TAC's limits leave this share of the bins empty at each end.
_DEAD_EDGE = 0.01


class Spcm(SimulatedLibrary):
    """It reads no ini file. Its TAC suits the study; the driver must correct its other settings."""

    status, link_failure = c_short, _DRIVER
    # A structure is given by the type of the members that are written.
    header = {
        "SPC_init": (c_char_p,),
        "SPC_close": (),
        "SPC_get_mode": (),
        "SPC_get_init_status": (c_short,),
        "SPC_get_error_string": (c_short, Out(c_char), c_short),
        "SPC_get_eeprom_data": (c_short, Out(c_char)),
        "SPC_get_parameter": (c_short, c_short, Out(c_float)),
        "SPC_set_parameter": (c_short, c_short, c_float),
        "SPC_configure_memory": (c_short, c_short, c_short, Out(c_long)),
        "SPC_fill_memory": (c_short, c_long, c_long, c_ushort),
        "SPC_set_page": (c_short, c_long),
        "SPC_start_measurement": (c_short,),
        "SPC_stop_measurement": (c_short,),
        "SPC_test_state": (c_short, Out(c_short)),
        "SPC_clear_rates": (c_short,),
        "SPC_read_rates": (c_short, Out(c_float)),
        "SPC_read_data_block": (c_short, c_long, c_long, c_short, c_short, c_short, Out(c_ushort)),
    }

    def power_up(self) -> None:
        axis = self.bench.layout.axis
        self.module, self.fill_s = self.either([0, 2]), self.either([0.0, 0.01])
        self.serial, self.mode, self.held_by_another = self.options["serial"], 0, False
        self.active = False
        self.n_bins = next((n for n in (64, 256, 1024) if n >= axis.n_bins), 4096)
        window_ns = self.n_bins * axis.bin_width_ns
        gain = min(math.ceil(_SHORTEST_RANGE_NS / window_ns), 15)
        self.ini = {
            SYNC_FREQ_DIV: 1,
            TAC_RANGE: max(window_ns * gain, _SHORTEST_RANGE_NS),
            TAC_GAIN: gain,
            ADC_RESOLUTION: 10,
            COLLECT_TIME: 0.01,
            STOP_ON_TIME: 0,
            STOP_ON_OVFL: 1,
            COUNT_INCR: 4,
            DEAD_TIME_COMP: 1,
            MODE: 1,
            TRIGGER: 1,
            RATE_COUNT_TIME: 1.0,
        }

    def require(self, module: int) -> None:
        if not self.active or module != self.module:
            raise Refusal(_NOT_ACTIVE)

    def SPC_init(self, ini_file: str) -> int:
        if self.held_by_another:
            return _IN_USE
        self.active, self.parameters = True, dict(self.ini)
        self.block_length, self.filled_at_s, self.gate_opened_s = 0, 0.0, math.inf
        self.bench.stop_record()
        self.bench.clear_record()
        return 0

    def SPC_close(self) -> None:
        self.active = False

    def SPC_get_mode(self) -> int:
        return self.mode

    def SPC_get_init_status(self, module: int) -> int:
        if module == self.module and self.held_by_another:
            return -6
        return 0 if self.active and module == self.module else -1

    def SPC_get_error_string(self, code: int, max_length: int) -> str:
        return _ERRORS.get(code, f"error {code}")[:max_length]

    def SPC_get_eeprom_data(self, module: int) -> str:
        self.require(module)
        return "".join(text[:15].ljust(16, "\0") for text in ("SPC-150", self.serial, "2020-01-01"))

    def SPC_get_parameter(self, module: int, parameter: int) -> list[float]:
        self.require(module)
        if parameter not in self.parameters:
            raise Refusal(_BAD_ID)
        return [self.parameters[parameter]]

    def SPC_set_parameter(self, module: int, parameter: int, value: float) -> None:
        self.SPC_get_parameter(module, parameter)
        if parameter == COLLECT_TIME and not 1e-7 <= value <= 1e5:
            raise Refusal(_BAD_VALUE)
        self.parameters[parameter] = float(f"{value:.5g}")

    def SPC_configure_memory(self, module: int, adc_bits: int, routing_bits: int) -> list[int]:
        self.require(module)
        if self.parameters[MODE]:
            raise Refusal(_BAD_FUNCTION)
        if 2**adc_bits != self.n_bins or routing_bits:
            raise Refusal(_BAD_VALUE)
        self.block_length = self.n_bins
        return [64, 1, 1, 64, self.block_length]

    def SPC_fill_memory(self, module: int, block: int, page: int, value: int) -> int:
        self.require(module)
        if (block, page, value) != (-1, 0, 0):
            return _BAD_VALUE
        self.bench.clear_record()
        self.filled_at_s = self.bench.now() + self.fill_s
        return int(self.fill_s > 0)

    def SPC_set_page(self, module: int, page: int) -> None:
        self.require(module)

    def SPC_start_measurement(self, module: int) -> int:
        self.require(module)
        bench, parameters = self.bench, self.parameters
        if bench.recording or bench.now() < self.filled_at_s or not self.block_length:
            return _CANNOT_ARM
        ends = parameters[STOP_ON_TIME] and not parameters[TRIGGER]
        stretch = 1 + parameters[DEAD_TIME_COMP] * 100e-9 * bench.rate_hz()
        bench.start_record(parameters[COLLECT_TIME] * stretch if ends else math.inf)
        return 0

    def SPC_stop_measurement(self, module: int) -> None:
        self.require(module)
        self.bench.stop_record()

    def memory(self) -> np.ndarray:
        counts = np.zeros(self.n_bins, dtype=int)
        recorded = self.bench.counts()[: self.n_bins]
        counts[: len(recorded)] = recorded * self.parameters[COUNT_INCR]
        edge = math.ceil(_DEAD_EDGE * self.n_bins)
        counts[:edge] = counts[-edge:] = 0
        return counts

    def SPC_test_state(self, module: int) -> list[int]:
        self.require(module)
        if self.bench.recording:
            return [0x80]
        filling = self.bench.now() < self.filled_at_s
        # Bit 0x8000 is the sign of a short.
        return [-0x8000 * filling + 0x2 * int(self.memory().max() > _BIN_DEPTH)]

    def SPC_clear_rates(self, module: int) -> None:
        self.require(module)
        self.gate_opened_s = self.bench.now()

    def SPC_read_rates(self, module: int) -> list[float]:
        self.require(module)
        bench, gate_s = self.bench, self.parameters[RATE_COUNT_TIME]
        if bench.now() <= self.gate_opened_s + gate_s:
            raise Refusal(_RATES_NOT_READY)
        photons_hz = bench.rng.poisson(bench.rate_hz() * gate_s) / gate_s
        converted_hz = photons_hz if bench.sync_hz() else 0.0
        return [bench.sync_hz(), photons_hz, converted_hz, converted_hz]

    def SPC_read_data_block(
        self, module: int, block: int, page: int, reduction: int, first: int, last: int
    ) -> list[int]:
        self.require(module)
        if (block, page, reduction) != (0, 0, 1) or not 0 <= first <= last < self.block_length:
            raise Refusal(_BAD_VALUE)
        return np.minimum(self.memory()[first : last + 1], _BIN_DEPTH).tolist()
