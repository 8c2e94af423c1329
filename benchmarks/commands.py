"""The time of every command and of its Python function, on a small and a large input.

The sizes and the default seed were not used in tuning.

The shell's time is that of the whole process, including start-up. Python's is that of one call,
in a process that has already made this call on the small input. CPU time includes child processes,
but on Windows only those that are still running. Each figure is from one trial.

                        Small                       Large
  Study of readings     4 hypotheses, 6 readings    18 hypotheses, 3,500 readings
  Batch, table          12 wells, 12 rows           128 wells, 4,000 rows
  Study of photons      controls, 4 histograms      controls, 48 histograms
  PEtab problem         3 species, 30 values        25 species, 2,500 values
  One decay             1,024 bins                  60,000 bins
  Several decays        3 of 2,048 bins             24 of 2,048 bins

`run` makes 2 measurements, and `resume` up to 6 more. `pause` and `stop` act on a run whose
measurements take 1 s each. `simulate` is timed until its devices are ready.
"""

import contextlib
import io
import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from functools import cached_property, partial
from importlib.util import find_spec
from itertools import count, cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
from scipy.signal import lfilter
from scipy.special import ndtr

import labloop
from benchmarks.script import options_parser, print_table, trial
from labloop.design import grid_settings
from labloop.instruments.basic import Unobserved
from labloop.runtime.runs import create_run
from tests.paths import CONFIG

LABLOOP = [sys.executable, "-m", "labloop"]
PLATE, FRET = CONFIG / "inhibition.toml", CONFIG / "fret.toml"
QUICK = ["check", "tell", "status", "report", "fit --quick"]
_SHORT_RUN, _LONGER_RUN = "stop.max_measurements=2", "stop.max_measurements=8"
_NO_LIMIT = "stop.max_measurements=10000"
_SERIES_BINS, _PERIOD_NS = 2048, 80
_folders = (f"out{number}" for number in count())


