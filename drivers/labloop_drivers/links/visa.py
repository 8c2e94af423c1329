"""The link to any device that has a VISA address."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from labloop.instruments.devices import DeviceError
from labloop_drivers.links.ports import LONGEST_WAIT_S, Port, open_port
from labloop_drivers.links.protocol import MAX_LINE_BYTES, LinkOptions, ReplyTimeout

# A line is idle after this long: three times the buffering delay of a USB adapter.
_QUIET_S = 0.05
_QUOTED_BYTES = 160


class VisaLink:
    """`ends_gpib_reads` is false for a device whose replies must be taken byte by byte there."""

    def __init__(self, options: LinkOptions, baud_rate: int, ends_gpib_reads: bool = True) -> None:
        self._options, self._ends_gpib_reads = options, ends_gpib_reads
        self._baud_rate = options.baud_rate or baud_rate
        self._port: Port | None = None
        # The last request, and the first bytes received since.
        self._sent, self._heard = "", b""

    def reset(self) -> None:
        # VISA's clear() is not used: it can spin for ever on a closed socket, and some libraries
        # send *CLS for it, which hangs devices that do not speak SCPI.
        if not (self._port and self._port.serial):
            self.close()
            with self._translated():
                self._port = open_port(self._options, self._baud_rate, self._ends_gpib_reads)
        if self._port.serial:
            self.drain()

    def _opened(self) -> Port:
        if (port := self._port) is None:
            raise DeviceError(f"cannot reach {self._options.resource}: the connection is closed")
        return port

    @property
    def framed(self) -> bool:
        """Whether the open link carries whole messages, and so drops a reply that nobody read."""
        return self._opened().framed

    def drain(self) -> str:
        """Wait until the device is quiet, and return what it had sent that nobody read."""
        port, stale = self._opened(), b""
        with self._translated():
            while chunk := port.unread(min(_QUIET_S, self._options.timeout_s / 10)):
                if len(stale := stale + chunk) > MAX_LINE_BYTES:
                    self.close()
                    raise DeviceError(
                        f"{self._options.resource} does not stop sending: {_quoted(stale)}"
                    )
        return stale.decode("latin-1")

    def close(self) -> None:
        port, self._port = self._port, None
        if port is not None:
            with suppress(Exception):
                port.close()

    def write(self, text: str) -> None:
        """On a serial line or a socket, a second thread may write while a read is waiting."""
        self._sent, self._heard = "; ".join(text.strip().splitlines()), b""
        with self._translated():
            self._opened().write(text.encode("ascii"))

    def read_until(self, end: str, slow: bool = False) -> str:
        timeout_s = self._options.move_timeout_s if slow else self._options.timeout_s
        reply = self._read(MAX_LINE_BYTES, end, timeout_s)
        if len(reply) >= MAX_LINE_BYTES:
            raise DeviceError(
                f"the reply to {self._sent!r} is over {MAX_LINE_BYTES} bytes long: {_quoted(reply)}"
            )
        return reply.decode("latin-1").removesuffix(end)

    def read_exactly(self, n_bytes: int) -> bytes:
        return self._read(n_bytes, None, self._options.move_timeout_s)

    def _read(self, n_bytes: int, end: str | None, timeout_s: float) -> bytes:
        port, reply = self._opened(), bytearray()
        # A timer may fire a little early, which must not cost a second wait.
        deadline = time.monotonic() + timeout_s - min(timeout_s, LONGEST_WAIT_S) / 2
        with self._translated():
            while len(reply) < n_bytes:
                chunk = port.read(n_bytes - len(reply), end, timeout_s)
                reply += chunk
                self._heard = (self._heard + chunk)[: _QUOTED_BYTES + 1]
                if end and chunk and (port.framed or chunk.endswith(end.encode())):
                    break
                # A reply that is still arriving gets longer, in case it is this PC that is slow.
                late = time.monotonic() > deadline + (2 * LONGEST_WAIT_S if chunk else 0)
                if late and len(reply) < n_bytes:
                    raise self._timed_out(port, bytes(reply), repr(end) if end else "its last byte")
        return bytes(reply)

    def _timed_out(self, port: Port, unfinished: bytes, missing: str) -> ReplyTimeout:
        device, request = self._options.resource, repr(self._sent)
        # A space may be left over from the last prompt.
        if not self._heard.strip(b" "):
            # VISA drops the start of a message that never ends.
            whole = "complete " if port.framed else ""
            return ReplyTimeout(f"no {whole}reply from {device} to {request}")
        fault = (
            f"which stops before {missing}"
            if unfinished.strip(b" ")
            else "which is not the expected reply"
        )
        return ReplyTimeout(f"{device} answered {request} with {_quoted(self._heard)}, {fault}")

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except DeviceError:
            raise
        except Exception as error:  # VISA, pyserial and termios errors share no other base.
            self.close()
            heard = f"; it had sent {_quoted(self._heard)}" if self._heard.strip() else ""
            self._heard = b""
            raise DeviceError(f"cannot reach {self._options.resource}: {error}{heard}") from None


def _quoted(data: bytes) -> str:
    return ascii(data[:_QUOTED_BYTES].decode("latin-1")) + "..." * (len(data) > _QUOTED_BYTES)
