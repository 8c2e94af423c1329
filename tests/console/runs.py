"""Journals written by hand, so that a console can be shown any run without computing one."""

import math

import numpy as np

from labloop.campaign.rules.stopping import jeffreys_word
from labloop.console.scene import Scene
from labloop.core.measurement import Measurement
from labloop.runtime.journal.reader import Header
from labloop.runtime.journal.writer import JournalWriter, create_journal
from labloop.runtime.runs import record
from labloop.runtime.states import State, end, ending, enter

HOSTILE = "[red]<b>=x\x1b[2J\n[/]"
AS_SHOWN = "[red]<b>=x?[2J [/]"
LIMITS = {"threshold": 3.2, "decisive": 100.0, "max_measurements": 30, "max_hours": 2.0}


class Script:
    def __init__(self, folder, name="night", hypotheses=("gaussian", "shell"), text=""):
        create_journal(folder, Header(name, "night.toml", text, (), 1, {}, 0.0, LIMITS), {})
        self.folder, self.hypotheses = folder, hypotheses
        self.journal = JournalWriter(folder)
        self.seconds = 0.0
        enter(self.journal, State.STARTING)
        self.update(0.0)

    def update(self, log_factor, leader=0, sd=None):
        enter(self.journal, State.UPDATING)
        odds = [math.exp(-log_factor * (i != leader)) for i in range(len(self.hypotheses))]
        parameters = {"mean_nm": {"mean": 5.01, "sd": 0.02}}
        targets = [{"label": "width", "mean": 1.0, "sd": sd, "wanted_sd": 0.01}] * bool(sd)
        beliefs = {"log_evidence": -1.0, "log_evidence_error": 0.1, "parameters": parameters}
        number = self.journal.count()
        summary = {
            "hypotheses": {
                name: {"probability": weight / sum(odds), **beliefs}
                for name, weight in zip(self.hypotheses, odds, strict=True)
            },
            "leader": self.hypotheses[leader],
            "log_bayes_factor": log_factor,
            "log_bayes_factor_error": 0.1,
            "jeffreys": jeffreys_word(log_factor),
            "withheld": None,
            "target": targets[0] if targets else None,
            "targets": targets,
            "instrument_seconds": self.seconds,
            "spent": {"measurements": number, "seconds": self.seconds},
        }
        data = {"number": number, "update_seconds": 0.1, "summary": summary}
        self.journal.append("update", f"Update {number}: {summary['leader']} leads.", data)

    def decide(self, setting=None, expected_seconds=60.0):
        enter(self.journal, State.DECIDING)
        self.setting = setting or {"emission_nm": 475.0}
        data = {"number": self.journal.count() + 1, "setting": self.setting, "horizon": 4.5}
        data |= {"utility_name": "kl", "utility": 2.0, "saturated": False, "decide_seconds": 0.1}
        self.journal.append("decision", "Decided.", data | {"expected_seconds": expected_seconds})
        enter(self.journal, State.ACQUIRING)

    def measure(self, values, seconds=60.0, suspect=None):
        values = np.atleast_1d(np.asarray(values, dtype=float))
        details = {"live_s": seconds, "rate_hz": 12345.0} if values.size > 1 else {}
        self.seconds += seconds
        record(self.journal, Measurement(self.setting, values, seconds, details, suspect))

    def cycle(self, log_factor, values=1.5, seconds=60.0, setting=None, **standing):
        self.decide(setting)
        self.measure(values, seconds)
        self.update(log_factor, **standing)

    def incident(self, kind, message, level="warning", **data):
        return self.journal.append("incident", message, {"kind": kind, **data}, level)

    def command(self, command):
        self.journal.append("command", command, {"command": command})

    def end(self, state=State.FINISHED, reason="decisive", **further):
        if state is State.FINISHED:
            enter(self.journal, State.WAITING)
        return end(self.journal, ending(state, reason, "the reason why", **further))

    def scene(self, live=True):
        scene = Scene(self.journal)
        for event in self.journal.events():
            scene.take(event)
        scene.live = live
        return scene
