"""Run a lab instrument, and choose each measurement to decide between hypotheses.

Every command has a function of the same name here. `__init__.pyi` lists them. Each is imported
when first used, so that `import labloop` costs nothing.
"""

from functools import cache
from importlib import import_module
from pathlib import Path

_STUB = Path(__file__).with_suffix(".pyi").read_text(encoding="utf-8")
_IMPORTS = [line.split() for line in _STUB.splitlines() if line.startswith("from ")]
_HOME_OF = {name: module for _, module, _, name, *_ in _IMPORTS}
__all__ = sorted(_HOME_OF)


def __getattr__(name: str) -> object:
    if name == "__version__":
        return import_module("importlib.metadata").version("labloop")
    if name not in _HOME_OF:
        raise AttributeError(f"module 'labloop' has no attribute {name!r}")
    return _public(name)


@cache
def _public(name: str) -> object:
    found = getattr(import_module(_HOME_OF[name]), name)
    if isinstance(found, type):
        return found
    function = import_module("labloop.core.arguments").checked(found)
    function.__module__ = __name__  # Where multiprocessing will look for it.
    return function


def __dir__() -> list[str]:
    return __all__
