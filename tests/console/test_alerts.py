import json
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from labloop.console import alerts as module
from labloop.console.alerts import Sentry, alerts
from labloop.runtime.states import State
from tests.console.runs import AS_SHOWN, HOSTILE
from tests.runtime.studies import PATIENCE_S, launch, simulated_study, wait_until

SECRET = "hunter2hunter2"


class Handler(BaseHTTPRequestHandler):
    """The first word of the path says how the service behaves."""

    def do_POST(self):
        server, manner = self.server, self.path.split("/")[1]
        alert = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server.calls.append(manner)
        if manner == "hung":
            server.released.wait(PATIENCE_S)
            return
        fails = manner == "broken" or (manner == "flaky" and server.calls.count(manner) == 1)
        if not fails:
            server.received.append(alert)
        self.send_response(500 if fails else 200)
        self.end_headers()
        self.wfile.write(self.path.encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def service(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.calls, server.received, server.released = [], [], threading.Event()

        def use(*manners, options="", more=""):
            root = f"json://user:{SECRET}@127.0.0.1:{server.server_port}"
            urls = [f"{root}/{manner}/{SECRET}?rto={PATIENCE_S}{options}" for manner in manners]
            monkeypatch.setenv("LABLOOP_ALERTS", " ".join([*urls, more]))

        server.use = use
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.released.set()
        server.shutdown()


def alert_log(folder):
    return (folder / "alerts.log").read_text(encoding="utf-8")


def test_guards_requests_and_faults_raise_alerts_and_nothing_else_does(script, service):
    service.use("sound")
    script.cycle(1.0)
    for kind in ("recovery", "restart", "guard", "operator"):
        script.incident(kind, f"A {kind} incident.")
    script.end(State.FAULT, "fault")
    with alerts(script.folder) as listen:
        for event in script.journal.events():
            listen(event)
    assert sorted((alert["title"], alert["type"]) for alert in service.received) == [
        ("labloop: a guard found a problem", "warning"),
        ("labloop: stopped by a fault", "failure"),
        ("labloop: waiting for you", "warning"),
    ]
    assert all("night, in " in alert["message"] for alert in service.received)


def test_a_flickering_guard_is_held_back_but_an_open_shutter_is_not(script):
    sentry, trip = Sentry("night", script.folder), script.incident("guard", "room light?")
    assert [bool(sentry.alert(trip)) for _ in range(8)] == [True] * 5 + [False] * 3
    assert (
        "No alert was sent for 3 earlier guard warnings"
        in sentry.alert(replace(trip, level="error")).body
    )
    assert sentry.alert(replace(trip, time=trip.time + 3601))


def test_names_stay_text_in_an_html_alert(script, service):
    service.use("sound", options="&format=html")
    with alerts(script.folder) as listen:
        listen(script.end(verdict=HOSTILE))
    [alert] = service.received
    assert "&lt;b&gt;" in alert["message"] and "<b>" not in alert["message"]
    assert AS_SHOWN[:5] in alert["message"] and "\x1b" not in alert["message"]


def test_an_alert_is_tried_again(script, service):
    service.use("flaky")
    with alerts(script.folder) as listen:
        listen(script.end())
    assert len(service.received) == 1 and "could not" not in alert_log(script.folder)


def test_a_hung_service_holds_up_neither_the_others_nor_the_end(script, service, monkeypatch):
    monkeypatch.setattr(module, "FLUSH_S", 0.0)
    service.use("hung", "sound")
    with alerts(script.folder) as listen:
        listen(script.incident("guard", "room light?"))
        listen(script.end())
        wait_until(lambda: len(service.received) == 2)
    assert "gave up waiting for the alert 'labloop: finished (decisive)' to URL 1" in alert_log(
        script.folder
    )


def test_a_run_outlives_failing_alerts_and_leaks_no_credential(tmp_path, service):
    service.use("broken", "sound", more=f"mistyped://{SECRET} {SECRET}")
    folder = tmp_path / "run"
    run = launch("run", simulated_study(tmp_path), "--out", folder, "--seed", 1, "--json")
    out, err = run.communicate(timeout=PATIENCE_S)
    assert run.returncode == 0 and json.loads(out)["stop_reason"] == "budget"
    assert [alert["title"] for alert in service.received] == ["labloop: finished (budget)"]
    for warning in ("could not send", "URL 3 of LABLOOP_ALERTS is not", "URL 4 of"):
        assert warning in err and warning in alert_log(folder)
    saved = {path.name: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    assert {"journal.sqlite", "run.log", "report.html"} <= saved.keys()
    assert SECRET not in out + err
    assert not [name for name, content in saved.items() if SECRET.encode() in content]
