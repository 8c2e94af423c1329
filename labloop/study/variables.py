"""The [design] table: variables, constraints, cost and repeats."""

import math
from collections.abc import Mapping

from pydantic import Field, PositiveFloat, StrictBool, field_validator, model_validator

from labloop.core.errors import InputError, did_you_mean
from labloop.core.measurement import Setting
from labloop.core.sections import Section, parse_section
from labloop.core.space import (
    Choices,
    Constraint,
    CostModel,
    Range,
    Variables,
    from_anywhere,
    holds_words,
)
from labloop.models.formula import setting_formula

MAX_VARIABLES = 32
MAX_CHOICES = 100_000


class _Variable(Section):
    min: float | None = None
    max: float | None = None
    step: PositiveFloat | None = None
    log: StrictBool = False
    choices: list[float | str] | None = Field(default=None, min_length=1, max_length=MAX_CHOICES)

    @field_validator("choices")
    @classmethod
    def _distinct_and_alike(cls, choices: list[float | str]) -> list[float | str]:
        if len(set(choices)) < len(choices):
            raise ValueError("a choice is listed twice; remove the repeat")
        if len({isinstance(choice, str) for choice in choices}) > 1:
            raise ValueError("list numbers or words, not both")
        return choices

    @model_validator(mode="after")
    def _range_or_choices(self) -> "_Variable":
        if self.choices is not None:
            if self.model_fields_set != {"choices"}:
                raise ValueError("give choices or a range, not both")
        elif self.min is None or self.max is None:
            raise ValueError("give both min and max, or a list of choices")
        elif not 0 < self.max - self.min < math.inf:
            raise ValueError("min must be below max; for one value, write choices = [value]")
        elif self.log and self.min <= 0:
            raise ValueError("a log range needs min above 0")
        elif self.step and self.step > self.max - self.min:
            raise ValueError("step is wider than the range; make it smaller")
        return self

    def variable(self) -> Range | Choices:
        if self.choices is not None:
            return Choices(tuple(self.choices))
        assert self.min is not None and self.max is not None
        return Range(self.min, self.max, self.step, self.log)


class DesignRules(Section):
    """The keys of [design] that are not variables."""

    constraints: list[str] = Field(default=[], max_length=1000)
    cost: str | PositiveFloat | None = None
    once: StrictBool = False
    replicates: int = Field(default=1, ge=1, le=1000)


def parse_design(table: object, source: str) -> tuple[Variables, DesignRules]:
    """Split the table into its variables and its rules."""
    example = "as in xi = { min = 0, max = 10 } or xi = { choices = [0, 5, 10] }"
    reserved = DesignRules.model_fields
    if not isinstance(table, Mapping) or not table.keys() - reserved.keys():
        raise InputError(f"{source}: design: name what the experiment can vary, {example}")
    if len(table.keys() - reserved.keys()) > MAX_VARIABLES:
        raise InputError(
            f"{source}: design: a study may have at most {MAX_VARIABLES} variables; remove some of "
            "them"
        )
    variables: dict[str, Range | Choices] = {}
    for name, entry in table.items():
        if name in reserved:
            continue
        if not isinstance(entry, dict):
            raise InputError(
                f"{source}: design.{name}: a variable is a table, {example}; "
                f"for a rule, {did_you_mean(name, reserved)}"
            )
        if not name.isidentifier():
            raise InputError(f"{source}: design.{name}: use letters, digits and _ in the name")
        variables[name] = parse_section(_Variable, entry, source, f"design.{name}").variable()
    rules = {key: table[key] for key in reserved if key in table}
    return variables, parse_section(DesignRules, rules, source, "design")


def build_constraints(rules: DesignRules, variables: Variables, source: str) -> list[Constraint]:
    def constraint(text: str) -> Constraint:
        formula = setting_formula(text, variables, f"{source}: design.constraints")
        return Constraint(f"the study requires {text}", lambda setting: bool(formula(setting) > 0))

    return [constraint(text) for text in rules.constraints]


def build_cost(
    rules: DesignRules, variables: Variables, rig_cost: CostModel, source: str
) -> CostModel:
    """Return the study's own cost in seconds where it states one, and otherwise the rig's."""
    if rules.cost is None:
        return rig_cost
    place = f"{source}: design.cost"
    formula = setting_formula(str(rules.cost), variables, place)

    @from_anywhere
    def cost(previous: Setting | None, setting: Setting) -> float:
        seconds = float(formula(setting))
        if not 0 <= seconds < math.inf:
            raise InputError(
                f"{place}: it gives {seconds:g} s at {dict(setting)}; "
                "a cost must be finite and not negative"
            )
        return seconds

    return cost


def parse_setting(
    table: Mapping[str, object], variables: Variables, place: str, *, partial: bool = False
) -> dict[str, float | str]:
    """Check the names and types of a setting. A variable with one choice may be left out."""
    for name in table:
        if name not in variables:
            raise InputError(f"{place}: unknown variable {name!r}; {did_you_mean(name, variables)}")
    setting: dict[str, float | str] = {}
    for name, variable in variables.items():
        if name in table:
            setting[name] = _parse_value(name, table[name], variable, place)
        elif isinstance(variable, Choices) and len(variable.values) == 1:
            setting[name] = variable.values[0]
        elif not partial:
            raise InputError(f"{place}: {name} is missing; a setting needs {', '.join(variables)}")
    return setting


def _parse_value(name: str, value: object, variable: Range | Choices, place: str) -> float | str:
    if isinstance(variable, Choices) and holds_words(variable):
        if value not in variable.values:
            hint = did_you_mean(str(value), map(str, variable.values))
            raise InputError(f"{place}: {name} cannot be {value!r}; {hint}")
        return str(value)
    try:
        number = float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not math.isfinite(number):
        raise InputError(f"{place}: {name} must be a number such as 2.5 (found {value!r})")
    return number
