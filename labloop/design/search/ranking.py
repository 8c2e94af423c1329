"""The search for the best single setting: in full, by a screen, or by a Gaussian process."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.random import Generator

from labloop.core.deferred import Deferred, Stream, generator_of
from labloop.core.measurement import EXPOSURE, FloatArray, Setting, channel_of
from labloop.core.progress import counted
from labloop.design.criterion import Estimate
from labloop.design.estimators.scoring import Screened
from labloop.design.search.climbing import climb, is_resolved
from labloop.design.search.groups import MARGIN, Planner
from labloop.design.settings import (
    candidates,
    embed,
    is_listed,
    on_offer,
    spread_out,
    without_exposure,
)

# Sobol points among which the Gaussian process chooses.
_POOL = 256
# A discrete space is searched in full up to this size, or the number of evaluations if larger.
_SMALL_SPACE = 64
# Settings that a screen passes on to the full estimator, and that groups are made from.
_SHORTLIST = 7
# The most earlier settings that are tried again.
_EARLIER = 6


@dataclass(frozen=True)
class Scored:
    """A point of the utility surface. `error` is 0 where a fast screen gave the value."""

    setting: Setting
    value: float
    error: float
    seconds: float
    saturated: bool = False


@dataclass(frozen=True)
class Ranking:
    """Allowed settings, best first; the same at the exposure that they were valued for.

    `estimate` is that of the `best`, where the ranking has one that is fit to report.
    """

    best: Setting
    settings: Sequence[Setting]
    surface: Sequence[Scored]
    how: str
    estimate: Estimate | None = None


def channels(settings: Sequence[Setting]) -> list[Setting]:
    """Keep one of the settings that differ only in exposure."""
    return list({channel_of(setting): setting for setting in settings}.values())


def earlier_settings(planner: Planner) -> list[Setting]:
    """Return settings used before that are still on offer, the longest measured first."""
    space = planner.search.space
    if space.once:
        return []
    totals: dict[frozenset, tuple[float, Setting]] = {}
    # The recent past is enough, and keeps a long run's decisions as fast as a short one's.
    for setting in planner.taken[-64:]:
        amount = totals.get(channel_of(setting), (0.0,))[0] + float(setting.get(EXPOSURE, 1.0))
        totals[channel_of(setting)] = amount, setting
    ordered = [setting for _, setting in sorted(totals.values(), key=lambda total: -total[0])]
    return on_offer(space, ordered, planner.taken)[:_EARLIER]


def pool_of(planner: Planner, rng: Generator | Stream) -> list[Setting]:
    """Return the settings to choose among: only known ones, once the analysis has its fill."""
    analysis, space = planner.scorer.ensemble.analysis, planner.search.space
    if analysis.most_channels and len(used := channels(planner.taken)) >= analysis.most_channels:
        known = channels(on_offer(space, [*used, *analysis.landmarks], planner.taken))
        if known:
            return known[-_SMALL_SPACE:]
    ensemble, is_screened = (
        planner.scorer.ensemble,
        planner.scorer.bins and planner.search.replicates == 1,
    )
    if planner.timed or space.once or not (is_screened or is_listed(space)):
        pool = candidates(space, _POOL, generator_of(rng), planner.taken)
        return channels(pool) if planner.timed else pool
    # The screen keeps its predictions for a pool, so new points are drawn only for new particles.
    particles = [] if is_listed(space) else [each.particles for each in ensemble.weighted]

    def drawn() -> list[Setting]:
        seed = [zlib.crc32(each[:8].tobytes()) for each in particles]
        return candidates(space, _POOL, np.random.default_rng(seed))

    return ensemble.memo.get("pool", [space, *particles], drawn)


def rank(planner: Planner, pool: Sequence[Setting], amount: float) -> Ranking:
    """Rank single settings by their gain per second, each given the whole amount."""
    search = planner.search
    screened = planner.scorer.screen(pool) if search.replicates == 1 else None
    if screened is not None:
        return _rank_screened(planner, pool, screened)
    if len(pool) <= max(_SMALL_SPACE, search.evaluations):
        tried, how = list(pool), f"best of all {len(pool)} settings"
        merits = np.array([planner.rate((each,), amount) for each in counted(pool, "settings")])
    else:
        tried, merits = _explore(planner, pool, amount)
        how = f"best of {len(tried)} settings tried by GP-{search.acquisition.upper()}"
    if planner.timed:
        # Measurements at one setting merge, so repeating one keeps inference cheap.
        used = set(map(channel_of, earlier_settings(planner)))
        merits = merits * [MARGIN if channel_of(setting) in used else 1.0 for setting in tried]
    tried = [tried[row] for row in np.argsort(-merits, kind="stable")]
    return Ranking(
        tried[0], tried, tuple(scored(planner, setting, amount) for setting in tried), how
    )


def scored(planner: Planner, setting: Setting, amount: float) -> Scored:
    estimate = planner.estimate((setting,), amount)
    (setting,), _ = planner.expand((setting,), amount)
    seconds = planner.search.seconds(planner.previous, setting)
    return Scored(setting, estimate.value, estimate.error, seconds, estimate.saturated)


def _rank_screened(planner: Planner, pool: Sequence[Setting], screened: Screened) -> Ranking:
    """Score the screen's best settings again, with all the ranking particles."""
    search, values, errors = planner.search, screened.values, np.zeros(len(pool))
    seconds = planner.seconds_to(pool)
    charges_s = np.maximum(seconds + search.overhead_s, 1e-9)
    order = (-values / charges_s).argsort(kind="stable")
    if not (is_listed(search.space) or is_resolved(planner, (values / charges_s)[order])):
        starts = [*(pool[row] for row in order[:_SHORTLIST]), *earlier_settings(planner)]
        found = [each for each in climb(planner, starts)[:_SHORTLIST] if each[0] not in pool]
        order = np.r_[len(pool) + np.arange(len(found)), order]
        pool = [*pool, *(setting for setting, _ in found)]
        values, errors = np.r_[values, [value for _, value in found]], np.zeros(len(pool))
        seconds = np.r_[seconds, [search.seconds(planner.previous, each) for each, _ in found]]
        charges_s = np.maximum(seconds + search.overhead_s, 1e-9)
    passed = order[: 2 * _SHORTLIST]
    again = planner.scorer.screen(pool, passed) if screened.faithful else None
    if again and again.faithful:
        values[passed] = again.values
    else:
        # The linearised screen is blind to other gains, so some settings elsewhere go on too.
        points, best = embed(search.space, pool), order[:_SHORTLIST].tolist()
        passed = np.array([*dict.fromkeys(best + spread_out(points, _SHORTLIST, points[best]))])
        for row in passed:
            estimate = planner.estimate((pool[row],), 1)
            values[row], errors[row] = estimate.value, estimate.error
    places = (-values[passed] / charges_s[passed]).argsort(kind="stable")
    first, reported = int(passed[places[0]]), None
    if again and again.error_of:
        errors[first] = again.error_of(places[0])
        reported = Estimate(float(values[first]), float(errors[first]))
    rows = Deferred(lambda: [*dict.fromkeys(passed[places].tolist() + order.tolist())])

    def surface() -> list[Scored]:
        points = list(map(Scored, pool, values.tolist(), errors.tolist(), seconds.tolist()))
        return [points[row] for row in rows]

    settings, how = Deferred(lambda: [pool[row] for row in rows]), f"best of {len(pool)} settings"
    return Ranking(pool[first], settings, Deferred(surface), how, reported)


