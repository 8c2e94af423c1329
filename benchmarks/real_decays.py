"""`fit` with default settings: on simulated files of known truth, and on public ones.

All were used in tuning. tests/tcspc/fit/known.py lists the files and their options. A public file
is compared with an independent Poisson fit of the same model; for the titration, of its last sample
alone. `mean` and chi-squared are the conventional fit's, and the interval is the calibrated fit's.
"More than one" is the ln Bayes factor for more than one exponential; 4.6 is decisive.

The public files are not part of this repository. They are from:

    Atto550, Horiba anisotropy          Fabio Steffen, LifeFit (MIT)
    EasyTau and IBH donors and pairs    ChiSurf (GPL-2.0)
    Rhodamine B, cyanoanthracene        Robert Grzonka (LPPL)
    Rhodamine 123, IBH titration        Thomas-Otavio Peulen, IMP.bff (LGPL-2.1)
    Perovskite                          Manuel Kober-Czerny (MIT)
    Nile blue                           Molecular-Nanophotonics, PicoQuant-Reader (MIT)
"""

import labloop
from benchmarks.script import is_quick, print_table, trial
from tests.tcspc.fit.known import PUBLIC, REAL, SIMULATED


def rows_of(name):
    case = (SIMULATED | REAL)[name]
    result = labloop.fit(case.decay, **case.options)
    model, found_rows = result.models[case.model], []
    gain = result.get("more_than_one_exponential", {}).get("log_bayes_factor")
    outcome = "poor fit" if result["poor_fit"] else "verdict" if result.verdict else "leads"
    about = (
        f"{model.reduced_chi_squared:.2f}",
        "" if gain is None else f"{gain:+.1f}",
        f"{result.leader}: {outcome}",
    )
    for parameter, truth in case.truth.items():
        found = model.parameters[parameter]
        values = truth, f"{found.mean:.4g}", f"{found.mean / truth - 1:+.1%}"
        interval = f"{found.low:.3g} to {found.high:.3g}"
        found_rows.append((name, f"{case.model} {parameter}", *values, interval, *about))
        name, about = "", ("", "", "")
    return found_rows


def rows(cases):
    for name in list(cases)[:: 9 if is_quick() else 1]:
        yield from trial(rows_of, name)


def main():
    header = ["`mean`", "Off by", "95 % interval", "χ²", "More than one", "Outcome"]
    print_table(["File", "Parameter", "Truth", *header], rows(SIMULATED))
    if PUBLIC.is_dir():
        print_table(["Decay", "Parameter", "Independent fit", *header], rows(REAL))
    else:
        print(f"The public files are skipped: they need {PUBLIC}.")


if __name__ == "__main__":
    main()
