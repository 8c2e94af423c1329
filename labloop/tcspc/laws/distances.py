"""The built-in distributions of the donor-acceptor distance, as quadrature nodes.

Every law is set by its mean and sd, so that rivals can share one prior on them. Otherwise a Bayes
factor would compare priors.
"""

from dataclasses import replace
from functools import cache

import numpy as np

from labloop.core.measurement import FloatArray
from labloop.tcspc.laws.law import (
    NEAR_FORSTER_RADIUS,
    DistanceLaw,
    Law,
    Parameters,
    component_priors,
    fractions,
    numbered,
    numbered_names,
    side_by_side,
)

Nodes = tuple[FloatArray, FloatArray]

# 24 nodes err by nats at 1e8 photons on a wide Gaussian.
_EVEN = (np.arange(48) + 0.5) / 48
_LEGENDRE, _LEGENDRE_WEIGHTS = np.polynomial.legendre.leggauss(20)
_GAUSSIAN_REACH = 5.5
_CLOSEST_NM = 0.1


def _across(span: FloatArray, shares: FloatArray) -> FloatArray:
    """Return a column times a row, laid out as `side_by_side` does."""
    return (shares[:, None] * span.T).T


def _single(p: Parameters) -> Nodes:
    return p["mean_nm"], np.ones(1)


def _gaussian(p: Parameters) -> Nodes:
    """A Gaussian in r, cut at zero."""
    low = np.maximum(-_GAUSSIAN_REACH, -p["mean_nm"] / p["sd_nm"])
    # In place, since fetching these arrays costs more than the arithmetic.
    z = _across(_GAUSSIAN_REACH - low, _EVEN)
    z += low
    nodes_nm = p["sd_nm"] * z
    nodes_nm += p["mean_nm"]
    z *= z
    z *= -0.5
    return nodes_nm, np.exp(z, out=z)


def _centre(p: Parameters) -> Parameters:
    return {"centre_nm": p["mean_nm"]}


@cache
def _shell_shapes() -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return sd/mean (rising), r1/r2 and mean/r2."""
    ratio = np.linspace(0.9995, 0, 4000)
    mean = 0.75 * (1 - ratio**4) / (1 - ratio**3)
    square = 0.6 * (1 - ratio**5) / (1 - ratio**3)
    return np.sqrt(square - mean**2) / mean, ratio, mean


def _widest_shell() -> float:
    """The solid sphere's 0.258."""
    return float(_shell_shapes()[0][-1])


def _radii(p: Parameters) -> Parameters:
    spreads, ratios, means = _shell_shapes()
    spread = p["sd_nm"] / p["mean_nm"]
    outer_nm = p["mean_nm"] / np.interp(spread, spreads, means)
    return {"r1_nm": outer_nm * np.interp(spread, spreads, ratios), "r2_nm": outer_nm}


def between_radii(p: Parameters) -> Nodes:
    """A spherical shell of uniform density."""
    nodes_nm = p["r1_nm"] + _across(p["r2_nm"] - p["r1_nm"], (_LEGENDRE + 1) / 2)
    return nodes_nm, nodes_nm * nodes_nm * _LEGENDRE_WEIGHTS


def _shell(p: Parameters) -> Nodes:
    return between_radii(_radii(p))


def _states(p: Parameters) -> Parameters:
    odds = np.sqrt(p["near_fraction"] / (1 - p["near_fraction"]))
    near_nm = np.maximum(p["mean_nm"] - p["sd_nm"] / odds, _CLOSEST_NM)
    return {"near_nm": near_nm, "far_nm": p["mean_nm"] + p["sd_nm"] * odds}


def _two_state(p: Parameters) -> Nodes:
    share = p["near_fraction"]
    return side_by_side([*_states(p).values()]), side_by_side([share, 1 - share])


def _chain_masses(logits: FloatArray, stiffness: FloatArray) -> Nodes:
    """Return extensions and their masses. Even steps in the logit resolve a stiff chain's peak."""
    extension = 1 / (1 + np.exp(-logits))
    slack = 1 - extension**2
    log_mass = np.log(extension**3 * (1 - extension)) - 4.5 * np.log(slack)
    log_mass = log_mass - 0.75 / (stiffness * slack)
    return extension, np.exp(log_mass - log_mass.max(axis=1, keepdims=True))


@cache
def _chain_shapes() -> tuple[FloatArray, ...]:
    """Return sd/mean (rising), persistence/contour, mean/contour and the ends as logits."""
    stiffness, logits = np.geomspace(70, 0.007, 600), np.linspace(-8, 10, 1000)
    x, weights = _chain_masses(logits, stiffness[:, None])
    weights /= weights.sum(axis=1, keepdims=True)
    mean, cumulative = weights @ x, np.cumsum(weights, axis=1)
    low, high = (np.array([np.interp(q, c, logits) for c in cumulative]) for q in (1e-8, 1 - 1e-8))
    return np.sqrt(weights @ x**2 - mean**2) / mean, stiffness, mean, low, high


def _widest_chain() -> float:
    return float(_chain_shapes()[0][-1])


def _chain_shape(p: Parameters) -> list[FloatArray]:
    spreads, *columns = _chain_shapes()
    return [np.interp(p["sd_nm"] / p["mean_nm"], spreads, column) for column in columns]


def _chain_lengths(p: Parameters) -> Parameters:
    stiffness, mean, _, _ = _chain_shape(p)
    contour_nm = p["mean_nm"] / mean
    return {"contour_nm": contour_nm, "persistence_nm": stiffness * contour_nm}


def _worm_like_chain(p: Parameters) -> Nodes:
    """The end-to-end distance of a semiflexible chain, in Thirumalai and Ha's mean-field form."""
    stiffness, mean, low, high = _chain_shape(p)
    extension, masses = _chain_masses(low + _across(high - low, _EVEN), stiffness)
    return p["mean_nm"] / mean * extension, masses


def _free(p: Parameters) -> Nodes:
    return numbered(p, "distance{}_nm"), fractions(p, "share{}")


def free_distances(n: int) -> DistanceLaw:
    """Return any n distances, which make the donor's decay a free multi-exponential."""
    names = numbered_names("distance{}_nm", n)
    priors = component_priors(names, NEAR_FORSTER_RADIUS, "share{}")
    return DistanceLaw(priors, _free, rising=names, n_discrete=n)


_MOMENTS = {"mean_nm": NEAR_FORSTER_RADIUS, "sd_nm": "log_uniform(0.05, 2)"}

DISTANCE_LAWS = {
    "single": DistanceLaw({"mean_nm": NEAR_FORSTER_RADIUS}, _single, n_discrete=1),
    "gaussian": DistanceLaw(_MOMENTS, _gaussian, _centre),
    "shell": DistanceLaw(_MOMENTS, _shell, _radii, widest_spread=_widest_shell),
    "two_state": DistanceLaw(
        _MOMENTS | {"near_fraction": "beta(2, 2)"}, _two_state, _states, n_discrete=2
    ),
    "worm_like_chain": DistanceLaw(
        _MOMENTS, _worm_like_chain, _chain_lengths, widest_spread=_widest_chain
    ),
}


def _old_centre(p: Parameters) -> Parameters:
    return {**_centre(p), "r0_nm": p["mean_nm"]}


def with_old_centre(law: Law) -> Law:
    """Return the law with the name that runs stored by 0.3.0 may use for a Gaussian's centre."""
    return replace(law, derived=_old_centre) if law.derived is _centre else law
