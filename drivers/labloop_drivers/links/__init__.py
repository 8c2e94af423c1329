"""Connections (links) over VISA and ZeroMQ, on which every failure is a `DeviceError`."""

from labloop_drivers.links.protocol import (
    MAX_LINE_BYTES,
    MAX_REPLY_BYTES,
    Link,
    LinkOptions,
    ReplyTimeout,
)
from labloop_drivers.links.visa import VisaLink
from labloop_drivers.links.zeromq import ZmqLink

__all__ = [
    "MAX_LINE_BYTES",
    "MAX_REPLY_BYTES",
    "Link",
    "LinkOptions",
    "ReplyTimeout",
    "VisaLink",
    "ZmqLink",
]
