"""A simulated SC10 shutter and FW102C filter wheel."""

from labloop_simulators.device import SimulatedDevice

_NOT_DEFINED = "Command error CMD_NOT_DEFINED"
_INVALID = "Command error CMD_ARG_INVALID"


class _Console(SimulatedDevice):
    ends = b"\r"

    def power_up(self) -> None:
        self.error_end = self.either(["\r", "\n\r"])
        self.noise = self.either(["", "\0\0"])

    def answer(self, request: str) -> str:
        noise, self.noise = self.noise, ""
        name, equals, argument = request.partition("=")
        if not equals:
            value = self.carry_out(request)
        elif argument.isascii() and argument.isdigit():
            value = self.assign(name, int(argument[:9]))
        else:
            value = _INVALID
        if value:
            value += self.error_end if value.startswith("Command error") else "\r"
        return f"{noise}{request}\r{value}> "

    def carry_out(self, request: str) -> str:
        raise NotImplementedError

    def assign(self, name: str, value: int) -> str:
        raise NotImplementedError


class SC10(_Console):
    def power_up(self) -> None:
        super().power_up()
        self.version = self.either(["1.07", "1.01", "1.0"])
        self.sensor_lag_s = self.either([0.0, 0.01, 0.03])
        self.mode = self.either([1, 1, 5])
        self.interlock = False
        self.enabled = self.was_open = self.either([False, True])
        self.changed_s = -1.0
        self.bench.set_shutter(self.enabled and self.mode == 1)

    def drive(self) -> None:
        self.was_open, self.changed_s = self.bench.safety.shutter_open, self.bench.now()
        self.bench.set_shutter(self.enabled and self.mode == 1 and not self.interlock)

    def carry_out(self, request: str) -> str:
        if request == "ens":
            self.enabled = not self.enabled
            self.drive()
            return ""
        lagging = self.bench.now() < self.changed_s + self.sensor_lag_s
        seen_open = self.was_open if lagging else self.bench.safety.shutter_open
        answers = {
            "id?": f"THORLABS SC10 VERSION {self.version}",
            "mode?": self.mode,
            "ens?": int(self.enabled),
            "closed?": int(not seen_open),
            "interlock?": int(self.interlock),
        }
        return str(answers.get(request, _NOT_DEFINED))

    def assign(self, name: str, value: int) -> str:
        if name != "mode":
            return _NOT_DEFINED
        if not 1 <= value <= 5:
            return _INVALID
        self.mode = value
        self.drive()
        return ""


class FW102C(_Console):
    def power_up(self) -> None:
        super().power_up()
        layout = self.bench.layout
        held = layout.counter.transmissions if self.role == "attenuator" else layout.slots_nm
        self.n_slots = 6 if len(held) <= 6 else 12
        self.settings = {"sensors": 1, "speed": 1, "trig": 0}

    def carry_out(self, request: str) -> str:
        answers = {
            "*idn?": "THORLABS FW102C/FW212C Filter Wheel version 1.07",
            "pos?": int(self.bench.positions[self.role]),
            "pcount?": self.n_slots,
            **{f"{name}?": value for name, value in self.settings.items()},
        }
        return str(answers.get(request, _NOT_DEFINED))

    def assign(self, name: str, value: int) -> str:
        if name == "pos" and 1 <= value <= self.n_slots:
            self.move_and_wait(value)
        elif name in self.settings and value <= 1:
            self.settings[name] = value
        else:
            return _INVALID if name == "pos" or name in self.settings else _NOT_DEFINED
        return ""
