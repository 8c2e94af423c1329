import ctypes
import os
import sys

import pytest

# The matrices are small, and parallel test workers would fight over BLAS threads.
os.environ.setdefault("OMP_NUM_THREADS", "1")


if sys.platform == "win32":
    # Wine starts its desktop on first use. Started by a child, it would hold that one's pipes open.
    ctypes.windll.user32.GetDesktopWindow()


@pytest.fixture(autouse=True, scope="session")
def _own_home(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LABLOOP_HOME", str(tmp_path_factory.mktemp("home")))
        yield


@pytest.fixture(autouse=True)
def _leave_the_machine_alone(monkeypatch, tmp_path):
    monkeypatch.setenv("WAKEPY_FAKE_SUCCESS", "yes")
    monkeypatch.setenv("PROGRAMDATA", str(tmp_path))
    monkeypatch.setenv("LABLOOP_PROGRESS", "0")  # Its lines depend on the machine's speed.
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("LABLOOP_ALERTS", raising=False)
    monkeypatch.delenv("LABLOOP_DEBUG", raising=False)
