"""A decay seen through a polariser: I(t) [1 + (3 cos² a - 1) r(t)] at angle a to the excitation."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from labloop.core.measurement import FloatArray
from labloop.tcspc.facts import POLARISER
from labloop.tcspc.laws.decays import MAX_LIFETIMES, exponentials
from labloop.tcspc.laws.fret import Fret
from labloop.tcspc.laws.kinetics import OFFSET
from labloop.tcspc.laws.law import (
    ANY_LIFETIME,
    LONGEST,
    SHORTEST,
    DecayLaw,
    Parameters,
    fractions,
    numbered,
    numbered_names,
)
from labloop.tcspc.laws.orientation import ORDER
from labloop.tcspc.laws.rates import Exponentials

G_FACTOR = "g_factor"
MAGIC_ANGLE_DEG = math.degrees(math.acos(3**-0.5))
# What a run fits about its polariser, whatever the law.
POLARISER_PRIORS = {G_FACTOR: "log_normal(0, 0.5)", OFFSET: "normal(0, 1.5)"}
# A control's dye wobbles within a nanosecond or so, on a molecule that tumbles far more slowly.
WOBBLE_PRIORS = {
    "anisotropy0": "uniform(0.34, 0.4)",
    "wobble_ns": "log_uniform(0.05, 2)",
    "tumbling_ns": "log_uniform(5, 200)",
}
# Each model's rotations, and whether a part of the anisotropy never decays.
ROTATION_MODELS = {"1rot": (1, False), "2rot": (2, False), "hindered": (1, True)}
# One photon gives -0.2 to 0.4, and two give up to 0.57.
_INITIAL = "uniform(-0.25, 0.6)"
# Two rotations count as such if their times differ by this factor, and each has this share.
ROTATIONS_APART, LEAST_SHARE = 5, 0.2
_AT_THE_LIMITS = "a time or a share at the edge of its prior is only a bound"
_LEFT_OPEN = (
    f"a second rotation is not ruled out if it has under {100 * LEAST_SHARE:g} % of the "
    f"anisotropy, is within a factor of {ROTATIONS_APART} of the first, or is faster than twice "
    "the pulse's width"
)


def polarisation(p: Parameters) -> FloatArray:
    """Return 3 cos² a - 1, the weight of r(t) at the polariser's angle."""
    return 3 * np.cos(np.radians(p[POLARISER] + p.get(OFFSET, 0))) ** 2 - 1


def detection(p: Parameters) -> FloatArray:
    """Return the efficiency for light that has passed the polariser: 1 at 0°, and 1 / G at 90°."""
    vertical = (polarisation(p) + 1) / 3
    return vertical + (1 - vertical) / p[G_FACTOR]


def rotations(p: Parameters) -> tuple[FloatArray, FloatArray]:
    """Return r(t) as rates in 1/ns, and amplitudes."""
    if "wobble_ns" in p:
        frozen = p.get(ORDER, 0 * p["wobble_ns"]) ** 2
        rates = np.hstack([1 / p["wobble_ns"], 0 * frozen]) + 1 / p["tumbling_ns"]
        return rates, p["anisotropy0"] * np.hstack([1 - frozen, frozen])
    rates = 1 / numbered(p, "theta{}_ns")
    amplitudes = p["anisotropy0"] * fractions(p, "rotation_share{}")
    return np.pad(rates, ((0, 0), (0, amplitudes.shape[1] - rates.shape[1]))), amplitudes


def _components(intensity: DecayLaw, p: Parameters) -> tuple[FloatArray, FloatArray]:
    return _seen(*intensity.components(p), p)


def _seen(
    lifetimes_ns: FloatArray, amplitudes: FloatArray, p: Parameters
) -> tuple[FloatArray, FloatArray]:
    rates, sizes = rotations(p)
    sizes = sizes * polarisation(p)
    rates = np.pad(rates, ((0, 0), (1, 0)))[:, None] + 1 / lifetimes_ns[..., None]
    weights = np.pad(sizes, ((0, 0), (1, 0)), constant_values=1)[:, None] * amplitudes[..., None]
    return 1 / rates.reshape(len(rates), -1), weights.reshape(len(rates), -1)


