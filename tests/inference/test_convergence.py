from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from scipy.special import gammaln, logsumexp

import labloop
from labloop.inference.smc import assimilate, from_prior, infer, second_look
from tests.models.building import build, data_at

CASES = Path(__file__).parent / "cases"
# The certified values and residual sd, and the log evidence by importance sampling.
MGH10 = {"b1": 0.005609636471, "b2": 6181.3463463, "b3": 345.22363462}, 2.601, -68.52
MGH17 = {"b1": 0.37541005, "b2": 1.93584691, "b4": 0.01286753, "b5": 0.0221227}, 0.001397, 135.1


def case(name, *changes):
    study = labloop.load_study(CASES / f"{name}.toml", changes)
    return study.analysis.hypotheses[0], study.earlier


def assert_certified(posterior, hypothesis, certified, residual_sd):
    values = hypothesis.parameters(posterior.draws(1000, np.random.default_rng(0)))
    assert posterior.converged
    assert np.median(values["s"]) == pytest.approx(residual_sd, rel=0.2)
    for name, value in certified.items():
        assert abs(values[name].mean() - value) < values[name].std()


@dataclass(frozen=True)
class WithoutResiduals:
    hypothesis: object

    def __getattr__(self, name):
        return getattr(self.hypothesis, name)

    def expectations(self, data):
        return None


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("name", "answer"), [("MGH10", MGH10), ("MGH17", MGH17)])
def test_a_narrow_ridge_behind_a_free_noise_scale_is_found(name, answer, seed):
    hypothesis, data = case(name)
    posterior = infer(hypothesis, data, 1000, np.random.default_rng(seed))
    assert_certified(posterior, hypothesis, *answer[:2])
    assert posterior.log_evidence == pytest.approx(answer[2], abs=0.4)


@pytest.mark.parametrize("seed", range(2))
def test_it_is_found_without_residuals_too(seed):
    hypothesis, data = case("MGH10")
    posterior = infer(WithoutResiduals(hypothesis), data, 1000, np.random.default_rng(seed))
    assert_certified(posterior, hypothesis, *MGH10[:2])
    assert posterior.log_evidence == pytest.approx(MGH10[2], abs=0.3)


def test_it_is_held_while_readings_come_one_at_a_time():
    (hypothesis, data), rng = case("MGH10"), np.random.default_rng(0)
    posterior = from_prior(hypothesis, 1000, rng)
    for k in range(len(data)):
        posterior = assimilate(posterior, hypothesis, data[:k], data[k : k + 1], rng)
    assert_certified(posterior, hypothesis, *MGH10[:2])
    assert posterior.log_evidence == pytest.approx(MGH10[2], abs=0.3)


@pytest.mark.parametrize("seed", range(2))
def test_a_well_mixed_population_on_the_wrong_hill_is_not_believed(seed):
    # These priors make a broad false mode, in which all is noise, 88 nats under the true one.
    highest = {"b1": 6, "b2": 1.2e6, "b3": 75000, "s": 28000}
    changes = [f'hypotheses.certified.priors.{k}="uniform(0, {v})"' for k, v in highest.items()]
    hypothesis, data = case("MGH10", *changes)
    posterior = infer(hypothesis, data, 1000, np.random.default_rng(seed))
    assert_certified(posterior, hypothesis, *MGH10[:2])


def bennett5_by_quadrature(data):
    """Return the log evidence and b2's sd; b1 is linear and the noise scale has a closed form."""
    x, y = np.array([(each.setting["x"], each.values[0]) for each in data]).T
    log_b2, n = np.linspace(np.log(35), np.log(62), 300), len(y)
    logs = np.log(np.exp(log_b2)[:, None] + x)
    # The ridge is where a straight line through the logarithms puts the power.
    ridge = np.array([-1 / np.polyfit(each, np.log(-y), 1)[0] for each in logs])
    log_b3 = np.log(ridge)[:, None] + np.linspace(-1e-3, 1e-3, 61)
    shape = -np.exp(-logs[:, None] / np.exp(log_b3)[..., None])
    norm = (shape**2).sum(axis=-1)
    b1 = shape @ y / norm
    squares = ((y - b1[..., None] * shape) ** 2).sum(axis=-1)
    half = (n - 1) / 2
    log_mass = gammaln(half) - half * np.log(np.pi * squares) - np.log(2 * b1 * np.sqrt(norm))
    cell = (log_b2[1] - log_b2[0]) * (log_b3[0, 1] - log_b3[0, 0])
    volume = np.log([7570.52 / 500, 150 / 15, 2.79655 / 0.266667, 1.69805 / 1.86293e-05]).prod()
    weights = np.exp(logsumexp(log_mass, axis=1) - logsumexp(log_mass))
    sd = np.sqrt(np.cov(np.exp(log_b2), aweights=weights, bias=True))
    return logsumexp(log_mass) + np.log(cell / volume), sd


def test_a_long_curved_ridge_is_covered_from_end_to_end():
    hypothesis, data = case("Bennett5")
    log_evidence, sd = bennett5_by_quadrature(data)
    posterior = infer(hypothesis, data, 500, np.random.default_rng(0))
    assert posterior.converged
    assert posterior.log_evidence == pytest.approx(log_evidence, abs=0.25)
    assert hypothesis.parameters(posterior.particles)["b2"].std() == pytest.approx(sd, rel=0.2)


@pytest.mark.parametrize("move", ["mixed", "fisher"])
def test_the_thermistor_study_favours_the_certified_model(move):
    study = labloop.load_study(CASES / "thermistor.toml", [f'inference.move="{move}"'])
    right, wrong = labloop.Campaign(study, 0).posteriors.values()
    assert right.log_evidence == pytest.approx(-69, abs=1)
    assert right.log_evidence > wrong.log_evidence + 10


