"""Watching a run: on a full screen where there is a terminal, and in plain lines elsewhere."""

import os
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from labloop.console.health import assess
from labloop.console.logfile import is_routine, log_line
from labloop.console.scene import Scene
from labloop.core.results import RunStatus
from labloop.runtime.journal.reader import Event
from labloop.runtime.messages.events import Follower
from labloop.runtime.status import status

POLL_S = 1.0


def watch(folder: Path | str, *, plain: bool = False) -> RunStatus:
    """Show a run in a full-screen console, while it runs or afterwards.

    Closing the console does not affect the run.

    Parameters
    ----------
    folder
        The run's folder.
    plain
        Print the run's log from its start instead, and return when the run is no longer running.
        This is also what happens if there is no terminal.

    Returns
    -------
    RunStatus
        The same as `status`, at the time when the console closes.
    """
    terminal = sys.stdin.isatty() and sys.stdout.isatty() and os.environ.get("TERM") != "dumb"
    with Follower(folder) as follower:
        if terminal and not plain:
            from labloop.console.app import Console

            Console(follower).show()
        else:
            for line in plain_lines(follower):
                print(line, flush=True)
    return status(folder)


def plain_lines(follower: Follower) -> Iterator[str]:
    """Yield the run's log, with an extra line if the run stops responding or dies."""
    scene, was_quiet = Scene(follower.journal), False
    while True:
        for event in scene.follow(follower, POLL_S if follower.live else 0.1):
            if event.kind in ("update", "ended"):
                yield log_line(replace(event, message=scene.simulation_label + event.message))
            elif not is_routine(event):
                yield log_line(event)
        health = assess(scene, time.time())
        quiet = health.word == "QUIET"
        if health.word in ("DIED", "BY HAND") or (quiet and not was_quiet):
            yield _remark(health.level, f"{health.sentence} {health.advice}")
        elif was_quiet and not quiet and scene.live:
            yield _remark("info", "The run is responding again.")
        if not scene.live and health.word != "STARTING":
            return
        was_quiet = quiet


def _remark(level: str, message: str) -> str:
    return log_line(Event(None, time.time(), "console", level, message))
