"""The rule that gives up must also value the budget spread over the space."""

import math

import pytest

import labloop
from tests.campaign.hard_cases import resonance
from tests.campaign.studies import build, drive


def after_three_readings(tables, seed=0):
    campaign = labloop.Campaign(labloop.build_study(**tables), seed)
    for x in (4000, 4500, 5000):
        campaign.tell({"x": x}, 1.0)
    return campaign.ask()


@pytest.mark.parametrize(
    ("depth", "baseline"),
    [("uniform(0.3, 0.9)", 1), (0.2, 1), ("uniform(0.3, 0.9)", "normal(1, 0.3)")],
    ids=["deep", "4 sd deep", "on an unknown baseline"],
)
def test_a_narrow_dip_that_a_sweep_would_find_is_swept_for(depth, baseline):
    proposal = after_three_readings(resonance(depth, baseline))
    assert proposal.kind == "sweep"
    assert proposal.horizon > math.log(3.2)


@pytest.mark.parametrize("seed", range(2))
def test_a_dip_that_the_budget_would_hit_one_time_in_four_is_swept_for(seed):
    tables = resonance() | {"stop": {"max_measurements": 100}}
    tables["hypotheses"]["line"]["mean"] = "b - a * exp(-(x - x0)^2)"
    assert after_three_readings(tables, seed).kind == "sweep"


def test_a_dip_that_no_plan_would_find_is_given_up():
    # The whole budget on its very centre would give a signal of half an sd.
    tables = resonance(depth=0.001)
    tables["instrument"] = {"kind": "simulated", "truth": "none", "parameters": {"b": 1}}
    campaign, proposals = drive(labloop.build_study(**tables))
    assert proposals[-1].stop_reason == "below_threshold"
    assert campaign.cycle <= 5


def test_twins_with_a_narrow_dip_are_given_up():
    tables = resonance()
    line = tables["hypotheses"]["line"]
    tables["hypotheses"] = {"line": line, "copy": line}
    tables["instrument"] = {"kind": "simulated", "mean": "1", "sd": 0.05}
    campaign, proposals = drive(labloop.build_study(**tables))
    assert proposals[-1].stop_reason == "below_threshold"
    assert campaign.cycle <= 5


def test_a_difference_that_needs_five_settings_is_not_given_up():
    """Any four readings fit a cubic, whose priors hide the quartic term."""
    priors = dict.fromkeys("abcd", "normal(0, 30)")
    cubic = {"mean": "a + b * x + c * x^2 + d * x^3", "noise": "normal(0.2)", "priors": priors}
    quartic = cubic | {"mean": cubic["mean"] + " + 3 * x^4"}
    study = build(
        design={"x": {"choices": [-1, -0.7, -0.3, 0, 0.3, 0.7, 1]}},
        hypotheses={"cubic": cubic, "quartic": quartic},
        instrument={"kind": "simulated", "mean": "3 * x^4", "sd": 0.2},
        stop={"checks": 0},
    )
    assert drive(study)[1][-1].verdict == "quartic"
