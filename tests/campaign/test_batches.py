from collections import Counter

import numpy as np
import pytest

import labloop
from labloop.models.memory import FROM_TABLE
from tests.campaign.studies import build

RANGE = {"x": {"min": 0, "max": 3}}
FEW = {"particles": 200}


def campaign_of(design=RANGE, **tables):
    return labloop.Campaign(build(design=design, inference=FEW, **tables), seed=1)


def kinds(proposal):
    return Counter(member.kind for member in proposal.members)


def tell_table(campaign, xs):
    for x in xs:
        campaign.tell(campaign.measurement_at({"x": x}, 1.5 * x, **{FROM_TABLE: True}))


@pytest.mark.parametrize("replicates", [1, 2])
def test_one_batch_holds_its_checks_and_earns_a_verdict_in_any_order(replicates):
    campaign = campaign_of({**RANGE, "replicates": replicates})
    batch = campaign.ask(8 * replicates, shuffled=True)
    assert kinds(batch) == {"utility": 5 * replicates, "check": 3 * replicates}
    for setting in batch.settings:
        campaign.tell(setting, 1.5 * setting["x"])
    assert campaign.ask(8).verdict == "line"


def test_a_small_batch_holds_checks_only_once_they_are_due():
    campaign = campaign_of()
    first = campaign.ask(3)
    assert kinds(first) == {"utility": 3}
    for setting in first.settings:
        campaign.tell(setting, 1.5 * setting["x"])
    assert kinds(campaign.ask(3)) == {"check": 3}


def test_a_table_that_spans_the_space_needs_no_checks_but_a_bunched_one_does():
    spread, bunched = campaign_of(), campaign_of()
    tell_table(spread, [0, 0.75, 1.5, 2.25, 3])
    tell_table(bunched, [1.5, 1.9, 2.3, 2.7, 3] * 2)
    assert spread.ask().verdict == "line"
    assert (bunched.ask().kind, bunched.ask().setting) == ("check", {"x": 0})


def test_a_batch_keeps_to_both_budgets():
    costly = {**RANGE, "cost": "600 + 300 * x"}
    for shuffled in (False, True):
        batch = campaign_of(costly, stop={"max_hours": 2}).ask(24, shuffled=shuffled)
        seconds = sum(600 + 300 * setting["x"] for setting in batch.settings)
        assert 6000 < seconds <= 7200 and batch.expected_seconds == pytest.approx(seconds)
        assert kinds(batch)["check"] == 3
    assert len(campaign_of(stop={"max_measurements": 7}).ask(24).settings) == 7


def test_a_rehearsal_plays_whole_batches_under_every_policy():
    plans = {"ends": {"settings": [{"x": 2.9}, {"x": 3}]}}
    study = build(design=RANGE, inference=FEW, plans=plans, stop={"max_measurements": 24})
    result = labloop.rehearse(study, 1, batch=8, jobs=1)
    runs = {name: policy["runs"][0] for name, policy in result["policies"].items()}
    assert [runs[name]["outcome"] for name in ("adaptive", "random", "grid")] == ["right"] * 3
    assert [runs[name]["n_batches"] for name in ("adaptive", "random", "grid")] == [1] * 3
    assert all(run["n_measurements"] == 8 * run["n_batches"] for run in runs.values())
    assert runs["ends"]["n_batches"] > 1


def test_a_complex_reading_is_refused():
    with pytest.raises(labloop.InputError, match="must be real"):
        campaign_of().tell({"x": 1}, np.array([1 + 2j]))
