"""Where a run stands, read from its journal alone."""

import json
from collections.abc import Mapping
from pathlib import Path

from labloop.core.results import EventData, NumberedEntry, RunStatus, Standing, Stop
from labloop.core.shell import command_line
from labloop.runtime.journal.reader import Journal
from labloop.runtime.messages.live import find_live
from labloop.runtime.states import AT_REST, State


def status(folder: Path | str) -> RunStatus:
    """Return the state, verdict, evidence and measurements of the run in `folder`.

    The result is the dictionary that ``labloop status --json`` prints. The run may be running.
    """
    # Asked before the journal is read, so that a run which ends in between is not called crashed.
    live = find_live(folder) is not None
    with Journal(folder) as journal:
        header = journal.header
        latest = journal.last("state", "ended")
        update = journal.last("update")
        measurements = _measurements(journal)
        rows = journal.by_number("measurement", "details.row")
    state = latest.data["state"] if latest else State.WAITING.value
    ending: EventData = latest.data if latest and latest.kind == "ended" else {}
    standing: Standing = update.data["summary"] if update else {"hypotheses": {}}
    stop = stop_of(ending)
    if outlier := ending.get("summary", standing).get("outlier"):
        # Added on reading, since the folder may have moved.
        command = command_line(["labloop", "retract", Path(folder), str(outlier)])
        place = _place(json.loads(rows.get(outlier) or "{}"))
        stop["explanation"] = f"{stop['explanation']}; {place}if it is a mistake, run `{command}`"
    return {
        **standing,
        **ending.get("summary", standing),
        "run": str(folder),
        "name": header.name,
        "seed": header.seed,
        "state": state if live or state in AT_REST else "crashed",
        "live": live,
        "missing": journal.missing,
        **stop,
        "measurements": measurements,
        "instrument_seconds": sum(entry["seconds"] for entry in measurements),
    }


def _place(row: Mapping[str, object]) -> str:
    """Say where in a table a measurement stood, with the first of the user's own cells."""
    if not isinstance(columns := row.get("columns"), dict):
        return ""
    label = next((f"{name} {cell[:40]}, on " for name, cell in columns.items() if cell), "")
    return f"it is {label}line {row['line']} of {row['file']}; "


def _measurements(journal: Journal) -> list[NumberedEntry]:
    decide_seconds = journal.by_number("decision", "decide_seconds")
    update_seconds = journal.by_number("update", "update_seconds")
    retracted = journal.by_number("retraction", "reason")
    taken = [event.data for event in journal.events(kinds=["measurement"])]
    return [
        {
            "number": each["number"],
            "setting": each["setting"],
            "seconds": each["seconds"],
            "total": each["total"],
            "value": each["value"],
            "suspect": retracted.get(each["number"], each["suspect"]),
            "decide_seconds": decide_seconds.get(each["number"], 0.0),
            "update_seconds": update_seconds.get(each["number"], 0.0),
        }
        for each in taken
    ]


def stop_of(ending: EventData) -> Stop:
    return {
        "stop_reason": ending.get("stop_reason"),
        "verdict": ending.get("verdict"),
        "explanation": ending.get("explanation"),
    }
