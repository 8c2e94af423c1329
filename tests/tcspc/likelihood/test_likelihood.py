from dataclasses import replace

import numpy as np
import pytest
from scipy.special import logsumexp

from labloop.inference.smc import infer
from labloop.tcspc.catalogue import Catalogue, Model, Pair
from labloop.tcspc.laws.decays import DECAY_LAWS
from labloop.tcspc.laws.distances import DISTANCE_LAWS
from labloop.tcspc.likelihood.histogram import pool
from labloop.tcspc.likelihood.hypothesis import Population
from labloop.tcspc.likelihood.noise import PhotonNoise, Sample
from labloop.tcspc.likelihood.response import Response
from labloop.tcspc.likelihood.shared_terms import SharedTerms
from labloop.tcspc.likelihood.terms import SampleTerms, Terms
from tests.tcspc import fret_case, plain
from tests.tcspc.laws.test_curves import needs_shared

RESPONSE = Response(plain.counter())


def decay_model(kind, terms=Terms(), response=RESPONSE, roles=("main",), **priors):  # noqa: B008
    noise = PhotonNoise({role: Sample(role, response) for role in roles}, terms)
    return Catalogue(noise).hypothesis(Model(kind, DECAY_LAWS[kind], priors))


def lifetime(model, data, rng):
    values = model.parameters(infer(model, data, 400, rng).particles)["tau1_ns"]
    return values.mean(), values.std()


@pytest.mark.parametrize("photons", [1e4, 1e6, 1e8])
@pytest.mark.parametrize("seed", range(3))
def test_likelihood_ratios_match_the_exact_poisson_ones(photons, seed):
    data = plain.histogram(plain.exponential(1 / 3), photons, np.random.default_rng(seed))
    model = decay_model("1exp", fret_case.IDEAL)
    lifetimes_ns = 3 * (1 + np.linspace(-3, 3, 7) / np.sqrt(photons))
    exact = np.array(
        [
            data.values @ np.log(0.998 * plain.exponential(1 / tau) + 0.002 / 4096)
            for tau in lifetimes_ns
        ]
    )
    fast = model.likelihood([data])(model.priors.unconstrain({"tau1_ns": lifetimes_ns}))[0]
    assert fast - logsumexp(fast) == pytest.approx(exact - logsumexp(exact), abs=0.6)


@needs_shared
def test_reference_bayes_factor():
    factors = [fret_case.log_bayes_factor(seed) for seed in range(3)]
    assert factors == pytest.approx([fret_case.LOG_BAYES_FACTOR] * 3, abs=0.7)


def faulty(rate, rng, photons=1e7, **setting):
    curve = plain.exponential(rate, shift_ns=0.08, widening=1.1)
    curve += 0.02 * plain.exponential(1e4, shift_ns=0.08, widening=1.1)
    curve *= np.exp(-0.01 * np.cumsum(curve)) * (1 + 0.003 * np.sin(np.arange(4096) / 40))
    return plain.histogram(curve, photons, rng, **setting)


@pytest.mark.parametrize("seed", range(3))
def test_a_faulty_rig_does_not_make_a_second_lifetime(seed):
    rng = np.random.default_rng(seed)
    data = [faulty(1 / 4, rng)]

    def gain(terms):
        one, two = (infer(decay_model(kind, terms), data, 300, rng) for kind in ("1exp", "2exp"))
        return two.log_evidence - one.log_evidence

    assert gain(Terms()) < 1
    assert gain(
        Terms(irf_errors=False, discrepancy=0.0, scatter=fret_case.Term(), afterpulses=0.0)
    ) > np.log(100)


@pytest.mark.parametrize("scatter", [0.005, 0.01, 0.02])
@pytest.mark.parametrize("seed", range(4))
def test_scattered_light_is_not_taken_for_an_earlier_decay(scatter, seed):
    rng = np.random.default_rng(seed)
    shift_ns = rng.uniform(-0.05, 0.05)
    slow, rise, prompt = (plain.exponential(k, shift_ns=shift_ns) for k in (1 / 3.1, 1, 1e4))
    data = plain.histogram(1.2 * slow - 0.2 * rise + scatter * prompt, 1e7, rng)
    anchor = pool([data], RESPONSE, Terms()).anchor
    assert anchor.shift_bins * RESPONSE.counter.bin_width_ns == pytest.approx(shift_ns, abs=0.02)
    assert anchor.coordinates[-1] / 1e7 == pytest.approx(scatter, abs=0.004)


