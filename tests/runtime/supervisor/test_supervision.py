"""Whole runs in real processes, steered and disturbed from outside."""

import json
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from typer.testing import CliRunner

import labloop
from labloop.cli.app import app
from labloop.runtime.journal.reader import JOURNAL
from labloop.runtime.supervisor import supervisor
from tests.runtime.studies import (
    PATIENCE_S,
    events,
    launch,
    scripted_study,
    shutter,
    simulated_study,
    wait_until,
)


def test_a_script_with_no_main_guard_runs_a_study(tmp_path):
    simulated_study(tmp_path)
    script = "import labloop\nprint(labloop.run('study.toml', 'run', seed=1)['stop_reason'])"
    (tmp_path / "night.py").write_text(script, encoding="utf-8")
    done = subprocess.run(
        [sys.executable, "night.py"], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    assert done.stdout == "budget\n"
    assert "Decision 3" in (tmp_path / "run/run.log").read_text(encoding="utf-8")
    assert (tmp_path / "run/report.html").exists()


def test_a_worker_that_dies_or_hangs_is_replaced_with_the_shutter_closed(tmp_path):
    study, folder = scripted_study(tmp_path, "ok die ok hang"), tmp_path / "run"
    result = labloop.run(study, folder, overrides=["instrument.timeout_s=3"], report=False)
    assert [bool(m["suspect"]) for m in result["measurements"]] == [False, True, False, True, False]
    assert result["stop_reason"] == "budget"
    causes = " ".join(event.message for event in events(folder, "incident"))
    assert "code 9" in causes
    assert "hung for 3 s" in causes
    # Once by a rescuer, and again as the next worker starts. The hung step also closes it itself.
    after_dying, after_hanging = "open closed closed", "open closed closed closed"
    assert f"{after_dying} open closed {after_hanging} open" in " ".join(shutter(tmp_path))


def test_restarts_are_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(supervisor, "MAX_FRUITLESS_RESTARTS", 2)
    with pytest.raises(labloop.InstrumentError, match="the worker failed 2 times"):
        labloop.run(scripted_study(tmp_path, "die die die"), tmp_path / "run", report=False)
    assert shutter(tmp_path)[-1] == "closed"
    assert labloop.status(tmp_path / "run")["stop_reason"] == "fault"


def test_a_dead_device_ends_as_a_fault_that_resumes_with_a_larger_budget(tmp_path):
    study, folder = scripted_study(tmp_path, "ok break"), str(tmp_path / "run")
    failed = CliRunner().invoke(app, ["run", str(study), "--out", folder, "--json", "--no-report"])
    assert (failed.exit_code, json.loads(failed.stdout)["stop_reason"]) == (3, "fault")
    assert failed.stderr.count("the meter is dead") == 1
    assert "chatter from the instrument" in failed.stderr
    study.unlink()
    with pytest.raises(labloop.InputError, match="may change only"):
        labloop.resume(folder, overrides=["stop.decisive=2"])
    result = labloop.resume(folder, overrides=["stop.max_measurements=4"], report=False)
    assert sum(not entry["suspect"] for entry in result["measurements"]) == 4
    assert labloop.resume(folder, report=False) == result


def test_pause_resume_and_stop_are_acknowledged_journalled_and_obeyed(tmp_path):
    study, folder = scripted_study(tmp_path, "wait hang"), tmp_path / "run"
    with ThreadPoolExecutor() as pool:
        running = pool.submit(labloop.run, study, folder, report=False)
        wait_until(lambda: "open" in shutter(tmp_path) or running.done())
        try:
            assert "will pause" in labloop.pause(folder)["acknowledgement"]
            (tmp_path / "go").touch()
            wait_until(lambda: labloop.status(folder)["state"] == "paused")
            assert (shutter(tmp_path).count("open"), shutter(tmp_path)[-1]) == (1, "closed")
            with pytest.raises(labloop.InputError, match="is running"):
                labloop.open_run(folder, write=True).__enter__()
            labloop.resume(folder)
            wait_until(lambda: shutter(tmp_path).count("open") == 2)
        finally:
            labloop.stop(folder)
        result = running.result()
    assert (result["state"], result["stop_reason"]) == ("finished", "operator")
    assert [e.data["command"] for e in events(folder, "command")] == ["pause", "resume", "stop"]
    assert result["measurements"][1]["suspect"].startswith("interrupted")
    assert shutter(tmp_path)[-1] == "closed"


def test_a_stop_that_cannot_make_the_rig_safe_is_a_fault(tmp_path):
    study, folder = scripted_study(tmp_path, "hang"), tmp_path / "run"
    with ThreadPoolExecutor() as pool:
        running = pool.submit(labloop.run, study, folder, report=False)
        wait_until(lambda: "open" in shutter(tmp_path) or running.done())
        (tmp_path / "jammed").touch()
        with pytest.raises(labloop.InstrumentError, match="check the instrument by hand.*jammed"):
            labloop.stop(folder)
        assert isinstance(running.exception(), labloop.InstrumentError)
    assert labloop.status(folder)["state"] == "fault"


def test_repeated_ctrl_c_closes_the_shutter_and_exits_130(tmp_path):
    study = scripted_study(tmp_path, "ok wait")
    cue = tmp_path / "ctrl_c.cue"
    with launch("run", study, "--out", "run", "--json", cwd=tmp_path) as process:
        wait_until(lambda: shutter(tmp_path).count("open") == 2)
        (tmp_path / "hold").touch()
        for _ in range(3):
            cue.mkdir()
            wait_until(lambda: not cue.exists())
            # An answer shows that the signal has been seen and the supervisor still serves.
            with pytest.raises(labloop.InputError, match="already stopping"):
                labloop.pause(tmp_path / "run")
        (tmp_path / "hold").unlink()
        output, errors = process.communicate(timeout=PATIENCE_S)
    assert (process.returncode, json.loads(output)["state"]) == (130, "interrupted")
    assert "Traceback" not in errors
    assert shutter(tmp_path)[-1] == "closed"


def test_a_worker_whose_supervisor_is_killed_closes_the_shutter_and_leaves(tmp_path):
    study, folder = scripted_study(tmp_path, "wait"), tmp_path / "run"
    with launch("run", study, "--out", folder) as process:
        wait_until(lambda: "open" in shutter(tmp_path))
        process.kill()
    assert labloop.status(folder)["state"] == "crashed"
    (tmp_path / "go").touch()
    # This waits for the worker's lock.
    with labloop.open_run(folder, write=True) as run:
        assert run.journal.count() == 1
    assert shutter(tmp_path)[:3] == ["closed", "open", "closed"]
    assert shutter(tmp_path).count("open") == 1


def test_a_write_that_fails_stops_the_run_safely_and_it_resumes(tmp_path):
    study, folder = scripted_study(tmp_path, "ok wait"), tmp_path / "run"

    def alter(statement):
        with closing(sqlite3.connect(folder / JOURNAL, timeout=PATIENCE_S)) as db:
            db.execute(statement)

    with launch("run", study, "--out", folder, "--json", "--no-report") as process:
        wait_until(lambda: shutter(tmp_path).count("open") == 2)
        # Fails as a full disk does, with an OperationalError.
        alter("CREATE TRIGGER full BEFORE INSERT ON measurements BEGIN SELECT no_room(); END")
        (tmp_path / "go").touch()
        output, errors = process.communicate(timeout=PATIENCE_S)
    stopped = json.loads(output)
    assert (process.returncode, stopped["stop_reason"]) == (3, "fault")
    assert "cannot be written" in errors
    assert "Traceback" not in errors
    assert shutter(tmp_path)[-1] == "closed"
    alter("DROP TRIGGER full")
    resumed = labloop.resume(folder, report=False)
    assert resumed["stop_reason"] == "budget"
    assert resumed["measurements"][0]["value"] == stopped["measurements"][0]["value"]
