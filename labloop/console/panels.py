"""The console's panels. Each returns lines of text to fit a width and a height.

Names from a study go only into `Text` objects, which are never parsed as markup.
"""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass

from rich.cells import cell_len
from rich.text import Text

from labloop.console.charts import MUTED, bar, chart
from labloop.console.scene import Scene, Step
from labloop.core.results import EventData
from labloop.core.wording import (
    JEFFREYS,
    UNCONVERGED,
    describe_duration,
    describe_error,
    describe_probability,
    describe_setting,
    one_line,
    typeset,
)

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#56b4e9", "#e69f00", "#009e73", "#cc79a7", "#f0e442", "#d55e00", "#0072b2")
LEVEL_COLOURS = {"info": "#3fb950", "warning": "#e3b341", "error": "#ff7b72"}
NEUTRAL = "#adbac7"
_BANDS = ("inconclusive", *JEFFREYS)
# The edges of the bands, in nats. The chart's top is half a decade past "decisive".
_EDGES = [math.log(factor) for factor in (1, *JEFFREYS.values(), 10**2.5)]

Drawing = Callable[[Scene, int, int], list[Text]]


@dataclass(frozen=True)
class DataPanel:
    """A domain's view of the latest data. One that is `essential` stays on a narrow screen."""

    title: str
    drawing: Drawing
    essential: bool = False


def fitted(text: str, width: int, style: str = "") -> Text:
    """Return a user's text, cut or padded to a width."""
    cell = Text(one_line(text), style)
    cell.truncate(max(width, 1), overflow="ellipsis", pad=True)
    return cell


def _name(name: str, width: int, style: str = "") -> Text:
    """Shorten a name in its middle, since names such as tau1_ns and tau2_ns differ at the end."""
    if len(name) > width > 2:
        head = (width - 1) // 3
        name = f"{name[:head]}…{name[head + 1 - width :]}"
    return fitted(name, width, style)


def _colours(scene: Scene) -> dict[str, str]:
    return {name: COLOURS[i % len(COLOURS)] for i, name in enumerate(scene.summary["hypotheses"])}


def beliefs(scene: Scene, width: int, height: int) -> list[Text]:
    """List the hypotheses, most probable first, and then the leading one's parameters."""
    hypotheses, colours = scene.summary["hypotheses"], _colours(scene)
    if len(hypotheses) < 2:
        return _parameters(scene, width, height) if hypotheses else []
    ranked = sorted(hypotheses, key=lambda name: -hypotheses[name]["probability"])
    shown = ranked if len(ranked) <= height else ranked[: height - 1]
    name_width = min(max(cell_len(one_line(name)) for name in shown), width - 11)
    lines = []
    for name in shown:
        probability = hypotheses[name]["probability"]
        gauge = bar(probability, width - name_width - 8, colours[name])
        label = _name(name, name_width, f"bold {colours[name]}")
        lines.append(Text.assemble(label, " ", gauge, f" {_percent(probability):>6}"))
    if rest := ranked[len(shown) :]:
        together = _percent(sum(hypotheses[name]["probability"] for name in rest))
        lines.append(Text(f"{len(rest)} more: {together}", MUTED))
    return [*lines, Text(), *_parameters(scene, width, height - len(lines) - 1)][:height]


def _percent(probability: float) -> str:
    return describe_probability(probability, decimals=1).replace(" ", "")


def _parameters(scene: Scene, width: int, height: int) -> list[Text]:
    leader = scene.summary["leader"]
    converged = scene.summary["hypotheses"][leader].get("converged", True)
    estimates = {
        name: typeset(describe_error(estimate["mean"], estimate["sd"]))
        for name, estimate in scene.summary["hypotheses"][leader]["parameters"].items()
    }
    if height < 2 or not estimates:
        return []
    shown = list(estimates.items())[: height - 1]
    heading = f"If {leader}" if converged else f"{UNCONVERGED.capitalize()}: {leader}"
    if len(shown) < len(estimates):
        heading += f" ({len(shown)} of {len(estimates)})"
    lines = [fitted(heading, width, MUTED)]
    for name, value in shown:
        lines.append(Text.assemble(_name(name, width - len(value) - 1), " ", value))
    return lines


