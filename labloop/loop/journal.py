"""A run's one SQLite file: its study, every event in order, and every raw measurement.

Each write is one durable transaction, so a crash at any instant leaves a consistent prefix of the
run. NumPy is imported only where counts are handled, which keeps `labloop status` quick.
"""

import json
import math
import shutil
import sqlite3
import time
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from labloop.errors import InputError, LabloopError

if TYPE_CHECKING:
    from labloop.models.measurement import Measurement

FORMAT_VERSION = 1
JOURNAL = "journal.sqlite"
DRAFT = "journal.draft"
# "LOOP" in ASCII, by which SQLite tools can tell a journal from another database.
APPLICATION_ID = 0x4C4F4F50
# Room for a measurement, a snapshot, and the record of why the run stopped.
RESERVE_BYTES = 50_000_000

SCHEMA = f"""
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
CREATE TABLE header (data TEXT NOT NULL);
CREATE TABLE files (name TEXT PRIMARY KEY, content BLOB NOT NULL);
CREATE TABLE events (
    seq INTEGER PRIMARY KEY, time REAL NOT NULL, kind TEXT NOT NULL,
    level TEXT NOT NULL, message TEXT NOT NULL, data TEXT NOT NULL
);
CREATE INDEX events_by_kind ON events (kind, seq);
CREATE TABLE measurements (
    number INTEGER PRIMARY KEY, facts TEXT NOT NULL, raw BLOB NOT NULL, retracted TEXT
);
CREATE TABLE partial (id INTEGER PRIMARY KEY, facts TEXT NOT NULL, raw BLOB NOT NULL);
CREATE TABLE snapshot (id INTEGER PRIMARY KEY, release TEXT NOT NULL, content BLOB NOT NULL);
"""


class JournalError(LabloopError):
    """The journal cannot be written, as on a full disk. What it already holds is intact."""

    exit_status = 3


@dataclass(frozen=True)
class Event:
    """Something that happened. `seq` counts from 1 without gaps, or is None if not journalled."""

    seq: int | None
    time: float
    kind: str
    level: str = "info"
    message: str = ""
    data: dict[str, Any] = field(default_factory=dict)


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


def plain(value: Any) -> Any:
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


def _facts(measurement: "Measurement") -> dict[str, Any]:
    return {
        name: plain(getattr(measurement, name))
        for name in ("setting", "seconds", "details", "suspect")
    }


def _pack(measurement: "Measurement") -> tuple[str, bytes]:
    raw = zlib.compress(measurement.values.astype("<f8").tobytes(), level=1)
    return json.dumps(_facts(measurement)), raw


def _unpack(facts: str, raw: bytes, retracted: str | None = None) -> "Measurement":
    import numpy as np

    from labloop.models.measurement import Measurement

    fields = json.loads(facts)
    fields["suspect"] = retracted or fields["suspect"]
    return Measurement(values=np.frombuffer(zlib.decompress(raw), "<f8").copy(), **fields)


