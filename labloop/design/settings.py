"""Allowed settings of a space: all of them, a Sobol sample, a grid, or one far from the rest."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import product

import numpy as np
from numpy.random import Generator

from labloop.core.errors import InputError, did_you_mean
from labloop.core.measurement import EXPOSURE, FloatArray, Setting
from labloop.core.space import Choices, Constraint, Range, Space, extent, holds_words

Key = frozenset[tuple[str, float | str]]

# Discrete spaces up to this size are listed in full; larger ones are sampled.
LISTED_SETTINGS = 4096
# Points tried before concluding that the constraints allow none.
_MOST_TRIES = 65_536
# A continuous setting is rounded to this share of its range or finer, so that a person can set it.
_RESOLUTION = 1e-3


class SpaceExhausted(InputError):
    """No allowed setting is left."""


def key_of(setting: Setting) -> Key:
    return frozenset(setting.items())


def distinct(settings: Iterable[Setting]) -> list[Setting]:
    return list({key_of(setting): setting for setting in settings}.values())


def restrict(space: Space, fixed: Setting | None) -> Space:
    """Return the space in which some variables are held at given values."""
    if not fixed:
        return space
    for name, value in fixed.items():
        if name not in space.variables:
            raise InputError(
                f"{name!r} is not a design variable; {did_you_mean(name, space.variables)}"
            )
        if objection := Space({name: space.variables[name]}).objection({name: value}):
            raise InputError(objection)
    held = {name: Choices((value,)) for name, value in fixed.items()}
    return replace(space, variables={**space.variables, **held})


def constrained(space: Space, rule: str, allows: Callable[[Setting], bool]) -> Space:
    return replace(space, constraints=(*space.constraints, Constraint(rule, allows)))


def n_levels(variable: Range | Choices) -> float:
    """Return how many values a variable takes: infinitely many if it is continuous."""
    if isinstance(variable, Choices):
        return len(variable.values)
    if variable.step is None:
        return math.inf if variable.high > variable.low else 1
    return math.floor((variable.high - variable.low) / variable.step + 1e-9) + 1


def levels(variable: Range | Choices, most: int) -> list[float | str]:
    """Return all of a variable's values or, if they are numbers, at most `most` spread evenly."""
    count = n_levels(variable)
    if isinstance(variable, Choices):
        if count <= most or holds_words(variable):
            return list(variable.values)
    elif count <= most:
        variable = replace(variable, log=False)
    fractions = np.linspace(0, 1, int(min(count, most))) if most > 1 else np.array([0.5])
    return list(dict.fromkeys(_values_at(variable, fractions)))


def _values_at(variable: Range | Choices, fractions: FloatArray) -> list[float | str]:
    """Map fractions of the unit interval to a variable's values."""
    if isinstance(variable, Choices):
        last = len(variable.values) - 1
        return [variable.values[i] for i in np.minimum(fractions * (last + 1), last).astype(int)]
    low, high, step = variable.low, variable.high, variable.step
    if low == high:
        return [low] * len(fractions)
    values = low * (high / low) ** fractions if variable.log else low + (high - low) * fractions
    if step is not None:
        last = int(n_levels(variable)) - 1
        steps = (values - low) / step if variable.log else fractions * (last + 1) - 0.5
        values = low + step * np.clip(np.rint(steps), 0, last)
    else:
        scale = values * min(1.0, math.log(high / low)) if variable.log else high - low
        unit = 10 ** np.floor(np.log10(scale * _RESOLUTION))
        values = np.rint(values / unit) * unit
    # Twelve digits turn 0.30000000000000004 back into the 0.3 that a user would type.
    return [min(max(float(f"{value:.12g}"), low), high) for value in values.tolist()]


