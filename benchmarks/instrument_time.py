"""Instrument time to a right verdict, for labloop's choices and for fixed plans.

fret: the study is config/fret.toml, with a sample 33 times dimmer (about 7,000 counts per second
in the donor channel) and a budget of 4 hours or 80 measurements. Each true sample has two states,
with a mean of 4.5 to 5.5 nm and an sd of 1 to 1.5 nm, and its own faulty instrument. Narrower ones
are left out, since they rarely get a verdict in any time. Every policy starts with the same
controls of 30 s, and has the same stopping rules and the same early end of an exposure. The fixed
plans expose for 300 s at a time. A run without a right verdict counts as the whole budget.

easy: config/lifetimes.toml, with two lifetimes a factor of 2 to 4 apart. labloop sizes the
controls, or they are fixed at 30 s.

Each ratio is a policy's time over the first one's, as a geometric mean with its 90 % interval.
Seeds under 5000 were used in tuning.
"""

import numpy as np
from scipy.stats import bootstrap, gmean

import labloop
from benchmarks.sample_verdicts import two_states
from benchmarks.script import options_parser, print_table, trials
from labloop.instruments.protocol import Truth
from tests.paths import CONFIG

STUDY = CONFIG / "fret.toml"
AT = "at={exposure_s=300}"
ALTERNATING = "[{excitation_nm=433, emission_nm=530}, {excitation_nm=433, emission_nm=475}]"
OVERRIDES = [
    "instrument.simulation.brightness=0.03",
    "stop.max_hours=4",
    "stop.max_measurements=80",
    f"plans.alternating={{{AT}, settings={ALTERNATING}}}",
    f'plans.random={{{AT}, draw="random"}}',
]


def fixed(*controls):
    return [f"samples.{name}.exposure_s=30" for name in controls]


def rehearsed(study, policy, truth, seed, overrides):
    result = labloop.rehearse(study, 1, [policy], truths=[truth], seed=seed, overrides=overrides)
    return result["policies"][policy]["runs"][0]


def fret(policy, seed, particles):
    controls = fixed("dye", "buffer", "donor", "acceptor")
    overrides = [*OVERRIDES, *controls, f"inference.particles={particles}"]
    return rehearsed(STUDY, policy, two_states(seed)[2], seed, overrides)


def easy(policy, seed, particles):
    rng = np.random.default_rng([9, seed])
    tau_ns, factor, amplitude = rng.uniform([2, 2, 0.3], [6, 4, 0.7])
    truth = Truth("two", {"tau1_ns": tau_ns / factor, "tau2_ns": tau_ns, "amplitude1": amplitude})
    controls = fixed("dye", "buffer") if policy == "fixed controls" else []
    overrides = [*controls, f"inference.particles={particles}"]
    return rehearsed(CONFIG / "lifetimes.toml", "adaptive", truth, seed, overrides)


POLICIES = {fret: ("adaptive", "alternating", "random"), easy: ("adaptive", "fixed controls")}


def ratio(seconds, first_seconds):
    ratios = np.divide(seconds, first_seconds)
    if len(set(ratios)) < 2:
        return f"{gmean(ratios):.2f}" if len(ratios) else ""
    found = bootstrap((ratios,), gmean, confidence_level=0.9, method="percentile", random_state=0)
    return "{:.2f} ({:.2f} to {:.2f})".format(gmean(ratios), *found.confidence_interval)


def print_comparison(runs):
    """`runs` has a row for each true sample, and in it a run for each policy."""
    outcomes = np.array([[run["outcome"] for run in row.values()] for row in runs])
    seconds = np.array([[run["charged_seconds"] for run in row.values()] for row in runs])
    decided = (outcomes == "right").any(axis=1)
    rows = [
        [
            policy,
            *((outcomes[:, k] == each).sum() for each in ("right", "wrong")),
            f"{gmean(seconds[:, k]):.0f}",
            ratio(seconds[:, k], seconds[:, 0]),
            ratio(seconds[decided, k], seconds[decided, 0]),
            ratio(*seconds[(outcomes[:, [k, 0]] == "right").all(axis=1)][:, [k, 0]].T),
        ]
        for k, policy in enumerate(runs[0])
    ]
    header = ["Policy", f"Right, of {len(runs)}", "Wrong", "Geometric mean, s", "Ratio"]
    among = [f"Among the {decided.sum()} that any policy decided", "Where both were right"]
    print_table([*header, *among], rows)


def main():
    parser = options_parser("one true sample of each kind, with 300 particles")
    parser.add_argument("cases", nargs="*", help="fret, easy")
    parser.add_argument("--runs", type=int, default=40, help="true samples")
    parser.add_argument("--seed", type=int, default=5000, help="of the first")
    parser.add_argument("--particles", type=int, default=1000)
    options = parser.parse_args()
    n_runs, particles = (1, 300) if options.quick else (options.runs, options.particles)
    for case, policies in POLICIES.items():
        if not options.cases or case.__name__ in options.cases:
            seeds = range(options.seed, options.seed + n_runs)
            found = iter(trials(case, [(p, seed, particles) for seed in seeds for p in policies]))
            print_comparison([{policy: next(found) for policy in policies} for _ in seeds])


if __name__ == "__main__":
    main()
