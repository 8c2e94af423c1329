"""The base of drivers that talk over a link, and the checks that they make on replies."""

import math
import re
from collections.abc import Callable
from typing import Annotated, Any, ClassVar

from pydantic import StringConstraints

from labloop.instruments.clock import Clock
from labloop.instruments.devices import DeviceError, TimeAxis
from labloop_drivers.links import MAX_REPLY_BYTES, Link, LinkOptions, VisaLink

# A command from a study file: one line of printable ASCII.
Command = Annotated[str, StringConstraints(pattern=r"^[ -~]+$")]

# How many stale replies are skipped while looking for the expected one.
_MAX_STALE = 20


class WireDevice:
    """Subclasses name their options and their factory baud rate, and add `connect`."""

    Options: ClassVar[type[LinkOptions]] = LinkOptions
    BAUD_RATE: ClassVar[int] = 9600

    def __init__(
        self, options: Any, axis: TimeAxis, clock: Clock, link: Link | None = None
    ) -> None:
        self.options, self.axis, self.clock = options, axis, clock
        self.link = link or self.make_link()

    def make_link(self) -> Link:
        return VisaLink(self.options, self.BAUD_RATE)

    def close(self) -> None:
        self.link.close()

    def poll(self, done: Callable[[], bool], limit_s: float, failure: str) -> None:
        poll(self.clock, done, limit_s, failure)


def poll(clock: Clock, done: Callable[[], bool], limit_s: float, failure: str) -> None:
    """Wait for a state, looking often at first, since most arrive at once."""
    if done():
        return
    started = clock.now()
    while (waited_s := clock.now() - started) < limit_s:
        clock.sleep(min(max(waited_s / 4, 0.02), 0.1))
        if done():
            return
    raise DeviceError(failure)


def own_answer(read: Callable[[], str], pattern: str) -> str:
    """Return the first match of `pattern`, skipping late replies to earlier commands."""
    for _ in range(_MAX_STALE):
        reply = read()
        if found := re.search(pattern, reply):
            return found.group()
    raise DeviceError(f"it did not give the expected reply; its last reply was {reply[:80]!r}")


def unexpected(command: str, reply: str, remark: str = "") -> DeviceError:
    return DeviceError(f"{command!r} was answered {reply[:80]!r}{remark}")


def number(reply: str, command: str) -> float:
    try:
        value = float(reply) if reply.isascii() else math.nan
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise unexpected(command, reply, ", which is not a number")
    return value


def flag(reply: str, command: str) -> bool:
    value = number(reply, command)
    if value not in (0, 1):
        raise unexpected(command, reply, ", not 0 or 1")
    return bool(value)


def confirm(name: str, found: float, wanted: float, tolerance: float = 0.0) -> None:
    if not abs(found - wanted) <= tolerance:  # Also for NaN.
        raise DeviceError(f"{name} reads back as {found:g}, not {wanted:g}")


def read_block(link: Link, expected_bytes: int, terminated: bool = True) -> bytes:
    """Read an IEEE 488.2 block. Its size is known, so an indefinite block can be read too."""
    header = link.read_exactly(2)
    if not re.fullmatch(rb"#\d", header):
        raise DeviceError(f"a binary block began with {header!r}, not with # and a digit")
    digits = link.read_exactly(int(header[1:]))
    if digits and not (digits.isdigit() and int(digits) == expected_bytes <= MAX_REPLY_BYTES):
        raise DeviceError(f"a binary block's header gives {digits!r} bytes, not {expected_bytes}")
    block = link.read_exactly(expected_bytes)
    if terminated and link.read_until("\n").strip():
        raise DeviceError("a binary block is longer than its header says")
    return block
