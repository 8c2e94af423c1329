"""Noise with memory, against dense multivariate normals."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import kstest, multivariate_normal

import labloop
from labloop.core.errors import InputError
from labloop.core.measurement import Measurement
from labloop.instruments.basic import Unobserved
from labloop.models.memory import FROM_TABLE
from tests.campaign.studies import CURVE, LINE, build, drive

MANUAL = {"kind": "manual"}


def default_covariances(n):
    """The default's prior weights and covariances, written out from the manual."""
    order = np.arange(n)
    lags, eye = abs(order[:, None] - order), np.eye(n)
    correlated = [rho**lags for rho in (0.5, 0.8, 0.9, 0.97)] + [0.6 * 0.9**lags + 0.4 * eye]
    drifting = [eye + q**2 * np.minimum.outer(order, order) for q in (0.03, 0.08, 0.2, 0.5)]
    return np.array([0.4, *[0.04] * 5, *[0.1] * 4]), [eye, *correlated, *drifting]


def hypothesis_of(table=LINE, **tables):
    return build(hypotheses={"h": table}, instrument=MANUAL, **tables).analysis.hypotheses[0]


def series(x, y):
    pairs = enumerate(zip(x, y, strict=True), 1)
    return [Measurement({"x": float(at)}, np.ravel(value), number=n) for n, (at, value) in pairs]


def correlated_noise(rho, n, rng):
    lags = abs(np.arange(n)[:, None] - np.arange(n))
    return np.linalg.cholesky(rho**lags) @ rng.standard_normal(n)


@pytest.mark.parametrize("logarithmic", [False, True])
def test_the_likelihood_is_the_mixture_of_normals_whole_or_step_by_step(logarithmic):
    rng = np.random.default_rng(0)
    noise = f"{'log_normal' if logarithmic else 'normal'}(s * (1 + x))"
    priors = {"b": "uniform(1, 2)", "s": "uniform(0.1, 0.3)"}
    h = hypothesis_of({"mean": ["b * x", "b"], "noise": noise, "priors": priors})
    x = rng.integers(1, 4, 12)
    y = 1.5 * np.c_[x, np.ones(12)] * rng.uniform(0.8, 1.2, (12, 2))
    particles, data = h.sample_prior(5, rng), series(x, y)
    weights, covariances = default_covariances(12)
    transform, exact = np.log if logarithmic else np.asarray, []
    for b, s in zip(*map(h.parameters(particles).get, "bs"), strict=True):
        residuals, sd = transform(y) - transform(b * np.c_[x, np.ones(12)]), s * (1 + x)
        normals = [multivariate_normal(cov=np.outer(sd, sd) * each) for each in covariances]
        terms = [each.logpdf(residuals.T).sum() for each in normals]
        exact.append(logsumexp(terms, b=weights) - logarithmic * np.log(y).sum())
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
    rivals = {"line": LINE, "curve": {**CURVE, "noise": "student_t(4, 0.2)"}}
    assert all(each.independent for each in build(hypotheses=rivals).analysis.hypotheses)
    with pytest.raises(InputError, match="noise_memory.*curve does not have"):
        build(hypotheses=rivals, analysis={"noise_memory": 0.5})
    with pytest.raises(InputError, match="instrument.noise.*curve has another kind"):
        build(hypotheses=rivals, instrument=simulated(drift=0.1))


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
