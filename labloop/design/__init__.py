"""Utilities, their estimators, and the search for the most useful next measurement."""

from labloop.design.batch import Batch, PairMap, choose_batch
from labloop.design.criterion import (
    ESTIMATORS,
    TARGETED,
    UTILITIES,
    Collapsed,
    Criterion,
    Estimate,
    Unpredictable,
)
from labloop.design.decision import Decision, decide
from labloop.design.horizon import horizon_value
from labloop.design.outlook import Outlook
from labloop.design.plans import Search
from labloop.design.ranking import Scored
from labloop.design.scoring import Odds, bayes_factor_odds, evaluate
from labloop.design.settings import (
    SpaceExhausted,
    grid_settings,
    random_setting,
    space_filling_setting,
)
from labloop.design.survey import survey

__all__ = [
    "ESTIMATORS",
    "TARGETED",
    "UTILITIES",
    "Batch",
    "Collapsed",
    "Criterion",
    "Decision",
    "Estimate",
    "Odds",
    "Outlook",
    "PairMap",
    "Scored",
    "Search",
    "SpaceExhausted",
    "Unpredictable",
    "bayes_factor_odds",
    "choose_batch",
    "decide",
    "evaluate",
    "grid_settings",
    "horizon_value",
    "random_setting",
    "space_filling_setting",
    "survey",
]
