"""The `[instrument.simulation]` table: the truth, and the faults that a dry run may switch on."""

import math
from typing import Annotated, Literal, Self, get_args

from numpy.random import Generator
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from labloop.core.sections import Section

LinkFault = Literal["no_reply", "late", "partial", "garbled", "garbled_request", "dropped"]
LINK_FAULTS: tuple[LinkFault, ...] = get_args(LinkFault)

MAGIC_ANGLE_DEG = math.degrees(math.acos(3**-0.5))

_Fraction = Annotated[float, Field(ge=0, lt=1)]
_Shift = Annotated[float, Field(ge=-0.5, le=0.5)]


class Episode(Section):
    """A period of simulated instrument time."""

    from_s: NonNegativeFloat = 0.0
    until_s: PositiveFloat | None = None

    def covers(self, time_s: float) -> bool:
        return self.from_s <= time_s < (self.until_s or math.inf)


class DeadDevice(Episode):
    role: str


class Faults(Section):
    """docs/reference/simulation.md explains each key."""

    shift_ns: _Shift = 0.0
    shift_ns_per_100nm: _Shift = 0.0
    irf_broadening_ns: _Fraction = 0.0
    scatter: _Fraction = 0.0
    pile_up: bool = False
    nonlinearity: Annotated[float, Field(ge=0, le=0.2)] = 0.0
    gain_per_100nm: Annotated[float, Field(ge=-2, le=2)] = 0.0
    unpaired_donors: _Fraction = 0.0
    irf_tail: _Fraction = 0.0
    ripple: Annotated[float, Field(ge=0, le=0.2)] = 0.0
    acceptor_shift_nm: Annotated[float, Field(ge=-20, le=20)] = 0.0
    bandpass_nm: Annotated[float, Field(ge=0, le=40)] = 0.0

    afterpulses: Annotated[float, Field(ge=0, le=0.2)] = 0.0
    afterpulse_ns: PositiveFloat = 12.0

    buffer: NonNegativeFloat = 0.0
    impurity: NonNegativeFloat = 0.0
    impurity_tau_ns: PositiveFloat = 5.0
    donor_extra_amplitude: _Fraction = 0.0
    donor_extra_tau_ns: PositiveFloat = 0.4
    acceptor_extra_amplitude: _Fraction = 0.0
    acceptor_extra_tau_ns: PositiveFloat = 1.2
    donor_mismatch: _Shift = 0.0
    polariser_deg: Annotated[float, Field(ge=0, le=90)] = MAGIC_ANGLE_DEG
    rotation_ns: PositiveFloat = 5.0

    pipetting: _Fraction = 0.0
    cuvette_brightness: _Fraction = 0.0
    cuvette_lifetime: _Fraction = 0.0
    inner_filter: NonNegativeFloat = 0.0
    attenuator_error: _Shift = 0.0
    source_drift: _Fraction = 0.0
    polariser_error_deg: Annotated[float, Field(ge=-45, le=45)] = 0.0
    reference_anisotropy: Annotated[float, Field(ge=0, lt=0.4)] = 0.0
    thermostat_lag: _Shift = 0.0
    temperature_error_c: NonNegativeFloat = 0.0

    bleaching_dose_s: PositiveFloat | None = None
    lost_sync: Episode | None = None
    room_light: Episode | None = None
    empty_cuvette: Episode | None = None
    moved_irf: Episode | None = None
    source_surge: Episode | None = None
    coolant_loss: Episode | None = None

    dead_device: DeadDevice | None = None
    link_errors: _Fraction = 0.0
    fail_exchange: PositiveInt | None = None
    link_faults: Annotated[tuple[LinkFault, ...], Field(min_length=1)] = LINK_FAULTS

    def with_ordinary(self, rng: Generator, at_magic_angle: bool, frozen: bool) -> Self:
        """Add the errors of a good real instrument and sample, at random sizes, unless given."""
        drawn: dict[str, object] = {
            "shift_ns": rng.uniform(-0.03, 0.03),
            "shift_ns_per_100nm": rng.uniform(-0.03, 0.03),
            "irf_broadening_ns": rng.uniform(0.0, 0.03),
            "scatter": rng.uniform(0.0, 0.01),
            "pile_up": True,
            "nonlinearity": rng.uniform(0.002, 0.008),
            "gain_per_100nm": rng.uniform(-0.2, 0.2),
            "unpaired_donors": rng.uniform(0.02, 0.15),
            "irf_tail": rng.uniform(0.0, 0.005),
            "ripple": rng.uniform(0.0, 0.002),
            "acceptor_shift_nm": rng.uniform(-2.0, 2.0),
            "bandpass_nm": rng.uniform(0.0, 8.0),
            "afterpulses": rng.uniform(0.0, 0.01),
            "afterpulse_ns": rng.uniform(5.0, 30.0),
            "buffer": rng.uniform(0.0, 0.015),
            "impurity": rng.uniform(0.0, 0.01),
            "impurity_tau_ns": math.exp(rng.uniform(math.log(0.5), math.log(8.0))),
            "donor_extra_amplitude": rng.uniform(0.0, 0.08),
            "donor_extra_tau_ns": math.exp(rng.uniform(math.log(0.2), math.log(5.0))),
            "acceptor_extra_amplitude": rng.uniform(0.0, 0.1),
            "acceptor_extra_tau_ns": rng.uniform(0.5, 2.0),
            "donor_mismatch": rng.uniform(-0.02, 0.02),
            # Without a polariser both directions pass equally, as they do at 45 degrees.
            "polariser_deg": MAGIC_ANGLE_DEG + rng.uniform(-3.0, 3.0) if at_magic_angle else 45.0,
            "rotation_ns": rng.uniform(10, 30) if frozen else math.exp(rng.uniform(-1.2, 2.3)),
        }
        return self._where_unstated(drawn)

    def with_ordinary_series(self, rng: Generator) -> Self:
        """Add the errors of a series of cuvettes, angles or temperatures, in the same way."""
        drawn: dict[str, object] = {
            "pipetting": 0.015,
            "cuvette_brightness": 0.02,
            "cuvette_lifetime": 0.003,
            "inner_filter": rng.uniform(0.0, 0.08),
            "attenuator_error": rng.uniform(-0.1, 0.1),
            "source_drift": 0.007,
            "polariser_error_deg": rng.uniform(-2.0, 2.0),
            "reference_anisotropy": rng.uniform(0.0, 0.015),
            "thermostat_lag": rng.uniform(0.0, 0.03),
            "temperature_error_c": 0.15,
        }
        return self._where_unstated(drawn)

    def _where_unstated(self, drawn: dict[str, object]) -> Self:
        stated = self.model_fields_set
        return self.model_copy(update={k: v for k, v in drawn.items() if k not in stated})


class SimulationSection(Section):
    truth: str | None = None
    model: str | None = None
    parameters: dict[str, float] = {}
    orientation: Literal["dynamic", "static"] | None = None
    brightness: Annotated[float, Field(ge=0, le=1e6)] = 1.0
    dark_hz: Annotated[float, Field(ge=0, le=1e7)] = 100.0
    raman: NonNegativeFloat = 0.02
    ordinary_faults: bool = False
    faults: Faults = Field(default_factory=Faults)
    timeout_s: PositiveFloat | None = None

    @property
    def reply_timeout_s(self) -> float:
        """Short if the faults will lose replies; otherwise long enough even for a busy PC."""
        faults = self.faults
        lossy = faults.link_errors or faults.fail_exchange or faults.dead_device
        return self.timeout_s or (0.25 if lossy else 10.0)
