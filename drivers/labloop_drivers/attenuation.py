"""Finds the weakest safe filter by short test exposures (probes), starting with the darkest."""

import math
from collections.abc import Callable

from labloop.instruments.devices import Recording
from labloop.tcspc.facts import PhotonCounter
from labloop.tcspc.rig.anomalies import PROBE_S, Anomaly, crowded_share, rate_error_hz
from labloop.tcspc.rig.simulation import Stage
from labloop_drivers.by_hand import DENSITY, Operator
from labloop_drivers.light_path import LightPath

# To be safe, a probe's true rate is assumed to be this many standard errors above its count.
PROBE_SIGMAS = 4.0


def density_of(transmission: float) -> float:
    return round(abs(math.log10(transmission)), 6)


class Attenuation:
    """`crowded_limit_hz` is the most counts a second that may come within one dead time."""

    def __init__(
        self,
        counter: PhotonCounter,
        crowded_limit_hz: float,
        light: LightPath,
        operator: Operator,
        stage: Stage | None,
    ) -> None:
        self._counter, self._crowded_limit_hz = counter, crowded_limit_hz
        self._light, self._operator, self._stage = light, operator, stage
        self.is_by_hand = DENSITY in operator.duties
        # The filters not yet found too bright. A request to the operator must not reset them.
        self._usable = sorted(counter.transmissions)

    def start_afresh(self) -> None:
        self._usable = sorted(self._counter.transmissions)

    def choose(
        self, dark_hz: float, inspect: Callable[[Recording], Anomaly | None]
    ) -> tuple[float, Recording, Anomaly | None]:
        """Return the chosen transmission, its probe, and what was wrong, if anything.

        The search starts at the darkest filter. Each step goes to a filter that the last probe
        shows to be safe. If filters are changed by hand, it starts at the one in place. That one
        stays, unless it is too bright or the operator is present anyway.
        """
        least_dark_hz = max(dark_hz - PROBE_SIGMAS * rate_error_hz(dark_hz, PROBE_S), 0.0)
        current = self._first()
        while True:
            self._select(current)
            probe = self._light.record(PROBE_S, lit=True)
            self._light.devices.observer.progress(0.0, probe.rate_hz)
            if anomaly := inspect(probe):
                return current, probe, anomaly
            error_hz = PROBE_SIGMAS * rate_error_hz(probe.rate_hz, probe.gate_s)
            # A few counts have a long upper tail, which the last term covers.
            most_hz = probe.rate_hz + error_hz + PROBE_SIGMAS / probe.gate_s
            if most_hz > (limit_hz := self._limit_hz(probe)):
                if not (darker := [t for t in self._usable if t < current]):
                    return current, probe, self._too_bright(probe.rate_hz, limit_hz)
                self._usable, current = darker, darker[-1]
                continue
            gain = (limit_hz - least_dark_hz) / max(most_hz - least_dark_hz, 1.0)
            best = max((t for t in self._usable if t <= current * gain), default=0.0)
            if best <= current or (self.is_by_hand and not self._operator.is_present):
                return current, probe, None
            current = best

    def _first(self) -> float:
        if self.is_by_hand:
            in_place = self._operator.in_place[DENSITY]
            return next(t for t in self._counter.transmissions if density_of(t) == in_place)
        self.start_afresh()
        return self._usable[0]

    def _select(self, transmission: float) -> None:
        slot = self._counter.transmissions.index(transmission) + 1
        self._light.select_filter(slot)
        self._operator.require({DENSITY: density_of(transmission)})
        if self._stage and self.is_by_hand:
            self._stage.adjust("attenuator", slot)

    def _limit_hz(self, probe: Recording) -> float:
        """Return the working rate, or less if many photons arrive within one dead time."""
        counter, allowed_hz = self._counter, self._crowded_limit_hz
        if not counter.dead_time_ns:
            return counter.max_rate_hz
        share = crowded_share(probe.counts, counter.dead_time_ns / counter.bin_width_ns)
        return allowed_hz / max(share, allowed_hz / counter.max_rate_hz)

    def _too_bright(self, rate_hz: float, limit_hz: float) -> Anomaly:
        if len(self._counter.transmissions) > 1:
            cause = "even at full attenuation"
        else:
            cause = "and there is no attenuator"
        return Anomaly(
            "count_rate",
            f"the count rate of {rate_hz:,.0f}/s is near or above the limit of {limit_hz:,.0f}/s, "
            f"{cause}; dim the source",
        )
