"""What `rehearse` reads from a study: fixed [plans] to compare, and [[truths]] to play."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Literal

from pydantic import Field, PositiveFloat, model_validator

from labloop.core.errors import InputError, did_you_mean
from labloop.core.measurement import Setting
from labloop.core.sections import Section, parse_section
from labloop.core.space import Space
from labloop.design.settings import grid_settings
from labloop.instruments.protocol import Truth
from labloop.study.variables import parse_setting

# A weighted mix repeats after this many measurements, which sets its shares to 0.1 %.
_MIX_LENGTH = 1000
_MOST_GRID_POINTS = 256


@dataclass(frozen=True)
class Plan:
    """A list of settings to cycle through, or a way to draw them with some variables fixed."""

    settings: tuple[Setting, ...]
    draw: Literal["random", "grid"] | None
    fixed: Setting


class _Plan(Section):
    settings: list[dict[str, object]] = Field(default=[], max_length=100_000)
    weights: list[PositiveFloat] | None = Field(default=None, max_length=_MIX_LENGTH)
    draw: Literal["random", "grid"] | None = None
    at: dict[str, object] = {}

    @model_validator(mode="after")
    def _listed_or_drawn(self) -> "_Plan":
        if bool(self.settings) == bool(self.draw):
            raise ValueError('give either a list of settings, or draw = "random" or "grid"')
        if self.weights is not None and len(self.weights) != len(self.settings):
            raise ValueError("give one weight for each setting")
        return self


def parse_plans(tables: object, space: Space, main_sample: Setting, source: str) -> dict[str, Plan]:
    """Return the study's plans, with `random` and `grid` unless it defines those itself."""
    if not isinstance(tables, dict) or "adaptive" in tables:
        raise InputError(f"{source}: plans: write each as [plans.NAME], by any name but adaptive")
    plans = {}
    for name, table in {"random": {"draw": "random"}, "grid": {"draw": "grid"}, **tables}.items():
        section = parse_section(_Plan, table, source, f"plans.{name}")
        place = f"{source}: plans.{name}"
        fixed = parse_setting({**main_sample, **section.at}, space.variables, place, partial=True)
        settings = [
            parse_setting({**fixed, **entry}, space.variables, place) for entry in section.settings
        ]
        for setting in settings:
            if objection := space.objection(setting):
                raise InputError(f"{place}: {objection}; change that setting")
        order = _interleave(section.weights) if section.weights else range(len(settings))
        plans[name] = Plan(tuple(settings[index] for index in order), section.draw, fixed)
    return plans


class _Truth(Section):
    hypothesis: str
    parameters: dict[str, float]


def parse_truths(tables: object, names: Collection[str], source: str) -> tuple[Truth, ...]:
    truths = []
    for index, table in enumerate(tables if isinstance(tables, list) else [tables]):
        entry = parse_section(_Truth, table, source, f"truths.{index}")
        if entry.hypothesis not in names:
            raise InputError(
                f"{source}: truths.{index}.hypothesis: none is named {entry.hypothesis!r}; "
                f"{did_you_mean(entry.hypothesis, names)}"
            )
        truths.append(Truth(entry.hypothesis, entry.parameters))
    return tuple(truths)


def laid_out(plan: Plan, space: Space, n_measurements: int) -> Plan:
    """Give a grid plan its settings, for a run of at most this many measurements."""
    if plan.draw != "grid":
        return plan
    grid = grid_settings(space, min(n_measurements, _MOST_GRID_POINTS), plan.fixed)
    return replace(plan, settings=tuple(grid))


def _interleave(weights: list[float]) -> list[int]:
    """Order the indices so that every prefix is near the weights (Sainte-Laguë's method)."""
    counts, order = [0] * len(weights), []
    for _ in range(_MIX_LENGTH):
        index = max(range(len(weights)), key=lambda i: weights[i] / (2 * counts[i] + 1))
        counts[index] += 1
        order.append(index)
    return order
