"""Starts or resumes a supervised run: the locks, the other processes and the hooks.

The study's layers are imported only once the worker is under way, so that the two processes
import them side by side.
"""

import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from labloop.core.errors import InputError
from labloop.core.results import EventData
from labloop.runtime.journal.reader import Journal
from labloop.runtime.journal.storage import require_local_disk
from labloop.runtime.journal.writer import JournalWriter
from labloop.runtime.locks import own_journal, own_rig, own_run
from labloop.runtime.messages.listeners import Hook, in_background
from labloop.runtime.supervisor.child import Child

if TYPE_CHECKING:
    from labloop.study.study import Study, StudyInputs

# What `resume --set` may change. None of it affects the analysis of the measurements so far.
AMENDABLE = (
    "stop.max_measurements",
    "stop.max_hours",
    "instrument.address",
    "instrument.comma",
    "instrument.function",
    "instrument.make_safe",
    "instrument.devices",
    "instrument.guards",
    "instrument.simulation.faults",
)


def start(
    source: "Study | Path | str",
    out: Path | str | None,
    seed: int | None,
    overrides: Sequence[str],
    hooks: Sequence[Hook],
    instrument: object = None,
) -> tuple[Path, EventData]:
    """Run a study to an ending. Return the run's folder and the data of its `ended` event."""
    require_local_disk(Path("runs" if out is None else out))
    from_file = isinstance(source, Path | str)
    with _watchdogs(ahead=from_file and instrument is None) as watchdogs, ExitStack() as stack:
        from labloop.runtime.runs import choose_seed, create_run, stored_study
        from labloop.study.load import as_study, rebuilt_study
        from labloop.study.python.building import with_instrument

        study = as_study(source, overrides)
        if instrument is not None:
            study = stack.enter_context(rebuilt_study(with_instrument(study.inputs, instrument)))
        seed = choose_seed(seed)
        stack.enter_context(_ready(study, seed, source if from_file else study.name))
        folder = create_run(study, out, seed)
        stack.enter_context(own_run(folder))
        journal = stack.enter_context(JournalWriter(folder))
        if objects := study.inputs.objects:
            # As it was stored, with the copies of its functions.
            study = stack.enter_context(stored_study(journal, trusted=True, objects=objects))
        return folder, _supervise(journal, study, watchdogs, hooks, since=0)


def carry_on(
    folder: Path,
    overrides: Sequence[str],
    hooks: Sequence[Hook],
    accept_devices: bool,
    trust: bool,
    given: "Study | None" = None,
    instrument: object = None,
) -> EventData:
    """Resume a run that has no live process. Return the data of its `ended` event."""
    with Journal(folder) as reader:
        latest = reader.last("state", "ended")
        if given:
            from labloop.runtime.attached import attach, changed_budget, live_instrument

            attach(reader, given)
            overrides = [*changed_budget(reader.header, given), *overrides]
            instrument = live_instrument(given) if instrument is None else instrument
    for override in overrides:
        key = override.partition("=")[0].strip()
        if not any(f"{key}.".startswith(f"{allowed}.") for allowed in AMENDABLE):
            raise InputError(
                f"--set {override}: a resumed run may change only {', '.join(AMENDABLE)}"
            )
    if latest and latest.data["state"] == "finished":
        reason = latest.data["stop_reason"]
        if reason != "operator" and not (reason == "budget" and overrides):
            if overrides:
                raise InputError(f"{folder}: has finished ({reason}); start a new run")
            return latest.data
    with own_run(folder), _watchdogs(ahead=instrument is None) as watchdogs, ExitStack() as stack:
        from labloop.runtime.runs import (
            edited_files,
            limits_of,
            record_edits,
            stored_inputs,
            stored_study,
        )
        from labloop.runtime.trust import admit, remember

        # A worker that outlived its supervisor is given time to close the shutter and leave.
        with own_journal(folder):
            journal = stack.enter_context(JournalWriter(folder))
        trusted = admit(stored_inputs(journal), folder, trust, measuring=True, overrides=overrides)
        header, since = journal.header, journal.last_seq()
        inputs = stored_inputs(journal, overrides)
        if instrument is not None:
            inputs = _reconnected(inputs, instrument, folder)
            overrides = inputs.overrides[len(header.overrides) :]
        edits, held_back = edited_files(journal, overrides)
        study = stack.enter_context(
            stored_study(journal, overrides, edits, trusted=trusted, objects=inputs.objects)
        )
        stack.enter_context(_ready(study, header.seed, folder))
        with journal.transaction():
            if overrides:
                changed = replace(
                    header, overrides=(*header.overrides, *overrides), limits=limits_of(study)
                )
                journal.amend(changed, overrides)
            record_edits(journal, edits, held_back)
            if trusted:
                remember(stored_inputs(journal))
        return _supervise(journal, study, watchdogs, hooks, since, accept_devices)


def _reconnected(inputs: "StudyInputs", instrument: object, folder: Path) -> "StudyInputs":
    from labloop.study.document import stored_document
    from labloop.study.python.building import with_instrument

    table = stored_document(inputs.text, inputs.path, inputs.overrides).get("instrument")
    kind = table.get("kind", "manual") if isinstance(table, dict) else "manual"
    if kind not in ("python", "manual"):
        raise InputError(
            f"{folder}: was measured by an instrument of kind {kind!r}, so a Python object cannot "
            "continue it; leave the instrument out, or start a new run"
        )
    return with_instrument(inputs, instrument)


@contextmanager
def _ready(study: "Study", seed: int, source: object) -> Iterator[None]:
    """Reject a study that cannot be measured, and reserve its devices."""
    from labloop.instruments.manual import ManualRig

    if isinstance(study.rig, ManualRig):
        raise InputError(
            f"{source}: this study is measured by hand; use `labloop suggest` and `labloop tell`. "
            "To run it automatically, add an [instrument] table (in Python, instrument=...). "
            "For decays that other software saves, that table can have a watch_folder"
        )
    study.require_measurable()
    with own_rig(study.rig.resources):
        # The worker serves any simulation. Try it first, so that an invalid one leaves no run.
        with study.rig.serve(seed):
            pass
        yield


@contextmanager
def _watchdogs(ahead: bool) -> Iterator[Iterator[Child]]:
    """Yield an endless supply of new watchdogs. With `ahead`, the first one starts now."""
    with in_background(lambda text: print(text, file=sys.stderr)) as show:
        start_one = partial(Child, "watchdog", show)
        started = [start_one()] if ahead else []
        try:
            yield chain(started, iter(start_one, None))
        finally:
            for watchdog in started:
                watchdog.end()


def _supervise(
    journal: JournalWriter,
    study: "Study",
    watchdogs: Iterator[Child],
    hooks: Sequence[Hook],
    since: int,
    accept_devices: bool = False,
) -> EventData:
    from labloop.runtime.supervisor.supervisor import Supervisor

    with ExitStack() as stack:
        listeners = [
            stack.enter_context(in_background(stack.enter_context(hook(journal.folder))))
            for hook in hooks
        ]
        rig = study.rig
        if not study.inputs.objects:
            return Supervisor(journal, rig, watchdogs, listeners, since, accept_devices).run()
        from labloop.runtime.supervisor.resident import Resident

        resident = Resident(study, journal.header.seed)
        supervisor = Supervisor(journal, rig, iter([resident]), listeners, since, accept_devices)
        return resident.serve(supervisor.run)
