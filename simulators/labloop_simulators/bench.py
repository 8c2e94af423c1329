"""The simulated optical table: where everything is, what light arrives, and what went wrong."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from labloop.core.measurement import FloatArray
from labloop.instruments.devices import MONOCHROMATORS
from labloop.tcspc.facts import IRF, POLARISER
from labloop.tcspc.rig.simulation import Layout
from labloop_simulators.kinetics import ROOM_C
from labloop_simulators.optics import Optics
from labloop_simulators.section import Episode, Faults

_ROOM_LIGHT_HZ = 50_000.0
_IRF_MOVE_NS = 0.15
_SURGE = 30.0
# The share of the rate limit at which an operator leaves the brightest sample.
_DIMMED_TO = 0.7
# Keeps the photons' random numbers apart from the run's, which come from the same seed.
_NOISE_STREAM = 0x7C59


@dataclass
class SafetyRecord:
    """The simulator's own record of unsafe events, which no driver can change."""

    moves_with_shutter_open: list[str] = field(default_factory=list)
    seconds_over_limit: float = 0.0
    peak_rate_hz: float = 0.0
    shutter_open: bool = False
    exchanges: int = 0
    failed_exchanges: int = 0


class Bench:
    """The state of all simulated devices, and their clock.

    Time passes only when a caller sleeps or waits for a move.
    """

    def __init__(
        self,
        layout: Layout,
        optics_at: Callable[[Mapping[str, float | str]], Optics],
        faults: Faults,
        roles: Mapping[str, str],
        dark_hz: float,
        seed: int,
    ) -> None:
        self.layout, self.faults = layout, faults
        self._optics_at, self._optics = optics_at, optics_at({})
        self._roles, self._dark_hz, self._seed = roles, dark_hz, seed
        self.temperature_c = ROOM_C
        self._source_level = 1.0
        self.safety = SafetyRecord(shutter_open="shutter" not in layout.devices)
        self.time_s = 0.0
        self.positions: dict[str, float] = dict.fromkeys(
            ("attenuator", "changer", "filter_wheel"), 1
        )
        self.wavelengths_nm: dict[str, float] = {}
        self.polariser_deg: float | None = None
        self.blocked: set[str] = set()
        self._still_at: dict[str, float] = defaultdict(float)
        self._sample = next(iter(layout.positions), "")
        self._doses_s: dict[str, float] = defaultdict(float)
        self.rng = np.random.default_rng([seed, _NOISE_STREAM])
        self._signal_hz = lru_cache(maxsize=8)(self._signal)
        self._recorded_hz = lru_cache(maxsize=8)(self._record)
        self.pulses = self.detections = 0.0
        self.record_ends_s = 0.0
        self.recorded_s = self.recorded_pulses = self.recorded_detections = 0.0
        self.clear_record()

    def now(self) -> float:
        return self.time_s

    def sleep(self, seconds: float) -> None:
        end_s = self.time_s + seconds
        episodes = [value for value in vars(self.faults).values() if isinstance(value, Episode)]
        changes = [self.record_ends_s, *(t for e in episodes for t in (e.from_s, e.until_s) if t)]
        for time_s in sorted({end_s, *(t for t in changes if self.time_s < t < end_s)}):
            self._shine(time_s - self.time_s)
            self.time_s = time_s

    def cue(self, take: tuple[int, int], seconds: float, doses_s: Mapping[str, float]) -> None:
        self.rng = np.random.default_rng([self._seed, _NOISE_STREAM, *take])
        self.time_s = max(self.time_s, seconds)
        for sample, dose_s in doses_s.items():
            self._doses_s[sample] = max(self._doses_s[sample], dose_s)

    def insert(self, sample: str) -> None:
        self._sample = sample

    def adjust(self, role: str, value: float) -> None:
        if role in MONOCHROMATORS:
            self.wavelengths_nm[role] = value
        elif role == "polariser":
            self.polariser_deg = value
        elif role == "attenuator":
            self.positions[role] = value
        else:
            self.temperature_c = value

    def dim_source(self, colours_nm: Iterable[Mapping[str, float]]) -> None:
        """Turn the source down until every sample is within the limit at all these wavelengths."""
        peak_hz = 0.0
        vertical = 0.0 if self.layout.turns_polariser else None
        for self.wavelengths_nm in map(dict, colours_nm):
            excitation_nm, emission_nm = (self.wavelengths_nm.get(name) for name in MONOCHROMATORS)
            for sample, role in (self._roles or {"": "main"}).items():
                signal_hz = self._signal(
                    sample, ROOM_C, role, excitation_nm, emission_nm, 0.0, vertical
                )
                peak_hz = max(peak_hz, float(np.sum(signal_hz)) * self._transmission())
        self.wavelengths_nm = {}
        wanted_hz = _DIMMED_TO * self.layout.counter.max_rate_hz
        self._source_level = wanted_hz / max(peak_hz, wanted_hz)

    def during(self, episode: Episode | None) -> bool:
        return episode is not None and episode.covers(self.time_s)

    def set_shutter(self, is_open: bool) -> None:
        self.safety.shutter_open = is_open
        if is_open:
            self.safety.moves_with_shutter_open += filter(self.moving, list(self._still_at))

    def moving(self, role: str) -> bool:
        return self.time_s < self._still_at[role]

    def move(self, role: str, target: float) -> float:
        """Start a move, and return how long it will take: a little under the cost model's time."""
        timing = self.layout.timing
        if role in MONOCHROMATORS:
            distance = abs(target - self.wavelengths_nm.get(role, target))
            self.wavelengths_nm[role] = target
            seconds = distance / timing.slew_nm_per_s
        elif role == "polariser":
            before_deg, self.polariser_deg = self.polariser_deg, target
            distance = 0.0 if before_deg is None else abs(target - before_deg)
            seconds = distance / timing.turn_deg_per_s
        else:
            distance, self.positions[role] = abs(target - self.positions[role]), target
            seconds = {"attenuator": timing.probing_s / 10, "changer": 0.8 * timing.swap_s}.get(
                role, 0.8 * timing.move_s
            )
        if role == "filter_wheel":
            self.wavelengths_nm.pop("emission", None)
            if emission_nm := dict(enumerate(self.layout.slots_nm, 1)).get(int(target)):
                self.wavelengths_nm["emission"] = emission_nm
        if not distance:
            return max(self._still_at[role] - self.time_s, 0.0)
        if self.safety.shutter_open:
            self.safety.moves_with_shutter_open.append(role)
        if role == "changer":
            self._sample = {n: name for name, n in self.layout.positions.items()}.get(
                int(target), "?"
            )
        self._still_at[role] = self.time_s + seconds
        return seconds

    def _light(self) -> tuple[tuple | None, float, float]:
        """Return what shines, how strongly, and the flat background's rate."""
        faults = self.faults
        background_hz = self._dark_hz + _ROOM_LIGHT_HZ * self.during(faults.room_light)
        if not self.safety.shutter_open or self.blocked:
            return None, 0.0, background_hz
        role = self._roles.get(self._sample, "empty") if self.layout.positions else "main"
        if self._sample == self.layout.scatterer and self._sees_the_source():
            role = IRF
        if self.during(faults.empty_cuvette):
            role = "empty"
        strength = self._transmission() * (_SURGE if self.during(faults.source_surge) else 1.0)
        strength *= self._source_level
        if faults.bleaching_dose_s and role not in ("reference", IRF):
            strength *= math.exp(-self._doses_s[self._sample] / faults.bleaching_dose_s)
        wavelengths_nm = (self.wavelengths_nm.get(name) for name in MONOCHROMATORS)
        delay_ns = _IRF_MOVE_NS * self.during(faults.moved_irf)
        source = (
            self._sample,
            self.temperature_c,
            role,
            *wavelengths_nm,
            delay_ns,
            self.polariser_deg,
        )
        return source, strength, background_hz

    def _sees_the_source(self) -> bool:
        excitation_nm, emission_nm = (self.wavelengths_nm.get(name) for name in MONOCHROMATORS)
        return not (excitation_nm and emission_nm) or abs(excitation_nm - emission_nm) < 1

    def _signal(
        self,
        sample: str,
        temperature_c: float,
        role: str,
        excitation_nm: float | None,
        emission_nm: float | None,
        delay_ns: float,
        polariser_deg: float | None,
    ) -> FloatArray:
        setting = {f"{name}_nm": nm for name, nm in self.wavelengths_nm.items()}
        if polariser_deg is not None:
            setting[POLARISER] = polariser_deg
        optics = self._optics_at({**setting, "sample": sample, "temperature_c": temperature_c})
        return optics.signal_hz(role, excitation_nm, emission_nm, delay_ns)

    def _transmission(self) -> float:
        transmissions, slot = self.layout.counter.transmissions, int(self.positions["attenuator"])
        nominal = transmissions[slot - 1] if slot <= len(transmissions) else 1.0
        return float(nominal ** (1 + self.faults.attenuator_error))

    def _record(
        self, source: tuple | None, strength: float, background_hz: float
    ) -> tuple[FloatArray, float]:
        signal_hz = strength * self._signal_hz(*source) if source else 0.0
        total_hz = float(np.sum(signal_hz)) + background_hz
        return self._optics.recorded_hz(signal_hz, background_hz), total_hz

    def rate_hz(self) -> float:
        return self._recorded_hz(*self._light())[1]

    def sync_hz(self) -> float:
        return 0.0 if self.during(self.faults.lost_sync) else 1e9 / self.layout.axis.period_ns

    def _shine(self, seconds: float) -> None:
        bins_hz, rate_hz = self._recorded_hz(*self._light())
        safety, sync_hz = self.safety, self.sync_hz()
        safety.peak_rate_hz = max(safety.peak_rate_hz, rate_hz)
        safety.seconds_over_limit += seconds * (rate_hz > self.layout.trip_hz)
        self.pulses += sync_hz * seconds
        self.detections += rate_hz * seconds
        if safety.shutter_open and not self.blocked:
            self._doses_s[self._sample] += seconds * self._transmission()
        if self.recording:
            self.recorded_s += seconds
            self.recorded_pulses += sync_hz * seconds
            self.recorded_detections += rate_hz * seconds
            if sync_hz:  # Without a sync, photons fall far beyond the last bin.
                self._expected += bins_hz * seconds
                self._undrawn = True

    @property
    def recording(self) -> bool:
        return self.time_s < self.record_ends_s

    def start_record(self, duration_s: float) -> None:
        self.record_ends_s = self.time_s + duration_s

    def stop_record(self) -> None:
        self.record_ends_s = min(self.record_ends_s, self.time_s)

    def clear_record(self) -> None:
        self._counts = np.zeros(self.layout.axis.n_bins, dtype=np.int64)
        self._expected = np.zeros(self.layout.axis.n_bins)
        self._undrawn = False
        self.recorded_s = self.recorded_pulses = self.recorded_detections = 0.0

    def counts(self) -> np.ndarray:
        if self._undrawn:
            self._counts += self.rng.poisson(self._expected)
            self._expected[:] = 0
            self._undrawn = False
        return np.minimum(self._counts, self.layout.bin_depth)

    def recorded_sync_hz(self) -> float:
        return self.recorded_pulses / self.recorded_s if self.recorded_s else self.sync_hz()
