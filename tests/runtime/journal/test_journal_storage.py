"""Journals that were cut off, copied, or put on storage that is read-only or remote."""

import shutil
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from pathlib import PureWindowsPath
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

import labloop
from labloop.core.errors import InputError
from labloop.core.measurement import Measurement
from labloop.reports.page import report
from labloop.runtime.journal import reader
from labloop.runtime.journal.reader import JOURNAL, LOG, Journal, MissingLogWarning
from labloop.runtime.journal.storage import is_unc, on_network_share
from labloop.runtime.journal.writer import JournalWriter
from labloop.runtime.locks import own_run
from labloop.runtime.runs import create_run
from labloop.runtime.status import status
from tests.paths import CONFIG
from tests.runtime.accounts import public_folder, unprivileged
from tests.runtime.studies import bare_journal, simulated_study

READING = Measurement({}, np.arange(4096.0))
# Release 0.3.0 left what it wrote in the log.
CRASH = """
import os, sys, numpy
from labloop.core.measurement import Measurement
from labloop.runtime.journal.writer import JournalWriter
journal = JournalWriter(sys.argv[1])
JournalWriter._fold_log = lambda self: None
for _ in range(3):
    journal.add_measurement(Measurement({}, numpy.ones(2)), "")
os._exit(0)
"""


@pytest.fixture(scope="module")
def crashed(tmp_path_factory):
    folder = bare_journal(tmp_path_factory.mktemp("crashed") / "run")
    subprocess.run([sys.executable, "-c", CRASH, str(folder)], check=True)
    return folder


def copied(folder, target, *names):
    target.mkdir()
    for name in names:
        shutil.copyfile(folder / name, target / name)
    return target


def test_the_main_file_alone_is_whole_after_every_measurement(tmp_path):
    folder = bare_journal(tmp_path / "run")
    with JournalWriter(folder) as journal, Journal(folder) as console:
        assert console.missing is None
        for number in (1, 2, 3):
            journal.add_measurement(READING, "")
            journal.keep_partial(READING)
            assert console.count() == number
            with pytest.warns(MissingLogWarning):
                copy = Journal(copied(folder, tmp_path / str(number), JOURNAL))
            with copy:
                assert [each.values[-1] for each in copy.measurements()] == [4095] * number
                assert copy.partial() is not None
                assert copy._rows("PRAGMA integrity_check") == [("ok",)]


def test_a_reader_in_mid_query_is_waited_for(tmp_path, monkeypatch):
    monkeypatch.setattr("labloop.runtime.journal.writer.FOLD_WAIT_S", 60)
    folder = bare_journal(tmp_path / "run")
    with JournalWriter(folder) as journal, Journal(folder) as console:
        console._rows("BEGIN")
        console.count()
        finishing = threading.Timer(0.2, console._rows, ["COMMIT"])
        finishing.start()
        journal.add_measurement(READING, "")
        copy = copied(folder, tmp_path / "copy", JOURNAL)
        finishing.join()
    with pytest.warns(MissingLogWarning, match="Measurements here: 1"):
        Journal(copy).close()


def test_nothing_is_missing_before_a_writers_first_transaction(tmp_path, monkeypatch):
    folder = bare_journal(tmp_path / "run")

    def read_and_die(self):
        assert status(folder)["missing"] is None
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(JournalWriter, "transaction", read_and_die)
        JournalWriter(folder)
    assert status(folder)["missing"] is None
    with JournalWriter(folder) as journal:
        assert journal.events() == []
        with pytest.warns(MissingLogWarning):
            Journal(copied(folder, tmp_path / "copy", JOURNAL)).close()


def test_a_report_says_that_the_log_is_missing(tmp_path):
    folder = create_run(simulated_study(tmp_path), tmp_path / "run", seed=1)
    with JournalWriter(folder):
        copy = copied(folder, tmp_path / "copy", JOURNAL)
    with pytest.warns(MissingLogWarning):
        assert f"{LOG}, is missing" in report(copy).read_text(encoding="utf-8")


def test_a_journal_parted_from_its_log_says_so_every_time(crashed, tmp_path):
    copy = copied(crashed, tmp_path / "copy", JOURNAL)
    for _ in range(2):
        with pytest.warns(MissingLogWarning, match=f"{LOG}, is missing. Measurements here: 0"):
            assert LOG in status(copy)["missing"]
    with JournalWriter(copy) as journal:
        assert LOG in journal.last("incident").message
    whole = status(copied(crashed, tmp_path / "whole", JOURNAL, LOG))
    assert (len(whole["measurements"]), whole["missing"]) == (3, None)


@pytest.mark.parametrize("names", [(JOURNAL, LOG), (JOURNAL, LOG, f"{JOURNAL}-shm"), (JOURNAL,)])
@pytest.mark.filterwarnings("ignore::labloop.runtime.journal.reader.MissingLogWarning")
def test_a_crashed_run_opens_on_read_only_storage(crashed, names):
    with public_folder() as public:
        folder = copied(crashed, public / "run", *names)
        for path in folder.iterdir():
            path.chmod(0o444)
        folder.chmod(0o555)
        before = {name: (folder / name).read_bytes() for name in names[:2]}
        with unprivileged(), Journal(folder) as journal:
            assert len(journal.measurements()) == (3 if LOG in names else 0)
            assert bool(journal.missing) == (LOG not in names)
        assert before == {name: (folder / name).read_bytes() for name in before}
        folder.chmod(0o755)


