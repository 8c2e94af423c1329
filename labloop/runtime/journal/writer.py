"""Starting a journal and appending to it.

Each write is one durable transaction, so a crash at any moment leaves a consistent record up to
that moment. The write is then copied from SQLite's log into the main file, so that this one file
holds the whole run.
"""

import json
import shutil
import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from labloop.core.errors import InputError, LabloopError
from labloop.core.wording import is_left_out
from labloop.runtime.journal.reader import (
    APPLICATION_ID,
    CLOSED_AT,
    FORMAT_VERSION,
    JOURNAL,
    NO_LOG_YET,
    Event,
    Header,
    Journal,
    JournalError,
    connect,
    plain,
)
from labloop.runtime.journal.storage import on_network_share

if TYPE_CHECKING:
    from labloop.core.measurement import Measurement

DRAFT = "journal.draft"
# Room for a measurement, a snapshot, and the record of why the run stopped.
RESERVE_BYTES = 50_000_000
# How long to wait for other connections that keep a write from being copied into the main file.
FOLD_WAIT_S = 1.0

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


def _pack(measurement: "Measurement") -> tuple[str, bytes]:
    from labloop.runtime.journal.rows import pack  # Needs NumPy, which `status` does without.

    return pack(measurement)


class JournalWriter(Journal):
    """Appends to a run."""

    def _open(self, stack: ExitStack) -> sqlite3.Connection:
        return stack.enter_context(closing(connect(self.path, "rw")))

    def _begin(self, stack: ExitStack) -> None:
        self._folded = True
        # With a write-ahead log, a reader that freezes cannot block a commit. It does not work on
        # a network share, where only a run measured by hand is allowed.
        mode = "DELETE" if on_network_share(self.folder) else "WAL"
        with _writing(self.path):
            if mode == "WAL" and not self._uses_log():
                self._db.execute(f"CREATE TABLE IF NOT EXISTS {NO_LOG_YET} (unused)")
            self._db.execute(f"PRAGMA journal_mode = {mode}")
            self._db.execute("PRAGMA synchronous = FULL")
            self._db.execute("PRAGMA wal_autocheckpoint = 0")
            self._gate = stack.enter_context(closing(connect(self.path, "rw")))
            self._gate.execute(f"PRAGMA busy_timeout = {1000 * FOLD_WAIT_S:.0f}")
        if not self._has_log():
            with self.transaction():
                # Changes nothing, but starts the log, which readers would otherwise think lost.
                self._db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
                self._db.execute(f"DROP TABLE IF EXISTS {NO_LOG_YET}")
                if self.missing:
                    self.incident("journal", self.missing)

    def close(self) -> None:
        self._fold_log()
        with suppress(sqlite3.Error, LabloopError):
            self._db.execute("PRAGMA busy_timeout = 0")
            with self.transaction():
                self._db.execute(f"CREATE TABLE IF NOT EXISTS {CLOSED_AT} (id PRIMARY KEY, seq)")
                self._db.execute(f"REPLACE INTO {CLOSED_AT} VALUES (1, ?)", (self.last_seq(),))
        self._gate.close()
        with suppress(sqlite3.Error):
            # Leaves one plain file. It fails while others are connected.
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
        self._fold_log()

    def _fold_log(self) -> None:
        """Copy the log into the main file. What cannot be copied now is safe in the log."""
        # A reader that has frozen is waited for only once.
        deadline = time.monotonic() + (FOLD_WAIT_S if self._folded else 0)
        self._folded = False
        with suppress(sqlite3.Error):
            while not (folded := self._checkpoint()) and time.monotonic() < deadline:
                time.sleep(0.002)
            self._folded = folded

    def _checkpoint(self) -> bool:
        # Before 3.51.3, SQLite can corrupt a file if one connection commits just as another starts
        # a checkpoint (sqlite.org/wal.html#walresetbug). The supervisor and the worker both write,
        # so a second connection holds the write lock meanwhile.
        with self._gate:
            self._gate.execute("BEGIN IMMEDIATE")
            [(busy, n_logged, n_copied)] = self._db.execute("PRAGMA wal_checkpoint(PASSIVE)")
        return not busy and n_copied == n_logged

    def append(
        self, kind: str, message: str, data: Mapping[str, object], level: str = "info"
    ) -> Event:
        now, content = time.time(), plain(data)
        with self.transaction():
            cursor = self._db.execute(
                "INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?)",
                (now, kind, level, message, json.dumps(content)),
            )
        return Event(cursor.lastrowid, now, kind, level, message, content)

    def incident(self, kind: str, message: str, level: str = "warning", **data: object) -> None:
        self.append("incident", message, {"kind": kind, **data}, level)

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
                "setting": measurement.setting,
                "seconds": measurement.seconds,
                "details": measurement.details,
                "suspect": measurement.suspect,
                "n_values": values.size,
                "total": values.sum(),
                "value": values.item() if values.size == 1 else None,
            }
            level = "warning" if is_left_out(measurement.suspect) else "info"
            return self.append("measurement", message, data, level)

    def retract(self, number: int, reason: str) -> Event:
        """Exclude a measurement from inference from now on. Its values are kept."""
        with self.transaction():
            self._db.execute(
                "UPDATE measurements SET retracted = ? WHERE number = ?", (reason, number)
            )
            message = f"Measurement {number} is excluded: {reason}."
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
            f"{path}: cannot be written ({error}). Everything recorded so far is intact. "
            "Free some disk space or fix the folder's permissions, then resume"
        ) from None


def create_journal(folder: Path, header: Header, files: Mapping[str, bytes]) -> None:
    """Start a journal in a new or empty folder. It appears whole or not at all."""
    draft = folder / DRAFT
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if (folder / JOURNAL).exists():
            raise InputError(
                f"{folder}: already holds a run, which is never overwritten; "
                "continue it with `labloop resume`, or give another --out"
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
    """Raise an error if the disk may have no room for another measurement."""
    free_bytes = shutil.disk_usage(folder).free
    if free_bytes < RESERVE_BYTES:
        raise JournalError(
            f"{folder}: the disk is full ({free_bytes / 1e6:.0f} MB left); free some space"
        )
