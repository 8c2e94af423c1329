"""The manual, simulated and Python instruments, and the tables of all plain ones."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from labloop.core.errors import InputError, InstrumentError
from labloop.core.measurement import Status
from labloop.core.space import Range
from labloop.instruments.lookup import build_rig
from labloop.instruments.protocol import RigContext, Truth
from labloop.models.parametric import analysis_of
from labloop.study.hypotheses import build_hypotheses
from tests.drivers.rigs import Log

LINE = {"mean": "b * x", "noise": "normal(0.5)", "priors": {"b": "normal(0, 1)"}}


def rig_of(folder=Path(), variables=("x",), **section):
    analysis = analysis_of(
        build_hypotheses({"line": LINE}, {"x": Range(0, 10)}, "s.toml", folder.joinpath)
    )
    return build_rig(section, RigContext("s.toml", folder.joinpath, variables, analysis))


def readings(instrument, n):
    return [instrument.acquire({"x": 3.0}, Log()) for _ in range(n)]


@pytest.mark.parametrize(
    "truth", [{"truth": "line"}, {"mean": "b * x", "sd": 0.5}], ids=["hypothesis", "formula"]
)
def test_a_simulated_instrument_plays_its_truth(truth):
    rig = rig_of(kind="simulated", parameters={"b": 2.0}, **truth)
    values = [m.values[0] for m in readings(rig.twin(0), 400)]
    assert (np.mean(values), np.std(values)) == pytest.approx((6.0, 0.5), abs=0.08)


def test_simulated_noise_carries_on_after_a_resume():
    rig = rig_of(kind="simulated", truth="line", parameters={"b": 2.0})
    first, second = readings(rig.twin(5), 2)
    with rig.open({}, 5) as resumed:
        resumed.remember(first)
        assert readings(resumed, 1)[0].values == second.values != first.values


def test_a_retracted_readings_noise_is_not_drawn_again():
    rig = rig_of(kind="simulated", truth="line", parameters={"b": 2.0})
    first, second = readings(rig.twin(5), 2)
    resumed = rig.twin(5)
    resumed.remember(replace(first, status=Status.RETRACTED))
    assert readings(resumed, 1)[0].values == second.values


def test_a_manual_study_can_be_rehearsed_but_not_run():
    rig = rig_of(kind="manual", seconds=90)
    (measurement,) = readings(rig.twin(0, Truth("line", {"b": 100.0})), 1)
    assert measurement.values[0] == pytest.approx(300, abs=3) and measurement.seconds == 90
    with pytest.raises(InputError, match="labloop suggest"):
        rig.open({}, 0)


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ({"kind": "simulatd"}, "did you mean 'simulated'"),
        ({"truth": "line"}, "instrument.kind: this key is missing; add it"),
        ({"kind": "simulated", "truth": "lime"}, "did you mean 'line'"),
        ({"kind": "simulated", "mean": "x"}, "mean with an sd"),
        ({"kind": "python", "function": lambda y: y}, r"takes \(x\)"),
        ({"kind": "visa", "read": "R?", "set": {"x": "X {value}"}}, "add the device's address"),
        ({"kind": "visa", "address": "A", "read": "R?", "set": {}}, "one command for each"),
        ({"kind": "visa", "address": "A", "read": "R?", "set": {"x": "X"}}, "put {value}"),
    ],
)
def test_a_bad_section_is_explained(section, message):
    with pytest.raises(InputError, match=message):
        rig_of(**section)


def test_a_python_function_is_called_by_name_and_made_safe_after_an_error(tmp_path):
    (tmp_path / "lab.py").write_text(
        "from pathlib import Path\n"
        "def measure(x): return {'value': 6 / x, 'sd': 0.1} if x < 5 else float('nan')\n"
        "def off():\n"
        "    with Path(__file__).with_suffix('.log').open('a') as log: log.write('off ')\n",
        encoding="utf-8",
    )
    rig = rig_of(tmp_path, kind="python", function="lab.py:measure", make_safe="lab.py:off")
    with rig.open({}, 0) as instrument:
        (measurement,) = readings(instrument, 1)
        assert (list(measurement.values), measurement.details) == ([2.0], {"sd": 0.1})
        assert instrument.acquire({"x": 7.0}, Log()).suspect
        with pytest.raises(InstrumentError, match=r"ZeroDivisionError.*lab.py, line 2"):
            instrument.acquire({"x": 0.0}, Log())
    assert (tmp_path / "lab.log").read_text(encoding="utf-8") == "off " * 4
