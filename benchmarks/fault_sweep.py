"""Fail the Nth instrument exchange, for every N of a short run and every kind of fault."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from labloop_simulators.section import LINK_FAULTS
from rich.console import Console
from rich.progress import track

from benchmarks.script import options_parser, print_table
from tests.instruments.sweep import RIGS, same_data, short_run

# Runs mostly wait for timeouts, so several share one core.
_THREADS = 12


def sweep(name, quick):
    undisturbed = short_run(name, timeout_s=2.0)
    n_exchanges = undisturbed.safety.exchanges
    cases = [(n, kind) for n in range(1, n_exchanges + 1) for kind in LINK_FAULTS]
    if quick:
        cases = [cases[i] for i in np.random.default_rng(0).choice(len(cases), 24, replace=False)]

    def run(case):
        return short_run(name, {"fail_exchange": case[0], "link_faults": [case[1]]}, 0.3)

    with ThreadPoolExecutor(_THREADS) as pool:
        results = pool.map(run, cases)
        outcomes = list(track(results, name, len(cases), console=Console(stderr=True)))
    counts = np.zeros(5, dtype=int)
    for case, outcome in zip(cases, outcomes, strict=True):
        wrong = outcome.error is None and not same_data(outcome, undisturbed)
        if wrong or outcome.error or not outcome.safe:
            Console(stderr=True).print(name, case, outcome.error, outcome.safety, markup=False)
        fired = outcome.safety.failed_exchanges
        counts += [fired, not outcome.error, bool(outcome.error), not outcome.safe, wrong]
    return n_exchanges, len(cases), *counts


def main():
    parser = options_parser("24 seeded cases for each rig")
    parser.add_argument("--rig", choices=list(RIGS), action="append")
    arguments = parser.parse_args()
    rows = [(name, *sweep(name, arguments.quick)) for name in arguments.rig or RIGS]
    header = ["Rig", "Exchanges", "Runs", "Faults fired", "Finished", "Stopped"]
    print_table([*header, "Unsafe (target 0)", "Wrong data (target 0)"], rows)


if __name__ == "__main__":
    main()
