"""The `[instrument]` table of a spectrometer that is made of devices."""

from typing import Annotated

from pydantic import Field, PositiveInt

from labloop.tcspc.rig.counter import CounterSection
from labloop.tcspc.rig.fixed import fixed_value

# What `[instrument.devices]` may say of a role, in place of a table.
NONE, OPERATOR = "none", "operator"
_Density = Annotated[float, Field(ge=0, le=12)]


class TcspcSection(CounterSection):
    bin_depth: PositiveInt = 2**32 - 1
    attenuator_od: Annotated[tuple[_Density, ...], Field(min_length=1)] = (0, 0.3, 0.6, 1, 2, 3)
    devices: dict[str, object] | None = None
    simulation: dict[str, object] | None = None

    def densities(self, source: str) -> tuple[float, ...]:
        """Return the filters' optical densities. With no attenuator: a fixed filter's, or 0."""
        devices = self.devices or {}
        fixed = fixed_value(devices, "attenuator", source)
        is_absent = devices.get("attenuator") == NONE or fixed is not None
        is_stated = "attenuator_od" in self.model_fields_set
        return (fixed or 0.0,) if is_absent and not is_stated else self.attenuator_od
