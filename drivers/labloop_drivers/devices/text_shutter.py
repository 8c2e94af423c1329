"""A shutter whose commands and replies come from the study file, such as an Arduino."""

import re
from typing import Literal, Self

from pydantic import PositiveFloat, model_validator

from labloop_drivers.links import LinkOptions, VisaLink
from labloop_drivers.wire import Command, WireDevice, own_answer


class TextShutterOptions(LinkOptions):
    """The query `state` is answered by `when_open` or `when_closed`."""

    open: Command
    close: Command
    state: Command
    when_open: Command = "1"
    when_closed: Command = "0"
    command_end: Literal["\n", "\r", "\r\n", ""] = "\n"
    reply_end: Literal["\n", "\r", "\r\n"] = "\n"
    # Short, because the light may stay on for this long if a command is lost.
    move_timeout_s: PositiveFloat = 1.0

    @model_validator(mode="after")
    def _words_differ(self) -> Self:
        if len({self.open, self.close, self.state}) < 3:
            raise ValueError(
                "open, close and state must be three different commands, because a command that "
                "toggles the shutter is not safe to repeat"
            )
        if self.when_open.strip() == self.when_closed.strip():
            raise ValueError("when_open and when_closed must differ")
        return self


class TextShutter(WireDevice):
    Options = TextShutterOptions
    link: VisaLink

    def connect(self) -> str:
        self.link.reset()
        self._is_open()
        return f"a shutter that answers {self.options.state!r}"

    def set_open(self, wanted: bool) -> None:
        options = self.options
        self.link.write((options.open if wanted else options.close) + options.command_end)
        self.link.drain()  # An acknowledgement may look like a state.
        failure = f"it did not {'open' if wanted else 'close'}"
        self.poll(lambda: self._is_open() == wanted, options.move_timeout_s, failure)

    def _is_open(self) -> bool:
        options = self.options
        states = options.when_open.strip(), options.when_closed.strip()
        self.link.write(options.state + options.command_end)
        reply = own_answer(
            lambda: self.link.read_until(options.reply_end[-1]).strip(),
            f"^({'|'.join(map(re.escape, states))})$",
        )
        return reply == states[0]
