import time

import pytest

from labloop.console.health import assess
from labloop.runtime.journal.reader import Event
from labloop.runtime.states import State, enter


def health(script, live=True):
    return assess(script.scene(live), time.time())


def test_a_run_without_its_process_has_died_and_can_be_resumed(script):
    script.decide()
    assert health(script).word == "HEALTHY"
    dead = health(script, live=False)
    assert (dead.word, dead.level) == ("DIED", "error")
    assert "while acquiring" in dead.sentence
    assert f"labloop resume {script.folder.as_posix()}" in dead.advice


def test_a_run_without_heartbeats_is_quiet(script):
    scene = script.scene()
    scene.silent_s = 11.0
    assert "no heartbeat for 11 s" in assess(scene, time.time()).sentence


@pytest.mark.parametrize(
    ("expected_s", "quiet_s", "word"),
    [(1, 50, "HEALTHY"), (1, 70, "QUIET"), (600, 1000, "HEALTHY"), (600, 2000, "QUIET")],
)
def test_a_silent_instrument_is_judged_by_how_long_it_should_take(
    script, expected_s, quiet_s, word
):
    script.decide(expected_seconds=expected_s)
    scene = script.scene()
    now = scene.entered + quiet_s
    scene.take(Event(None, now, "heartbeat", data={"quiet_seconds": quiet_s}))
    assert assess(scene, now).word == word


def test_a_guard_trip_shows_until_a_sound_measurement_follows(script):
    script.decide()
    script.incident("guard", "room light?")
    assert (health(script).word, health(script).advice) == ("TROUBLE", "room light?")
    script.measure(1.0, suspect="room light")
    script.update(0.0)
    assert health(script).word == "TROUBLE"
    script.cycle(0.0)
    assert health(script).word == "HEALTHY"


def test_a_pause_is_shown_as_asked_for_and_then_as_done(script):
    script.decide()
    script.command("pause")
    assert health(script).word == "PAUSING"
    enter(script.journal, State.PAUSED)
    assert health(script).word == "PAUSED"


def test_a_request_to_the_operator_shows_until_it_is_answered(script):
    script.decide()
    script.incident("operator", "put the donor in the holder")
    enter(script.journal, State.PAUSED)
    assert health(script).word == "NEEDS YOU"
    script.command("resume")
    script.update(0.0)
    assert health(script).word == "HEALTHY"


def test_a_caution_and_a_planned_swap_are_not_counted_as_trouble(script):
    script.journal.append("caution", "There is no shutter.", {}, "warning")
    script.decide()
    assert health(script).word == "HEALTHY"
    events = [script.incident(kind, "A message.") for kind in ("operator", "guard")]
    assert [event.is_trouble for event in events] == [False, True]


def test_a_resumed_run_forgets_the_stop_and_the_fault_that_ended_it(script):
    script.command("stop")
    assert health(script).word == "STOPPING"
    script.end(State.FAULT, "fault")
    assert health(script, live=False).word == "FAULT"
    enter(script.journal, State.STARTING)
    assert health(script).word == "HEALTHY"


@pytest.mark.parametrize(
    ("reason", "verdict", "level", "sentence"),
    [
        ("decisive", "shell", "info", "Verdict: shell."),
        ("target_reached", None, "info", "The target is reached."),
        ("no_model_fits", None, "warning", "No verdict."),
        ("sample_changed", None, "error", "No verdict."),
    ],
)
def test_an_ending_gives_the_verdict_and_the_reason(script, reason, verdict, level, sentence):
    script.end(reason=reason, verdict=verdict)
    ended = health(script, live=False)
    assert (ended.word, ended.level, ended.sentence) == ("FINISHED", level, sentence)
    assert reason in ended.advice
