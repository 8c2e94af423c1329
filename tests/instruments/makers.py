"""Stand-ins for the makers' packages, on a simulated bench, with the packages' own signatures."""

from types import SimpleNamespace

import numpy as np


def snapi_modules(bench):
    width_ps = 1000 * bench.layout.axis.bin_width_ns

    class Device:
        def __init__(self, parent):
            self.parent = parent

        def setBinning(self, binning=0):
            self.parent.deviceConfig["Resolution"] = width_ps / 2 * 2**binning
            return True

        def getCountRates(self):
            return np.array([bench.sync_hz(), bench.rate_hz()], dtype=int)

    class Histogram:
        def measure(self, acqTime=1000, waitFinished=True, savePTU=False):
            assert isinstance(acqTime, int) and not waitFinished
            bench.clear_record()
            bench.start_record(acqTime / 1000)
            return True

        def stopMeasure(self):
            bench.stop_record()

        def isFinished(self):
            return not bench.recording

        def getData(self):
            data = np.zeros((2, 65536), dtype=np.uint32)
            data[1, : bench.layout.axis.n_bins] = bench.counts()
            return data, np.arange(65536) * width_ps

    class snAPI:
        def __init__(self, systemIni=None):
            self.device, self.histogram = Device(self), Histogram()

        def getDevice(self, *dev):
            return dev == ("1234",)

        def initDevice(self, measMode=None, refSrc=None):
            self.deviceConfig = {"ID": "1234", "Model": "MultiHarp 150 4P", "NumBins": 65536}
            self.deviceConfig["BaseResolution"] = width_ps / 2
            bench.clear_record()
            return measMode == "histogram"

        def loadIniConfig(self, path):
            return True

        def getDeviceConfig(self):
            return True

        def closeDevice(self, allDevices=True):
            pass

    return {
        "snAPI.Main": SimpleNamespace(snAPI=snAPI, Device=Device, Histogram=Histogram),
        "snAPI.Constants": SimpleNamespace(MeasMode=SimpleNamespace(Histogram="histogram")),
    }


def swabian_modules(bench):
    class TimeTagger:
        def __init__(self):
            self.levels = {}

        def setTriggerLevel(self, channel, voltage):
            self.levels[channel] = voltage

        def getTriggerLevel(self, channel):
            return self.levels[channel]

        def getModel(self):
            return "Time Tagger Ultra"

        def getSerial(self):
            return "1234"

        def clearOverflows(self):
            pass

        def getOverflows(self):
            return 0

    class SynchronizedMeasurements:
        def __init__(self, tagger):
            self.tagger = tagger

        def getTagger(self):
            return self.tagger

        def startFor(self, capture_duration, clear=True):
            assert isinstance(capture_duration, int) and clear
            bench.clear_record()
            bench.start_record(capture_duration / 1e12)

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
            return bench.counts()

    class Countrate(IteratorBase):
        def __init__(self, tagger, channels):
            assert channels == [1, 2]

        def getCountsTotal(self):
            return np.array([bench.recorded_pulses, bench.recorded_detections], dtype=np.int64)

        def getData(self):
            return self.getCountsTotal() / bench.recorded_s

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
