import math
from dataclasses import replace

import pytest

import labloop
from labloop import design
from labloop.campaign import verdict
from labloop.campaign.beliefs import Beliefs
from labloop.campaign.rules import choosing, stopping
from labloop.core.hypothesis import Diagnosis
from labloop.instruments.basic import Unobserved
from tests.campaign.studies import CURVE, INDEPENDENT, LINE, build, drive

STEPPED = {"x": {"min": 0, "max": 3, "step": 0.25}}
# Readings of a line at every setting, which refute the curve.
STRAIGHT = [{"at": {"x": x}, "value": 1.5 * x} for x in range(4)]


def with_analysis(study, **changes):
    return replace(study, analysis=replace(study.analysis, **changes))


def hypotheses_of(**tables):
    return build(hypotheses=tables, instrument={"kind": "manual"}).analysis.hypotheses


@pytest.mark.parametrize(
    ("factor", "word"),
    [(3.1, "inconclusive"), (3.2, "substantial"), (11, "strong"), (1 / 200, "decisive")],
)
def test_jeffreys_words(factor, word):
    assert stopping.jeffreys_word(math.log(factor)) == word


@pytest.mark.parametrize("seed", range(2))
def test_a_verdict_follows_the_space_filling_checks(seed):
    _, proposals = drive(build(design=STEPPED), seed)
    assert (proposals[-1].stop_reason, proposals[-1].verdict) == ("decisive", "line")
    assert [proposal.kind for proposal in proposals].count("check") == 3


def test_data_that_fill_the_space_need_no_checks():
    assert labloop.Campaign(build(measurements=STRAIGHT)).ask().verdict == "line"


def test_the_checks_expose_a_model_that_is_wrong_only_elsewhere():
    # A line at both ends, where the hypotheses differ most, but with a bump between.
    bumpy = {"kind": "simulated", "mean": "1.5 * x + 4 * (abs(x - 2) < 0.5)", "sd": 0.2}
    earlier = [STRAIGHT[1], STRAIGHT[3]]
    tables = {"design": STEPPED, "instrument": bumpy, "measurements": earlier}
    assert drive(build(**tables, stop={"checks": 0}))[1][-1].verdict == "line"
    end = drive(build(**tables))[1][-1]
    assert (end.stop_reason, end.verdict) == ("no_model_fits", None)


@pytest.mark.parametrize("seed", range(2))
def test_two_copies_stop_below_threshold_within_five_cycles(seed):
    study = build(design=STEPPED, hypotheses={"line": LINE, "copy": LINE})
    campaign, proposals = drive(study, seed)
    assert (proposals[-1].stop_reason, proposals[-1].verdict) == ("below_threshold", None)
    assert 1 <= campaign.cycle <= 5


@pytest.mark.parametrize(
    ("estimates", "n_measurements"),
    [
        ([(0.5, 0.1, False)] * 2, 1),
        ([(0.5, 0.1, False), (2.0, 0.1, False), (0.5, 0.1, False), (0.5, 0.1, False)], 3),
        ([(0.5, 0.4, False)] * 4, 4),
        ([(0.5, 0.1, True)] * 4, 4),
    ],
    ids=["twice low", "not in a row", "within its error", "saturated"],
)
def test_below_threshold_needs_two_sure_low_cycles(monkeypatch, estimates, n_measurements):
    waiting = iter(estimates)
    monkeypatch.setattr(
        design, "horizon_value", lambda *a, **k: (design.Estimate(*next(waiting)), ())
    )
    stop = {"checks": 0, "max_measurements": 4}
    campaign, proposals = drive(build(hypotheses={"line": LINE, "copy": LINE}, stop=stop))
    assert campaign.cycle == n_measurements
    assert proposals[-1].stop_reason == ("budget" if n_measurements == 4 else "below_threshold")


def timed_copies(**stop):
    variables = {**STEPPED, "exposure_s": {"min": 1, "max": 100}}
    return build(design=variables, hypotheses={"line": LINE, "copy": LINE}, stop=stop)


