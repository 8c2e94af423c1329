"""Bars and column charts in block characters."""

import math
from collections.abc import Mapping, Sequence
from itertools import groupby

from rich.text import Text

MUTED = "#8b949e"
_TRACK = "#3a414a"
_EIGHTHS = " ▁▂▃▄▅▆▇█"

# A column's height, from 0 to 1, and its colour.
Column = tuple[float, str]


def bar(fraction: float, width: int, colour: str) -> Text:
    filled = round(min(max(fraction, 0.0), 1.0) * width)
    return Text.assemble(("━" * filled, colour), ("─" * (width - filled), _TRACK))


def chart(
    columns: Sequence[Column],
    n_rows: int,
    labels: Mapping[int, str],
    ends: tuple[str, str],
    ruled: bool = True,
) -> list[Text]:
    """Draw `n_rows` rows and an axis below them.

    `labels` names rows, counted from the bottom. If `ruled`, a line marks the bottom of each.
    """
    margin = max(map(len, labels.values()), default=0)
    # Rounded up: a column enters a row as soon as it passes its bottom, and none looks missing.
    heights = [(max(math.ceil(8 * n_rows * min(h, 1.0)), 1), colour) for h, colour in columns]
    lines = []
    for row in reversed(range(n_rows)):
        line = Text.assemble((f"{labels.get(row, ''):>{margin}} ", MUTED))
        empty = ("_" if ruled and row in labels else " ", _TRACK)
        cells = (
            (_EIGHTHS[min(height - 8 * row, 8)], colour) if height > 8 * row else empty
            for height, colour in heights
        )
        for (character, colour), run in groupby(cells):
            line.append(character * len(list(run)), colour)
        lines.append(line)
    left, right = ends
    gap = max(len(columns) - len(left) - len(right), 1)
    return [*lines, Text(f"{'':{margin}} {left}{'':{gap}}{right}", MUTED)]
