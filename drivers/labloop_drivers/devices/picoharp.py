"""The PicoQuant PicoHarp 300, through version 3 of its library PHLib."""

import math
from ctypes import POINTER, c_char, c_char_p, c_double, c_int, c_uint
from typing import Annotated

import numpy as np
from pydantic import Field

from labloop.core.errors import InstrumentError
from labloop.instruments.devices import BIN_WIDTH_TOLERANCE, DeviceError, Recording
from labloop_drivers.c_library import LibraryDevice, LibraryOptions, text_of
from labloop_drivers.wire import confirm

_N_SLOTS, _EMPTY_SLOT = 8, -1
_SYNC, _DETECTOR = 0, 1
_N_BINS, _BIN_DEPTH = 65536, 65535
_BIN_WIDTHS_PS = tuple(4 * 2**binning for binning in range(8))
# An input is dead for 95 ns after each pulse.
_MAX_SYNC_MHZ, _DIVIDERS = 10.0, (1, 2, 4, 8)
# The rate meters' gate is 0.1 s, and the one in progress is spoilt by setting up.
_METERS_SETTLE_S = 0.2
_OVERFLOWED, _HARDWARE_FAULT = 0x40, 0x100

_Level = Annotated[int, Field(ge=0, le=800)]
_ZeroCross = Annotated[int, Field(ge=0, le=20)]


class PicoHarpOptions(LibraryOptions):
    """The pulses are negative, but the library takes their levels as positive numbers."""

    library: str = "phlib64.dll"
    level_mv: _Level = 50
    zero_cross_mv: _ZeroCross = 10
    sync_level_mv: _Level = 50
    sync_zero_cross_mv: _ZeroCross = 10
    sync_offset_ps: Annotated[int, Field(ge=-99_999, le=99_999)] = 0


