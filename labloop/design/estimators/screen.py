"""Value many single readings from the weighted particles, whose predictions are kept.

Most measurements only change the weights. So until the particles next move, a decision needs
hardly any new simulation.
"""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import cast

import numpy as np

from labloop.core.measurement import Setting
from labloop.design.ensemble import RANKING_PARTICLES, Ensemble, IndexArray
from labloop.design.estimators.binned import (
    NOISES_BINNED,
    Binned,
    Table,
    Weighted,
    binned,
    table_of,
)
from labloop.design.estimators.linearised import centred
from labloop.models.memory import Deviates
from labloop.models.parametric import ParametricHypothesis


class _Predictions:
    """Some particles of each hypothesis, and their predictions at the settings of one pool."""

    def __init__(self, ensemble: Ensemble, strides: dict[int, int], for_target: bool) -> None:
        hypotheses = [cast(ParametricHypothesis, ensemble.analysis.hypotheses[k]) for k in strides]
        particles = [ensemble.weighted[k].particles[::stride] for k, stride in strides.items()]
        self.noise = hypotheses[0].noise
        self.target = None
        if for_target:
            self.target = centred(np.concatenate([*map(ensemble.target_of, strides, particles)]))
        self._arguments = [h.arguments(p) for h, p in zip(hypotheses, particles, strict=True)]
        self._edges = [0, *accumulate(map(len, particles))]
        # A kept prediction must equal a new one, or a resumed run would decide otherwise.
        self._keeps = all(each.equations.pointwise for each in hypotheses)
        self._pool: Sequence[Setting] | None = None

    def at(self, pool: Sequence[Setting], rows: IndexArray | slice) -> Table | None:
        """Return the table of some rows of a pool, or None if a simulation fails there."""
        if pool is not self._pool:
            self._pool, self._known = pool, np.zeros(len(pool), dtype=bool)
            # Rows that are never written take no memory.
            self._places, self._sds = np.empty((2, len(pool), self._edges[-1]))
            self._scales, self._varies = np.empty((len(pool), 1)), np.zeros(len(pool), dtype=bool)
            self._failed: set[bytes] = set()
        if not self._known[rows].all():
            wanted = np.arange(len(pool))[rows]
            missing = wanted[~self._known[wanted]]
            if wanted.tobytes() in self._failed or not self._fill(pool, missing):
                self._failed.add(wanted.tobytes())
                return None
            self._known[missing] = self._keeps
        varies = self._varies[rows]
        sds = np.where(varies[:, None], self._sds[rows], 1.0) if varies.any() else None
        return Table(self._places[rows], self._scales[rows], sds)

    @np.errstate(all="ignore")
    def _fill(self, pool: Sequence[Setting], rows: IndexArray) -> bool:
        settings = [pool[row] for row in rows.tolist()]
        centres, scales = np.ones((2, len(rows), self._edges[-1]))
        for arguments_at, (start, end) in zip(self._arguments, pairwise(self._edges), strict=True):
            arguments = [table[:, 0] for table in arguments_at(settings)]
            if not np.isfinite(np.add(*self.noise.moments(*arguments)).sum()):
                return False
            for whole, part in zip((centres, scales), arguments, strict=False):
                whole[:, start:end] = part
        self._places[rows], self._scales[rows], sds = table_of(self.noise, centres, scales)
        if sds is not None:
            self._sds[rows], self._varies[rows] = sds, (sds != 1).any(axis=1)
        return True


def can_bin(ensemble: Ensemble) -> bool:
    """Whether each setting gives one reading, with the same simple noise under every hypothesis."""
    hypotheses = cast(Sequence[ParametricHypothesis], ensemble.analysis.hypotheses)
    return ensemble.analysis.n_values == 1 and all(
        isinstance(each, ParametricHypothesis)
        and each.noise is hypotheses[0].noise
        and isinstance(each.noise, NOISES_BINNED)
        for each in hypotheses
    )


def screen_binned(
    ensemble: Ensemble,
    pool: Sequence[Setting],
    rows: IndexArray | None,
    n_particles: int,
    for_target: bool,
) -> Binned | None:
    """Value some rows of a pool, or all. Returns None where `binned` cannot."""
    populations, shares = ensemble.weighted, ensemble.weights.tolist()
    # A hypothesis's share is rounded up to a power of two, so that its particles seldom change.
    strides = {
        k: max(len(populations[k].weights) // n_particles, 1) << int(-math.log2(share))
        for k, share in enumerate(shares)
        if share * RANKING_PARTICLES >= 0.5
    }
    predictions = ensemble.memo.get(
        ("predictions", n_particles),
        [ensemble.analysis.hypotheses, ensemble.target, *(each.particles for each in populations)],
        lambda: _Predictions(ensemble, strides, for_target),
        (strides, for_target),
    )
    if (table := predictions.at(pool, slice(None) if rows is None else rows)) is None:
        return None
    weights, levels = [], []
    for k, stride in strides.items():
        _, own_weights, deviates = populations[k]
        weights.append(own_weights[::stride] * (stride * shares[k]))
        levels += [deviates.level[:, ::stride]] if deviates else []
    pooled = np.concatenate(weights)
    if not (total := pooled.sum()) > 0:
        return None
    deviates = deviates and Deviates(np.concatenate(levels, axis=1), deviates.spread)
    return binned(predictions.noise, table, Weighted(pooled / total, predictions.target, deviates))
