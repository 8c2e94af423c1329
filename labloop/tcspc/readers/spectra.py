"""A dye's absorption and emission, from a built-in name or a table of spectra."""

import math
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from labloop.core.errors import InputError
from labloop.core.measurement import FloatArray
from labloop.tables.cells import plain_name, readings
from labloop.tables.choices import Column, choose
from labloop.tables.curves import axis_of, curve
from labloop.tables.reader import FilePath, Table, read_table
from labloop.tcspc.facts import Dye
from labloop.tcspc.readers.dyes import BUILT_IN_DYES, built_in_dye

OTHER_DYES = (
    f"The built-in dyes are {', '.join(BUILT_IN_DYES)}. For any other, download its excitation and "
    "emission spectra as CSV from the spectra viewer at fpbase.org. Give that file in place of the "
    "name, and set extinction_per_m_cm and quantum_yield next to it."
)
_RANGE_NM = (150.0, 2500.0)
# No chromophore's peak lies outside this range, so a value that does is in other units.
_EXTINCTION_PER_M_CM = (100.0, 1e8)
_WAVELENGTH = r"wavelength|lambda|λ|^(nm|wl)$"
_KINDS = {
    "absorption": r"ab|abs|absorption|absorbance",
    "excitation": r"ex|exc|excitation",
    "emission": r"em|emission|fluorescence",
}


def is_built_in(name: FilePath) -> bool:
    return built_in_dye(str(name)) is not None


def load_dye(
    name_or_path: FilePath,
    *,
    extinction_per_m_cm: float | None = None,
    quantum_yield: float | None = None,
    column: Column = None,
) -> Dye:
    """Return a built-in dye, or the one in a file.

    Parameters
    ----------
    extinction_per_m_cm, quantum_yield
        The peak molar absorption coefficient and the yield. They replace those of the built-in dye
        or the file, and are needed if the file has none.
    column
        The dye's name, if the file holds several.
    """
    dye = built_in_dye(str(name_or_path)) or _read_dye(Path(name_or_path), column)
    if extinction_per_m_cm is not None:
        dye = replace(dye, extinction_per_m_cm=extinction_per_m_cm)
    if quantum_yield is not None:
        dye = replace(dye, quantum_yield=quantum_yield)
    constants = {"extinction_per_m_cm": dye.extinction_per_m_cm, "quantum_yield": dye.quantum_yield}
    if missing := [key for key, value in constants.items() if math.isnan(value)]:
        raise InputError(
            f"{name_or_path}: the file does not give the dye's constants. Set "
            f"{' and '.join(missing)} next to its name in the study."
        )
    if not _EXTINCTION_PER_M_CM[0] <= dye.extinction_per_m_cm <= _EXTINCTION_PER_M_CM[1]:
        raise InputError(
            f"{name_or_path}: an extinction coefficient of {dye.extinction_per_m_cm:g} is not in "
            "1/(M cm). Set extinction_per_m_cm to a value such as 83400."
        )
    if not 0 <= dye.quantum_yield <= 1:
        raise InputError(
            f"{name_or_path}: a quantum yield of {dye.quantum_yield:g} is not between 0 and 1. "
            "Give quantum_yield as a fraction."
        )
    return dye


def _read_dye(path: Path, column: Column) -> Dye:
    if not path.is_file():
        raise InputError(f"{path}: there is no such file or built-in dye. {OTHER_DYES}")
    table = read_table(path)
    dyes = _columns_by_dye(table)
    name = list(dyes)[choose(dict(enumerate(dyes, 1)), column, table.source, "`column`") - 1]
    columns = dyes[name]
    absorption = _spectrum(table, columns.get("absorption", columns.get("excitation", 0)))
    emission = _spectrum(table, columns["emission"])
    if absorption[0][absorption[1].argmax()] > emission[0][emission[1].argmax()]:
        raise InputError(
            f"{path}: the emission peak is at a shorter wavelength than the absorption peak. Check "
            "whether the two columns' names are swapped."
        )
    wavelength_nm = np.union1d(absorption[0], emission[0])
    titled = table.stated(r"(?m)^\W*name\s*:\s*([^,;\t\"\n]+)")
    return Dye(
        name or (titled[1].strip() if titled else path.stem),
        wavelength_nm,
        np.interp(wavelength_nm, *absorption, left=0, right=0),
        np.interp(wavelength_nm, *emission, left=0, right=0),
        # No dye has a fractional extinction coefficient, so a mark in it groups thousands.
        _constant(table, "extinction coefficient", largest=True),
        _constant(table, "quantum yield", largest=False),
    )


def _columns_by_dye(table: Table) -> dict[str, dict[str, int]]:
    """Group columns named like "emission" or FPbase's "EGFP em" by the dye that they describe."""
    dyes: dict[str, dict[str, int]] = {}
    for i in table.numeric_columns():
        heading = re.sub(r"\s*[(\[][^()\[\]]*[)\]]\s*$", "", table.names[i])
        for kind, words in _KINDS.items():
            if found := re.fullmatch(rf"(?:(.*?)[\s_.-]+)?(?:{words})", heading, re.IGNORECASE):
                columns = dyes.setdefault(found[1] or "", {})
                if columns.setdefault(kind, i) != i:
                    raise InputError(
                        f"{table.source}: several columns are named {table.names[i]!r}. Rename one."
                    )
    complete = {
        name: kinds for name, kinds in dyes.items() if "emission" in kinds and len(kinds) > 1
    }
    if not complete:
        names = ", ".join(map(table.label, table.numeric_columns()[:30]))
        raise InputError(
            f"{table.source}: a dye needs columns of numbers named wavelength, absorption (or "
            f"excitation) and emission, but the file has {names or 'none'}. Correct the header."
        )
    return complete


def _spectrum(table: Table, column: int) -> tuple[FloatArray, FloatArray]:
    """Return a column with a peak of 1, and its wavelengths."""
    numeric = table.numeric_columns()
    axes = [i for i in numeric if re.search(_WAVELENGTH, plain_name(table.names[i]))]
    if not axes and column == numeric[0]:
        raise InputError(f"{table.source}: there is no column of wavelengths. Add one, in nm.")
    axis = axis_of(column, axes or numeric[:1], numeric)
    wavelength_nm, values = curve(table, axis, column)
    if wavelength_nm[0] < _RANGE_NM[0] or wavelength_nm[-1] > _RANGE_NM[1]:
        raise InputError(
            f"{table.source}: column {table.label(axis)} runs from {wavelength_nm[0]:g} to "
            f"{wavelength_nm[-1]:g}, which cannot be wavelengths in nm. Convert it to nm."
        )
    if values.max() <= 0:
        raise InputError(
            f"{table.source}: column {table.label(column)} has no positive value. Check that it is "
            "a spectrum."
        )
    # Baseline noise dips below zero, and light cannot.
    return wavelength_nm, values.clip(0) / values.max()


def _constant(table: Table, key: str, *, largest: bool) -> float:
    found = table.stated(key.replace(" ", "[ _]") + r"""[\s:=,;"]+(\d[\d.,]*\d|\d)(e[+-]?\d+)?""")
    values = readings(found[1] + (found[2] or "")).values() if found else ()
    return (max if largest else min)(values, default=math.nan)
