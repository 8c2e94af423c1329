"""Successes in n trials, against the beta-binomial's closed form."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import labloop
from labloop.design import Criterion
from labloop.design.ensemble import Ensemble
from labloop.design.estimators.scoring import Scorer
from labloop.instruments.basic import Unobserved
from labloop.models.noise import NOISES
from tests.paths import ROOT


def coin(noise="binomial(shots)", shots=None, memory="none", **more):
    table = {"mean": "p", "noise": noise, "priors": {"p": "beta(2, 3)"}, **more}
    return labloop.build_study(
        design={"shots": shots or {"choices": [1, 20, 1000]}},
        hypotheses={"coin": table},
        analysis={"noise_memory": memory},
    )


def misses(seed, memory, as_table):
    """Return the errors of the log evidence and of the posterior mean, on 12 measurements."""
    rng = np.random.default_rng(seed)
    n = rng.choice([1, 20, 1000], 12)
    k = rng.binomial(n, rng.beta(2, 3))
    campaign = labloop.Campaign(coin(memory=memory), seed)
    if as_table:
        campaign.tell(pd.DataFrame({"shots": n, "value": k}))
    else:
        for shots, successes in zip(n, k, strict=True):
            campaign.tell({"shots": shots}, successes)
    a, b = 2 + k.sum(), 3 + (n - k).sum()
    exact = np.log(special.comb(n, k)).sum() + special.betaln(a, b) - special.betaln(2, 3)
    found = campaign.conclude()["hypotheses"]["coin"]
    return found["log_evidence"] - exact, found["parameters"]["p"]["mean"] - a / (a + b)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("memory", "as_table"), [("none", False), (None, True)])
def test_the_evidence_is_that_of_the_closed_form(seed, memory, as_table):
    of_evidence, of_mean = misses(seed, memory, as_table)
    assert abs(of_evidence) < 0.1 and abs(of_mean) < 0.003


def test_densities_and_moments_are_scipys_even_at_certainty():
    noise, n = NOISES["binomial"], np.array([7.0, 1.0])
    p = np.array([[0.3, 0.9], [0.0, 1.0], [1.0, 0.5]])
    outcomes = np.array([[0, 1], [7, 0], [3, 1], [8, 1], [0.5, 1]], dtype=float)
    exact = stats.binom.pmf(outcomes[:, None], n, p).prod(axis=2)
    with np.errstate(all="ignore"):
        pairwise = noise.pairwise_log_density(outcomes, p, np.tile(n, (3, 1)))
        one_by_one = noise.log_density(outcomes[:, None], p, n).sum(axis=2)
    assert np.exp(pairwise) == pytest.approx(exact)
    assert np.exp(one_by_one) == pytest.approx(exact)
    assert np.allclose(noise.moments(p, n), stats.binom.stats(n, p), atol=1e-5)
    assert np.isnan(noise.moments(np.array([-0.01, 1.01]), n)[0]).all()


@pytest.mark.parametrize(
    ("value", "why"), [(21, "21 successes in 20 trials"), (0.35, "not their share"), (-1, "from 0")]
)
def test_an_impossible_count_is_refused(value, why):
    campaign = labloop.Campaign(coin())
    with pytest.raises(labloop.InputError, match=why):
        campaign.tell({"shots": 20}, [3, value])
    assert campaign.measurements == ()


@pytest.mark.parametrize(
    ("arguments", "why"),
    [
        ({"noise": "binomial(0)"}, "whole number"),
        ({"noise": "binomial(2.5)"}, "whole number"),
        ({"shots": {"min": 1, "max": 100}}, "step = 1"),
        ({"noise": "binomial(5 + (p > 0.4))"}, "not a free parameter"),
        ({"mean": "20 + p"}, "probability outside 0 to 1"),
    ],
)
def test_trials_and_probabilities_that_make_no_sense_are_refused(arguments, why):
    with pytest.raises(labloop.InputError, match=why):
        coin(**arguments)


def test_the_ramsey_example_finds_its_detuning():
    study = labloop.load_study(ROOT / "config/ramsey.toml")
    campaign, qubit = labloop.Campaign(study, 1), study.rig.twin(1)
    while setting := campaign.ask().setting:
        campaign.tell(qubit.acquire(setting, Unobserved()))
    summary = campaign.summary()
    assert summary["stop_reason"] == "target_reached"
    assert summary["target"]["mean"] == pytest.approx(1.873, abs=0.003)


@pytest.mark.parametrize("utility", ["variance_reduction", "parameter_information"])
def test_the_screen_of_settings_gives_the_exact_utilities(utility):
    shots = np.array([1, 5, 60, 150])
    study = coin(shots={"choices": shots.tolist()})
    draws = stats.beta.ppf((np.arange(1000) + 0.5) / 1000, 2, 3)
    population = study.analysis.hypotheses[0].priors.unconstrain({"p": draws})
    ensemble = Ensemble(study.analysis, [population], [1.0], (), lambda h, z: h.parameters(z)["p"])
    scorer = Scorer(ensemble, Criterion(utility), np.random.default_rng(0))
    values, faithful, _ = scorer.screen([{"shots": n} for n in shots])
    exact = shots / (shots + 5)
    if utility == "parameter_information":
        noise = [stats.binom.entropy(n, draws).mean() for n in shots]
        exact = [stats.betabinom.entropy(n, 2, 3) for n in shots] - np.array(noise)
    assert faithful and values == pytest.approx(exact, rel=0.03)
