"""Reads a VNN-LIB property: linear constraints on inputs `X_i` and outputs `Y_j`, under `and`, `or` and `not`.

Numbers stay exact fractions throughout.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import reduce
from itertools import chain, pairwise, product
from typing import NamedTuple, TypeAlias

from saferl.core.errors import SafeRLError, did_you_mean, require

MAX_DEPTH = 100
MAX_CASES = 100_000
_MAX_CONSTRAINTS = 20_000_000
_MAX_BITS = 20_000
_TOKEN = re.compile(r"[()\n]|;[^\n]*|[^\s();]+")
_NUMBER = re.compile(r"[-+]?(\d{1,1100}(\.\d{0,1100})?|\.\d{1,1100})([eE][-+]?\d{1,3})?", re.ASCII)
_VARIABLE = re.compile(r"[XY]_(0|[1-9]\d{0,8})", re.ASCII)
_IGNORED = ("set-logic", "set-info", "set-option", "check-sat", "get-model", "exit")
_OPPOSITE = {"<=": ">", "<": ">=", ">=": "<", ">": "<="}

_Term: TypeAlias = "str | list[_Term]"
#: Factors by the name of their variable. The constant has the empty name.
_Sum = dict[str, Fraction]


class Constraint(NamedTuple):
    """`sum(factor * variable) <= limit`, or `<` if strict. The factors are whole numbers."""

    factors: tuple[tuple[str, int], ...]
    limit: Fraction
    strict: bool

    def holds(self, values: dict[str, Fraction]) -> bool:
        total = sum(factor * values[name] for name, factor in self.factors)
        return total < self.limit if self.strict else total <= self.limit


Case = tuple[Constraint, ...]


@dataclass(frozen=True)
class Property:
    inputs: int
    outputs: int
    #: It is satisfiable if some input meets all the constraints of some case.
    cases: Sequence[Case]


def parse_property(text: str) -> Property:
    declared: set[str] = set()
    asserted: list[list[Case]] = []
    for line, command in _commands(text):
        try:
            match command:
                case ["assert", formula]:
                    asserted.append(_cases(formula, declared))
                case ["declare-const", str(name), sort] | ["declare-fun", str(name), [], sort]:
                    require(
                        _VARIABLE.fullmatch(name) is not None and sort == "Real",
                        f"cannot declare {_show(command)}. Variables are X_0, X_1, ... and Y_0, Y_1, ..., all Real.",
                    )
                    declared.add(name)
                case [head, *_] if head in _IGNORED:
                    pass
                case _:
                    raise SafeRLError(f"{_show(command)} is not a declare-const or an assert of VNN-LIB 1.0.")
        except SafeRLError as error:
            raise SafeRLError(f"line {line}: {error}") from error
    inputs, outputs = (sum(name[0] == kind for name in declared) for kind in "XY")
    require(inputs > 0 and outputs > 0, "it must declare inputs X_0, X_1, ... and outputs Y_0, Y_1, ....")
    for name in (*(f"X_{index}" for index in range(inputs)), *(f"Y_{index}" for index in range(outputs))):
        require(name in declared, f"{name} is not declared. Number the variables from 0, without gaps.")
    return Property(inputs, outputs, _all_of(asserted))


def _commands(text: str) -> list[tuple[int, _Term]]:
    """Each with the line on which it begins."""
    commands: list[tuple[int, _Term]] = []
    stack: list[list[_Term]] = []
    line = began = 1
    for token in _TOKEN.findall(text):
        if token == "\n":
            line += 1
        elif token == "(":
            began = began if stack else line
            stack.append([])
            if len(stack) > MAX_DEPTH:
                raise SafeRLError(f"line {line}: brackets are nested more than {MAX_DEPTH} deep.")
        elif token[0] != ";":
            if not stack:
                raise SafeRLError(f"line {line}: {token[:40]!r} stands outside any command. A comment begins with ;")
            term = stack.pop() if token == ")" else token
            if stack:
                stack[-1].append(term)
            else:
                commands.append((began, term))
    require(not stack, f"line {began}: this bracket is never closed.")
    return commands


def _cases(formula: _Term, declared: set[str], negated: bool = False) -> list[Case]:
    """The disjunctive normal form."""
    match formula:
        case "true" | "false":
            return [()] if (formula == "true") != negated else []
        case ["not", inner]:
            return _cases(inner, declared, not negated)
        case ["=>", premise, conclusion]:
            return _cases(["or", ["not", premise], conclusion], declared, negated)
        case ["=", left, right]:
            return _cases(["and", ["<=", left, right], [">=", left, right]], declared, negated)
        case ["and" | "or" as head, _, *_]:
            parts = [_cases(part, declared, negated) for part in formula[1:]]
            return _all_of(parts) if (head == "and") != negated else _any_of(parts)
        case [str(head), _, _, *_] if head in _OPPOSITE:
            sums = [_sum(side, declared) for side in formula[1:]]
            links = [_compare(_OPPOSITE[head] if negated else head, *pair) for pair in pairwise(sums)]
            return [(link,) for link in links] if negated else [tuple(links)]
    raise SafeRLError(f"{_show(formula)} is not a comparison of two terms, nor an and, or, not or => of such.")


def _any_of(parts: Sequence[list[Case]]) -> list[Case]:
    _check_size(sum(map(len, parts)), sum(len(case) for part in parts for case in part))
    return list(chain(*parts))


def _all_of(parts: Sequence[list[Case]]) -> list[Case]:
    count = math.prod(map(len, parts))
    _check_size(count, count * sum(max(map(len, part), default=0) for part in parts))
    return [tuple(chain(*choice)) for choice in product(*parts)]


def _check_size(cases: int, constraints: int) -> None:
    require(
        cases <= MAX_CASES and constraints <= _MAX_CONSTRAINTS,
        f"multiplied out, it has over {MAX_CASES} cases or {_MAX_CONSTRAINTS} constraints. Split it into several.",
    )


def _compare(relation: str, left: _Sum, right: _Sum) -> Constraint:
    small, large = (left, right) if relation[0] == "<" else (right, left)
    gap = _add([small, {name: -factor for name, factor in large.items()}])
    limit = -gap.pop("", Fraction(0))
    scale = math.lcm(*(factor.denominator for factor in gap.values()))
    factors = tuple((name, int(factor * scale)) for name, factor in gap.items() if factor)
    return Constraint(factors, limit * scale, "=" not in relation)


def _sum(term: _Term, declared: set[str]) -> _Sum:
    match term:
        case str() if term in declared:
            return {term: Fraction(1)}
        case str():
            if not _NUMBER.fullmatch(term):
                raise SafeRLError(
                    f"{term[:40]!r} is no number and no declared variable. {did_you_mean(term, declared)}"
                )
            return {"": Fraction(term)}
        case ["+" | "-" | "*" | "/" as head, _, *_]:
            first, *rest = (_sum(part, declared) for part in term[1:])
            if head == "+":
                return _add([first, *rest])
            if head == "-":
                return _add([first if rest else {}, _multiply(_add(rest or [first]), {"": Fraction(-1)})])
            if head == "/":
                require(all(part.keys() == {""} and part[""] for part in rest), "divide by numbers other than 0 only.")
                rest = [{"": 1 / part[""]} for part in rest]
            return reduce(_multiply, rest, first)
    raise SafeRLError(f"{_show(term)} is not a linear term made with + - * /.")


def _add(sums: Sequence[_Sum]) -> _Sum:
    total: _Sum = {}
    for name, factor in chain.from_iterable(map(dict.items, sums)):
        total[name] = _bounded(total[name] + factor) if name in total else factor
    return total


def _multiply(left: _Sum, right: _Sum) -> _Sum:
    left, right = (left, right) if right.keys() == {""} else (right, left)
    require(right.keys() == {""}, "a product of variables is not linear.")
    return {name: _bounded(factor * right[""]) for name, factor in left.items()}


def _bounded(number: Fraction) -> Fraction:
    require(max(map(int.bit_length, number.as_integer_ratio())) <= _MAX_BITS, "a number has too many digits.")
    return number


def _show(term: _Term) -> str:
    text = term if isinstance(term, str) else f"({' '.join(map(_show, term))})"
    return text if len(text) <= 60 else f"{text[:57]}..."
