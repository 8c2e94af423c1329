"""What a console knows of a run, built up from its events."""

import math
import time
from collections import Counter, deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from labloop.core.results import EventData, Spent, Standing
from labloop.core.wording import is_left_out
from labloop.runtime.journal.reader import Event, Journal
from labloop.runtime.messages.events import Follower
from labloop.runtime.provenance import Origin, Provenance, states_a_simulation
from labloop.runtime.states import State
from labloop.study.document import stored_document

_READINGS_KEPT = 60
_NOTHING_YET: Standing = {
    "hypotheses": {},
    "targets": [],
    "spent": {"measurements": 0, "seconds": 0.0},
}


@dataclass(frozen=True)
class Step:
    """The results after one update. `sd` is each target's, by label."""

    number: int
    instrument_seconds: float
    leader: str
    log_bayes_factor: float
    sd: Mapping[str, float | None]


class Scene:
    """The latest of everything, and the little history that the charts need.

    Attributes
    ----------
    document
        The study's tables.
    decision, scored
        The latest decision's data, and that of the latest which estimated a utility.
    trouble
        The latest warning or error, until a valid measurement follows it.
    request
        What the operator is asked for during the acquisition under way.
    command
        The latest of pause, resume and stop since the run was last started.
    longest_s
        The longest that each state has lasted, by which a long silence is judged.
    """

    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        self.header = header = journal.header
        self.document = stored_document(header.text, header.source, header.overrides)
        self.provenance = Provenance(states_a_simulation(self.document))
        self.live = False
        self.silent_s = 0.0
        self.worker_quiet_s = 0.0
        self.latest_time: float | None = None
        self.state = State.WAITING
        self.entered = time.time()
        self.longest_s: dict[State, float] = {}
        self.command: str | None = None
        self.ending: EventData = {}
        self.decision: EventData = {}
        self.scored: EventData = {}
        self.progress: EventData = {}
        self.summary: Standing = _NOTHING_YET
        self.steps: list[Step] = []
        self.readings: deque[EventData] = deque(maxlen=_READINGS_KEPT)
        self.trouble: Event | None = None
        self.request = ""
        self.levels: Counter[str] = Counter()

    def follow(self, follower: Follower, timeout_s: float) -> Iterator[Event]:
        """Yield the run's new events, each after it has been added to the scene."""
        events = follower.poll(timeout_s)
        self.live, self.silent_s = follower.live, follower.silent_seconds
        for event in events:
            self.take(event)
            yield event

    def take(self, event: Event) -> None:
        data = event.data
        self.latest_time = event.time
        self.provenance.take(event)
        if data.get("pauses") is False:
            self.request = event.message
        elif event.is_trouble or data.get("kind") == "operator":
            self.trouble = event
        if event.is_trouble:
            self.levels[event.level] += 1
        match event.kind:
            case "state" | "ended":
                self._enter(State(data["state"]), event)
            case "decision":
                self.decision = data
                if data["utility"] is not None or data["horizon"] is not None:
                    self.scored = data
            case "measurement":
                self.readings.append(data.copy())
                if not is_left_out(data["suspect"]):
                    self.trouble = None
            case "retraction":
                for reading in self.readings:
                    if reading["number"] == data["number"]:
                        reading["suspect"] = data["reason"]
            case "update":
                self._stand(data["number"], data["summary"])
            case "command":
                self.command = data["command"]
                if self.command == "resume" and self.needs_operator:
                    self.trouble = None
            case "amendment":
                self.header = self.journal.header
            case "progress":
                self.progress = {
                    "fraction": data["fraction"] or self.progress.get("fraction", 0.0),
                    "rate_hz": data["rate_hz"] or self.progress.get("rate_hz"),
                }
            case "heartbeat":
                self.worker_quiet_s = data["quiet_seconds"]

    @property
    def simulation_label(self) -> str:
        """The prefix of a result, so that simulated data are never mistaken for measured data."""
        simulated = self.provenance.listed(Origin.SIMULATED)
        mixed = self.provenance.listed(Origin.BY_HAND) or self.document.get("measurements")
        if simulated and mixed:
            return f"Partly simulated (no. {simulated}): "
        return "Simulated: " if simulated else ""

    @property
    def needs_operator(self) -> bool:
        return self.trouble is not None and self.trouble.data.get("kind") == "operator"

    def _enter(self, state: State, event: Event) -> None:
        if state is State.STARTING:
            self.command = None
            if self.ending:
                self.trouble = None
        elif self.state is not State.PAUSED:
            lasted_s = event.time - self.entered
            self.longest_s[self.state] = max(lasted_s, self.longest_s.get(self.state, 0.0))
        self.state, self.entered, self.progress = state, event.time, {}
        self.request = ""
        self.ending = event.data if event.kind == "ended" else {}
        # A verdict's checks compute the last evidence again.
        if self.steps and "summary" in self.ending:
            self._stand(self.steps[-1].number, self.ending["summary"])

    def _stand(self, number: int, summary: Standing) -> None:
        # The first releases did not journal what is spent.
        spent: Spent = {"measurements": number, "seconds": summary["instrument_seconds"]}
        self.summary = {"spent": spent, **summary}
        if self.steps and self.steps[-1].number == number:
            self.steps.pop()
        # JSON has no infinity, so a factor is missing if all other hypotheses are ruled out.
        log_factor = summary["log_bayes_factor"]
        self.steps.append(
            Step(
                number,
                summary["instrument_seconds"],
                summary["leader"],
                math.inf if log_factor is None else log_factor,
                {target["label"]: target["sd"] for target in summary["targets"]},
            )
        )
