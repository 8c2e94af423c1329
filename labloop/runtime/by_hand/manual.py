"""The loop for experiments done by hand: suggest, tell and retract, on a run's journal."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Union

from numpy.typing import ArrayLike

from labloop import design
from labloop.campaign.batches import BatchProposal, as_chosen, require_batch_size
from labloop.campaign.proposal import Proposal
from labloop.campaign.telling import new_in, rows_in
from labloop.core.errors import InputError
from labloop.core.measurement import Setting
from labloop.core.progress import with_progress
from labloop.core.results import EventData, Suggestion
from labloop.core.shell import command_line
from labloop.core.wording import count
from labloop.runtime.attached import BUDGET
from labloop.runtime.by_hand.worklists import read_told, require_free, write_worklist
from labloop.runtime.journal.reader import JOURNAL
from labloop.runtime.runs import Run, create_run, limits_of, open_run, stored_inputs, stored_study
from labloop.runtime.states import State, enter
from labloop.runtime.status import status
from labloop.runtime.trust import admit, remember
from labloop.study.load import as_study
from labloop.study.study import Study
from labloop.tables.frames import FRAME, is_frame

if TYPE_CHECKING:
    from pandas import DataFrame

_BEST_PAIRS = 5


def is_run(source: Study | Path | str) -> bool:
    return not isinstance(source, Study) and Path(source).is_dir()


def refuse_study_options(run: object, **options: object) -> None:
    """Refuse options that would change the study of a run that has begun."""
    if given := [name for name, value in options.items() if value not in (None, (), [])]:
        raise InputError(
            f"{run}: this run has its own study and seed; leave out --{', --'.join(given)}"
        )


@with_progress("Choosing what to measure")
def suggest(
    source: Study | Path | str,
    out: Path | str | None = None,
    *,
    batch: int = 1,
    csv: Path | str | None = None,
    seed: int | None = None,
    overrides: Sequence[str] = (),
    trust: bool = False,
    study: Study | None = None,
) -> Suggestion:
    """Suggest what to measure next, when you measure by hand.

    Parameters
    ----------
    source
        A study or its file, to start a new run. Or the folder of a run, to continue it.
    out
        A new or empty folder for a new run. The default is ``runs/STUDY-DATE-TIME``.
    batch
        The number of measurements to choose together, at most 384.
    csv
        Write the settings to this worklist, in random order.
    seed
        The seed of the random numbers, for a new run. The default is a random seed.
    overrides
        Changes to the study file, each as ``"KEY=VALUE"``, such as ``"stop.max_hours=2"``.
        An existing run accepts only ``stop.max_measurements`` and ``stop.max_hours``.
    trust
        Allow the Python code in a run from another user or computer to be executed.
    study
        The study that the run began with. Needed only if its Python models could not be stored.

    Returns
    -------
    Suggestion
        The run's `status`, with the next ``setting`` and the ``reason`` for it. ``settings`` lists
        the whole batch. If the run has stopped, ``setting`` is None.
    """
    require_batch_size(batch)
    if isinstance(source, Study) or not is_run(source):
        if out is not None and (Path(out) / JOURNAL).exists():
            command = command_line(["labloop", "suggest", Path(out)])
            raise InputError(
                f"{out}: already contains a run, which is never overwritten; "
                f"continue it with `{command}`, or give another --out"
            )
        new = as_study(source, overrides)
        if csv is not None:
            require_free(Path(csv), new, new.earlier)
        folder = create_run(new, out, seed)
    else:
        refuse_study_options(source, out=out, seed=seed)
        folder = Path(source)
        if overrides:
            _change_budget(folder, overrides, trust, study)
    with open_run(folder, write=True, trust=trust, study=study) as run:
        if csv is not None:
            require_free(Path(csv), run.study, [*run.study.earlier, *run.measurements])
        suggestion = next_step(run)
        if batch > 1 and suggestion["setting"]:
            _add_batch(run, suggestion, batch, shuffled=csv is not None)
        if csv is not None and suggestion["settings"]:
            write_worklist(Path(csv), run.study, suggestion["settings"])
            suggestion["worklist"] = str(csv)
        elif csv is not None:
            suggestion["notices"].append(f"The run has stopped, so {csv} is not written.")
    return suggestion


def _change_budget(
    folder: Path, overrides: Sequence[str], trust: bool, study: Study | None
) -> None:
    keys = [f"stop.{key}" for key in BUDGET]
    for override in overrides:
        if override.partition("=")[0].strip() not in keys:
            raise InputError(
                f"--set {override}: an existing run accepts only {' and '.join(keys)}; "
                "for other changes, make a new run from its data with `labloop reanalyse`"
            )
    with open_run(folder, write=True, trust=trust, study=study) as run:
        journal, header = run.writer, run.journal.header
        trusted = admit(stored_inputs(journal), folder, trust)
        with stored_study(journal, overrides, trusted=trusted) as changed, journal.transaction():
            limits, stated = limits_of(changed), (*header.overrides, *overrides)
            journal.amend(replace(header, overrides=stated, limits=limits), overrides)
            if trusted:
                remember(stored_inputs(journal))
            ended = journal.last("state", "ended")
            if ended and ended.data.get("stop_reason") == "budget":
                enter(journal, State.WAITING)


def next_step(run: Run, notices: Sequence[str] = ()) -> Suggestion:
    """Take in what has been recorded, and return the status with the next setting."""
    event = run.decide()
    decision: EventData = event.data if event.kind == "decision" else {}
    if event.data.get("stop_reason") == "budget":
        more = "--set stop.max_measurements=N or --set stop.max_hours=H"
        notices = [
            *notices,
            f"To measure more, raise the budget: use `labloop suggest` with {more}.",
        ]
    return {
        **status(run.journal.folder),
        "setting": decision.get("setting"),
        "kind": decision.get("kind"),
        "reason": decision.get("reason"),
        "utility_name": decision.get("utility_name"),
        "utility": decision.get("utility"),
        "utility_error": decision.get("utility_error"),
        "saturated": decision.get("saturated"),
        "settings": [decision["setting"]] if decision else [],
        "needs_file": run.study.experiment.read_outcome is not None,
        "notices": list(notices),
    }


def _add_batch(run: Run, suggestion: Suggestion, size: int, shuffled: bool) -> None:
    batch = run.campaign.ask(size, shuffled=shuffled)
    if not isinstance(batch, BatchProposal):
        return
    members = [{"setting": m.setting, "kind": m.kind, "reason": m.reason} for m in batch.members]
    run.writer.append("batch", f"A batch of {len(members)}: {batch.reason}.", {"members": members})
    suggestion |= {
        "setting": batch.setting,
        "settings": [*batch.settings],
        "reason": batch.reason,
        "utility_name": batch.utility_name,
        "utility": batch.utility,
        "utility_error": batch.utility_error,
        "saturated": batch.saturated,
    }
    if len(members) < size:
        suggestion["notices"].append(
            f"The batch has {count(len(members), 'measurement')}, not {size}: {_limit(run, batch)}."
        )
    if (pairs := batch.pairs or _pairs(run, batch)) is not None:
        suggestion["best_pairs"] = [
            {"settings": [first, second], "utility": value}
            for first, second, value in pairs.best(_BEST_PAIRS)
        ]
        suggestion["pair_map"] = {"candidates": pairs.candidates, "values": pairs.values.tolist()}


def _limit(run: Run, batch: BatchProposal) -> str:
    state, replicates = run.campaign.state(), run.study.replicates
    if state.measurements_left < len(batch.members) + replicates:
        return "more would exceed stop.max_measurements"
    limits = ["stop.max_hours"] * (run.study.stop.max_hours is not None)
    limits += ["design.once"] * run.study.space.once + ["design.replicates"] * (replicates > 1)
    return f"it is limited by {' and '.join(limits) or 'the study'}"


def _pairs(run: Run, batch: BatchProposal) -> design.PairMap | None:
    """Value every pair for the JSON, where the batch was not itself grown from pairs."""
    if sum(member.kind == "utility" for member in batch.members) < 2 * run.study.replicates:
        return None
    state = run.campaign.state()
    return design.choose_batch(
        state.ensemble,
        state.search,
        state.criterion,
        2,
        state.rng("pairs"),
        taken=state.record.taken,
    ).pairs


@with_progress("Adding the data")
def tell(
    run: Path | str,
    at: Union[Setting, "DataFrame", None] = None,
    values: ArrayLike | None = None,
    *,
    file: Path | str | None = None,
    column: str | Sequence[str] = (),
    sheet: str | None = None,
    sd: float | None = None,
    again: bool = False,
    trust: bool = False,
    study: Study | None = None,
) -> Suggestion:
    """Enter a measurement that you made by hand.

    Give one of `values`, `file` or a DataFrame. If any part is invalid, nothing is recorded.

    Parameters
    ----------
    run
        The folder of the run.
    at
        The setting, such as ``{"x": 2}``. Or a DataFrame with a column for each design variable and
        one for the readings.
    values
        The reading. Give several numbers for replicates, or for a reading with several values.
    file
        A saved decay, a column of values, or a table of settings and readings (CSV or a workbook).
    column
        The column or columns that have the readings. The default is the one named "value", or else
        the only other column of numbers.
    sheet
        The sheet of the workbook, if more than one has the right columns.
    sd
        The standard deviation of this reading. The default is the noise that the study gives.
    again
        Accept a file even if it looks like one that was entered before.
    trust
        Allow the Python code in a run from another user or computer to be executed.
    study
        The study that the run began with. Needed only if its Python models could not be stored.

    Returns
    -------
    Suggestion
        The run's status with the next setting, as from `suggest`. ``notices`` lists skipped rows.
    """
    if (values is not None) + (file is not None) + is_frame(at) != 1:
        raise InputError("give the reading as --value Y... or as --file F, but not both")
    columns = [column] if isinstance(column, str) else list(column)
    if values is not None and (columns or sheet):
        raise InputError("--column and --sheet say where in a file the values are; add --file F")
    with open_run(run, write=True, trust=trust, study=study) as opened:
        opened.update()
        if is_frame(at):
            rows = rows_in(at, opened.study, columns, sd)
            measurements, notices = new_in(rows, FRAME, opened.campaign, again)
        elif file is not None:
            measurements, notices = read_told(
                opened, Path(file), at or {}, columns, sheet, sd, again
            )
        elif opened.study.experiment.read_outcome:
            raise InputError(
                "this study needs a file that the instrument saved; give it with --file"
            )
        else:
            details = {} if sd is None else {"sd": sd}
            measurements, notices = (
                [opened.campaign.measurement_at(at or {}, values, **details)],
                [],
            )
        batched = _batched(opened)
        with opened.writer.transaction():
            for measurement in measurements:
                opened.record(as_chosen(measurement, batched))
        return next_step(opened, notices)


def _batched(run: Run) -> list[Proposal]:
    batches = run.journal.events(kinds=["batch"])
    members = [member for batch in batches for member in batch.data["members"]]
    return [Proposal(each["kind"], each["reason"], each["setting"]) for each in members]


@with_progress("Fitting again")
def retract(
    run: Path | str,
    number: int | None = None,
    reason: str = "",
    *,
    trust: bool = False,
    study: Study | None = None,
) -> Suggestion:
    """Exclude a measurement from the analysis. It stays in the journal, marked as retracted.

    Parameters
    ----------
    run
        The folder of the run.
    number
        The number of the measurement, counting from 1. The default is the latest one.
    reason
        Why you exclude it. This is saved in the journal.
    trust
        Allow the Python code in a run from another user or computer to be executed.
    study
        The study that the run began with. Needed only if its Python models could not be stored.

    Returns
    -------
    Suggestion
        The run's new status with the next setting, as from `suggest`.
    """
    with open_run(run, write=True, trust=trust, study=study) as opened:
        if number is None:
            sound = [n for n, each in enumerate(opened.measurements, 1) if not each.suspect]
            if not sound:
                raise InputError(f"{run}: there is no measurement to retract")
            number = sound[-1]
        opened.retract(number, reason)
        return {**next_step(opened), "retracted": number}