def _timeline(scene: Scene, n_columns: int) -> tuple[list[Step], tuple[str, str]]:
    """Return for each column the step after the measurement at that time, and the axis labels."""
    steps, last = scene.steps, scene.steps[-1]
    if last.instrument_seconds:
        places = [step.instrument_seconds for step in steps]
        end = describe_duration(last.instrument_seconds)
    else:
        places, end = [step.number for step in steps], f"no. {last.number}"
    inner = (bisect_left(places, places[-1] * i / n_columns) for i in range(1, n_columns))
    return [*(steps[index] for index in inner), last], ("0", end)


def evidence(scene: Scene, width: int, height: int) -> list[Text]:
    """Chart the Bayes factor of the leading hypothesis, in the colour of the leader at the time."""
    if not scene.steps:
        return []
    rows_a_band = max((height - 1) // len(_BANDS), 1)
    labels = {index * rows_a_band: word for index, word in enumerate(_BANDS)}
    if scene.summary.get("jeffreys") == UNCONVERGED:
        labels = {0: UNCONVERGED}
    steps, ends = _timeline(scene, width - len(_BANDS[0]) - 1)
    colours = _colours(scene)
    columns = [(_jeffreys_height(step.log_bayes_factor), colours[step.leader]) for step in steps]
    return chart(columns, rows_a_band * len(_BANDS), labels, ends)


def _jeffreys_height(log_factor: float) -> float:
    band = bisect_left(_EDGES, log_factor, 1, len(_BANDS)) - 1
    within = (log_factor - _EDGES[band]) / (_EDGES[band + 1] - _EDGES[band])
    return (band + within) / len(_BANDS)


def precision(scene: Scene, width: int, height: int) -> list[Text]:
    """Chart, on a log scale, the sd of the target that is furthest from the one wanted."""
    target = scene.summary.get("target")
    known = [sd for step in scene.steps if (sd := step.sd.get(target["label"]))] if target else []
    if not target or not known:
        return []
    n_rows, wanted = max(height - 1, 2), target["wanted_sd"]
    # The bottom of the second row is the wanted sd or, if there is none, the best so far.
    floor = wanted or min(known)
    row_nats = max(math.log(max(known) / floor), 1.0) / (n_rows - 1)
    labels = {n_rows - 1: f"{floor * math.exp(row_nats * (n_rows - 2)):.2g}"}
    labels[1] = f"{'goal ' if wanted else ''}{floor:.2g}"
    steps, ends = _timeline(scene, width - max(map(len, labels.values())) - 1)
    columns = []
    for step in steps:
        sd = step.sd.get(target["label"]) or max(known)
        colour = LEVEL_COLOURS["info"] if wanted and sd <= wanted else COLOURS[0]
        columns.append(((1 + math.log(sd / floor) / row_nats) / n_rows, colour))
    return chart(columns, n_rows, labels, ends)


def readings(scene: Scene, width: int, height: int) -> list[Text]:
    """List the latest readings, newest first."""
    latest = list(reversed(scene.readings))[:height]
    outcomes = [_outcome(reading) for reading in latest]
    value_width = max(map(len, outcomes), default=0)
    lines = []
    for reading, outcome in zip(latest, outcomes, strict=True):
        number = f"{reading['number']:>{len(str(latest[0]['number']))}} "
        room = width - len(number) - value_width - 1
        setting = describe_setting(reading["setting"])
        if cell_len(setting) > room:
            values = reading["setting"].values()
            setting = ", ".join(v if isinstance(v, str) else f"{v:.4g}" for v in values)
        style = LEVEL_COLOURS["warning"] if reading["suspect"] else "bold"
        value = (f" {outcome:>{value_width}}", style)
        lines.append(Text.assemble((number, MUTED), fitted(setting, room), value))
    return lines


def _outcome(reading: EventData) -> str:
    if reading["suspect"]:
        return "excluded"
    return (
        f"{reading['n_values']} values" if reading["value"] is None else f"{reading['value']:.5g}"
    )


READINGS = DataPanel("Latest readings", readings)
