"""Every command and its Python twin, on a small and a large input.

A command's time is its whole process. The twin is timed in one warm process, so the difference is
start-up. `pause`, `stop` and `simulate` act on a live run, and their work does not grow.
"""

import argparse
import contextlib
import io
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scipy.signal import lfilter
from scipy.special import ndtr

import labloop


def write_study(name, n_hypotheses, n_earlier):
    """Write rival power laws, with earlier readings near the point where they all agree."""
    rng = np.random.default_rng(0)
    x = rng.uniform(0.99, 1.01, n_earlier)
    rows = "\n".join(f"{a:.5f},{2 * a + rng.normal(0, 0.1):.5f}" for a in x)
    Path(f"{name}.csv").write_text(f"x,value\n{rows}\n", encoding="utf-8")
    hypotheses = "".join(
        f'[hypotheses.h{k}]\nmean = "a * x^{1 + k / 20}"\nnoise = "normal(0.1)"\n'
        'priors = { a = "log_normal(0, 1)" }\n'
        for k in range(n_hypotheses)
    )
    Path(f"{name}.toml").write_text(
        f'[design]\nx = {{ min = 0, max = 3 }}\n{hypotheses}[[measurements]]\nfile = "{name}.csv"\n'
        '[instrument]\nkind = "simulated"\ntruth = "h0"\nparameters = { a = 2 }\n',
        encoding="utf-8",
    )


def write_decay(name, n_bins):
    rng, time_ns = np.random.default_rng(0), np.linspace(0, 80, n_bins + 1)
    irf = np.diff(ndtr((time_ns - 6) / 0.15))
    survivals = np.exp(-time_ns[1] / np.array([1.4, 6.0]))
    decay = sum(lfilter([1 - q], [1, -q], irf) for q in survivals)
    for suffix, curve in (("irf", irf), ("decay", decay)):
        counts = rng.poisson(2e6 * np.maximum(curve, 0) + 2000 / n_bins)
        rows = "\n".join(f"{t:.7f}\t{n}" for t, n in zip(time_ns, counts, strict=False))
        Path(f"{name}_{suffix}.txt").write_text(f"time (ns)\tcounts\n{rows}\n", encoding="utf-8")


def jobs(size, out):
    """Return each command's arguments and its twin, for inputs named `size`."""
    study, hand = f"{size}.toml", f"{out}_hand"
    decay, irf = f"{size}_decay.txt", f"{size}_irf.txt"
    return {
        "init": (["fret", f"{out}_new"], lambda: labloop.init("fret", f"{out}_new")),
        "check": ([study], lambda: labloop.check(study)),
        "utility": ([study, "--at", "x=2"], lambda: labloop.utility(study, at={"x": 2})),
        "run": (
            [study, "--out", out, "--seed", "1", "--no-report", "--set", "stop.max_measurements=2"],
            lambda: labloop.run(
                study, out, seed=1, report=False, overrides=["stop.max_measurements=2"]
            ),
        ),
        "resume": (
            [out, "--no-report", "--set", "stop.max_measurements=8"],
            lambda: labloop.resume(out, report=False, overrides=["stop.max_measurements=8"]),
        ),
        "status": ([out], lambda: labloop.status(out)),
        "watch": ([out, "--plain"], lambda: labloop.watch(out, plain=True)),
        "report": ([out], lambda: labloop.report(out)),
        "export": ([out], lambda: labloop.export(out)),
        "verify": ([out], lambda: labloop.verify(out)),
        "profile": ([out], lambda: labloop.profile(out)),
        "suggest": (
            [study, "--out", hand, "--seed", "1"],
            lambda: labloop.suggest(study, hand, seed=1),
        ),
        "tell": (
            [hand, "--at", "x=2", "--value", "4"],
            lambda: labloop.tell(hand, at={"x": 2}, values=[4]),
        ),
        "retract": ([hand], lambda: labloop.retract(hand)),
        "rehearse": (
            [study, "--runs", "2", "--policies", "adaptive"],
            lambda: labloop.rehearse(study, 2, ["adaptive"]),
        ),
        "fit": ([decay, "--irf", irf], lambda: labloop.fit(decay, irf=irf, plot=".")),
    }


def seconds(call):
    start = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()):
        call()
    return f"{time.perf_counter() - start:.2f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="the small input only")
    sizes = {"small": (2, 5, 4096), "large": (20, 3000, 65_536)}
    if parser.parse_args().quick:
        del sizes["large"]
    cells = {}
    with TemporaryDirectory() as folder, contextlib.chdir(folder):
        for size, (n_hypotheses, n_earlier, n_bins) in sizes.items():
            write_study(size, n_hypotheses, n_earlier)
            write_decay(size, n_bins)
            twins = jobs(size, f"{size}_python")
            for name, (arguments, _) in jobs(size, f"{size}_shell").items():
                command = [sys.executable, "-m", "labloop", name, *arguments]
                cells.setdefault(name, []).append(
                    seconds(lambda c=command: subprocess.run(c, check=True, capture_output=True))
                )
                cells[name].append(seconds(twins[name][1]))
                print(size, name, *cells[name][-2:], file=sys.stderr)
    print(
        "| Seconds |",
        " | ".join(f"{size}, {way}" for size in sizes for way in ("shell", "Python")),
        "|",
    )
    print("|---" * (1 + 2 * len(sizes)) + "|")
    for name, row in cells.items():
        print(f"| `{name}` |", " | ".join(row), "|")


if __name__ == "__main__":
    main()
