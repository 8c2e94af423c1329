"""The loops of the sampler's moves, compiled because NumPy spends most of its time between them.

Points have shape (n, d), and `columns` are their transpose. Everything is a plain loop, since numba
is slow to compile anything else.
"""

import math

import numpy as np
from numba import njit
from numpy.random import Generator

from labloop.core.measurement import FloatArray

# The weights, centres, factors and inverses of a `Mixture`.
Components = tuple[FloatArray, FloatArray, FloatArray, FloatArray]

# Tails heavy enough to cover a skewed posterior, at little cost in acceptance on a normal one.
FREEDOM = 8.0
_compiled = njit(cache=True, error_model="numpy", fastmath={"reassoc", "contract"})
_inlined = njit(inline="always")
# Smaller shares would lead to subnormal numbers, which are slow.
_LEAST_SHARE = 1e-100


@_compiled
def memberships(columns: FloatArray, mixture: Components) -> tuple[FloatArray, ...]:
    """Return each component's share (k, n) of the density at each point, then `least` and `most`.

    The largest component has the share `most`, and a density in proportion to `least` to the power
    of -(FREEDOM + d) / 2. Such a power needs neither a logarithm nor an exponential.
    """
    weights, centres, _, inverses = mixture
    (d, n), k = columns.shape, len(weights)
    row = np.empty(n)
    shares, least = np.zeros((k, n)), np.full(n, np.inf)
    for j in range(k):
        log_peak, own = math.log(weights[j]), shares[j]
        for a in range(d):
            log_peak += math.log(inverses[j, a, a])
            for i in range(n):
                row[i] = 0.0
            for b in range(d):
                factor, centre, column = inverses[j, a, b], centres[j, b], columns[b]
                if factor != 0:
                    for i in range(n):
                        row[i] += factor * (column[i] - centre)
            for i in range(n):
                own[i] += row[i] * row[i]
        scale = math.exp(-2 * log_peak / (FREEDOM + d))
        for i in range(n):
            own[i] = scale + scale / FREEDOM * own[i]
            least[i] = own[i] if own[i] < least[i] else least[i]
    floor, most = _LEAST_SHARE ** (2 / (FREEDOM + d)), np.zeros(n)
    for j in range(k):
        own = shares[j]
        for i in range(n):
            row[i] = max(least[i] / own[i], floor)
            own[i] = math.sqrt(row[i]) if (FREEDOM + d) % 2 else 1.0
        for _ in range(int(FREEDOM + d) // 2):
            for i in range(n):
                own[i] *= row[i]
        for i in range(n):
            most[i] += own[i]
    for i in range(n):
        most[i] = 1 / most[i]
    for j in range(k):
        for i in range(n):
            shares[j, i] *= most[i]
    return shares, least, most


@_compiled
def fitted(columns: FloatArray, starts: np.ndarray, n_steps: int) -> Components:
    """Take steps of expectation-maximisation, from a component at each of the points `starts`."""
    (d, n), k = columns.shape, len(starts)
    whole = _maximised(columns, np.ones((1, n)))
    if k == 1:
        return whole
    found = np.ones(k), np.empty((k, d)), np.empty((k, d, d)), np.empty((k, d, d))
    for j in range(k):
        for a in range(d):
            found[1][j, a] = columns[a, starts[j]]
            for b in range(d):
                found[3][j, a, b] = whole[3][0, a, b]
    for _ in range(n_steps):
        found = _maximised(columns, memberships(columns, found)[0])
    return found


@_compiled
def _maximised(columns: FloatArray, shares: FloatArray) -> Components:
    """Return the components that have these shares (k, n) of the points."""
    (d, n), k = columns.shape, len(shares)
    offsets, pooled = np.empty((d, n)), np.zeros((d, d))
    sizes, centres, factors = np.empty(k), np.empty((k, d)), np.zeros((k, d, d))
    for j in range(k):
        own, size = shares[j], 1e-9
        for i in range(n):
            size += own[i]
        sizes[j] = size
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
                factors[j, a, b] = total
                pooled[a, b] += total / n
    inverses = np.zeros((k, d, d))
    for j in range(k):
        # A small component borrows the pooled shape, so that it cannot collapse onto a few points.
        for a in range(d):
            for b in range(a + 1):
                factors[j, a, b] = (factors[j, a, b] + d * pooled[a, b]) / (sizes[j] + d)
            factors[j, a, a] += 1e-9 * pooled[a, a] + 1e-20
        _factorise(factors[j], inverses[j])
        sizes[j] /= n
    return sizes, centres, factors, inverses


@_compiled
def _factorise(scale: FloatArray, inverse: FloatArray) -> None:
    """Replace a lower triangle by its Cholesky factor, and fill in that factor's inverse.

    LAPACK does this too, but takes ten times as long to call as a small matrix takes to factorise.
    """
    for a in range(len(scale)):
        for b in range(a + 1):
            left = scale[a, b]
            for c in range(b):
                left -= scale[a, c] * scale[b, c]
            scale[a, b] = math.sqrt(left) if b == a else left / scale[b, b]
        inverse[a, a] = 1 / scale[a, a]
        for b in range(a):
            for c in range(b + 1):
                inverse[a, c] -= inverse[a, a] * scale[a, b] * inverse[b, c]


@_compiled
def drawn(n: int, mixture: Components, rng: Generator) -> FloatArray:
    """Return n independent draws."""
    weights, centres, factors, _ = mixture
    d = centres.shape[1]
    points, white = np.empty((n, d)), np.empty(d)
    for i in range(n):
        sd = math.sqrt(FREEDOM / rng.chisquare(FREEDOM))
        for a in range(d):
            white[a] = sd * rng.standard_normal()
        label = _chosen(weights, rng.random())
        for a in range(d):
            points[i, a] = centres[label, a] + _row_times(factors, label, a, white)
    return points


@_compiled
def redrawn(
    points: FloatArray, shares: FloatArray, chances: FloatArray, mixture: Components, rng: Generator
) -> FloatArray:
    """Redraw each whitened coordinate with its chance, given the points' `memberships` (n, k)."""
    (n, d), (weights, centres, factors, inverses) = points.shape, mixture
    proposed, offset, white = np.empty((n, d)), np.empty(d), np.empty(d)
    order, jump_chance = np.empty(d, np.uint64), 0.0
    for a in range(d):
        jump_chance += min(chances[a], 1.0) / d
    for i in range(n):
        # Some particles change much and others little, since their surroundings differ.
        boldness = math.exp(0.5 * rng.standard_normal())
        label, n_kept, squares = _chosen(shares[i], rng.random()), 0, FREEDOM
        # Kept coordinates fill `order` from the front and others from the back, with no branch.
        for a in range(d):
            offset[a] = points[i, a] - centres[label, a]
            order[n_kept] = order[d - 1 - a + n_kept] = a
            n_kept += rng.random() >= chances[a] * boldness
        for place in range(n_kept):
            white[order[place]] = value = _row_times(inverses, label, order[place], offset)
            squares += value * value
        sd = math.sqrt(squares / rng.chisquare(FREEDOM + n_kept))
        for place in range(n_kept, d):
            white[order[place]] = sd * rng.standard_normal()
        if rng.random() < jump_chance * boldness:
            label = _chosen(weights, rng.random())
        for a in range(d):
            proposed[i, a] = centres[label, a] + _row_times(factors, label, a, white)
    return proposed


@_inlined
def _chosen(weights: FloatArray, uniform: float) -> int:
    label = 0
    for j in range(len(weights) - 1):
        uniform -= weights[j]
        label += uniform >= 0
    return label


@_inlined
def _row_times(matrices: FloatArray, label: int, row: int, vector: FloatArray) -> float:
    total = 0.0
    for b in range(len(vector)):
        total += matrices[label, row, b] * vector[b]
    return total


@_compiled
def accept(
    particles: FloatArray,
    terms: FloatArray,
    points: FloatArray,
    their_terms: FloatArray,
    beta: float,
    least_gains: FloatArray,
) -> np.ndarray:
    """Move each particle to its point, in place, if that gains enough. Return which have moved."""
    accepted = np.empty(len(points), np.bool_)
    for i in range(len(points)):
        old, new = terms[0, i] + beta * terms[1, i], their_terms[0, i] + beta * their_terms[1, i]
        old = old if math.isfinite(old) else -np.inf
        accepted[i] = math.isfinite(new) and new - old > least_gains[i]
        if accepted[i]:
            terms[0, i], terms[1, i] = their_terms[0, i], their_terms[1, i]
            for a in range(points.shape[1]):
                particles[i, a] = points[i, a]
    return accepted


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
