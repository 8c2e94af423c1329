"""The sections of a report that say what happened, and how to do it again."""

import hashlib
from datetime import UTC, datetime
from pathlib import PureWindowsPath

from labloop.core.measurement import Measurement, Status
from labloop.core.shell import command_line
from labloop.core.wording import count, describe_duration, describe_setting, is_left_out
from labloop.reports.blocks import Blocks, Listing, Paragraph, TextTable
from labloop.reports.results import Results
from labloop.study.python.objects import BUILT_IN_PYTHON, MARK


def moment(unix_time: float) -> str:
    return datetime.fromtimestamp(unix_time, UTC).strftime("%Y-%m-%d %H:%M:%S UTC")


def faults(results: Results) -> Blocks:
    events = [
        event
        for event in results.journal.events(kinds=["incident", "command", "amendment", "ended"])
        if event.kind != "ended" or event.data["state"] != "finished"
    ]
    left_out = [each for each in results.summary["measurements"] if is_left_out(each["suspect"])]
    if not events and not left_out:
        yield Paragraph("There was no fault or intervention, and no measurement was excluded.")
    if left_out:
        yield Paragraph("These measurements are kept in the journal and the export, but not used.")
        yield TextTable(
            ["No.", "Setting", "Why it is excluded"],
            [
                [str(m["number"]), describe_setting(m["setting"]), str(m["suspect"])]
                for m in left_out
            ],
            n_words=3,
            title=count(len(left_out), "measurement") if len(left_out) > 15 else "",
        )
    if events:
        yield TextTable(
            ["When", "What happened"],
            [[moment(event.time), event.message] for event in events],
            n_words=2,
            title=count(len(events), "event") if len(events) > 15 else "",
        )


def repeating(results: Results) -> Blocks:
    journal = results.journal
    header = journal.header
    command = ["labloop", "run", PureWindowsPath(header.source).name, "--seed", str(header.seed)]
    if not journal.last("started"):
        command[1:2] = ["suggest"]
        command += ["--out", "again"]
    for override in header.overrides:
        command += ["--set", override]
    text = "With these versions and the same measurements, this makes the same decisions:"
    if "reanalysis" in (each.data["kind"] for each in journal.events(kinds=["incident"])):
        command[1:3] = ["reanalyse", "RUN", "--study", command[2]]
        text = "With these versions, this analyses the measurements of RUN in the same way:"
    yield Paragraph(text)
    in_python = header.text.startswith(BUILT_IN_PYTHON) or MARK in " ".join(header.overrides)
    arguments = "RUN, study=study" if command[1] == "reanalyse" else "study"
    call = f"labloop.{command[1]}({arguments}, seed={header.seed})"
    yield Listing(call if in_python else command_line(command))
    if journal.last("amendment"):
        yield Paragraph(
            "Some of those values were changed during the run, so early decisions may differ."
        )
    releases = ", ".join(f"{name} {each}" for name, each in header.versions.items())
    facts = [
        ["Started", moment(header.created)],
        ["Seed", str(header.seed)],
        ["Versions", releases],
    ]
    if started := journal.last("started"):
        facts += [[role.capitalize(), name] for role, name in started.data["devices"].items()]
    facts += [
        [f"File: {name}", f"SHA-256 {hashlib.sha256(content).hexdigest()}"]
        for name, content in journal.files().items()
    ]
    yield TextTable([], facts, n_words=2)
    yield Listing(header.text, title="The study file")
    for name, content in journal.files().items() if in_python else ():
        if name.endswith(".py"):
            yield Listing(content.decode(errors="replace"), title=f"The file {name}")

    if measurements := results.campaign.measurements:
        yield TextTable(
            ["No.", "Setting", "Why", results.presenter.outcome_heading, "Time"],
            [
                [
                    str(number),
                    describe_setting(each.setting),
                    _why(each, results.reasons[number]),
                    results.presenter.outcome(each),
                    describe_duration(each.seconds) if each.seconds else "–",
                ]
                for number, each in enumerate(measurements, 1)
            ],
            n_words=3,
            title="Every measurement, and why it was chosen",
        )


def _why(measurement: Measurement, reason: str) -> str:
    if measurement.status is Status.CALIBRATION:
        return "a calibration for the measurements that follow"
    return reason + " (excluded)" * bool(measurement.suspect)
