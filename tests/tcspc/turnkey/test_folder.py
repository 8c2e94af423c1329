import shutil

import pytest

import labloop
from labloop.console.health import assess
from labloop.console.scene import Scene
from labloop.runtime.journal.reader import Journal
from labloop.tcspc.turnkey.folder import WatchedFolder
from tests.drivers.rigs import Log
from tests.runtime.studies import events, launch, wait_until
from tests.tcspc.turnkey.spectrometer import STUDY, counts, save, text_of, write_study

DYE, BUFFER = ({"exposure_s": 30.0, "sample": name} for name in ("my dye", "buffer"))


class NothingCame(Exception):
    pass


class Clock:
    """Does each of `acts` at its time, and gives up a minute after the last."""

    def __init__(self):
        self.time_s, self.acts, self.acted_s = 0.0, {}, 0.0

    def now(self):
        return self.time_s

    def sleep(self, seconds):
        self.time_s += seconds
        for due_s in [each for each in self.acts if each <= self.time_s]:
            self.acts.pop(due_s)()
            self.acted_s = self.time_s
        if not self.acts and self.time_s > self.acted_s + 60:
            self.acted_s = self.time_s
            raise NothingCame


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    return labloop.load_study(write_study(tmp_path_factory.mktemp("study"))).rig.exports


@pytest.fixture
def watch(exports, tmp_path):
    return lambda clock=None, pattern="*": WatchedFolder(
        tmp_path, pattern, exports, clock or Clock()
    )


def troubles(log):
    return [message for kind, message in log.incidents if kind != "operator"]


@pytest.mark.parametrize("cut", [0, 9, 1000, -60, -2])
@pytest.mark.parametrize("stall_s", [0.5, 3, 30])
def test_a_half_written_file_is_waited_for_and_taken_once(watch, tmp_path, cut, stall_s):
    path, text, clock = tmp_path / "a.txt", text_of(counts(1)), Clock()
    path.write_text(text[:cut])
    clock.acts[stall_s] = lambda: path.write_text(text)
    folder, log = watch(clock), Log()
    # The analysis leaves out the last bins, so a file that stalls there is as good as whole.
    assert (folder.acquire(DYE, log).values[:-1] == counts(1)[:-1]).all()
    assert len(troubles(log)) == (stall_s == 30 and cut != -2)
    with pytest.raises(NothingCame):
        folder.acquire(DYE, log)


def test_other_files_are_passed_over_and_each_is_reported_once(watch, tmp_path):
    folder, log = watch(pattern="*.TXT"), Log()
    save(tmp_path / "a.txt", counts(1))
    folder.acquire(DYE, log)
    shutil.copy(tmp_path / "a.txt", tmp_path / "b.txt")
    (tmp_path / "notes.txt").write_text("lamp changed")
    (tmp_path / "folder.txt").mkdir()
    for name in ("c.csv", "~c.txt", ".c.txt"):
        save(tmp_path / name, counts(2))
    with pytest.raises(NothingCame):
        folder.acquire(DYE, log)
    copy, notes = troubles(log)
    assert "b.txt: its counts are those of measurement 1" in copy and "notes.txt" in notes


def test_a_file_cannot_answer_what_was_not_yet_asked(watch, tmp_path):
    folder, log = watch(), Log()
    for seed, name in enumerate(["1.txt", "2.txt", "3.txt", "4 my dye.txt"]):
        save(tmp_path / name, counts(seed + 1))
    taken = [folder.acquire(setting, log) for setting in (DYE, DYE, BUFFER)]
    assert [each.details["file"][0] for each in taken] == ["1", "2", "4"]
    assert taken[-1].setting == DYE
    with pytest.raises(NothingCame):
        folder.acquire(BUFFER, log)
    assert "3.txt: it was saved before" in troubles(log)[0]
    (tmp_path / "3.txt").rename(tmp_path / "three.txt")
    assert folder.acquire(BUFFER, log).setting == BUFFER


def test_a_folder_that_goes_away_is_waited_for(exports, tmp_path):
    share, clock, log = tmp_path / "share", Clock(), Log()
    clock.acts[20] = lambda: (share.mkdir(), save(share / "a.txt", counts(1)))
    assert WatchedFolder(share, "*", exports, clock).acquire(DYE, log).suspect is None
    (message,) = troubles(log)
    assert "Cannot read the folder" in message


def test_a_run_asks_takes_stops_and_resumes_without_taking_old_files(tmp_path):
    study = write_study(
        tmp_path, f"{STUDY}watch_folder = 'saved here'\n[stop]\nmax_measurements = 2"
    )
    (folder := tmp_path / "saved here").mkdir()
    save(folder / "last week.txt", counts(9))
    run = tmp_path / "run"

    def requests():
        return [e for e in events(run, "incident") if e.data["kind"] == "operator"]

    with launch("run", study, "--out", run) as process:
        wait_until(requests)
        save(folder / "1.txt", counts(1, photons=0))
        wait_until(lambda: len(requests()) == 2)
        with Journal(run) as journal:
            scene = Scene(journal)
            for event in journal.events():
                scene.take(event)
        scene.live = True
        health = assess(scene, scene.latest_time)
        labloop.stop(run)
        process.communicate()
    assert (
        health.word == "NEEDS YOU" and f"sample = my dye, and save it in {folder}" in health.advice
    )
    save(folder / "2.txt", counts(2))
    status = labloop.resume(run)
    with Journal(run) as journal:
        taken = [(m.details["file"], m.setting["sample"]) for m in journal.measurements()]
    assert taken == [("1.txt", "buffer"), ("2.txt", "my dye")]
    assert status["state"] == "finished" and (run / "report.html").is_file()
