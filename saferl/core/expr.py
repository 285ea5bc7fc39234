"""Expression graphs: the closed set of operations in which models and formulas are written.

Arithmetic on an `Expr` records the operation. Compiled simulation (`Program`), sound enclosures and Z3 each
interpret the resulting graph. A truth value is the number 0 or 1.
"""

from collections.abc import Iterable, Mapping
from enum import IntEnum
from numbers import Real
from typing import NoReturn, TypeAlias

from saferl.core.errors import SafeRLError


class Op(IntEnum):
    CONST = 0
    VAR = 1
    ADD = 2
    SUB = 3
    MUL = 4
    DIV = 5
    MIN = 6
    MAX = 7
    LT = 8
    LE = 9
    EQ = 10
    WHERE = 11
    NEG = 12
    ABS = 13
    SQUARE = 14
    SQRT = 15
    EXP = 16
    LOG = 17
    SIN = 18
    COS = 19
    TANH = 20
    FLOOR = 21
    FLOAT32 = 22
    NOT = 23


Number: TypeAlias = "Expr | float"


class Expr:
    """One node of a graph. `==` builds a comparison, so compare nodes themselves with `is`."""

    __slots__ = ("args", "name", "op", "value")
    # NumPy scalars then defer to the reflected operators below.
    __array_ufunc__ = None

    def __init__(self, op: Op, *args: Number, value: float = 0.0, name: str = "") -> None:
        self.op = op
        self.args: tuple[Expr, ...] = tuple(as_expr(arg) for arg in args)
        self.value = value
        self.name = name

    def __add__(self, other: Number) -> "Expr":
        return Expr(Op.ADD, self, other)

    def __radd__(self, other: Number) -> "Expr":
        return Expr(Op.ADD, other, self)

    def __sub__(self, other: Number) -> "Expr":
        return Expr(Op.SUB, self, other)

    def __rsub__(self, other: Number) -> "Expr":
        return Expr(Op.SUB, other, self)

    def __mul__(self, other: Number) -> "Expr":
        return Expr(Op.SQUARE, self) if other is self else Expr(Op.MUL, self, other)

    def __rmul__(self, other: Number) -> "Expr":
        return Expr(Op.MUL, other, self)

    def __truediv__(self, other: Number) -> "Expr":
        return Expr(Op.DIV, self, other)

    def __rtruediv__(self, other: Number) -> "Expr":
        return Expr(Op.DIV, other, self)

    def __mod__(self, modulus: Number) -> "Expr":
        return self - Expr(Op.FLOOR, self / modulus) * modulus

    def __pow__(self, exponent: int) -> "Expr":
        if not isinstance(exponent, Real) or exponent != int(exponent):
            raise SafeRLError("A power must be a whole number; for others use sqrt, exp and log from saferl.ops.")
        if exponent < 0:
            return 1.0 / self**-exponent
        if exponent <= 1:
            return self if exponent else as_expr(1.0)
        even = Expr(Op.SQUARE, self ** int(exponent // 2))
        return even * self if exponent % 2 else even

    def __neg__(self) -> "Expr":
        return Expr(Op.NEG, self)

    def __abs__(self) -> "Expr":
        return Expr(Op.ABS, self)

    def __lt__(self, other: Number) -> "Expr":
        return Expr(Op.LT, self, other)

    def __le__(self, other: Number) -> "Expr":
        return Expr(Op.LE, self, other)

    def __gt__(self, other: Number) -> "Expr":
        return Expr(Op.LT, other, self)

    def __ge__(self, other: Number) -> "Expr":
        return Expr(Op.LE, other, self)

    def __eq__(self, other: Number) -> "Expr":  # type: ignore[override]
        return Expr(Op.EQ, self, other)

    def __ne__(self, other: Number) -> "Expr":  # type: ignore[override]
        return ~Expr(Op.EQ, self, other)

    def __and__(self, other: Number) -> "Expr":
        return Expr(Op.MIN, self, other)

    def __or__(self, other: Number) -> "Expr":
        return Expr(Op.MAX, self, other)

    def __invert__(self) -> "Expr":
        return Expr(Op.NOT, self)

    def __hash__(self) -> int:
        return id(self)

    def __bool__(self) -> NoReturn:
        raise SafeRLError(
            "A model cannot branch on a state with if, and, or, not, min or max. "
            "Use where, minimum and maximum from saferl.ops, and &, | and ~."
        )

    def __float__(self) -> NoReturn:
        raise SafeRLError("A model cannot pass a state to math or numpy. Use the functions of saferl.ops.")


def as_expr(value: Number) -> Expr:
    if isinstance(value, Expr):
        return value
    if not isinstance(value, Real):
        raise SafeRLError(f"Expected a number or an expression, but got {type(value).__name__}.")
    return Expr(Op.CONST, value=float(value))


def var(name: str) -> Expr:
    return Expr(Op.VAR, name=name)


def nodes_in_order(roots: Iterable[Expr]) -> list[Expr]:
    """Every node under `roots` once, arguments first. Iterative, so that long sums do not overflow the stack."""
    ordered: list[Expr] = []
    seen: set[int] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, expanded = stack.pop()
        if expanded:
            ordered.append(node)
        elif id(node) not in seen:
            seen.add(id(node))
            stack.append((node, True))
            stack.extend((arg, False) for arg in reversed(node.args))
    return ordered


def variables(*roots: Expr) -> set[str]:
    return {node.name for node in nodes_in_order(roots) if node.op is Op.VAR}


def substitute(roots: Iterable[Expr], values: Mapping[str, Number]) -> list[Expr]:
    """`roots` with each variable that `values` names replaced."""
    roots = list(roots)
    copies: dict[int, Expr] = {}
    for node in nodes_in_order(roots):
        if node.args:
            copies[id(node)] = Expr(node.op, *(copies[id(arg)] for arg in node.args))
        else:
            copies[id(node)] = as_expr(values.get(node.name, node)) if node.op is Op.VAR else node
    return [copies[id(root)] for root in roots]