@pytest.mark.parametrize("nats", [0.0, 0.6])
def test_a_timed_run_is_given_up_only_after_a_tenth_of_its_time(monkeypatch, nats):
    """FRET runs that go on to a verdict are valued at under 0.1 nats after their controls."""
    monkeypatch.setattr(design, "horizon_value", lambda *a, **k: (design.Estimate(nats, 0.0), ()))
    campaign, proposals = drive(timed_copies(checks=0, max_hours=1))
    assert proposals[-1].stop_reason == "below_threshold"
    # The first low cycle that counts is followed by one more measurement.
    *early, _, _ = (each.seconds for each in campaign.measurements)
    assert sum(early) < 360 <= campaign.standing()["instrument_seconds"]


def test_the_last_checks_are_shortened_to_fit_the_time_left():
    campaign = labloop.Campaign(timed_copies(checks=2, max_hours=315 / 3600))
    for exposure_s in (100, 100, 100, 1):
        campaign.tell({"x": 1, "exposure_s": exposure_s}, 1.5)
    check, _ = choosing.next_check(campaign.state())
    assert 1 <= check["exposure_s"] <= 4


def test_decisive_comes_before_budget_and_a_misfit_before_both():
    for last, reason in ((4.5, "decisive"), (40.0, "no_model_fits")):
        campaign = labloop.Campaign(build(stop={"max_measurements": 1}, measurements=STRAIGHT[:3]))
        campaign.tell({"x": 3}, last)
        assert campaign.ask().stop_reason == reason


def test_an_unchecked_lead_is_no_verdict_when_the_budget_ends():
    study = build(design=STEPPED, stop={"max_measurements": 1}, measurements=[STRAIGHT[1]])
    campaign = labloop.Campaign(study)
    campaign.tell({"x": 3}, 4.5)
    end = campaign.ask()
    assert (end.stop_reason, end.verdict) == ("budget", None)
    assert "not yet been checked" in end.reason


def low_or_high(stop, value, **design):
    """Read `value` until the run stops. At 1, each reading or each 180 s brings half a nat."""
    timed = "max_hours" in stop
    noise = "normal(sqrt(180 / exposure_s))" if timed else "normal(1)"
    level = {"noise": noise, "priors": {"unused": "normal(0, 1)"}}
    study = build(
        design={**STEPPED, **({"exposure_s": {"min": 1, "max": 2000}} if timed else {}), **design},
        hypotheses={"low": {"mean": "0", **level}, "high": {"mean": "1", **level}},
        instrument={"kind": "manual"},
        analysis=INDEPENDENT,
        stop=stop,
    )
    campaign = labloop.Campaign(study)
    while (proposal := campaign.ask()).setting:
        campaign.tell(proposal.setting, value)
    return campaign


@pytest.mark.parametrize(
    "stop", [{"max_measurements": 10}, {"max_measurements": 6, "max_hours": 1860 / 3600}]
)
def test_a_lead_that_becomes_decisive_at_the_end_of_the_budget_has_been_checked(stop):
    assert low_or_high(stop, 1.0).ask().verdict == "high"


def test_the_last_long_exposure_leaves_time_for_the_checks():
    stop = {"max_measurements": 5, "max_hours": 1500 / 3600}
    assert low_or_high(stop, 1.3, cost="20 + exposure_s").ask().verdict == "high"


def test_a_step_near_a_verdict_is_short():
    campaign = low_or_high({"max_measurements": 100, "max_hours": 3}, 1.0)
    steps_s = [each.setting["exposure_s"] for each in campaign.data]
    assert campaign.ask().verdict == "high"
    # The three checks come last.
    assert steps_s[-4] < max(steps_s) / 3


def test_the_model_check_of_a_long_run_is_seldom_repeated(monkeypatch):
    sizes = []
    monkeypatch.setattr(stopping, "check_fit", lambda *a: sizes.append(len(a[2])) or {"line": 0.5})
    study = build(hypotheses={"line": LINE}, stop={"max_measurements": 100})
    drive(study, plan=study.plans["grid"])
    assert len(sizes) < 30 and sizes[-1] == 100


def test_no_measurement_but_the_checks_is_spent_on_copies():
    _, proposals = drive(build(design=STEPPED, hypotheses={"line": LINE, "copy": LINE}))
    assert [proposal.kind for proposal in proposals] == ["check", "check", "check", "stop"]


