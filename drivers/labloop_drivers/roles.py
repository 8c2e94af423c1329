"""Who fills each role of a spectrometer: a device, the operator, or nobody."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace

from labloop.core.errors import InputError, did_you_mean
from labloop.core.measurement import SAMPLE
from labloop.core.space import Choices
from labloop.instruments.protocol import RigContext
from labloop.tcspc.facts import EMISSION
from labloop.tcspc.rig.axes import AXES, Axis, axes_of
from labloop.tcspc.rig.fixed import fixed_value
from labloop_drivers.by_hand import DENSITY, SHUTTER
from labloop_drivers.catalogue import DRIVERS
from labloop_drivers.tcspc_section import NONE, OPERATOR, TcspcSection

WHEEL = "filter_wheel"
# The roles that protect the detector, each with its name in a request to the operator.
_PROTECTIONS = {"attenuator": DENSITY, "shutter": SHUTTER}
_FIXABLE = {"attenuator", *(axis.role for axis in AXES if axis.drive)}


@dataclass(frozen=True)
class Roles:
    """Each device's table, and what the operator changes on request."""

    tables: Mapping[str, Mapping[str, object]]
    on_request: tuple[str, ...]


def assign_roles(section: TcspcSection, context: RigContext) -> Roles:
    """Decide who fills each role. A dry run simulates any device that the study leaves out.

    A real instrument without a shutter or an attenuator must say so.
    """
    place, stated = f"{context.source}: instrument.devices", _stated(section, context.source)
    driven = [axis for axis in axes_of(context.variables) if axis.drive]
    if section.emission_filters:
        driven = [replace(a, role=WHEEL) if a.name == EMISSION else a for a in driven]
    varied = [axis for axis in driven if not _is_fixed(axis, context)]
    # Filters, like cuvettes, are changed by hand where there is no device for it.
    unattended = [axis for axis in varied if axis.role != WHEEL]
    for axis in unattended:
        if stated.get(axis.role) == NONE:
            raise InputError(f"{place}.{axis.role}: nothing sets {axis.name}; {_ways_out(axis)}")

    is_dry, has_every_device = section.simulation is not None, section.devices is None
    has_cuvettes = len(context.samples) + bool(section.irf.sample) > 1
    needed = ["shutter", "attenuator", "histogrammer"]
    needed += [axis.role for axis in (driven if is_dry and has_every_device else unattended)]
    if is_dry and has_every_device and has_cuvettes:
        needed.append("changer")
    if not is_dry and (missing := [role for role in needed if role not in stated]):
        advice = [
            f'If there is no {role}, write {role} = "{NONE}"'
            for role in missing
            if role in _PROTECTIONS
        ]
        advice += [f"For {a.name}, {_ways_out(a)}" for a in varied if a.role in missing]
        problem = f"add {', '.join(missing)}. For a dry run, add [instrument.simulation] instead"
        raise InputError(f"{place}: {'. '.join([problem, *advice])}")

    entries = {role: {} for role in needed} | stated
    tables = {role: entry for role, entry in entries.items() if isinstance(entry, dict)}
    # The IRF is measured at the excitation's wavelength, so even a fixed emission changes.
    changed = [a for a in driven if a in varied or (a.name == EMISSION and section.irf.sample)]
    on_request = [SAMPLE] if has_cuvettes and "changer" not in tables else []
    on_request += [axis.name for axis in changed if axis.role not in tables]
    on_request += [duty for role, duty in _PROTECTIONS.items() if stated.get(role) == OPERATOR]
    return Roles(tables, tuple(on_request))


def _stated(section: TcspcSection, source: str) -> dict[str, object]:
    """Return `[instrument.devices]`, checked. A role that is fixed has no device."""
    place, stated = f"{source}: instrument.devices", dict(section.devices or {})
    for role, entry in stated.items():
        _refuse_unknown(role, entry, f"{place}.{role}")
        if role in _FIXABLE and fixed_value(stated, role, source) is not None:
            stated[role] = NONE
    if stated.get("attenuator") == NONE and len(section.densities(source)) > 1:
        raise InputError(
            f"{source}: instrument.attenuator_od: it lists several filters, but there is no "
            "attenuator; remove this key, or list the one fixed filter"
        )
    if section.emission_filters and isinstance(stated.get("emission"), dict):
        raise InputError(
            f"{place}.emission: with emission_filters there is no monochromator. If this device "
            f"holds the filters, call it {WHEEL}"
        )
    if isinstance(stated.get(WHEEL), dict) and not section.emission_filters:
        raise InputError(
            f"{place}.{WHEEL}: list its filters in the order of its slots under [instrument], as "
            'in emission_filters = ["525/50", "630/60"]'
        )
    return stated


def _refuse_unknown(role: str, entry: object, place: str) -> None:
    if role not in DRIVERS:
        raise InputError(f"{place}: unknown role; {did_you_mean(role, DRIVERS)}")
    words = [] if role == "histogrammer" else [NONE, OPERATOR]
    if not isinstance(entry, dict) and entry not in words:
        others = "".join(f', or "{word}"' for word in words)
        others += ", or { fixed = VALUE }" * (role in _FIXABLE)
        raise InputError(f"{place}: give a table with its model{others} (found {entry!r})")


def _is_fixed(axis: Axis, context: RigContext) -> bool:
    variable = context.space.variables[axis.name] if context.space else None
    return isinstance(variable, Choices) and len(variable.values) == 1


def _ways_out(axis: Axis) -> str:
    return (
        f'you may write {axis.role} = "{OPERATOR}" to be asked to set it by hand, or '
        f"{axis.role} = {{ fixed = VALUE }}"
    )


def cautions(roles: Collection[str], on_request: Collection[str]) -> Iterator[str]:
    """Yield a warning for each protection that an instrument with these devices lacks."""
    if "shutter" not in roles:
        lack, remedy = "There is no shutter", "Switch the source off yourself"
        if SHUTTER in on_request:
            lack, remedy = "labloop cannot close the shutter", "Close it yourself"
        stand_in = (
            "The attenuator's darkest filter is used instead, but brighter filters may pass "
            "through the beam while it moves"
            if "attenuator" in roles
            else "Too high a count rate ends the exposure, but nothing blocks the light"
        )
        yield (
            f"{lack}. Light reaches the sample and the detector all the time: during "
            f"moves and pauses, and after a fault or the end of the run. {stand_in}. "
            "guards.max_dose_s counts only the exposures. labloop cannot check for room light "
            f"before them. {remedy}."
        )
    if DENSITY in on_request:
        yield (
            "labloop cannot move the attenuator. It asks for the darkest filter whenever it asks "
            "for another change. When a device changes the setting, the current filter stays in."
        )
    elif "attenuator" not in roles:
        yield (
            "There is no attenuator. Each sample gets the full light, with no dim test exposure "
            "first. A bright sample overloads the detector until the count rate is next checked. "
            "Dim the source yourself. An exposure that is too bright is stopped and excluded."
        )
