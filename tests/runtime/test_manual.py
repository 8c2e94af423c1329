import json

import pytest
from typer.testing import CliRunner

import labloop
from labloop.cli.app import app
from labloop.core.errors import InputError
from tests.campaign.studies import write


def command(*words, status=0):
    result = CliRunner().invoke(app, [str(word) for word in words])
    assert result.exit_code == status, result.output
    return json.loads(result.stdout) if "--json" in words and not status else result.output


@pytest.fixture
def run(tmp_path):
    labloop.suggest(write(tmp_path), tmp_path / "run", seed=1)
    return tmp_path / "run"


def test_a_study_of_readings_with_an_exposure_is_told_values(tmp_path):
    exposure = "design.exposure_s={ choices = [1, 2] }"
    said = command("suggest", write(tmp_path), "--out", tmp_path / "run", "--set", exposure)
    assert said.rstrip().endswith("--value Y")


def test_an_experiment_by_hand_reaches_a_verdict(run):
    step = command("suggest", run, "--json")
    assert command("suggest", run, "--json")["setting"] == step["setting"]
    while step["setting"]:
        x = step["setting"]["x"]
        step = command("tell", run, "--at", f"x={x}", "--value", -1.5 * x, "--json")
    assert (step["state"], step["stop_reason"], step["verdict"]) == ("finished", "decisive", "line")
    assert step["hypotheses"]["line"]["parameters"]["b"]["mean"] == pytest.approx(-1.5, abs=0.05)


def test_a_mistyped_value_is_retracted_and_stays_on_record(run):
    before = labloop.tell(run, {"x": 3}, 4.5)["hypotheses"]["line"]["log_evidence"]
    assert labloop.tell(run, {"x": 1}, 150)["stop_reason"] == "no_model_fits"
    after = command("retract", run, "--json")
    assert (after["state"], after["stop_reason"], after["retracted"]) == ("waiting", None, 2)
    assert after["measurements"][1]["value"] == 150 and after["measurements"][1]["suspect"]
    assert after["hypotheses"]["line"]["log_evidence"] == pytest.approx(before, abs=0.2)
    assert "already excluded" in command("retract", run, 2, status=2)


def test_several_variables_and_values_follow_one_option_or_repeat_it(tmp_path):
    study, run = write(tmp_path), tmp_path / "run"
    command("suggest", study, "--out", run, "--set", "design.dye={choices=['a b', 'c']}")
    command("tell", run, "--at", "x=1", "dye=a b", "--value", "-1", "-1.2", "--sd", "0.5")
    command("tell", run, "--at", "x=1", "--at", "dye=a b", "--value", "-1", "--value", "-1.2")
    with labloop.Journal(run) as journal:
        first, second = journal.measurements()
    assert first.setting == second.setting == {"x": 1, "dye": "a b"}
    assert first.values.tolist() == second.values.tolist() == [-1, -1.2]
    assert (first.details, second.details) == ({"sd": 0.5}, {})


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--at x=7 --value 1", "not one of"),
        ("--at x=1 --value 1,5", "decimal point"),
        ("--at x=1 --value nan", "finite"),
        ("--at x=1 --value 1 --sd -1", "positive"),
        ("--at x=1 x=2 --value 1", "each variable once"),
        ("--at x=1 --valeu 1", "unexpected"),
        ("--at x=1", "--value Y"),
        ("--value 1", "x is missing"),
        ("--at x=1 --file none.csv", "none.csv"),
    ],
)
def test_a_bad_tell_records_nothing(run, words, message):
    assert message in command("tell", run, *words.split(), status=2)
    assert labloop.status(run)["measurements"] == []


def test_a_table_is_told_whole_or_not_at_all(run, tmp_path):
    table = tmp_path / "plate.csv"
    table.write_text("x,value\n1,1.5\n9,3\n", encoding="utf-8")
    with pytest.raises(InputError, match="line 3"):
        labloop.tell(run, file=table)
    table.write_text("x,value\n1,1.5\n2,3\n", encoding="utf-8")
    assert [m["value"] for m in labloop.tell(run, file=table)["measurements"]] == [1.5, 3]
    table.write_text("4.4\n4.6\n", encoding="utf-8")
    assert labloop.tell(run, {"x": 3}, file=table)["measurements"][2]["total"] == pytest.approx(9)


def test_a_run_is_neither_overwritten_nor_given_another_study(run, tmp_path):
    assert "labloop suggest" in command("suggest", tmp_path / "study.toml", "--out", run, status=2)
    assert "--set" in command("suggest", run, "--set", "stop.decisive=5", status=2)


def test_a_batch_keeps_to_single_use_settings(tmp_path):
    result = labloop.suggest(
        write(tmp_path), tmp_path / "run", batch=3, seed=0, overrides=["design.once=true"]
    )
    assert sorted(setting["x"] for setting in result["settings"]) == [1, 2, 3]


def test_a_batch_may_be_larger_than_a_small_plate(tmp_path):
    roomy = ["stop.max_measurements=500", "inference.particles=100"]
    result = labloop.suggest(write(tmp_path), tmp_path / "run", batch=120, seed=0, overrides=roomy)
    assert len(result["settings"]) == 120
    with pytest.raises(labloop.InputError, match="1 to 384"):
        labloop.suggest(tmp_path / "run", batch=385)


def test_utility_matches_the_closed_form_and_gives_the_odds(tmp_path):
    study = write(tmp_path)
    result = command("utility", study, "--at", "x=2", "--json")
    ratio = (16 + 0.04) / (64 + 0.04)
    assert result["utility"] == pytest.approx((ratio + 1 / ratio - 2) / 4, rel=0.15)
    assert result["pairs"]["curve|line"] > result["pairs"]["line|curve"]
    # A normal with half the sd is never more than twice as dense.
    assert result["bayes_factors"]["line"]["substantial"] == 0
    assert result["bayes_factors"]["curve"]["substantial"] == pytest.approx(0.27, abs=0.05)
    surface = command("utility", study, "--utility", "hellinger2", "--json")["surface"]
    assert [point["setting"]["x"] for point in surface[:2]] == [3, 2]


def test_utility_of_a_run_uses_its_data(run):
    assert labloop.utility(run, {"x": 1})["utility"] < 0.05
    labloop.tell(run, {"x": 3}, 4.5)
    assert labloop.utility(run, {"x": 1})["utility"] > 3
