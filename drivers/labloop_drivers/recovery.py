"""Calls a device. After a failure it reconnects, checks the identity and tries again."""

import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from typing import Generic, TypeVar

from tenacity import (
    RetryCallState,
    Retrying,
    retry_if_exception_type,
    stop_after_attempt,
    wait_chain,
    wait_fixed,
)

from labloop.core.errors import InstrumentError
from labloop.instruments.basic import Unobserved
from labloop.instruments.clock import Clock
from labloop.instruments.devices import Device, DeviceError
from labloop.instruments.protocol import Observer

T = TypeVar("T")
DeviceT = TypeVar("DeviceT", bound=Device)

# Waits between retries; the first retry is at once, since a shutter may be open. The last wait
# repeats, and outlasts the time that a USB adapter takes to come back.
BACK_OFF_S = (0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 30.0)
# Fewer attempts, for when someone is waiting for the start or light may be reaching the detector.
FIRST_ATTEMPTS = 4


class Stranger(DeviceError):
    """Another device answers at the address."""

    def __init__(self, found: str, expected: str) -> None:
        super().__init__(f"the device at this address is now {found!r}, not {expected!r}")


class Devices(Generic[DeviceT]):
    """Devices by role. One whose last call did not return is reconnected before the next.

    `on_failure(role)` runs after each failed attempt, before the wait. Another thread may `halt`
    an acquisition and `secure` a device while a call to a different one is stuck.
    """

    def __init__(
        self,
        devices: Mapping[str, DeviceT],
        clock: Clock,
        attempts: int,
        on_failure: Callable[[str], None] = lambda role: None,
    ) -> None:
        self._devices, self._clock, self._attempts = devices, clock, attempts
        self._on_failure = on_failure
        self._connected: set[str] = set()
        self._strangers: set[str] = set()
        self._in_use = {role: threading.RLock() for role in devices}
        self._halted = False
        self.identities: dict[str, str] = {}
        self.observer: Observer = Unobserved()

    def __contains__(self, role: str) -> bool:
        return role in self._devices

    def begin(self, observer: Observer) -> None:
        """Start an acquisition."""
        self.observer, self._halted = observer, False

    def halt(self) -> None:
        """Allow nothing but `secure` and `connect` until the next acquisition."""
        # An observer may raise, on a full disk or to interrupt, and must not get in the way.
        self.observer, self._halted = Unobserved(), True

    def refuse_if_halted(self) -> None:
        if self._halted:
            raise KeyboardInterrupt

    def is_in_doubt(self, role: str) -> bool:
        """Whether its last call failed or is under way, and no other device has answered for it."""
        return role not in self._connected and role not in self._strangers

    def once(self, role: str, action: Callable[[DeviceT], T]) -> T:
        """Make one attempt at a step of an acquisition."""
        with self._in_use[role]:
            self.refuse_if_halted()
            self._reconnect(role)
            self.refuse_if_halted()
            return self._act(role, action)

    def secure(self, role: str, action: Callable[[DeviceT], T]) -> T:
        """Make one attempt at a safety step, even if the device does not identify itself."""
        with self._in_use[role]:
            try:
                self._reconnect(role)
            except DeviceError:
                if self.is_in_doubt(role):
                    with suppress(Exception), self._noting_strangers(role):
                        action(self._devices[role])
                raise
            return self._act(role, action)

    def _reconnect(self, role: str) -> None:
        if role in self._connected:
            return
        with self._noting_strangers(role):
            identity = self._devices[role].connect()
            if self.identities.setdefault(role, identity) != identity:
                raise Stranger(identity, self.identities[role])
        self._strangers.discard(role)

    def _act(self, role: str, action: Callable[[DeviceT], T]) -> T:
        self._connected.discard(role)
        with self._noting_strangers(role):
            result = action(self._devices[role])
        self._connected.add(role)
        return result

    @contextmanager
    def _noting_strangers(self, role: str) -> Iterator[None]:
        try:
            yield
        except Stranger:
            self._strangers.add(role)
            raise

    def call(self, role: str, action: Callable[[DeviceT], T], attempts: int | None = None) -> T:
        return self.retry(role, lambda: self.once(role, action), attempts)

    def retry(self, role: str, step: Callable[[], T], attempts: int | None = None) -> T:
        """Repeat a step that calls `once` or `secure` on this role until it succeeds."""
        try:
            return step()  # Nearly always enough, and far cheaper than setting up a retry.
        except DeviceError as error:
            self._recover(role, error)
            first = error
        attempts = attempts or self._attempts
        retrying = Retrying(
            retry=retry_if_exception_type(DeviceError),
            stop=stop_after_attempt(attempts - 1),
            wait=wait_chain(*map(wait_fixed, BACK_OFF_S)),
            sleep=self._clock.sleep,
            before_sleep=lambda state: self._recover(role, _error_of(state)),
            reraise=True,
        )
        try:
            return retrying(step)
        except DeviceError as error:
            cause = first if str(first) == str(error) else f"{first}; the last error was: {error}"
            raise InstrumentError(f"{role} failed {attempts} times: {cause}") from None

    def _recover(self, role: str, error: BaseException | None) -> None:
        self._on_failure(role)
        self.observer.incident("recovery", f"{role}: {error}; reconnecting")
        self.observer.progress(0.0, None)

    def connect(self, roles: list[str]) -> list[str]:
        """Reach these devices, and return a message for each one that fails."""
        failures = []
        for role in roles:
            try:
                self.retry(role, partial(self.secure, role, lambda device: None), FIRST_ATTEMPTS)
            except InstrumentError as error:
                failures.append(str(error))
        return failures

    def close(self) -> None:
        def close(device: Device) -> None:
            with suppress(Exception):
                device.close()

        # Side by side, because pyserial pauses after closing a port that is served over TCP.
        with ThreadPoolExecutor(len(self._devices)) as pool:
            pool.map(close, self._devices.values())


def _error_of(state: RetryCallState) -> BaseException | None:
    return state.outcome.exception() if state.outcome else None


def uninterrupted(step: Callable[[], None]) -> None:
    """Repeat a step until Ctrl+C does not interrupt it. Then raise the interrupt, if any."""
    interrupt = None
    while True:
        try:
            step()
            break
        except KeyboardInterrupt as caught:
            interrupt = caught
    if interrupt:
        raise interrupt
