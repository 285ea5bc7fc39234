"""Encloses the values of a `Program` by affine arithmetic."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from saferl.bounds import affine, lines
from saferl.bounds.affine import Affine
from saferl.core.arrays import Bools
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


def implied(program: Program, values: Sequence[Affine], premise: int, holds: bool) -> dict[int, Affine]:
    """Truth values, by instruction, in those states in which the instruction `premise` holds, or does not.

    It follows the premise's own and, or and not down to its comparisons.
    """
    nowhere = np.zeros((), bool)
    true: defaultdict[int, Bools] = defaultdict(lambda: nowhere)
    false: defaultdict[int, Bools] = defaultdict(lambda: nowhere)
    (true if holds else false)[premise] = ~nowhere
    truths = {}
    for position in range(premise, -1, -1):
        if position not in true and position not in false:
            continue
        certain = affine.is_true(values[position]) | true[position]
        truths[position] = affine.truth(certain, ~certain & (affine.is_false(values[position]) | false[position]))
        op, args, _ = program.instructions[position]
        if op is Op.NOT or (op is Op.EQ and program.instructions[args[1]] == (Op.CONST, (), 0.0)):
            true[args[0]], false[args[0]] = true[args[0]] | false[position], false[args[0]] | true[position]
        elif op in (Op.MIN, Op.MAX):
            # Only on values that are not negative do these act as and and or.
            logical = (values[args[0]].low >= 0) & (values[args[1]].low >= 0)
            for side, other in (args, args[::-1]):
                alone = affine.is_true(values[other]) if op is Op.MIN else affine.is_false(values[other])
                true[side] = true[side] | logical & true[position] & (alone | (op is Op.MIN))
                false[side] = false[side] | logical & false[position] & (alone | (op is Op.MAX))
    return truths