def test_the_time_budget_is_not_overrun():
    study = build(
        design={**STEPPED, "cost": 1000}, hypotheses={"line": LINE}, stop={"max_hours": 1}
    )
    campaign, proposals = drive(study)
    assert (proposals[-1].stop_reason, campaign.cycle) == ("budget", 3)


def test_neither_monte_carlo_error_nor_a_prior_weight_makes_a_verdict():
    posterior = labloop.Campaign(build()).posteriors["line"]

    def margin(lead, error, prior):
        pair = replace(posterior, log_evidence=lead, log_evidence_error=error), posterior
        return Beliefs(pair, prior).lead.margin

    assert margin(5.0, 0.3, (0.5, 0.5)) == pytest.approx(4.4)
    assert margin(0.0, 0.0, (0.9999, 0.0001)) == 0
    assert margin(5.0, 0.0, (0.1, 0.9)) == pytest.approx(5 - math.log(9))


def test_a_fresh_smc_overturns_a_population_that_lost_its_evidence():
    campaign = labloop.Campaign(
        build(hypotheses={"line": LINE, "copy": LINE}, measurements=STRAIGHT)
    )
    line, copy = campaign.beliefs.posteriors
    campaign._beliefs = Beliefs((line, replace(copy, log_evidence=-50.0)), (0.5, 0.5))
    assert campaign.ask().verdict is None
    assert campaign.probabilities == pytest.approx([0.5, 0.5], abs=0.1)


def test_a_failed_challenge_withholds_the_verdict_and_is_seldom_repeated(monkeypatch):
    calls = []
    monkeypatch.setattr(stopping, "examine", lambda *a: calls.append(1) or verdict.examine(*a))
    alike = hypotheses_of(line=LINE, curve={**CURVE, "mean": "c * x"})
    study = build(stop={"max_measurements": 40, "threshold": 1.001}, measurements=STRAIGHT)
    study = with_analysis(study, challenges={"another window": alike})
    campaign, proposals = drive(study, plan=study.plans["grid"])
    assert (proposals[-1].stop_reason, proposals[-1].verdict) == ("budget", None)
    assert "another window" in campaign.summary()["withheld"]
    assert 2 <= len(calls) <= 14


def test_a_survived_challenge_and_the_raw_evidence_are_reported():
    sharper = hypotheses_of(
        line={**LINE, "noise": "normal(0.1)"}, curve={**CURVE, "noise": "normal(0.1)"}
    )
    study = build(measurements=STRAIGHT)
    study = with_analysis(study, challenges={"less noise": sharper}, raw=sharper)
    summary = labloop.Campaign(study).conclude()
    assert summary["verdict"] == "line"
    # The curve's misfit in chi-squared is four times as large at half the noise.
    misfit = summary["log_bayes_factor"] - math.log(98 / 14) / 2
    raw = 4 * misfit + math.log(98 / 14) / 2
    assert summary["raw_log_bayes_factor"] == pytest.approx(raw, abs=1)
    assert summary["checks"]["log_bayes_factors"]["less noise"] == pytest.approx(raw, abs=1)


def test_an_outsider_that_fits_better_withholds_the_verdict():
    outsider = hypotheses_of(tight={**LINE, "priors": {"b": "normal(1.5, 0.002)"}})
    study = with_analysis(build(measurements=STRAIGHT), outsiders=outsider)
    summary = labloop.Campaign(study).conclude()
    assert (summary["verdict"], summary["stop_reason"]) == (None, None)
    assert "tight" in summary["withheld"]


def test_an_outsider_that_fits_far_better_ends_the_run():
    exact = {"mean": "b * x", "noise": "normal(0.005)", "priors": {"b": "normal(1.5, 0.001)"}}
    study = with_analysis(build(measurements=STRAIGHT), outsiders=hypotheses_of(exact=exact))
    assert labloop.Campaign(study).ask().stop_reason == "no_model_fits"


def test_opening_settings_come_first_unless_earlier_data_cover_them():
    study = with_analysis(build(measurements=[STRAIGHT[1]]), opening=({"x": 1.0}, {"x": 0.0}))
    first, second, *_ = drive(study)[1]
    assert (first.kind, first.setting, second.kind) == ("opening", {"x": 0}, "utility")


