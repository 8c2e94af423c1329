"""Turns off newer input checks while a stored study is read, so that old runs keep opening."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_stored = ContextVar("stored", default=False)


@contextmanager
def as_stored() -> Iterator[None]:
    """Within the block, accept what an earlier release accepted, with the same meaning."""
    token = _stored.set(True)
    try:
        yield
    finally:
        _stored.reset(token)


def strict() -> bool:
    """Whether to apply a check that some earlier release with journal format 1 did not have."""
    return not _stored.get()
