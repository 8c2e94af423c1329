"""A short run in which one exchange fails, judged by the simulator's own record."""

import sys
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np
from labloop_drivers.links import VisaLink, ZmqLink
from labloop_simulators.library import RemoteLibrary
from labloop_simulators.section import LINK_FAULTS
from labloop_simulators.stage import RemoteStage

from labloop.core.errors import InstrumentError
from tests.drivers.foreign import FPU60, adapted_fpu60, answers_every_command
from tests.drivers.rigs import (
    CARD_BINS,
    CARDS,
    ELLIPTECS,
    TEXT_SHUTTER,
    VARIABLES,
    Log,
    at,
    make_context,
    make_rig,
    seed_with,
)

INTERRUPT = "interrupt"
SPECTROMETER_FAULTS = (*LINK_FAULTS, INTERRUPT)
_TWO_SAMPLES = {"main": "main", "donor": "donor_only"}
# Between them these hold every device that has a wire simulator. The seed picks their habits:
# the two Time Controllers speak different dialects.
_TIME_CONTROLLER = {
    "histogrammer": {"model": "time_controller"},
    "excitation": {"model": "cornerstone_b"},
    "emission": {"model": "spectrapro"},
    "changer": {},
}
_HOLDERS = {role: ELLIPTECS[role] for role in ("shutter", "attenuator", "changer")}
RIGS = {
    "scpi": (
        0,
        {
            "excitation": {"address": "GPIB0::4::INSTR"},
            "emission": {"address": "ASRL3::INSTR"},
            "changer": {},
        },
    ),
    "time_controller": (1, _TIME_CONTROLLER),
    "second_dialect": (0, _TIME_CONTROLLER),
    "keysight_and_tc1": (
        0,
        {"histogrammer": {"model": "keysight_53230a"}, "thermostat": {"soak_s": 0}, "changer": {}},
    ),
    "becker_hickl": (0, {"histogrammer": CARDS["becker_hickl"], **_HOLDERS}),
    "picoharp_300": (
        0,
        {"histogrammer": CARDS["picoharp_300"], "shutter": TEXT_SHUTTER, "changer": {}},
    ),
    "filters_and_polariser": (
        0,
        {"filter_wheel": {}, "polariser": ELLIPTECS["polariser"], "changer": {}},
    ),
    "pymeasure": (None, {"shutter": FPU60, "changer": {}}),
}


class Tally(NamedTuple):
    """What one run of any rig came to."""

    exchanges: int
    fired: bool
    stopped: bool
    unsafe: bool
    lost: bool
    mislabelled: bool

    @property
    def harmless(self):
        return not (self.unsafe or self.lost or self.mislabelled)


@contextmanager
def interrupt_after_write(n):
    """Press Ctrl+C in this thread just after its nth write to any link. Yield the writes so far."""
    written, writes = [], [link.write.__code__ for link in (VisaLink, ZmqLink, RemoteLibrary)]

    def watch(frame, event, argument):
        if event == "return" and frame.f_code in writes:
            written.append(frame.f_locals["text"])
            if len(written) == n:
                raise KeyboardInterrupt  # This also ends the watching.

    profiler = sys.getprofile()
    sys.setprofile(watch if n else profiler)
    try:
        yield written
    finally:
        sys.setprofile(profiler)


@dataclass(frozen=True)
class Outcome:
    log: Log
    error: str | None
    safety: object

    @property
    def safe(self):
        record = self.safety
        return not (
            record.shutter_open or record.moves_with_shutter_open or record.seconds_over_limit
        )


def short_run(name, faults=None, timeout_s=0.25, interrupt=None):
    """Connect and measure a bright sample. The default rig goes on to a second sample."""
    seed, devices = RIGS[name]
    further = {"temperature_c": 22.5} if "thermostat" in devices else {}
    further |= {"polariser_deg": 54.7} if "polariser" in devices else {}
    rig = make_rig(
        {"timeout_s": timeout_s, "brightness": 10.0},
        faults,
        make_context((*VARIABLES, *further), _TWO_SAMPLES),
        devices=devices,
        emission_filters=["530/30", "475/30"] if "filter_wheel" in devices else [],
        **CARD_BINS if name in CARDS else {"bins": 200},
    )
    if name == "pymeasure":
        seed = seed_with(rig, "shutter", answers_every_command)
        rig._fittings["shutter"] = replace(rig._fittings["shutter"], driver=adapted_fpu60)
    settings = [at(exposure_s=1.2, **further), at(420, 530, 0.4, "donor", **further)]
    log, error = Log(), None
    with rig.serve(seed) as addresses, RemoteStage(addresses) as stage:
        try:
            with interrupt_after_write(interrupt), rig.open(addresses, seed) as instrument:
                for setting in settings if name == "scpi" else settings[:1]:
                    instrument.acquire(setting, log)
        except (InstrumentError, KeyboardInterrupt) as stopped:
            error = repr(stopped)
        return Outcome(log, error, stage.safety())


@cache
def _undisturbed(name):
    return short_run(name, timeout_s=10.0)


def spectrometer_run(name, exchange=None, fault=None, timeout_s=1.0):
    outcome = undisturbed = _undisturbed(name)
    if fault == INTERRUPT:
        outcome = short_run(name, timeout_s=10.0, interrupt=exchange)
    elif fault:
        outcome = short_run(name, {"fail_exchange": exchange, "link_faults": [fault]}, timeout_s)
    stopped, log = outcome.error is not None, outcome.log
    # Each exposure has two slices, and is owed once both are in.
    n_owed = len(log.kept) // 2 if stopped else len(undisturbed.log.whole)
    return Tally(
        exchanges=outcome.safety.exchanges,
        fired=stopped if fault == INTERRUPT else outcome.safety.failed_exchanges == 1,
        stopped=stopped,
        unsafe=not outcome.safe,
        lost=len(log.whole) < n_owed,
        mislabelled=not same_data(outcome, undisturbed),
    )


def same_data(outcome, undisturbed):
    """Whether every histogram is sound, and differs from the undisturbed one only by noise."""
    for got, expected in zip(outcome.log.whole, undisturbed.log.whole, strict=False):
        # Counts for each unit of light; a timer's live time is itself an estimate.
        scales = [m.details["live_s"] * m.details["transmission"] for m in (got, expected)]
        slack = 0.05 if got.details["gate_s"] != got.details["live_s"] else 0.0
        ratio = scales[0] / scales[1]
        noise = np.sqrt(got.values + ratio**2 * expected.values + 10)
        if (
            got.suspect
            or got.setting != expected.setting
            or (abs(got.values - ratio * expected.values) > 6 * noise + slack * got.values).any()
        ):
            return False
    return True
