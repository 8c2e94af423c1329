import asyncio
import shutil
import time
from pathlib import Path

import numpy as np
import pytest

import labloop
from labloop.console.app import Console
from labloop.console.logfile import is_routine, log_line
from labloop.runtime.messages.events import Follower
from tests.console.runs import AS_SHOWN, HOSTILE, Script
from tests.runtime.studies import PATIENCE_S, events, launch, scripted_study, wait_until


def drive(folder, steps, size=(80, 24)):
    async def session():
        with Follower(folder) as follower:
            async with Console(follower).run_test(size=size) as pilot:
                await steps(pilot)

    asyncio.run(session())


async def sees(pilot, *phrases):
    """Wait until the screen holds every phrase, and return it."""
    deadline = time.monotonic() + PATIENCE_S
    while True:
        await pilot.pause(0.1)
        screen = "\n".join(strip.text for strip in pilot.app.screen._compositor.render_strips())
        if all(phrase in screen for phrase in phrases):
            return screen
        assert time.monotonic() < deadline, screen


@pytest.mark.parametrize("size", [(80, 24), (200, 60)])
def test_one_screen_holds_everything_about_a_photon_run(tmp_path, size):
    script = Script(tmp_path, text='[hypotheses.one]\ndecay = "1exp"')
    script.cycle(3.0, np.full(256, 100))
    script.incident("guard", "room light?")
    script.end(reason="budget")
    script.journal.close()
    shown = ("FINISHED", "No verdict", "emission_nm = 475", "12,345 counts/s", "95.3%", "strong")
    shown += ("threshold", "no. 1: 25,600 photons", "29 of 30", "1 warning", "WARNING room light?")
    drive(script.folder, lambda pilot: sees(pilot, *shown), size)


@pytest.mark.parametrize(
    ("name", "panel"), [("format1", "Latest readings"), ("format1_photons", "Latest decay")]
)
def test_a_stored_run_is_shown(tmp_path, name, panel):
    folder = shutil.copytree(Path(__file__).parents[1] / "runtime" / name, tmp_path / name)
    drive(folder, lambda pilot: sees(pilot, panel, "imulated", " left"))


def test_a_targeted_run_shows_its_precision(tmp_path):
    script = Script(tmp_path, hypotheses=["only"])
    script.cycle(0.0, sd=0.5)
    script.journal.close()
    drive(tmp_path, lambda pilot: sees(pilot, "width = 1.00 ± 0.50 (goal ± 0.01)", "goal 0.01"))


def test_names_stay_text(tmp_path):
    script = Script(tmp_path, name=HOSTILE, hypotheses=[HOSTILE, "other"])
    script.cycle(9.0, setting={"sample": HOSTILE})
    script.end(verdict=HOSTILE)
    script.journal.close()
    places = (f"Verdict: {AS_SHOWN}.", f"sample = {AS_SHOWN}", f"{AS_SHOWN} ━", f"If {AS_SHOWN}")

    async def steps(pilot):
        screen = await sees(pilot, *places, f"Update 1: {AS_SHOWN} leads")
        assert screen.splitlines()[0].endswith(f"{AS_SHOWN} ")
        assert "\x1b" not in screen

    drive(tmp_path, steps, (160, 40))


def test_the_log_follows_the_news_unless_it_is_scrolled_back(script):
    for _ in range(10):
        script.cycle(1.0)

    async def steps(pilot):
        await sees(pilot, "Update 10:")
        await pilot.resize_terminal(80, 20)
        script.cycle(1.0)
        await sees(pilot, "Update 11:")
        await pilot.press("home")
        await sees(pilot, "Update 0:")
        script.cycle(1.0)
        assert "Update 0:" in await sees(pilot, "18 of 30")
        await pilot.press("end")
        await sees(pilot, "Update 12:")

    drive(script.folder, steps, (80, 30))


def test_a_console_steers_a_live_run_while_late_ones_miss_nothing(tmp_path):
    folder = tmp_path / "run"
    study = scripted_study(tmp_path, "go wait wait")
    run = launch("run", study, "--out", folder, "--no-report", "--set", "stop.max_measurements=999")
    processes = [run]

    async def steps(pilot):
        await sees(pilot, "HEALTHY", "Acquiring measurement 2", "998 of 999")
        processes.append(launch("watch", folder))
        await pilot.press("s", "n", "p")
        await sees(pilot, "PAUSING")
        (tmp_path / "go").touch()
        await sees(pilot, "PAUSED")
        await pilot.press("r")
        await sees(pilot, "HEALTHY")
        await pilot.press("s")
        await sees(pilot, "Stop the run now?")
        await pilot.press("y")
        await sees(pilot, "STOPPED")

    try:
        wait_until(lambda: events(folder, "measurement"))
        drive(folder, steps)
        lines = processes[1].communicate(timeout=PATIENCE_S)[0].splitlines()
        run.communicate(timeout=PATIENCE_S)
    finally:
        for process in processes:
            process.kill()
    commands = [event.data["command"] for event in events(folder, "command")]
    assert commands == ["pause", "resume", "stop"]
    log = [log_line(event) for event in events(folder) if not is_routine(event)]
    assert lines[: len(log)] == log and "finished" in lines[len(log)]
    written = (folder / "run.log").read_text(encoding="utf-8").splitlines()
    assert [line for line in written if not line.startswith(" ")] == log


def test_watchers_say_when_the_run_is_killed(tmp_path, capsys):
    folder = tmp_path / "run"
    run = launch("run", scripted_study(tmp_path, "wait"), "--out", folder)

    async def steps(pilot):
        await sees(pilot, "Acquiring measurement 1")
        run.kill()
        await sees(pilot, "DIED", "The run has died while acquiring")
        await pilot.press("p")
        await sees(pilot, "The run is not running")

    try:
        wait_until(lambda: events(folder, "decision"))
        drive(folder, steps)
    finally:
        run.kill()
        (tmp_path / "go").touch()
        run.communicate()
    assert labloop.watch(folder)["state"] == "crashed"
    assert "ERROR   The run has died" in capsys.readouterr().out.splitlines()[-1]
