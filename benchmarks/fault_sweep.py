"""Fail the Nth exchange with an instrument, for every N of a short run and every kind of fault.

The run drives the instrument directly, without inference, and the simulated device's own record
judges it. A spectrometer takes one or two exposures through the real drivers. A VISA source or a
Python function takes three readings. tests/drivers lists the instruments and the faults.

Unsafe: the source is on or the shutter is open at the end, the shutter was open during a move, or
the detector went over its limit. Lost: a complete reading was not handed over to be saved, or one
passing fault stopped a VISA run. Mislabelled: a reading does not belong to its recorded setting,
or a histogram is suspect or six standard errors from the undisturbed run's in any bin.
Ctrl+C, a device that never answers again and a failing Python function should stop the run.
"""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from benchmarks.script import options_parser, print_table, show_progress, trial
from tests.drivers.plain_sweep import PYTHON_FAULTS, VISA_FAULTS, VISA_RIGS, python_run, visa_run
from tests.drivers.sweep import RIGS, SPECTROMETER_FAULTS, Tally, spectrometer_run

# Runs mostly wait for timeouts, so several share one core.
_THREADS = 24
_SWEEPS = {
    **dict.fromkeys(RIGS, (spectrometer_run, SPECTROMETER_FAULTS)),
    **dict.fromkeys(VISA_RIGS, (visa_run, VISA_FAULTS)),
    "python": (python_run, PYTHON_FAULTS),
}


def sweep(name, most_runs):
    run, kinds = _SWEEPS[name]
    n_exchanges, tallies = Tally(*trial(run, name)).exchanges, []
    cases = [(n, kind) for n in range(1, n_exchanges + 1) for kind in kinds]
    cases = [cases[i] for i in np.random.default_rng(0).permutation(len(cases))[:most_runs]]
    with ThreadPoolExecutor(_THREADS) as pool:
        for index, found in enumerate(pool.map(lambda case: trial(run, name, *case), cases)):
            tallies.append(tally := Tally(*found))
            if not tally.harmless:
                print(name, cases[index], tally)
            show_progress(len(tallies), len(cases))
    return n_exchanges, len(cases), *np.sum(tallies, axis=0)[1:]


def main():
    parser = options_parser("6 cases for each instrument")
    parser.add_argument("--rig", choices=list(_SWEEPS), action="append")
    parser.add_argument("--runs", type=int, help="a random sample of each instrument's cases")
    options = parser.parse_args()
    most_runs = options.runs or (6 if options.quick else None)
    rows = ((name, *sweep(name, most_runs)) for name in options.rig or _SWEEPS)
    header = ["Instrument", "Exchanges", "Runs", "Faults fired", "Stopped"]
    print_table([*header, "Unsafe", "Lost", "Mislabelled"], rows)


if __name__ == "__main__":
    main()
