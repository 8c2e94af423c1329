"""Least squares over many records, each of which depends on a few of the parameters.

A record's Jacobian costs one evaluation for each of its own columns, so a step takes a time in
proportion to the number of records. Linear terms that records share are integrated out.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.linalg import solve_triangular

from labloop.core.measurement import FloatArray

_NUDGE = 1e-6  # in prior sds
_MOST_STEPS, _MOST_ROUNDS, _STEPS_A_ROUND = 100, 8, 25
# A descent ends when its next step promises less than this fall in chi-squared.
_SMALLEST_GAIN = 0.05
# A start is given up when this many steps like its last would not catch up with the best.
_PATIENCE = 30


@dataclass(frozen=True, eq=False)
class Part:
    """One record's residuals, of shape (n, m), as a function of some columns of the points.

    `shared` holds, by key, columns (m, c) for terms of prior N(0, 1), and `noise_gains` the pull on
    each that is only noise. The parts of one `group` have a term in common if its key is the same.
    """

    columns: np.ndarray
    residuals: Callable[[FloatArray], FloatArray]
    group: Hashable = None
    shared: Mapping[Hashable, FloatArray] = field(default_factory=dict)
    noise_gains: Mapping[Hashable, FloatArray] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Minimum:
    """The best point, its chi-squared with the prior's share, and the inverse of its covariance."""

    point: FloatArray
    cost: float
    precision: FloatArray
    is_reached: bool


class _Group:
    """Parts with shared terms. These explain |sum of residuals · projections - offset|²."""

    def __init__(self, parts: Sequence[Part]) -> None:
        self.parts = parts
        self.columns = np.unique(np.concatenate([part.columns for part in parts]))
        widths = {key: block.shape[1] for part in parts for key, block in part.shared.items()}
        self.projections: list[FloatArray | None] = [None] * len(parts)
        self.offset, self.log_determinant = np.zeros(0), 0.0
        if not widths:
            return
        blocks, noise_gain = [], np.zeros(sum(widths.values()))
        for part in parts:
            m = len(next(iter(part.shared.values())))
            blocks.append(
                np.hstack([part.shared.get(k, np.zeros((m, c))) for k, c in widths.items()])
            )
            noise_gain += np.hstack(
                [part.noise_gains.get(k, np.zeros(c)) for k, c in widths.items()]
            )
        stacked = np.vstack(blocks)
        factor = np.linalg.cholesky(np.eye(len(noise_gain)) + stacked.T @ stacked)
        root = solve_triangular(factor, np.eye(len(noise_gain)), lower=True)
        self.projections, self.offset = [block @ root.T for block in blocks], root @ noise_gain
        self.log_determinant = 2 * float(np.log(np.diag(factor)).sum())


