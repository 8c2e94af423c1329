"""A run's connection to the simulated bench, which keeps the clock that both share."""

import json
import socket
import threading
from collections.abc import Mapping
from typing import Any, Self

from labloop.core.errors import InstrumentError
from labloop_simulators.bench import SafetyRecord
from labloop_simulators.server import STAGE


class RemoteStage:
    def __init__(self, addresses: Mapping[str, str]) -> None:
        host, _, port = addresses[STAGE].rpartition(":")
        self._address, self._n_calls = (host, int(port)), 0
        self._socket: socket.socket | None = None
        self._lock = threading.Lock()  # A second thread may make the instrument safe.

    def __enter__(self) -> Self:
        self.now()  # The first call stops the bench from following the wall clock.
        return self

    def __exit__(self, *exception: object) -> None:
        if self._socket:
            self._replies.close()
            self._socket.close()

    def now(self) -> float:
        return self._call("now")

    def sleep(self, seconds: float) -> None:
        self._call("sleep", seconds)

    def cue(self, take: tuple[int, int], seconds: float, doses_s: Mapping[str, float]) -> None:
        self._call("cue", take, seconds, dict(doses_s))

    def insert(self, sample: str) -> None:
        self._call("insert", sample)

    def adjust(self, role: str, value: float) -> None:
        self._call("adjust", role, value)

    def safety(self) -> SafetyRecord:
        return SafetyRecord(**self._call("safety"))

    def _call(self, name: str, *arguments: object) -> Any:
        with self._lock:
            self._n_calls += 1
            try:
                if self._socket is None:
                    self._socket = socket.create_connection(self._address, timeout=60)
                    self._replies = self._socket.makefile("rb")
                self._socket.sendall(json.dumps([self._n_calls, name, *arguments]).encode() + b"\n")
                # Ctrl+C may have left an earlier call's reply unread.
                for line in self._replies:
                    number, result = json.loads(line)
                    if number == self._n_calls:
                        return result
            except OSError as error:
                raise InstrumentError(f"the simulated instrument has stopped: {error}") from None
            raise InstrumentError("the simulated instrument has stopped")
