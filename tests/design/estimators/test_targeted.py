import sys
import tracemalloc
from dataclasses import replace
from itertools import combinations_with_replacement

import numpy as np
import pytest

from labloop.core.errors import InputError
from labloop.core.measurement import Measurement
from labloop.core.space import Choices, Constraint, Range, Space
from labloop.design import Criterion, Search, SpaceExhausted, choose_batch, decide, evaluate
from labloop.design.estimators.pairwise import weigh
from labloop.design.estimators.scoring import Scorer
from tests.design.cases import ANYWHERE, arrays, formulas, model, rng, unit_normal
from tests.design.exact import BANANA, banana, lorentzian, posterior_ensemble, prior_ensemble

REDUCTION, INFORMATION = Criterion("variance_reduction"), Criterion("parameter_information")
LINEARISED = Criterion("variance_reduction", "linearised")
XS = {"x": Choices((-2.0, -1.0, 0.0, 1.0, 3.0))}


def line(n=4000, noise="normal(1)", target="slope"):
    priors = {"level": "normal(0, 3)", "slope": "normal(0, 1)"}
    return formulas(XS, n=n, target=target, line=model("level + slope * x", noise, **priors))


def slope_variance(xs):
    design = np.c_[np.ones(len(xs)), xs]
    return np.linalg.inv(np.diag([1 / 9, 1]) + design.T @ design)[1, 1]


@pytest.mark.parametrize("sd", BANANA)
def test_banana_matches_its_exact_values(sd):
    ensemble = prior_ensemble(banana(), 10_000, rng(1), "x2")
    found = [
        evaluate(ensemble, [{"sd": sd}], c, rng()) for c in (REDUCTION, LINEARISED, INFORMATION)
    ]
    for estimate, exact, allowed in zip(found, BANANA[sd], (0.02, 0.02, 0.05), strict=True):
        assert estimate.value == pytest.approx(exact, abs=allowed)
        assert estimate.value == pytest.approx(exact, abs=4 * estimate.error)


@pytest.mark.parametrize("estimator", ["monte_carlo", "linearised", "fisher"])
def test_every_estimator_agrees_on_a_linear_model_with_earlier_data(estimator):
    prior, earlier, planned = line(), [1.0, 1.0], [-2.0, 3.0]
    data = [Measurement({"x": x}, np.array([0.5])) for x in earlier]
    ensemble = posterior_ensemble(prior.analysis, data, 2000, rng(), prior.target)
    criterion = Criterion("variance_reduction", estimator)
    exact = 1 - slope_variance(earlier + planned) / slope_variance(earlier)
    found = evaluate(ensemble, [{"x": x} for x in planned], criterion, rng())
    assert found.value == pytest.approx(exact, abs=0.02)


def test_collapsed_weights_do_not_flatter_a_precise_but_irrelevant_measurement():
    particles = rng().normal(size=(500, 5))[rng(1).integers(500, size=1000)]
    ensemble = arrays([particles], lambda p, _: 1e3 * p[:, 1:], target=lambda _, p: p[:, 0])
    reduction = evaluate(ensemble, ANYWHERE, REDUCTION, rng())
    assert reduction.saturated
    assert reduction.value < 0.05
    information = evaluate(ensemble, ANYWHERE, INFORMATION, rng())
    assert information.saturated
    assert information.value == pytest.approx(np.log(1000), abs=0.01)


def test_collapsed_weights_do_not_hide_a_plain_linear_gain():
    particles = rng().normal(size=(1000, 6))
    ensemble = arrays([particles], lambda p, _: p * [1, *[100] * 5], target=lambda _, p: p[:, 0])
    assert evaluate(ensemble, ANYWHERE, REDUCTION, rng()).value == pytest.approx(0.5, abs=0.05)


def test_exposures_reach_a_stated_precision_in_few_steps():
    # Each second adds 1 to a precision of 10, and the goal is 1000.
    search = Search(
        Space({"exposure_s": Range(1, 600, log=True)}), lambda _, s: 5 + s["exposure_s"]
    )
    precision, taken = 10.0, []
    while precision < 1000:
        ensemble = arrays(
            [rng().normal(0, precision**-0.5, (1000, 1))],
            lambda p, settings: p * sum(s["exposure_s"] for s in settings) ** 0.5,
            target=lambda _, p: p[:, 0],
        )
        needed = np.log(1000 / precision) / 2
        decision = decide(ensemble, search, REDUCTION, rng(), taken=taken, evidence_needed=needed)
        taken.append(decision.setting)
        precision += decision.setting["exposure_s"]
    assert len(taken) <= 9
    assert precision < 1150


def test_poisson_counts_match_the_conjugate_answer():
    ensemble = formulas(n=2000, target="rate", a=model("rate", "poisson", rate="gamma(4, 2)"))
    assert evaluate(ensemble, ANYWHERE, REDUCTION, rng()).value == pytest.approx(2 / 3, abs=0.03)


