"""Instrument time to a right verdict: adaptive beside fixed plans, under one stopping rule.

The rig is that of config/fret.toml with a sample thirty times dimmer, so that exposure outweighs
moves. Fixed plans cannot ask for more of a control, so every policy gets a long donor-only one.
A wrong or undecided run counts as the whole budget.
"""

import argparse
import json
from statistics import median

import labloop
from benchmarks.fret_verdicts import STUDY, progress, truth

EXPOSURE_S = 200
TRUTHS = [
    *(truth("gaussian", *moments) for moments in ((5.0, 1.1), (4.6, 0.9), (5.4, 1.3), (5.2, 1.0))),
    *(truth("shell", *moments) for moments in ((5.0, 1.1), (4.5, 0.9), (5.5, 1.3), (4.8, 1.0))),
]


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
    "instrument.simulation.brightness=0.03",
    f"samples.donor.exposure_s={EXPOSURE_S}",
    "stop.max_hours=2.5",
    "stop.max_measurements=50",
    *(f"plans.{name}={table}" for name, (table, _) in PLANS.items()),
]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--save", type=argparse.FileType("w"), help="a JSON file for every run")
    arguments = parser.parse_args()
    n_runs = 2 if arguments.quick else 2 * len(TRUTHS)
    result = labloop.rehearse(
        STUDY,
        n_runs,
        ["adaptive", *PLANS],
        truths=TRUTHS,
        seed=8,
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
