"""Transfer rates spread over the dipoles' orientations, anywhere from free to frozen.

Each dye wobbles quickly about an axis that is random, and fixed for a lifetime. Its order
parameter is 0 if it turns freely and 1 if it is frozen (Dale, Eisinger and Blumberg, Biophys. J.
26, 161, 1979). Both dyes share one here.

Any exponential is very nearly a weighted sum of a few fixed ones. So any distribution of transfer
rates can be moved onto one short grid, where averaging over orientations is a matrix product.
"""

from functools import cache
from math import ceil

import numpy as np

from labloop.core.measurement import FloatArray
from labloop.tcspc.laws.rates import Exponentials, RateTable, rate_grid, tabulate

ORDER = "order_parameter"
# Transfer rates are over the donor's own. Decays are matched for about 1 / _SLOW lifetimes.
_SLOW = 0.1
_GRID = _SLOW * (np.cosh(0.5 * np.arange(24)) - 1)
_LEAST_TRANSFER = 1e-5
# Densest near 1, where the slowest transfer rates change fastest.
_ORDERS = 1 - np.linspace(1, 0, 17) ** 2


def _weights_at(transfer: FloatArray) -> FloatArray:
    """Return the grid's weights along a new last axis.

    They are those of rational interpolation with the nodes' mirror images as poles, which is least
    squares over time. The last pole is left out, so that the weights sum to 1.
    """
    rates = np.minimum(transfer, _GRID[-1])[..., None]
    poles, weights = -2 * _SLOW - _GRID[:-1], []
    for k, node in enumerate(_GRID):
        others = np.delete(_GRID, k)
        factors = (rates - others) / (rates - poles) * ((node - poles) / (node - others))
        weights.append(factors.prod(axis=-1))
    return np.stack(weights, axis=-1)


@cache
def _table() -> RateTable:
    transfers = rate_grid(1 / _GRID[-1], 1 / _LEAST_TRANSFER)
    return tabulate(transfers, _weights_at(transfers))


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
def _averaging(level: int) -> FloatArray:
    values, shares = _kappa_squared(_ORDERS[level])
    logs = np.log(1.5 * values)
    cells = np.unique(np.round(50 * logs), return_inverse=True)[1]
    pooled = np.bincount(cells, shares)
    factors = np.tile(np.exp(np.bincount(cells, shares * logs) / pooled), (len(_GRID), 1))
    spread = Exponentials(_GRID[:, None] * factors + 1e-300, np.tile(pooled, (1, len(_GRID), 1)))
    return _table().superpose(spread)[0]


def over_orientations(
    transfer: FloatArray, weights: FloatArray, order: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return transfer rates and weights, from those at κ² = 2/3. Each has a row for a particle."""
    (free,) = _table().superpose(Exponentials(transfer, weights[None]))
    position = np.interp(np.nan_to_num(order[:, 0]), _ORDERS, np.arange(len(_ORDERS)))
    averaged = np.zeros_like(free.T)
    for level in range(int(position.min(initial=len(_ORDERS))), ceil(position.max(initial=0)) + 1):
        averaged += _averaging(level).T @ free.T * np.maximum(1 - np.abs(position - level), 0)
    return np.repeat(_GRID[:, None], len(free), axis=1).T, averaged.T
