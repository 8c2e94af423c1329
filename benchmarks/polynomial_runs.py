"""Runs of the polynomial example, beside the same rules with exact evidence and utility.

The true values are drawn from the priors. Each run has 20 measurements at most, and takes the noise
to be independent. The exact loop, in exact_polynomial.py, meets the same true values and noise.
Few runs reach a verdict: half of the true models are special cases of another hypothesis, and in
the others the intercept is usually as small as the noise.
"""

from collections import Counter

import numpy as np

import labloop
from benchmarks import exact_polynomial
from benchmarks.script import options_parser, print_table, trials
from labloop.instruments.protocol import Truth
from tests.paths import CONFIG

# The exact loop takes the noise for independent.
BOX_AND_HILL = ["analysis.noise_memory=none", "stop.max_measurements=20"]


def play(seed):
    """Return the outcome and the reason for stopping: labloop's, and the exact loop's."""
    study = labloop.load_study(CONFIG / "polynomial.toml", BOX_AND_HILL)
    result = labloop.rehearse(study, 1, ["adaptive"], truths="priors", seed=seed, jobs=1)
    (run,) = result["policies"]["adaptive"]["runs"]
    instrument = study.rig.twin(run["seed"], Truth(run["truth"], run["parameters"]))
    verdict, reason, _ = exact_polynomial.run(study, instrument, np.random.default_rng(seed))
    outcome = {None: "undecided", run["truth"]: "right"}.get(verdict, "wrong")
    return (run["outcome"], run["stop_reason"]), (outcome, reason)


def main():
    parser = options_parser("four runs")
    parser.add_argument("--runs", type=int, default=200)
    options = parser.parse_args()
    runs = trials(play, [(seed,) for seed in range(4 if options.quick else options.runs)])
    ours, exact = (Counter(map(tuple, each)) for each in zip(*runs, strict=True))
    rows = [(*ending, ours[ending], exact[ending]) for ending in sorted(ours | exact)]
    print_table((f"Outcome, of {len(runs)} runs", "Stopped as", "labloop", "Exact loop"), rows)


if __name__ == "__main__":
    main()
