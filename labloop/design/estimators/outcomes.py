"""Simulated outcomes, in coordinates in which two predictives are easy to compare.

Every step here treats all hypotheses alike, and all but `compress`, `match` and the summary of
replicates can be undone, so they leave the divergences as they are.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import combinations_with_replacement, permutations

import numpy as np
from scipy.special import logsumexp

from labloop.core.hypothesis import Predictive
from labloop.core.measurement import FloatArray
from labloop.design.criterion import Unpredictable
from labloop.design.ensemble import IndexArray, is_normal, noise_variance
from labloop.models.noise import NORMAL
from labloop.models.prediction import prediction_from

# Longer outcomes are projected on this many directions.
MOST_DIMENSIONS = 14
# Matching leaves out this many directions, and squares no more than this many sds of the noise.
_SMOOTH_DIRECTIONS, _FARTHEST = 8, 1e6
# Replicates beyond this many are not drawn; their mean's noise is scaled down instead.
# Counts need more, since a sum of rare ones is far from normal.
_DRAWN_REPLICATES, _DRAWN_COUNTS = 8, 48
# A direction is wide, and may bend the others, if its variance is this many times the noise's.
_WIDE_VARIANCE = 4.0
# The highest degree of the terms in which the first, second, ... wide direction takes part.
_DEGREES = (5, 4, 3, 3, 2, 2)
# Polynomials are not followed beyond this many standard deviations.
_POLYNOMIAL_REACH = 6.0


def usable_rows(values: FloatArray, name: str) -> IndexArray:
    """Return the rows whose simulation worked."""
    rows = np.flatnonzero(np.isfinite(values).all(axis=1))
    if len(rows) < max(2, len(values) // 50):
        raise Unpredictable(
            f"{name} cannot be simulated at this setting for {len(values) - len(rows)} of "
            f"{len(values)} particles; check its formula and priors there"
        )
    return rows


def simulate(
    predictives: Sequence[Predictive], names: Sequence[str], seed: int, *, draws: int, repeats: int
) -> tuple[FloatArray, FloatArray]:
    """Draw outcomes, and return them with their noise-free means, in units of the noise.

    Both have shape (n_hypotheses, n_values, n_particles * draws), a particle's draws side by side.
    All hypotheses get the same noise, which then cancels from their comparison. With `repeats`,
    an outcome is the mean of that many replicates, and their scatter.
    """
    outcomes, means = [], []
    for predictive, name in zip(predictives, names, strict=True):
        both = (_normal_draws if is_normal(predictive) else _draws)(
            predictive, seed, draws, repeats
        )
        n_particles = both.shape[1]
        rows = usable_rows(both[0].reshape(n_particles, -1), name)
        if len(rows) < n_particles:
            both = both[:, rows[np.arange(n_particles) * len(rows) // n_particles]]
        outcome, mean = both.reshape(2, n_particles * draws, -1).transpose(0, 2, 1)
        outcomes.append(outcome)
        means.append(mean)
    return _in_noise_units(np.array(outcomes), np.array(means))


def _draws(predictive: Predictive, seed: int, draws: int, repeats: int) -> FloatArray:
    rng = np.random.default_rng(seed)
    return np.stack([_draw(predictive, repeats, rng) for _ in range(draws)], axis=2)


@lru_cache(maxsize=3)
def _standard_draws(shape: tuple[int, ...], seed: int, draws: int, repeats: int) -> FloatArray:
    return _draws(prediction_from(NORMAL, [np.zeros(shape), np.ones(shape)]), seed, draws, repeats)


def _normal_draws(predictive: Predictive, seed: int, draws: int, repeats: int) -> FloatArray:
    """As `_draws`, by scaling noise that every setting and hypothesis of a search shares."""
    mean, variance = predictive.mean[:, None], noise_variance(predictive)[:, None]
    both = _standard_draws(predictive.mean.shape, seed, draws, repeats).copy()
    values, scatter = both[..., : mean.shape[2]], both[..., mean.shape[2] :]
    values *= np.sqrt(variance)
    values += mean
    if scatter.size:
        scatter += np.log(variance + 1e-300).mean(axis=2, keepdims=True)
    return both


def _draw(predictive: Predictive, repeats: int, rng: np.random.Generator) -> FloatArray:
    """Return shape (2, n_particles, n_values): one outcome for each particle, and its mean."""
    first = predictive.draw(rng)
    counts = not (first[:64] % 1 > 0).any()
    drawn = min(repeats, _DRAWN_COUNTS if counts else _DRAWN_REPLICATES)
    replicates = np.array([first, *(predictive.draw(rng) for _ in range(drawn - 1))], dtype=float)
    total, mean = replicates.sum(axis=0), predictive.mean
    if counts:
        # Spreading each count over its unit interval gives it a density, and loses nothing.
        total, mean = total + rng.random(total.shape), mean + 0.5 / drawn
    outcome = mean + (total / drawn - mean) * np.sqrt(drawn / repeats)
    if repeats == 1 or counts:
        return np.array([outcome, mean])
    # Hypotheses may differ in their noise alone, which only the scatter shows.
    scatter = np.log(replicates.var(axis=0, ddof=1) + 1e-300).mean(axis=1)
    level = np.log(noise_variance(predictive) + 1e-300).mean(axis=1)
    level = np.where(np.isfinite(level), level, 0.0)
    noise = scatter - level
    typical = np.nanmean(noise)
    scatter = level + typical + (noise - typical) * np.sqrt(drawn / repeats)
    return np.array([np.c_[outcome, scatter], np.c_[mean, level + typical]])


def _in_noise_units(outcomes: FloatArray, means: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Divide by the typical noise, after taking logarithms of readings that span decades."""
    for index in np.flatnonzero((outcomes.min(axis=(0, 2)) > 0) & (means.min(axis=(0, 2)) > 0)):
        low, middle, high = np.quantile(outcomes[:, index, ::8], [0.02, 0.5, 0.98])
        if high - middle > 4 * (middle - low) and middle > 2 * low:
            outcomes[:, index] = np.log(outcomes[:, index])
            means[:, index] = np.log(means[:, index])
    # The median absolute deviation of normal noise is 0.6745 standard deviations.
    noise = np.median(np.abs(outcomes - means)[..., ::4], axis=(0, 2))[:, None] / 0.6745
    centre = np.median(outcomes[..., ::16], axis=(0, 2))[:, None]
    noise = np.maximum(noise, 1e-12 * np.abs(outcomes - centre).mean(axis=(0, 2))[:, None] + 1e-300)
    return (outcomes - centre) / noise, (means - centre) / noise