def test_a_crashed_run_opens_where_sqlite_cannot_make_its_index(crashed, tmp_path):
    """This obstacle holds on every system, which a folder's permissions do not."""
    folder = copied(crashed, tmp_path / "run", JOURNAL, LOG)
    (folder / f"{JOURNAL}-shm").mkdir()
    assert len(status(folder)["measurements"]) == 3


def test_nobody_can_commit_while_a_checkpoint_starts(tmp_path):
    """That is the condition for SQLite's WAL-reset bug."""
    folder, outcomes = bare_journal(tmp_path / "run"), []

    def try_to_write(statement):
        if "wal_checkpoint" in statement:
            try:
                other.executescript("BEGIN IMMEDIATE; COMMIT")
                outcomes.append("wrote")
            except sqlite3.OperationalError as error:
                outcomes.append(error.sqlite_errorname)

    with (
        closing(sqlite3.connect(folder / JOURNAL, timeout=0)) as other,
        JournalWriter(folder) as journal,
    ):
        assert journal._rows("PRAGMA wal_autocheckpoint") == [(0,)]
        journal._db.set_trace_callback(try_to_write)
        journal.add_measurement(READING, "")
    assert set(outcomes) == {"SQLITE_BUSY"}


def test_two_writers_lose_nothing(tmp_path):
    folder = bare_journal(tmp_path / "run")

    def write(journal):
        for _ in range(30):
            journal.add_measurement(READING, "")

    with JournalWriter(folder) as one, JournalWriter(folder) as other:
        thread = threading.Thread(target=write, args=(other,))
        thread.start()
        write(one)
        thread.join()
    with closing(reader.connect(folder / JOURNAL, "ro")) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert db.execute("SELECT count(*) FROM measurements").fetchall() == [(60,)]


@pytest.mark.parametrize(
    ("path", "remote"),
    [(r"\\nas\lab\run", True), ("//nas/lab", True), (r"\\?\UNC\nas\lab\run", True)]
    + [(r"C:\run", False), (r"\\?\C:\run", False), (r"\\.\C:\run", False), ("run", False)],
)
def test_paths_that_name_a_server(path, remote):
    assert is_unc(PureWindowsPath(path)) == remote


def pretend_share(monkeypatch, folder, file_system="nfs4"):
    if sys.platform == "win32":
        import win32file

        monkeypatch.setattr(win32file, "GetDriveType", lambda root: win32file.DRIVE_REMOTE)
    mounts = [("/", "ext4"), (folder, "autofs"), (folder, file_system), (folder / "disk", "ext4")]
    listed = [SimpleNamespace(mountpoint=str(point), fstype=kind) for point, kind in mounts]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: listed)


@pytest.mark.parametrize("file_system", ["nfs4", "cifs", "fuse.sshfs"])
def test_a_share_is_told_from_a_local_disk(tmp_path, monkeypatch, file_system):
    assert not on_network_share(tmp_path / "share" / "run")
    pretend_share(monkeypatch, tmp_path / "share", file_system)
    assert on_network_share(tmp_path / "share" / "new" / "run")
    if sys.platform != "win32":
        (tmp_path / "link").symlink_to(tmp_path / "share")
        assert on_network_share(tmp_path / "link" / "run")
        assert not on_network_share(tmp_path / "shared")
        assert not on_network_share(tmp_path / "share" / "disk" / "run")


def test_a_run_on_a_share_opens_and_is_told_by_hand_but_never_goes_live(
    crashed, tmp_path, monkeypatch
):
    folder = copied(crashed, tmp_path / "run", JOURNAL, LOG)
    pretend_share(monkeypatch, tmp_path)
    assert len(status(folder)["measurements"]) == 3
    with pytest.raises(InputError, match="network share"), own_run(folder):
        pass
    with JournalWriter(folder) as journal:
        journal.add_measurement(READING, "")
        assert journal.count() == 4
        assert [path.name for path in folder.iterdir()] == [JOURNAL]


@pytest.mark.parametrize("out", [None, "night"])
def test_a_run_refuses_a_share_before_anything_is_created(tmp_path, monkeypatch, out):
    share = tmp_path / "share"
    share.mkdir()
    monkeypatch.chdir(share)
    pretend_share(monkeypatch, share)
    with pytest.raises(InputError, match="network share"):
        labloop.run(CONFIG / "polynomial.toml", out=out)
    assert not list(share.iterdir())


def test_an_interrupted_run_may_have_gone_on_in_its_log_unless_a_writer_closed_there(tmp_path):
    folder = bare_journal(tmp_path / "run")
    with JournalWriter(folder) as journal:
        journal.append("ended", "", {"state": "interrupted"})
        copies = [copied(folder, tmp_path / "unclosed", JOURNAL)]
        outstaying = Journal(folder)
    with outstaying:
        with Journal(copied(folder, tmp_path / "closed", JOURNAL)) as closed:
            assert closed._uses_log() and closed.missing is None
        with JournalWriter(folder) as journal:
            journal.append("state", "", {"state": "starting"})
            copies.append(copied(folder, tmp_path / "resumed", JOURNAL))
    for copy in copies:
        with pytest.warns(MissingLogWarning):
            Journal(copy).close()
