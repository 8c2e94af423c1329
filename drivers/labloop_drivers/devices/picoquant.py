"""PicoQuant MultiHarp, HydraHarp, PicoHarp 330 and TimeHarp 260 units, through snAPI."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from pydantic import PositiveInt

from labloop.core.errors import InstrumentError
from labloop.instruments.devices import BIN_WIDTH_TOLERANCE, DeviceError, Recording
from labloop_drivers.vendor import VendorDevice, VendorOptions, recoverable

# The fastest sync that each model takes undivided. Other models get the HydraHarp's limit.
_MAX_SYNC_MHZ = {"MultiHarp": 75.0, "PicoHarp 330": 75.0, "": 12.5}


class PicoQuantOptions(VendorOptions):
    """`ini_file` is snAPI's own device configuration, with trigger levels and offsets."""

    channel: PositiveInt = 1
    ini_file: str | None = None


class PicoQuant(VendorDevice):
    Options = PicoQuantOptions
    EXTRA = "picoquant"
    _api: Any = None

    @recoverable()
    def connect(self) -> str:
        self.close()
        self._duration_ms: int | None = None
        self._api = _session(self.load("snAPI.Main").snAPI)
        api = self._api
        api.getDeviceIDs()  # It may have been plugged in again.
        _must(api.getDevice(self.options.serial), "getDevice")
        _must(api.initDevice(self.load("snAPI.Constants").MeasMode.Histogram), "initDevice")
        if self.options.ini_file:
            _must(api.loadIniConfig(self.options.ini_file), "loadIniConfig")
        self._divide_sync()
        base_ps, width_ps = api.deviceConfig["BaseResolution"], 1000 * self.axis.bin_width_ns
        _must(api.device.setBinning(max(round(math.log2(width_ps / base_ps)), 0)), "setBinning")
        _must(api.getDeviceConfig(), "getDeviceConfig")
        config = api.deviceConfig
        if not math.isclose(config["Resolution"], width_ps, rel_tol=BIN_WIDTH_TOLERANCE):
            raise InstrumentError(
                f"histogrammer: its bins are {base_ps:g} ps times a power of two, so "
                f"instrument.bin_width_ns cannot be {self.axis.bin_width_ns:.5g}"
            )
        if config["NumBins"] < self.axis.n_bins:
            raise InstrumentError(
                f"histogrammer: it has only {config['NumBins']} bins; reduce instrument.bins"
            )
        return f"{config['Model']} {config['ID']}"

    def _divide_sync(self) -> None:
        """Raise the divider of `ini_file` only as far as needed, since a larger one adds jitter."""
        config = self._api.deviceConfig
        limit_mhz = next(mhz for name, mhz in _MAX_SYNC_MHZ.items() if name in config["Model"])
        divider = config["SyncDiv"]
        while 1000 / self.axis.period_ns / divider > limit_mhz:
            divider *= 2
        _must(self._api.device.setSyncDiv(divider), f"setSyncDiv({divider})")

    def close(self) -> None:
        api, self._api = self._api, None
        if api is not None:
            api.closeDevice(allDevices=False)

    @recoverable()
    def start(self, duration_s: float) -> None:
        histogram = self._api.histogram
        histogram.stopMeasure()
        # Zero would mean no end.
        self._duration_ms = max(round(1000 * duration_s), 1)
        _must(histogram.measure(acqTime=self._duration_ms, waitFinished=False), "measure")

    @recoverable()
    def rate_hz(self) -> float:
        return float(self._api.device.getCountRates()[self.options.channel])

    @recoverable()
    def finished(self) -> bool:
        return bool(self._api.histogram.isFinished())

    @recoverable()
    def read(self) -> Recording | None:
        if self._duration_ms is None:  # Reconnecting has initialised the device.
            return None
        data, _ = self._api.histogram.getData()
        # Row 0 is the sync. The rows are views of a buffer that snAPI reuses.
        counts = np.array(data[self.options.channel], dtype=float)
        live_s, sync_hz = self._duration_ms / 1000, float(self._api.device.getCountRates()[0])
        # Photons after the study's last bin load the detector too.
        return Recording(counts[: self.axis.n_bins], live_s, counts.sum(), live_s, sync_hz)


@cache
def _session(open_session: Callable[[], object]) -> object:
    """Keep one for the process: when any snAPI object is collected, it ends the live session."""
    return open_session()


def _must(succeeded: bool, call: str) -> None:
    if not succeeded:
        raise DeviceError(f"snAPI's {call} failed")
