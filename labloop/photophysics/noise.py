"""The noise model of a photon study: from raw measurements to their joint likelihood."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from labloop.models.measurement import EXPOSURE, SAMPLE, Dataset, FloatArray, Measurement, Setting
from labloop.photophysics.discrepancy import (
    Discrepancy,
    misfit_of_free_fit,
    misfit_of_one_exponential,
    size_discrepancy,
)
from labloop.photophysics.histogram import Histogram, pool
from labloop.photophysics.joint import Joint, Whitened, whiten
from labloop.photophysics.nuisance import LinearModel, linearise
from labloop.photophysics.optics import EMISSION, EXCITATION, Optics, donor_light_only
from labloop.photophysics.response import Response
from labloop.photophysics.terms import Terms

MAIN = "main"
Group = tuple[Measurement, ...]


@dataclass(frozen=True, eq=False)
class Sample:
    """A cuvette's role, and the counter that records it."""

    role: str
    response: Response


def pooling_key(setting: Setting) -> Hashable:
    return frozenset(item for item in setting.items() if item[0] != EXPOSURE)


def grouped(data: Dataset) -> list[Group]:
    """Gather the measurements that differ only in exposure, in order of first appearance."""
    groups: dict[Hashable, list[Measurement]] = {}
    for measurement in data:
        groups.setdefault(pooling_key(measurement.setting), []).append(measurement)
    return [tuple(group) for group in groups.values()]


@dataclass(frozen=True, eq=False)
class _Prepared:
    """One group's work, kept for as long as the group stays the same."""

    group: Group
    model: LinearModel
    is_reference: bool
    whitened: dict[Discrepancy, Whitened] = field(default_factory=dict)

    @cached_property
    def misfit(self) -> FloatArray:
        return (misfit_of_one_exponential if self.is_reference else misfit_of_free_fit)(self.model)


@dataclass(frozen=True, eq=False)
class Observed:
    """A dataset, ready for particles."""

    joint: Joint
    groups: list[Group]
    discrepancy: Discrepancy
    calibrated: bool
    blanks: list[Histogram]


@dataclass(frozen=True, eq=False)
class PhotonNoise:
    """The instrument as every hypothesis of a study sees it."""

    samples: Mapping[str, Sample]
    terms: Terms = Terms()
    optics: Optics = donor_light_only

    def with_terms(self, **changes: Any) -> "PhotonNoise":
        return replace(self, terms=replace(self.terms, **changes))

    def sample(self, setting: Setting) -> Sample:
        """Return the sample that a setting names, or else the main one."""
        if SAMPLE in setting:
            return self.samples[str(setting[SAMPLE])]
        return next(sample for sample in self.samples.values() if sample.role == MAIN)

    def observe(self, data: Dataset) -> Observed:
        return _observe(self, tuple(data))

    def whiten(self, model: LinearModel, size: Discrepancy) -> Whitened:
        """Add the discrepancy. A sample has two smooth fields, shared by the dye that shows."""
        setting = model.histogram.setting
        sample, acceptor_share = self.sample(setting), 0.0
        if sample.role == MAIN:
            donor, acceptor = self.optics(setting).photons()
            acceptor_share = acceptor / (donor + acceptor) if acceptor else 0.0
        smooth = size.smooth * model.smooth
        fields: dict[Hashable, FloatArray] = {
            ("donor", id(sample)): np.sqrt(1 - acceptor_share) * smooth,
            ("acceptor", id(sample)): np.sqrt(acceptor_share) * smooth,
            ("rough", id(sample.response)): size.rough * model.rough,
        }
        return whiten(model, fields)

    def nearest_blank(self, setting: Setting, blanks: list[Histogram]) -> Histogram | None:
        """Return the blank closest in wavelength. A reference dye is in another solvent."""
        sample = self.sample(setting)
        usable = [b for b in blanks if b.response is sample.response and sample.role != "reference"]
        return min(usable, key=lambda blank: colour_gap_nm(setting, blank.setting), default=None)


def colour_gap_nm(first: Setting, second: Setting) -> float:
    gaps = [float(first.get(k, 0)) - float(second.get(k, 0)) for k in (EXCITATION, EMISSION)]
    return float(np.linalg.norm(gaps))


# Hypotheses, successive cycles and the search all ask for the same groups and datasets.
# Measurements are immutable and hash by identity, so they can be the keys.
_CACHED_GROUPS = 128


@lru_cache(_CACHED_GROUPS)
def _pool(noise: PhotonNoise, group: Group) -> Histogram | None:
    return pool(group, noise.sample(group[0].setting).response, noise.terms)


@lru_cache(_CACHED_GROUPS)
def _prepare(
    noise: PhotonNoise, group: Group, histogram: Histogram, blank: Histogram | None
) -> _Prepared:
    is_reference = noise.sample(histogram.setting).role == "reference"
    return _Prepared(group, linearise(histogram, noise.terms, blank), is_reference)


@lru_cache(6)
def _observe(noise: PhotonNoise, data: Group) -> Observed:
    pooled = [(group, h) for group in grouped(data) if (h := _pool(noise, group)) is not None]
    blanks = [h for _, h in pooled if noise.sample(h.setting).role == "blank"]
    prepared = [
        _prepare(noise, group, h, noise.nearest_blank(h.setting, blanks))
        for group, h in pooled
        if h not in blanks
    ]
    references = [p.misfit for p in prepared if p.is_reference]
    if noise.terms.discrepancy is None:
        size = size_discrepancy(references, [p.misfit for p in prepared if not p.is_reference])
    else:
        size = Discrepancy(noise.terms.discrepancy)
    for p in prepared:
        if size not in p.whitened:
            p.whitened.clear()
            p.whitened[size] = noise.whiten(p.model, size)
    joint = Joint([p.whitened[size] for p in prepared])
    calibrated = bool(references) and noise.terms.discrepancy is None
    return Observed(joint, [p.group for p in prepared], size, calibrated, blanks)
