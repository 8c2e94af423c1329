"""Binomial noise: the CPU time of a cycle beside normal noise, and the error of its evidence."""

import time
from statistics import mean, median

import labloop
from labloop.instruments.basic import Unobserved
from tests.models.test_binomial import misses
from tests.paths import ROOT

SEEDS, CYCLES = 4, 40
BINOMIAL = ["target.sd=1e-5"]
# The share of 50 shots has an sd of 0.07 at most.
NORMAL = [*BINOMIAL, "hypotheses.ramsey.noise=normal(0.06)"]
VARIANTS = {
    "binomial": BINOMIAL,
    "normal": NORMAL,
    "binomial, no memory": [*BINOMIAL, "analysis.noise_memory=none"],
    "normal, no memory": [*NORMAL, "analysis.noise_memory=none"],
}


def cycle_seconds(overrides: list[str], seed: int) -> list[float]:
    study = labloop.load_study(ROOT / "config/ramsey.toml", [*overrides, "stop.threshold=1.0001"])
    campaign, instrument, seconds = labloop.Campaign(study, seed), study.rig.twin(seed), []
    for _ in range(CYCLES):
        start = time.process_time()
        if not (setting := campaign.ask().setting):
            break
        campaign.tell(instrument.acquire(setting, Unobserved()))
        seconds.append(time.process_time() - start)
    return seconds


if __name__ == "__main__":
    found: dict[str, list[float]] = {name: [] for name in VARIANTS}
    cycle_seconds(NORMAL, SEEDS)  # Compiles and imports.
    for seed in range(SEEDS):
        for name, overrides in VARIANTS.items():
            found[name] += cycle_seconds(overrides, seed)
    for name, each in found.items():
        print(
            f"{name}: {len(each)} cycles, mean {1e3 * mean(each):.1f} ms, "
            f"median {1e3 * median(each):.1f} ms"
        )
    for memory, as_table in (("none", False), (None, True), (None, False)):
        errors = [misses(seed, memory, as_table)[0] for seed in range(100, 150)]
        print(
            f"noise_memory {memory or 'unstated'}, {'as a table' if as_table else 'one by one'}: "
            f"mean error {mean(errors):.3f} nats, worst {max(map(abs, errors)):.3f}"
        )