def test_a_posterior_that_cannot_be_covered_is_flagged_and_stays_so():
    # A shell in five dimensions, a millionth of its radius thick.
    priors = dict.fromkeys("abcde", "normal(0, 1)")
    hypothesis = build(
        mean="x * (a^2 + b^2 + c^2 + d^2 + e^2)", noise="normal(1e-6)", priors=priors
    )
    data, rng = data_at("x", [1, 0], [5, 0]), np.random.default_rng(0)
    posterior = infer(hypothesis, data[:1], 200, rng)
    assert not posterior.converged
    assert not assimilate(posterior, hypothesis, data[:1], data[1:], rng).converged


def test_the_flag_is_cleared_only_by_a_new_search():
    hypothesis = build(mean="a * x", priors={"a": "normal(0, 1)"})
    data, rng = data_at("x", [1, 0.01, 10], [1, 0, 10]), np.random.default_rng(0)
    flagged = replace(infer(hypothesis, data[:1], 500, rng), converged=False, log_evidence=-50.0)
    flagged = assimilate(flagged, hypothesis, data[:1], data[1:2], rng)
    assert not flagged.converged
    x = np.array([1, 0.01, 10])
    exact = stats.multivariate_normal.logpdf([1, 0, 10], cov=np.outer(x, x) + 0.01 * np.eye(3))
    posterior = assimilate(flagged, hypothesis, data[:2], data[2:], rng)
    assert posterior.converged
    assert posterior.log_evidence == pytest.approx(exact, abs=0.1)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("wrap", [lambda each: each, WithoutResiduals], ids=["residuals", "none"])
def test_a_second_look_restores_narrow_aliases_in_their_exact_shares(wrap, seed):
    rng = np.random.default_rng(seed)
    hypothesis = build(
        mean="0.5 + 0.45 * exp(-x / 10) * cos(2 * pi * f * x)",
        noise="normal(0.01)",
        priors={"f": "uniform(0, 500)"},
    )
    t, truth = rng.uniform(2, 10, 4), 337.27
    data = data_at("x", t, 0.5 + 0.45 * np.exp(-t / 10) * np.cos(2 * np.pi * truth * t))
    grid = np.linspace(0, 500, 1_000_001)[1:-1]
    log_likelihoods = hypothesis.likelihood(data)(hypothesis.priors.unconstrain({"f": grid}))[0]
    weights = np.exp(log_likelihoods - logsumexp(log_likelihoods))
    alias = grid[np.where(abs(grid - truth) > 0.1, log_likelihoods, -np.inf).argmax()]
    lost = replace(
        from_prior(hypothesis, 2000, rng),
        particles=hypothesis.priors.unconstrain({"f": rng.normal(alias, 1e-4, 2000)}),
        log_evidence=logsumexp(log_likelihoods[abs(grid - alias) < 0.01]) - np.log(len(grid)),
    )
    posterior = second_look(lost, wrap(hypothesis), data, rng)
    share = np.mean(abs(hypothesis.parameters(posterior.particles)["f"] - truth) < 0.01)
    assert share == pytest.approx(weights[abs(grid - truth) < 0.01].sum(), abs=0.07)
    exact = logsumexp(log_likelihoods) - np.log(len(grid))
    assert posterior.log_evidence == pytest.approx(exact, abs=0.2)


def lost_in(hypothesis, data, parameters, rng):
    particles = hypothesis.priors.unconstrain(parameters)
    heights = hypothesis.likelihood(data)(particles)[0]
    population = from_prior(hypothesis, len(particles), rng)
    return replace(population, particles=particles, log_evidence=np.median(heights) - 5)


@pytest.mark.parametrize("seed", range(3))
def test_a_second_look_finds_a_narrow_peak_that_the_population_has_switched_off(seed):
    rng = np.random.default_rng(seed)
    hypothesis = build(
        mean="a * exp(-((x - centre) / 0.02)^2)",
        noise="normal(0.1)",
        priors={"a": "uniform(0, 2)", "centre": "uniform(0, 1000)"},
    )
    x = 612.3 + np.array([-0.02, 0, 0.02])
    data = data_at("x", x, np.exp(-(((x - 612.3) / 0.02) ** 2)))
    anywhere = {"a": rng.uniform(0, 0.1, 1000), "centre": rng.uniform(0, 600, 1000)}
    anywhere["centre"][::2] = rng.uniform(620, 1000, 500)
    posterior = second_look(lost_in(hypothesis, data, anywhere, rng), hypothesis, data, rng)
    assert np.mean(abs(hypothesis.parameters(posterior.particles)["centre"] - 612.3) < 0.01) > 0.9


@pytest.mark.parametrize("seed", range(3))
def test_a_second_look_finds_the_true_dip_from_a_false_one_that_is_well_measured(seed):
    rng = np.random.default_rng(seed)
    hypothesis = build(
        mean="-a / (((x - centre) / 0.02)^2 + 1)",
        noise="normal(0.1)",
        priors={"a": "uniform(0, 2)", "centre": "uniform(0, 10)"},
    )
    x = np.linspace(0, 10, 400)
    dips = sum(-a / (((x - at) / 0.02) ** 2 + 1) for a, at in [(0.6, 2.0), (1.5, 7.7)])
    false = {"a": rng.normal(0.6, 0.09, 1000), "centre": rng.normal(2, 0.004, 1000)}
    data = data_at("x", x, dips)
    posterior = second_look(lost_in(hypothesis, data, false, rng), hypothesis, data, rng)
    assert np.mean(abs(hypothesis.parameters(posterior.particles)["centre"] - 7.7) < 0.01) > 0.9
