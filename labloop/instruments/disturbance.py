"""Adds correlation, drift and outliers to simulated noise, as in a long real run."""

import math

import numpy as np
from pydantic import Field

from labloop.core.measurement import FloatArray
from labloop.core.sections import Section

# Keeps these random numbers apart from the run's, which come from the same seed.
_STREAM = 0xD21F


class Disturbances(Section):
    """The table [instrument.noise]. Sizes are in units of the noise's sd.

    Attributes
    ----------
    correlation
        The correlation of successive readings. Normal noise keeps its sd. Any other kind of noise
        gets correlated noise added to it.
    drift, trend
        An offset starts at zero. Each reading adds to it a random step whose sd is `drift`, and a
        fixed step of `trend`.
    outliers
        The chance that a reading is too high or too low by `outlier_size`.
    """

    correlation: float = Field(default=0.0, gt=-1, lt=1)
    drift: float = Field(default=0.0, ge=0)
    trend: float = 0.0
    outliers: float = Field(default=0.0, ge=0, le=1)
    outlier_size: float = Field(default=10.0, gt=0)


class DisturbedNoise:
    """A series of deviates that depends on the seed alone, so that a resumed run continues it.

    With `whole` it is all of the noise. Otherwise it is an offset, and the noise is drawn apart.
    """

    def __init__(self, sizes: Disturbances, n_values: int, seed: int, whole: bool) -> None:
        self._sizes, self._noise_sd = sizes, float(whole or sizes.correlation != 0)
        self._rng = np.random.default_rng([seed, _STREAM])
        self._noise, self._offset = self._rng.standard_normal(n_values), np.zeros(n_values)
        self._outliers = self._draw_outliers()

    @property
    def deviates(self) -> FloatArray:
        """The deviates of the next reading."""
        return self._noise_sd * self._noise + self._offset + self._outliers

    def step(self) -> None:
        sizes = self._sizes
        fresh, walk = self._rng.standard_normal((2, len(self._noise)))
        self._noise = sizes.correlation * self._noise + math.sqrt(1 - sizes.correlation**2) * fresh
        self._offset = self._offset + sizes.drift * walk + sizes.trend
        self._outliers = self._draw_outliers()

    def _draw_outliers(self) -> FloatArray:
        chance = self._rng.uniform(-1, 1, len(self._noise))
        return self._sizes.outlier_size * np.sign(chance) * (np.abs(chance) < self._sizes.outliers)
