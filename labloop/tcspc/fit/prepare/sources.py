"""Which curves the arguments name, each read with its IRF."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from labloop.core.errors import InputError
from labloop.tcspc.fit.options import Column, Curve, FitOptions, T, listed
from labloop.tcspc.likelihood.noise import MAIN
from labloop.tcspc.readers.curves import SavedDecay
from labloop.tcspc.readers.decays import DecayFile

ALL_COLUMNS = "all"


@dataclass(frozen=True, eq=False)
class Source:
    """One curve to read. `file` is its path as given, or the name of an array."""

    file: str
    curve: Curve
    column: Column | None = None
    irf: Curve | None = None
    irf_column: Column | None = None
    role: str = MAIN
    variables: dict[str, float] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.file if self.column is None else f"{self.file} ({self.column})"

    @property
    def stem(self) -> str:
        return Path(self.file).stem + ("" if self.column is None else f"_{self.column}")

    def beside(self, curve: Curve, name: str, column: Column | None, role: str = MAIN) -> "Source":
        """Return another curve that was recorded with this one's IRF."""
        is_same_file = _name(curve, name) == self.file
        column = self.column if column is None and not is_same_file else column
        return replace(self, file=_name(curve, name), curve=curve, column=column, role=role)


class Reader:
    """Reads sources, and parses a file that several share only once."""

    def __init__(self, options: FitOptions) -> None:
        self._options, self._parsed = options, lru_cache(8)(DecayFile)

    def open(self, curve: Curve, name: str) -> DecayFile:
        return DecayFile(name, curve) if isinstance(curve, np.ndarray) else self._parsed(str(curve))

    def read(self, source: Source) -> tuple[SavedDecay, SavedDecay | None]:
        """Return the decay and its IRF, which is the file's own if none is named."""
        file, width_ns = self.open(source.curve, source.file), self._options.bin_width_ns
        if source.irf is not None:
            irf_file = self.open(source.irf, "the IRF")
        elif source.irf_column is not None or file.irf_numbers():
            irf_file = file
        else:
            return file.read(source.column, bin_width_ns=width_ns), None
        return file.read_with_irf(irf_file, source.column, source.irf_column, bin_width_ns=width_ns)

    def sources(self, decays: Sequence[Curve]) -> list[Source]:
        """Return each decay and column that is asked for, with its own IRF and variables."""
        options = self._options
        named = [(_name(curve, f"decay {k}"), curve) for k, curve in enumerate(decays, 1)]
        found = [Source(*each, column) for each in named for column in self._columns(*each)]
        irfs: Sequence[Curve | None] = _one_each(listed(options.irf), len(found), "--irf")
        named_columns: list[Column] = listed(options.irf_column)
        columns = _one_each(named_columns, len(found), "--irf-column")
        for name, values in options.variables.items():
            if len(values) != len(found):
                raise InputError(f"--at {name}: give one value for each of the {len(found)} decays")
        return [
            replace(
                source,
                irf=irfs[k],
                irf_column=columns[k],
                variables={name: values[k] for name, values in options.variables.items()},
            )
            for k, source in enumerate(found)
        ]

    def _columns(self, name: str, curve: Curve) -> Sequence[Column | None]:
        columns: list[Column] = listed(self._options.column)
        if columns != [ALL_COLUMNS]:
            return columns or [None]
        try:
            file = self.open(curve, name)
        except InputError:
            return [None]  # Its own fit reports the fault, and a batch carries on.
        names, responses = file.names, file.irf_numbers()
        is_unique = len(set(names.values()) - {""}) == len(names)
        return [names[n] if is_unique else n for n in names if n not in responses] or [None]


def _name(curve: Curve, otherwise: str) -> str:
    return otherwise if isinstance(curve, np.ndarray) else str(curve)


def _one_each(values: Sequence[T], n: int, option: str) -> Sequence[T | None]:
    if len(values) not in (0, 1, n):
        raise InputError(
            f"{option} is given {len(values)} times for {n} decays; give it once, or once for each"
        )
    return values if len(values) == n else [values[0] if values else None] * n
