import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import ks_2samp, multivariate_t

from labloop.inference.moves import Cloud, metropolis, mixed_move
from labloop.inference.proposals import DEGREES_OF_FREEDOM, Mixture, fit_mixture, fit_where_slow

D = 12


@pytest.mark.parametrize("d", [1, 2, 5, 120])
@pytest.mark.parametrize("seed", range(3))
def test_the_density_is_that_of_students_t_however_far_out(seed, d):
    rng = np.random.default_rng(seed)
    sizes = np.array([1e-6, 1.0, 30.0])[:, None, None]
    factors = sizes * (np.tril(0.1 * rng.standard_normal((3, d, d)), -1) + np.eye(d))
    weights, centres = rng.dirichlet(np.ones(3)), rng.standard_normal((3, d))
    mixture = Mixture(weights, centres, factors, np.linalg.inv(factors))
    points = np.vstack([mixture.sample(50, rng), 1e12 * rng.standard_normal((5, d))])
    each = [
        multivariate_t(centre, factor @ factor.T, DEGREES_OF_FREEDOM).logpdf(points)
        for centre, factor in zip(centres, factors, strict=True)
    ]
    exact = logsumexp(each, axis=0, b=weights[:, None])
    assert mixture.log_density(points) == pytest.approx(exact, rel=1e-7)


@pytest.mark.parametrize("seed", range(3))
def test_one_component_has_the_points_mean_and_covariance(seed):
    rng = np.random.default_rng(seed)
    points = 1e4 + rng.standard_normal((200, 5)) @ rng.standard_normal((5, 5))
    mixture = fit_mixture(points, 1, rng)
    (factor,), (inverse,) = mixture.factors, mixture.inverses
    assert mixture.centres[0] == pytest.approx(points.mean(axis=0), abs=1e-6)
    assert factor == pytest.approx(np.linalg.cholesky(np.cov(points.T, ddof=0)), abs=1e-5)
    assert inverse @ factor == pytest.approx(np.eye(5), abs=1e-9)


def test_a_failed_simulation_is_never_moved_to_and_always_left():
    before = Cloud(np.zeros((4, 1)), np.array([[0, 0, 0, -np.inf], [0, 0, np.nan, 0]]))
    proposed = Cloud(np.ones((4, 1)), np.array([[0, np.inf, -1e9, -1e9], [np.nan, 0, 0, 0]]))
    after, acceptance = metropolis(before, proposed, 0.5, np.random.default_rng(0))
    assert (after.particles.ravel().tolist(), acceptance) == ([0, 0, 1, 1], 0.5)
    assert after.terms[0].tolist() == [0, 0, -1e9, -1e9]
    assert not before.particles.any()


@pytest.mark.parametrize("seed", range(3))
def test_redrawing_some_coordinates_keeps_the_mixture(seed):
    rng = np.random.default_rng(seed)
    factors = np.tril(0.3 * rng.standard_normal((2, D, D)), -1) + np.eye(D) * [[[1]], [[2]]]
    centres = rng.standard_normal((2, D))
    mixture = Mixture(np.array([0.3, 0.7]), centres, factors, np.linalg.inv(factors))
    points = start = mixture.sample(10_000, rng)
    for _ in range(5):
        before = points
        points, log_correction = mixture.redrawn(before, np.linspace(0.1, 0.6, D), rng)
    heights = mixture.log_density(points)
    assert log_correction == pytest.approx(mixture.log_density(before) - heights)
    assert ks_2samp(heights, mixture.log_density(mixture.sample(10_000, rng))).pvalue > 1e-3
    assert np.corrcoef(start[:, -1], points[:, -1])[0, 1] < 0.5


@pytest.mark.parametrize("seed", range(3))
def test_a_fit_drops_chance_correlations_and_keeps_a_thin_ridge(seed):
    rng = np.random.default_rng(seed)
    points = rng.standard_normal((300, D))
    # Either of two near copies explains the last coordinate, so neither seems to be needed.
    points[:, 1] = points[:, 0] + 1e-3 * points[:, 1]
    points[:, -1] = points[:, 0] + 0.1 * points[:, -1]
    mixture = fit_mixture(points, 1, rng)
    assert np.diag(mixture.factors[0])[[1, -1]] == pytest.approx([1e-3, 0.1], rel=0.15)
    assert np.count_nonzero(np.tril(mixture.inverses[0], -1)[2:-1]) <= 2


@pytest.mark.parametrize("seed", range(3))
def test_moves_keep_a_skewed_target_in_many_dimensions(seed):
    rng = np.random.default_rng(seed)

    def path(points):  # Each is the logarithm of an exponential variable.
        return np.stack([np.zeros(len(points)), (points - np.exp(points)).sum(axis=1)])

    points = np.log(rng.standard_exponential((2000, D)))
    cloud, correlation = mixed_move(Cloud(points, path(points)), path, 1.0, rng)
    assert correlation < 0.3
    exact = np.log(rng.standard_exponential(100_000))
    assert ks_2samp(cloud.particles.ravel(), exact).pvalue > 1e-3


@pytest.mark.parametrize("seed", range(3))
def test_components_in_the_slow_coordinates_carry_the_others_with_them(seed):
    rng = np.random.default_rng(seed)
    points = rng.standard_normal((1000, D))
    points[:, 9] += points[:, 4] ** 2
    points[:, 2] += 3 * points[:, 9]
    mixture = fit_where_slow(points, np.array([9, 4]), rng)
    assert mixture.factors @ mixture.inverses == pytest.approx(np.eye(D) + 0 * mixture.factors)
    by_diagonal = np.log(np.diagonal(mixture.factors, axis1=1, axis2=2)).sum(axis=1)
    assert by_diagonal == pytest.approx(np.linalg.slogdet(mixture.factors)[1])
    draws = mixture.sample(4000, rng)
    assert np.std(draws[:, 2] - 3 * draws[:, 9]) == pytest.approx(np.sqrt(8 / 6), rel=0.1)
