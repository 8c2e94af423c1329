"""One suggested plate of 24 wells against a 6 x 4 factorial, on truths drawn from the priors."""

import time
from collections import Counter

import numpy as np

import labloop
from benchmarks.script import is_quick, print_table
from labloop.campaign.batches import as_chosen
from labloop.models.memory import FROM_TABLE
from tests.paths import ROOT

SEED, TRUTHS_A_PLATE = 20_270, 24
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


def main():
    study = labloop.load_study(ROOT / "config/inhibition.toml")
    n_truths, rng = 6 if is_quick() else 240, np.random.default_rng(SEED)
    tallies, alone, seconds = {"Suggested": Counter(), "Factorial": Counter()}, Counter(), []
    for index in range(n_truths):
        if index % TRUTHS_A_PLATE == 0:
            start = time.process_time()
            batch = labloop.Campaign(study, SEED + index).ask(24, shuffled=True)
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
    print(f"Choosing a plate took {np.median(seconds):.1f} s of CPU.")


if __name__ == "__main__":
    main()
