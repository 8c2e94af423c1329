import math
import random

import numpy as np
import pytest

from labloop.campaign.rules.stopping import jeffreys_word
from labloop.console import headlines, panels
from labloop.core.measurement import Measurement
from labloop.runtime.journal.reader import Event
from labloop.tcspc.panel import decay
from tests.console.runs import HOSTILE, Script

DECAY = 30_000 * np.exp(-np.arange(4096) / 300)


def top_label(lines, column):
    """Return the label of the highest row that a column of a chart reaches."""
    row = next(line.plain for line in lines if line.plain[column] in "▁▂▃▄▅▆▇█")
    return row[:column].rstrip(" _▁▂▃▄▅▆▇█").strip()


@pytest.mark.parametrize("factor", [1, 2.5, 3.25, 9, 10.1, 30, 33, 99, 101, 1e50])
def test_the_evidence_chart_reaches_the_band_that_the_words_name(script, factor):
    script.cycle(math.log(factor))
    lines = panels.evidence(script.scene(), 30, 6)
    assert top_label(lines, 29) == jeffreys_word(math.log(factor))


def test_the_evidence_chart_runs_on_instrument_time_and_shows_who_led(script):
    script.cycle(0.5, seconds=30, leader=1)
    script.cycle(9.0, seconds=90)
    lines = panels.evidence(script.scene(), 13 + 20, 6)
    assert lines[0].plain.endswith("_" * 5 + "█" * 15)
    assert [span.style for span in lines[4].spans[1:]] == [panels.COLOURS[1], panels.COLOURS[0]]
    assert lines[5].plain.endswith("2 min")


def test_ruling_every_rival_out_is_decisive(script):
    script.cycle(math.inf)
    assert top_label(panels.evidence(script.scene(), 30, 6), 29) == "decisive"


def test_a_decisive_lead_is_not_shown_as_a_verdict(script):
    script.cycle(9.0)
    assert "no verdict yet" in headlines.learned(script.scene()).plain


def test_the_precision_chart_crosses_its_goal_when_the_target_does(script):
    for sd in (1.0, 0.011, 0.009):
        script.cycle(0.0, sd=sd)
    goal = next(line.plain for line in panels.precision(script.scene(), 40, 8) if "goal" in line)
    assert goal.startswith("goal 0.01 " + "█" * 10)
    assert "_" not in goal[:-10] and goal.endswith("_" * 10)


def test_the_decay_is_on_a_log_scale_and_follows_the_exposure_under_way(script):
    script.cycle(0.0, DECAY)
    lines = decay(script.scene(), 44, 7)
    assert lines[0].plain.startswith("no. 1: 9.0M photons")
    # Column 15 of 40 holds about 150 counts a bin.
    assert [top_label(lines[1:], 4 + column) for column in (0, 15)] == ["1e4", "100"]
    script.decide()
    script.journal.keep_partial(Measurement(script.setting, np.ones(4096)))
    assert decay(script.scene(), 44, 7)[0].plain.startswith("so far: 4,096 photons")


def test_the_facts_give_the_setting_progress_rate_utility_and_budget(script):
    script.cycle(1.0, DECAY, seconds=1800)
    script.decide({"emission_nm": 530.0})
    scene = script.scene()
    scene.take(Event(None, 0.0, "progress", data={"fraction": 0.25, "rate_hz": 98765.0}))
    shown = headlines.facts(scene, 80).plain
    for fact in ("emission_nm = 530", "25% of about 60 s", "98,765 counts/s"):
        assert fact in shown
    assert "best 4.5 nats > threshold 1.16" in shown
    assert "90 min of 2 h or 29 of 30 measurements left" in shown


@pytest.mark.parametrize("seed", range(6))
def test_every_panel_fits_its_box_whatever_the_run(tmp_path, seed):
    draw = random.Random(seed)
    names = [
        f"{draw.choice([HOSTILE, '模型' * 9, 'm'])}{i}" for i in range(draw.choice([1, 2, 20]))
    ]
    script = Script(tmp_path, hypotheses=names)
    for _ in range(draw.randrange(1, 9)):
        values = draw.choice([-1.23456e-30, np.zeros(3), DECAY * 10 ** draw.uniform(-9, 9)])
        seconds, sd = draw.choice([0, 1e-3, 1e5]), 10 ** draw.uniform(-9, 9)
        script.cycle(draw.expovariate(0.1), values, seconds, {"sample": HOSTILE}, sd=sd)
    scene = script.scene()
    for panel in (panels.beliefs, panels.evidence, panels.precision, decay, panels.readings):
        for width, height in [(23, 6), (27, 7), (70, 21)]:
            lines = panel(scene, width, height)
            assert 0 < len(lines) <= height
            assert all(line.cell_len <= width and line.plain.isprintable() for line in lines)
    script.journal.close()
