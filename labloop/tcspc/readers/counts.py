"""The signs that a histogram is not raw photon counts."""

import numpy as np

from labloop.core.errors import InputError
from labloop.core.measurement import FloatArray
from labloop.tcspc.readers.curves import MAX_BINS, MIN_BINS, RawCurve

_COUNTER_LIMITS = (2**16 - 1, 2**32 - 1)
# Noise is judged in stretches short enough that the decay is nearly straight within each.
_STRETCH_BINS = 32
_EXPORT_RAW = "The analysis needs photon counts: export the decay again without processing."


def check_counts(curve: RawCurve, *, irf: bool) -> list[str]:
    """Refuse what cannot be analysed, and return warnings about the rest."""
    counts, source = curve.photons, curve.source
    if not MIN_BINS <= counts.size <= MAX_BINS:
        raise InputError(
            f"{source}: there are {counts.size:,} bins, and a histogram needs {MIN_BINS} to "
            f"{MAX_BINS:,}. Check that this is the right file."
        )
    if counts.max() <= 0:
        raise InputError(f"{source}: there are no counts. Choose another curve or measure again.")
    warnings = _saturation(curve.counts)
    if curve.increment > 1:
        warnings.append(
            f"the card added {curve.increment} counts for each photon, so the counts were divided "
            "by that"
        )
    if irf:
        if counts.min() < 0:
            warnings.append("it has negative values, so a background was already subtracted")
    else:
        _refuse_processed(counts, source)
        stretches = _stretches(counts)
        bright = stretches[stretches.min(axis=1) > 0]
        if len(bright) >= 4 and np.median(_dispersion(bright)) < 0.4:
            warnings.append(
                "it has less noise than photon counts do; if it was smoothed or scaled, "
                "the evidence and error bars are wrong"
            )
    return [f"{source}: {warning}." for warning in warnings]


def common_factor(counts: FloatArray) -> int:
    """Return the number that divides every count, where there are too many for it to be chance."""
    whole = np.all(counts == np.round(counts)) and np.abs(counts).max() <= 2**53
    if not whole or np.count_nonzero(counts) < MIN_BINS:
        return 1
    return int(np.gcd.reduce(counts.astype(np.int64)))


def _refuse_processed(counts: FloatArray, source: str) -> None:
    if counts.min() < 0:
        raise InputError(
            f"{source}: bin {np.argmax(counts < 0) + 1} is negative, so this decay is "
            f"background-subtracted. {_EXPORT_RAW}"
        )
    if (fractional := np.flatnonzero(counts != np.round(counts))).size:
        raise InputError(
            f"{source}: bin {fractional[0] + 1} holds {counts[fractional[0]]:g}, which is not a "
            f"whole number, so this decay is normalised, corrected or fitted. {_EXPORT_RAW}"
        )
    if counts.max() > 2**53:
        raise InputError(f"{source}: {counts.max():g} is too large to be a count. {_EXPORT_RAW}")
    if (factor := common_factor(counts)) > 1:
        raise InputError(
            f"{source}: every value is a multiple of {factor}, so this decay is scaled or "
            f"normalised. {_EXPORT_RAW}"
        )
    # Subtracting a background and clipping at zero leaves zeros among counts that scatter far more
    # than Poisson counts with so low a mean can.
    stretches = _stretches(counts)
    speckled = stretches[np.count_nonzero(np.diff(stretches == 0), axis=1) >= _STRETCH_BINS // 4]
    if len(speckled) >= 6 and np.median(_dispersion(speckled)) > 2:
        raise InputError(
            f"{source}: the baseline has empty bins among counts too noisy for its level, so this "
            f"decay is background-subtracted or scaled. {_EXPORT_RAW}"
        )


def _saturation(counts: FloatArray) -> list[str]:
    peak = counts.max()
    n_full = np.count_nonzero(counts == peak)
    # Three bins that tie at a high peak are far likelier clipped than equal by chance.
    if peak in _COUNTER_LIMITS or (n_full >= 3 and peak >= 10_000):
        bins = "1 bin" if n_full == 1 else f"{n_full} bins"
        return [f"the counter is saturated at {peak:,.0f} in {bins}, so the peak may be clipped"]
    return []


def _stretches(counts: FloatArray) -> FloatArray:
    return counts[: counts.size - counts.size % _STRETCH_BINS].reshape(-1, _STRETCH_BINS)


def _dispersion(stretches: FloatArray) -> FloatArray:
    """Return variance over mean, which is 1 for Poisson counts, with any slope removed."""
    return np.mean(np.diff(stretches, 2) ** 2, axis=1) / 6 / stretches.mean(axis=1)
