"""The state machine in one process, with an instrument that can be made to fail anywhere."""

import shutil
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from itertools import count

import numpy as np
import pytest

from labloop.core.errors import InputError, InstrumentError
from labloop.core.measurement import Measurement
from labloop.instruments.function import FunctionInstrument
from labloop.instruments.protocol import OperatorNeeded, SampleChanged
from labloop.runtime.journal.reader import JournalError
from labloop.runtime.journal.writer import JournalWriter
from labloop.runtime.machine import Machine
from labloop.runtime.runs import create_run, open_run
from labloop.runtime.states import State, enter
from labloop.runtime.status import status
from tests.runtime.studies import events, scripted_study, simulated_study


class Crash(BaseException):
    pass


class Overseer:
    """Answers every pause with a resume."""

    driving = computing = nullcontext

    def __init__(self, journal):
        self.journal = journal

    def progress(self, fraction, rate_hz):
        pass

    def finish(self):
        return True

    def tidy(self):
        pass

    def idle(self):
        self.journal.append("command", "", {"command": "resume"})


def drive(folder, during=lambda run, measurement: measurement):
    """Run to the end, passing each measurement through `during`. Return the instrument's calls."""
    calls = []
    with open_run(folder, write=True) as run:
        instrument = run.study.rig.twin(run.journal.header.seed)
        acquire = instrument.acquire

        def sliced(setting, observer):
            calls.append("acquire")
            observer.keep(Measurement(setting, np.array([0.25])))
            observer.flush()
            return during(run, acquire(setting, observer))

        instrument.acquire = sliced
        instrument.make_safe = lambda: calls.append("make_safe")
        instrument.operator_done = lambda: calls.append("operator_done")
        since = enter(run.writer, State.STARTING).seq
        Machine(run, instrument, Overseer(run.writer), since).run()
    return calls


def step(folder, instrument, overseer=Overseer, since=None, accept_devices=False):
    with open_run(folder, write=True) as run:
        started = enter(run.writer, State.STARTING).seq
        Machine(run, instrument, overseer(run.writer), since or started, accept_devices).run()


def story(folder):
    result = status(folder)
    sound = [(m["setting"], m["value"]) for m in result["measurements"] if not m["suspect"]]
    return sound, result["hypotheses"], result["stop_reason"]


@pytest.fixture
def folder(tmp_path):
    return create_run(simulated_study(tmp_path), tmp_path / "run", seed=3)


def test_each_step_is_journalled_before_the_next_begins(folder):
    def during(run, measurement):
        assert run.journal.last("decision").data["setting"] == measurement.setting
        return measurement

    drive(folder, during)
    kinds = [event.kind for event in events(folder) if event.kind != "state"]
    assert kinds == ["started", "update", *["decision", "measurement", "update"] * 3, "ended"]
    assert "Bayes factor" in events(folder, "update")[-1].message
    assert status(folder)["stop_reason"] == "budget"


def test_a_crash_at_any_commit_resumes_to_the_same_decisions(folder, tmp_path, monkeypatch):
    untouched = shutil.copytree(folder, tmp_path / "untouched")
    drive(folder)
    transaction, interrupted = JournalWriter.transaction, set()
    for doomed in count():
        commits = count()

        @contextmanager
        def crashing(journal, commits=commits, doomed=doomed):
            outermost = not journal._db.in_transaction
            with transaction(journal):
                yield
                if outermost and next(commits) == doomed:
                    raise Crash

        copy = shutil.copytree(untouched, tmp_path / str(doomed))
        with monkeypatch.context() as patch:
            patch.setattr(JournalWriter, "transaction", crashing)
            try:
                drive(copy)
                break
            except Crash:
                pass
        drive(copy)
        assert story(copy) == story(folder), f"after a crash at commit {doomed}"
        interrupted |= {m["value"] for m in status(copy)["measurements"] if m["suspect"]}
    assert doomed > 20
    # Cut off before the first slice, and after it.
    assert interrupted == {None, 0.25}


def test_a_pause_waits_for_the_measurement_and_makes_the_rig_safe(folder):
    def during(run, measurement):
        if run.journal.count() == 0:
            run.writer.append("command", "", {"command": "pause"})
        return measurement

    assert drive(folder, during) == ["acquire", "make_safe", "acquire", "acquire"]
    told = [event.data.get("state", event.kind) for event in events(folder)]
    assert told.index("measurement") < told.index("paused")


