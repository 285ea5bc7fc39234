"""The functions that a model may call, beside `+ - * / ** %`, `abs`, comparisons and `& | ~`."""

from saferl.core.expr import Expr, Number, Op


def sin(x: Number) -> Expr:
    return Expr(Op.SIN, x)


def cos(x: Number) -> Expr:
    return Expr(Op.COS, x)


def tanh(x: Number) -> Expr:
    return Expr(Op.TANH, x)


def exp(x: Number) -> Expr:
    return Expr(Op.EXP, x)


def log(x: Number) -> Expr:
    return Expr(Op.LOG, x)


def sqrt(x: Number) -> Expr:
    return Expr(Op.SQRT, x)


def floor(x: Number) -> Expr:
    return Expr(Op.FLOOR, x)


def minimum(x: Number, y: Number) -> Expr:
    return Expr(Op.MIN, x, y)


def maximum(x: Number, y: Number) -> Expr:
    return Expr(Op.MAX, x, y)


def clip(x: Number, low: Number, high: Number) -> Expr:
    return minimum(maximum(x, low), high)


def where(condition: Number, if_true: Number, if_false: Number) -> Expr:
    """`if_true` where `condition` is not zero, else `if_false`."""
    return Expr(Op.WHERE, condition, if_true, if_false)


def float32(x: Number) -> Expr:
    """Marks a value that the environment holds or computes in single precision, so that proofs cover the rounding."""
    return Expr(Op.FLOAT32, x)
