"""Simulated C libraries: C function pointers that pass each call on to a simulated device.

The pointers have the header's signatures, so a driver's own declarations are put to the test.
"""

import ctypes
import json
import socket
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from labloop_simulators.device import SimulatedDevice


@dataclass(frozen=True)
class Out:
    """An argument that points to values of this type, which the function writes."""

    item: Any


class Refusal(Exception):
    """Ends a function with this error code."""


class SimulatedLibrary(SimulatedDevice):
    """Each function is a method, which takes the arguments that are not `Out`.

    It returns its status, or else what is to be written: a list, or a string.

    Attributes
    ----------
    link_failure
        The status of a call that gets no valid answer from the device.
    """

    transport = "socket"
    status: ClassVar[type]
    header: ClassVar[Mapping[str, tuple[type | Out, ...]]]
    link_failure: ClassVar[int]

    def answer(self, request: str) -> str:
        try:
            name, *arguments = json.loads(request.encode("ascii"))
            result = (getattr(self, name)(*arguments) or 0) if name in self.header else None
        except Refusal as refusal:
            result = refusal.args[0]
        except (ValueError, TypeError):
            result = None
        return json.dumps(self.link_failure if result is None else result) + "\n"


class RemoteLibrary:
    """Has an attribute for each function, as a library that ctypes has loaded does."""

    def __init__(self, kind: type[SimulatedLibrary], address: str, timeout_s: float) -> None:
        _, host, port, _ = address.split("::")
        self._kind, self._address, self._timeout_s = kind, (host, int(port)), timeout_s
        self._socket: socket.socket | None = None
        self._raised: list[BaseException] = []
        for name, parameters in kind.header.items():
            setattr(self, name, self._function(name, parameters))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._hang_up()

    def _hang_up(self) -> None:
        if self._socket:
            self._socket.close()
        self._socket = None

    def _function(self, name: str, parameters: Sequence[type | Out]) -> object:
        def body(*arguments: object) -> int:
            try:
                return self._call(name, parameters, arguments)
            except (OSError, ValueError):
                self._hang_up()
            except BaseException as error:  # ctypes would drop it, even if it is Ctrl+C.
                self._raised.append(error)
                self._hang_up()
            return self._kind.link_failure

        def raise_any(status: int, *call: object) -> int:
            if self._raised:
                raise self._raised.pop()
            return status

        types = [ctypes.POINTER(p.item) if isinstance(p, Out) else p for p in parameters]
        function = ctypes.CFUNCTYPE(self._kind.status, *types)(body)
        function.errcheck = raise_any  # type: ignore[assignment]
        return function

    def _call(self, name: str, parameters: Sequence[type | Out], arguments: Sequence[Any]) -> int:
        pairs = list(zip(parameters, arguments, strict=True))
        inputs = [argument for parameter, argument in pairs if not isinstance(parameter, Out)]
        self.write(json.dumps([name, *inputs], default=lambda text: text.decode("latin-1")))
        assert self._socket
        with self._socket.makefile("rb") as replies:
            result = json.loads(replies.readline().decode("ascii"))
        if isinstance(result, int):
            return result
        (pointer,) = (argument for parameter, argument in pairs if isinstance(parameter, Out))
        values = result.encode("latin-1") + b"\0" if isinstance(result, str) else result
        for index, value in enumerate(values):
            pointer[index] = value
        return 0

    def write(self, text: str) -> None:
        self._socket = self._socket or socket.create_connection(self._address, self._timeout_s)
        self._socket.sendall(text.encode() + b"\n")
