"""Titrations, spectra, rotations and temperature, against closed forms."""

import tomllib

import numpy as np
import pytest
from scipy.stats import norm

import labloop
from labloop.core.measurement import Measurement
from labloop.inference.smc import infer
from labloop.instruments.basic import Unobserved
from labloop.instruments.protocol import Truth
from labloop.tcspc.likelihood.hypothesis import Population
from labloop.tcspc.report.series import SeriesCharts
from tests.paths import CONFIG
from tests.tcspc import plain

MANUAL = {"kind": "manual", "repetition_mhz": 20, "bins": 1024}
MANUAL |= {"irf": {"centre_ns": 2.0, "sd_ns": 0.08}}
CUVETTES = {"q0": {"quencher_mm": 0}, "q50": {"quencher_mm": 50}, "q100": {"quencher_mm": 100}}
PAIR = {"donor": "CFP", "acceptor": "YFP", "donor_lifetimes": 1, "orientation": "unknown"}


def example(name, **changes):
    tables = tomllib.loads((CONFIG / f"{name}.toml").read_text(encoding="utf-8"))
    tables |= {"plans": None} | changes
    return labloop.build_study(**{key: table for key, table in tables.items() if table})


def flawless(name, **simulation):
    tables = tomllib.loads((CONFIG / f"{name}.toml").read_text(encoding="utf-8"))["instrument"]
    tables["simulation"] |= {"ordinary_faults": False, "dark_hz": 0} | simulation
    return tables


def decay(terms, seed, live_s=10.0, transmission=1.0, **setting):
    """Counts of (photons a second, lifetime) terms, by a computation that nothing else uses."""
    curve = sum(hz * plain.exponential(1 / tau_ns, n_bins=1024) for hz, tau_ns in terms)
    exposure_s = (live_s or 10.0) * transmission
    counts = np.random.default_rng(seed).poisson(exposure_s * np.maximum(curve, 0) + 1.0)
    details = {"live_s": live_s, "transmission": transmission} if live_s else {}
    return Measurement({**setting, "exposure_s": 10.0}, counts.astype(float), details=details)


def titrated(dynamic, static, seed=0, **options):
    factors = {name: each["quencher_mm"] / 1e3 for name, each in CUVETTES.items()}
    return [
        decay(
            [(5e4 / (1 + dynamic * c) / (1 + static * c), 5 / (1 + dynamic * c))],
            [seed, k],
            sample=name,
            **options,
        )
        for k, (name, c) in enumerate(factors.items())
    ]


def posterior(hypothesis, data):
    rng = np.random.default_rng(0)
    found = infer(hypothesis, data, 300, rng)
    return found.log_evidence, found.draws(300, rng)


def assert_covers(hypothesis, draws, **truth):
    values = hypothesis.parameters(draws)
    for name, (value, widest_sd) in truth.items():
        assert abs(values[name].mean() - value) < 3 * values[name].std() < 3 * widest_sd, name


def charts(study, hypothesis, draws, data):
    found = SeriesCharts(study.experiment.sample, hypothesis, draws, data)
    return {chart.stem: chart for chart in found}


@pytest.fixture(scope="module")
def titration():
    return example("titration", samples=CUVETTES, instrument=MANUAL)


def particle(hypothesis, **values):
    return hypothesis.priors.unconstrain(dict.fromkeys(hypothesis.priors.names, 1.0) | values)


@pytest.mark.parametrize("transmission", [1.0, 0.25])
@pytest.mark.parametrize("static", [3.0, 8.0])
def test_two_rates_have_the_likelihood_of_their_log_ratio(titration, static, transmission):
    both = titration.analysis.hypotheses[2]
    data = [titrated(20, 8, live_s=40, transmission=transmission)[0], titrated(20, 8)[2]]
    guess = particle(both, tau0_ns=5, stern_volmer_per_m=20, static_per_m=static)
    # Two cuvettes and their drifts, the inner filter, stray light and one filter of the attenuator.
    sds = [0.03, 0.03, 0.01, 0.01, 0.05, 0.01 * (3 * 1.8 - 1), 0.1 * np.log(transmission)]
    sd, comparison = np.linalg.norm(sds), both.comparison(data)
    (residual,) = comparison.residuals(Population(both, guess))
    assert sd * residual == pytest.approx([np.log((1 + static / 10) / 1.8)], abs=0.01)
    found = comparison.log_likelihood(Population(both, guess))
    assert found == pytest.approx(norm(0, sd).logpdf(sd * residual), abs=0.01)


