"""CPU time and memory of a cycle, as a study grows tenfold in each direction.

The usual study has 2 power laws over one continuous variable, 1,000 particles and 300 measurements.
Times are the medians of 7 further cycles. The quick form only doubles each size.
"""

import time
import tracemalloc
from statistics import median

import numpy as np

import labloop
from benchmarks.script import is_quick, print_table, trial

USUAL = {"hypotheses": 2, "particles": 1000, "measurements": 300}
_CYCLES = 7


def study(hypotheses, particles):
    """Power laws so alike that thousands of measurements leave the run undecided."""
    tables = {
        f"power{index}": {
            "mean": f"a + b * x^{1 + 0.1 * index / (hypotheses - 1)}",
            "noise": "normal(1)",
            "priors": {"a": "normal(0, 1)", "b": "normal(1, 1)"},
        }
        for index in range(hypotheses)
    }
    return labloop.build_study(
        design={"x": {"min": 0, "max": 2}},
        hypotheses=tables,
        inference={"particles": particles},
        stop={"max_measurements": 100_000},
    )


def measure(hypotheses, particles, measurements):
    """Return CPU seconds to take the data in, to decide and to update, and a cycle's peak MB."""
    campaign = labloop.Campaign(study(hypotheses, particles))
    rng = np.random.default_rng(0)

    def tell(x):
        campaign.tell({"x": x}, rng.normal(x**1.05))

    start = time.process_time()
    for x in rng.uniform(0, 2, measurements):
        tell(x)
    history_s = time.process_time() - start
    decide_s, update_s = [], []
    for _ in range(_CYCLES):
        start = time.process_time()
        setting = campaign.ask().setting
        decided = time.process_time()
        tell(setting["x"])
        campaign.standing()
        campaign.snapshot()
        decide_s.append(decided - start)
        update_s.append(time.process_time() - decided)
    tracemalloc.start()
    tell(campaign.ask().setting["x"])
    peak_mb = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    return history_s, median(decide_s), median(update_s), peak_mb


def main():
    factor = 2 if is_quick() else 10
    usual = trial(measure, *USUAL.values())
    rows = [("usual: 2, 1000, 300", *(f"{figure:.3g}" for figure in usual))]
    for name, size in USUAL.items():
        figures = trial(measure, *(USUAL | {name: factor * size}).values())
        cells = [f"{new:.3g} (x{new / old:.1f})" for new, old in zip(figures, usual, strict=True)]
        rows.append((f"{factor * size} {name}", *cells))
    header = "Size", "All updates (s)", "Decide (s)", "Update (s)", "Peak of a cycle (MB)"
    print_table(header, rows)


if __name__ == "__main__":
    main()
