"""Error and CPU time of three estimators of kl: labloop's, its published form, and nested.

The error is relative, over 4 seeds. The cases are the four settings of the polynomial example,
against quadrature, and the histograms of `histogram_utility` that bring 0.3 to 5 nats. On
histograms, every estimator gets labloop's projected summary. The published form uses rho = 0.1 / N.
"""

import time
from itertools import permutations

import numpy as np
from scipy.special import logsumexp

from benchmarks.histogram_utility import Reference
from benchmarks.published_estimator import published_utility
from benchmarks.script import options_parser, print_table
from labloop.design import Criterion
from labloop.design.estimators.scoring import Scorer
from tests.design.exact import POLYNOMIAL, example, prior_ensemble

_NESTED_OUTCOMES = 1000


def variational(ensemble, settings, rng):
    n_particles = len(ensemble.populations[0])
    return Scorer(ensemble, Criterion("kl"), rng, n_particles=n_particles).estimate(settings).value


def published(ensemble, settings, rng):
    forecaster = ensemble.analysis.forecast(ensemble.populations, ensemble.data)
    return published_utility(forecaster(settings), rng)


def nested(ensemble, settings, rng):
    """Plain nested Monte Carlo, without the guard and the clip of labloop's `monte_carlo`."""
    predictives = ensemble.analysis.forecast(ensemble.populations, ensemble.data)(settings)
    outcomes = [each.draw(rng)[:_NESTED_OUTCOMES] for each in predictives]
    logs = [[logsumexp(each.log_density(y), axis=1) for each in predictives] for y in outcomes]
    pairs = permutations(range(len(predictives)), 2)
    return float(np.mean([(logs[true][true] - logs[true][rival]).mean() for true, rival in pairs]))


SIZES = {variational: (250, 1000, 4000), published: (125, 250, 500), nested: (250, 1000, 4000)}


def race(make_ensemble, cases, quick):
    """Print each estimator's error and CPU time at several numbers of particles.

    `make_ensemble(n_particles, rng)` gives beliefs at even odds, and `cases` lists
    (settings, true kl). Times are for one setting and include its forecast.
    """
    rows = []
    for estimator, sizes in SIZES.items():
        for size in sizes[:1] if quick else sizes:
            errors, seconds = [], []
            for rng in map(np.random.default_rng, range(1 if quick else 4)):
                for settings, exact in cases:
                    ensemble = make_ensemble(size, rng)
                    start = time.process_time()
                    errors.append(estimator(ensemble, settings, rng) / exact - 1)
                    seconds.append(time.process_time() - start)
            typical, worst = np.sqrt(np.mean(np.square(errors))), np.abs(errors).max()
            cells = f"{typical:.0%}", f"{worst:.0%}", f"{1e3 * np.median(seconds):.1f}"
            rows.append((estimator.__name__, size, *cells))
    print_table(("Estimator", "Particles", "RMS error", "Worst error", "CPU ms a setting"), rows)


def main():
    parser = options_parser("one seed, and the fewest particles")
    parser.add_argument("--case", choices=["polynomial", "fret"])
    options = parser.parse_args()
    if options.case != "fret":
        print("Polynomial, all 12 pairs, at each of the four settings\n")
        analysis = example("polynomial").analysis
        cases = [([{"xi": xi}], exact["kl"]) for xi, exact in POLYNOMIAL.items()]
        race(lambda size, rng: prior_ensemble(analysis, size, rng), cases, options.quick)
    if options.case != "polynomial":
        print("FRET, 4096 bins; every estimator gets the projected summary\n")
        reference = Reference(options.quick)
        cases = [([setting], kl) for setting, kl, _, _ in reference.cases if 0.3 <= kl <= 5]
        race(reference.ensemble, cases, options.quick)


if __name__ == "__main__":
    main()
