"""Starting and controlling a run, together with its log file, alerts and report."""

import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from labloop.console.alerts import alerts
from labloop.console.logfile import log_file
from labloop.core.errors import InputError, InstrumentError, LabloopError
from labloop.core.results import EventData, RunStatus
from labloop.core.shell import command_line
from labloop.runtime.journal.reader import Event, Journal
from labloop.runtime.messages.control import send_command
from labloop.runtime.messages.listeners import Hook
from labloop.runtime.messages.live import find_live
from labloop.runtime.status import status, stop_of
from labloop.runtime.supervisor.launch import carry_on, start
from labloop.study.python.objects import MARK

if TYPE_CHECKING:
    from labloop.study.study import Study

OnEvent = Callable[[Event], None] | None


def run(
    study: "Study | Path | str",
    out: Path | str | None = None,
    *,
    instrument: object = None,
    seed: int | None = None,
    overrides: Sequence[str] = (),
    on_event: OnEvent = None,
    report: bool = True,
) -> RunStatus:
    """Run a study: choose, measure and analyse until it stops.

    Parameters
    ----------
    study
        A study file, or a study from `build_study` or `load_study`.
    out
        A new or empty folder for the run. The default is ``runs/STUDY-DATE-TIME``.
    instrument
        Used instead of the study's own instrument. Give a function, or an object with the methods
        ``measure`` and ``make_safe``.
    seed
        The seed of the random numbers. The default is a random seed.
    overrides
        Changes to the study file, each as ``"KEY=VALUE"``, such as ``"stop.max_hours=2"``.
    on_event
        A function that is called with each event of the journal, from another thread.
    report
        Whether to write the HTML report at the end.

    Returns
    -------
    RunStatus
        The same as `status`, with the path of the ``report``.

    Raises
    ------
    InputError, InstrumentError, KeyboardInterrupt
        For invalid input, an instrument fault and Ctrl+C. The instrument is made safe first.
        If the run had started, the exception has its ``status``, and `resume` can continue it.
    """
    folder, ending = start(study, out, seed, overrides, _hooks(on_event), instrument)
    return _conclude(folder, ending, report, trust=False)


def resume(
    folder: Path | str,
    *,
    study: "Study | None" = None,
    instrument: object = None,
    overrides: Sequence[str] = (),
    accept_devices: bool = False,
    trust: bool = False,
    on_event: OnEvent = None,
    report: bool = True,
) -> RunStatus:
    """Continue a paused, interrupted or crashed run.

    If the run is paused in another process, it continues there and this returns at once.
    Otherwise it continues here, and this returns or raises as `run` does.

    Parameters
    ----------
    folder
        The folder of the run.
    study, instrument
        Python objects that the run began with but could not store. Give the instrument again, or
        the study that contains it.
    overrides
        Changes to the budget or the instrument, such as ``"stop.max_measurements=200"``.
    accept_devices
        Continue even if a device reports another identity than before.
    trust
        Allow the Python code in a run from another user or computer to be executed.
    on_event, report
        As for `run`.
    """
    if find_live(folder) is None:
        hooks = _hooks(on_event)
        ending = carry_on(Path(folder), overrides, hooks, accept_devices, trust, study, instrument)
        return _conclude(Path(folder), ending, report, trust)
    if overrides or accept_devices:
        option = "--set" if overrides else "--accept-devices"
        raise InputError(f"{folder}: is running; stop it first, then resume it with {option}")
    return _control(folder, "resume")


def pause(folder: Path | str) -> RunStatus:
    """Pause the run in `folder` after its current measurement, and return its `status` at once.

    The shutter stays closed until `resume` is called.
    """
    return _control(folder, "pause")


def stop(folder: Path | str) -> RunStatus:
    """End the run in `folder`, wait until the instrument is safe, and return the run's `status`.

    If an exposure is cut short, its counts are saved but excluded from the analysis.
    Raises `InstrumentError` if the safe state cannot be confirmed.
    """
    stopping = find_live(folder)
    acknowledgement = send_command(folder, "stop")
    while stopping and find_live(folder) == stopping:
        time.sleep(0.05)
    if (result := status(folder))["state"] == "fault":
        raise InstrumentError(f"{folder}: has stopped, but {result['explanation']}")
    return {**result, "acknowledgement": acknowledgement}


def _control(folder: Path | str, command: str) -> RunStatus:
    acknowledgement = send_command(folder, command)
    return {**status(folder), "acknowledgement": acknowledgement}


def _hooks(on_event: OnEvent) -> list[Hook]:
    hooks: list[Hook] = [log_file, alerts]
    if on_event:
        hooks.append(lambda folder: nullcontext(on_event))
    return hooks


def _how_to_resume(folder: Path) -> str:
    with Journal(folder) as journal:
        header = journal.header
    if any(MARK in text for text in (header.text, *header.overrides)):
        return f"labloop.resume({str(folder)!r}, study=study), or with instrument=..."
    return command_line(["labloop", "resume", folder])


def _conclude(folder: Path, ending: EventData, report: bool, trust: bool) -> RunStatus:
    result: RunStatus = {**status(folder), "state": ending["state"]}
    if result["stop_reason"] != ending.get("stop_reason") or not result["explanation"]:
        # The ending itself is missing from the journal if the disk filled up.
        result = {**result, **stop_of(ending)}
    # Ctrl+C asks for a prompt exit.
    if report and result["hypotheses"] and ending["state"] != "interrupted":
        try:
            from labloop.reports import page

            result["report"] = str(page.report(folder, trust=trust))
        except Exception as error:  # Its failure must not hide the verdict.
            result["report_error"] = f"{type(error).__name__}: {error}"
    if ending["state"] == "finished":
        return result
    failure: BaseException = KeyboardInterrupt()
    if ending["state"] == "fault":
        kinds = {kind.exit_status: kind for kind in (InputError, InstrumentError)}
        advice = f"The run is saved. After you fix this, continue with: {_how_to_resume(folder)}"
        message = f"{ending['explanation'].rstrip('.')}. {advice}"
        failure = kinds.get(ending["exit_status"], LabloopError)(message)
        if trace := ending.get("trace"):
            failure.add_note(trace)
    failure.status = result  # type: ignore[attr-defined]
    raise failure