class Journal:
    """Reads a run, whether or not it is live, and never holds up its writer."""

    _mode = "ro"

    def __init__(self, folder: Path | str) -> None:
        self.folder = Path(folder)
        self.path = self.folder / JOURNAL
        if not self.path.is_file():
            raise InputError(
                f"{self.folder}: not a run, since it holds no {JOURNAL}; "
                "give the folder that `labloop run` or `labloop suggest` made"
            )
        with self._explained():
            # An empty authority keeps Windows's network paths legal in the URI.
            location = self.path.absolute().as_uri().removeprefix("file://")
            slashes = "" if location.startswith("/") else "//"
            self._db = sqlite3.connect(
                f"file://{slashes}{location}?mode={self._mode}",
                uri=True,
                timeout=10,
                isolation_level=None,
                check_same_thread=False,
            )
        try:
            self._check_format()
        except LabloopError:
            self._db.close()
            raise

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
        self._db.close()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            raise InputError(f"{self.path}: cannot be read ({error})") from None

    def _rows(self, query: str, *arguments: object) -> list[Any]:
        with self._explained():
            return self._db.execute(query, arguments).fetchall()

    def _events(self, condition: str, *arguments: object) -> list[Event]:
        rows = self._rows(f"SELECT * FROM events WHERE {condition}", *arguments)
        return [
            Event(seq, when, kind, level, message, json.loads(data))
            for seq, when, kind, level, message, data in rows
        ]

    @property
    def header(self) -> Header:
        return Header(**json.loads(self._rows("SELECT data FROM header")[0][0]))

    def files(self) -> dict[str, bytes]:
        """Return the study's input files, by the names that it gives them."""
        return dict(self._rows("SELECT name, content FROM files"))

    def events(self, after: int = 0, kinds: Sequence[str] = ()) -> list[Event]:
        """Return the events that follow number `after`: all of them, or those of some kinds."""
        of_kind = f"AND kind IN ({', '.join('?' * len(kinds))})" if kinds else ""
        return self._events(f"seq > ? {of_kind} ORDER BY seq", after, *kinds)

    def last(self, *kinds: str) -> Event | None:
        """Return the latest event of any of these kinds."""
        found = [
            event
            for kind in kinds
            for event in self._events("kind = ? ORDER BY seq DESC LIMIT 1", kind)
        ]
        return max(found, key=lambda event: event.seq or 0, default=None)

    def last_seq(self) -> int:
        return int(self._rows("SELECT coalesce(max(seq), 0) FROM events")[0][0])

    def by_number(self, kind: str, key: str) -> dict[int, Any]:
        """Return one value from each event of a kind, by measurement, without loading the rest."""
        query = (
            "SELECT json_extract(data, '$.number'), json_extract(data, ?) "
            "FROM events WHERE kind = ? ORDER BY seq"
        )
        return dict(self._rows(query, f"$.{key}", kind))

    def count(self) -> int:
        """Return how many measurements there are, suspect ones included."""
        return int(self._rows("SELECT coalesce(max(number), 0) FROM measurements")[0][0])

    def measurements(self) -> list["Measurement"]:
        """Return every measurement. The first is number 1; a retracted one is suspect."""
        query = "SELECT facts, raw, retracted FROM measurements ORDER BY number"
        return [_unpack(*row) for row in self._rows(query)]

    def measurement(self, number: int) -> "Measurement":
        rows = self._rows("SELECT facts, raw, retracted FROM measurements WHERE number = ?", number)
        if not rows:
            raise InputError(
                f"{self.folder}: there is no measurement {number}; the run has {self.count()}"
            )
        return _unpack(*rows[0])

    def partial(self) -> "Measurement | None":
        """Return the counts so far of an exposure that has not been recorded."""
        rows = self._rows("SELECT facts, raw FROM partial")
        return _unpack(*rows[0]) if rows else None

    def snapshot(self, release: str) -> bytes | None:
        """Return the campaign's latest state, if this release of labloop saved it.

        It is a cache. Another release may lay particles out differently, and redoes the inference.
        """
        rows = self._rows("SELECT content FROM snapshot WHERE release = ?", release)
        return rows[0][0] if rows else None


