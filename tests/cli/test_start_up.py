"""A quick command stays quick only while it imports no large package that it does not use."""

import re
import subprocess
import sys

import pytest

import labloop
from tests.paths import ROOT

LARGE = {
    *("numpy", "scipy.special", "scipy.linalg", "scipy.optimize", "scipy.spatial", "scipy.stats"),
    *("numba", "pandas", "sklearn", "matplotlib", "joblib", "rich", "pymc", "h5py"),
    *("pyvisa", "textual", "dask", "distributed", "apprise"),
}
NUMERICS = {"numpy", "scipy.special"}
# Both of these come with scipy.optimize, which finds the steps of tempering.
SAMPLING = {*NUMERICS, "scipy.optimize", "scipy.linalg", "scipy.spatial"}
DECAYS = ROOT / "tests/tcspc/fit/cases/decays"
STUDY = """
[design]
x = { choices = [1, 2, 3] }
[hypotheses]
line = { mean = "a * x", noise = "normal(0.1)", priors = { a = "normal(1, 1)" } }
square = { mean = "a * x^2", noise = "normal(0.1)", priors = { a = "normal(1, 1)" } }
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("start")
    (folder / "study.toml").write_text(STUDY, encoding="utf-8")
    labloop.suggest(folder / "study.toml", folder / "run", seed=1)
    return folder


@pytest.mark.parametrize(
    ("words", "allowed"),
    [
        (["fit", "--help"], set()),
        (["init", "fret", "new"], set()),
        (["status", "run"], set()),
        (["check", "study.toml"], NUMERICS),
        (["suggest", "run"], NUMERICS),
        (["tell", "run", "--at", "x=1", "--value", "1"], {*SAMPLING, "numba"}),
        (
            [
                "fit",
                DECAYS / "plain.txt",
                "--irf",
                DECAYS / "irf.txt",
                "--models=1exp",
                "--no-plot",
            ],
            {*SAMPLING, "numba"},
        ),
    ],
    ids=["help", "init", "status", "check", "suggest", "tell", "fit"],
)
def test_a_command_imports_only_the_large_packages_that_it_needs(folder, words, allowed):
    command = [sys.executable, "-X", "importtime", "-m", "labloop", *words]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
    modules = set(re.findall(r"\| +([\w.]+)", done.stderr))
    imported = {name for name in LARGE if any(f"{m}.".startswith(f"{name}.") for m in modules)}
    assert "typer" in modules and imported <= allowed


MODEL = """
import os

class Port:
    def __del__(self):
        os.mkdir("closed")

port = Port()

def f(x, a):
    return a * x
"""


def test_what_a_model_leaves_open_is_still_closed_at_exit(tmp_path):
    (tmp_path / "model.py").write_text(MODEL, encoding="utf-8")
    study = STUDY.replace('mean = "a * x"', 'function = "model.py:f"')
    (tmp_path / "study.toml").write_text(study, encoding="utf-8")
    command = [sys.executable, "-m", "labloop", "utility", "study.toml", "--at", "x=2"]
    subprocess.run(command, cwd=tmp_path, capture_output=True, check=True)
    assert (tmp_path / "closed").exists()
