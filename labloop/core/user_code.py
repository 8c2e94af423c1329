"""Objects from a user's own Python file, named in a study as "file.py:name"."""

import gc
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from importlib.abc import SourceLoader
from pathlib import Path
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from labloop.core.errors import InputError, did_you_mean

Locate = Callable[[str], Path]

# Each study has its own `locate`, so a file's globals are shared only within one study.
_modules: WeakKeyDictionary[Locate, dict[Path, ModuleType]] = WeakKeyDictionary()
_has_run = False


def load_object(reference: str, locate: Locate, place: str) -> Any:
    """Return the object now. A study imports each file once."""
    return defer_object(reference, locate, place)()


def defer_object(reference: str, locate: Locate, place: str) -> Callable[[], Any]:
    """Find the file now, and return a function that imports it and returns the object."""
    file = _file_of(reference)
    if file is None:
        raise InputError(f'{place}: write it as "file.py:name" (found {reference!r})')
    name, path = reference.rpartition(":")[2], locate(file).absolute()
    # Read now, so that a later edit cannot make it differ from the text that a run has stored.
    source = path.read_bytes()

    def load() -> Any:
        modules = _modules.setdefault(locate, {})
        if path not in modules:
            try:
                modules[path] = _import(path, source)
            except (Exception, SystemExit) as error:
                raise InputError(f"{place}: {file} cannot be imported: {describe(error)}") from None
        module = modules[path]
        if not hasattr(module, name):
            public = [each for each in vars(module) if not each.startswith("_")]
            raise InputError(f"{place}: {file} defines no {name!r}; {did_you_mean(name, public)}")
        return getattr(module, name)

    return load


def strings_in(value: object) -> Iterator[str]:
    """Yield each string anywhere in a study's tables."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from strings_in(item)


def files_named(value: object) -> Iterator[str]:
    """Yield the file of each "file.py:name" in a study's tables."""
    return filter(None, map(_file_of, strings_in(value)))


def _file_of(reference: str) -> str | None:
    file, _, name = reference.rpartition(":")
    return file if file.endswith(".py") and name.isidentifier() else None


class _Text(SourceLoader):
    """Ignores cached bytecode, which misses a fix of the same length within the same second."""

    def __init__(self, path: Path, source: bytes) -> None:
        self._path, self._source = path, source

    def get_filename(self, fullname: str) -> str:
        return str(self._path)

    def get_data(self, path: str) -> bytes:
        return self._source


def _import(path: Path, source: bytes) -> ModuleType:
    """Run the file as Python would, with its own folder on the path."""
    global _has_run
    _has_run = True
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    module = ModuleType("labloop_user_code")
    module.__file__ = str(path)
    # Dataclasses look their module up while they are defined. Unlisting it afterwards makes
    # joblib and Dask send its functions whole, so that workers need no copy of the file.
    sys.modules[module.__name__] = module
    try:
        _Text(path, source).exec_module(module)
    finally:
        del sys.modules[module.__name__]
    return module


def hasten_exit() -> None:
    """Skip the garbage collections with which Python exits: half a second, with SciPy and numba.

    Not after a user's code has run, since they close what it has left open.
    """
    if not _has_run:
        gc.freeze()


def describe(error: BaseException) -> str:
    """Say what went wrong in a user's code, and where, without a traceback."""
    first_line = str(error).partition("\n")[0]
    frame = traceback.extract_tb(error.__traceback__)[-1]
    where = (
        ""
        if frame.filename.startswith("<")
        else f" ({Path(frame.filename).name}, line {frame.lineno})"
    )
    return f"{type(error).__name__}: {first_line}{where}"
