"""From what a sample emits to the count rate in each raw bin."""

import math
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
from numpy.random import Generator
from scipy.interpolate import CubicSpline
from scipy.ndimage import gaussian_filter1d, uniform_filter1d
from scipy.special import ndtr

from labloop.core.measurement import FloatArray
from labloop.tcspc.facts import IRF, Dye
from labloop.tcspc.rig.guards import raman_nm
from labloop.tcspc.rig.simulation import Layout
from labloop_simulators.kinetics import Emitters, Remaining, Rotations
from labloop_simulators.section import Faults, SimulationSection
from labloop_simulators.stray import draw_stray

# Unattenuated counts from a lone donor at the peaks of its spectra, at a brightness of 1.
UNIT_RATE_HZ = 4e5
# The reference dye fills this much of the allowed rate, however dim the sample.
_REFERENCE_SHARE = 0.8
_SUBDIVISIONS = 4
_IRF_TAIL_NS = 1.0
_RAMAN_SD_PER_NM = 170e-7
_BANDPASS_SD_NM = 2.0
# Equal slits pass a triangle, whose base is twice the bandpass.
_SLIT = np.linspace(-1, 1, 21)
_RAYLEIGH = 1000.0
# A filter of this width passes as much of a flat spectrum as the monochromator does.
_EQUAL_BAND_NM = 25.0
_CENTRE_NM = 500.0
_BUFFER_LIFETIMES_NS = (0.5, 2.0, 7.0)
_DONOR, _LONE_DONOR, _CONTROL_DONOR, _DIRECT, _SENSITISED, _REFERENCE = range(6)
_BUFFER, _IMPURITY, _SCATTER = range(6, 9)


