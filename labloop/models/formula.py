"""Arithmetic from a study file, checked against an allow-list and evaluated over whole arrays.

Python's parser supplies the tree. Nothing is ever compiled or run as Python: each allowed node
becomes a call of a NumPy function, and any other node is refused.
"""

import ast
import math
import re
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, reduce
from graphlib import CycleError, TopologicalSorter
from typing import cast
from unicodedata import normalize

import numpy as np
from scipy import special

from labloop.core.errors import InputError, did_you_mean
from labloop.core.measurement import FloatArray
from labloop.core.space import Choices, Range, holds_words

MAX_CHARACTERS = 10_000
# A sum of n terms nests n deep, so this is also the most terms in one sum.
MAX_DEPTH = 200

CONSTANTS = {"pi": math.pi}
FUNCTIONS: dict[str, tuple[int, Callable[..., FloatArray]]] = {
    "abs": (1, np.abs),
    "sqrt": (1, np.sqrt),
    "exp": (1, np.exp),
    "log": (1, np.log),
    "log10": (1, np.log10),
    "sin": (1, np.sin),
    "cos": (1, np.cos),
    "tan": (1, np.tan),
    "asin": (1, np.arcsin),
    "acos": (1, np.arccos),
    "atan": (1, np.arctan),
    "sinh": (1, np.sinh),
    "cosh": (1, np.cosh),
    "tanh": (1, np.tanh),
    "erf": (1, special.erf),
    "min": (2, np.minimum),
    "max": (2, np.maximum),
    "where": (3, np.where),
}
_OPERATORS: dict[type, str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.Pow: "**",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.And: "and",
    ast.Or: "or",
}


def _as_number(test: Callable[..., FloatArray]) -> Callable[..., FloatArray]:
    """Make a test give 0.0 or 1.0, since NumPy's booleans do not add or subtract as numbers."""
    return lambda *operands: test(*operands) * 1.0


OPERATIONS: dict[str, Callable[..., FloatArray]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "**": lambda base, exponent: np.asarray(base, dtype=float) ** exponent,
    "negative": np.negative,
    "<": _as_number(np.less),
    "<=": _as_number(np.less_equal),
    ">": _as_number(np.greater),
    ">=": _as_number(np.greater_equal),
    "==": _as_number(lambda left, right: np.asarray(left) == right),
    "!=": _as_number(lambda left, right: np.asarray(left) != right),
    "and": _as_number(np.logical_and),
    "or": _as_number(np.logical_or),
    "not": _as_number(np.logical_not),
    **{name: function for name, (_, function) in FUNCTIONS.items()},
}

# `lambda` is a favourite name in science and a keyword to Python's parser.
_LAMBDA = "_lambda_"
_QUOTED_OR_RESPELT = re.compile(r"""("[^"]*"|'[^']*')|\^|\blambda\b|\s+""")
_RESPELLINGS = {"^": "**", "lambda": _LAMBDA}


@dataclass(frozen=True)
class Formula:
    """A tree of operations.

    The `operation` of a leaf is "number", "word" or "name", and `value` holds it. Any other is a
    key of `OPERATIONS`, or a call that the parser was told to let through.
    """

    operation: str
    operands: tuple["Formula", ...] = ()
    value: float | str = 0.0

    def __call__(self, values: Mapping[str, object]) -> FloatArray:
        """Evaluate with broadcasting. Undefined results are NaN or infinite, without a warning."""
        with np.errstate(all="ignore"):
            return cast(FloatArray, self._evaluate(values))

    def _evaluate(self, values: Mapping[str, object]) -> object:
        match self.operands:
            case ():
                return values[str(self.value)] if self.operation == "name" else self.value
            case (left, right):
                return OPERATIONS[self.operation](left._evaluate(values), right._evaluate(values))
        return OPERATIONS[self.operation](*[each._evaluate(values) for each in self.operands])

    def walk(self) -> Iterator["Formula"]:
        """Yield every node, parents first."""
        waiting = [self]
        while waiting:
            node = waiting.pop()
            yield node
            waiting.extend(reversed(node.operands))

    @cached_property
    def names(self) -> frozenset[str]:
        """The names that the formula reads."""
        return frozenset(str(node.value) for node in self.walk() if node.operation == "name")


def number(value: float) -> Formula:
    return Formula("number", value=float(value))


def symbol(name: str) -> Formula:
    return Formula("name", value=name)


