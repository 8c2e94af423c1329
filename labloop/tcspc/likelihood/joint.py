"""The likelihood of many histograms, with every instrument term integrated out.

It is a quadratic form in the decays' coordinates, so a population costs one small matrix product
a histogram, whatever the number of bins. What the Poisson likelihood holds beyond second order is
then added at the terms' best values, as a Laplace step does.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, ndtri

from labloop.core.measurement import FloatArray
from labloop.tcspc.laws.rates import by_particle, kernels
from labloop.tcspc.likelihood.nuisance import LinearModel
from labloop.tcspc.likelihood.shared_terms import Columns, SharedTerms, inverse_root

# Shared directions that even a wholly different decay moves by less than this are constants.
# At 1 sd, a lifetime from three bright histograms came out 7 % too precise.
_NEGLIGIBLE_SDS = 0.3
# The finest coordinates, in which it would differ by less than this, are left out.
_UNSEEN_SDS = 0.02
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
    def reach(self) -> FloatArray:
        """The largest departure in each coordinate, up to the last one that these counts show."""
        reach = self.model.histogram.response.reach * self.photons
        shown = np.flatnonzero(reach * np.linalg.norm(self.basis, axis=0) > _UNSEEN_SDS)
        return reach[: shown.max(initial=-1) + 1]

    @property
    def seen_basis(self) -> FloatArray:
        return self.basis[:, : len(self.reach)]

    @cached_property
    def _readers(self) -> FloatArray:
        # A decay nothing like the data may read as zero or less. It is then merely very unlikely.
        return np.stack([self.gauge, _LEAST_SCALE * self.model.basis.sum(axis=0) / self.photons])

    def departure(self, coordinates: FloatArray) -> FloatArray:
        found = np.zeros(coordinates.shape[::-1])
        self.depart(coordinates, found)
        return found.T

    def depart(self, coordinates: FloatArray, found: FloatArray) -> None:
        """Fill `found` with a row for each of the departure's first coordinates."""
        if not self.is_blank:
            anchor = self.model.histogram.anchor.coordinates
            kernels().depart(by_particle(coordinates), self._readers, anchor, found)


