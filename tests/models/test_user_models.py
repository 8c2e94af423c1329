import math
import os
import re
import time
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from typer.testing import CliRunner

from labloop.cli.app import app
from labloop.core.errors import InputError
from labloop.core.space import Choices
from labloop.core.workers import Workers
from tests.models.building import build, data_at, means
from tests.models.exact import EXACT, POLYNOMIAL_DATA, smc_evidence
from tests.paths import ROOT
from tests.wine import needs_windows_clock

PRIORS = {"a": "uniform(-1, 3)", "k": "uniform(0, 1)"}


@pytest.mark.parametrize(
    ("function", "mean", "takes_arrays"),
    [
        (lambda x, a, k: a * np.exp(-k * x), "a * exp(-k * x)", True),
        (lambda x, a, k: a * math.exp(-k * x), "a * exp(-k * x)", False),
        (lambda x, a, k: np.sum([a * x, k]), "a * x + k", False),
        (lambda x, a, k: (a * x, 2), ["a * x", "2"], True),
        (lambda x, a, k: np.array([a * x, k]), ["a * x", "k"], True),
        (lambda x, a, unused=5: math.sqrt(a) * x, "sqrt(a) * x", False),
        (lambda **given: given["k"] * given["x"], "k * x", True),
    ],
)
def test_a_function_gives_what_its_formula_gives(function, mean, takes_arrays):
    written, coded = build(mean=mean, priors=PRIORS), build(function=function, priors=PRIORS)
    particles = written.sample_prior(50, np.random.default_rng(0))
    data = data_at("x", [1, 2, 5], np.ones((3, written.n_values)))
    assert coded.likelihood(data)(particles) == pytest.approx(written.likelihood(data)(particles))
    assert coded.equations.mechanism.takes_arrays == takes_arrays


def test_an_exception_on_arrays_costs_only_the_particles_that_raise_it():
    def model(x, a):
        if np.any(a > 2.999):
            raise ArithmeticError
        return a * x

    hypothesis = build(function=model, priors=PRIORS)
    found = means(hypothesis, "x", [2], a=[1, 2.9999], k=0.5)
    assert found[:, 0] == pytest.approx([2, np.nan], nan_ok=True)


def test_a_file_may_use_dataclasses_and_its_neighbours(tmp_path):
    (tmp_path / "lab_constants.py").write_text("GAIN = 3\n", encoding="utf-8")
    (tmp_path / "m.py").write_text(
        "from dataclasses import dataclass\nfrom lab_constants import GAIN\n"
        "@dataclass\nclass Box:\n    y: 'float'\n"
        "def f(x, a):\n    return Box(GAIN * a * x).y\n",
        encoding="utf-8",
    )
    hypothesis = build(function=f"{tmp_path / 'm.py'}:f", priors=PRIORS)
    assert means(hypothesis, "x", [2], a=1, k=0.5) == pytest.approx(6)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("def g(x): return x", "defines no 'f'"),
        ("def f(x:", "cannot be imported: SyntaxError"),
        ("def f(x, aa): return x", "argument 'aa'.*did you mean 'a'"),
        ("def f(x):\n    return y", r"NameError.*m.py, line 2"),
        ("def f(x): pass", "returned None"),
        ("import random\ndef f(x): return random.random()", "different results"),
        ("f = 3", "expected a Python function"),
    ],
)
def test_faulty_code_is_explained_when_the_study_is_read(tmp_path, code, message):
    (tmp_path / "m.py").write_text(code, encoding="utf-8")
    with pytest.raises(InputError, match=f"hypotheses.h.function: .*{message}"):
        build(function=f"{tmp_path / 'm.py'}:f", priors=PRIORS)


@needs_windows_clock
def test_an_expensive_model_gives_the_same_on_one_core_two_and_a_dask_cluster():
    distributed = pytest.importorskip("distributed")

    def model(x, a):
        return math.sqrt(a) * x, os.getpid()

    def predict(workers):
        hypothesis = build(function=model, priors=PRIORS, workers=workers)
        slow = replace(hypothesis.equations.mechanism, seconds_each=1.0)
        hypothesis = replace(hypothesis, equations=replace(hypothesis.equations, mechanism=slow))
        values, processes = means(hypothesis, "x", [2], a=np.linspace(-0.9, 2.9, 37), k=0.5).T
        return values, os.getpid() in processes

    options = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": None}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        on_dask = Workers(dask=cluster.scheduler_address)
        values, here = zip(*map(predict, [Workers(1), Workers(2), on_dask]), strict=True)
    assert here == (True, False, False)
    assert np.array_equal(values[0], values[1], equal_nan=True)
    assert np.array_equal(values[0], values[2], equal_nan=True)


def test_a_slow_function_is_found_to_be_worth_sharing_out():
    hypothesis = build(
        function=lambda x, a: time.sleep(2e-4) or math.exp(a), priors=PRIORS, workers=Workers(1)
    )
    assert hypothesis.equations.mechanism.seconds_each >= 2e-4


@pytest.fixture
def pm():
    return pytest.importorskip("pymc")


