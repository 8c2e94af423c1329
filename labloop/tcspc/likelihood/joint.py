"""The likelihood of many histograms, with every instrument term integrated out.

It is a quadratic form in the decays' coordinates, so a population costs one small matrix product
a histogram, whatever the number of bins. What the Poisson likelihood holds beyond second order is
then added at the terms' best values, as a Laplace step does.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dtrtri
from scipy.special import chdtrc, ndtri

from labloop.core.measurement import FloatArray
from labloop.tcspc.likelihood.nuisance import LinearModel

# Shared directions that even a wholly different decay moves by under one sd are constants.
_NEGLIGIBLE_SDS = 1.0
# A misfit large enough to need more than second order is smooth, so merged bins may be pooled.
_POOLED_BINS = 6
_LEAST_SCALE = 0.02
# The sd with which a scale is held to the one that leaves the allowances out.
_SCALE_SD = 0.2


@dataclass(frozen=True, eq=False)
class Whitened:
    """A histogram's model in units of its own noise.

    A decay's coordinates x enter as the `departure` x / (x · gauge) - anchor. The gauge reads off
    the scale that the data would give x, and is blind to background and scatter, so a decay cannot
    escape comparison by putting its photons there.
    """

    model: LinearModel
    gauge: FloatArray
    basis: FloatArray
    residual: FloatArray
    shared: dict[Hashable, FloatArray]
    noise_gains: dict[Hashable, FloatArray]
    log_normaliser: float
    to_counts: FloatArray  # a whitened residual -> the counts that the own terms leave unexplained

    @property
    def photons(self) -> float:
        return float(np.abs(self.model.signal).sum())

    @cached_property
    def is_blank(self) -> bool:
        """No hypothesis says anything about a blank."""
        return not self.gauge.any()

    @cached_property
    def _readers(self) -> FloatArray:
        # A decay nothing like the data may read as zero or less. It is then merely very unlikely.
        return np.stack([self.gauge, _LEAST_SCALE * self.model.basis.sum(axis=0) / self.photons])

    def departure(self, coordinates: FloatArray) -> FloatArray:
        if self.is_blank:
            return np.zeros_like(coordinates)
        scale = np.maximum(*(self._readers @ coordinates.T))
        departure = coordinates * (1 / scale[:, None])
        departure -= self.model.histogram.anchor.coordinates[:-1]
        return departure


def _inverted(lower: FloatArray) -> FloatArray:
    return dtrtri(lower, lower=True)[0] if lower.size else lower


def whiten(model: LinearModel, discrepancy: Mapping[Hashable, FloatArray]) -> Whitened:
    """Whiten a model, given its columns for each part of the discrepancy."""
    shared = model.shared | {key: block for key, block in discrepancy.items() if block.any()}
    covariance = model.covariance()
    marginal = sum((block @ block.T for block in shared.values()), covariance)
    net, dye = model.histogram.counts - model.offset, model.signal - model.stray
    # Where stray light could be all there is, the first part would read only the anchor's noise.
    weighted = np.linalg.solve(marginal, dye) + model.share_of_signal / _SCALE_SD**2
    reading = max(float(weighted @ (net - model.stray)), 0.1 / _SCALE_SD**2)
    factor = np.linalg.cholesky(covariance + np.outer(dye, dye))
    inverse = _inverted(factor)
    precision = inverse.T @ inverse
    return Whitened(
        model,
        weighted @ model.basis / reading,
        inverse @ model.basis,
        inverse @ (net - model.signal),
        {key: inverse @ block for key, block in shared.items()},
        {
            key: model.noise_gain(block, precision)
            for key, block in discrepancy.items()
            if key in shared
        },
        -float(np.log(np.diag(factor) * np.sqrt(2 * np.pi)).sum()),
        model.histogram.variance[:, None] * inverse.T,
    )


class _Compressed(NamedTuple):
    """A histogram's part in the deviance: its residual, then its excess in pooled bins.

    The excess is the fitted over the anchor's counts, less 1.
    """

    at_anchor: FloatArray
    by_departure: FloatArray
    excess_by_change: FloatArray
    change_by_residual: FloatArray
    variance: FloatArray
    counts: FloatArray


def _squares(*vectors: FloatArray) -> float:
    return sum(float(vector @ vector) for vector in vectors)


class Joint:
    """The marginal likelihood of whitened histograms that share some terms."""

    def __init__(self, parts: Sequence[Whitened]) -> None:
        self.parts = parts
        self._columns: dict[Hashable, np.ndarray] = {}
        n_shared = 0
        for part in parts:
            for key, block in part.shared.items():
                if key not in self._columns:
                    self._columns[key] = np.arange(n_shared, n_shared + block.shape[1])
                    n_shared += block.shape[1]
        self._n_shared = n_shared

        precision, pull = np.eye(n_shared), np.zeros(n_shared)
        for part in parts:
            at, shared = self._own_columns(part)
            precision[np.ix_(at, at)] += shared.T @ shared
            pull[at] += part.residual @ shared
            for key, noise_gain in part.noise_gains.items():
                pull[self._columns[key]] -= noise_gain
        factor = np.linalg.cholesky(precision)
        # Shared terms are root' u, with u ~ N(pull - couplings · departures, 1) given the data.
        self.root = _inverted(factor)
        self.pull = self.root @ pull
        self.log_normaliser = sum(p.log_normaliser for p in parts) - np.log(np.diag(factor)).sum()
        self.n_bins = sum(len(part.residual) for part in parts)

    def _own_columns(self, part: Whitened) -> tuple[np.ndarray, FloatArray]:
        """Return the places of a histogram's shared terms, and its columns for them."""
        places = np.concatenate([np.empty(0, int), *map(self._columns.__getitem__, part.shared)])
        return places, np.hstack([np.empty((len(part.residual), 0)), *part.shared.values()])

    @cached_property
    def _couplings(self) -> FloatArray:
        """Stacked departures -> the change in u."""
        couplings = [np.empty((self._n_shared, 0))]
        for part in (each for each in self.parts if not each.is_blank):
            at, shared = self._own_columns(part)
            couplings.append(-self.root[:, at] @ (shared.T @ part.basis))
        return np.hstack(couplings)

    @cached_property
    def directions(self) -> FloatArray:
        """As columns, the directions in u that a decay can move."""
        lit = [part for part in self.parts if not part.is_blank]
        reach = [part.model.histogram.response.reach * part.photons for part in lit]
        moves = self._couplings * np.concatenate([np.empty(0), *reach])
        directions, sizes, _ = np.linalg.svd(moves, full_matrices=False)
        return directions[:, sizes > _NEGLIGIBLE_SDS]

    @cached_property
    def _coupling(self) -> FloatArray:
        return self.directions.T @ self._couplings

    @cached_property
    def _compressed(self) -> list[_Compressed]:
        # Each shared term's change along the directions, and then its value at the anchors.
        terms = self.root.T @ np.column_stack([self.directions, self.pull])
        return [self._compress(part, terms) for part in self.parts]

    def _compress(self, part: Whitened, terms: FloatArray) -> _Compressed:
        histogram = part.model.histogram
        span, triangle = np.linalg.qr(part.basis)
        starts = np.arange(0, len(part.residual), _POOLED_BINS)
        variance = np.add.reduceat(histogram.variance, starts)
        surplus = np.add.reduceat(histogram.counts - histogram.anchor.expected, starts)
        to_excess = np.add.reduceat(part.to_counts, starts) / variance[:, None]
        at, shared = self._own_columns(part)
        moved = shared @ terms[at]
        by_shared = to_excess @ moved
        excess = surplus / variance - to_excess @ part.residual + by_shared[:, -1]
        return _Compressed(
            np.concatenate([-part.residual @ span, excess]),
            np.vstack([triangle, to_excess @ part.basis]),
            by_shared[:, :-1],
            -moved[:, :-1].T @ span * (not part.is_blank),
            variance,
            variance + surplus,
        )

    @cached_property
    def _excess_by_change(self) -> FloatArray:
        blocks = (each.excess_by_change for each in self._compressed)
        return np.vstack([np.empty((0, self.directions.shape[1])), *blocks])

    @cached_property
    def _twice_pull(self) -> FloatArray:
        return 2 * self.pull @ self.directions

    @cached_property
    def _constant(self) -> float:
        inside = _squares(*(each.at_anchor[: -len(each.counts)] for each in self._compressed))
        return _squares(*(part.residual for part in self.parts)) - inside - _squares(self.pull)

    def known_columns(self, part: Whitened) -> FloatArray:
        """Return a histogram's columns for the shared terms that these data bear on."""
        return self._placed(part.shared, len(part.residual))

    def _placed(self, shared: Mapping[Hashable, FloatArray], n_bins: int) -> FloatArray:
        columns = np.zeros((n_bins, self._n_shared))
        for key, block in shared.items():
            if key in self._columns:
                columns[:, self._columns[key]] = block
        return columns

    def predicted(self, shared: Mapping[Hashable, FloatArray]) -> tuple[FloatArray, FloatArray]:
        """Return the mean of some shared terms' sum given these data, and columns for its error."""
        known = self._placed(shared, len(next(iter(shared.values())))) @ self.root.T
        unknown = (block for key, block in shared.items() if key not in self._columns)
        return known @ self.pull, np.column_stack([known, *unknown])

    def knows(self, key: Hashable) -> bool:
        return key in self._columns

    def shared_change(self, departures: Sequence[FloatArray], n: int) -> FloatArray:
        """Return how far each particle moves the shared terms' mean, along `directions`."""
        pairs = zip(self.parts, departures, strict=True)
        lit = (departure.T for part, departure in pairs if not part.is_blank)
        return (self._coupling @ np.concatenate([np.empty((0, n)), *lit])).T

    @cached_property
    def _marginal_root(self) -> FloatArray:
        """The change along `directions` -> what the shared terms take up of the residuals."""
        blocks = [each.change_by_residual for each in self._compressed]
        axes, sizes, spans = np.linalg.svd(np.hstack(blocks), full_matrices=False)
        return spans.T * (sizes / (1 + np.sqrt(1 - np.minimum(sizes, 1) ** 2))) @ axes.T

    def summaries(self, departures: Sequence[FloatArray], n: int) -> FloatArray:
        """Return columns whose squared distances are the deviance's part of second order."""
        pairs = zip(self._compressed, departures, strict=True)
        own = [each.by_departure[: -len(each.counts)] @ departure.T for each, departure in pairs]
        if not own:
            return np.zeros((1, n))
        return np.vstack(own) - self._marginal_root @ self.shared_change(departures, n).T

    def shared_terms(self, departures: Sequence[FloatArray], n: int) -> FloatArray:
        """Return each particle's best values of the shared terms, in their prior sds."""
        return (self.pull + self.shared_change(departures, n) @ self.directions.T) @ self.root

    def sds_from_prior(self, terms: FloatArray, places: np.ndarray) -> float:
        """Return the size of some shared terms as a normal deviate, counting those measured."""
        measured = max((1 - np.square(self.root[:, places]).sum(axis=0)).sum(), 1.0)
        chi_squared = np.square(terms[places]).sum()
        chance = max(chdtrc(measured, chi_squared), 1e-300)
        return float(max(-ndtri(chance / 2), np.abs(terms[places]).max(initial=0)))

    def resistance(self, change: Sequence[FloatArray]) -> tuple[float, FloatArray]:
        """Return a change of the decays' chi-squared in shot noise, and its move of the terms."""
        terms = (self.shared_change(change, 1) @ self.directions.T @ self.root)[0]
        shot_noise = 0.0
        for part, (departure,) in zip(self.parts, change, strict=True):
            left = part.to_counts @ (part.basis @ departure + self.known_columns(part) @ terms)
            shot_noise += float(left**2 @ (1 / part.model.histogram.variance))
        return shot_noise, terms

    def columns_of(self, name: str) -> np.ndarray:
        """Return the places of the shared terms whose keys begin with this name."""
        places = [
            at for key, at in self._columns.items() if isinstance(key, tuple) and key[0] == name
        ]
        return np.concatenate([np.empty(0, int), *places])

    def deviance(self, departures: Sequence[FloatArray], n: int) -> FloatArray:
        """Return each particle's deviance, which has `n_bins` degrees of freedom at the truth."""
        from labloop.tcspc.laws.kernels import add_misfit

        change = self.shared_change(departures, n).T
        excess = self._excess_by_change @ change
        total = self._constant - self._twice_pull @ change - np.einsum("kn,kn->n", change, change)
        start = 0
        for departure, each in zip(departures, self._compressed, strict=True):
            own = excess[start : (start := start + len(each.counts))]
            moved = each.by_departure @ departure.T
            add_misfit(total, own, moved, each.at_anchor, each.counts, each.variance)
            total -= 2 * (each.counts @ np.log1p(own, out=own))
        return total

    def log_likelihood(self, departures: Sequence[FloatArray], n: int) -> FloatArray:
        log_likelihood = self.log_normaliser - 0.5 * self.deviance(departures, n)
        return np.where(np.isfinite(log_likelihood), log_likelihood, -np.inf)
