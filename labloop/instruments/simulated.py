"""An instrument that draws its readings from one of the study's own hypotheses."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext

import numpy as np

from labloop.core.errors import InputError, did_you_mean
from labloop.core.measurement import FloatArray, Setting
from labloop.core.sections import parse_section
from labloop.instruments.basic import BasicRig, BasicSection
from labloop.instruments.protocol import Instrument, Rig, RigContext, Truth
from labloop.models.formula import parse_formula
from labloop.models.noise import NORMAL, Noise


class SimulatedSection(BasicSection):
    """The true model is a hypothesis, or a formula with normal noise that none of them matches."""

    truth: str | None = None
    parameters: dict[str, float] = {}
    mean: str | None = None
    sd: float | None = None


class _StatedFormula:
    n_values = 1
    noise: Noise = NORMAL

    def __init__(self, mean: str, sd: float, context: RigContext, names: list[str]) -> None:
        place = f"{context.source}: instrument.mean"
        self._mean = parse_formula(mean, [*context.variables, *names], place)
        self._sd = sd

    def simulate(
        self,
        parameters: Mapping[str, float],
        setting: Setting,
        rng: np.random.Generator,
        deviates: FloatArray | None = None,
    ) -> FloatArray:
        deviates = rng.standard_normal(1) if deviates is None else deviates
        return float(self._mean({**parameters, **setting})) + self._sd * deviates


class SimulatedRig(BasicRig):
    def __init__(self, section: SimulatedSection, context: RigContext) -> None:
        super().__init__(section, context)
        place = f"{context.source}: instrument"
        if section.mean is not None or section.sd is not None:
            if section.truth or section.mean is None or section.sd is None or section.sd < 0:
                raise InputError(f"{place}: give either truth, or mean with an sd of 0 or more")
            names = list(section.parameters)
            self.models[None] = _StatedFormula(section.mean, section.sd, context, names)
        elif section.truth is None or context.analysis is None:
            return
        elif section.truth not in self.models:
            advice = did_you_mean(section.truth, map(str, self.models))
            raise InputError(f"{place}.truth: no hypothesis is named {section.truth!r}; {advice}")
        self.truth = Truth(section.truth, section.parameters)

    def open(self, addresses: Mapping[str, str], seed: int) -> AbstractContextManager[Instrument]:
        return nullcontext(self.twin(seed))


def build_rig(table: Mapping[str, object], context: RigContext) -> Rig:
    section = parse_section(SimulatedSection, table, context.source, "instrument")
    return SimulatedRig(section, context)
