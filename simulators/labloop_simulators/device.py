"""The base of simulated devices, which answer one request at a time."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, TypeVar

from numpy.random import Generator

from labloop_simulators.bench import Bench

T = TypeVar("T")


class SimulatedDevice:
    """Where a real device's behaviour is unknown or disputed, `either` chooses a variant by seed.

    Attributes
    ----------
    ends
        The character that ends a request.
    transport
        "serial", "socket" or "zmq".
    queues_requests
        Whether it keeps a request that comes in the same write as another.
    """

    ends: ClassVar[bytes] = b"\n"
    transport = "serial"
    queues_requests = True

    def __init__(self, bench: Bench, role: str, options: Mapping[str, Any], rng: Generator) -> None:
        self.bench, self.role, self.options, self.rng = bench, role, options, rng
        self.power_up()

    def power_up(self) -> None:
        raise NotImplementedError

    def split(self, typed: bytes) -> list[bytes]:
        """Return each whole request, and last whatever follows them."""
        return typed.split(self.ends)

    def answer(self, request: str) -> str | bytes:
        """Carry out a request, given without its last character, and return all that is sent."""
        raise NotImplementedError

    def either(self, variants: Sequence[T]) -> T:
        return variants[int(self.rng.integers(len(variants)))]

    def move_and_wait(self, target: float) -> None:
        self.bench.sleep(self.bench.move(self.role, target))


def to_number(text: str) -> float | None:
    try:
        value = float(text)
    except ValueError:
        return None
    return value if abs(value) < 1e30 else None
