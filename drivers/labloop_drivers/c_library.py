"""The base of histogrammers that are driven through their maker's C library."""

import ctypes
from collections.abc import Mapping
from typing import ClassVar, Generic, TypeVar

from labloop.core.errors import InstrumentError
from labloop.instruments.clock import Clock
from labloop.instruments.devices import DeviceError, TimeAxis
from labloop_drivers.vendor import VendorOptions


class LibraryOptions(VendorOptions):
    library: str


OptionsT = TypeVar("OptionsT", bound=LibraryOptions)


class LibraryDevice(Generic[OptionsT]):
    """Every function returns a `STATUS`, which is negative for an error.

    A dry run passes a simulated `library`. `SIGNATURES` holds each function's argument types.
    """

    Options: ClassVar[type[LibraryOptions]]
    STATUS: ClassVar[type]
    SIGNATURES: ClassVar[Mapping[str, tuple[type, ...]]]

    def __init__(
        self, options: OptionsT, axis: TimeAxis, clock: Clock, library: object = None
    ) -> None:
        self.options, self.axis, self.clock = options, axis, clock
        self._library = library

    def status(self, name: str, *arguments: object) -> int:
        """Call a function, and leave it to the caller to judge the result."""
        try:
            self._library = self._library or ctypes.CDLL(self.options.library)
            function = getattr(self._library, name)
        except (OSError, AttributeError) as error:
            raise InstrumentError(
                f"histogrammer: {self.options.library} cannot be loaded ({error}); install the "
                "manufacturer's 64-bit library, or give its full path as `library`"
            ) from None
        function.argtypes, function.restype = self.SIGNATURES[name], self.STATUS
        return function(*arguments)

    def call(self, name: str, *arguments: object) -> int:
        if (code := self.status(name, *arguments)) < 0:
            raise self.failure(name, code)
        return code

    def failure(self, name: str, code: int) -> DeviceError:
        return DeviceError(f"{name} returned {code}: {self.explain(code) or 'no reason given'}")

    def explain(self, code: int) -> str:
        """Return the library's own text for an error code."""
        raise NotImplementedError

    def not_found(self, others: list[str]) -> DeviceError:
        return DeviceError(
            f"no device has the serial number {self.options.serial!r}; "
            f"found: {', '.join(others) or 'none'}"
        )


def text_of(buffer: bytes) -> str:
    return buffer.partition(b"\0")[0].decode("latin-1").strip()
