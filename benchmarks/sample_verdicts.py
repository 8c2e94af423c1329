"""How often simulated photon runs are right, with the ordinary faults of instrument and sample.

The studies are config/lifetimes.toml and config/fret.toml. Each run draws its own faults, and its
own true values from the ranges in this file. A parameter is covered if its 95 % interval holds the
true value. The seeds from 400 on were not used in tuning.
"""

from collections import Counter

import numpy as np

import labloop
from benchmarks.script import options_parser, print_table, trials
from benchmarks.simulated_run import run_to_end
from labloop.instruments.protocol import Truth
from tests.paths import CONFIG

# No shell is wider for its mean than a solid sphere, whose sd is 0.258 of it.
_WIDEST_SHELL = 0.25
SHAPES_ONLY = 'hypotheses={gaussian={distance="gaussian"}, shell={distance="shell"}}'
_DYES = {"donor_tau1_ns": 1.1, "donor_tau2_ns": 3.6, "acceptor_tau_ns": 3.1}


def drawn_truths(n, seed, families=("gaussian", "shell")):
    """Return the families in turn, with an sd of 0.5 to 1.5 nm and a mean near R0."""
    rng, truths = np.random.default_rng(seed), []
    for index in range(n):
        sd_nm = rng.uniform(0.5, 1.5)
        mean_nm = max(rng.uniform(4.5, 5.5), sd_nm / _WIDEST_SHELL)
        values = {"mean_nm": mean_nm, "sd_nm": sd_nm, **_DYES}
        truths.append(Truth(families[index % len(families)], values))
    return truths


def shapes(index):
    overrides = [SHAPES_ONLY, "instrument.simulation.truth=shell"]
    return "fret", overrides, drawn_truths(index + 1, seed=4)[-1]


def two_states(index):
    rng = np.random.default_rng([5, index])
    values = {"mean_nm": rng.uniform(4.5, 5.5), "sd_nm": rng.uniform(1.0, 1.5)}
    return "fret", [], Truth("two_state", values | _DYES)


def one_lifetime(index):
    """In turn with and without a polariser, and with and without a blank."""
    overrides = ["analysis.polarisation=unknown"] * (index % 2)
    overrides += ['samples={sample={role="main"}, dye={role="reference"}}'] * (index // 2 % 2)
    lifetime_ns = np.random.default_rng([6, index]).uniform(2, 6)
    return "lifetimes", overrides, Truth("one", {"tau1_ns": lifetime_ns})


def a_tenth_at_half(index):
    lifetime_ns = np.random.default_rng([7, index]).uniform(2, 6)
    values = {"tau1_ns": lifetime_ns / 2, "tau2_ns": lifetime_ns, "amplitude1": 2 / 11}
    return "lifetimes", [], Truth("two", values)


RUNS = {one_lifetime: 60, a_tenth_at_half: 60, two_states: 6, shapes: 100}
CASES = {case.__name__: case for case in RUNS}
QUICK_CASES = "one_lifetime", "a_tenth_at_half"


def play(name, seed):
    example, overrides, truth = CASES[name](seed)
    study = labloop.load_study(CONFIG / f"{example}.toml", overrides)
    campaign, proposal = run_to_end(study, seed, truth)
    standing = campaign.standing()
    found = standing["hypotheses"][truth.hypothesis]["parameters"]
    return {
        "truth": truth.hypothesis,
        "sd_nm": truth.parameters.get("sd_nm"),
        "verdict": proposal.verdict,
        "stop_reason": proposal.stop_reason,
        "seconds": standing["instrument_seconds"],
        "lead": campaign.beliefs.lead_of(study.names.index(truth.hypothesis)).log_factor,
        "covered": {
            name: found[name]["low"] <= value <= found[name]["high"]
            for name, value in truth.parameters.items()
        },
    }


def row(label, runs):
    right = sum(run["verdict"] == run["truth"] for run in runs)
    wrong = sum(run["verdict"] not in (None, run["truth"]) for run in runs)
    reasons = Counter(run["stop_reason"] for run in runs if not run["verdict"])
    leads = np.quantile([run["lead"] for run in runs], [0, 0.5, 1]).round(1)
    covered = {name: sum(run["covered"][name] for run in runs) for name in runs[0]["covered"]}
    seconds = round(np.median([run["seconds"] for run in runs]))
    return label, len(runs), right, wrong, dict(reasons), leads, seconds, covered


def rows(options):
    for name in options.cases or (QUICK_CASES if options.quick else CASES):
        n_runs = options.runs or (1 if options.quick else RUNS[CASES[name]])
        runs = trials(play, [(name, options.seed + index) for index in range(n_runs)])
        yield row(name, runs)
        for low in (0.5, 0.75, 1.0, 1.25) if name == "shapes" else ():
            if band := [run for run in runs if low <= run["sd_nm"] < low + 0.25]:
                yield row(f"of which sd {low} to {low + 0.25} nm", band)


def main():
    parser = options_parser("one run of each case with lifetimes")
    parser.add_argument("cases", nargs="*", help=", ".join(CASES))
    parser.add_argument("--runs", type=int)
    parser.add_argument("--seed", type=int, default=400, help="of the first run")
    options = parser.parse_args()
    header = [
        "Case",
        "Runs",
        "Right",
        "Wrong",
        "Otherwise",
        "ln Bayes factor",
        "Median s",
        "Covered",
    ]
    print_table(header, rows(options))


if __name__ == "__main__":
    main()