class PicoHarp300(LibraryDevice[PicoHarpOptions]):
    Options = PicoHarpOptions
    STATUS = c_int
    SIGNATURES = {
        "PH_GetLibraryVersion": (c_char_p,),
        "PH_GetErrorString": (c_char_p, c_int),
        "PH_OpenDevice": (c_int, c_char_p),
        "PH_CloseDevice": (c_int,),
        "PH_Initialize": (c_int, c_int),
        "PH_Calibrate": (c_int,),
        "PH_SetSyncDiv": (c_int, c_int),
        "PH_SetInputCFD": (c_int, c_int, c_int, c_int),
        "PH_SetSyncOffset": (c_int, c_int),
        "PH_SetBinning": (c_int, c_int),
        "PH_SetOffset": (c_int, c_int),
        "PH_SetStopOverflow": (c_int, c_int, c_int),
        "PH_GetResolution": (c_int, POINTER(c_double)),
        "PH_GetCountRate": (c_int, c_int, POINTER(c_int)),
        "PH_ClearHistMem": (c_int, c_int),
        "PH_StartMeas": (c_int, c_int),
        "PH_StopMeas": (c_int,),
        "PH_CTCStatus": (c_int, POINTER(c_int)),
        "PH_GetHistogram": (c_int, POINTER(c_uint), c_int),
        "PH_GetFlags": (c_int, POINTER(c_int)),
    }
    _slot: int | None = None

    def connect(self) -> str:
        self.close()
        self._duration_ms: int | None = None
        options, binning, divider = self.options, self._binning(), self._divider()
        version = (c_char * 8)()
        self.call("PH_GetLibraryVersion", version)
        if not version.value.startswith(b"3."):  # Version 2 has these names, but other arguments.
            raise InstrumentError(
                f"histogrammer: {options.library} is version {text_of(version.raw)}; install 3.0"
            )
        self._open()
        self._do("PH_Initialize", 0)
        self._do("PH_Calibrate")
        self._do("PH_SetSyncDiv", divider)
        self._do("PH_SetInputCFD", _SYNC, options.sync_level_mv, options.sync_zero_cross_mv)
        self._do("PH_SetInputCFD", _DETECTOR, options.level_mv, options.zero_cross_mv)
        self._do("PH_SetSyncOffset", options.sync_offset_ps)
        self._do("PH_SetBinning", binning)
        self._do("PH_SetOffset", 0)
        self._do("PH_SetStopOverflow", 1, _BIN_DEPTH)
        self._do("PH_GetResolution", width_ps := c_double())
        confirm("the bin width in ps", width_ps.value, _BIN_WIDTHS_PS[binning])
        self.clock.sleep(_METERS_SETTLE_S)
        return f"PicoHarp 300 {options.serial}"

    def _binning(self) -> int:
        for binning, width_ps in enumerate(_BIN_WIDTHS_PS):
            if math.isclose(width_ps / 1000, self.axis.bin_width_ns, rel_tol=BIN_WIDTH_TOLERANCE):
                return binning
        raise InstrumentError(
            f"histogrammer: instrument.bin_width_ns cannot be {self.axis.bin_width_ns:.5g}; "
            f"choose from {', '.join(f'{width_ps / 1000:g}' for width_ps in _BIN_WIDTHS_PS)}"
        )

    def _divider(self) -> int:
        """Return the smallest sync divider that is enough, since a larger one adds jitter."""
        sync_mhz = 1000 / self.axis.period_ns
        return next((d for d in _DIVIDERS if sync_mhz / d <= _MAX_SYNC_MHZ), max(_DIVIDERS))

    def _open(self) -> None:
        """A unit tells its serial number only when it is opened."""
        others = []
        for self._slot in range(_N_SLOTS):
            code = self.status("PH_OpenDevice", self._slot, serial := (c_char * 8)())
            if code >= 0 and text_of(serial.raw) == self.options.serial:
                return
            if code != _EMPTY_SLOT:
                others.append(
                    text_of(serial.raw) if code >= 0 else f"one that reports {self.explain(code)}"
                )
                self.close()
        self._slot = None
        raise self.not_found(others)

    def close(self) -> None:
        slot, self._slot = self._slot, None
        if slot is not None:
            self.status("PH_CloseDevice", slot)

    def explain(self, code: int) -> str:
        self.status("PH_GetErrorString", words := (c_char * 40)(), code)
        return text_of(words.raw)

    def _do(self, name: str, *arguments: object) -> None:
        self.call(name, self._slot, *arguments)

    def _ask(self, name: str, *arguments: int) -> int:
        self._do(name, *arguments, value := c_int())
        return value.value

    def start(self, duration_s: float) -> None:
        self._do("PH_StopMeas")
        self._do("PH_ClearHistMem", 0)
        self._duration_ms = max(round(1000 * duration_s), 1)
        self._do("PH_StartMeas", self._duration_ms)

    def rate_hz(self) -> float:
        return self._ask("PH_GetCountRate", _DETECTOR)

    def finished(self) -> bool:
        return bool(self._ask("PH_CTCStatus"))

    def read(self) -> Recording | None:
        if self._duration_ms is None:  # Reconnecting has initialised the unit.
            return None
        self._do("PH_StopMeas")  # Needed even after the time is up.
        self._do("PH_GetHistogram", memory := (c_uint * _N_BINS)(), 0)
        flags, sync_hz = self._ask("PH_GetFlags"), self._ask("PH_GetCountRate", _SYNC)
        if flags & _HARDWARE_FAULT:
            raise DeviceError("it reports a hardware fault")
        overflow = "a bin reached 65,535 counts; reduce instrument.guards.slice_s"
        counts, live_s = np.array(memory, dtype=float), self._duration_ms / 1000
        return Recording(
            counts[: self.axis.n_bins],
            live_s,
            counts.sum(),  # Photons beyond the study's last bin load the detector too.
            live_s,
            sync_hz,
            overflow if flags & _OVERFLOWED else None,
        )
