import json
import re
from pathlib import Path

import pytest
from typer.main import get_command
from typer.testing import CliRunner

import labloop
from labloop.cli.app import COMMANDS, app
from labloop.study.examples import examples
from tests.runtime.studies import HYPOTHESES, scripted_study, shutter, simulated_study


def invoke(*arguments):
    return CliRunner().invoke(app, [str(argument) for argument in arguments])


def test_every_command_has_a_python_twin():
    for names in COMMANDS.values():
        assert all(callable(getattr(labloop, name)) for name in names)


def test_the_help_of_init_names_every_example():
    assert set(examples()) <= set(re.findall(r"[\w/]+", invoke("init", "--help").stdout))


@pytest.mark.parametrize("name", [name for names in COMMANDS.values() for name in names])
def test_the_help_explains_every_option_and_names_no_python_type(name):
    shown = invoke(name, "--help").stdout
    letters = "".join(shown.split())
    for each in get_command(app).commands[name].params:
        assert each.hidden or (each.help.endswith(".") and "".join(each.help.split()) in letters)
    assert not re.search(r"<\w+.*>|\b(TEXT|INTEGER|FLOAT)\b", shown.replace("--reason TEXT", ""))


@pytest.mark.parametrize("example", [name for name in examples() if "/" not in name])
def test_a_copied_example_has_all_that_it_needs(example, tmp_path):
    study = json.loads(invoke("init", example, tmp_path / "new", "--json").stdout)["study"]
    assert labloop.load_study(study).names


def test_init_keeps_an_edited_copy_and_suggests_a_name(tmp_path):
    (tmp_path / "polynomial.toml").write_text("mine", encoding="utf-8")
    assert invoke("init", "polynomial", tmp_path).exit_code == 2
    assert (tmp_path / "polynomial.toml").read_text(encoding="utf-8") == "mine"
    assert "did you mean 'enzyme'" in invoke("init", "enzime", tmp_path).stderr


def test_check_reaches_the_instrument_and_measures_nothing(tmp_path):
    result = invoke("check", scripted_study(tmp_path, ""), "--json")
    assert json.loads(result.stdout)["first"]["setting"]["x"] in (0, 1, 2, 3)
    assert set(shutter(tmp_path)) == {"closed"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run absent.toml", "absent.toml"),
        ("run study.toml --set stop.max_measurments=1", "did you mean 'max_measurements'"),
        ("run manual.toml", "labloop suggest"),
        ("run study.toml --out .", "not empty"),
        ("simulate study.toml", "no simulated devices"),
        ("resume .", "not a run"),
        ("stop .", "not a run"),
    ],
)
def test_bad_input_gives_one_line_and_leaves_no_run(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    simulated_study(tmp_path)
    Path("manual.toml").write_text(HYPOTHESES, encoding="utf-8")
    result = invoke(*arguments.split(), "--json")
    assert (result.exit_code, result.stdout) == (2, "")
    [line] = result.stderr.splitlines()
    assert message in line
    assert not Path("runs").exists()