class Misfit:
    """The chi-squared of some parts, with a normal prior of this centre and spread."""

    def __init__(self, parts: Sequence[Part], centre: FloatArray, spread: FloatArray) -> None:
        self.parts, self.centre, self.spread = parts, centre, spread
        keys = dict.fromkeys(part.group for part in parts)
        self._groups = [_Group([part for part in parts if part.group == key]) for key in keys]
        self.log_determinant = sum(group.log_determinant for group in self._groups)

    @np.errstate(all="ignore")
    def of_data(self, points: FloatArray) -> FloatArray:
        """Return each point's chi-squared without the prior's share; infinite where undefined."""
        total = np.zeros(len(points))
        for group in self._groups:
            explained = np.tile(-group.offset, (len(points), 1))
            for part, projection in zip(group.parts, group.projections, strict=True):
                residuals = part.residuals(points[:, part.columns])
                total += np.einsum("nm,nm->n", residuals, residuals)
                if projection is not None:
                    explained += residuals @ projection
            total -= np.einsum("nc,nc->n", explained, explained)
        return np.where(np.isfinite(total), total, np.inf)

    def _quadratic(self, points: FloatArray) -> FloatArray:
        """Return [J r]' [J r] at each point, with J in prior sds; shape (n, d + 1, d + 1)."""
        n, d = points.shape
        total, last = np.zeros((n, d + 1, d + 1)), np.array([d])
        for group in self._groups:
            used = np.concatenate([group.columns, last])
            explained = np.zeros((n, len(used), len(group.offset)))
            explained[:, -1] = -group.offset
            for part, projection in zip(group.parts, group.projections, strict=True):
                c, places = len(part.columns), np.concatenate([part.columns, last])
                nudged = points[:, None, part.columns] + np.eye(c + 1, c) * (
                    _NUDGE * self.spread[part.columns]
                )
                rows = part.residuals(nudged.reshape(n * (c + 1), c)).reshape(n, c + 1, -1)
                rows[:, :-1] = (rows[:, :-1] - rows[:, -1:]) / _NUDGE
                total[:, places[:, None], places] += rows @ rows.mT
                if projection is not None:
                    explained[:, np.searchsorted(used, places)] += rows @ projection
            if group.offset.size:
                total[:, used[:, None], used] -= explained @ explained.mT
        pulls = (points - self.centre) / self.spread
        total[:, :d, :d] += np.eye(d)
        total[:, :d, d] += pulls
        total[:, d, d] += np.einsum("nd,nd->n", pulls, pulls)
        total[~np.isfinite(total).all(axis=(1, 2)), d, d] = np.inf
        return total

    def minimum(self, starts: FloatArray) -> Minimum | None:
        """Return the lowest point that these starts lead to; None if none of them is defined.

        Among many records, one with a kink in its misfit spoils every joint step. So between
        rounds of those, each record that shares no terms descends in its own columns alone.
        """
        if len(self.parts) < 3 or any(part.shared for part in self.parts):
            return self._descend(starts, _MOST_STEPS)
        if (best := self._descend(starts, _STEPS_A_ROUND)) is None:
            return None
        uses = np.bincount(np.concatenate([part.columns for part in self.parts]))
        for _ in range(_MOST_ROUNDS):
            cost, point = best.cost, best.point.copy()
            for part in self.parts:
                self._descend_alone(part, uses[part.columns] == 1, point)
            best = self._descend(point[None], _STEPS_A_ROUND) or best
            if cost - best.cost < _SMALLEST_GAIN * len(self.parts):
                return replace(best, is_reached=True)
        return best

    def _descend_alone(self, part: Part, is_own: np.ndarray, point: FloatArray) -> None:
        """Move a part's own columns of the point."""

        def residuals(values: FloatArray) -> FloatArray:
            points = np.tile(point[part.columns], (len(values), 1))
            points[:, is_own] = values
            return part.residuals(points)

        own = part.columns[is_own]
        alone = Misfit([Part(np.arange(len(own)), residuals)], self.centre[own], self.spread[own])
        if found := alone.minimum(point[None, own]):
            point[own] = found.point

    @np.errstate(all="ignore")
    def _descend(self, starts: FloatArray, most_steps: int) -> Minimum | None:
        """Descend from all the starts at once, by Levenberg-Marquardt."""
        points, forms, d = starts.copy(), self._quadratic(starts), starts.shape[1]
        costs = forms[:, d, d]
        dampings, active = 1 + costs / 100, np.flatnonzero(np.isfinite(costs))
        if not active.size:
            return None
        for _ in range(most_steps):
            precision, slope = forms[active, :d, :d], forms[active, :d, d:]
            damped = precision + dampings[active, None, None] * np.eye(d)
            steps = -np.linalg.solve(damped, slope)[..., 0]
            promised = np.einsum("nd,nd->n", steps, dampings[active, None] * steps - slope[..., 0])
            tried = points[active] + steps * self.spread
            found = self._quadratic(tried)
            gains = costs[active] - found[:, d, d]
            better = gains > 0
            points[active[better]], forms[active[better]] = tried[better], found[better]
            quality = np.fmin(np.fmax(gains / promised, 0), 1)
            dampings[active] = np.where(
                better,
                dampings[active] * np.maximum(0.1, 1 - (2 * quality - 1) ** 3),
                5 * dampings[active] + 1,
            )
            # A good forecast under heavy damping says that a longer step would gain more.
            is_done = (promised < _SMALLEST_GAIN) & ((quality < 0.5) | (dampings[active] < 1))
            is_done |= promised < 1e-3 * _SMALLEST_GAIN
            behind = costs[active] - costs.min()
            is_done |= _PATIENCE * np.where(better, gains, promised) < behind
            if not (active := active[~is_done]).size:
                break
        best = int(costs.argmin())
        precision = forms[best, :d, :d] / np.outer(self.spread, self.spread)
        return Minimum(points[best], float(costs[best]), precision, best not in active)


def covariance_root(precision: FloatArray, spread: FloatArray) -> FloatArray:
    """Return a matrix whose product with its own transpose is the covariance."""
    sizes, axes = np.linalg.eigh(precision * np.outer(spread, spread))
    # The prior alone gives each direction a size of 1, so anything less is rounding.
    return spread[:, None] * axes / np.sqrt(np.maximum(sizes, 1))