@pytest.mark.parametrize(("seed", "dynamic", "static"), [(1, 20, 0), (2, 0, 10), (3, 20, 8)])
def test_each_kind_of_quenching_leads_where_it_is_true(titration, seed, dynamic, static):
    data, hypotheses = titrated(dynamic, static, seed), titration.analysis.hypotheses
    log_evidences, draws = zip(*(posterior(each, data) for each in hypotheses), strict=True)
    true = bool(dynamic) + 2 * bool(static) - 1
    assert log_evidences[true] - max(np.delete(log_evidences, true)) > 3
    constants = {"stern_volmer_per_m": (dynamic, 1.5), "static_per_m": (static, 2)}
    assert_covers(hypotheses[true], draws[true], **{k: v for k, v in constants.items() if v[0]})

    chart = charts(titration, hypotheses[true], draws[true], data)["stern-volmer"]
    lifetimes, _, intensities, line = chart.curves
    molar = np.array([0, 0.05, 0.1])
    assert lifetimes.y == pytest.approx(1 + dynamic * molar, rel=0.04)
    assert intensities.y == pytest.approx((1 + dynamic * molar) * (1 + static * molar), rel=0.02)
    assert line.low[-1] < intensities.y[-1] < line.high[-1]


def test_decays_without_a_live_time_say_nothing_of_static_quenching(titration):
    both, data = titration.analysis.hypotheses[2], titrated(20, 8, live_s=None)
    guesses = particle(both, tau0_ns=5, stern_volmer_per_m=20, static_per_m=np.array([3, 300]))
    assert np.ptp(both.likelihood(data)(guesses)) < 1e-6
    assert "no live time" in titration.analysis.diagnosis.limit(data, [], {})


def test_bare_counts_were_taken_for_the_exposure_unless_their_peak_is_a_preset(titration):
    campaign, (first, *_) = labloop.Campaign(titration), titrated(20, 8)
    assert campaign.measurement_at(first.setting, first.values).details["live_s"] == 10
    preset = np.round(first.values * 10_000 / first.values.max())
    assert "live_s" not in campaign.measurement_at(first.setting, preset).details


@pytest.mark.parametrize("seed", range(3))
def test_cuvettes_counted_up_to_one_peak_do_not_pass_for_dynamic_quenching(titration, seed):
    rng, rates = np.random.default_rng(seed), titration.analysis.hypotheses[0].intensities
    told, noise = labloop.Campaign(titration).measurement_at, titration.analysis.hypotheses[0].noise
    timed, preset = titrated(20, 8, seed), rng.uniform(2500, 9000)
    counts = (each.values / each.values.max() * preset * rng.uniform(1, 1.04) for each in timed)
    data = [told(each.setting, c.round()) for each, c in zip(timed, counts, strict=True)]
    assert not rates.measured(noise, data)
    assert len(rates.measured(noise, [told(each.setting, each.values) for each in timed])) == 3


def test_rates_that_no_quenching_explains_fail_the_model_check(titration):
    dynamic, rng = titration.analysis.hypotheses[0], np.random.default_rng(0)
    guess = particle(dynamic, tau0_ns=5, stern_volmer_per_m=20)
    assert dynamic.fit_p_value(guess, titrated(20, 0), rng) > 0.01
    # The operator opened the slits for the dimmer cuvettes.
    brighter = titrated(20, -4)
    assert dynamic.fit_p_value(guess, brighter, rng) < 1e-3
    assert "slits" in titration.analysis.diagnosis.misfit(brighter, 0, guess)


