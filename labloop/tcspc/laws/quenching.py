"""Quenching over a series of concentrations.

Collisions shorten the lifetimes by 1 + K_D c. A dark complex leaves them alone, and lowers the
amplitudes by 1 + K_S c. So static quenching shows only in the intensity.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from labloop.core.measurement import FloatArray
from labloop.tcspc.laws.decays import MAX_LIFETIMES, exponentials
from labloop.tcspc.laws.law import ANY_LIFETIME, HIGHEST, DecayLaw, Parameters

QUENCHER = "quencher_mm"
DYNAMIC, STATIC, _SHIELDED = "stern_volmer_per_m", "static_per_m", "shielded_share"
# A mechanism counts from this K c in the strongest cuvette: about four times the errors between
# cuvettes, in lifetime and in brightness. Without such a floor "both" would include its rivals.
LEAST_EFFECTS = {DYNAMIC: 0.1, STATIC: 0.25}
_NO_EFFECT, _MOST_EFFECT = 0.005, 100.0
QUENCHING_MODELS = {
    "dynamic_quenching": (DYNAMIC,),
    "static_quenching": (STATIC,),
    "mixed_quenching": (DYNAMIC, STATIC),
}
_TOO_WEAK = "{} quenching of under {:.0f} % at the highest concentration is not ruled out"
_LOSSES = {name: 100 * effect / (1 + effect) for name, effect in LEAST_EFFECTS.items()}
_INNER_FILTER = (
    "the static part holds only if the quencher neither absorbs light nor dilutes the dye"
)
_CAVEATS = {
    "dynamic_quenching": _TOO_WEAK.format("static", _LOSSES[STATIC]),
    "static_quenching": f"{_TOO_WEAK.format('dynamic', _LOSSES[DYNAMIC])}; {_INNER_FILTER}",
    "mixed_quenching": _INNER_FILTER,
}


def _one_lifetime(p: Parameters) -> tuple[FloatArray, FloatArray]:
    return p["tau0_ns"], np.ones((1, 1))


_ONE_LIFETIME = DecayLaw({"tau0_ns": ANY_LIFETIME}, _one_lifetime, n_discrete=1)


def _mean_ns(lifetimes_ns: FloatArray, amplitudes: FloatArray) -> FloatArray:
    return (lifetimes_ns * amplitudes).sum(axis=1, keepdims=True) / amplitudes.sum(1, keepdims=True)


def _quenched(dye: DecayLaw, p: Parameters) -> tuple[FloatArray, FloatArray]:
    """Every lifetime meets the quencher at one rate."""
    own_ns, own_amplitudes = dye.components(p)
    molar = p[QUENCHER] / 1e3
    lifetimes_ns = 1 / (1 / own_ns + p.get(DYNAMIC, 0) * molar / _mean_ns(own_ns, own_amplitudes))
    amplitudes = own_amplitudes / (1 + p.get(STATIC, 0) * molar)
    if _SHIELDED not in p:
        return lifetimes_ns, amplitudes
    shares = (1 - p[_SHIELDED]) * amplitudes, p[_SHIELDED] * own_amplitudes
    return np.hstack([lifetimes_ns, own_ns]), np.hstack(shares)


def _derived(dye: DecayLaw, p: Parameters) -> Parameters:
    derived = {**(dye.derived(p) if dye.derived else {}), "tau0_ns": _mean_ns(*dye.components(p))}
    if DYNAMIC in p:
        derived["quenching_per_m_ns"] = p[DYNAMIC] / derived["tau0_ns"]
    return derived


def _law(n_lifetimes: int, priors: Mapping[str, str]) -> DecayLaw:
    dye = exponentials(n_lifetimes) if n_lifetimes > 1 else _ONE_LIFETIME
    return replace(
        dye,
        priors={**priors, **dye.priors},
        components=partial(_quenched, dye),
        derived=partial(_derived, dye),
        variables=(QUENCHER,),
        uses_intensity=True,
    )


def _from_effect(least: float) -> str:
    highest = HIGHEST.format(QUENCHER)
    return f"log_uniform({1e3 * least:g} / {highest}, {1e3 * _MOST_EFFECT:g} / {highest})"


def quenching(model: str, n_lifetimes: int) -> DecayLaw:
    """Return one mechanism or both, on a dye that has n lifetimes of its own."""
    priors = {name: _from_effect(LEAST_EFFECTS[name]) for name in QUENCHING_MODELS[model]}
    free = dict.fromkeys(LEAST_EFFECTS, _from_effect(_NO_EFFECT))
    shielded = {**free, _SHIELDED: "log_uniform(0.001, 0.9)"}
    outsiders = {
        "a model of no quenching at all": _law(n_lifetimes, {}),
        "quenching of any strength, with some dye out of reach": _law(n_lifetimes, shielded),
    }
    if (more := n_lifetimes + 1) <= MAX_LIFETIMES:
        label = f"a dye of more lifetimes (add lifetimes = {more} to each hypothesis)"
        outsiders[label] = _law(more, free)
    return replace(_law(n_lifetimes, priors), outsiders=outsiders, caveat=_CAVEATS[model])


def _with_lifetime(p: Parameters) -> Parameters:
    return {"tau_ns": _quenched(_ONE_LIFETIME, p)[0], **_derived(_ONE_LIFETIME, p)}


# The lifetimes alone, for decays whose intensities cannot be compared.
STERN_VOLMER = DecayLaw(
    {"tau0_ns": ANY_LIFETIME, DYNAMIC: "log_uniform(0.01, 1e6)"},
    partial(_quenched, _ONE_LIFETIME),
    _with_lifetime,
    (QUENCHER,),
    n_discrete=1,
)
