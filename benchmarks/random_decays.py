"""`fit` on 120 random instruments and samples, from a generator that shares no code with it.

The generator varies the bins, the IRF's width and tail, a reflection, shift, scatter, background,
dead ends, and 3e4 to 1e7 photons. Half of the cases give no repetition rate, and a quarter no IRF.
Other seeds of a similar generator were used in tuning; these seeds were not.
"""

import math
from collections import Counter

import numpy as np

import labloop
from benchmarks.script import is_quick, print_table, trials

FIRST_SEED, FINE = 1000, 8


def case(seed):
    """Return counts, options and the true lifetimes. Times are in periods, which the axis spans."""
    rng = np.random.default_rng(seed)
    n_bins, period_ns = rng.choice([256, 512, 1024, 2048, 4096]), rng.choice([12.5, 25, 50, 1000])
    t = (np.arange(n_bins * FINE) + 0.5) / (n_bins * FINE)
    centre, sd = rng.uniform(0.1, 0.3), max(10 ** rng.uniform(-3.2, -2), 0.3 / n_bins)
    tail, tail_sds, echo = rng.uniform(0, 0.3), rng.uniform(1, 5), rng.choice([0, 0, 0.003])

    def excited(light, lifetime):
        kernel = np.exp(-t / lifetime) * np.where(t > t[0], 1, 0.5)
        return np.fft.irfft(np.fft.rfft(light) * np.fft.rfft(kernel / kernel.sum()))

    def pulse(shift):
        core = np.exp(-0.5 * ((t - centre - shift) / sd) ** 2)
        core /= core.sum()
        late = np.roll(core, int(0.15 * len(t)))
        return (1 - tail) * core + tail * excited(core, sd * tail_sds) + echo * late

    def counts(light, photons, background):
        found = rng.poisson(photons * light.reshape(n_bins, -1).sum(axis=1).clip(0) + background)
        found[:n_dead] = found[n_bins - 4 * n_dead :] = 0
        return found

    slow, share = 10 ** rng.uniform(-1.6, -0.6), rng.uniform(0.15, 0.5)
    truth = {slow / rng.uniform(3, 7): share, slow: 1 - share} if rng.random() < 0.4 else {slow: 1}
    light, scatter = pulse(rng.normal(0, rng.choice([sd, 0.02]))), rng.choice([0, 0, 0.03, 0.2])
    light = scatter * light + (1 - scatter) * sum(s * excited(light, k) for k, s in truth.items())
    photons, n_dead = 10 ** rng.uniform(4.5, 7), rng.choice([0, n_bins // 100])
    options = {"bin_width_ns": period_ns / n_bins}
    if rng.random() < 0.75:
        options["irf"] = counts(pulse(0), 10 ** rng.uniform(5, 6.5), rng.uniform(0, 2))
    if rng.random() < 0.5:
        options["repetition_mhz"] = 1e3 / period_ns
    found = counts(light, photons, photons / n_bins * 10 ** rng.uniform(-3.5, -1))
    return found, options, [period_ns * lifetime for lifetime in truth]


def outcome(found, options, lifetimes_ns):
    try:
        result = labloop.fit(found, **options)
    except labloop.InputError:
        return {"Decays": 1, "Refused": 1}
    name = f"{len(lifetimes_ns)}exp"
    fitted = [result.models[name].parameters[f"tau{k + 1}_ns"] for k in range(len(lifetimes_ns))]
    pairs = list(zip(fitted, lifetimes_ns, strict=True))
    several = result.get("more_than_one_exponential", {})
    is_several = several.get("jeffreys") == "decisive" and several["log_bayes_factor"] > 0
    return {
        "Decays": 1,
        "Poor fit": bool(result["poor_fit"]),
        "Wrong verdict": result.verdict not in (None, name),
        "Single": name == "1exp",
        "Single called more": name == "1exp" and is_several,
        "Double called more": name == "2exp" and is_several,
        "Lifetimes": len(fitted),
        "Within 3 %": sum(math.isclose(each.mean, truth, rel_tol=0.03) for each, truth in pairs),
        "Inside the interval": sum(each.low < truth < each.high for each, truth in pairs),
    }


def fit_once(seed):
    found, options, lifetimes_ns = case(seed)
    return "With an IRF" if "irf" in options else "Without", outcome(found, options, lifetimes_ns)


def main():
    totals = {"With an IRF": Counter(), "Without": Counter()}
    seeds = range(FIRST_SEED, FIRST_SEED + (2 if is_quick() else 120))
    for kind, counts in trials(fit_once, [(seed,) for seed in seeds]):
        totals[kind].update(counts)
    names = dict.fromkeys([*(name for each in totals.values() for name in each), "Refused"])
    print_table(["", *totals], [(k, *(int(each[k]) for each in totals.values())) for k in names])


if __name__ == "__main__":
    main()
