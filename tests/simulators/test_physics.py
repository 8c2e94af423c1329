"""The simulator's light against closed forms and the reference curves."""

import json
from pathlib import Path

import numpy as np
import pytest
from labloop_simulators import kinetics
from labloop_simulators.optics import UNIT_RATE_HZ
from labloop_simulators.section import Faults
from scipy.integrate import quad
from scipy.stats import exponnorm

from labloop.core.errors import InputError
from labloop.instruments.protocol import RigContext, Truth
from tests.drivers.rigs import Log, at, make_context, make_rig
from tests.paths import SHARED

needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="needs ../shared")
DECAY_STUDY = RigContext("study.toml", Path, ("exposure_s",))


def optics(model, parameters, faults=None, context=None, more=None, **section):
    simulation = {"truth": None, "model": model, "parameters": parameters, "raman": 0}
    return (
        make_rig(simulation | (more or {}), faults, context, **section)._simulation.bench(0)._optics
    )


def reconvolved(tau_ns, edges_ns, period_ns=50.0, centre_ns=2.0):
    curve = exponnorm(tau_ns / 0.1, centre_ns, 0.1)
    return -sum(np.diff(curve.sf(edges_ns + n * period_ns)) for n in range(60))


def chi_squared(curve, exact, photons=1e8):
    curve, exact = photons * curve / curve.sum(), photons * exact / exact.sum()
    return ((curve - exact) ** 2 / (exact + 1)).sum()


@needs_shared
@pytest.mark.parametrize("channel", ["donor", "acceptor"])
@pytest.mark.parametrize(
    ("model", "shape"),
    [("gaussian", {"mean_nm": 5.0, "sd_nm": 0.8}), ("shell", {"r1_nm": 3.0, "r2_nm": 6.5})],
)
def test_fret_curves_match_the_reference(model, shape, channel):
    facts = json.loads((SHARED / "reference/fret.json").read_text(encoding="utf-8"))
    share, donor, acceptor = facts["channels_as_donor_share_donor_gain_acceptor_gain"][channel]
    curves = np.genfromtxt(SHARED / "reference/fret_curves.csv", delimiter=",", names=True)
    irf = {"centre_ns": 2.0, "sd_ns": 0.08}
    light = optics(model, {"donor_tau1_ns": 3.0} | shape, bins=4096, irf=irf)
    light._dye = lambda role, *_: (share, donor) if role == "donor" else (1 - share, acceptor)
    curve = light.signal_hz("main", 433, 475, 0.0)
    assert chi_squared(curve, curves[f"{model}_{channel}"]) < 2


@pytest.mark.parametrize("tau_ns", [0.05, 3.0, 40.0])
def test_one_exponential_is_exact_with_earlier_pulses_and_a_shift(tau_ns):
    light = optics("1exp", {"tau1_ns": tau_ns}, {"shift_ns": 0.013}, DECAY_STUDY, bins=8192)
    curve = light.signal_hz("main", None, None, 0.0)
    assert chi_squared(curve, reconvolved(tau_ns, np.linspace(0, 50, 8193), 50, 2.013), 1e7) < 2
    assert curve.sum() == pytest.approx(UNIT_RATE_HZ, rel=1e-6)


def test_a_stretched_exponential_with_beta_of_one_is_an_exponential():
    light = optics("stretched", {"tau_ns": 20.0, "beta": 1.0}, None, DECAY_STUDY, bins=4096)
    curve = light.signal_hz("main", None, None, 0.0)
    assert chi_squared(curve, reconvolved(20.0, np.linspace(0, 50, 4097))) < 2


def test_bins_beyond_the_period_stay_empty():
    rig = make_rig(bins=4096, bin_width_ns=0.013)
    counts = rig.twin(0).acquire(at(exposure_s=500), Log()).values
    assert counts[:3846].all() and not counts[3847:].any()


def yields(model, static=False, **values):
    light = kinetics.emitters(
        model, kinetics.Parameters(values | {"order_parameter": float(static)}, "test"), Faults()
    )
    ends = np.array([0.0, 50.0])
    return [-np.diff(part(ends, 50.0))[0] for part in (light.donor, light.sensitised_acceptor)]


@pytest.mark.parametrize("acceptor_tau_ns", [3.1, 1.25])  # At 1.25 ns the two rates coincide.
def test_half_is_transferred_at_the_forster_distance(acceptor_tau_ns):
    assert yields("single", mean_nm=4.9, acceptor_tau_ns=acceptor_tau_ns) == pytest.approx(
        [0.5] * 2
    )


def test_static_orientations_transfer_less_as_the_isotropic_distribution_says():
    def density(k2):
        outer = np.log(np.sqrt(k2) + np.sqrt(k2 - 1)) if k2 > 1 else 0
        return (np.log(2 + np.sqrt(3)) - outer) / (2 * np.sqrt(3 * k2))

    exact = quad(lambda k2: density(k2) * 1.5 * k2 / (1 + 1.5 * k2), 0, 4, points=[1])[0]
    assert yields("single", True, mean_nm=4.9)[1] == pytest.approx(exact, abs=1e-3)


