"""Events as lines for a person, and the file of them in a run's folder."""

import textwrap
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from labloop.core.wording import one_line, printable
from labloop.runtime.journal.reader import Event, Journal
from labloop.runtime.messages.listeners import Listener

LOG = "run.log"


def timestamp(unix_time: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(unix_time))


def is_routine(event: Event) -> bool:
    """Whether the log skips an event: a heartbeat, progress, or a step that the next describes."""
    if event.kind == "state":
        return event.data["state"] != "paused"
    return event.kind in ("progress", "heartbeat")


def log_line(event: Event) -> str:
    return f"{timestamp(event.time)} {event.level.upper():<7} {one_line(event.message)}"


def write_lines(path: Path, lines: Iterable[str], mode: str = "a") -> None:
    """Write to a log. A full disk or a locked file loses these lines, but the run goes on."""
    with suppress(OSError), path.open(mode, encoding="utf-8", errors="backslashreplace") as file:
        file.writelines(f"{line}\n" for line in lines)


@contextmanager
def log_file(folder: Path) -> Iterator[Listener]:
    """Bring the run's log up to date from the journal, and yield a listener that extends it."""
    with Journal(folder) as journal:
        # Written again from the start, since a crash or a step by hand leaves unlogged events.
        write_lines(folder / LOG, _entries(journal.events()), "w")
    yield lambda event: write_lines(folder / LOG, _entries([event]))


def _entries(events: Iterable[Event]) -> Iterator[str]:
    for event in events:
        if is_routine(event):
            continue
        yield log_line(event)
        for role, identity in event.data.get("devices", {}).items():
            yield f"    {one_line(f'{role}: {identity}')}"
        if trace := event.data.get("trace"):
            yield textwrap.indent(printable(trace).rstrip(), "    ")