@dataclass(frozen=True)
class Inputs:
    """Input files of one size. Each is written to the current folder when it is first needed."""

    name: str
    seed: int
    n_hypotheses: int
    n_earlier: int
    n_wells: int
    n_rows: int
    n_histograms: int
    n_species: int
    n_bins: int
    n_decays: int

    @cached_property
    def rng(self):
        return np.random.default_rng(self.seed)

    def table(self, name, header, *columns):
        path = Path(f"{self.name}_{name}")
        np.savetxt(path, np.transpose(columns), "%.9g", ",", header=header, comments="")
        return path

    @cached_property
    def study(self):
        """Power laws, with earlier readings near the point where they all agree."""
        x = self.rng.uniform(0.99, 1.01, self.n_earlier)
        earlier = self.table("earlier.csv", "x,value", x, self.rng.normal(2 * x, 0.1))
        hypotheses = "".join(
            f'[hypotheses.h{k}]\nmean = "a * x^{1 + k / 20}"\nnoise = "normal(0.1)"\n'
            'priors = { a = "log_normal(0, 1)" }\n'
            for k in range(self.n_hypotheses)
        )
        path = Path(f"{self.name}.toml")
        path.write_text(
            f"[design]\nx = {{ min = 0, max = 3 }}\n{hypotheses}"
            f'[[measurements]]\nfile = "{earlier}"\n'
            '[instrument]\nkind = "simulated"\ntruth = "h0"\nparameters = { a = 2 }\n',
            encoding="utf-8",
        )
        return path

    @cached_property
    def short_run(self):
        options = {"seed": self.seed, "overrides": [_SHORT_RUN], "report": False}
        return labloop.run(self.study, next(_folders), **options)["run"]

    @cached_property
    def by_hand(self):
        folder = labloop.suggest(self.study, next(_folders), seed=self.seed)["run"]
        return labloop.tell(folder, {"x": 1.1}, [2.2])["run"]

    @cached_property
    def empty_plate(self):
        return labloop.suggest(PLATE, next(_folders), seed=self.seed, overrides=[_NO_LIMIT])["run"]

    @cached_property
    def filled_plate(self):
        s = 10 ** self.rng.uniform(0, 3, self.n_rows)
        i = self.rng.choice([0, 1, 3, 10, 30, 100], self.n_rows)
        rates = 100 * s / (30 * (1 + i / 12) + s * (1 + i / 60))
        return self.table("plate.csv", "S,I,value", s, i, self.rng.normal(rates, 2))

    @cached_property
    def photon_run(self):
        """The controls of the FRET example, and then a few settings in turn, as in a long run."""
        folder = create_run(FRET, next(_folders), self.seed, [_NO_LIMIT])
        with labloop.open_run(folder, write=True) as run:
            study = run.study
            grid = grid_settings(study.space, 12, {**study.main_sample, "exposure_s": 2.0})
            instrument = study.rig.twin(self.seed)
            for setting in [*study.analysis.opening, *islice(cycle(grid), self.n_histograms)]:
                run.record(instrument.acquire(setting, Unobserved()))
            run.update()
        return folder

    @cached_property
    def petab(self):
        """A chain of first-order reactions, with every species observed."""
        from tests.study.petab import problems

        names = [f"S{k}" for k in range(self.n_species)]
        model = problems.Sbml(**{f"k{name}": 1.0 for name in names})
        for k, name in enumerate(names):
            model.species(name, float(k == 0))
        for name, product in zip(names, [*names[1:], None], strict=True):
            model.reaction(f"cell * k{name} * {name}", {name: 1}, product and {product: 1})
        times = np.linspace(0.1, 30, 10 if self.n_species < 10 else 100)
        return problems.write(
            Path(f"{self.name}_petab"),
            model,
            parameters=[problems.estimated(f"k{name}", 1.0) for name in names],
            observables=[problems.observable(f"y{name}", name) for name in names],
            measurements=[
                problems.measured(t, self.rng.normal(0.1, 0.1), f"y{name}")
                for name in names
                for t in times
            ],
        )

    def histogram(self, name, n_bins, photons_by_lifetime):
        """Write a decay after a Gaussian pulse. A lifetime near zero gives the IRF."""
        time_ns = np.linspace(0, _PERIOD_NS, n_bins + 1)
        pulse = np.diff(ndtr((time_ns - 6) / 0.15))
        expected = 2000 / n_bins
        for lifetime_ns, photons in photons_by_lifetime.items():
            kept = np.exp(-time_ns[1] / lifetime_ns)
            expected = expected + photons * lfilter([1 - kept], [1, -kept], pulse)
        counts = self.rng.poisson(np.maximum(expected, 0))
        return self.table(f"{name}.csv", "time (ns),counts", time_ns[:-1], counts)

    @cached_property
    def irf(self):
        return self.histogram("irf", self.n_bins, {1e-9: 2e6})

    @cached_property
    def decay(self):
        return self.histogram("decay", self.n_bins, {1.2: 1.5e6, 5.0: 2e6})

    @cached_property
    def polarised(self):
        """VV and VH of a lifetime of 4 ns, with r = 0.35 exp(-t / 2 ns)."""
        both_ns = 1 / (1 / 4 + 1 / 2)
        return [
            self.histogram(name, self.n_bins, {4.0: 2e6, both_ns: 2e6 * r * both_ns / 4})
            for name, r in (("vv", 0.7), ("vh", -0.35))
        ]

    @cached_property
    def series(self):
        """An IRF, and decays with the same two lifetimes in different proportions."""
        return self.histogram("series_irf", _SERIES_BINS, {1e-9: 2e6}), [
            self.histogram(f"series{k}", _SERIES_BINS, {1.2: 2e6 * part, 5.0: 2e6 * (1 - part)})
            for k, part in enumerate(np.linspace(0.2, 0.7, self.n_decays))
        ]


