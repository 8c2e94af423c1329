"""The drivers that may fill each role of a spectrometer."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from pydantic import PositiveFloat, PositiveInt

from labloop.core.errors import InputError, did_you_mean
from labloop.core.sections import Section, parse_section
from labloop.core.user_code import defer_object
from labloop.instruments.clock import Clock
from labloop.instruments.devices import (
    Device,
    Histogrammer,
    Monochromator,
    Polariser,
    Positioner,
    Shutter,
    Thermostat,
    TimeAxis,
)
from labloop.instruments.protocol import RigContext
from labloop_drivers.devices import adapter, elliptec
from labloop_drivers.devices.becker_hickl import BeckerHickl
from labloop_drivers.devices.cornerstone import Cornerstone, CornerstoneB
from labloop_drivers.devices.keysight import Keysight53230A
from labloop_drivers.devices.picoharp import PicoHarp300
from labloop_drivers.devices.picoquant import PicoQuant
from labloop_drivers.devices.scpi import ScpiChanger, ScpiHistogrammer
from labloop_drivers.devices.spectrapro import SpectraPro
from labloop_drivers.devices.swabian import Swabian
from labloop_drivers.devices.tc1 import TC1
from labloop_drivers.devices.text_shutter import TextShutter
from labloop_drivers.devices.thorlabs import FW102C, SC10
from labloop_drivers.devices.time_controller import TimeController
from labloop_drivers.links import LinkOptions

# The first model of each role is its default.
_SHUTTERS: dict[str, type[Shutter]] = {
    "sc10": SC10,
    "elliptec": elliptec.ElliptecShutter,
    "text": TextShutter,
    "python": adapter.AdaptedShutter,
}
_WHEELS: dict[str, type[Positioner]] = {
    "fw102c": FW102C,
    "elliptec": elliptec.ElliptecAttenuator,
    "python": adapter.AdaptedAttenuator,
}
_MONOCHROMATORS: dict[str, type[Monochromator]] = {
    "cornerstone": Cornerstone,
    "cornerstone_b": CornerstoneB,
    "spectrapro": SpectraPro,
    "python": adapter.AdaptedMonochromator,
}
_HISTOGRAMMERS: dict[str, type[Histogrammer]] = {
    "scpi": ScpiHistogrammer,
    "time_controller": TimeController,
    "keysight_53230a": Keysight53230A,
    "picoquant": PicoQuant,
    "swabian": Swabian,
    "becker_hickl": BeckerHickl,
    "picoharp_300": PicoHarp300,
}
# These time the first photon after a pulse and no other, however slow the source.
ONE_PHOTON_A_PULSE = ("becker_hickl", "keysight_53230a")
BIN_DEPTHS = {"becker_hickl": 2**16 - 1, "picoharp_300": 2**16 - 1}
_CHANGERS: dict[str, type[Positioner]] = {
    "scpi_changer": ScpiChanger,
    "elliptec": elliptec.ElliptecChanger,
    "python": adapter.AdaptedChanger,
}
_POLARISERS: dict[str, type[Polariser]] = {
    "elliptec": elliptec.ElliptecPolariser,
    "python": adapter.AdaptedPolariser,
}
_THERMOSTATS: dict[str, type[Thermostat]] = {"tc1": TC1, "python": adapter.AdaptedThermostat}
DRIVERS: Mapping[str, Mapping[str, type]] = {
    "shutter": _SHUTTERS,
    "attenuator": _WHEELS,
    "excitation": _MONOCHROMATORS,
    "emission": _MONOCHROMATORS,
    "filter_wheel": _WHEELS,
    "polariser": _POLARISERS,
    "histogrammer": _HISTOGRAMMERS,
    "changer": _CHANGERS,
    "thermostat": _THERMOSTATS,
}

# The keys that locate a device, each with the prefix that the built-in drivers give its resource.
_WHEREABOUTS = {"address": "", "usb_serial": "USB serial ", "serial": "serial number "}


@dataclass(frozen=True)
class Fitting:
    """A device's model, its driver (a class, or a function that builds one) and its options."""

    model: str
    driver: Callable[..., Device]
    options: Any


class _OwnOptions(Section):
    """The options of a lab's own device that are needed before its class is imported."""

    resource: str
    move_timeout_s: PositiveFloat = LinkOptions().move_timeout_s
    positions: dict[str, PositiveInt] = {}


def default_model(role: str) -> str:
    return next(iter(DRIVERS[role]))


def fit(role: str, table: Mapping[str, object], context: RigContext, dry: bool = False) -> Fitting:
    """Validate one entry of `[instrument.devices]`. A lab's own model is "file.py:Class".

    In a `dry` run the simulated devices read no configuration files, so those need not exist.
    """
    place = f"instrument.devices.{role}"
    prefix = f"{context.source}: {place}"
    options = dict(table)
    model = str(options.pop("model", default_model(role)))
    for key, value in options.items():
        if key.endswith("_file") and isinstance(value, str) and not dry:
            options[key] = str(context.locate(value))
    if ":" in model:
        return _fit_own(model, options, context, place)
    if model not in DRIVERS[role]:
        advice = did_you_mean(model, DRIVERS[role])
        raise InputError(f"{prefix}.model: unknown model {model!r}; {advice}")
    driver: Any = DRIVERS[role][model]
    parsed = parse_section(driver.Options, options, context.source, place)
    if issubclass(driver, adapter.Adapter):
        load = defer_object(parsed.connect, context.locate, f"{prefix}.connect")
        driver = partial(driver, load=load, place=prefix)
    return Fitting(model, driver, parsed)


def _fit_own(model: str, table: Mapping[str, object], context: RigContext, place: str) -> Fitting:
    """Leave the import to the process that measures, since it may open a port."""
    prefix = f"{context.source}: {place}.model"
    load = defer_object(model, context.locate, prefix)

    def build(options: _OwnOptions, axis: TimeAxis, clock: Clock) -> Device:
        driver = load()
        if not hasattr(driver, "Options"):
            raise InputError(
                f"{prefix}: {model} is not a driver, because it has no `Options`; "
                "see docs/how-to/add-a-driver.md"
            )
        return driver(parse_section(driver.Options, table, context.source, place), axis, clock)

    known = {key: table[key] for key in _OwnOptions.model_fields.keys() & table.keys()}
    names = [label + str(table[key]) for key, label in _WHEREABOUTS.items() if key in table]
    known["resource"] = names[0] if names else f"{model} {sorted(table.items())}"
    return Fitting(model, build, parse_section(_OwnOptions, known, context.source, place))