def compress(outcomes: FloatArray, means: FloatArray) -> FloatArray:
    """Project long outcomes on the directions in which their means vary most.

    What is left over is mostly noise, whose size is kept as one more coordinate.
    """
    if outcomes.shape[1] <= MOST_DIMENSIONS:
        return outcomes
    centre, directions = _widest(means, MOST_DIMENSIONS - 1, 256)
    kept = directions.T @ (outcomes - centre)
    rest = _size(outcomes - centre - directions @ kept, directions.shape[1])
    return np.concatenate([kept, rest], axis=1)


def match(outcomes: FloatArray, means: FloatArray) -> FloatArray:
    """Sum up a sweep by how well each hypothesis's predictions match its fine structure.

    A narrow feature takes another direction at each place, so `compress` loses it. Here each
    outcome meets the predictions of the other half of the particles, as in a bank of matched
    filters. The widest directions are first removed, since so few particles cannot match them too.
    """
    centre, directions = _widest(means, min(_SMOOTH_DIRECTIONS, means.shape[1] // 2), 32)
    seen, expected = (
        (each - directions @ (directions.T @ each)).clip(-_FARTHEST, _FARTHEST).astype(np.float32)
        for each in (outcomes - centre, means - centre)
    )
    half = outcomes.shape[2] // 2
    scores = np.empty((len(outcomes), len(means), outcomes.shape[2]))
    for own, other in permutations((slice(half), slice(half, None))):
        for index, bank in enumerate(expected[..., other]):
            fits = bank.T @ seen[..., own] - (bank**2).sum(axis=0)[:, None] / 2
            scores[:, index, own] = logsumexp(fits, axis=1)
    contrasts = np.arcsinh(scores[:, 1:] - scores[:, :1])
    return np.concatenate([contrasts, _size(seen, directions.shape[1])], axis=1)


def matched_scores(matched: FloatArray) -> FloatArray:
    """From what `match` returns, recover each hypothesis's log likelihood less the first's."""
    return np.pad(np.sinh(matched[:, :-1]), ((0, 0), (1, 0), (0, 0)))


def _widest(means: FloatArray, n: int, n_sampled: int) -> tuple[FloatArray, FloatArray]:
    """Return the means' centre, and as columns the `n` directions in which they vary most."""
    centre = means.mean(axis=(0, 2))[:, None]
    sample = np.hstack(list(means[..., :: max(1, means.shape[2] // n_sampled)] - centre))
    return centre, np.linalg.svd(sample, full_matrices=False)[0][:, :n]


def _size(rest: np.ndarray, n_removed: int) -> FloatArray:
    """Return the log mean square of what is left of outcomes, in units of its own noise."""
    squares = (rest**2).mean(axis=1, keepdims=True, dtype=float)
    return np.log(squares + 1e-300) * np.sqrt((rest.shape[1] - n_removed) / 2)


def straighten(outcomes: FloatArray) -> FloatArray:
    """Unbend a cloud of shape (n_values, n_draws), and order its coordinates from wide to thin.

    A posterior's predictions lie on a curved sheet, and rival hypotheses may differ only across
    it. So the widest direction is peeled off, a polynomial in the directions peeled so far is
    subtracted from the rest, and so on while any wide direction remains.
    """
    n_draws = outcomes.shape[1]
    rest = outcomes - outcomes.mean(axis=1, keepdims=True)
    peeled: list[FloatArray] = []
    bounded: list[FloatArray] = []
    basis = np.full((1, n_draws), n_draws**-0.5)
    for degree in _DEGREES:
        if len(rest) == 1:
            break
        variances, directions = np.linalg.eigh(rest @ rest.T / n_draws)
        rest = directions[:, ::-1].T @ rest
        if variances[-1] < _WIDE_VARIANCE:
            break
        peeled.append(rest[0])
        bounded.append((rest[0] / variances[-1] ** 0.5).clip(-_POLYNOMIAL_REACH, _POLYNOMIAL_REACH))
        terms = _monomials(bounded, degree)
        # Each term costs about twenty draws to fit.
        terms = terms[: max(0, n_draws // 20 - len(basis))]
        terms -= (terms @ basis.T) @ basis
        sizes, mixes = np.linalg.eigh(terms @ terms.T)
        independent = sizes > 1e-9 * n_draws
        terms = (mixes[:, independent] / np.sqrt(sizes[independent])).T @ terms
        rest = rest[1:] - (rest[1:] @ terms.T) @ terms
        basis = np.vstack([basis, terms])
    return np.vstack([*peeled, rest])


def _monomials(factors: list[FloatArray], degree: int) -> FloatArray:
    """Return the products of up to `degree` factors that include the last, lowest degree first."""
    terms: dict[tuple[int, ...], FloatArray] = {(): factors[-1]}
    for order in range(1, degree):
        for others in combinations_with_replacement(range(len(factors)), order):
            terms[others] = terms[others[:-1]] * factors[others[-1]]
    return np.array(list(terms.values()))
