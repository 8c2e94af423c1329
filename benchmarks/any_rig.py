"""Whole runs with ordinary faults: a filter rig, slow emitters, and a response that moves.

Each is played on the in-process twin. A run covers if its 95 % interval holds the true value.
"""

from statistics import median

import labloop
from benchmarks.script import options_parser, print_table
from labloop.core.measurement import Status
from labloop.instruments.basic import Unobserved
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
    "The response moves, one": _moving("one"),
    "The response moves, two": _moving("two"),
}


def _play(study, seed):
    campaign, instrument = labloop.Campaign(study, seed), study.rig.twin(seed)
    while (proposal := campaign.ask()).setting:
        campaign.tell(instrument.acquire(proposal.setting, Unobserved()))
    return campaign


def _row(name, n_runs):
    example, overrides, (parameter, true_value) = CASES[name]
    study = labloop.load_study(examples()[example], overrides)
    truth = study.rig.truth.hypothesis
    campaigns = [_play(study, seed) for seed in range(n_runs)]
    verdicts = [each.ask().verdict for each in campaigns]
    standings = [each.standing() for each in campaigns]
    found = [each["hypotheses"][truth]["parameters"][parameter] for each in standings]
    statuses = [m.status for each in campaigns for m in each.measurements]
    return (
        name,
        n_runs,
        verdicts.count(truth),
        sum(verdict not in (None, truth) for verdict in verdicts),
        sum(each["low"] <= true_value <= each["high"] for each in found),
        statuses.count(Status.CALIBRATION),
        statuses.count(Status.SUSPECT),
        f"{median(each['instrument_seconds'] for each in standings) / 60:.0f}",
    )


def main():
    parser = options_parser("one run of each")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--case", choices=list(CASES), action="append")
    options = parser.parse_args()
    header = ["Case", "Runs", "Right", "Wrong", "Covered", "IRFs", "Suspect", "Median minutes"]
    n_runs = 1 if options.quick else options.runs
    print_table(header, (_row(name, n_runs) for name in options.case or CASES))


if __name__ == "__main__":
    main()
