"""The parts that a report's sections are made of, and how numbers are written in them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from matplotlib.figure import Figure

from labloop.core.wording import describe_bayes_factor, describe_error, describe_number, typeset

Tone = Literal["good", "note", "warning"]


@dataclass(frozen=True)
class Point:
    """One reason for trust or for doubt."""

    tone: Tone
    topic: str
    text: str


@dataclass(frozen=True)
class Paragraph:
    text: str


@dataclass(frozen=True)
class Listing:
    """Text shown as typed. With a `title` it is folded away."""

    text: str
    title: str = ""


@dataclass(frozen=True)
class TextTable:
    """Rows under a header. The first `n_words` columns hold words, and the rest numbers."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    n_words: int = 1
    title: str = ""


@dataclass(frozen=True)
class Picture:
    """A figure, saved as `stem`.svg. The stem is never a user's text."""

    stem: str
    caption: str
    figure: Figure


Blocks = Iterator[Paragraph | Listing | TextTable | Picture]


def number(value: float | None, sd: float | None = None) -> str:
    return (
        typeset(describe_number(value, sd)) if value is not None and math.isfinite(value) else "–"
    )


def between(low: float | None, high: float | None, sd: float | None = None) -> str:
    """Write an interval. One that spans decades keeps the digits of its lower end."""
    sd = None if low and high and 0 < 30 * low < high else sd
    return f"{number(low, sd)} to {number(high, sd)}"


def with_error(value: float | None, sd: float | None, converged: bool = True) -> str:
    return typeset(describe_error(value, sd, converged))


def bayes_factor(log_factor: float | None) -> str:
    return typeset(describe_bayes_factor(log_factor))


def sentence(clause: str) -> str:
    """End a clause with a full stop. Its first letter stays, since it may begin with a name."""
    return clause.rstrip(".") + "."
