"""The values that a rig leaves a design variable: its filters', or the one at which it is fixed."""

from collections.abc import Mapping, Sequence

from pydantic import ConfigDict

from labloop.core.errors import InputError
from labloop.core.sections import Section, parse_section
from labloop.core.space import Choices, Range, Space, Variables, extent, holds_words
from labloop.tcspc.facts import EMISSION, EXCITATION
from labloop.tcspc.rig.axes import AXES
from labloop.tcspc.rig.filters import Filters, passbands
from labloop.tcspc.rig.guards import FILTER_GAP_NM

_KEY = "fixed"


class _Fixed(Section):
    model_config = ConfigDict(strict=True)
    fixed: float


class _Listed(Section):
    emission_filters: Filters = ()


def fixed_value(devices: Mapping[str, object], role: str, source: str) -> float | None:
    """Read `ROLE = { fixed = VALUE }` from `[instrument.devices]`."""
    entry = devices.get(role)
    if not isinstance(entry, dict) or _KEY not in entry:
        return None
    return parse_section(_Fixed, entry, source, f"instrument.devices.{role}").fixed


def narrowed(variables: Variables, instrument: object, source: str) -> dict[str, Range | Choices]:
    """Return the design's variables with only the values that the rig has, and those it adds."""
    table = instrument if isinstance(instrument, Mapping) else {}
    listed = {key: table[key] for key in _Listed.model_fields.keys() & table.keys()}
    filters = parse_section(_Listed, listed, source, "instrument").emission_filters
    devices, left = table.get("devices"), dict(variables)

    def keep(name: str, values: Sequence[float], key: str) -> None:
        space = Space({name: left.get(name, Choices(tuple(values)))})
        objections = {value: space.objection({name: value}) for value in values}
        if all(objections.values()):
            raise InputError(
                f"{source}: instrument.{key}: {objections[values[0]]}; remove {name} from "
                "[design], or make the two agree"
            )
        left[name] = Choices(tuple(sorted(v for v in values if not objections[v])))

    if filters:
        keep(EMISSION, list(passbands(filters)), "emission_filters")
    for axis in AXES if isinstance(devices, Mapping) else ():
        if axis.drive and (value := fixed_value(devices or {}, axis.role, source)) is not None:
            keep(axis.name, [value], f"devices.{axis.role}")
    if filters and EXCITATION in left and not holds_words(left[EXCITATION]):
        source_nm = extent(left[EXCITATION])[0]
        if all(low_nm - source_nm < FILTER_GAP_NM for low_nm, _ in passbands(filters).values()):
            raise InputError(
                f"{source}: instrument.emission_filters: every filter would pass the excitation at "
                f"{source_nm:g} nm, or bluer light; a band must begin {FILTER_GAP_NM:g} nm above it"
            )
    return left
