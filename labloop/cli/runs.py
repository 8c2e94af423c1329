"""Commands that start, steer and inspect a run."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

import labloop
from labloop.cli.common import (
    Json,
    Out,
    Overrides,
    RunFolder,
    Seed,
    StudyFile,
    Trust,
    argument,
    flag,
    note,
    option,
    show,
)
from labloop.console.logfile import is_routine
from labloop.core.errors import LabloopError
from labloop.core.progress import in_steps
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

_COMPUTING = {"updating": "Updating", "deciding": "Testing the result and choosing what to measure"}
Report = Annotated[
    bool,
    flag("--report/--no-report", "Write the HTML report when the run ends. Default: write it."),
]


def init(
    example: Annotated[
        str,
        argument("EXAMPLE", "The name of an example, or the YAML file of a PEtab problem."),
    ],
    directory: Annotated[
        Path, argument("[DIR]", "The folder for the new files. Default: the current folder.")
    ] = Path(),
    as_json: Json = False,
) -> None:
    """Start a study from an example or a PEtab problem.

    This writes a study file that you can edit, and the data files that it needs.
    A file that you have edited is never overwritten.

    \b
    Examples with ordinary readings:
      polynomial, enzyme, inhibition, jakstat, ramsey
    Examples with fluorescence decays:
      lifetimes, fret, fret_distance, alexa, anisotropy, spectra, temperature,
      titration
    Instrument settings, to paste into your own study:
      rigs/becker_hickl, rigs/keysight_thermostat, rigs/picoharp_elliptec,
      rigs/picoquant, rigs/scpi_histogrammer, rigs/time_controller
    """
    result = labloop.init(example, directory)
    copies = result if isinstance(result, list) else result["files"]
    lines = [f"Wrote {copy}" for copy in copies]
    step = command_line(["labloop", "check", copies[0]])
    if not isinstance(result, list):
        nll = result["nominal_nll"]
        value = "unknown (a value is missing, or the model fails)" if nll is None else f"{nll:.3f}"
        lines.append(f"Negative log-likelihood at the nominal values: {value}")
    elif example.lower().startswith("rigs/"):
        step = "replace the [instrument] tables of your study with these"
    shown = {"study": copies[0], "files": copies} if isinstance(result, list) else result
    show(shown, as_json, "\n".join([*lines, f"Next: {step}"]))


def check(
    study: StudyFile, seed: Seed = None, overrides: Overrides = None, as_json: Json = False
) -> None:
    """Check a study and its devices, without measuring.

    This validates the study file, connects to each device, and shows the first setting that a run
    would measure. The shutter stays closed. Nothing is saved.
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
    """Run a study: choose, measure and analyse until it stops.

    The run stops when it has a verdict, reaches its target, uses up its budget, or cannot learn
    more. Each measurement is saved as soon as it is made. An existing run is never overwritten.

    Ctrl+C makes the instrument safe and ends the run. Continue it with labloop resume.
    """
    start = partial(labloop.run, study, out, seed=seed, overrides=overrides or ())
    _follow(partial(start, report=report), as_json)


def resume(
    folder: RunFolder,
    overrides: Annotated[
        list[str] | None,
        option(
            "KEY=VALUE",
            "Change the budget (stop.max_measurements, stop.max_hours) or a setting of the "
            "instrument, such as an address or a guard. The run must not be running. "
            "Repeat the option for more values.",
            "--set",
        ),
    ] = None,
    accept_devices: Annotated[
        bool,
        flag(
            "--accept-devices",
            "Continue even if a device reports another identity than before, for example after "
            "a replacement or a firmware update.",
        ),
    ] = False,
    trust: Trust = False,
    report: Report = True,
    as_json: Json = False,
) -> None:
    """Continue a paused, interrupted or crashed run.

    If the run is paused in another terminal, it continues there and this command returns at once.
    Otherwise it continues here. A run that used up its budget continues if --set raises the budget.
    """
    start = partial(labloop.resume, folder, overrides=overrides or (), trust=trust)
    _follow(partial(start, accept_devices=accept_devices, report=report), as_json)


def status(folder: RunFolder, as_json: Json = False) -> None:
    """Show the state, evidence and verdict of a run.

    This works while the run is running, and after it has ended.
    """
    _show_run(labloop.status(folder), as_json)


def watch(
    folder: RunFolder,
    plain: Annotated[
        bool, flag("--plain", "Print the log line by line, instead of the full-screen view.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Follow a run on the screen, and pause, resume or stop it.

    Closing the view does not affect the run. Without a terminal, this prints the log until the
    run ends.
    """
    result = labloop.watch(folder, plain=plain or as_json)
    show(result, as_json, describe_status(result))


def pause(folder: RunFolder, as_json: Json = False) -> None:
    """Pause a run after the current measurement.

    The shutter stays closed while the run is paused. Continue it with labloop resume.
    """
    _show_run(labloop.pause(folder), as_json)


def stop(folder: RunFolder, as_json: Json = False) -> None:
    """End a run now.

    The command returns when the instrument is in a safe state. If an exposure is cut short, its
    counts are saved, but they are excluded from the analysis.
    """
    _show_run(labloop.stop(folder), as_json)


def simulate(
    study: StudyFile, seed: Seed = None, overrides: Overrides = None, as_json: Json = False
) -> None:
    """Start the simulated devices of a study, for your scripts.

    This prints the address of each device. The devices accept connections from this computer
    only, until you press Ctrl+C. A dry run does not need this command.
    """
    with labloop.simulate(study, seed=seed, overrides=overrides or ()) as addresses:
        lines = (f"{role}: {address}" for role, address in addresses.items())
        show({"addresses": addresses}, as_json, "\n".join(lines))
        note("The simulated devices are running. Press Ctrl+C to stop them.")
        while True:
            time.sleep(3600)


def _log(begin_step: Callable[[str | None], None], event: Event) -> None:
    if event.kind == "state":
        begin_step(_COMPUTING.get(event.data["state"]))
    elif not is_routine(event):
        begin_step(None)
    if not is_routine(event) and event.kind != "ended":
        level = "" if event.level == "info" else f"{event.level}: "
        clock = time.strftime("%H:%M:%S", time.localtime(event.time))
        typer.echo(one_line(f"{clock} {level}{event.message}"))


def _follow(job: Callable[..., RunStatus], as_json: bool) -> None:
    """Show how a run ended, even where that was by a fault or by Ctrl+C."""
    try:
        with in_steps() as begin_step:
            result = job(on_event=partial(_log, begin_step))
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
