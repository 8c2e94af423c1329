"""One plate of 24 wells that labloop suggests, beside a 6 x 4 factorial layout.

The study is config/inhibition.toml. The true values are drawn from the priors, a third from each
hypothesis, and both plates meet the same values and noise. A new plate is suggested for every 24
enzymes. Decisive means a Bayes factor of 100 over both other hypotheses. The first table is from
labloop's own analysis of 240 enzymes. The second is for 6,000, by quadrature without labloop.
"""

import time
from collections import Counter

import numpy as np
from scipy.stats.qmc import Sobol

import labloop
from benchmarks.script import is_quick, print_table
from labloop.campaign.batches import as_chosen
from labloop.models.memory import FROM_TABLE
from tests.paths import ROOT

SEED, TRUTHS_A_PLATE, NOISE = 20_270, 24, 2.0
# The best of the choices of four inhibitor concentrations that were tried.
FACTORIAL = [{"S": s, "I": i} for s in np.geomspace(1, 1000, 6).round(2) for i in (0, 3, 30, 100)]


def outcome(study, settings, members, truth, parameters, deviates, seed):
    """Tell a plate as a table, and say what it has shown."""
    campaign, rng = labloop.Campaign(study, seed), np.random.default_rng(0)
    rows = []
    for setting, deviate in zip(settings, deviates, strict=True):
        value = truth.simulate(parameters, setting, rng, deviate[None])
        row = campaign.measurement_at(setting, value, **{FROM_TABLE: True})
        rows.append(as_chosen(row, members))
    campaign.tell_all(rows)
    summary = campaign.conclude()
    is_decisive = summary["log_bayes_factor"] >= np.log(100)
    return {
        "Decisive for the truth": is_decisive and summary["leader"] == truth.name,
        "Right verdict": summary["verdict"] == truth.name,
        "Wrong verdict": summary["verdict"] not in (None, truth.name),
        "Withheld for want of checks": "checked at other" in (summary["withheld"] or ""),
        "No model fits": summary["stop_reason"] == "no_model_fits",
    }


def rates(hypothesis, constants, s, i):
    """The study's three rate laws at Vmax = 1, written afresh. Columns: Km, Ki and Kiu."""
    km, ki, kiu = constants.T[:, :, None]
    return s / (km * (1 + i / ki * (hypothesis != 1)) + s * (1 + i / kiu * (hypothesis != 0)))


def share_decisive(settings, n_truths, seed):
    """Work the Bayes factors out without labloop: Vmax in closed form, the rest at Sobol points."""
    s, i = np.array([[each["S"], each["I"]] for each in settings]).T
    rng, true = np.random.default_rng(seed), np.arange(n_truths) % 3
    low = np.array([3, 0.3, 0.3])
    constants = low * (300 / low) ** rng.random((n_truths, 3))
    readings = np.vstack([rates(h, c[None], s, i) for h, c in zip(true, constants, strict=True)])
    readings *= 30 * 10 ** rng.random((n_truths, 1))
    readings += NOISE * rng.standard_normal((len(s), n_truths)).T
    log_evidence = np.empty((3, n_truths))
    for hypothesis, n_points in enumerate((2**13, 2**13, 2**17)):
        shapes = rates(hypothesis, low * (300 / low) ** Sobol(3, seed=1).random(n_points), s, i)
        sizes = np.linalg.norm(shapes, axis=1)
        shapes /= sizes[:, None]
        for start in range(0, n_truths, 4):
            along = readings[start : start + 4] @ shapes.T
            allowed = along.clip(30 * sizes, 300 * sizes)
            fits = allowed * (2 * along - allowed) / (2 * NOISE**2)
            top = fits.max(axis=1)
            weights = np.exp((fits - top[:, None]).clip(min=-50)) / allowed
            log_evidence[hypothesis, start : start + 4] = top + np.log(weights.mean(axis=1))
    leads = np.sort(log_evidence[true, np.arange(n_truths)] - log_evidence, axis=0)
    return np.mean((leads[0] == 0) & (leads[1] >= np.log(100)))


def main():
    study = labloop.load_study(ROOT / "config/inhibition.toml")
    n_truths, rng = 6 if is_quick() else 240, np.random.default_rng(SEED)
    tallies, alone, seconds = {"Suggested": Counter(), "Factorial": Counter()}, Counter(), []
    plates = []
    for index in range(n_truths):
        if index % TRUTHS_A_PLATE == 0:
            start = time.process_time()
            batch = labloop.Campaign(study, SEED + index).ask(24, shuffled=True)
            plates.append(batch.settings)
            seconds.append(time.process_time() - start)
        truth = study.analysis.hypotheses[index % 3]
        drawn = truth.parameters(truth.sample_prior(1, rng))
        case = truth, {k: float(v[0]) for k, v in drawn.items()}, rng.standard_normal(24), index
        found = {
            "Suggested": outcome(study, batch.settings, batch.members, *case),
            "Factorial": outcome(study, FACTORIAL, (), *case),
        }
        decisive = [name for name, each in found.items() if each["Decisive for the truth"]]
        alone.update(decisive * (len(decisive) == 1))
        for name, each in found.items():
            tallies[name].update({key: int(value) for key, value in each.items()})
    rows = [[key, *(tally[key] for tally in tallies.values())] for key in found["Suggested"]]
    rows.append(["Decisive where the other plate is not", *(alone[name] for name in tallies)])
    print_table([f"Of {n_truths} truths", *tallies], rows)
    print(f"Choosing a plate took {np.median(seconds):.1f} s of CPU.\n")

    n_each = 6 if is_quick() else 600
    designs = {
        "Suggested": plates,
        "Factorial": [FACTORIAL] * len(plates),
        "Factorial in duplicate, 48 wells": [FACTORIAL * 2] * len(plates),
    }
    shares = (
        [name, f"{np.mean([share_decisive(p, n_each, SEED + k) for k, p in enumerate(each)]):.1%}"]
        for name, each in designs.items()
    )
    print_table(["By quadrature", f"Decisive, of {n_each * len(plates):,} truths"], shares)


if __name__ == "__main__":
    main()
