"""Ways to avoid work in a cycle without changing its result: do it later, or do it once."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cache, cached_property
from importlib import import_module
from types import ModuleType
from typing import Any, TypeVar

from numpy.random import Generator

Item = TypeVar("Item")


@cache
def compiled(module: str) -> ModuleType:
    """Import a module of numba functions. The compiler is slow to load, so it waits until now."""
    return import_module(module)


class Deferred(Sequence[Item]):
    """A list that is built when it is first read."""

    def __init__(self, build: Callable[[], list[Item]]) -> None:
        self._items: Callable[[], list[Item]] | list[Item] = build

    def _list(self) -> list[Item]:
        if callable(self._items):
            self._items = self._items()
        return self._items

    def __getitem__(self, index: Any) -> Any:
        return self._list()[index]

    def __iter__(self) -> Iterator[Item]:
        return iter(self._list())

    def __len__(self) -> int:
        return len(self._list())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and self._list() == list(other)

    def __repr__(self) -> str:
        return repr(self._list())

    def __reduce__(self) -> tuple[type, tuple[list[Item]]]:
        return list, (self._list(),)


class Memo:
    """Keeps the latest result of each name, for as long as its inputs are the very same objects."""

    def __init__(self) -> None:
        self._latest: dict[Hashable, tuple[object, Sequence[object], Any]] = {}

    def get(
        self, name: Hashable, inputs: Sequence[object], build: Callable[[], Item], key: object = ()
    ) -> Item:
        """Return what `build` makes of `inputs`, and of any plain values in `key`."""
        identity = (key, *map(id, inputs))
        if name not in self._latest or self._latest[name][0] != identity:
            # The inputs are held, so that no other object can take their ids.
            self._latest[name] = identity, inputs, build()
        return self._latest[name][2]

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Memo, ()


class Stream:
    """A random generator that is seeded when it is first needed, since most cycles need none."""

    def __init__(self, seeded: Callable[..., Generator], *arguments: object) -> None:
        self._seeded, self._arguments = seeded, arguments

    @cached_property
    def generator(self) -> Generator:
        return self._seeded(*self._arguments)


def generator_of(rng: Generator | Stream) -> Generator:
    return rng.generator if isinstance(rng, Stream) else rng
