"""Saved TCSPC decays and instrument responses, on a time axis that the file or the user states."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from labloop.core.errors import InputError
from labloop.tables.choices import Column, choose
from labloop.tables.reader import FilePath
from labloop.tables.workbook import WORKBOOK_SUFFIXES
from labloop.tcspc.readers.axes import on_axis_of, on_one_axis, timed
from labloop.tcspc.readers.counts import check_counts
from labloop.tcspc.readers.curves import Contents, RawCurve, SavedDecay
from labloop.tcspc.readers.pulses import outline
from labloop.tcspc.readers.text_decays import open_text, open_workbook
from labloop.tcspc.readers.vendor_decays import BINARY_READERS, open_binary

_IRF_NAME = re.compile(r"(?<![a-z])(irf|prompt)(?![a-z])", re.IGNORECASE)
# An IRF with one decay, or with a polarised pair. Among more curves, the user chooses.
_MAX_SORTED = 3


class DecayFile:
    """A file of one or more curves, parsed once. With `counts`, `path` is only their name."""

    def __init__(self, path: FilePath, counts: np.ndarray | None = None) -> None:
        self.path = path
        suffix = Path(path).suffix.lower()
        if counts is not None:
            self._contents = _one_curve(counts, str(path))
        elif suffix in BINARY_READERS:
            self._contents = open_binary(path)
        else:
            self._contents = (open_workbook if suffix in WORKBOOK_SUFFIXES else open_text)(path)

    @property
    def names(self) -> dict[int, str]:
        """Each curve's name, or "", by the number that chooses it."""
        return dict(self._contents.names)

    def irf_numbers(self) -> list[int]:
        """Return the curves that are instrument responses beside decays, by name or by shape."""
        names = self.names
        named = [n for n, name in names.items() if _IRF_NAME.search(name)]
        if named or not 1 < len(names) <= _MAX_SORTED:
            return named if len(named) < len(names) else []
        curves = {n: self._contents.read(n) for n in names}
        outlines = {n: outline(curve.counts) for n, curve in curves.items()}
        widths = {n: (o.stop - o.start) * (curves[n].step or 1) for n, o in outlines.items()}
        return [n for n in names if outlines[n].is_pulse and 2 * widths[n] < max(widths.values())]

    def read(
        self,
        column: Column = None,
        *,
        bin_width_ns: float | None = None,
        irf: bool = False,
        like: SavedDecay | None = None,
    ) -> SavedDecay:
        """Read one histogram, as `read_decay` does."""
        decay = timed(self._raw(column, irf), bin_width_ns, like)
        return on_axis_of(decay, like) if like else decay

    def read_with_irf(
        self,
        irf_file: "DecayFile",
        column: Column = None,
        irf_column: Column = None,
        *,
        bin_width_ns: float | None = None,
    ) -> tuple[SavedDecay, SavedDecay]:
        """Read a decay and its IRF, which may be in this same file, onto one axis."""
        sample, response = self._raw(column, False), irf_file._raw(irf_column, True)
        if bin_width_ns is None and _certainty(response) > _certainty(sample):
            irf = timed(response, None, None)
            return on_one_axis(timed(sample, None, irf), irf)
        decay = timed(sample, bin_width_ns, None)
        # The user's width holds for the IRF too, unless that has an axis of its own.
        alike = (sample.counts.size, sample.step) == (response.counts.size, response.step)
        bare_twin = sample.is_bare and sample.counts.size == response.counts.size
        shared = alike or bare_twin or response.is_bare
        return on_one_axis(decay, timed(response, bin_width_ns if shared else None, decay))

    def _raw(self, column: Column, irf: bool) -> RawCurve:
        names, option = self.names, "--irf-column" if irf else "--column"
        warnings = []
        if column is None and (responses := self.irf_numbers()):
            suited = [n for n in names if (n in responses) == irf]
            if len(suited) == 1:
                names = {suited[0]: names[suited[0]]}
                warnings.append(
                    f"{self.path}: {names[suited[0]] or f'column {suited[0]}'} is taken as the "
                    f"{'IRF' if irf else 'decay'}. Give {option} to confirm or correct that."
                )
        number = choose(names, column, str(self.path), option)
        curve = replace(self._contents.read(number), source=str(self.path))
        if len(self.names) > 1:
            name = names[number] or f"column {number}"
            conditions = replace(curve.conditions, name=name)
            curve = replace(curve, source=f"{self.path} ({name})", conditions=conditions)
        return replace(curve, warnings=(*warnings, *check_counts(curve, irf=irf)))


def read_decay(
    path: FilePath,
    *,
    column: Column = None,
    bin_width_ns: float | None = None,
    irf: bool = False,
    like: SavedDecay | None = None,
) -> SavedDecay:
    """Read one histogram.

    Parameters
    ----------
    column
        The name or number of a column, block, channel or stacked part, if the file has several.
    bin_width_ns
        Needed if the file gives none. It must agree with a file that does.
    irf
        Accept values that are not raw counts, as a shifted or normalised response has.
    like
        Another histogram. The result is put on its time axis, and must cover all its bins.
    """
    return DecayFile(path).read(column, bin_width_ns=bin_width_ns, irf=irf, like=like)


def _one_curve(counts: np.ndarray, name: str) -> Contents:
    if counts.ndim != 1 or counts.dtype.kind not in "iuf" or not np.isfinite(counts).all():
        raise InputError(f"{name}: give the counts as one row of finite numbers.")
    return Contents({1: ""}, lambda _: RawCurve(counts.astype(float)))


def _certainty(curve: RawCurve) -> tuple[bool, bool]:
    """Rank a stated bin width over times without a unit, and those over channel numbers."""
    return curve.stated_width_ns is not None, not (curve.step or 1.0).is_integer()
