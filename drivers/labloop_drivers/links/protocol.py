"""What a connection (link) to a device does, and the keys that describe one in a study."""

from typing import Literal, Protocol, Self

from pydantic import PositiveFloat, PositiveInt, model_validator

from labloop.core.sections import Section
from labloop.instruments.devices import DeviceError

MAX_LINE_BYTES = 4096
MAX_REPLY_BYTES = 16 * 2**20


class ReplyTimeout(DeviceError):
    """The wanted reply did not come in time. The link is still open, and it may yet come."""


class LinkOptions(Section):
    """Where a device is. `usb_serial` finds a USB serial adapter whatever its port is called."""

    address: str | None = None
    usb_serial: str | None = None
    baud_rate: PositiveInt | None = None
    data_bits: Literal[7, 8] = 8
    parity: Literal["none", "odd", "even"] = "none"
    stop_bits: Literal[1, 2] = 1
    flow_control: Literal["none", "rts_cts", "dtr_dsr", "xon_xoff"] = "none"
    visa_library: str = ""
    timeout_s: PositiveFloat = 3.0
    move_timeout_s: PositiveFloat = 30.0

    @model_validator(mode="after")
    def _one_way_to_find_it(self) -> Self:
        if self.address and self.usb_serial:
            raise ValueError("give address or usb_serial, not both")
        return self

    @property
    def resource(self) -> str | None:
        return f"USB serial {self.usb_serial}" if self.usb_serial else self.address


class Link(Protocol):
    def reset(self) -> None:
        """Open the link, or discard any earlier replies that have already arrived."""

    def close(self) -> None: ...

    def write(self, text: str) -> None: ...

    def read_until(self, end: str, slow: bool = False) -> str:
        """Read up to a character, and return what came before it. `slow` allows for a move."""

    def read_exactly(self, n_bytes: int) -> bytes: ...
