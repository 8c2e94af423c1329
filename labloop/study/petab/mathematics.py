"""The mathematics of SBML and of PEtab's tables, as formulas. No text is ever run as code."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce

import libsbml

from labloop.core.errors import InputError
from labloop.models.formula import FUNCTIONS, Formula, number, parse_formula, symbol

# The design variables, under names that no identifier can have.
TIME, CONDITION, OBSERVED = "<time>", "<condition>", "<observable>"
ZERO, ONE = number(0), number(1)
# Functions that call functions can make a short file stand for an endless formula.
MAX_TERMS = 20_000
# Longer chains of terms or cases are halved, so that no formula nests too deeply.
_LONGEST_CHAIN = 50

# Operations on any number of operands, and their value on none.
_FOLDED = {"plus": ("+", 0), "times": ("*", 1), "and": ("and", 1), "or": ("or", 0)}
_RELATIONS = {"eq": "==", "neq": "!=", "lt": "<", "leq": "<=", "gt": ">", "geq": ">="}
_RECIPROCALS = {"sec": "cos", "csc": "sin", "cot": "tan"}
_RECIPROCALS |= {f"{name}h": f"{other}h" for name, other in _RECIPROCALS.items()}
# Other functions in terms of a study's own, by their name and number of operands.
_TEMPLATES = {
    key: parse_formula(text, "ab", "")
    for key, text in {
        **{(name, 1): f"{name}(a)" for name, (count, _) in FUNCTIONS.items() if count == 1},
        **{(f"arc{name}", 1): f"a{name}(a)" for name in ("sin", "cos", "tan")},
        **{(name, 1): f"1 / {other}(a)" for name, other in _RECIPROCALS.items()},
        ("minus", 1): "-a",
        ("minus", 2): "a - b",
        ("divide", 2): "a / b",
        ("power", 2): "a ^ b",
        ("pow", 2): "a ^ b",
        ("root", 2): "b ^ (1 / a)",
        ("ln", 1): "log(a)",
        ("log", 2): "log(b) / log(a)",
        ("log2", 1): "log(a) / log(2)",
        ("sign", 1): "(a > 0) - (a < 0)",
        ("arcsinh", 1): "log(a + sqrt(a ^ 2 + 1))",
        ("arccosh", 1): "log(a + sqrt(a ^ 2 - 1))",
        ("arctanh", 1): "log((1 + a) / (1 - a)) / 2",
        ("not", 1): "not a",
        ("xor", 2): "(not a) != (not b)",
        ("implies", 2): "not a or b",
    }.items()
}
_OPERATORS = {
    libsbml.AST_PLUS: "plus",
    libsbml.AST_MINUS: "minus",
    libsbml.AST_TIMES: "times",
    libsbml.AST_DIVIDE: "divide",
    libsbml.AST_POWER: "power",
    libsbml.AST_FUNCTION_ROOT: "root",
    libsbml.AST_FUNCTION_LOG: "log",
    libsbml.AST_FUNCTION_DELAY: "delay",
    libsbml.AST_FUNCTION_RATE_OF: "rateOf",
}
_CONSTANTS = {
    libsbml.AST_NAME_TIME: symbol(TIME),
    libsbml.AST_NAME_AVOGADRO: number(6.02214179e23),  # the value that SBML fixes
    libsbml.AST_CONSTANT_E: number(math.e),
    libsbml.AST_CONSTANT_PI: number(math.pi),
    libsbml.AST_CONSTANT_TRUE: ONE,
    libsbml.AST_CONSTANT_FALSE: ZERO,
}


def apply(operation: str, *operands: Formula) -> Formula:
    """Join operands from the left. Factors and divisors of 1 are left out."""
    if operation in ("*", "/"):
        operands = (operands[0], *(each for each in operands[1:] if each != ONE))
    if operation == "*" and operands[0] == ONE and len(operands) > 1:
        operands = operands[1:]
    if len(operands) > _LONGEST_CHAIN:
        half = len(operands) // 2
        operands = (apply(operation, *operands[:half]), apply(operation, *operands[half:]))
    return reduce(lambda left, right: Formula(operation, (left, right)), operands)


def balance(gains: Sequence[Formula], losses: Sequence[Formula]) -> Formula:
    """Return the sum of the gains, less the sum of the losses."""
    if not losses:
        return apply("+", *gains) if gains else ZERO
    lost = apply("+", *losses)
    return apply("-", apply("+", *gains), lost) if gains else Formula("negative", (lost,))


def substituted(formula: Formula, values: Mapping[str, Formula]) -> Formula:
    if formula.operation == "name":
        return values.get(str(formula.value), formula)
    operands = tuple([substituted(each, values) for each in formula.operands])
    return Formula(formula.operation, operands, formula.value)


def is_among(variable: str, words: Iterable[str]) -> Formula:
    tests = [Formula("==", (symbol(variable), Formula("word", value=word))) for word in words]
    return apply("or", *tests) if tests else ZERO


def chosen(variable: str, cases: Mapping[str, Formula]) -> Formula:
    """Return a formula that gives each case's value, and ends with the most common."""
    groups: dict[Formula, list[str]] = {}
    for word, value in cases.items():
        groups.setdefault(value, []).append(word)
    if len(groups) > _LONGEST_CHAIN:
        words = list(cases)
        halves = words[: len(words) // 2], words[len(words) // 2 :]
        parts = [chosen(variable, {word: cases[word] for word in half}) for half in halves]
        return Formula("where", (is_among(variable, halves[0]), *parts))
    result = max(groups, key=lambda value: len(groups[value]))
    del groups[result]
    for value, words in reversed(groups.items()):
        result = Formula("where", (is_among(variable, words), value, result))
    return result


def _comparison(operation: str, left: Formula, right: Formula) -> Formula:
    """Write time - on < 0 as time < on, which makes the solver end a step exactly there."""
    mirrored = operation.translate(str.maketrans("<>", "><"))
    if TIME in right.names and TIME not in left.names:
        return _comparison(mirrored, right, left)
    if TIME in left.names and TIME not in right.names:
        match left.operation, left.operands:
            case "negative", (inner,):
                return _comparison(mirrored, inner, Formula("negative", (right,)))
            case "+", (first, second) if TIME not in first.names:
                return _comparison(operation, second, apply("-", right, first))
            case "+", (first, second) if TIME not in second.names:
                return _comparison(operation, first, apply("-", right, second))
            case "-", (first, second) if TIME not in first.names:
                rest = first if right == ZERO else apply("-", first, right)
                return _comparison(mirrored, second, rest)
            case "-", (first, second) if TIME not in second.names:
                rest = second if right == ZERO else apply("+", second, right)
                return _comparison(operation, first, rest)
    return Formula(operation, (left, right))


def _call(name: str, operands: Sequence[Formula], place: str) -> Formula:
    if name in _FOLDED:
        operation, empty = _FOLDED[name]
        return apply(operation, *operands) if operands else number(empty)
    if name in ("min", "max") and operands:
        return apply(name, *operands)
    if name in _RELATIONS and len(operands) > 1:
        pairs = zip(operands, operands[1:], strict=False)
        return apply("and", *(_comparison(_RELATIONS[name], *pair) for pair in pairs))
    if name == "piecewise" and operands:
        # Where no piece applies the value is undefined, and the simulation fails.
        result = operands[-1] if len(operands) % 2 else apply("/", ZERO, ZERO)
        for value, test in reversed(list(zip(operands[::2], operands[1::2], strict=False))):
            result = Formula("where", (test, value, result))
        return result
    if template := _TEMPLATES.get((name, len(operands))):
        return substituted(template, dict(zip("ab", operands, strict=False)))
    raise InputError(
        f"{place}: the function {name} of {len(operands)} argument(s) is not supported; write the "
        "formula without it"
    )


Scope = Mapping[str, Callable[[], Formula]]


@dataclass
class MathReader:
    """Reads one piece of a model's MathML, with its function definitions written out."""

    model: libsbml.Model
    place: str
    n_terms: int = field(default=0, init=False)

    def read(self, node: libsbml.ASTNode | None, arguments: Scope) -> Formula:
        self.n_terms += 1
        if node is None:
            raise InputError(f"{self.place}: it has no math; add the formula")
        if self.n_terms > MAX_TERMS:
            raise InputError(
                f"{self.place}: a formula may have at most {MAX_TERMS} terms; simplify it"
            )
        kind = node.getType()
        if kind in _CONSTANTS:
            return _CONSTANTS[kind]
        if node.isNumber():
            # libSBML multiplies a mantissa by a power of ten, which spoils the last digit.
            is_product = kind == libsbml.AST_REAL_E
            value = float(f"{node.getValue():.15g}") if is_product else node.getValue()
            return number(value) if math.isfinite(value) else apply("/", _sign(value), ZERO)
        name = _OPERATORS.get(kind) or node.getName()
        if kind == libsbml.AST_NAME:
            return arguments[name]() if name in arguments else symbol(name)
        children = [node.getChild(index) for index in range(node.getNumChildren())]
        if kind != libsbml.AST_FUNCTION:
            return _call(name, [self.read(each, arguments) for each in children], self.place)

        function = self.model.getFunctionDefinition(name)
        if function is None or function.getNumArguments() != len(children):
            raise InputError(
                f"{self.place}: define a function {name} of {len(children)} argument(s)"
            )
        bound = {
            function.getArgument(index).getName(): partial(self.read, child, arguments)
            for index, child in enumerate(children)
        }
        return self.read(function.getBody(), bound)


def _sign(value: float) -> Formula:
    return number((value > 0) - (value < 0))


_WORD = re.compile(r"(?<![\w.])[A-Za-z_]\w*(\s*\()?|&&|\|\|", re.ASCII)
_LOGIC = {"&&": " and ", "||": " or "}
# The order of a two-argument logarithm's arguments differs between tools.
_TABLE_CALLS = {
    **{name: (count,) for name, count in _TEMPLATES if name not in (*FUNCTIONS, "minus")},
    **{name: tuple(range(2, 100)) for name in ("piecewise", "min", "max")},
}


def table_formula(text: str, place: str) -> Formula:
    """Read a formula of the observables table. The caller looks its names up."""
    names: list[str] = []

    def hidden(hit: re.Match[str]) -> str:
        """Number the names, since some are keywords to a study's parser."""
        if hit[1] or hit[0] in _LOGIC:
            return _LOGIC.get(hit[0], hit[0])
        names.append(hit[0])
        return f"x{len(names) - 1}"

    def translated(formula: Formula) -> Formula:
        if formula.operation == "name":
            return symbol(names[int(str(formula.value)[1:])])
        operands = [translated(each) for each in formula.operands]
        if formula.operation in _TABLE_CALLS:
            return _call(formula.operation, operands, place)
        return Formula(formula.operation, tuple(operands), formula.value)

    numbered = _WORD.sub(hidden, text)
    known = [f"x{index}" for index in range(len(names))]
    try:
        return translated(parse_formula(numbered, known, place, calls=_TABLE_CALLS))
    except InputError as error:
        raise InputError(str(error).replace(repr(numbered[:80]), repr(text[:80]))) from None
