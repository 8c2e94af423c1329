"""The rules of the search and of stopping, each with the stand-ins that remove it."""

import math
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from unittest.mock import patch

from labloop.campaign.rules.policy import RULES, Policy
from labloop.campaign.state import Constants
from labloop.design import horizon_value

CHOOSING, GIVING_UP = "labloop.campaign.rules.choosing.", "labloop.campaign.rules.giving_up."
EXPOSURE, SEARCH = "labloop.design.exposure.", "labloop.design.search."


@dataclass(frozen=True)
class Removal:
    """What to replace, and the studies to try that on.

    If `watched`, the stand-ins are cheap, and a baseline run compares them with the originals.
    """

    studies: str
    patches: dict
    watched: bool = False

    @contextmanager
    def applied(self):
        with ExitStack() as stack:
            for target, stand_in in self.patches.items():
                stack.enter_context(patch(target, stand_in))
            yield


def always(studies, target, value):
    return Removal(studies, {target: lambda *arguments: value}, watched=True)


def policy(studies, without=None, **constants):
    rules = tuple(rule for rule in RULES if rule.__name__ != without)
    changed = partial(Policy, rules, constants=Constants(**constants))
    return Removal(studies, {"labloop.campaign.campaign.Policy": changed})


def horizon(studies, **fixed):
    def stand_in(*arguments, **options):
        return horizon_value(*arguments, **options | fixed)

    return Removal(studies, {"labloop.design.horizon_value": stand_in})


def first_listed(planner, group):
    return group[0]


REMOVALS = {
    "last chance for checks": always(
        "polynomial enzyme timed fret", CHOOSING + "_is_last_chance_for_checks", False
    ),
    "time reserved for checks": Removal("timed", {CHOOSING + "_reserved_s": lambda state: 0.0}),
    "measurements reserved for checks": Removal(
        "timed", {CHOOSING + "_reserved_measurements": lambda state: 0}
    ),
    "short checks": policy("timed", check_exposure_share=1.0),
    "early checks when flat": policy("polynomial enzyme", flat_share=-math.inf),
    "keep to the horizon's settings when flat": policy("offset", flat_growth=0.0),
    "second low cycle": policy("polynomial enzyme", low_cycles_to_stop=1),
    "too early to give up": always("timed fret", GIVING_UP + "_is_too_early", False),
    "wait between model checks": policy("timed", fit_check_growth=1.0),
    "wait between examinations": always(
        "polynomial enzyme timed fret", "labloop.campaign.rules.stopping._examination_due", True
    ),
    "horizon tries the search's group": horizon("polynomial enzyme timed", decision=None),
    "look-ahead when flat": always("polynomial enzyme", SEARCH + "decision.is_flat", False),
    "look-ahead with exposures": Removal(
        "timed",
        {SEARCH + "decision.look_ahead": lambda _, best, share, *rest: ((best[0],), share)},
    ),
    "least measured setting first": Removal(
        "polynomial enzyme timed", {SEARCH + "decision.least_measured": first_listed}, True
    ),
    "margin for larger groups and new settings": Removal(
        "timed fret", {SEARCH + "lookahead.MARGIN": 1.0, SEARCH + "ranking.MARGIN": 1.0}
    ),
    "varied shortlist": Removal(
        "enzyme fret", {SEARCH + "decision.shortlist_of": lambda _, ranking: ranking.settings[:7]}
    ),
    "narrow peaks": Removal("enzyme fret", {SEARCH + "ranking._merits": lambda means, *_: means}),
    "landmarks": always("fret", SEARCH + "ranking._landmarks", []),
    "steps sized by the missing evidence": Removal(
        "timed", {CHOOSING + "evidence_needed": lambda state: None}
    ),
    "steps grow with the run": Removal("timed", {EXPOSURE + "_growing_s": lambda *_: 0.0}),
    "exposure at most doubles": Removal(
        "timed target", {EXPOSURE + "_doubling_s": lambda *_: math.inf}
    ),
}