class JournalWriter(Journal):
    """Appends to a run."""

    _mode = "rw"

    def __init__(self, folder: Path | str) -> None:
        super().__init__(folder)
        with _writing(self.path):
            # With a write-ahead log, a reader that freezes cannot block a commit.
            self._db.execute("PRAGMA journal_mode = WAL")
            self._db.execute("PRAGMA synchronous = FULL")

    def close(self) -> None:
        with suppress(sqlite3.Error):
            # Fold the log in, so that the one file is the whole run. Only a reader that is in
            # mid-query can hold this up.
            self._db.execute("PRAGMA busy_timeout = 1000")
            self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            # So that it opens from read-only storage. It fails while others are connected.
            self._db.execute("PRAGMA busy_timeout = 0")
            self._db.execute("PRAGMA journal_mode = DELETE")
        super().close()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Commit the writes inside together, or not at all."""
        if self._db.in_transaction:
            yield
            return
        with _writing(self.path), self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield

    def append(
        self, kind: str, message: str, data: Mapping[str, Any], level: str = "info"
    ) -> Event:
        now, content = time.time(), plain(data)
        with self.transaction():
            cursor = self._db.execute(
                "INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?)",
                (now, kind, level, message, json.dumps(content)),
            )
        return Event(cursor.lastrowid, now, kind, level, message, content)

    def add_measurement(self, measurement: "Measurement", message: str) -> Event:
        """Store the raw values and their event, in place of any partial counts."""
        values = measurement.values
        with self.transaction():
            number = self.count() + 1
            self._db.execute(
                "INSERT INTO measurements VALUES (?, ?, ?, NULL)", (number, *_pack(measurement))
            )
            self._db.execute("DELETE FROM partial")
            data = {
                "number": number,
                **_facts(measurement),
                "n_values": values.size,
                "total": values.sum(),
                "value": values.item() if values.size == 1 else None,
            }
            level = "warning" if measurement.suspect else "info"
            return self.append("measurement", message, data, level)

    def retract(self, number: int, reason: str) -> Event:
        """Leave a measurement out of inference from now on. Its values stay."""
        with self.transaction():
            self._db.execute(
                "UPDATE measurements SET retracted = ? WHERE number = ?", (reason, number)
            )
            message = f"Measurement {number} is left out: {reason}."
            return self.append("retraction", message, {"number": number, "reason": reason})

    def keep_partial(self, measurement: "Measurement") -> None:
        with self.transaction():
            self._db.execute("REPLACE INTO partial VALUES (1, ?, ?)", _pack(measurement))

    def drop_partial(self) -> None:
        with self.transaction():
            self._db.execute("DELETE FROM partial")

    def save_snapshot(self, release: str, content: bytes) -> None:
        with self.transaction():
            self._db.execute("REPLACE INTO snapshot VALUES (1, ?, ?)", (release, content))

    def amend(self, header: Header, overrides: Sequence[str]) -> None:
        """Replace the header with one that has these further `--set` values."""
        with self.transaction():
            self._db.execute("UPDATE header SET data = ?", (_header_json(header),))
            message = f"The study is changed: {', '.join(overrides)}."
            self.append("amendment", message, {"overrides": overrides})


def _header_json(header: Header) -> str:
    return json.dumps(plain(asdict(header)))


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        raise JournalError(
            f"{path}: cannot be written ({error}). Everything recorded so far is intact; "
            "free some disk space or mend the folder's permissions, then resume"
        ) from None


def create_journal(folder: Path, header: Header, files: Mapping[str, bytes]) -> None:
    """Start a journal in a new or empty folder. It appears whole or not at all."""
    draft = folder / DRAFT
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if (folder / JOURNAL).exists():
            raise InputError(
                f"{folder}: already holds a run, which is never overwritten; "
                "carry it on with `labloop resume`, or give another --out"
            )
        if any(path != draft for path in folder.iterdir()):
            raise InputError(f"{folder}: is not empty; give a new or empty folder as --out")
        draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"{folder}: cannot be a run's folder ({error.strerror})") from None
    with _writing(draft), closing(sqlite3.connect(draft)) as db, db:
        db.executescript(f"PRAGMA journal_mode = MEMORY; BEGIN; {SCHEMA}")
        db.execute("INSERT INTO header VALUES (?)", (_header_json(header),))
        db.executemany("INSERT INTO files VALUES (?, ?)", files.items())
    draft.rename(folder / JOURNAL)


def require_room(folder: Path) -> None:
    """Refuse to spend light on a measurement that there may be no room to save."""
    free_bytes = shutil.disk_usage(folder).free
    if free_bytes < RESERVE_BYTES:
        raise JournalError(
            f"{folder}: the disk is full ({free_bytes / 1e6:.0f} MB left); free some space"
        )
