"""Python objects in a study's tables. Its text holds a mark for each, and never the object."""

from collections.abc import Callable, Mapping
from typing import NoReturn

from labloop.core.errors import InputError

# The one key of the table that marks an object. Its value is the object's name.
MARK = "python_object"
BUILT_IN_PYTHON = "# Built in Python, with labloop.build_study.\n"

# The keys and positions that lead to a value.
Place = tuple[str | int, ...]
Objects = Mapping[Place, object]


def name_of(value: object) -> str:
    return str(getattr(value, "__name__", type(value).__name__))


def dotted(place: Place) -> str:
    return ".".join(map(str, place))


def of_instrument(place: Place) -> bool:
    return place[0] == "instrument"


def _is_mark(value: object) -> bool:
    return isinstance(value, dict) and value.keys() == {MARK}


def _mapped(value: object, change: Callable[[object, Place], object], place: Place) -> object:
    if isinstance(value, dict) and not (place and _is_mark(value)):
        return {key: _mapped(each, change, (*place, key)) for key, each in value.items()}
    if isinstance(value, list):
        return [_mapped(each, change, (*place, index)) for index, each in enumerate(value)]
    return change(value, place)


def without_objects(document: Mapping[str, object]) -> tuple[dict[str, object], Objects]:
    """Return tables that TOML can hold, and the objects that were taken out of them."""
    objects: dict[Place, object] = {}

    def marked(value: object, place: Place) -> object:
        if isinstance(value, str | int | float) or _is_mark(value):
            return value
        objects[place] = value
        return {MARK: name_of(value)}

    return {key: _mapped(table, marked, (key,)) for key, table in document.items()}, objects


def with_objects(
    document: Mapping[str, object], objects: Objects
) -> tuple[dict[str, object], Objects, list[str]]:
    """Put each object in its mark's place. Only measuring needs the instrument's.

    Also returns the objects that were used, and why nothing can be measured if that is so.
    """
    used: dict[Place, object] = {}
    objections = []

    def restored(value: object, place: Place) -> object:
        if not isinstance(value, dict):
            return value
        if place in objects:
            return used.setdefault(place, objects[place])
        missing = f"{dotted(place)} is the Python object {value[MARK]!r}, which a run cannot store"
        if not of_instrument(place):
            raise InputError(
                f"{missing}; build the study again in Python and pass it, as in "
                "labloop.report(RUN, study=study)"
            )
        objections.append(
            f"{missing}; continue the run in Python, with labloop.resume(RUN, instrument=...) or "
            "labloop.resume(RUN, study=study)"
        )
        return _Absent(objections[0])

    tables = {key: _mapped(table, restored, (key,)) for key, table in document.items()}
    return tables, used, objections[:1]


class _Absent:
    """Replaces an instrument or its function, so that a run can be read without it."""

    def __init__(self, reason: str) -> None:
        self._reason = reason

    def __call__(self, **setting: object) -> NoReturn:
        raise InputError(self._reason)

    measure = make_safe = __call__
