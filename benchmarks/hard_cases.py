"""Runs with correlated or drifting noise, a narrow resonance, and Ramsey fringes with aliases.

The decay is a exp(-t/T), with a noise sd of 0.05. Either the other hypothesis adds a constant, or T
is a target to 2.5 % within 300 measurements. Correlated noise has a correlation of 0.9, and
drifting noise steps by 0.1 sd per reading. A target is wrong if it is over 3 sd off. The resonance
is a dip 4 MHz wide, somewhere in 1 GHz. Ramsey's seeds from 2000 were used in tuning, so its
published figure has --first-seed 3000.
"""

import time
import uuid
from collections import Counter
from statistics import median

import numpy as np

import labloop
from benchmarks.script import options_parser, print_table, trials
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


CASES = {name: rest for name, *rest in cases()}
QUICK_CASES = "constant, correlated", "target, drifting", "resonance", "ramsey"


def run_once(name, seed):
    tables, draw_truth, _ = CASES[name]
    study = PortableStudy(uuid.uuid4(), labloop.build_study(**tables))
    start, truth = time.process_time(), draw_truth(np.random.default_rng(seed))
    run = play(Trial(study, "adaptive", seed, truth, batch=1))
    return run | {"cpu_s": time.process_time() - start}


def rows(options):
    for name in options.case or (QUICK_CASES if options.quick else CASES):
        n_runs = options.runs or (1 if options.quick else CASES[name][-1])
        runs = trials(run_once, [(name, options.first_seed + k) for k in range(n_runs)])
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
    parser = options_parser("one run of four cases")
    parser.add_argument("--case", choices=list(CASES), action="append")
    parser.add_argument("--runs", type=int)
    parser.add_argument("--first-seed", type=int, default=2000)
    header = ["Case", "Runs", "Right", "Wrong", "Undecided", "Median length", "Mean", "CPU s a run"]
    print_table(header, rows(parser.parse_args()))


if __name__ == "__main__":
    main()
