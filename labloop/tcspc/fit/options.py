"""What `fit` can be asked, checked before any file is read."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np

from labloop.core.errors import InputError
from labloop.tables.reader import FilePath

# A saved histogram, or its counts.
Curve = FilePath | np.ndarray
Column = str | int
T = TypeVar("T")
# What `--fix` can set besides a model's parameters.
SHIFT, SCATTER, BACKGROUND = "shift_ns", "scatter", "background"


@dataclass(frozen=True, kw_only=True, eq=False)
class FitOptions:
    """The options of ``labloop fit``, which docs/how-to/fit.md explains."""

    irf: Curve | Sequence[Curve] | None = None
    irf_dye_ns: float | None = None
    models: str | Sequence[str] | None = None
    bin_width_ns: float | None = None
    column: Column | Sequence[Column] | None = None
    irf_column: Column | Sequence[Column] | None = None
    repetition_mhz: float | None = None
    window: Sequence[float] | None = None
    fix: Mapping[str, float] | Sequence[str] = ()
    prior: Mapping[str, str] | Sequence[str] = ()
    link: str | Sequence[str] | None = None
    at: Mapping[str, Sequence[float]] | Sequence[str] = ()
    flat_light: Curve | None = None
    reference: Curve | None = None
    reference_column: Column | None = None
    donor_only: Curve | None = None
    donor_column: Column | None = None
    donor_irf: Curve | None = None
    donor_lifetimes: int = 3
    forster_nm: float | None = None
    static: bool = False
    perpendicular: Curve | None = None
    perpendicular_column: Column | None = None
    g_factor: float | None = None
    hv: Curve | None = None
    hh: Curve | None = None
    lifetimes: int | None = None
    quick: bool = False
    seed: int = 0

    def __post_init__(self) -> None:
        if problem := next(self._problems(), None):
            raise InputError(problem)

    def _problems(self) -> Iterator[str]:
        pair, polarised = self.donor_only is not None, self.perpendicular is not None
        n_g_files = (self.hv is not None) + (self.hh is not None)
        window, dye_ns, g = self.window, self.irf_dye_ns, self.g_factor
        if pair and not 1 <= (self.forster_nm or 0) <= 20:
            yield "--forster-nm: a FRET pair needs its Förster radius, from 1 to 20 nm"
        if not 1 <= self.donor_lifetimes <= 4:
            yield f"--donor-lifetimes: give 1 to 4 (found {self.donor_lifetimes})"
        if self.lifetimes not in (None, 1, 2, 3, 4):
            yield f"--lifetimes: give 1 to 4 (found {self.lifetimes})"
        if window is not None and not (
            np.shape(window) == (2,) and -math.inf < window[0] < window[1] < math.inf
        ):
            yield f"--window: give a start and a later end, in ns (found {window})"
        if dye_ns is not None and not 0 <= dye_ns < math.inf:
            yield f"--irf-dye-ns: give the dye's lifetime in ns (found {dye_ns})"
        if g is not None and not 0.01 <= g <= 100:
            yield f"--g-factor: give a number from 0.01 to 100 (found {g})"
        if n_g_files == 1:
            yield "--hv and --hh measure G together; give both"
        if n_g_files and g is not None:
            yield "give either --g-factor, or --hv and --hh"
        if not polarised and (n_g_files or g is not None or self.lifetimes is not None):
            yield (
                "--g-factor, --hv, --hh and --lifetimes are for anisotropy; "
                "add --perpendicular FILE"
            )
        if polarised and (pair or self.link):
            yield "--perpendicular cannot be combined with --donor-only or --link"
        if self.variables and not self.link:
            yield "--at gives each decay of a global fit a value; add --link"
        if not 0 <= self.held.get(SCATTER, 0) < 1:
            yield f"--fix {SCATTER}: give a fraction of the photons, at least 0 and below 1"

    @cached_property
    def _fixed(self) -> dict[str, float]:
        stated = _assignments(self.fix, "--fix", "tau1_ns=4.1")
        return {name: _number(value, f"--fix {name}") for name, value in stated.items()}

    @property
    def held(self) -> dict[str, float]:
        """The instrument's terms that are fixed."""
        return {k: v for k, v in self._fixed.items() if k in (SHIFT, SCATTER, BACKGROUND)}

    @property
    def priors(self) -> dict[str, str | float]:
        """The priors and values that replace the models' own."""
        stated = _assignments(self.prior, "--prior", '"tau1_ns=normal(4, 0.1)"')
        for name in stated.keys() & self._fixed.keys():
            raise InputError(f"{name} has both --fix and --prior; remove one of them")
        fixed = {name: value for name, value in self._fixed.items() if name not in self.held}
        return {**{name: str(formula) for name, formula in stated.items()}, **fixed}

    @cached_property
    def variables(self) -> dict[str, list[float]]:
        """Each variable of `at`, with its value for each decay."""
        stated = _assignments(self.at, "--at", "quencher_mm=0,10,20")
        return {
            name: [
                _number(value, f"--at {name}")
                for value in (words(values) if isinstance(values, str) else np.ravel([values]))
            ]
            for name, values in stated.items()
        }


def words(given: str | Sequence[str] | None) -> list[str]:
    """Return the entries of an option that is a list, or text with commas."""
    entries = ",".join([given] if isinstance(given, str) else given or ()).split(",")
    return [word.strip() for word in entries if word.strip()]


def listed(given: T | Sequence[T] | None) -> list[T]:
    """Return the entries of an option that takes one value or several."""
    if given is None:
        return []
    return list(given) if isinstance(given, Sequence) and not isinstance(given, str) else [given]  # type: ignore[list-item]


def _assignments(
    given: Mapping[str, T] | Sequence[str], option: str, example: str
) -> Mapping[str, T | str]:
    if isinstance(given, Mapping):
        return given
    parts = [text.partition("=") for text in ([given] if isinstance(given, str) else given)]
    for name, _, value in parts:
        if not value.strip():
            raise InputError(f"{option} {name}: write NAME=VALUE, as in {option} {example}")
    return {name.strip(): value for name, _, value in parts}


def _number(value: float | str, place: str) -> float:
    try:
        if math.isfinite(number := float(value)):
            return number
    except ValueError:
        pass
    raise InputError(f"{place}: {value!r} is not a number")
