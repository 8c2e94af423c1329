"""The normal posterior of the terms that histograms share, given each one's anchor.

Most terms are so far seen by one histogram alone. They are eliminated first, a histogram at a time,
so that only the truly common ones make a large matrix.
"""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence

import numpy as np
from scipy.linalg.blas import dtrmm
from scipy.linalg.lapack import dtrtri

from labloop.core.measurement import FloatArray

Columns = Mapping[Hashable, FloatArray]


def inverse_root(matrix: FloatArray) -> FloatArray:
    """Return the inverse of a positive definite matrix's lower Cholesky factor."""
    factor = np.linalg.cholesky(matrix)
    return np.asarray(dtrtri(factor, lower=True)[0] if factor.size else factor, dtype=float)


class SharedTerms:
    """Terms of prior N(0, 1), given each histogram's whitened columns for them.

    Attributes
    ----------
    places
        Each key's terms, among all of them.
    root
        The terms are root' u, where u has a unit variance given the data.
    """

    def __init__(self, histograms: Sequence[Columns], n_bins: Sequence[int]) -> None:
        users = Counter(key for columns in histograms for key in columns)
        widths = {key: block.shape[1] for columns in histograms for key, block in columns.items()}
        self.places: dict[Hashable, slice] = {}
        self.n = 0
        for key in sorted(widths, key=lambda key: users[key] > 1):
            self.places[key] = slice(self.n, self.n + widths[key])
            self.n += widths[key]
        n_private = sum(width for key, width in widths.items() if users[key] == 1)
        self._common = common = slice(n_private, self.n)

        self.root = np.zeros((self.n, self.n), order="F")
        seen, taken = np.zeros((sum(n_bins), self.n - n_private)), []
        for columns, rows in zip(histograms, np.split(seen, np.cumsum(n_bins)), strict=False):
            _, private = self._split(columns, rows)
            inverse = inverse_root(np.eye(private.shape[1]) + private.T @ private)
            taken.append((inverse, inverse @ private.T @ rows))
        explained = np.vstack([seen[:0], *(each for _, each in taken)])
        precision = np.eye(seen.shape[1]) + seen.T @ seen - explained.T @ explained
        self.root[common, common] = self._common_root = inverse_root(precision)
        crossed, start = self._common_root @ explained.T, 0
        for inverse, _ in taken:
            own = slice(start, start := start + len(inverse))
            self.root[own, own], self.root[common, own] = inverse, -crossed[:, own] @ inverse

    def _split(self, columns: Columns, common: FloatArray) -> tuple[np.ndarray, FloatArray]:
        """Fill in the common terms' columns. Return the other known terms' places and columns."""
        places, private, first = [np.empty(0, int)], [common[:, :0]], self._common.start
        for key, block in columns.items():
            if (at := self.places.get(key)) and at.start >= first:
                common[:, at.start - first : at.stop - first] = block
            elif at:
                places.append(np.arange(at.start, at.stop))
                private.append(block)
        return np.concatenate(places), np.hstack(private)

    def by_u(self, columns: Columns, n_rows: int) -> FloatArray:
        """Turn columns for the terms into columns for u. Unknown keys are left out."""
        common = np.zeros((n_rows, self.n - self._common.start))
        places, private = self._split(columns, common)
        found = private @ self.root[:, places].T
        if common.size:
            found[:, self._common] += dtrmm(1.0, self._common_root, common.T, lower=True).T
        return found
