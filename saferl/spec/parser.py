"""From the text of a formula to a `Formula`: names are resolved, constants computed, and types checked."""

import inspect
import math
import operator
from collections.abc import Callable, Iterable, Mapping
from functools import partial, reduce
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
from lark import Token, v_args
from lark.exceptions import VisitError
from lark.tree import Meta
from lark.visitors import Transformer_NonRecursive

from saferl.core import ops
from saferl.core.errors import SafeRLError, did_you_mean, require
from saferl.core.expr import Expr, Op, as_expr, var, variables
from saferl.core.program import Program
from saferl.spec.builder import COST, Builder
from saferl.spec.formula import Formula
from saferl.spec.grammar import error_at, syntax_tree
from saferl.spec.graph import FALSE, TRUE, UNBOUNDED, Graph, Predicate

_MAX_POWER = 1_000
_MAX_STEPS = 10**15
_UNARY: dict[str, Callable[[Expr], Expr]] = {
    "abs": abs, "sqrt": ops.sqrt, "exp": ops.exp, "log": ops.log, "sin": ops.sin, "cos": ops.cos, "tanh": ops.tanh,
    "floor": ops.floor,
}  # fmt: skip
_EXTREMES = {"min": ops.minimum, "max": ops.maximum}
_ARITHMETIC = {"+": operator.add, "*": operator.mul, "/": operator.truediv}
_SPELLINGS = {"≤": "<=", "≥": ">=", "≠": "!="}
_RELATIONS = {"<": Op.LT, ">": Op.LT, "<=": Op.LE, ">=": Op.LE, "==": Op.EQ, "!=": Op.EQ}


def parse(
    text: str,
    params: Mapping[str, float] | None = None,
    predicates: Mapping[str, Predicate | Callable[..., object]] | None = None,
    signals: Iterable[str] | None = None,
) -> Formula:
    """`params` are named constants. `predicates` are Python atoms; the arguments of a plain function name its signals.

    If `signals` is given, any other name is refused. Without it, any other name is taken to be a signal.
    """
    known = None if signals is None else dict.fromkeys(signals)
    constants = dict(params or {})
    functions = {name: _as_predicate(given) for name, given in (predicates or {}).items()}
    for name, value in constants.items():
        require(isinstance(value, Real) and math.isfinite(value), f"The param '{name}' must be a finite number.")
        require(name not in functions, f"'{name}' is both a param and a predicate. Rename one of them.")
    for name in (*constants, *functions):
        require(name not in (known or ()), f"'{name}' is already the name of a signal. Rename the param or predicate.")
    graph = _Reader(text, constants, functions, known)._read()
    return Formula(text.strip(), graph, partial(parse, text, constants, functions, graph.signals))


def _as_predicate(given: Predicate | Callable[..., object]) -> Predicate:
    if isinstance(given, Predicate):
        return given
    arguments = inspect.signature(given).parameters.values()
    return Predicate(given, [argument.name for argument in arguments if argument.default is argument.empty])


#: A number or the reference of a subformula, and where it stands in the text.
Term: TypeAlias = tuple[Expr | int, Meta]
#: The first step and, if it was given, the last.
Window: TypeAlias = tuple[tuple[int, ...], Meta]


def _with_place(rule: Callable[..., object], name: str, children: list[object], meta: Meta) -> tuple[object, Meta]:
    return rule(*children), meta