@pytest.mark.parametrize("seed", range(3))
def test_a_target_is_reached_at_the_first_measurement_that_suffices(seed):
    tables = {"hypotheses": {"line": LINE}, "target": {"quantity": "b", "sd": 0.031}}
    # The margin is 4 %, so the particles must give the sd to 1 %.
    study = build(**tables, analysis=INDEPENDENT, inference={"particles": 10_000})
    campaign, proposals = drive(study, seed)
    # Each reading at x = 3 adds (3 / 0.2)^2 to the precision: four give 0.0333, five 0.0298.
    assert (proposals[-1].stop_reason, proposals[-1].verdict) == ("target_reached", None)
    assert [proposal.setting["x"] for proposal in proposals[:-1]] == [3] * 5
    assert campaign.summary()["target"]["mean"] == pytest.approx(1.5, abs=0.1)


def test_a_target_is_not_reached_by_a_population_that_lost_a_mode():
    square = {**LINE, "mean": "b^2 * x"}
    tables = {"hypotheses": {"line": square}, "target": {"quantity": "b", "sd": 0.1}}
    campaign = labloop.Campaign(build(**tables, measurements=STRAIGHT))
    (whole,) = campaign.beliefs.posteriors
    half = replace(whole, particles=abs(whole.particles), log_evidence=whole.log_evidence - 0.69)
    campaign._beliefs = Beliefs((half,), (1.0,))
    assert campaign.standing()["target"]["reached"]
    assert campaign.ask().setting is not None
    assert campaign.standing()["target"]["sd"] == pytest.approx(1.5**0.5, rel=0.1)


def test_an_undecided_stop_reports_the_mode_that_the_population_had_lost():
    square = {**LINE, "mean": "b^2 * x"}
    campaign = labloop.Campaign(build(hypotheses={"line": square}, measurements=STRAIGHT))
    (whole,) = campaign.beliefs.posteriors
    half = replace(whole, particles=abs(whole.particles), log_evidence=whole.log_evidence - 0.69)
    campaign._beliefs = Beliefs((half,), (1.0,))
    b = campaign.conclude()["hypotheses"]["line"]["parameters"]["b"]
    assert b["sd"] == pytest.approx(1.5**0.5, rel=0.1)


def test_a_run_that_would_give_up_on_a_lost_mode_carries_on(monkeypatch):
    monkeypatch.setattr(design, "horizon_value", lambda *a, **k: (design.Estimate(0.0, 0.0), ()))
    study = build(hypotheses={"line": LINE, "copy": LINE}, stop={"checks": 0})
    campaign = labloop.Campaign(study)
    campaign.tell(campaign.ask().setting, 0.0)
    assert campaign.policy.decide(campaign.state())[0].stop_reason == "below_threshold"
    line, copy = campaign.beliefs.posteriors
    campaign._beliefs = Beliefs(
        (line, replace(copy, log_evidence=copy.log_evidence - 2)), (0.5, 0.5)
    )
    assert campaign.ask().setting
    assert campaign.probabilities == pytest.approx([0.5, 0.5], abs=0.05)


def test_a_snapshot_keeps_that_a_sampler_did_not_converge():
    campaign = labloop.Campaign(study := build())
    line, curve = campaign.beliefs.posteriors
    campaign._beliefs = Beliefs((replace(line, converged=False), curve), (0.5, 0.5))
    restored = labloop.Campaign.restore(study, 0, [], campaign.snapshot())
    assert [h["converged"] for h in restored.standing()["hypotheses"].values()] == [False, True]


def test_a_study_decides_and_then_refines_the_winner():
    rival = {**CURVE, "mean": "b * x^2", "priors": LINE["priors"]}
    target = {"quantity": "b", "relative_sd": 0.015, "decide_first": True}
    _, proposals = drive(build(hypotheses={"line": LINE, "curve": rival}, target=target))
    assert (proposals[-1].stop_reason, proposals[-1].verdict) == ("target_reached", "line")
    utilities = [proposal.utility_name for proposal in proposals if proposal.utility_name]
    assert list(dict.fromkeys(utilities)) == ["kl", "variance_reduction"]


