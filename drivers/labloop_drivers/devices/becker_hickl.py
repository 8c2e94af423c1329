"""Becker & Hickl SPC cards that build histograms in their own memory, through the SPCM library."""

import math
import os
from ctypes import POINTER, c_char, c_char_p, c_float, c_long, c_short, c_ushort, c_void_p
from enum import IntEnum

import numpy as np

from labloop.core.errors import InstrumentError
from labloop.instruments.devices import BIN_WIDTH_TOLERANCE, DeviceError, Recording
from labloop_drivers.c_library import LibraryDevice, LibraryOptions, text_of
from labloop_drivers.wire import confirm, poll


class _Parameter(IntEnum):
    SYNC_FREQ_DIV = 5
    TAC_RANGE = 8
    TAC_GAIN = 9
    ADC_RESOLUTION = 13
    COLLECT_TIME = 15
    STOP_ON_TIME = 18
    STOP_ON_OVFL = 19
    COUNT_INCR = 21
    DEAD_TIME_COMP = 23
    MODE = 27
    TRIGGER = 38
    RATE_COUNT_TIME = 40


# The rate counters' shortest gate, and the only one that every model has.
_GATE_S = 0.05
# One histogram, one count per photon, no trigger. Dead-time compensation would make it longer.
_FORCED = {
    _Parameter.MODE: 0,
    _Parameter.TRIGGER: 0,
    _Parameter.STOP_ON_TIME: 1,
    _Parameter.STOP_ON_OVFL: 0,
    _Parameter.COUNT_INCR: 1,
    _Parameter.DEAD_TIME_COMP: 0,
    _Parameter.RATE_COUNT_TIME: _GATE_S,
}
_OVERFLOWED, _ARMED, _CLEARING = 0x2, 0x80, 0x8000
_RATES_NOT_READY = -30
_LONGEST_WAIT_S = 2.5
_N_MODULES = 8
_START_UP_FAULTS = {6: "in use by another program, such as SPCM"} | dict.fromkeys(
    (8, 10, 11, 12), "without a valid licence for the library"
)


class SpcOptions(LibraryOptions):
    """`ini_file` holds the discriminator and TAC settings, as the library reads them."""

    ini_file: str
    library: str = "C:/Program Files (x86)/BH/SPCM/DLL/spcm64.dll"