@v_args(wrapper=_with_place)
class _Reader(Transformer_NonRecursive[Token, Term]):
    """One method for each rule of the grammar. Each returns a number or a subformula, and is handed `Term`s."""

    def __init__(
        self,
        text: str,
        params: Mapping[str, float],
        predicates: Mapping[str, Predicate],
        signals: Mapping[str, None] | None,
    ) -> None:
        super().__init__(visit_tokens=False)
        self._text, self._params, self._predicates, self._signals = text, params, predicates, signals
        self._build = Builder()

    def iff(self, left: Term, right: Term) -> int:
        p, q = self._formula(left), self._formula(right)
        return self._build.all_of([self._build.any_of([p ^ 1, q]), self._build.any_of([p, q ^ 1])])

    def implies(self, left: Term, right: Term) -> int:
        return self._build.any_of([self._formula(left) ^ 1, self._formula(right)])

    def any_of(self, *terms: Term) -> int:
        return self._build.any_of(map(self._formula, terms))

    def all_of(self, *terms: Term) -> int:
        return self._build.all_of(map(self._formula, terms))

    def negate(self, term: Term) -> int:
        return self._formula(term) ^ 1

    def until(self, left: Term, window: Window | None, right: Term) -> int:
        return self._build.until(self._formula(left), self._formula(right), *self._range(window))

    def always(self, window: Window | None, term: Term) -> int:
        return self._build.always(self._formula(term), *self._range(window))

    def eventually(self, window: Window | None, term: Term) -> int:
        return self._build.until(TRUE, self._formula(term), *self._range(window))

    def next(self, window: Window | None, term: Term) -> int:
        return self._build.until(TRUE, self._formula(term), *self._offset(window))

    def weak_next(self, window: Window | None, term: Term) -> int:
        return self._build.always(self._formula(term), *self._offset(window))

    def window(self, *ends: Term | Token) -> tuple[int, ...]:
        return tuple(UNBOUNDED if isinstance(end, Token) else self._whole(end, 0, _MAX_STEPS, "step") for end in ends)

    def compare(self, *parts: Any) -> int:
        links = []
        for left, sign, right in zip(parts[:-1:2], parts[1::2], parts[2::2], strict=True):
            relation = _SPELLINGS.get(sign, sign)
            lower, upper = (right, left) if relation[0] == ">" else (left, right)
            text = f"{self._source(left)} {relation} {self._source(right)}"
            ref = self._build.compare(_RELATIONS[relation], self._number(lower), self._number(upper), text)
            links.append(ref ^ (relation == "!="))
        return self._build.all_of(links)

    def sum(self, first: Term, *rest: Any) -> Expr:
        value = self._number(first)
        for sign, term in zip(rest[::2], rest[1::2], strict=True):
            value = self._folded(_ARITHMETIC.get(sign, operator.sub)(value, self._number(term)), sign.start_pos)
        return value

    product = sum

    def signed(self, sign: Token, term: Term) -> Expr:
        value = self._number(term)
        if sign == "+":
            return value
        return as_expr(-value.value) if value.op is Op.CONST else -value

    def power(self, base: Term, exponent: Term) -> Expr:
        whole = self._whole(exponent, -_MAX_POWER, _MAX_POWER, "power")
        return self._folded(self._number(base) ** whole, base[1].start_pos)

    def number(self, digits: Token) -> Expr:
        return self._folded(as_expr(float(digits)), digits.start_pos)

    def truth(self, word: Token) -> int:
        return TRUE if word.lower() == "true" else FALSE

    def name(self, token: Token) -> Expr | int:
        name = token[1:-1] if token.type == "QUOTED" else token.replace(" ", "")
        if name in self._params:
            return as_expr(self._params[name])
        if name in self._predicates:
            for signal in self._predicates[name].signals:
                self._signal(signal, token, f"The predicate '{name}' reads the unknown signal")
            self._build.predicates[name] = self._predicates[name]
            return self._build.nonzero(var(name), name)
        if name == "pi" and name not in (self._signals or ()):
            return as_expr(math.pi)
        return self._signal(name, token, "Unknown signal")

    def call(self, token: Token, *terms: Term) -> Expr:
        name = token.lower()
        if name not in (functions := [*_EXTREMES, "total", *_UNARY]):
            advice = did_you_mean(name, [*functions, "G", "F", "X", "WX", "always", "eventually", "next", "not"])
            raise self._error(token.start_pos, f"Unknown function '{token}'", advice)
        arguments = [self._number(term) for term in terms]
        if (name in _EXTREMES) != (len(arguments) > 1):
            count = "two or more arguments" if name in _EXTREMES else "one argument"
            raise self._error(token.start_pos, f"{name} takes {count}")
        if name != "total":
            value = reduce(_EXTREMES[name], arguments) if name in _EXTREMES else _UNARY[name](arguments[0])
            return self._folded(value, token.start_pos)
        if not variables(arguments[0]).isdisjoint(self._build.totals):
            raise self._error(token.start_pos, "A total stands inside another total")
        return self._build.total(arguments[0])

    def _read(self) -> Graph:
        try:
            return self._build.graph(self._formula(self.transform(syntax_tree(self._text))))
        except VisitError as error:
            raise error.orig_exc from None

    def _signal(self, name: str, token: Token, problem: str) -> Expr:
        if self._signals is not None and name not in self._signals:
            advice = (
                "There is no cost here. For an environment, set env.cost_key to the entry of info that holds it."
                if name == COST
                else did_you_mean(name, [*self._signals, *self._params, *self._predicates])
            )
            raise self._error(token.start_pos, f"{problem} '{name}'", advice)
        self._build.signals.add(name)
        return var(name)

    def _formula(self, term: Term) -> int:
        return self._build.nonzero(term[0], self._source(term)) if isinstance(term[0], Expr) else term[0]

    def _number(self, term: Term) -> Expr:
        value = term[0] if isinstance(term[0], Expr) else self._build.condition(term[0])
        if value is None:
            raise self._error(term[1].start_pos, "A temporal formula or a budget stands where a number is needed")
        return value if isinstance(term[0], Expr) else self._folded(value, term[1].start_pos)

    def _folded(self, value: Expr, index: int | None) -> Expr:
        """The value itself or, if it is constant, its number."""
        if _has_variables(value):
            return value
        number = value.value if value.op is Op.CONST else float(Program([], [value])(np.empty((0, 1)))[0, 0])
        if not math.isfinite(number):
            raise self._error(index, f"A constant comes to {number}", "Constants must be finite.")
        return as_expr(number)

    def _whole(self, term: Term, least: int, most: int, noun: str) -> int:
        value = self._number(term)
        if value.op is not Op.CONST or not value.value.is_integer() or not least <= value.value <= most:
            advice = f"A {noun} is a constant whole number from {least:,} to {most:,}."
            raise self._error(term[1].start_pos, f"'{self._source(term)}' cannot be a {noun}", advice)
        return int(value.value)

    def _range(self, window: Window | None) -> tuple[int, ...]:
        if window is None:
            return 0, UNBOUNDED
        if len(window[0]) != 2 or window[0][0] > window[0][1]:
            advice = "Give the first step and then the last, as in [0,10]."
            raise self._error(window[1].start_pos, "The window is empty or lacks an end", advice)
        return window[0]

    def _offset(self, window: Window | None) -> tuple[int, int]:
        if window is None:
            return 1, 1
        if window[0][0] != window[0][-1]:
            advice = "Write X[3] for one step, F[1,3] for some step of a range, or G[1,3] for each."
            raise self._error(window[1].start_pos, "X and WX look at one step, but have a range", advice)
        return window[0][0], window[0][0]

    def _source(self, term: Term) -> str:
        return self._text[term[1].start_pos : term[1].end_pos]

    def _error(self, index: int | None, problem: str, advice: str = "") -> SafeRLError:
        return error_at(self._text, index or 0, problem, advice)


def _has_variables(value: Expr) -> bool:
    """Stops at the first, looking at the latest operand first, so that a long sum is not searched again and again."""
    stack, seen = [value], set()
    while stack:
        node = stack.pop()
        if node.op is Op.VAR:
            return True
        if id(node) not in seen:
            seen.add(id(node))
            stack += node.args
    return False
