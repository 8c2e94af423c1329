"""Posteriors with thousands of hills: the best is found, or the fit is flagged."""

import numpy as np
import pytest

import labloop
from labloop.inference import smc
from tests.campaign.hard_cases import ramsey

PHASE = "uniform(-3.1416, 3.1416)"


def fitted(mean, priors, x, y, seed):
    hypothesis = {
        "mean": mean,
        "noise": "normal(s)",
        "priors": priors | {"s": "log_uniform(0.01, 3)"},
    }
    rng = np.random.default_rng(seed)
    study = labloop.build_study(
        design={"x": {"min": 0, "max": 100}},
        hypotheses={"h": hypothesis},
        measurements=[
            {"at": {"x": at}, "value": value}
            for at, value in zip(x.tolist(), rng.normal(y, 0.05).tolist(), strict=True)
        ],
    )
    (hypothesis,) = study.analysis.hypotheses
    posterior = smc.infer(hypothesis, study.earlier, 300, rng)
    return posterior, np.median(hypothesis.parameters(posterior.particles)["s"])


def test_a_modulated_tone_is_not_called_converged_on_a_sideband():
    x = np.linspace(0, 30, 60)
    priors = {"w": "uniform(0.1, 6)", "v": "uniform(0.1, 3)", "b": "uniform(0, 10)"}
    mean, y = "sin(w * x + b * sin(v * x + q) + p)", np.sin(3.3 * x + 7 * np.sin(1.83 * x - 1) + 1)
    posterior, noise_sd = fitted(mean, priors | {"p": PHASE, "q": PHASE}, x, y, 0)
    assert posterior.converged == (noise_sd < 0.1)


@pytest.mark.parametrize("seed", range(2))
def test_two_tones_are_found_and_called_converged(seed):
    x = np.random.default_rng(6).uniform(0, 100, 40)
    priors = {"w": "uniform(0.1, 25)", "v": "uniform(25, 50)", "p": PHASE, "q": PHASE}
    y = np.sin(7.3 * x + 1) + np.sin(41.7 * x - 1)
    posterior, noise_sd = fitted("sin(w * x + p) + sin(v * x + q)", priors, x, y, seed)
    assert posterior.converged and noise_sd < 0.1


@pytest.mark.parametrize("seed", range(4))
def test_a_second_look_keeps_an_alias_that_has_three_thousandths_of_the_posterior(seed):
    times = [4.048, 7.2, 3.119, 3.783, 3.65, 5.601]
    values = [0.39851, 0.56539, 0.77162, 0.55703, 0.18447, 0.29152]
    rows = [{"at": {"t": t}, "value": y} for t, y in zip(times, values, strict=True)]
    study = labloop.build_study(**ramsey(), measurements=rows)
    (h,), rng = study.analysis.hypotheses, np.random.default_rng(seed)
    main = h.priors.unconstrain({"f": rng.normal(411.6379, 0.00065, 1000)})
    lost = smc.Posterior(main, np.full(1000, -np.log(1000)), -10.0, 0.05)
    f = h.parameters(smc.second_look(lost, h, study.earlier, rng).particles)["f"]
    assert 1 <= np.sum(abs(f - 441.776) < 0.01) <= 8
