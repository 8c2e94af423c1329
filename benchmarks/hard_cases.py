"""Whole runs on noise with memory, a narrow resonance, and Ramsey fringes with aliases.

With --keep FILE each run is saved as it ends, and a later call carries on from there.
"""

import json
import time
import uuid
from collections import Counter
from pathlib import Path
from statistics import median

import numpy as np

import labloop
from benchmarks.script import options_parser, print_table
from labloop.campaign.trial import PortableStudy, Trial, play
from labloop.instruments.protocol import Truth
from tests.campaign.hard_cases import decay, ramsey, resonance

NOISES = {
    "correlated": {"correlation": 0.9},
    "drifting": {"drift": 0.1},
    "trend": {"trend": 0.02},
    "independent": {},
}
PLAIN = {"a": 1.0, "T": 20.0}
DECAY_QUESTIONS = {
    "no constant": (False, Truth("plain", PLAIN)),
    "constant": (False, Truth("constant", {**PLAIN, "c": 0.3})),
    "target": (True, Truth("plain", PLAIN)),
}


def cases():
    """Yield each case's name, its study's tables, a truth for a generator, and its runs."""
    for question, (targeted, truth) in DECAY_QUESTIONS.items():
        for kind, noise in NOISES.items():
            yield f"{question}, {kind}", decay(noise, targeted), lambda _, truth=truth: truth, 100
        tables = {**decay({}, targeted), "analysis": {"noise_memory": "none"}}
        yield f"{question}, stated independent", tables, lambda _, truth=truth: truth, 100
    yield "resonance", resonance(), lambda _: Truth("line", {"x0": 4636.96, "a": 0.6}), 20
    yield (
        "resonance anywhere",
        resonance(),
        lambda rng: Truth("line", {"x0": rng.uniform(4000, 5000), "a": rng.uniform(0.3, 0.9)}),
        20,
    )
    yield "ramsey", ramsey(), lambda rng: Truth("fringes", {"f": rng.uniform(0, 500)}), 100


def rows(options):
    kept = options.keep.read_text().splitlines() if options.keep and options.keep.exists() else []
    done = {(run["case"], run["seed"]): run for run in map(json.loads, kept)}
    for name, tables, draw_truth, n_runs in cases():
        if options.cases and name not in options.cases:
            continue
        study, runs = PortableStudy(uuid.uuid4(), labloop.build_study(**tables)), []
        n_runs = options.runs or (2 if options.quick else n_runs)
        for seed in range(options.first_seed, options.first_seed + n_runs):
            if (run := done.get((name, seed))) is None:
                start, truth = time.process_time(), draw_truth(np.random.default_rng(seed))
                run = play(Trial(study, "adaptive", seed, truth, batch=1))
                run |= {"case": name, "cpu_s": time.process_time() - start}
                if options.keep:
                    with options.keep.open("a") as file:
                        print(json.dumps(run), file=file)
            runs.append(run)
        outcomes = Counter(run["outcome"] for run in runs)
        reasons = Counter(run["stop_reason"] for run in runs if run["outcome"] == "undecided")
        yield [
            *(name, len(runs), outcomes["right"], outcomes["wrong"]),
            ", ".join(f"{n} {reason}" for reason, n in reasons.most_common()) or 0,
            median(run["n_measurements"] for run in runs),
            f"{np.mean([run['n_measurements'] for run in runs]):.1f}",
            f"{np.mean([run['cpu_s'] for run in runs]):.1f}",
        ]


def main():
    parser = options_parser()
    parser.add_argument("cases", nargs="*", help="by default, all")
    parser.add_argument("--runs", type=int)
    parser.add_argument("--first-seed", type=int, default=2000)
    parser.add_argument("--keep", type=Path, metavar="FILE")
    header = ["Case", "Runs", "Right", "Wrong", "Undecided", "Median length", "Mean", "CPU s a run"]
    print_table(header, rows(parser.parse_args()))


if __name__ == "__main__":
    main()
