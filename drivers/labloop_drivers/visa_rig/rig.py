"""A VISA device as a `Rig`, with the checks that a study must pass before it measures."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from itertools import permutations

from labloop.core.errors import InputError
from labloop.core.sections import parse_section
from labloop.core.space import Choices, Constraint, Range
from labloop.instruments.basic import BasicRig
from labloop.instruments.clock import SystemClock
from labloop.instruments.protocol import Instrument, Rig, RigContext
from labloop_drivers.recovery import BACK_OFF_S
from labloop_drivers.visa_rig.instrument import VisaInstrument
from labloop_drivers.visa_rig.replies import names_word
from labloop_drivers.visa_rig.section import FULL_FORMAT, PLACEHOLDER, Setter, VisaSection

# How many of a range's first steps, and of its last, are tried against a format.
_STEPS_TRIED = 100


class VisaRig(BasicRig):
    def __init__(self, section: VisaSection, context: RigContext) -> None:
        super().__init__(section, context)
        place = f"{context.source}: instrument"
        if not section.resource:
            raise InputError(f"{place}: add the device's address, or usb_serial")
        if section.set.keys() != set(context.variables):
            raise InputError(f"{place}.set: give one command for each of {list(context.variables)}")
        for name, setter in section.set.items():
            if not PLACEHOLDER.search(setter.command):
                raise InputError(
                    f"{place}.set.{name}: put {{value}} or {{value:.3f}} in the command"
                )
        self.resources = (section.resource,)
        if section.comma is None and context.analysis and (context.analysis.n_values or 1) > 1:
            section = section.model_copy(update={"comma": "separator"})
        self._section = section
        waits_s = section.settle_s + section.move_timeout_s + max(BACK_OFF_S)
        self.silence_limit_s = 120.0 + 2 * waits_s

        self.objections: tuple[str, ...] = ()
        if (section.setup or section.before) and "safe" not in section.model_fields_set:
            self.objections += (
                f"{place}.safe: setup or before may switch something on, so add the commands that "
                'switch it off, such as safe = ["OUTP OFF"]; or safe = [] if none are needed',
            )
        if space := context.space:
            for name, variable in space.variables.items():
                if reason := _objection(name, variable, section.set[name], space.once):
                    self.objections += (f"{place}.set.{name}: {reason}",)
            rounds = any(setter.number_format != FULL_FORMAT for setter in section.set.values())
            if rounds and not self.objections:
                self.constraints = tuple(map(self._once_rounded, space.constraints))

    def _once_rounded(self, constraint: Constraint) -> Constraint:
        return Constraint(
            f"{constraint.rule}, also after rounding for the instrument",
            lambda setting: constraint.allows(self._section.sent(setting)),
        )

    @contextmanager
    def open(self, addresses: Mapping[str, str], seed: int) -> Iterator[Instrument]:
        with closing(VisaInstrument(self._section, SystemClock())) as instrument:
            yield instrument


def _objection(name: str, variable: Range | Choices, setter: Setter, once: bool) -> str | None:
    """Say why a command cannot set a variable to the values that the design allows."""
    if isinstance(variable, Choices):
        words = [value for value in variable.values if isinstance(value, str) and setter.query]
        for word, other in permutations(words, 2):
            if names_word(other, word):
                return (
                    f"{word!r} and {other!r} look the same when they are read back; remove one "
                    "of them, or remove the query"
                )
        changed = [value for value in variable.values if setter.sent(value) != value]
    elif variable.step:
        last = int((variable.high - variable.low) / variable.step + 1e-9)
        steps = [*range(last + 1)[:_STEPS_TRIED], *range(last + 1)[-_STEPS_TRIED:]]
        values = [variable.low + step * variable.step for step in steps]
        changed = [v for v in values if abs(float(setter.sent(v)) - v) > 1e-6 * variable.step]
    else:
        # Rounding keeps the order, so what holds for the ends holds between them.
        low, high = variable.low, variable.high
        changed = [end for end in (low, high) if not low <= float(setter.sent(end)) <= high]
        if low < high and setter.sent(low) == setter.sent(high):
            changed.append(high if setter.sent(high) != high else low)
        if once and low < high and setter.number_format != FULL_FORMAT and not changed:
            return (
                f"{{value:{setter.number_format}}} can round two settings to the same value, which "
                f"design.once forbids; give {name} a step that this format writes exactly, or "
                "write {value}"
            )
    if not changed:
        return None
    return (
        f"{{value:{setter.number_format}}} would send {name} = {changed[0]:.12g} as "
        f"{setter.text(changed[0])}; write {{value}} or a format with more digits, such as "
        f"{{value:.6e}}, or keep {name} to values that the device can take"
    )


def build_rig(table: Mapping[str, object], context: RigContext) -> Rig:
    return VisaRig(parse_section(VisaSection, table, context.source, "instrument"), context)
