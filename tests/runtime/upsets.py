"""Upsets a run's processes while the light is on, and asks the mock rig what came of it."""

import signal
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from unittest.mock import patch

import psutil
from labloop_simulators.bench import Bench
from labloop_simulators.section import Episode

import labloop
from labloop.runtime.journal.reader import JOURNAL, Journal
from labloop.runtime.messages.control import send_command
from labloop.runtime.supervisor.interrupts import WINDOW_CLASS
from tests.drivers.source_meter import SourceMeter
from tests.runtime.studies import HYPOTHESES, PATIENCE_S, SCRIPTED, SUPERVISOR, wait_until
from tests.tcspc.quiet_rig import STUDY

# Its second measurement takes the step that is named in step.txt. Every call prints.
LAMP = """
import ctypes, os, pathlib, sqlite3, sys, time

HERE = pathlib.Path(__file__).parent
record = (HERE / "lamp.txt").open("a", buffering=1)
print("imported", file=record)
n_calls = 0

def sleep():
    time.sleep(600)

def c_call():
    holder, waiter = (sqlite3.connect(HERE / "busy.db", timeout=600) for _ in range(2))
    holder.execute("BEGIN IMMEDIATE")
    waiter.execute("BEGIN IMMEDIATE")

def c_call_holding_the_gil():
    if sys.platform == "win32":
        ctypes.PyDLL("kernel32").Sleep(600_000)
    ctypes.PyDLL(None).sleep(600)

def swallow_the_interrupt():
    while True:
        try:
            print("on", file=record)
            time.sleep(0.1)
        except BaseException:
            pass

def chatter():
    while not (HERE / "go").exists():
        time.sleep(0.01)
    for _ in range(2000):
        print("x" * 5000)

def measure(x):
    global n_calls
    n_calls += 1
    print("on", file=record)
    if n_calls == 2:
        (HERE / "stepping").touch()
        globals()[(HERE / "step.txt").read_text()]()
    print("read", file=record)
    return 2.0 * x

def close():
    print("switching off")
    print("off", file=record)
"""


class ReadingRig:
    """Reads twice its setting while it is lit."""

    overrides = ("stop.max_measurements=2",)

    def provoke(self):
        """Bring about whatever should put the light out in the ordinary way."""

    def harm(self, measurements):
        """Return how many readings were lost, and how many were recorded as what they are not."""
        sound = [m for m in measurements if not m.suspect]
        wrong = sum(list(m.values) != [2 * m.setting["x"]] for m in sound)
        surplus = len(sound) - self.n_readings
        return max(-surplus, 0), wrong + max(surplus, 0)


class Lamp(ReadingRig):
    def __init__(self, folder, stack, step):
        self._folder, self.study = folder, folder / "study.toml"
        (folder / "bench.py").write_text(LAMP, encoding="utf-8")
        (folder / "step.txt").write_text(step, encoding="utf-8")
        self.study.write_text(HYPOTHESES + SCRIPTED, encoding="utf-8")

    @property
    def story(self):
        return (self._folder / "lamp.txt").read_text(encoding="utf-8").split()

    @property
    def lit(self):
        return [word for word in self.story if word in ("on", "off")][-1] == "on"

    @property
    def n_readings(self):
        return self.story.count("read")

    def in_step(self):
        return (self._folder / "stepping").exists()

    def provoke(self):
        (self._folder / "go").touch()


class Source(ReadingRig):
    overrides = ("stop.max_measurements=1",)

    def __init__(self, folder, stack, settle_s):
        self._meter, self.study = stack.enter_context(SourceMeter()), folder / "study.toml"
        self._meter.gain = 2
        table = f"""
            [instrument]
            kind = "visa"
            address = "{self._meter.address}"
            visa_library = "@py"
            set.x = "VOLT {{value}}"
            before = ["OUTP ON"]
            settle_s = {settle_s}
            read = "READ?"
            safe = ["OUTP OFF"]
        """
        self.study.write_text(HYPOTHESES + table, encoding="utf-8")

    @property
    def lit(self):
        return self._meter.on

    @property
    def n_readings(self):
        return self._meter.n_readings_sent

    def in_step(self):
        return self.lit


class Spectrometer:
    """The real drivers, in real time, on simulated devices that this process serves."""

    EXPOSURE_S = 600
    CHEAP = (
        *("instrument.bins=256", "instrument.guards.slice_s=1", "inference.particles=100"),
        *("plans={}", f"design.exposure_s={{ choices = [{EXPOSURE_S}] }}"),
        *("design.excitation_nm={ choices = [433] }", "design.emission_nm={ choices = [475] }"),
    )

    def __init__(self, folder, stack, step=None):
        self._run, self._bench, self._photons = folder / "run", None, 0
        self.study, self.overrides = folder / "study.toml", list(self.CHEAP)
        text = STUDY.read_text(encoding="utf-8")
        self.study.write_text(text.partition("[instrument.simulation]")[0], encoding="utf-8")
        set_shutter = Bench.set_shutter

        def witnessed(bench, is_open):
            self._bench = bench
            set_shutter(bench, is_open)

        stack.enter_context(patch.object(Bench, "set_shutter", witnessed))
        served = stack.enter_context(labloop.simulate(STUDY, overrides=self.CHEAP))
        self.overrides += [
            f'instrument.devices.{role}={{ address = "{address}", visa_library = "@py" }}'
            for role, address in served.items()
            if role != "clock"
        ]
        self.overrides.append("instrument.devices.changer.positions={pair=1, donor=2, dye=3}")

    @property
    def lit(self):
        return self._bench.safety.shutter_open

    def in_step(self):
        if not (self._run / JOURNAL).exists():
            return False
        with Journal(self._run) as journal:
            partial = journal.partial()
        self._photons = partial.values.sum() if partial else 0
        return self._photons > 0

    def provoke(self):
        """Flood the detector, which only the rate guard can answer."""
        flood = {"room_light": Episode(from_s=0), "source_surge": Episode(from_s=0)}
        self._bench.faults = self._bench.faults.model_copy(update=flood)

    def harm(self, measurements):
        lost = sum(m.values.sum() for m in measurements) < self._photons
        return int(lost), sum(not m.suspect for m in measurements)  # None had time to finish.


