"""Emission filters, written as their makers name them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field, InstanceOf

from labloop.tcspc.facts import Passbands

OPEN = "open"
# Where a long-pass filter's band is taken to end, as the usual detectors' response does.
_REDDEST_NM = 900.0
_NUMBER = r"(\d+(?:\.\d+)?)"


@dataclass(frozen=True)
class Filter:
    """`emission_nm` is the number in its name, by which a setting chooses it."""

    emission_nm: float
    band_nm: tuple[float, float]


def _parse(name: object) -> Filter | None:
    text = str(name).replace(" ", "").lower()
    if text == OPEN:
        return None
    if found := re.fullmatch(f"{_NUMBER}/{_NUMBER}", text):
        named_nm, width_nm = map(float, found.groups())
        band_nm = named_nm - width_nm / 2, named_nm + width_nm / 2
    elif found := re.fullmatch(f"lp{_NUMBER}|{_NUMBER}lp", text):
        named_nm = float(found[1] or found[2])
        band_nm = named_nm, max(_REDDEST_NM, named_nm + 100)
    else:
        raise ValueError(
            'write centre/width in nm, as in "525/50"; a long-pass filter as "LP600"; '
            f'or an empty slot as "{OPEN}"'
        )
    if not 150 <= band_nm[0] < band_nm[1] <= 2500:
        raise ValueError("its band must have a width, and lie between 150 and 2500 nm")
    return Filter(named_nm, band_nm)


def _distinct(slots: tuple[Filter | None, ...]) -> tuple[Filter | None, ...]:
    if slots and not 0 < len(passbands(slots)) == len(list(filter(None, slots))):
        raise ValueError("list at least one filter, and no two with the same wavelength")
    return slots


def passbands(slots: Sequence[Filter | None]) -> Passbands:
    return {each.emission_nm: each.band_nm for each in slots if each}


# In the order of the wheel's slots, with None for an open one.
Filters = Annotated[
    tuple[Annotated[InstanceOf[Filter] | None, BeforeValidator(_parse)], ...],
    Field(max_length=24),
    AfterValidator(_distinct),
]
