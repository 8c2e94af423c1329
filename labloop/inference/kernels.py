"""The loops of the sampler's moves, compiled because NumPy spends most of its time between them.

Points have shape (n, d), and `columns` are their transpose. The first run after an install waits
for the compiler, so everything is a plain loop over `np.empty`, and random numbers are passed in.
"""

import math

import numpy as np
from numba import njit

from labloop.core.measurement import FloatArray

# The weights, centres, factors and inverses of a `Mixture`.
Components = tuple[FloatArray, FloatArray, FloatArray, FloatArray]

_compiled = njit(
    cache=True, error_model="numpy", fastmath={"reassoc", "contract"}, no_cfunc_wrapper=True
)
# Smaller shares would lead to subnormal numbers, which are slow.
_LEAST_SHARE = 1e-100


@_compiled
def memberships(columns: FloatArray, mixture: Components, freedom: int) -> FloatArray:
    """Return each component's share (k, n) of the density at each point, and two more rows.

    The largest component has a density in proportion to the first of those, to the power of
    -(freedom + d) / 2, and the second is its share. Such a power needs no exponential.
    """
    (d, n), (weights, centres, _, inverses) = columns.shape, mixture
    k = len(weights)
    found, row = np.empty((k + 2, n)), np.empty(n)
    least, most = found[k], found[k + 1]
    for i in range(n):
        least[i], most[i] = np.inf, 0.0
    for j in range(k):
        log_peak, own = math.log(weights[j]), found[j]
        for i in range(n):
            own[i], row[i] = freedom, 0.0
        for a in range(d):
            log_peak += math.log(inverses[j, a, a])
            for b in range(d):
                factor, centre = inverses[j, a, b], centres[j, b]
                if factor != 0:
                    for i in range(n):
                        row[i] += factor * (columns[b, i] - centre)
            for i in range(n):
                own[i], row[i] = own[i] + row[i] * row[i], 0.0
        scale = math.exp(-2 * log_peak / (freedom + d)) / freedom
        for i in range(n):
            own[i] *= scale
            least[i] = own[i] if own[i] < least[i] else least[i]
    floor = _LEAST_SHARE ** (2 / (freedom + d))
    for j in range(k):
        own = found[j]
        for i in range(n):
            ratio = least[i] / own[i]
            row[i] = floor if ratio < floor else ratio
            own[i] = math.sqrt(row[i]) if (freedom + d) % 2 else 1.0
        for _ in range((freedom + d) // 2):
            for i in range(n):
                own[i] *= row[i]
        for i in range(n):
            most[i] += own[i]
    for i in range(n):
        most[i] = 1 / most[i]
    for j in range(k):
        own = found[j]
        for i in range(n):
            own[i] *= most[i]
    return found


@_compiled
def refit(columns: FloatArray, shares: FloatArray, mixture: Components) -> None:
    """Fit each component, in place, to its shares (k, n) of the points."""
    (d, n), (weights, centres, factors, inverses) = columns.shape, mixture
    k = len(weights)
    offsets, pooled = np.empty((d, n)), np.empty((d, d))
    for j in range(k):
        own, size = shares[j], 1e-9
        for i in range(n):
            size += own[i]
        weights[j] = size / n
        for a in range(d):
            total = 0.0
            for i in range(n):
                total += own[i] * columns[a, i]
            centres[j, a] = centre = total / size
            for i in range(n):
                offsets[a, i] = columns[a, i] - centre
            for b in range(a + 1):
                total = 0.0
                for i in range(n):
                    total += own[i] * offsets[a, i] * offsets[b, i]
                factors[j, b, a] = inverses[j, b, a] = inverses[j, a, b] = 0.0
                factors[j, a, b], pooled[a, b] = total, total / n + (pooled[a, b] if j else 0.0)
    # Cholesky's factor and its inverse. LAPACK takes far longer to call than these take to find.
    for j in range(k):
        for a in range(d):
            for b in range(a + 1):
                # A small component borrows the pooled shape, so that it cannot collapse.
                left = (factors[j, a, b] + d * pooled[a, b]) / (n * weights[j] + d)
                for c in range(b):
                    left -= factors[j, a, c] * factors[j, b, c]
                if b < a:
                    factors[j, a, b] = left / factors[j, b, b]
                else:
                    factors[j, a, a] = math.sqrt(left + 1e-9 * pooled[a, a] + 1e-20)
            inverses[j, a, a] = 1 / factors[j, a, a]
            for b in range(a):
                for c in range(b + 1):
                    inverses[j, a, c] -= inverses[j, a, a] * factors[j, a, b] * inverses[j, b, c]


@_compiled
def transformed(matrices: FloatArray, labels: np.ndarray, vectors: FloatArray) -> FloatArray:
    """Multiply each vector by the matrix of its label."""
    n, d = vectors.shape
    found = np.empty((n, d))
    for i in range(n):
        label = labels[i]
        for a in range(d):
            total = 0.0
            for b in range(d):
                total += matrices[label, a, b] * vectors[i, b]
            found[i, a] = total
    return found


@_compiled
def refill(
    white: FloatArray, kept: np.ndarray, normals: FloatArray, chi_squares: FloatArray, freedom: int
) -> None:
    """Draw the coordinates of a Student-t that are not kept, in place, given those that are.

    Each kept one adds a degree of freedom to `chi_squares`, for which its spare normal serves.
    """
    n, d = white.shape
    for i in range(n):
        squares, chi_square = float(freedom), chi_squares[i]
        for a in range(d):
            squares += kept[i, a] * white[i, a] * white[i, a]
            chi_square += kept[i, a] * normals[i, a] * normals[i, a]
        sd = math.sqrt(squares / chi_square)
        for a in range(d):
            old, new = white[i, a], sd * normals[i, a]
            white[i, a] = old if kept[i, a] else new


@_compiled
def accept(
    particles: FloatArray,
    terms: FloatArray,
    points: FloatArray,
    their_terms: FloatArray,
    beta: float,
    least_gains: FloatArray,
) -> int:
    """Move each particle to its point, in place, if that gains enough. Return how many moved."""
    n_moved = 0
    for i in range(len(points)):
        old, new = terms[0, i] + beta * terms[1, i], their_terms[0, i] + beta * their_terms[1, i]
        if math.isfinite(new) and new - (old if math.isfinite(old) else -np.inf) > least_gains[i]:
            n_moved += 1
            terms[0, i], terms[1, i] = their_terms[0, i], their_terms[1, i]
            for a in range(points.shape[1]):
                particles[i, a] = points[i, a]
    return n_moved


@_compiled
def standardise(rows: FloatArray) -> None:
    """Give each row a mean of 0 and a length of 1."""
    n_rows, n = rows.shape
    for k in range(n_rows):
        total = squares = 0.0
        for i in range(n):
            total += rows[k, i]
        for i in range(n):
            rows[k, i] -= total / n
            squares += rows[k, i] * rows[k, i]
        factor = 1 / (math.sqrt(squares) + 1e-300)
        for i in range(n):
            rows[k, i] *= factor
