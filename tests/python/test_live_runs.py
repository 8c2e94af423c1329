"""Runs of a live instrument object: journalled like any other, and safe on every way out."""

import os
import signal
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import labloop
from labloop.instruments.basic import BasicInstrument, reading
from labloop.runtime.supervisor import stopping
from tests.paths import ROOT
from tests.python.lab import Lamp, study_of

PATIENCE_S = 60


@pytest.fixture(autouse=True)
def _hurry(monkeypatch):
    monkeypatch.setattr(stopping, "INTERRUPT_S", 0.05)
    monkeypatch.setattr(stopping, "TAKE_OVER_S", 0.3)
    handler = signal.getsignal(signal.SIGINT)
    yield
    assert signal.getsignal(signal.SIGINT) is handler and signal.set_wakeup_fd(-1) == -1


def run(folder, lamp, **options):
    return labloop.run(study_of(instrument=lamp), folder, seed=1, report=False, **options)


def settings(result):
    return [each["setting"] for each in result["measurements"] if not each["suspect"]]


def test_the_object_itself_measures_in_the_callers_thread(tmp_path):
    lamp, heard = Lamp(), []
    result = run(tmp_path / "run", lamp, on_event=heard.append)
    assert (result["stop_reason"], lamp.calls, lamp.on) == ("budget", 4, False)
    assert lamp.threads == {threading.current_thread()}
    assert heard[-1].kind == "ended" and (tmp_path / "run/run.log").exists()


def fail(lamp):
    raise OSError("the cable fell out")


def interrupt(lamp):
    raise KeyboardInterrupt


def signalled(name):
    def upset(lamp):
        signal.raise_signal(getattr(signal, name))
        time.sleep(PATIENCE_S)

    return upset


@pytest.mark.parametrize(
    ("upset", "error", "state"),
    [
        (fail, labloop.InstrumentError, "fault"),
        (lambda lamp: sys.exit(), labloop.LabloopError, "fault"),
        (interrupt, KeyboardInterrupt, "interrupted"),
        (signalled("SIGINT"), KeyboardInterrupt, "interrupted"),
        (signalled("SIGTERM"), KeyboardInterrupt, "interrupted"),
    ],
)
def test_an_upset_leaves_it_safe_and_the_resumed_run_decides_the_same(
    tmp_path, upset, error, state
):
    lamp = Lamp(upset)
    with pytest.raises(error) as raised:
        run(tmp_path / "run", lamp)
    assert not lamp.on and raised.value.status["state"] == state
    resumed = labloop.resume(tmp_path / "run", instrument=lamp, report=False)
    assert settings(resumed) == settings(run(tmp_path / "calm", Lamp())) and not lamp.on


def blocked_until(done):
    """Block as a driver does, deaf to signals and to exceptions from other threads."""

    def upset(lamp):
        ours, theirs = socket.socketpair()

        def release():
            lamp.released = done(lamp)
            theirs.close()

        threading.Thread(target=release).start()
        with ours:
            if os.name != "nt":  # Where no signal wakes it anyway.
                signal.siginterrupt(signal.SIGINT, False)
            ours.recv(1)

    return upset


def has_ended(folder):
    deadline = time.monotonic() + PATIENCE_S
    while labloop.status(folder)["live"] and time.monotonic() < deadline:
        time.sleep(0.02)
    return not labloop.status(folder)["live"]


def test_ctrl_c_makes_it_safe_while_the_driver_is_still_blocked(tmp_path):
    def ctrl_c(lamp):
        time.sleep(0.1)
        signal.raise_signal(signal.SIGINT)
        return lamp.went_off.wait(PATIENCE_S)

    lamp = Lamp(blocked_until(ctrl_c))
    with pytest.raises(KeyboardInterrupt) as raised:
        run(tmp_path / "run", lamp)
    assert lamp.released and not lamp.on and len(settings(raised.value.status)) == 1


def test_a_hung_call_is_made_safe_and_reported_before_it_returns(tmp_path):
    lamp = Lamp(blocked_until(lambda lamp: has_ended(tmp_path / "run") and not lamp.on), at=1)
    with pytest.raises(labloop.InstrumentError, match="hung for 1 s") as raised:
        run(tmp_path / "run", {"object": lamp, "timeout_s": 1})
    assert lamp.released and settings(raised.value.status) == []


