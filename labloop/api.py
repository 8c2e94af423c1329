"""Running and steering, joined to the log file, alerts and report that go with a run."""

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
    """Run the closed loop to its end, and return the run's `status`.

    `study` is a file, or comes from `build_study` or `load_study`. An `instrument` takes the place
    of the study's own: an object with `measure` and `make_safe`, or a function.

    `on_event` is called from another thread with each event as it is journalled. A fault raises
    its error and Ctrl+C raises KeyboardInterrupt, each once the rig is safe and the run is fit to
    be resumed, and each with the run's status as its `status`.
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
    """Tell a live run to carry on, and return at once; or else carry it on here, as `run` does.

    A run of a live `instrument` needs it again, or the `study` that holds it.
    A device whose identity differs from the journal's is refused, unless `accept_devices`.
    So is code in a run that this account did not make on this PC, unless you `trust` it.
    """
    if find_live(folder) is None:
        hooks = _hooks(on_event)
        ending = carry_on(Path(folder), overrides, hooks, accept_devices, trust, study, instrument)
        return _conclude(Path(folder), ending, report, trust)
    if overrides or accept_devices:
        option = "--set" if overrides else "--accept-devices"
        raise InputError(f"{folder}: is live; stop it first, then resume it with {option}")
    return _steer(folder, "resume")


def pause(folder: Path | str) -> RunStatus:
    """Have a live run pause after its current measurement, with the shutter closed."""
    return _steer(folder, "pause")


def stop(folder: Path | str) -> RunStatus:
    """End a live run, and wait until the rig is safe. An exposure under way keeps its counts."""
    stopping = find_live(folder)
    acknowledgement = send_command(folder, "stop")
    while stopping and find_live(folder) == stopping:
        time.sleep(0.05)
    if (result := status(folder))["state"] == "fault":
        raise InstrumentError(f"{folder}: has stopped, but {result['explanation']}")
    return {**result, "acknowledgement": acknowledgement}


def _steer(folder: Path | str, command: str) -> RunStatus:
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
        advice = f"The run is saved. Once that is mended: {_how_to_resume(folder)}"
        message = f"{ending['explanation'].rstrip('.')}. {advice}"
        failure = kinds.get(ending["exit_status"], LabloopError)(message)
        if trace := ending.get("trace"):
            failure.add_note(trace)
    failure.status = result  # type: ignore[attr-defined]
    raise failure
