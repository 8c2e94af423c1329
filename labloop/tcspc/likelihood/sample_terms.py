"""What a sample may hold beyond its description: stray light, polarisation, a richer donor.

Each such allowance is a few shapes in time whose sizes vary smoothly with the wavelengths. They
are integrated out with the instrument's terms. A control shares an allowance with the sample, and
so shrinks it; the forecast then values that control like any other measurement.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from labloop.core.measurement import FloatArray, Setting
from labloop.tcspc.facts import EMISSION, EXCITATION
from labloop.tcspc.laws.optics import Optics
from labloop.tcspc.laws.rates import Exponentials
from labloop.tcspc.likelihood.histogram import Histogram
from labloop.tcspc.likelihood.nuisance import LinearModel
from labloop.tcspc.likelihood.response import Response
from labloop.tcspc.likelihood.terms import Allowance, SampleTerms

# Shapes are a factor of 2.5 apart in lifetime, which follows any one lifetime to a few per cent.
_SHAPE_STRIDE = 2
_USUAL_STRAY_NS = 0.5
# Sizes stay alike over this change in either wavelength, about the sd of a dye's band.
_SMOOTH_NM = 35.0
# Patterns over the wavelengths with less variance than this are left out.
_LEAST_VARIANCE = 0.02
# Cuvettes and filters differ, so a blank's light is known to this share in another cuvette.
_BLANK_SD = 0.1
# The shares of the polarisation's effect that differ. More between cuvettes would pass for FRET.
_POLARISATION_BY_COLOUR, _POLARISATION_BY_CUVETTE = 0.3, 0.1
# Over a factor of 2.5 in rate. It makes the summed amplitude's sd 1.7 times that of one shape.
_ANISOTROPY_KEPT = 0.8

Columns = dict[Hashable, FloatArray]


@dataclass(frozen=True, eq=False)
class Sample:
    """A cuvette's role, and the counter that records it."""

    role: str
    response: Response


def colours_nm(setting: Setting) -> tuple[float, ...]:
    return tuple(float(setting.get(name, 0)) for name in (EXCITATION, EMISSION))


class _ColourField:
    """A Gaussian process of unit variance over both wavelengths, in its modes at those seen."""

    def __init__(self, seen: Sequence[Setting]) -> None:
        self._seen_nm = np.reshape(list(dict.fromkeys(map(colours_nm, seen))), (-1, 2))
        variances, modes = np.linalg.eigh(self._correlations(self._seen_nm))
        kept = variances > _LEAST_VARIANCE
        self._to_modes = modes[:, kept] / np.sqrt(variances[kept])

    def _correlations(self, points_nm: FloatArray) -> FloatArray:
        gaps = (points_nm[:, None] - self._seen_nm) / _SMOOTH_NM
        return np.exp(-0.5 * (gaps**2).sum(axis=2))

    def columns(self, key: tuple, shapes: FloatArray, setting: Setting) -> Columns:
        """Spread shapes over the modes. What those leave out belongs to these wavelengths."""
        loadings = self._correlations(np.array([colours_nm(setting)])) @ self._to_modes
        columns: Columns = {key: (loadings.T * shapes[:, None]).reshape(len(shapes), -1)}
        if (left := 1 - np.square(loadings).sum()) > _LEAST_VARIANCE:
            columns[*key, colours_nm(setting)] = np.sqrt(left) * shapes
        return columns


def stray_shapes(histogram: Histogram, stride: int = _SHAPE_STRIDE) -> FloatArray:
    """Return one photon of each stray lifetime, as columns; less if they are closer than usual."""
    response = histogram.response
    lifetimes_ns = 1 / response.free_rates_per_ns[::stride]
    # At one amplitude, a short lifetime holds few photons.
    shares = np.minimum(1, lifetimes_ns / _USUAL_STRAY_NS) * np.sqrt(stride / _SHAPE_STRIDE)
    return shares * _on_bins(histogram, response.free_coordinates[::stride])


def _on_bins(histogram: Histogram, coordinates: FloatArray) -> FloatArray:
    return histogram.rows[:, :-1] @ coordinates.T


def _faded(histogram: Histogram) -> tuple[FloatArray, FloatArray]:
    """Return rates, and how one photon of this decay changes when multiplied by exp(-rate t)."""
    response = histogram.response
    rates, free = response.free_rates_per_ns, response.free_coordinates
    photons = histogram.anchor.coordinates[:-1] @ np.linalg.pinv(free, rcond=1e-4)
    photons /= max(photons.sum(), np.sqrt(histogram.counts.sum()))
    faster = rates + rates[:, None]
    left = photons * rates / faster
    (faded,) = response.table.superpose(Exponentials(faster, left[None]))
    # The scale is free anyway, so only the change of shape is kept.
    return rates, faded - np.outer(left.sum(axis=1), photons @ free)