def embed(space: Space, settings: Sequence[Setting]) -> FloatArray:
    """Place settings in the unit cube; different words lie one unit apart."""
    columns = [np.zeros(len(settings))]
    for name, variable in space.variables.items():
        if n_levels(variable) == 1:
            continue
        values = [setting[name] for setting in settings]
        if isinstance(variable, Choices):
            if holds_words(variable):
                columns += [
                    np.array([value == word for value in values]) / math.sqrt(2)
                    for word in variable.values
                ]
                continue
            variable = Range(*extent(variable))
        numbers = np.clip(np.array(values, dtype=float), variable.low, variable.high)
        numbers = np.r_[variable.low, variable.high, numbers]
        numbers = np.log(numbers) if variable.log else numbers
        columns.append((numbers[2:] - numbers[0]) / (numbers[1] - numbers[0]))
    return np.column_stack(columns[1:] or columns)


def allowed(
    space: Space, settings: Iterable[Setting], taken: Sequence[Setting] = ()
) -> list[Setting]:
    """Keep the settings that meet the constraints and, where each serves once, are unused."""
    for constraint in space.constraints:
        settings = filter(constraint.allows, settings)
    return _unspent(space, settings, taken)


def on_offer(space: Space, settings: Iterable[Setting], taken: Sequence[Setting]) -> list[Setting]:
    """As `allowed`, for settings from elsewhere, which may lie outside the space altogether."""
    return _unspent(space, (each for each in settings if space.objection(each) is None), taken)


def _unspent(space: Space, settings: Iterable[Setting], taken: Sequence[Setting]) -> list[Setting]:
    if not space.once:
        return list(settings)
    used = set(map(key_of, taken))
    return [setting for setting in settings if key_of(setting) not in used]


def _combinations(space: Space, most: int) -> Iterable[Setting]:
    values = [levels(variable, most) for variable in space.variables.values()]
    return (dict(zip(space.variables, row, strict=True)) for row in product(*values))


def fractions_of(space: Space, settings: Sequence[Setting]) -> FloatArray:
    """Return how far along each variable's values each setting is: (n_settings, n_variables)."""
    fractions = np.zeros((len(settings), len(space.variables)))
    for column, (name, variable) in enumerate(space.variables.items()):
        if isinstance(variable, Choices):
            places = np.array([variable.values.index(setting[name]) for setting in settings])
            fractions[:, column] = (places + 0.5) / len(variable.values)
        else:
            fractions[:, column] = embed(Space({name: variable}), settings)[:, 0]
    return fractions


def at_fractions(space: Space, points: FloatArray) -> list[Setting]:
    values = map(_values_at, space.variables.values(), points.T)
    return [dict(zip(space.variables, row, strict=True)) for row in zip(*values, strict=True)]


def _exhausted(space: Space, taken: Sequence[Setting]) -> SpaceExhausted:
    if space.once and taken:
        return SpaceExhausted("every allowed setting has been used, and each may be used once")
    rules = "; ".join(constraint.rule for constraint in space.constraints)
    return SpaceExhausted(f"no setting meets every constraint ({rules}); widen [design]")


def is_listed(space: Space) -> bool:
    return math.prod(map(n_levels, space.variables.values())) <= LISTED_SETTINGS


def candidates(
    space: Space, n: int, rng: Generator, taken: Sequence[Setting] = ()
) -> list[Setting]:
    """Return every allowed setting of a small space, or `n` Sobol points of a large one."""
    if is_listed(space):
        found = allowed(space, _combinations(space, LISTED_SETTINGS), taken)
    else:
        from scipy.stats.qmc import Sobol

        sobol = Sobol(len(space.variables), seed=rng)
        found = []
        while len(found) < n and sobol.num_generated < _MOST_TRIES:
            points = sobol.random(sobol.num_generated or 2 ** math.ceil(math.log2(n)))
            # The best setting is often at the end of a range, so the ends get a share of points.
            points = np.clip(points * 1.04 - 0.02, 0, 1)
            found = distinct(found + allowed(space, at_fractions(space, points), taken))[:n]
    if not found:
        raise _exhausted(space, taken)
    return found


