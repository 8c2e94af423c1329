"""The device that an address leads to, however the address is spelt."""

import os
import re
import socket
from contextlib import suppress
from ipaddress import ip_address

from labloop.instruments.usb_serial import ports_with

_FORMS = {
    name: re.compile(pattern, re.IGNORECASE)
    for name, pattern in {
        "adapter": r"USB serial (.+)",
        "url": r"(?:ASRL)?(?:tcp|socket|rfc2217)://(\[.+\]|[^:/]+):(\d+)(?:[/?].*)?",
        "lan": r"TCPIP\d*::(\[.+\]|[^:]+)(?:::([^:]+))?",
        "com": r"(?:ASRL|(?:ASRL)?(?:\\\\\.\\)?COM)(\d+):?",
        "path": r"(?:ASRL)?(/.+)",
        "usb": r"USB\d*::(0x[\da-f]+|\d+)::(0x[\da-f]+|\d+)::([^:]+)(?:::\d+)?",
        "gpib": r"GPIB(\d*)::(\d+)(::\d+)?",
    }.items()
}
# VXI-11, HiSLIP and the raw SCPI port all lead to a host's one instrument.
_MAIN_PORTS = ("inst0", "hislip0", "hislip0,4880", "5025")


def device_names(address: str) -> set[str]:
    """Return the device's names. Two addresses of the same device share at least one name."""
    bare = re.sub(r"::(INSTR|SOCKET|RAW)$", "", address.strip(), flags=re.IGNORECASE)
    forms = (
        (name, *found.groups()) for name, form in _FORMS.items() if (found := form.fullmatch(bare))
    )
    match next(forms, None):
        case ("adapter", serial_number):
            return {bare.upper()}.union(*map(device_names, ports_with(serial_number)))
        case ("url" | "lan", host, port):
            port = (port or "inst0").lower().lstrip("0")
            return {f"{each} {'inst0' if port in _MAIN_PORTS else port}" for each in _hosts(host)}
        case ("com", number):
            return {f"COM{int(number)}"}
        case ("path", path):
            return {os.path.realpath(path)}
        case ("usb", vendor, product, serial_number):
            return {f"USB {_usb_id(vendor)} {_usb_id(product)} {serial_number.upper()}"}
        case ("gpib", board, primary, secondary):
            return {f"GPIB{int(board or 0)}::{int(primary)}{secondary or ''}"}
    return {bare.upper()}


def _usb_id(text: str) -> int:
    return int(text, 10 if text.isdecimal() else 16)


def _hosts(host: str) -> set[str]:
    """Return a host's name and its IP addresses. One that cannot be found fails when opened."""
    name = host.strip("[]").lower()
    found = {name}
    with suppress(OSError, UnicodeError):
        for *_, endpoint in socket.getaddrinfo(name, None):
            number = ip_address(endpoint[0])
            found.add("127.0.0.1" if str(number) == "::1" else str(number))
    return found
