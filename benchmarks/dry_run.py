"""The README's dry run as a whole: wall time, memory of all its processes, and time a cycle."""

import json
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import psutil

from benchmarks.script import is_quick, print_table

STUDY = Path(__file__).parents[1] / "config" / "fret.toml"


def run(seed, folder):
    """Return the run's JSON, its wall time, and the peak of its processes' summed memory."""
    command = [sys.executable, "-m", "labloop", "run", STUDY, "--json", "--seed", str(seed)]
    with (folder / "result.json").open("w+", encoding="utf-8") as output:
        start, peak_bytes = time.perf_counter(), 0
        process = psutil.Popen(
            [*command, "--out", folder / f"run{seed}"], stdout=output, stderr=subprocess.DEVNULL
        )
        while process.poll() is None:
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak_bytes = max(peak_bytes, sum(each.memory_info().rss for each in family))
            time.sleep(0.05)
        output.seek(0)
        return json.load(output), time.perf_counter() - start, peak_bytes / 1e6


def main():
    seeds = range(1, 2 if is_quick() else 7)
    cycles, rows = [], []
    with TemporaryDirectory() as folder:
        for seed in seeds:
            result, wall_s, memory_mb = run(seed, Path(folder))
            cycles += result["measurements"]
            outcome = result["verdict"], len(result["measurements"])
            costs = f"{result['instrument_seconds']:.0f}", f"{wall_s:.1f}", f"{memory_mb:.0f}"
            rows.append([seed, *outcome, *costs])
    header = ["Seed", "Verdict", "Measurements", "Instrument s", "Wall s (30)", "Memory MB (600)"]
    print_table(header, rows)
    decides = [cycle["decide_seconds"] for cycle in cycles]
    # Controls and space-filling checks need no search, and would flatter the median.
    searches = [seconds for seconds in decides if seconds > 0.2]
    print(
        f"Median decide {median(decides):.2f} s ({median(searches):.2f} s for those over 0.2 s), "
        f"median update {median(cycle['update_seconds'] for cycle in cycles):.2f} s."
    )


if __name__ == "__main__":
    main()