def test_only_a_new_cuvette_is_forecast_to_show_static_quenching(titration):
    dynamic, static, both = titration.analysis.hypotheses
    values = {"tau0_ns": np.full(4, 5.0), "stern_volmer_per_m": 20, "static_per_m": 8}
    particles = [particle(each, **values) for each in (dynamic, static, both)]
    data = titrated(20, 8)
    for seen, sds in ((data[:1], np.log(1.8) / 0.067), (data[::2], 0)):
        first, _, second = titration.analysis.forecast(particles, seen)([data[2].setting])
        assert np.linalg.norm(first.mean[0] - second.mean[0]) == pytest.approx(sds, abs=0.3)


def test_a_prior_may_be_a_formula_of_what_the_cuvettes_carry():
    priors = {"tau1_ns": "tau0_ns / (1 + k * quencher_mm)", "tau0_ns": 5, "k": "uniform(0, 0.1)"}
    hypotheses = {"own": {"decay": "1exp", "priors": priors}}
    study = example("titration", samples=CUVETTES, instrument=MANUAL, hypotheses=hypotheses)
    (own,), data = study.analysis.hypotheses, titrated(20, 8)
    _, draws = posterior(own, data)
    assert_covers(own, draws, k=(0.02, 0.001), tau1_ns_at_q100=(5 / 3, 0.05))
    (curve,) = charts(study, own, draws, data)["series-1"].curves
    assert list(curve.x) == [0, 50, 100] and curve.y == pytest.approx([5, 2.5, 5 / 3], rel=0.04)


def test_the_simulated_titration_follows_stern_and_volmer():
    twin = example("titration", instrument=flawless("titration")).rig.twin(0)
    free, quenched = (
        twin.acquire({"sample": name, "exposure_s": 20}, Unobserved()).values
        for name in ("q0", "q100")
    )
    assert free.sum() / quenched.sum() == pytest.approx(3 * 1.8, rel=0.01)
    time_ns = (np.arange(1024) + 0.5) * 50 / 1024 - 2
    assert np.average(time_ns, weights=quenched) == pytest.approx(5 / 3, rel=0.01)


def test_a_simulated_titration_follows_the_formulas_of_its_hypothesis():
    priors = {"intensity1": "1 / (1 + quencher_mm / half_mm)", "half_mm": "uniform(1, 99)"}
    values = {"tau1_ns": 1, "tau2_ns": 4, "half_mm": 25}
    twin = example(
        "titration",
        hypotheses={"binding": {"decay": "2exp", "priors": priors}},
        instrument=flawless("titration", truth="binding", parameters=values),
    ).rig.twin(0)
    counts = twin.acquire({"sample": "q100", "exposure_s": 20}, Unobserved()).values
    time_ns = (np.arange(1024) + 0.5) * 50 / 1024 - 2
    assert np.average(time_ns, weights=counts) == pytest.approx(0.2 * 1 + 0.8 * 4, rel=0.005)


def polarised(angle_deg, seed, sample, tau_ns, rotations, g_factor=1.3):
    vertical = np.cos(np.radians(angle_deg)) ** 2
    hz = 5e4 * (vertical + (1 - vertical) / g_factor)
    terms = [(hz, tau_ns)]
    for size, theta_ns in rotations:
        faded_ns = 1 / (1 / tau_ns + 1 / theta_ns)
        terms.append((hz * (3 * vertical - 1) * size * faded_ns / tau_ns, faded_ns))
    return decay(terms, [seed, angle_deg], sample=sample, polariser_deg=float(angle_deg))


