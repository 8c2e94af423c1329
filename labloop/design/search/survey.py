"""The utility over a whole space, for people to look at."""

from dataclasses import replace

from numpy.random import Generator

from labloop.core.measurement import Setting
from labloop.core.progress import counted
from labloop.design.criterion import Criterion, Estimate, Unpredictable
from labloop.design.ensemble import Ensemble
from labloop.design.estimators.discrimination import RANKING
from labloop.design.estimators.scoring import Scorer
from labloop.design.search.groups import Search
from labloop.design.search.ranking import Scored
from labloop.design.settings import grid_settings, is_listed, restrict

# The most settings of a discrete space that are all scored, and the grid's size on a larger one.
_LISTED_POINTS, _GRID_POINTS = 512, 100
_PARTICLES = 4000


def survey(
    ensemble: Ensemble,
    search: Search,
    criterion: Criterion,
    rng: Generator,
    *,
    fixed: Setting | None = None,
) -> tuple[Scored, ...]:
    """Return the utility of every setting of a small space, or of an even grid on a large one."""
    space = restrict(search.space, fixed)
    scorer = Scorer(ensemble, criterion, rng, replace(RANKING, outcomes=1000), _PARTICLES)
    grid = grid_settings(space, _LISTED_POINTS if is_listed(space) else _GRID_POINTS)
    grid.sort(key=lambda setting: [(isinstance(value, str), value) for value in setting.values()])

    def scored(setting: Setting) -> Scored:
        try:
            estimate = scorer.estimate([setting], search.replicates)
        except Unpredictable:
            estimate = Estimate(0.0, 0.0)
        seconds = search.seconds(None, setting)
        return Scored(setting, estimate.value, estimate.error, seconds, estimate.saturated)

    return tuple(map(scored, counted(grid, "settings")))
