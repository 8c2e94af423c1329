"""A simulated 12-hour run of the FRET example, with 1 % of instrument exchanges failing.

Exposures take 120 s. The stopping rules are put out of reach, so that only the budget ends the run.
Memory and open descriptors are summed over all its processes. This is one run, so an interrupted
benchmark starts again.
"""

import time
from itertools import pairwise
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import psutil

import labloop
from benchmarks.script import options_parser, print_table
from labloop.runtime.journal.reader import Event, Journal
from labloop.study.examples import examples
from tests.runtime.night import overrides


def footprint() -> tuple[float, int] | None:
    """Return the megabytes and open descriptors of this supervisor and its worker together."""
    me = psutil.Process()
    try:
        processes = [me, *me.children(recursive=True)]
        descriptors = (p.num_handles() if psutil.WINDOWS else p.num_fds() for p in processes)
        return sum(p.memory_info().rss for p in processes) / 1e6, sum(descriptors)
    except psutil.NoSuchProcess:
        return None


def early_and_late(series: list[float]) -> tuple[float, float]:
    """Return the medians of the second tenth, which is past the controls, and of the last."""
    tenth = max(len(series) // 10, 3)
    return median(series[tenth : 2 * tenth]), median(series[-tenth:])


def by_fifths(series: tuple[float, ...]) -> str:
    edges = [round(len(series) * fifth / 5) for fifth in range(6)]
    return ", ".join(f"{median(series[a:b]):.0f}" for a, b in pairwise(edges) if b > a)


def main() -> None:
    parser = options_parser("half an hour")
    parser.add_argument("--hours", type=float, default=12.0)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--out", type=Path, help="keep the run here")
    options = parser.parse_args()
    hours, footprints = 0.5 if options.quick else options.hours, []

    def sample(event: Event) -> None:
        if event.kind == "update" and (now := footprint()):
            footprints.append(now)

    with TemporaryDirectory() as scratch:
        folder, start = options.out or Path(scratch), time.monotonic()
        result = labloop.run(
            examples()["fret"],
            folder,
            seed=options.seed,
            overrides=overrides(hours),
            on_event=sample,
            report=False,
        )
        minutes = (time.monotonic() - start) / 60
        with Journal(folder) as journal:
            incidents = [event.data["kind"] for event in journal.events(kinds=["incident"])]
    measurements = result["measurements"]
    sound = [entry for entry in measurements if not entry["suspect"]]
    cycle_s = early_and_late([m["decide_seconds"] + m["update_seconds"] for m in sound])
    memory_mb, descriptors = zip(*footprints, strict=True)
    rows = [
        ("Ending", result["stop_reason"]),
        ("Instrument hours", f"{result['instrument_seconds'] / 3600:.2f}"),
        ("Measurements (valid)", f"{len(measurements)} ({len(sound)})"),
        ("Recoveries", incidents.count("recovery")),
        ("Restarts of the worker", incidents.count("restart")),
        ("Memory in MB, by fifths of the run", by_fifths(memory_mb)),
        ("Descriptors, by fifths", by_fifths(descriptors)),
        ("Cycle, early and late", "{:.2f} s, {:.2f} s".format(*cycle_s)),
        ("Late cycle over early", f"{cycle_s[1] / cycle_s[0]:.2f}"),
        ("Wall time", f"{minutes:.1f} min"),
    ]
    print_table(["Figure", "Measured"], rows)


if __name__ == "__main__":
    main()