def inputs_of(seed):
    return {
        "small": Inputs("small", seed, 4, 6, 12, 12, 4, 3, 1024, 3),
        "large": Inputs("large", seed, 18, 3500, 128, 4000, 48, 25, 60_000, 24),
    }


def copy_of(run):
    return shutil.copytree(run, next(_folders))


def call(command, *arguments, **options):
    """Return the words of a command, and the Python call that does the same."""
    words = [command]
    for argument in arguments:
        words += argument if isinstance(argument, list) else [argument]
    for name, value in options.items():
        flag = {"overrides": "--set", "values": "--value"}.get(name, f"--{name.replace('_', '-')}")
        if isinstance(value, bool):
            words.append(flag if value else f"--no-{name}")
        elif isinstance(value, dict):
            words += [flag, *(f"{key}={each}" for key, each in value.items())]
        else:
            words += [flag, *(value if isinstance(value, list) else [value])]
    return list(map(str, words)), partial(getattr(labloop, command), *arguments, **options)


# Each case is made again for every trial, so that no trial sees what another has changed.
CASES = {
    "init": lambda i: call("init", "alexa", next(_folders)),
    "init, PEtab": lambda i: call("init", i.petab, next(_folders)),
    "check": lambda i: call("check", i.study, seed=i.seed),
    "check, photons": lambda i: call(
        "check", FRET, seed=i.seed, overrides=[f"instrument.bins={i.n_bins}"]
    ),
    "utility --at": lambda i: call("utility", i.study, at={"x": 2}),
    "utility": lambda i: call("utility", i.study),
    "run": lambda i: call(
        "run", i.study, out=next(_folders), seed=i.seed, overrides=[_SHORT_RUN], report=False
    ),
    "resume": lambda i: call("resume", copy_of(i.short_run), overrides=[_LONGER_RUN], report=False),
    "status": lambda i: call("status", i.by_hand),
    "watch --plain": lambda i: call("watch", i.by_hand, plain=True),
    "suggest": lambda i: call("suggest", i.study, out=next(_folders), seed=i.seed),
    "suggest --batch": lambda i: call("suggest", copy_of(i.empty_plate), batch=i.n_wells),
    "tell": lambda i: call("tell", copy_of(i.by_hand), at={"x": 2}, values=[4]),
    "tell --file": lambda i: call("tell", copy_of(i.empty_plate), file=i.filled_plate),
    "retract": lambda i: call("retract", copy_of(i.by_hand)),
    "reanalyse": lambda i: call(
        "reanalyse",
        i.by_hand,
        out=next(_folders),
        overrides=["hypotheses.h0.priors.a=log_normal(0, 2)"],
    ),
    "rehearse": lambda i: call("rehearse", i.study, runs=2, policies=["adaptive"]),
    "report": lambda i: call("report", i.by_hand, out=next(_folders)),
    "report, photons": lambda i: call("report", i.photon_run, out=next(_folders)),
    "export": lambda i: call("export", i.by_hand, out=next(_folders)),
    "export, photons": lambda i: call("export", i.photon_run, out=next(_folders)),
    "verify": lambda i: call("verify", i.by_hand),
    "verify, photons": lambda i: call("verify", i.photon_run),
    "profile": lambda i: call("profile", i.by_hand),
    "profile, photons": lambda i: call("profile", i.photon_run),
    "fit": lambda i: call("fit", i.decay, irf=i.irf, plot="plots"),
    "fit --quick": lambda i: call("fit", i.decay, irf=i.irf, quick=True, plot="plots"),
    "fit, several files": lambda i: call("fit", i.series[1], irf=i.series[0], plot="plots"),
    "fit --link": lambda i: call("fit", i.series[1], irf=i.series[0], link="tau", plot="plots"),
    "fit --perpendicular": lambda i: call(
        "fit", i.polarised[0], perpendicular=i.polarised[1], irf=i.irf, g_factor=1.0, plot="plots"
    ),
}


