import io
import sys
import time

import pytest

from labloop.cli.runs import _log
from labloop.core import progress
from labloop.core.progress import counted, with_progress
from labloop.runtime.journal.reader import Event


class Screen(io.StringIO):
    is_terminal = False

    def isatty(self):
        return self.is_terminal

    def wait_for(self, text):
        deadline = time.monotonic() + 60
        while text not in self.getvalue():
            assert time.monotonic() < deadline, self.getvalue()
            time.sleep(0.005)


@pytest.fixture
def screen(monkeypatch):
    monkeypatch.delenv("LABLOOP_PROGRESS")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(progress, "FIRST_BAR_S", 0.001)
    monkeypatch.setattr(progress, "FIRST_LINE_S", 0.001)
    return Screen()


@pytest.mark.parametrize("is_terminal", [False, True])
def test_the_outermost_job_and_count_are_shown(screen, is_terminal, capsys, monkeypatch):
    @with_progress("Inner")
    def inner():
        for _ in counted("ab", "letters"):
            screen.wait_for("Outer: 2/3 files")

    @with_progress("Outer")
    def outer():
        screen.wait_for("Outer")
        for number in counted(iter(range(3)), "files", 3):
            if number == 2:
                inner()
        return "result"

    screen.is_terminal = is_terminal
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", screen)
        assert outer() == "result" and sys.stderr is screen
    shown = screen.getvalue()
    assert "Inner" not in shown and "letters" not in shown
    assert ("\r" in shown) == is_terminal
    assert capsys.readouterr().out == ""


def test_a_job_that_fails_leaves_the_next_one_its_progress(screen, monkeypatch):
    @with_progress("Failing")
    def fail():
        for _ in counted([1], "files"):
            raise KeyboardInterrupt

    monkeypatch.setattr(sys, "stderr", screen)
    with pytest.raises(KeyboardInterrupt):
        fail()
    with_progress("Next")(screen.wait_for)("Next (")


def test_a_run_shows_its_long_steps_and_leaves_the_screen_to_the_report(screen, monkeypatch):
    monkeypatch.setattr(sys, "stderr", screen)
    with progress.in_steps() as begin_step:
        _log(begin_step, Event(1, 0.0, "state", data={"state": "deciding"}))
        screen.wait_for("Testing the result")
        _log(begin_step, Event(2, 0.0, "ended"))
        with_progress("Report")(screen.wait_for)("Report (")
        _log(begin_step, Event(3, 0.0, "state", data={"state": "updating"}))
    with_progress("Next")(screen.wait_for)("Next (")


def test_progress_can_be_turned_off(screen, monkeypatch):
    monkeypatch.setenv("LABLOOP_PROGRESS", "0")
    monkeypatch.setattr(sys, "stderr", screen)
    with_progress("Hidden")(time.sleep)(0.05)
    assert screen.getvalue() == ""
