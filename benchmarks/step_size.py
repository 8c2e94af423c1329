"""Derive the best length of a step near a verdict, and compare simple rules with it.

A step that is expected to bring k nats brings a normal amount, with a variance of 2k. Time is
counted in nats as well, so a step costs k plus an overhead. With D nats missing, the time still
needed is V(D) = min over k of (k + overhead + E[V(D - gain)]), and zero once D <= 0. Policy
iteration solves that on a grid, and a power law is fitted to the best k.

For overheads c of 0.003 to 0.03 nats, the fitted power is 1.55 to 1.34. The rule k = sqrt(c) D^1.4
then comes within about 1 % of the least time, and saves 4 to 5 % over sqrt(2cT) alone. At c = 0.3
its steps are too long far from a verdict, so the search takes it only as an upper bound.
"""

import numpy as np
from scipy.special import ndtr

from benchmarks.script import options_parser, print_table

DECISIVE = np.log(100)
# Cells of the nats that are missing, finest at the line. The last holds all that lies beyond.
EDGES = np.linspace(0, 1, 301) ** 2 * 16
MISSING = (EDGES[1:] + EDGES[:-1]) / 2
STEPS = np.geomspace(1e-3, 16, 200)
OVERHEADS = (0.003, 0.01, 0.03, 0.1, 0.3)


def transitions(steps):
    """Return the chance of each cell after one step from each cell."""
    steps = np.broadcast_to(steps, MISSING.shape)[:, None]
    below = ndtr((EDGES - MISSING[:, None] + steps) / np.sqrt(2 * steps))
    below[:, -1] = 1
    return np.diff(below, axis=1)


def time_needed(steps, overhead):
    return np.linalg.solve(np.eye(len(MISSING)) - transitions(steps), steps + overhead)


def best_steps(overhead):
    steps, moves = np.full(len(MISSING), 1.0), np.array([transitions(step) for step in STEPS])
    for _ in range(12):
        steps = STEPS[(STEPS[:, None] + moves @ time_needed(steps, overhead)).argmin(axis=0)]
    return steps


def row(overhead):
    best, near = best_steps(overhead), (MISSING > 0.5) & (MISSING < DECISIVE)
    power, log_scale = np.polyfit(np.log(MISSING[near]), np.log(best[near]), 1)
    root = np.sqrt(2 * overhead * np.maximum(MISSING, 1))
    rules = {
        "best": best,
        "power": np.maximum(np.sqrt(overhead) * MISSING**1.4, 2 * overhead),
        "root": root,
        "tenth": np.maximum(root, DECISIVE / 10),
    }
    times = [np.interp(DECISIVE, MISSING, time_needed(k, overhead)) for k in rules.values()]
    scale = np.exp(log_scale) / np.sqrt(overhead)
    return overhead, f"{power:.2f}", f"{scale:.2f}", *(f"{each:.2f}" for each in times)


def main():
    options_parser("no effect").parse_args()
    fit = ["Overhead c, nats", "Fitted power", "Fitted factor of sqrt(c)"]
    rules = ["Best", "sqrt(c) D^1.4", "sqrt(2cT)", "sqrt(2cT), at least 0.46"]
    print_table([*fit, *rules], map(row, OVERHEADS))


if __name__ == "__main__":
    main()
