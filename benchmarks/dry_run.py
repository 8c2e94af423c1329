"""The README's dry run with its report: wall time, CPU time and memory of all its processes.

With `--against`, another checkout runs its own config/fret.toml in turn with this one, on the same
Python. One short run of each comes first and is not timed, so that both have compiled their code.
"""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory, TemporaryFile

import psutil

from benchmarks.script import ROOT, options_parser, print_table, skip_without

_POLL_S = 0.1


def run(checkout, seed, *options):
    """Return the run's JSON, with its wall time, its CPU time and the peak of its memory."""
    paths = os.pathsep.join(str(checkout / each) for each in ("", "drivers", "simulators"))
    command = [sys.executable, "-m", "labloop", "run", "config/fret.toml", "--json", *options]
    with TemporaryDirectory() as folder, TemporaryFile("w+", encoding="utf-8") as output:
        start, peak_bytes, cpu_s = time.perf_counter(), 0, {}
        process = psutil.Popen(
            [*command, "--seed", str(seed), "--out", Path(folder, "run")],
            cwd=checkout,
            env={**os.environ, "PYTHONPATH": paths},
            stdout=output,
            stderr=subprocess.DEVNULL,
        )
        while process.poll() is None:
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak_bytes = max(peak_bytes, sum(each.memory_info().rss for each in family))
                cpu_s |= {each.pid: sum(each.cpu_times()[:2]) for each in family}
            time.sleep(_POLL_S)
        costs = {"wall_s": time.perf_counter() - start, "cpu_s": sum(cpu_s.values())}
        output.seek(0)
        return json.load(output) | costs | {"memory_mb": peak_bytes / 1e6}


def row(name, seed, result):
    outcome = result["verdict"], len(result["measurements"]), f"{result['instrument_seconds']:.0f}"
    costs = f"{result['wall_s']:.1f}", f"{result['cpu_s']:.1f}", f"{result['memory_mb']:.0f}"
    return [name, seed, *outcome, *costs]


def summary(name, results):
    cycles = [cycle for result in results for cycle in result["measurements"]]
    # Controls and check measurements need no search, and would flatter the median.
    searches = [s for cycle in cycles if (s := cycle["decide_seconds"]) > 0.2]
    updates = [cycle["update_seconds"] for cycle in cycles]
    walls, cpus = ([result[key] for result in results] for key in ("wall_s", "cpu_s"))
    return [name, *(f"{median(each or [0]):.2f}" for each in (walls, cpus, searches, updates))]


def main():
    parser = options_parser()
    parser.add_argument("--against", type=Path, metavar="FOLDER", help="another checkout to race")
    parser.add_argument("--seeds", type=int, default=6, help="the number of runs of each")
    arguments = parser.parse_args()
    checkouts = {"This": ROOT}
    if arguments.against:
        skip_without(arguments.against / "config" / "fret.toml")
        checkouts["Other"] = arguments.against.resolve()
    for checkout in checkouts.values():
        run(checkout, 0, "--set", "stop.max_measurements=1", "--set", "inference.particles=100")
    results = {name: [] for name in checkouts}

    def rows():
        for seed in range(1, 1 + (1 if arguments.quick else arguments.seeds)):
            for name, checkout in checkouts.items():
                results[name].append(run(checkout, seed))
                yield row(name, seed, results[name][-1])

    outcome = "Checkout", "Seed", "Verdict", "Measurements", "Instrument s"
    print_table([*outcome, "Wall s", "CPU s", "Memory MB"], rows())
    header = "Medians", "Wall s", "CPU s", "Decide s, where it searches", "Update s"
    print_table(header, [summary(*each) for each in results.items()])


if __name__ == "__main__":
    main()