@pytest.mark.parametrize("sd_nm", [0.05, 0.8, 1.29])
def test_a_shell_has_the_stated_moments(sd_nm):
    r_nm, weights = kinetics.distances(
        "shell", kinetics.Parameters({"mean_nm": 5, "sd_nm": sd_nm}, "")
    )
    mean_nm = weights @ r_nm
    assert (mean_nm, np.sqrt(weights @ (r_nm - mean_nm) ** 2)) == pytest.approx(
        (5, sd_nm), rel=1e-3
    )


def test_a_long_flexible_chain_has_the_gaussian_chains_size():
    values = kinetics.Parameters({"contour_nm": 100, "persistence_nm": 0.4}, "")
    r_nm, weights = kinetics.distances("worm_like_chain", values)
    assert weights @ r_nm**2 == pytest.approx(2 * 100 * 0.4, rel=0.03)


def test_rates_follow_the_spectra():
    light = optics("gaussian", {"mean_nm": 5, "sd_nm": 0.8})
    donor = make_context().dyes["donor"]
    for excitation_nm, emission_nm in ((433, 475), (400, 540)):
        absorbed = np.interp(excitation_nm, donor.wavelength_nm, donor.absorption)
        emitted = np.interp(emission_nm, donor.wavelength_nm, donor.emission)
        rate_hz = light.signal_hz("donor_only", excitation_nm, emission_nm, 0.0).sum()
        assert rate_hz == pytest.approx(UNIT_RATE_HZ * absorbed * emitted, rel=1e-6)


def test_a_shifted_acceptor_is_the_same_dye_at_other_wavelengths():
    plain, shifted = (
        optics("single", {"mean_nm": 5.0}, {"acceptor_shift_nm": nm}) for nm in (0, 3)
    )
    assert shifted._dye("acceptor", 473, 513) == pytest.approx(plain._dye("acceptor", 470, 510))
    assert shifted._dye("donor", 473, 513) == plain._dye("donor", 473, 513)


def test_a_bandpass_averages_the_spectra_over_a_triangle():
    plain, wide = (optics("single", {"mean_nm": 5.0}, {"bandpass_nm": nm}) for nm in (0, 10))
    gaps_nm = np.linspace(-10, 10, 201)
    sharp = [plain._dye("acceptor", 470 + gap, 505 + gap) for gap in gaps_nm]
    expected = np.average(sharp, axis=0, weights=10 - np.abs(gaps_nm))
    assert wide._dye("acceptor", 470, 505) == pytest.approx(expected, rel=0.005)
    assert expected[1] > 1.15 * plain._dye("acceptor", 470, 505)[1]


def test_a_blank_shows_the_raman_band_only():
    light = optics("single", {"mean_nm": 5}, more={"raman": 0.02})
    on_band, beside = (light.signal_hz("blank", 440, nm, 0.0).sum() for nm in (517.4, 560))
    assert on_band == pytest.approx(0.02 * UNIT_RATE_HZ, rel=1e-3) and beside < 1e-3


def test_pile_up_times_only_the_first_photon():
    light = optics("single", {"mean_nm": 5}, {"pile_up": True})
    signal_hz = light.signal_hz("reference", 433, 475, 0.0)
    signal_hz *= 1e6 / signal_hz.sum()
    recorded_hz = light.recorded_hz(signal_hz, 0.0)
    assert recorded_hz.sum() == pytest.approx(20e6 * (1 - np.exp(-0.05)))
    assert recorded_hz[600] / signal_hz[600] == pytest.approx(np.exp(-0.05), rel=1e-3)


def test_a_truth_given_to_the_twin_overrides_and_may_hold_more():
    rig = make_rig()
    near, far = (
        rig.twin(0, Truth("shell", {"mean_nm": mean_nm, "unknown": 1})).acquire(at(), Log())
        for mean_nm in (3.5, 8.0)
    )
    assert (
        far.values[100:].sum() / far.values.sum()
        > 1.5 * near.values[100:].sum() / near.values.sum()
    )


@needs_shared
def test_a_measured_response_brings_its_axis_and_places_the_pulse():
    context = make_context(folder=SHARED / "data/decays/horiba_atto550")
    rig = make_rig(context=context, irf={"file": "irf.txt"}, bins=None, repetition_mhz=8)
    counter, counts = rig.photon_counter, rig.twin(0).acquire(at(exposure_s=50), Log()).values
    assert counter.bin_width_ns == pytest.approx(0.0274, abs=1e-4) and len(counts) == 4096
    assert 0 < counts.argmax() - counter.irf.argmax() < 15
    assert counts[:900].mean() < 3  # Dark counts alone: the file's floor is not light.


@pytest.mark.parametrize(
    ("simulation", "message"),
    [
        ({"truth": "gausian"}, "did you mean 'gaussian'"),
        ({"parameters": {"mean_nm": 5}}, "parameters: add sd_nm"),
        ({"parameters": {"mean_nm": 5, "sd_nm": 1, "forster": 5}}, "did you mean 'forster_nm'"),
        ({"truth": "shell", "parameters": {"mean_nm": 5, "sd_nm": 1.4}}, "at most 1.291 nm"),
        ({"truth": None, "model": "twostate"}, "did you mean 'two_state'"),
        ({"faults": {"dead_device": {"role": "shuter"}}}, "did you mean 'shutter'"),
    ],
)
def test_a_bad_truth_is_explained(simulation, message):
    with pytest.raises(InputError, match=message):
        make_rig(simulation)
