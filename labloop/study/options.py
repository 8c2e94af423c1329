"""The tables [stop], [search], [inference] and the precision keys of [target]."""

import math
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, PositiveFloat, SkipValidation, model_validator

from labloop.core.errors import did_you_mean
from labloop.core.sections import Section
from labloop.core.wording import JEFFREYS
from labloop.core.workers import Workers

DEFAULT_MEASUREMENTS = 100
DEFAULT_HOURS = 12.0
MAX_MEASUREMENTS = 100_000
MAX_PARTICLES = 200_000


def _bayes_factor(value: object) -> object:
    if not isinstance(value, str):
        return value
    word = value.lower().replace("_", " ")
    if word not in JEFFREYS:
        raise ValueError(f"give a Bayes factor or a word; {did_you_mean(word, JEFFREYS)}")
    return JEFFREYS[word]


BayesFactor = Annotated[float, BeforeValidator(_bayes_factor), Field(gt=1)]
Count = Annotated[int, Field(ge=1, le=MAX_MEASUREMENTS, strict=True)]
# Left for the formula parser, whose errors say more.
FormulaText = SkipValidation[str | float]
Formulas = SkipValidation[FormulaText | list[FormulaText] | dict[str, FormulaText]]


class StopRules(Section):
    """When a run ends. A budget stated in one unit alone is not limited by the other's default."""

    threshold: BayesFactor = JEFFREYS["substantial"]
    decisive: BayesFactor = JEFFREYS["decisive"]
    max_measurements: Count = MAX_MEASUREMENTS
    max_hours: PositiveFloat | None = None
    horizon_measurements: Count | None = None
    horizon_hours: PositiveFloat | None = None
    checks: int = Field(default=3, ge=0, le=100)

    @model_validator(mode="before")
    @classmethod
    def _default_budget(cls, table: object) -> object:
        if isinstance(table, dict) and not {"max_measurements", "max_hours"} & table.keys():
            return {**table, "max_measurements": DEFAULT_MEASUREMENTS, "max_hours": DEFAULT_HOURS}
        return table

    @property
    def budget_s(self) -> float:
        return self.max_hours * 3600 if self.max_hours else math.inf

    @property
    def horizon_s(self) -> float:
        return self.horizon_hours * 3600 if self.horizon_hours else self.budget_s


class SearchOptions(Section):
    """How the next setting is found. A utility left out follows from the study's purpose."""

    utility: str | None = None
    estimator: str | None = None
    acquisition: Literal["ucb", "ei"] = "ucb"
    evaluations: int = Field(default=32, ge=8, le=1000)
    overhead_s: float = Field(default=2.0, ge=0)
    gpu: bool = False


class InferenceOptions(Section):
    """The size of each population, and where an expensive model is evaluated."""

    particles: int = Field(default=1000, ge=100, le=MAX_PARTICLES)
    # Without effect, but stored studies may state it.
    move: Literal["mixed", "fisher"] = "mixed"
    jobs: int | None = Field(default=None, ge=1)
    dask: str | None = None

    @property
    def workers(self) -> Workers:
        return Workers(self.jobs, self.dask)


class TargetOptions(Section):
    """What to estimate, and how precisely."""

    quantity: Formulas
    at: dict[str, object] = {}
    sd: PositiveFloat | dict[str, PositiveFloat] | None = None
    relative_sd: PositiveFloat | None = None
    decide_first: bool = False

    @model_validator(mode="after")
    def _one_precision(self) -> "TargetOptions":
        if self.sd is not None and self.relative_sd is not None:
            raise ValueError("give sd or relative_sd, not both")
        if (share := self.relative_sd) and share >= 1:
            raise ValueError(f"relative_sd is a fraction: for {share:g} %, write {share / 100:g}")
        return self
