"""Finding a posterior's modes: where to start, and Levenberg-Marquardt from all starts at once."""

import numpy as np
from numpy.random import Generator

from labloop.core.measurement import FloatArray
from labloop.inference.landscape import Landscape, Summarising

# Each iteration tries these multiples of the last damping together, and keeps the best.
_DAMPINGS = np.array([0.02, 0.25, 1.0, 8.0])
# If all fail, the damping rises by this factor, which takes it beyond them.
_RETREAT = 1000.0
_FINE_GAIN_NATS, _ROUGH_GAIN_NATS = 0.01, 0.1
# A start is at its mode after this many iterations in a row with less gain.
_PATIENCE = 3
_MAX_ITERATIONS = 150
# Simulations in one step of a full party of climbers, which sets its size.
_PARTY_COST, _SMALLEST_PARTY, _LARGEST_PARTY = 2000, 8, 96
# Under the likelihood to this power, a climber follows the data wherever the prior allows.
_SHARPENING = 30.0
_ROUGH_TRIED = 500
# Climbs that end this close in height have found the same hill, or its mirror image.
_SAME_HILL_NATS = 0.1
# A landscape is rugged if one search ends on this many hills. It then gets up to so many rounds
# more, each of which starts from the best few hills, and afresh from the prior.
_RUGGED_HILLS, _MOST_ROUNDS, _BEST_FEW = 16, 6, 6
# The best hill must be found afresh this often; one as easy to find is then missed once in 50.
_FINDINGS = 4
# Or it must top the other fresh climbs by this many nats a reading. With a free noise scale, that
# is a residual variance 40 % lower.
_OUTSTANDING = 0.25
# A parameter is unmeasured if it keeps this share of its prior's sd. A prior spans so many sds.
_UNMEASURED, _PRIOR_SDS = 0.8, 4.0


