"""An expression graph laid out as a list of instructions, and the kernel that runs it on a batch."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from saferl.core.arrays import Array, Floats, Ints, for_kernel
from saferl.core.expr import Expr, Op, nodes_in_order
from saferl.core.jit import kernel

# Lanes computed together: enough to hide the dispatch on the operation, few enough to stay in cache.
_BLOCK = 128


class Instruction(NamedTuple):
    """`args` are positions of earlier instructions. `value` is a CONST's number, or a VAR's row among the inputs."""

    op: Op
    args: tuple[int, ...]
    value: float


class Program:
    """Computes `outputs` from the variables named in `inputs`. Equal subexpressions are computed once.

    The kernel interprets the instructions, so a new model or formula needs no compilation.
    """

    def __init__(self, inputs: Sequence[str], outputs: Sequence[Expr]) -> None:
        self.inputs = tuple(inputs)
        rows = {name: row for row, name in enumerate(self.inputs)}
        positions: dict[Instruction, int] = {}
        position_of: dict[int, int] = {}
        for node in nodes_in_order(outputs):
            value = rows[node.name] if node.op is Op.VAR else node.value
            instruction = Instruction(node.op, tuple(position_of[id(arg)] for arg in node.args), value)
            position_of[id(node)] = positions.setdefault(instruction, len(positions))
        self.instructions = tuple(positions)
        self.outputs = tuple(position_of[id(node)] for node in outputs)
        self._code = np.array([(op, *args, 0, 0, 0)[:4] for op, args, _ in positions], np.int64).reshape(-1, 4)
        self._values = np.array([instruction.value for instruction in positions], np.float64)
        self._outputs = np.array(self.outputs, np.int64)

    def __call__(self, inputs: Array) -> Floats:
        """From shape (inputs, batch) to shape (outputs, batch), in float64. NaN passes through min and max."""
        if inputs.ndim != 2 or len(inputs) != len(self.inputs):
            raise ValueError(f"Expected {len(self.inputs)} rows of inputs, got shape {inputs.shape}.")
        out = np.empty((len(self.outputs), inputs.shape[1]))
        _run(self._code, self._values, self._outputs, for_kernel(inputs, np.float64), out)
        return out


@kernel
def _run(code: Ints, values: Floats, outputs: Ints, inputs: Floats, out: Floats) -> None:
    registers = np.empty((len(code), _BLOCK))
    for first in range(0, inputs.shape[1], _BLOCK):
        lanes = min(_BLOCK, inputs.shape[1] - first)
        for position in range(len(code)):
            op, result = code[position, 0], registers[position]
            if op == Op.VAR:
                source = inputs[int(values[position]), first:]
                for i in range(lanes):
                    result[i] = source[i]
            elif op == Op.CONST:
                for i in range(lanes if first == 0 else 0):
                    result[i] = values[position]
            elif op == Op.WHERE:
                test, yes, no = registers[code[position, 1]], registers[code[position, 2]], registers[code[position, 3]]
                for i in range(lanes):
                    result[i] = yes[i] if test[i] != 0.0 else no[i]
            elif op < Op.WHERE:
                _binary(op, registers[code[position, 1]], registers[code[position, 2]], result, lanes)
            else:
                _unary(op, registers[code[position, 1]], result, lanes)
        for row in range(len(outputs)):
            source, target = registers[outputs[row]], out[row, first:]
            for i in range(lanes):
                target[i] = source[i]


# The test on the operation stands outside each loop, so that the loop becomes vector instructions.
@kernel
def _binary(op: int, x: Floats, y: Floats, result: Floats, lanes: int) -> None:
    if op == Op.ADD:
        for i in range(lanes):
            result[i] = x[i] + y[i]
    elif op == Op.SUB:
        for i in range(lanes):
            result[i] = x[i] - y[i]
    elif op == Op.MUL:
        for i in range(lanes):
            result[i] = x[i] * y[i]
    elif op == Op.DIV:
        for i in range(lanes):
            result[i] = x[i] / y[i]
    elif op == Op.MIN:
        for i in range(lanes):
            result[i] = x[i] if (x[i] < y[i]) | (x[i] != x[i]) else y[i]
    elif op == Op.MAX:
        for i in range(lanes):
            result[i] = x[i] if (x[i] > y[i]) | (x[i] != x[i]) else y[i]
    elif op == Op.LT:
        for i in range(lanes):
            result[i] = x[i] < y[i]
    elif op == Op.LE:
        for i in range(lanes):
            result[i] = x[i] <= y[i]
    else:
        for i in range(lanes):
            result[i] = x[i] == y[i]


@kernel
def _unary(op: int, x: Floats, result: Floats, lanes: int) -> None:
    if op == Op.NEG:
        for i in range(lanes):
            result[i] = -x[i]
    elif op == Op.ABS:
        for i in range(lanes):
            result[i] = abs(x[i])
    elif op == Op.SQUARE:
        for i in range(lanes):
            result[i] = x[i] * x[i]
    elif op == Op.FLOAT32:
        for i in range(lanes):
            result[i] = np.float32(x[i])
    elif op == Op.NOT:
        for i in range(lanes):
            result[i] = x[i] == 0.0
    else:
        for i in range(lanes):
            result[i] = _library_function(op, x[i])


@kernel
def _library_function(op: int, x: float) -> float:
    if op == Op.SIN:
        return math.sin(x)
    if op == Op.COS:
        return math.cos(x)
    if op == Op.SQRT:
        return math.sqrt(x)
    if op == Op.EXP:
        return math.exp(x)
    if op == Op.LOG:
        return math.log(x)
    if op == Op.TANH:
        return math.tanh(x)
    return float(np.floor(x))
