"""Noise with memory, against dense multivariate normals."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from scipy.special import logsumexp, softmax
from scipy.stats import kstest, multivariate_normal, poisson
from scipy.stats import t as student

import labloop
from labloop.core.errors import InputError
from labloop.core.measurement import Measurement
from labloop.instruments.basic import Unobserved
from labloop.models.memory import FROM_TABLE
from labloop.models.noise import NORMAL, Noise
from labloop.study.noise import with_noise_memory
from tests.campaign.studies import LINE, build, drive

MANUAL = {"kind": "manual"}


def default_covariances(n, n_values=1):
    """The default's prior weights and covariances, written out from the manual."""
    order = np.arange(n)
    lags, eye = abs(order[:, None] - order), np.eye(n)
    walks = [q**2 * np.minimum.outer(order, order) for q in (0.03, 0.08, 0.2, 0.5)]
    correlated = [rho**lags for rho in (0.5, 0.8, 0.9, 0.97)] + [0.6 * 0.9**lags + 0.4 * eye]
    own = [np.kron(c, np.eye(n_values)) for c in (eye, *correlated, *(eye + w for w in walks))]
    if n_values == 1:
        return np.array([0.4, *[0.04] * 5, *[0.1] * 4]), own
    common = [(s * rho**lags, 1 - s) for rho, s in ((0.5, 0.3), (0.9, 0.1), (0.9, 0.6))]
    shared = [
        np.kron(level, np.ones((n_values, n_values))) + white * own[0]
        for level, white in (*common, *((w, 1) for w in walks))
    ]
    return np.array([0.4, *[0.025] * 5, *[0.05] * 4, *[0.025] * 3, *[0.05] * 4]), own + shared


def hypothesis_of(table=LINE, **tables):
    return build(hypotheses={"h": table}, instrument=MANUAL, **tables).analysis.hypotheses[0]


def series(x, y):
    pairs = enumerate(zip(x, y, strict=True), 1)
    return [Measurement({"x": float(at)}, np.ravel(value), number=n) for n, (at, value) in pairs]


def correlated_noise(rho, n, rng):
    lags = abs(np.arange(n)[:, None] - np.arange(n))
    return np.linalg.cholesky(rho**lags) @ rng.standard_normal(n)


@pytest.mark.parametrize(("logarithmic", "n_values"), [(False, 1), (True, 2), (False, 17)])
def test_the_likelihood_is_the_mixture_of_normals_whole_or_step_by_step(logarithmic, n_values):
    rng = np.random.default_rng(0)
    noise = f"{'log_normal' if logarithmic else 'normal'}(s * (1 + x))"
    priors = {"b": "uniform(1, 2)", "s": "uniform(0.1, 0.3)"}
    h = hypothesis_of(
        {"mean": ["b * x", *["b"] * (n_values - 1)], "noise": noise, "priors": priors}
    )
    x = rng.integers(1, 4, 12)
    shape = np.c_[x, np.ones((12, n_values - 1))]
    y = 1.5 * shape * rng.uniform(0.8, 1.2, shape.shape)
    particles, data = h.sample_prior(5, rng), series(x, y)
    weights, covariances = default_covariances(12, n_values)
    normals = [multivariate_normal(cov=each) for each in covariances]
    transform, exact = np.log if logarithmic else np.asarray, []
    for b, s in zip(*map(h.parameters(particles).get, "bs"), strict=True):
        sd = np.repeat(s * (1 + x), n_values)
        deviates = (transform(y) - transform(b * shape)).ravel() / sd
        log_density = logsumexp([each.logpdf(deviates) for each in normals], b=weights)
        exact.append(log_density - np.log(sd).sum() - logarithmic * np.log(y).sum())
    assert h.likelihood(data)(particles)[0] == pytest.approx(exact)
    total, carried = 0.0, ()
    for n in range(12):
        increment, carried = h.advance(particles, carried * (n != 5), data[:n], data[n : n + 1])
        total += increment
    assert total == pytest.approx(exact)


