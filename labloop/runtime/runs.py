"""A run's folder as a study, a campaign and a history; and each step of it, journalled."""

import platform
import secrets
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache, cached_property
from importlib.metadata import version
from itertools import count, groupby
from pathlib import Path

from labloop.campaign.campaign import Campaign
from labloop.core.errors import InputError
from labloop.core.measurement import Measurement
from labloop.core.results import Standing
from labloop.core.wording import describe_decision, describe_evidence, describe_outcome
from labloop.runtime.attached import attach, keep_models, models_of, require_same_models
from labloop.runtime.journal.reader import Event, Header, Journal, plain
from labloop.runtime.journal.writer import JournalWriter, create_journal
from labloop.runtime.locks import own_journal
from labloop.runtime.messages.live import find_live
from labloop.runtime.states import State, current_state, end, ending, enter
from labloop.runtime.trust import admit, remember
from labloop.study.data.rows import ROW
from labloop.study.domain import stored_domain
from labloop.study.load import as_study, instrument_files, rebuilt_study
from labloop.study.python.keeping import for_keeping
from labloop.study.python.objects import Objects
from labloop.study.study import Study, StudyInputs

# The packages whose release can change a run's numbers or its talk with devices.
PACKAGES = ("labloop", "numpy", "scipy", "numba", "scikit-optimize", "pyvisa", "pyvisa-py", "pyzmq")


@cache
def versions() -> dict[str, str]:
    found = {package: version(package) for package in PACKAGES}
    return {**found, "python": platform.python_version(), "system": platform.system()}


def choose_seed(seed: int | None) -> int:
    if seed is not None and seed < 0:
        raise InputError(f"the seed must be 0 or more (found {seed})")
    return secrets.randbelow(2**31) if seed is None else seed


def create_run(
    study: Study | Path | str,
    out: Path | str | None = None,
    seed: int | None = None,
    overrides: Sequence[str] = (),
) -> Path:
    """Start a run's folder from a study or its file. Never overwrites a run."""
    study = as_study(study, overrides)
    inputs = for_keeping(study)
    header = Header(
        name=study.name,
        source=str(Path(inputs.path).absolute()),
        text=inputs.text,
        overrides=inputs.overrides,
        seed=choose_seed(seed),
        versions=versions(),
        created=time.time(),
        limits=limits_of(study),
    )
    folder = Path(out) if out is not None else _claim_folder(Path(inputs.path).stem)
    create_journal(folder, header, inputs.files)
    remember(replace(inputs, path=header.source))
    keep_models(header, inputs)
    return folder


def limits_of(study: Study) -> dict[str, float | None]:
    names = ("threshold", "decisive", "max_measurements", "max_hours")
    return {name: getattr(study.stop, name) for name in names}


def _claim_folder(stem: str) -> Path:
    base = f"runs/{stem}-{time.strftime('%Y%m%d-%H%M%S')}"
    names = (Path(base if attempt == 1 else f"{base}-{attempt}") for attempt in count(1))
    return next(folder for folder in names if not folder.exists())


@contextmanager
def stored_study(
    journal: Journal,
    overrides: Sequence[str] = (),
    edits: Mapping[str, bytes] | None = None,
    *,
    trusted: bool,
    objects: Objects | None = None,
) -> Iterator[Study]:
    """Build the study from the journal's copies of its files, which last as long as the block."""
    inputs = stored_inputs(journal, overrides)
    files, objects = {**inputs.files, **(edits or {})}, objects or inputs.objects
    with rebuilt_study(replace(inputs, files=files, objects=objects), trusted) as study:
        require_same_models(study, journal)
        yield study


def stored_inputs(journal: Journal, overrides: Sequence[str] = ()) -> StudyInputs:
    header, files = journal.header, journal.files()
    for amendment in journal.events(kinds=["amendment"]):
        for name, text in amendment.data.get("files", {}).items():
            files[name] = text.encode(errors="surrogateescape")
    overrides = (*header.overrides, *overrides)
    return StudyInputs(header.source, header.text, overrides, files, models_of(header))


