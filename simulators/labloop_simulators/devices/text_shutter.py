"""A simulated shutter that obeys the commands that the study gives."""

import re

from labloop_simulators.device import SimulatedDevice


class TextShutter(SimulatedDevice):
    def power_up(self) -> None:
        self.acknowledgement = self.either(["none", "blank", "ok", "state"])
        self.sensor_lag_s = self.either([0.0, 0.03])
        self.was_open, self.changed_s = self.either([False, True]), -1.0
        self.bench.set_shutter(self.was_open)

    def split(self, typed: bytes) -> list[bytes]:
        options = self.options
        if options["command_end"]:
            return typed.split(options["command_end"].encode())
        words = sorted((options[key] for key in ("open", "close", "state")), key=len, reverse=True)
        parts = re.split(f"({'|'.join(map(re.escape, words))})".encode(), typed)
        return [*parts[1::2], parts[-1]]

    def answer(self, request: str) -> str:
        bench, options = self.bench, self.options
        states = options["when_closed"], options["when_open"]
        if request == options["state"]:
            lagging = bench.now() < self.changed_s + self.sensor_lag_s
            reply = states[self.was_open if lagging else bench.safety.shutter_open]
        elif request in (options["open"], options["close"]):
            self.was_open, self.changed_s = bench.safety.shutter_open, bench.now()
            bench.set_shutter(request == options["open"])
            replies = {"blank": "", "ok": "OK", "state": states[bench.safety.shutter_open]}
            reply = replies.get(self.acknowledgement)
        else:
            reply = None if self.acknowledgement == "none" else "?"
        return "" if reply is None else reply + options["reply_end"]