def test_rows_of_a_table_are_independent_unless_a_correlation_is_stated():
    x, y = np.array([1, 2, 3, 1]), np.array([1.7, 3.3, 4.7, 1.6])
    told = [replace(each, details={FROM_TABLE: True}) for each in series(x, y)]
    earlier = [replace(each, number=None) for each in series(x, y)]
    lags = abs(np.arange(4)[:, None] - np.arange(4))
    for analysis, rho in (({}, 0.0), ({"noise_memory": "none"}, 0.0), ({"noise_memory": 0.7}, 0.7)):
        h = hypothesis_of(analysis=analysis)
        found = h.likelihood(told, earlier)(h.priors.unconstrain({"b": 1.5}))
        assert found == pytest.approx(multivariate_normal(1.5 * x, 0.04 * rho**lags).logpdf(y))


@pytest.mark.parametrize("seed", range(3))
def test_a_campaign_finds_the_exact_evidence_error_bar_and_kind_of_noise(seed):
    rng = np.random.default_rng(seed)
    x = rng.integers(0, 4, 40)
    y = 1.5 * x + 0.2 * correlated_noise(0.8, 40, rng)
    campaign = labloop.Campaign(build(hypotheses={"line": LINE}), seed)
    for at, value in zip(x.tolist(), y, strict=True):
        campaign.tell({"x": at}, value)
    weights, covariances = default_covariances(40)
    terms = [multivariate_normal(cov=4 * np.outer(x, x) + 0.04 * c).logpdf(y) for c in covariances]
    log_evidence = logsumexp(terms, b=weights)
    weights = weights * np.exp(terms - log_evidence)
    solved = np.array([np.linalg.solve(0.04 * each, x) for each in covariances])
    variances = 1 / (solved @ x + 0.25)
    means = solved @ y * variances
    sd = np.sqrt(weights @ (variances + (means - weights @ means) ** 2))
    summary = campaign.summary()
    line = summary["hypotheses"]["line"]
    assert line["log_evidence"] == pytest.approx(log_evidence, abs=0.3)
    assert line["parameters"]["b"]["mean"] == pytest.approx(weights @ means, abs=0.3 * sd)
    assert line["parameters"]["b"]["sd"] == pytest.approx(sd, rel=0.15)
    assert summary["noise"]["correlated"] == pytest.approx(weights[1:6].sum(), abs=0.05)


def test_the_model_check_is_uniform_under_the_stated_correlation():
    h, rng = hypothesis_of(analysis={"noise_memory": 0.9}), np.random.default_rng(0)
    x, truth = np.arange(20) % 4, h.priors.unconstrain({"b": 1.5})
    datasets = (series(x, 1.5 * x + 0.2 * correlated_noise(0.9, 20, rng)) for _ in range(200))
    assert kstest([h.fit_p_value(truth, data, rng) for data in datasets], "uniform").pvalue > 0.01


def test_the_forecast_is_the_conditional_normal_of_the_next_reading():
    campaign = labloop.Campaign(build(hypotheses={"line": LINE}, analysis={"noise_memory": 0.9}))
    campaign.tell({"x": 3}, 4.7)
    ensemble = campaign.state().ensemble
    particle = ensemble.analysis.hypotheses[0].priors.unconstrain({"b": 1.5})
    (forecast,) = ensemble.analysis.forecast([particle], ensemble.data)([{"x": 1}])
    assert forecast.mean.item() == pytest.approx(1.5 + 0.9 * 0.2)
    assert forecast.variance.item() == pytest.approx(0.04 * (1 - 0.81))


def simulated(**noise):
    return {"kind": "simulated", "truth": "line", "parameters": {"b": 1.5}, "noise": noise}


def test_the_search_interleaves_once_the_noise_shows_a_memory():
    tables = {"hypotheses": {"line": LINE}, "instrument": simulated(correlation=0.9)}
    tables |= {"target": {"quantity": "b", "sd": 1e-4}, "stop": {"max_measurements": 30}}
    x = [each.setting["x"] for each in drive(build(**tables))[0].data]
    assert np.abs(np.diff(x[-11:])).tolist() == [3] * 10


def test_disturbed_noise_has_the_stated_sizes():
    def deviates(**noise):
        instrument = build(instrument=simulated(**noise)).rig.twin(0)
        return np.array([instrument.acquire({"x": 0}, None).values[0] for _ in range(1500)]) / 0.2

    z = deviates(correlation=0.8)
    assert (z.std(), np.corrcoef(z[1:], z[:-1])[0, 1]) == pytest.approx((1, 0.8), abs=0.08)
    steps = np.diff(deviates(drift=3, trend=0.5))
    assert (steps.mean(), steps.std()) == pytest.approx((0.5, 11**0.5), abs=0.2)
    assert np.mean(abs(deviates(outliers=0.1)) > 5) == pytest.approx(0.1, abs=0.025)