@pytest.mark.parametrize(("period_ns", "tau_ns"), [(2.0, 0.03), (50.0, 3.0), (20_000.0, 1500.0)])
def test_default_priors_find_lifetimes_on_any_scale(period_ns, tau_ns):
    rng = np.random.default_rng(0)
    data = [plain.histogram(plain.exponential(1 / tau_ns, period_ns), 1e6, rng)]
    mean, sd = lifetime(decay_model("1exp", response=Response(plain.counter(period_ns))), data, rng)
    assert abs(mean - tau_ns) < 3 * sd < 0.06 * tau_ns


def test_a_plot_does_not_hide_a_missing_lifetime_in_the_shift():
    rng, model = np.random.default_rng(0), decay_model("1exp")
    data = [plain.histogram(0.3 * plain.exponential(2) + 0.7 * plain.exponential(0.25), 2e6, rng)]
    particle = model.priors.unconstrain({"tau1_ns": 4.0})
    assert model.fitted(particle, data)[0].reduced_chi_squared() > 5


def test_dead_channels_are_left_out():
    rng = np.random.default_rng(0)
    data = plain.histogram(plain.exponential(1 / 8), 1e7, rng, background=0.05)
    data.values[:60] = data.values[3500:] = 0
    data.values[3490:3500] //= 3
    model = decay_model("1exp")
    assert lifetime(model, [data], rng)[0] == pytest.approx(8, rel=0.01)
    assert model.noise.observe([data]).discrepancy.rough < 0.003


def test_precision_levels_off_however_the_photons_are_split():
    rng, model = np.random.default_rng(0), decay_model("1exp")
    data = [
        plain.histogram(plain.exponential(1 / 3), 1e8, rng, emission_nm=480 + k) for k in range(16)
    ]
    assert lifetime(model, data, rng)[1] > 0.6 * lifetime(model, data[:1], rng)[1]


@pytest.mark.parametrize("seed", range(3))
def test_many_settings_do_not_add_up_to_a_bias(seed):
    rng = np.random.default_rng(seed)
    data = [plain.histogram(plain.exponential(1 / 3), 1e7, rng, emission_nm=k) for k in range(40)]
    mean, sd = lifetime(decay_model("1exp"), data, rng)
    assert abs(mean - 3) < 2 * sd


def test_a_reference_dye_sizes_the_discrepancy():
    rng, noise = np.random.default_rng(0), decay_model("1exp", roles=("main", "reference")).noise
    clean = plain.exponential(1 / 4)
    warped = clean * (1 + 0.03 * np.sin(3 * np.log(np.abs(np.arange(4096) - 164) + 20)))
    sizes = [
        noise.observe([plain.histogram(curve, 2e7, rng, sample="reference")]).discrepancy.smooth
        for curve in (clean, warped)
    ]
    assert sizes[0] < 0.003 and sizes[1] > 0.01


def test_a_blank_keeps_the_buffers_light_out_of_the_decay():
    rng, buffer = np.random.default_rng(0), plain.exponential(1 / 0.8)
    details = {"live_s": 100.0}
    sample = plain.histogram(plain.exponential(1 / 4) + 0.2 * buffer, 1.2e6, rng, sample="main")
    blank = plain.histogram(buffer, 2e5, rng, sample="blank")
    data = [replace(each, details=details) for each in (sample, blank)]
    model = decay_model(
        "1exp", Terms(sample=SampleTerms(at_magic_angle=True)), roles=("main", "blank")
    )
    with_blank = infer(model, data, 300, rng).particles
    assert model.parameters(with_blank)["tau1_ns"].mean() == pytest.approx(4, rel=0.02)
    bare = decay_model("1exp", Terms(afterpulses=0.0))
    without = infer(bare, data[:1], 300, rng).particles
    assert (
        bare.fit_p_value(without, data[:1], rng) < 0.001 < model.fit_p_value(with_blank, data, rng)
    )


