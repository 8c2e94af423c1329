"""The small process between supervisor and worker, which ensures that the instrument ends safe.

It runs no user's code, gets no signals from the terminal, and never waits for the supervisor. So
it still acts when either of the others is frozen or dead. It watches one worker until that exits,
and then reports the `outcome`.
"""

import json
import threading
import time
from collections import deque
from collections.abc import Mapping
from typing import TextIO

from labloop.runtime.supervisor.child import Child, Job, Outcome, as_line, send, take_orders
from labloop.runtime.supervisor.interrupts import deferred_interrupts, deferred_session_end

# Seconds after a stop until a worker is killed: if it does not react inside a driver call, and
# in any other case.
DEAF_S = 3.0
GRACE_S = 10.0
# The rescuer's time limit. It is enough for a driver's retries, and limits the wait after Ctrl+C.
RESCUE_S = 120.0
NO_ANSWER = f"it was not made safe within {RESCUE_S:g} s"
# How long a rescuer that was not needed has to remove its copies of the study's files.
TIDY_S = 0.2
TICK_S = 0.05
BACKLOG_CHARACTERS = 4_000_000


class Relay:
    """Passes lines on to the supervisor, and drops those that it is too slow for."""

    def __init__(self) -> None:
        self._lines: deque[str] = deque()
        self._backlog = self._dropped = 0
        self._changed = threading.Condition()
        threading.Thread(target=self._deliver, daemon=True).start()

    def put(self, line: str) -> None:
        with self._changed:
            if self._backlog > BACKLOG_CHARACTERS:
                self._dropped += 1
                return
            self._lines.append(line)
            self._backlog += len(line)
            self._changed.notify_all()

    def _deliver(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._lines)
                lines, self._lines = self._lines, deque()
                if self._dropped:
                    lines.append(f"({self._dropped} lines were dropped: nothing was reading them)")
                    self._dropped = 0
                size = self._backlog
            send("\n".join(lines))
            with self._changed:
                self._backlog -= size
                self._changed.notify_all()

    def drain(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._backlog)


class Watchdog:
    def __init__(self, relay: Relay) -> None:
        self._relay = relay
        self._worker = Child("worker", relay.put, self._hear)
        self._rescuer: Child | None = None
        self._asked = self._dismissed = False

    def ask(self) -> None:
        self._asked = True

    def dismiss(self) -> None:
        self._asked = self._dismissed = True

    def listen(self, orders: TextIO) -> None:
        orders.read()
        self.ask()

    def _hear(self, report: Mapping[str, object]) -> None:
        if "dismissed" in report:
            self.dismiss()
        self._relay.put(as_line(report))

    def see_out(self, job: Job) -> Outcome:
        worker, unsafe = self._worker, None
        if job["rescue"]:
            worker.end()
            return {"unsafe": self._rescue(job)}
        worker.tell(job)
        hung = self._watch(job)
        self._wait_for_exit()
        worker.end()
        reports = worker.reports
        unreachable = "failure" in reports and "opened" not in reports
        if "driving" in reports and not reports.get("closed") and not unreachable:
            unsafe = self._rescue(job)
        elif self._rescuer:
            self._rescuer.hang_up()
            self._rescuer.end(TIDY_S if "ready" in self._rescuer.reports else 0)
        return {
            "failure": reports.get("failure"),
            "crash": reports.get("crash", {}),
            "cause": hung or _cause(worker),
            "dismissed": self._dismissed,
            "unsafe": unsafe,
        }

    def _watch(self, job: Job) -> str | None:
        """Wait until the worker ends, hangs or is asked to stop. If it hung, return a message."""
        worker, reports, limit_s = self._worker, self._worker.reports, job["silence_limit_s"]
        while _at_work(worker) and not self._asked and "asked" not in reports:
            if reports.get("driving") and worker.quiet_seconds > limit_s:
                return f"a driver call hung for {limit_s:g} s"
            if "opened" in reports and not job["simulated"] and self._rescuer is None:
                self._rescuer = self._start_rescuer(job)
            time.sleep(TICK_S)
        return None

    def _wait_for_exit(self) -> None:
        """Ask the worker to leave, and wait until it has or must be killed."""
        worker, reports, asked_at = self._worker, self._worker.reports, time.monotonic()
        worker.hang_up()
        while worker.alive and "stuck" not in reports:
            deaf = reports.get("driving") and not reports.get("leaving")
            if time.monotonic() - asked_at > (DEAF_S if deaf else GRACE_S):
                return
            time.sleep(TICK_S)

    def _start_rescuer(self, job: Job) -> Child:
        rescuer = Child("rescuer", self._relay.put, self._hear)
        rescuer.tell(job)
        return rescuer

    def _rescue(self, job: Job) -> str | None:
        """Have the rescuer make the instrument safe. Return what went wrong, if anything."""
        rescuer = self._rescuer
        if rescuer is None or not rescuer.alive:
            rescuer = self._start_rescuer(job)
        rescuer.tell({"go": True})
        deadline = time.monotonic() + RESCUE_S
        while _at_work(rescuer):
            if time.monotonic() > deadline:
                rescuer.end()
                return NO_ANSWER
            time.sleep(TICK_S)
        rescuer.end(GRACE_S)
        if failure := rescuer.reports.get("failure"):
            return failure["explanation"]
        return None if "closed" in rescuer.reports else _cause(rescuer)


def _at_work(child: Child) -> bool:
    # A thread that the user's file started can keep a process alive after its last report.
    return child.alive and not any(word in child.reports for word in ("closed", "failure", "crash"))


def _cause(child: Child) -> str:
    return child.reports.get("crash", {}).get("cause", f"it exited with code {child.exit_code}")


def main() -> None:
    orders, relay = take_orders(), Relay()
    watchdog = Watchdog(relay)
    # A worker that is given no job leaves when this process does.
    if not (line := orders.readline()):
        return
    threading.Thread(target=watchdog.listen, args=(orders,), daemon=True).start()
    with deferred_interrupts(watchdog.ask), deferred_session_end(watchdog.dismiss, last=True):
        outcome = watchdog.see_out(json.loads(line))
    relay.drain()
    send(as_line({"outcome": outcome}))


if __name__ == "__main__":
    main()
