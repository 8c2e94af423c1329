"""The full-screen console: its layout, its refresh and its keys."""

import threading
import time
from pkgutil import resolve_name

from rich.text import Text
from textual.app import App, ComposeResult
from textual.binding import Binding
from textual.containers import Horizontal
from textual.message import Message

from labloop.console import headlines, panels
from labloop.console.charts import MUTED
from labloop.console.health import assess
from labloop.console.logfile import is_routine
from labloop.console.scene import Scene
from labloop.console.widgets import EventLog, Label, PanelBox
from labloop.core.errors import LabloopError
from labloop.core.wording import count, one_line
from labloop.runtime.messages.control import send_command
from labloop.runtime.messages.events import Follower
from labloop.study.domain import domain_of

# A full redraw costs about 30 ms, on a PC whose cores the run needs.
REFRESH_S = 1.0
REPLY_SHOWN_S = 6.0
# From this many columns there is room for a fourth panel.
_WIDE = 120
_KEYS = {"p": "pause", "r": "resume", "s": "stop", "↑↓": "log", "q": "quit (the run continues)"}


class Reply(Message):
    """The run's answer to a command."""

    def __init__(self, level: str, text: str) -> None:
        super().__init__()
        self.level, self.text = level, text


class Console(App[LabloopError]):
    ENABLE_COMMAND_PALETTE = False
    VERTICAL_BREAKPOINTS = [(0, "-short"), (30, "-tall")]
    BINDINGS = [
        Binding("p,P", "send('pause')"),
        Binding("r,R", "send('resume')"),
        Binding("s,S", "ask_to_stop"),
        Binding("y,Y", "answer(True)"),
        Binding("n,N,escape", "answer(False)"),
        Binding("q,Q,ctrl+c", "quit", priority=True),
    ]
    CSS = """
    Screen { background: #0d1117; color: #e6edf3; overflow: hidden; }
    #banner, #keys { height: 1; text-wrap: nowrap; }
    #keys { dock: bottom; background: #21262d; }
    #advice, #learned { max-height: 3; }
    #facts { height: 4; }
    Horizontal { height: 3fr; min-height: 7; max-height: 22; }
    PanelBox, EventLog {
        border-top: solid #3a414a; border-title-color: #e6edf3; border-title-style: bold;
    }
    PanelBox { width: 1fr; height: 100%; margin-left: 2; text-wrap: nowrap; }
    #beliefs, #evidence, #precision { width: 1.2fr; }
    #beliefs { margin-left: 0; }
    #evidence { content-align-vertical: bottom; }
    .-tall #banner, .-tall #learned, .-tall #facts, .-tall Horizontal { margin-bottom: 1; }
    EventLog {
        height: 2fr; overflow: hidden scroll; scrollbar-size-vertical: 1;
        scrollbar-color: #57606a; scrollbar-background: #0d1117;
    }
    """

    def __init__(self, follower: Follower) -> None:
        super().__init__()
        self.title = "labloop watch"
        self._follower = follower
        self.scene = Scene(follower.journal)
        self._data: panels.DataPanel = resolve_name(domain_of(self.scene.document).panel)
        self._asking_to_stop = False
        self._reply: Reply | None = None
        self._reply_until = 0.0

    def show(self) -> None:
        """Hold the terminal until the operator leaves."""
        # Without the mouse, the terminal's own selection and copying keep working.
        if failure := self.run(mouse=False):
            raise failure

    def compose(self) -> ComposeResult:
        for name in ("banner", "advice", "learned", "facts"):
            yield Label(id=name)
        with Horizontal():
            yield PanelBox("beliefs", "Hypotheses", panels.beliefs, self.scene)
            yield PanelBox("evidence", "Evidence over time", panels.evidence, self.scene)
            yield PanelBox("precision", "Target's sd over time", panels.precision, self.scene)
            yield PanelBox("data", self._data.title, self._data.drawing, self.scene)
        yield EventLog()
        yield Label(id="keys")

    def on_mount(self) -> None:
        self.catch_up()
        self.set_interval(REFRESH_S, self.catch_up)

    def catch_up(self) -> None:
        try:
            events = list(self.scene.follow(self._follower, 0.0))
            self._choose_panels()
            if any(event.kind != "heartbeat" for event in events):
                for panel in self.query(PanelBox):
                    panel.redraw()
        except LabloopError as error:
            self.exit(error)
            return
        log = self.query_one(EventLog)
        log.extend([event for event in events if not is_routine(event)])
        tally = [count(n, level) for level, n in sorted(self.scene.levels.items())]
        if (title := f" Log: {', '.join(tally) or 'no warnings'} ") != log.border_title:
            log.border_title = title
        self._show_headlines()
        self._show_keys()

    def _choose_panels(self) -> None:
        summary, essential = self.scene.summary, self._data.essential
        rivals, targeted = len(summary["hypotheses"]) > 1, bool(summary["targets"])
        crowded = rivals and targeted and self.size.width < _WIDE
        wanted = {
            "evidence": rivals,
            "precision": targeted and not (crowded and essential),
            "data": essential or not crowded,
        }
        for name, shown in wanted.items():
            self.query_one(f"#{name}").display = shown

    def _show_headlines(self) -> None:
        health, width = assess(self.scene, time.time()), self.size.width
        self.query_one("#advice").display = bool(health.advice)
        texts = {
            "banner": headlines.banner(self.scene, health, width),
            "advice": headlines.advice(health),
            "learned": headlines.learned(self.scene),
            "facts": headlines.facts(self.scene, width),
        }
        for name, text in texts.items():
            self.query_one(f"#{name}", Label).show(text)

    def _show_keys(self) -> None:
        if self._asking_to_stop:
            question = " Stop the run now? The counts so far are kept.  y stop   n continue "
            text = Text(question, f"bold #000000 on {panels.LEVEL_COLOURS['warning']}")
        elif self._reply and time.monotonic() < self._reply_until:
            colour = panels.LEVEL_COLOURS[self._reply.level]
            text = Text(f" {one_line(self._reply.text)}", f"bold {colour}")
        else:
            text = Text()
            for key, job in (_KEYS if self.scene.live else {"↑↓": "log", "q": "quit"}).items():
                text.append(f" {key} ", "bold").append(f"{job}  ", MUTED)
        self.query_one("#keys", Label).show(text)

    def on_reply(self, reply: Reply) -> None:
        self._reply, self._reply_until = reply, time.monotonic() + REPLY_SHOWN_S
        self.catch_up()

    def action_ask_to_stop(self) -> None:
        self._asking_to_stop = self._is_live()
        self._show_keys()

    def action_answer(self, yes: bool) -> None:
        if self._asking_to_stop and yes:
            self.action_send("stop")
        self._asking_to_stop = False
        self._show_keys()

    def action_send(self, command: str) -> None:
        self._asking_to_stop = False
        if self._is_live():
            self.post_message(Reply("warning", f"Asking the run to {command}..."))
            # A daemon, so that a frozen run holds up neither the screen nor leaving it.
            threading.Thread(target=self._send, args=(command,), daemon=True).start()

    def _is_live(self) -> bool:
        """Whether there is a process to control. If not, tell the operator."""
        if not self.scene.live:
            advice = "The run is not running. To start it, use `labloop resume` in a terminal."
            self.post_message(Reply("warning", advice))
        return self.scene.live

    def _send(self, command: str) -> None:
        folder = self.scene.journal.folder
        try:
            reply = Reply("info", send_command(folder, command))
        except LabloopError as error:
            reply = Reply("error", str(error).removeprefix(str(folder)).lstrip(":/\\ "))
        self.post_message(reply)