def cpu_seconds():
    """Return the CPU time so far of this process and of all that it has started."""
    total, own = 0.0, psutil.Process()
    for process in {own, *own.children(recursive=True)}:
        with contextlib.suppress(psutil.Error):
            total += sum(process.cpu_times()[:4])
    return total


def timed(job):
    """Return the wall time and the CPU time."""
    cpu_s, wall_s = cpu_seconds(), time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()):
        job()
    return time.perf_counter() - wall_s, cpu_seconds() - cpu_s


def in_shell(words):
    done = subprocess.run([*LABLOOP, *words], capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise RuntimeError(f"labloop {' '.join(words)}: {done.stderr}")


def time_case(name, inputs, way):
    words, function = CASES[name](inputs)
    return timed(partial(in_shell, words) if way == "shell" else function)


def time_control(name, inputs, way):
    Path("slow.py").write_text("import time\n\ndef read(x):\n    time.sleep(1)\n    return 2\n")
    slow, out = 'instrument={kind="python", function="slow.py:read"}', next(_folders)
    words, _ = call("run", inputs.study, out=out, report=False, overrides=[slow])
    with subprocess.Popen([*LABLOOP, *words], stdout=subprocess.PIPE, text=True) as process:
        next(line for line in process.stdout if "Decision 1" in line)
        words, function = call(name, out)
        seconds = timed(partial(in_shell, words) if way == "shell" else function)
        if name != "stop":
            labloop.stop(out)
        process.communicate()
    return seconds


def time_simulate(name, inputs, way):
    words, function = call(name, FRET, overrides=[f"instrument.bins={inputs.n_bins}"])
    with contextlib.ExitStack() as stack:

        def serve():
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
            process = stack.enter_context(subprocess.Popen([*LABLOOP, *words], **pipes))
            stack.callback(process.terminate)
            assert process.stdout.readline()

        return timed(serve if way == "shell" else lambda: stack.enter_context(function()))


TIMERS = {
    **dict.fromkeys(CASES, time_case),
    **dict.fromkeys(("pause", "stop"), time_control),
    "simulate": time_simulate,
}


def main():
    parser = options_parser(f"only the small input, and by default only {', '.join(QUICK)}")
    parser.add_argument("commands", nargs="*", help='such as tell or "fit --link"; default: all')
    parser.add_argument("--size", choices=["small", "large"], help="default: both")
    parser.add_argument("--way", choices=["shell", "Python"], help="default: both")
    parser.add_argument("--seed", type=int, default=1, help="of the inputs and the runs")
    options = parser.parse_args()
    if unknown := set(options.commands) - set(TIMERS):
        parser.error(f"no case is named {min(unknown)!r}; choose from: {'; '.join(TIMERS)}")
    names = options.commands or (QUICK if options.quick else list(TIMERS))
    if not find_spec("petab") and "init, PEtab" in names:
        print("`init, PEtab` is skipped: it needs the package petab.\n")
        names.remove("init, PEtab")
    sizes = [options.size] if options.size else ["small"] if options.quick else ["small", "large"]
    ways = [options.way] if options.way else ["shell", "Python"]
    inputs, warmed = inputs_of(options.seed), set()

    def seconds(name, size, way, seed):
        if way == "Python" and name not in warmed:
            warmed.add(name)
            TIMERS[name](name, inputs["small"], way)
        return TIMERS[name](name, inputs[size], way)

    def row(name):
        pairs = (trial(seconds, name, size, way, options.seed) for size in sizes for way in ways)
        return [f"`{name}`", *(f"{wall_s:.2f} ({cpu_s:.2f})" for wall_s, cpu_s in pairs)]

    os.environ["LABLOOP_PROGRESS"] = "0"
    header = ["Seconds (CPU seconds)", *(f"{size}, {way}" for size in sizes for way in ways)]
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder, contextlib.chdir(folder):
        print_table(header, map(row, names))


if __name__ == "__main__":
    main()
