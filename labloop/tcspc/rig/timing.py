"""The one cost model of a spectrometer, shared by ranking, dry runs and rehearsal."""

from pydantic import NonNegativeFloat, PositiveFloat

from labloop.core.measurement import EXPOSURE, Setting
from labloop.core.sections import Section
from labloop.tcspc.rig.axes import axes_of


class Timing(Section):
    """How long the rig takes. `probing_s` covers the dark record, probes and filter moves."""

    exposure_s: PositiveFloat = 10.0
    probing_s: NonNegativeFloat = 4.0
    move_s: NonNegativeFloat = 0.3
    slew_nm_per_s: PositiveFloat = 100.0
    turn_deg_per_s: PositiveFloat = 90.0
    swap_s: NonNegativeFloat = 5.0
    settle_s: NonNegativeFloat = 180.0
    ramp_c_per_min: PositiveFloat = 4.0
    # A person may not be back before morning.
    operator_s: NonNegativeFloat = 8 * 3600.0

    def exposure(self, setting: Setting) -> float:
        return float(setting.get(EXPOSURE, self.exposure_s))

    def seconds(self, previous: Setting | None, setting: Setting) -> float:
        before = previous or {}
        total = self.exposure(setting) + self.probing_s
        for axis in axes_of(setting):
            total += axis.travel(self).seconds(before.get(axis.name), setting[axis.name])
        return total
