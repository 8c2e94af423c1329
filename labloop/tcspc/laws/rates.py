"""Sums of exponentials, looked up in a table over a log-spaced grid of rates.

Every decay here is a sum of exponentials, and a convolved exponential is a smooth function of its
log rate. So each grid rate is convolved once, and any other rate is a cubic spline away.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.linalg import solveh_banded

from labloop.core.deferred import compiled
from labloop.core.measurement import FloatArray

# At this spacing the interpolation error stays below the shot noise of 1e8 photons.
LOG_STEP = 0.09
kernels = partial(compiled, "labloop.tcspc.laws.kernels")


@dataclass(frozen=True, eq=False)
class Exponentials:
    """Rates (n, m), and the photons that each carries in s curves (s, n, m)."""

    rates_per_ns: FloatArray
    photons: FloatArray


@dataclass(frozen=True, eq=False)
class RateTable:
    """B-spline coefficients (n_rates + 2, n_columns) of curves on a grid of log rates."""

    first_log_rate: float
    coefficients: FloatArray

    def superpose(self, exponentials: Exponentials) -> FloatArray:
        """Return the summed curves (s, n, n_columns). Rates beyond the grid sit at its ends."""
        first, amplitudes = kernels().spread(
            by_particle(np.log(exponentials.rates_per_ns)),
            by_particle(exponentials.photons),
            self.first_log_rate,
            LOG_STEP,
            len(self.coefficients),
        )
        return (self.coefficients[first : first + amplitudes.shape[2]].T @ amplitudes.mT).mT


def by_particle(values: FloatArray) -> FloatArray:
    """Return values (..., n, m) as the compiled loops take them, with the particles last."""
    values = np.ascontiguousarray(values.mT, float)
    return values if values.flags.writeable else values.copy()


def rate_grid(shortest_ns: float, longest_ns: float) -> FloatArray:
    """Return rising rates that cover these lifetimes."""
    return np.exp(np.arange(-np.log(longest_ns), LOG_STEP - np.log(shortest_ns), LOG_STEP))


def tabulate(rates_per_ns: FloatArray, curves: FloatArray) -> RateTable:
    """Return the table that passes through one curve (a row) for each grid rate."""
    return RateTable(float(np.log(rates_per_ns[0])), spline_coefficients(curves))


def spline_coefficients(values: FloatArray) -> FloatArray:
    """Return the B-spline coefficients of the not-a-knot cubic through evenly spaced rows."""
    # Each value is (1, 4, 1) / 6 of the coefficients around it. One cubic runs through the three
    # values at each end, which settles the middle one's coefficient.
    found = np.empty((len(values) + 2, values.shape[1]))
    for ends, given in ((found, values), (found[::-1], values[::-1])):
        ends[2] = (8 * given[1] - given[0] - given[2]) / 6
    inner = 6 * values[2:-2]
    inner[0] -= found[2]
    inner[-1] -= found[-3]
    found[3:-3] = solveh_banded(np.tile([[1.0], [4.0]], len(inner)), inner, check_finite=False)
    for ends, given in ((found, values), (found[::-1], values[::-1])):
        for k in (1, 0):
            ends[k] = 6 * given[k] - 4 * ends[k + 1] - ends[k + 2]
    return found


def spline_at(coefficients: FloatArray, positions: FloatArray) -> FloatArray:
    """Return the spline's columns, along a new last axis. Positions beyond it sit at its ends."""
    found = kernels().interpolate(positions.astype(float).ravel(), coefficients)
    return found.reshape(*positions.shape, -1)
