"""The plug-in for `kind = "tcspc"`: a spectrometer on real devices, or on simulated ones."""

import math
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import partial

import numpy as np

from labloop.core.errors import InputError
from labloop.core.measurement import SAMPLE, Setting
from labloop.core.sections import Section, parse_section
from labloop.core.space import Constraint
from labloop.instruments.clock import SystemClock
from labloop.instruments.lookup import load_plug_in
from labloop.instruments.protocol import Instrument, Rig, RigContext, Truth
from labloop.tcspc.facts import EMISSION, EXCITATION, POLARISER
from labloop.tcspc.rig.axes import objections
from labloop.tcspc.rig.counter import describe_counter
from labloop.tcspc.rig.filters import OPEN
from labloop.tcspc.rig.history import sample_of
from labloop.tcspc.rig.simulation import Layout, Simulation
from labloop_drivers.c_library import LibraryDevice, LibraryOptions
from labloop_drivers.catalogue import (
    BIN_DEPTHS,
    DRIVERS,
    ONE_PHOTON_A_PULSE,
    Fitting,
    default_model,
    fit,
)
from labloop_drivers.recovery import BACK_OFF_S
from labloop_drivers.roles import WHEEL, Roles, assign_roles, cautions
from labloop_drivers.spectrometer import Setup, Spectrometer
from labloop_drivers.tcspc_section import TcspcSection
from labloop_drivers.wire import WireDevice

# The fraction of its peak brightness at which a dye should certainly be seen.
_GLOWING = 0.2


