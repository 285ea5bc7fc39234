"""Expression graphs and networks as SMT-LIB constraints in linear real arithmetic.

Every term stands for the number that floating-point evaluation really gives, and every constraint is true of those
numbers. So each real execution is a model of the query, and `unsat` is a proof. The converse does not hold: rounding
and enclosures of curved functions admit further models, which is why each is replayed.
"""

import math
from collections.abc import Sequence
from fractions import Fraction
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np

from saferl.bounds import affine, lines
from saferl.bounds.affine import Affine
from saferl.bounds.graph import SMOOTH, enclose_all
from saferl.bounds.linearization import ACTIVATIONS, LayerBounds, activation_error
from saferl.bounds.rounding import FLOAT32, FLOAT64, TINY32
from saferl.core.arrays import Floats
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
_MAX_FLOORS = 64


class UnboundedError(Exception):
    """Some value has no finite bounds, so its rounding cannot be enclosed."""


class Term(NamedTuple):
    """SMT-LIB text, and an enclosure of its value with a batch of one."""

    text: str
    bounds: Affine

    @property
    def ends(self) -> tuple[float, float]:
        return self.bounds.low.item(), self.bounds.high.item()

    @property
    def size(self) -> float:
        return max(map(abs, self.ends))


def number(value: float | Fraction) -> str:
    """The exact value of a float."""
    if not math.isfinite(value):
        raise UnboundedError
    ratio = Fraction(value)
    text = (
        f"{abs(ratio.numerator)}.0" if ratio.denominator == 1 else f"(/ {abs(ratio.numerator)}.0 {ratio.denominator}.0)"
    )
    return f"(- {text})" if ratio < 0 else text


def _above(value: float) -> float:
    """A slightly larger number with few digits. Z3 computes with exact fractions, and long ones slow it down."""
    if not math.isfinite(value):
        raise UnboundedError
    unit = 2.0 ** max(math.frexp(value)[1] - 16, -60)
    return math.ceil(value / unit) * unit


