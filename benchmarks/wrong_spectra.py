"""The true model's ln Bayes factor when the dyes' spectra differ from their tables.

Six distance distributions of freely rotating dyes are each measured for 10 s at 12 random settings,
without shot noise. Such settings depend on the spectra far more than an expert's two channels do.
They are analysed with the spectra taken as exact, and with the default uncertainty of 2 nm.
A move is the change from the first row. A value of -4.6 is a wrong verdict.
"""

import numpy as np

import labloop
from benchmarks.sample_verdicts import drawn_truths
from benchmarks.script import is_quick, print_table, trials
from labloop.design import random_setting
from tests.paths import SHARED
from tests.tcspc.quiet_rig import STUDY, faults, log_factor

SEED = 9
MEASURED = SHARED / "data/spectra/spekcheck"
DYES = {
    "As tabulated": faults(0, 0),
    "Acceptor 2 nm to the red": faults(2, 0),
    "2 nm to the blue, 8 nm bandpass": faults(-2, 8),
    "10 nm to the red": faults(10, 0),
    "10 nm to the blue": faults(-10, 0),
    "Measured spectra": [
        *faults(0, 0),
        f"fret.donor='{MEASURED.as_posix()}/CFP.csv'",
        f"fret.acceptor='{MEASURED.as_posix()}/YFP.csv'",
    ],
}


def leads_of(dyes, index):
    study, rng = labloop.load_study(STUDY), np.random.default_rng(index)
    fixed, truth = {**study.main_sample, "exposure_s": 10}, drawn_truths(index + 1, SEED)[-1]
    settings = [random_setting(study.space, rng, fixed=fixed) for _ in range(12)]
    return [log_factor(index, truth, DYES[dyes], nm, settings) for nm in (0, 2)]


def main():
    names, n_truths = ([*DYES][:2], 1) if is_quick() else ([*DYES], 6)
    if "Measured spectra" in names and not MEASURED.exists():
        print(f"The measured spectra are skipped: they need {MEASURED}.\n")
        names.remove("Measured spectra")
    found = trials(leads_of, [(name, index) for index in range(n_truths) for name in names])
    leads = np.reshape(found, (n_truths, len(names), 2))
    moves = np.abs(leads - leads[:, :1]).max(axis=0)
    header = ["Dyes", "Exact: least lead", "Largest move", "Default: least lead", "Largest move"]
    figures = np.stack([leads.min(axis=0), moves], axis=2).reshape(len(names), -1).round(1)
    print_table(header, ([name, *row] for name, row in zip(names, figures, strict=True)))
    print(f"Median lead with the dyes as tabulated: {np.median(leads[:, 0], axis=0).round(1)}")


if __name__ == "__main__":
    main()
