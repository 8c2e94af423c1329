"""The link to a device that answers requests over ZeroMQ."""

from collections.abc import Iterator
from contextlib import contextmanager

import zmq

from labloop.instruments.devices import DeviceError
from labloop_drivers.links.protocol import MAX_REPLY_BYTES, LinkOptions, ReplyTimeout


class ZmqLink:
    """A REQ socket. Each write is one request, and each read one whole reply."""

    def __init__(self, options: LinkOptions) -> None:
        self._options = options
        self._socket: zmq.Socket[bytes] | None = None
        self._sent = ""

    def reset(self) -> None:
        self.close()
        with self._translated():
            socket: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.REQ)
            self._socket = socket
            socket.rcvtimeo = int(1000 * self._options.timeout_s)
            socket.sndtimeo = int(1000 * max(self._options.timeout_s, 1.0))
            socket.maxmsgsize = MAX_REPLY_BYTES
            # Otherwise a request sent while the device is away is delivered when it returns.
            socket.linger, socket.immediate = 0, True
            socket.connect(str(self._options.address))

    def close(self) -> None:
        socket, self._socket = self._socket, None
        if socket is not None:
            socket.close()

    def write(self, text: str) -> None:
        assert self._socket
        self._sent = text
        try:
            with self._translated():
                self._socket.send(text.encode("ascii"))
        except ReplyTimeout:
            raise DeviceError(
                f"cannot reach {self._options.address}: no ZeroMQ server answers there"
            ) from None

    def read_until(self, end: str, slow: bool = False) -> str:
        assert self._socket
        with self._translated():
            return self._socket.recv().decode("latin-1").removesuffix(end)

    def read_exactly(self, n_bytes: int) -> bytes:
        raise NotImplementedError("ZeroMQ replies come whole")

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except zmq.Again:
            raise ReplyTimeout(f"no reply from {self._options.address} to {self._sent!r}") from None
        except zmq.ZMQError as error:
            raise DeviceError(f"cannot reach {self._options.address}: {error}") from None