def whiten(model: LinearModel, discrepancy: Mapping[Hashable, FloatArray]) -> Whitened:
    """Whiten a model, given its columns for each part of the discrepancy."""
    shared = model.shared | {key: block for key, block in discrepancy.items() if block.any()}
    covariance = model.covariance()
    columns = np.hstack([covariance[:, :0], *shared.values()])
    marginal = covariance + columns @ columns.T
    net, dye = model.histogram.counts - model.offset, model.signal - model.stray
    # Where stray light could be all there is, the first part would read only the anchor's noise.
    weighted = np.linalg.solve(marginal, dye) + model.share_of_signal / _SCALE_SD**2
    reading = max(float(weighted @ (net - model.stray)), 0.1 / _SCALE_SD**2)
    inverse = inverse_root(covariance + np.outer(dye, dye))
    noise_gain = model.noise_gain(inverse.T @ inverse)
    return Whitened(
        model,
        weighted @ model.basis / reading,
        inverse @ model.basis,
        inverse @ (net - model.signal),
        {key: inverse @ block for key, block in shared.items()},
        {key: noise_gain @ block for key, block in discrepancy.items() if key in shared},
        float(np.log(np.diag(inverse) / np.sqrt(2 * np.pi)).sum()),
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


def _compress(part: Whitened, shared: FloatArray) -> _Compressed:
    """`shared` has the shared terms' effect along each direction, and last at the anchors."""
    histogram = part.model.histogram
    span, triangle = np.linalg.qr(part.seen_basis)
    starts = np.arange(0, len(part.residual), _POOLED_BINS)
    variance = np.add.reduceat(histogram.variance, starts)
    surplus = np.add.reduceat(histogram.counts - histogram.anchor.expected, starts)
    to_excess = np.add.reduceat(part.to_counts, starts) / variance[:, None]
    excess = surplus / variance + to_excess @ (shared[:, -1] - part.residual)
    return _Compressed(
        np.concatenate([-part.residual @ span, excess]),
        np.vstack([triangle, to_excess @ part.seen_basis]),
        to_excess @ shared[:, :-1],
        -shared[:, :-1].T @ span,
        variance,
        variance + surplus,
    )


def _squares(*vectors: FloatArray) -> float:
    return sum(float(vector @ vector) for vector in vectors)


class Joint:
    """The marginal likelihood of whitened histograms that share some terms.

    Those are root' u, with u ~ N(pull + couplings · departures, 1) given the data.
    """

    def __init__(self, parts: Sequence[Whitened]) -> None:
        self.parts, n_bins = parts, [len(part.residual) for part in parts]
        self._terms = terms = SharedTerms([part.shared for part in parts], n_bins)
        pull = np.zeros(terms.n)
        for part in parts:
            for key, block in part.shared.items():
                pull[terms.places[key]] += part.residual @ block - part.noise_gains.get(key, 0)
        self._root, self._pull = terms.root, terms.root @ pull
        self.log_normaliser = (
            sum(p.log_normaliser for p in parts) + np.log(np.diag(terms.root)).sum()
        )
        self.n_bins = sum(n_bins)

    @cached_property
    def _couplings(self) -> FloatArray:
        """Stacked departures, as rows -> the change in u."""
        couplings = [np.empty((0, self._terms.n))]
        for part in self.parts:
            seen = {key: part.seen_basis.T @ block for key, block in part.shared.items()}
            couplings.append(-self._terms.by_u(seen, len(part.reach)))
        return np.vstack(couplings)

    @cached_property
    def directions(self) -> FloatArray:
        """As columns, the directions in u that a decay can move."""
        reach = np.concatenate([np.empty(0), *(part.reach for part in self.parts)])
        moves = reach[:, None] * self._couplings
        squares, axes = np.linalg.eigh(moves @ moves.T)
        # Squaring loses digits, so the directions are made orthogonal again.
        return np.linalg.qr(moves.T @ axes[:, squares > _NEGLIGIBLE_SDS**2][:, ::-1]).Q

    @cached_property
    def _coupling(self) -> FloatArray:
        return (self._couplings @ self.directions).T

    @cached_property
    def _compressed(self) -> list[_Compressed]:
        # Each shared term's change along the directions, and then its value at the anchors.
        terms = self._root.T @ np.column_stack([self.directions, self._pull])
        return [_compress(part, self._shared_effect(part, terms)) for part in self.parts]

    def _shared_effect(self, part: Whitened, terms: FloatArray) -> FloatArray:
        places = np.r_[:0, *(self._terms.places[key] for key in part.shared)]
        return np.hstack([part.basis[:, :0], *part.shared.values()]) @ terms[places]

    @cached_property
    def _excess_by_change(self) -> FloatArray:
        blocks = (each.excess_by_change for each in self._compressed)
        return np.vstack([np.empty((0, self.directions.shape[1])), *blocks])

    @cached_property
    def _twice_pull(self) -> FloatArray:
        return 2 * self._pull @ self.directions

    @cached_property
    def _constant(self) -> float:
        inside = _squares(*(each.at_anchor[: -len(each.counts)] for each in self._compressed))
        return _squares(*(part.residual for part in self.parts)) - inside - _squares(self._pull)

    def known_columns(self, part: Whitened) -> FloatArray:
        """Return a histogram's columns for u, which is what the data leave unknown of the terms."""
        return self._terms.by_u(part.shared, len(part.residual))

    def predicted(self, shared: Columns) -> tuple[FloatArray, FloatArray]:
        """Return the mean of some shared terms' sum given these data, and columns for its error."""
        known = self._terms.by_u(shared, len(next(iter(shared.values()))))
        unknown = (block for key, block in shared.items() if not self.knows(key))
        return known @ self._pull, np.column_stack([known, *unknown])

    def knows(self, key: Hashable) -> bool:
        return key in self._terms.places

    @cached_property
    def _rows(self) -> list[slice]:
        """Each histogram's place among the stacked departures."""
        ends = [0, *accumulate(len(part.reach) for part in self.parts)]
        return [slice(*each) for each in pairwise(ends)]

    def stacked(self, decays: Sequence[FloatArray], n: int) -> FloatArray:
        """Return the departures that the counts show, with a column for each of n particles."""
        stacked = np.empty((len(self._couplings), n))
        for part, decay, rows in zip(self.parts, decays, self._rows, strict=True):
            part.depart(decay, stacked[rows])
        return stacked

    def shared_change(self, stacked: FloatArray) -> FloatArray:
        """Return how far each particle moves the shared terms' mean, along `directions`."""
        return (self._coupling @ stacked).T

    @cached_property
    def _marginal_root(self) -> FloatArray:
        """The change along `directions` -> what the shared terms take up of the residuals."""
        blocks = [each.change_by_residual for each in self._compressed]
        axes, sizes, spans = np.linalg.svd(np.hstack(blocks), full_matrices=False)
        return spans.T * (sizes / (1 + np.sqrt(1 - np.minimum(sizes, 1) ** 2))) @ axes.T

    def summaries(self, stacked: FloatArray) -> FloatArray:
        """Return columns whose squared distances are the deviance's part of second order."""
        pairs = zip(self._compressed, self._rows, strict=True)
        own = [each.by_departure[: -len(each.counts)] @ stacked[rows] for each, rows in pairs]
        if not any(map(len, own)):
            return np.zeros((1, stacked.shape[1]))
        return np.vstack(own) - self._marginal_root @ self.shared_change(stacked).T

    def shared_terms(self, stacked: FloatArray) -> FloatArray:
        """Return each particle's best values of the shared terms, in their prior sds."""
        by_change = self.directions.T @ self._root
        return self._pull @ self._root + self.shared_change(stacked) @ by_change

    def sds_from_prior(self, terms: FloatArray, places: np.ndarray) -> float:
        """Return the size of some shared terms as a normal deviate, counting those measured."""
        measured = max((1 - np.square(self._root[:, places]).sum(axis=0)).sum(), 1.0)
        chi_squared = np.square(terms[places]).sum()
        chance = max(chdtrc(measured, chi_squared), 1e-300)
        return float(max(-ndtri(chance / 2), np.abs(terms[places]).max(initial=0)))

    def resistance(self, change: Sequence[FloatArray]) -> tuple[float, FloatArray]:
        """Return a change of the decays' chi-squared in shot noise, and its move of the terms."""
        seen = [each[0, : len(part.reach)] for part, each in zip(self.parts, change, strict=True)]
        terms = self.shared_change(np.concatenate(seen)) @ self.directions.T @ self._root
        shot_noise = 0.0
        for part, (departure,) in zip(self.parts, change, strict=True):
            left = part.to_counts @ (part.basis @ departure + self._shared_effect(part, terms))
            shot_noise += float(left**2 @ (1 / part.model.histogram.variance))
        return shot_noise, terms

    def columns_of(self, name: str) -> np.ndarray:
        """Return the places of the shared terms whose keys begin with this name."""
        places = self._terms.places.items()
        found = (np.r_[at] for key, at in places if isinstance(key, tuple) and key[0] == name)
        return np.concatenate([np.empty(0, int), *found])

    @cached_property
    def _twice_counts(self) -> FloatArray:
        return 2 * np.concatenate([np.empty(0), *(each.counts for each in self._compressed)])

    def deviance(self, stacked: FloatArray) -> FloatArray:
        """Return each particle's deviance, which has `n_bins` degrees of freedom at the truth."""
        add_misfit, change = kernels().add_misfit, self.shared_change(stacked).T
        excess = self._excess_by_change @ change
        total = self._constant - self._twice_pull @ change - np.einsum("kn,kn->n", change, change)
        start = 0
        for rows, each in zip(self._rows, self._compressed, strict=True):
            own = excess[start : (start := start + len(each.counts))]
            moved = each.by_departure @ stacked[rows]
            add_misfit(total, own, moved, each.at_anchor, each.counts, each.variance)
        return total - self._twice_counts @ np.log1p(excess, out=excess)

    def log_likelihood(self, stacked: FloatArray) -> FloatArray:
        if not self.parts:
            return np.zeros(stacked.shape[1])
        log_likelihood = self.log_normaliser - 0.5 * self.deviance(stacked)
        return np.where(np.isfinite(log_likelihood), log_likelihood, -np.inf)
