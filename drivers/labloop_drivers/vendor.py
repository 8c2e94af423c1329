"""The base of histogrammers that are driven through their maker's own Python package."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any, ClassVar

from labloop.core.errors import InstrumentError, LabloopError
from labloop.core.sections import Section
from labloop.instruments.clock import Clock
from labloop.instruments.devices import DeviceError, TimeAxis


class VendorOptions(Section):
    """The serial number is required, so that a run never takes whichever device comes first."""

    serial: str

    @property
    def resource(self) -> str:
        return f"serial number {self.serial}"


class VendorDevice:
    Options: ClassVar[type[VendorOptions]]
    EXTRA: ClassVar[str]

    def __init__(self, options: Any, axis: TimeAxis, clock: Clock) -> None:
        self.options, self.axis, self.clock = options, axis, clock

    def load(self, module: str) -> ModuleType:
        try:
            return importlib.import_module(module)
        except (ImportError, OSError) as error:
            raise InstrumentError(
                f"histogrammer: {module} cannot be loaded ({error}); "
                f'install it with pip install "labloop[{self.EXTRA}]"'
            ) from None


@contextmanager
def recoverable() -> Iterator[None]:
    """Turn any error of a maker's package into a `DeviceError`. It also works as a decorator."""
    try:
        yield
    except LabloopError:
        raise
    except Exception as error:
        raise DeviceError(f"its library raised {error!r}") from error
