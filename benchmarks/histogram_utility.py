"""The kl of a planned histogram of 4,096 bins, beside nested Monte Carlo on the raw bins.

The study is a Gaussian against a shell on an ideal instrument, after 3 s in each channel. The
reference has 20,000 particles and 800 simulated histograms per hypothesis. The estimates have
1,000 particles, and 10 seeds.
"""

import numpy as np

from benchmarks.script import is_quick, print_table
from labloop.core.hypothesis import Analysis
from labloop.core.measurement import Measurement
from labloop.design import Criterion, Ensemble, evaluate
from labloop.design.estimators.scoring import Scorer
from labloop.inference.smc import infer
from labloop.tcspc.likelihood.hypothesis import Population
from labloop.tcspc.planning.forecast import PhotonForecaster
from tests.tcspc import fret_case

TRUTH = {"donor_tau1_ns": 3.0, "acceptor_tau_ns": 3.1, "mean_nm": 5.0, "variance": 0.64}
RATE_HZ = 2e4
EARLIER_S = 3.0
EXPOSURES_S = (2.0, 6.0, 15.0, 50.0)


def rate_hz(channel):
    """Count rates follow the channels' gains, as the forecast assumes."""
    return RATE_HZ * sum(fret_case.CHANNELS[channel].photons())


def shapes(hypothesis, particles, channel):
    """Return each particle's share of the counts in each raw bin."""
    setting = {"channel": channel}
    rows = hypothesis.noise.sample(setting).response.rows(np.arange(fret_case.N_BINS + 1), 0.0)
    curves = Population(hypothesis, particles).coordinates(setting) @ rows[:, :-1].T
    curves *= (1 - fret_case.BACKGROUND) / curves.sum(axis=1, keepdims=True)
    return curves + fret_case.BACKGROUND / fret_case.N_BINS


class Reference:
    """Posteriors after a short look at both channels, and the worth of longer ones.

    `cases` lists (setting, kl, its standard error, the median effective sample size).
    """

    def __init__(self, quick=False):
        rng = np.random.default_rng(0)
        n_particles, self._n_outcomes = (2000, 100) if quick else (20_800, 800)
        self.hypotheses = gaussian, _ = fret_case.hypotheses()
        truth = gaussian.priors.unconstrain(TRUTH).reshape(1, -1)
        self.data = [
            Measurement(
                {"channel": channel, "exposure_s": EARLIER_S},
                rng.poisson(rate_hz(channel) * EARLIER_S * shapes(gaussian, truth, channel)[0])
                * 1.0,
                details={"live_s": EARLIER_S},
            )
            for channel in fret_case.CHANNELS
        ]
        self.populations = [
            rng.permutation(infer(each, self.data, n_particles, rng).draws(n_particles, rng))
            for each in self.hypotheses
        ]
        self.cases = [case for name in fret_case.CHANNELS for case in self._nested(name, rng)]

    def ensemble(self, n_particles, rng):
        def forecast(populations, data):
            return PhotonForecaster(self.hypotheses, populations, data)

        populations = [rng.permutation(each)[:n_particles] for each in self.populations]
        return Ensemble(Analysis(self.hypotheses, forecast), populations, [0.5, 0.5], self.data)

    def _nested(self, channel, rng):
        """Draw multinomial histograms from some particles, and weigh them by all the others."""
        n, pairs = self._n_outcomes, list(zip(self.hypotheses, self.populations, strict=True))
        makers = np.vstack([shapes(each, particles[:n], channel) for each, particles in pairs])
        typical = makers.mean(axis=0)
        photons = rate_hz(channel) * np.array(EXPOSURES_S)[:, None, None]
        # Departures from a typical curve keep single precision exact enough.
        excess = np.array(
            [rng.multinomial(int(each), makers) - each * typical for each in photons.flat],
            dtype=np.float32,
        )
        # The log sums of the likelihoods and of their squares, under each hypothesis.
        sums = np.full((2, 2, len(photons), 2 * n), -np.inf)
        for index, (hypothesis, particles) in enumerate(pairs):
            for block in np.array_split(particles[n:], len(particles) // 100):
                logs = np.log(shapes(hypothesis, block, channel) / typical)
                likelihood = excess @ logs.T.astype(np.float32) + photons * (logs @ typical)
                peak = likelihood.max(axis=2)
                weights = np.exp(np.maximum(likelihood - peak[..., None], -100))
                for power, total in enumerate(sums[index], 1):
                    np.logaddexp(total, power * peak + np.log((weights**power).sum(2)), out=total)
        factors = (sums[0, 0] - sums[1, 0]) * np.repeat([1, -1], n)
        sizes = np.exp(2 * sums[:, 0] - sums[:, 1]).min(axis=0)
        for exposure_s, each, size in zip(EXPOSURES_S, factors, sizes, strict=True):
            setting = {"channel": channel, "exposure_s": exposure_s}
            yield setting, each.mean(), each.std() / np.sqrt(2 * n), np.median(size)


def main():
    quick = is_quick()
    reference, rows = Reference(quick), []
    for setting, kl, error, size in reference.cases:
        ranked, reported = [], []
        for rng in map(np.random.default_rng, range(2 if quick else 10)):
            ensemble = reference.ensemble(1000, rng)
            ranked.append(Scorer(ensemble, Criterion("kl"), rng)([setting]).value)
            reported.append(evaluate(ensemble, [setting], Criterion("kl"), rng).value)
        worst = np.abs(np.array(reported) / kl - 1).max()
        photons = rate_hz(setting["channel"]) * setting["exposure_s"]
        rows.append(
            (
                f"{setting['channel']}, {photons:,.0f} photons",
                f"{kl:.2f} ± {error:.2f} ({size:.0f})",
                *(f"{np.mean(each):.2f} ± {np.std(each):.2f}" for each in (ranked, reported)),
                f"{worst:.0%}",
            )
        )
    header = "Histogram", "Nested (ESS)", "Ranking", "Reported", "Worst seed"
    print_table(header, rows)


if __name__ == "__main__":
    main()
