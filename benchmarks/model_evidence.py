"""The ln evidence beside its exact value, with 1,000 particles.

The polynomial example on four readings has a closed form, and the enzyme example on three is known
by quadrature. Each has 20 seeds. Binomial noise is compared with the beta-binomial's closed form,
on 50 seeds of 12 measurements with 1, 20 or 1,000 trials. Measurements that are entered one by one
may drift, unless `noise_memory` is "none". That is a wider model than the closed form's.
"""

import numpy as np

from benchmarks.script import is_quick, print_table
from labloop.inference.thermodynamic import thermodynamic_evidence
from tests.models.exact import EXACT, cases, smc_evidence
from tests.models.test_binomial import misses

METHODS = {"SMC": smc_evidence, "Thermodynamic": thermodynamic_evidence}


def example_rows(n_seeds):
    for label, method in METHODS.items():
        for hypothesis, data in cases():
            exact, rngs = EXACT[hypothesis.name], map(np.random.default_rng, range(n_seeds))
            found = np.array([method(hypothesis, data, 1000, rng) for rng in rngs])
            figures = exact, found.mean(), found.std(ddof=1), abs(found - exact).max()
            yield label, hypothesis.name, *(f"{each:.2f}" for each in figures)


def binomial_rows(n_seeds):
    for memory, as_table in (("none", False), (None, True), (None, False)):
        errors = np.array([misses(100 + k, memory, as_table)[0] for k in range(n_seeds)])
        how = "As a table" if as_table else "One by one"
        yield how, memory or "default", f"{errors.mean():.2f}", f"{abs(errors).max():.2f}"


def main():
    quick = is_quick()
    header = "Method", "Hypothesis", "Exact", "Mean", "Scatter", "Worst error"
    print_table(header, example_rows(2 if quick else 20))
    header = "Binomial measurements", "noise_memory", "Mean error", "Worst error"
    print_table(header, binomial_rows(2 if quick else 50))


if __name__ == "__main__":
    main()
