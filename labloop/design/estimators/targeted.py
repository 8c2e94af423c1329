"""Utilities for pinning down a quantity, by importance sampling on the particles (Vanlier 2012).

With several hypotheses the particles are a sample of their mixture, so the target is averaged
over the hypotheses and the parameters include which of them is true.
"""

from collections.abc import Sequence

import numpy as np

from labloop.core.measurement import FloatArray, Setting
from labloop.design.criterion import Criterion, Estimate
from labloop.design.ensemble import Subsample
from labloop.design.estimators.discrimination import block_error
from labloop.design.estimators.linearised import scatter_of, standardised
from labloop.design.estimators.outcomes import usable_rows
from labloop.design.estimators.pairwise import FEWEST_EFFECTIVE, Weighing, weigh

# An estimate is only a lower bound when this share of outcomes has collapsed weights.
_COLLAPSED_SHARE = 0.2


def importance_sample(
    subsample: Subsample,
    settings: Sequence[Setting],
    criterion: Criterion,
    n_outcomes: int,
    seed: int,
) -> Estimate:
    """Weigh the particles by each of `n_outcomes` predicted outcomes, and average the gain."""
    predictives = subsample.forecast(settings)
    for_target = criterion.utility == "variance_reduction"
    rng = np.random.default_rng(seed)
    sources, drawn, families, targets = [], [], [], []
    for index in np.flatnonzero(subsample.sizes):
        outcomes = predictives[index].draw(rng)
        target = subsample.targets[index] if for_target else np.zeros(len(outcomes))
        rows = usable_rows(np.c_[outcomes, target], subsample.ensemble.names[index])
        rows = rows[: subsample.sizes[index]]
        sources.append((predictives[index], rows))
        drawn.append(outcomes[rows])
        families.append(subsample.families[index][rows] + sum(map(len, subsample.families[:index])))
        targets.append(target[rows])
    target = standardised(np.concatenate(targets))
    n_outcomes = min(n_outcomes, len(target))
    makers = np.arange(n_outcomes) * len(target) // n_outcomes
    weighing = weigh(
        np.concatenate(drawn)[makers],
        sources,
        np.concatenate(families),
        makers,
        np.c_[target, target**2],
        criterion.gpu,
    )
    collapsed = weighing.effective_size < FEWEST_EFFECTIVE
    if not for_target:
        terms = _information(weighing, collapsed, len(target))
    elif target.any():
        terms = _variance_reduction(weighing, collapsed, target[makers])
    else:
        terms = np.zeros(n_outcomes)
    value = max(float(terms.mean()), 0.0)
    linear, linear_error = scatter_of(subsample, predictives, criterion.utility).of_all()
    saturated = bool(collapsed.mean() > _COLLAPSED_SHARE)
    effective_size = float(np.median(weighing.effective_size))
    if for_target and collapsed.any() and linear > value:
        # The best straight line is a lower bound too, and needs no weights.
        return Estimate(linear, linear_error, saturated, effective_sample_size=effective_size)
    # The particles' own sampling error shrinks with the variance that is left to be wrong about.
    share_left = min(1.0, (1 - value) / (1 - linear + 1e-12)) if for_target else 1.0
    error = float(np.hypot(block_error(terms), linear_error * share_left))
    return Estimate(value, error, saturated, effective_sample_size=effective_size)


def _variance_reduction(weighing: Weighing, collapsed: np.ndarray, truth: FloatArray) -> FloatArray:
    """Return terms whose mean is the share of the variance that the outcomes explain.

    Collapsed weights show no variance at all, so there the estimate's real miss is charged.
    Dividing by the total that the same outcomes show cancels most of their sampling noise.
    """
    mean, mean_square = weighing.averages.T
    size = np.maximum(weighing.effective_size, FEWEST_EFFECTIVE)
    variance = (mean_square - mean**2) * size / (size - 1)
    remaining = np.where(collapsed, (truth - mean) ** 2, variance)
    total = np.where(collapsed, truth**2, mean_square)
    share = remaining.sum() / total.sum()
    return 1 - share - (remaining - share * total) / total.mean()


def _information(weighing: Weighing, collapsed: np.ndarray, n_particles: int) -> FloatArray:
    """Collapsed weights always show ln N, so there the contrastive lower bound stands in.

    That bound counts the outcome's own particle among the rest (Foster et al. 2020, AISTATS).
    """
    with_own = np.logaddexp(weighing.log_density, weighing.log_own - np.log(n_particles))
    return np.where(collapsed, weighing.log_own - with_own, weighing.information)