def parse_formula(
    text: str | float,
    known: Collection[str],
    place: str,
    *,
    words: Mapping[str, Collection[float | str]] | None = None,
    calls: Mapping[str, Collection[int]] | None = None,
) -> Formula:
    """Parse `text`, or raise an `InputError` that begins with `place`.

    Parameters
    ----------
    known
        The names that the formula may read.
    words
        Known names that hold words, with their choices. They may only be compared with a choice.
    calls
        Further functions and their allowed numbers of arguments, for the caller to interpret.
    """
    if isinstance(text, bool) or not isinstance(text, str | int | float):
        raise InputError(f"{place}: expected a number or a formula in quotes (found {text!r})")
    text = str(text)
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"{place}: a formula may have {MAX_CHARACTERS} characters; shorten it")
    respelt = _QUOTED_OR_RESPELT.sub(lambda hit: hit[1] or _RESPELLINGS.get(hit[0], " "), text)
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(respelt.strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise InputError(
            f"{place}: cannot read the formula {text[:80]!r}; check its brackets, and write every "
            "product with *"
        ) from None
    return _Reader(known, place, words or {}, calls or {}).read(tree, 0)


def words_of(variables: Mapping[str, Range | Choices]) -> dict[str, tuple[float | str, ...]]:
    """Return the design variables that hold words, with their choices."""
    return {
        name: variable.values
        for name, variable in variables.items()
        if isinstance(variable, Choices) and holds_words(variable)
    }


def setting_formula(
    text: str | float, variables: Mapping[str, Range | Choices], place: str
) -> Formula:
    """Parse a formula of the design variables alone, such as a constraint or a cost."""
    return parse_formula(text, variables, place, words=words_of(variables))


@dataclass(frozen=True)
class _Reader:
    known: Collection[str]
    place: str
    words: Mapping[str, Collection[float | str]]
    calls: Mapping[str, Collection[int]]

    def refuse(self, why: str) -> InputError:
        return InputError(f"{self.place}: {why}")

    def read(self, node: ast.expr, depth: int) -> Formula:
        def apply(operation: str, *operands: ast.expr) -> Formula:
            return Formula(operation, tuple([self.read(each, depth + 1) for each in operands]))

        if depth > MAX_DEPTH:
            raise self.refuse(f"a formula may nest {MAX_DEPTH} operations deep; split it up")
        match node:
            case ast.Constant(value=int() | float() as value):
                if abs(value) > 1e308:
                    raise self.refuse("a number is too large; keep it under 1e308")
                return number(value)
            case ast.Name(id=name):
                return self.name(name)
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return apply(_OPERATORS[type(op)], left, right)
            case ast.UnaryOp(ast.UAdd(), operand):
                return self.read(operand, depth + 1)
            case ast.UnaryOp(ast.USub() | ast.Not() as op, operand):
                return apply("not" if isinstance(op, ast.Not) else "negative", operand)
            case ast.IfExp(test, body, otherwise):
                return apply("where", test, body, otherwise)
            case ast.BoolOp(op, values):
                parts = [self.read(each, depth + len(values)) for each in values]
                return _chain(_OPERATORS[type(op)], parts)
            case ast.Compare(left, ops, rest) if all(type(op) in _OPERATORS for op in ops):
                pairs = zip(ops, [left, *rest], rest, strict=False)
                return _chain("and", [self.compare(*pair, depth + len(ops)) for pair in pairs])
            case ast.Call(ast.Name(id=name), arguments, []):
                self.check_call(name, len(arguments))
                return apply(name, *arguments)
        raise self.refuse(
            "a formula may hold only numbers, names, + - * / ^, comparisons, and, or, not, and "
            f"functions with their arguments in order (found {type(node).__name__.lower()} syntax)"
        )

    def name(self, name: str) -> Formula:
        # The parser respells look-alikes, such as the micro sign as a Greek mu.
        spellings = (each for each in self.known if normalize("NFKC", each) == name)
        name = "lambda" if name == _LAMBDA else next(spellings, name)
        if name in self.words:
            example = f"{name} == {next(iter(self.words[name]))!r}"
            raise self.refuse(f"{name} holds words, so it can only be compared, as in {example}")
        if name in self.known:
            return symbol(name)
        if name in CONSTANTS:
            return number(CONSTANTS[name])
        raise self.refuse(f"unknown name {name!r}; {did_you_mean(name, [*self.known, 'pi'])}")

    def compare(self, op: ast.cmpop, left: ast.expr, right: ast.expr, depth: int) -> Formula:
        operation = _OPERATORS[type(op)]
        for variable, choice in ((left, right), (right, left)):
            match variable, choice:
                case ast.Name(id=name), ast.Constant(value=str() as word) if (
                    name in self.words and operation in ("==", "!=")
                ):
                    if word not in self.words[name]:
                        hint = did_you_mean(word, map(str, self.words[name]))
                        raise self.refuse(f"{name} is never {word!r}; {hint}")
                    return Formula(operation, (symbol(name), Formula("word", value=word)))
        return Formula(operation, (self.read(left, depth), self.read(right, depth)))

    def check_call(self, name: str, n_arguments: int) -> None:
        counts = {**{key: (count,) for key, (count, _) in FUNCTIONS.items()}, **self.calls}
        if name not in counts:
            hint = "write log" if name == "ln" else did_you_mean(name, [*self.calls, *FUNCTIONS])
            raise self.refuse(f"unknown function {name!r}; {hint}")
        if n_arguments not in counts[name]:
            wanted = " or ".join(map(str, counts[name]))
            raise self.refuse(f"{name} takes {wanted} argument(s), not {n_arguments}")


def _chain(operation: str, parts: list[Formula]) -> Formula:
    return reduce(lambda left, right: Formula(operation, (left, right)), parts)


def refuse_inner_calls(formula: Formula, calls: Collection[str], place: str) -> None:
    """Check that a distribution's name appears only at the root of the formula."""
    for operand in formula.operands:
        for node in operand.walk():
            if node.operation in calls:
                raise InputError(
                    f"{place}: {node.operation}(...) must stand alone; give it a parameter of its "
                    "own under priors, and use that name here"
                )


def in_dependency_order(formulas: Mapping[str, Formula], place: str) -> list[str]:
    """Order the names so that each comes after those that its formula reads."""
    needs = {name: sorted(formula.names & formulas.keys()) for name, formula in formulas.items()}
    try:
        return list(TopologicalSorter(needs).static_order())
    except CycleError as error:
        circle = " -> ".join(error.args[1])
        raise InputError(f"{place}: {circle} depend on each other; break the circle") from None
