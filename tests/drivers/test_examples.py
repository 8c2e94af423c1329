"""The example rigs, and the driver in the how-to."""

import re
import tomllib
from dataclasses import replace

import pytest

from labloop.core.errors import InputError
from labloop.core.space import Range, Space
from labloop.instruments.lookup import build_rig
from labloop.tcspc.rig.fixed import narrowed
from tests.drivers.rigs import Log, at, dry_run, make_context, make_rig
from tests.drivers.script import Script
from tests.paths import ROOT

TRUTH = {"truth": "gaussian", "parameters": {"mean_nm": 5.0, "sd_nm": 0.8}}


@pytest.mark.parametrize("path", sorted(ROOT.glob("config/rigs/*.toml")), ids=lambda p: p.stem)
def test_each_example_rig_is_valid_and_can_be_rehearsed(path):
    section = tomllib.loads(path.read_text(encoding="utf-8"))["instrument"]
    setting = at(**{"temperature_c": 25} if "thermostat" in section["devices"] else {})
    if "excitation" not in section["devices"]:
        del setting["excitation_nm"]
    stated = narrowed({}, section, path.name)
    setting |= {name: variable.values[0] for name, variable in stated.items()}
    variables = dict.fromkeys(setting, Range(0, 1000)) | stated
    context = replace(make_context(tuple(setting)), space=Space(variables))
    tables = [entry for entry in section["devices"].values() if "model" in entry]
    assert len(build_rig(section, context).resources) == len(tables)
    with dry_run(build_rig(section | {"simulation": TRUTH}, context)) as (instrument, _):
        if "sample" in section["irf"]:
            instrument.acquire(setting, Log())
        measurement = instrument.acquire(setting, Log())
    assert measurement.suspect is None and measurement.values.sum() > 10_000


def test_the_how_tos_driver_plugs_in_and_talks(tmp_path):
    page = (ROOT / "docs/how-to/add-a-driver.md").read_text(encoding="utf-8")
    (tmp_path / "acme.py").write_text(re.findall(r"```python\n(.*?)```", page, re.S)[0], "utf-8")
    devices = {role: {"address": role} for role in ("attenuator", "histogrammer")}
    devices["shutter"] = {"model": "acme.py:AcmeShutter", "address": "ASRL4::INSTR", "channel": 2}
    rig = make_rig(False, context=make_context(("exposure_s",), {}, tmp_path), devices=devices)
    fitting = rig._fittings["shutter"]
    script = Script([("ID?\r", "1\rACME SH2 v3\r"), ("SET 2,1\rGET 2\r", "1\r")])
    shutter = fitting.driver(fitting.options, None, script)
    shutter.link = script
    assert shutter.connect() == "ACME SH2 v3"
    shutter.set_open(True)
    assert script.exchanges == []


def test_a_labs_own_driver_is_imported_only_when_the_rig_is_opened_and_once(tmp_path):
    (tmp_path / "own.py").write_text(
        "from pathlib import Path\n"
        "from labloop_drivers.devices.thorlabs import FW102C, SC10\n"
        "with Path(__file__).with_suffix('.log').open('a') as log:\n"
        "    log.write('imported ')\n"
    )
    devices = {
        "shutter": {"model": "own.py:SC10", "usb_serial": "TP01"},
        "attenuator": {"model": "own.py:FW102C", "adress": "ASRL5::INSTR"},
        "histogrammer": {"address": "ASRL6::INSTR"},
    }
    rig = make_rig(False, context=make_context(("exposure_s",), {}, tmp_path), devices=devices)
    assert "USB serial TP01" in rig.resources and not (tmp_path / "own.log").exists()
    with pytest.raises(InputError, match="attenuator.*adress.*address"), rig.open({}, 0):
        pass
    assert (tmp_path / "own.log").read_text() == "imported "
