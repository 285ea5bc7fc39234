"""The float32 forward pass. Each row is summed in one fixed order, so its result does not depend on the batch."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import float32, void
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic

from saferl.core.arrays import Floats32, Ints
from saferl.core.jit import kernel

# A tile is so many neurons by so many items of the batch. Its sums fill eight vector registers.
_NEURONS = 8
_LANES = 16 if "+avx512f" in get_host_cpu_features() else 8
_F = np.float32


def pack(weight: Floats32, bias: Floats32) -> Floats32:
    """A layer in the order in which `forward` reads it: for each tile its biases, then its weights input by input."""
    table = np.pad(np.column_stack([bias, weight]), ((0, -len(bias) % _NEURONS), (0, 0)))
    return table.reshape(-1, _NEURONS, table.shape[1]).transpose(0, 2, 1).ravel()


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


@intrinsic  # type: ignore[untyped-decorator]
def _tile(typing_context: Any, parameters: Any, offset: Any, x: Any, inputs: Any, y: Any, neuron: Any) -> Any:
    """`y[neuron + j] = bias[j] + weight[j] @ x[:inputs]` for one packed tile.

    Spelled out in vector instructions, since numba's own loops store every partial sum and take twice as long.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        vector = ir.VectorType(ir.FloatType(), _LANES)
        fused = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(vector, [vector] * 3), f"llvm.fmuladd.v{_LANES}f32"
        )
        packed, source, target = (
            context.make_array(signature.args[at])(context, builder, args[at]).data for at in (0, 2, 4)
        )
        packed, integer = builder.gep(packed, [args[1]]), args[1].type

        def repeated(pointer: Any, index: int) -> Any:
            first = builder.insert_element(
                vector(None), builder.load(builder.gep(pointer, [integer(index)])), integer(0)
            )
            return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), _LANES)(None))

        def row(pointer: Any, index: Any) -> Any:
            return builder.bitcast(builder.gep(pointer, [builder.mul(index, integer(_LANES))]), vector.as_pointer())

        sums = [cgutils.alloca_once_value(builder, repeated(packed, j)) for j in range(_NEURONS)]
        with cgutils.for_range(builder, args[3]) as loop:
            values = builder.load(row(source, loop.index), align=4)
            weights = builder.gep(packed, [builder.mul(loop.index, integer(_NEURONS))])
            for j, total in enumerate(sums):
                builder.store(
                    builder.call(fused, [repeated(weights, _NEURONS + j), values, builder.load(total)]), total
                )
        for j, total in enumerate(sums):
            builder.store(builder.load(total), row(target, builder.add(args[5], integer(j))), align=4)

    return void(parameters, offset, x, inputs, y, neuron), generate


@kernel
def _activate(activation: int, values: Floats32, count: int) -> None:
    if activation == 1:
        for at in range(count):
            values[at] = _F(0) if values[at] < 0 else values[at]
    elif activation == 2:
        for at in range(count):
            values[at] = _tanh(values[at])
    elif activation == 3:
        for at in range(count):
            values[at] = _fma(_tanh(values[at] * _F(0.5)), _F(0.5), _F(0.5))


@kernel
def forward(parameters: Floats32, shapes: Ints, inputs: Floats32, out: Floats32) -> None:
    """`shapes` has one row (outputs, inputs, activation) a layer; `inputs` and `out` have one column an item."""
    width = len(inputs)
    for layer in range(len(shapes)):
        width = max(width, shapes[layer, 0] + _NEURONS)
    buffer = np.zeros((2 * width + 1) * _LANES, np.float32)
    # No row of lanes then straddles two cache lines.
    aligned = buffer[-np.int64(buffer.ctypes.data) // 4 % _LANES :]
    x, y = aligned[: width * _LANES], aligned[width * _LANES :]
    for first in range(0, inputs.shape[1], _LANES):
        lanes = min(_LANES, inputs.shape[1] - first)
        for i in range(len(inputs)):
            for lane in range(lanes):
                x[i * _LANES + lane] = inputs[i, first + lane]
        offset = 0
        for layer in range(len(shapes)):
            rows, columns = shapes[layer, 0], shapes[layer, 1]
            for neuron in range(0, rows, _NEURONS):
                _tile(parameters, offset, x, columns, y, neuron)
                offset += _NEURONS * (columns + 1)
            _activate(shapes[layer, 2], y, rows * _LANES)
            x, y = y, x
        for j in range(len(out)):
            for lane in range(lanes):
                out[j, first + lane] = x[j * _LANES + lane]


@kernel
def first_highest(scores: Floats32) -> Ints:
    """`argmax(axis=0)`, which NumPy computes a column at a time. As there, the first NaN counts as highest."""
    best, chosen = scores[0].copy(), np.zeros(scores.shape[1], np.int64)
    for row in range(1, len(scores)):
        for item in range(len(best)):
            higher = (best[item] == best[item]) & ~(scores[row, item] <= best[item])
            best[item], chosen[item] = scores[row, item] if higher else best[item], row if higher else chosen[item]
    return chosen
