"""Utilities for a target beside their exact values, and the time to choose a pair of settings.

The first table is for a banana-shaped distribution, with 10,000 draws and 10 seeds. Its exact
values are by quadrature. The time is the median of three choices for config/jakstat.toml.
"""

import time
from dataclasses import replace

import numpy as np

from benchmarks.script import is_quick, print_table
from labloop.design import Criterion, Search, choose_batch, evaluate
from tests.design.exact import BANANA, banana, example, posterior_ensemble, prior_ensemble

REDUCTION = Criterion("variance_reduction")
CRITERIA = {
    "variance reduction": REDUCTION,
    "the same, linearised": Criterion("variance_reduction", "linearised"),
    "information, nats": Criterion("parameter_information"),
}


def banana_table(n_seeds):
    print(f"Banana, 10,000 draws, {n_seeds} seeds\n")
    rngs = list(map(np.random.default_rng, range(n_seeds)))
    ensembles = [prior_ensemble(banana(), 10_000, rng, "x2") for rng in rngs]
    rows = []
    for sd, exact_values in BANANA.items():
        for (name, criterion), exact in zip(CRITERIA.items(), exact_values, strict=True):
            values = np.array(
                [
                    evaluate(ensemble, [{"sd": sd}], criterion, rng).value
                    for ensemble, rng in zip(ensembles, rngs, strict=True)
                ]
            )
            worst = np.abs(values - exact).max()
            rows.append((sd, name, exact, f"{values.mean():.4f}", f"{worst:.4f}"))
    print_table(("Noise sd", "Utility", "Exact", "Mean", "Worst error"), rows)


def cpu_seconds(job, n_times):
    seconds = []
    for seed in range(n_times):
        start = time.process_time()
        job(np.random.default_rng(seed))
        seconds.append(time.process_time() - start)
    return np.median(seconds)


def time_pairs(quick):
    rng = np.random.default_rng(0)
    study = example("jakstat")
    (target,) = study.goal.quantities.values()
    n_particles = 200 if quick else study.inference.particles
    pathway = posterior_ensemble(study.analysis, study.earlier, n_particles, rng, target)
    batches = []

    def choose(rng):
        batches.append(choose_batch(replace(pathway), Search(study.space), REDUCTION, 2, rng))

    pairs_s = cpu_seconds(choose, 3)
    n_pairs = np.triu(np.isfinite(batches[0].pairs.values), k=1).sum()
    best = " and ".join(f"{each['observable']} at {each['t']:g}" for each in batches[0].settings)
    print(f"Best JAK-STAT pair: {best} min, variance reduction {batches[0].estimate.value:.2f}\n")
    print(f"Ranking {n_pairs:,} pairs, and scoring the best in full, took {pairs_s:.2f} s of CPU.")


def main():
    quick = is_quick()
    banana_table(2 if quick else 10)
    time_pairs(quick)


if __name__ == "__main__":
    main()
