"""Rehearsed polynomial runs with truths from the priors, beside the loop with exact numerics."""

from collections import Counter

import numpy as np

import labloop
from benchmarks import exact_polynomial
from benchmarks.script import options_parser, print_table
from labloop.instruments.protocol import Truth
from tests.paths import CONFIG

# The exact loop takes the noise for independent.
BOX_AND_HILL = ["analysis.noise_memory=none", "stop.max_measurements=20"]


def main():
    parser = options_parser()
    parser.add_argument("--jobs", type=int)
    parser.add_argument("--runs", type=int, default=500)
    options = parser.parse_args()
    study = labloop.load_study(CONFIG / "polynomial.toml", BOX_AND_HILL)
    runs = 30 if options.quick else options.runs
    result = labloop.rehearse(study, runs, ["adaptive"], truths="priors", jobs=options.jobs)
    ours = result["policies"]["adaptive"]

    exact, reasons = Counter(), Counter()
    for run in ours["runs"]:
        instrument = study.rig.twin(run["seed"], Truth(run["truth"], run["parameters"]))
        rng = np.random.default_rng(run["seed"])
        verdict, reason, _ = exact_polynomial.run(study, instrument, rng)
        exact["right" if verdict == run["truth"] else "wrong" if verdict else "undecided"] += 1
        reasons[reason] += 1

    rows = [(key, ours[key], exact[key]) for key in ("right", "wrong", "undecided")]
    rows += [
        (f"stopped {r}", ours["stop_reasons"].get(r, 0), reasons[r])
        for r in sorted({*reasons, *ours["stop_reasons"]})
    ]
    print_table((f"{runs} runs", "labloop", "Exact loop"), rows)
    rows = [
        ("Wrong verdicts", f"{ours['wrong'] / runs:.1%}", "at most 1.5%"),
        (
            "Right, against the exact loop",
            f"{ours['right'] / max(exact['right'], 1):.0%}",
            "at least 90%",
        ),
    ]
    print_table(("Figure", "Measured", "Target"), rows)


if __name__ == "__main__":
    main()
