"""Prior distributions, each in the unconstrained coordinate that samplers move in.

Densities are those of the coordinate `z`, so they include the transform's Jacobian.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.random import Generator
from scipy.special import betaln, expit, gammaln, logit, ndtr, ndtri

from labloop.core.measurement import FloatArray

# One number for all the particles, or one for each.
Numbers = float | FloatArray

LOG_ROOT_TWO_PI = 0.5 * np.log(2 * np.pi)
SCIPY = "scipy_"


@dataclass(frozen=True)
class Distribution:
    """A family of priors. Every function takes the family's arguments last."""

    arguments: tuple[str, ...]
    rule: str
    is_valid: Callable[..., bool | np.ndarray]
    sample: Callable[..., FloatArray]  # (rng, n, ...) -> z
    log_density: Callable[..., FloatArray]  # (z, ...)
    constrain: Callable[..., FloatArray] = lambda z, *_: np.exp(z)
    unconstrain: Callable[..., FloatArray] = lambda value, *_: np.log(value)


def normal_log_density(z: Numbers, mean: Numbers, sd: Numbers) -> FloatArray:
    return -0.5 * ((z - mean) / sd) ** 2 - (np.log(sd) + LOG_ROOT_TWO_PI)


def student_t_log_density(z: Numbers, dof: Numbers, mean: Numbers, scale: Numbers) -> FloatArray:
    constant = betaln(0.5 * dof, 0.5) + 0.5 * np.log(dof) + np.log(scale)
    return -0.5 * (dof + 1) * np.log1p(((z - mean) / scale) ** 2 / dof) - constant


def _identity(z: FloatArray, *_: object) -> FloatArray:
    # A column of the particles is strided, which would slow every formula that reads it.
    return np.ascontiguousarray(z)


def _share(z: FloatArray, *_: object) -> FloatArray:
    return 1 / (1 + np.exp(-z))


def _softplus(z: FloatArray) -> FloatArray:
    return np.maximum(z, 0) + np.log1p(np.exp(-np.abs(z)))


def _logistic_log_density(z: FloatArray, *_: object) -> FloatArray:
    size = np.abs(z)
    return -size - 2 * np.log1p(np.exp(-size))


def _sample_logistic(rng: Generator, n: int, *_: object) -> FloatArray:
    return rng.logistic(size=n)


def _sample_normal(rng: Generator, n: int, mean: Numbers, sd: Numbers) -> FloatArray:
    return mean + sd * rng.standard_normal(n)


def _sample_log_gamma(rng: Generator, n: int, shape: Numbers, scale: Numbers = 1.0) -> FloatArray:
    # Gamma(a) = Gamma(a + 1) U^(1/a). A direct draw underflows to zero when the shape is small.
    return np.log(scale * rng.standard_gamma(shape + 1, n)) - rng.standard_exponential(n) / shape


def _log_gamma_density(z: FloatArray, shape: Numbers, scale: Numbers) -> FloatArray:
    scaled = z - np.log(scale)
    return shape * scaled - np.exp(scaled) - gammaln(shape)


def _all_positive(*arguments: Numbers) -> bool:
    return all(np.all(argument > 0) for argument in arguments)


def _laplace_cdf(x: Numbers) -> FloatArray:
    tail = 0.5 * np.exp(-np.abs(x))
    return np.where(x < 0, tail, 1 - tail)


def _laplace_quantile(share: FloatArray) -> FloatArray:
    return np.sign(0.5 - share) * np.log(2 * np.minimum(share, 1 - share))


def _truncated(
    scale_name: str,
    cdf: Callable[[Numbers], FloatArray],
    quantile: Callable[[FloatArray], FloatArray],
) -> Distribution:
    """Cut a standard shape off at two bounds. The coordinate is the logit of its quantile."""

    def shares(mean: Numbers, scale: Numbers, *values: Numbers) -> list[FloatArray]:
        return [cdf(np.divide(value - mean, scale)) for value in values]

    def is_valid(mean: Numbers, scale: Numbers, low: Numbers, high: Numbers) -> np.ndarray:
        below, above = shares(mean, scale, low, high)
        # A smaller share would be lost in rounding.
        return (above - below > 1e-9) & (scale > 0)

    def constrain(
        z: FloatArray, mean: Numbers, scale: Numbers, low: Numbers, high: Numbers
    ) -> FloatArray:
        below, above = shares(mean, scale, low, high)
        return np.clip(mean + scale * quantile(below + (above - below) * _share(z)), low, high)

    def unconstrain(
        value: FloatArray, mean: Numbers, scale: Numbers, low: Numbers, high: Numbers
    ) -> FloatArray:
        below, own, above = shares(mean, scale, low, value, high)
        return logit((own - below) / (above - below))

    return Distribution(
        ("mean", scale_name, "low", "high"),
        f"{scale_name} > 0 and low < high, not both far out in one tail",
        is_valid,
        _sample_logistic,
        _logistic_log_density,
        constrain,
        unconstrain,
    )


