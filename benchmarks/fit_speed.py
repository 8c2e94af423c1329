"""The CPU time of `fit`: beside LifeFit, and as a global fit grows.

Both programs read a public decay of Atto550 and fit one, two and three exponentials. They take 15
turns in one process, and the medians are given. The global fits link the lifetimes of 5 and of 50
simulated decays, and are timed once.
"""

import time
from functools import partial
from importlib.util import find_spec
from itertools import count
from statistics import median

import numpy as np

import labloop
from benchmarks.script import is_quick, print_table
from tests.tcspc.fit.known import REAL
from tests.tcspc.fit.simulated import AXIS, IRF, counts, curve, decay

ATTO = REAL["Atto550"]


def cpu_seconds(jobs, repeats):
    """Return each job's median. They take turns, after a round that loads their code."""
    seconds = {name: [] for name in jobs}
    for _ in range(repeats + 1):
        for name, job in jobs.items():
            start = time.process_time()
            job()
            seconds[name].append(time.process_time() - start)
    return {name: median(each[1:]) for name, each in seconds.items()}


def lifefit():
    from lifefit import tcspc

    found, width_ns = tcspc.read_decay(str(ATTO.decay))
    irf, _ = tcspc.read_decay(str(ATTO.options["irf"]))
    for starts_ns in ([3], [1, 5], [0.5, 2, 5]):
        tcspc.Lifetime(found, width_ns, irf).reconvolution_fit(starts_ns, verbose=False)


def global_fit(n, has_own_irfs):
    shares = np.linspace(0.1, 0.7, n)
    series = [decay({1: 1e6 * s, 4: 1e6 * (1 - s)}, k) for k, s in enumerate(shares)]
    irf = [counts(curve({0: 1e6}), 100 + k) for k in range(n)] if has_own_irfs else IRF
    return partial(labloop.fit, series, irf=irf, link="tau", **AXIS)


def main():
    quick = is_quick()
    if find_spec("lifefit") and ATTO.decay.exists():
        ours = partial(labloop.fit, ATTO.decay, **ATTO.options)
        seeds = count()
        jobs = {
            "LifeFit": lifefit,
            "`fit --quick`": partial(ours, quick=True),
            "`fit`": lambda: ours(seed=next(seeds)),
        }
        seconds = cpu_seconds(jobs, 1 if quick else 15)
        rows = [(k, f"{1e3 * s:.0f}", f"{s / seconds['LifeFit']:.2f}") for k, s in seconds.items()]
        print_table(["Atto550, three models", "CPU, ms", "Over LifeFit's"], rows)
    else:
        print(f"The comparison is skipped: it needs the package lifefit and {ATTO.decay}.\n")
    sizes, rows = (2, 4) if quick else (5, 50), []
    for has_own_irfs in (False,) if quick else (False, True):
        few, many = cpu_seconds({n: global_fit(n, has_own_irfs) for n in sizes}, 1).values()
        irfs = "One for each" if has_own_irfs else "One for all"
        rows.append((irfs, f"{few:.2f}", f"{many:.2f}", f"{many / few:.1f}"))
    print_table(["IRF", *(f"{n} files, CPU s" for n in sizes), "Ratio"], rows)


if __name__ == "__main__":
    main()