def test_two_rotations_and_the_g_factor_are_found():
    study, turning = example("anisotropy", instrument=MANUAL), [(0.15, 1.0), (0.2, 12.0)]
    data = [polarised(angle, 0, "dye", 4.0, []) for angle in (0, 90)]
    data += [polarised(angle, 1, "protein", 3.0, turning) for angle in (0, 90)]
    two = study.analysis.hypotheses[1]
    found = [posterior(each, data) for each in study.analysis.hypotheses]
    assert found[1][0] - found[0][0] > 4.6
    assert_covers(two, found[1][1], theta1_ns=(1, 0.3), theta2_ns=(12, 8), g_factor=(1.3, 0.06))
    points, _ = charts(study, two, found[1][1], data)["anisotropy-1"].curves
    exact = sum(size * np.exp(-points.x / theta_ns) for size, theta_ns in turning)
    assert np.median(np.abs(points.y - exact)) < 0.02 and points.x[-1] > 10


@pytest.mark.parametrize("tau_ns", [4.0, 20.0])
def test_the_simulated_anisotropy_follows_perrin_even_with_earlier_pulses(tau_ns):
    truth = Truth("one", {"tau1_ns": tau_ns, "theta1_ns": 6, "anisotropy0": 0.36, "g_factor": 1.2})
    twin = example("anisotropy", instrument=flawless("anisotropy")).rig.twin(0, truth)
    settings = ({"sample": "protein", "polariser_deg": a, "exposure_s": 100} for a in (0, 90))
    vv, vh = (twin.acquire(setting, Unobserved()).values.sum() for setting in settings)
    assert (vv - 1.2 * vh) / (vv + 2.4 * vh) == pytest.approx(0.36 / (1 + tau_ns / 6), abs=0.001)


def test_a_polarised_control_measures_how_frozen_a_pairs_dyes_are():
    design = {"excitation_nm": {"choices": [433]}, "emission_nm": {"choices": [475]}}
    design |= {"polariser_deg": {"choices": [0, 54.7, 90]}, "exposure_s": {"choices": [10]}}
    samples = {"pair": {}, "donor": {"role": "donor_only"}, "dye": {"role": "reference"}}
    values = {"mean_nm": 5, "order_parameter": 0.6, "g_factor": 1.2}
    study = labloop.build_study(
        design=design,
        hypotheses={"single": {"distance": "single"}},
        fret=PAIR,
        samples=samples,
        instrument=flawless("anisotropy", truth="single", parameters=values),
    )
    opening = [(each["sample"], each["polariser_deg"]) for each in study.analysis.opening]
    assert opening == [("dye", 0), ("dye", 90), ("donor", 0), ("donor", 90), ("pair", 54.7)]
    assert "magic angle" in study.space.objection({**study.analysis.opening[0], "sample": "pair"})
    (single,), twin = study.analysis.hypotheses, study.rig.twin(0)
    data = [twin.acquire(setting, Unobserved()) for setting in study.analysis.opening[:4]]
    assert_covers(single, posterior(single, data)[1], order_parameter=(0.6, 0.06))


def test_each_species_gets_its_spectrum():
    light_hz = {480.0: (9e4, 1e4), 530.0: (4e4, 6e4), 580.0: (5e3, 3e4)}
    design = {"emission_nm": {"choices": [*light_hz]}, "exposure_s": {"choices": [10]}}
    study = example("spectra", design=design, samples=None, instrument=MANUAL)
    assert [each["emission_nm"] for each in study.analysis.opening] == [*light_hz]
    data = [
        decay(zip(hz, (1.2, 4.5), strict=True), int(nm), emission_nm=nm)
        for nm, hz in light_hz.items()
    ]
    two = study.analysis.hypotheses[1]
    _, draws = posterior(two, data)
    assert_covers(two, draws, tau1_ns=(1.2, 0.1), tau2_ns=(4.5, 0.2))
    curves = charts(study, two, draws, data)["spectra"].curves
    assert np.transpose([c.y for c in curves]) == pytest.approx(
        np.array([*light_hz.values()]), abs=4e3
    )
    with pytest.raises(labloop.InputError, match="only where emission_nm is one of 480, 530, 580"):
        labloop.Campaign(study).tell(decay([(1e4, 3)], 0, emission_nm=500.0))


