"""A hypothesis over several records, with some parameters linked and the others each record's own.

A point holds the linked parameters once, and each decay's own after them. A record sees only its
columns, as a particle of the plain hypothesis, so the work grows in proportion to the records.
"""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from math import lgamma, log

import numpy as np

from labloop.core.measurement import FloatArray
from labloop.models.priors import Priors
from labloop.tcspc.fit.prepare.records import Record
from labloop.tcspc.laws.anisotropy import G_FACTOR, POLARISER
from labloop.tcspc.likelihood.hypothesis import PhotonHypothesis, Population
from labloop.tcspc.likelihood.noise import MAIN

_PRIOR_DRAWS = 256
# Least squares has no bounds, so a steep penalty begins this near to each bound.
_WALL_MARGIN, _WALL_STIFFNESS = 0.01, 1e3
_MERGED = 0.2
# The polarised decays share one brightness. Its prior, in the logarithm, is as good as flat.
_BRIGHTNESS_SD = 30.0


class Linked:
    """`own` names the parameters that have a value for each decay; controls use the first one's."""

    def __init__(
        self, hypothesis: PhotonHypothesis, records: Sequence[Record], own: Collection[str] = ()
    ) -> None:
        self.hypothesis, self.records, self.own = hypothesis, records, own
        self.data = tuple(record.measurement for record in records)
        self.decays = [k for k, record in enumerate(records) if record.source.role == MAIN]
        self.is_own = np.array([name in own for name in hypothesis.priors.names], dtype=bool)
        d, n_own = len(self.is_own), int(self.is_own.sum())
        self.columns = np.tile(np.arange(d), (len(records), 1))
        for count, k in enumerate(self.decays[1:]):
            self.columns[k, self.is_own] = d + count * n_own + np.arange(n_own)
        self.n_columns = d + (len(self.decays) - 1) * n_own
        self.is_polarised = POLARISER in hypothesis.conditions and G_FACTOR in (
            hypothesis.priors.formulas
        )
        names = hypothesis.priors.names
        pairs = [pair for each in hypothesis.ordered for pair in pairwise(map(names.index, each))]
        self._lower, self._higher = np.array(pairs, dtype=int).reshape(-1, 2).T

    @cached_property
    def prior_draws(self) -> FloatArray:
        """Particles of the plain hypothesis, which are the same at every call."""
        return self.hypothesis.sample_prior(_PRIOR_DRAWS, np.random.default_rng(0))

    @cached_property
    def normal_prior(self) -> tuple[FloatArray, FloatArray]:
        """Each column's centre and spread: a normal prior for what the data do not determine."""
        draws = self.hypothesis.priors.sample(4 * _PRIOR_DRAWS, np.random.default_rng(0))
        low, median, high = np.quantile(draws, [0.07, 0.5, 0.93], axis=0)
        centre, spread = np.empty((2, self.n_columns))
        centre[self.columns], spread[self.columns] = median, (high - low) / 3
        return centre, spread

    def log_prior(self, points: FloatArray) -> FloatArray:
        hypothesis, n = self.hypothesis, len(points)
        particles = points[:, self.columns[self.decays]].reshape(n * len(self.decays), -1)
        total = hypothesis.log_prior(particles).reshape(n, -1).sum(axis=1)
        # Each decay's density has counted the linked parameters again.
        formulas = {k: f for k, f in hypothesis.priors.formulas.items() if k not in self.own}
        priors = Priors(formulas, tuple(k for k in hypothesis.priors.order if k in formulas))
        again = priors.log_density(points[:, np.flatnonzero(~self.is_own)])
        again += sum(lgamma(len(s) + 1) for s in hypothesis.ordered if formulas.keys() >= set(s))
        if formulas.keys() >= {"mean_nm", "sd_nm"}:
            again -= log(hypothesis.possible_share)
        return np.where(np.isfinite(total), total - (len(self.decays) - 1) * again, -np.inf)

    def parameters(self, k: int, particles: FloatArray) -> dict[str, FloatArray]:
        """Return the parameters and derived quantities of record k, under their plain names."""
        return self.hypothesis_at(k).parameters(particles)

    def hypothesis_at(self, k: int) -> PhotonHypothesis:
        setting, hypothesis = self.data[k].setting, self.hypothesis
        if not hypothesis.conditions:
            return hypothesis
        return replace(hypothesis, conditions={n: [setting[n]] for n in hypothesis.conditions})

    @cached_property
    def own_names(self) -> set[str]:
        """The parameters and derived quantities that differ between the decays."""
        if len(self.decays) == 1:
            return set()
        first, other = self.prior_draws[:2], self.prior_draws[2:4]
        with np.errstate(all="ignore"):
            plain = self.parameters(self.decays[0], first)
            varied = [self.parameters(k, np.where(self.is_own, other, first)) for k in self.decays]
        return {
            name
            for each in varied
            for name, values in plain.items()
            if not np.allclose(values, each[name], rtol=1e-9, atol=0, equal_nan=True)
        }

    def spread_out(self, n: int) -> FloatArray:
        """Return points from the prior, in which all decays have the same values."""
        points = np.empty((n, self.n_columns))
        points[:, self.columns] = self.prior_draws[:n, None]
        return points

    def has_merged(self, point: FloatArray) -> bool:
        """Whether two of the first decay's ordered parameters have come to nearly one value."""
        return bool((point[self._higher] - point[self._lower] < _MERGED).any())

    def walls(self, population: Population, k: int, particles: FloatArray) -> FloatArray:
        """Return residuals that keep parameters in order, and a distance law within its limit."""
        excess = particles[:, self._lower] - particles[:, self._higher]
        if (widest := self.hypothesis.widest_spread) is not None:
            p = population.at(self.data[k].setting)
            excess = np.hstack([excess, np.log(p["sd_nm"] / p["mean_nm"] / widest)])
        return _WALL_STIFFNESS * np.maximum(excess + _WALL_MARGIN, 0)

    def brightness(self, population: Population, k: int, photons: FloatArray) -> FloatArray:
        """Return the log brightness that a polarised record's photons imply, less the usual one."""
        p = population.at(self.data[k].setting)
        lifetimes_ns, amplitudes = self.hypothesis.kinetics.law.components(p)
        emitted = (lifetimes_ns * amplitudes).sum(axis=1) * relative_exposure(self.records, k)
        if self.records[k].source.variables[POLARISER]:
            emitted = emitted / p[G_FACTOR][:, 0]
        return np.log(photons / emitted / self.records[0].counts.sum())

    def brightness_term(self, n_rows: int, error: float) -> dict[Hashable, FloatArray]:
        """Return the shared column that ties the records' last residuals, of this error."""
        return {"brightness": np.eye(n_rows)[:, -1:] * _BRIGHTNESS_SD / error}


def relative_exposure(records: Sequence[Record], k: int) -> float:
    """Return a record's live time over the first one's, or 1 where a file does not state it."""
    own, first = records[k].saved.live_s, records[0].saved.live_s
    return own / first if own and first else 1.0
