"""Pairs each query with its own reply, although a reply may come late, twice or never.

A device answers in order. So when a reply is in doubt, the last line to arrive is the right one.
The answer to an identity query shows that no more lines will arrive. If the device has no such
query, the only way to know is to wait.
"""

import threading
from collections.abc import Callable
from contextlib import suppress

from labloop.instruments.clock import Clock
from labloop.instruments.devices import DeviceError
from labloop_drivers.links import ReplyTimeout, VisaLink
from labloop_drivers.recovery import Stranger
from labloop_drivers.visa_rig.section import VisaSection
from labloop_drivers.wire import unexpected

_MAX_STALE_LINES = 20
# A reply may take this many times as long as earlier ones did before it counts as never coming.
_PATIENCE = 2.0


class Dialogue:
    """`may_go_on` raises once the device is being made safe. `heartbeat` is called in waits."""

    def __init__(
        self,
        section: VisaSection,
        clock: Clock,
        may_go_on: Callable[[], None],
        heartbeat: Callable[[], None],
    ) -> None:
        self._section, self._clock = section, clock
        self._may_go_on, self._heartbeat = may_go_on, heartbeat
        self._link = VisaLink(section, baud_rate=9600)
        self._end = section.terminator[-1]
        self._writing = threading.RLock()
        self.identity: str | None = None
        # By query: its last reply, and the longest that it has taken.
        self._replies: dict[str, str] = {}
        self._slowest_s: dict[str, float] = {}
        self._last_line: str | None = None
        self._n_owed, self._owed_since = 0, 0.0

    def reconnect(self) -> None:
        with suppress(DeviceError):
            self._drain()  # Counts the late replies that the reset would throw away.
        self._link.reset()
        if (query := self._section.identify) and self.identity is None:
            # Twice, since the first line may be a reading that an earlier run left behind.
            first = self._identity_reply()
            self._drain()
            if self._identity_reply() != first or not _is_text(first):
                raise unexpected(query, first, ", which is garbled or not the same each time")
            self.identity = self._replies[query] = first
        else:
            self.catch_up()

    def close(self) -> None:
        self._link.close()

    def write(self, *commands: str) -> None:
        """Write at once, from any thread and whatever the state of the dialogue."""
        if commands:
            with self._writing:
                self._link.write("".join(line + self._section.terminator for line in commands))

    def send(self, *commands: str) -> None:
        """Write a measurement's commands, unless another thread is making the device safe."""
        self._owe(sum("?" in command for command in commands))
        self._write_in_turn(*commands)

    def ask(self, query: str, slow: bool = False) -> str:
        self._drain()
        self._owe(1)
        asked = self._clock.now()
        self._write_in_turn(query)
        previous, reply = self._last_line, self._read(slow)
        repeats = reply in self._replies.values()
        in_doubt = self._n_owed or reply == previous
        try:
            # On GPIB and the like a new query discards the last one's reply, so none is awaited.
            if not (self._section.identify or self._link.framed):
                reply = self._last_to_come(reply, repeats, reply == previous, query, asked, slow)
            elif repeats or self._n_owed:
                reply = [reply, *self.catch_up(slow)][-1]
        except DeviceError as error:
            # A reply that came when expected is kept, even if the check after it fails.
            if in_doubt or isinstance(error, Stranger):
                raise
        self._replies[query] = reply
        return reply

    def catch_up(self, slow: bool = False) -> list[str]:
        """Check that the same device is listening, and return the lines before its identity."""
        if self.identity is None:
            return []
        lines: list[str] = []
        self.write(query := self._section.identify)
        try:
            while len(lines) < _MAX_STALE_LINES:
                if (line := self._read(slow and not lines)) == self.identity:
                    self._n_owed = 0
                    return lines
                lines.append(line)
        except ReplyTimeout:
            if not lines:
                raise
        # A late reading comes once. Another device gives its own name again.
        with suppress(ReplyTimeout):
            if self._identity_reply() == lines[-1] and _is_text(lines[-1]):
                raise Stranger(lines[-1], self.identity)
        raise unexpected(query, lines[-1])

    def confirm(self, *commands: str) -> None:
        """Write commands and make sure that they arrive: a write into a dead link can succeed."""
        self.write(*commands)
        if self._section.identify:
            self.catch_up()
        else:
            self.reconnect()
            self.write(*commands)

    def _last_to_come(
        self, reply: str, repeats: bool, doubled: bool, query: str, asked: float, slow: bool
    ) -> str:
        section, now = self._section, self._clock.now
        arrived, n_possible = now(), self._n_owed + repeats
        timeout_s = section.move_timeout_s if slow else section.timeout_s
        usual_s = self._slowest_s.get(query, timeout_s / _PATIENCE)
        deadline = arrived + _PATIENCE * max(usual_s, arrived - self._owed_since)
        if doubled and slow:  # A reading may take any time, however quick the earlier ones were.
            deadline = max(deadline, asked + timeout_s)
        text = self._link.drain()
        while text.count(self._end) < n_possible and now() < deadline:
            self._may_go_on()
            self._heartbeat()
            self._clock.sleep(min((now() - arrived) / 4, 1.0))
            text += self._link.drain()
        *lines, unfinished = (line.strip() for line in text.split(self._end))
        if unfinished:
            raise unexpected(query, f"{reply}{self._end}{text}", ", whose last line is incomplete")
        lines = [line for line in lines if line]
        self._n_owed = 0
        took_s = (now() if lines else arrived) - asked
        self._slowest_s[query] = max(took_s, self._slowest_s.get(query, 0.0))
        return [reply, *lines][-1]

    def _identity_reply(self) -> str:
        self.write(self._section.identify)
        return self._read()

    def _write_in_turn(self, *commands: str) -> None:
        with self._writing:
            self._may_go_on()
            self.write(*commands)

    def _owe(self, n_replies: int) -> None:
        if not self._n_owed:
            self._owed_since = self._clock.now()
        self._n_owed += n_replies

    def _read(self, slow: bool = False) -> str:
        line = self._last_line = self._link.read_until(self._end, slow).strip()
        self._n_owed = max(self._n_owed - 1, 0)
        return line

    def _drain(self) -> None:
        self._n_owed = max(self._n_owed - self._link.drain().count(self._end), 0)


def _is_text(reply: str) -> bool:
    return bool(reply) and reply.isascii()
