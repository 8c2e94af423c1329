"""Measurements as flat arrays, so that a likelihood needs no loop over them."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from operator import itemgetter

import numpy as np

from labloop.core.measurement import Dataset, FloatArray, Setting
from labloop.models.distributions import LOG_ROOT_TWO_PI


@dataclass(frozen=True)
class Columns:
    """Settings by variable. Arrays are (n_settings, 1, 1), to meet (n_values, n_particles)."""

    n_settings: int
    values: dict[str, np.ndarray]
    _subsets: dict[tuple[str, ...], tuple["Columns", np.ndarray]] = field(default_factory=dict)

    def settings(self, names: Collection[str]) -> list[dict[str, float | str]]:
        """Return the rows, with the named variables only."""
        rows = range(self.n_settings)
        return [{name: self.values[name].item(row) for name in names} for row in rows]

    def distinct(self, names: tuple[str, ...]) -> tuple["Columns", np.ndarray]:
        """Return `columns_of` these rows. It is kept, since a likelihood asks on every call."""
        if names not in self._subsets:
            self._subsets[names] = columns_of(self.settings(names), names)
        return self._subsets[names]


def columns_of(settings: Iterable[Setting], names: Sequence[str]) -> tuple[Columns, np.ndarray]:
    """Return the settings that differ in the named variables, and each setting's row in them."""
    seen: dict[object, int] = {}
    key_of = itemgetter(*names) if names else lambda setting: ()
    rows = [seen.setdefault(key, len(seen)) for key in map(key_of, settings)]
    columns = [list(seen)] if len(names) == 1 else zip(*seen, strict=True)
    values = {
        name: np.array(column, object if str in set(map(type, column)) else float)[:, None, None]
        for name, column in zip(names, columns if seen else (), strict=False)
    }
    return Columns(len(seen), values), np.array(rows, dtype=np.intp)


@dataclass(frozen=True)
class Readings:
    """Single numbers, each array of shape (n_readings,).

    Attributes
    ----------
    rows, components
        Which setting of the `Columns`, and which value of the outcome.
    stated_sd
        Zero where the measurement states no error.
    counts, scatter
        For pooled replicates: how many, and their sum of squares about their mean, `values`.
    """

    rows: np.ndarray
    components: np.ndarray
    values: FloatArray
    stated_sd: FloatArray
    counts: FloatArray
    scatter: FloatArray

    def pick(self, table: FloatArray) -> FloatArray:
        """Take these readings from what broadcasts to (n_settings, n_values, n_particles)."""
        if table.shape[:2] == (1, 1):
            return table[0]
        if table.shape[1] == 1 and self._consecutive:
            return table[self._consecutive, 0]
        rows = self.rows if table.shape[0] > 1 else 0
        return table[rows, self.components if table.shape[1] > 1 else 0]

    @cached_property
    def _consecutive(self) -> slice | None:
        """The rows as a slice, which picks them without a copy."""
        first, n = int(self.rows[0]), len(self.rows)
        return slice(first, first + n) if n == 1 or (np.diff(self.rows) == 1).all() else None

    def normal_log_likelihood(self, mean: FloatArray, sd: FloatArray) -> FloatArray:
        """Return shape (n_particles,), from arguments that broadcast to (n_readings, n_particles).

        An sd that all readings share is applied after the sum, which saves most of the work.
        """
        squares = self.values[:, None] - mean
        squares *= squares
        log_scale = np.log(sd) + LOG_ROOT_TWO_PI
        if len(sd) == 1:
            misfit = (self.counts @ squares + self.scatter.sum()) / sd[0] ** 2
            return -0.5 * misfit - self.counts.sum() * log_scale[0]
        precision = sd**-2.0
        misfit = self.counts @ (squares * precision) + self.scatter @ precision
        return -0.5 * misfit - self.counts @ log_scale

    def pooled(self) -> "Readings":
        """Merge replicates, which loses nothing under normal noise."""
        cells = self.rows * (self.components.max() + 1) + self.components
        _, first, groups = np.unique(
            cells + 1j * self.stated_sd, return_index=True, return_inverse=True
        )
        counts = np.bincount(groups).astype(float)
        means = np.bincount(groups, self.values) / counts
        scatter = np.bincount(groups, (self.values - means[groups]) ** 2).astype(float)
        rows, components = self.rows[first], self.components[first]
        return Readings(rows, components, means, self.stated_sd[first], counts, scatter)


def readings_of(data: Dataset, rows: np.ndarray, n_values: int) -> Readings:
    """Flatten a dataset that is not empty. Values beyond one outcome's are its replicates."""
    sizes = [len(each.values) for each in data]
    values = np.concatenate([each.values for each in data], dtype=float)
    stated_sd = np.zeros(len(values))
    for each, end in zip(data, accumulate(sizes), strict=True):
        if (sd := each.details.get("sd")) is not None:
            stated_sd[end - len(each.values) : end] = sd
    components = np.arange(len(values)) % n_values
    counts, scatter = np.ones(len(values)), np.zeros(len(values))
    return Readings(rows.repeat(sizes), components, values, stated_sd, counts, scatter)
