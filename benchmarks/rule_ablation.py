"""Remove each rule of the search and of stopping in turn, on fixed rehearsal seeds.

Runs are paired with a baseline by seed and truth. A run is replayed only if the rule changed
something in its baseline.

Measured during the development of 0.4.0, with 300 particles and the default seeds. Each figure is
the time without the rule over the time with it: the geometric mean of the pairs, with its 90 %
interval. Above 1, the rule pays. No removal added a wrong verdict.

    Rule                                  Study   Instrument time      Computer time
    exposure at most doubles              target  1.64 (1.24 to 2.17)  0.89 (0.75 to 1.06)
    short checks                          timed   1.10 (1.00 to 1.20)  1.02 (0.87 to 1.19)
    horizon tries the search's group      timed   1                    1.48 (1.34 to 1.63)
    steps sized by the missing evidence   timed   1.14 (0.80 to 1.62)
    steps grow with the run               timed   1.06 (0.99 to 1.14)
    margin for larger groups              timed   0.97 (0.87 to 1.09)
    time reserved for checks              timed   0.89 (0.74 to 1.06)
    look-ahead with exposures             timed   0.80 (0.58 to 1.10)
    keep to the horizon's settings        offset  1.00 (0.91 to 1.09)  1.13 (0.99 to 1.30)

These samples show only large effects, and nothing about rare wrong verdicts. Most rules show no
gain here. They are kept for a case that fails without them, which is a test in tests/design/search
or tests/campaign. For example, without the look-ahead a run stays on a weak channel and takes 7
times as long. Keeping to the horizon's settings pays in long runs: two runs under drift made 21 and
38 estimates per measurement with it, and 74 and 88 without.
"""

import math
import time
from collections import Counter
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from pkgutil import resolve_name
from unittest.mock import patch

import numpy as np
from scipy.stats import t as student
from threadpoolctl import threadpool_limits

import labloop
from benchmarks.polynomial_runs import BOX_AND_HILL
from benchmarks.removals import REMOVALS
from benchmarks.sample_verdicts import drawn_truths
from benchmarks.script import options_parser, print_table, trial
from benchmarks.simulated_run import run_to_end
from labloop.instruments.protocol import Truth
from tests.campaign.hard_cases import decay

CONFIG = Path(__file__).parents[1] / "config"
SEEDS = {"polynomial": 12, "enzyme": 6, "timed": 8, "target": 12, "offset": 12, "fret": 4}
PARTICLES = 300
SMALL_FRET = [
    "instrument.simulation.brightness=0.05",
    "instrument.bins=1024",
    "stop.max_hours=1",
    "stop.max_measurements=24",
]
OVERRIDES = {"fret": SMALL_FRET, "polynomial": BOX_AND_HILL}
# A rate to 5 %, with exposures and a vague prior.
TARGET = {
    "design": {
        "t": {"choices": [0, 0.2, 0.6, 2, 6, 20]},
        "exposure_s": {"min": 1, "max": 600, "log": True},
        "cost": "5 + exposure_s",
    },
    "hypotheses": {
        "decay": {
            "mean": "a * exp(-k * t) + c",
            "noise": "normal(0.2 / sqrt(exposure_s))",
            "priors": {"a": "normal(1, 0.3)", "k": "log_uniform(0.1, 10)", "c": "normal(0, 0.1)"},
        }
    },
    "target": {"quantity": "k", "relative_sd": 0.05},
    "instrument": {"kind": "manual"},
    "inference": {"particles": PARTICLES},
}
# A constant of one sd under a decay, which single readings hardly show.
OFFSET = decay({}) | {"analysis": {"noise_memory": "none"}, "inference": {"particles": PARTICLES}}


def timed_study():
    """Return a cheap study with exposures: an exponential against a hyperbola, on an offset."""
    priors = {"a": "normal(1, 0.3)", "k": "log_normal(0, 0.5)", "offset": "normal(0, 0.1)"}
    shared = {"noise": "normal(0.2 / sqrt(exposure_s))", "priors": priors}
    times, exposures = {"choices": [0, 1, 3, 8]}, {"min": 1, "max": 600, "log": True}
    return labloop.build_study(
        design={"t": times, "exposure_s": exposures, "cost": "5 + exposure_s"},
        hypotheses={
            "exponential": {"mean": "a * exp(-k * t) + offset", **shared},
            "hyperbola": {"mean": "a / (1 + k * t / 2)^2 + offset", **shared},
        },
        instrument={"kind": "simulated", "truth": "hyperbola", "parameters": TIMED_TRUTH},
        inference={"particles": PARTICLES},
        stop={"max_hours": 1, "max_measurements": 40},
    )


TIMED_TRUTH = {"a": 1.0, "k": 1.0, "offset": 0.0}


