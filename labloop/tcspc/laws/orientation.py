"""Transfer rates spread over the dipoles' orientations, anywhere from free to frozen.

Each dye wobbles quickly about an axis that is random, and fixed for a lifetime. Its order
parameter is 0 if it turns freely and 1 if it is frozen (Dale, Eisinger and Blumberg, Biophys. J.
26, 161, 1979). Both dyes share one here.

Any exponential is very nearly a weighted sum of a few fixed ones. So any distribution of transfer
rates can be moved onto one short grid, where averaging over orientations is a matrix product.
"""

from dataclasses import replace
from functools import cache
from math import ceil

import numpy as np

from labloop.core.measurement import FloatArray
from labloop.tcspc.laws.rates import Exponentials, RateTable, rate_grid, tabulate

ORDER = "order_parameter"
# Transfer rates are over the donor's own. Decays are matched for about 1 / _SLOW lifetimes.
_SLOW = 0.1
_LEAST_TRANSFER = 1e-5
# A grid's size and its step in the log rate. Frozen dipoles smooth every decay, and need fewer
# rates for an error under the noise of 1e8 photons.
_FROZEN_GRID, _WOBBLING_GRID = (22, 0.5), (32, 0.4)
_LOG_SPAN = 14.0
# Densest near 1, where the slowest transfer rates change fastest.
_ORDERS = 1 - np.linspace(1, 0, 17) ** 2


def _weights_at(transfer: FloatArray, grid: FloatArray) -> FloatArray:
    """Return the grid's weights, with a row for each transfer rate.

    They are those of rational interpolation with the nodes' mirror images as poles, which is least
    squares over time. The last pole is left out, so that the weights sum to 1.
    """
    rates, poles, weights = np.minimum(transfer, grid[-1])[:, None], -2 * _SLOW - grid[:-1], []
    for k, node in enumerate(grid):
        others = np.delete(grid, k)
        factors = (rates - others) / (rates - poles) * ((node - poles) / (node - others))
        weights.append(factors.prod(axis=1))
    return np.column_stack(weights)


@cache
def _grid(size: int, step: float) -> tuple[FloatArray, RateTable]:
    """Return transfer rates from zero, and a table that moves any others onto them."""
    places = step * np.arange(size)
    # The steps lengthen at the end, where the donor is almost dark.
    places += (_LOG_SPAN - places[-1]) * (places / places[-1]) ** 8
    grid = _SLOW * (np.cosh(places) - 1)
    transfers = rate_grid(1 / grid[-1], 1 / _LEAST_TRANSFER)
    return grid, tabulate(transfers, _weights_at(transfers, grid))


def _kappa_squared(order: float) -> tuple[FloatArray, FloatArray]:
    """Return values and their probabilities."""
    x, w = np.polynomial.legendre.leggauss(200 if order == 1 else 20)
    donor, other = np.meshgrid((x + 1) / 2, (x + 1) / 2)
    shares = np.outer(w, w) / 4
    if order == 1:  # The second angle is then the one between the acceptor and the donor's field.
        return ((1 + 3 * donor**2) * other**2).ravel(), shares.ravel()
    twist = np.cos(np.pi * (np.arange(40) + 0.5) / 40)[:, None, None]
    axial = np.sqrt((1 - donor**2) * (1 - other**2)) * twist - 2 * donor * other
    values = (order * axial) ** 2 + (1 - order) * (2 / 3 + order * (donor**2 + other**2))
    return values.ravel(), np.broadcast_to(shares / len(twist), values.shape).ravel()


@cache
def _averaging(level: int, size: int, step: float) -> FloatArray:
    grid, table = _grid(size, step)
    values, shares = _kappa_squared(_ORDERS[level])
    logs = np.log(1.5 * values)
    cells = np.unique(np.round(50 * logs), return_inverse=True)[1]
    pooled = np.bincount(cells, shares)
    rates = np.outer(grid, np.exp(np.bincount(cells, shares * logs) / pooled)) + 1e-300
    return table.superpose(Exponentials(rates, np.tile(pooled, (1, size, 1))))[0].T


def over_orientations(
    transfer: FloatArray, weights: FloatArray, order: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return transfer rates and weights, from those at κ² = 2/3. Each has a row for a particle."""
    rates = Exponentials(transfer, weights[None])
    if (order == 1).all():
        grid, table = _frozen()
        averaged = table.superpose(rates)[0].T
    else:
        grid, table = _grid(*_WOBBLING_GRID)
        averaged = _at_orders(table.superpose(rates)[0].T, order[:, 0])
    return np.repeat(grid[:, None], len(order), axis=1).T, averaged.T


@cache
def _frozen() -> tuple[FloatArray, RateTable]:
    """As `_grid`, with a table that also averages over frozen orientations."""
    grid, table = _grid(*_FROZEN_GRID)
    averaging = _averaging(len(_ORDERS) - 1, *_FROZEN_GRID)
    return grid, replace(table, coefficients=table.coefficients @ averaging.T)


def _at_orders(free: FloatArray, orders: FloatArray) -> FloatArray:
    position = np.interp(np.nan_to_num(orders), _ORDERS, np.arange(len(_ORDERS)))
    averaged = np.zeros_like(free)
    for level in range(int(position.min(initial=len(_ORDERS))), ceil(position.max(initial=0)) + 1):
        share = np.maximum(1 - np.abs(position - level), 0)
        averaged += _averaging(level, *_WOBBLING_GRID) @ free * share
    return averaged
