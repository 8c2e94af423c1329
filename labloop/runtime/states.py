"""The states of a run, and the table of allowed moves between them."""

from enum import StrEnum
from typing import TypedDict, Unpack

from labloop.core.results import EventData, Standing
from labloop.core.wording import describe_ending
from labloop.runtime.journal.reader import Event, Journal
from labloop.runtime.journal.writer import JournalWriter


class State(StrEnum):
    WAITING = "waiting"  # New, or driven by hand with `suggest` and `tell`.
    STARTING = "starting"
    DECIDING = "deciding"
    ACQUIRING = "acquiring"
    UPDATING = "updating"
    PAUSED = "paused"
    FINISHED = "finished"
    INTERRUPTED = "interrupted"
    FAULT = "fault"


ENDINGS = {State.FINISHED, State.INTERRUPTED, State.FAULT}
# States in which no process is expected.
AT_REST = {State.WAITING, *ENDINGS}
# Work can be cut off at any point. The run then ends, or continues with a new worker or by hand.
_CUT_OFF = {State.STARTING, State.WAITING, *ENDINGS}

NEXT_STATES = {
    State.WAITING: {State.STARTING, State.FINISHED},
    State.STARTING: {State.UPDATING, *_CUT_OFF},
    State.UPDATING: {State.DECIDING, State.PAUSED, *_CUT_OFF},
    State.DECIDING: {State.ACQUIRING, State.PAUSED, *_CUT_OFF},
    State.ACQUIRING: {State.UPDATING, State.PAUSED, *_CUT_OFF},
    State.PAUSED: {State.UPDATING, *_CUT_OFF},
    State.FINISHED: {State.STARTING, State.WAITING},
    State.INTERRUPTED: {State.STARTING, State.WAITING},
    State.FAULT: {State.STARTING, State.WAITING},
}


class _Further(TypedDict, total=False):
    verdict: str | None
    summary: Standing
    exit_status: int


def current_state(journal: Journal) -> State:
    latest = journal.last("state", "ended")
    return State(latest.data["state"]) if latest else State.WAITING


def enter(journal: JournalWriter, state: State) -> Event:
    """Record a move to a state that is not an ending."""
    _check(journal, state)
    return journal.append("state", f"{state.capitalize()}.", {"state": state.value})


def ending(
    state: State, stop_reason: str | None, explanation: str, **further: Unpack[_Further]
) -> EventData:
    """Return the data of an `ended` event."""
    return {
        "state": state.value,
        "stop_reason": stop_reason,
        "verdict": None,
        "explanation": explanation,
        **further,
    }


def end(journal: JournalWriter, data: EventData) -> Event:
    """Record an `ending`."""
    _check(journal, State(data["state"]))
    level = "error" if data["stop_reason"] in ("fault", "sample_changed") else "info"
    return journal.append("ended", describe_ending(data), data, level)


def _check(journal: Journal, state: State) -> None:
    now = current_state(journal)
    if state not in NEXT_STATES[now]:
        raise RuntimeError(f"a run cannot go from {now} to {state}")