def test_a_resumed_instrument_and_campaign_continue_exactly():
    study = build(instrument=simulated(correlation=0.9, drift=0.1, outliers=0.3, outlier_size=1))
    first, second, campaign = study.rig.twin(4), study.rig.twin(4), labloop.Campaign(study)
    for n in range(12):
        campaign.tell(measurement := first.acquire({"x": n % 4}, Unobserved()))
        second.remember(measurement)
    assert campaign.beliefs.posteriors[0].carried
    restored = labloop.Campaign.restore(study, 0, campaign.measurements, campaign.snapshot())
    campaign.tell(first.acquire({"x": 2}, Unobserved()))
    restored.tell(second.acquire({"x": 2}, Unobserved()))
    assert restored.standing() == campaign.standing()


def test_no_hypothesis_has_a_memory_if_one_cannot():
    class Plain(Noise):
        log_density, moments, draw = NORMAL.log_density, NORMAL.moments, NORMAL.draw

    rivals = [hypothesis_of(), replace(hypothesis_of(), name="plain", noise=Plain())]
    assert all(each.independent for each in with_noise_memory(rivals, {}, "study"))
    with pytest.raises(InputError, match="noise_memory.*plain cannot be correlated"):
        with_noise_memory(rivals, {"noise_memory": 0.5}, "study")


def likelihoods(h, datasets):
    (truth,) = h.sample_prior(1, np.random.default_rng(0))
    return np.exp(h.likelihood(*(series([0] * len(y), y) for y in datasets))(truth[None])[:, 0])


@pytest.mark.parametrize(
    ("mean", "noise", "most"),
    [(0.3, "poisson", 9), (4, "poisson", 26), (0.5, "binomial(1)", 1), (0.9, "binomial(12)", 12)],
)
def test_the_chances_of_a_series_of_counts_sum_to_one(mean, noise, most):
    h = hypothesis_of({"mean": f"{mean} + 0 * b", "noise": noise, "priors": LINE["priors"]})
    pairs = np.array([*product(range(most + 1), repeat=2)], dtype=float)
    chances = likelihoods(h, pairs)
    assert chances.sum() == pytest.approx(1, abs=1e-5)
    assert chances @ pairs == pytest.approx(chances @ pairs[:, 0], rel=0.02), "the mean stays"
    assert np.cov(pairs.T, aweights=chances)[0, 1] > 0


def test_a_stated_correlation_of_many_counts_moves_the_next_mean():
    table = {"mean": "400 + 0 * b", "noise": "poisson", "priors": LINE["priors"]}
    (found,) = likelihoods(hypothesis_of(table, analysis={"noise_memory": 0.7}), [[430.0, 410.0]])
    assert found == pytest.approx(poisson.pmf([430, 410], [400, 400 + 0.7 * 30]).prod(), rel=0.01)


@pytest.mark.parametrize("dof", [1, 4, 30])
def test_student_noise_with_a_memory_has_a_density_that_follows_all_but_outliers(dof):
    h = hypothesis_of({"mean": "0 * b", "noise": f"student_t({dof}, 2)", "priors": LINE["priors"]})
    quantiles = student.ppf((np.arange(400) + 0.5) / 400, dof, scale=2)

    def next_reading(earlier):
        before, *after = likelihoods(h, [earlier, *([*earlier, y] for y in quantiles)])
        return np.array(after) / before / student.pdf(quantiles, dof, scale=2) / 400

    assert likelihoods(h, [[3.0]]) == pytest.approx(student.pdf(3, dof, scale=2))
    following = next_reading([0.5, 1.0, 2.0, 2.0, 2.5])
    assert following.sum() == pytest.approx(1, abs=0.005)
    assert following[quantiles > 0].sum() > 0.65
    assert next_reading([0.0, 2000.0])[quantiles > 0].sum() == pytest.approx(0.5, abs=0.05)


