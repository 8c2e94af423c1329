"""The wall time of a run with five consoles, one of them frozen, and of the same run with none.

The run is the worst case: its instrument takes no time, so it is all computation and it sends
dozens of events a second. The consoles draw the full 120 x 40 screen, into files.
"""

import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

import labloop
from benchmarks.script import is_quick, print_table
from labloop.console.app import REFRESH_S
from labloop.runtime.messages.live import find_live
from labloop.study.examples import examples

LABLOOP = (sys.executable, "-m", "labloop")
ENDLESS = ("stop.decisive=1e300", "stop.threshold=1.0001", "stop.max_measurements=1")
N_CONSOLES = 5
PATIENCE_S = 300
# What `labloop watch` does in a terminal.
CONSOLE = """
import sys
from labloop.runtime.messages.events import Follower
from labloop.console.app import Console
Console(Follower(sys.argv[1])).show()
"""


def wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError("a console or the run did not start")
        time.sleep(0.05)


@contextmanager
def console(folder: Path, screen: Path) -> Iterator[psutil.Process]:
    size = {"COLUMNS": "120", "LINES": "40"}
    with screen.open("wb") as output:
        command = [sys.executable, "-c", CONSOLE, str(folder)]
        streams = {"stdin": subprocess.PIPE, "stdout": output, "stderr": output}
        with subprocess.Popen(command, env=os.environ | size, **streams) as process:
            try:
                wait_until(lambda: b"Evidence over time" in screen.read_bytes())
                yield psutil.Process(process.pid)
                assert process.poll() is None, "a console failed"
            finally:
                process.kill()


def cpu_seconds(processes: list[psutil.Process]) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def timed_run(begun: Path, folder: Path, n_measurements: int, n_consoles: int) -> list[float]:
    """Carry on a copy of a run. Return its wall time, and the CPU time that its consoles took."""
    shutil.copytree(begun, folder)
    with ExitStack() as stack:
        screens = [folder / f"screen{index}" for index in range(n_consoles)]
        consoles = [stack.enter_context(console(folder, screen)) for screen in screens]
        budget = f"stop.max_measurements={n_measurements}"
        command = [*LABLOOP, "resume", str(folder), "--no-report", "--set", budget]
        start, cpu_s = time.perf_counter(), cpu_seconds(consoles)
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as run:
            if consoles:
                wait_until(lambda: find_live(folder))
                time.sleep(2 * REFRESH_S)  # So that it is frozen while subscribed.
                consoles[0].suspend()
        times = [time.perf_counter() - start, cpu_seconds(consoles) - cpu_s]
    assert run.returncode == 0 and len(labloop.status(folder)["measurements"]) == n_measurements
    return times


def spread(values: list[float]) -> str:
    return f"{statistics.median(values):.2f} s ({min(values):.2f} to {max(values):.2f})"


def main() -> None:
    n_pairs, n_measurements = (1, 30) if is_quick() else (5, 100)
    os.environ.pop("LABLOOP_ALERTS", None)
    with TemporaryDirectory() as scratch:
        # pip compiles what it installs, so no timed process should have to.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ["PYTHONPYCACHEPREFIX"] = str(Path(scratch, "bytecode"))
        begun = Path(scratch, "begun")
        labloop.run(examples()["polynomial"], begun, seed=1, overrides=ENDLESS, report=False)
        timed_run(begun, Path(scratch, "warm-up"), 2, 0)
        times: dict[int, list[list[float]]] = {0: [], N_CONSOLES: []}
        for pair in range(n_pairs):
            # The order alternates, so that a drift in the machine's speed favours neither.
            for n_consoles in sorted(times, reverse=bool(pair % 2)):
                folder = Path(scratch, f"run-{pair}-{n_consoles}")
                times[n_consoles].append(timed_run(begun, folder, n_measurements, n_consoles))
    alone, watched = ([wall_s for wall_s, _ in runs] for runs in times.values())
    slowdown = statistics.median(watched) / statistics.median(alone) - 1
    rows = [
        (f"{n_measurements} measurements, no console", spread(alone)),
        ("With five consoles, one frozen", spread(watched)),
        ("Slowdown", f"{slowdown:+.1%}"),
        ("CPU time of the consoles", spread([cpu_s for _, cpu_s in times[N_CONSOLES]])),
    ]
    print_table(("Figure", "Median (range)"), rows)


if __name__ == "__main__":
    main()
