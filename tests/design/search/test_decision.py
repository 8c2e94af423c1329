import math
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from labloop.core.errors import InputError
from labloop.core.space import Choices, Constraint, Range, Space, from_anywhere
from labloop.design import (
    Collapsed,
    Criterion,
    Search,
    SpaceExhausted,
    choose_batch,
    decide,
    horizon_value,
    survey,
)
from labloop.design.estimators.scoring import Scorer
from labloop.design.search.groups import Planner
from tests.design.cases import formulas, model, rng, timed
from tests.design.exact import example, posterior_ensemble

KL = Criterion("kl")
THRESHOLD = math.log(3.2)
STEPS = {"x": Choices((1.0, 2.0, 3.0))}
EXPOSURES = Range(1, 600, log=True)


def sloped(slope=0.7, variables=STEPS):
    return formulas(variables, a=model("0"), b=model(f"{slope} * x"))


def complementary():
    """Only the difference between x = 2 and x = 5 tells these apart; the rest are decoys."""
    variables = {"x": Choices(tuple(map(float, range(7))))}
    priors = {"c": "normal(0, 50)", "d": "normal(0, 50)"}
    shared = "c * (x == 2) + c * (x == 5) + d * (x == 1)"
    hypotheses = {"a": model(shared, **priors), "b": model(f"{shared} + 3 * (x == 5)", **priors)}
    return formulas(variables, **hypotheses), Search(Space(variables))


def horizon(ensemble, search, measurements=20, seconds=math.inf, **options):
    return horizon_value(
        ensemble,
        search,
        rng(),
        seconds=seconds,
        measurements=measurements,
        threshold=THRESHOLD,
        **options,
    )[0]


def is_low(estimate):
    return not estimate.saturated and estimate.value + 2 * estimate.error < THRESHOLD


def rig_seconds(previous, setting):
    return 5 + setting["exposure_s"]


def test_a_small_space_is_searched_in_full_and_the_same_seed_decides_the_same():
    decision = decide(sloped(), Search(Space(STEPS)), KL, rng())
    assert decision.setting == {"x": 3.0}
    assert [point.setting["x"] for point in decision.surface] == [3, 2, 1]
    assert decision.estimate.value == pytest.approx(2.1**2 / 2, rel=0.15)
    assert decision == decide(sloped(), Search(Space(STEPS)), KL, rng())


def test_settings_are_ranked_per_second():
    search = Search(Space(STEPS), cost=lambda previous, setting: 100.0 * (setting["x"] == 3))
    assert decide(sloped(), search, KL, rng()).setting == {"x": 2.0}


def test_among_saturated_settings_the_quickest_wins():
    search = Search(Space(STEPS), cost=lambda previous, setting: 10 * setting["x"])
    decision = decide(sloped(100), search, KL, rng())
    assert decision.setting == {"x": 1.0}
    assert decision.estimate.saturated


def test_replicates_are_valued_together():
    decision = decide(sloped(0.3), Search(Space(STEPS), replicates=4), KL, rng())
    assert decision.estimate.value == pytest.approx(4 * 0.9**2 / 2, rel=0.2)


def test_settings_that_serve_once_run_out():
    search, taken = Search(Space(STEPS, once=True)), []
    for _ in range(3):
        taken.append(decide(sloped(), search, KL, rng(), taken=taken).setting)
    assert [setting["x"] for setting in taken] == [3, 2, 1]
    with pytest.raises(SpaceExhausted, match="once"):
        decide(sloped(), search, KL, rng(), taken=taken)


