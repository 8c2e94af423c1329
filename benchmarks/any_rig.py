"""Verdicts on other instruments: filters, slow pulse rates, and an IRF that moves.

Each run is simulated with the ordinary faults. The Alexa cases are config/alexa.toml, with a mean
distance of 5.4 nm. The others are config/lifetimes.toml, with lifetimes of 4 ns, or 1.2 and 4 ns,
scaled with the pulse period. The IRF moves by 0.15 ns after 125 s. A run is covered if its 95 %
interval holds the mean distance, or the longest lifetime.
"""

from statistics import median

import labloop
from benchmarks.script import options_parser, print_table, trials
from benchmarks.simulated_run import run_to_end
from labloop.core.measurement import Status
from labloop.study.examples import examples

_SIMULATION = "instrument.simulation"


def _lifetimes(truth, scale=1.0):
    stated = {"one": "tau1_ns = {1}", "two": "tau1_ns = {0}, tau2_ns = {1}, amplitude1 = 0.4"}
    values = stated[truth].format(1.2 * scale, 4.0 * scale) + f", reference_tau_ns = {4.0 * scale}"
    return [f"{_SIMULATION}.truth={truth}", f"{_SIMULATION}.parameters={{ {values} }}"]


def _slow(truth, rate_hz):
    scale = 2e7 / rate_hz
    pulse = f"{{ centre_ns = {2 * scale}, sd_ns = {0.1 * scale} }}"
    rig = [f"instrument.repetition_mhz={rate_hz / 1e6}", f"instrument.irf={pulse}"]
    return "lifetimes", [*rig, *_lifetimes(truth, scale)], _longest(truth, scale)


def _moving(truth):
    rig = ["instrument.irf.sample=ludox", f"{_SIMULATION}.faults.moved_irf={{ from_s = 125 }}"]
    return "lifetimes", [*rig, *_lifetimes(truth)], _longest(truth, 1.0)


def _longest(truth, scale):
    return "tau1_ns" if truth == "one" else "tau2_ns", 4.0 * scale


CASES = {
    "Alexa, two states": ("alexa", [], ("mean_nm", 5.4)),
    "Alexa, a spread": ("alexa", [f"{_SIMULATION}.truth=spread"], ("mean_nm", 5.4)),
    "100 Hz, one lifetime": _slow("one", 100),
    "100 Hz, two": _slow("two", 100),
    "100 kHz, one": _slow("one", 1e5),
    "100 kHz, two": _slow("two", 1e5),
    "The IRF moves, one": _moving("one"),
    "The IRF moves, two": _moving("two"),
}
QUICK_CASES = "Alexa, two states", "100 kHz, two", "The IRF moves, two"


def play(name, seed):
    example, overrides, (parameter, true_value) = CASES[name]
    study = labloop.load_study(examples()[example], overrides)
    campaign, proposal = run_to_end(study, seed)
    truth, standing = study.rig.truth.hypothesis, campaign.standing()
    found = standing["hypotheses"][truth]["parameters"][parameter]
    statuses = [each.status for each in campaign.measurements]
    return (
        proposal.verdict == truth,
        proposal.verdict not in (None, truth),
        found["low"] <= true_value <= found["high"],
        statuses.count(Status.CALIBRATION),
        statuses.count(Status.SUSPECT),
        standing["instrument_seconds"],
    )


def row(name, n_runs):
    *counts, seconds = zip(*trials(play, [(name, seed) for seed in range(n_runs)]), strict=True)
    return name, n_runs, *map(sum, counts), f"{median(seconds) / 60:.0f}"


def main():
    parser = options_parser("one run on each kind of instrument")
    parser.add_argument("--runs", type=int, default=6)
    parser.add_argument("--case", choices=list(CASES), action="append")
    options = parser.parse_args()
    header = ["Case", "Runs", "Right", "Wrong", "Covered", "IRFs", "Suspect", "Median minutes"]
    names, n_runs = (QUICK_CASES, 1) if options.quick else (CASES, options.runs)
    print_table(header, (row(name, n_runs) for name in options.case or names))


if __name__ == "__main__":
    main()
