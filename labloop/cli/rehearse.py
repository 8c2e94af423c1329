"""The rehearse command."""

from pathlib import Path
from typing import Annotated

import typer

import labloop
from labloop.cli.common import Json, Overrides, Seed, StudyFile, note, show
from labloop.core.results import Rehearsal
from labloop.core.wording import describe_duration


def rehearse(
    study: StudyFile,
    runs: Annotated[int, typer.Option(help="Simulated runs for each policy.")] = 20,
    policies: Annotated[
        str,
        typer.Option(
            metavar="A,B,...",
            help="adaptive, random, grid, or one of the study's plans. Default: all of them.",
            show_default=False,
        ),
    ] = "",
    truths: Annotated[
        str | None, typer.Option(help="stated, listed or priors. Default: what the study offers.")
    ] = None,
    batch: Annotated[int, typer.Option(help="Measure this many together, as on a plate.")] = 1,
    jobs: Annotated[int | None, typer.Option(min=1, help="Processes. Default: all cores.")] = None,
    dask: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Use this Dask scheduler's workers.")
    ] = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save a plot that compares the policies.")
    ] = None,
    seed: Seed = None,
    overrides: Overrides = None,
    as_json: Json = False,
) -> None:
    """Simulate many runs: how often each policy is right, and how long it takes."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    if plot:
        from labloop.reports.plots.rehearsal import plot_rehearsal
        from labloop.reports.style import picture_format

        picture_format(plot)
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=console, redirect_stdout=False) as bar:
        task = bar.add_task("Rehearsing", total=None, visible=False)
        result = labloop.rehearse(
            study,
            runs,
            [policy.strip() for policy in policies.split(",") if policy.strip()],
            truths=truths,
            batch=batch,
            seed=seed or 0,
            overrides=overrides or (),
            jobs=jobs,
            dask=dask,
            progress=lambda done, total: bar.update(
                task, completed=done, total=total, visible=True
            ),
        )
    show(result, as_json, _describe(result))
    if plot:
        plot_rehearsal(result, plot)
        note(f"Plot: {plot}")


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
    lines.append(f"A wrong or undecided run counts as the whole budget, {budget}.")
    return "\n".join(lines)
