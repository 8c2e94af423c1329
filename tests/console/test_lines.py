import json
import os
from types import SimpleNamespace

import pytest

import labloop
from labloop.console.entry import plain_lines
from labloop.console.logfile import log_file
from labloop.runtime.states import State, enter
from tests.console.runs import AS_SHOWN, HOSTILE, Script
from tests.runtime.studies import PATIENCE_S, launch


def test_plain_lines_tell_once_of_a_silence_and_once_of_its_end(script):
    silences = iter([0, 11, 12, 0, 0])
    follower = SimpleNamespace(journal=script.journal, live=True, seen=0)

    def poll(timeout_s):
        follower.silent_seconds = next(silences, None)
        follower.live = follower.silent_seconds is not None
        news = script.journal.events(after=follower.seen)
        follower.seen += len(news)
        return news

    follower.poll = poll
    update, quiet, back, dead = plain_lines(follower)
    assert "Update 0" in update and "no heartbeat" in quiet and "again" in back and "died" in dead


@pytest.mark.parametrize(("kind", "label"), [("simulated", "Simulated: "), ("visa", "")])
def test_plain_lines_say_which_results_are_simulated(tmp_path, kind, label):
    script = Script(tmp_path, text=f'[instrument]\nkind = "{kind}"')
    script.cycle(5.0)
    script.end()
    script.journal.close()
    with labloop.Follower(tmp_path) as follower:
        prior, *_, update, ending = (line[28:] for line in plain_lines(follower))
    assert prior == "Update 0: gaussian leads." and update == f"{label}Update 1: gaussian leads."
    assert ending.startswith(f"{label}No verdict.")


def test_plain_lines_end_for_a_run_that_is_driven_by_hand(script):
    enter(script.journal, State.WAITING)
    out, _ = launch("watch", script.folder).communicate(timeout=PATIENCE_S)
    assert "waits for labloop suggest or labloop tell" in out


def test_names_survive_a_windows_pipe_and_json_stands_alone(tmp_path):
    script = Script(tmp_path, hypotheses=["τ" + HOSTILE, "other"])
    script.end()
    script.journal.close()
    watch = launch("watch", tmp_path, "--json", env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    out, log = watch.communicate(timeout=PATIENCE_S)
    assert watch.returncode == 0 and json.loads(out)["state"] == "finished"
    assert f"\\u03c4{AS_SHOWN} leads" in log


def test_a_folder_that_is_no_run_is_bad_input(tmp_path):
    watch = launch("watch", tmp_path)
    assert "not a run" in watch.communicate(timeout=PATIENCE_S)[1] and watch.returncode == 2


def test_the_log_file_is_whole_after_a_crash_and_has_a_line_an_event(script):
    with log_file(script.folder) as listen:
        listen(script.incident("guard", HOSTILE))
    script.incident("restart", "Unheard.", trace="Traceback\n  here")
    with log_file(script.folder) as listen:
        listen(script.end(State.FAULT, "fault"))
    lines = (script.folder / "run.log").read_text(encoding="utf-8").splitlines()
    assert [line if line[0] == " " else line[20:] for line in lines] == [
        "INFO    Update 0: gaussian leads.",
        f"WARNING {AS_SHOWN}",
        "WARNING Unheard.",
        "    Traceback",
        "      here",
        "ERROR   No verdict. Stopped (fault): the reason why.",
    ]


def test_the_log_file_carries_on_after_it_could_not_be_written(script):
    (script.folder / "run.log").mkdir()
    with log_file(script.folder) as listen:
        listen(script.incident("guard", "first"))
        (script.folder / "run.log").rmdir()
        listen(script.incident("guard", "second"))
    assert "second" in (script.folder / "run.log").read_text(encoding="utf-8")
