"""Formulas and their derivatives, written out as a flat list of elementary instructions.

The list is data for one interpreter that is compiled once, so a new model needs no compilation.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from labloop.models.formula import OPERATIONS, Formula, parse_formula

# The interpreter's instruction set. "+*" is a + b * c, and "-*" is a - b * c.
INSTRUCTIONS = (
    *("+*", "-*", "*", "+", "-", "/", "abs", "max", "min", "where", "<", "<=", "==", "finite"),
    *("**", "sqrt", "exp", "log", "sin", "cos", "tan", "asin", "acos", "atan"),
    *("sinh", "cosh", "tanh", "erf"),
)


def _rules(table: Mapping[str, Sequence[str]]) -> dict[str, list[Formula]]:
    return {
        operation: [parse_formula(text, "abcr", "", calls={"finite": (1,)}) for text in texts]
        for operation, texts in table.items()
    }


# Operations that are written in terms of others, with operands a, b and c.
_REWRITES = _rules(
    {
        "negative": ["0 - a"],
        "log10": [f"log(a) / {np.log(10)}"],
        ">": ["b < a"],
        ">=": ["b <= a"],
        "!=": ["1 - (a == b)"],
        "not": ["a == 0"],
        "and": ["where(a, b != 0, 0)"],
        "or": ["where(a, 1, b != 0)"],
    }
)
# The partial derivative by each operand, where r is the result. A root's slope is infinite at
# zero, where many states start; `finite` puts zero in its place, and error control does the rest.
_PARTIALS = _rules(
    {
        "+": ["1", "1"],
        "-": ["1", "-1"],
        "*": ["b", "a"],
        "/": ["1 / b", "-r / b"],
        "**": ["finite(b * a ** (b - 1))", "finite(r * log(a))"],
        "negative": ["-1"],
        "abs": ["where(a < 0, -1, 1)"],
        "max": ["a >= b", "a < b"],
        "min": ["a <= b", "a > b"],
        "where": ["0", "a != 0", "a == 0"],
        "sqrt": ["finite(0.5 / r)"],
        "exp": ["r"],
        "log": ["finite(1 / a)"],
        "log10": [f"finite({1 / np.log(10)} / a)"],
        "sin": ["cos(a)"],
        "cos": ["-sin(a)"],
        "tan": ["1 + r * r"],
        "asin": ["finite(1 / sqrt(1 - a * a))"],
        "acos": ["finite(-1 / sqrt(1 - a * a))"],
        "atan": ["1 / (1 + a * a)"],
        "sinh": ["cosh(a)"],
        "cosh": ["sinh(a)"],
        "tanh": ["1 - r * r"],
        "erf": [f"{2 / np.sqrt(np.pi)} * exp(-a * a)"],
    }
)

# An int is a node of the tape, and a float is a literal number.
Term = int | float


@dataclass(frozen=True)
class Dual:
    """A value, and its derivatives by those states on which it depends."""

    value: Term
    slopes: Mapping[int, Term] = field(default_factory=dict)


@dataclass(frozen=True)
class Program:
    """Rows of (instruction, destination, a, b, c), over registers that begin with the inputs."""

    code: np.ndarray
    registers: np.ndarray  # starting values, which hold the literals
    results: np.ndarray  # the register of each result


def _is(term: Term, literal: float) -> bool:
    return isinstance(term, float) and term == literal


class Tape:
    """Records instructions, leaving out repeats and arithmetic on zeros and ones."""

    def __init__(self, n_inputs: int) -> None:
        self._n_inputs = n_inputs
        self._nodes: list[tuple[str, tuple[Term, ...]]] = [("input", ())] * n_inputs
        self._known: dict[str, int] = {}

    def apply(self, operation: str, *terms: Term) -> Term:
        if operation in _REWRITES:
            return self._by_rule(_REWRITES[operation][0], terms)
        if (simpler := self._simplified(operation, *terms)) is not None:
            return simpler
        # As keys, node 1 and the number 1.0 are equal; their spellings are not.
        node = self._known.setdefault(repr((operation, terms)), len(self._nodes))
        if node == len(self._nodes):
            self._nodes.append((operation, terms))
        return node

    def _simplified(self, operation: str, a: Term, b: Term = 0.0, c: Term = 0.0) -> Term | None:
        if operation in ("+*", "-*"):
            if (
                _is(b, 0)
                or _is(c, 0)
                or _is(b, 1)
                or _is(c, 1)
                or (_is(a, 0) and operation == "+*")
            ):
                return self.apply(operation[0], a, self.apply("*", b, c))
        elif operation in ("+", "-", "*") and isinstance(a, float) and isinstance(b, float):
            return float(OPERATIONS[operation](a, b))
        elif operation == "*" and (_is(a, 0) or _is(b, 0)):
            return 0.0
        elif (operation == "*" and _is(a, 1)) or (operation == "+" and _is(a, 0)):
            return b
        elif (operation in ("*", "**") and _is(b, 1)) or (operation in ("+", "-") and _is(b, 0)):
            return a
        elif operation == "**" and isinstance(b, float) and b in (2, 3, 4):
            return self.apply("*", a, self.apply("**", a, b - 1))
        return None

    def _by_rule(self, rule: Formula, terms: Sequence[Term], result: Term = 0.0) -> Term:
        scope = {name: Dual(term) for name, term in zip("abc", terms, strict=False)}
        return self.record(rule, scope | {"r": Dual(result)}).value

    def record(self, formula: Formula, scope: Mapping[str, Dual]) -> Dual:
        """Record a formula, and by the chain rule its derivatives."""
        if formula.operation == "name":
            return scope[str(formula.value)]
        if formula.operation == "number":
            return Dual(float(formula.value))
        operands = [self.record(operand, scope) for operand in formula.operands]
        terms = [operand.value for operand in operands]
        value = self.apply(formula.operation, *terms)
        slopes: dict[int, Term] = {}
        for operand, rule in zip(operands, _PARTIALS.get(formula.operation, ()), strict=False):
            for state, slope in operand.slopes.items():
                partial = self._by_rule(rule, terms, value)
                if formula.operation == "where":
                    # The branch that is not taken may be undefined.
                    slope = self.apply("finite", slope)
                slopes[state] = self.apply("+*", slopes.get(state, 0.0), partial, slope)
        return Dual(value, slopes)

    def program(self, results: Sequence[Term]) -> Program:
        """Keep what the results need, and reuse registers so that they stay in cache."""
        last_use = {term: len(self._nodes) for term in results if isinstance(term, int)}
        for node in reversed(range(len(self._nodes))):
            if node in last_use:
                for term in self._nodes[node][1]:
                    if isinstance(term, int):
                        last_use.setdefault(term, node)

        registers = [0.0] * self._n_inputs
        places = {repr(node): node for node in range(self._n_inputs)}

        def place_of(term: Term) -> int:
            if repr(term) not in places:
                places[repr(term)] = len(registers)
                registers.append(term if isinstance(term, float) else 0.0)
            return places[repr(term)]

        code: list[list[int]] = []
        free: list[int] = []
        for node in sorted(node for node in last_use if node >= self._n_inputs):
            operation, terms = self._nodes[node]
            if free:
                places[repr(node)] = free.pop()
            sources = [place_of(term) for term in (*terms, terms[0], terms[0])[:3]]
            code.append([INSTRUCTIONS.index(operation), place_of(node), *sources])
            for term in {term for term in terms if isinstance(term, int)}:
                if term >= self._n_inputs and last_use[term] == node:
                    free.append(place_of(term))
        outputs = np.array([place_of(term) for term in results], dtype=np.intp)
        return Program(np.array(code, dtype=np.uint32), np.array(registers), outputs)
