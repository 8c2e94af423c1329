"""How a real series departs from its labels: in pipetting, temperature, angle and brightness."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from labloop.tcspc.facts import POLARISER, TEMPERATURE
from labloop_simulators.kinetics import BRIGHTNESS, RATE_FACTOR, ROOM_C
from labloop_simulators.section import Faults

STREAM = 0x5E21


@dataclass(frozen=True)
class Series:
    """`highest` has the largest value of each quantity that differs between the cuvettes."""

    faults: Faults
    seed: int
    highest: Mapping[str, float]

    def _normal(self, *key: object) -> float:
        """Return a draw that is the same whenever the run comes back to this cuvette or level."""
        word = zlib.crc32(repr(key).encode())
        return float(np.random.default_rng([self.seed, STREAM, word]).standard_normal())

    def actual(self, labelled: Mapping[str, float], sample: object) -> dict[str, float]:
        faults, values = self.faults, dict(labelled)
        log_brightness = 0.0
        for name, highest in self.highest.items():
            log_brightness -= faults.inner_filter * values[name] / highest
            values[name] *= np.exp(faults.pipetting * self._normal(name, sample))
        if self.highest:
            log_brightness += faults.cuvette_brightness * self._normal("brightness", sample)
            values[RATE_FACTOR] = np.exp(faults.cuvette_lifetime * self._normal("rate", sample))
        if TEMPERATURE in values:
            set_c = values[TEMPERATURE]
            values[TEMPERATURE] -= faults.thermostat_lag * (set_c - ROOM_C)
            values[TEMPERATURE] += faults.temperature_error_c * self._normal(float(set_c))
        if POLARISER in values:
            log_brightness += faults.source_drift * self._normal(sample, round(values[POLARISER]))
            values[POLARISER] += faults.polariser_error_deg
        return values | {BRIGHTNESS: float(np.exp(log_brightness))}