def processes_of(supervisor, module=""):
    found = []
    for process in supervisor.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if f"labloop.runtime.supervisor.{module}" in " ".join(process.cmdline()):
                found.append(process)
    return found


def is_idle(process):
    before = process.cpu_times()
    time.sleep(0.3)
    return process.cpu_times() == before


def has_left(process):
    with suppress(psutil.NoSuchProcess):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True


def end_session(process, starter_id):
    """Send what Windows sends at logoff or shutdown, and wait for the answer as it does."""
    import win32con
    import win32gui
    import win32process
    import win32service

    # The process is on the desktop of the thread that started it.
    win32service.GetThreadDesktop(starter_id).SetThreadDesktop()
    windows = []
    win32gui.EnumWindows(lambda window, found: found.append(window) or True, windows)
    [window] = [
        window
        for window in windows
        if win32process.GetWindowThreadProcessId(window)[1] == process.pid
        and win32gui.GetClassName(window).startswith(WINDOW_CLASS)
    ]
    assert win32gui.SendMessage(window, win32con.WM_QUERYENDSESSION, 0, 0)
    win32gui.SendMessage(window, win32con.WM_ENDSESSION, True, 0)


@contextmanager
def frozen(supervisor, run, holding_the_lock=False):
    """Freeze it. This process takes the journal's write lock in its stead."""
    with closing(sqlite3.connect(run / JOURNAL, timeout=PATIENCE_S)) as db:
        db.execute("BEGIN IMMEDIATE")
        supervisor.suspend()
        try:
            if not holding_the_lock:
                db.rollback()
            yield
        finally:
            supervisor.resume()


@contextmanager
def supervising(folder, study, overrides):
    """Yield the supervisor of a new run in `folder`, and leave none of its processes behind."""
    arguments = ["run", study, "--out", "run", "--seed=1", "--no-report"]
    arguments += [f"--set={override}" for override in overrides]
    command = [sys.executable, "-c", SUPERVISOR, *map(str, arguments)]
    with (folder / "errors.txt").open("wb") as errors:
        supervisor = psutil.Popen(
            command, cwd=folder, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=errors
        )
    try:
        yield supervisor
    finally:
        children = []
        with suppress(psutil.NoSuchProcess):
            children = supervisor.children(recursive=True)
        for process in [supervisor, *children]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        supervisor.wait()


@dataclass
class Aftermath:
    rig: object
    seconds_to_safe: float
    harm: tuple  # How many were unsafe, lost and mislabelled.
    state: str
    measurements: list


def upset(folder, rig_class, step, how, frozen_s=0.0, settled=False):
    """Run until the light is on, then upset the run in this way.

    With `settled`, first let the rescuer finish starting, as it has all night.
    """
    run = folder / "run"
    with ExitStack() as stack:
        rig = rig_class(folder, stack, step)
        supervisor = stack.enter_context(supervising(folder, rig.study, rig.overrides))
        wait_until(lambda: rig.in_step() or supervisor.poll() is not None)
        assert supervisor.poll() is None, (folder / "errors.txt").read_text(encoding="utf-8")
        if settled:
            wait_until(lambda: all(map(is_idle, processes_of(supervisor, "rescuer"))))
        family = processes_of(supervisor)
        with ExitStack() as freeze:
            if how.startswith("frozen"):
                freeze.enter_context(frozen(supervisor, run, how == "frozen_holding_the_lock"))
            began = time.monotonic()
            answered = freeze.enter_context(ThreadPoolExecutor(1)).submit(
                _bring_about, how, supervisor, rig, folder, threading.get_native_id()
            )
            wait_until(lambda: not rig.lit or (answered.done() and answered.exception()))
            seconds_to_safe = time.monotonic() - began
            answered.result()
            time.sleep(frozen_s)
        if how.startswith("frozen") and (rig_class is Spectrometer or how.endswith("killed")):
            labloop.stop(run)  # It would go on for long.
        wait_until(lambda: supervisor.poll() is not None and all(map(has_left, family)))
        state = labloop.status(run)["state"]
        with labloop.open_run(run, write=True) as reopened:
            measurements = reopened.measurements
        harm = (int(rig.lit), *rig.harm(measurements))
        return Aftermath(rig, seconds_to_safe, harm, state, measurements)


def _bring_about(how, supervisor, rig, folder, starter_id):
    match how:
        case "killed":
            supervisor.kill()
        case "terminal_closed" if sys.platform != "win32":
            supervisor.send_signal(signal.SIGHUP)
        case "terminal_closed" | "ctrl_c":
            (folder / f"{how}.cue").mkdir()
        case "stop":
            send_command(folder / "run", "stop")
        case "frozen" | "frozen_holding_the_lock":
            rig.provoke()
        case "frozen_and_worker_killed":
            processes_of(supervisor, "worker")[0].kill()
        case "watchdog_killed":
            processes_of(supervisor, "watchdog")[0].kill()
            supervisor.kill()
        case "logoff":
            [watchdog] = processes_of(supervisor, "watchdog")
            end_session(watchdog, starter_id)
            assert not rig.lit, "Windows was answered, and may now end every process"
        case _:
            raise ValueError(how)