class Query:
    """With `presolve`, whatever bounds decide is replaced by its value. Curved functions are cut into as many as
    `segments` pieces, until their enclosure is within `tolerance`."""

    def __init__(self, *, presolve: bool, segments: int, tolerance: float) -> None:
        self.lines = ["(set-logic QF_LRA)", f"(declare-const {MARGIN} Real)"]
        self.presolve = presolve
        self._segments = segments
        self._tolerance = tolerance

    def declare(self, name: str = "", sort: str = "Real") -> str:
        symbol = self._symbol(name)
        self.lines.append(f"(declare-const {symbol} {sort})")
        return symbol

    def define(self, text: str, name: str = "", sort: str = "Real") -> str:
        symbol = self._symbol(name)
        self.lines.append(f"(define-fun {symbol} () {sort} {text})")
        return symbol

    def require(self, text: str) -> None:
        self.lines.append(f"(assert {text})")

    def anywhere_in(self, bounds: Affine, name: str = "") -> Term:
        term = Term(self.declare(name), bounds)
        self.require(_within(term.text, *term.ends))
        return term

    def run(self, program: Program, inputs: Sequence[Term]) -> list[Term]:
        enclosures = enclose_all(program, [term.bounds for term in inputs])
        terms: list[Term] = []
        for (op, args, value), bounds in zip(program.instructions, enclosures, strict=True):
            if op is Op.VAR:
                terms.append(inputs[int(value)])
            elif op is Op.CONST or (self.presolve and bounds.low.item() == bounds.high.item()):
                terms.append(Term(number(bounds.low.item()), bounds))
            else:
                terms.append(Term(self._operation(op, [terms[arg] for arg in args], Term("", bounds)), bounds))
        return [terms[position] for position in program.outputs]

    def network(self, layers: Sequence[Layer], bounds: Sequence[LayerBounds], inputs: Sequence[Term]) -> list[str]:
        """A layer is kept as `matrix @ variables`, give or take `slack`, so that a fixed neuron needs no variable."""
        variables, sizes = ["1.0", *(term.text for term in inputs)], [1.0, *(term.size for term in inputs)]
        matrix, slack = np.eye(len(variables))[1:], np.zeros(len(inputs))
        for layer, known in zip(layers, bounds, strict=True):
            weight, earlier = layer.weight.astype(np.float64), np.array(sizes)
            slack = np.abs(weight) @ (slack + FLOAT64 * len(slack) * (np.abs(matrix) @ earlier)) + known.rounding[:, 0]
            matrix = weight @ matrix
            matrix[:, 0] += layer.bias
            slope, offset, error = known.slope[:, 0], known.offset[:, 0], known.error[:, 0]
            fixed = (error <= (0.0 if layer.activation is Activation.RELU else self._tolerance)) & self.presolve
            fixed &= layer is not layers[-1]
            own = np.flatnonzero(~fixed)
            for neuron in own:
                total = self._linear(matrix[neuron], slack[neuron], variables[: len(earlier)], earlier)
                ends = affine.interval(known.low[neuron], known.high[neuron])
                variables.append(self._activation(layer.activation, Term(total, ends)))
                sizes.append(max(Term(total, ends).size, 1.0 + activation_error(layer.activation)))
            matrix = np.hstack([matrix * (slope * fixed)[:, None], np.eye(len(fixed))[:, own]])
            matrix[:, 0] += offset * fixed
            slack = (slope * slack + error) * fixed
        return variables[-len(slack) :]

    def _symbol(self, name: str) -> str:
        # Only these characters may not stand in a quoted symbol.
        label = name.replace("|", "/").replace("\\", "/")
        return f"|{label}|" if name else f"v{len(self.lines)}"

    def _near(self, text: str, slack: float) -> str:
        symbol = self.declare()
        self.require(_within(f"(- {symbol} {text})", -_above(slack), _above(slack)))
        return symbol

    def _linear(self, row: Floats, slack: float, variables: Sequence[str], sizes: Floats) -> str:
        short = row.astype(np.float32).astype(np.float64)
        terms = [f"(* {number(short[i])} {variables[i]})" for i in np.flatnonzero(short).tolist()]
        return self._near(f"(+ 0.0 0.0 {' '.join(terms)})", float(slack + np.abs(row - short) @ sizes) * (1 + 1e-9))

    def _activation(self, activation: Activation, total: Term) -> str:
        if activation is Activation.RELU:
            return self.define(_EXACT[Op.MAX].format(total.text, "0.0"))
        if activation is Activation.IDENTITY:
            return total.text
        return self._curve(ACTIVATIONS[activation], total, activation_error(activation))

    def _operation(self, op: Op, args: Sequence[Term], result: Term) -> str:
        texts = [arg.text for arg in args]
        if op in (Op.LT, Op.LE) and any(arg.bounds.generators is not None for arg in args):
            self.require("(or (<= (+ {0} {2}) {1}) (<= (+ {1} {2}) {0}))".format(*texts, MARGIN))
        if op in _EXACT:
            return self.define(_EXACT[op].format(*texts))
        if op in SMOOTH:
            return self._curve(SMOOTH[op], args[0], 0.0)
        if op is Op.FLOOR:
            return self._floor(args[0], result)
        if op is Op.FLOAT32:
            return self._near(texts[0], FLOAT32 * args[0].size + TINY32)
        rounding = FLOAT64 * result.size + TINY32
        if op in (Op.ADD, Op.SUB):
            return self._near(f"({'+' if op is Op.ADD else '-'} {texts[0]} {texts[1]})", rounding)
        (low, high), symbol = args[1].ends, self.declare()
        if op is Op.MUL:
            self._product(args[0], args[1], symbol, rounding)
        elif low == high != 0:
            return self._near(f"(* {number(1 / Fraction(low))} {texts[0]})", rounding)
        else:
            self._product(Term(symbol, result.bounds), args[1], texts[0], rounding * args[1].size)
        return symbol

    def _product(self, a: Term, b: Term, result: str, slack: float) -> None:
        """McCormick's planes: (a - its end)(b - its end) has a known sign. They are exact if a factor is constant."""
        slack = _above(slack)
        for known, other in ((a, b), (b, a)):
            if known.ends[0] == known.ends[1]:
                self.require(_within(f"(- {result} (* {number(known.ends[0])} {other.text}))", -slack, slack))
                return
        ends = [(-_above(-term.ends[0]), _above(term.ends[1])) for term in (a, b)]
        for (i, x), (j, y) in product(enumerate(ends[0]), enumerate(ends[1])):
            plane = f"(+ (* {number(x)} {b.text}) (* {number(y)} {a.text}) {number(-Fraction(x) * Fraction(y))})"
            below, above = (plane, result) if i == j else (result, plane)
            self.require(f"(<= {below} (+ {above} {number(slack)}))")

    def _curve(self, rule: lines.Rule, x: Term, extra: float) -> str:
        low, high = x.ends
        with np.errstate(all="ignore"):
            error = _above(rule(np.array(low), np.array(high)).error.item())
        # Halving a segment quarters its error.
        cuts = np.linspace(low, high, 1 + min(self._segments, 1 + int(math.sqrt(error / self._tolerance))))
        symbol = self.declare()
        self.require(_within(x.text, low, high))
        for left, right in pairwise(cuts):
            slope, offset, error, _, _ = (part.item() for part in rule(np.array(left), np.array(right)))
            short = float(np.float32(slope))
            reach = error + extra + abs(slope - short) * max(-left, right) + FLOAT64 * abs(offset)
            band = _within(f"(- {symbol} (* {number(short)} {x.text}))", offset - reach, offset + reach)
            self.require(band if len(cuts) == 2 else f"(=> {_within(x.text, left, right)} {band})")
        return symbol

    def _floor(self, x: Term, result: Term) -> str:
        symbol = self.declare()
        self.require(f"(and (<= {symbol} {x.text}) (< {x.text} (+ {symbol} 1.0)))")
        low, high = result.ends
        if high - low < _MAX_FLOORS:
            self.require(any_of([f"(= {symbol} {number(value)})" for value in range(int(low), int(high) + 1)]))
        return symbol


def _within(text: str, low: float, high: float) -> str:
    return f"(<= {number(low)} {text} {number(high)})"


def any_of(texts: Sequence[str]) -> str:
    return f"(or false {' '.join(texts)})" if texts else "false"


def all_of(texts: Sequence[str]) -> str:
    return f"(and true {' '.join(texts)})" if texts else "true"