def test_hypotheses_that_cannot_be_told_apart_are_averaged_for_the_target():
    target = {"quantity": "b", "sd": 0.035, "decide_first": True}
    _, proposals = drive(build(hypotheses={"line": LINE, "copy": LINE}, target=target))
    assert (proposals[-1].stop_reason, proposals[-1].verdict) == ("target_reached", None)


@pytest.mark.parametrize(("most", "reason"), [(1, "budget"), (20, "below_threshold")])
def test_an_undecided_run_says_what_limits_the_answer(most, reason):
    class Counting(Diagnosis):
        def limit(self, data, populations, scores):
            return f"{len(data)} readings and {[len(each) for each in populations]} particles"

    study = build(hypotheses={"line": LINE, "copy": LINE}, stop={"max_measurements": most})
    campaign, proposals = drive(with_analysis(study, diagnosis=Counting()))
    assert proposals[-1].stop_reason == reason
    assert proposals[-1].reason.endswith(f"; {campaign.cycle} readings and [400, 400] particles")


@pytest.mark.parametrize(("floor", "most"), [(1.5, 1), (1.1, 4), (1.02, 5), (0.98, None)])
def test_a_target_out_of_reach_by_any_margin_is_given_up_once_little_is_left_to_gain(floor, most):
    class Limited(Diagnosis):
        def least_sd(self, data, populations, scores, seconds):
            return floor * 0.029 if data else 0.0

    # The sd after n readings is 0.0667 / sqrt(n): 1.15 times the wanted one at 4, and 1.03 at 5.
    tables = {"hypotheses": {"line": LINE}, "target": {"quantity": "b", "sd": 0.029}}
    study = build(**tables, analysis=INDEPENDENT, inference={"particles": 8000})
    campaign, proposals = drive(with_analysis(study, diagnosis=Limited()))
    assert proposals[-1].stop_reason == ("below_threshold" if most else "target_reached")
    assert campaign.cycle == (most or 6)


def test_a_rival_whose_lost_mode_takes_the_lead_gets_the_verdict():
    wide = {**LINE, "noise": "normal(s)", "priors": {"b": 0, "s": "log_uniform(0.1, 10)"}}
    campaign = labloop.Campaign(
        build(hypotheses={"line": LINE, "wide": wide}, measurements=STRAIGHT * 2)
    )
    line, rival = campaign.beliefs.posteriors
    campaign._beliefs = Beliefs((replace(line, log_evidence=-50.0), rival), (0.5, 0.5))
    assert campaign.conclude()["verdict"] == "line"


def test_a_flat_comparison_is_searched_in_full_ever_more_seldom():
    slope = {**LINE, "mean": "b * x + 0.02 * x^2"}
    study = build(
        design={"x": {"min": 0, "max": 3}},
        hypotheses={"line": LINE, "slope": slope},
        instrument={"kind": "manual"},
        search={"evaluations": 8},
        stop={"max_measurements": 1000},
    )
    campaign, full = labloop.Campaign(study), []
    for cycle in range(20):
        proposal = campaign.ask()
        full += [cycle] * (len(proposal.surface) > 3)
        campaign.tell(proposal.setting, 1.5 * proposal.setting["x"] + 0.2 * (-1) ** (cycle // 2))
    assert full == [0, 1, 2, 3, 4, 5, 6, 8, 10, 12, 15, 19]


@pytest.mark.parametrize("rival", [CURVE, LINE])
def test_deciding_changes_nothing_and_is_repeatable(rival):
    study = build(design=STEPPED, hypotheses={"line": LINE, "rival": rival})
    campaign, instrument = labloop.Campaign(study), study.rig.twin(0)
    while True:
        state, saved = campaign.state(), campaign.snapshot()
        (first, after), (second, again) = (campaign.policy.decide(state) for _ in range(2))
        assert (first, after.memory) == (second, again.memory)
        assert campaign.snapshot() == saved
        assert replace(campaign.ask(), decide_seconds=0.0) == first
        if first.setting is None:
            break
        campaign.tell(instrument.acquire(first.setting, Unobserved()))