def edited_files(journal: Journal, overrides: Sequence[str]) -> tuple[dict[str, bytes], list[str]]:
    """Return the instrument's Python files that now differ from the journal's copies.

    Those that also define a hypothesis are only named, since the evidence so far rests on them.
    """
    inputs = stored_inputs(journal, overrides)
    edits, held_back = {}, []
    for name, content, defines_hypothesis in instrument_files(inputs):
        if content == inputs.files.get(name):
            continue
        if defines_hypothesis:
            held_back.append(name)
        else:
            edits[name] = content
    return edits, held_back


def record_edits(
    journal: JournalWriter, edits: Mapping[str, bytes], held_back: Sequence[str]
) -> None:
    """Journal the new text of these files. Every earlier text stays where it is."""
    for name in held_back:
        message = (
            f"{name} has changed, but it defines a hypothesis, so the run keeps its own copy. To "
            "change the instrument's code, put it in a new file and name that with --set."
        )
        journal.incident("file", message)
    if edits:
        texts = {name: content.decode(errors="surrogateescape") for name, content in edits.items()}
        message = f"The instrument's code is changed: {', '.join(edits)}."
        journal.append("amendment", message, {"overrides": [], "files": texts})


def record(journal: JournalWriter, measurement: Measurement) -> int:
    """Journal a raw measurement, and return its number."""
    number, header = journal.count() + 1, journal.header
    outcome = describe_outcome(measurement, stored_domain(header.text, *header.overrides).describe)
    journal.add_measurement(measurement, f"Measurement {number}: {outcome}.")
    return number


def record_interrupted(journal: JournalWriter, cause: str) -> None:
    """Record an exposure that was cut short, if there is one, with the counts that it had."""
    if partial := journal.partial():
        record(journal, partial.interrupted(cause))


