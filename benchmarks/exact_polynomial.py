"""The polynomial study's loop with closed-form evidence and utility, as a yardstick.

It shares no code with labloop's inference or design. Under each hypothesis the coefficients and
the variance are normal-inverse-gamma, so every predictive is a Student-t.
"""

import math
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy import stats
from scipy.special import gammaln, softmax

from labloop.instruments.basic import Unobserved

POWERS = {"m1": (1,), "m2": (0, 1), "m3": (0, 1, 2), "m4": (1, 2)}
SETTINGS = np.array([0.0, 5.0, 10.0, 15.0])
_SHAPE, _SCALE = 3.0, 1.0
_QUANTILES = (np.arange(2000) + 0.5) / 2000
_DRAWS = 2000


@dataclass(frozen=True)
class Totals:
    """Counts, sums and the sum of squares by setting. Leading axes hold alternative datasets."""

    counts: np.ndarray
    sums: np.ndarray
    squares: np.ndarray | float

    @classmethod
    def of(cls, xs, ys):
        at = np.equal.outer(xs, SETTINGS).reshape(-1, len(SETTINGS))
        return cls(at.sum(axis=0), np.asarray(ys) @ at, float(np.sum(np.square(ys))))


class Conjugate:
    """One hypothesis's posterior."""

    def __init__(self, name, totals):
        self.basis = SETTINGS[:, None] ** np.array(POWERS[name])
        precision = np.eye(len(POWERS[name])) + self.basis.T * totals.counts @ self.basis
        self.covariance = np.linalg.inv(precision)
        moment = totals.sums @ self.basis
        self.mean = moment @ self.covariance
        n = totals.counts.sum()
        self.shape = _SHAPE + n / 2
        self.scale = _SCALE + (totals.squares - (self.mean * moment).sum(axis=-1)) / 2
        self.log_evidence = (
            gammaln(self.shape)
            - gammaln(_SHAPE)
            + _SHAPE * math.log(_SCALE)
            - self.shape * np.log(self.scale)
            - (np.linalg.slogdet(precision)[1] + n * math.log(2 * math.pi)) / 2
        )

    def predictive(self):
        """Return the Student-t's location and scale at each setting."""
        spread = 1 + np.einsum("ij,jk,ik->i", self.basis, self.covariance, self.basis)
        return self.basis @ self.mean, np.sqrt(self.scale / self.shape * spread)

    def draw(self, rng):
        """Return variances, and the noise-free outcomes at each setting."""
        variance = self.scale / rng.gamma(self.shape, size=_DRAWS)
        normal = rng.standard_normal((_DRAWS, len(self.mean)))
        offsets = normal @ np.linalg.cholesky(self.covariance).T * np.sqrt(variance)[:, None]
        return variance, (self.mean + offsets) @ self.basis.T


def pair_weights(posteriors):
    probabilities = softmax([each.log_evidence for each in posteriors]).clip(min=1e-100)
    weights = np.outer(probabilities, probabilities) * (1 - np.eye(len(posteriors)))
    return weights / weights.sum()


def utilities(posteriors):
    """Return the kl utility of each setting, by quadrature over each predictive's quantiles."""
    dof = 2 * posteriors[0].shape
    location, scale = np.array([each.predictive() for each in posteriors]).transpose(1, 0, 2)
    outcomes = location[..., None] + scale[..., None] * stats.t.ppf(_QUANTILES, dof)
    z = (outcomes[:, None] - location[None, ..., None]) / scale[None, ..., None]
    cross = (-(dof + 1) / 2 * np.log1p(z**2 / dof)).mean(axis=-1) - np.log(scale)
    own = np.einsum("iis->is", cross)
    return np.einsum("ij,ijs->s", pair_weights(posteriors), own[:, None] - cross)


def worth_going_on(posteriors, totals, horizon, threshold, rng):
    """Whether up to three settings that share the horizon have a kl over the threshold."""
    weights = pair_weights(posteriors)
    now = np.array([each.log_evidence for each in posteriors])
    draws = [each.draw(rng) for each in posteriors]
    for size in (3, 2, 1):
        for chosen in combinations(range(len(SETTINGS)), size):
            counts = np.isin(range(len(SETTINGS)), chosen) * (horizon // size)
            kl = 0.0
            for index, (variance, means) in enumerate(draws):
                noise = rng.standard_normal(means.shape) * np.sqrt(counts * variance[:, None])
                sums = counts * means + noise
                scatter = variance * rng.chisquare(counts.sum() - size, _DRAWS)
                squares = (sums**2 / counts.clip(min=1)).sum(axis=1) + scatter
                later = Totals(totals.counts + counts, totals.sums + sums, totals.squares + squares)
                gains = np.array([Conjugate(m, later).log_evidence.mean() for m in POWERS]) - now
                kl += weights[index] @ (gains[index] - gains)
            if kl > threshold:
                return True
    return False


def p_value(posterior, totals, rng):
    variance, means = posterior.draw(rng)
    misfit = totals.squares - 2 * means @ totals.sums + means**2 @ totals.counts
    return stats.chi2.sf(misfit / variance, totals.counts.sum()).mean()


def run(study, instrument, rng):
    """Return the verdict, the reason for stopping and the number of measurements."""
    stop, xs, ys, low_cycles, n_checks = study.stop, [], [], 0, 0
    while True:
        totals = Totals.of(xs, ys)
        posteriors = [Conjugate(name, totals) for name in POWERS]
        fits = [not xs or p_value(each, totals, rng) >= 0.001 for each in posteriors]
        if not any(fits):
            return None, "no_model_fits", len(xs)
        evidence = np.array([each.log_evidence for each in posteriors])
        decisive = evidence.max() - np.sort(evidence)[-2] >= math.log(stop.decisive)
        checks_left = stop.checks - n_checks if not totals.counts.all() else 0
        if decisive and not checks_left and fits[evidence.argmax()]:
            return list(POWERS)[evidence.argmax()], "decisive", len(xs)
        left = stop.max_measurements - len(xs)
        if not left:
            return None, "budget", len(xs)
        must_check = decisive or left <= min(checks_left, len(xs))
        if not (checks_left and must_check):
            threshold = math.log(stop.threshold)
            worth = worth_going_on(posteriors, totals, stop.max_measurements, threshold, rng)
            low_cycles = 0 if worth else low_cycles + 1
            if low_cycles >= 2 and not checks_left:
                return None, "below_threshold", len(xs)
        if checks_left and (must_check or low_cycles >= 2):
            xi = SETTINGS[np.abs(np.subtract.outer(SETTINGS, xs)).min(axis=1).argmax()]
            n_checks += 1
        else:
            xi = SETTINGS[utilities(posteriors).argmax()]
        xs.append(xi)
        ys.append(instrument.acquire({"xi": float(xi)}, Unobserved()).values[0])
