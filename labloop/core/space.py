"""The settings that a study may choose from."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeVar

from labloop.core.measurement import Setting


@dataclass(frozen=True)
class Range:
    """A continuous variable, or a stepped one."""

    low: float
    high: float
    step: float | None = None
    log: bool = False


@dataclass(frozen=True)
class Choices:
    """A variable that takes one of the listed numbers, or one of the listed words."""

    values: tuple[float | str, ...]


Variables = Mapping[str, Range | Choices]


def holds_words(variable: Range | Choices) -> bool:
    return isinstance(variable, Choices) and isinstance(variable.values[0], str)


def extent(variable: Range | Choices) -> tuple[float, float]:
    """Return a numeric variable's lowest and highest values."""
    ends = variable.values if isinstance(variable, Choices) else (variable.low, variable.high)
    return min(map(float, ends)), max(map(float, ends))


@dataclass(frozen=True)
class Constraint:
    """A rule that every setting must meet; `rule` says it in words."""

    rule: str
    allows: Callable[[Setting], bool]


@dataclass(frozen=True)
class Space:
    """Design variables and their constraints. With `once`, no setting may be repeated."""

    variables: Variables
    constraints: tuple[Constraint, ...] = ()
    once: bool = False

    def objection(self, setting: Setting) -> str | None:
        """Say why a setting is not allowed, or return None."""
        if set(setting) != set(self.variables):
            return f"a setting needs exactly {', '.join(self.variables)}"
        for name, variable in self.variables.items():
            value = setting[name]
            if isinstance(variable, Choices):
                if value not in variable.values:
                    return f"{name} = {value!r} is not one of {list(variable.values)}"
            elif isinstance(value, str) or not variable.low <= value <= variable.high:
                return f"{name} = {value!r} is outside {variable.low:g} to {variable.high:g}"
        return next((c.rule for c in self.constraints if not c.allows(setting)), None)


# Instrument seconds to measure at a setting, coming from the previous one (None at the start).
CostModel = Callable[[Setting | None, Setting], float]
_Cost = TypeVar("_Cost", bound=Callable[..., float])


def from_anywhere(cost: _Cost) -> _Cost:
    """Mark a cost that ignores the previous setting, so that a search works it out only once."""
    vars(cost)["from_anywhere"] = True
    return cost
