"""Encloses the values of a `Program` by affine arithmetic."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from saferl.bounds import affine, lines
from saferl.bounds.affine import Affine
from saferl.core.expr import Op
from saferl.core.program import Program

SMOOTH: dict[Op, lines.Rule] = {
    Op.SQUARE: lines.square,
    Op.SQRT: lines.sqrt,
    Op.EXP: lines.exp,
    Op.LOG: lines.log,
    Op.SIN: lines.sin,
    Op.COS: lines.cos,
    Op.TANH: lines.tanh,
}

_RULES: dict[Op, Callable[..., Affine]] = {
    Op.ADD: affine.add,
    Op.SUB: affine.subtract,
    Op.MUL: affine.multiply,
    Op.DIV: affine.divide,
    Op.MIN: affine.minimum,
    Op.MAX: affine.maximum,
    Op.LT: affine.less,
    Op.LE: affine.less_or_equal,
    Op.EQ: affine.equal,
    Op.WHERE: affine.where,
    Op.NEG: affine.negate,
    Op.ABS: partial(affine.apply, lines.absolute),
    Op.FLOOR: affine.floor,
    Op.FLOAT32: affine.to_float32,
    Op.NOT: affine.logical_not,
    **{op: partial(affine.apply, rule) for op, rule in SMOOTH.items()},
}


def enclose_all(program: Program, inputs: Sequence[Affine]) -> list[Affine]:
    """One enclosure for each instruction. Each input is a constant or has shape (batch,)."""
    values: list[Affine] = []
    with np.errstate(all="ignore"):
        for op, args, value in program.instructions:
            if op is Op.VAR:
                values.append(inputs[int(value)])
            elif op is Op.CONST:
                values.append(affine.constant(value))
            else:
                values.append(_RULES[op](*(values[arg] for arg in args)))
    return values


def enclose(program: Program, inputs: Sequence[Affine]) -> list[Affine]:
    values = enclose_all(program, inputs)
    return [values[position] for position in program.outputs]
