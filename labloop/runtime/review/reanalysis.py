"""A new run from an old one's data, under other priors, noise or hypotheses."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from labloop.campaign.proposal import CHOSEN
from labloop.core.errors import InputError
from labloop.core.measurement import Measurement
from labloop.core.progress import with_progress
from labloop.core.results import Suggestion
from labloop.core.user_code import files_named, strings_in
from labloop.core.wording import count
from labloop.models.memory import FROM_TABLE
from labloop.runtime.by_hand.manual import next_step
from labloop.runtime.journal.reader import JOURNAL, Journal
from labloop.runtime.provenance import Provenance, states_a_simulation
from labloop.runtime.runs import create_run, open_run, stored_inputs
from labloop.runtime.trust import admit
from labloop.study.data.earlier import objection
from labloop.study.data.repeats import are_copies
from labloop.study.document import locate_beside, stored_document
from labloop.study.load import KEEPS_ITS_INPUTS, as_study, rebuilt_study
from labloop.study.study import Study, StudyInputs
from labloop.study.variables import parse_setting


@with_progress("Analysing again")
def reanalyse(
    run: Path | str,
    out: Path | str | None = None,
    *,
    study: Study | Path | str | None = None,
    overrides: Sequence[str] = (),
    seed: int | None = None,
    trust: bool = False,
) -> Suggestion:
    """Make a new run from the measurements of an old one, with a changed study.

    Retracted measurements stay retracted. The old run is not changed.

    Parameters
    ----------
    run
        The folder of the old run.
    out
        A new or empty folder for the new run. The default is ``runs/STUDY-DATE-TIME``.
    study
        Another study, with the same design variables. The default is the study of the old run.
    overrides
        Changes to the study file, each as ``"KEY=VALUE"``, such as ``"stop.max_hours=2"``.
    seed
        The seed of the random numbers. The default is the seed of the old run.
    trust
        Allow the Python code in a run from another user or computer to be executed.

    Returns
    -------
    Suggestion
        The status of the new run, with its verdict or the next setting, as from `suggest`.
    """
    if out is not None and (Path(out) / JOURNAL).exists():
        raise InputError(
            f"{out}: already contains a run, which is never overwritten; give a new --out"
        )
    with Journal(run) as old, _new_study(old, study, overrides, trust) as new:
        inputs = stored_inputs(old)
        document = stored_document(inputs.text, inputs.path, inputs.overrides)
        measurements, notices = list(_copies(old, states_a_simulation(document))), []
        is_changed = study is not None or any(o.startswith("measurements") for o in overrides)
        if is_changed and are_copies(new.earlier, measurements):
            raise InputError(
                f"{run}: the new study's [[measurements]] repeat the run's own, which would count "
                "twice. Remove them from the study, because reanalyse copies those of the run"
            )
        # Only for this is the old study built, since its models may be lost or not trusted.
        if document.get("measurements") and not new.earlier:
            with open_run(run, trust=trust) as opened:
                earlier = opened.study.earlier
            measurements += [replace(m, details={**m.details, FROM_TABLE: True}) for m in earlier]
            notices.append(
                f"The new study omits the run's {count(len(earlier), 'earlier measurement')}. "
                "They are added after the other measurements."
            )
        elif study is not None and new.earlier:
            notices.append(
                f"The new run has this study's {count(len(new.earlier), 'earlier measurement')}, "
                "instead of any that the old study had."
            )
        measurements = [_for(new, each, run) for each in measurements]
        folder = create_run(new, out, old.header.seed if seed is None else seed)
    with open_run(folder, write=True, trust=True) as opened:
        with opened.writer.transaction():
            message = f"This is a new analysis of the measurements of {Path(run).resolve().name}."
            opened.writer.incident("reanalysis", message, "info")
            for measurement in measurements:
                opened.record(measurement)
        return next_step(opened, notices)


@contextmanager
def _new_study(
    old: Journal, study: Study | Path | str | None, overrides: Sequence[str], trust: bool
) -> Iterator[Study]:
    if study is not None:
        yield as_study(study, overrides)
        return
    # The new run will be this account's own, so even code that only measures needs trust now.
    stored, inputs = stored_inputs(old), stored_inputs(old, overrides)
    admit(stored, old.folder, trust, measuring=True)
    files = {**_new_files(stored, inputs), **stored.files}
    with rebuilt_study(replace(inputs, files=files)) as new:
        # What an earlier release took is excused, but not what the overrides have brought in.
        if overrides and any(KEEPS_ITS_INPUTS in each for each in new.objections):
            with rebuilt_study(stored) as before:
                if not any(KEEPS_ITS_INPUTS in each for each in before.objections):
                    raise InputError(new.objections[-1].removesuffix(KEEPS_ITS_INPUTS))
        yield new


def _new_files(stored: StudyInputs, changed: StudyInputs) -> dict[str, bytes]:
    """Read the files that only the overrides name. They lie beside the study's file."""
    before, after = (
        {*strings_in(document), *files_named(document)}
        for document in (stored_document(e.text, e.path, e.overrides) for e in (stored, changed))
    )
    files = {}
    for name in after - before:
        with suppress(InputError):  # Most such words are no file's name.
            files[name] = locate_beside(Path(stored.path), name).read_bytes()
    return files


def _copies(journal: Journal, simulated: bool) -> Iterator[Measurement]:
    """Yield the measurements, each with its origin and why it was chosen, so that checks count."""
    events = journal.events(kinds=["state", "measurement"])
    origins = Provenance(simulated, events).origins
    decisions = {each.data["number"]: each.data for each in journal.events(kinds=["decision"])}
    for number, measurement in enumerate(journal.measurements(), 1):
        details = {**measurement.details, "origin": origins[number].value}
        if (decision := decisions.get(number)) and decision["setting"] == measurement.setting:
            details.setdefault(CHOSEN, {"kind": decision["kind"], "reason": decision["reason"]})
        yield replace(measurement, details=details, number=number)


def _for(study: Study, measurement: Measurement, run: Path | str) -> Measurement:
    """Return a measurement as this study takes it. Its setting may lie outside the new ranges."""
    name = f"measurement {measurement.number}" if measurement.number else "an earlier measurement"
    place = f"{run}: the new study cannot use {name}"
    if measurement.suspect:  # It is not fitted, and a calibration's setting is not the design's.
        return measurement
    setting = parse_setting(measurement.setting, study.space.variables, place)
    measurement = replace(measurement, setting=setting)
    if reason := objection(measurement, study.analysis):
        raise InputError(f"{place}: {reason}")
    return measurement