DISTRIBUTIONS = {
    "normal": Distribution(
        ("mean", "sd"),
        "sd > 0",
        lambda mean, sd: sd > 0,
        _sample_normal,
        normal_log_density,
        _identity,
        _identity,
    ),
    "student_t": Distribution(
        ("dof", "mean", "scale"),
        "dof > 0 and scale > 0",
        lambda dof, mean, scale: _all_positive(dof, scale),
        lambda rng, n, dof, mean, scale: mean + scale * rng.standard_t(dof, n),
        student_t_log_density,
        _identity,
        _identity,
    ),
    "log_normal": Distribution(
        ("mu", "sigma"),
        "sigma > 0",
        lambda mu, sigma: sigma > 0,
        _sample_normal,
        normal_log_density,
    ),
    "half_normal": Distribution(
        ("scale",),
        "scale > 0",
        _all_positive,
        lambda rng, n, scale: np.log(scale * np.abs(rng.standard_normal(n))),
        lambda z, scale: normal_log_density(np.exp(z), 0.0, scale) + z + np.log(2),
    ),
    "exponential": Distribution(
        ("mean",),
        "mean > 0",
        _all_positive,
        lambda rng, n, mean: _sample_log_gamma(rng, n, 1.0, mean),
        lambda z, mean: _log_gamma_density(z, 1.0, mean),
    ),
    "gamma": Distribution(
        ("shape", "scale"),
        "shape > 0 and scale > 0",
        _all_positive,
        _sample_log_gamma,
        _log_gamma_density,
    ),
    "inverse_gamma": Distribution(
        ("shape", "scale"),
        "shape > 0 and scale > 0",
        _all_positive,
        lambda rng, n, shape, scale: -_sample_log_gamma(rng, n, shape, 1 / scale),
        lambda z, shape, scale: _log_gamma_density(-z, shape, 1 / scale),
    ),
    "uniform": Distribution(
        ("low", "high"),
        "low < high",
        lambda low, high: low < high,
        _sample_logistic,
        _logistic_log_density,
        lambda z, low, high: low + (high - low) * _share(z),
        lambda value, low, high: logit((value - low) / (high - low)),
    ),
    "log_uniform": Distribution(
        ("low", "high"),
        "0 < low < high",
        lambda low, high: _all_positive(low, high - low),
        _sample_logistic,
        _logistic_log_density,
        lambda z, low, high: low * np.exp(np.log(high / low) * _share(z)),
        lambda value, low, high: logit(np.log(value / low) / np.log(high / low)),
    ),
    "truncated_normal": _truncated("sd", ndtr, ndtri),
    "truncated_laplace": _truncated("scale", _laplace_cdf, _laplace_quantile),
    "beta": Distribution(
        ("a", "b"),
        "a > 0 and b > 0",
        _all_positive,
        lambda rng, n, a, b: _sample_log_gamma(rng, n, a) - _sample_log_gamma(rng, n, b),
        lambda z, a, b: a * z - (a + b) * _softplus(z) - betaln(a, b),
        _share,
        lambda value, a, b: logit(value),
    ),
}


@cache
def distribution(name: str) -> Distribution | None:
    """Return a family of `DISTRIBUTIONS`, or a continuous one of SciPy's, named "scipy_NAME"."""
    if not name.startswith(SCIPY):
        return DISTRIBUTIONS.get(name)
    from scipy import stats

    family = getattr(stats, name.removeprefix(SCIPY), None)
    if not isinstance(family, stats.rv_continuous):
        return None

    # The coordinate is the logit of the quantile. Each tail is taken from its own end.
    def constrain(z: FloatArray, *arguments: Numbers) -> FloatArray:
        tail = expit(-np.abs(z))
        return np.where(z < 0, family.ppf(tail, *arguments), family.isf(tail, *arguments))

    return Distribution(
        (*(family.shapes or "").replace(",", " ").split(), "loc", "scale"),
        "the ranges that SciPy allows",
        lambda *arguments: ~np.isnan(family.support(*arguments)[0]),
        _sample_logistic,
        _logistic_log_density,
        constrain,
        lambda value, *arguments: (
            family.logcdf(value, *arguments) - family.logsf(value, *arguments)
        ),
    )