def test_a_fault_also_says_that_the_instrument_could_not_be_made_safe(tmp_path):
    def jam():
        if lamp.calls:
            raise OSError("the relay is stuck")

    lamp = Lamp(blocked_until(lambda lamp: has_ended(tmp_path / "run")), at=1)
    lamp.make_safe = jam
    with pytest.raises(labloop.InstrumentError, match="hung.*check the instrument by hand.*relay"):
        run(tmp_path / "run", {"object": lamp, "timeout_s": 1})


def test_a_run_in_a_thread_obeys_stop(tmp_path):
    measuring = threading.Event()
    lamp = Lamp(lambda lamp: (measuring.set(), lamp.went_off.wait(PATIENCE_S)))
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(run, tmp_path / "run", lamp)
        assert measuring.wait(PATIENCE_S)
        labloop.stop(tmp_path / "run")
        assert not lamp.on
        assert running.result()["stop_reason"] == "operator"
    assert len(settings(labloop.status(tmp_path / "run"))) == 1


def test_a_failure_to_make_safe_is_tried_again_and_keeps_the_reading(tmp_path):
    class Sticky(Lamp):
        failures = 0

        def make_safe(self):
            if self.calls and self.failures < 2:
                self.failures += 1
                raise OSError("stuck")
            super().make_safe()

    lamp = Sticky()
    with pytest.raises(labloop.InstrumentError, match="making the instrument safe") as raised:
        run(tmp_path / "run", lamp)
    assert not lamp.on and len(settings(raised.value.status)) == 1


def test_a_whole_instrument_is_made_safe_after_its_own_error(tmp_path):
    class Whole(BasicInstrument):
        on = False

        def acquire(self, setting, observer):
            self.on = True
            return reading(setting, 1 / 0, 1.0)

        def make_safe(self):
            self.on = False

    whole = Whole("mine")
    with pytest.raises(labloop.LabloopError, match="ZeroDivisionError") as raised:
        run(tmp_path / "run", whole)
    assert not whole.on and "in acquire" in raised.value.__notes__[0]


def test_resuming_needs_the_instrument_and_notices_another(tmp_path):
    class Other(Lamp):
        pass

    run(tmp_path / "run", Lamp())
    more = {"overrides": ["stop.max_measurements=5"], "report": False}
    with pytest.raises(labloop.InputError, match=r"'Lamp'.*instrument=\.\.\."):
        labloop.resume(tmp_path / "run", **more)
    with pytest.raises(labloop.InstrumentError, match="Other.*accept"):
        labloop.resume(tmp_path / "run", instrument=Other(), **more)
    longer = study_of(most=6, instrument=Other())
    result = labloop.resume(tmp_path / "run", study=longer, accept_devices=True, report=False)
    assert len(result["measurements"]) == 6


def test_a_study_file_takes_a_live_instrument_in_place_of_its_own(tmp_path):
    study, brief = ROOT / "config/polynomial.toml", ["stop.max_measurements=1"]
    options = {"overrides": brief, "report": False}
    result = labloop.run(study, tmp_path / "run", instrument=lambda xi: 42, **options)
    assert [each["value"] for each in result["measurements"]] == [42]
    with labloop.open_run(tmp_path / "run") as opened:
        assert opened.study.rig.truth is None


@pytest.mark.parametrize(
    ("instrument", "why"),
    [
        (Lamp, "give an instance"),
        (type("Bare", (), {"measure": lambda self, t: 1})(), "Bare has no method make_safe"),
        (lambda time: 1, r"takes \(t\)"),
        ("GPIB::5", "give an object"),
    ],
)
def test_an_unfit_instrument_is_refused_before_a_run_is_made(tmp_path, instrument, why):
    with pytest.raises(labloop.InputError, match=why):
        labloop.run(study_of(), tmp_path / "run", instrument=instrument)
    assert not (tmp_path / "run").exists()


def test_a_rehearsal_neither_touches_nor_copies_the_instrument():
    lamp = Lamp()
    study = study_of(instrument=lamp, target={"quantity": "k"})
    assert labloop.rehearse(study, 1, ["random"])["runs"] == 1
    assert lamp.calls == 0 and lamp not in study.inputs.without_instrument().objects.values()