def test_a_flat_component_cannot_hide_a_wrong_decay():
    data = [plain.histogram(plain.exponential(1 / 2), 1e6, np.random.default_rng(0))]
    model = decay_model("2exp")
    values = {"tau1_ns": [2.0, 3.0], "tau2_ns": [49.0, 49.0], "intensity1": [0.9999, 0.001]}
    right, hidden = model.likelihood(data)(model.priors.unconstrain(values))[0]
    assert hidden < right - 1000


@pytest.mark.parametrize("widening", [1.0, 2.0])
@pytest.mark.parametrize(("kind", "pair"), [("3exp", None), ("shell", Pair(4.9, 1))])
def test_ordered_and_cut_priors_are_normalised(widening, kind, pair):
    catalogue = Catalogue(decay_model("1exp").noise, pair)
    model = replace(
        catalogue.hypothesis(Model(kind, (DECAY_LAWS | DISTANCE_LAWS)[kind])), widening=widening
    )
    wider, rng = replace(model, widening=1.3 * widening), np.random.default_rng(0)
    draws = wider.sample_prior(20_000, rng)
    assert np.exp(model.log_prior(draws) - wider.log_prior(draws)).mean() == pytest.approx(
        1, abs=0.03
    )


@pytest.mark.parametrize("scale", [np.max, np.sum, lambda irf: irf.max() / 100])
def test_a_normalised_irf_is_cleaned_like_its_counts(scale):
    counter = plain.counter()
    irf = plain.histogram(counter.irf, 2e5, np.random.default_rng(0), background=0.03).values
    counted, scaled = (
        Response(replace(counter, irf=each)).pulse for each in (irf, irf / scale(irf))
    )
    assert scaled.shape == pytest.approx(counted.shape, abs=1e-4)
    assert scaled.variance.sum() == pytest.approx(counted.variance.sum(), rel=0.15)
    assert not RESPONSE.pulse.measured


def test_summaries_are_as_far_apart_as_the_decays_in_all_the_noise():
    rng = np.random.default_rng(0)
    data = [faulty(1 / 3, rng, emission_nm=nm) for nm in (500, 520, 600)]
    model = decay_model("1exp", Terms(sample=SampleTerms()))
    points = model.priors.unconstrain({"tau1_ns": [2.9, 3.1]})
    joint = model.noise.observe(data).joint
    pairs = zip(joint.parts, Population(model, points).departures(joint), strict=True)
    gap = np.concatenate([part.basis @ (both[1] - both[0]) for part, both in pairs])
    covariance = np.eye(len(gap))
    for key, block in {k: v for part in joint.parts for k, v in part.shared.items()}.items():
        columns = np.vstack([part.shared.get(key, 0 * block) for part in joint.parts])
        covariance += columns @ columns.T
    found = np.square(np.diff(model.summaries(data)(points))).sum()
    assert found == pytest.approx(gap @ np.linalg.solve(covariance, gap), rel=0.01)


@pytest.mark.parametrize("keys", [["ab", "bc", "d", "", "abe"], ["ab"], ["a", "a"], []])
def test_shared_terms_have_their_exact_covariance(keys):
    rng = np.random.default_rng(0)
    histograms = [{key: rng.standard_normal((7, 3)) for key in each} for each in keys]
    terms = SharedTerms(histograms, [7] * len(keys))
    whole = np.zeros((len(keys), 7, terms.n))
    for rows, columns in zip(whole, histograms, strict=True):
        for key, block in columns.items():
            rows[:, terms.places[key]] = block
        assert terms.by_u({**columns, "new": rows}, 7) == pytest.approx(rows @ terms.root.T)
    precision = np.eye(terms.n) + (whole.mT @ whole).sum(axis=0)
    assert terms.root.T @ terms.root == pytest.approx(np.linalg.inv(precision))


def test_variants_that_share_a_simulation_keep_their_own_likelihoods():
    rng = np.random.default_rng(0)
    data, model = [faulty(1 / 3, rng)], decay_model("2exp")
    particles = model.sample_prior(5, rng)
    tail_only = replace(model, noise=model.noise.with_terms(tail_only=True))
    for variant in (tail_only, replace(model, widening=2)):
        apart = np.vstack([each.likelihood(data)(particles) for each in (model, variant)])
        assert model.likelihood_beside(variant, data)(particles) == pytest.approx(apart)
    other_priors = replace(model, priors=decay_model("2exp", tau1_ns="uniform(1, 2)").priors)
    assert model.likelihood_beside(other_priors, data) is None