@pytest.mark.parametrize("acquisition", ["ucb", "ei"])
@pytest.mark.parametrize("seed", range(3))
def test_the_process_finds_the_peak_of_a_mixed_constrained_space(acquisition, seed):
    variables = {"x": Range(0, 10), "y": Range(0, 100, step=5), "cell": Choices(("full", "empty"))}
    rule = Constraint("y at least 5 x", lambda setting: setting["y"] >= 5 * setting["x"])
    space = Space(variables, (rule,))

    def peak(setting):
        distance = ((setting["x"] - 7) / 3) ** 2 + ((setting["y"] - 60) / 30) ** 2
        return 2 * math.exp(-distance) * (setting["cell"] == "full")

    ensemble = timed(lambda settings: sum(map(peak, settings)))
    decision = decide(ensemble, Search(space, acquisition=acquisition), KL, rng(seed))
    assert peak(decision.setting) > 1.6
    assert all(space.objection(point.setting) is None for point in decision.surface)
    assert acquisition.upper() in decision.reason


def test_fixed_variables_are_kept():
    variables = {**STEPS, "y": Range(0, 1)}
    search = Search(Space(variables), evaluations=8)
    decision = decide(sloped(variables=variables), search, KL, rng(), fixed={"x": 1.0})
    assert decision.setting["x"] == 1.0
    with pytest.raises(InputError, match="not one of"):
        decide(sloped(variables=variables), search, KL, rng(), fixed={"x": 9.0})


def test_a_pair_that_is_worthless_singly_is_found_and_then_completed():
    ensemble, search = complementary()
    first = decide(ensemble, search, KL, rng())
    assert {setting["x"] for setting in first.group} == {2, 5}
    assert first.estimate.value < 0.05
    second = decide(ensemble, search, KL, rng(), taken=[first.setting])
    assert {first.setting["x"], second.setting["x"]} == {2, 5}


@pytest.mark.parametrize("seed", [0, 2, 3])
def test_a_pair_is_found_whose_second_setting_is_the_worst_alone(seed):
    variables, offset = {"x": Range(0, 10)}, {"c": "normal(0, 5)"}
    rivals = {"level": model("c", **offset), "slope": model("c + x / 4", **offset)}
    ensemble = formulas(variables, seed=seed, **rivals)
    x = [each["x"] for each in decide(ensemble, Search(Space(variables)), KL, rng(seed)).group]
    assert min(x) < 1 and max(x) > 9


def test_a_flat_first_step_does_not_end_a_run():
    assert not is_low(horizon(*complementary()))
    assert not is_low(horizon(sloped(0.1), Search(Space(STEPS)), measurements=100))


def test_the_horizon_is_the_kl_of_the_whole_budget():
    estimate = horizon(sloped(0.1), Search(Space(STEPS)), measurements=10)
    assert estimate.value == pytest.approx(10 * 0.3**2 / 2, rel=0.2)
    assert is_low(estimate)
    slow = Search(Space(STEPS), cost=lambda previous, setting: 60.0)
    assert horizon(sloped(0.1), slow, 1000, 600).value == pytest.approx(estimate.value, rel=0.1)


def test_two_copies_of_a_hypothesis_have_nothing_to_show_at_any_horizon():
    copy = model(
        "b * x + c * x^2", "normal(s)", b="normal(0, 9)", c="normal(0, 9)", s="gamma(3, 1)"
    )
    assert is_low(horizon(formulas(STEPS, a=copy, b=copy), Search(Space(STEPS)), 100_000))


def test_the_enzyme_is_best_measured_early_and_is_not_given_up():
    study = example("enzyme")
    ensemble = posterior_ensemble(study.analysis, study.earlier, 1000, rng())
    for acquisition in ("ucb", "ei"):
        search = Search(study.space, acquisition=acquisition)
        assert 3 <= decide(ensemble, search, Criterion("hellinger2"), rng()).setting["t"] <= 25
    assert not is_low(horizon(ensemble, search))


def play(information, search, needed=4.6):
    """Take the chosen measurements, each bringing just its expected evidence, until decisive."""
    taken = []
    while (have := information(taken)) < needed and len(taken) < 60:
        ensemble = timed(lambda settings: max(information([*taken, *settings]) - have, 0))
        decision = decide(
            ensemble,
            search,
            KL,
            rng(len(taken)),
            taken=taken,
            seconds_left=43_200,
            measurements_left=100 - len(taken),
            evidence_needed=needed - have,
        )
        assert search.space.objection(decision.setting) is None
        taken.append(decision.setting)
    return taken, sum(rig_seconds(None, setting) for setting in taken)


