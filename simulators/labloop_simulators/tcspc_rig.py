"""Simulates a spectrometer: on sockets for a dry run, or in this process for a rehearsal."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from functools import lru_cache
from itertools import product

import numpy as np

from labloop.core.errors import InputError, did_you_mean
from labloop.core.measurement import SAMPLE
from labloop.core.sections import parse_section
from labloop.core.space import Choices
from labloop.instruments.devices import MONOCHROMATORS, Device
from labloop.instruments.protocol import RigContext, Truth
from labloop.tcspc.facts import POLARISER, TEMPERATURE
from labloop.tcspc.rig.context import PhotonContext, TypedTruth
from labloop.tcspc.rig.simulation import Layout, Simulation, Stage
from labloop_simulators import kinetics
from labloop_simulators.bench import Bench
from labloop_simulators.device import SimulatedDevice
from labloop_simulators.devices import (
    becker_hickl,
    elliptec,
    monochromators,
    picoharp,
    scpi,
    tc1,
    text_shutter,
    thorlabs,
    time_controller,
)
from labloop_simulators.library import RemoteLibrary, SimulatedLibrary
from labloop_simulators.optics import Optics
from labloop_simulators.section import SimulationSection
from labloop_simulators.series import STREAM, Series
from labloop_simulators.server import Server
from labloop_simulators.stage import RemoteStage
from labloop_simulators.truth import AT, Values, formulas_of, model_of, values_at
from labloop_simulators.twin import twin_devices

LIBRARIES: Mapping[str, type[SimulatedLibrary]] = {
    "becker_hickl": becker_hickl.Spcm,
    "picoharp_300": picoharp.PhLib,
}
DEVICES: Mapping[str, type[SimulatedDevice]] = {
    "cornerstone": monochromators.Cornerstone,
    "cornerstone_b": monochromators.CornerstoneB,
    "spectrapro": monochromators.SpectraPro,
    "sc10": thorlabs.SC10,
    "fw102c": thorlabs.FW102C,
    "scpi": scpi.ScpiHistogrammer,
    "scpi_changer": scpi.ScpiChanger,
    "keysight_53230a": scpi.Keysight53230A,
    "time_controller": time_controller.TimeController,
    "tc1": tc1.TC1,
    "elliptec": elliptec.Elliptec,
    "text": text_shutter.TextShutter,
    **LIBRARIES,
}
_PLACE = "instrument.simulation"
_N_COLOURS = 12
# Separate streams of random numbers, so that switching one thing on changes no other.
_FLAWS, _HABITS, _LINKS = 0xF1A3, 0x4AB1, 0x11C5


class TcspcSimulation:
    def __init__(self, section: SimulationSection, layout: Layout, context: RigContext) -> None:
        self._section, self._layout, self._context = section, layout, PhotonContext(**vars(context))
        self._place = f"{context.source}: {_PLACE}"
        self.timeout_s = section.reply_timeout_s
        self.truth: Truth | None = None
        dead = section.faults.dead_device
        if dead and dead.role not in layout.devices:
            advice = did_you_mean(dead.role, layout.devices)
            raise InputError(f"{self._place}.faults.dead_device.role: {advice}")
        if section.truth and section.model:
            raise InputError(f"{self._place}: give truth or model, not both")
        if section.truth or section.model:
            self.truth = Truth(section.truth, section.parameters)
            self._vet(self.truth, self._context.assumed)

    def _vet(self, truth: Truth, others: Mapping[str, float]) -> None:
        """Refuse a truth that lacks a parameter of its model, or has one that is not used."""
        model = model_of(truth, self._section, self._context)
        setting = {POLARISER: 0.0} if POLARISER in self._context.variables else {}
        values = self._parameters(values_at({**others, **truth.parameters}, setting, model), truth)
        kinetics.emitters(model, values, self._section.faults)
        values.refuse_unused(name.partition(AT)[0] for name in truth.parameters)

    def _parameters(self, values: Mapping[str, float], truth: Truth) -> kinetics.Parameters:
        formulas = formulas_of(truth, self._context)
        return kinetics.Parameters(values, f"{self._place}.parameters", formulas)

    def bench(self, seed: int, truth: Truth | None = None) -> Bench:
        section, context, truth = self._section, self._context, truth or self.truth
        if truth is None:
            raise InputError(f"{self._place}.truth: name the hypothesis to simulate")
        model, stated = model_of(truth, section, context), {**context.assumed, **section.parameters}
        if "r2_nm" in truth.parameters:  # These radii take precedence over a given mean.
            stated.pop("mean_nm", None)
        if section.orientation:
            stated["order_parameter"] = float(section.orientation == "static")
        if isinstance(truth, TypedTruth):
            self._vet(truth, stated)
        stated |= truth.parameters
        rng = np.random.default_rng([seed, _FLAWS])
        faults = section.faults
        if section.ordinary_faults:
            order = stated.setdefault("order_parameter", rng.random() if context.dyes else 0.0)
            faults = faults.with_ordinary(rng, context.at_magic_angle, order > 0.9)
        highest: dict[str, float] = {}
        for key in (key for key in context.assumed if AT in key):
            name = key.partition(AT)[0]
            highest[name] = max(highest.get(name, 0.0), stated[key])
        if section.ordinary_faults and (highest or {POLARISER, TEMPERATURE} & {*context.variables}):
            faults = faults.with_ordinary_series(np.random.default_rng([seed, STREAM]))
        series = Series(faults, seed, highest)

        @lru_cache(maxsize=32)
        def optics(values: Values) -> Optics:
            emitters = kinetics.emitters(model, self._parameters(dict(values), truth), faults)
            return Optics(self._layout, section, faults, emitters, context.dyes, deepcopy(rng))

        def optics_at(setting: Mapping[str, float | str]) -> Optics:
            values = series.actual(values_at(stated, setting, model), setting.get(SAMPLE))
            return optics(tuple(values.items()))

        bench = Bench(self._layout, optics_at, faults, context.samples, section.dark_hz, seed)
        if (
            "attenuator" not in self._layout.devices
            and len(self._layout.counter.transmissions) == 1
            and "brightness" not in section.model_fields_set
        ):
            bench.dim_source(self._colours_nm())
        return bench

    def _colours_nm(self) -> Iterator[dict[str, float]]:
        """Yield the wavelengths by role: all that the study lists, and a grid across its ranges."""
        variables = self._context.space.variables if self._context.space else {}
        levels = {
            role: v.values if isinstance(v, Choices) else np.linspace(v.low, v.high, _N_COLOURS)
            for role, name in MONOCHROMATORS.items()
            if (v := variables.get(name))
        }
        for values in product(*levels.values()):
            yield dict(zip(levels, map(float, values), strict=True))

    def devices(self, bench: Bench, seed: int) -> dict[str, SimulatedDevice]:
        rng = np.random.default_rng([seed, _HABITS])
        return {
            role: DEVICES[options["model"]](bench, role, options, rng)
            for role, options in self._layout.devices.items()
        }

    @contextmanager
    def serve(self, seed: int) -> Iterator[dict[str, str]]:
        bench = self.bench(seed)
        link_rng = np.random.default_rng([seed, _LINKS, bench.faults.fail_exchange or 0])
        server = Server(bench, self.devices(bench, seed), link_rng)
        with server.running():
            yield server.addresses

    def stage(self, addresses: Mapping[str, str]) -> RemoteStage:
        return RemoteStage(addresses)

    def library(self, role: str, addresses: Mapping[str, str]) -> RemoteLibrary:
        model = self._layout.devices[role]["model"]
        return RemoteLibrary(LIBRARIES[model], addresses[role], self.timeout_s)

    def twin(self, seed: int, truth: Truth | None) -> tuple[Mapping[str, Device], Stage]:
        bench = self.bench(seed, truth)
        return twin_devices(bench), bench


def build_simulation(
    table: Mapping[str, object], layout: Layout, context: RigContext
) -> Simulation:
    section = parse_section(SimulationSection, table, context.source, _PLACE)
    return TcspcSimulation(section, layout, context)
