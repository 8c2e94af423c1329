"""What each simulated sample emits after one ideal pulse.

This is a plain computation from the rate equations, kept apart from the analysis's fast model so
that each checks the other. Yields are in photons emitted for each molecule excited, divided by the
emitter's quantum yield.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np
from scipy.special import gamma, gammaincc

from labloop.core.errors import InputError, did_you_mean
from labloop.core.measurement import FloatArray
from labloop.models.formula import Formula
from labloop.tcspc.facts import POLARISER
from labloop_simulators.section import Faults

DISTANCE_MODELS = ("single", "gaussian", "shell", "two_state", "worm_like_chain")
QUENCHING_MODELS = ("dynamic_quenching", "static_quenching", "mixed_quenching", "stern_volmer")
ROTATION_MODELS = ("1rot", "2rot", "hindered")
SPECIES_MODELS = ("1species", "2species", "3species", "4species")
DECAY_MODELS = (
    *("1exp", "2exp", "3exp", "4exp", "stretched", "distribution"),
    *QUENCHING_MODELS,
    *ROTATION_MODELS,
    *SPECIES_MODELS,
)
# How one cuvette differs from its label.
BRIGHTNESS, RATE_FACTOR = "cuvette_brightness", "cuvette_rate_factor"
# That of parallel absorption and emission dipoles, before they turn.
FULL_ANISOTROPY = 0.4

# (Times since the last pulse in ns, period in ns) -> the yield still to come from all pulses.
Remaining = Callable[[FloatArray, float], FloatArray]
# The anisotropy as a sum of exponentials: each one's amplitude, and its time in ns.
Rotations = tuple[tuple[float, float], ...]

_DEFAULTS = {
    "forster_nm": 4.9,
    "donor_tau1_ns": 2.5,
    "acceptor_tau_ns": 3.1,
    "reference_tau_ns": 4.0,
    "order_parameter": 0.0,
    "g_factor": 1.0,
}
ROOM_C = 20.0
# A filled sphere has the largest sd over mean that any shell can have: 1 / sqrt(15).
_WIDEST_SHELL = 15**-0.5
_N_DISTANCES = 400


@runtime_checkable
class OwnLaw(Protocol):
    """A lab's own decay or distance model: the only physics that is shared with the analysis."""

    priors: Mapping[str, str | float]
    variables: tuple[str, ...]
    uses_intensity: bool

    def components(self, p: Mapping[str, FloatArray]) -> tuple[FloatArray, FloatArray]: ...


Model = str | OwnLaw


class Parameters:
    """The true parameter values. It remembers which names were asked for.

    A name without a value follows from its formula, if it has one.
    """

    def __init__(
        self, values: Mapping[str, float], place: str, formulas: Mapping[str, Formula] | None = None
    ) -> None:
        self._values, self.place, self._formulas = {**_DEFAULTS, **values}, place, formulas or {}
        self._asked = list(_DEFAULTS)

    def __contains__(self, name: str) -> bool:
        self._asked.append(name)
        return name in self._values or name in self._formulas

    def positive(self, name: str) -> float:
        if (value := self.get(name)) <= 0:
            raise InputError(f"{self.place}.{name}: it must be above 0 (found {value:g})")
        return value

    def fraction(self, name: str) -> float:
        if not 0 <= (value := self.get(name)) <= 1:
            raise InputError(f"{self.place}.{name}: it must be between 0 and 1 (found {value:g})")
        return value

    def get(self, name: str, default: float | None = None) -> float:
        if name not in self:
            if default is not None:
                return default
            raise InputError(f"{self.place}: add {name}, which the simulated model needs")
        if name in self._values:
            return float(self._values[name])
        formula = self._formulas[name]
        return np.asarray(formula({each: self.get(each) for each in formula.names})).item()

    def refuse_unused(self, stated: Iterable[str]) -> None:
        for name in stated:
            if name not in self._asked and not re.fullmatch(r"(donor_)?amplitude\d", name):
                advice = did_you_mean(name, dict.fromkeys(self._asked))
                raise InputError(f"{self.place}: this model has no {name!r}; {advice}")


@dataclass(frozen=True)
class Polariser:
    """A polariser that the study sets: its true angle, and the detector's bias behind it."""

    angle_deg: float
    g_factor: float
    reference: Rotations


