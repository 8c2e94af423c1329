"""How a worker stops in mid-step, and reports what it is doing to the watchdog."""

import gc
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from queue import SimpleQueue

# Seconds after a request to stop, until the step is interrupted, and until another thread makes
# the instrument safe.
INTERRUPT_S = 1.0
TAKE_OVER_S = 2.0
# How long a step then has to return, before it counts as stuck.
UNWIND_S = 0.3
IDLE_S = 0.1
# A collection takes about 60 ms, which is longer than many cycles. It gets this share of the time.
_TIDYING_SHARE = 0.01


def signal_main_thread() -> None:
    # Unlike `_thread.interrupt_main`, a real signal wakes a sleep.
    if sys.platform == "win32":
        signal.raise_signal(signal.SIGINT)
    else:
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)


class Stopper:
    """The machine's `Oversight`. Once asked to stop, it raises KeyboardInterrupt, once.

    `say` takes its `Reports`. `interrupt` has the working thread call `interrupt_if_asked`.

    Attributes
    ----------
    interrupting
        True once `interrupt` has been called.
    abandoned
        True if the run has ended while a step is still stuck. That step must then record nothing.
    make_safe
        The open instrument's method of that name.
    safe
        False once making safe has failed.
    """

    def __init__(self, say: Callable[..., None], interrupt: Callable[[], None]) -> None:
        self.say, self._interrupt = say, interrupt
        self.interrupting = self.abandoned = False
        self._retired = threading.Event()
        self.make_safe: Callable[[], None] = lambda: None
        self.safe = True
        self._tidy_at = 0.0
        self._asked = self._interrupted = self._spared = self._taken_over = False
        self._at_rest = threading.Event()
        self._at_rest.set()
        self._taking_over = threading.Lock()
        self._wake: SimpleQueue[None] = SimpleQueue()  # Safe to use in a signal handler.
        self._enforcer = threading.Thread(target=self._enforce, daemon=True)
        self._enforcer.start()

    def ask(self) -> None:
        self._asked = True
        self._wake.put(None)

    def retire(self) -> None:
        """Stop interrupting, since this process continues after the run."""
        self._spared = True
        self._retired.set()
        self._wake.put(None)
        self._enforcer.join()

    def interrupt_if_asked(self) -> None:
        # Only once, so that a second interrupt cannot break into the shutdown.
        if self._asked and not self._interrupted and not self._spared:
            self._interrupted = True
            self.say(leaving=True)
            raise KeyboardInterrupt

    def _enforce(self) -> None:
        self._wake.get()
        if self._retired.is_set():
            return
        self.say(asked=True)
        self._at_rest.wait(INTERRUPT_S)
        self.interrupting = True
        self._interrupt()
        self._retired.wait(TAKE_OVER_S - INTERRUPT_S)
        with self._taking_over:
            if not self._at_rest.is_set():
                self._taken_over = True
                with suppress(Exception):  # The main thread, or the rescuer, tries again.
                    self.make_safe()
        if not self._at_rest.wait(UNWIND_S) and not self._spared:
            self.say(stuck=True)

    @contextmanager
    def driving(self) -> Iterator[None]:
        self.interrupt_if_asked()
        if self._interrupted:  # A user's model has swallowed it.
            raise KeyboardInterrupt
        try:
            self._at_rest.clear()
            self.say(driving=True, leaving=False)
            yield
        except BaseException:
            self._spare()
            self._leave_step()
            # The exception may have come in the middle of the instrument's own `make_safe`.
            try:
                self.make_safe()
            except Exception:
                self.safe = False
            raise
        finally:
            self._leave_step()
            self.say(driving=False)
            self._spared = False
        self.interrupt_if_asked()

    @contextmanager
    def computing(self) -> Iterator[None]:
        self.say(driving=False)
        try:
            yield
        finally:
            self.say(driving=True)

    def _leave_step(self) -> None:
        self._at_rest.set()
        with self._taking_over:
            pass

    def _spare(self) -> None:
        self._spared = True
        self.say(leaving=True)

    def finish(self) -> bool:
        if self.abandoned:
            raise KeyboardInterrupt
        undisturbed = not (self._interrupted or self._taken_over)
        self._spare()
        return undisturbed

    def close(self) -> None:
        """Raise nothing more, since the instrument is about to be closed."""
        self._spare()
        self.say(driving=True)

    def progress(self, fraction: float, rate_hz: float | None) -> None:
        self.say(progress={"fraction": fraction, "rate_hz": rate_hz})
        self.interrupt_if_asked()

    def idle(self) -> None:
        self.say(driving=False)
        time.sleep(IDLE_S)
        self.interrupt_if_asked()

    def tidy(self) -> None:
        # The collector counts objects, not bytes, so by itself it lets a few large arrays in
        # reference cycles pile up for hours.
        if (start := time.monotonic()) >= self._tidy_at:
            gc.collect()
            self._tidy_at = start + (time.monotonic() - start) / _TIDYING_SHARE
