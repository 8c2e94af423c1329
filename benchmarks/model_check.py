"""How often a run ends `no_model_fits` when every hypothesis is wrong, and when one is right."""

import labloop
from benchmarks.exact_polynomial import POWERS
from benchmarks.script import options_parser, print_table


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


def main():
    parser = options_parser()
    parser.add_argument("--jobs", type=int)
    parser.add_argument("--runs", type=int, default=100)
    options = parser.parse_args()
    runs, rows = 6 if options.quick else options.runs, []
    for truth, instrument, target in (
        ("10 sin(xi)", {"mean": "10 * sin(xi)", "sd": 0.5}, "at least 90%"),
        ("listed, from the priors", {}, "at most 2%"),
    ):
        result = labloop.rehearse(polynomials(instrument), runs, ["adaptive"], jobs=options.jobs)
        policy = result["policies"]["adaptive"]
        share = policy["stop_reasons"].get("no_model_fits", 0) / runs
        counts = policy["right"], policy["wrong"], policy["median_measurements"]
        rows.append((truth, runs, *counts, f"{share:.0%}", target))
    header = "Truth", "Runs", "Right", "Wrong", "Median measurements", "no_model_fits", "Target"
    print_table(header, rows)


if __name__ == "__main__":
    main()
