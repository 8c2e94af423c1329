"""The score of the location-finding benchmark, and labloop's designs under it."""

import numpy as np
import pytest
from scipy import stats

from benchmarks.location_finding import NOISE_SD, Problem, contrastive_bound, log_signal


def line(slopes, x):
    return slopes * x


@pytest.mark.parametrize("seed", range(3))
def test_the_bound_tends_to_the_exact_information_of_a_line(seed):
    rng, x = np.random.default_rng(seed), np.array([0.5, -1.0, 2.0])
    slope = rng.standard_normal(1)
    y = rng.normal(slope * x, NOISE_SD)
    marginal = stats.multivariate_normal(cov=np.outer(x, x) + NOISE_SD**2 * np.eye(3))
    exact = stats.norm.logpdf(y, slope * x, NOISE_SD).sum() - marginal.logpdf(y)
    bound = contrastive_bound(line, rng.standard_normal, slope, x, y, 210_000)
    assert bound == pytest.approx(exact, abs=0.02)


def test_the_bound_is_at_most_the_logarithm_of_the_contrasts():
    rng, slope = np.random.default_rng(0), np.ones(1)
    bound = contrastive_bound(line, rng.standard_normal, slope, [1e9], [1e9], 999)
    assert bound == pytest.approx(np.log(1000))


def test_the_study_predicts_the_signal_that_is_scored():
    problem = Problem(dimensions=3, sources=2)
    places, point = problem.draw(5, np.random.default_rng(0)), np.array([0.2, 0.5, 0.9])
    (hypothesis,) = problem.study().analysis.hypotheses
    named = {f"s{k}_{i}": places[k, i] for k in range(2) for i in range(3)}
    setting = {f"x{i}": x for i, x in enumerate(point)}
    predicted = hypothesis.predict(hypothesis.priors.unconstrain(named), [setting]).mean[:, 0]
    assert predicted == pytest.approx(log_signal(places, point))