@dataclass(frozen=True)
class Emitters:
    """Donor and acceptor light by how it arises. In a decay study `donor` is the whole sample.

    `brightness` multiplies a dye's light, but not the buffer's or an impurity's.
    """

    donor: Remaining
    lone_donor: Remaining
    sensitised_acceptor: Remaining
    direct_acceptor: Remaining
    reference: Remaining
    unpaired: float
    control_donor: Remaining
    rotations: Rotations
    polariser: Polariser | None
    brightness: float


def exponentials(amplitudes: FloatArray, rates_per_ns: FloatArray) -> Remaining:
    def remaining(time_ns: FloatArray, period_ns: float) -> FloatArray:
        piled_up = amplitudes / rates_per_ns / -np.expm1(-rates_per_ns * period_ns)
        return np.exp(-np.outer(time_ns, rates_per_ns)) @ piled_up

    return remaining


def _one_lifetime(tau_ns: float) -> Remaining:
    return exponentials(np.array([1 / tau_ns]), np.array([1 / tau_ns]))


def _stretched(tau_ns: float, beta: float) -> Remaining:
    def remaining(time_ns: FloatArray, period_ns: float) -> FloatArray:
        mean_ns = tau_ns * gamma(1 + 1 / beta)
        pulses = np.arange(int(np.clip(200 * mean_ns / period_ns, 5, 1000)))
        ages_ns = time_ns[:, None] + period_ns * pulses
        return gammaincc(1 / beta, (ages_ns / tau_ns) ** beta).sum(axis=1)

    return remaining


def _components(values: Parameters, prefix: str, n: int) -> tuple[FloatArray, FloatArray]:
    """Return amplitude fractions and lifetimes."""
    lifetimes_ns = [values.positive(f"{prefix}tau{i}_ns") for i in range(1, n + 1)]
    of_photons = f"{prefix}amplitude1" not in values and f"{prefix}intensity1" in values
    stem = prefix + ("intensity" if of_photons else "amplitude")
    shares = [values.fraction(f"{stem}{i}") for i in range(1, n)]
    if sum(shares) > 1 + 1e-9:
        what = "photon fractions" if of_photons else "amplitudes"
        raise InputError(f"{values.place}: the {what} add up to more than 1")
    amplitudes = np.array([*shares, 1 - sum(shares)])
    if of_photons:
        amplitudes = amplitudes / lifetimes_ns / (amplitudes / lifetimes_ns).sum()
    return amplitudes, np.array(lifetimes_ns)


def _own_components(law: OwnLaw, values: Parameters) -> tuple[FloatArray, FloatArray]:
    p = {name: np.array([[values.get(name)]]) for name in (*law.priors, *law.variables)}
    nodes, weights = (each.ravel() for each in np.broadcast_arrays(*law.components(p)))
    return nodes, weights


def _warming(values: Parameters) -> float:
    """Return the factor on a dye's rate. Only its non-radiative part follows Arrhenius's law."""
    if "activation_kj_per_mol" not in values:
        return 1.0
    room_k, now_k = (celsius + 273.15 for celsius in (ROOM_C, values.get("temperature_c")))
    factor = np.exp(values.get("activation_kj_per_mol") / 8.3145e-3 * (1 / room_k - 1 / now_k))
    radiative = values.fraction("radiative_share") if "radiative_share" in values else 0.0
    return float(radiative + (1 - radiative) * factor)


def _dye(values: Parameters, faults: Faults) -> tuple[FloatArray, FloatArray]:
    """Return the amplitudes and lifetimes of the dye in a quenching or a rotation model."""
    stated = [i for i in range(1, 5) if f"tau{i}_ns" in values]
    if not stated and "tau0_ns" in values:
        own = np.ones(1), np.array([values.positive("tau0_ns")])
    else:
        own = _components(values, "", max(stated, default=1))
    return _with_another(*own, faults.donor_extra_amplitude, faults.donor_extra_tau_ns)