class SampleAllowances:
    """The allowances of every histogram, planned ones too, given those that have been measured."""

    def __init__(
        self, terms: SampleTerms, optics: Optics, seen: Mapping[Histogram, Sample]
    ) -> None:
        self._terms, self._optics, self._seen = terms, optics, seen
        self._fields: dict[tuple[Sample, ...], _ColourField] = {}
        self._templates: dict[tuple[Sample, str], tuple[FloatArray, FloatArray]] = {}

    def added_to(self, model: LinearModel, sample: Sample, setting: Setting) -> LinearModel:
        """Return the model with the allowances that hold in this cuvette at these wavelengths."""
        columns = self._stray_light(model, sample, setting)
        if sample.role == "blank":
            model = _as_blank(model)
        elif sample.role != "reference":
            columns |= self._dyes(model, sample, setting)
        used = {key: block for key, block in columns.items() if block.any()}
        return replace(model, shared=model.shared | used)

    def _of_roles(self, *roles: str) -> list[Histogram]:
        return [histogram for histogram, sample in self._seen.items() if sample.role in roles]

    def _field(self, *samples: Sample) -> _ColourField:
        """Return the field over what was seen of these samples, or else of all."""
        if samples not in self._fields:
            seen = [h.setting for h, its in self._seen.items() if its in samples or not samples]
            self._fields[samples] = _ColourField(seen)
        return self._fields[samples]

    @cached_property
    def _sample_hz(self) -> float:
        """The rate at which the sample first shone, of which stray light is stated as a share."""
        lit = self._of_roles("main") or self._of_roles("donor_only", "acceptor_only")
        return _rate_hz(lit[0]) if lit else 0.0

    @cached_property
    def _buffer_hz(self) -> float:
        blanks_hz = map(_rate_hz, self._of_roles("blank"))
        return max([self._terms.buffer * self._sample_hz, *blanks_hz])

    def _stray_light(self, model: LinearModel, sample: Sample, setting: Setting) -> Columns:
        terms, exposure_s = self._terms, _exposure_s(model.histogram)
        shapes, photons = stray_shapes(model.histogram), abs(model.signal.sum())
        if sample.role == "main":  # Stray light does not fade where the dyes do.
            photons = max(photons, self._sample_hz * exposure_s)
        impurity = terms.impurity * photons * shapes
        columns = self._field(sample).columns((Allowance.IMPURITY, sample), impurity, setting)
        if sample.role != "reference":  # A reference dye is in another solvent.
            # A buffer may be bright, and must then be followed closely.
            buffer = self._buffer_hz * exposure_s * stray_shapes(model.histogram, stride=1)
            columns |= self._field().columns((Allowance.BUFFER,), buffer, setting)
        return columns

    def _dyes(self, model: LinearModel, sample: Sample, setting: Setting) -> Columns:
        """Polarisation and unlisted lifetimes both multiply a dye's light by exponentials."""
        terms, columns = self._terms, Columns()
        for dye, share in self._shares(sample, setting).items():
            rates, changes = self._template(model.histogram, sample, dye)
            shapes = share * abs(model.signal.sum()) * _on_bins(model.histogram, changes)
            turning = terms.polarisation * shapes[:, rates < 1 / terms.fastest_rotation_ns]
            # A vertical polariser's effect is too large to be followed to a few per cent.
            columns[Allowance.POLARISATION, dye] = _bounded(turning, stride=1)
            turning = _bounded(turning, _SHAPE_STRIDE)
            columns[Allowance.POLARISATION, dye, sample] = _POLARISATION_BY_CUVETTE * turning
            columns |= self._field().columns(
                (Allowance.POLARISATION, dye, "colours"), _POLARISATION_BY_COLOUR * turning, setting
            )
            if dye == "donor":
                shapes = shapes[:, ::_SHAPE_STRIDE]
                columns[Allowance.DONOR,] = terms.donor_lifetimes * shapes
                by_colour = terms.donor_by_colour * shapes
                columns |= self._field().columns((Allowance.DONOR, "colours"), by_colour, setting)
        return columns

    def _shares(self, sample: Sample, setting: Setting) -> dict[str, float]:
        """Return the share of each dye's directly excited light. Transfer forgets polarisation."""
        if sample.role != "main":
            return {sample.role.removesuffix("_only"): 1.0}
        donor, _, direct = self._optics(setting).mixture()
        return {"donor": float(donor), "acceptor": float(direct)}

    def _template(
        self, histogram: Histogram, sample: Sample, dye: str
    ) -> tuple[FloatArray, FloatArray]:
        """Return the changes to the sample's purest record of this dye.

        Shapes that followed each histogram's own noise would add up to a bias.
        """
        if (sample, dye) not in self._templates:
            its = [each for each, of in self._seen.items() if of is sample]
            if not its:
                return _faded(histogram)
            purest = max(its, key=lambda h: _clarity(self._shares(sample, h.setting)[dye], h))
            self._templates[sample, dye] = _faded(purest)
        return self._templates[sample, dye]


def _bounded(shapes: FloatArray, stride: int) -> FloatArray:
    """Mix shapes of rising rate, so that each step in their summed amplitude fades at faster rates.

    An anisotropy is at most 0.4, however many rotations share it. Independent amplitudes would add
    up to far more, and could then pass for a whole FRET decay.
    """
    shapes = shapes[:, ::stride]
    return shapes @ _bounding(shapes.shape[1], stride / _SHAPE_STRIDE)


@cache
def _bounding(n_shapes: int, spacing: float) -> FloatArray:
    places = spacing * np.arange(n_shapes)
    sums = np.tril(_ANISOTROPY_KEPT ** np.abs(places[:, None] - places))
    return np.sqrt(spacing) * np.diff(sums, axis=0, prepend=0)


def _as_blank(model: LinearModel) -> LinearModel:
    """All a blank's light is the buffer's, so it has no decay of its own to scale.

    That light has no known shape, so it must not calibrate the instrument for other cuvettes.
    """
    signal = _BLANK_SD * model.signal
    shared: Columns = {("blank", key): block for key, block in model.shared.items()}
    offset = model.offset - signal
    return replace(model, basis=0 * model.basis, signal=signal, offset=offset, shared=shared)


def _clarity(share: float, histogram: Histogram) -> float:
    """Return minus the error of a template, from the other dye's light and from shot noise."""
    return share - 10 / np.sqrt(histogram.counts.sum())


def _exposure_s(histogram: Histogram) -> float:
    """Histograms that state no exposure are taken to have had the same."""
    return histogram.exposure_s or 1.0


def _rate_hz(histogram: Histogram) -> float:
    return abs(histogram.signal_photons) / _exposure_s(histogram)
