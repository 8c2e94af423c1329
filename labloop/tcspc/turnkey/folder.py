"""A folder in which a spectrometer's exports appear, as the instrument of a run."""

from collections.abc import Collection
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

from labloop.core.errors import AlreadyTaken, InputError
from labloop.core.measurement import Measurement, Setting, channel_of
from labloop.core.wording import describe_setting
from labloop.instruments.basic import BasicInstrument
from labloop.instruments.clock import Clock
from labloop.instruments.protocol import Observer
from labloop.tcspc.turnkey.exports import Exports, stamp_of

_POLL_S = 0.2
# A file is read once it has not changed for this long.
SETTLE_S = 1.0
# One that cannot be read may be only half written, so it is reported after this long.
PATIENCE_S = 5.0
# What programs call their files until they are whole, and what systems leave in folders.
_UNFINISHED = (".*", "~*", "*~", "*.tmp", "*.part", "*.partial", "*.crdownload", "*.lock")
_LITTER = ("desktop.ini", "thumbs.db")


@dataclass(frozen=True)
class _File:
    """A copied file may keep an old `written_s`, so `arrived_s` says when it appeared."""

    path: Path
    stamp: str
    written_s: float
    arrived_s: float


class WatchedFolder(BasicInstrument):
    """Says what to measure, and waits for the next new file whose name fits `pattern`."""

    def __init__(self, folder: Path, pattern: str, exports: Exports, clock: Clock) -> None:
        super().__init__(f"operated by hand, and saving to {folder / pattern}")
        self._folder, self._pattern = folder, pattern
        self._exports, self._clock = exports, clock
        self._earlier: list[Measurement] = []
        self._dealt_with: set[str] = set()
        self._first_seen_s: dict[str, float] = {}
        # For a file that was already there when another was taken: the setting asked for then.
        self._asked_then: dict[str, Setting] = {}
        self._reported: set[str] = set()

    def files_from_before(self, time_s: float) -> list[str]:
        return [file.stamp for file in self._files() if file.arrived_s < time_s]

    def ignore(self, files: Collection[str]) -> None:
        self._dealt_with |= set(files)

    def remember(self, measurement: Measurement) -> None:
        self._earlier.append(measurement)
        self._dealt_with.add(measurement.details.get("stamp", ""))

    def acquire(self, setting: Setting, observer: Observer) -> Measurement:
        request = f"Measure {describe_setting(setting) or 'the sample'}"
        observer.incident("operator", f"{request}, and save it in {self._folder}")
        while True:
            observer.progress(0.0, None)
            try:
                files = [file for file in self._files() if file.stamp not in self._dealt_with]
                self._reported.discard("")
            except OSError as error:
                files = []
                self._report(
                    "", f"Cannot read the folder {self._folder}: {error.strerror}.", observer
                )
            now_s, seen_s = self._clock.now(), self._first_seen_s
            self._first_seen_s = {file.stamp: seen_s.get(file.stamp, now_s) for file in files}
            for file in files:
                if measurement := self._take(file, setting, observer):
                    self._asked_then = {f.stamp: setting for f in files} | self._asked_then
                    self.remember(measurement)
                    return measurement
            self._clock.sleep(_POLL_S)

    def _files(self) -> list[_File]:
        files = []
        for path in self._folder.iterdir():
            lower = path.name.lower()
            if any(fnmatch(lower, each) for each in (*_UNFINISHED, *_LITTER)):
                continue
            try:
                stamp, facts = stamp_of(path), path.stat()
            except OSError:  # It has just been renamed.
                continue
            if fnmatch(lower, self._pattern.lower()) and path.is_file():
                arrived_s = max(facts.st_mtime, facts.st_ctime)
                files.append(_File(path, stamp, facts.st_mtime, arrived_s))
        return sorted(files, key=lambda file: (file.written_s, file.stamp))

    def _take(self, file: _File, pending: Setting, observer: Observer) -> Measurement | None:
        quiet_s = self._clock.now() - self._first_seen_s[file.stamp]
        if quiet_s < SETTLE_S:
            return None
        try:
            file.path.open("rb").close()
            self._refuse_premature(file, pending)
            measurement = self._exports.take(file.path, {}, pending, self._earlier)
        except OSError as error:  # Its program may still hold it.
            if quiet_s >= PATIENCE_S:
                self._report(file.stamp, f"Cannot open {file.path}: {error.strerror}.", observer)
            return None
        except InputError as error:
            if quiet_s >= PATIENCE_S or isinstance(error, AlreadyTaken):
                self._dealt_with.add(file.stamp)
                observer.incident("file", f"Not taken: {str(error).rstrip('.')}.")
            return None
        if measurement.details["stamp"] != file.stamp:  # It changed as it was read.
            return None
        if measurement.details.get("finding"):
            observer.incident("guard", f"{file.path.name}: {measurement.suspect}.")
        return measurement

    def _refuse_premature(self, file: _File, pending: Setting) -> None:
        asked = self._asked_then.get(file.stamp, pending)
        if channel_of(asked) != channel_of(pending) and not self._exports.sample_named(
            file.path, {}
        ):
            raise InputError(
                f"{file.path}: it was saved before {describe_setting(pending)} was asked for. If "
                "it is that measurement, rename it. Otherwise, add the name of its sample to the "
                "file's name"
            )

    def _report(self, key: str, problem: str, observer: Observer) -> None:
        if key not in self._reported:
            self._reported.add(key)
            observer.incident("file", f"{problem} Still trying.")
