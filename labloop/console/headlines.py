"""The top of the console: health, what is learned, and the step under way."""

import math

from rich.text import Text

from labloop.console.charts import MUTED, bar
from labloop.console.health import Health
from labloop.console.panels import COLOURS, LEVEL_COLOURS, fitted
from labloop.console.scene import Scene
from labloop.core.wording import (
    JEFFREYS,
    describe_duration,
    describe_evidence,
    describe_setting,
    is_left_out,
    one_line,
)
from labloop.runtime.states import State

_LABEL_WIDTH = 9
_BACKGROUNDS = {"info": "#12361f", "warning": "#443405", "error": "#67110f"}


def banner(scene: Scene, health: Health, width: int) -> Text:
    """Fill one line with the state's word and colour, what the run is doing, and its name."""
    word = (f" {health.word} ", f"bold #000000 on {LEVEL_COLOURS[health.level]}")
    line = Text.assemble(
        word, f" {one_line(health.sentence)}", style=f"on {_BACKGROUNDS[health.level]}"
    )
    name = Text(f"{one_line(scene.header.name)} ", "bold")
    room = width - line.cell_len - 2
    if room >= min(name.cell_len, 8):
        name.truncate(room, overflow="ellipsis")
        line.append(" " * (width - line.cell_len - name.cell_len)).append(name)
    line.truncate(width, overflow="ellipsis", pad=True)
    return line


def advice(health: Health) -> Text:
    return Text(one_line(health.advice), f"bold {LEVEL_COLOURS[health.level]}")


def learned(scene: Scene) -> Text:
    """Say what is learned, and first whether it is from simulated data."""
    return Text.assemble((scene.simulation_label, LEVEL_COLOURS["warning"]), _standing(scene))


def _standing(scene: Scene) -> Text:
    """Give the evidence, so that a large Bayes factor is not mistaken for a verdict."""
    summary = scene.summary
    if not summary["hypotheses"]:
        return Text("Nothing is measured yet.", MUTED)
    if len(summary["hypotheses"]) == 1 and not summary["targets"]:
        return Text(one_line(f"Refining the parameters of {summary['leader']}."), "bold")
    text = Text(one_line(describe_evidence(summary)).replace("+/-", "±"), "bold")
    target = summary["target"]
    if target and target["wanted_sd"]:
        text.append(f" (goal ± {target['wanted_sd']:.2g})", "not bold")
    if scene.state is not State.FINISHED and not target and _is_past_decisive(scene):
        because = f", because {one_line(summary['withheld'])}" if summary["withheld"] else ""
        text.append(f", but there is no verdict yet{because}", "not bold")
    return text


def _is_past_decisive(scene: Scene) -> bool:
    factor = min(scene.header.limits["decisive"] or math.inf, JEFFREYS["decisive"])
    return scene.steps[-1].log_bayes_factor >= math.log(factor)


def facts(scene: Scene, width: int) -> Text:
    gauge_width = min(max(width - 64, 8), 30)
    setting = describe_setting(scene.decision.get("setting", {}))
    if len(setting) > width - _LABEL_WIDTH:
        setting = setting.replace(" = ", "=")
    rows = {
        "Setting": fitted(setting or "none chosen yet", width - _LABEL_WIDTH),
        "Progress": _progress(scene, gauge_width),
        "Utility": _utility(scene, gauge_width),
        "Budget": _budget(scene, gauge_width),
    }
    lines = [Text.assemble((f"{label:<{_LABEL_WIDTH}}", MUTED), row) for label, row in rows.items()]
    for line in lines:
        line.truncate(width, overflow="ellipsis")
    return Text("\n").join(lines)


def _progress(scene: Scene, gauge_width: int) -> Text:
    latest = scene.readings[-1] if scene.readings else {}
    rate_hz: object = scene.progress.get("rate_hz")
    when = ""
    if scene.request and scene.live:
        fraction, words = 0.0, "waiting for its file"
    elif scene.state is State.ACQUIRING and scene.live:
        fraction = scene.progress.get("fraction", 0.0)
        expected = describe_duration(scene.decision["expected_seconds"])
        words = f"{fraction:.0%} of about {expected}" if scene.progress else "under way"
    elif latest and latest["number"] >= scene.decision.get("number", 0):
        fraction, words = (0.0, "excluded") if is_left_out(latest["suspect"]) else (1.0, "done")
    else:
        fraction, words = 0.0, "interrupted" if scene.state is State.ACQUIRING else "not started"
    if rate_hz is None or not scene.live:
        rate_hz, when = latest.get("details", {}).get("rate_hz"), " last time"
    text = Text.assemble(bar(fraction, gauge_width, COLOURS[0]), f" {words}")
    if rate_hz is not None:
        text.append(f"   {rate_hz:,.0f} counts/s", "bold").append(when, MUTED)
    return text


def _utility(scene: Scene, gauge_width: int) -> Text:
    """Compare the best plan's `kl` utility with the threshold, as the stopping rule does."""
    scored, threshold = scene.scored, math.log(scene.header.limits["threshold"] or 1.0)
    if not scored:
        return Text(f"not estimated yet; the threshold is {threshold:.3g} nats", MUTED)
    chosen = ""
    if scored["utility"] is not None:
        bound = "≥ " if scored["saturated"] else ""
        chosen = (
            f"{scored['utility_name']} {bound}{scored['utility']:.3g} for no. {scored['number']}"
        )
    if (best := scored["horizon"]) is None:
        return Text.assemble(chosen, ("; refining has no threshold", MUTED))
    above = best >= threshold
    # The threshold is at the gauge's middle.
    gauge = bar(best / (2 * threshold), gauge_width, LEVEL_COLOURS["info" if above else "warning"])
    gauge.plain = f"{gauge.plain[: gauge_width // 2]}┃{gauge.plain[gauge_width // 2 + 1 :]}"
    words = f" best {best:.3g} nats {'>' if above else '<'} threshold {threshold:.3g}"
    return Text.assemble(gauge, words, (f"   {chosen}", MUTED))


def _budget(scene: Scene, gauge_width: int) -> Text:
    limits = scene.header.limits
    spent = scene.summary["spent"]
    shares, clauses = [], []
    if hours := limits["max_hours"]:
        left_s = max(3600 * hours - spent["seconds"], 0.0)
        shares.append(left_s / (3600 * hours))
        clauses.append(f"{describe_duration(left_s)} of {describe_duration(3600 * hours)}")
    if most := limits["max_measurements"]:
        left = max(most - spent["measurements"], 0)
        shares.append(left / most)
        clauses.append(f"{left:,} of {most:,} measurements")
    return Text.assemble(bar(min(shares), gauge_width, COLOURS[0]), f" {' or '.join(clauses)} left")
