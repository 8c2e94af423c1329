"""Serves simulated devices on loopback sockets from one thread, with any connection faults."""

import json
import socket
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from functools import partial

import zmq
from numpy.random import Generator

from labloop_simulators.bench import Bench
from labloop_simulators.device import SimulatedDevice
from labloop_simulators.section import LinkFault

LOOPBACK = "127.0.0.1"
STAGE = "clock"
_MAX_REQUEST_BYTES = 65536
_Endpoint = socket.socket | zmq.Socket


@dataclass
class _Line:
    """Incomplete input and late output. On a serial line they survive a reconnection."""

    typed: bytes = b""
    overdue: bytes = b""


class Server:
    def __init__(
        self, bench: Bench, devices: Mapping[str, SimulatedDevice], rng: Generator
    ) -> None:
        self._bench, self._rng = bench, rng
        self._context = zmq.Context()
        self._poller = zmq.Poller()
        self._handlers: dict[object, tuple[_Endpoint, Callable[[], None]]] = {}
        self._stopping = False
        # Time follows the wall clock, for a lab's own scripts, until a run takes it over.
        self._wall_s: float | None = time.monotonic()
        self.addresses = {role: self._listen_as(device) for role, device in devices.items()}
        self._stage_port = self._listen(
            lambda connection: partial(self._direct, connection, _Line())
        )
        self.addresses[STAGE] = f"{LOOPBACK}:{self._stage_port}"

    @contextmanager
    def running(self) -> Iterator[None]:
        thread = threading.Thread(target=self._serve, name="simulator", daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._stopping = True
            with suppress(OSError):  # Wakes the thread.
                socket.create_connection((LOOPBACK, self._stage_port), timeout=5).close()
            thread.join()

    def _serve(self) -> None:
        try:
            while not self._stopping:
                for key, _ in self._poller.poll(1000):
                    if key in self._handlers:
                        self._handlers[key][1]()
        finally:
            for endpoint, _ in self._handlers.values():
                endpoint.close()
            self._context.term()

    def _watch(self, endpoint: _Endpoint, handler: Callable[[], None]) -> None:
        key = endpoint if isinstance(endpoint, zmq.Socket) else endpoint.fileno()
        self._handlers[key] = endpoint, handler
        self._poller.register(key, zmq.POLLIN)

    def _hang_up(self, connection: socket.socket) -> None:
        if self._handlers.pop(connection.fileno(), None):
            self._poller.unregister(connection.fileno())
            connection.close()

    def _listen(self, make_handler: Callable[[socket.socket], Callable[[], None]]) -> int:
        listener = socket.create_server((LOOPBACK, 0))
        listener.setblocking(False)

        def accept() -> None:
            with suppress(OSError):
                connection, _ = listener.accept()
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                connection.settimeout(5.0)
                self._watch(connection, make_handler(connection))

        self._watch(listener, accept)
        return listener.getsockname()[1]

    def _listen_as(self, device: SimulatedDevice) -> str:
        if device.transport == "zmq":
            # Unlike REP, a ROUTER may leave a request unanswered.
            router = self._context.socket(zmq.ROUTER)
            router.linger, router.maxmsgsize = 0, _MAX_REQUEST_BYTES
            port = router.bind_to_random_port(f"tcp://{LOOPBACK}")
            self._watch(router, partial(self._route, router, device, []))
            return f"tcp://{LOOPBACK}:{port}"
        if device.transport == "serial":
            line = _Line()
            port = self._listen(
                lambda connection: partial(self._converse, connection, device, line)
            )
            return f"ASRLsocket://{LOOPBACK}:{port}::INSTR"
        port = self._listen(lambda connection: partial(self._converse, connection, device, _Line()))
        return f"TCPIP::{LOOPBACK}::{port}::SOCKET"

    def _requests(
        self, connection: socket.socket, line: _Line, split: Callable[[bytes], list[bytes]]
    ) -> list[bytes]:
        received = b""
        with suppress(OSError):
            received = connection.recv(_MAX_REQUEST_BYTES)
        if not received or len(line.typed) > _MAX_REQUEST_BYTES:
            line.typed = b""
            self._hang_up(connection)
            return []
        *requests, line.typed = split(line.typed + received)
        return requests

    def _send(self, connection: socket.socket, data: bytes) -> None:
        try:
            connection.sendall(data)
        except OSError:
            self._hang_up(connection)

    def _converse(self, connection: socket.socket, device: SimulatedDevice, line: _Line) -> None:
        requests = self._requests(connection, line, device.split)
        if not requests:
            return
        # A late reply comes at the worst moment: after any draining, just before the next answer.
        output, line.overdue = line.overdue, b""
        for request in requests if device.queues_requests else requests[:1]:
            reply, fault = self._exchange(device, request)
            if fault == "dropped":
                self._hang_up(connection)
                return
            if fault == "late" or line.overdue:
                line.overdue += reply or b""
            else:
                output += reply or b""
        self._send(connection, output)

    def _route(
        self, router: zmq.Socket, device: SimulatedDevice, overdue: list[list[bytes]]
    ) -> None:
        *envelope, request = router.recv_multipart()
        while overdue:
            router.send_multipart(overdue.pop())
        reply, fault = self._exchange(device, request)
        # ZeroMQ delivers a message whole or not at all.
        if fault == "late":
            overdue.append([*envelope, reply or b""])
        elif reply is not None and fault not in ("dropped", "partial"):
            router.send_multipart([*envelope, reply])

    def _exchange(
        self, device: SimulatedDevice, request: bytes
    ) -> tuple[bytes | None, LinkFault | None]:
        bench, rng = self._bench, self._rng
        if self._wall_s is not None:
            before_s, self._wall_s = self._wall_s, time.monotonic()
            bench.sleep(self._wall_s - before_s)
        dead = bench.faults.dead_device
        if dead and dead.role == device.role and bench.during(dead):
            return None, None
        fault = self._next_fault()
        if fault == "garbled_request":
            request = self._garble(request)
        # A link may drop before the request arrives, or after.
        if fault == "dropped" and rng.random() < 0.5:
            return None, fault
        answer = device.answer(request.decode("latin-1"))
        reply = answer.encode("latin-1", "replace") if isinstance(answer, str) else answer
        if fault == "no_reply":
            return None, fault
        if fault == "partial":
            reply = reply[: rng.integers(max(len(reply) - 1, 1))]
        return self._garble(reply) if fault == "garbled" else reply, fault

    def _next_fault(self) -> LinkFault | None:
        faults, safety = self._bench.faults, self._bench.safety
        safety.exchanges += 1
        unlucky = faults.link_errors and self._rng.random() < faults.link_errors
        if not (unlucky or safety.exchanges == faults.fail_exchange):
            return None
        safety.failed_exchanges += 1
        return faults.link_faults[self._rng.integers(len(faults.link_faults))]

    def _garble(self, data: bytes) -> bytes:
        """Corrupt up to three bytes, as line noise does."""
        noisy = bytearray(data)
        for index in self._rng.integers(len(data), size=3) if data else ():
            noisy[index] |= 0x80
        return bytes(noisy)

    def _direct(self, connection: socket.socket, line: _Line) -> None:
        """Answer the stage's calls, each a line of JSON: [number, name, arguments...]."""
        bench = self._bench
        calls: dict[str, Callable[..., object]] = {
            "now": bench.now,
            "sleep": bench.sleep,
            "cue": bench.cue,
            "insert": bench.insert,
            "adjust": bench.adjust,
            "safety": lambda: asdict(bench.safety),
        }
        for request in self._requests(connection, line, lambda typed: typed.split(b"\n")):
            self._wall_s = None
            try:
                number, name, *arguments = json.loads(request)
                result = calls[name](*arguments)
            except (ValueError, TypeError, KeyError, AttributeError):
                self._hang_up(connection)
                return
            self._send(connection, json.dumps([number, result]).encode() + b"\n")
