"""A multilayer perceptron as plain weights, with everything between the observation and the action."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from itertools import pairwise

import numpy as np

from saferl.core import ops
from saferl.core.arrays import Array, Floats, Floats32, Ints, for_kernel
from saferl.core.errors import require
from saferl.core.expr import Expr, var
from saferl.core.network_kernel import first_highest, forward, pack
from saferl.core.program import Program


class Activation(IntEnum):
    """The values are the codes that the kernel tests for."""

    IDENTITY = 0
    RELU = 1
    TANH = 2
    SIGMOID = 3


@dataclass(frozen=True, eq=False)
class Layer:
    """`activation(weight @ x + bias)` in float32; `weight` has shape (outputs, inputs)."""

    weight: Floats32
    bias: Floats32
    activation: Activation = Activation.IDENTITY

    def __post_init__(self) -> None:
        object.__setattr__(self, "weight", np.array(self.weight, np.float32, order="C"))
        object.__setattr__(self, "bias", np.array(self.bias, np.float32))
        require(
            self.weight.ndim == 2 and self.bias.shape == self.weight.shape[:1],
            f"A layer's weight has shape {self.weight.shape}, which does not fit its bias of shape {self.bias.shape}.",
        )
        require(
            bool(np.isfinite(self.weight).all() and np.isfinite(self.bias).all()),
            "The network has NaN or infinite weights. Its training diverged: train it again.",
        )


@dataclass(frozen=True, eq=False)
class Normalization:
    """`clip((observation - mean) / deviation, -limit, limit)` in float64, as `VecNormalize` computes it."""

    mean: Floats
    deviation: Floats
    limit: float


@dataclass(frozen=True, eq=False)
class BoxHead:
    """Turns outputs into a continuous action.

    They are first clipped to `[-limit, limit]`. With `squash` they then pass through tanh and are scaled from [-1, 1]
    to `[low, high]`; without it they are clipped to `[low, high]`.
    """

    low: Floats
    high: Floats
    squash: bool = False
    limit: float = np.inf


@dataclass(frozen=True, eq=False)
class Network:
    """Without a `head`, the outputs are scores of discrete actions, and the first of the highest is taken."""

    layers: tuple[Layer, ...]
    normalization: Normalization | None = None
    head: BoxHead | None = None

    def __post_init__(self) -> None:
        require(
            bool(self.layers) and all(len(a.bias) == b.weight.shape[1] for a, b in pairwise(self.layers)),
            f"The network's layers do not chain: their shapes are {[layer.weight.shape for layer in self.layers]}.",
        )

    @property
    def input_size(self) -> int:
        return int(self.layers[0].weight.shape[1])

    @property
    def output_size(self) -> int:
        return len(self.layers[-1].bias)

    def outputs(self, observations: Array) -> Floats32:
        """The last layer's values for flat observations of shape (batch, inputs). Rows do not affect each other."""
        if observations.shape[1:] != (self.input_size,):
            raise ValueError(f"Expected {self.input_size} inputs a row, got shape {observations.shape}.")
        inputs = observations.T if self.normalization is None else self.input_program(observations.T)
        out = np.empty((self.output_size, len(observations)), np.float32)
        forward(*self._packed, for_kernel(inputs, np.float32), out)
        return out.T

    def actions(self, outputs: Array) -> Array:
        """Action indices of shape (batch,), or with a head actions of shape (batch, outputs).

        Those are float64, since the nearest float32 number to a limit of a float64 space may lie outside the space.
        """
        if self.head is None:
            return first_highest(for_kernel(outputs.T, np.float32))
        return self.head_program(outputs.T).T

    @cached_property
    def input_program(self) -> Program:
        """From the observation to the first layer's input."""
        names = [f"input{index}" for index in range(self.input_size)]
        values = [var(name) for name in names]
        if (scaling := self.normalization) is not None:
            values = [
                ops.clip((value - mean) / deviation, -scaling.limit, scaling.limit)
                for value, mean, deviation in zip(values, scaling.mean, scaling.deviation, strict=True)
            ]
        return Program(names, [ops.float32(value) for value in values])

    @cached_property
    def head_program(self) -> Program:
        """From the last layer's values to the continuous action."""
        head = self.head
        if head is None:
            raise ValueError("A network of discrete actions has no head.")
        names = [f"output{index}" for index in range(self.output_size)]
        return Program(
            names,
            [
                _squash(var(name), head, float(low), float(high))
                for name, low, high in zip(names, head.low, head.high, strict=True)
            ],
        )

    @cached_property
    def _packed(self) -> tuple[Floats32, Ints]:
        parameters = [pack(layer.weight, layer.bias) for layer in self.layers]
        shapes = [(*layer.weight.shape, layer.activation) for layer in self.layers]
        return np.concatenate(parameters), np.array(shapes, np.int64)


def _squash(output: Expr, head: BoxHead, low: float, high: float) -> Expr:
    if np.isfinite(head.limit):
        output = ops.clip(output, -head.limit, head.limit)
    if head.squash:
        # Each step is rounded, as in Stable-Baselines3's `unscale_action`.
        unit = ops.float32(ops.float32(ops.tanh(output)) + 1.0) * 0.5
        return ops.float32(low + ops.float32(unit * (high - low)))
    if np.isfinite(low):
        output = ops.maximum(output, low)
    return ops.minimum(output, high) if np.isfinite(high) else output