def exposure_at(channel, settings):
    return sum(setting["exposure_s"] for setting in settings if setting["channel"] == channel)


CHANNELS = Search(
    Space({"channel": Choices(("a", "b", "dark")), "exposure_s": EXPOSURES}), rig_seconds
)


@pytest.mark.parametrize("ideal_s", [3, 100, 5000])
def test_exposures_waste_little_on_moves_or_past_the_verdict(ideal_s):
    taken, seconds = play(lambda settings: 4.6 * exposure_at("a", settings) / ideal_s, CHANNELS)
    assert seconds < 1.3 * ideal_s + 30
    assert len(taken) <= 25


@pytest.mark.parametrize("seed", range(3))
def test_a_step_is_no_longer_than_the_missing_evidence_needs(seed):
    ensemble = timed(lambda settings: exposure_at("a", settings) / 1000, seed)

    def step_s(needed, left):
        so_far = [{"channel": "a", "exposure_s": 400.0}] * 10
        limits = {"seconds_left": 10_000, "measurements_left": left, "evidence_needed": needed}
        decision = decide(ensemble, CHANNELS, KL, rng(seed), taken=so_far, **limits)
        return decision.setting["exposure_s"]

    for left in (25, 70):
        assert step_s(0.3, left) == pytest.approx(300, rel=0.1), "all that is missing, in one step"
    assert step_s(4.6, 70) == 400, "a tenth of the exposure so far"


@pytest.mark.parametrize("seed", range(3))
def test_a_landmark_leads_the_search_to_a_narrow_peak_if_it_is_allowed(seed):
    def information(settings):
        peaks = [(s["exposure_s"], math.hypot(s["x"] - 0.83, s["y"] - 0.21)) for s in settings]
        return sum(seconds * (0.01 + 0.1 * (gap < 0.01)) for seconds, gap in peaks)

    landmark, ensemble = {"x": 0.83, "y": 0.21, "exposure_s": 10.0}, timed(information, seed)
    ensemble = replace(ensemble, analysis=replace(ensemble.analysis, landmarks=(landmark,)))
    space = Space({"x": Range(0, 1), "y": Range(0, 1), "exposure_s": EXPOSURES})
    search = Search(space, rig_seconds)
    assert decide(ensemble, search, KL, rng(seed)).setting["x"] == 0.83
    assert decide(ensemble, search, KL, rng(seed), fixed={"x": 0.5}).setting["x"] == 0.5
    ruled = replace(space, constraints=(Constraint("x < 0.8", lambda s: s["x"] < 0.8),))
    assert decide(ensemble, replace(search, space=ruled), KL, rng(seed)).setting["x"] < 0.8


def test_an_analysis_that_has_its_fill_of_settings_gets_only_repeats():
    ensemble = timed(lambda settings: sum(s["exposure_s"] * s["x"] ** 2 / 50 for s in settings))
    ensemble = replace(ensemble, analysis=replace(ensemble.analysis, most_channels=3))
    search = Search(Space({"x": Range(0, 1), "exposure_s": EXPOSURES}), rig_seconds)
    earlier = [{"x": x, "exposure_s": 30.0} for x in (0.1, 0.5, 0.1, 0.2)]

    def chosen(taken, **fixed):
        return decide(ensemble, search, KL, rng(), taken=taken, fixed=fixed).setting["x"]

    assert chosen(earlier[:3]) > 0.8
    assert chosen(earlier) == 0.5
    assert chosen(earlier, x=0.7) == 0.7
    # A caller's earlier setting may lack the exposure, which a constraint reads.
    dose = Constraint("dose", lambda setting: setting["exposure_s"] <= 100)
    search = replace(search, space=replace(search.space, constraints=(dose,)))
    assert chosen([{"x": 0.9}, *earlier]) == 0.5