@cache
def study_named(name):
    if name == "timed":
        return timed_study()
    if name in ("target", "offset"):
        return labloop.build_study(**{"target": TARGET, "offset": OFFSET}[name])
    overrides = [f"inference.particles={PARTICLES}", *OVERRIDES.get(name, [])]
    return labloop.load_study(CONFIG / f"{name}.toml", overrides)


def truth_of(name, seed):
    """Return the hypotheses in turn, with parameters that any earlier data allow."""
    if name == "fret":
        return drawn_truths(seed + 1, seed=15, families=["two_state"])[seed]
    if name == "offset":
        return Truth("constant", {"a": 1.0, "T": 20.0, "c": 0.05})
    study = study_named(name)
    hypothesis = study.analysis.hypotheses[seed % len(study.names)]
    posterior = labloop.Campaign(study, seed).posteriors[hypothesis.name]
    values = hypothesis.parameters(posterior.draws(PARTICLES, np.random.default_rng(seed))[:1])
    return Truth(hypothesis.name, {key: float(each[0]) for key, each in values.items()})


def play(name, seed, truth):
    study, start = study_named(name), time.process_time()
    campaign, proposal = run_to_end(study, seed, truth)
    outcome = {None: "undecided", truth.hypothesis: "right"}.get(proposal.verdict, "wrong")
    if proposal.stop_reason == "target_reached":
        outcome = "right"
    return {
        "outcome": outcome,
        "stop_reason": proposal.stop_reason,
        # Where measurements take no stated time, each counts as one.
        "instrument": campaign.standing()["instrument_seconds"] or campaign.cycle,
        "computer": time.process_time() - start,
    }


def baseline(name, seed):
    """Play a run with every rule, and note those whose stand-ins would have acted otherwise."""
    fired, truth = set(), truth_of(name, seed)

    def watching(rule, original, stand_in):
        def watched(*arguments):
            result = original(*arguments)
            if result != stand_in(*arguments):
                fired.add(rule)
            return result

        return watched

    with ExitStack() as stack:
        for rule, removal in REMOVALS.items():
            for target, stand_in in removal.patches.items():
                if removal.watched:
                    stack.enter_context(
                        patch(target, watching(rule, resolve_name(target), stand_in))
                    )
                else:
                    fired.add(rule)
        return play(name, seed, truth) | {"fired": sorted(fired)}


def without(rule, name, seed):
    truth = truth_of(name, seed)
    with REMOVALS[rule].applied():
        return play(name, seed, truth)


def pair(rule, name, seed):
    """Return the runs with and without a rule."""
    base = trial(baseline, name, seed)
    return base, trial(without, rule, name, seed) if rule in base["fired"] else base


def ratio(pairs, key):
    """Write the geometric mean of the paired ratios, with Student's 90 % interval."""
    logs = np.log([run[key] / base[key] for base, run in pairs])
    half = student.ppf(0.95, len(logs) - 1) * logs.std(ddof=1) / math.sqrt(len(logs))
    return "{:.2f} ({:.2f} to {:.2f})".format(*np.exp(logs.mean() + np.array([0, -half, half])))


def tally(runs):
    outcomes = Counter(run["outcome"] for run in runs)
    return "/".join(str(outcomes[each]) for each in ("right", "wrong", "undecided"))


def comparison(pairs):
    """Return the cells that compare paired runs: both tallies, and the ratios of the times."""
    return (
        *map(tally, zip(*pairs, strict=True)),
        ratio(pairs, "instrument"),
        ratio(pairs, "computer"),
    )


def rows(rules, seeds):
    for name, n_seeds in seeds.items():
        for rule in rules:
            if name in REMOVALS[rule].studies.split():
                runs = [pair(rule, name, seed) for seed in range(n_seeds)]
                changed = sum(base["instrument"] != run["instrument"] for base, run in runs)
                yield rule, name, f"{changed} of {n_seeds}", *comparison(runs)


def main():
    parser = options_parser("two seeds of one study")
    parser.add_argument("rules", nargs="*", default=list(REMOVALS), help="by default, all")
    parser.add_argument("--seeds", nargs="+", metavar="STUDY=N", help=f"by default, {SEEDS}")
    options = parser.parse_args()
    seeds = {"timed": 2} if options.quick else SEEDS
    if options.seeds:
        seeds = {name: int(n) for name, n in (each.split("=") for each in options.seeds)}
    header = ["Without", "Study", "Runs changed", "Right/wrong/undecided", "The same, without"]
    with threadpool_limits(1):
        for name in seeds:
            # Imports and compilation must not count against the first baseline.
            play(name, 0, truth_of(name, 0))
        print_table([*header, "Instrument time", "Computer time"], rows(options.rules, seeds))


if __name__ == "__main__":
    main()
