"""Where independent pieces of work run: on this machine's cores, or on a Dask cluster."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain
from pickle import PicklingError
from typing import TYPE_CHECKING, TypeVar

from labloop.core.errors import InputError

if TYPE_CHECKING:
    from distributed import Client

Item = TypeVar("Item")
Result = TypeVar("Result")

_CONNECT_TIMEOUT_S = 10
# Enough for the workers to finish at about the same time.
_CHUNKS_A_WORKER = 8
# Starting the workers and loading their libraries takes about half of this.
_WORTH_SHARING_S = 4.0
# Set in a process that is itself one of the workers, whose cores are all taken already.
_busy = False


@dataclass(frozen=True)
class Workers:
    """`jobs` local processes (None for one a core), or the Dask scheduler at the address `dask`."""

    jobs: int | None = None
    dask: str | None = None

    @property
    def count(self) -> int:
        """How many pieces can run at once."""
        from joblib import cpu_count

        if _busy:
            return 1
        if self.dask:
            return max(1, sum(_client(self.dask).nthreads().values()))
        return self.jobs or cpu_count()

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Yield the function's result for each item, in the items' order."""
        from joblib import Parallel, delayed, wrap_non_picklable_objects

        if self.dask and not _busy:
            client = _client(self.dask)
            futures = [client.submit(_as_worker, function, item, pure=False) for item in items]
            return (future.result() for future in futures)
        if self.count == 1:
            return map(function, items)
        parallel = Parallel(self.count, backend="loky", return_as="generator")
        # Wrapped, a task goes through plain cloudpickle. Loky's own variant fails on PyMC models.
        tasks = (wrap_non_picklable_objects(partial(_as_worker, function, item)) for item in items)
        return parallel(delayed(task)() for task in tasks)

    def map_in_chunks(
        self, function: Callable[[Item], Result], items: Sequence[Item]
    ) -> Iterator[Result]:
        """As `map`, for a function that carries much data, which is sent once for each chunk."""
        size = 1 if self.count == 1 else max(1, len(items) // (_CHUNKS_A_WORKER * self.count))
        chunks = [items[start : start + size] for start in range(0, len(items), size)]
        return chain.from_iterable(self.map(partial(_for_each, function), chunks))

    def map_if_slow(
        self, function: Callable[[Item], Result], items: Sequence[Item]
    ) -> Iterator[Result]:
        """As `map`, but in this process until the items that are left look worth sharing."""
        start = time.perf_counter()
        for done, item in enumerate(items, 1):
            yield function(item)
            left = len(items) - done
            if left > 1 and (time.perf_counter() - start) * left / done >= _WORTH_SHARING_S:
                break
        else:
            return
        yield from (self.map if self.can_send(function) else map)(function, items[done:])

    def can_send(self, function: object) -> bool:
        """A function may hold a lock, or come from a module that no other process can import."""
        try:
            return all(self.map(callable, [function]))
        except (PicklingError, BrokenExecutor):
            return False


def _for_each(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    return [function(item) for item in items]


def _as_worker(function: Callable[[Item], Result], item: Item) -> Result:
    global _busy
    _busy = True
    return function(item)


@cache
def _client(address: str) -> "Client":
    try:
        from distributed import Client
    except ImportError:
        raise InputError('dask: Dask is not installed; run pip install "labloop[dask]"') from None
    try:
        return Client(address, timeout=_CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"dask: no scheduler answers at {address!r} ({error}); start one with `dask scheduler`"
        ) from None
