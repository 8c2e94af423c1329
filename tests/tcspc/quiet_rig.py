"""A faulty FRET rig without shot noise, for comparisons in which luck has no part."""

from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np

import labloop
from labloop.core.measurement import EXPOSURE, channel_of
from labloop.inference.smc import infer
from labloop.instruments.basic import Unobserved
from labloop.tcspc.likelihood.nuisance import LinearModel

STUDY = Path(__file__).with_name("pair.toml")
# Counts from an exposure this long, scaled down, stand for the expected ones.
_ENDLESS_S = 1e6
_UNLIMITED = [
    f"instrument.guards.{key}=1e9" for key in ("max_exposure_s", "max_hours", "recheck_s")
]


def no_noise_gain():
    """Counts without noise leave no gain from it for the analysis to take off."""
    return patch.object(LinearModel, "noise_gain", lambda self, precision: np.zeros(len(precision)))


class QuietRig:
    """One truth on one faulty rig, which returns expected counts."""

    def __init__(self, seed, truth, overrides, study=STUDY):
        self._twin = labloop.load_study(study, [*overrides, *_UNLIMITED]).rig.twin(seed, truth)
        self._endless = {}

    def measure(self, setting):
        # The dye keeps its noise, since that sizes the discrepancy.
        if setting["sample"] == "dye":
            return self._twin.acquire(setting, Unobserved())
        if (channel := channel_of(setting)) not in self._endless:
            self._endless[channel] = self._twin.acquire(
                {**setting, EXPOSURE: _ENDLESS_S}, Unobserved()
            )
        endless, exposure_s = self._endless[channel], setting[EXPOSURE]
        values = endless.values * exposure_s / _ENDLESS_S
        details = {**endless.details, "live_s": exposure_s}
        return replace(endless, setting=setting, values=values, details=details)


# A sample that is just as described, so that only the spectra can be wrong.
_PURE = ("buffer", "impurity", "afterpulses")
_FLAWS = (*_PURE, "donor_extra_amplitude", "acceptor_extra_amplitude", "donor_mismatch")


def faults(shift_nm, bandpass_nm):
    sizes = {"acceptor_shift_nm": shift_nm, "bandpass_nm": bandpass_nm, "polariser_deg": 54.7356}
    sizes |= dict.fromkeys(_FLAWS, 0)
    return [f"instrument.simulation.faults.{key}={size}" for key, size in sizes.items()]


def log_factor(seed, truth, dyes, error_nm, settings, n_particles=400):
    """Return the truth's lead on a rig with these dyes, analysed with the built-in ones."""
    stated = [f"fret.spectra_error_nm={error_nm}", *(f"analysis.{key}=0" for key in _PURE)]
    analysis = labloop.load_study(STUDY, stated).analysis
    rig, rng = QuietRig(seed, truth, dyes), np.random.default_rng(seed)
    with no_noise_gain():
        data = [rig.measure(setting) for setting in (*analysis.opening, *settings)]
        evidence = {h.name: infer(h, data, n_particles, rng) for h in analysis.hypotheses}
    own, (rival,) = evidence.pop(truth.hypothesis), evidence.values()
    return own.log_evidence - rival.log_evidence
