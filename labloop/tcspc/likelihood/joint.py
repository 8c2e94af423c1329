"""The likelihood of many histograms, with every instrument term integrated out.

It is a quadratic form in the decays' coordinates, so a population costs one small matrix product
a histogram, whatever the number of bins. What the Poisson likelihood holds beyond second order is
then added at the terms' best values, as a Laplace step does.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular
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

    def departure(self, coordinates: FloatArray) -> FloatArray:
        if not self.gauge.any():  # A blank, about which no hypothesis says anything.
            return np.zeros_like(coordinates)
        # A decay nothing like the data may read as zero or less. It is then merely very unlikely.
        least = _LEAST_SCALE * (coordinates @ self.model.basis.sum(axis=0)) / self.photons
        departure = coordinates / np.maximum(coordinates @ self.gauge, least)[:, None]
        departure -= self.model.histogram.anchor.coordinates[:-1]
        return departure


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
    inverse = solve_triangular(factor, np.eye(len(factor)), lower=True, check_finite=False)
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


@dataclass(frozen=True, eq=False)
class _Compressed:
    """A histogram's part in the deviance. Each pair is an offset and a matrix for departures."""

    residual: tuple[FloatArray, FloatArray]
    coupling: FloatArray  # departures -> the change in the shared terms
    excess: tuple[FloatArray, FloatArray]  # fitted over anchor counts, less 1, in pooled bins
    excess_by_shared: FloatArray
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

        precision, pull, couplings = np.eye(n_shared), np.zeros(n_shared), []
        for part in parts:
            shared = self.known_columns(part)
            precision += shared.T @ shared
            pull += part.residual @ shared
            for key, noise_gain in part.noise_gains.items():
                pull[self._columns[key]] -= noise_gain
            couplings.append(shared.T @ part.basis)
        factor = np.linalg.cholesky(precision)
        # Shared terms are root' u, with u ~ N(pull - couplings · departures, 1) given the data.
        self.root = solve_triangular(factor, np.eye(n_shared), lower=True, check_finite=False)
        self.pull = self.root @ pull
        couplings = [self.root @ coupling for coupling in couplings]
        reach = [
            coupling * part.model.histogram.response.reach * part.photons
            for coupling, part in zip(couplings, parts, strict=True)
        ]
        directions, sizes, _ = np.linalg.svd(
            np.hstack([np.empty((n_shared, 0)), *reach]), full_matrices=False
        )
        self.directions = directions[:, sizes > _NEGLIGIBLE_SDS]
        self._pull = self.pull @ self.directions
        self._compressed = [self._compress(*pair) for pair in zip(parts, couplings, strict=True)]
        inside = [each.residual[0] for each in self._compressed]
        self._constant = _squares(*(part.residual for part in parts)) - _squares(*inside)
        self._constant -= _squares(self.pull) - _squares(self._pull)
        self.log_normaliser = sum(p.log_normaliser for p in parts) - np.log(np.diag(factor)).sum()
        self.n_bins = sum(len(part.residual) for part in parts)

    def _compress(self, part: Whitened, coupling: FloatArray) -> _Compressed:
        histogram = part.model.histogram
        span, triangle = np.linalg.qr(part.basis)
        starts = np.arange(0, len(part.residual), _POOLED_BINS)
        variance = np.add.reduceat(histogram.variance, starts)
        surplus = np.add.reduceat(histogram.counts - histogram.anchor.expected, starts)
        to_excess = np.add.reduceat(part.to_counts, starts) / variance[:, None]
        by_shared = to_excess @ self.known_columns(part) @ self.root.T
        at_anchor = surplus / variance - to_excess @ part.residual + by_shared @ self.pull
        return _Compressed(
            (-part.residual @ span, triangle.T),
            coupling.T @ self.directions,
            (at_anchor, (to_excess @ part.basis).T),
            (by_shared @ self.directions).T,
            variance,
            variance + surplus,
        )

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
        change = np.zeros((n, len(self._pull)))
        for departure, each in zip(departures, self._compressed, strict=True):
            change -= departure @ each.coupling
        return change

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
        change = self.shared_change(departures, n)
        explained = change + self._pull
        total = self._constant - np.einsum("nk,nk->n", explained, explained)
        for departure, each in zip(departures, self._compressed, strict=True):
            residual = departure @ each.residual[1]
            residual += each.residual[0]
            total += np.einsum("nk,nk->n", residual, residual)
            excess = departure @ each.excess[1]
            excess += change @ each.excess_by_shared
            excess += each.excess[0]
            np.maximum(excess, -0.9, out=excess)
            total += 2 * ((excess - np.log1p(excess)) @ each.counts) - excess**2 @ each.variance
        return total

    def log_likelihood(self, departures: Sequence[FloatArray], n: int) -> FloatArray:
        log_likelihood = self.log_normaliser - 0.5 * self.deviance(departures, n)
        return np.where(np.isfinite(log_likelihood), log_likelihood, -np.inf)