def _quenched(model: str, values: Parameters, faults: Faults) -> tuple[FloatArray, FloatArray]:
    """Return amplitudes and lifetimes, which give one photon without the quencher."""
    amplitudes, lifetimes_ns = _dye(values, faults)
    molar, mean_ns = 1e-3 * values.get("quencher_mm"), amplitudes @ lifetimes_ns
    if model != "static_quenching":
        collisions_per_ns = values.positive("stern_volmer_per_m") / mean_ns * molar
        lifetimes_ns = lifetimes_ns / (1 + collisions_per_ns * lifetimes_ns)
    if model in ("static_quenching", "mixed_quenching"):
        bound_over_free = values.positive("static_per_m") * molar
        amplitudes = amplitudes * (1 - bound_over_free / (1 + bound_over_free))
    return amplitudes / mean_ns, lifetimes_ns


def _species(n: int, values: Parameters) -> tuple[FloatArray, FloatArray]:
    """Give each species a band that is steeper on the blue side, unless amplitudes are stated."""
    if "peak1_nm" not in values or "amplitude1" in values:
        amplitudes, lifetimes_ns = _components(values, "", n)
        return amplitudes / (amplitudes @ lifetimes_ns), lifetimes_ns
    photons, numbers = [], range(1, n + 1)
    for i in numbers:
        peak_nm = values.positive(f"peak{i}_nm")
        z = (values.get("emission_nm", peak_nm) - peak_nm) / values.get(f"width{i}_nm", 25.0)
        photons.append(values.get(f"height{i}", 1 / n) * np.exp(-(z**2) / (2 + (z > 0))) + 1e-12)
    lifetimes_ns = np.array([values.positive(f"tau{i}_ns") for i in numbers])
    return np.array(photons) / lifetimes_ns, lifetimes_ns


def _decay(model: Model, values: Parameters, faults: Faults) -> tuple[Remaining, float]:
    """Return a decay of one photon, and how many the sample gives."""
    faster = _warming(values) * values.get(RATE_FACTOR, 1.0)
    if model == "stretched":
        return _stretched(values.positive("tau_ns") / faster, values.positive("beta")), 1 / faster
    if not isinstance(model, str):
        lifetimes_ns, amplitudes = _own_components(model, values)
    elif model == "distribution":
        z = np.linspace(-6, 6, 241)
        amplitudes = np.exp(-(z**2) / 2)
        lifetimes_ns = values.positive("tau_ns") * np.exp(values.positive("log_sd") * z)
    elif model in QUENCHING_MODELS:
        amplitudes, lifetimes_ns = _quenched(model, values, faults)
    elif model in ROTATION_MODELS:
        amplitudes, lifetimes_ns = _dye(values, faults)
    elif model in SPECIES_MODELS:
        amplitudes, lifetimes_ns = _species(int(model[0]), values)
    else:
        amplitudes, lifetimes_ns = _components(values, "", int(model[0]))
    photons = float(amplitudes @ lifetimes_ns)
    has_scale = model in QUENCHING_MODELS + SPECIES_MODELS or getattr(
        model, "uses_intensity", False
    )
    decay = exponentials(faster * amplitudes / photons, faster / lifetimes_ns)
    return decay, (photons if has_scale else 1.0) / faster


def _rotations(model: Model, values: Parameters, faults: Faults) -> Rotations:
    if model in ROTATION_MODELS:
        initial, first_ns = values.get("anisotropy0", FULL_ANISOTROPY), values.positive("theta1_ns")
        if model == "1rot":
            return ((initial, first_ns),)
        share = values.fraction("rotation_share1")
        second_ns = values.positive("theta2_ns") if model == "2rot" else np.inf
        return (initial * share, first_ns), (initial * (1 - share), second_ns)
    if _is_decay(model) or POLARISER not in values:
        return ((FULL_ANISOTROPY, faults.rotation_ns),)
    # A dye that wobbles in a cone keeps the square of its order, until the whole molecule tumbles.
    initial, kept = values.get("anisotropy0", 0.38), values.fraction("order_parameter") ** 2
    slow_ns = values.get("tumbling_ns", 30.0)
    fast_ns = 1 / (1 / values.get("wobble_ns", 0.3) + 1 / slow_ns)
    return (initial * (1 - kept), fast_ns), (initial * kept, slow_ns)


