"""The progress of a long job, on standard error: a bar in a terminal, and a few lines elsewhere.

A command's function is marked `with_progress`. Any loop below it may be `counted`, which costs
nothing outside such a function. LABLOOP_PROGRESS=0 turns all of it off.
"""

import os
import sys
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import wraps
from threading import Event, Lock, Thread
from typing import ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Item = TypeVar("Item")
Result = TypeVar("Result")

# A job that ends sooner shows nothing. The gaps between lines then double, up to a minute.
FIRST_BAR_S, FIRST_LINE_S = 0.5, 5.0
_REDRAW_S, _LONGEST_GAP_S = 0.2, 60.0


@dataclass
class _Job:
    title: str
    count: tuple[int, int, str] | None = None  # done, total, and what is counted

    def __str__(self) -> str:
        return "{}: {}/{} {}".format(self.title, *self.count) if self.count else self.title


_job: ContextVar[_Job | None] = ContextVar("job", default=None)
_on_screen = Lock()


def counted(items: Iterable[Item], what: str, total: int | None = None) -> Iterator[Item]:
    """Yield the items, and count those that are done. Only the outermost loop is shown."""
    if (job := _job.get()) is None or job.count:
        yield from items
        return
    if total is None:
        assert isinstance(items, Collection)
        total = len(items)
    try:
        job.count = 0, total, what
        for done, item in enumerate(items, 1):
            yield item
            job.count = done, total, what
    finally:
        job.count = None


def with_progress(
    title: str,
) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """Show this title, the time so far and any count while the function runs."""

    def decorate(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        @wraps(function)
        def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
            with _shown(job := _Job(title)) as is_outermost:
                token = _job.set(job if is_outermost else _job.get())
                try:
                    return function(*args, **kwargs)
                finally:
                    _job.reset(token)

        return call

    return decorate


@contextmanager
def in_steps() -> Iterator[Callable[[str | None], None]]:
    """Yield a function that names the step under way, for work that goes on in another process."""
    with ExitStack() as step:

        def begin(title: str | None) -> None:
            step.close()
            if title:
                step.enter_context(_shown(_Job(title)))

        yield begin


@contextmanager
def _shown(job: _Job) -> Iterator[bool]:
    wanted = sys.stderr is not None and os.environ.get("LABLOOP_PROGRESS") != "0"
    if not wanted or not _on_screen.acquire(blocking=False):
        yield False
        return
    try:
        is_terminal = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        with (_bar if is_terminal else _lines)(job):
            yield True
    finally:
        _on_screen.release()


@contextmanager
def _bar(job: _Job) -> Iterator[None]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TimeElapsedColumn

    # Rich puts whatever else is written to standard error above the bar.
    bar = Progress(
        "{task.description}",
        BarColumn(24),
        TimeElapsedColumn(),
        console=Console(stderr=True, soft_wrap=True),
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
    )
    task = bar.add_task(job.title, total=None, visible=False)

    def draw() -> None:
        done, total, _ = job.count or (0, None, "")
        bar.tasks[0].total, bar.tasks[0].completed = total, done
        bar.update(task, description=str(job), visible=True, refresh=True)

    with bar, _repeated(draw, FIRST_BAR_S, lambda _: _REDRAW_S):
        yield


@contextmanager
def _lines(job: _Job) -> Iterator[None]:
    start = time.monotonic()

    def write() -> None:
        print(f"{job} ({time.monotonic() - start:.0f} s)\n", end="", file=sys.stderr, flush=True)

    with _repeated(write, FIRST_LINE_S, lambda gap_s: min(2 * gap_s, _LONGEST_GAP_S)):
        yield


@contextmanager
def _repeated(
    action: Callable[[], None], first_s: float, next_gap: Callable[[float], float]
) -> Iterator[None]:
    """Repeat an action from another thread, so that one long step still shows signs of life."""
    ended = Event()

    def repeat() -> None:
        gap_s = first_s
        with suppress(OSError, ValueError):  # Standard error may be closed.
            while not ended.wait(gap_s):
                action()
                gap_s = next_gap(gap_s)

    thread = Thread(target=repeat, name="labloop progress", daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
