"""The utilities that compare hypotheses, beside their exact values by quadrature.

The default estimator is run with 20 seeds. The polynomial example has no data yet. Its predictions
are Student-t, like the estimator's tails, which flatters the estimator. The enzyme example has its
three earlier readings, and was used in tuning. Its best next time is between 3 and 25 s.
"""

import time

import numpy as np

from benchmarks.script import is_quick, print_table
from labloop.design import Criterion, Search, decide, evaluate
from tests.design.exact import (
    ENZYME,
    IDENTICAL,
    POLYNOMIAL,
    example,
    posterior_ensemble,
    prior_ensemble,
)

# A run's populations, and the fresh prior draws behind `labloop utility` on a study with no data.
PARTICLES = (1000, 8000)


def polynomial(n_particles, n_seeds):
    print(f"Polynomial, {n_particles} particles a hypothesis, {n_seeds} seeds\n")
    analysis = example("polynomial").analysis
    rngs = list(map(np.random.default_rng, range(n_seeds)))
    ensembles = [prior_ensemble(analysis, n_particles, rng) for rng in rngs]
    rows, misses, identical, seconds, kls = [], [], [], [], []
    for xi, exact_values in POLYNOMIAL.items():
        for utility, exact in exact_values.items():
            start = time.process_time()
            estimates = [
                evaluate(ensemble, [{"xi": xi}], Criterion(utility), rng)
                for ensemble, rng in zip(ensembles, rngs, strict=True)
            ]
            seconds.append((time.process_time() - start) / n_seeds)
            values = np.array([each.value for each in estimates])
            allowed = max(0.2 * exact, 0.02) if utility == "kl" else 0.02
            misses += [abs(e.value - exact) / e.error for e in estimates if not e.saturated]
            if utility == "kl":
                kls.append(values)
                identical += [each.pairs[pair] for each in estimates for pair in IDENTICAL[xi]]
            within = f"{(np.abs(values - exact) <= allowed).sum()} of {n_seeds}"
            mean = f"{values.mean():.4f} ± {values.std(ddof=1):.4f}"
            worst = f"{np.abs(values - exact).max():.4f}"
            rows.append((f"{xi:g}", utility, exact, mean, worst, f"{allowed:.3f}", within))
    print_table(("xi", "Utility", "Exact", "Estimate", "Worst error", "Allowed", "Within"), rows)
    ordered = (np.diff(kls, axis=0) > 0).all(axis=0).sum()
    print_table(
        ("Figure", "Measured"),
        [
            ("Identical predictions, largest kl", f"{max(identical):.4f}"),
            ("Settings in the right order", f"{ordered} of {n_seeds}"),
            ("Exact value within 1 error", f"{np.mean(np.less(misses, 1)):.0%}"),
            ("Exact value within 2 errors", f"{np.mean(np.less(misses, 2)):.0%}"),
            ("CPU s for 12 pairs at a setting", f"{np.median(seconds):.3f}"),
        ],
    )


def enzyme(n_seeds):
    print(f"Enzyme, 1000 particles a hypothesis, {n_seeds} seeds\n")
    study, criterion = example("enzyme"), Criterion("hellinger2")
    errors, times = [], {"ucb": [], "ei": []}
    for rng in map(np.random.default_rng, range(n_seeds)):
        ensemble = posterior_ensemble(study.analysis, study.earlier, 1000, rng)
        errors.append(
            [evaluate(ensemble, [{"t": t}], criterion, rng).value - v for t, v in ENZYME.items()]
        )
        for acquisition, chosen in times.items():
            search = Search(study.space, acquisition=acquisition)
            chosen.append(decide(ensemble, search, criterion, rng).setting["t"])
    rows = [
        ("hellinger2, worst error at 10 times", f"{np.abs(errors).max():.3f}"),
        ("hellinger2, rms error", f"{np.sqrt(np.mean(np.square(errors))):.3f}"),
    ]
    for acquisition, chosen in times.items():
        good = sum(3 <= t <= 25 for t in chosen)
        measured = f"{good} of {n_seeds} ({min(chosen):g} to {max(chosen):g} s)"
        rows.append((f"Next time in 3 to 25 s, {acquisition.upper()}", measured))
    print_table(("Figure", "Measured"), rows)


def main():
    n_seeds = 2 if is_quick() else 20
    for n_particles in PARTICLES:
        polynomial(n_particles, n_seeds)
    enzyme(n_seeds)


if __name__ == "__main__":
    main()