def party_size(landscape: Landscape, most: int = _LARGEST_PARTY) -> int:
    """Return how many points can climb together at a moderate cost."""
    return int(np.clip(_PARTY_COST // landscape.step_cost, _SMALLEST_PARTY, most))


@np.errstate(all="ignore")
def points_needed(landscape: Landscape, particles: FloatArray) -> float:
    """Return how many points a search must try, so that it cannot step over another mode.

    Where the data measure every parameter, another mode is an alias, about as narrow as this one.
    Otherwise a feature may be switched off here, and nothing says how narrow it is.
    """
    # Histograms have neither. With 8,000 points or with 64,000, a search from the prior alone
    # missed the best FRET fit once in 60.
    if isinstance(landscape.hypothesis, Summarising):
        return 0
    if (particles.std(axis=0) > _UNMEASURED * landscape.scales).any():
        return np.inf
    blocks = landscape.blocks(particles[:: max(len(particles) // _SMALLEST_PARTY, 1)])
    precision = max(landscape.curvature(each).precisions.max() for each in blocks)
    return 2 * particles.shape[1] * _PRIOR_SDS * float(precision) ** 0.5


@np.errstate(all="ignore")
def find_modes(
    landscape: Landscape, particles: FloatArray, n_tried: int, n_starts: int, rng: Generator
) -> FloatArray:
    """Climb from some equally weighted particles, and from the best of `n_tried` other points."""
    own = particles[rng.integers(len(particles), size=n_starts // 3)]
    starts = np.vstack([own, _promising(landscape, particles, n_tried, n_starts, rng)])
    if landscape.has_residuals:
        # A free noise scale flattens a poor fit's surroundings, so that the prior can hold it
        # there. Least squares has no such false mode.
        starts[::2] = _climb(landscape.sharpened(_SHARPENING), starts[::2], _FINE_GAIN_NATS)
    return _climb(landscape, starts, _FINE_GAIN_NATS)


@np.errstate(all="ignore")
def search_widely(
    landscape: Landscape, particles: FloatArray, n_tried: int, n_starts: int, rng: Generator
) -> tuple[FloatArray, bool]:
    """Return the modes, and whether the best can be taken for the highest that there is.

    Among very many hills, one that is seldom found and barely tops the rest is a lucky draw,
    and more searching would find a higher one.
    """
    modes = find_modes(landscape, particles, n_tried, n_starts, rng)
    hills = _hills(landscape, modes)
    if not landscape.has_residuals or len(hills) < _RUGGED_HILLS:
        return modes, True
    afresh, settled = np.empty(0), False
    for _ in range(_MOST_ROUNDS):
        best = landscape.height(hills[0])
        nearby = find_modes(landscape, hills[:_BEST_FEW], n_tried, n_starts, rng)
        anywhere = landscape.hypothesis.sample_prior(n_tried, rng)
        fresh = find_modes(landscape, anywhere, n_tried, n_starts, rng)
        modes, afresh = np.vstack([modes, nearby, fresh]), np.r_[afresh, landscape.height(fresh)]
        hills = _hills(landscape, modes)
        if landscape.height(hills[0]) < best + _SAME_HILL_NATS:
            again = afresh > best - _SAME_HILL_NATS
            lead = best - afresh[~again].max(initial=-np.inf)
            if settled := again.sum() >= _FINDINGS or lead > _OUTSTANDING * landscape.n_readings:
                break
    return _highest(landscape, modes, 2 * n_starts), bool(settled)


def _highest(landscape: Landscape, modes: FloatArray, n: int) -> FloatArray:
    return modes[np.argsort(-landscape.height(modes))[:n]]


def _hills(landscape: Landscape, modes: FloatArray) -> FloatArray:
    """Return one mode of each height, the highest first."""
    modes = _highest(landscape, modes, len(modes))
    heights = landscape.height(modes)
    return modes[np.isfinite(heights) & (-np.diff(heights, prepend=np.inf) > _SAME_HILL_NATS)]


@np.errstate(all="ignore")
def other_ground(landscape: Landscape, particles: FloatArray, rng: Generator) -> FloatArray:
    """Return those of a few rough fits that call for a full search.

    They are too high to be on the particles' own hill, or most of them are on different hills.
    """
    starts = _promising(landscape, particles, _ROUGH_TRIED, _SMALLEST_PARTY, rng)
    fits = _climb(landscape.sharpened(_SHARPENING), starts, _ROUGH_GAIN_NATS)
    if len(_hills(landscape, fits)) > len(fits) / 2:
        return fits
    best = landscape.height(particles[:: 1 + len(particles) // _ROUGH_TRIED]).max()
    # The draws of a normal lie d / 2 nats under its top, and the best of them far less.
    return fits[landscape.height(fits) > best + 1 + particles.shape[1] / 2]


def _promising(
    landscape: Landscape, particles: FloatArray, n_tried: int, n_starts: int, rng: Generator
) -> FloatArray:
    """Return the best of many points, among which a mode that the particles lack may show.

    Half are drawn from the prior. The others are particles with one coordinate drawn afresh,
    which finds an alias or a peak's other place while the remaining parameters still fit.
    """
    d = particles.shape[1]
    tried = landscape.hypothesis.sample_prior(n_tried, rng)
    redrawn = np.arange(n_tried) % (2 * d)
    kept = (redrawn[:, None] < d) & (redrawn[:, None] != np.arange(d))
    tried = np.where(kept, particles[rng.integers(len(particles), size=n_tried)], tried)
    heights, turns = landscape.height(tried), np.full(n_tried, np.inf)
    # The coordinates take turns, or one that matters little would supply all the best.
    for group in range(2 * d):
        rows = np.flatnonzero(redrawn == group)
        rows = rows[tried[rows, group % d].argsort()]
        # One start is enough for each peak along the coordinate.
        along = np.pad(heights[rows], 1, constant_values=-np.inf)
        peaks = rows[along[1:-1] > np.maximum(along[:-2], along[2:])]
        turns[peaks[np.argsort(-heights[peaks])]] = np.arange(len(peaks))
    return tried[np.lexsort([-heights, turns])[:n_starts]]


def _climb(landscape: Landscape, starts: FloatArray, smallest_gain: float) -> FloatArray:
    """Return where damped Newton steps uphill lead from each start."""
    points, heights = starts.copy(), landscape.height(starts)
    dampings = np.ones(len(points))
    idle = np.where(np.isfinite(heights), 0, _PATIENCE)
    for _ in range(_MAX_ITERATIONS):
        active = np.flatnonzero(idle < _PATIENCE)
        if not len(active):
            break
        for rows in landscape.blocks(active):
            trials, reached, used = _best_step(landscape, points[rows], dampings[rows])
            gains = reached - heights[rows]
            better = gains > 0
            points[rows[better]], heights[rows[better]] = trials[better], reached[better]
            dampings[rows] = np.where(better, used, _RETREAT * np.maximum(dampings[rows], 1))
            idle[rows] = np.where(gains < smallest_gain, idle[rows] + 1, 0)
    return points


def _best_step(
    landscape: Landscape, points: FloatArray, dampings: FloatArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the best of several trial steps from each point, its height and its damping."""
    curvature = landscape.curvature(points)
    tried = np.maximum(dampings, 0.1)[:, None] * _DAMPINGS
    steps = curvature.steps(landscape.slope(points)[:, None], tried)
    if curvature.bend:
        # Bending a step back onto a curved ridge lets it be many times longer.
        steps = np.hstack([steps, steps + curvature.steps(curvature.bend(steps), tried)])
        tried = np.hstack([tried, tried])
    trials = points[:, None] + steps * landscape.scales
    reached = landscape.height(trials)
    best = np.arange(len(points)), reached.argmax(axis=1)
    return trials[best], reached[best], tried[best]
