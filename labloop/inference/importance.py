"""Importance sampling from a mixture that is grown until it covers the posterior.

Its components are Student-t kernels, each shaped by the curvature at its centre and cut back to
where that shape holds. One kernel serves a normal mode, and a chain of them a curved ridge. The
first lie at the modes, and more are added where the weights are largest, and further
along each ridge.
"""

import math
from dataclasses import dataclass, fields

import numpy as np
from numpy.random import Generator

from labloop.core.measurement import FloatArray
from labloop.inference.landscape import Landscape
from labloop.inference.modes import party_size
from labloop.inference.proposals import Mixture, affordable_components, fit_mixture
from labloop.inference.weights import effective_sample_size, normalised, resample

_MAX_ROUNDS, _ROUND_DRAWS = 16, 2000
# The mixture is grown until a draw is worth this much, and it misses few of the scouts.
_GOOD_EFFICIENCY, _WELL_COVERED = 0.1, 0.1
# It misses one that is nearly as high as the main mode, and would have a far larger weight.
_HIGH_GROUND_NATS, _UNCOVERED_NATS = 4.0, 3.0
# A sample worth fewer draws may hide weights far larger than those seen. Missing this share of
# the posterior costs 0.3 nat.
_TRUSTED_SIZE, _MOST_MISSED = 200, 0.25
# The last sample has at most this many draws for each particle wanted.
_MOST_DRAWS = 20
# Two sds out, a normal falls by 2 nats. An axis is halved while the posterior falls by more.
_PROBE_SDS, _TRUSTED_FALL, _MAX_HALVINGS = 2.0, 4.0, 16
# A scout takes these steps back onto its ridge, held to a tenth of its jump along it.
_SCOUT_STEPS, _SCOUT_GRIP = 6, 10.0
# A mixture fitted to the draws has this share, for broad shapes that curvature misjudges.
_FITTED_SHARE = 0.25
_NEGLIGIBLE_SHARE = 1e-5
# This share is spread evenly over the kernels, or a far alias with 0.3 % of the posterior would
# often get no draw. Histograms have no aliases, and their draws are too costly to spare.
_EVEN_SHARE = 0.1
# In prior sds. A thinner kernel is lost to rounding.
_THINNEST = 1e-13


@dataclass(frozen=True)
class Sample:
    """Independent draws (m, d) with their weights, and the evidence that they give.

    Attributes
    ----------
    size
        The effective sample size.
    missed
        The share of the posterior that the weighted draws leave out.
    """

    points: FloatArray
    log_weights: FloatArray
    log_evidence: float
    size: float
    missed: float

    @property
    def log_evidence_variance(self) -> float:
        return 1 / self.size + self.missed**2 if self.size else np.inf

    @property
    def trusted(self) -> bool:
        return self.size >= _TRUSTED_SIZE and self.missed <= _MOST_MISSED


@dataclass(frozen=True)
class _Kernels:
    """Centres (k, d), the posterior's height there, and axes (k, d, d) in prior sds.

    `lengths` (k, d) are the sds along the axes, and `uncut` those that the curvature gave.
    """

    centres: FloatArray
    heights: FloatArray
    axes: FloatArray
    lengths: FloatArray
    uncut: FloatArray

    def __getitem__(self, rows: np.ndarray) -> "_Kernels":
        return _Kernels(*(getattr(self, each.name)[rows] for each in fields(self)))

    def __add__(self, other: "_Kernels") -> "_Kernels":
        names = [each.name for each in fields(self)]
        return _Kernels(*(np.concatenate([getattr(self, n), getattr(other, n)]) for n in names))

    def mixture(self, weights: FloatArray, scales: FloatArray) -> Mixture:
        # QR gives the Cholesky factor without squaring a ridge's condition number.
        spans = scales[:, None] * self.axes * np.maximum(self.lengths, _THINNEST)[:, None]
        upper = np.linalg.qr(spans.mT).R
        factors = upper.mT * np.sign(np.diagonal(upper, axis1=1, axis2=2))[:, None]
        return Mixture(weights, self.centres, factors, np.linalg.inv(factors))

    def shares(self, scales: FloatArray) -> FloatArray:
        """Return each kernel's share of the posterior: Laplace's, split among overlapping ones."""
        crowding = self.mixture(np.ones(len(self.centres)), scales).log_density(self.centres)
        return normalised(self.heights - crowding)[0]


