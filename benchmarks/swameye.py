"""JAK-STAT on real data: the best fit, what is identified, and the best next pair.

This is config/jakstat.toml with the measurements of Swameye et al. (PNAS 100, 1028, 2003), from
pyPESTO's PEtab table. The target is the time at which nuclear STAT5 peaks. Its variance reduction
is predicted from 4,000 particles. Each of 30 independent refits from the priors then uses the real
data and one simulated result of the pair.
"""

from functools import partial
from tempfile import TemporaryDirectory

import numpy as np

import labloop
from benchmarks.script import options_parser, print_table, skip_without
from labloop.core.measurement import Measurement
from labloop.core.workers import Workers
from labloop.design import Criterion, Ensemble, Search, choose_batch
from labloop.inference.smc import infer
from tests.models.jakstat import TABLE, write_study


def refitted_variance(hypothesis, target, data, settings, task):
    """Return the target's variance from a fresh SMC on the data and one simulated outcome."""
    seed, outcome = task
    rng = np.random.default_rng([1, seed])
    added = [Measurement(s, np.array([y])) for s, y in zip(settings, outcome, strict=True)]
    posterior = infer(hypothesis, [*data, *added], 1000, rng)
    return target(hypothesis, posterior.draws(1000, rng)).var()


def main():
    parser = options_parser()
    parser.add_argument("--jobs", type=int)
    options = parser.parse_args()
    n_particles, n_outcomes = (1000, 2) if options.quick else (4000, 30)
    skip_without(TABLE)
    with TemporaryDirectory() as folder:
        path = write_study(folder)
        study, profiles = labloop.load_study(path), labloop.profile(path)
    (hypothesis,), (target,) = study.analysis.hypotheses, study.goal.quantities.values()

    rng = np.random.default_rng(0)
    posterior = infer(hypothesis, study.earlier, n_particles, rng)
    draws = posterior.draws(n_particles, rng)
    ensemble = Ensemble(study.analysis, [draws], np.ones(1), study.earlier, target)
    pair = choose_batch(ensemble, Search(study.space), Criterion("variance_reduction"), 2, rng)
    outcomes = hypothesis.predict(rng.choice(draws, n_outcomes), pair.settings).draw(rng)
    refit = partial(refitted_variance, hypothesis, target, study.earlier, pair.settings)
    peak_times = target(hypothesis, draws)
    variances = np.array(list(Workers(options.jobs).map(refit, enumerate(outcomes))))
    reductions = 1 - variances / peak_times.var()

    error = reductions.std(ddof=1) / np.sqrt(n_outcomes)
    best = ", ".join(f"{k} = {v['best']:.3g}" for k, v in profiles["parameters"].items())
    rows = [
        (f"Chi-squared on {profiles['n_values']} points", f"{profiles['chi_squared']:.1f}"),
        ("Best fit", best),
        ("Not identified", ", ".join(profiles["not_identified"])),
        ("Lower bound on k2", f"{profiles['parameters']['k2']['low']:.2g}"),
        ("Log evidence", f"{posterior.log_evidence:.2f} ± {posterior.log_evidence_error:.2f}"),
        ("Time of the peak", f"{peak_times.mean():.2f} ± {peak_times.std():.2f} min"),
        ("Best pair", ", ".join(f"{s['observable']} at {s['t']:g} min" for s in pair.settings)),
        ("Predicted variance reduction", f"{pair.estimate.value:.3f}"),
        (f"Mean of {n_outcomes} refits", f"{reductions.mean():.3f} ± {error:.3f}"),
    ]
    print_table(("Figure", "Measured"), rows)


if __name__ == "__main__":
    main()
