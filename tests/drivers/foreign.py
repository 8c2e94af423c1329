"""Other libraries' instrument objects on a simulated bench, for the adapter to drive."""

import re
from functools import partial
from types import SimpleNamespace

import pytest
from labloop_drivers.catalogue import DRIVERS

# The words of the laser shutter that PyMeasure's `Fpu60` drives. It answers every command.
FPU60 = {
    "model": "text",
    "open": "SHUTTER OPEN",
    "close": "SHUTTER CLOSE",
    "state": "SHUTTER?",
    "when_open": "SHUTTER OPEN",
    "when_closed": "SHUTTER CLOSED",
    "command_end": "\r",
    "reply_end": "\r\n",
}


def answers_every_command(unit):
    return unit.acknowledgement == "blank"


def adapt(role, connect, clock, **keys):
    driver = DRIVERS[role]["python"]
    return driver(driver.Options(connect="lab.py:f", **keys), None, clock, lambda: connect, role)


def adapted_fpu60(options, axis, clock):
    """Drive the simulated shutter at `options.address` through PyMeasure's own class."""
    laser = pytest.importorskip("pymeasure.instruments.novanta").Fpu60
    address = "TCPIP::{}::{}::SOCKET".format(*re.search(r"//(.+):(\d+)", options.address).groups())
    connect = partial(laser, address, visa_library="@py", timeout=1000 * options.timeout_s)
    return adapt("shutter", connect, clock, set="shutter_open", get="shutter_open")


class Motor:
    """Has methods, as pylablib's classes do. It counts in thousandths, and returns at once."""

    def __init__(self, bench, role):
        self.bench, self.role, self.target = bench, role, 0

    def move_to(self, steps):
        if steps > 2e6:
            raise ValueError("out of range")
        self.target = round(steps)
        self.bench.move(self.role, self.target / 1000)

    def get_position(self):
        return self.target - 500 * self.bench.moving(self.role)


def cryostat(bench):
    """Has parameters that are called, as QCoDeS's are. It is in kelvin, and takes 150 s."""
    goal = SimpleNamespace(kelvin=295.15, due_s=0.0)

    def setpoint(kelvin):
        if kelvin != goal.kelvin:
            goal.kelvin, goal.due_s = kelvin, bench.now() + 150

    def temperature():
        if bench.now() >= goal.due_s:
            bench.temperature_c = round(goal.kelvin - 273.15, 9)
        return bench.temperature_c + 273.15

    return SimpleNamespace(heater=SimpleNamespace(setpoint=setpoint), temperature=temperature)


def adapted_on(bench, role):
    if role == "thermostat":
        keys = {"set": "heater.setpoint", "get": "temperature", "offset": 273.15, "tolerance": 0.2}
        return adapt(role, partial(cryostat, bench), bench, **keys)
    places = {"places": [1000, 2000, 3000, 4000]}
    units = {"scale": 1000} if role in ("excitation", "polariser") else places
    keys = {"set": "move_to", "get": "get_position", "tolerance": 1}
    return adapt(role, partial(Motor, bench, role), bench, **keys, **units)
