"""The rig ends safe, with its data, whatever becomes of the supervisor or the step.

No step here would end within the tests' patience. `benchmarks.upsets` has the seconds to safe.
"""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from labloop.instruments.basic import Unobserved
from labloop.instruments.function import FunctionInstrument
from tests.runtime.studies import events, wait_until
from tests.runtime.upsets import Lamp, Source, Spectrometer, frozen, supervising, upset
from tests.tcspc.quiet_rig import STUDY
from tests.wine import UNDER_WINE

UNHARMED = (0, 0, 0)


@pytest.mark.parametrize(
    ("step", "how", "state"),
    [
        ("sleep", "terminal_closed", "interrupted"),
        ("sleep", "watchdog_killed", "crashed"),
        ("c_call", "ctrl_c", "interrupted"),
        ("c_call_holding_the_gil", "killed", "crashed"),
        ("swallow_the_interrupt", "stop", "finished"),
    ],
)
def test_a_step_that_never_returns_is_ended_and_the_lamp_put_out(tmp_path, step, how, state):
    after = upset(tmp_path, Lamp, step, how)
    assert (after.harm, after.state) == (UNHARMED, state)
    assert [bool(m.suspect) for m in after.measurements] == [False, True]
    story = " ".join(after.rig.story)
    if step == "sleep":
        assert story.count("imported") == 1
    if step == "c_call":  # First by the worker itself, which has the user's globals.
        assert story.endswith("on off imported off")


def test_a_source_goes_off_in_mid_settling_when_the_supervisor_is_killed(tmp_path):
    assert upset(tmp_path, Source, 600, "killed").harm == UNHARMED


def test_neither_chatter_nor_the_journals_lock_keeps_a_lamp_on_or_loses_a_reading(tmp_path):
    after = upset(tmp_path, Lamp, "chatter", "frozen_holding_the_lock")
    assert (after.harm, after.state) == (UNHARMED, "finished")
    assert [m.suspect for m in after.measurements] == [None, None]


def test_the_rate_guard_trips_while_a_frozen_supervisor_holds_the_lock(tmp_path):
    after = upset(tmp_path, Spectrometer, None, "frozen_holding_the_lock")
    assert after.harm == UNHARMED
    assert "count rate" in after.measurements[0].suspect


def test_a_worker_killed_in_mid_exposure_loses_no_slice_and_the_shutter_closes(tmp_path):
    after = upset(tmp_path, Spectrometer, None, "frozen_and_worker_killed")
    assert after.harm == UNHARMED
    assert after.measurements[0].suspect.startswith("interrupted")


def test_a_dry_run_goes_on_while_its_supervisor_is_frozen(tmp_path):
    run = tmp_path / "run"
    changes = [*Spectrometer.CHEAP, "design.exposure_s={ choices = [2] }"]
    with supervising(tmp_path, STUDY, changes) as supervisor:
        wait_until(lambda: events(run, "started") or supervisor.poll() is not None)
        assert supervisor.poll() is None, (tmp_path / "errors.txt").read_text(encoding="utf-8")
        with frozen(supervisor, run):
            before = len(events(run, "measurement"))
            wait_until(lambda: len(events(run, "measurement")) > before)
            assert events(run, "measurement")[-1].data["suspect"] is None


if sys.platform == "win32":

    def enter_own_desktop():
        """Under Wine, have this thread start processes on a desktop that needs no display."""
        import winreg

        import win32con
        import win32service

        if not UNDER_WINE:
            return
        with winreg.CreateKey(winreg.HKEY_CURRENT_USER, r"Software\Wine\Drivers") as key:
            # Wine reads this as each desktop is first used.
            winreg.SetValueEx(key, "Graphics", 0, winreg.REG_SZ, "x11,null")
        win32service.CreateDesktop("labloop", 0, win32con.GENERIC_ALL, None).SetThreadDesktop()

    def test_windows_gets_its_answer_to_a_logoff_only_once_the_rig_is_safe(tmp_path):
        # A new thread, since one that has used its desktop in an earlier test cannot leave it.
        with ThreadPoolExecutor(1, initializer=enter_own_desktop) as thread:
            after = thread.submit(upset, tmp_path, Lamp, "sleep", "logoff").result()
        assert (after.harm, after.state) == (UNHARMED, "interrupted")


@pytest.mark.parametrize("swallows", [False, True])
def test_a_function_neither_runs_on_nor_is_believed_once_made_safe_from_outside(swallows):
    story, gate = [], threading.Lock()

    def measure():
        with suppress(*[KeyboardInterrupt] * swallows):
            story.append("on")
            gate.acquire()
            story.append("ran on")
        return 0.0

    def acquire():
        with suppress(KeyboardInterrupt):
            story.append(instrument.acquire({}, Unobserved()))

    instrument = FunctionInstrument("measure", measure, lambda: story.append("off"))
    thread = threading.Thread(target=acquire)
    with gate:
        thread.start()
        wait_until(lambda: story)
        instrument.make_safe()
    thread.join()
    assert story == ["on", "off", "off"]