def _explore(
    planner: Planner, pool: Sequence[Setting], amount: float
) -> tuple[list[Setting], FloatArray]:
    """Try earlier settings and Sobol points, then follow the acquisition function.

    Returns the settings tried with the process's mean there: the largest raw estimate is
    biased upwards. A peak too narrow for the process keeps the least that its estimate allows.
    """
    from labloop.design.search.surrogate import Surrogate

    search = planner.search
    space = without_exposure(search.space)
    earlier = earlier_settings(planner)[: search.evaluations // 4]
    known = channels([*earlier, *_landmarks(planner)])[: len(earlier) + search.evaluations * 3 // 8]
    pool = channels([*known, *pool])
    points = embed(space, pool)
    tried = list(range(len(known)))
    n_start = search.evaluations // 2 - (len(known) - len(earlier))
    # A list in full is in no useful order, whereas any prefix of Sobol points is spread out.
    start = spread_out(points, n_start) if is_listed(search.space) else range(n_start + len(tried))
    tried = list(dict.fromkeys([*tried, *start]))

    @cache
    def rate_and_error(row: int) -> tuple[float, float]:
        group = (pool[row],)
        error = planner.estimate(group, amount).error / planner.charge_s(group, amount)
        return planner.rate(group, amount), error

    length_scale = None
    for _ in counted(range(min(search.evaluations, len(pool)) - len(tried)), "further settings"):
        rates, errors = np.transpose([*map(rate_and_error, tried)])
        surrogate = Surrogate(points[tried], rates, errors, length_scale)
        promise = surrogate.promise(points, search.acquisition)
        promise[tried], length_scale = -np.inf, surrogate.length_scale
        tried.append(int(promise.argmax()))
    rates, errors = np.transpose([*map(rate_and_error, tried)])
    means = Surrogate(points[tried], rates, errors).mean(points[tried])
    return [pool[row] for row in tried], _merits(means, rates, errors)


def _landmarks(planner: Planner) -> list[Setting]:
    return on_offer(planner.search.space, planner.scorer.ensemble.analysis.landmarks, planner.taken)


def _merits(means: FloatArray, rates: FloatArray, errors: FloatArray) -> FloatArray:
    return np.maximum(means, rates - 2 * errors)


def shortlist_of(planner: Planner, ranking: Ranking, n: int = _SHORTLIST) -> list[Setting]:
    """Choose settings to make groups from: the best, earlier ones, and good ones unlike those."""
    ranked, surface = list(ranking.settings), ranking.surface
    if len(ranked) <= n:
        return ranked
    chosen = channels([ranked[0], *earlier_settings(planner)[: n // 2 + 1]])
    space = without_exposure(planner.search.space)
    points = embed(space, ranked)
    # A setting that shows something on its own is likelier to help than one that shows nothing.
    gains = np.array([point.value - planner.scorer.baseline for point in surface]).clip(min=0)
    appeal = np.sqrt(gains) + np.sqrt(np.median([point.error for point in surface]) + 1e-12)
    for _ in range(n - len(chosen)):
        gaps = np.linalg.norm(points[:, None] - embed(space, chosen), axis=2).min(axis=1)
        chosen.append(ranked[int((np.minimum(gaps, 0.5) * appeal).argmax())])
    return channels(chosen)
