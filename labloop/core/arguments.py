"""Checks a public function's arguments against its annotations, and explains any mistake."""

import inspect
import os
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from difflib import get_close_matches
from functools import cache, wraps
from itertools import repeat
from numbers import Integral, Real
from pathlib import Path
from types import NoneType, UnionType
from typing import ParamSpec, TypeVar, Union, get_args, get_origin

from labloop.core.errors import ArgumentError

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# What is accepted for each type, and its name in a message. NumPy's numbers count as numbers.
_PLAIN: dict[object, tuple[type, str]] = {
    int: (Integral, "a whole number"),
    float: (Real, "a number"),
    str: (str, "text"),
    Path: (os.PathLike, "a path"),
    NoneType: (NoneType, "None"),
}
_RANKS = {kind: rank for rank, kind in enumerate(_PLAIN, 1)}
_BY_NAME = {kind.__name__: kind for kind in (int, float, str, Path)} | {"None": NoneType}


def checked(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Decorate a function, so that a missing, unknown or mistyped argument is explained."""
    signature, name = inspect.signature(function), function.__qualname__.removesuffix(".__init__")
    # Whatever takes an array converts it, and explains its own failure.
    kinds = {
        key: each.annotation
        for key, each in signature.parameters.items()
        if each.kind is not each.VAR_KEYWORD and "numpy" not in repr(each.annotation)
    }

    @cache
    def places_of(n_positional: int, keywords: tuple[str, ...]) -> list[tuple[str, int]]:
        """Return each checked argument's place in such a call. Binding is too slow to repeat."""
        named = {key: place for place, key in enumerate(keywords, n_positional)}
        given = signature.bind(*range(n_positional), **named).arguments
        return [(key, place) for key, place in given.items() if key in kinds]

    @wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        try:
            places = places_of(len(args), tuple(kwargs))
        except TypeError as error:
            known = [key for key in signature.parameters if key != "self"]
            near = [get_close_matches(key, known, 1) for key in kwargs if key not in known]
            hint = f"did you mean {near[0][0]!r}?" if near and near[0] else ""
            takes = f"it takes {', '.join(known) or 'no arguments'}"
            raise ArgumentError(f"{name}: {error}; {hint or takes}") from None
        values = (*args, *kwargs.values())
        for key, place in places:
            if not _suits(value := values[place], kinds[key]):
                raise ArgumentError(
                    f"{name}: {key} must be {_in_words(kinds[key])} (found {value!r:.60})"
                )
        return function(*args, **kwargs)

    return call


@cache
def _options(kind: object) -> tuple[object, ...]:
    """Return the members of a union. In quotes, as for a lazy import, a class stays a name."""
    if isinstance(kind, str):
        return tuple(_BY_NAME.get(each, each) for each in kind.split(" | "))
    members = get_args(kind) if get_origin(kind) in (Union, UnionType) else (kind,)
    return tuple(getattr(each, "__forward_arg__", each) for each in members)


@cache
def _parts(kind: object) -> tuple[object, tuple[object, ...]]:
    return get_origin(kind) or kind, get_args(kind)


def _suits(value: object, kind: object) -> bool:
    return type(value) is kind or any(map(_is, repeat(value), _options(kind)))


def _is(value: object, kind: object) -> bool:
    if isinstance(kind, str):
        return any(each.__name__ == kind for each in type(value).__mro__)
    base, inner = _parts(kind)
    if base in _PLAIN:
        return isinstance(value, _PLAIN[base][0])
    if base in (bool, inspect.Parameter.empty) or not isinstance(base, type):
        return True
    if base is Mapping:
        return hasattr(value, "keys") and all(_suits(key, inner[0]) for key in list(value.keys()))
    if inner and issubclass(base, Iterable):
        if isinstance(value, str | bytes) or not isinstance(value, Iterable):
            return False
        return not isinstance(value, Collection) or all(_suits(each, inner[0]) for each in value)
    with suppress(TypeError):  # A protocol cannot be tested.
        return isinstance(value, base)
    return True


def _in_words(kind: object) -> str:
    words = []
    # Unions in another order are equal, so the cache's order depends on which was seen first.
    for each in sorted(_options(kind), key=lambda each: (_RANKS.get(each, 0), repr(each))):
        base = get_origin(each) or each
        if base in _PLAIN:
            words.append(_PLAIN[base][1])
        elif base is Mapping:
            words.append("a dict with names as keys")
        elif base is Callable:
            words.append("a function")
        elif get_args(each):
            words.append(f"a list, each item {_in_words(get_args(each)[0])}")
        else:
            words.append(getattr(base, "IN_WORDS", f"a {getattr(base, '__name__', base)}"))
    return " or ".join(dict.fromkeys(words))
