"""Finds, from a model's equations, the variables that matter only up to whole turns."""

import math

from saferl.core.expr import Op
from saferl.core.program import Program
from saferl.rollout.proof_problem import Problem

TURN = 2 * math.pi
#: Rounding grows with an angle that is never wrapped. Proofs cover it up to this size.
MAX_ANGLE = 1e9


def is_angle(problem: Problem, variable: int) -> bool:
    """Whether adding a turn to the variable adds a turn to its next value, and changes no other value and no atom."""
    return all(
        _gains(program, variable) == [TURN * (row == variable) for row in range(len(program.outputs))]
        for program in (problem.start, problem.step)
    )


def _gains(program: Program, variable: int) -> list[float]:
    """What each output gains when the variable gains a turn: a constant, or NaN if that is not certain."""
    gains: list[float] = []
    constants: list[float] = []
    for op, args, value in program.instructions:
        gain = TURN * (value == variable) if op is Op.VAR else 0.0
        if any(gains[arg] for arg in args):
            gain = _gain(op, [gains[arg] for arg in args], [constants[arg] for arg in args])
        gains.append(gain)
        constants.append(value if op is Op.CONST else math.nan)
    return [gains[output] for output in program.outputs]


def _gain(op: Op, gains: list[float], constants: list[float]) -> float:
    match op:
        case Op.ADD:
            return gains[0] + gains[1]
        case Op.SUB:
            return gains[0] - gains[1]
        case Op.NEG:
            return -gains[0]
        case Op.MUL:
            return gains[0] * constants[1] if math.isnan(constants[0]) else constants[0] * gains[1]
        case Op.DIV if constants[1]:
            return gains[0] / constants[1]
        case Op.SIN | Op.COS if (gains[0] / TURN).is_integer():
            return 0.0
        case Op.FLOOR if gains[0].is_integer():
            return gains[0]
    return math.nan
