"""The rehearse command."""

from pathlib import Path
from typing import Annotated

import labloop
from labloop.cli.common import Json, Overrides, StudyFile, ZeroSeed, note, option, show
from labloop.core.results import Rehearsal
from labloop.core.wording import describe_duration


def rehearse(
    study: StudyFile,
    runs: Annotated[
        int, option("N", "The number of simulated runs for each policy. Default: 20.")
    ] = 20,
    policies: Annotated[
        str,
        option(
            "A,B,...",
            "The ways of choosing settings to compare: adaptive (as in a real run), random, grid, "
            "or the name of a plan in the study. Default: all of them.",
        ),
    ] = "",
    truths: Annotated[
        str | None,
        option(
            "SOURCE",
            "Where the true model and values come from: listed (the [[truths]] of the study, in "
            "turn), stated (those under [instrument]) or priors (drawn again for each run). "
            "Default: the first of these that the study has.",
        ),
    ] = None,
    batch: Annotated[
        int,
        option("N", "Choose and measure N settings together, as on a plate. Default: 1."),
    ] = 1,
    jobs: Annotated[
        int | None, option("N", "The number of processes. Default: one per core.", min=1)
    ] = None,
    dask: Annotated[
        str | None,
        option("ADDRESS", "Use the workers of this Dask scheduler, instead of this computer."),
    ] = None,
    plot: Annotated[
        Path | None,
        option("FILE", "Save a plot that compares the policies (.png, .svg or .pdf)."),
    ] = None,
    seed: ZeroSeed = 0,
    overrides: Overrides = None,
    as_json: Json = False,
) -> None:
    """Simulate many runs, to test a study before you measure.

    The result shows how often each policy reaches the right verdict, and how much instrument time
    it needs. All policies get the same simulated samples. No real device is used.
    """
    if plot:
        from labloop.reports.plots.rehearsal import plot_rehearsal
        from labloop.reports.style import picture_format

        picture_format(plot)
    result = labloop.rehearse(
        study,
        runs,
        [policy.strip() for policy in policies.split(",") if policy.strip()],
        truths=truths,
        batch=batch,
        seed=seed,
        overrides=overrides or (),
        jobs=jobs,
        dask=dask,
        progress=_note_the_end,
    )
    show(result, as_json, _describe(result))
    if plot:
        plot_rehearsal(result, plot)
        note(f"Plot: {plot}")


def _note_the_end(done: int, total: int) -> None:
    if done == total:
        note(f"Finished {done}/{total} runs.")


def _describe(result: Rehearsal) -> str:
    width = max(map(len, ["policy", *result["policies"]]))
    batches = "median batches  " * (result["batch"] > 1)
    lines = [f"{'policy':<{width}}  right  wrong  undecided  {batches}median time  stopped by"]
    for name, policy in result["policies"].items():
        reasons = ", ".join(f"{reason} {count}" for reason, count in policy["stop_reasons"].items())
        lines.append(
            f"{name:<{width}}  {policy['right']:5}  {policy['wrong']:5}  {policy['undecided']:9}  "
            + f"{policy['median_batches']:14g}  " * bool(batches)
            + f"{describe_duration(policy['median_instrument_seconds']):>11}  {reasons}"
        )
    budget = describe_duration(result["budget_seconds"])
    lines.append(f"In the median time, a wrong or undecided run counts as the budget, {budget}.")
    return "\n".join(lines)
