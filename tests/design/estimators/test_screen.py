"""The screen of single readings, against sums over a fine grid of outcomes."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from scipy.special import entr

import labloop
from labloop.design import Criterion, Ensemble
from labloop.design.ensemble import Population, Resampled
from labloop.design.estimators.scoring import Scorer
from labloop.models.memory import Deviates

UTILITIES = ["variance_reduction", "parameter_information"]
PRIORS = {"z": "normal(0, 1)", "u": "normal(0, 1)"}
SHAPE = "x * (z + 0.5 * u + 0.2 * z^2)"


def study(mean, noise, design=None, **tables):
    return labloop.build_study(
        design=design or {"x": {"min": 0, "max": 10}},
        hypotheses={"h": {"mean": mean, "noise": noise, "priors": PRIORS}},
        target={"quantity": "z"},
        **tables,
    )


def screened(question, utility, xs, particles, weights, deviates=None):
    populations = Resampled([Population(particles, weights, deviates)], lambda: [particles])
    ensemble = Ensemble(question.analysis, populations, [1.0], (), lambda h, p: p[:, 0])
    found = Scorer(ensemble, Criterion(utility), np.random.default_rng(0)).screen(
        [{"x": x} for x in xs]
    )
    assert found.faithful
    return found


def exact(utility, chances, z, weights):
    """`chances` has a row for each particle, and a column for each outcome."""
    chances = chances / chances.sum(axis=1, keepdims=True)
    density, z = weights @ chances, z - weights @ z
    if utility == "parameter_information":
        return entr(density).sum() - weights @ entr(chances).sum(axis=1)
    return (((weights * z) @ chances) ** 2 / (density + 1e-300)).sum() / (weights @ z**2)


def normal(mean, sd):
    outcomes = np.linspace((mean - 6 * sd).min(), (mean + 6 * sd).max(), 300)
    return stats.norm.pdf(outcomes, mean[:, None], np.reshape(sd, (-1, 1)))


def poisson(mean):
    return stats.poisson.pmf(np.arange(2 * mean.max() + 20), mean[:, None])


def weighted(seed):
    rng = np.random.default_rng(seed)
    particles, weights = rng.standard_normal((1000, 2)), rng.gamma(3, size=1000)
    z, u = particles.T
    return particles, weights / weights.sum(), z + 0.5 * u + 0.2 * z**2


# The mean, the noise, settings from narrow to wide predictions, and the outcomes' chances.
CASES = {
    "normal": (SHAPE, "normal(1)", [0.01, 0.1, 0.6, 1, 3], lambda s, u: normal(s, 1)),
    "log_normal": (f"exp({SHAPE})", "log_normal(0.5)", [0.02, 1], lambda s, u: normal(s, 0.5)),
    "uncertain sd": (
        SHAPE,
        "normal(exp(0.1 * u))",
        [0.1, 0.6],
        lambda s, u: normal(s, np.exp(0.1 * u)),
    ),
    "few counts": (
        f"4 + 3 * tanh({SHAPE})",
        "poisson",
        [0.03, 1],
        lambda s, u: poisson(4 + 3 * np.tanh(s)),
    ),
    "many counts": (f"400 + {SHAPE}", "poisson", [1, 10], lambda s, u: poisson(400 + s)),
}


@pytest.mark.parametrize("utility", UTILITIES)
@pytest.mark.parametrize("case", CASES)
def test_the_screen_gives_the_exact_utility_of_weighted_particles(case, utility):
    mean, noise, xs, chances = CASES[case]
    question = study(mean, noise)
    for seed, x in enumerate(xs):
        particles, weights, shape = weighted(seed)
        wanted = exact(utility, chances(x * shape, particles[:, 1]), particles[:, 0], weights)
        found = screened(question, utility, [x], particles, weights)
        # Few counts are always binned, which errs by about 1e-4 whatever the value.
        assert found.values[0] == pytest.approx(wanted, rel=0.04, abs=2e-4 * (case == "few counts"))


@pytest.mark.parametrize("utility", UTILITIES)
@pytest.mark.parametrize("x", [0.3, 3])
def test_the_screen_follows_each_particles_level_of_drift(utility, x):
    particles, weights, shape = weighted(0)
    level, spread = 1 - 0.4 * particles[:, 0], 1.2
    wanted = exact(utility, normal(x * shape + 2 * level, 2 * spread), particles[:, 0], weights)
    deviates = Deviates(level[None], spread)
    found = screened(study(SHAPE, "normal(2)"), utility, [x], particles, weights, deviates)
    assert found.values[0] == pytest.approx(wanted, rel=0.04)


@pytest.mark.parametrize("utility", UTILITIES)
@pytest.mark.parametrize("x", [0.3, 2])
def test_the_screens_error_is_the_scatter_between_populations(utility, x):
    question = study(SHAPE, "normal(1)")
    found = [screened(question, utility, [x], *weighted(seed)[:2]) for seed in range(100)]
    scatter = np.std([each.values[0] for each in found])
    assert np.median([each.error_of(0) for each in found]) == pytest.approx(scatter, rel=0.25)


@pytest.mark.parametrize("design", [{"choices": list(range(40))}, {"min": 0, "max": 40}])
def test_kept_predictions_leave_every_decision_as_a_restored_campaign_makes_it(design):
    question = study("z * exp(-(x - 20 - u)^2 / 50)", "normal(0.5)", {"x": design})
    campaign, rng = labloop.Campaign(question), np.random.default_rng(0)
    for _ in range(15):
        restored = labloop.Campaign.restore(question, 0, campaign.measurements, campaign.snapshot())
        proposals = [replace(each.ask(), decide_seconds=0) for each in (campaign, restored)]
        assert proposals[0] == proposals[1]
        campaign.tell(proposals[0].setting, rng.normal(1, 0.5))


@pytest.mark.parametrize("seed", range(3))
def test_the_search_climbs_to_a_peak_between_the_points_of_its_pool(seed):
    names = [f"x{i}" for i in range(6)]
    distance = " + ".join(f"({name} - 0.3)^2" for name in names)
    design = {name: {"min": 0, "max": 1} for name in names} | {"constraints": ["x0 > 0.35"]}
    question = study(f"z * exp(-10 * ({distance}))", "normal(1)", design)
    setting = labloop.Campaign(question, seed).ask().setting
    assert setting["x0"] > 0.35
    # The nearest of 256 points is typically 0.3 away.
    assert np.linalg.norm(np.array([*setting.values()]) - [0.35, *[0.3] * 5]) < 0.1
