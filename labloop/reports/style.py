"""The look that all figures share, and how they are saved."""

import io
import math
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.artist import Artist
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from labloop.core.errors import InputError
from labloop.core.wording import one_line, typeset

# Two journal columns: 178 mm.
WIDTH_IN = 7.0
INK, GREY, PALE = "#1d2530", "#8a939e", "#e4e8ec"
# Okabe and Ito's colours, which stay distinct to colour-blind readers.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6b4c9a", "#7a5c2e")
_NOTEBOOK_DPI = 110
_FORMATS = ("svg", "pdf", "png")
_STYLE: dict[Any, object] = {
    "font.size": 8,
    "font.sans-serif": ["DejaVu Sans", "Arial", "Helvetica"],
    "axes.titlesize": 8,
    "axes.titlelocation": "left",
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.limits": (-4, 5),
    "axes.formatter.useoffset": False,
    "axes.formatter.use_mathtext": False,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
    "lines.linewidth": 1.2,
    "legend.frameon": False,
    "legend.fontsize": 7.5,
    "hatch.linewidth": 0.5,
    "savefig.dpi": 200,
    # Text stays text, so that a figure can be edited and a name with "$" is no formula.
    "svg.fonttype": "none",
    "pdf.fonttype": 42,
    "text.parse_math": False,
    "text.usetex": False,
    "svg.hashsalt": "labloop",
}


@contextmanager
def styled() -> Iterator[None]:
    """Draw and save inside this. It leaves the caller's own Matplotlib settings alone."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        # In SVG the viewer's fonts supply the letters that Matplotlib's lack.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


class StyledFigure(Figure):
    """Keeps its look when a user saves it, and shows itself in a notebook without pyplot."""

    def savefig(self, *arguments: Any, **options: Any) -> None:
        with styled():
            super().savefig(*arguments, **options)

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png", dpi=_NOTEBOOK_DPI)
        return buffer.getvalue()


def new_figure(height_in: float) -> Figure:
    return StyledFigure(figsize=(WIDTH_IN, height_in), layout="constrained")


def colour(index: int) -> str:
    return _COLOURS[index % len(_COLOURS)]


def label(text: str, width: int = 40) -> str:
    """Return a user's text on one line that a figure has room for."""
    text = one_line(text)
    return text if len(text) <= width else text[: width - 1] + "…"


def title(text: str, width: int = 110) -> str:
    return textwrap.fill(label(text, 2 * width), width)


def legend(figure: Figure, entries: Sequence[tuple[Artist, str]]) -> None:
    """Put one legend under the figure, where it hides no data."""
    names = [label(name) for _, name in entries]
    # About 105 characters fit across, and each entry's symbol and gap take 7.
    widths = [len(name) + 7 for name in names]
    n_columns = len(names) if sum(widths) <= 105 else 105 // max(widths)
    figure.legend([each for each, _ in entries], names, loc="outside lower center", ncols=n_columns)


def power_of_ten(exponent: float) -> str:
    return f"{10.0**exponent:g}" if -2 <= exponent <= 3 else typeset(f"10^{exponent}")


def logarithmic(axis: Axis) -> None:
    """Make an axis logarithmic, with labels that need no formula parser."""
    axis.axes.set(**{f"{axis.axis_name}scale": "log"})  # type: ignore[attr-defined]
    low, high = sorted(axis.get_view_interval())
    few_decades = low > 0 and high / low < 50
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if few_decades else (1,), numticks=7))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(
        FuncFormatter(lambda v, _: f"{v:g}" if few_decades else power_of_ten(round(math.log10(v))))
    )


def svg_of(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None})
    return buffer.getvalue()


def picture_format(path: Path | str) -> str:
    """Return the format that a file's name asks for. Call it before any long computation."""
    suffix = Path(path).suffix.lower().removeprefix(".")
    if suffix not in _FORMATS:
        raise InputError(f"{path}: a plot's name must end in .{', .'.join(_FORMATS)}")
    return suffix


def save(figure: Figure, path: Path | str) -> Path:
    kind, path = picture_format(path), Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, format=kind)
    return path
