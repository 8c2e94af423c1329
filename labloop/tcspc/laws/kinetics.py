"""From a law to the light of each cuvette, and the simplest case: one fluorophore."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from labloop.core.measurement import FloatArray, Setting
from labloop.tcspc.facts import TEMPERATURE
from labloop.tcspc.laws.law import Law, Parameters
from labloop.tcspc.laws.rates import Exponentials

ACTIVATION, RADIATIVE = "activation_kj_per_mol", "radiative_share"
# A cuvette's rates over those that its law gives, and the sample's true temperature: each one's
# own error, and the share of its difference from the room that the sample does not follow.
RATE_FACTOR, TEMPERATURE_ERROR, LAG = "rate_factor", "temperature_error_c", "thermostat_lag"
OFFSET = "polariser_offset_deg"
MEAN_LIFETIME = "mean_tau_ns"
_GAS_CONSTANT_KJ_PER_MOL_K = 8.314462618e-3
_ZERO_CELSIUS_K, _ROOM_K = 273.15, 293.15


class Kinetics(Protocol):
    """What a sample emits: a few curves, and their weights at each pair of wavelengths."""

    @property
    def law(self) -> Law: ...

    def curves(self, p: Parameters, role: str) -> list[Exponentials]: ...

    def weights(self, p: Parameters, settings: Sequence[Setting]) -> FloatArray:
        """Return shape (n_settings, n_curves, n), for a sample that has several curves."""

    def derived(self, p: Parameters) -> Parameters: ...


def speedup(p: Parameters) -> FloatArray | float:
    """Return the dyes' own rates over those at 20 °C. The radiative part does not change."""
    if ACTIVATION not in p:
        return 1.0
    above_room = (p[TEMPERATURE] + _ZERO_CELSIUS_K - _ROOM_K) * (1 - p.get(LAG, 0))
    warming = 1 / _ROOM_K - 1 / (_ROOM_K + above_room + p.get(TEMPERATURE_ERROR, 0))
    arrhenius = np.exp(p[ACTIVATION] * warming / _GAS_CONSTANT_KJ_PER_MOL_K)
    return p[RADIATIVE] + (1 - p[RADIATIVE]) * arrhenius


def _unscaled(law: Law, p: Parameters) -> tuple[FloatArray, FloatArray]:
    values, weights, _ = np.broadcast_arrays(*law.components(p), next(iter(p.values())))
    if values.ndim != 2:
        raise ValueError('join components as in np.hstack([p["a_ns"], p["b_ns"]]), not in a list')
    return values, weights


def components(law: Law, p: Parameters) -> tuple[FloatArray, FloatArray]:
    """Return a law's values and its weights, scaled to sum to 1, with a row for each particle."""
    values, weights = _unscaled(law, p)
    return values, weights / weights.sum(axis=1, keepdims=True)


@dataclass(frozen=True)
class Fluorophore:
    """A sample with one decay law. Its curve holds one photon, unless it `keeps_scale`."""

    law: Law
    keeps_scale: bool = False

    def curves(self, p: Parameters, role: str) -> list[Exponentials]:
        lifetimes_ns, amplitudes = _unscaled(self.law, p)
        photons = lifetimes_ns * amplitudes
        if not self.keeps_scale:
            photons /= photons.sum(axis=1, keepdims=True)
        return [Exponentials(speedup(p) * p.get(RATE_FACTOR, 1) / lifetimes_ns, photons[None])]

    def weights(self, p: Parameters, settings: Sequence[Setting]) -> FloatArray:
        return np.ones((len(settings), 1, 1))

    def derived(self, p: Parameters) -> Parameters:
        """These are the dye's own, so at the stated temperature and angle."""
        p = {k: v for k, v in p.items() if k not in (LAG, TEMPERATURE_ERROR, OFFSET)}
        lifetimes_ns, amplitudes = _unscaled(self.law, p)
        photons, start = (amplitudes * lifetimes_ns).sum(axis=1), amplitudes.sum(axis=1)
        mean_ns = (amplitudes * lifetimes_ns**2).sum(axis=1) / photons
        derived = {"intensity_mean_tau_ns": mean_ns}
        if start.any():  # A decay that rises from nothing has no amplitude to average by.
            derived = {"amplitude_mean_tau_ns": photons / start, **derived}
        if ACTIVATION in p:
            derived[MEAN_LIFETIME] = mean_ns / np.ravel(speedup(p))
        return derived
