"""An instrument that is a Python function of the design variables, or a live object."""

import ctypes
import inspect
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike
from pydantic import Field, PositiveFloat

from labloop.core.errors import InputError, InstrumentError, LabloopError
from labloop.core.measurement import Measurement, Setting
from labloop.core.sections import parse_section
from labloop.core.user_code import defer_object, describe
from labloop.instruments.basic import BasicInstrument, BasicRig, BasicSection, reading
from labloop.instruments.protocol import Instrument, Observer, Rig, RigContext, hand_over

Function = Callable[..., ArrayLike | Mapping[str, float] | None]
_TIMEOUT_S = 3600.0
_PROTOCOL = ("identify", "acquire", "remember", "operator_done", "make_safe")


class FunctionSection(BasicSection):
    """Functions are given as "file.py:name". `timeout_s` is when a call counts as hung."""

    function: str | Function
    make_safe: str | Function | None = None
    timeout_s: PositiveFloat = _TIMEOUT_S


class ObjectSection(BasicSection):
    live: Any = Field(alias="object")
    timeout_s: PositiveFloat = _TIMEOUT_S


class FunctionInstrument(BasicInstrument):
    """Calls `function(**setting)`, which returns numbers or {"value": ..., "sd": ...}."""

    def __init__(self, name: str, function: Function, make_safe: Function | None) -> None:
        super().__init__(f"Python function {name}".strip())
        self._function, self._make_safe = function, make_safe
        self._making_safe = threading.Lock()
        # The thread that is inside the function, until it leaves or is told to.
        self._measuring: list[int] = []

    def acquire(self, setting: Setting, observer: Observer) -> Measurement:
        try:
            with self._explained(f"at {dict(setting)}"):
                measurement = self._measure(setting)
            hand_over(measurement, observer)
            return measurement
        finally:
            self.make_safe()

    def _measure(self, setting: Setting) -> Measurement:
        started = time.monotonic()
        try:
            self._measuring.append(threading.get_ident())
            result = self._function(**setting)
            if not self._measuring:  # It caught the interrupt, and read with the source off.
                raise KeyboardInterrupt
        finally:
            self._measuring.clear()
        seconds = time.monotonic() - started
        if result is None:
            raise TypeError("it returned None; return the reading")
        if isinstance(result, Mapping):
            stated = {"sd": float(result["sd"])} if "sd" in result else {}
            return reading(setting, result["value"], seconds, **stated)
        return reading(setting, result, seconds)

    def make_safe(self) -> None:
        with suppress(IndexError):
            if (thread := self._measuring.pop()) != threading.get_ident():
                # Raised as soon as the call that it is blocked in returns, before its next line.
                ctypes.pythonapi.PyThreadState_SetAsyncExc(
                    ctypes.c_ulong(thread), ctypes.py_object(KeyboardInterrupt)
                )
        if self._make_safe is not None:
            with self._making_safe, self._explained("while making the instrument safe"):
                self._make_safe()

    @contextmanager
    def _explained(self, when: str) -> Iterator[None]:
        try:
            yield
        except LabloopError:
            raise
        except Exception as error:
            raise InstrumentError(f"{self._identity} failed {when}: {describe(error)}") from error


class FunctionRig(BasicRig):
    """Imports the user's file only when it is opened, since the import may open a port."""

    def __init__(self, section: FunctionSection, context: RigContext) -> None:
        super().__init__(section, context)
        self.silence_limit_s = section.timeout_s
        named = section.function
        self._name = (
            named.rpartition(":")[2] if isinstance(named, str) else getattr(named, "__name__", "")
        )
        self._load_function = _loader(named, "function", context.variables, context)
        self._load_make_safe = None
        if section.make_safe is not None:
            self._load_make_safe = _loader(section.make_safe, "make_safe", (), context)
        if isinstance(section.make_safe, str):
            # Only hardware needs `make_safe`. Its file is reserved, since it has no other address.
            file = Path(section.make_safe.rpartition(":")[0]).expanduser()
            self.resources = (str((Path(context.source).parent / file).resolve()),)

    @contextmanager
    def open(self, addresses: Mapping[str, str], seed: int) -> Iterator[Instrument]:
        make_safe = self._load_make_safe() if self._load_make_safe else None
        instrument = FunctionInstrument(self._name, self._load_function(), make_safe)
        instrument.make_safe()
        yield instrument


class _ObjectInstrument(FunctionInstrument):
    def __init__(self, live: Any) -> None:
        super().__init__("", live.measure, live.make_safe)
        self._identity = f"Python object {type(live).__name__}"
        self._identify = getattr(live, "identify", None)

    def identify(self) -> dict[str, str]:
        if self._identify is None:
            return super().identify()
        with self._explained("while identifying itself"):
            found = self._identify()
        by_role = found if isinstance(found, Mapping) else {"instrument": found}
        return {str(role): str(identity) for role, identity in by_role.items()}


class ObjectRig(BasicRig):
    """An object with `measure` and `make_safe`, or a full `Instrument`. It is never closed."""

    def __init__(self, section: ObjectSection, context: RigContext) -> None:
        super().__init__(section, context)
        self.silence_limit_s = section.timeout_s
        live: Any = section.live
        self._live, place = live, f"{context.source}: instrument"
        if isinstance(live, type):
            raise InputError(f"{place}: give an instance, as in {live.__name__}(), not the class")
        self._is_whole = all(hasattr(live, name) for name in _PROTOCOL)
        if self._is_whole:
            return
        if missing := [name for name in ("measure", "make_safe") if not hasattr(live, name)]:
            raise InputError(
                f"{place}: {type(live).__name__} has no method {missing[0]}. Give it "
                f"measure({', '.join(context.variables)}) and make_safe(), or name its methods, "
                'as in {"function": lab.read, "make_safe": lab.source_off}'
            )
        _loader(live.measure, "measure", context.variables, context)
        _loader(live.make_safe, "make_safe", (), context)

    @contextmanager
    def open(self, addresses: Mapping[str, str], seed: int) -> Iterator[Instrument]:
        instrument = self._live if self._is_whole else _ObjectInstrument(self._live)
        instrument.make_safe()
        try:
            yield instrument
        finally:
            if self._is_whole:  # The other kind is made safe after every measurement.
                instrument.make_safe()


def _loader(
    named: str | Function, key: str, arguments: tuple[str, ...], context: RigContext
) -> Callable[[], Function]:
    place = f"{context.source}: instrument.{key}"

    def checked(function: Function) -> Function:
        try:
            with suppress(ValueError):  # A compiled function may have no signature.
                inspect.signature(function).bind(**dict.fromkeys(arguments))
        except TypeError as error:
            raise InputError(
                f"{place}: it must be a function that takes ({', '.join(arguments)}): {error}"
            ) from None
        return function

    if isinstance(named, str):
        load = defer_object(named, context.locate, place)
        return lambda: checked(load())
    function = checked(named)
    return lambda: function


def build_rig(table: Mapping[str, object], context: RigContext) -> Rig:
    if "object" in table:
        return ObjectRig(parse_section(ObjectSection, table, context.source, "instrument"), context)
    section = parse_section(FunctionSection, table, context.source, "instrument")
    return FunctionRig(section, context)