class TcspcRig:
    def __init__(self, section: TcspcSection, context: RigContext) -> None:
        self.section, self._context, self._timing = section, context, section.timing
        self._dry = section.simulation is not None
        roles = assign_roles(section, context)
        self._fittings = self._fit_devices(roles)
        card = str(roles.tables["histogrammer"].get("model"))
        has_tac = card in ONE_PHOTON_A_PULSE
        axis, counter = describe_counter(
            section, context, section.densities(context.source), has_tac
        )
        self.photon_counter = counter
        self.cautions = tuple(cautions(self._fittings, roles.on_request))
        self.objections = tuple(objections(context.variables, context.source))
        positions = self._positions(section.irf.sample)
        self._require_places("attenuator", len(counter.transmissions), "attenuator_od")
        self._require_places(WHEEL, len(section.emission_filters), "emission_filters")
        slots_nm = tuple(each.emission_nm if each else None for each in section.emission_filters)
        self._require_way_to_see_scatter(section)
        self._require_places("changer", max(positions.values(), default=0), "positions")
        self.constraints = section.guards.constraints(context.variables, counter.passbands_nm)
        if SAMPLE in context.variables:
            rule = f"the sample must be one of {', '.join(context.samples)}"
            self.constraints += (Constraint(rule, lambda s: s[SAMPLE] in context.samples),)
        trip_hz = section.guards.rates(axis.period_ns, counter.dead_time_ns).trip_hz
        self._setup = Setup(
            axis,
            counter,
            trip_hz,
            min(section.bin_depth, BIN_DEPTHS.get(card, section.bin_depth)),
            section.guards,
            section.timing,
            self.constraints,
            positions,
            self._should_glow,
            roles.on_request,
            slots_nm,
            section.irf,
        )
        self._simulation: Simulation | None = None
        if section.simulation is not None:
            layout = Layout(
                axis,
                counter,
                section.irf.gaussian(axis),
                section.bin_depth,
                trip_hz,
                section.timing,
                {
                    r: {"model": f.model, **f.options.model_dump()}
                    for r, f in self._fittings.items()
                },
                positions,
                POLARISER in context.variables,
                slots_nm,
                section.irf.sample,
            )
            place = f"{context.source}: instrument.simulation"
            build = load_plug_in("labloop.simulators", "tcspc", place)
            self._simulation = build(section.simulation, layout, context)

    def _fit_devices(self, roles: Roles) -> dict[str, Fitting]:
        place = f"{self._context.source}: instrument.devices"
        fittings = {
            role: fit(role, table, self._context, self._dry) for role, table in roles.tables.items()
        }
        if self._dry:
            return {role: self._playable(role, fitting) for role, fitting in fittings.items()}
        owners: dict[str, str] = {}
        for role, fitting in fittings.items():
            resource = fitting.options.resource
            if not resource:
                raise InputError(f"{place}.{role}: add its address, or usb_serial")
            if owners.setdefault(resource, role) != role:
                raise InputError(f"{place}.{role}: {resource} is also given for {owners[resource]}")
        return fittings

    def _playable(self, role: str, fitting: Fitting) -> Fitting:
        """Use the role's default model instead of one that has no simulator."""
        if issubclass(DRIVERS[role].get(fitting.model, object), WireDevice | LibraryDevice):
            return fitting
        return fit(role, {"model": default_model(role)}, self._context)

    def _require_way_to_see_scatter(self, section: TcspcSection) -> None:
        variables, place = self._context.variables, f"{self._context.source}: instrument"
        if not section.irf.sample:
            return
        if WHEEL in self._fittings and None not in section.emission_filters:
            raise InputError(
                f"{place}.emission_filters: the IRF is measured without an emission filter; "
                f'list an empty slot of the wheel as "{OPEN}"'
            )
        if EMISSION in variables and EXCITATION not in variables:
            raise InputError(
                f"{place}.irf.sample: the IRF is measured at the source's wavelength; give "
                "that under [instrument.devices], as in excitation = { fixed = 485 }"
            )

    def _positions(self, scatterer: str | None) -> dict[str, int]:
        samples = [*self._context.samples, *filter(None, [scatterer])]
        in_order = {name: number for number, name in enumerate(samples, 1)}
        if "changer" not in self._fittings:
            return in_order
        stated = getattr(self._fittings["changer"].options, "positions", {})
        if self._dry and not stated:
            return in_order
        if len({stated.get(s) for s in samples} - {None}) < len(samples):
            raise InputError(
                f"{self._context.source}: instrument.devices.changer.positions: give each of "
                f"{', '.join(samples)} a position of its own"
            )
        return {name: stated[name] for name in samples}

    def _require_places(self, role: str, n_needed: int, key: str) -> None:
        fitting = self._fittings.get(role)
        places = getattr(fitting.options, "places", None) if fitting else None
        if places and len(places) < n_needed:
            raise InputError(
                f"{self._context.source}: instrument.devices.{role}.places: it lists "
                f"{len(places)} positions, but {key} needs {n_needed}; add the missing ones"
            )

    def _should_glow(self, setting: Setting) -> bool:
        role = self._context.samples.get(sample_of(setting), "main")
        if role in ("blank", "reference") or sample_of(setting) == self._setup.irf.sample:
            return False
        dye = self._context.dyes.get("acceptor" if role == "acceptor_only" else "donor")
        if dye is None:  # Without spectra, only fixed wavelengths are known to be good ones.
            return EXCITATION not in setting and EMISSION not in setting
        share = 1.0
        for name, spectrum in ((EXCITATION, dye.absorption), (EMISSION, dye.emission)):
            if name in setting:
                share *= np.interp(float(setting[name]), dye.wavelength_nm, spectrum, 0, 0)
        return share >= _GLOWING

    @property
    def truth(self) -> Truth | None:
        return self._simulation.truth if self._simulation else None

    @property
    def resources(self) -> tuple[str, ...]:
        return () if self._dry else tuple(f.options.resource for f in self._fittings.values())

    @property
    def silence_limit_s(self) -> float:
        slowest_s = max(getattr(f.options, "move_timeout_s", 0.0) for f in self._fittings.values())
        return 60.0 + max(BACK_OFF_S) + 2 * slowest_s + self._setup.guards.slice_s

    def seconds(self, previous: Setting | None, setting: Setting) -> float:
        total = self._timing.seconds(previous, setting)
        asks = previous is not None and self._setup.changes_by_hand(previous, setting)
        return total + self._timing.operator_s if asks else total

    def serve(self, seed: int) -> AbstractContextManager[dict[str, str]]:
        return self._simulation.serve(seed) if self._simulation else nullcontext({})

    @contextmanager
    def open(self, addresses: Mapping[str, str], seed: int) -> Iterator[Instrument]:
        with ExitStack() as stack:
            simulation = self._simulation
            stage = stack.enter_context(simulation.stage(addresses)) if simulation else None
            devices = {}
            for role, fitting in self._fittings.items():
                driver, options = fitting.driver, fitting.options
                if simulation and isinstance(options, LibraryOptions):
                    library = stack.enter_context(simulation.library(role, addresses))
                    driver = partial(driver, library=library)
                elif simulation:
                    options = _redirected(options, addresses[role], simulation.timeout_s)
                devices[role] = driver(options, self._setup.axis, stage or SystemClock())
            spectrometer = Spectrometer(devices, self._setup, stage)
            stack.callback(spectrometer.close)
            # Nothing is left to make safe on the way out: `acquire` does that itself.
            spectrometer.connect()
            yield spectrometer

    def twin(self, seed: int, truth: Truth | None = None) -> Instrument:
        if self._simulation is None:
            raise InputError(
                f"{self._context.source}: instrument: add an [instrument.simulation] table "
                "to rehearse with this instrument"
            )
        devices, stage = self._simulation.twin(seed, truth)
        # Two slices, not watched in between, keep a long exposure as quick as a short one.
        guards = self._setup.guards.model_copy(update={"slice_s": math.inf, "watch_s": math.inf})
        setup = replace(self._setup, guards=guards, bin_depth=self.section.bin_depth)
        return Spectrometer(devices, setup, stage)


def _redirected(options: Section, address: str, timeout_s: float) -> Section:
    where = {"address": address, "usb_serial": None, "visa_library": "@py"}
    return options.model_copy(update=where | {"timeout_s": timeout_s, "move_timeout_s": timeout_s})


def build_rig(table: Mapping[str, object], context: RigContext) -> Rig:
    return TcspcRig(parse_section(TcspcSection, table, context.source, "instrument"), context)
