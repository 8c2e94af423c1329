"""The Thorlabs SC10 shutter controller and FW102C filter wheel, which share one console."""

from labloop.core.errors import InstrumentError
from labloop_drivers.links import ReplyTimeout
from labloop_drivers.wire import WireDevice, confirm, flag, number, own_answer, unexpected

# How long the SC10's position sensor may lag behind the blade. Thorlabs gives no figure.
_SENSOR_LAG_S = 1.0


class _Console(WireDevice):
    def _identify(self, query: str, pattern: str) -> str:
        self.link.reset()
        # The bare CR ends any half-typed command.
        self.link.write(f"\r{query}\r")
        return own_answer(lambda: self.link.read_until(">"), rf"(?<=\r){pattern}[ -~]*(?=\r)")

    def _ask(self, command: str, slow: bool = False) -> str:
        self.link.write(command + "\r")
        # The prompt is "> ", but VISA ends a read on one character, so its space comes next time.
        reply = self.link.read_until(">", slow).lstrip(" \0")
        echo, _, value = reply.partition("\r")
        if echo != command or "error" in value.lower():
            raise unexpected(command, reply)
        return value.strip()

    def _flag(self, query: str) -> bool:
        return flag(self._ask(query), query)

    def _set(self, name: str, value: int, slow: bool = False) -> None:
        self._ask(f"{name}={value}", slow)
        confirm(name, number(self._ask(f"{name}?", slow), f"{name}?"), value)


class SC10(_Console):
    _enable_query_failed = False
    # Whether it was last seen open, with no toggle sent since.
    _left_open = False

    def connect(self) -> str:
        identity = self._identify("id?", "THORLABS SC10")
        if self._ask("mode?") != "1":
            # In manual mode enabled means open, so it is disabled before the switch.
            self._left_open = False
            if self._flag("ens?"):
                self._ask("ens")
            self._set("mode", 1)
        return identity

    def set_open(self, wanted: bool) -> None:
        if wanted and self._flag("interlock?"):
            raise InstrumentError("shutter: it cannot open, because its interlock has tripped")
        # `ens` toggles. It is sent only when the state is known, and never repeated.
        try:
            enabled = self._enabled()
        except ReplyTimeout:
            # It may still obey, though it does not answer. The CR ends any partial command.
            if self._left_open and not wanted:
                self._left_open = False
                self.link.write("\rens\r")
            raise
        self._left_open = False
        if enabled != wanted:
            self._ask("ens")
        self.poll(
            lambda: self._flag("closed?") != wanted,
            _SENSOR_LAG_S,
            f"it did not {'open' if wanted else 'close'}",
        )
        self._left_open = wanted

    def _enabled(self) -> bool:
        if self._enable_query_failed:
            # Some units often leave `ens?` unanswered; so wait for the sensor, and use that.
            self._enable_query_failed = False
            self.clock.sleep(_SENSOR_LAG_S)
            return not self._flag("closed?")
        self._enable_query_failed = True
        enabled = self._flag("ens?")
        self._enable_query_failed = False
        return enabled


class FW102C(_Console):
    BAUD_RATE = 115200

    def connect(self) -> str:
        identity = self._identify("*idn?", "THORLABS FW")
        self._set("sensors", 0)  # Their light would reach the detector.
        self._n_slots = number(self._ask("pcount?"), "pcount?")
        return identity

    def move_to(self, position: int) -> None:
        if position > self._n_slots:
            raise InstrumentError(
                f"{self.options.resource}: the wheel has {self._n_slots:g} slots, but the study "
                "lists more filters; shorten attenuator_od or emission_filters"
            )
        self._set("pos", position, slow=True)
