"""Time as instruments see it. A dry run injects a simulated clock."""

import time
from typing import Protocol


class Clock(Protocol):
    def now(self) -> float:
        """Return seconds from an arbitrary origin."""

    def sleep(self, seconds: float) -> None: ...


class SystemClock:
    def now(self) -> float:
        return time.perf_counter()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)
