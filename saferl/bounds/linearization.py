"""A float32 network on a set of inputs, as a linear function plus a bounded error.

A forward pass finds each neuron's range and encloses its activation between parallel lines. A backward pass then
adds up the errors with their true signs, which is as tight as giving every neuron a symbol of its own.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from saferl.bounds import affine, lines
from saferl.bounds.affine import Affine
from saferl.bounds.rounding import ACTIVATION32, FLOAT64, MAX32, layer_error
from saferl.core.arrays import Floats
from saferl.core.network import Activation, Layer

# Neurons of one layer, over all the sets that are bounded together: few enough for the arrays to stay in cache.
_CHUNK = 20_000

ACTIVATIONS: dict[Activation, lines.Rule] = {
    Activation.RELU: lines.relu,
    Activation.TANH: lines.tanh,
    Activation.SIGMOID: lines.sigmoid,
}


class LayerBounds(NamedTuple):
    """Each has shape (neurons, batch). `low` and `high` hold the float32 sums, before the activation."""

    low: Floats
    high: Floats
    #: Bounds the rounding in those sums.
    rounding: Floats
    #: `|activation(sum) - (slope * sum + offset)| <= error`
    slope: Floats
    offset: Floats
    error: Floats


def activation_error(activation: Activation) -> float:
    return ACTIVATION32 if activation in (Activation.TANH, Activation.SIGMOID) else 0.0


class Linearizer:
    def __init__(self, layers: Sequence[Layer]) -> None:
        self.layers = tuple(layers)
        self._weights = [layer.weight.astype(np.float64) for layer in layers]
        self._absolute = [np.abs(weight) for weight in self._weights]
        self._largest = [float(weight.max()) for weight in self._absolute]
        self._biases = [layer.bias.astype(np.float64)[:, None] for layer in layers]
        self._chunk = max(32, _CHUNK // max(len(layer.bias) for layer in layers))

    def layer_bounds(self, inputs: Affine) -> list[LayerBounds]:
        """For inputs of shape (inputs, batch)."""
        center, radius, size = inputs.center, inputs.radius, inputs.magnitude
        generators = np.zeros((0, *center.shape)) if inputs.generators is None else inputs.generators
        if np.mean(radius) > 0.02 * np.mean(inputs.spread):
            # Left as intervals, wide errors would grow by |W| in every layer.
            own = np.eye(len(center))[:, :, None] * radius
            generators, radius = np.concatenate([generators, own]), np.zeros_like(radius)
        bounds = []
        for index, layer in enumerate(self.layers):
            weight, absolute, bias = self._weights[index], self._absolute[index], self._biases[index]
            total = absolute @ size + np.abs(bias)
            rounding = layer_error(total, weight.shape[1], self._largest[index])
            if not total.max() < MAX32:
                rounding[~(total < MAX32)] = np.nan
            center, generators, radius = weight @ center + bias, weight @ generators, absolute @ radius + rounding
            reach = np.abs(generators).sum(axis=0) + radius
            low, high = center - reach, center + reach
            slope, offset, error = np.ones_like(low), np.zeros_like(low), np.zeros_like(low)
            if layer.activation in ACTIVATIONS:
                slope, offset, error, _, _ = ACTIVATIONS[layer.activation](low, high)
                error = error + activation_error(layer.activation)
            bounds.append(LayerBounds(low, high, rounding, slope, offset, error))
            generators *= slope
            center, radius = slope * center + offset, slope * radius + error
            size = np.abs(center) + slope * reach + error
        return bounds

    def enclose(self, inputs: Affine, rows: Floats) -> Affine:
        """`rows @ outputs`, of shape (rows, batch), over the symbols of `inputs`."""
        batch, chunk = inputs.center.shape[1], self._chunk
        if batch <= chunk:
            return self._enclose(inputs, rows)
        return affine.concatenate([self._enclose(inputs[:, i : i + chunk], rows) for i in range(0, batch, chunk)])

    def _enclose(self, inputs: Affine, rows: Floats) -> Affine:
        with np.errstate(all="ignore"):
            bounds = self.layer_bounds(inputs)
            factors = rows[:, :, None]
            center = radius = terms = np.zeros((len(rows), inputs.center.shape[1]))
            for weight, bias, layer in zip(self._weights[::-1], self._biases[::-1], bounds[::-1], strict=True):
                shift = layer.slope * bias + layer.offset
                sizes = np.abs(factors)
                center = center + _weigh(factors, shift)
                radius = radius + _weigh(sizes, layer.slope * layer.rounding + layer.error)
                terms = terms + _weigh(sizes, np.abs(layer.offset)) * len(bias)
                factors = weight.T @ (factors * layer.slope)
            generators = None if inputs.generators is None else np.einsum("rnb,knb->krb", factors, inputs.generators)
            center = center + _weigh(factors, inputs.center)
            radius = (radius + _weigh(np.abs(factors), inputs.radius)) * (1 + 1e6 * FLOAT64)
            return affine.linear_form(center, generators, radius, terms=terms)


def _weigh(factors: Floats, values: Floats) -> Floats:
    """From (rows, neurons, batch) and (neurons, batch) to (rows, batch)."""
    return np.asarray(np.einsum("rnb,nb->rb", factors, values))