def _derived(intensity: DecayLaw, p: Parameters) -> Parameters:
    lifetimes_ns, amplitudes = intensity.components(p)
    rates, sizes = rotations(p)
    left = 1 / (1 + lifetimes_ns[..., None] * rates[:, None])
    derived = dict(intensity.derived(p) if intensity.derived else {})
    n_turning = numbered(p, "theta{}_ns").shape[1]
    if sizes.shape[1] > n_turning:
        derived["anisotropy_inf"] = sizes[:, -1]
    elif n_turning > 1:
        derived |= {f"anisotropy{k}": size for k, size in enumerate(sizes.T, 1)}
    derived["steady_anisotropy"] = np.einsum("ni,nj,nij->n", lifetimes_ns * amplitudes, sizes, left)
    return derived


def polarised(model: str, n_lifetimes: int, g_factor: str | float) -> DecayLaw:
    """Return a model of the rotation, on an intensity decay of n lifetimes that all share it."""
    (n, is_hindered), intensity = ROTATION_MODELS[model], exponentials(n_lifetimes)
    thetas = numbered_names("theta{}_ns", n)
    priors: dict[str, str | float] = dict.fromkeys(thetas, ANY_LIFETIME)
    priors |= dict.fromkeys(
        numbered_names("rotation_share{}", n + is_hindered - 1), "uniform(0, 1)"
    )
    priors |= {"anisotropy0": _INITIAL, G_FACTOR: g_factor, **intensity.priors}
    components, derived = partial(_components, intensity), partial(_derived, intensity)
    return DecayLaw(priors, components, derived, (POLARISER,), intensity.rising)


def rotation(model: str, n_lifetimes: int) -> DecayLaw:
    """Return the same law for a run, with priors under which no model includes a simpler one.

    A rotation that is faster than twice the pulse passes for scatter, and only lowers anisotropy0.
    """
    n, is_hindered = ROTATION_MODELS[model]
    free = partial(polarised, g_factor=POLARISER_PRIORS[G_FACTOR])
    law, more = free(model, n_lifetimes), min(n_lifetimes + 1, MAX_LIFETIMES)
    priors = dict(law.priors)
    if n == 2:
        priors["theta2_ns"] = f"log_uniform({ROTATIONS_APART} * theta1_ns, 9 * {LONGEST})"
    if n + is_hindered == 2:
        priors["theta1_ns"] = f"log_uniform(2 * {SHORTEST}, {LONGEST})"
        priors["rotation_share1"] = f"uniform({LEAST_SHARE}, {1 - LEAST_SHARE})"
    else:
        priors["theta1_ns"] = f"log_uniform({SHORTEST} / 4, 9 * {LONGEST})"
    label = f"any two rotations, or more lifetimes (add lifetimes = {more} to each hypothesis)"
    outsiders = {label: free("2rot", more)}
    caveat = {"1rot": _LEFT_OPEN, "2rot": _AT_THE_LIMITS}.get(model)
    return replace(law, priors=priors, uses_intensity=True, outsiders=outsiders, caveat=caveat)


@dataclass(frozen=True)
class PolarisedControls(Fret):
    """A pair at the magic angle, whose dyes alone are seen at any angle.

    The anisotropy that outlasts their wobble is the square of the order parameter.
    """

    def curves(self, p: Parameters, role: str) -> list[Exponentials]:
        curves = super().curves(p, role)
        if role == "main":
            return curves
        rates, photons = curves[0].rates_per_ns, curves[0].photons[0]
        lifetimes_ns, amplitudes = _seen(1 / rates, photons * rates, p)
        return [Exponentials(1 / lifetimes_ns, (amplitudes * lifetimes_ns)[None])]