class Optics:
    """Holds each kind of light, convolved with the IRF, as a running total over time."""

    def __init__(
        self,
        layout: Layout,
        section: SimulationSection,
        faults: Faults,
        emitters: Emitters,
        dyes: Mapping[str, Dye],
        rng: Generator,
    ) -> None:
        axis = self._axis = layout.axis
        self._section, self._faults, self._dyes = section, faults, dyes
        self._passbands_nm, self._dead_ns = layout.counter.passbands_nm, layout.counter.dead_time_ns
        self._unpaired, self._brightness = emitters.unpaired, emitters.brightness
        self._reference_hz = _REFERENCE_SHARE * layout.counter.max_rate_hz
        self._edges_ns = np.minimum(np.arange(axis.n_bins + 1) * axis.bin_width_ns, axis.period_ns)
        # The share of one period that each bin covers.
        self._flat = np.diff(self._edges_ns) / axis.period_ns
        self._widths = self._bin_widths(layout, rng)

        step_ns = axis.bin_width_ns / _SUBDIVISIONS
        margin = min(math.ceil(2.0 / step_ns), _SUBDIVISIONS * axis.n_bins)
        self._grid_ns = np.arange(-margin, _SUBDIVISIONS * axis.n_bins + margin + 1) * step_ns
        response = self._response(layout, margin)
        donor = dyes.get("donor")
        self._peaks_nm = (_CENTRE_NM, _CENTRE_NM) if donor is None else _peaks_nm(donor)
        self._buffer = draw_stray(_BUFFER_LIFETIMES_NS, self._peaks_nm[1], rng)
        self._impurity = draw_stray((faults.impurity_tau_ns,), self._peaks_nm[1], rng)
        polariser = self._polariser = emitters.polariser
        angle_deg = polariser.angle_deg if polariser else faults.polariser_deg
        self._vertical = math.cos(math.radians(angle_deg)) ** 2
        # Transfer forgets the laser's polarisation, and a reference dye turns almost at once.
        lights: list[tuple[Remaining, Rotations]] = [
            (emitters.donor, emitters.rotations),
            (emitters.lone_donor, emitters.rotations),
            (emitters.control_donor, emitters.rotations),
            (emitters.direct_acceptor, emitters.rotations),
            (emitters.sensitised_acceptor, ()),
            (emitters.reference, polariser.reference if polariser else ()),
            (self._buffer.decay, ()),
            (self._impurity.decay, ()),
        ]
        cells = [*(self._convolved(*light, response, step_ns) for light in lights), response]
        self._totals = np.pad(np.cumsum(cells, axis=1), ((0, 0), (1, 0)))

    def _bin_widths(self, layout: Layout, rng: Generator) -> FloatArray:
        faults, flat_light = self._faults, layout.counter.flat_light
        if flat_light is not None:
            return flat_light / np.median(flat_light[flat_light > 0])
        phase = self._edges_ns[:-1] / rng.uniform(1.0, 5.0) + rng.random()
        noise = rng.standard_normal(self._axis.n_bins).clip(-4, 4)
        return (1 + faults.nonlinearity * noise) * (1 + faults.ripple * np.sin(2 * np.pi * phase))

    def _response(self, layout: Layout, margin: int) -> FloatArray:
        step_ns = self._grid_ns[1] - self._grid_ns[0]
        if layout.gaussian_irf:
            centre_ns, sd_ns = layout.gaussian_irf
            response = np.diff(ndtr((self._grid_ns - centre_ns) / sd_ns))
        else:
            pulse = _above_floor(layout.counter.irf) * (self._flat > 0)
            response = np.pad(np.repeat(pulse, _SUBDIVISIONS), margin)
        if self._faults.irf_broadening_ns > 0.01 * step_ns:
            response = gaussian_filter1d(response, self._faults.irf_broadening_ns / step_ns)
        if share := self._faults.irf_tail:
            tail = np.exp(-np.arange(len(response)) * step_ns / _IRF_TAIL_NS)
            delayed = _convolve(response, tail / tail.sum())[: len(response)]
            response = (1 - share) * response + share * delayed
        return response / response.sum()

    def _convolved(
        self, light: Remaining, rotations: Rotations, response: FloatArray, step_ns: float
    ) -> FloatArray:
        """Return the yield in each cell of the fine grid, earlier pulses included."""
        period_ns, n = self._axis.period_ns, len(response)
        early_ns = np.geomspace(step_ns / 8, period_ns, 300)
        knots_ns = np.union1d(early_ns[:-1], np.linspace(0, period_ns, 101))
        pulses, phase_ns = np.divmod((np.arange(-n + 1, n + 1) - 0.5) * step_ns, period_ns)
        age_ns = np.arange(-n + 1, n) * step_ns % period_ns

        def emitted(older_ns: float) -> FloatArray:
            remaining = light(knots_ns + older_ns, period_ns)
            so_far = CubicSpline(knots_ns, remaining)(phase_ns)
            return np.diff(pulses * (remaining[0] - remaining[-1]) - so_far)

        def passed(older_ns: float) -> FloatArray | float:
            anisotropy = sum(size * np.exp(-(age_ns + older_ns) / ns) for size, ns in rotations)
            parallel, perpendicular = 1 + 2 * anisotropy, 1 - anisotropy
            return self._vertical * parallel + (1 - self._vertical) * perpendicular

        cells = passed(0) * emitted(0)
        if self._polariser and rotations:  # Dyes that an earlier pulse excited have turned further.
            cells += (passed(period_ns) - passed(0)) * emitted(period_ns)
        return _convolve(response, cells)[n - 1 : 2 * n - 1]

    def signal_hz(
        self, role: str, excitation_nm: float | None, emission_nm: float | None, delay_ns: float
    ) -> FloatArray:
        """Return the unattenuated rate in each bin from a cuvette of this role."""
        faults, unit_hz = self._faults, UNIT_RATE_HZ * self._section.brightness
        colour = ((emission_nm or _CENTRE_NM) - _CENTRE_NM) / 100
        weights = self._fluorescence(role, excitation_nm, emission_nm) * unit_hz * self._brightness
        if role == "reference":
            weights[_REFERENCE] = self._reference_hz
        elif role not in ("empty", IRF):
            weights += unit_hz * self._stray_fluorescence(role, excitation_nm, emission_nm)
        weights[_SCATTER] = faults.scatter * (weights @ self._totals[:, -1])
        if role == IRF:
            weights[_SCATTER] = self._reference_hz
        elif excitation_nm and emission_nm and role != "empty":
            stray = self._passed(partial(self._stray_light, excitation_nm), emission_nm)
            weights[_SCATTER] += unit_hz * stray
        if self._polariser:  # Gratings and detectors favour one direction.
            weights *= self._vertical + (1 - self._vertical) / self._polariser.g_factor
        shift_ns = delay_ns + faults.shift_ns + faults.shift_ns_per_100nm * colour
        totals = np.interp(self._edges_ns - shift_ns, self._grid_ns, weights @ self._totals)
        return self._afterpulsed(np.diff(totals).clip(0) * math.exp(faults.gain_per_100nm * colour))

    def _afterpulsed(self, signal_hz: FloatArray) -> FloatArray:
        """Add false counts that follow real ones, by delays that may reach into later periods."""
        faults, axis = self._faults, self._axis
        if not faults.afterpulses:
            return signal_hz
        n = round(axis.period_ns / axis.bin_width_ns)
        frequency = 2j * np.pi * np.fft.rfftfreq(n, axis.bin_width_ns)
        delayed = np.fft.rfft(signal_hz, n) / (1 + frequency * faults.afterpulse_ns / 4) ** 4
        echo = np.pad(np.fft.irfft(delayed, n).clip(0), (0, len(signal_hz)))[: len(signal_hz)]
        return signal_hz + faults.afterpulses * echo

    def _stray_fluorescence(
        self, role: str, excitation_nm: float | None, emission_nm: float | None
    ) -> FloatArray:
        """Return the buffer and the impurity, each a share of the sample's light at its peaks."""
        weights, peaks_nm = np.zeros(len(self._totals)), self._peaks_nm
        at_peaks = self._fluorescence("main", None, None) @ self._totals[:, -1]
        colours_nm = excitation_nm or peaks_nm[0], emission_nm or peaks_nm[1]
        for index, stray, share in (
            (_BUFFER, self._buffer, self._faults.buffer),
            (_IMPURITY, self._impurity, self._faults.impurity * (role == "main")),
        ):
            colour = stray.brightness(*colours_nm) / stray.brightness(*peaks_nm)
            weights[index] = share * at_peaks * colour
        return weights

    def _fluorescence(
        self, role: str, excitation_nm: float | None, emission_nm: float | None
    ) -> FloatArray:
        weights = np.zeros(len(self._totals))
        donor_absorbs, donor_emits = self._dye("donor", excitation_nm, emission_nm)
        acceptor_absorbs, acceptor_emits = self._dye("acceptor", excitation_nm, emission_nm)
        if role == "main":
            paired = 1 - self._unpaired
            weights[_DONOR] = paired * donor_absorbs * donor_emits
            weights[_LONE_DONOR] = (1 - paired) * donor_absorbs * donor_emits
            weights[_SENSITISED] = paired * donor_absorbs * acceptor_emits
            weights[_DIRECT] = paired * acceptor_absorbs * acceptor_emits
        elif role == "donor_only":
            weights[_CONTROL_DONOR] = donor_absorbs * donor_emits
        elif role == "acceptor_only":
            weights[_DIRECT] = acceptor_absorbs * acceptor_emits
        return weights

    def _dye(
        self, role: str, excitation_nm: float | None, emission_nm: float | None
    ) -> tuple[float, float]:
        """Return absorption, and photons per nm, each relative to the donor's at its peak."""
        if role not in self._dyes or "donor" not in self._dyes:
            return (1.0, 1.0) if role == "donor" else (0.0, 0.0)
        dye, donor = self._dyes[role], self._dyes["donor"]
        excitation_nm = excitation_nm or self._peaks_nm[0]
        emission_nm = emission_nm or self._peaks_nm[1]
        nm = dye.wavelength_nm + self._faults.acceptor_shift_nm * (role == "acceptor")
        slit_nm = self._faults.bandpass_nm * _SLIT

        def seen(spectrum: FloatArray, at_nm: float) -> float:
            through_slit = np.interp(at_nm + slit_nm, nm, spectrum, 0, 0)
            return float(np.average(through_slit, weights=1 - np.abs(_SLIT)))

        absorbs = seen(dye.absorption, excitation_nm)
        emits = self._passed(partial(seen, dye.emission), emission_nm)
        return (
            float(absorbs) * dye.extinction_per_m_cm / donor.extinction_per_m_cm,
            float(emits) * _peak_yield_per_nm(dye) / _peak_yield_per_nm(donor),
        )

    def _passed(self, spectrum: Callable[[float], float], emission_nm: float) -> float:
        """Return what a filter passes of this light, or else what the monochromator does."""
        if emission_nm not in self._passbands_nm:
            return spectrum(emission_nm)
        low_nm, high_nm = self._passbands_nm[emission_nm]
        step_nm = (high_nm - low_nm) / math.ceil(high_nm - low_nm)
        centres_nm = np.arange(low_nm + step_nm / 2, high_nm, step_nm)
        return sum(map(spectrum, centres_nm)) * step_nm / _EQUAL_BAND_NM

    def _stray_light(self, excitation_nm: float, emission_nm: float) -> float:
        raman = (1 / emission_nm - 1 / raman_nm(excitation_nm)) / _RAMAN_SD_PER_NM
        # Only a grating has a second order, and a filter's own edge is steep.
        orders = () if self._passbands_nm else (1, 2)
        gaps_nm = (abs(emission_nm - n * excitation_nm) for n in orders)
        rayleigh = min(gaps_nm, default=math.inf) / _BANDPASS_SD_NM
        return self._section.raman * math.exp(-(raman**2) / 2) + _RAYLEIGH * math.exp(
            -(rayleigh**2) / 2
        )

    def recorded_hz(self, signal_hz: FloatArray | float, background_hz: float) -> FloatArray:
        """Return what the electronics record in each bin of this light."""
        rate_hz = signal_hz + background_hz * self._flat
        period_ns = self._axis.period_ns
        pulses_hz = 1e9 / period_ns
        if self._faults.pile_up and self._dead_ns:  # It is blind for a time after each count.
            edges_ns, per_pulse = self._edges_ns, np.append(0, np.cumsum(rate_hz)) / pulses_hz
            ends_ns = (edges_ns[1:] + edges_ns[:-1]) / 2 - np.array([[self._dead_ns], [0]])
            pulses, phase_ns = np.divmod(ends_ns, period_ns)
            then, now = pulses * per_pulse[-1] + np.interp(phase_ns, edges_ns, per_pulse)
            rate_hz = rate_hz / (1 + now - then)
        elif self._faults.pile_up:  # Only the first photon after each pulse is timed.
            none_yet = np.exp(-np.cumsum(rate_hz / pulses_hz))
            rate_hz = -np.diff(none_yet, prepend=1.0).clip(max=0) * pulses_hz
        return rate_hz * self._widths


def _peaks_nm(dye: Dye) -> tuple[float, float]:
    return dye.wavelength_nm[dye.absorption.argmax()], dye.wavelength_nm[dye.emission.argmax()]


def _peak_yield_per_nm(dye: Dye) -> float:
    return dye.quantum_yield / float(np.trapezoid(dye.emission, dye.wavelength_nm))


def _convolve(first: FloatArray, second: FloatArray) -> FloatArray:
    size = 1 << (len(first) + len(second)).bit_length()
    return np.fft.irfft(np.fft.rfft(first, size) * np.fft.rfft(second, size), size)


def _above_floor(measured: FloatArray) -> FloatArray:
    """Return a measured response without its floor of dark counts."""
    used = np.flatnonzero(measured)
    inside = measured[used[0] : used[-1] + 1]
    smooth = uniform_filter1d(measured.astype(float), 15)
    floor = (
        float(np.median(smooth[used[0] : used[-1] + 1])) if len(inside) > len(measured) / 2 else 0
    )
    pulse = smooth > floor + 5 * math.sqrt(floor / 15)
    pulse[measured.argmax()] = True
    return np.where(pulse, measured - floor, 0.0).clip(0)
