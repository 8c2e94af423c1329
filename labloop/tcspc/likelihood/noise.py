"""The noise model of a photon study: from raw measurements to their joint likelihood."""

import math
from collections import deque
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from labloop.core.measurement import SAMPLE, Dataset, FloatArray, Measurement, Setting, channel_of
from labloop.tcspc.facts import IRF
from labloop.tcspc.laws.optics import Optics, donor_light_only
from labloop.tcspc.likelihood.blanks import with_buffer_known
from labloop.tcspc.likelihood.discrepancy import (
    Discrepancy,
    misfit_of_free_fit,
    misfit_of_reference,
    size_discrepancy,
)
from labloop.tcspc.likelihood.echoes import with_sharp_echoes
from labloop.tcspc.likelihood.histogram import pool
from labloop.tcspc.likelihood.joint import Joint, Whitened, whiten
from labloop.tcspc.likelihood.nuisance import LinearModel, linearise
from labloop.tcspc.likelihood.response import Response
from labloop.tcspc.likelihood.sample_terms import Sample, SampleAllowances, colours_nm, stray_shapes
from labloop.tcspc.likelihood.terms import Allowance, Terms

MAIN = "main"
Group = tuple[Measurement, ...]


def grouped(data: Dataset) -> list[Group]:
    """Gather the measurements of one IRF that differ only in exposure, in order of appearance."""
    groups: dict[Hashable, list[Measurement]] = {}
    for measurement in data:
        irf = measurement.details.get(IRF, {}).get("id")
        groups.setdefault((channel_of(measurement.setting), irf), []).append(measurement)
    return [tuple(group) for group in groups.values()]


@dataclass(frozen=True, eq=False)
class _Prepared:
    """One group's work, kept for as long as the group stays the same."""

    model: LinearModel
    sample: Sample
    terms: Terms

    @cached_property
    def misfit(self) -> FloatArray:
        if self.sample.role != "reference":
            return misfit_of_free_fit(self.model)
        photons = self.terms.sample.impurity * self.model.signal.sum() if self.terms.sample else 0
        return misfit_of_reference(self.model, photons * stray_shapes(self.model.histogram))


@dataclass(frozen=True, eq=False)
class Observed:
    """A dataset, ready for particles."""

    data: Group
    prepared: dict[Group, _Prepared]  # in the order of the joint's parts
    allowances: SampleAllowances | None
    discrepancy: Discrepancy
    calibrated: bool
    optics: Optics

    @cached_property
    def joint(self) -> Joint:
        return Joint([self.whiten(each.model, each.sample) for each in self.prepared.values()])

    @cached_property
    def _blanks(self) -> Joint:
        blanks = [each for each in self.prepared.values() if each.sample.role == "blank"]
        return Joint([self.whiten(each.model, each.sample) for each in blanks])

    def whiten(self, model: LinearModel, sample: Sample, like: Setting | None = None) -> Whitened:
        """Add the allowances, as they are at the setting `like` or else at the model's own.

        A sample has two smooth fields of discrepancy, shared by the dye that shows.
        """
        setting, size, acceptor_share = model.histogram.setting, self.discrepancy, 0.0
        if self.allowances:
            model = self.allowances.added_to(model, sample, like or setting)
            if sample.role != "blank":
                model = with_buffer_known(model, sample, like or setting, self._blanks)
        if sample.role == MAIN:
            donor, acceptor = self.optics(setting).photons()
            acceptor_share = acceptor / (donor + acceptor) if acceptor else 0.0
        smooth, response = size.smooth * model.smooth, model.histogram.response
        fields: dict[Hashable, FloatArray] = {
            (Allowance.DISCREPANCY, "donor", sample, response): np.sqrt(1 - acceptor_share)
            * smooth,
            (Allowance.DISCREPANCY, "acceptor", sample, response): np.sqrt(acceptor_share) * smooth,
            ("rough", response): size.rough * model.rough,
        }
        return whiten(model, fields)


@dataclass(frozen=True, eq=False)
class PhotonNoise:
    """The instrument as every hypothesis of a study sees it.

    Attributes
    ----------
    held_shifts_bins
        Shifts that are known, and so not integrated out, by `channel_of` their setting.
    """

    samples: Mapping[str, Sample]
    terms: Terms = Terms()
    optics: Optics = donor_light_only
    held_shifts_bins: Mapping[frozenset, float] = field(default_factory=dict)
    # Hypotheses, the search and the next cycle all ask for the same datasets and groups.
    # Measurements are immutable and hash by identity, so they can be the keys.
    _recent: deque[Observed] = field(
        default_factory=lambda: deque(maxlen=2), init=False, repr=False
    )

    def with_terms(self, **changes: Any) -> "PhotonNoise":
        return replace(self, terms=replace(self.terms, **changes))

    def sample(self, setting: Setting) -> Sample:
        """Return the sample that a setting names, or else the main one."""
        if SAMPLE in setting:
            return self.samples[str(setting[SAMPLE])]
        return next(sample for sample in self.samples.values() if sample.role == MAIN)

    def response(self, measurement: Measurement) -> Response:
        """Return the response to the IRF that the run measured before it, or else the study's."""
        own = self.sample(measurement.setting).response
        irf = measurement.details.get(IRF)
        return own.remeasured(irf["id"], irf["counts"]) if irf else own

    def observe(self, data: Dataset) -> Observed:
        """Prepare a dataset, reusing whatever the last two share with it."""
        data = tuple(data)
        observed = next((each for each in self._recent if each.data == data), None)
        if observed is None:
            observed = self._observe(data)
            if data:
                self._recent.append(observed)
        return observed

    def _observe(self, data: Group) -> Observed:
        known = {group: p for each in self._recent for group, p in each.prepared.items()}
        found = {group: known.get(group) or self._prepare(group) for group in grouped(data)}
        prepared = {group: each for group, each in found.items() if each}
        references = [p for p in prepared.values() if p.sample.role == "reference"]
        others = [p for p in prepared.values() if p.sample.role not in ("reference", "blank")]
        if self.terms.discrepancy is None:
            size = size_discrepancy([p.misfit for p in references], [p.misfit for p in others])
        else:
            size = Discrepancy(self.terms.discrepancy)
        seen = {each.model.histogram: each.sample for each in prepared.values()}
        allowances = (
            SampleAllowances(self.terms.sample, self.optics, seen) if self.terms.sample else None
        )
        calibrated = self.terms.discrepancy is None and bool(references)
        return Observed(data, prepared, allowances, size, calibrated, self.optics)

    def _prepare(self, group: Group) -> _Prepared | None:
        setting, sample = group[0].setting, self.sample(group[0].setting)
        if (histogram := pool(group, self.response(group[0]), self.terms)) is None:
            return None
        model = linearise(histogram, self.terms, self.held_shifts_bins.get(channel_of(setting)))
        if self.terms.afterpulses:
            model = with_sharp_echoes(model)
        return _Prepared(model, sample, self.terms)


def colour_gap_nm(first: Setting, second: Setting) -> float:
    return math.dist(colours_nm(first), colours_nm(second))
