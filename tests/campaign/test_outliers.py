import re
import shlex

import pytest

import labloop
from tests.campaign.studies import LINE, SIMULATED, build, write

ROWS = [(0, 0.1), (1, 1.4), (2, 3.1), (3, 7.5), (3, 4.4), (3, 4.6), (1, 1.6)]


def test_the_reading_that_breaks_the_fit_is_named_with_the_command_that_retracts_it(tmp_path):
    (tmp_path / "rows.csv").write_text("x,value\n" + "".join(f"{x},{y}\n" for x, y in ROWS))
    run = tmp_path / "my run"
    labloop.suggest(write(tmp_path), run, seed=0)
    status = labloop.tell(run, file=tmp_path / "rows.csv")
    assert (status["stop_reason"], status["outlier"]) == ("no_model_fits", 4)
    assert status["noise"]["independent"] == pytest.approx(0.4), "rows say nothing of time"
    assert "without measurement 4 (7.5 at x = 3) the rest fit" in status["explanation"]
    command = shlex.split(re.search("`(.*)`", status["explanation"])[1])
    assert command == ["labloop", "retract", str(run), "4"]
    after = labloop.retract(run, 4)
    assert (after["verdict"], after["outlier"]) == ("line", None)


def test_a_run_ends_with_the_command_that_retracts_its_wild_reading(tmp_path):
    instrument = SIMULATED + "noise = { outliers = 0.3, outlier_size = 30 }\n"
    result = labloop.run(write(tmp_path, instrument), out=tmp_path / "run", seed=0, report=False)
    assert "labloop retract" in result["explanation"] and result["outlier"]


def test_an_earlier_measurement_is_named_but_has_no_number():
    campaign = labloop.Campaign(build(measurements=[{"at": {"x": x}, "value": y} for x, y in ROWS]))
    assert "without the earlier measurement (7.5 at x = 3)" in campaign.ask().reason
    assert campaign.summary()["outlier"] is None


def test_a_wild_reading_is_named_at_once_even_between_model_checks():
    campaign = labloop.Campaign(build(hypotheses={"line": LINE}))
    for number in range(1, 24):
        wild = number == 23
        assert campaign.ask().setting
        campaign.tell({"x": number % 4}, 1.5 * (number % 4) + 0.2 * (-1) ** number + 5 * wild)
    assert campaign.state().memory.fit_checked_at * 1.15 > 23
    assert (campaign.ask().stop_reason, campaign.summary()["outlier"]) == ("no_model_fits", 23)


def test_no_reading_is_blamed_for_a_wrong_model():
    campaign = labloop.Campaign(build())
    for x in [0, 1, 2, 3] * 2:
        campaign.tell({"x": x}, 5.0)
    assert campaign.ask().stop_reason == "no_model_fits"
    assert "without" not in campaign.ask().reason
