"""Förster transfer over a distribution of distances.

A donor component of rate kD at distance r decays at k = kD + kT, with kT = (R0/r)^6 / tauD. The
acceptor that it feeds emits k/(k - kA) photons at rate kA, less kA/(k - kA) at rate k. All donor
components share one radiative rate, so tauD is their amplitude-weighted mean lifetime.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from labloop.core.measurement import FloatArray, Setting
from labloop.tcspc.laws.kinetics import components, speedup
from labloop.tcspc.laws.law import (
    Law,
    Parameters,
    fractions,
    numbered,
    numbered_names,
    side_by_side,
)
from labloop.tcspc.laws.optics import Channel, Optics
from labloop.tcspc.laws.orientation import ORDER, over_orientations
from labloop.tcspc.laws.rates import Exponentials, by_particle, kernels
from labloop.tcspc.laws.spectral_errors import EMISSION_ERROR, EXCITATION_ERROR

# Parameters for an acceptor's unlisted components, each with its lifetime over the listed one.
ACCEPTOR_EXTRAS = {"acceptor_extra1": 0.4, "acceptor_extra2": 0.15}
# How the control's donor differs: by a factor on its lifetimes, and a power of them on amplitudes.
CONTROL_TAU_RATIO, CONTROL_TILT = "control_tau_ratio", "control_tilt"


@dataclass(frozen=True)
class Fret:
    """A donor-acceptor pair at a distribution of distances."""

    law: Law
    optics: Optics

    def curves(self, p: Parameters, role: str) -> list[Exponentials]:
        lifetimes_ns, amplitudes, mean_ns = _donor(p)
        donor_rates = speedup(p) / lifetimes_ns
        if role == "donor_only":
            photons = amplitudes * lifetimes_ns ** (1 + p.get(CONTROL_TILT, 0))
            photons /= photons.sum(axis=1, keepdims=True)
            return [Exponentials(donor_rates / p.get(CONTROL_TAU_RATIO, 1), photons[None])]
        direct = _acceptor(p, p.get("acceptor_tau_ns", mean_ns))
        if role == "acceptor_only":
            return [direct]
        transfer, weights = self._transfer(p)
        rates, photons = kernels().transfer_photons(
            by_particle(donor_rates),
            by_particle(amplitudes),
            1 / mean_ns[:, 0],
            by_particle(transfer),
            by_particle(weights),
            np.array(p["donor_only_fraction"][:, 0]),
            by_particle(direct.rates_per_ns),
            by_particle(direct.photons[0]),
        )
        return [Exponentials(rates.T, photons.mT), direct]

    def weights(self, p: Parameters, settings: Sequence[Setting]) -> FloatArray:
        channels = [self.optics(setting) for setting in settings]
        known = [(c.donor_absorption * c.donor_gain, *_acceptor_light(c)) for c in channels]
        weights = np.repeat(np.array(known)[..., None], len(p["forster_nm"]), axis=2)
        if "acceptor_gain" in p:
            emission = [(c.emission_offset, *c.emission_errors) for c in channels]
            gain = _error(p, "acceptor_gain", "gain_slope", EMISSION_ERROR, emission)
            weights[:, 1:] *= gain[:, None]
            excitation = [(c.excitation_offset, *c.excitation_errors) for c in channels]
            weights[:, 2] *= _error(
                p, "direct_excitation", "direct_slope", EXCITATION_ERROR, excitation
            )
        return weights

    def derived(self, p: Parameters) -> Parameters:
        transfer, weights = self._transfer(p)
        lifetimes_ns, amplitudes, mean_ns = _donor(p)
        odds = transfer[:, None] * (lifetimes_ns / mean_ns)[:, :, None]
        efficiency = np.einsum("nc,nm,ncm->n", amplitudes, weights, odds / (1 + odds))
        return {"efficiency": efficiency}

    def _transfer(self, p: Parameters) -> tuple[FloatArray, FloatArray]:
        """Return (R0/r)^6 at each node, and the nodes' weights."""
        distances_nm, weights = components(self.law, p)
        transfer = p["forster_nm"] / distances_nm
        transfer *= transfer
        transfer *= transfer * transfer
        return over_orientations(transfer, weights, p[ORDER]) if ORDER in p else (transfer, weights)


def _acceptor(p: Parameters, lifetime_ns: FloatArray) -> Exponentials:
    extras = {name: ratio for name, ratio in ACCEPTOR_EXTRAS.items() if name in p}
    ratios = np.array([1, *extras.values()])
    photons = ratios * side_by_side([np.ones_like(lifetime_ns), *(p[name] for name in extras)])
    photons /= photons.sum(axis=1, keepdims=True)
    return Exponentials(speedup(p) / (ratios[:, None] * lifetime_ns.T).T, photons[None])


def _acceptor_light(channel: Channel) -> tuple[float, float]:
    """Return the weights of the sensitised and of the directly excited acceptor."""
    gain = channel.acceptor_gain
    return channel.donor_absorption * gain, channel.acceptor_absorption * gain


def _error(
    p: Parameters, scale: str, slope: str, stem: str, loadings: list[tuple[float, ...]]
) -> FloatArray:
    """Return the factor (n_settings, n) by which a spectrum errs: a scale, a slope and modes."""
    names = slope, *numbered_names(stem + "{}", len(loadings[0]) - 1)
    return p[scale].T * np.exp(np.array(loadings) @ side_by_side([p[name] for name in names]).T)


def _donor(p: Parameters) -> tuple[FloatArray, FloatArray, FloatArray]:
    lifetimes_ns, amplitudes = numbered(p, "donor_tau{}_ns"), fractions(p, "donor_amplitude{}")
    return lifetimes_ns, amplitudes, (lifetimes_ns * amplitudes).sum(axis=1, keepdims=True)
