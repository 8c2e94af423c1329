"""A run's events over ZeroMQ: the stream that it publishes, and a follower that misses none."""

import json
import time
from dataclasses import asdict
from pathlib import Path
from typing import Self

import zmq

from labloop.runtime.journal.reader import Event, Journal
from labloop.runtime.messages.live import SupervisorAddress, find_live

PROTOCOL_VERSION = 1
LOOPBACK = "tcp://127.0.0.1:*"
# Messages queued for one subscriber. Beyond this a slow one loses them, and reads the journal.
BACKLOG = 200


class Publisher:
    """Sends events to whoever listens. It never waits for a subscriber."""

    def __init__(self, context: zmq.Context) -> None:
        self._socket = context.socket(zmq.PUB)
        self._socket.sndhwm = BACKLOG
        self._socket.maxmsgsize = 1024  # Subscriptions are all that should arrive.
        self._socket.bind(LOOPBACK)
        self.address = self._socket.getsockopt_string(zmq.LAST_ENDPOINT)

    def publish(self, event: Event) -> None:
        self._socket.send_json({"version": PROTOCOL_VERSION, **asdict(event)})

    def close(self) -> None:
        self._socket.close(linger=0)


class Follower:
    """Follows a run: first all its past events, then each new one, without gaps or repeats.

    Call `poll` in a loop. Use the follower in a `with` block, or call `close`.

    Numbered events always come from the journal. The run's ZeroMQ stream only signals that there
    are new ones. It also carries progress reports and heartbeats, which are not saved.

    Parameters
    ----------
    folder
        The run's folder.

    Attributes
    ----------
    journal
        The run's open `Journal`.
    """

    def __init__(self, folder: Path | str) -> None:
        self.journal = Journal(folder)
        self._context = zmq.Context()
        self._socket = self._context.socket(zmq.SUB)
        self._socket.subscribe(b"")
        self._supervisor: SupervisorAddress | None = None
        self._last_seq = 0
        self._heard = time.monotonic()
        self._attach()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connection and the journal."""
        self._context.destroy(linger=0)
        self.journal.close()

    @property
    def live(self) -> bool:
        """Whether the run was running at the last `poll`."""
        return self._supervisor is not None

    @property
    def silent_seconds(self) -> float:
        """Seconds since the run's last message. While it runs, it sends one every second."""
        return time.monotonic() - self._heard

    def poll(self, timeout_s: float) -> list[Event]:
        """Return the events since the last call. If there are none, wait up to `timeout_s`."""
        if self.journal.last_seq() == self._last_seq:
            self._socket.poll(round(1000 * timeout_s))
        passing = self._receive()
        self._attach()
        numbered = self.journal.events(after=self._last_seq)
        self._last_seq += len(numbered)
        if numbered:
            passing = [event for event in passing if event.time >= numbered[-1].time]
        return numbered + passing

    def _receive(self) -> list[Event]:
        """Drain the socket, and return the latest unnumbered event of each kind."""
        latest = {}
        while self._socket.poll(0):
            message = json.loads(self._socket.recv())
            self._heard = time.monotonic()
            if message.pop("version") == PROTOCOL_VERSION and message["seq"] is None:
                latest[message["kind"]] = Event(**message)
        return list(latest.values())

    def _attach(self) -> None:
        """Follow the run to its new port after a resume."""
        supervisor = find_live(self.journal.folder)
        if supervisor == self._supervisor:
            return
        if self._supervisor:
            self._socket.disconnect(self._supervisor.events)
        if supervisor:
            self._socket.connect(supervisor.events)
            self._heard = time.monotonic()
        self._supervisor = supervisor
