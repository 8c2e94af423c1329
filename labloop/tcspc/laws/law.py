"""What a decay law or a distance law states, whether it is built in or a lab's own.

A law's functions get each parameter as a column, of shape (n_particles, 1), so that it broadcasts
against a row of components.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from labloop.core.measurement import FloatArray

Parameters = Mapping[str, FloatArray]
PriorTable = Mapping[str, str | float]

# Priors that follow from the instrument's time axis, and from the dyes.
ANY_LIFETIME, NEAR_FORSTER_RADIUS = "any lifetime", "near the Förster radius"
# Names that a default prior may use: the lifetimes that can be told from scatter and background,
# and the highest value that a cuvette carries.
SHORTEST, LONGEST, HIGHEST = "shortest_visible_ns", "longest_visible_ns", "highest_{}"


@dataclass(frozen=True)
class Law:
    """A weighted sum of components.

    Attributes
    ----------
    priors
        Each parameter's default prior, as a study would write it.
    components
        Parameters -> the components' values and their weights, which need not sum to 1. Both
        broadcast to (n_particles, n_components).
    derived
        Parameters -> further quantities to report, by name.
    variables
        Design variables, or values that the cuvettes carry, which the functions find among the
        parameters.
    rising
        Parameters that could exchange their parts, and so are kept in rising order.
    n_discrete
        How many separate components there are; 0 where they stand for a continuous distribution.
    scopes
        Parameters that always have a value for each level of a design variable. A run starts by
        measuring every level.
    uses_intensity
        Whether the amplitudes keep one scale from cuvette to cuvette, and from one angle of the
        polariser to another. The histograms' count rates then enter the likelihood.
    outsiders
        More flexible laws, by their descriptions, which must not beat this one if it is to win.
    caveat
        What a verdict for this law leaves open, as a clause.
    """

    priors: PriorTable
    components: Callable[[Parameters], tuple[FloatArray, FloatArray]]
    derived: Callable[[Parameters], Parameters] | None = None
    variables: tuple[str, ...] = ()
    rising: tuple[str, ...] = ()
    n_discrete: int = 0
    scopes: Mapping[str, str] = field(default_factory=dict)
    uses_intensity: bool = False
    outsiders: Mapping[str, "Law"] = field(default_factory=dict)
    caveat: str | None = None


@dataclass(frozen=True)
class DecayLaw(Law):
    """A decay as a sum of exponentials: `components` gives lifetimes in ns, and amplitudes."""


@dataclass(frozen=True)
class DistanceLaw(Law):
    """A distribution of distances: `components` gives rising distances in nm, and their shares.

    `widest_spread` returns the largest sd_nm / mean_nm that the law can have, if there is one.
    """

    widest_spread: Callable[[], float] | None = None


def side_by_side(columns: Sequence[FloatArray]) -> FloatArray:
    """Join columns and keep each one contiguous, since NumPy is slow along short rows."""
    return np.concatenate([each.T for each in columns]).T


def numbered(p: Parameters, pattern: str) -> FloatArray:
    """Return the parameters named by `pattern` with 1, 2, ... side by side."""
    columns = [np.empty((len(next(iter(p.values()))), 0))]
    while (name := pattern.format(len(columns))) in p:
        columns.append(p[name])
    return side_by_side(columns)


def fractions(p: Parameters, pattern: str) -> FloatArray:
    """Return numbered fractions, followed by their remainder."""
    stated = numbered(p, pattern)
    return side_by_side([stated, 1 - stated.sum(axis=1, keepdims=True)])


def numbered_names(pattern: str, n: int) -> tuple[str, ...]:
    return tuple(pattern.format(k + 1) for k in range(n))


def component_priors(names: tuple[str, ...], prior: str, fraction: str) -> dict[str, str | float]:
    """Return components under one prior, and fractions that share out 1 between them."""
    priors: dict[str, str | float] = dict.fromkeys(names, prior)
    left = "1"
    for k in range(1, len(names)):
        priors[fraction.format(k)] = (
            f"uniform(0, {left})" if k > 1 else f"beta(1, {len(names) - 1})"
        )
        left += f" - {fraction.format(k)}"
    return priors
