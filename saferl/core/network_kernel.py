"""The float32 forward pass. Each row is summed in one fixed order, so its result does not depend on the batch."""

from typing import Any

import numpy as np
from numba import float32
from numba.extending import intrinsic

from saferl.core.arrays import Floats32, Ints
from saferl.core.jit import kernel

# Rows computed together. They lie side by side in memory, so vector instructions run across rows.
_BLOCK = 128
_F = np.float32


@intrinsic  # type: ignore[untyped-decorator]
def _fma(typing_context: Any, a: Any, b: Any, c: Any) -> Any:
    """`a * b + c`, fused wherever the processor can. Left to the optimiser, only some loops would fuse."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = args[0].type
        fused = builder.module.declare_intrinsic("llvm.fma", [kind] * 3)
        return builder.call(builder.module.declare_intrinsic("llvm.fmuladd", [kind], fused.function_type), args)

    return float32(float32, float32, float32), generate


@kernel
def _tanh(x: np.float32) -> np.float32:
    """Within 5e-7 of tanh, in operations that vectorise: the [7/6] Padé quotient p/q at x/2, then angle doubling."""
    half = min(max(x, _F(-9.5)), _F(9.5)) * _F(0.5)
    square = half * half
    p = half * _fma(_fma(square + _F(378), square, _F(17325)), square, _F(135135))
    q = _fma(_fma(_fma(square, _F(28), _F(3150)), square, _F(62370)), square, _F(135135))
    value: np.float32 = (p + p) * q / _fma(p, p, q * q)
    return x if x != x else min(max(value, _F(-1)), _F(1))


@kernel
def _add_products(weight: Floats32, x: Floats32, y: Floats32, lanes: int) -> None:
    """`y += weight @ x`. Two outputs take four inputs at a time, which saves most loads and stores."""
    outputs, inputs = weight.shape
    blocked = inputs - inputs % 4
    for j in range(0, outputs - 1, 2):
        y0, y1 = y[j], y[j + 1]
        for i in range(0, blocked, 4):
            x0, x1, x2, x3 = x[i], x[i + 1], x[i + 2], x[i + 3]
            a0, a1, a2, a3 = weight[j, i], weight[j, i + 1], weight[j, i + 2], weight[j, i + 3]
            b0, b1, b2, b3 = weight[j + 1, i], weight[j + 1, i + 1], weight[j + 1, i + 2], weight[j + 1, i + 3]
            for lane in range(lanes):
                v0, v1, v2, v3 = x0[lane], x1[lane], x2[lane], x3[lane]
                y0[lane] = _fma(a3, v3, _fma(a2, v2, _fma(a1, v1, _fma(a0, v0, y0[lane]))))
                y1[lane] = _fma(b3, v3, _fma(b2, v2, _fma(b1, v1, _fma(b0, v0, y1[lane]))))
    for j in range(outputs):
        for i in range(blocked if j < outputs - outputs % 2 else 0, inputs):
            for lane in range(lanes):
                y[j, lane] = _fma(weight[j, i], x[i, lane], y[j, lane])


@kernel
def _activate(activation: int, values: Floats32, lanes: int) -> None:
    if activation == 1:
        for lane in range(lanes):
            values[lane] = _F(0) if values[lane] < 0 else values[lane]
    elif activation == 2:
        for lane in range(lanes):
            values[lane] = _tanh(values[lane])
    elif activation == 3:
        for lane in range(lanes):
            values[lane] = _fma(_tanh(values[lane] * _F(0.5)), _F(0.5), _F(0.5))


@kernel
def forward(parameters: Floats32, shapes: Ints, inputs: Floats32, out: Floats32) -> None:
    """`shapes` has one row (outputs, inputs, activation) a layer; `inputs` and `out` have one column an item."""
    width = len(inputs)
    for layer in range(len(shapes)):
        width = max(width, shapes[layer, 0])
    x, y = np.empty((width, _BLOCK), np.float32), np.empty((width, _BLOCK), np.float32)
    for first in range(0, inputs.shape[1], _BLOCK):
        lanes = min(_BLOCK, inputs.shape[1] - first)
        for i in range(len(inputs)):
            for lane in range(lanes):
                x[i, lane] = inputs[i, first + lane]
        offset = 0
        for layer in range(len(shapes)):
            rows, columns = shapes[layer, 0], shapes[layer, 1]
            weight = parameters[offset : offset + rows * columns].reshape(rows, columns)
            offset += rows * columns
            for j in range(rows):
                for lane in range(lanes):
                    y[j, lane] = parameters[offset + j]
            offset += rows
            _add_products(weight, x, y, lanes)
            for j in range(rows):
                _activate(shapes[layer, 2], y[j], lanes)
            x, y = y, x
        for j in range(len(out)):
            for lane in range(lanes):
                out[j, first + lane] = x[j, lane]
