"""The live time of counts that do not state one."""

import math

from labloop.core.measurement import EXPOSURE, FloatArray, Setting

ASSUMED = "live_s_assumed"
# A card stops within this share above a preset peak.
_OVERSHOOT = 0.002


def implied_live_time(setting: Setting, counts: FloatArray) -> dict[str, float]:
    """Take the requested exposure as the live time, unless counting stopped at a preset peak."""
    peak = counts.max(initial=1)
    if EXPOSURE not in setting or not math.isfinite(peak):
        return {}
    decade = 10 ** math.floor(math.log10(peak))
    is_preset = peak == 2**16 - 1 or (peak >= 1000 and peak % decade <= _OVERSHOOT * peak)
    return {} if is_preset else {"live_s": float(setting[EXPOSURE]), ASSUMED: True}
