"""Kill runs without warning, at random instants and at each journal commit, and resume them.

After each kill, SQLite checks the journal's integrity, and every saved measurement must still be
there, byte for byte. Every run has one seed, so each must end with exactly the histograms and
evidence of an undisturbed one. A random kill takes the worker, the watchdog, the supervisor or all
of them. A boundary kill takes all, just before and just after each commit of a short run.
A kill is not a power cut, since the operating system still writes out what it has been given.
"""

import os
import random
import sqlite3
import subprocess
import sys
import time
from collections import Counter
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

import labloop
from benchmarks.script import options_parser, print_table, trial
from labloop.runtime.journal.reader import JOURNAL, Journal
from labloop.study.examples import examples

# As little computation as will do, and no ending but the budget.
CHEAP = ("inference.particles=100", "stop.decisive=1e300", "stop.threshold=1.0001")
CHEAP_FRET = (
    "instrument.bins=512",
    "plans={}",
    "samples.acceptor.excitation_nm=433",
    "design.excitation_nm={ choices = [433] }",
    "design.emission_nm={ choices = [475, 530] }",
)
PATIENCE_S = 600
KILLS_PER_TRIAL = 20

# Imported by every process as it starts. The first time that each kind of commit is made for
# each measurement, it kills them all just before it; the second time, just after.
TRIPWIRE = """
import os, pathlib
from contextlib import contextmanager
import psutil
from labloop.runtime.journal.writer import JournalWriter

TRIPPED = pathlib.Path(__file__).with_name("tripped.txt")
transaction = JournalWriter.transaction

def trip(boundary):
    if boundary in TRIPPED.read_text().splitlines():
        return
    with TRIPPED.open("a") as record:
        print(boundary, file=record)
    me = psutil.Process()
    supervisor = me.parent().parent() if "labloop.runtime.supervisor.worker" in me.cmdline() else me
    for process in (supervisor, *supervisor.children(recursive=True)):
        if process != me:
            process.kill()
    me.kill()

@contextmanager
def tripping(journal):
    if journal._db.in_transaction:
        yield
        return
    with transaction(journal):
        seq = journal.last_seq()
        yield
        suspect = [bool(m.suspect) for m in journal.measurements()]
        told = [event.data.get("state", event.kind) for event in journal.events(seq)]
        if journal.last_seq() == seq and (partial := journal.partial()):
            told = [f"partial of {partial.details.get('live_s', 0):.1f} s"]
        boundary = f"{told} with {suspect.count(False)} sound"
        # These begin every life, so one kill on each side is enough.
        if told in (["starting"], ["started"]):
            boundary = str(told)
        elif told in (["measurement"], ["update"]) and suspect[-1:] == [True]:
            boundary = f"{told} of an interrupted exposure"
        trip(f"before {boundary}")
    trip(f"after {boundary}")

JournalWriter.transaction = tripping
"""


@dataclass
class Tally:
    kills: Counter = field(default_factory=Counter)
    runs: int = 0
    lost: int = 0
    damaged: int = 0
    different: int = 0
    interrupted: int = 0


class KilledRun:
    """One run, which is started again after every kill."""

    def __init__(self, folder: Path, study: list[str], tally: Tally) -> None:
        self.folder, self._study, self._tally = folder, study, tally
        self._committed: list[tuple] = []

    def launch(self, **environment: str) -> psutil.Popen:
        begun = (self.folder / JOURNAL).exists()
        job = ["resume", self.folder] if begun else ["run", *self._study, "--out", self.folder]
        command = [sys.executable, "-m", "labloop", *map(str, job), "--no-report"]
        return psutil.Popen(command, stdout=subprocess.DEVNULL, env=os.environ | environment)

    def state(self) -> str:
        if not (self.folder / JOURNAL).exists():
            return "new"
        with Journal(self.folder) as journal:
            latest = journal.last("state", "ended")
        return latest.data["state"] if latest else "new"

    def last_start(self) -> tuple[int, int]:
        """Return the number of the latest `started` event, and how many events followed it."""
        if not (self.folder / JOURNAL).exists():
            return 0, 0
        with Journal(self.folder) as journal:
            started = journal.last("started")
            return (started.seq, journal.last_seq() - started.seq) if started else (0, 0)

    def wait_for_events(self, supervisor: psutil.Popen, since: int, n_events: int) -> None:
        """Wait until a worker that started after event `since` has journalled so many more."""
        deadline = time.monotonic() + PATIENCE_S
        while self.last_start() < (since + 1, 0) or self.last_start()[1] < n_events:
            if supervisor.poll() is not None:
                return
            if time.monotonic() > deadline:
                raise TimeoutError("the run made no progress")
            time.sleep(0.02)

    def audit(self) -> None:
        """Check the database, and that it still holds all that it held at the last audit."""
        if not (self.folder / JOURNAL).exists():
            return
        # Read-only, so that it is the resume that recovers the log.
        uri = f"{(self.folder / JOURNAL).as_uri()}?mode=ro"
        with closing(sqlite3.connect(uri, uri=True)) as db:
            self._tally.damaged += db.execute("PRAGMA integrity_check").fetchall() != [("ok",)]
            rows = db.execute("SELECT * FROM measurements ORDER BY number").fetchall()
        self._tally.lost += sum(row not in rows for row in self._committed)
        self._committed = rows

    def outcome(self) -> tuple:
        result = labloop.status(self.folder)
        with Journal(self.folder) as journal:
            kept = [m for m in journal.measurements() if not m.suspect]
        histograms = [(m.setting, m.values.tobytes()) for m in kept]
        return histograms, result["hypotheses"], result["stop_reason"]

    def finish(self, undisturbed: tuple) -> None:
        if self.state() != "finished":
            self.launch().wait(PATIENCE_S)
        self.audit()
        self._tally.runs += 1
        self._tally.different += self.outcome() != undisturbed
        measurements = labloop.status(self.folder)["measurements"]
        self._tally.interrupted += sum(bool(entry["suspect"]) for entry in measurements)


