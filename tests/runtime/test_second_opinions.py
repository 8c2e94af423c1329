import json
import math

import numpy as np
import pytest
from typer.testing import CliRunner

import labloop
from labloop.cli.app import app
from labloop.core.errors import InputError
from labloop.inference.smc import Posterior
from labloop.runtime.review.second_opinions import _compared
from tests.models import jakstat

STUDY = """
[design]
x = { min = 0, max = 10 }

[hypotheses.line]
mean = "a * b * x + c"
noise = "normal(0.5)"
priors = { a = "log_uniform(0.1, 10)", b = "log_uniform(0.01, 100)", c = "normal(0, 10)" }

[inference]
particles = 300
jobs = 1
"""


def write(folder, rows=((0, 1.0), (1, 3.2), (2, 4.9))):
    tables = "".join(f"[[measurements]]\nat = {{ x = {x} }}\nvalue = {y}\n" for x, y in rows)
    (folder / "study.toml").write_text(STUDY + tables, encoding="utf-8")
    return folder / "study.toml"


@pytest.mark.parametrize(
    ("own", "repeats", "agree"),
    [
        (-10, [-10.3, -10.31, -10.32], True),
        (-10, [-12, -12.1, -11.9], False),
        (-10, [-6, -10, -14], None),
        (-10, [math.nan, -10, -10], None),
        (-10, [-math.inf] * 3, False),
        (-math.inf, [-math.inf] * 3, True),
    ],
)
def test_agreement_needs_a_close_and_steady_estimate(own, repeats, agree):
    posterior = Posterior(np.empty((0, 0)), np.empty(0), own, 0.02)
    assert _compared(posterior, repeats)["agree"] is agree


def test_verify_and_profile_work_on_a_run_from_the_command_line(tmp_path):
    labloop.suggest(write(tmp_path), tmp_path / "run", seed=0)
    run, runner = str(tmp_path / "run"), CliRunner()
    verified = runner.invoke(app, ["verify", run, "--method", "thermodynamic", "--json"])
    assert json.loads(verified.stdout)["agree"] is True
    text = runner.invoke(app, ["profile", run]).stdout
    assert "The data do not identify a, b." in text
    assert runner.invoke(app, ["profile", run, "--hypothesis", "lien"]).exit_code == 2


def test_checks_need_data(tmp_path):
    with pytest.raises(InputError, match="no measurements"):
        labloop.verify(write(tmp_path, ()))


@pytest.mark.skipif(not jakstat.TABLE.exists(), reason="the Swameye measurements are not here")
def test_the_swameye_data_are_fitted_and_leave_k2_unidentified(tmp_path):
    found = labloop.profile(jakstat.write_study(tmp_path))
    assert (found["chi_squared"], found["n_values"]) == (pytest.approx(37.6, abs=0.1), 31)
    assert found["not_identified"] == ["k2"]
    assert found["parameters"]["k1"]["best"] == pytest.approx(2.10, abs=0.02)