def test_a_target_is_averaged_over_hypotheses():
    # The reading shows only which hypothesis holds, which is 3 of the target's variance of 4.
    hypotheses = {"a": model("0", z="normal(0, 1)"), "b": model("50", z="normal(4, 1)")}
    ensemble = replace(formulas(n=4000, target="z", **hypotheses), probabilities=[0.75, 0.25])
    for criterion in (REDUCTION, LINEARISED):
        assert evaluate(ensemble, ANYWHERE, criterion, rng()).value == pytest.approx(0.75, abs=0.02)
    settled = replace(ensemble, probabilities=[0.0, 1.0])
    assert evaluate(settled, ANYWHERE, REDUCTION, rng()).value < 0.02


@pytest.mark.parametrize("criterion", [REDUCTION, INFORMATION])
def test_binning_agrees_with_pairwise_weights(criterion):
    analysis, variables = lorentzian()
    ensemble = prior_ensemble(analysis, 1000, rng(), "x0")
    settings = [{"x": x} for x in variables["x"].values[::25]]
    values, faithful, _ = Scorer(ensemble, criterion, rng()).screen(settings)
    assert faithful
    for setting, value in zip(settings, values, strict=True):
        pairwise = evaluate(ensemble, [setting], criterion, rng())
        assert value == pytest.approx(pairwise.value, abs=3 * pairwise.error + 0.002)


@pytest.mark.parametrize("noise", ["normal(0.1)", "student_t(5, 0.1)"])
def test_a_gain_that_no_straight_line_shows_is_chosen(noise):
    # At x = 1 the reading is p, which fixes the target p^2 but is not correlated with it.
    variables = {"x": Choices((0.0, 1.0))}
    table = model("x * p + (1 - x) * 0.03 * z", noise, p="normal(0, 1)", z="p^2")
    ensemble, search = formulas(variables, target="z", a=table), Search(Space(variables))
    assert decide(ensemble, search, REDUCTION, rng()).setting == {"x": 1.0}
    assert decide(ensemble, search, LINEARISED, rng()).setting == {"x": 0.0}


def test_one_setting_that_cannot_be_simulated_does_not_spoil_the_rest():
    variables = {"x": Choices((-1.0, 1.0, 4.0))}
    ensemble = formulas(variables, target="p", a=model("p * sqrt(x)", p="normal(0, 1)"))
    assert decide(ensemble, Search(Space(variables)), REDUCTION, rng()).setting == {"x": 4.0}


def test_the_map_of_pairs_is_exact_and_leaves_out_what_is_not_allowed():
    space = Space(XS, (Constraint("not 0", lambda setting: setting["x"] != 0),), once=True)
    batch = choose_batch(line(), Search(space), REDUCTION, 2, rng(), taken=[{"x": -2.0}])
    assert [setting["x"] for setting in batch.settings] == [-1.0, 3.0]
    assert [setting["x"] for setting in batch.pairs.candidates] == [-1.0, 1.0, 3.0]
    assert np.isnan(np.diag(batch.pairs.values)).all()
    assert len(batch.pairs.best(10)) == 3
    for one, other, value in batch.pairs.best(10):
        assert value == pytest.approx(1 - slope_variance([one["x"], other["x"]]), abs=0.03)
    with pytest.raises(SpaceExhausted, match="only 4"):
        choose_batch(line(), Search(space), REDUCTION, 5, rng())


@pytest.mark.parametrize("size", [1, 3, 4])
def test_a_batch_is_as_good_as_the_best_of_all(size):
    batch = choose_batch(line(2000), Search(Space(XS)), REDUCTION, size, rng())
    best = min(map(slope_variance, combinations_with_replacement(XS["x"].values, size)))
    assert slope_variance([setting["x"] for setting in batch.settings]) <= 1.05 * best
    assert batch.estimate.value == pytest.approx(1 - best, abs=0.04)


def test_a_batch_for_telling_hypotheses_apart_spans_a_continuous_range():
    variables, level = {"x": Range(0, 1)}, "normal(0, 30)"
    ensemble = formulas(variables, a=model("c", c=level), b=model("c + 3 * x", c=level))
    batch = choose_batch(ensemble, Search(Space(variables)), Criterion("kl"), 2, rng())
    low, high = sorted(setting["x"] for setting in batch.settings)
    assert high - low > 0.8


def test_pairwise_weights_stay_in_bounded_memory():
    means = rng().normal(size=(6000, 1))
    rows = np.arange(6000)
    tracemalloc.start()
    weighing = weigh(means, [(unit_normal(means), rows)], rows, rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 6000**2 * 8 / 20
    exact = -(means[:, 0] ** 2) / 4 - np.log(4 * np.pi) / 2
    assert np.abs(weighing.log_density - exact).mean() < 0.02


def test_asking_for_a_gpu_without_cupy_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(InputError, match=r"labloop\[gpu\]"):
        evaluate(line(200), [{"x": 1.0}], replace(REDUCTION, gpu=True), rng())


def test_the_gpu_gives_the_cpus_answer():
    pytest.importorskip("cupy", reason="needs CuPy and a GPU")
    on_cpu, on_gpu = (
        evaluate(line(), [{"x": 3.0}], replace(REDUCTION, gpu=gpu), rng()) for gpu in (False, True)
    )
    assert on_gpu.value == pytest.approx(on_cpu.value, abs=1e-9)