def undisturbed_run(folder: Path, study: list[str]) -> tuple[tuple, float]:
    """Return the outcome, and the seconds that starting took."""
    run, launched = KilledRun(folder, study, Tally()), time.time()
    if run.launch().wait(PATIENCE_S) != 0:
        raise RuntimeError("the undisturbed run failed")
    with Journal(folder) as journal:
        return run.outcome(), journal.last("started").time - launched


def kill_at_random(scratch: Path, study: list[str], n_kills: int, seed: int) -> Tally:
    rng, tally = random.Random(seed), Tally()
    undisturbed, start_s = undisturbed_run(scratch / "undisturbed", study)
    while tally.kills.total() < n_kills:
        run, supervisor = KilledRun(scratch / f"random{tally.runs}", study, tally), None
        while tally.kills.total() < n_kills and run.state() != "finished":
            since, _ = run.last_start()
            if supervisor is None or supervisor.poll() is not None:
                supervisor = run.launch()
            if rng.random() < 0.1:
                time.sleep(rng.uniform(0, start_s))
            else:
                # Counted in events, or nearly all kills would fall in the slow first update.
                run.wait_for_events(supervisor, since, rng.randrange(14))
                time.sleep(rng.uniform(0, 0.1))
            with suppress(psutil.NoSuchProcess):
                watchdogs, family = supervisor.children(), supervisor.children(recursive=True)
                workers = [process for process in family if process not in watchdogs]
                victims = rng.choice([workers, watchdogs, [supervisor], [supervisor, *family]])
                state = run.state()
                if victims and supervisor.poll() is None:
                    for victim in victims:
                        victim.kill()
                    tally.kills[state] += 1
                    if supervisor in victims:
                        supervisor.wait()
            run.audit()
        if supervisor:
            supervisor.wait(PATIENCE_S)
        run.finish(undisturbed)
    return tally


def kill_at_boundaries(scratch: Path, study: list[str], n_kills: int | None) -> Tally:
    tally = Tally()
    undisturbed, _ = undisturbed_run(scratch / "unbounded", study)
    run = KilledRun(scratch / "boundaries", study, tally)
    (scratch / "sitecustomize.py").write_text(TRIPWIRE, encoding="utf-8")
    tripped = scratch / "tripped.txt"
    tripped.touch()
    search_path = os.pathsep.join(filter(None, [str(scratch), os.environ.get("PYTHONPATH")]))
    while run.state() != "finished" and tally.kills.total() != n_kills:
        run.launch(PYTHONPATH=search_path).wait(PATIENCE_S)
        boundaries = tripped.read_text(encoding="utf-8").splitlines()
        if len(boundaries) == tally.kills.total():
            raise RuntimeError(f"the run ended as {run.state()}, though nothing killed it")
        tally.kills[boundaries[-1].split()[0]] += 1
        run.audit()
    run.finish(undisturbed)
    return tally


def cheap_study(example: str, seed: int, n_measurements: int, exposure_s: float) -> list[str]:
    overrides = [*CHEAP, f"stop.max_measurements={n_measurements}"]
    if example == "fret":
        overrides += [*CHEAP_FRET, f"design.exposure_s={{ choices = [{exposure_s}] }}"]
    return [str(examples()[example]), f"--seed={seed}", *(f"--set={each}" for each in overrides)]


def row(kind: str, example: str, seed: int, n_kills: int | None, out: str | None) -> list:
    with TemporaryDirectory() as name:
        scratch = Path(out or name, f"{kind}{seed}").absolute()
        scratch.mkdir(parents=True)
        if kind == "random":
            tally = kill_at_random(scratch, cheap_study(example, seed, 8, 60), n_kills, seed)
        else:
            tally = kill_at_boundaries(scratch, cheap_study(example, seed, 1, 2), n_kills)
    where = ", ".join(f"{count} {state}" for state, count in tally.kills.most_common())
    harm = tally.lost, tally.damaged, tally.different
    return [kind, f"{tally.kills.total()} ({where})", tally.runs, tally.interrupted, *harm]


def main() -> None:
    parser = options_parser("2 kills of each kind, on the polynomial example")
    parser.add_argument("--only", choices=["random", "boundaries"])
    parser.add_argument("--kills", type=int, default=100, help="how many at random")
    parser.add_argument(
        "--example",
        choices=["fret", "polynomial"],
        help="fret, the default, goes through the real drivers; polynomial starts sooner",
    )
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--out", help="keep the runs in this new folder")
    options = parser.parse_args()
    example = options.example or ("polynomial" if options.quick else "fret")
    n_random, n_boundaries = (2, 2) if options.quick else (options.kills, None)
    parts = [
        ("random", seed, min(KILLS_PER_TRIAL, n_random - done))
        for seed, done in enumerate(range(0, n_random, KILLS_PER_TRIAL), options.seed)
    ]
    rows = (
        trial(row, kind, example, seed, n_kills, options.out)
        for kind, seed, n_kills in [*parts, ("boundaries", options.seed, n_boundaries)]
        if options.only in (None, kind)
    )
    header = ["Kind", "Kills", "Runs", "Interrupted exposures", "Histograms lost or changed"]
    print_table([*header, "Failed integrity checks", "Runs unlike an undisturbed one"], rows)


if __name__ == "__main__":
    main()