@pytest.mark.parametrize("decoy_s", [math.inf, 1500])
def test_two_channels_that_only_tell_together_are_mixed(decoy_s):
    # A nuisance that both channels share: the best mix is half and half, for 1000 s in all.
    # The third channel brings a nat in `decoy_s`, so a search of single settings stays there.
    def information(settings):
        a, b = exposure_at("a", settings), exposure_at("b", settings)
        return 4.6 / 250 * a * b / (a + b + 1e-9) + exposure_at("dark", settings) / decoy_s

    assert play(information, CHANNELS)[1] < 1450


def test_a_channel_that_levels_off_is_used_and_then_left():
    def information(settings):
        quick = exposure_at("a", settings)
        return 3 * quick / (quick + 20) + exposure_at("b", settings) / 400

    taken, seconds = play(information, CHANNELS)
    assert taken[0]["channel"] == "a"
    assert seconds < 1.3 * 930


def test_the_exposure_keeps_to_the_choices_the_constraints_and_the_budget():
    ensemble = timed(lambda settings: exposure_at("a", settings) / 1e4)
    earlier = [{"channel": "a", "exposure_s": 10.0}] * 500
    variables = {"channel": Choices(("a", "b")), "exposure_s": Choices((1.0, 10.0, 100.0, 1000.0))}
    dose = Constraint("dose", lambda setting: setting["exposure_s"] <= 100)
    search = Search(Space(variables, (dose,)), rig_seconds)
    assert decide(ensemble, search, KL, rng(), taken=earlier).setting["exposure_s"] == 100
    short = decide(ensemble, search, KL, rng(), taken=earlier, seconds_left=90)
    assert short.seconds <= 90


def test_an_earlier_setting_is_preferred_to_one_that_is_barely_better():
    def information(settings):
        return sum(s["exposure_s"] / 50 * math.exp(-((s["x"] - 0.5) ** 2) * 10) for s in settings)

    search = Search(Space({"x": Range(0, 1), "exposure_s": EXPOSURES}), rig_seconds)
    earlier = [{"x": 0.47, "exposure_s": 30.0}]
    assert decide(timed(information), search, KL, rng(), taken=earlier).setting["x"] == 0.47


def test_a_batch_of_acquisitions_takes_both_channels_at_a_sensible_exposure():
    def information(settings):
        a, b = exposure_at("a", settings), exposure_at("b", settings)
        return a * b / (a + b + 1e-9) / 20

    batch = choose_batch(timed(information), CHANNELS, KL, 2, rng())
    assert {setting["channel"] for setting in batch.settings} == {"a", "b"}
    assert all(10 < setting["exposure_s"] < 200 for setting in batch.settings)


def test_a_survey_by_monte_carlo_refuses_rather_than_misleads():
    narrow = formulas(STEPS, a=model("p", p="normal(0, 1)"), b=model("p", p="normal(0, 50)"))
    with pytest.raises(Collapsed):
        survey(narrow, Search(Space(STEPS)), Criterion("kl", "monte_carlo"), rng())


def test_a_survey_lists_the_whole_surface_in_order():
    surface = survey(sloped(), Search(Space(STEPS)), KL, rng())
    exact = (0.7 * np.array([1, 2, 3])) ** 2 / 2
    assert [point.value for point in surface] == pytest.approx(exact, rel=0.15)


def test_scikit_optimize_is_not_imported_until_it_is_needed():
    code = "import sys, labloop.design; sys.exit('skopt' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_only_a_cost_that_ignores_the_previous_setting_is_worked_out_once():
    def seconds_after(cost):
        ensemble, pool = sloped(), [{"x": x} for x in (1.0, 2.0, 3.0)]
        scorer, search = Scorer(ensemble, KL, rng()), Search(Space(STEPS), cost)
        return [Planner(scorer, search, [start]).seconds_to(pool).tolist() for start in pool[:2]]

    assert seconds_after(lambda start, to: abs(to["x"] - start["x"])) == [[0, 1, 2], [1, 0, 1]]
    asked = []
    fixed = from_anywhere(lambda start, to: asked.append(to) or to["x"])
    assert (seconds_after(fixed), len(asked)) == ([[1, 2, 3]] * 2, 3)
