"""Verdicts and instrument time for titrations, spectra, anisotropy and temperature.

Each example is simulated 30 times with 300 particles. Each run draws its own true values, from the
ranges in this file, and all the ordinary faults. The even scan is the example's `scan` plan. It
gives each control 30 s, and stops as soon as it has the answer. It is spared the tests before a
verdict, which could only delay it. A target is right if it is within 3 sd of the true value.
"""

from collections import Counter
from dataclasses import replace

import numpy as np

import labloop
from benchmarks.script import options_parser, print_table, trials
from benchmarks.simulated_run import run_to_end
from labloop.instruments.protocol import Truth
from tests.paths import CONFIG

OVERRIDES = ["inference.particles=300"]
POLICIES = ("adaptive", "scan")


def log_uniform(rng, low, high):
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def titration(index, rng):
    name = ("dynamic", "static", "both")[index % 3]
    values = {"tau0_ns": rng.uniform(3, 8)}
    if name != "static":
        values["stern_volmer_per_m"] = log_uniform(rng, 5, 40)
    if name != "dynamic":
        values["static_per_m"] = log_uniform(rng, 5, 20)
    return Truth(name, values), values


def spectra(index, rng):
    """Lifetimes are 2.5 to 3.5 times apart, and bands 20 to 40 nm, in any order."""
    n = (2, 3, 2, 3, 1)[index % 5]
    lifetimes_ns = rng.uniform(4, 7) / np.cumprod([1, *rng.uniform(2.5, 3.5, n - 1)])[::-1]
    peaks_nm = np.cumsum(rng.uniform(20, 40, n))
    peaks_nm = rng.permutation(peaks_nm - peaks_nm.mean() + 525)
    heights = rng.uniform(0.5, 1, n) / n
    values, light = {}, []
    for k in range(n):
        values |= {f"tau{k + 1}_ns": lifetimes_ns[k], f"peak{k + 1}_nm": peaks_nm[k]}
        values[f"height{k + 1}"] = heights[k]
        z = (530 - peaks_nm[k]) / 25
        light.append(heights[k] * np.exp(-(z**2) / (3 if z > 0 else 2)))
    scored = {name: value for name, value in values.items() if name.startswith("tau")}
    if n > 1:
        scored["intensity1_at_530"] = light[0] / sum(light)
    return Truth(("one", "two", "three")[n - 1], values), scored


def anisotropy(index, rng):
    values = {"tau1_ns": rng.uniform(3, 6), "anisotropy0": rng.uniform(0.3, 0.39)}
    values |= {"g_factor": rng.uniform(0.8, 1.4), "theta1_ns": log_uniform(rng, 1, 15)}
    if index % 2:
        values |= {"theta1_ns": rng.uniform(0.6, 2), "rotation_share1": rng.uniform(0.3, 0.7)}
        values["theta2_ns"] = values["theta1_ns"] * rng.uniform(5, 15)
    return Truth(("one", "two")[index % 2], values), values


def temperature(index, rng):
    values = {"tau1_ns": rng.uniform(2, 6), "activation_kj_per_mol": rng.uniform(15, 40)}
    values["radiative_share"] = rng.uniform(0.3, 0.8)
    return Truth("arrhenius", values), values


QUESTIONS = {each.__name__: each for each in (anisotropy, titration, temperature, spectra)}


def play(question, policy, seed):
    truth, scored = QUESTIONS[question](seed, np.random.default_rng([9, seed]))
    study = labloop.load_study(CONFIG / f"{question}.toml", OVERRIDES)
    if policy == "scan":  # Outsiders and challenges cost most of the CPU, and could only delay it.
        study = replace(study, analysis=replace(study.analysis, outsiders=(), challenges={}))
    campaign, proposal = run_to_end(study, seed, truth, study.plans.get(policy))
    standing = campaign.standing()
    found = standing["hypotheses"][truth.hypothesis]["parameters"]
    errors = {name: (found[name]["mean"] - v) / found[name]["sd"] for name, v in scored.items()}
    outcome = {None: "none", truth.hypothesis: "right"}.get(proposal.verdict, "wrong")
    if proposal.stop_reason == "target_reached":
        outcome = "right" if abs(errors["activation_kj_per_mol"]) <= 3 else "wrong"
    return {
        "truth": truth.hypothesis,
        "outcome": outcome,
        "stop_reason": proposal.stop_reason,
        "reason": proposal.reason,
        "seconds": standing["instrument_seconds"],
        "errors": errors,
        "covered": {k: bool(found[k]["low"] <= v <= found[k]["high"]) for k, v in scored.items()},
    }


def row(question, policy, runs):
    outcomes, covered, scored = Counter(run["outcome"] for run in runs), Counter(), Counter()
    for run in runs:
        covered.update({name: int(inside) for name, inside in run["covered"].items()})
        scored.update(run["covered"].keys())
    seconds = [run["seconds"] if run["outcome"] == "right" else np.inf for run in runs]
    return (
        question,
        policy,
        outcomes["right"],
        outcomes["wrong"],
        dict(Counter(run["stop_reason"] for run in runs if run["outcome"] == "none")),
        f"{np.median(seconds):.0f}",
        ", ".join(f"{name} {covered[name]}/{n}" for name, n in scored.items()),
    )


def main():
    parser = options_parser("one run of each, without the scan")
    parser.add_argument("questions", nargs="*", help=", ".join(QUESTIONS))
    parser.add_argument("--runs", type=int, default=30)
    parser.add_argument("--seed", type=int, default=500, help="of the first run")
    parser.add_argument("--policy", choices=POLICIES, action="append")
    options = parser.parse_args()
    seeds = range(options.seed, options.seed + (1 if options.quick else options.runs))
    rows = (
        row(question, policy, trials(play, [(question, policy, seed) for seed in seeds]))
        for policy in options.policy or POLICIES[: 1 if options.quick else None]
        for question in options.questions or QUESTIONS
    )
    header = ["Question", "Policy", "Right", "Wrong", "Otherwise", "Median s"]
    print_table([*header, "Inside the 95 % interval"], rows)


if __name__ == "__main__":
    main()
