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
    """Say what to measure next. A study starts a new run in `out`; a run's folder carries on.

    Returns the run's status with `setting` (None once it has stopped), `reason` and `settings`,
    which holds the whole batch. With `csv`, they are in random order, and written to that file.
    """
    require_batch_size(batch)
    if isinstance(source, Study) or not is_run(source):
        if out is not None and (Path(out) / JOURNAL).exists():
            command = command_line(["labloop", "suggest", Path(out)])
            raise InputError(
                f"{out}: already holds a run, which is never overwritten; "
                f"carry it on with `{command}`, or give another --out"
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
                f"--set {override}: a run that has begun takes only {' and '.join(keys)}; "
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
        notices = [*notices, f"To measure more, raise the budget: give `labloop suggest` {more}."]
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
        return "no more fit stop.max_measurements"
    limits = ["stop.max_hours"] * (run.study.stop.max_hours is not None)
    limits += ["design.once"] * run.study.space.once + ["design.replicates"] * (replicates > 1)
    return f"no more fit {' and '.join(limits) or 'the study'}"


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
    """Record what was measured, and return the run's status with the next suggestion.

    Give `values`, or a `file`: a saved decay, a column of values or a table of settings and
    outcomes, as text or a workbook. Nothing is recorded unless all of it is sound. A file that was
    told before is refused, unless it is told `again`. In place of all these, `at` may be a
    DataFrame of settings and outcomes.
    """
    if (values is not None) + (file is not None) + is_frame(at) != 1:
        raise InputError("give the outcome as --value Y... or as --file F, but not both")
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
            raise InputError("tell this study a file that the instrument saved, with --file")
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


def retract(
    run: Path | str,
    number: int | None = None,
    reason: str = "",
    *,
    trust: bool = False,
    study: Study | None = None,
) -> Suggestion:
    """Leave out the measurement of this number, or else the latest. Its values stay on record."""
    with open_run(run, write=True, trust=trust, study=study) as opened:
        if number is None:
            sound = [n for n, each in enumerate(opened.measurements, 1) if not each.suspect]
            if not sound:
                raise InputError(f"{run}: there is no measurement to retract")
            number = sound[-1]
        opened.retract(number, reason)
        return {**next_step(opened), "retracted": number}
