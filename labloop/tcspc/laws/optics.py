"""What the dyes' spectra say about a pair of wavelengths, and about the Förster radius."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from labloop.core.measurement import FloatArray, Setting
from labloop.tcspc.facts import EMISSION, EXCITATION, Dye, Passbands
from labloop.tcspc.laws.spectral_errors import ErrorModes, error_modes

# Prior sds of the log ratio of acceptor to donor light, and of its slope per `_SPAN_NM`.
GAIN_SD, DIRECT_SD, SLOPE_SD = 0.2, 0.3, 0.1
_SPAN_NM = 50.0
_BAND_POINTS = 401

_Nm = TypeVar("_Nm", float, FloatArray)


@dataclass(frozen=True)
class Channel:
    """A pair of wavelengths, as the dyes see it.

    Absorptions are relative. A gain is the photons detected per de-excitation without transfer.
    Offsets are from the acceptor's emission peak and the donor's absorption peak, per 50 nm.
    Errors are those of the log ratio of acceptor to donor, for one sd of each of their parameters.
    """

    donor_absorption: float
    acceptor_absorption: float
    donor_gain: float
    acceptor_gain: float
    excitation_offset: float = 0.0
    emission_offset: float = 0.0
    excitation_errors: tuple[float, ...] = ()
    emission_errors: tuple[float, ...] = ()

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
    """Optics that follow two dyes' spectra, allowing for errors at the wavelengths in use."""

    def __init__(
        self,
        donor: Dye,
        acceptor: Dye,
        error_nm: float = 0.0,
        excitations_nm: Sequence[float] = (),
        emissions_nm: Sequence[float] = (),
        passbands_nm: Passbands | None = None,
    ) -> None:
        self.donor, self.acceptor = donor, acceptor
        self._passbands_nm = passbands_nm or {}
        self._channels: dict[tuple[float, float], Channel] = {}
        ends_nm = np.concatenate([donor.wavelength_nm, acceptor.wavelength_nm])
        nm = np.arange(np.floor(ends_nm.min()), ends_nm.max() + 1)
        self.excitation_errors = self.emission_errors = ErrorModes(nm, np.empty((len(nm), 0)))
        if error_nm:
            emissions_nm = [self._detected(each)[2] for each in emissions_nm]
            x, m = self._offsets(nm, nm)
            flat = np.ones_like(nm)
            allowed = np.c_[DIRECT_SD * flat, SLOPE_SD * x], np.c_[GAIN_SD * flat, SLOPE_SD * m]
            self.excitation_errors, self.emission_errors = (
                error_modes(nm, self._absorbed(nm), allowed[0], excitations_nm, error_nm),
                error_modes(nm, self._gains(nm), allowed[1], emissions_nm, error_nm),
            )

    def __call__(self, setting: Setting) -> Channel:
        colours_nm = float(setting[EXCITATION]), float(setting[EMISSION])
        if colours_nm not in self._channels:
            self._channels[colours_nm] = self._channel(*colours_nm)
        return self._channels[colours_nm]

    def _absorbed(self, nm: _Nm) -> list[_Nm]:
        return [
            dye.extinction_per_m_cm * np.interp(nm, dye.wavelength_nm, dye.absorption, 0, 0)
            for dye in (self.donor, self.acceptor)
        ]

    def _gains(self, nm: _Nm) -> list[_Nm]:
        return [
            dye.quantum_yield
            * np.interp(nm, dye.wavelength_nm, dye.emission, 0, 0)
            / float(np.trapezoid(dye.emission, dye.wavelength_nm))
            for dye in (self.donor, self.acceptor)
        ]

    def _detected(self, emission_nm: float) -> tuple[float, float, float]:
        """Return each dye's gain, and the wavelength at which errors in their ratio count.

        Through a filter, that is where the two dyes' light overlaps.
        """
        if emission_nm not in self._passbands_nm:
            donor_gain, acceptor_gain = map(float, self._gains(emission_nm))
            return donor_gain, acceptor_gain, emission_nm
        nm = np.linspace(*self._passbands_nm[emission_nm], _BAND_POINTS)
        donor, acceptor = (gain.clip(0) for gain in self._gains(nm))
        overlap = donor * acceptor / (donor + acceptor + 1e-300) + 1e-300
        donor_gain, acceptor_gain = np.trapezoid([donor, acceptor], nm)
        return float(donor_gain), float(acceptor_gain), float(np.average(nm, weights=overlap))

    def _offsets(self, excitation_nm: _Nm, emission_nm: _Nm) -> tuple[_Nm, _Nm]:
        donor, acceptor = self.donor, self.acceptor
        return (
            (excitation_nm - donor.wavelength_nm[donor.absorption.argmax()]) / _SPAN_NM,
            (emission_nm - acceptor.wavelength_nm[acceptor.emission.argmax()]) / _SPAN_NM,
        )

    def _channel(self, excitation_nm: float, emission_nm: float) -> Channel:
        donor_absorption, acceptor_absorption = map(float, self._absorbed(excitation_nm))
        donor_gain, acceptor_gain, emission_nm = self._detected(emission_nm)
        return Channel(
            donor_absorption,
            acceptor_absorption,
            donor_gain,
            acceptor_gain,
            *self._offsets(excitation_nm, emission_nm),
            self.excitation_errors.at(excitation_nm),
            self.emission_errors.at(emission_nm),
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
