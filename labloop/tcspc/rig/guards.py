"""Limits that hold for every setting, whoever proposed it."""

from collections.abc import Collection
from typing import Annotated, NamedTuple, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from labloop.core.measurement import Setting
from labloop.core.sections import Section
from labloop.core.space import Constraint
from labloop.tcspc.facts import EMISSION, EXCITATION, Passbands
from labloop.tcspc.rig.axes import axes_of

# The O-H stretch of water, 3400 per cm.
_RAMAN_SHIFT_PER_NM = 3400e-7
# A filter's edge is far steeper than a monochromator's. This much allows for a diode's own width.
FILTER_GAP_NM = 5.0
# The share of the period that a slow decay is expected to fill. Each probe checks the real one.
_LIT_SHARE = 0.2


class Rates(NamedTuple):
    """The count rate that the attenuator keeps to, and the one at which the light is cut."""

    working_hz: float
    trip_hz: float


class Guards(Section):
    """The `[instrument.guards]` table; docs/reference/spectrometer.md explains each key."""

    # Above 5 % of pulses, pile-up is beyond what the analysis corrects.
    max_rate_fraction: Annotated[float, Field(gt=0, le=0.05)] = 0.01
    max_rate_hz: PositiveFloat | None = None
    trip_rate_fraction: Annotated[float, Field(gt=0, le=1)] = 0.05
    trip_rate_hz: PositiveFloat = 2e6
    max_dark_hz: PositiveFloat = 5000.0

    excitation_nm: tuple[float, float] = (200.0, 1100.0)
    emission_nm: tuple[float, float] = (200.0, 1100.0)
    temperature_c: tuple[float, float] = (5.0, 80.0)
    stokes_gap_nm: PositiveFloat = 15.0
    raman_gap_nm: NonNegativeFloat = 10.0

    max_exposure_s: PositiveFloat = 7200.0
    max_dose_s: PositiveFloat | None = None
    max_hours: PositiveFloat = 168.0

    slice_s: Annotated[float, Field(ge=0.1, le=60)] = 5.0
    watch_s: Annotated[float, Field(ge=0.05)] = 0.5
    recheck_s: PositiveFloat = 600.0
    max_intensity_loss: Annotated[float, Field(gt=0, lt=0.8)] = 0.05
    max_lifetime_change: PositiveFloat = 0.02
    max_shift_ns: PositiveFloat = 0.03
    max_suspect: PositiveInt = 5
    patience_s: NonNegativeFloat = 600.0
    attempts: Annotated[int, Field(ge=2, le=100)] = 10

    @model_validator(mode="after")
    def _trip_lies_above_the_working_rate(self) -> Self:
        if self.trip_rate_fraction <= self.max_rate_fraction:
            raise ValueError("trip_rate_fraction must be above max_rate_fraction")
        return self

    def rates(self, period_ns: float, dead_time_ns: float | None) -> Rates:
        """The fractions are of the chances to count: one a pulse, or else one a dead time."""
        chances_hz = 1e9 / period_ns
        if dead_time_ns and self.max_rate_hz:
            chances_hz = self.max_rate_hz / self.max_rate_fraction
        elif dead_time_ns:
            chances_hz = max(chances_hz, _LIT_SHARE * 1e9 / dead_time_ns)
        # Half the absolute trip leaves room for noise, so that a healthy rig never reaches it.
        working_hz = min(self.max_rate_fraction * chances_hz, self.trip_rate_hz / 2)
        return Rates(
            min(working_hz, self.max_rate_hz or working_hz),
            min(self.trip_rate_fraction * chances_hz, self.trip_rate_hz),
        )

    def constraints(self, variables: Collection[str], bands: Passbands) -> tuple[Constraint, ...]:
        """Return the rules that apply to a study with these design variables and filters."""
        rules = [_within(a.name, *a.limits(self)) for a in axes_of(variables) if a.limits]
        if bands and EMISSION in variables:
            listed = ", ".join(f"{nm:g}" for nm in bands)
            rules.append(
                Constraint(
                    f"emission must be through a filter ({listed} nm) whose band begins at least "
                    f"{FILTER_GAP_NM:g} nm to the red of excitation",
                    lambda s: (
                        (band := bands.get(float(s[EMISSION]))) is not None
                        and band[0] - float(s.get(EXCITATION, 0)) >= FILTER_GAP_NM
                    ),
                )
            )
        elif EXCITATION in variables and EMISSION in variables:
            gap, raman = self.stokes_gap_nm, self.raman_gap_nm
            rules += [
                Constraint(
                    f"emission must lie at least {gap:g} nm to the red of excitation",
                    lambda s: float(s[EMISSION]) - float(s[EXCITATION]) >= gap,
                ),
                Constraint(
                    f"emission must stay {gap:g} nm clear of second-order light at twice the "
                    "excitation wavelength",
                    lambda s: abs(float(s[EMISSION]) - 2 * float(s[EXCITATION])) >= gap,
                ),
                Constraint(
                    f"emission must stay {raman:g} nm clear of the water Raman band",
                    lambda s: abs(float(s[EMISSION]) - raman_nm(float(s[EXCITATION]))) >= raman,
                ),
            ]
        return tuple(rules)


def raman_nm(excitation_nm: float) -> float:
    return excitation_nm / (1 - _RAMAN_SHIFT_PER_NM * excitation_nm)


def _within(name: str, low: float, high: float) -> Constraint:
    def allows(setting: Setting) -> bool:
        value = setting[name]
        return not isinstance(value, str) and low <= value <= high

    return Constraint(f"the instrument's guards keep {name} between {low:g} and {high:g}", allows)
