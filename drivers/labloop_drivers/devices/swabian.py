"""Swabian Instruments Time Taggers.

A Time Tagger 20 carries about 8 million tags a second, fewer than most sources give pulses. So the
conditional filter passes only the first sync pulse after each photon, and that pulse is moved
back by one period to stand for the one that came before the photon.
"""

import math
from typing import Any

import numpy as np

from labloop.core.errors import InstrumentError
from labloop.instruments.devices import BIN_WIDTH_TOLERANCE, DeviceError, Recording
from labloop_drivers.vendor import VendorDevice, VendorOptions, recoverable
from labloop_drivers.wire import confirm

# The filter hides the sync's rate, so that is counted before each record, divided down to this.
_DIVIDED_SYNC_HZ = 2e6
_SYNC_GATE_S = 0.05
# Photons that share a period share a sync pulse: 2.5% of them at the highest rate allowed, and
# some afterpulses. Fewer pulses than this for each photon mean that the sync was lost.
_LEAST_PULSES_PER_PHOTON = 0.9


class SwabianOptions(VendorOptions):
    """A negative channel number means the falling edge."""

    channel: int = 2
    sync_channel: int = 1
    threshold_v: float = 0.5
    sync_threshold_v: float = 0.5


class Swabian(VendorDevice):
    Options = SwabianOptions
    EXTRA = "swabian"
    _tagger: Any = None

    @recoverable()
    def connect(self) -> str:
        self.close()
        options, width_ps = self.options, 1000 * self.axis.bin_width_ns
        if not math.isclose(width_ps, round(width_ps), rel_tol=BIN_WIDTH_TOLERANCE):
            raise InstrumentError(
                "histogrammer: its bins are whole picoseconds, so instrument.bin_width_ns "
                f"cannot be {self.axis.bin_width_ns:.5g}"
            )
        self._library = library = self.load("Swabian.TimeTagger")
        self._tagger = tagger = library.createTimeTagger(options.serial)
        for channel, level_v in (
            (options.channel, options.threshold_v),
            (options.sync_channel, options.sync_threshold_v),
        ):
            tagger.setTriggerLevel(channel, level_v)
            confirm("the trigger level", tagger.getTriggerLevel(channel), level_v, 0.01)
        tagger.setConditionalFilter([options.channel], [options.sync_channel])
        self._period_ps = 1000 * self.axis.period_ns
        self._group = library.SynchronizedMeasurements(tagger)
        proxy = self._group.getTagger()
        self._histogram = library.Histogram(
            proxy, options.channel, options.sync_channel, round(width_ps), self.axis.n_bins
        )
        self._counter = library.Countrate(proxy, [options.sync_channel, options.channel])
        self._started = False
        return f"{tagger.getModel()} {tagger.getSerial()}"

    def close(self) -> None:
        tagger, self._tagger = self._tagger, None
        if tagger is not None:
            self._library.freeTimeTagger(tagger)

    @recoverable()
    def start(self, duration_s: float) -> None:
        self._group.stop()
        self._count_sync()
        self._tagger.setDelaySoftware(self.options.sync_channel, -round(self._period_ps))
        self._tagger.sync()
        self._tagger.clearOverflows()
        self._group.startFor(round(duration_s * 1e12), clear=True)
        self._started, self._last_count = True, (0, 0)

    def _count_sync(self) -> None:
        tagger, sync = self._tagger, self.options.sync_channel
        divider = math.ceil(1e9 / self.axis.period_ns / _DIVIDED_SYNC_HZ)
        tagger.setEventDivider(sync, divider)
        tagger.clearConditionalFilter()
        tagger.sync()
        self._group.startFor(round(_SYNC_GATE_S * 1e12), clear=True)
        if not self._group.waitUntilFinished(timeout=3000):
            raise DeviceError("it did not finish counting the sync pulses")
        tags = int(self._counter.getCountsTotal()[0])
        tagger.setConditionalFilter([self.options.channel], [sync])
        tagger.setEventDivider(sync, 1)
        self._sync_hz = tags * divider / _SYNC_GATE_S
        # An error in the period shifts the decay. The count is good only to a tag or two.
        if tags and abs(self._sync_hz * self._period_ps / 1e12 - 1) > 2 / tags:
            self._period_ps = 1e12 / self._sync_hz

    @recoverable()
    def rate_hz(self) -> float:
        then_ps, before = self._last_count
        count = int(self._counter.getCountsTotal()[1])
        now_ps = self._counter.getCaptureDuration()
        self._last_count = now_ps, count
        return 1e12 * (count - before) / (now_ps - then_ps) if now_ps > then_ps else 0.0

    @recoverable()
    def finished(self) -> bool:
        return not self._group.isRunning()

    @recoverable()
    def read(self) -> Recording | None:
        if not self._started:  # Reconnecting has made a new histogram.
            return None
        counts = np.array(self._histogram.getData(), dtype=float)
        # It pairs a photon with every earlier sync, so later bins repeat the first period.
        counts[math.ceil(self.axis.period_ns / self.axis.bin_width_ns - 1e-6) :] = 0
        live_s = self._histogram.getCaptureDuration() / 1e12
        pulses, photons = self._counter.getCountsTotal()
        sync_hz = self._sync_hz
        if pulses < _LEAST_PULSES_PER_PHOTON * photons:
            sync_hz *= float(pulses / photons)
        complaint = None
        if self._tagger.getOverflows():
            complaint = "the Time Tagger dropped events: its connection is too slow for this rate"
        # Photons after the study's last bin load the detector too.
        return Recording(counts, live_s, float(photons), live_s, sync_hz, complaint)
