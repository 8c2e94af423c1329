from copy import deepcopy

import numpy as np
import pytest
from scipy import stats

from labloop.core.errors import InputError
from labloop.core.measurement import Measurement
from labloop.core.space import Choices, Range
from labloop.inference.smc import infer
from labloop.models.noise import Normal
from tests.models.building import build, data_at, means
from tests.models.exact import EXACT, cases, smc_evidence

PRIORS = {"a": "uniform(1, 3)", "s": "uniform(0.2, 0.5)"}
NOISES = {
    "normal(s)": lambda mean, s: stats.norm(mean, s),
    "normal(s * mean)": lambda mean, s: stats.norm(mean, s * mean),
    "student_t(5, s)": lambda mean, s: stats.t(5, mean, s),
    "log_normal(s)": lambda mean, s: stats.lognorm(s, scale=mean),
    "poisson": lambda mean, s: stats.poisson(mean),
}


def log_density(distribution, y):
    return distribution.logpmf(y) if hasattr(distribution.dist, "pmf") else distribution.logpdf(y)


def line(noise, n):
    hypothesis = build(mean="a * x + 1", noise=noise, priors=PRIORS)
    particles = hypothesis.sample_prior(n, np.random.default_rng(0))
    values = hypothesis.parameters(particles)
    return hypothesis, particles, lambda x: NOISES[noise](values["a"] * x + 1, values["s"])


@pytest.mark.parametrize("noise", NOISES)
def test_likelihood_matches_scipy_with_replicates_and_in_blocks(noise):
    hypothesis, particles, exact = line(noise, 300)
    rng = np.random.default_rng(1)
    x, y = rng.integers(0, 2000, 3000) / 200, rng.integers(1, 20, 3000)
    data = data_at("x", x, y)
    found = hypothesis.likelihood(data[:1000], [], data[1000:])(particles)
    terms = log_density(exact(x[:, None]), y[:, None])
    assert found == pytest.approx(np.array([terms[:1000].sum(0), [0] * 300, terms[1000:].sum(0)]))


def test_a_copy_such_as_a_worker_gets_pools_its_replicates_too(monkeypatch):
    hypothesis, particles, _ = line("normal(s)", 10)
    data = data_at("x", [1] * 50, np.linspace(2, 4, 50))
    expected = hypothesis.likelihood(data)(particles)
    monkeypatch.setattr(Normal, "log_density", None)  # Only unpooled readings need it.
    assert np.array_equal(deepcopy(hypothesis).likelihood(data)(particles), expected)


@pytest.mark.parametrize("noise", NOISES)
def test_predictive_matches_scipy(noise):
    hypothesis, particles, exact = line(noise, 4000)
    predictive = hypothesis.predict(particles, [{"x": 5.0}, {"x": 2.0}, {"x": 5.0}])
    columns = [exact(5.0), exact(2.0), exact(5.0)]
    assert predictive.mean == pytest.approx(np.column_stack([c.mean() for c in columns]))
    assert predictive.variance == pytest.approx(
        np.column_stack([c.var() for c in columns]), rel=1e-5
    )
    outcomes = predictive.draw(np.random.default_rng(2))
    z = (outcomes - predictive.mean) / np.sqrt(predictive.variance)
    assert np.cov(z.T) == pytest.approx(np.eye(3), abs=0.2)
    assert z.mean() == pytest.approx(0, abs=0.04)
    expected = sum(log_density(c, outcomes[:7, [i]]) for i, c in enumerate(columns))
    assert predictive.log_density(outcomes[:7]) == pytest.approx(expected)


@pytest.mark.parametrize("noise", NOISES)
def test_the_model_check_is_uniform_for_the_truth_and_fails_a_wrong_curve(noise):
    hypothesis = build(mean="a * x + 1", noise=noise, priors={**PRIORS, "s": 0.1})
    rng, x = np.random.default_rng(0), np.linspace(0, 10, 10)
    truth = hypothesis.priors.unconstrain({"a": np.full(2000, 2.0)})
    outcomes = hypothesis.predict(truth[:40], [{"x": each} for each in x]).draw(rng)
    p_values = [hypothesis.fit_p_value(truth, data_at("x", x, y), rng) for y in outcomes]
    assert stats.kstest(p_values, "uniform").pvalue > 0.001
    wrong = data_at("x", x, outcomes[0, ::-1])
    assert (
        hypothesis.fit_p_value(infer(hypothesis, wrong, 300, rng).draws(300, rng), wrong, rng)
        < 0.001
    )


@pytest.mark.parametrize("seed", range(3))
def test_example_evidences_are_right(seed):
    for hypothesis, data in cases():
        found = smc_evidence(hypothesis, data, 1000, np.random.default_rng(seed))
        assert found == pytest.approx(EXACT[hypothesis.name], abs=0.3)


def test_a_stated_error_replaces_the_scale_for_its_measurement_only():
    hypothesis, particles, exact = line("normal(s)", 5)
    data = [*data_at("x", [1, 1], [3, 4], sd=2.0), *data_at("x", [1], [2.5])]
    stated = stats.norm(exact(1).mean(), 2)
    expected = stated.logpdf(3) + stated.logpdf(4) + exact(1).logpdf(2.5)
    assert hypothesis.likelihood(data)(particles)[0] == pytest.approx(expected)


def test_a_stated_error_is_in_the_readings_unit_under_log_normal_noise():
    hypothesis = build(mean="500", noise="log_normal(1)")
    _, variance = hypothesis.expectations(data_at("x", [1], [500], sd=25.0))(np.empty((1, 0)))
    assert np.sqrt(variance) == pytest.approx(25, rel=0.01)