class BeckerHickl(LibraryDevice[SpcOptions]):
    Options = SpcOptions
    STATUS = c_short
    SIGNATURES = {
        "SPC_init": (c_char_p,),
        "SPC_close": (),
        "SPC_get_mode": (),
        "SPC_get_init_status": (c_short,),
        "SPC_get_error_string": (c_short, c_char_p, c_short),
        "SPC_get_eeprom_data": (c_short, c_void_p),
        "SPC_get_parameter": (c_short, c_short, POINTER(c_float)),
        "SPC_set_parameter": (c_short, c_short, c_float),
        "SPC_configure_memory": (c_short, c_short, c_short, c_void_p),
        "SPC_fill_memory": (c_short, c_long, c_long, c_ushort),
        "SPC_set_page": (c_short, c_long),
        "SPC_start_measurement": (c_short,),
        "SPC_stop_measurement": (c_short,),
        "SPC_test_state": (c_short, POINTER(c_short)),
        "SPC_clear_rates": (c_short,),
        "SPC_read_rates": (c_short, POINTER(c_float)),
        "SPC_read_data_block": (c_short, c_long, c_long, *[c_short] * 3, POINTER(c_ushort)),
    }
    _initialised = False

    def connect(self) -> str:
        self.close()
        self._duration_s: float | None = None
        # This fails if any card in the PC does, so its result matters only if ours is missing.
        code = self.status("SPC_init", os.fsencode(self.options.ini_file))
        self._initialised = True
        model = self._find_card(code)
        if self.call("SPC_get_mode"):
            raise DeviceError("the library is simulating a card; set simulation = 0 in ini_file")
        for parameter, value in _FORCED.items():
            self._set(parameter, value)
        if self._get(_Parameter.SYNC_FREQ_DIV) != 1:
            raise InstrumentError(
                "histogrammer: a divided sync spreads the photons over several periods; set "
                "sync_freq_div = 1 in ini_file, and measure the IRF again"
            )
        bits = self._adc_bits()
        self._set(_Parameter.ADC_RESOLUTION, bits)
        self.call("SPC_configure_memory", self._module, bits, 0, (c_long * 5)())
        return f"{model} {self.options.serial}"

    def _find_card(self, init_code: int) -> str:
        others = []
        for self._module in range(_N_MODULES):
            status = self.status("SPC_get_init_status", self._module)
            if status == 0:
                # Model and serial number take 16 bytes each; the rest is left room to grow.
                eeprom = (c_char * 1024)()
                self.call("SPC_get_eeprom_data", self._module, eeprom)
                if (serial := text_of(eeprom.raw[16:32])) == self.options.serial:
                    return text_of(eeprom.raw[:16])
                others.append(serial)
            elif -status in _START_UP_FAULTS:
                others.append(f"a card {_START_UP_FAULTS[-status]}")
        if init_code < 0 and not others:
            raise self.failure("SPC_init", init_code)
        raise self.not_found(others)

    def _adc_bits(self) -> int:
        """Leave the TAC alone, since the instrument response was measured with it as it is."""
        window_ns = self._get(_Parameter.TAC_RANGE) / self._get(_Parameter.TAC_GAIN)
        axis, choices = self.axis, (6, 8, 10, 12)
        for bits in choices:
            fits = math.isclose(window_ns / 2**bits, axis.bin_width_ns, rel_tol=BIN_WIDTH_TOLERANCE)
            if fits and axis.n_bins <= 2**bits:
                return bits
        possible = ", ".join(f"{2**bits} of {window_ns / 2**bits:.6g} ns" for bits in choices)
        raise InstrumentError(
            f"histogrammer: it cannot record {axis.n_bins} bins of {axis.bin_width_ns:.6g} ns. "
            f"With the TAC settings in ini_file it records {possible}; give one of these as "
            "instrument.bins and instrument.bin_width_ns"
        )

    def close(self) -> None:
        if self._initialised:
            self._initialised = False
            self.status("SPC_close")

    def explain(self, code: int) -> str:
        words = (c_char * 256)()
        self.status("SPC_get_error_string", code, words, len(words) - 1)
        return text_of(words.raw)

    def _get(self, parameter: _Parameter) -> float:
        value = c_float()
        self.call("SPC_get_parameter", self._module, parameter, value)
        return value.value

    def _set(self, parameter: _Parameter, value: float) -> float:
        """Return the value as the card has rounded it."""
        self.call("SPC_set_parameter", self._module, parameter, value)
        found = self._get(parameter)
        confirm(parameter.name, found, value, 0.01 * value)
        return found

    def _state(self) -> int:
        state = c_short()
        self.call("SPC_test_state", self._module, state)
        return state.value

    def start(self, duration_s: float) -> None:
        if not self.finished():
            self.call("SPC_stop_measurement", self._module)
        self._duration_s = self._set(_Parameter.COLLECT_TIME, duration_s)
        self._photon_rates_hz: list[float] = []
        self._sync_hz = math.inf
        if self.call("SPC_fill_memory", self._module, -1, 0, 0):
            failure = "its memory was not cleared in time"
            poll(self.clock, lambda: not self._state() & _CLEARING, _LONGEST_WAIT_S, failure)
        self.call("SPC_set_page", self._module, 0)
        self.call("SPC_start_measurement", self._module)

    def rate_hz(self) -> float:
        """Count again, since the counters may hold a gate from before the shutter opened."""
        rates_hz = (c_float * 4)()

        def ready() -> bool:
            code = self.status("SPC_read_rates", self._module, rates_hz)
            if code < 0 and code != _RATES_NOT_READY:
                raise self.failure("SPC_read_rates", code)
            return code >= 0

        self.call("SPC_clear_rates", self._module)
        self.clock.sleep(_GATE_S)
        poll(self.clock, ready, _LONGEST_WAIT_S, "its rate counters were not ready in time")
        # The discriminator's rate is the detector's whole load, even outside the TAC's window.
        sync_hz, discriminator_hz = rates_hz[:2]
        self._photon_rates_hz.append(discriminator_hz)
        self._sync_hz = min(self._sync_hz, sync_hz)
        return discriminator_hz

    def finished(self) -> bool:
        return not self._state() & _ARMED

    def read(self) -> Recording | None:
        if self._duration_s is None:  # Reconnecting has initialised the card.
            return None
        self.rate_hz()
        counts = (c_ushort * self.axis.n_bins)()
        self.call("SPC_read_data_block", self._module, 0, 0, 1, 0, len(counts) - 1, counts)
        overflow = "a bin passed 65,535 counts; reduce instrument.guards.slice_s"
        return Recording(
            np.array(counts, dtype=float),
            self._duration_s,
            sum(self._photon_rates_hz) * _GATE_S,
            len(self._photon_rates_hz) * _GATE_S,
            self._sync_hz,
            overflow if self._state() & _OVERFLOWED else None,
        )
