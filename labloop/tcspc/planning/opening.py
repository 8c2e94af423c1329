"""Where a photon study starts: each sample's first setting, and the search's landmarks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from labloop.core.errors import InputError
from labloop.core.hypothesis import Analysis
from labloop.core.measurement import EXPOSURE, SAMPLE, Setting
from labloop.core.space import Choices, Space
from labloop.design.settings import grid_settings, with_exposure
from labloop.tcspc.facts import EMISSION, EXCITATION
from labloop.tcspc.laws.optics import Channel, Optics
from labloop.tcspc.likelihood.noise import PhotonNoise
from labloop.tcspc.planning.brightness import spectral_yield
from labloop.tcspc.planning.landmarks import brightest_mixtures
from labloop.tcspc.sections import DYE_CONTROLS, PhotonStudy, SampleSection

# The reference comes first, since it sizes the discrepancy, and the main sample last, since a rig
# with no changer keeps it for the night.
_OPENING_ORDER = ("reference", "blank", "donor_only", "acceptor_only", "main")
_CONTROL_EXPOSURE_S, _FIRST_EXPOSURE_S = 30.0, 10.0
# About as long as the move to a cuvette, so a shorter look would save little.
_FIRST_LOOK_S = 5.0
_OPENING_CANDIDATES, _LANDMARK_CANDIDATES = 400, 800


def opening_settings(study: PhotonStudy, optics: Optics, space: Space) -> list[Setting]:
    """Return each sample's first setting: as stated, or else where its own dye is brightest."""
    opening = []
    sections = study.sample_sections or {"": SampleSection(role="main")}
    for name, section in sorted(sections.items(), key=lambda s: _OPENING_ORDER.index(s[1].role)):
        fixed = section.model_dump(exclude={"role"}, exclude_none=True)
        if name:
            fixed[SAMPLE] = name
        if EXPOSURE in space.variables and EXPOSURE not in fixed:
            wanted_s = _FIRST_EXPOSURE_S if section.role == "main" else _CONTROL_EXPOSURE_S
            fixed[EXPOSURE] = _nearest_exposure_s(space, wanted_s)
        place = f"{study.source}: samples.{name}"
        try:
            candidates = grid_settings(space, _OPENING_CANDIDATES, fixed)
        except InputError as error:
            raise InputError(f"{place}: {error}") from None
        best = max(candidates, key=lambda setting: _own_light(section.role, optics(setting)))
        if objection := space.objection(best):
            raise InputError(f"{place}: {objection}; give an allowed setting")
        opening.append(best)
    return opening


def with_first_looks(analysis: Analysis, study: PhotonStudy, space: Space) -> Analysis:
    """Let the run size each control whose exposure the study does not state."""
    if EXPOSURE not in space.variables:
        return analysis
    looks, calibrations = [], []
    for full in analysis.opening:
        section = study.sample_sections.get(str(full.get(SAMPLE)))
        if section and section.role != "main" and section.exposure_s is None:
            looks.append(with_exposure(space, full, _FIRST_LOOK_S))
            calibrations += [full] * (section.role == "reference")
    return replace(analysis, first_looks=tuple(looks), calibrations=tuple(calibrations))


def _own_light(role: str, channel: Channel) -> float:
    if role == "acceptor_only":
        return channel.acceptor_absorption * channel.acceptor_gain
    donor, acceptor = channel.photons()
    return donor**2 / (donor + acceptor + 1e-300)


def _nearest_exposure_s(space: Space, wanted_s: float) -> float:
    variable = space.variables[EXPOSURE]
    if isinstance(variable, Choices):
        return min(map(float, variable.values), key=lambda value: abs(value - wanted_s))
    return float(np.clip(wanted_s, variable.low, variable.high))


@dataclass(frozen=True, eq=False)
class Landmarks:
    """The dyes alone, the brightest mixtures of their light, and blanks there, in that order.

    Most commands never search, so they are lazy.
    """

    noise: PhotonNoise
    space: Space
    opening: Sequence[Setting]

    @cached_property
    def _settings(self) -> list[Setting]:
        noise = self.noise
        fixed = {k: v for k, v in self.opening[-1].items() if k not in (EXCITATION, EMISSION)}
        colours = grid_settings(self.space, _LANDMARK_CANDIDATES, fixed)
        dyes = [each for each in self.opening if noise.sample(each).role in DYE_CONTROLS]
        mixtures = brightest_mixtures(noise, colours)
        mixtures.sort(key=lambda each: -spectral_yield(noise, each))
        blanks = [each for each in self.opening if noise.sample(each).role == "blank"]
        blanks = [{**each, SAMPLE: blank[SAMPLE]} for each in mixtures for blank in blanks]
        return [*dyes, *mixtures, *blanks]

    def __iter__(self) -> Iterator[Setting]:
        return iter(self._settings)
