"""Messages through apprise when a run ends, a guard acts or a person is needed.

The URLs hold credentials. They come from the environment alone, and nothing here repeats them or
an error that might quote them: a service is known only by its position in the list.
"""

import os
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from labloop.console.logfile import log_line, timestamp, write_lines
from labloop.core.wording import count, one_line
from labloop.runtime.journal.reader import Event, Journal
from labloop.runtime.messages.listeners import Listener

VARIABLE = "LABLOOP_ALERTS"
ALERT_LOG = "alerts.log"
ATTEMPTS = 3
RETRY_S = 60.0
# How long the end of a run waits for alerts that are still under way.
FLUSH_S = 15.0
# A guard that acts again and again must not send alerts all night, or use up a service's quota.
GUARD_ALERTS_AN_HOUR = 5


@dataclass(frozen=True)
class Alert:
    """`kind` is one of apprise's notification types."""

    title: str
    body: str
    kind: str


class Sentry:
    """Chooses the events that need an alert, and writes its text."""

    def __init__(self, name: str, folder: Path) -> None:
        self._run = one_line(f"{name}, in {folder.absolute()}")
        self._guard_times: deque[float] = deque(maxlen=GUARD_ALERTS_AN_HOUR)
        self._held_back = 0

    def alert(self, event: Event) -> Alert | None:
        if (title := _title(event)) is None:
            return None
        if event.data.get("kind") == "guard" and event.level != "error":
            times = self._guard_times
            if len(times) == times.maxlen and event.time - times[0] < 3600:
                self._held_back += 1
                return None
            times.append(event.time)
        lines = [one_line(event.message), f"{self._run}, at {timestamp(event.time)}"]
        if self._held_back:
            earlier = count(self._held_back, "earlier guard warning")
            lines.append(f"No alert was sent for {earlier}; see run.log.")
            self._held_back = 0
        kind = {"error": "failure", "warning": "warning"}.get(event.level, "info")
        # Users' names stay out of the title, which some services do not escape.
        return Alert(f"labloop: {title}", "\n".join(lines), kind)


def _title(event: Event) -> str | None:
    if event.kind == "ended":
        reason = event.data["stop_reason"]
        titles = {"fault": "stopped by a fault", "interrupted": "interrupted"}
        return titles.get(event.data["state"], f"finished ({reason})")
    if event.kind == "incident":
        titles = {"guard": "a guard found a problem", "operator": "waiting for you"}
        return titles.get(event.data["kind"])
    return None


class Courier:
    """Sends each alert to each service from a thread of its own, so that none waits on another."""

    def __init__(self, urls: Sequence[str], log: Path) -> None:
        import apprise

        # Apprise's own thread pool would keep the process from ending while a service hangs.
        asset = apprise.AppriseAsset(app_id="labloop", app_desc="labloop", async_mode=False)
        self._log = log
        self._closing = threading.Event()
        self._under_way: dict[threading.Thread, str] = {}
        self._services = {}
        for place, url in enumerate(urls, 1):
            name, service = f"URL {place} of {VARIABLE}", apprise.Apprise(asset=asset)
            with suppress(Exception):
                service.add(url)
            if len(service):
                self._services[name] = service
            else:
                self._warn(f"{name} is not an apprise URL, so it will get no alerts")

    def send(self, alert: Alert) -> None:
        self._under_way = {t: what for t, what in self._under_way.items() if t.is_alive()}
        for name in self._services:
            what = f"the alert '{alert.title}' to {name}"
            thread = threading.Thread(target=self._deliver, args=(alert, name, what), daemon=True)
            thread.start()
            self._under_way[thread] = what

    def close(self) -> None:
        self._closing.set()
        deadline = time.monotonic() + FLUSH_S
        for thread, what in self._under_way.items():
            thread.join(max(deadline - time.monotonic(), 0.0))
            if thread.is_alive():
                self._warn(f"gave up waiting for {what}")

    def _deliver(self, alert: Alert, name: str, what: str) -> None:
        for attempt in range(ATTEMPTS):
            if attempt:
                self._closing.wait(RETRY_S)
            with suppress(Exception):
                if self._services[name].notify(alert.body, alert.title, alert.kind, "text"):
                    self._note("info", f"sent {what}")
                    return
        self._warn(f"could not send {what}")

    def _warn(self, message: str) -> None:
        self._note("warning", message)
        with suppress(OSError):
            print(f"warning: {message}", file=sys.stderr)

    def _note(self, level: str, message: str) -> None:
        write_lines(self._log, [log_line(Event(None, time.time(), "alert", level, message))])


@contextmanager
def alerts(folder: Path) -> Iterator[Listener]:
    """Yield a listener that alerts the services which the environment names, if there are any."""
    urls = os.environ.get(VARIABLE, "").split()
    if not urls:
        yield lambda event: None
        return
    with Journal(folder) as journal:
        sentry = Sentry(journal.header.name, folder)
    courier = Courier(urls, folder / ALERT_LOG)

    def listen(event: Event) -> None:
        if alert := sentry.alert(event):
            courier.send(alert)

    try:
        yield listen
    finally:
        courier.close()
