"""A run's one SQLite file: its study, every event in order, and every raw measurement.

NumPy is imported only where counts are handled, which keeps `labloop status` quick.
"""

import json
import math
import shutil
import sqlite3
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, Self

from labloop.core.arguments import checked
from labloop.core.errors import InputError, LabloopError
from labloop.core.results import EventData

if TYPE_CHECKING:
    from labloop.core.measurement import Measurement

FORMAT_VERSION = 1
JOURNAL = "journal.sqlite"
LOG = f"{JOURNAL}-wal"
# "LOOP" in ASCII, by which SQLite tools can tell a journal from another database.
APPLICATION_ID = 0x4C4F4F50
# An empty table. It exists from just before the write-ahead log starts until its first transaction.
NO_LOG_YET = "no_log_yet"
# A table with the last event's number when a writer closed. If it is the last, nothing is missing.
CLOSED_AT = "closed_at"


class JournalError(LabloopError):
    """The journal cannot be written, as on a full disk. What it already holds is intact."""

    exit_status = 3


class MissingLogWarning(UserWarning):
    """A journal was copied without its write-ahead log, and may lack the end of the run."""


@dataclass(frozen=True)
class Event:
    """Something that happened in a run.

    Attributes
    ----------
    seq
        Its number in the journal, from 1 without gaps. None for an event that is not saved.
    time
        When it happened, in seconds since the Unix epoch.
    kind
        Such as "decision", "measurement", "update", "incident" or "ended".
    level
        "info", "warning" or "error".
    message
        What happened, as a sentence.
    data
        The same for a program. The keys depend on `kind`.
    """

    seq: int | None
    time: float
    kind: str
    level: str = "info"
    message: str = ""
    data: EventData = field(default_factory=EventData)

    @property
    def is_trouble(self) -> bool:
        """Whether something went wrong. A caution or a request to the operator is as planned."""
        is_planned = self.kind == "caution" or self.data.get("kind") == "operator"
        return self.level != "info" and not is_planned


@dataclass(frozen=True)
class Header:
    """What a run was started from.

    Attributes
    ----------
    source, text, overrides
        The study file's path at the time, its TOML, and the `--set` values.
    limits
        The stopping rules' `threshold`, `decisive`, `max_measurements` and `max_hours`.
    """

    name: str
    source: str
    text: str
    overrides: Sequence[str]
    seed: int
    versions: Mapping[str, str]
    created: float
    limits: Mapping[str, float | None]


