"""Profile likelihoods: the best fit that is possible with one parameter held at each value.

A parameter is identified when its profile falls away on both sides (Raue et al., Bioinformatics
25, 1923, 2009). The priors only set the range that is searched.
"""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from numpy.random import Generator
from scipy.optimize import minimize

from labloop.core.hypothesis import Hypothesis, JointPrior, LogLikelihood
from labloop.core.measurement import Dataset, FloatArray
from labloop.core.progress import counted
from labloop.core.workers import Workers
from labloop.inference.landscape import prior_spread

# The rise in chi-squared at the ends of a 95 % interval.
THRESHOLD = 3.84
# A walk ends this far up, unless the posterior reaches further.
_HOPELESS = 20.0
# A parabola stays under this rise over a sixth of its 95 % interval, so half means a flat floor.
_EQUALLY_GOOD = 0.1
_STARTS = 12
_POOL = 96
_MAX_REFINEMENTS = 12
# The search's reach, in prior sds and in posterior sds. At 7 sds a bounded prior is at its bound.
_PRIOR_REACH, _POSTERIOR_REACH = 7.0, 8.0
# Chi-squared is capped here, so that the optimiser can back away from a failed simulation.
_FAILED = 1e30


@dataclass(frozen=True)
class Profile:
    """One parameter's profile.

    Attributes
    ----------
    low, high
        The 95 % interval; None where the data set no bound.
    flat
        Whether most of the interval fits equally well. Its ends may then be only where another
        parameter, which makes up for this one, runs out of its prior's range.
    """

    values: FloatArray
    rise: FloatArray  # in chi-squared, which is twice the fall in log likelihood
    low: float | None
    high: float | None
    flat: bool

    @property
    def identified(self) -> bool:
        return self.low is not None and self.high is not None and not self.flat


@dataclass(frozen=True)
class Profiles:
    best: FloatArray  # (n_dimensions,)
    log_likelihood: float
    by_name: dict[str, Profile]


@dataclass(frozen=True)
class _Fit:
    misfit: float  # -2 ln L
    point: FloatArray
    held: float = np.nan


class _Fitter:
    def __init__(
        self, hypothesis: Hypothesis, priors: JointPrior, data: Dataset, draws: FloatArray
    ) -> None:
        self._hypothesis, self._priors, self._data = hypothesis, priors, data
        median, self.prior_sd = prior_spread(hypothesis)
        self.sd = np.clip(draws.std(axis=0), 1e-9 * self.prior_sd, self.prior_sd)
        reach = np.array([[-1.0], [1.0]])
        ends = np.vstack(
            [
                median + reach * _PRIOR_REACH * self.prior_sd,
                np.median(draws, axis=0) + reach * _POSTERIOR_REACH * self.sd,
            ]
        )
        self.lowest, self.highest = ends.min(axis=0), ends.max(axis=0)
        # A coordinate's meaning may depend on other parameters, as in uniform(0, other).
        self._is_relative = [
            np.ptp(self._coordinates(draws, column, self.value_of(draws[0], column))) != 0
            for column in range(draws.shape[1])
        ]

    def __getstate__(self) -> dict[str, object]:
        """A prepared likelihood cannot be sent to a worker, so each prepares its own."""
        return {name: value for name, value in vars(self).items() if name != "_likelihood"}

    @cached_property
    def _likelihood(self) -> LogLikelihood:
        return self._hypothesis.likelihood(self._data)

    @np.errstate(all="ignore")
    def _coordinates(self, points: FloatArray, column: int, value: float) -> FloatArray:
        """Return the coordinate that gives one parameter this value, at each point."""
        values = self._priors.constrain(points) | {self._priors.names[column]: value}
        return self._priors.unconstrain(values)[:, column]

    def value_of(self, point: FloatArray, column: int) -> float:
        return float(self._priors.constrain(point[None])[self._priors.names[column]][0])

    def held_at(self, fit: _Fit, column: int) -> _Fit:
        return _Fit(fit.misfit, fit.point, self.value_of(fit.point, column))

    @np.errstate(all="ignore")
    def misfits(self, points: FloatArray, column: int | None, held: float) -> FloatArray:
        """Return -2 ln L, after moving the points to where one parameter has the held value."""
        if column is not None:
            points[:, column] = self._coordinates(points, column, held)
        allowed = np.isfinite(self._hypothesis.log_prior(points))
        return np.where(allowed, np.fmin(-2 * self._likelihood(points)[0], _FAILED), _FAILED)

    def fit(self, starts: FloatArray, column: int | None = None, held: float = np.nan) -> _Fit:
        """Descend from the best of the starts. A gradient costs one call on a small population."""
        starts = starts.clip(self.lowest, self.highest)
        misfits = self.misfits(starts, column, held)
        start, at_start = starts[misfits.argmin()], float(misfits.min())
        free = np.array([each for each in range(len(start)) if each != column], dtype=int)
        if not len(free) or at_start == _FAILED:
            return _Fit(at_start, start, held)
        axes = np.diag(self.sd)[free]
        adjusted = column if column is not None and self._is_relative[column] else None
        nudges = 1e-3 * np.vstack([np.zeros(len(start)), axes, -axes])

        def misfit_and_gradient(x: FloatArray) -> tuple[float, FloatArray]:
            misfits = self.misfits(start + x @ axes + nudges, adjusted, held)
            if misfits[0] == _FAILED:
                return 1e3, np.zeros(len(x))
            up, down = np.where(misfits == _FAILED, misfits[0], misfits)[1:].reshape(2, -1)
            return misfits[0] - at_start, (up - down) / 2e-3

        bounds = ((np.array([self.lowest, self.highest]) - start) / self.sd).T[free]
        options = {"ftol": 1e-5, "gtol": 1e-3, "maxfun": 200, "maxcor": 20}
        found = minimize(
            misfit_and_gradient, np.zeros(len(free)), jac=True, bounds=bounds, options=options
        )
        point = (start + found.x @ axes)[None]
        return _Fit(float(self.misfits(point, column, held)[0]), point[0], held)


