"""NIST's reference regressions: convergence, certified values, evidences and CPU time.

Sixteen sets are fitted with log-uniform priors, a free noise sd and 1,000 particles. The sampler
was tuned on these sets, with seeds below 40. The reference evidence is that of the certified mode,
by importance sampling. It is good to 0.1, or to a few where it says "about". Gauss3 has a mirror
mode, which adds ln 2, and Lanczos3 has several.

With --peer, nautilus or dynesty (installed separately) is timed on the same likelihood, with its
default live points. dynesty calls the likelihood for one point at a time.
"""

import json
import math
import re
import time
import tomllib

import numpy as np
from scipy.special import logit
from threadpoolctl import threadpool_limits

import labloop
from benchmarks.script import options_parser, print_table, skip_without, trials
from labloop.inference.smc import infer
from tests.paths import SHARED

CASES = SHARED / "cases"
QUICK_SETS = ("Misra1a", "MGH10")
# Terms that can be exchanged, each led by the parameter on which they are sorted.
EXCHANGEABLE = {
    "Lanczos3": [("b2", "b1"), ("b4", "b3"), ("b6", "b5")],
    "Gauss3": [("b4", "b3", "b5"), ("b7", "b6", "b8")],
}
# What takes the place of each log_uniform(low, high).
PRIORS = {
    "stated": lambda low, high: f"log_uniform({low}, {high})",
    "wide": lambda low, high: f"log_uniform({low / 10}, {high * 10})",
    "uniform": lambda low, high: f"uniform(0, {high})",
    "log_normal": lambda low, high: (
        f"log_normal({math.log(low * high) / 2}, {math.log(high / low) / 2})"
    ),
}


def load(name, priors="stated"):
    """Return a set's hypothesis and data."""
    path = CASES / "nist" / f"{name}.toml"
    stated = tomllib.loads(path.read_text(encoding="utf-8"))["hypotheses"]["certified"]["priors"]
    changes = [
        f'hypotheses.certified.priors.{key}="{PRIORS[priors](*map(float, bounds))}"'
        for key, text in stated.items()
        for bounds in re.findall(r"\((.*),(.*)\)", text)
    ]
    study = labloop.load_study(path, changes)
    return study.analysis.hypotheses[0], study.earlier


def in_order(name, values):
    terms = EXCHANGEABLE.get(name, [])
    if not terms:
        return values
    table = np.array([[values[key] for key in term] for term in terms])
    table = np.take_along_axis(table, table[:, :1].argsort(axis=0), axis=0)
    return values | dict(zip(np.ravel(terms), table.reshape(-1, table.shape[-1]), strict=True))


def by_labloop(hypothesis, data, seed, _cap_s):
    rng = np.random.default_rng(seed)
    posterior = infer(hypothesis, data, 1000, rng)
    return posterior.draws(1000, rng), posterior.log_evidence, posterior.converged


def on_unit_cube(hypothesis, data):
    """A log-uniform parameter's coordinate is the logit of its prior's quantile."""
    likelihood = hypothesis.likelihood(data)
    return lambda cube: np.fmax(likelihood(logit(np.atleast_2d(cube)))[0], -1e300)


def by_nautilus(hypothesis, data, seed, cap_s):
    from nautilus import Sampler

    d = len(hypothesis.priors.names)
    sampler = Sampler(
        lambda cube: cube, on_unit_cube(hypothesis, data), d, vectorized=True, seed=seed
    )
    start, finished = time.process_time(), False
    while not finished and time.process_time() - start < cap_s:
        # 1,000 effective draws are what labloop returns; the default asks for ten times as many.
        finished = sampler.run(n_eff=1000, timeout=2)
    cube, log_weights, _ = sampler.posterior()
    return drawn(cube, log_weights, seed), sampler.log_z, finished


def by_dynesty(hypothesis, data, seed, cap_s):
    from dynesty import NestedSampler

    likelihood, d = on_unit_cube(hypothesis, data), len(hypothesis.priors.names)
    sampler = NestedSampler(
        lambda cube: likelihood(cube)[0], lambda cube: cube, d, rstate=np.random.default_rng(seed)
    )
    start = time.process_time()
    finished = all(time.process_time() - start < cap_s for _ in sampler.sample(dlogz=0.5))
    sampler.add_final_live(print_progress=False)
    results = sampler.results
    return drawn(results.samples, results.logwt, seed), results.logz[-1], finished


def drawn(cube, log_weights, seed):
    weights = np.exp(log_weights - log_weights.max())
    return logit(np.random.default_rng(seed).choice(cube, 1000, p=weights / weights.sum()))


SAMPLERS = {"labloop": by_labloop, "nautilus": by_nautilus, "dynesty": by_dynesty}


def measure(sampler, name, priors, seed, answer, cap_s):
    hypothesis, data = load(name, priors)
    start = time.process_time()
    particles, log_evidence, converged = SAMPLERS[sampler](hypothesis, data, seed, cap_s)
    cpu_s = time.process_time() - start
    values = in_order(name, hypothesis.parameters(particles))
    certified = answer["parameters"]
    return {
        "converged": bool(converged),
        "log_evidence": float(log_evidence),
        "noise_ratio": float(np.median(values["s"]) / answer["residual_sd"]),
        "sds_off": max(abs(values[k].mean() - v) / values[k].std() for k, v in certified.items()),
        "cpu_s": cpu_s,
    }


def row(name, runs, answer):
    evidences = [each["log_evidence"] for each in runs]
    return (
        name,
        f"{sum(each['converged'] for each in runs)} of {len(runs)}",
        f"{max(each['noise_ratio'] for each in runs):.2f}",
        f"{max(each['sds_off'] for each in runs):.1f}",
        f"{'about ' * answer['log_evidence_is_rough']}{answer['log_evidence']}",
        f"{min(evidences):.2f} to {max(evidences):.2f}",
        f"{np.mean([each['cpu_s'] for each in runs]):.2f}",
    )


def thermistor(seed):
    study = labloop.load_study(CASES / "studies" / "thermistor.toml")
    posteriors = labloop.Campaign(study, seed).posteriors.values()
    return seed, *(f"{each.log_evidence:.2f}" for each in posteriors)


def main():
    parser = options_parser("two sets and one seed")
    parser.add_argument("sets", nargs="*", help="by default, all")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(40, 44))
    parser.add_argument("--priors", choices=PRIORS, default="stated")
    parser.add_argument("--peer", choices=("nautilus", "dynesty"))
    parser.add_argument("--cap-s", type=float, default=60, help="the peer's CPU time on one set")
    options = parser.parse_args()
    if options.peer and options.priors != "stated":
        parser.error("a peer takes only the stated priors")
    skip_without(CASES)
    answers = json.loads((CASES / "nist" / "answers.json").read_text(encoding="utf-8"))
    names = options.sets or (QUICK_SETS if options.quick else answers)
    seeds = options.seeds[: 1 if options.quick else None]

    def runs(name):
        case = options.peer or "labloop", name, options.priors
        return trials(measure, [(*case, seed, answers[name], options.cap_s) for seed in seeds])

    header = ["Set", "Converged", "Noise sd over certified", "Worst parameter, sds off"]
    header += ["ln evidence with the stated priors", "Found", "CPU s"]
    with threadpool_limits(1):
        print_table(header, (row(name, runs(name), answers[name]) for name in names))
        if not (options.sets or options.peer):
            print_table(("Seed", "thermistor (right)", "logquadratic"), map(thermistor, seeds))


if __name__ == "__main__":
    main()
