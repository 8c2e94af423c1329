"""Commands that start, steer and inspect a run."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

import labloop
from labloop.cli.common import Json, Out, Overrides, RunFolder, Seed, StudyFile, Trust, note, show
from labloop.console.logfile import is_routine
from labloop.core.errors import LabloopError
from labloop.core.results import RunStatus
from labloop.core.shell import command_line
from labloop.core.wording import (
    describe_decision,
    describe_ending,
    describe_status,
    one_line,
    printable,
)
from labloop.runtime.journal.reader import Event

Report = Annotated[bool, typer.Option(help="Write the HTML report when the run ends.")]
Plain = Annotated[bool, typer.Option("--plain", help="Print lines, even in a terminal.")]
AcceptDevices = Annotated[
    bool, typer.Option("--accept-devices", help="Go on with devices whose identity has changed.")
]


def init(
    example: Annotated[str, typer.Argument(help="fret, rigs/picoquant, ..., or PROBLEM.yaml")],
    directory: Annotated[Path, typer.Argument(metavar="[DIR]", help="Where to put it.")] = Path(),
    as_json: Json = False,
) -> None:
    """Copy an example study to edit, or make one from a PEtab problem."""
    result = labloop.init(example, directory)
    copies = result if isinstance(result, list) else result["files"]
    lines = [f"Wrote {copy}" for copy in copies]
    step = command_line(["labloop", "check", copies[0]])
    if not isinstance(result, list):
        nll = result["nominal_nll"]
        value = "none; one is missing, or the model fails there" if nll is None else f"{nll:.3f}"
        lines.append(f"Negative log-likelihood at the nominal values: {value}")
    elif example.lower().startswith("rigs/"):
        step = "put these tables in place of your study's [instrument] tables"
    shown = {"study": copies[0], "files": copies} if isinstance(result, list) else result
    show(shown, as_json, "\n".join([*lines, f"Next: {step}"]))


def check(
    study: StudyFile, seed: Seed = None, overrides: Overrides = None, as_json: Json = False
) -> None:
    """Validate a study, reach its devices, and show its first step.

    The shutter stays closed, and nothing is measured or saved.
    """
    result = labloop.check(study, seed=seed, overrides=overrides or ())
    limits, first = result["limits"], result["first"]
    budget = [
        f"{limits[f'max_{u}']:g} {u}" for u in ("measurements", "hours") if limits[f"max_{u}"]
    ]
    lines = [
        f"{study} is valid.",
        f"Hypotheses: {', '.join(result['hypotheses'])}",
        *(f"Constraint: {rule}" for rule in result["constraints"]),
        f"Budget: {' or '.join(budget)}",
        f"Devices{' (simulated)' if result['simulated'] else ''}:" if result["devices"] else "",
        *(f"  {role}: {identity}" for role, identity in result["devices"].items()),
        *(f"Caution: {caution}" for caution in result["cautions"]),
        f"First: {describe_decision(first)}."
        if first["setting"]
        else f"A run would stop at once ({first['stop_reason']}): {first['reason']}.",
    ]
    show(result, as_json, "\n".join(filter(None, lines)))


def run(
    study: StudyFile,
    out: Out = None,
    seed: Seed = None,
    overrides: Overrides = None,
    report: Report = True,
    as_json: Json = False,
) -> None:
    """Run the closed loop: decide, acquire, update.

    An existing run is never overwritten. Ctrl+C closes the shutter and leaves the run resumable.
    """
    start = partial(labloop.run, study, out, seed=seed, overrides=overrides or ())
    _follow(lambda: start(on_event=_log, report=report), as_json)


def resume(
    folder: RunFolder,
    overrides: Overrides = None,
    accept_devices: AcceptDevices = False,
    trust: Trust = False,
    report: Report = True,
    as_json: Json = False,
) -> None:
    """Carry on a paused, interrupted or crashed run.

    With --set, a run that is not live can be given a larger budget or a device's new address.
    """
    start = partial(labloop.resume, folder, overrides=overrides or (), trust=trust)
    _follow(lambda: start(accept_devices=accept_devices, on_event=_log, report=report), as_json)


def status(folder: RunFolder, as_json: Json = False) -> None:
    """Show where a run stands, whether it is live or not."""
    _show_run(labloop.status(folder), as_json)


def watch(folder: RunFolder, plain: Plain = False, as_json: Json = False) -> None:
    """Watch a run live, and pause, resume or stop it.

    Leaving does not affect the run. With no terminal, this prints the log until the run ends.
    """
    result = labloop.watch(folder, plain=plain or as_json)
    show(result, as_json, describe_status(result))


def pause(folder: RunFolder, as_json: Json = False) -> None:
    """Pause a run after this measurement, shutter closed."""
    _show_run(labloop.pause(folder), as_json)


def stop(folder: RunFolder, as_json: Json = False) -> None:
    """End a run now, keeping the counts so far."""
    _show_run(labloop.stop(folder), as_json)


def simulate(
    study: StudyFile, seed: Seed = None, overrides: Overrides = None, as_json: Json = False
) -> None:
    """Serve the simulated rig for your own scripts, until Ctrl+C."""
    with labloop.simulate(study, seed=seed, overrides=overrides or ()) as addresses:
        lines = (f"{role}: {address}" for role, address in addresses.items())
        show({"addresses": addresses}, as_json, "\n".join(lines))
        note("Serving; press Ctrl+C to stop.")
        while True:
            time.sleep(3600)


def _log(event: Event) -> None:
    if not is_routine(event) and event.kind != "ended":
        level = "" if event.level == "info" else f"{event.level}: "
        clock = time.strftime("%H:%M:%S", time.localtime(event.time))
        typer.echo(one_line(f"{clock} {level}{event.message}"))


def _follow(job: Callable[[], RunStatus], as_json: bool) -> None:
    """Show how a run ended, even where that was by a fault or by Ctrl+C."""
    try:
        result = job()
    except (LabloopError, KeyboardInterrupt) as failure:
        if hasattr(failure, "status") and (as_json or isinstance(failure, KeyboardInterrupt)):
            with suppress(OSError):  # Ctrl+C also ends a `tee`, and a terminal may have closed.
                _show_run(failure.status, as_json)
        raise
    if "report" in result:
        typer.echo(printable(f"Report: {result['report']}"))
    if "report_error" in result:
        note(f"warning: the report could not be written ({result['report_error']})")
    if as_json and result["explanation"]:
        note(describe_ending(result))
    _show_run(result, as_json)


def _show_run(result: RunStatus, as_json: bool) -> None:
    acknowledgement = result["live"] and result.get("acknowledgement")
    show(result, as_json, acknowledgement or describe_status(result))
