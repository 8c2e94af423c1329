"""The built-in decay laws."""

from dataclasses import replace
from functools import cache

import numpy as np
from scipy.optimize import nnls

from labloop.core.measurement import FloatArray
from labloop.tcspc.facts import EMISSION
from labloop.tcspc.laws.law import (
    ANY_LIFETIME,
    LONGEST,
    SHORTEST,
    DecayLaw,
    Parameters,
    component_priors,
    fractions,
    numbered,
    numbered_names,
)

MAX_LIFETIMES = 4
# Species whose lifetimes are closer than this factor count as one.
_SPECIES_APART = 1.3


def _discrete(p: Parameters) -> tuple[FloatArray, FloatArray]:
    lifetimes_ns = numbered(p, "tau{}_ns")
    return lifetimes_ns, fractions(p, "intensity{}") / lifetimes_ns


def _shares(p: Parameters) -> Parameters:
    amplitudes = _discrete(p)[1]
    shares = {
        "intensity": fractions(p, "intensity{}"),
        "amplitude": amplitudes / amplitudes.sum(axis=1, keepdims=True),
    }
    return {f"{name}{k}": v for name, each in shares.items() for k, v in enumerate(each.T, 1)}


def exponentials(n: int) -> DecayLaw:
    """Return n discrete lifetimes, each with its share of the photons."""
    names = numbered_names("tau{}_ns", n)
    priors = component_priors(names, ANY_LIFETIME, "intensity{}")
    return DecayLaw(priors, _discrete, _shares, rising=names, n_discrete=n)


def species(n: int) -> DecayLaw:
    """Return n lifetimes that all wavelengths share, each with a spectrum of its own.

    They are kept apart and in view. Otherwise n species would include n - 1, and never lose.
    """
    priors: dict[str, str | float] = {}
    lowest = SHORTEST
    for k, name in enumerate(numbered_names("tau{}_ns", n), 1):
        priors[name] = f"log_uniform({lowest}, {LONGEST} / {_SPECIES_APART ** (n - k):g})"
        lowest = f"{_SPECIES_APART} * {name}"
    shares = numbered_names("intensity{}", n - 1)
    law = replace(exponentials(n), rising=(), scopes=dict.fromkeys(shares, EMISSION))
    law = replace(law, priors={**law.priors, **priors})
    # Under even priors a faint species would pay for its absence at every wavelength, and lose.
    extra = {
        "extra_tau_ns": ANY_LIFETIME,
        "extra_at_most": "log_uniform(0.02, 1)",
        "extra": "uniform(0, extra_at_most)",
    }
    scopes = {**law.scopes, "extra": EMISSION}
    outsider = DecayLaw({**law.priors, **extra}, _with_extra, scopes=scopes)
    return replace(
        law,
        outsiders={f"a model of {n} species and one more, however faint or close": outsider},
        caveat=(
            f"species whose lifetimes are within a factor of {_SPECIES_APART} may count as one, "
            "and one with a few per cent of the light looks like an impurity"
        ),
    )


def _with_extra(p: Parameters) -> tuple[FloatArray, FloatArray]:
    lifetimes_ns, amplitudes = _discrete(p)
    shares = (1 - p["extra"]) * amplitudes, p["extra"] / p["extra_tau_ns"]
    return np.hstack([lifetimes_ns, p["extra_tau_ns"]]), np.hstack(shares)


_Z = np.linspace(-5, 6.5, 48)


def _log_normal(p: Parameters) -> tuple[FloatArray, FloatArray]:
    """Amplitudes that are normal in the log of the lifetime."""
    return p["tau_ns"] * np.exp(p["log_sd"] * _Z), np.exp(-0.5 * _Z**2)


# Densest near tau, where the spread of lifetimes narrows to nothing as beta nears 1.
_STRETCH_LIFETIMES = np.exp(0.6 * np.sinh(np.arange(-30, 29) / 9))
_STRETCH_BETAS = np.linspace(0.25, 1, 151)


@cache
def _stretched_amplitudes() -> FloatArray:
    """Fit exp(-t^beta) once on fixed lifetimes, for a table of beta; the error is about 1e-4."""
    t = np.geomspace(1e-3, 2e3, 300)
    basis, rows = np.exp(-t[:, None] / _STRETCH_LIFETIMES), []
    for beta in _STRETCH_BETAS:
        law = np.exp(-(t**beta))
        weights = np.sqrt(t / (law + 1e-4)) * (law > 1e-7)
        rows.append(nnls(basis * weights[:, None], law * weights, maxiter=5000)[0])
    return np.array(rows)


def _stretched(p: Parameters) -> tuple[FloatArray, FloatArray]:
    """Kohlrausch's exp(-(t / tau)^beta), for beta from 0.25 to 1."""
    table = _stretched_amplitudes()
    position = np.interp(p["beta"][:, 0], _STRETCH_BETAS, np.arange(len(table)))
    row = np.minimum(np.nan_to_num(position).astype(int), len(table) - 2)
    above = (position - row)[:, None]
    return p["tau_ns"] * _STRETCH_LIFETIMES, (1 - above) * table[row] + above * table[row + 1]


DECAY_LAWS = {
    **{f"{n}exp": exponentials(n) for n in range(1, MAX_LIFETIMES + 1)},
    "stretched": DecayLaw({"tau_ns": ANY_LIFETIME, "beta": "uniform(0.25, 1)"}, _stretched),
    "distribution": DecayLaw(
        {"tau_ns": ANY_LIFETIME, "log_sd": "log_uniform(0.02, 1.5)"}, _log_normal
    ),
}
