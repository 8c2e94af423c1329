"""Find the centre of a Lorentzian dip in 200 measurements, in a race with NIST's optbayesexpt.

The runners take turns on each simulated dip, in one process and on one core. A cycle is the CPU
time to choose a setting and to learn from its reading. When the budget is spent, labloop also
searches once for missed modes, which the peer does not do. The peer runs only if it is in
../shared/peers.
"""

import sys
import time
import warnings
from functools import cache, partial
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import labloop
from benchmarks.script import options_parser, print_table, trials

PEER = Path(__file__).parents[2] / "shared" / "peers" / "optbayesexpt"
SETTINGS = np.linspace(1.5, 4.5, 200)
NOISE_SD, MEASUREMENTS = 500, 200


def dip(x, x0, a, b):
    return b + a / (((x - x0) / 0.1) ** 2 + 1)


def from_prior(rng, n=None):
    return rng.uniform(2, 4, n), rng.uniform(-2000, -400, n), rng.normal(50000, 1000, n)


def study(**tables):
    return labloop.build_study(
        design={"x": {"choices": SETTINGS.tolist()}},
        hypotheses={
            "dip": {
                "mean": "b + a / (((x - x0) / 0.1)^2 + 1)",
                "noise": f"normal({NOISE_SD})",
                "priors": {
                    "x0": "uniform(2, 4)",
                    "a": "uniform(-2000, -400)",
                    "b": "normal(50000, 1000)",
                },
            }
        },
        target={"quantity": "x0"},
        stop={"max_measurements": MEASUREMENTS},
        **tables,
    )


def by_labloop(question, seed, measure):
    """Return the centre's mean and sd, the cycles run, their seconds, and the last `ask`'s."""
    campaign = labloop.Campaign(question, seed)
    start = end = time.process_time()
    while setting := campaign.ask().setting:
        campaign.tell(setting, measure(setting["x"]))
        end = time.process_time()
    closing_s = time.process_time() - end
    target = campaign.standing()["target"]
    return target["mean"], target["sd"], campaign.cycle, end - start, closing_s


def by_the_peer(seed, measure):
    """As `by_labloop`, with the options of the peer's demo, sequentialLorentzian.py."""
    from optbayesexpt import OptBayesExpt

    rng = np.random.default_rng([seed, 1])
    peer = OptBayesExpt(
        lambda settings, parameters, _: dip(*settings, *parameters),
        (SETTINGS,),
        from_prior(rng, 50_000),
        (),
        scale=False,
    )
    peer.rng = rng
    with warnings.catch_warnings(action="ignore"):
        # It compiles its likelihood on the first call, which is left out of the time.
        peer.likelihood(peer.eval_over_all_parameters((3.0,)), ((3.0,), 5e4, NOISE_SD))
        start = time.process_time()
        for _ in range(MEASUREMENTS):
            setting = peer.good_setting(pickiness=19)
            peer.pdf_update((setting, measure(*setting), NOISE_SD))
        seconds = time.process_time() - start
    return peer.mean()[0], peer.std()[0], MEASUREMENTS, seconds, 0.0


def on_a_truth(runner, seed):
    """Return what the runner does, with the estimate's error in place of its mean."""
    rng = np.random.default_rng([seed, 0])
    truth = from_prior(rng)
    mean, *rest = runner(seed, lambda x: rng.normal(dip(x, *truth), NOISE_SD))
    return mean - truth[0], *rest


@cache
def runners():
    found = {
        "labloop": partial(by_labloop, study()),
        'noise_memory = "none"': partial(by_labloop, study(analysis={"noise_memory": "none"})),
    }
    if PEER.exists():
        # Python's bytecode must not be written into the peer's folder.
        sys.dont_write_bytecode = True
        sys.path.append(str(PEER))
        found["optbayesexpt"] = by_the_peer
    # Imports and compiling happen in a first run, which does not count.
    for runner in found.values():
        on_a_truth(runner, 10**6)
    return found


def race(seed, names):
    with threadpool_limits(1):
        return [on_a_truth(runners()[name], seed) for name in names]


def main():
    parser = options_parser("8 dips")
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--first-seed", type=int, default=0)
    options, names = parser.parse_args(), list(runners())
    seeds = range(options.first_seed, options.first_seed + (8 if options.quick else options.runs))
    error, sd, cycles, seconds, closing_s = np.array(trials(race, [(s, names) for s in seeds])).T
    cycle_s, run_s = seconds.sum(axis=1) / cycles.sum(axis=1), (seconds + closing_s).mean(axis=1)
    rows = [
        ("Time per cycle", *(f"{1e3 * each:.2f} ms" for each in cycle_s)),
        ("Search for missed modes", *(f"{1e3 * each:.0f} ms" for each in closing_s.mean(axis=1))),
        ("Median sd", *(f"{each:.4f}" for each in np.median(sd, axis=1))),
        ("Median absolute error", *(f"{each:.4f}" for each in np.median(abs(error), axis=1))),
        ("Errors within 2 sd", *(f"{each:.0%}" for each in np.mean(abs(error) < 2 * sd, axis=1))),
        ("Errors beyond 4 sd", *np.sum(abs(error) > 4 * sd, axis=1)),
        ("Runs that ended early", *np.sum(cycles < MEASUREMENTS, axis=1)),
    ]
    if PEER.exists():
        rows += [
            ("Median sd over the peer's", *(f"{each:.2f}" for each in np.median(sd / sd[-1], 1))),
            ("Speed over the peer's, a cycle", *(f"{each:.2f}" for each in cycle_s[-1] / cycle_s)),
            ("The same, a whole run", *(f"{each:.2f}" for each in run_s[-1] / run_s)),
        ]
    else:
        print(f"The peer is skipped, since it is not at {PEER}.\n")
    print_table((f"{len(seeds)} dips", *names), rows)


if __name__ == "__main__":
    main()
