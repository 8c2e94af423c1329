"""Find the centre of a Lorentzian dip in 200 measurements, in a race with NIST's optbayesexpt.

The runners take turns on each truth, on one core. Times are CPU time for choosing a setting and
learning from its reading. The peer runs only if it is in ../shared/peers.
"""

import sys
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import labloop
from benchmarks.script import options_parser, print_table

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
    """Return the centre's mean and sd, the cycles run, and their seconds."""
    campaign = labloop.Campaign(question, seed)
    start = time.process_time()
    while setting := campaign.ask().setting:
        campaign.tell(setting, measure(setting["x"]))
    seconds = time.process_time() - start
    target = campaign.standing()["target"]
    return target["mean"], target["sd"], campaign.cycle, seconds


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
    return peer.mean()[0], peer.std()[0], MEASUREMENTS, seconds


def on_a_truth(runner, seed):
    """Return the estimate's error and sd, the cycles run, and their seconds."""
    rng = np.random.default_rng([seed, 0])
    truth = from_prior(rng)
    mean, *rest = runner(seed, lambda x: rng.normal(dip(x, *truth), NOISE_SD))
    return mean - truth[0], *rest


@threadpool_limits.wrap(1)
def main():
    parser = options_parser("8 truths")
    parser.add_argument("--truths", type=int, default=100)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + (8 if options.quick else options.truths))
    runners = {
        "labloop": partial(by_labloop, study()),
        'noise_memory = "none"': partial(by_labloop, study(analysis={"noise_memory": "none"})),
    }
    if PEER.exists():
        # Nothing may be written into the peer's folder, and numba would put its cache there.
        sys.dont_write_bytecode = True
        sys.path.append(str(PEER))
        runners["optbayesexpt"] = by_the_peer
    else:
        print(f"The peer is skipped, since it is not at {PEER}.\n")
    # Imports and compiling happen in a first run, which does not count.
    for runner in runners.values():
        on_a_truth(runner, seeds.stop)
    results = np.array([[on_a_truth(each, seed) for each in runners.values()] for seed in seeds])
    error, sd, cycles, seconds = results.T
    cycle_s = seconds.sum(axis=1) / cycles.sum(axis=1)
    rows = [
        ("Time a cycle", *(f"{1e3 * each:.2f} ms" for each in cycle_s)),
        ("Median sd", *(f"{each:.4f}" for each in np.median(sd, axis=1))),
        ("Median absolute error", *(f"{each:.4f}" for each in np.median(abs(error), axis=1))),
        ("Errors within 2 sd", *(f"{each:.0%}" for each in np.mean(abs(error) < 2 * sd, axis=1))),
        ("Errors beyond 4 sd", *np.sum(abs(error) > 4 * sd, axis=1)),
        ("Runs that ended early", *np.sum(cycles < MEASUREMENTS, axis=1)),
    ]
    if PEER.exists():
        rows += [
            ("Times as fast as the peer", *(f"{each:.2f}" for each in cycle_s[-1] / cycle_s)),
            ("Median ratio of sds", *(f"{each:.2f}" for each in np.median(sd / sd[-1], axis=1))),
        ]
    print_table((f"{len(seeds)} truths", *runners), rows)


if __name__ == "__main__":
    main()
