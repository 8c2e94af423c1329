"""How often rehearsed FRET runs are right, on rigs with all the ordinary faults.

Usage: python -m benchmarks.fret_verdicts [--quick] [stated] [narrow] [twins] [widths] [two_state]
"""

import sys
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import labloop
from benchmarks.script import options_parser, print_table
from labloop.instruments.protocol import Truth

STUDY = Path(__file__).parents[1] / "config" / "fret.toml"
# No shell is wider for its mean than a solid sphere, whose sd is 0.258 of it.
_WIDEST_SHELL = 0.25


def truth(family, mean_nm, sd_nm):
    return Truth(family, {"mean_nm": float(mean_nm), "sd_nm": float(sd_nm)})


def drawn_truths(n, seed):
    """Return the families in turn, with an sd of 0.5 to 1.5 nm and a mean near R0."""
    rng, truths = np.random.default_rng(seed), []
    for index in range(n):
        sd_nm = rng.uniform(0.5, 1.5)
        mean_nm = max(rng.uniform(4.5, 5.5), sd_nm / _WIDEST_SHELL)
        truths.append(truth(("gaussian", "shell")[index % 2], mean_nm, sd_nm))
    return truths


def progress(done, total):
    print(f"{done} of {total}", end="\r", file=sys.stderr)


def rehearse(truths, n_runs, seed, overrides=(), study=STUDY):
    result = labloop.rehearse(
        study,
        n_runs,
        ["adaptive"],
        truths=truths,
        seed=seed,
        overrides=overrides,
        progress=progress,
    )
    return result["policies"]["adaptive"]["runs"]


def row(label, runs, target=""):
    outcomes = Counter(run["outcome"] for run in runs)
    reasons = ", ".join(f"{n} {r}" for r, n in Counter(r["stop_reason"] for r in runs).items())
    seconds = np.median([run["instrument_seconds"] for run in runs])
    cycles = [run["n_measurements"] for run in runs]
    tally = len(runs), outcomes["right"], outcomes["wrong"]
    return label, *tally, reasons, f"{seconds:.0f}", f"{min(cycles)}-{max(cycles)}", target


def stated(scale):
    truths = [truth("gaussian", 5.0, 1.1), truth("shell", 5.0, 1.1)]
    runs = rehearse(truths, 20 // scale, seed=1)
    yield row("Gaussian and shell, 5.0 +/- 1.1 nm", runs, "16 of 20 right, at most 1 wrong")


def narrow(scale):
    runs = rehearse([truth("gaussian", 5.0, 0.1)], max(6 // scale, 1), seed=2)
    yield row("Gaussian, sd 0.1 nm", runs, "no verdict")


def twins(scale):
    runs = rehearse(None, max(6 // scale, 1), 3, ['hypotheses.shell.distance="gaussian"'])
    yield row("Two copies of one hypothesis", runs, "below_threshold within 5 cycles")


def widths(scale):
    truths = drawn_truths(100 // scale, seed=4)
    runs = rehearse(truths, len(truths), seed=4)
    yield row("Both families, sd 0.5 to 1.5 nm", runs, "60 of 100 right, at most 2 wrong")
    for low in (0.5, 0.75, 1.0, 1.25):
        if band := [run for run in runs if low <= run["parameters"]["sd_nm"] < low + 0.25]:
            yield row(f"of which sd {low} to {low + 0.25} nm", band)


def two_state(scale):
    states = [(3.8, 6.2, 0.5), (4.0, 6.5, 0.4), (3.5, 5.5, 0.3), (4.2, 6.0, 0.6)]
    names = "near_nm", "far_nm", "near_fraction"
    truths = [Truth(None, dict(zip(names, state, strict=True))) for state in states]
    stated = "\n".join(f"{name} = {value}" for name, value in truths[0].parameters.items())
    text = STUDY.read_text(encoding="utf-8").replace('truth = "gaussian"', 'model = "two_state"')
    with TemporaryDirectory() as folder:
        study = Path(folder, "two_state.toml")
        study.write_text(text.replace("mean_nm = 5.0\nsd_nm = 1.1", stated), encoding="utf-8")
        runs = rehearse(truths, 20 // scale, 5, study=study)
    yield row("Two states, not listed", runs, "a verdict in at most 1 of 10")


CASES = {case.__name__: case for case in (stated, narrow, twins, widths, two_state)}


def main():
    parser = options_parser()
    parser.add_argument("cases", nargs="*", default=list(CASES))
    arguments = parser.parse_args()
    print_table(
        ["Truth", "Runs", "Right", "Wrong", "Stops", "Median seconds", "Measurements", "Target"],
        (row for name in arguments.cases for row in CASES[name](5 if arguments.quick else 1)),
    )


if __name__ == "__main__":
    main()