def test_vector_outcomes_have_a_mean_and_a_noise_for_each_value():
    hypothesis = build(mean=["a * x", "2"], noise=["normal(s)", "normal(mean)"], priors=PRIORS)
    assert means(hypothesis, "x", [1, 3], a=2, s=0.3).tolist() == [[2, 2, 6, 2]]
    particles = hypothesis.priors.unconstrain({"a": 2, "s": 0.3})
    found = hypothesis.likelihood(data_at("x", [3], [[5, 1, 7, 4]]))(particles)
    assert found == pytest.approx(
        stats.norm([6, 2, 6, 2], [0.3, 2, 0.3, 2]).logpdf([5, 1, 7, 4]).sum()
    )
    with pytest.raises(InputError, match="has 2 value.*not 3"):
        hypothesis.likelihood(data_at("x", [3], [[1, 2, 3]]))


def test_a_table_picks_the_mean_and_noise_by_observable():
    variables = {"observable": Choices(("p", "q", "r")), "x": Range(0, 10)}
    noise = {"r": "normal(3)", "p": "normal(1)", "q": "normal(2)"}
    hypothesis = build(variables, mean={"q": "2 * x", "p": "x", "r": "log(-x)"}, noise=noise)
    settings = [{"observable": name, "x": 5.0} for name in "qp"]
    predictive = hypothesis.predict(np.empty((1, 0)), settings)
    assert (predictive.mean.tolist(), predictive.variance.tolist()) == ([[10, 5]], [[4, 1]])


def test_a_failing_formula_costs_only_its_particles_and_is_counted():
    hypothesis = build(mean="sqrt(a) * x", noise="normal(1e6)", priors={"a": "uniform(-1, 3)"})
    rng = np.random.default_rng(0)
    posterior = infer(hypothesis, data_at("x", [1], [1]), 2000, rng)
    assert posterior.n_failed == pytest.approx(500, abs=70)
    assert posterior.log_evidence == pytest.approx(
        np.log(0.75 * stats.norm(0, 1e6).pdf(0)), abs=0.05
    )
    predictive = hypothesis.predict(hypothesis.priors.unconstrain({"a": [-0.5, 1]}), [{"x": 1}])
    assert np.isnan(predictive.draw(rng)).ravel().tolist() == [True, False]
    assert np.isneginf(predictive.log_density(np.ones((1, 1)))).tolist() == [[True, False]]


@pytest.mark.parametrize(("noise", "y"), [("poisson", 1.5), ("poisson", -1), ("log_normal(s)", 0)])
def test_an_impossible_value_is_objected_to_and_has_no_likelihood(noise, y):
    hypothesis, particles, _ = line(noise, 3)
    measurement = Measurement({"x": 1}, np.array([y], dtype=float))
    assert "only" in hypothesis.objection(measurement)
    assert np.isneginf(hypothesis.likelihood([measurement])(particles)).all()
    assert np.isneginf(
        hypothesis.predict(particles, [{"x": 1}]).log_density(measurement.values[None])
    ).all()


def test_simulation_names_a_missing_or_misspelt_parameter():
    hypothesis, rng = (
        build(mean="rate * x", priors={"rate": "normal(0, 1)"}),
        np.random.default_rng(0),
    )
    with pytest.raises(InputError, match="needs a value for rate"):
        hypothesis.simulate({}, {"x": 1}, rng)
    with pytest.raises(InputError, match="did you mean 'rate'"):
        hypothesis.simulate({"rate": 1, "rat": 2}, {"x": 1}, rng)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"mean": "b * x"}, r"s.toml: hypotheses.h.mean: unknown name 'b'"),
        ({"maen": "x"}, "did you mean 'mean'"),
        ({}, "exactly one of mean, function and pymc"),
        ({"mean": "x", "noise": None}, "noise: this key is missing"),
        ({"mean": "x", "noise": 0.1}, r'noise: write "normal\(sd\)"'),
        ({"mean": "x", "noise": "normal(0, 1)"}, "takes 1"),
        ({"mean": "x", "noise": "normal(0)"}, "not positive"),
        ({"mean": "log(-x)"}, "no trial draw"),
        ({"mean": "x", "priors": {"x": 1}}, "both a design variable and a parameter"),
        ({"mean": ["x", "x"], "noise": ["normal(1)", "poisson"]}, "one kind of noise"),
        ({"mean": ["x"] * 3, "noise": ["normal(1)"] * 2}, "each of the 3"),
        ({"mean": {"p": "x"}}, "add to .design."),
        ({"mean": "p", "define": {"p": "q", "q": "p"}}, "depend on each other"),
        ({"mean": "x", "initial": {"y": 1}}, "add rates"),
        ({"mean": "y", "rates": {"y": "1"}, "initial": {"Y": 1}}, "did you mean 'y'"),
        ({"mean": "y", "rates": {"y": "1"}, "initial": {"y": "y"}}, "cannot depend on the state"),
        ({"mean": "y", "rates": {"y": "1"}, "start": 1}, "earlier start"),
        (
            {"mean": "y", "rates": {"y": "u"}, "inputs": {"u": {"times": [1]}}},
            "same number of values",
        ),
    ],
)
def test_a_faulty_table_is_refused_with_its_place_and_mend(table, message):
    with pytest.raises(InputError, match=message):
        build(**table)
