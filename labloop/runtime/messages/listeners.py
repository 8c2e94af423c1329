"""Hands a run's events to a log, a screen or an alert, none of which can delay or harm it."""

import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from queue import SimpleQueue

from labloop.runtime.journal.reader import Event

Listener = Callable[[Event], None]
# Given the run's folder, provides a listener for as long as the run is live.
Hook = Callable[[Path], AbstractContextManager[Listener]]

# How long the end of a run waits for a listener to catch up.
DRAIN_S = 10.0


@contextmanager
def in_background(listener: Callable[..., None]) -> Iterator[Callable[..., None]]:
    """Yield a function that returns at once, and has a thread pass its argument on.

    Even printing can block: selecting text in a Windows console holds up all output.
    """
    waiting: SimpleQueue[object] = SimpleQueue()

    def deliver() -> None:
        while (item := waiting.get()) is not None:
            try:
                listener(item)
            except BrokenPipeError:
                continue
            except Exception as error:
                # Its text is not shown, since it might quote the secret URL of an alert service.
                warnings.warn(
                    f"an event listener failed with {type(error).__name__}; the run continues",
                    stacklevel=1,
                )

    thread = threading.Thread(target=deliver, daemon=True)
    thread.start()
    try:
        yield waiting.put
    finally:
        waiting.put(None)
        thread.join(DRAIN_S)
