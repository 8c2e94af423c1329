"""What the dyes' spectra say about a pair of wavelengths, and about the Förster radius."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from labloop.models.measurement import EMISSION, EXCITATION, FloatArray, Setting
from labloop.models.photons import Dye


@dataclass(frozen=True)
class Channel:
    """A pair of wavelengths, as the dyes see it.

    Absorptions are relative. A gain is the photons detected per de-excitation without transfer.
    Offsets are from the acceptor's emission peak and the donor's absorption peak, per 50 nm.
    """

    donor_absorption: float
    acceptor_absorption: float
    donor_gain: float
    acceptor_gain: float
    excitation_offset: float = 0.0
    emission_offset: float = 0.0

    def photons(self, efficiency: float = 0.5) -> tuple[float, float]:
        """Return the relative photons from donor and acceptor at a transfer efficiency."""
        fed = efficiency * self.donor_absorption + self.acceptor_absorption
        return (1 - efficiency) * self.donor_absorption * self.donor_gain, fed * self.acceptor_gain

    def mixture(self) -> FloatArray:
        """Return the shares of donor, sensitised and direct light, at half transfer."""
        donor, acceptor = self.photons()
        direct = self.acceptor_absorption * self.acceptor_gain
        return np.array([donor, acceptor - direct, direct]) / (donor + acceptor + 1e-300)


Optics = Callable[[Setting], Channel]


def donor_light_only(setting: Setting) -> Channel:
    """The optics of a measurement that excites and detects the donor alone."""
    return Channel(1.0, 0.0, 1.0, 0.0)


class SpectralOptics:
    """Optics that follow two dyes' spectra."""

    def __init__(self, donor: Dye, acceptor: Dye) -> None:
        self.donor, self.acceptor = donor, acceptor
        self._channels: dict[tuple[float, float], Channel] = {}

    def __call__(self, setting: Setting) -> Channel:
        colours_nm = float(setting[EXCITATION]), float(setting[EMISSION])
        if colours_nm not in self._channels:
            self._channels[colours_nm] = self._channel(*colours_nm)
        return self._channels[colours_nm]

    def _channel(self, excitation_nm: float, emission_nm: float) -> Channel:
        pair = self.donor, self.acceptor
        absorbed = [
            dye.extinction_per_m_cm
            * np.interp(excitation_nm, dye.wavelength_nm, dye.absorption, 0, 0)
            for dye in pair
        ]
        gains = [
            dye.quantum_yield
            * np.interp(emission_nm, dye.wavelength_nm, dye.emission, 0, 0)
            / np.trapezoid(dye.emission, dye.wavelength_nm)
            for dye in pair
        ]
        return Channel(
            float(absorbed[0]),
            float(absorbed[1]),
            float(gains[0]),
            float(gains[1]),
            (excitation_nm - self.donor.wavelength_nm[self.donor.absorption.argmax()]) / 50,
            (emission_nm - self.acceptor.wavelength_nm[self.acceptor.emission.argmax()]) / 50,
        )


def forster_radius_nm(donor: Dye, acceptor: Dye, refractive_index: float) -> float:
    """Return R0 for an orientation factor of 2/3, from the spectral overlap."""
    nm = np.union1d(donor.wavelength_nm, acceptor.wavelength_nm)
    emission = np.interp(nm, donor.wavelength_nm, donor.emission, 0, 0)
    absorption = np.interp(nm, acceptor.wavelength_nm, acceptor.absorption, 0, 0)
    overlap = np.trapezoid(emission * absorption * nm**4, nm) / np.trapezoid(emission, nm)
    overlap *= acceptor.extinction_per_m_cm
    # The constant takes an overlap in nm⁴ / (M cm) to a radius in nm.
    return float(0.02108 * (2 / 3 * donor.quantum_yield * overlap / refractive_index**4) ** (1 / 6))
