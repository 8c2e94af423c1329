"""The reference FRET evidence: labloop's SMC beside PyMC's, on the same merged bins and rate basis.

Both use one core and 1000 particles for each hypothesis. PyMC evaluates a compiled graph, and the
time that it spends before its first tempering step is left out. `--draws` changes its population.
"""

import logging
import time

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.smc.kernels import IMH

from benchmarks.script import options_parser, print_table
from labloop.inference.smc import infer
from labloop.tcspc.laws.rates import LOG_STEP
from tests.tcspc import fret_case


def superpose(table, basis, rates, photons):
    position = pt.clip((pt.log(rates) - table.first_log_rate) / LOG_STEP, 0, len(basis) - 3 - 1e-9)
    row = pt.floor(position).astype("int64")
    t = position - row
    weights = ((1 - t) ** 3, 3 * t**3 - 6 * t**2 + 4, -3 * t**3 + 3 * t**2 + 3 * t + 1, t**3)
    amplitudes = pt.zeros(len(basis))
    for offset, weight in enumerate(weights):
        amplitudes = pt.inc_subtensor(amplitudes[row + offset], photons * weight / 6)
    return amplitudes @ basis


def distance_nodes(family):
    if family == "gaussian":
        centre, sd = pm.Gamma("r0", 3, 0.5), pt.sqrt(pm.InverseGamma("variance", 3, 1))
        low = pt.maximum(-5.5, -centre / sd)
        z = low + (5.5 - low) * (np.arange(48) + 0.5) / 48
        return centre + sd * z, pt.exp(-0.5 * z**2)
    outer = 10 * pm.Beta("outer", 2, 1)
    inner = outer * pm.Uniform("ratio", 0, 1)
    x, weights = np.polynomial.legendre.leggauss(20)
    nodes = inner + (outer - inner) * (x + 1) / 2
    return nodes, weights * nodes**2


def pymc_model(hypothesis, data):
    response = hypothesis.noise.samples["main"].response
    table, edges = response.table, response.edges
    basis = table.coefficients @ response.rows(edges, 0.0)[:, :-1].T
    with pm.Model() as model:
        k_d, k_a = 1 / pm.Gamma("donor_ns", 3, 1), 1 / pm.Gamma("acceptor_ns", 3, 1)
        nodes, weights = distance_nodes(hypothesis.name)
        k_t = k_d * (4.9 / nodes) ** 6
        k, weights = k_d + k_t, weights / weights.sum()
        fed = weights * k_t / (k * (k - k_a))
        for measurement in data:
            channel = fret_case.optics(measurement.setting)
            gain = channel.donor_absorption * channel.acceptor_gain
            fast = (
                channel.donor_absorption * channel.donor_gain * weights * k_d / k - gain * fed * k_a
            )
            slow = gain * (fed * k).sum() + channel.acceptor_absorption * channel.acceptor_gain
            curve = superpose(
                table, basis, pt.concatenate([k, [k_a]]), pt.concatenate([fast, [slow]])
            )
            flat = fret_case.BACKGROUND * np.diff(edges) / edges[-1]
            expected = 1e6 * ((1 - fret_case.BACKGROUND) * curve / curve.sum() + flat)
            pm.Poisson(
                measurement.setting["channel"],
                expected,
                observed=response.merge(measurement.values, edges),
            )
    return model


def run_pymc(model, seed, draws):
    """Step `sample_smc`'s default kernel as it does, with compiling off the clock."""
    kernel = IMH(draws=draws, model=model, random_seed=seed)
    kernel._initialize_kernel()
    start = time.process_time()
    kernel.setup_kernel()
    while kernel.beta < 1:
        kernel.update_beta_and_weights()
        kernel.resample()
        kernel.tune()
        kernel.mutate()
    return kernel.log_marginal_likelihood, time.process_time() - start


def run_labloop(hypothesis, data, seed):
    start = time.process_time()
    evidence = infer(hypothesis, data, 1000, np.random.default_rng(seed)).log_evidence
    return evidence, time.process_time() - start


def main():
    parser = options_parser()
    parser.add_argument("--draws", type=int, default=1000)
    arguments = parser.parse_args()
    logging.getLogger("pymc").setLevel(logging.ERROR)
    hypotheses = fret_case.hypotheses()
    models = [pymc_model(each, fret_case.reference_data()) for each in hypotheses]
    run_labloop(hypotheses[0], fret_case.reference_data(), 0)
    results = {"labloop": [], "PyMC": []}
    for seed in range(2 if arguments.quick else 32):
        data = fret_case.reference_data()  # read afresh, so that no prepared histogram is reused
        results["labloop"].append([run_labloop(each, data, seed) for each in hypotheses])
        results["PyMC"].append([run_pymc(each, seed, arguments.draws) for each in models])
    rows = []
    seconds = {name: np.median(np.sum(runs, axis=1)[:, 1]) for name, runs in results.items()}
    for name, runs in results.items():
        factors = [gaussian[0] - shell[0] for gaussian, shell in runs]
        accuracy = f"{np.mean(factors):.2f}", f"{np.std(factors, ddof=1):.3f}"
        ratio = seconds[name] / seconds["labloop"]
        rows.append([name, *accuracy, f"{seconds[name]:.3f}", f"{ratio:.1f}"])
    reference = f"ln BF (reference {fret_case.LOG_BAYES_FACTOR})"
    print_table(["Sampler", reference, "Scatter", "Seconds", "Ratio"], rows)
    print(f"Curves: total chi-squared at most {max(fret_case.curve_misfits().values()):.3f}.")


if __name__ == "__main__":
    main()
