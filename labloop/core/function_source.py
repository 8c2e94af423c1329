"""Copies a user's function, with the values that it reads, into the text of a Python file."""

import ast
import linecache
import sys
from pathlib import Path
from types import FunctionType, ModuleType

import numpy as np

# Larger tables would bloat the journal, and are slow to read back as text.
_MOST_ELEMENTS = 100_000
# Ufuncs do not say where they are from.
_HOMES_OF_UFUNCS = ("numpy", "scipy.special")
_HEADER = "# Copied by labloop when the run began.\nfrom __future__ import annotations"


class _CannotCopy(Exception):
    pass


def source_of(function: object) -> tuple[str, str] | None:
    """Return a file's text and the function's name in it, or None if it cannot be written down.

    It may read plain data, arrays, installed libraries and other such functions. The text comes
    from a file that may have been edited since, so the caller must test the copy.
    """
    name = getattr(function, "__name__", "")
    name = name if name.isidentifier() else "model"
    copy = _Copy()
    try:
        copy.bind(name, function)
    except (_CannotCopy, SyntaxError, RecursionError):
        return None
    return "\n\n".join([_HEADER, *dict.fromkeys(copy.statements)]) + "\n", name


class _Copy:
    def __init__(self) -> None:
        self.statements: list[str] = []
        self._bound: dict[str, object] = {}

    def bind(self, name: str, value: object) -> None:
        """Add the statements that give a name this value."""
        if name in self._bound:
            if self._bound[name] is not value:
                raise _CannotCopy
            return
        self._bound[name] = value
        if isinstance(value, ModuleType) and _is_installed(value.__name__):
            statement = f"import {value.__name__} as {name}"
        elif home := _library_of(value):
            statement = f"from {home} import {getattr(value, '__name__', '')} as {name}"
        elif isinstance(value, FunctionType):
            statement = self._definition(name, value)
        else:
            statement = f"{name} = {self._literal(value)}"
        self.statements.append(statement)

    def _definition(self, name: str, function: FunctionType) -> str:
        node, code = _node_of(function), function.__code__
        cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
        scope = {**function.__globals__, **{key: cell.cell_contents for key, cell in cells}}
        body = node.body if isinstance(node.body, list) else [node.body]
        for each in (inner for statement in body for inner in ast.walk(statement)):
            match each:
                case ast.Name(id=read) if read not in (*code.co_varnames, *code.co_cellvars):
                    if read in scope:
                        self.bind(read, scope[read])
                case ast.Import(names) if not all(_is_installed(alias.name) for alias in names):
                    raise _CannotCopy
                case ast.ImportFrom(module, _, level) if level or not _is_installed(module or ""):
                    raise _CannotCopy
        # Defaults were worked out when it was defined, from names that may have changed since.
        keywords = function.__kwdefaults__ or {}
        node.args.defaults = [self._expression(value) for value in function.__defaults__ or ()]
        node.args.kw_defaults = [
            self._expression(keywords[each.arg]) if each.arg in keywords else None
            for each in node.args.kwonlyargs
        ]
        if isinstance(node, ast.Lambda):
            return f"{name} = {ast.unparse(node)}"
        node.name, node.decorator_list = name, []
        return ast.unparse(node)

    def _expression(self, value: object) -> ast.expr:
        return ast.parse(self._literal(value), mode="eval").body

    def _literal(self, value: object) -> str:
        kind = type(value)
        if isinstance(value, np.generic) or kind is np.ndarray:
            array = np.asarray(value)
            if array.size > _MOST_ELEMENTS or array.dtype.kind not in "biufcU":
                raise _CannotCopy
            self.bind("numpy", np)
            text = f"numpy.array({self._literal(array.tolist())}, {str(array.dtype)!r})"
            return text if kind is np.ndarray else f"{text}[()]"
        if isinstance(value, float) and not np.isfinite(value):
            return f"float('{value}')"
        if value is None or kind in (bool, int, float, complex, str):
            return repr(value)
        if isinstance(value, list | tuple) and kind in (list, tuple):
            items = "".join(f"{self._literal(each)}, " for each in value)
            return f"[{items}]" if kind is list else f"({items})"
        if isinstance(value, dict) and kind is dict:
            pairs = (f"{self._literal(key)}: {self._literal(each)}" for key, each in value.items())
            return f"{{{', '.join(pairs)}}}"
        raise _CannotCopy


def _node_of(function: FunctionType) -> ast.FunctionDef | ast.Lambda:
    code = function.__code__
    # Notebooks list their cells here too.
    tree = ast.parse("".join(linecache.getlines(code.co_filename, function.__globals__)))
    spans, first_line = set(code.co_positions()), code.co_firstlineno
    found: list[ast.FunctionDef | ast.Lambda] = []
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef) and node.name == code.co_name:
            if (node.decorator_list[0] if node.decorator_list else node).lineno == first_line:
                found.append(node)
        elif isinstance(node, ast.Lambda) and node.lineno == first_line:
            # Several may share a line, so it is known by where its instructions come from.
            parts = (each for each in ast.walk(node.body) if isinstance(each, ast.expr))
            if code.co_name == "<lambda>" and any(
                (each.lineno, each.end_lineno, each.col_offset, each.end_col_offset) in spans
                for each in parts
            ):
                found.append(node)
    if not found:
        raise _CannotCopy
    return found[-1]  # The innermost.


def _library_of(value: object) -> str | None:
    name = str(getattr(value, "__name__", ""))
    for home in (str(getattr(value, "__module__", "")), *_HOMES_OF_UFUNCS):
        if name and _is_installed(home) and getattr(sys.modules.get(home), name, None) is value:
            return home
    return None


def _is_installed(module: str) -> bool:
    """Whether any process can import it, unlike a file beside the user's script."""
    root = module.partition(".")[0]
    file = getattr(sys.modules.get(root), "__file__", None) or ""
    in_library = not {"site-packages", "dist-packages"}.isdisjoint(Path(file).parts)
    return root != "__main__" and (root in sys.stdlib_module_names or in_library)
