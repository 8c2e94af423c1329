import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import quad

from labloop.tcspc.laws.decays import DECAY_LAWS
from labloop.tcspc.laws.distances import DISTANCE_LAWS
from labloop.tcspc.laws.fret import Fret
from labloop.tcspc.laws.kinetics import Fluorophore, components
from labloop.tcspc.laws.optics import donor_light_only, forster_radius_nm
from labloop.tcspc.laws.orientation import over_orientations
from labloop.tcspc.laws.rates import Exponentials
from labloop.tcspc.likelihood.response import Response
from labloop.tcspc.readers.spectra import load_dye
from tests.tcspc import fret_case, plain

RESPONSE = Response(plain.counter())
BASIS = RESPONSE.rows(np.arange(4097), 0.0)[:, :-1]
needs_shared = pytest.mark.skipif(not fret_case.SHARED.is_dir(), reason="../shared is absent")


def arrays(**values):
    return {name: np.array([[value]], dtype=float) for name, value in values.items()}


def on_bins(sums):
    return [BASIS @ curve[0] for each in sums for curve in RESPONSE.table.superpose(each)]


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.floats(np.log(0.1), np.log(200)))
def test_any_lifetime_matches_the_closed_form(log_lifetime):
    rate = np.exp(-log_lifetime)
    (curve,) = on_bins([Exponentials(np.array([[rate]]), np.ones((1, 1, 1)))])
    assert plain.chi_squared(curve, plain.exponential(rate)) < 2
    assert curve.sum() == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("gap", [0.0, 1e-9, 1e-5])
def test_acceptor_rise_is_right_where_the_rates_coincide(gap):
    # At r = R0 a 3 ns donor decays in 1.5 ns. The limit is t exp(-kt), or -d/dk of the decay.
    p = arrays(
        mean_nm=5, forster_nm=5, donor_tau1_ns=3, donor_only_fraction=0, acceptor_tau_ns=1.5 + gap
    )
    _, sensitised, _ = on_bins(Fret(DISTANCE_LAWS["single"], donor_light_only).curves(p, "main"))
    slow, fast = 1 / 1.5 - 1e-4, 1 / 1.5 + 1e-4
    exact = plain.exponential(slow) / slow - plain.exponential(fast) / fast
    assert plain.chi_squared(sensitised, exact) < 2
    assert sensitised.sum() == pytest.approx(0.5, abs=1e-4)


@needs_shared
def test_fret_curves_match_the_reference():
    assert max(fret_case.curve_misfits().values()) < 2


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.floats(3, 8), st.floats(0.02, 0.18))
@pytest.mark.parametrize("family", ["gaussian", "shell", "two_state", "worm_like_chain"])
def test_every_family_has_the_mean_and_sd_that_it_was_given(family, mean_nm, spread):
    p = arrays(mean_nm=mean_nm, sd_nm=spread * mean_nm, near_fraction=0.3)
    nodes_nm, weights = components(DISTANCE_LAWS[family], p)
    mean = (weights * nodes_nm).sum()
    assert mean == pytest.approx(mean_nm, rel=1e-3)
    sd = np.sqrt((weights * (nodes_nm - mean) ** 2).sum())
    assert sd == pytest.approx(spread * mean_nm, rel=0.01)


def efficiency(transfer, order):
    rates, weights = over_orientations(*(np.array([[each]]) for each in (transfer, 1.0, order)))
    return (weights * rates / (1 + rates)).sum()


@pytest.mark.parametrize("transfer", [0.1, 1.0, 5.0, 300.0])
def test_static_orientations_give_the_exact_mean_efficiency(transfer):
    def over_one_angle(cosine):
        a = np.sqrt(1.5 * transfer * (1 + 3 * cosine**2))
        return 1 - np.arctan(a) / a

    assert efficiency(transfer, 1.0) == pytest.approx(quad(over_one_angle, 0, 1)[0], abs=3e-5)
    assert efficiency(transfer, 0.0) == pytest.approx(transfer / (1 + transfer), abs=3e-5)


@pytest.mark.parametrize("transfer", [0.05, 0.7, 4.0, 60.0])
def test_frozen_dipoles_give_the_decay_of_all_their_angles(transfer):
    def decay(rates, weights):
        photons = (weights / (1 + rates)).reshape(1, 1, -1)
        return on_bins([Exponentials((1 + rates.reshape(1, -1)) / 3, photons / photons.sum())])[0]

    x, w = np.polynomial.legendre.leggauss(200)
    kappa_squared = np.outer(1 + 3 * x**2, (x + 1) ** 2 / 4)
    found = decay(*over_orientations(*(np.array([[each]]) for each in (transfer, 1.0, 1.0))))
    assert plain.chi_squared(found, decay(1.5 * transfer * kappa_squared, np.outer(w, w))) < 2


@pytest.mark.parametrize("order", [0.3, 0.62, 0.9])
def test_partly_frozen_dipoles_match_wobbling_ones_drawn_at_random(order):
    rng, n = np.random.default_rng(0), 400_000
    axes = rng.standard_normal((2, n, 3))
    axes /= np.linalg.norm(axes, axis=2, keepdims=True)
    # Each dipole's mean outer product with itself, contracted with the dipole tensor.
    donor, acceptor = order * axes[..., None] * axes[..., None, :] + (1 - order) / 3 * np.eye(3)
    field = np.array([1, 1, -2])
    odds = 3 * np.einsum("nij,i,j,nij->n", donor, field, field, acceptor)
    assert efficiency(2.0, order) == pytest.approx(np.mean(odds / (1 + odds)), abs=1e-3)


@pytest.mark.parametrize("beta", [0.3, 0.512, 0.8, 0.97, 1.0])
def test_stretched_exponential_follows_its_law(beta):
    lifetimes_ns, amplitudes = DECAY_LAWS["stretched"].components(arrays(tau_ns=2, beta=beta))
    t = np.geomspace(0.02, 10, 50)
    curve = np.exp(-t[:, None] / lifetimes_ns) @ amplitudes[0]
    assert curve == pytest.approx(np.exp(-((t / 2) ** beta)), rel=2e-3)


def test_mean_lifetimes_and_amplitudes_follow_from_intensities():
    law, p = DECAY_LAWS["2exp"], arrays(tau1_ns=1, tau2_ns=4, intensity1=0.2)
    derived = law.derived(p) | Fluorophore(law).derived(p)
    assert derived["amplitude1"] == pytest.approx(0.5)
    assert derived["amplitude_mean_tau_ns"] == pytest.approx(2.5)
    assert derived["intensity_mean_tau_ns"] == pytest.approx(3.4)


@needs_shared
def test_forster_radius_of_the_measured_spectra():
    cfp, yfp = (
        load_dye(fret_case.SHARED / f"data/spectra/spekcheck/{n}.csv") for n in ("CFP", "YFP")
    )
    assert forster_radius_nm(cfp, yfp, 1.33) == pytest.approx(4.89, abs=0.01)
