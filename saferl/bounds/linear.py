"""Batches of input sets, and linear functions on them, in torch. Values are float64, and the batch comes first."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from saferl.bounds import affine
from saferl.bounds.affine import Affine
from saferl.core.arrays import Array, Floats


class Inputs(NamedTuple):
    """`center + sum(generators[i] * symbol[i])`, give or take `radius`, with each symbol in [-1, 1]."""

    #: Both have shape (batch, 1, inputs).
    center: Tensor
    radius: Tensor
    #: Shape (batch, symbols, inputs), or None for plain boxes.
    generators: Tensor | None = None

    @classmethod
    def box(cls, low: Tensor, high: Tensor) -> "Inputs":
        """For bounds of shape (batch, inputs)."""
        return cls(((low + high) / 2)[:, None], ((high - low) / 2)[:, None])

    @property
    def reach(self) -> Tensor:
        """How far each input may lie from the centre."""
        return self.radius if self.generators is None else self.radius + self.generators.abs().sum(1, keepdim=True)

    def part(self, chosen: slice | Tensor) -> "Inputs":
        generators = None if self.generators is None else self.generators[chosen]
        return Inputs(self.center[chosen], self.radius[chosen], generators)


class Linear(NamedTuple):
    """`weights @ x + offsets`, of shapes (batch, rows, inputs) and (batch, rows)."""

    weights: Tensor
    offsets: Tensor

    def minimum(self, inputs: Inputs) -> Tensor:
        """Rounded to nearest: lower bounds leave room for that in their offsets."""
        lowest = self.offsets + weigh(self.weights, inputs.center) - weigh(self.weights.abs(), inputs.radius)
        if inputs.generators is None:
            return lowest
        return lowest - (self.weights @ inputs.generators.mT).abs().sum(2)


def weigh(factors: Tensor, values: Tensor) -> Tensor:
    """From (batch, rows, n) and (batch, rows or 1, n) to (batch, rows)."""
    return (values @ factors.mT)[:, 0] if values.shape[1] == 1 else (factors * values).sum(2)


class LinearBounds(ABC):
    """Whatever finds linear lower bounds on a network's outputs, and what follows from those."""

    device: torch.device
    #: Once `time.monotonic()` has passed this, slopes are no longer optimised: the bounds are plain CROWN's.
    deadline = np.inf

    @abstractmethod
    def below(self, inputs: Inputs, rows: Tensor) -> Linear:
        """At most `rows @ outputs`, everywhere in `inputs`. `rows` has shape (batch or 1, rows, outputs)."""

    def tensor(self, array: Array) -> Tensor:
        return torch.as_tensor(np.array(array, np.float64, order="C"), device=self.device)

    def bounds(self, low: Floats, high: Floats, rows: Floats) -> tuple[Floats, Floats]:
        """The range of `rows @ outputs` on each box, of shape (boxes, rows). NaN where there is no bound."""
        inputs = Inputs.box(self.tensor(low), self.tensor(high))
        lowest, negated = np.split(_array(self._both_sides(inputs, rows).minimum(inputs)), 2, axis=1)
        return lowest, -negated

    def enclose(self, inputs: Affine, rows: Floats) -> Affine:
        """`rows @ outputs`, of shape (rows, batch), over the symbols of `inputs`.

        The form runs midway between the lower and the upper bound. Its radius is half their greatest distance.
        """
        generators = None if inputs.generators is None else self.tensor(inputs.generators.transpose(2, 0, 1))
        sets = Inputs(self.tensor(inputs.center.T[:, None]), self.tensor(inputs.radius.T[:, None]), generators)
        both = self._both_sides(sets, rows)
        lower, negated = (Linear(*half) for half in zip(*(part.chunk(2, dim=1) for part in both), strict=True))
        middle = Linear((lower.weights - negated.weights) / 2, (lower.offsets - negated.offsets) / 2)
        gap = Linear((lower.weights + negated.weights) / 2, (lower.offsets + negated.offsets) / 2)
        center = middle.offsets + weigh(middle.weights, sets.center)
        radius = weigh(middle.weights.abs(), sets.radius) - gap.minimum(sets).clamp(max=0.0)
        slopes = None if generators is None else _array((generators @ middle.weights.mT).permute(1, 2, 0))
        low, negated_high = np.split(_array(both.minimum(sets).T), 2)
        with np.errstate(all="ignore"):
            return affine.linear_form(_array(center.T), slopes, _array(radius.T), low, -negated_high)

    def _both_sides(self, inputs: Inputs, rows: Floats) -> Linear:
        return self.below(inputs, self.tensor(np.concatenate([rows, -rows])[None]))


def _array(tensor: Tensor) -> Floats:
    return tensor.contiguous().cpu().numpy()