class Run:
    """A run's study, campaign and history. The steps need `open_run(..., write=True)`."""

    def __init__(self, journal: Journal, study: Study) -> None:
        self.journal = journal
        self.study = study

    @property
    def measurements(self) -> list[Measurement]:
        return self.journal.measurements()

    @cached_property
    def campaign(self) -> Campaign:
        # Read first: a live run's snapshot must not be ahead of the measurements.
        snapshot = self.journal.snapshot(versions()["labloop"])
        measurements = self.measurements
        if isinstance(self.journal, JournalWriter):
            # `update` takes in the rest, and journals what it finds.
            measurements = measurements[: self._updated()]
        return Campaign.restore(self.study, self.journal.header.seed, measurements, snapshot)

    @property
    def writer(self) -> JournalWriter:
        if not isinstance(self.journal, JournalWriter):
            raise InputError(f"{self.journal.folder}: is open for reading; open it with write=True")
        return self.journal

    def decide(self) -> Event:
        """Return the `decision` that is next to be measured, or the `ended` event."""
        self.update()
        latest = self.journal.last("decision", "update", "amendment")
        if current_state(self.journal) is State.FINISHED:
            latest = self.journal.last("ended")
        if latest and latest.kind in ("decision", "ended"):
            return latest
        if latest and latest.kind == "amendment":
            self.campaign.reconsider()
        proposal = self.campaign.ask()
        if proposal.setting is None:
            data = ending(
                State.FINISHED,
                proposal.stop_reason,
                proposal.reason,
                verdict=proposal.verdict,
                summary=self._final_summary(),
            )
            with self._with_snapshot():
                self._take_up_by_hand(unless=(State.DECIDING,))
                return end(self.writer, data)
        number = self.journal.count() + 1
        data = plain({**proposal.to_json(), "number": number})
        message = f"Decision {number}: {describe_decision(data)}."
        with self._with_snapshot():
            return self.writer.append("decision", message, data)

    def record(self, measurement: Measurement) -> int:
        """Journal a raw measurement, before any inference, and return its number."""
        with self.writer.transaction():
            self._take_up_by_hand(unless=(State.ACQUIRING,))
            return record(self.writer, measurement)

    def update(self) -> None:
        """Take in every measurement that has been recorded since the last update."""
        if self.journal.last("update") is None:
            start = time.perf_counter()
            standing = self.campaign.standing()
            with self._with_snapshot():
                self._append_update(0, standing, time.perf_counter() - start)
        # As read back, so that a resumed run is told exactly the same.
        number = self._updated()
        pending = map(self.journal.measurement, range(number + 1, self.journal.count() + 1))
        # The rows of one table are taken in together.
        for _, rows in groupby(pending, lambda each: each.details.get(ROW, {}).get("told", each)):
            campaign, together = self.campaign, list(rows)
            start, number = time.perf_counter(), number + len(together)
            campaign.tell_all(together)
            standing = campaign.standing()
            with self._with_snapshot():
                self._append_update(number, standing, time.perf_counter() - start)

    def retract(self, number: int, reason: str = "") -> None:
        """Leave a measurement out of inference, and refit."""
        if suspect := self.journal.measurement(number).suspect:
            raise InputError(f"measurement {number} is already excluded ({suspect})")
        start = time.perf_counter()
        if number <= self._updated():
            self.campaign.retract(number - 1)
        standing = self.campaign.standing()
        label = f"retracted: {reason}" if reason else "retracted"
        with self._with_snapshot():
            self._take_up_by_hand()
            self.writer.retract(number, label)
            self._append_update(self._updated(), standing, time.perf_counter() - start)
        self.update()

    def _updated(self) -> int:
        update = self.journal.last("update")
        return int(update.data["number"]) if update else 0

    def _append_update(self, number: int, standing: Standing, update_seconds: float) -> None:
        data = {
            "number": number,
            "update_seconds": update_seconds,
            "instrument_seconds": standing["instrument_seconds"],
            "summary": standing,
        }
        if number:
            message = f"Update {number}: {describe_evidence(standing)}."
        elif self.study.earlier:
            message = f"From the earlier measurements: {describe_evidence(standing)}."
        else:
            message = f"Starting from the priors of {', '.join(self.study.names)}."
        self.writer.append("update", message, data)

    def _final_summary(self) -> Standing:
        summary = self.campaign.summary(final=True)
        return plain({key: value for key, value in summary.items() if key != "measurements"})

    def _take_up_by_hand(self, unless: Sequence[State] = ()) -> None:
        if current_state(self.journal) not in (State.WAITING, *unless):
            enter(self.writer, State.WAITING)

    @contextmanager
    def _with_snapshot(self) -> Iterator[None]:
        """Commit the writes inside together with the campaign's state that goes with them."""
        snapshot = self.campaign.snapshot()
        with self.writer.transaction():
            self.writer.save_snapshot(versions()["labloop"], snapshot)
            yield


@contextmanager
def open_run(
    folder: Path | str, write: bool = False, *, trust: bool = False, study: Study | None = None
) -> Iterator[Run]:
    """Open a run for the length of a ``with`` block. It can be read even while it is running.

    The block's object has the run's ``study``, ``measurements``, ``campaign`` and ``journal``.

    Parameters
    ----------
    folder
        The folder of the run.
    write
        Open it for adding measurements too. The run must not be running.
    trust
        Allow the Python code in a run from another user or computer to be executed.
    study
        The study that the run began with. Needed only if its Python models could not be stored.
    """
    with ExitStack() as stack:
        journal = stack.enter_context(Journal(folder))
        if study:
            attach(journal, study)
        trusted = admit(stored_inputs(journal), journal.folder, trust)
        if write:
            journal.close()
            if live := find_live(folder):
                raise InputError(f"{folder}: is running, as process {live.pid}; stop it first")
            stack.enter_context(own_journal(Path(folder)))
            journal = stack.enter_context(JournalWriter(folder))
            record_interrupted(journal, "the run was cut off")
        yield Run(journal, stack.enter_context(stored_study(journal, trusted=trusted)))