def spread_out(points: FloatArray, n: int, taken: FloatArray | None = None) -> list[int]:
    """Pick up to `n` rows, each the farthest from those `taken` and those picked before."""
    gaps = np.full(len(points), np.inf)
    for point in () if taken is None else np.unique(taken, axis=0):
        gaps = np.minimum(gaps, ((points - point) ** 2).sum(axis=1))
    picked = []
    for _ in range(min(n, len(points))):
        picked.append(int(gaps.argmax()))
        gaps = np.minimum(gaps, ((points - points[picked[-1]]) ** 2).sum(axis=1))
        gaps[picked[-1]] = -1
    return picked


def without_exposure(space: Space) -> Space:
    return Space({name: v for name, v in space.variables.items() if name != EXPOSURE})


def with_exposure(
    space: Space,
    setting: Setting,
    wanted_s: float,
    taken: Sequence[Setting] = (),
    most_s: float = math.inf,
) -> Setting:
    """Give an allowed setting the allowed exposure nearest to the one wanted, within `most_s`."""
    variable = space.variables[EXPOSURE]
    options = [*levels(variable, 256), setting[EXPOSURE]]
    if isinstance(variable, Range) and variable.step is None:
        # Two digits are plenty, and equal exposures are easier to compare.
        wanted_s = min(max(float(f"{min(wanted_s, most_s):.2g}"), variable.low), variable.high)
        options.append(wanted_s)
    options.sort(key=lambda each: (float(each) > most_s, abs(float(each) - wanted_s)))
    timed = ({**setting, EXPOSURE: exposure_s} for exposure_s in options)
    return next((option for option in timed if allowed(space, [option], taken)), setting)


def space_filling_setting(
    space: Space, taken: Sequence[Setting], rng: Generator, fixed: Setting | None = None
) -> Setting:
    """Return the allowed setting farthest from those taken, at their median exposure."""
    space = restrict(space, fixed)
    pool = candidates(space, 128, rng, taken)
    pool = [pool[index] for index in rng.permutation(len(pool))]
    earlier = [setting for setting in taken if set(setting) == set(space.variables)]
    if not earlier:
        return pool[0]
    untimed = without_exposure(space)
    setting = pool[spread_out(embed(untimed, pool), 1, embed(untimed, earlier))[0]]
    if EXPOSURE not in space.variables:
        return setting
    typical_s = float(np.median([float(each[EXPOSURE]) for each in earlier]))
    return with_exposure(space, setting, typical_s, taken)


def random_setting(
    space: Space, rng: Generator, taken: Sequence[Setting] = (), fixed: Setting | None = None
) -> Setting:
    """Return an allowed setting drawn uniformly (in the logarithm, for a log range)."""
    space = restrict(space, fixed)
    points = rng.random((16, len(space.variables)))
    pool = allowed(space, at_fractions(space, points), taken) or candidates(space, 16, rng, taken)
    return pool[rng.integers(len(pool))]


def grid_settings(space: Space, n: int, fixed: Setting | None = None) -> list[Setting]:
    """Return up to `n` allowed points of an even grid, ordered so that any prefix is spread out."""
    space = restrict(space, fixed)
    counts = [n_levels(variable) for variable in space.variables.values()]
    most = 2
    if math.prod(min(count, most) for count in counts) > _MOST_TRIES:
        # Even the corners are too many to list, so Sobol points stand in for the grid.
        return candidates(space, n, np.random.default_rng(0))
    while True:
        grid = allowed(space, _combinations(space, most))
        size = math.prod(min(count, most) for count in counts)
        if len(grid) >= n or most >= max(counts) or size > _MOST_TRIES:
            break
        # Jump to about the fineness that the share of allowed points calls for.
        free = sum(count > most for count in counts)
        most = max(most + 1, int(most * (n / max(len(grid), 1)) ** (1 / free)))
    if not grid:
        raise _exhausted(space, ())
    return [grid[index] for index in spread_out(embed(space, grid), n)]