@np.errstate(all="ignore")
def sample_posterior(
    landscape: Landscape, particles: FloatArray, modes: FloatArray, rng: Generator
) -> Sample:
    """Sample the posterior around these modes and equally weighted particles.

    The sample aims to be worth as many draws as there are particles. It may fall short.
    """
    n_wanted, n_new = max(len(particles), _ROUND_DRAWS // 2), party_size(landscape)
    d = particles.shape[1]
    own = particles[rng.integers(len(particles), size=n_new)]
    kernels = _kernels_at(landscape, np.vstack([own, modes]))
    evidences = []
    for _ in range(_MAX_ROUNDS):
        shares = kernels.shares(landscape.scales)
        kernels, shares = kernels[shares > _NEGLIGIBLE_SHARE], shares[shares > _NEGLIGIBLE_SHARE]
        fitted = fit_mixture(particles, affordable_components(len(particles), d), rng)
        even = _EVEN_SHARE * landscape.has_residuals
        weights = (1 - even) * shares / shares.sum() + even / len(shares)
        mixture = kernels.mixture(weights, landscape.scales)
        mixture = mixture.blended(fitted, _FITTED_SHARE)
        sample = _draw(landscape, mixture, _ROUND_DRAWS, rng)
        if not sample.size:
            return sample
        scouts = _scouts(landscape, kernels[resample(np.log(shares), n_new, rng)], rng)
        heights = landscape.height(scouts)
        high = heights > kernels.heights[shares.argmax()] - _HIGH_GROUND_NATS
        excess = heights - mixture.log_density(scouts) - sample.log_evidence
        uncovered = float((high & (excess > _UNCOVERED_NATS)).sum() / max(high.sum(), 1))
        efficiency = sample.size / _ROUND_DRAWS
        evidences.append(sample.log_evidence)
        # The Hessian misleads scouts off a ridge, so kernels then spread by the draws alone.
        spreading = not landscape.has_residuals and _rising(evidences)
        if efficiency > _GOOD_EFFICIENCY and uncovered <= _WELL_COVERED and not spreading:
            # Fresh draws, since those that passed the test tend to lack the rare large weights.
            sample = _draw(landscape, mixture, int(n_wanted / efficiency), rng, uncovered)
            if sample.trusted and sample.size > n_wanted / 2:
                return sample
        particles = sample.points[resample(_flattened(sample.log_weights), _ROUND_DRAWS // 2, rng)]
        heaviest = sample.points[np.argsort(-sample.log_weights)[: n_new // 2]]
        kernels += _kernels_at(landscape, np.vstack([heaviest, scouts[excess > 0]]))
    return _draw(landscape, mixture, _MOST_DRAWS * n_wanted, rng, uncovered)


def _draw(
    landscape: Landscape, mixture: Mixture, n: int, rng: Generator, uncovered: float = 0.0
) -> Sample:
    points = mixture.sample(n, rng)
    log_weights = landscape.height(points) - mixture.log_density(points)
    if not np.isfinite(log_weights).any():
        return Sample(points, log_weights, -np.inf, 0.0, 1.0)
    log_total = normalised(log_weights)[1]
    # A stray draw in a gap between kernels must not fill the population with its copies.
    capped = np.minimum(log_weights, log_total - np.log(n) / 2)
    missed = 1 - (1 - uncovered) * math.exp(normalised(capped)[1] - log_total)
    return Sample(points, capped, log_total - math.log(n), effective_sample_size(capped), missed)


def _rising(evidences: list[float]) -> bool:
    """Return whether the last two rounds found more than the two before them."""
    return len(evidences) < 4 or sum(evidences[-2:]) > sum(evidences[-4:-2])


def _flattened(log_weights: FloatArray) -> FloatArray:
    """Level the largest weights, so that enough draws are left to fit a mixture to."""
    alive = np.sort(log_weights[np.isfinite(log_weights)])
    return np.minimum(log_weights, alive[-int(np.sqrt(len(alive)))])


def _kernels_at(landscape: Landscape, centres: FloatArray) -> _Kernels:
    heights = landscape.height(centres)
    centres, heights = centres[np.isfinite(heights)], heights[np.isfinite(heights)]
    parts = map(landscape.curvature, landscape.blocks(centres))
    precisions, axes = map(np.vstack, zip(*((p.precisions, p.axes) for p in parts), strict=True))
    lengths = precisions**-0.5
    rows, columns = np.indices(lengths.shape).reshape(2, -1)
    for _ in range(_MAX_HALVINGS):
        if not len(rows):
            break
        probes = _PROBE_SDS * lengths[rows, columns, None] * axes[rows, :, columns]
        sides = landscape.height(centres[rows] + np.stack([probes, -probes]) * landscape.scales)
        # Beside a wall, the open side decides.
        sides = np.where(np.isfinite(sides), sides, sides[::-1])
        too_long = heights[rows] - sides.mean(axis=0) > _TRUSTED_FALL
        rows, columns = rows[too_long], columns[too_long]
        lengths[rows, columns] /= 2
    return _Kernels(centres, heights, axes, lengths, precisions**-0.5)


def _scouts(landscape: Landscape, kernels: _Kernels, rng: Generator) -> FloatArray:
    """Return points further along the ridges, where draws never land because the ridge bends."""
    n, d = kernels.centres.shape
    cut = kernels.lengths < kernels.uncut
    # Jumps of all lengths, since the curvature may overstate how far the ridge goes.
    reach = kernels.uncut * (kernels.lengths / kernels.uncut) ** (rng.random((n, 1)) ** 2 / 2)
    jumps = (cut * reach * rng.standard_normal((n, d)))[:, None] @ kernels.axes.mT
    points = kernels.centres + jumps[:, 0] * landscape.scales
    # Newton's steps lead back onto the ridge, and this stiffness stops them sliding along it.
    stiffness = (kernels.axes * (cut * (_SCOUT_GRIP / reach) ** 2)[:, None]) @ kernels.axes.mT
    for rows in landscape.blocks(np.flatnonzero(cut.any(axis=1))) * _SCOUT_STEPS:
        local = landscape.curvature(points[rows])
        precision = (local.axes * local.precisions[:, None]) @ local.axes.mT + stiffness[rows]
        steps = np.linalg.pinv(precision, hermitian=True) @ landscape.slope(points[rows])[..., None]
        points[rows] += steps[..., 0] * landscape.scales
    return points
