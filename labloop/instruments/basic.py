"""Bases for instruments that only take readings, with no detector to protect."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Protocol, cast

import numpy as np
from numpy.typing import ArrayLike
from pydantic import NonNegativeFloat

from labloop.core.errors import InputError
from labloop.core.measurement import EXPOSURE, FloatArray, Measurement, Setting, Status
from labloop.core.sections import Section
from labloop.core.space import Constraint, CostModel, from_anywhere
from labloop.instruments.disturbance import Disturbances, DisturbedNoise
from labloop.instruments.protocol import Instrument, Observer, RigContext, Truth
from labloop.models.noise import Gaussian, Noise, Shiftable

# Keeps the readings' random numbers apart from the run's, which come from the same seed.
_NOISE_STREAM = 0x51A1


class BasicSection(Section):
    """`seconds` is what one measurement costs, on top of its exposure if it has one.

    `noise` disturbs the readings wherever the instrument is simulated, as in a rehearsal.
    """

    seconds: NonNegativeFloat = 1.0
    noise: Disturbances | None = None


class BasicInstrument:
    """Keeps no history and has nothing to make safe. Subclasses add `acquire`."""

    def __init__(self, identity: str) -> None:
        self._identity = identity

    def identify(self) -> dict[str, str]:
        return {"instrument": self._identity}

    def acquire(self, setting: Setting, observer: Observer) -> Measurement:
        raise NotImplementedError

    def remember(self, measurement: Measurement) -> None:
        pass

    def operator_done(self) -> None:
        pass

    def make_safe(self) -> None:
        pass


class Simulable(Protocol):
    n_values: int
    noise: Noise

    def simulate(
        self,
        parameters: Mapping[str, float],
        setting: Setting,
        rng: np.random.Generator,
        deviates: FloatArray | None = None,
    ) -> ArrayLike: ...


class SimulatedInstrument(BasicInstrument):
    def __init__(
        self,
        model: Simulable,
        truth: Truth,
        cost: CostModel,
        seed: int,
        noise: Disturbances | None = None,
    ) -> None:
        super().__init__("simulated instrument")
        self._model, self._truth, self._cost, self._seed = model, truth, cost, seed
        self._n_sound = 0
        self._n_failed = 0
        whole = isinstance(model.noise, Gaussian)
        self._noise = DisturbedNoise(noise, model.n_values, seed, whole) if noise else None

    def acquire(self, setting: Setting, observer: Observer) -> Measurement:
        # Seeded by position in the run, so that a resume neither repeats nor changes the noise.
        rng = np.random.default_rng([self._seed, _NOISE_STREAM, self._n_sound, self._n_failed])
        deviates = self._noise.deviates if self._noise else None
        values = self._model.simulate(self._truth.parameters, setting, rng, deviates)
        measurement = reading(setting, values, self._cost(None, setting))
        self._n_failed += measurement.suspect is not None
        self.remember(measurement)
        return measurement

    def remember(self, measurement: Measurement) -> None:
        if was_sound(measurement):
            self._n_sound += 1
            if self._noise:
                self._noise.step()


class BasicRig:
    """Has a fixed cost and no constraints. Its twin simulates a hypothesis.

    Subclasses add `open`.
    """

    constraints: tuple[Constraint, ...] = ()
    truth: Truth | None = None
    resources: tuple[str, ...] = ()
    silence_limit_s = 600.0
    # A study's own cost formula, which then also times its simulated measurements.
    stated_cost: CostModel | None = None

    def __init__(self, section: BasicSection, context: RigContext) -> None:
        self.source = context.source
        hypotheses = context.analysis.hypotheses if context.analysis else ()
        self.models: dict[str | None, Simulable] = {h.name: cast(Simulable, h) for h in hypotheses}
        self._seconds, self._noise = section.seconds, section.noise
        for name, model in self.models.items():
            if section.noise and not isinstance(model.noise, Shiftable):
                raise InputError(
                    f"{self.source}: instrument.noise: correlation, drift and outliers cannot be "
                    f"added to the kind of noise that {name} has; remove this table"
                )

    @from_anywhere
    def seconds(self, previous: Setting | None, setting: Setting) -> float:
        if self.stated_cost:
            return self.stated_cost(previous, setting)
        return self._seconds + float(setting.get(EXPOSURE, 0.0))

    def serve(self, seed: int) -> AbstractContextManager[dict[str, str]]:
        return nullcontext({})

    def open(self, addresses: Mapping[str, str], seed: int) -> AbstractContextManager[Instrument]:
        raise NotImplementedError

    def twin(self, seed: int, truth: Truth | None = None) -> Instrument:
        truth = truth or self.truth
        if truth is None or truth.hypothesis not in self.models:
            raise InputError(
                f"{self.source}: instrument: there is no true model to simulate; set "
                'kind = "simulated", name a hypothesis as `truth`, and give its `parameters`'
            )
        return SimulatedInstrument(
            self.models[truth.hypothesis], truth, self.seconds, seed, self._noise
        )


def was_sound(measurement: Measurement) -> bool:
    """Whether it was valid when measured, and so advanced a simulation's random noise."""
    return measurement.status in (Status.SOUND, Status.RETRACTED)


def reading(setting: Setting, values: ArrayLike, seconds: float, **details: object) -> Measurement:
    """Make a measurement of one or more numbers; a NaN or an infinity makes it suspect."""
    numbers = np.asarray(values, dtype=float).ravel()
    sound = numbers.size > 0 and np.isfinite(numbers).all()
    suspect = None if sound else "the reading is not a finite number"
    return Measurement(dict(setting), numbers, seconds, details, suspect)


class Unobserved:
    """An observer for callers that want only the result."""

    def progress(self, fraction: float, rate_hz: float | None) -> None:
        pass

    def incident(self, kind: str, message: str) -> None:
        pass

    def keep(self, partial: Measurement) -> None:
        pass

    def finished(self, measurement: Measurement) -> None:
        pass
