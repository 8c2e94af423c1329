"""Find hidden sources in 30 measurements: the standard benchmark of sequential design.

The signal is 0.1 + sum of 1 / (1e-4 + d^2), where d is the distance to a source. Its logarithm is
measured with a noise of 0.5. The score is the sequential prior contrastive estimate (sPCE), which
is a lower bound on the information gained (Foster et al., ICML 2021).
"""

import time
from dataclasses import astuple, dataclass

import numpy as np
from scipy.special import logsumexp

import labloop
from benchmarks.script import options_parser, print_table, trials

BACKGROUND, SOFTENING, NOISE_SD = 0.1, 1e-4, 0.5
MEASUREMENTS, CONTRASTS = 30, 1_000_000
_BLOCK = 20_000
# Each coordinate's prior, and the range in which measurements are made.
PRIORS = {"uniform": ("uniform(0, 1)", 0, 1), "normal": ("normal(0, 1)", -4, 4)}


@dataclass(frozen=True)
class Problem:
    dimensions: int = 2
    sources: int = 2
    prior: str = "uniform"

    def study(self):
        prior, low, high = PRIORS[self.prior]
        axes, sources = range(self.dimensions), range(self.sources)
        squares = [" + ".join(f"(x{i} - s{k}_{i})^2" for i in axes) for k in sources]
        signal = " + ".join(f"1 / ({SOFTENING} + {square})" for square in squares)
        return labloop.build_study(
            design={f"x{i}": {"min": low, "max": high} for i in axes},
            hypotheses={
                "sources": {
                    "mean": f"log({BACKGROUND} + {signal})",
                    "noise": f"normal({NOISE_SD})",
                    "priors": {f"s{k}_{i}": prior for k in sources for i in axes},
                }
            },
            stop={"max_measurements": MEASUREMENTS},
        )

    def draw(self, n, rng):
        """Return places from the prior, with shape (sources, dimensions, n)."""
        draw = rng.random if self.prior == "uniform" else rng.standard_normal
        return draw((self.sources, self.dimensions, n))


def log_signal(places, point):
    squares = ((places - point[:, None]) ** 2).sum(axis=1)
    return np.log(BACKGROUND + (1 / (SOFTENING + squares)).sum(axis=0))


def contrastive_bound(predict, draw, truth, points, readings, n_contrasts):
    """Return one run's term of the sPCE bound, in nats. It is at most ln(n_contrasts + 1).

    `draw(n)` gives parameters from the prior, and `predict(parameters, point)` their readings.
    """

    def log_likelihood(parameters):
        pairs = zip(points, readings, strict=True)
        return -sum((y - predict(parameters, x)) ** 2 for x, y in pairs) / (2 * NOISE_SD**2)

    sizes = np.diff([*range(0, n_contrasts, _BLOCK), n_contrasts])
    own = log_likelihood(truth)[0]
    total = logsumexp([own, *(logsumexp(log_likelihood(draw(n))) for n in sizes)])
    return own - total + np.log(n_contrasts + 1)


def chosen_by_labloop(problem, seed, measure):
    campaign, points, readings = labloop.Campaign(problem.study(), seed), [], []
    start = time.process_time()
    while setting := campaign.ask().setting:
        points.append(np.array(list(setting.values())))
        readings.append(measure(points[-1]))
        campaign.tell(setting, readings[-1])
    return points, readings, time.process_time() - start


def chosen_at_random(problem, seed, measure):
    """Draw the points from the sources' prior, as the published baseline does."""
    points = problem.draw(MEASUREMENTS, np.random.default_rng([seed, 1]))[0].T
    return points, [measure(point) for point in points], 0.0


POLICIES = {"By labloop": chosen_by_labloop, "At random": chosen_at_random}


def run(policy, seed, *problem_fields):
    """Return one run's bound, its number of measurements, and its CPU seconds."""
    problem, choose = Problem(*problem_fields), POLICIES[policy]
    rng = np.random.default_rng([seed, 0])
    truth = problem.draw(1, rng)
    points, readings, seconds = choose(
        problem, seed, lambda point: rng.normal(log_signal(truth, point)[0], NOISE_SD)
    )
    bound = contrastive_bound(
        log_signal, lambda n: problem.draw(n, rng), truth, points, readings, CONTRASTS
    )
    return bound, len(points), seconds


def main():
    parser = options_parser("4 runs")
    parser.add_argument("--dimensions", type=int, default=2)
    parser.add_argument("--sources", type=int, default=2)
    parser.add_argument("--prior", choices=PRIORS, default="uniform")
    parser.add_argument("--runs", type=int, default=30)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    problem = Problem(options.dimensions, options.sources, options.prior)
    seeds = range(options.first_seed, options.first_seed + (4 if options.quick else options.runs))

    def row(name):
        cases = [(name, seed, *astuple(problem)) for seed in seeds]
        bounds, cycles, seconds = np.array(trials(run, cases)).T
        score = f"{bounds.mean():.2f} ± {bounds.std(ddof=1) / np.sqrt(len(seeds)):.2f}"
        cycle = f"{1e3 * seconds.sum() / cycles.sum():.0f} ms" if seconds.any() else ""
        return name, score, int(np.sum(cycles < MEASUREMENTS)), cycle

    print(
        f"{problem.sources} sources in {problem.dimensions} dimensions, {problem.prior} prior, "
        f"{len(seeds)} runs. The bound is at most {np.log(CONTRASTS + 1):.2f} nats.\n"
    )
    print_table(
        ("Points chosen", "sPCE bound, nats", "Runs that ended early", "CPU time per cycle"),
        [*map(row, POLICIES)],
    )


if __name__ == "__main__":
    main()
