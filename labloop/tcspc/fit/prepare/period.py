"""The time between pulses: as stated, as a record shows it, or from what earlier pulses leave."""

import math
from functools import cache

import numpy as np
from scipy.optimize import nnls

from labloop.core.errors import InputError
from labloop.core.measurement import FloatArray
from labloop.tcspc.fit.prepare.edges import Rise

_TOLERANCE = 0.01
# The fall in chi-squared that shows earlier pulses, and the rise within which a period is possible.
_NEEDED, _POSSIBLE = 25.0, 4.0
# The user must give the period if its relative error times the earlier pulses' fraction is larger.
_MOST_DOUBT = 0.01
# Real records are smooth only to about this share.
_ROUGHNESS = 0.003


def seen_period(
    pulses: FloatArray, live: slice, stated: float | None, width_ns: float, source: str
) -> float | None:
    """Return the period in bins that the pulses show, or else the stated one, if they agree."""
    if len(pulses) > 1:
        gaps = np.diff(pulses)
        seen = float(gaps.mean())
        if np.ptp(gaps) > 2 + 2 * _TOLERANCE * seen:
            raise InputError(
                f"{source}: it has {len(pulses)} pulses at uneven intervals. Export only one of "
                "them."
            )
        if stated is None:
            return seen
        # A divider makes the stated period a whole multiple of the laser's.
        period = stated / max(round(stated / seen), 1)
        if abs(period - seen) <= 1 + _TOLERANCE * seen:
            return period
        fact = f"its pulses are {seen * width_ns:.4g} ns apart"
    elif stated and max(live.stop - pulses[0], pulses[0] - live.start) > 1.1 * stated:
        fact = f"it shows only one pulse in {(live.stop - live.start) * width_ns:.4g} ns"
    else:
        return stated
    raise InputError(
        f"{source}: the repetition rate is given as {1e3 / (stated * width_ns):.4g} MHz, but "
        f"{fact}. Correct the rate, or leave it out."
    )


def is_still_falling(counts: FloatArray, rise: Rise, live: slice) -> bool:
    """Whether the decay has not died away by the end of the record."""
    n = (live.stop - rise.peak) // 6
    before, last = (counts[live.stop - k * n : live.stop - (k - 1) * n].sum() for k in (2, 1))
    # Scattered light can tower over the decay, so its height is read just after the pulse.
    height = counts[rise.peak : rise.peak + int(10 * rise.width) + 1][-3:].mean()
    return bool(before - last > 4 * math.sqrt(before + last) + 1e-3 * n * height)


def inferred_period(counts: FloatArray, rise: Rise, live: slice, source: str) -> float | None:
    """Return the period in bins that explains the counts before the pulse, or None if any does.

    A free sum of exponentials is fitted away from the pulse, at each of many periods.
    """
    early, late = int(rise.foot - 3 * rise.width), int(rise.peak + 5 * rise.width)
    if early - live.start < 3 or live.stop - late < 16:
        return None
    before = np.unique(np.linspace(live.start, early, 9).astype(int))
    after = np.unique(rise.half + np.geomspace(late - rise.half, live.stop - rise.half, 50) // 1)
    starts, stops = (
        np.append(before[part], after[part]).astype(int) for part in (slice(-1), slice(1, None))
    )
    total = np.append(0, np.cumsum(counts))
    found = total[stops] - total[starts]
    sd = np.sqrt(found + 3 + (_ROUGHNESS * found) ** 2)
    span = live.stop - live.start
    rates = 1 / np.geomspace(rise.width, 2 * span, 80)

    def photons(delay: float) -> FloatArray:
        since = np.maximum(np.stack([starts, stops]) - rise.half + delay, 0)[..., None]
        return -np.diff(np.exp(-rates * since), axis=0)[0]

    own = photons(0)

    @cache
    def fitted(period: float) -> tuple[float, float]:
        earlier = photons(period) / -np.expm1(-rates * period)
        design = np.column_stack([own + earlier, (stops - starts) / span]) / sd[:, None]
        sizes, norm = nnls(design, found / sd, maxiter=10_000)
        return norm**2, float(earlier.sum(axis=0) @ sizes[:-1] / found.sum())

    coarse = span * (1 + np.append(0, np.geomspace(0.01, 3, 25)))
    at = int(np.argmin([fitted(period)[0] for period in coarse]))
    fine = np.linspace(coarse[max(at - 1, 0)], coarse[min(at + 1, len(coarse) - 1)], 21)
    # Many records span exactly one period, so that comes first.
    periods = np.concatenate([[len(counts)], fine, coarse])
    misfits, shares = np.array([fitted(period) for period in periods]).T
    scale = max(misfits.min() / len(found), 1.0)
    if fitted(1e3 * span)[0] - misfits.min() < _NEEDED * scale:
        return None
    possible = misfits < misfits.min() + _POSSIBLE * scale
    best = 0 if possible[0] else int(misfits.argmin())
    if np.ptp(periods[possible]) / periods[best] * shares[best] > _MOST_DOUBT:
        raise InputError(
            f"{source}: the decay has not died away when the next pulse comes, and the file does "
            "not give the repetition rate. Set it with --repetition-mhz."
        )
    return float(periods[best])
