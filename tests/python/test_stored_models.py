"""What a run keeps of a study that was built in Python."""

import functools
import math
import runpy
import sys
from math import erf

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import labloop
from labloop.core.function_source import source_of
from labloop.runtime import attached
from tests.python import lab
from tests.python.lab import Lamp, Uncopyable, study_of


def finished(folder, study):
    """Run it, and forget its objects as a new process would."""
    result = labloop.run(study, folder, instrument=Lamp(), seed=1, report=False)
    attached._models.clear()
    return result


def test_a_plain_function_is_stored_so_that_the_run_needs_nothing_more(tmp_path, monkeypatch):
    result = finished(tmp_path / "run", study_of())
    monkeypatch.setattr(lab, "OFFSET", 5.0)
    page = labloop.report(tmp_path / "run").read_text(encoding="utf-8")
    assert "OFFSET = 0.1" in page and "labloop.run(study, seed=1)" in page
    assert "Failure" not in page and "dry run" not in page
    labloop.export(tmp_path / "run")
    assert len(pd.read_csv(tmp_path / "run/export/measurements.csv")) == 4
    second = labloop.verify(tmp_path / "run", methods=["thermodynamic"])
    found = second["hypotheses"]["decay"]["thermodynamic"]["log_evidence"]
    assert found == pytest.approx(result["hypotheses"]["decay"]["log_evidence"], abs=0.5)


def test_a_stored_function_runs_in_the_worker_and_leaves_the_import_path_alone(tmp_path):
    path, simulated = [*sys.path], {"kind": "simulated", "truth": "decay", "parameters": {"k": 0.4}}
    result = labloop.run(study_of(instrument=simulated), tmp_path / "run", seed=1, report=False)
    assert result["stop_reason"] == "budget"
    with labloop.open_run(tmp_path / "run") as run:
        assert not run.study.inputs.objects
    assert sys.path == path


def test_the_stored_function_needs_trust_in_another_account(tmp_path, monkeypatch):
    finished(tmp_path / "run", study_of())
    monkeypatch.setenv("LABLOOP_HOME", str(tmp_path / "another"))
    with pytest.raises(labloop.InputError, match="hypothesis_1.py"):
        labloop.export(tmp_path / "run")


def test_any_other_model_must_be_given_again_and_be_the_same(tmp_path):
    folder = tmp_path / "run"
    finished(folder, study_of(Uncopyable()))
    assert len(labloop.status(folder)["measurements"]) == 4
    with pytest.raises(labloop.InputError, match="hypotheses.decay.function.*study=study"):
        labloop.export(folder)
    with pytest.raises(labloop.InputError, match="no longer predicts"):
        labloop.export(folder, study=study_of(Uncopyable(0.1001)))
    with pytest.raises(labloop.InputError, match=r"priors.k = 'log_uniform.*has 'uniform\(0, 1\)"):
        labloop.export(folder, study=study_of(Uncopyable(), prior=stats.uniform()))
    model = Uncopyable()
    assert labloop.export(folder, study=study_of(model))
    assert labloop.suggest(folder)["stop_reason"] == "budget"
    model.offset = 2
    with pytest.raises(labloop.InputError, match="no longer predicts"):
        labloop.suggest(folder)


def test_a_copy_that_gives_other_results_is_not_used(tmp_path):
    script = tmp_path / "script.py"
    script.write_text("def model(t, k):\n    return 1 / (1 + k * t)\n")
    model = runpy.run_path(str(script))["model"]
    script.write_text("def model(t, k):\n    return 2 / (1 + k * t)\n")
    labloop.suggest(study_of(model), tmp_path / "run")
    with labloop.open_run(tmp_path / "run") as run:
        assert list(run.study.inputs.objects.values()) == [model]


def test_earlier_measurements_in_a_dataframe_are_kept_to_the_last_digit(tmp_path):
    frame = pd.DataFrame({"t": [1e-7, 1.234], "value": [1 / 3, 0.5], "sd": [0.1, None]})
    labloop.suggest(study_of(measurements=frame), tmp_path / "run")
    with labloop.open_run(tmp_path / "run") as run:
        found = [(m.setting["t"], *m.values, m.details.get("sd")) for m in run.study.earlier]
    assert found == [(1e-7, 1 / 3, 0.1), (1.234, 0.5, None)]


TABLE = {"grid": np.array([1.0, np.inf]), "pair": (np.float32(0.1), None)}


def helper(x, *, power=2):
    return x**power if x < 1 else helper(x / 2)


def functions():
    scale = 3.0

    def closure(x: "Unknown", shift=scale):  # noqa: F821
        return sum([scale * helper(x + shift) for _ in range(2)]) + erf(x) + math.pi

    yield closure
    yield from (lambda x: x + scale, lambda x: special.j0(x) * TABLE["grid"][0] + TABLE["pair"][0])
    yield (lambda a: lambda x: a * x if x else 0)(7)


@pytest.mark.parametrize("function", list(functions()))
def test_a_copy_of_a_function_stands_alone(tmp_path, function):
    text, name = source_of(function)
    (tmp_path / "copy.py").write_text(text)
    assert runpy.run_path(str(tmp_path / "copy.py"))[name](0.3) == function(0.3)


@pytest.mark.parametrize(
    "function", [Uncopyable(), functools.partial(helper, power=3), lambda x: lab.decay(x, 1)]
)
def test_what_another_process_could_not_rebuild_is_not_copied(function):
    assert source_of(function) is None


@pytest.mark.parametrize(
    "prior",
    [
        *(stats.norm(1, 2), stats.t(5, loc=1, scale=2), stats.uniform(1, 2), stats.expon(scale=2)),
        *(stats.loguniform(1, 9, scale=2), stats.lognorm(0.5, scale=2), stats.halfnorm(0, 2)),
        *(stats.gamma(a=3, scale=2), stats.invgamma(3, scale=2), stats.beta(2, 3)),
        *(stats.truncnorm(-1, np.inf, 1, 2), stats.gamma(3, loc=1), stats.beta(2, 3, 1, 4)),
        *(stats.weibull_min(1.5, scale=2), stats.triang(0.3, 1, 2), stats.cauchy(1, 2)),
        *(stats.Normal(mu=1, sigma=2), stats.Uniform(a=1, b=3)),
    ],
)
def test_a_scipy_prior_has_its_own_distribution(prior):
    priors = study_of(lambda t, k: k, prior=prior).analysis.hypotheses[0].priors
    particles = priors.sample(2000, np.random.default_rng(0))
    values = priors.constrain(particles)["k"]
    assert stats.kstest(values, prior.cdf).pvalue > 0.001
    assert priors.unconstrain({"k": values}) == pytest.approx(particles, abs=1e-6)
    slope = (priors.constrain(particles + 1e-6)["k"] - values) / 1e-6
    assert np.exp(priors.log_density(particles)) == pytest.approx(prior.pdf(values) * slope, 1e-3)


@pytest.mark.parametrize(
    "prior", [stats.norm, stats.poisson(3), stats.norm([0, 1]), stats.norm(0, -1), stats.triang(2)]
)
def test_a_scipy_distribution_that_is_no_prior_is_refused(prior):
    with pytest.raises(labloop.InputError, match="priors.k"):
        study_of(prior=prior)
