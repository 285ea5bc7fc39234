"""Expression graphs and networks as SMT-LIB constraints in linear real arithmetic.

Every term stands for the number that floating-point evaluation really gives, and every constraint is true of those
numbers. So each real execution is a model of the query, and `unsat` is a proof. The converse does not hold: rounding
and enclosures of curved functions admit further models, which is why each is replayed.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np

from saferl.bounds import affine, lines
from saferl.bounds.affine import Affine
from saferl.bounds.graph import SMOOTH, enclose_all
from saferl.bounds.linearization import ACTIVATIONS, LayerBounds, activation_error
from saferl.bounds.rounding import FLOAT32, FLOAT64, TINY, TINY32
from saferl.core.expr import Op
from saferl.core.network import Activation, Layer
from saferl.core.program import Program

#: Zero in a proof. A positive value asks for a model in which no decision is close, and which therefore replays.
MARGIN = "margin"
_EXACT = {
    Op.NEG: "(- {0})",
    Op.ABS: "(ite (< {0} 0.0) (- {0}) {0})",
    Op.MIN: "(ite (< {0} {1}) {0} {1})",
    Op.MAX: "(ite (< {0} {1}) {1} {0})",
    Op.LT: "(ite (< {0} {1}) 1.0 0.0)",
    Op.LE: "(ite (<= {0} {1}) 1.0 0.0)",
    Op.EQ: "(ite (= {0} {1}) 1.0 0.0)",
    Op.NOT: "(ite (= {0} 0.0) 1.0 0.0)",
    Op.WHERE: "(ite (= {0} 0.0) {2} {1})",
}
_ONE = "1.0"
# Binary digits kept of a sum's factors. Z3 computes in exact fractions, and long ones slow it down.
_DIGITS = 22
_MAX_FLOORS = 64


class UnboundedError(Exception):
    """Some value has no finite bounds, so its rounding cannot be enclosed."""


class Term(NamedTuple):
    """A value within `slack` of `sum(factor * symbol)`, and its enclosure with a batch of one.

    Linear operations are done here and not by Z3, which computes in exact fractions and is slowed by every variable.
    """

    factors: Mapping[str, float]
    slack: float
    bounds: Affine

    @property
    def ends(self) -> tuple[float, float]:
        return self.bounds.low.item(), self.bounds.high.item()

    @property
    def size(self) -> float:
        return float(np.maximum(-self.bounds.low, self.bounds.high).item())


def fixed(value: float) -> Term:
    return Term({_ONE: value}, 0.0, affine.constant(value))


def number(value: float) -> str:
    """The exact value of a float."""
    if not math.isfinite(value):
        raise UnboundedError
    top, bottom = abs(value).as_integer_ratio()
    text = f"{top}.0" if bottom == 1 else f"(/ {top}.0 {bottom}.0)"
    return f"(- {text})" if value < 0 else text


def _unit(value: float, bits: int) -> float:
    """The power of two that gives `value` so many binary digits."""
    if not math.isfinite(value):
        raise UnboundedError
    return 2.0 ** (max(math.frexp(value)[1], -100) - bits)


def _above(value: float, bits: int = 16) -> float:
    """A slightly larger number with few digits."""
    unit = _unit(value, bits)
    return math.ceil(value / unit) * unit


class Query:
    """With `presolve`, whatever bounds decide is replaced by its value. A curved function is cut into as many as
    `segments` pieces, until its enclosure is within `tolerance`."""

    def __init__(self, *, presolve: bool, segments: int, tolerance: float) -> None:
        self.lines = ["(set-logic QF_LRA)", f"(declare-const {MARGIN} Real)"]
        self.presolve = presolve
        self._segments = segments
        self._tolerance = tolerance
        self._sizes = {_ONE: 1.0}

    def declare(self, bounds: Affine, name: str = "") -> Term:
        symbol = self._symbol(name)
        self.lines.append(f"(declare-const {symbol} Real)")
        return self._term(symbol, bounds)

    def define(self, text: str, sort: str, name: str = "") -> str:
        symbol = self._symbol(name)
        self.lines.append(f"(define-fun {symbol} () {sort} {text})")
        return symbol

    def require(self, text: str) -> None:
        self.lines.append(f"(assert {text})")

    def anywhere_in(self, bounds: Affine, name: str = "") -> Term:
        term = self.declare(bounds, name)
        self.require(_within(self.text(term), *term.ends))
        return term

    def named(self, term: Term, name: str = "") -> Term:
        """The same value as one symbol."""
        if term.slack == 0:
            return self._term(self.define(self.text(term), "Real", name), term.bounds)
        result = self.declare(term.bounds, name)
        self.require(self._close(self.text(result), term))
        return result

    def text(self, term: Term) -> str:
        """An expression for exactly this value."""
        if term.slack != 0:
            return self.text(self.named(term))
        return _sum(term.factors)

    def run(self, program: Program, inputs: Sequence[Term]) -> list[Term]:
        enclosures = enclose_all(program, [term.bounds for term in inputs])
        terms: list[Term] = []
        for (op, args, value), bounds in zip(program.instructions, enclosures, strict=True):
            if op is Op.VAR:
                terms.append(inputs[int(value)])
            elif op is Op.CONST or (self.presolve and bounds.low.item() == bounds.high.item()):
                terms.append(fixed(bounds.low.item()))
            elif not bounds.finite.item():
                # It may overflow, which no real number does.
                raise UnboundedError
            else:
                for arg in args if op in _EXACT else ():
                    # Each use of a value must see the same symbol, or Z3 could round it differently for each.
                    terms[arg] = self.named(terms[arg]) if terms[arg].slack else terms[arg]
                terms.append(self._operation(op, [terms[arg] for arg in args], bounds))
        return [terms[position] for position in program.outputs]

    def network(self, layers: Sequence[Layer], bounds: Sequence[LayerBounds], inputs: Sequence[Term]) -> list[Term]:
        """A layer is kept as `matrix @ symbols`, give or take `slack`, so that a fixed neuron needs no variable."""
        symbols = [_ONE, *(self.text(self.named(term)) for term in inputs)]
        matrix, slack = np.eye(len(symbols))[1:], np.zeros(len(inputs))
        for layer, known in zip(layers, bounds, strict=True):
            weight, earlier = layer.weight.astype(np.float64), list(symbols)
            terms = np.abs(matrix) @ np.array([self._sizes[symbol] for symbol in earlier])
            slack = np.abs(weight) @ (slack + FLOAT64 * len(slack) * terms) + known.rounding[:, 0]
            matrix = weight @ matrix
            matrix[:, 0] += layer.bias
            slope, offset, error = known.slope[:, 0], known.offset[:, 0], known.error[:, 0]
            linear = error <= (0.0 if layer.activation is Activation.RELU else self._tolerance / 16)
            linear &= (self.presolve or layer.activation is Activation.IDENTITY) and layer is not layers[-1]
            outputs = []
            for neuron in np.flatnonzero(~linear):
                factors = dict(zip(earlier, matrix[neuron].tolist(), strict=True))
                total = Term(factors, slack[neuron], affine.interval(known.low[neuron], known.high[neuron]))
                outputs.append(self._activation(layer.activation, self.named(total)))
            symbols += map(self.text, outputs)
            matrix = np.hstack([matrix * (slope * linear)[:, None], np.eye(len(linear))[:, ~linear]])
            matrix[:, 0] += offset * linear
            slack = (slope * slack + error) * linear
        return outputs

    def _symbol(self, name: str) -> str:
        # Only these characters may not stand in a quoted symbol.
        label = name.replace("|", "/").replace("\\", "/")
        return f"|{label}|" if name else f"v{len(self.lines)}"

    def _term(self, symbol: str, bounds: Affine) -> Term:
        term = Term({symbol: 1.0}, 0.0, bounds)
        self._sizes[symbol] = term.size
        return term

    def _weight(self, factors: Mapping[str, float]) -> float:
        return sum(abs(factor) * self._sizes[symbol] for symbol, factor in factors.items())

    def _combine(self, parts: Sequence[tuple[float, Term]], slack: float, bounds: Affine) -> Term:
        """`sum(weight * term)` give or take `slack`, as float64 computes it, there and here."""
        factors: defaultdict[str, float] = defaultdict(float)
        for weight, term in parts:
            slack += abs(weight) * (term.slack + FLOAT64 * (self._weight(term.factors) + term.slack)) + TINY
            for symbol, factor in term.factors.items():
                factors[symbol] += weight * factor
        return Term(dict(factors), slack * (1 + FLOAT64), bounds)

    def _close(self, text: str, term: Term) -> str:
        """Says that `text` is within the term's slack of its sum. The factors are shortened, at the cost of slack."""
        weight = self._weight(term.factors)
        units = {symbol: _unit(weight / (self._sizes[symbol] + TINY32), _DIGITS) for symbol in term.factors}
        short = {symbol: round(factor / units[symbol]) * units[symbol] for symbol, factor in term.factors.items()}
        lost = self._weight({symbol: factor - short[symbol] for symbol, factor in term.factors.items()})
        slack = _above((term.slack + lost) * (1 + 1e-9) + _unit(weight, _DIGITS + 4), bits=4)
        return _within(f"(- {text} {_sum(short)})", -slack, slack)

    def _activation(self, activation: Activation, total: Term) -> Term:
        if activation is Activation.IDENTITY:
            return total
        error = activation_error(activation)
        line = ACTIVATIONS[activation](total.bounds.low, total.bounds.high)
        bounds = affine.interval(line.low - error, line.high + error)
        if activation is Activation.RELU:
            return self._operation(Op.MAX, [total, fixed(0.0)], bounds)
        return self.named(self._curve(ACTIVATIONS[activation], total, error, bounds))

    def _operation(self, op: Op, args: Sequence[Term], bounds: Affine) -> Term:
        if op in _EXACT:
            texts = [self.text(arg) for arg in args]
            if op in (Op.LT, Op.LE) and any(arg.bounds.generators is not None for arg in args):
                self.require("(or (<= (+ {0} {2}) {1}) (<= (+ {1} {2}) {0}))".format(*texts, MARGIN))
            return self._term(self.define(_EXACT[op].format(*texts), "Real"), bounds)
        if op in SMOOTH:
            return self._curve(SMOOTH[op], args[0], 0.0, bounds)
        if op is Op.FLOOR:
            return self._floor(args[0], bounds)
        if op is Op.FLOAT32:
            return self._combine([(1.0, args[0])], FLOAT32 * args[0].size + TINY32, bounds)
        if op in (Op.ADD, Op.SUB):
            return self._combine([(1.0, args[0]), (1.0 if op is Op.ADD else -1.0, args[1])], 0.0, bounds)
        if op is Op.MUL:
            return self._product(args[0], args[1], bounds)
        with np.errstate(all="ignore"):
            inverse = self._curve(lines.reciprocal, args[1], 0.0, affine.apply(lines.reciprocal, args[1].bounds))
        return self._product(args[0], inverse, bounds)

    def _product(self, a: Term, b: Term, bounds: Affine) -> Term:
        """With any x and y, a * b = x * b + y * a - x * y + (a - x)(b - y).

        About the middles the last term is small. At the ends its sign is known, which gives McCormick's planes.
        """

        def plane(x: float, y: float, slack: float) -> Term:
            return self._combine([(x, b), (y, a), (-x, fixed(y))], slack + FLOAT64 * a.size * b.size, bounds)

        rest = (a.ends[1] - a.ends[0]) * (b.ends[1] - b.ends[0]) / 4
        if rest <= self._tolerance:
            return plane(sum(a.ends) / 2, sum(b.ends) / 2, rest)
        a, b, result = self.named(a), self.named(b), self.declare(bounds)
        for (i, x), (j, y) in product(enumerate(a.ends), enumerate(b.ends)):
            side = self.text(plane(x, y, 0.0))
            self.require(f"({'>=' if i == j else '<='} {self.text(result)} {side})")
        return result

    def _curve(self, rule: lines.Rule, x: Term, extra: float, bounds: Affine) -> Term:
        def line(low: float, high: float) -> Term:
            with np.errstate(all="ignore"):
                slope, offset, error, _, _ = (part.item() for part in rule(np.array(low), np.array(high)))
            return self._combine([(slope, x), (offset, fixed(1.0))], error + extra, bounds)

        whole = line(*x.ends)
        # Halving a segment quarters its error.
        count = min(self._segments, math.ceil(math.sqrt(_above(whole.slack) / self._tolerance)))
        if count <= 1:
            return whole
        x, result = self.named(x), self.declare(bounds)
        cuts = np.linspace(*x.ends, count + 1).tolist()
        self.require(_within(self.text(x), -_above(-cuts[0]), _above(cuts[-1])))
        self.require(self._close(self.text(result), line(*x.ends)))
        for left, right in pairwise([cuts[0], *(min(_above(cut), cuts[-1]) for cut in cuts[1:-1]), cuts[-1]]):
            ranges = [f"(<= {number(left)} {self.text(x)})"] * (left > cuts[0])
            ranges += [f"(<= {self.text(x)} {number(right)})"] * (right < cuts[-1])
            self.require(f"(=> {all_of(ranges)} {self._close(self.text(result), line(left, right))})")
        return result

    def _floor(self, x: Term, bounds: Affine) -> Term:
        result = self.declare(bounds)
        whole, value = self.text(result), self.text(x)
        self.require(f"(and (<= {whole} {value}) (< {value} (+ {whole} 1.0)))")
        low, high = result.ends
        if high - low < _MAX_FLOORS:
            self.require(any_of([f"(= {whole} {number(step)})" for step in range(int(low), int(high) + 1)]))
        return result


def _sum(factors: Mapping[str, float]) -> str:
    parts = [
        symbol if factor == 1 else number(factor) if symbol == _ONE else f"(* {number(factor)} {symbol})"
        for symbol, factor in factors.items()
        if factor
    ]
    return f"(+ {' '.join(parts)})" if len(parts) > 1 else "".join(parts) or "0.0"


def _within(text: str, low: float, high: float) -> str:
    return f"(<= {number(low)} {text} {number(high)})"


def any_of(texts: Sequence[str]) -> str:
    return f"(or false {' '.join(texts)})" if texts else "false"


def all_of(texts: Sequence[str]) -> str:
    return f"(and true {' '.join(texts)})" if texts else "true"
