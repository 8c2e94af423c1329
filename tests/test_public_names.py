"""What users import: each name has its type, costs nothing until used, and stays where it was."""

import re
import subprocess
import sys
from importlib import import_module
from importlib.metadata import entry_points

import pytest
from typer.main import get_command

import labloop
from labloop.cli.app import app
from tests.paths import ROOT

# All that the manual of release 0.3.0 names, or sends the author of a driver to read.
RELEASED = {
    "labloop": "Campaign InputError InstrumentError LabloopError Journal build_study load_study "
    "open_run init check run resume status pause stop simulate watch suggest tell retract "
    "utility rehearse fit report export verify profile",
    "labloop.instruments.basic": "BasicInstrument BasicRig BasicSection Unobserved reading",
    "labloop.instruments.protocol": "Instrument Observer OperatorNeeded Rig RigContext "
    "SampleChanged Truth",
    "labloop.instruments.devices": "Device DeviceError Histogrammer Monochromator Positioner "
    "Recording Shutter Thermostat TimeAxis",
    "labloop_drivers.links": "Link LinkOptions VisaLink ZmqLink",
    "labloop_drivers.wire": "Command WireDevice confirm flag number own_answer read_block",
    "labloop_drivers.vendor": "VendorDevice VendorOptions recoverable",
}
RELEASED_OPTIONS = {
    **dict.fromkeys(("init", "status", "pause", "stop"), ""),
    **dict.fromkeys(("check", "simulate"), "seed set"),
    **dict.fromkeys(("report", "export"), "out"),
    "run": "out seed set report no-report",
    "resume": "set report no-report",
    "watch": "plain",
    "suggest": "out batch seed set",
    "tell": "at value file sd",
    "retract": "reason",
    "utility": "at utility estimator seed set",
    "rehearse": "runs policies truths jobs dask plot seed set",
    "verify": "method particles seed",
    "profile": "hypothesis seed",
    "fit": "irf models bin-width-ns column irf-column repetition-mhz flat-light reference "
    "reference-column donor-only donor-column donor-irf donor-lifetimes forster-nm static plot "
    "no-plot seed",
}


@pytest.mark.parametrize("module", RELEASED)
def test_the_import_paths_of_the_last_release_still_work(module):
    assert [n for n in RELEASED[module].split() if not hasattr(import_module(module), n)] == []


@pytest.mark.parametrize("command", RELEASED_OPTIONS)
def test_the_options_of_the_last_release_still_exist(command):
    parameters = get_command(app).commands[command].params
    options = {word for each in parameters for word in (*each.opts, *each.secondary_opts)}
    assert {f"--{word}" for word in [*RELEASED_OPTIONS[command].split(), "json"]} <= options


def test_the_kinds_of_instrument_of_the_last_release_still_load():
    for kind in ("manual", "simulated", "python", "visa", "tcspc"):
        assert callable(entry_points(group="labloop.instruments")[kind].load())


def test_every_public_name_is_the_object_of_that_name():
    assert [getattr(labloop, name).__name__ for name in labloop.__all__] == labloop.__all__


def test_importing_the_package_imports_none_of_its_modules():
    code = "import sys, labloop; print(*(m for m in sys.modules if m.startswith('labloop.')))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == []


def test_a_type_checker_knows_every_public_name_and_the_keys_of_results(tmp_path):
    pytest.importorskip("mypy")
    names = [f"reveal_type(labloop.{name})" for name in labloop.__all__]
    (tmp_path / "use.py").write_text(
        "\n".join(
            [
                "import labloop",
                "labloop.rnu",
                "labloop.status('run')['verdikt']",
                "reveal_type(labloop.status('run')['hypotheses']['a']['probability'])",
                *names,
            ]
        ),
        encoding="utf-8",
    )
    command = [sys.executable, "-m", "mypy", tmp_path / "use.py"]
    said = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    assert re.findall(r"use\.py:(\d+): error", said) == ["2", "3"]
    probability, *types = re.findall(r'Revealed type is "(.*)"', said)
    assert probability.endswith("float") and len(types) == len(names)
    for name, revealed in zip(labloop.__all__, types, strict=True):
        assert revealed.startswith(("def (", "Overload(")), name
        assert "Any" not in revealed.rpartition(") -> ")[2], name