def profile_likelihoods(
    hypothesis: Hypothesis,
    priors: JointPrior,
    data: Dataset,
    draws: FloatArray,
    rng: Generator,
    workers: Workers | None = None,
) -> Profiles:
    """Profile every free parameter, starting from equally weighted posterior `draws`."""
    fitter = _Fitter(hypothesis, priors, data, draws)
    pool = draws[rng.choice(len(draws), _POOL)]
    modes = [fitter.fit(some) for some in np.array_split(pool, _STARTS)]
    best = min(modes, key=lambda fit: fit.misfit)
    pool = np.vstack([pool, [fit.point for fit in modes]])

    columns, walk_both_ways = range(len(priors.names)), partial(_both_ways, fitter, best, pool)
    found = (workers or Workers(jobs=1)).map_if_slow(walk_both_ways, columns)
    walks = list(counted(found, "parameters", len(columns)))
    best = min((best, *(fit for walk in walks for fit in walk)), key=lambda fit: fit.misfit)
    profiles = [_with_bounds(fitter, best, walk, column) for column, walk in enumerate(walks)]
    return Profiles(best.point, -best.misfit / 2, dict(zip(priors.names, profiles, strict=True)))


def _both_ways(fitter: _Fitter, best: _Fit, pool: FloatArray, column: int) -> list[_Fit]:
    return [*_walk(fitter, best, pool, column, -1)[::-1], *_walk(fitter, best, pool, column, 1)[1:]]


def _walk(fitter: _Fitter, best: _Fit, pool: FloatArray, column: int, sign: int) -> list[_Fit]:
    """Step away from the best fit, by longer steps where the profile is flat."""
    edge = (fitter.highest if sign > 0 else fitter.lowest)[column]
    furthest = (sign * pool[:, column]).max()
    fits = [fitter.held_at(best, column)]
    place, step = best.point.copy(), 0.5 * fitter.sd[column]
    while (room := sign * (edge - place[column])) > 1e-9 * step:
        place[column] += sign * min(step, room)
        last, before = fits[-1].point, fits[max(len(fits) - 2, 0)].point
        starts = np.vstack([last, 2 * last - before, pool])
        fits.append(fitter.fit(starts, column, fitter.value_of(place, column)))
        hopeless = fits[-1].misfit - best.misfit > _HOPELESS
        if hopeless and sign * place[column] > furthest:
            break
        if hopeless or abs(fits[-1].misfit - fits[-2].misfit) < 1:
            step = max(step, min(2 * step, fitter.prior_sd[column] / 2))
    return fits


def _with_bounds(fitter: _Fitter, best: _Fit, walk: list[_Fit], column: int) -> Profile:
    """Find where the profile last crosses the threshold on each side."""
    fits = sorted([*walk, fitter.held_at(best, column)], key=lambda fit: fit.held)

    def height(fit: _Fit) -> float:
        """The root of the rise, which is nearly linear in the parameter, less the threshold's."""
        return float(np.sqrt(max(fit.misfit - best.misfit, 0)) - np.sqrt(THRESHOLD))

    def crossing(inside: _Fit, outside: _Fit) -> float:
        for _ in range(_MAX_REFINEMENTS):
            share = height(inside) / (height(inside) - height(outside))
            held = inside.held + share * (outside.held - inside.held)
            if min(-height(inside), height(outside)) < 0.02:
                break
            # Halving is the surer way across a cliff.
            trial = held if 0.2 < share < 0.8 else (inside.held + outside.held) / 2
            fits.append(fitter.fit(np.vstack([inside.point, outside.point]), column, trial))
            inside, outside = (fits[-1], outside) if height(fits[-1]) < 0 else (inside, fits[-1])
        return held

    first, last = np.flatnonzero([height(fit) < 0 for fit in fits])[[0, -1]]
    bounded_above = last < len(fits) - 1
    low = crossing(fits[first], fits[first - 1]) if first > 0 else None
    high = crossing(fits[last], fits[last + 1]) if bounded_above else None
    values, kept = np.unique([fit.held for fit in fits], return_index=True)
    rise = np.array([fit.misfit - best.misfit for fit in fits])[kept]
    places = np.array([fit.point[column] for fit in fits])[kept]
    flat = np.ptp(places[rise < _EQUALLY_GOOD]) > 0.5 * np.ptp(places[rise < 1.1 * THRESHOLD])
    return Profile(values, np.maximum(rise, 0), low, high, bool(flat))