def _polariser(values: Parameters, faults: Faults) -> Polariser | None:
    if POLARISER not in values:
        return None
    # Perrin's equation gives the rotation that leaves the reference dye this steady anisotropy.
    left = faults.reference_anisotropy
    time_ns = values.positive("reference_tau_ns") * left / (FULL_ANISOTROPY - left)
    reference = ((FULL_ANISOTROPY, time_ns),) if left else ()
    return Polariser(values.get(POLARISER), values.positive("g_factor"), reference)


def _is_decay(model: Model) -> bool:
    return model in DECAY_MODELS or type(model).__name__ == "DecayLaw"


def _nodes(low: float, high: float, n: int = _N_DISTANCES) -> FloatArray:
    return low + (high - low) * (np.arange(n) + 0.5) / n


def _shell_radii(values: Parameters) -> tuple[float, float]:
    if "mean_nm" not in values and "r2_nm" in values:
        inner_nm, outer_nm = values.positive("r1_nm"), values.positive("r2_nm")
        if inner_nm >= outer_nm:
            raise InputError(f"{values.place}: r1_nm must be below r2_nm")
        return inner_nm, outer_nm
    mean_nm, sd_nm = values.positive("mean_nm"), values.positive("sd_nm")
    if sd_nm > _WIDEST_SHELL * mean_nm * (1 + 1e-9):
        raise InputError(
            f"{values.place}.sd_nm: for a shell with a mean of {mean_nm:g} nm it must be at most "
            f"{_WIDEST_SHELL * mean_nm:.3f} nm"
        )
    ratio = np.linspace(0.9995, 0, 4000)  # Inner radius over outer.
    mean = 0.75 * (1 - ratio**4) / (1 - ratio**3)
    spread = np.sqrt(0.6 * (1 - ratio**5) / (1 - ratio**3) / mean**2 - 1)
    outer_nm = mean_nm / float(np.interp(sd_nm / mean_nm, spread, mean))
    return outer_nm * float(np.interp(sd_nm / mean_nm, spread, ratio)), outer_nm


def distances(model: Model, values: Parameters) -> tuple[FloatArray, FloatArray]:
    """Return distances in nm, and weights that sum to 1."""
    if not isinstance(model, str):
        r_nm, weights = _own_components(model, values)
        return r_nm, weights / weights.sum()
    if model == "single":
        return np.array([values.positive("mean_nm")]), np.ones(1)
    if model == "two_state":
        near = values.fraction("near_fraction") if "near_fraction" in values else 0.5
        if "near_nm" in values or "mean_nm" not in values:
            r_nm = np.array([values.positive("near_nm"), values.positive("far_nm")])
        else:
            steps = np.array([near - 1, near]) / np.sqrt(near * (1 - near))
            r_nm = values.positive("mean_nm") + values.positive("sd_nm") * steps
        return r_nm, np.array([near, 1 - near])
    if model == "gaussian":
        mean_nm, sd_nm = values.positive("mean_nm"), values.positive("sd_nm")
        r_nm = _nodes(max(mean_nm - 6 * sd_nm, 0), mean_nm + 6 * sd_nm)
        log_density = -0.5 * ((r_nm - mean_nm) / sd_nm) ** 2
    elif model == "shell":
        r_nm = _nodes(*_shell_radii(values))
        log_density = 2 * np.log(r_nm)
    else:
        contour_nm, x = values.positive("contour_nm"), _nodes(0, 1)
        stiffness = 0.75 * contour_nm / values.positive("persistence_nm")
        r_nm = contour_nm * x
        log_density = 2 * np.log(x) - 4.5 * np.log(1 - x**2) - stiffness / (1 - x**2)
    weights = np.exp(log_density - log_density.max())
    return r_nm, weights / weights.sum()


def _orientation_factors(order: float) -> FloatArray:
    """Return equally likely kappa squared, for dyes that wobble about random, fixed axes."""
    if order == 1:
        return np.outer(1 + 3 * _nodes(0, 1, 12) ** 2, _nodes(0, 1, 200) ** 2).ravel()
    # Dale, Eisinger and Blumberg, Biophys. J. 26, 161 (1979), with one order for both dyes.
    d, a, twist = np.meshgrid(_nodes(0, 1, 14), _nodes(0, 1, 14), _nodes(0, np.pi, 18))
    axial = np.sqrt((1 - d**2) * (1 - a**2)) * np.cos(twist) - 2 * d * a
    return (order**2 * axial**2 + (1 - order) * (2 / 3 + order * (d**2 + a**2))).ravel()


