"""How often a run ends as `no_model_fits`: when every hypothesis is wrong, and when one is right.

The hypotheses are the four polynomials of config/polynomial.toml, with 20 measurements at most.
"""

from statistics import median

import labloop
from benchmarks.exact_polynomial import POWERS
from benchmarks.script import options_parser, print_table, trials

TRUTHS = {"10 sin(xi)": {"mean": "10 * sin(xi)", "sd": 0.5}, "listed, from the priors": {}}


def polynomials(instrument):
    """The four polynomials, with xi continuous and a known noise sd of 0.5."""
    hypotheses = {
        name: {
            "mean": " + ".join(f"b{power} * xi^{power}" for power in powers),
            "noise": "normal(0.5)",
            "priors": {f"b{power}": "normal(0, sqrt(0.5))" for power in powers},
        }
        for name, powers in POWERS.items()
    }
    return labloop.build_study(
        design={"xi": {"min": 0, "max": 15}},
        hypotheses=hypotheses,
        instrument={"kind": "simulated", **instrument},
        stop={"max_measurements": 20},
    )


def play(truth, seed):
    result = labloop.rehearse(polynomials(TRUTHS[truth]), 1, ["adaptive"], seed=seed, jobs=1)
    return result["policies"]["adaptive"]["runs"][0]


def row(truth, n_runs):
    runs = trials(play, [(truth, seed) for seed in range(n_runs)])
    counts = [sum(run["outcome"] == each for run in runs) for each in ("right", "wrong")]
    stopped = sum(run["stop_reason"] == "no_model_fits" for run in runs)
    return truth, n_runs, *counts, median(run["n_measurements"] for run in runs), stopped


def main():
    parser = options_parser("two runs of each")
    parser.add_argument("--runs", type=int, default=100)
    options = parser.parse_args()
    header = "True model", "Runs", "Right", "Wrong", "Median measurements", "no_model_fits"
    print_table(header, (row(truth, 2 if options.quick else options.runs) for truth in TRUTHS))


if __name__ == "__main__":
    main()
