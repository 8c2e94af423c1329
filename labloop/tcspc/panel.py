"""The console's panel for a photon study."""

import math

from rich.text import Text

from labloop.console.charts import chart
from labloop.console.panels import LEVEL_COLOURS, NEUTRAL, DataPanel, fitted
from labloop.console.scene import Scene
from labloop.core.measurement_status import Status
from labloop.core.wording import is_left_out
from labloop.runtime.states import State


def decay(scene: Scene, width: int, height: int) -> list[Text]:
    """Chart the exposure under way, or else the last, as mean counts per bin on a log scale."""
    histogram = scene.journal.partial() if scene.state is State.ACQUIRING else None
    caption = "so far"
    if histogram is None or not histogram.values.size:
        numbers = [reading["number"] for reading in scene.readings if reading["n_values"]]
        if not numbers:
            return []
        histogram, caption = scene.journal.measurement(numbers[-1]), f"no. {numbers[-1]}"
    counts, n_rows = histogram.values, max(height - 2, 2)
    n_columns = min(max(width - 4, 1), counts.size)
    edges = [counts.size * i // n_columns for i in range(n_columns + 1)]
    means = [counts[start:stop].mean() for start, stop in zip(edges, edges[1:], strict=False)]
    decades = math.log10(max(*means, 10.0))
    # Each decade names the row that it falls in.
    labels = {
        min(int(n_rows * power / decades), n_rows - 1): f"1e{power}"
        if power > 2
        else f"{10**power:>3}"
        for power in range(int(decades) + 1)
    }
    left_out = is_left_out(histogram.suspect)
    colour = LEVEL_COLOURS["warning"] if left_out else NEUTRAL
    if histogram.suspect == Status.CALIBRATION:
        caption += ", the IRF"
    columns = [(math.log10(max(mean, 1.0)) / decades, colour) for mean in means]
    total = counts.sum()
    photons = f"{total:,.0f}" if total < 1e6 else f"{total / 1e6:,.1f}M"
    note = "excluded" if left_out else f"{photons} photons"
    plot = chart(columns, n_rows, labels, ("0", f"bin {counts.size}"), ruled=False)
    return [fitted(f"{caption}: {note}", width), *plot]


DECAY = DataPanel("Latest decay", decay, essential=True)