def test_a_request_to_the_operator_pauses_and_then_repeats_the_setting(folder):
    asked = []

    def during(run, measurement):
        asked.append(measurement.setting)
        if len(asked) == 1:
            run.writer.keep_partial(replace(measurement, values=np.empty(0)))
            raise OperatorNeeded("put the sample 'donor' in the holder")
        return measurement

    assert drive(folder, during)[:4] == ["acquire", "make_safe", "operator_done", "acquire"]
    assert asked[0] == asked[1]
    assert "'donor' in the holder" in events(folder, "incident")[0].message
    assert len(status(folder)["measurements"]) == 3


def test_a_changed_sample_ends_the_run_and_keeps_its_counts(folder):
    def during(run, measurement):
        raise SampleChanged("it has bleached")

    drive(folder, during)
    result = status(folder)
    assert (result["stop_reason"], result["verdict"]) == ("sample_changed", None)
    [kept] = result["measurements"]
    assert (kept["value"], kept["suspect"]) == (0.25, "interrupted: the sample changed")


def test_a_finished_reading_is_sound_and_recorded_once_though_making_safe_fails(folder):
    def stuck():
        raise OSError("the relay is stuck")

    with pytest.raises(InstrumentError, match="relay is stuck"):
        step(folder, FunctionInstrument("meter", lambda x: 7.0, stuck))
    drive(folder)
    values = [(m["value"] == 7.0, m["suspect"]) for m in status(folder)["measurements"]]
    assert values == [(True, None), (False, None), (False, None)]


def test_counts_kept_after_the_finished_reading_are_not_recorded_again(folder):
    class Doubler(FunctionInstrument):
        def acquire(self, setting, observer):
            observer.keep(super().acquire(setting, observer))
            raise SampleChanged("it has bleached")

    step(folder, Doubler("meter", lambda x: 7.0, None))
    assert [m["suspect"] for m in status(folder)["measurements"]] == [None]


def test_a_reading_that_a_stop_disturbed_is_left_out(folder):
    class Stopping(Overseer):
        def finish(self):
            return self.journal.count() > 0

    step(folder, FunctionInstrument("meter", lambda x: 0.0, None), Stopping)
    assert status(folder)["measurements"][0]["suspect"].startswith("interrupted")


def test_accepting_devices_does_not_cover_one_that_turns_up_at_a_restart(tmp_path):
    folder = create_run(scripted_study(tmp_path, ""), tmp_path / "run")

    def dies(x):
        raise Crash

    with pytest.raises(Crash):
        step(folder, FunctionInstrument("first", dies, None), accept_devices=True)
    with pytest.raises(InstrumentError, match="is now 'Python function second'"):
        step(folder, FunctionInstrument("second", dies, None), since=1, accept_devices=True)


def test_a_reading_that_no_hypothesis_can_take_is_kept_and_left_out(folder):
    drive(folder, lambda run, measurement: replace(measurement, values=np.array([np.nan])))
    measurements = status(folder)["measurements"]
    assert measurements
    assert all(entry["suspect"] for entry in measurements)


def test_no_light_is_spent_when_the_disk_is_nearly_full(folder, monkeypatch):
    usage = shutil.disk_usage(folder)._replace(free=10**6)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    with pytest.raises(JournalError, match="disk is full"):
        drive(folder, lambda run, measurement: pytest.fail("it measured"))


def test_a_setting_outside_the_study_is_refused_whatever_its_source(folder):
    with open_run(folder, write=True) as run:
        run.update()
        run.writer.append("decision", "", {"number": 1, "setting": {"x": 99}})
    with pytest.raises(InputError, match="refusing to measure at x = 99"):
        drive(folder, lambda run, measurement: pytest.fail("it measured"))


def test_a_spent_budget_can_be_raised(folder):
    drive(folder)
    larger = ["stop.max_measurements=4"]
    with JournalWriter(folder) as journal:
        journal.amend(replace(journal.header, overrides=larger), larger)
    drive(folder)
    assert len(status(folder)["measurements"]) == 4


def test_a_retraction_reopens_a_finished_run_and_keeps_the_values(folder):
    drive(folder)
    before = status(folder)
    with open_run(folder, write=True) as run:
        run.retract(2, "mistyped")
        assert run.decide().data["number"] == 4
        with pytest.raises(InputError, match="already excluded"):
            run.retract(2)
    after = status(folder)
    assert (after["state"], after["stop_reason"]) == ("waiting", None)
    assert after["measurements"][1] == before["measurements"][1] | {
        "suspect": "retracted: mistyped"
    }
    with open_run(folder) as run:
        assert len(run.campaign.data) == 2
