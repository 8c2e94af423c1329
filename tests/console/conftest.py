import pytest

from tests.console.runs import Script


@pytest.fixture(autouse=True)
def _alert_nobody(monkeypatch):
    monkeypatch.delenv("LABLOOP_ALERTS", raising=False)
    monkeypatch.setenv("WAKEPY_FAKE_SUCCESS", "yes")
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def script(tmp_path):
    script = Script(tmp_path / "run")
    yield script
    script.journal.close()