def test_a_pymc_model_has_the_exact_evidence(pm):
    def quadratic():
        with pm.Model() as model:
            xi = pm.Data("xi", [0.0, 1.0])
            sd = pm.Deterministic("sd", pm.InverseGamma("s2", 3, 1) ** 0.5)
            b = pm.Normal("b", 0, sd, shape=3)
            mean = pm.Deterministic("mean", b[0] + b[1] * xi + b[2] * xi**2)
            pm.Normal("y", mean, sd, observed=[0.0, 0.0])
        return model

    hypothesis = build({"xi": Choices((0, 5, 10, 15))}, pymc=quadratic)
    found = smc_evidence(hypothesis, POLYNOMIAL_DATA, 1000, np.random.default_rng(0))
    assert found == pytest.approx(EXACT["m3"], abs=0.15)
    first, again = (hypothesis.sample_prior(3, np.random.default_rng(1)) for _ in range(2))
    assert np.array_equal(first, again)
    assert list(hypothesis.parameters(first)) == ["s2", "b_0", "b_1", "b_2", "sd"]
    (in_a_worker,) = Workers(2).map(hypothesis.log_prior, [first])
    assert np.array_equal(in_a_worker, hypothesis.log_prior(first))


@pytest.mark.parametrize(
    ("family", "arguments", "y"),
    [
        ("StudentT", lambda m: {"nu": 4, "mu": m, "sigma": 2}, 0.3),
        ("LogNormal", lambda m: {"mu": m, "sigma": 2}, 0.3),
        ("Poisson", lambda m: {"mu": m}, 2),
        ("Bernoulli", lambda m: {"p": m}, 1),
        ("Binomial", lambda m: {"n": 9, "p": m}, 2),
        ("NegativeBinomial", lambda m: {"mu": m, "alpha": 3}, 2),
        ("Exponential", lambda m: {"lam": m}, 0.3),
        ("Gamma", lambda m: {"alpha": 3, "beta": m}, 0.3),
        ("Laplace", lambda m: {"mu": m, "b": 2}, 0.3),
        ("Beta", lambda m: {"alpha": m, "beta": 2}, 0.3),
    ],
)
def test_each_observed_family_has_the_density_that_pymc_gives_it(pm, family, arguments, y):
    distribution = getattr(pm, family)
    with pm.Model() as model:
        distribution("y", **arguments(pm.Uniform("a", 0, 0.1) * pm.Data("x", [1.0])), observed=[y])
    hypothesis = build(pymc=model)
    particles = hypothesis.priors.unconstrain({"a": 0.08})
    exact = pm.logp(distribution.dist(**arguments(0.4)), y).eval(mode="FAST_COMPILE").item()
    assert hypothesis.likelihood(data_at("x", [5], [y]))(particles) == pytest.approx(
        exact, abs=1e-5
    )
    assert np.isfinite(hypothesis.simulate({"a": 0.08}, {"x": 5}, np.random.default_rng(0))).all()


def test_a_pymc_model_may_observe_a_vector(pm):
    with pm.Model() as model:
        mean = pm.Normal("a", 0, 1) * pm.Data("x", [1.0])[:, None] * np.array([1.0, 2, 3])
        pm.Normal("y", mean, np.array([1.0, 1, 2]), observed=np.zeros((1, 3)))
    hypothesis = build(pymc=model)
    found = hypothesis.likelihood(data_at("x", [2, 1], [[1, 1, 1], [0, 0, 0]]))(np.array([[0.5]]))
    exact = stats.norm([[1, 2, 3], [0.5, 1, 1.5]], [1, 1, 2]).logpdf([[1], [0]]).sum()
    assert found == pytest.approx(exact)


@pytest.mark.parametrize(
    ("mean", "message"),
    [
        (lambda pm: pm.Normal("a"), "reads no design variable"),
        (lambda pm: pm.Flat("a") * pm.Data("x", [1.0]), "proper prior"),
        (lambda pm: pm.Poisson("a", 1) * pm.Data("x", [1.0]), "a is discrete"),
        (lambda pm: pm.Normal("a", pm.Data("x", [1.0])), "a prior depends on x"),
        (lambda pm: pm.Normal("a") * pm.Data("x", [1]), "holds integers"),
        (lambda pm: pm.Potential("p", pm.Normal("a") * pm.Data("x", [1.0])), "Potential"),
        (lambda pm: pm.Normal("a") * ((x := pm.Data("x", [1.0, 2.0])) - x.mean()), "other rows"),
    ],
)
def test_a_pymc_model_that_would_give_a_wrong_evidence_is_refused(pm, mean, message):
    with pm.Model() as model:
        pm.Normal("y", mean(pm), 1, observed=0.0 * np.ones(2 if message == "other rows" else 1))
    with pytest.raises(InputError, match=f"hypotheses.h.pymc: .*{message}"):
        build(pymc=model)


def test_the_how_to_leads_from_its_two_files_to_a_suggestion(tmp_path, monkeypatch):
    page = (ROOT / "docs/how-to/own-model.md").read_text(encoding="utf-8")
    for name, text in re.findall(r"```\w+ file=(\S+)\n(.*?)```", page, re.DOTALL):
        (tmp_path / name).write_text(text, encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    results = [CliRunner().invoke(app, line) for line in re.findall(r"\$ labloop (.*)", page)]
    assert [result.exit_code for result in results] == [0, 0, 0]
    assert "Measure next: t = " in results[1].stdout
