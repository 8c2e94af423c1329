"""Instrument time to a right verdict: adaptive beside fixed plans, under one stopping rule.

The study is config/fret.toml with a sample 100 times dimmer, so that exposure outweighs moves even
for the easiest truth. A wrong or undecided run counts as the whole budget.
"""

import argparse
import json
from statistics import median

import labloop
from benchmarks.fret_verdicts import STUDY, drawn_truths, progress

EXPOSURE_S = 200
SEED = 8


def plan(*colours_nm, weights=None):
    settings = ", ".join(f"{{excitation_nm={x}, emission_nm={m}}}" for x, m in colours_nm)
    shares = f", weights={weights}" if weights else ""
    return f"{{at={{exposure_s={EXPOSURE_S}}}, settings=[{settings}]{shares}}}"


# Each plan, and how many times sooner than it the adaptive policy should be.
PLANS = {
    "donor_channel": (plan((433, 475)), 3),
    "random": (f'{{draw="random", at={{exposure_s={EXPOSURE_S}}}}}', 2),
    "alternating": (plan((433, 530), (433, 475)), 1.5),
    "fixed_mix": (plan((433, 475), (430, 520), (433, 530), weights=[30, 20, 50]), None),
}
OVERRIDES = [
    "instrument.simulation.brightness=0.01",
    "stop.max_hours=4",
    "stop.max_measurements=80",
    *(f"plans.{name}={table}" for name, (table, _) in PLANS.items()),
]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--save", type=argparse.FileType("w"), help="a JSON file for every run")
    arguments = parser.parse_args()
    n_runs = 2 if arguments.quick else 60
    result = labloop.rehearse(
        STUDY,
        n_runs,
        ["adaptive", *PLANS],
        truths=drawn_truths(n_runs, SEED),
        seed=SEED,
        overrides=OVERRIDES,
        progress=progress,
    )
    if arguments.save:
        json.dump(result, arguments.save)
    adaptive = result["policies"]["adaptive"]
    print("| Policy | Right | Wrong | Median seconds | Ratio of medians | Median ratio | Target |")
    print("|---|---|---|---|---|---|---|")
    for name, tally in result["policies"].items():
        seconds = tally["median_instrument_seconds"]
        pairs = zip(tally["runs"], adaptive["runs"], strict=True)
        paired = median(own["charged_seconds"] / other["charged_seconds"] for own, other in pairs)
        print(
            f"| {name} | {tally['right']} of {n_runs} | {tally['wrong']} | {seconds:.0f} "
            f"| {seconds / adaptive['median_instrument_seconds']:.2f} | {paired:.2f} "
            f"| {PLANS.get(name, ('', None))[1] or ''} |"
        )


if __name__ == "__main__":
    main()