def plain(value: object) -> Any:
    """Return `value` as strict JSON's types, with None for NaN and the infinities."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value if value is None or isinstance(value, int | str) else str(value)


def connect(path: Path, mode: str) -> sqlite3.Connection:
    # An empty authority keeps Windows's network paths legal in the URI.
    location = path.absolute().as_uri().removeprefix("file://")
    slashes = "" if location.startswith("/") else "//"
    return sqlite3.connect(
        f"file://{slashes}{location}?mode={mode}",
        uri=True,
        timeout=10,
        isolation_level=None,
        check_same_thread=False,
    )


class Journal:
    """Reads a run's journal. This is safe while the run is going, and does not slow it down.

    Use it in a `with` block, or call `close`.

    Parameters
    ----------
    folder
        The run's folder.

    Attributes
    ----------
    missing
        A warning if the journal was copied without its write-ahead log, and otherwise None.
    """

    @checked
    def __init__(self, folder: Path | str) -> None:
        self.folder = Path(folder)
        self.path = self.folder / JOURNAL
        if not self.path.is_file():
            raise InputError(
                f"{self.folder}: not a run, because it has no {JOURNAL}; "
                "give the folder that `labloop run` or `labloop suggest` made"
            )
        with ExitStack() as stack:
            with self._explained():
                self._db = self._open(stack)
            self._check_format()
            self.missing = self._what_is_missing()
            self._begin(stack)
            self._resources = stack.pop_all()

    def _open(self, stack: ExitStack) -> sqlite3.Connection:
        try:
            db = stack.enter_context(closing(connect(self.path, "ro")))
            db.execute("PRAGMA schema_version")
            return db
        except sqlite3.OperationalError as error:
            if error.sqlite_errorname.startswith("SQLITE_BUSY"):
                raise
        # To recover from a crash SQLite writes beside the file, which some storage forbids.
        scratch = stack.enter_context(
            TemporaryDirectory(prefix="labloop-", ignore_cleanup_errors=True)
        )
        for name in (JOURNAL, LOG, f"{JOURNAL}-journal"):
            if (self.folder / name).exists():
                shutil.copyfile(self.folder / name, Path(scratch, name))
        return stack.enter_context(closing(connect(Path(scratch, JOURNAL), "rw")))

    def _begin(self, stack: ExitStack) -> None:
        if self.missing:
            warnings.warn(f"{self.folder}: {self.missing}", MissingLogWarning, stacklevel=1)

    def _uses_log(self) -> bool:
        return self._rows("PRAGMA journal_mode") == [("wal",)]

    def _has_table(self, name: str) -> bool:
        return bool(self._rows("SELECT 1 FROM sqlite_master WHERE name = ?", name))

    def _has_log(self) -> bool:
        # Merely reading a journal that lacks its log leaves an empty one.
        with suppress(FileNotFoundError):
            return (self.folder / LOG).stat().st_size > 0
        return False

    def _what_is_missing(self) -> str | None:
        # Tested in the order of a writer's own steps, since one may be starting now.
        if not self._uses_log() or self._has_table(NO_LOG_YET) or self._has_log():
            return None
        # A reader that is open when a run ends keeps the file in this mode, and may delete the log.
        seq = self.last_seq()
        if self._has_table(CLOSED_AT) and self._rows(f"SELECT seq FROM {CLOSED_AT}") == [(seq,)]:
            return None
        last = self._events("seq = ? AND kind = 'ended'", seq)
        if last and last[0].data["state"] == "finished":
            return None
        return (
            f"The journal's log, {LOG}, is missing. Measurements here: {self.count()}. The log may "
            "hold later ones. If the original folder has that file, copy the whole folder again."
        )

    def _check_format(self) -> None:
        if self._rows("PRAGMA application_id") != [(APPLICATION_ID,)]:
            raise InputError(f"{self.path}: not a labloop journal")
        [(version,)] = self._rows("PRAGMA user_version")
        if version > FORMAT_VERSION:
            raise InputError(
                f"{self.path}: written in format {version} by a later release, and this one "
                f"reads up to format {FORMAT_VERSION}; upgrade labloop"
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the journal's file."""
        self._resources.close()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.DatabaseError, OSError) as error:
            raise InputError(
                f"{self.path}: cannot be read ({error}); if this is a copy, "
                f"copy the whole folder again, with {LOG} if it has one"
            ) from None

    def _rows(self, query: str, *arguments: object) -> list[Any]:
        with self._explained():
            return self._db.execute(query, arguments).fetchall()

    def _events(self, condition: str, *arguments: object) -> list[Event]:
        rows = self._rows(f"SELECT * FROM events WHERE {condition}", *arguments)
        return [
            Event(seq, when, kind, level, message, json.loads(data))
            for seq, when, kind, level, message, data in rows
        ]

    def _measurements(self, query: str, *arguments: object) -> list["Measurement"]:
        from labloop.runtime.journal.rows import unpack

        return [unpack(*row) for row in self._rows(query, *arguments)]

    @property
    def header(self) -> Header:
        """What the run was started from: its study, seed, limits and software versions."""
        return Header(**json.loads(self._rows("SELECT data FROM header")[0][0]))

    def files(self) -> dict[str, bytes]:
        """Return the study's input files, by the names that it gives them."""
        return dict(self._rows("SELECT name, content FROM files"))

    def events(self, after: int = 0, kinds: Sequence[str] = ()) -> list[Event]:
        """Return the events after event number `after`. `kinds` selects some kinds of event."""
        of_kind = f"AND kind IN ({', '.join('?' * len(kinds))})" if kinds else ""
        return self._events(f"seq > ? {of_kind} ORDER BY seq", after, *kinds)

    def last(self, *kinds: str) -> Event | None:
        """Return the latest event of any of these kinds, or None if there is none."""
        found = [
            event
            for kind in kinds
            for event in self._events("kind = ? ORDER BY seq DESC LIMIT 1", kind)
        ]
        return max(found, key=lambda event: event.seq or 0, default=None)

    def last_seq(self) -> int:
        """Return the number of the latest event, or 0 if there is none."""
        return int(self._rows("SELECT coalesce(max(seq), 0) FROM events")[0][0])

    def by_number(self, kind: str, key: str) -> dict[int, Any]:
        """Return `data[key]` of each event of this kind, by the number of its measurement."""
        query = (
            "SELECT json_extract(data, '$.number'), json_extract(data, ?) "
            "FROM events WHERE kind = ? ORDER BY seq"
        )
        return dict(self._rows(query, f"$.{key}", kind))

    def count(self) -> int:
        """Return how many measurements there are, suspect ones included."""
        return int(self._rows("SELECT coalesce(max(number), 0) FROM measurements")[0][0])

    def measurements(self) -> list["Measurement"]:
        """Return every measurement in order. `suspect` says why one is excluded, if it is."""
        query = "SELECT facts, raw, retracted FROM measurements ORDER BY number"
        return self._measurements(query)

    def measurement(self, number: int) -> "Measurement":
        """Return one measurement. The first has the number 1."""
        query = "SELECT facts, raw, retracted FROM measurements WHERE number = ?"
        if not (found := self._measurements(query, number)):
            raise InputError(
                f"{self.folder}: there is no measurement {number}; the run has {self.count()}"
            )
        return found[0]

    def partial(self) -> "Measurement | None":
        """Return the counts so far of the exposure under way, or None if there is none."""
        return next(iter(self._measurements("SELECT facts, raw FROM partial")), None)

    def snapshot(self, release: str) -> bytes | None:
        """Return the saved posteriors, if this release of labloop saved them, or else None.

        They are only a cache. Another release may store them differently, so it fits again.
        """
        rows = self._rows("SELECT content FROM snapshot WHERE release = ?", release)
        return rows[0][0] if rows else None