def test_the_lifetime_is_reported_at_each_temperature():
    def lifetime_ns(celsius):
        return 3 / (0.5 + 0.5 * np.exp(28 / 8.314462e-3 * (1 / 293.15 - 1 / (celsius + 273.15))))

    study, warm = example("temperature", samples=None, instrument=MANUAL), [10.0, 40.0, 70.0]
    data = [decay([(5e4, lifetime_ns(c))], int(c), temperature_c=c) for c in warm]
    (model,) = study.analysis.hypotheses
    _, draws = posterior(model, data)
    assert_covers(
        model, draws, activation_kj_per_mol=(28, 3), mean_tau_ns_at_60=(lifetime_ns(60), 0.05)
    )
    points, _ = charts(study, model, draws, data)["temperature"].curves
    assert points.y == pytest.approx(lifetime_ns(np.array(warm)), rel=0.03)


def test_a_temperature_study_does_not_give_up_after_one_temperature():
    study = example("temperature", inference={"particles": 200})
    campaign, twin = labloop.Campaign(study, 1), study.rig.twin(1)
    for _ in study.analysis.opening:
        campaign.tell(twin.acquire(campaign.ask().setting, Unobserved()))
    assert campaign.ask().setting["temperature_c"] != 20
    assert "reference" in study.space.objection({**study.analysis.opening[0], "temperature_c": 50})


def test_a_law_may_rise_from_nothing(tmp_path):
    (tmp_path / "rise.py").write_text(
        "import numpy as np\nfrom labloop.tcspc.laws import DecayLaw\n"
        "law = DecayLaw({'a_ns': 'uniform(0.3, 2)', 'b_ns': 'uniform(2, 8)'},"
        " lambda p: (np.hstack([p['a_ns'], p['b_ns']]), np.array([-1, 1])))"
    )
    study = example(
        "lifetimes",
        hypotheses={"rise": {"decay": f"{tmp_path / 'rise.py'}:law"}},
        samples=None,
        instrument=flawless("titration", truth="rise", parameters={"a_ns": 1, "b_ns": 4}),
    )
    (rise,), data = study.analysis.hypotheses, study.rig.twin(0)
    _, draws = posterior(rise, [data.acquire({"exposure_s": 10}, Unobserved())])
    assert_covers(rise, draws, a_ns=(1, 0.2), b_ns=(4, 0.2), intensity_mean_tau_ns=(5, 0.2))


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("titration", {"samples": {"a": {"quencher_mM": 0}}}, "did you mean 'quencher_mm'"),
        ("titration", {"samples": CUVETTES | {"b": {}}}, "samples.b: add its quencher_mm"),
        ("titration", {"samples": {"a": {"quencher_mm": -1}}}, "a number, 0 or more"),
        ("titration", {"samples": {"a": {"quencher_mm": "5 mM"}}}, "a number, 0 or more"),
        ("titration", {"samples": {"a": {"quencher_mm": 5}}}, "two different values"),
        ("titration", {"samples": {"a": {}, "b": {}}}, "or to each sample"),
        ("titration", {"samples": {"0.5": {}, "0_5": {}}}, "differ only in punctuation"),
        ("spectra", {"design": {"exposure_s": {"choices": [5]}}}, "emission_nm"),
        ("spectra", {"hypotheses": {"a": {"decay": "2exp", "lifetimes": 2}}}, "remove it"),
        (
            "spectra",
            {"hypotheses": {"a": {"decay": "2exp", "scopes": {"intensity2": "emission_nm"}}}},
            "Put intensity1 under scopes",
        ),
        ("anisotropy", {"hypotheses": {"a": {"decay": "1exp"}}}, "need each other"),
        ("anisotropy", {"design": {"polariser_deg": {"choices": [0]}}}, "need each other"),
    ],
)
def test_a_mistaken_series_is_named(name, changes, message):
    with pytest.raises(labloop.InputError, match=message):
        example(name, instrument=MANUAL, **changes)
