"""Find the centre of a Lorentzian dip in 200 measurements, on truths that optbayesexpt has run."""

import time
from pathlib import Path

import numpy as np

import labloop
from benchmarks.script import is_quick, print_table

REFERENCE = Path(__file__).parents[2] / "shared" / "reference" / "lorentzian.csv"
NOISE_SD = 500


def study():
    return labloop.build_study(
        design={"x": {"choices": np.linspace(1.5, 4.5, 200).tolist()}},
        hypotheses={
            "dip": {
                "mean": "b + a / (((x - x0) / 0.1)^2 + 1)",
                "noise": f"normal({NOISE_SD})",
                "priors": {
                    "x0": "uniform(2, 4)",
                    "a": "uniform(-2000, -400)",
                    "b": "normal(50000, 1000)",
                },
            }
        },
        target={"quantity": "x0"},
        stop={"max_measurements": 200},
    )


def locate_dip(question, seed, x0, a, b):
    """Return the estimate's sd and error, the cycles run, and their seconds."""
    campaign, rng = labloop.Campaign(question, seed), np.random.default_rng(seed)
    start = time.perf_counter()
    while setting := campaign.ask().setting:
        mean = b + a / (((setting["x"] - x0) / 0.1) ** 2 + 1)
        campaign.tell(setting, rng.normal(mean, NOISE_SD))
    seconds = time.perf_counter() - start
    target = campaign.standing()["target"]
    return target["sd"], target["mean"] - x0, campaign.cycle, seconds


def main():
    quick = is_quick()
    if not REFERENCE.exists():
        print(f"Skipped: the truths and the peer's results are not at {REFERENCE}.\n")
        return
    table = np.loadtxt(REFERENCE, delimiter=",", skiprows=1)[: 8 if quick else None]
    question = study()
    results = [locate_dip(question, seed, *row[:3]) for seed, row in enumerate(table)]
    sd, error, cycles, seconds = np.array(results).T

    def both(figure):
        return figure(sd, error), figure(table[:, 3], table[:, 4])

    rows = [
        ("Median ratio of sds", f"{np.median(sd / table[:, 3]):.3f}", "1", "at most 1.05"),
        ("Median sd", *both(lambda s, e: f"{np.median(s):.4f}"), ""),
        ("Median absolute error", *both(lambda s, e: f"{np.median(abs(e)):.4f}"), "to match"),
        ("Errors within 2 sd", *both(lambda s, e: f"{np.mean(abs(e) < 2 * s):.0%}"), "about 95%"),
        ("Errors beyond 4 sd", *both(lambda s, e: int(np.sum(abs(e) > 4 * s))), ""),
        ("Runs that ended early", int(np.sum(cycles < 200)), 0, ""),
        ("Time a cycle", f"{1e3 * seconds.sum() / cycles.sum():.1f} ms", "2.5 ms", "no slower"),
    ]
    print_table((f"{len(table)} truths", "labloop", "optbayesexpt 1.2.0", "Target"), rows)


if __name__ == "__main__":
    main()
