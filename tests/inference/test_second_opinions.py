import numpy as np
import pytest

from labloop.core import workers
from labloop.inference.profile import profile_likelihoods
from labloop.inference.smc import infer
from labloop.inference.thermodynamic import thermodynamic_evidence
from tests.design.exact import example
from tests.models.building import build, data_at
from tests.models.exact import EXACT, POLYNOMIAL_DATA


@pytest.fixture(params=["thermodynamic", "pymc"])
def evidence(request):
    if request.param == "thermodynamic":
        return thermodynamic_evidence
    pytest.importorskip("pymc")
    from labloop.inference.pymc_smc import pymc_evidence

    return pymc_evidence


def test_second_opinions_find_the_polynomial_evidences(evidence):
    for seed, hypothesis in enumerate(example("polynomial").analysis.hypotheses):
        found = evidence(hypothesis, POLYNOMIAL_DATA, 1000, np.random.default_rng(seed))
        assert found == pytest.approx(EXACT[hypothesis.name], abs=0.5)


def test_second_opinions_cope_with_failures_and_a_likelihood_of_billions_of_nats(evidence):
    hypothesis = build(mean="sqrt(a)^2", noise="normal(1e-6)", priors={"a": "uniform(-6, 4)"})
    found = evidence(hypothesis, data_at("x", [0], [1]), 1000, np.random.default_rng(0))
    assert found == pytest.approx(np.log(0.1), abs=0.6)


def profiles_of(hypothesis, data, seed=0, workers=None):
    rng = np.random.default_rng(seed)
    draws = infer(hypothesis, data, 300, rng).draws(300, rng)
    return profile_likelihoods(hypothesis, hypothesis.priors, data, draws, rng, workers).by_name


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("slope", ["normal(0, 100)", "uniform(a - 20, a + 20)", "log_normal(0, 2)"])
def test_profile_intervals_of_a_line_are_those_of_least_squares(slope, seed):
    hypothesis = build(mean="a + b * x", priors={"a": "normal(0, 1)", "b": slope})
    x = np.linspace(5, 10, 8)
    y = 1 + 2 * x + np.random.default_rng(seed).normal(0, 0.1, 8)
    best, covariance = np.polyfit(x, y, 1, w=np.full(8, 10), cov="unscaled")
    found = profiles_of(hypothesis, data_at("x", x, y), seed)
    for name, centre, sd in zip("ba", best, np.sqrt(np.diag(covariance)), strict=True):
        bounds = (np.array([found[name].low, found[name].high]) - centre) / sd
        assert bounds == pytest.approx([-1.96, 1.96], abs=0.05)
        assert found[name].identified


def test_profiles_are_the_same_when_workers_share_them(monkeypatch):
    priors = dict.fromkeys("abc", "normal(0, 3)")
    hypothesis = build(mean="a + b * x + c * x^2", priors=priors)
    data = data_at("x", [0, 1, 2, 3], [1.0, 2.1, 4.9, 10.2])
    alone = profiles_of(hypothesis, data)
    monkeypatch.setattr(workers, "_WORTH_SHARING_S", 0.0)
    shared = profiles_of(hypothesis, data, workers=workers.Workers(2))
    for name in priors:
        assert shared[name].rise == pytest.approx(alone[name].rise)
        assert shared[name].values == pytest.approx(alone[name].values)


def test_a_rate_too_fast_to_see_has_only_a_lower_bound():
    hypothesis = build(mean="1 - exp(-k * x)", priors={"k": "log_uniform(0.01, 1000)"})
    found = profiles_of(hypothesis, data_at("x", [1], [1]))["k"]
    assert (found.low, found.high) == (pytest.approx(-np.log(0.196), rel=0.02), None)
