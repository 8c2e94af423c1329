"""Stand-ins for the makers' packages, on a simulated bench, with their signatures and limits."""

from types import SimpleNamespace

import numpy as np

# The fastest undivided sync, and the largest divider.
HARPS = {"MultiHarp 150 4P": (75e6, 16), "HydraHarp 400": (12.5e6, 16), "PicoHarp 330": (78e6, 8)}
TAGS_PER_S = 8e6


def snapi_modules(bench, model="HydraHarp 400"):
    width_ps = 1000 * bench.layout.axis.bin_width_ns
    max_sync_hz, max_divider = HARPS[model]
    # The library has one session, whichever object began it.
    library = SimpleNamespace(live=False, divider=1)

    def sync_hz():
        assert library.live, "exitAPI has freed the session"
        # Too fast a sync falls into the input's dead time, and every other pulse is missed.
        return bench.sync_hz() / (1 if bench.sync_hz() / library.divider <= max_sync_hz else 2)

    class Device:
        def __init__(self, parent):
            self.parent = parent

        def setBinning(self, binning=0):
            self.parent.deviceConfig["Resolution"] = width_ps / 2 * 2**binning
            return True

        def setSyncDiv(self, syncDiv=1):
            library.divider = self.parent.deviceConfig["SyncDiv"] = syncDiv
            return syncDiv in (1, 2, 4, 8, 16) and syncDiv <= max_divider

        def getCountRates(self):
            return np.array([sync_hz(), bench.rate_hz()], dtype=int)

    class Histogram:
        def measure(self, acqTime=1000, waitFinished=True, savePTU=False):
            assert isinstance(acqTime, int) and not waitFinished
            bench.clear_record()
            bench.start_record(acqTime / 1000)
            return library.live

        def stopMeasure(self):
            bench.stop_record()

        def isFinished(self):
            return not bench.recording

        def getData(self):
            data = np.zeros((2, 65536), dtype=np.uint32)
            axis = bench.layout.axis
            data[1, : axis.n_bins] = bench.counts()
            if (axis.n_bins + 1) * axis.bin_width_ns < axis.period_ns:  # The rest of the period.
                data[1, axis.n_bins] = max(bench.recorded_detections - data.sum(), 0)
            return data, np.arange(65536) * width_ps

    class snAPI:
        def __init__(self, systemIni=None):
            # As in the package, `parent` makes a cycle, so only the collector finalises this.
            self.device, self.histogram = Device(self), Histogram()
            library.live = True

        def __del__(self):
            self.exitAPI()

        def exitAPI(self):
            library.live = False

        def getDeviceIDs(self):
            return True

        def getDevice(self, *dev):
            return library.live and dev == ("1234",)

        def initDevice(self, measMode=None, refSrc=None):
            self.deviceConfig = {"ID": "1234", "Model": model, "NumBins": 65536}
            self.deviceConfig["BaseResolution"] = width_ps / 2
            bench.clear_record()
            return self.device.setSyncDiv(1) and measMode == "histogram"

        def loadIniConfig(self, path):
            return self.device.setSyncDiv(8)

        def getDeviceConfig(self):
            return True

        def closeDevice(self, allDevices=True):
            pass

    return {
        "snAPI.Main": SimpleNamespace(snAPI=snAPI, Device=Device, Histogram=Histogram),
        "snAPI.Constants": SimpleNamespace(MeasMode=SimpleNamespace(Histogram="histogram")),
    }


def swabian_modules(bench):
    """A Time Tagger 20, with the sync on channel 1 and the detector on 2."""
    axis = bench.layout.axis
    unit = SimpleNamespace(filtered=False, divider=1, delay_ps=0, overflows=0)

    def watch_link():
        sync_hz = min(bench.rate_hz(), bench.sync_hz()) if unit.filtered else bench.sync_hz()
        unit.overflows += sync_hz / unit.divider + bench.rate_hz() > TAGS_PER_S

    def sync_tags():
        tags = bench.recorded_pulses
        if unit.filtered and bench.recorded_s:  # One for each photon, while there is a sync.
            tags = bench.recorded_detections * tags * axis.period_ns / 1e9 / bench.recorded_s
        return tags / unit.divider

    class TimeTagger:
        def __init__(self):
            self.levels = {}
            unit.filtered, unit.divider, unit.delay_ps = False, 1, 0

        def setTriggerLevel(self, channel, voltage):
            self.levels[channel] = voltage

        def getTriggerLevel(self, channel):
            return self.levels[channel]

        def setConditionalFilter(self, trigger, filtered):
            assert (trigger, filtered) == ([2], [1])
            unit.filtered = True

        def clearConditionalFilter(self):
            unit.filtered = False

        def setEventDivider(self, channel, divider):
            assert channel == 1 and isinstance(divider, int) and 1 <= divider <= 65535
            unit.divider = divider

        def setDelaySoftware(self, channel, delay):
            assert channel == 1 and isinstance(delay, int)
            unit.delay_ps = delay

        def sync(self, timeout=-1):
            return True

        def getModel(self):
            return "Time Tagger 20"

        def getSerial(self):
            return "1234"

        def clearOverflows(self):
            unit.overflows = 0

        def getOverflows(self):
            watch_link()
            return unit.overflows

    class SynchronizedMeasurements:
        def __init__(self, tagger):
            self.tagger = tagger

        def getTagger(self):
            return self.tagger

        def startFor(self, capture_duration, clear=True):
            assert isinstance(capture_duration, int) and clear
            bench.clear_record()
            bench.start_record(capture_duration / 1e12)
            watch_link()

        def waitUntilFinished(self, timeout=-1):
            bench.sleep(bench.record_ends_s - bench.now())
            return True

        def stop(self):
            bench.stop_record()

        def isRunning(self):
            return bench.recording

    class IteratorBase:
        def getCaptureDuration(self):
            return round(bench.recorded_s * 1e12)

    class Histogram(IteratorBase):
        def __init__(self, tagger, click_channel, start_channel, binwidth, n_bins):
            assert (click_channel, start_channel, type(binwidth)) == (2, 1, int)
            bench.clear_record()

        def getData(self):
            # The filter passes the pulse after a photon, not the one before it.
            early_ns = unit.filtered * axis.period_ns + unit.delay_ps / 1000
            bins = np.arange(axis.n_bins)
            shifted = bins + round(early_ns / axis.bin_width_ns)
            return np.interp(shifted, bins, bench.counts(), left=0, right=0) // unit.divider

    class Countrate(IteratorBase):
        def __init__(self, tagger, channels):
            assert channels == [1, 2]

        def getCountsTotal(self):
            lost = 2 if unit.overflows and not unit.filtered else 1
            return np.array([sync_tags(), bench.recorded_detections], dtype=np.int64) // lost

    def createTimeTagger(serial):
        if serial != "1234":
            raise RuntimeError("Time Tagger not found")
        return TimeTagger()

    def freeTimeTagger(tagger):
        pass

    module = SimpleNamespace(
        TimeTagger=TimeTagger,
        SynchronizedMeasurements=SynchronizedMeasurements,
        IteratorBase=IteratorBase,
        Histogram=Histogram,
        Countrate=Countrate,
        createTimeTagger=createTimeTagger,
        freeTimeTagger=freeTimeTagger,
    )
    return {"Swabian.TimeTagger": module}
