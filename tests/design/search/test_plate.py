from collections import Counter
from itertools import combinations_with_replacement

import numpy as np
import pytest
from scipy.stats import multivariate_normal

from labloop.core.space import Choices, Range, Space
from labloop.design import Criterion, Search
from labloop.design.estimators.rival_fits import Fits, Truths
from labloop.design.plate import choose_plate
from tests.design.cases import formulas, model, rng

XS = {"x": Choices((-2.0, -1.0, 0.0, 1.0, 3.0))}
UNIT = {"x": Range(-1, 1, 0.1)}
WIDE = "normal(0, 10)"


def plate(ensemble, variables, utility, size, seed=0, **options):
    search = Search(Space(variables, once=options.pop("once", False)), options.pop("cost", None))
    found = choose_plate(ensemble, search, Criterion(utility), size, rng(seed), **options)
    return sorted(setting["x"] for setting in found)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("n_values", [1, 3])
def test_adding_a_setting_gives_the_closed_form_of_a_linear_model(seed, n_values):
    generator = rng(seed)
    readings, target = generator.normal(size=(1, 4, n_values, 3)), generator.normal(size=(1, 1, 3))
    counts = np.array([2.0, 0, 1, 0])
    learned = Fits(np.eye(2, 3)[None], readings, target).with_each(counts, 3)
    for added in range(4):
        times = (counts + 3 * (np.arange(4) == added)).astype(int)
        rows = readings[0].repeat(times, axis=0).reshape(-1, 3)
        slopes, y = rows[:, :2], rows[:, 2]
        evidence = multivariate_normal(cov=slopes @ slopes.T + np.eye(len(y))).logpdf(y)
        found = -learned.chi_squared[0, added] / 2 - learned.log_shrinkage[0, added]
        assert found - len(y) / 2 * np.log(2 * np.pi) == pytest.approx(evidence)
        covariance, (*gradient, miss) = np.linalg.inv(np.eye(2) + slopes.T @ slopes), target[0, 0]
        bias = miss - gradient @ covariance @ slopes.T @ y
        error = gradient @ covariance @ gradient + bias**2
        assert learned.squared_error[0, added] == pytest.approx(error)


def test_a_curved_model_is_fitted_far_more_closely_than_by_its_best_particle():
    decay = model("a * exp(-x / t)", "normal(0.001)", a="normal(1, 0.3)", t="log_uniform(0.3, 3)")
    rival = model("a * 2^(-x / t)", "normal(0.001)", a="normal(1, 0.5)", t="log_uniform(0.1, 9)")
    pool = [{"x": x} for x in (0.0, 0.5, 1.0, 2.0)]
    ensemble = formulas({"x": Range(0, 2)}, decay=decay, rival=rival)
    truths = Truths(ensemble, pool, 40, with_target=False)
    residuals = truths.fit(np.ones(4))[1].readings[..., -1]
    assert np.abs(residuals).max() < 0.5


@pytest.mark.parametrize("seed", range(3))
def test_a_plate_for_a_slope_is_the_best_of_all(seed):
    def variance(xs):
        rows = np.c_[np.ones(len(xs)), xs]
        return np.linalg.inv(np.diag([1 / 9, 1]) + rows.T @ rows)[1, 1]

    line = model("level + slope * x", level="normal(0, 3)", slope="normal(0, 1)")
    found = plate(formulas(XS, seed=seed, target="slope", line=line), XS, "variance_reduction", 8)
    best = min(map(variance, combinations_with_replacement(XS["x"].values, 8)))
    assert variance(found) <= 1.001 * best


def test_a_plate_for_all_of_a_parabola_is_d_optimal():
    ensemble = formulas(UNIT, curve=model("a + b * x + c * x^2", a=WIDE, b=WIDE, c=WIDE))
    assert Counter(plate(ensemble, UNIT, "parameter_information", 12)) == {-1: 4, 0: 4, 1: 4}


@pytest.mark.parametrize("size", [12, 96])
def test_a_plate_that_looks_for_curvature_is_t_optimal(size):
    line = model("a + b * x", a=WIDE, b=WIDE)
    curve = model("a + b * x + c * x^2", a=WIDE, b=WIDE, c="normal(0, 2)")
    found = plate(formulas(UNIT, line=line, curve=curve), UNIT, "kl", size)
    assert Counter(found) == {-1: size / 4, 0: size / 2, 1: size / 4}


def test_hypotheses_that_differ_in_noise_alone_are_measured_where_it_differs():
    even, growing = model("a", a=WIDE), model("a", "normal(1 + 2 * x^4)", a=WIDE)
    found = plate(formulas(UNIT, even=even, growing=growing), UNIT, "kl", 8)
    assert np.median(np.abs(found)) == 1


def test_a_plate_keeps_to_its_time_and_to_single_use_settings():
    ensemble = formulas(XS, target="b", line=model("b * x", b=WIDE))

    def cost(previous, setting):
        return 1 + abs(setting["x"])

    found = plate(ensemble, XS, "variance_reduction", 6, cost=cost, seconds_left=15)
    assert found == [3, 3, 3]
    assert plate(ensemble, XS, "variance_reduction", 4, once=True) == [-2, -1, 1, 3]