def _over_orientations(
    rates: FloatArray, weights: FloatArray, order: float
) -> tuple[FloatArray, FloatArray]:
    """Spread each rate over kappa squared, then pool near-equal rates."""
    kappa2 = _orientation_factors(order)
    spread = np.outer(rates, 1.5 * kappa2).ravel()
    shares = np.repeat(weights / len(kappa2), len(kappa2))
    cells = (25 * np.log(np.clip(spread, 1e-7, 1e5) / 1e-7)).astype(int)
    pooled = np.bincount(cells, shares).astype(float)
    used = pooled > 1e-15
    return np.bincount(cells, shares * spread)[used] / pooled[used], pooled[used]


def _with_another(
    amplitudes: FloatArray, lifetimes_ns: FloatArray, amplitude: float, lifetime_ns: float
) -> tuple[FloatArray, FloatArray]:
    if not amplitude:
        return amplitudes, lifetimes_ns
    return np.append((1 - amplitude) * amplitudes, amplitude), np.append(lifetimes_ns, lifetime_ns)


def _fed(
    feeds: FloatArray, rates: FloatArray, acceptor: tuple[FloatArray, FloatArray]
) -> Remaining:
    """Return the light of an acceptor that is fed at these rates, each decaying at its own."""
    photons, acceptor_rates = acceptor
    gaps = rates[:, None] - acceptor_rates
    # Where two rates coincide the acceptor rises as t exp(-kt), which a nudge reproduces.
    rates = np.where(np.abs(gaps / acceptor_rates).min(axis=1) < 1e-7, rates * (1 + 3e-7), rates)
    fed = np.outer(feeds, photons * acceptor_rates) / (rates[:, None] - acceptor_rates)
    amplitudes = np.append(-fed.sum(axis=1), fed.sum(axis=0))
    return exponentials(amplitudes, np.append(rates, acceptor_rates))


def emitters(model: Model, values: Parameters, faults: Faults) -> Emitters:
    reference, warming = _one_lifetime(values.positive("reference_tau_ns")), _warming(values)
    amplitudes, lifetimes_ns = _with_another(
        np.ones(1),
        np.array([values.positive("acceptor_tau_ns")]),
        faults.acceptor_extra_amplitude,
        faults.acceptor_extra_tau_ns,
    )
    acceptor = amplitudes * lifetimes_ns / (amplitudes @ lifetimes_ns), warming / lifetimes_ns
    direct = exponentials(acceptor[0] * acceptor[1], acceptor[1])
    polarised = _rotations(model, values, faults), _polariser(values, faults)
    brightness = values.get(BRIGHTNESS, 1.0)
    if _is_decay(model):
        decay, photons = _decay(model, values, faults)
        brightness *= photons
        return Emitters(decay, decay, direct, direct, reference, 1.0, decay, *polarised, brightness)
    n_components = max(i for i in range(1, 5) if f"donor_tau{i}_ns" in values)
    amplitudes, lifetimes_ns = _with_another(
        *_components(values, "donor_", n_components),
        faults.donor_extra_amplitude,
        faults.donor_extra_tau_ns,
    )
    mean_ns, own_rates = amplitudes @ lifetimes_ns, warming / lifetimes_ns
    r_nm, weights = distances(model, values)
    transfer = (values.positive("forster_nm") / r_nm) ** 6 / mean_ns
    if order := values.fraction("order_parameter"):
        transfer, weights = _over_orientations(transfer, weights, order)
    shares = np.outer(amplitudes, weights).ravel()
    rates = np.add.outer(own_rates, transfer).ravel()
    stated = "donor_only_fraction" in values
    return Emitters(
        exponentials(shares / mean_ns, rates),
        exponentials(amplitudes / mean_ns, own_rates),
        _fed(shares * np.tile(transfer, len(own_rates)), rates, acceptor),
        direct,
        reference,
        values.fraction("donor_only_fraction") if stated else faults.unpaired_donors,
        exponentials(amplitudes / mean_ns, own_rates / (1 + faults.donor_mismatch)),
        *polarised,
        brightness,
    )
