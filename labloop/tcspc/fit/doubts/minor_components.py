"""Components of the recorded curve that stray light, rotation or a wrong IRF could give."""

import math
from collections.abc import Mapping, Sequence

from labloop.tcspc.figures.times import describe_time
from labloop.tcspc.fit.options import FitOptions
from labloop.tcspc.fit.prepare.records import Record
from labloop.tcspc.fit.result import Estimate, MinorComponent, ModelFit
from labloop.tcspc.laws.decays import MAX_LIFETIMES
from labloop.tcspc.likelihood.noise import MAIN

_STRAY_LIGHT, _ROTATION, _MISMATCH = "stray light", "rotation", "an IRF mismatch"
_CHECKS = {
    _STRAY_LIGHT: "record a blank",
    _ROTATION: "detect at the magic angle",
    _MISMATCH: "use a dye of known lifetime as the IRF",
}
# The fraction of the photons that a buffer and impurities can give: twice the sd assumed in a run.
_STRAY_SHARE = 0.02
# A polariser at angle a multiplies the decay by 1 + (3 cos² a - 1) r(t), and r starts at 0.4 or
# less. With no polariser the factor is 1 + r(t) / 2, which puts under a sixth of the photons in r.
MOST_ANISOTROPY, _ROTATION_SHARE = 0.4, 1 / 6
_POLARISER_ERROR_DEG = 3.0
# A detector's tail changes with colour. It lasts up to this many of the IRF's widths, and a change
# in its share of the light gives a component of about that relative amplitude, of either sign.
_TAIL_WIDTHS, _MOST_TAIL_CHANGE = 1.5, 0.4

Parameters = Mapping[str, Estimate]


def minor_components(
    name: str, model: ModelFit, records: Sequence[Record], is_polarised: bool
) -> list[MinorComponent]:
    """Return the components that something other than the dye could give in every decay."""
    decays = [
        (model.parameters | fit.parameters, record.saved.conditions.emission_polariser_deg)
        for fit, record in zip(model.decays, records, strict=True)
        if record.source.role == MAIN
    ]
    first, found = decays[0][0], []
    keys = "tau{}_ns", "intensity{}", "amplitude{}"
    numbers = [k for k in range(1, MAX_LIFETIMES + 1) if all(n.format(k) in first for n in keys)]
    for k in numbers:
        could_be = {
            _STRAY_LIGHT: all(_could_be_stray(p, k, numbers) for p, _ in decays),
            _ROTATION: not is_polarised
            and all(_could_be_rotation(p, k, numbers, angle_deg) for p, angle_deg in decays),
            _MISMATCH: records[0].irf_origin == "measured"
            and all(_could_be_mismatch(p, k, numbers, records[0]) for p, _ in decays),
        }
        if causes := [cause for cause in could_be if could_be[cause]]:
            share = max((p[f"intensity{k}"].mean for p, _ in decays), key=abs)
            least = max((_least(p[f"intensity{k}"]) for p, _ in decays), key=abs)
            found.append(MinorComponent(name, k, first[f"tau{k}_ns"].mean, share, least, causes))
    return found


def doubt_about(
    minors: Sequence[MinorComponent], model: ModelFit, options: FitOptions
) -> str | None:
    """Return a reason for no verdict if an option or the IRF may explain an extra lifetime."""
    for minor in minors:
        subject = f"the component of {describe_time(minor.tau_ns)}"
        if f"tau{minor.component}_ns" in options.priors and _STRAY_LIGHT in minor.could_be:
            return f"{subject} is set by --fix or --prior, but the data hardly show it"
        is_crucial = "tau3_ns" not in model.parameters or minor.intensity < 0
        if _MISMATCH in minor.could_be and is_crucial:
            cause = f"{_MISMATCH} could cause it; {_CHECKS[_MISMATCH]}"
            return f"{subject} is about as short as the IRF, and {cause}"
    return None


def describe_minor(minor: MinorComponent) -> str:
    share, least = (f"{abs(each):.1%}" for each in (minor.intensity, minor.least_intensity))
    size = f"{share} of the photons" + ("" if least == share else f", or as little as {least}")
    return (
        f"{minor.model}: component {minor.component} ({describe_time(minor.tau_ns)}) has {size}. "
        f"The cause could be {' or '.join(minor.could_be)}. To rule that out, "
        f"{' and '.join(_CHECKS[cause] for cause in minor.could_be)}"
    )


def _least(estimate: Estimate) -> float:
    """Return the value nearest to zero that either fit allows."""
    if estimate.low is None or estimate.high is None:
        return estimate.mean
    return min(estimate.mean, min(max(0.0, estimate.low), estimate.high), key=abs)


def _major(p: Parameters, numbers: Sequence[int]) -> int:
    return max(numbers, key=lambda k: p[f"intensity{k}"].mean)


def _is_shorter(p: Parameters, k: int, other: int) -> bool:
    return p[f"tau{k}_ns"].mean < p[f"tau{other}_ns"].mean


def _could_be_stray(p: Parameters, k: int, numbers: Sequence[int]) -> bool:
    share = p[f"intensity{k}"]
    return k != _major(p, numbers) and share.mean > 0 and _least(share) <= _STRAY_SHARE


def _could_be_mismatch(p: Parameters, k: int, numbers: Sequence[int], record: Record) -> bool:
    """A wider pulse gives any rise within its width, and another tail a faint, short component."""
    widths, amplitude = p[f"tau{k}_ns"].mean / record.pulse_width_ns, p[f"amplitude{k}"].mean
    rest = sum(p[f"amplitude{other}"].mean for other in numbers if _is_shorter(p, k, other))
    is_faint = abs(amplitude) <= _MOST_TAIL_CHANGE * rest
    return (widths < 1 and amplitude < 0) or (widths < _TAIL_WIDTHS and is_faint)


def _could_be_rotation(
    p: Parameters, k: int, numbers: Sequence[int], angle_deg: float | None
) -> bool:
    """Rotation adds a lifetime below the dye's, whose relative amplitude the polariser bounds."""
    major, amplitude = _major(p, numbers), p[f"amplitude{k}"]
    is_bright = abs(_least(p[f"intensity{k}"])) > _ROTATION_SHARE
    if not _is_shorter(p, k, major) or (angle_deg is None and is_bright):
        return False
    angles_deg = [0.0, 90.0]
    if angle_deg is not None:
        angles_deg = [angle_deg - _POLARISER_ERROR_DEG, angle_deg + _POLARISER_ERROR_DEG]
    limits = [MOST_ANISOTROPY * (3 * math.cos(math.radians(a)) ** 2 - 1) for a in angles_deg]
    least = _least(amplitude)
    ratio = least / (p[f"amplitude{major}"].mean + abs(amplitude.mean) - abs(least))
    return min(0, *limits) <= ratio <= max(0, *limits)
