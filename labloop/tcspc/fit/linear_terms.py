"""The sizes of decay, scatter and background that best give a histogram's counts.

A fit asks for them at every point that it tries, so the loop is compiled.
"""

import numba
import numpy as np

from labloop.core.measurement import FloatArray


@numba.njit(cache=True, error_model="numpy", fastmath={"contract", "reassoc"})
def best_sizes(
    designs: FloatArray, counts: FloatArray, known: FloatArray, is_free: np.ndarray
) -> tuple[FloatArray, FloatArray]:
    """Return sizes (n, 3) for the curves (n, 3, m), and the counts that they give with `known`.

    Least squares is weighted by the counts, then by its own fit, which is near the Poisson optimum.
    """
    n, n_terms, m = designs.shape
    sizes, expected = np.zeros((n, n_terms)), np.empty((n, m))
    equations, work = np.empty((2, n_terms, n_terms + 1))
    weighted, used = np.empty(m), is_free.copy()
    for i in range(n):
        design, fitted = designs[i], expected[i]
        for b in range(m):
            fitted[b] = counts[b] + 1
        for _ in range(2):
            for row in range(n_terms):
                used[row], pull = is_free[row], 0.0
                for b in range(m):
                    weighted[b] = design[row, b] / fitted[b]
                    pull += weighted[b] * (counts[b] - known[b])
                equations[row, n_terms] = pull
                for column in range(n_terms):
                    overlap = 0.0
                    for b in range(m):
                        overlap += weighted[b] * design[column, b]
                    equations[row, column] = overlap
            _solve(equations, used, work, sizes[i])
            # Light cannot be negative. If scatter could, an earlier decay would be its twin.
            for term in (1, 2, 1):
                if sizes[i, term] < 0:
                    used[term] = False
                    _solve(equations, used, work, sizes[i])
            for b in range(m):
                total = known[b]
                for term in range(n_terms):
                    total += sizes[i, term] * design[term, b]
                fitted[b] = np.maximum(total, 0.01 * (counts[b] + 1))
    return sizes, expected


@numba.njit(cache=True, error_model="numpy")
def _solve(equations: FloatArray, used: np.ndarray, work: FloatArray, sizes: FloatArray) -> None:
    """Put the solution in `sizes` by Gauss-Jordan elimination, with 0 for each unused term."""
    n = len(sizes)
    for row in range(n):
        for column in range(n + 1):
            work[row, column] = equations[row, column]
        # A lifetime far below the pulse's width gives the same curve as scatter does.
        work[row, row] = work[row, row] * (1 + 1e-12) + 1e-30
    for pivot in range(n):
        for row in range(n):
            if used[pivot] and row != pivot:
                factor = work[row, pivot] / work[pivot, pivot]
                for column in range(n + 1):
                    work[row, column] -= factor * work[pivot, column]
    for row in range(n):
        sizes[row] = work[row, n] / work[row, row] if used[row] else 0.0