OFFSET = {"c": "normal(0, 1)"}
# A mean with an offset c in sds, and its noise.
FAMILIES = {
    "student_t": ("c", "student_t(4, 1)"),
    "poisson": ("400 + 20 * c", "poisson"),
    "binomial": ("0.5 + c / 20", "binomial(100)"),
    "long outcome": (["c"] * 20, "normal(1)"),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_drift_leaves_the_error_bar_honest_and_passes_the_model_check(family):
    mean, noise = FAMILIES[family]
    table = {"mean": mean, "noise": noise, "priors": OFFSET}
    instrument = {"kind": "simulated", "truth": "h", "parameters": {"c": 0}}
    study = build(hypotheses={"h": table}, instrument=instrument | {"noise": {"drift": 0.15}})
    c, rng = np.linspace(-3, 3, 301), np.random.default_rng(0)

    def fitted(h, data):
        grid = h.priors.unconstrain({"c": c})
        weights = softmax(h.likelihood(data)(grid)[0])
        p_value = h.fit_p_value(grid[rng.choice(len(c), 40, p=weights)], data, rng)
        return (weights @ c) ** 2 / (weights @ (c - weights @ c) ** 2), p_value

    (h,), results = study.analysis.hypotheses, []
    for seed in range(10):
        twin = study.rig.twin(seed)
        data = series([0] * 80, [twin.acquire({"x": 0}, None).values for _ in range(80)])
        results.append([fitted(h, data), fitted(replace(h, memory=None), data)])
    (misses, p_values), (naive_misses, _) = np.moveaxis(results, 0, -1)
    assert np.median(misses) ** 0.5 < 1.2 < 2.5 < np.median(naive_misses) ** 0.5
    assert p_values.min() > 0.001


def test_a_drift_that_all_values_share_is_not_taken_for_an_offset():
    rivals = {
        name: {"mean": [mean] * 8, "noise": "normal(1)", "priors": OFFSET}
        for name, mean in (("none", "0 * c"), ("offset", "c"))
    }
    campaign = labloop.Campaign(build(hypotheses=rivals, instrument=MANUAL))
    rng = np.random.default_rng(0)
    for n in range(20):
        campaign.tell({"x": 0}, 0.1 * n + rng.standard_normal(8))
    summary = campaign.summary()
    assert summary["hypotheses"]["none"]["probability"] > 0.4
    assert summary["noise"]["drifting"] > 0.9


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_is_refined_with_forecasts_that_follow_the_level(family):
    mean, noise = FAMILIES[family]
    table = {"mean": mean, "noise": noise, "priors": {"c": "normal(0, 0.01)"}}
    instrument = {"kind": "simulated", "truth": "h", "parameters": {"c": 0}}
    study = build(
        hypotheses={"h": table},
        instrument=instrument | {"noise": {"trend": 0.1}},
        stop={"max_measurements": 25},
    )
    campaign, _ = drive(study)
    ensemble, (h,) = campaign.state().ensemble, study.analysis.hypotheses
    (forecast,) = ensemble.analysis.forecast(ensemble.populations, ensemble.data)([{"x": 0}])
    plain = h.predict(ensemble.populations[0], [{"x": 0}])
    assert campaign.cycle == 25
    assert 0.7 < np.mean((forecast.mean - plain.mean) / plain.variance**0.5) < 3.5


@pytest.mark.parametrize("value", [1, -1.5, "some", True, float("nan")])
def test_a_memory_that_is_no_correlation_is_refused(value):
    with pytest.raises(InputError, match='analysis.noise_memory: give "none", or'):
        build(analysis={"noise_memory": value})


@pytest.mark.parametrize("real_share", [1.0, 0.5, 0.3])
def test_white_noise_smaller_than_stated_leaves_the_error_bar_about_right(real_share):
    """Small residuals pass for correlation, which is boldest where settings alternate."""
    h, rng, x = hypothesis_of(), np.random.default_rng(0), np.arange(14) % 2
    b = np.linspace(-0.5, 0.5, 401)
    grid, misses = h.priors.unconstrain({"b": b}), []
    for _ in range(200):
        (log_weights,) = h.likelihood(series(x, rng.normal(0, 0.2 * real_share, 14)))(grid)
        weights = np.exp(log_weights - logsumexp(log_weights))
        misses.append((weights @ b) ** 2 / (weights @ (b - weights @ b) ** 2))
    assert 0.75 < np.sqrt(np.mean(misses)) < 1.35
