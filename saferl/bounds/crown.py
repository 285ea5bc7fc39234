"""Interval, CROWN and alpha-CROWN bounds on a float32 network, for a batch of input sets, on any torch device.

Each neuron lies between two lines in its exact sum. The lines are moved apart by the float32 rounding of that sum
and of the activation, and by the float64 rounding of everything done with them here. Going backwards, each neuron is
then replaced by the line that its factor's sign calls for, down to the inputs (Zhang et al., NeurIPS 2018).
Alpha-CROWN improves the slopes by gradient ascent (Xu et al., ICLR 2021).
"""

import time
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import torch
from threadpoolctl import ThreadpoolController
from torch import Tensor

from saferl.bounds.affine import linear_form
from saferl.bounds.linear import Inputs, Linear, LinearBounds, weigh
from saferl.bounds.linearization import LayerBounds, Linearizer, activation_error
from saferl.bounds.relaxation import Slopes, activate, relax
from saferl.bounds.rounding import FLOAT64, MAX32, TINY, layer_error
from saferl.bounds.spreads import spreads
from saferl.core.network import Activation, Layer

Method = Literal["interval", "crown", "alpha"]

# Numbers in the largest tensor of one pass, and in a block of the inner loops, which should stay in cache.
_PASS = {"cpu": 1 << 17, "cuda": 1 << 27}
_BLOCK = {"cpu": 1 << 16, "cuda": 1 << 27}
_GRADIENT = {"cpu": 1 << 20, "cuda": 1 << 25}
_ALPHA_STEPS = 20
_ALPHA_RATE = 0.3
_ALPHA_DECAY = 0.88
_BLAS = ThreadpoolController().select(user_api="blas")


class _Layer(NamedTuple):
    weight: Tensor
    absolute: Tensor
    bias: Tensor
    activation: Activation
    largest: float


class _Band(NamedTuple):
    """`|activation - (slope * s + offset)| <= flare * s + error`, for the exact `s = weight @ x`.

    Each tensor has shape (batch, 1 or rows, neurons).
    """

    slope: Tensor
    offset: Tensor
    flare: Tensor
    error: Tensor


class _Neurons(NamedTuple):
    """One layer on each input set. Each tensor has shape (batch, 1, neurons)."""

    layer: _Layer
    #: Hold the float32 sums.
    low: Tensor
    high: Tensor
    #: How far those may lie from the exact sums, and how far a line may be off for any other reason.
    rounding: Tensor
    slack: Tensor

    def band(self, slopes: Slopes | None = None) -> _Band:
        """No slope is negative, so rounding moves each line outwards by its slope."""
        lower, below, upper, above = relax(self.layer.activation, self.low, self.high, slopes)
        below = below.addcmul(lower, self.layer.bias - self.rounding)
        above = above.addcmul(upper, self.layer.bias + self.rounding)
        slope, offset = lower.lerp(upper, 0.5), below.lerp(above, 0.5)
        return _Band(slope, offset, upper - slope, above - offset + self.slack)


class _Relaxed(NamedTuple):
    neurons: list[_Neurons]
    bands: list[_Band]
    #: Shape (batch, 1): false where a sum may overflow, or is NaN.
    finite: Tensor


class Crown(LinearBounds):
    def __init__(self, layers: Sequence[Layer], method: Method = "crown", device: str = "cpu") -> None:
        self.device = torch.device(device)
        self.method = method
        self._layers = []
        for layer in layers:
            weight, largest = self.tensor(layer.weight), float(abs(layer.weight).max())
            self._layers.append(_Layer(weight, weight.abs(), self.tensor(layer.bias), layer.activation, largest))
        #: How strongly each input moves the first layer.
        self.influence = self._layers[0].absolute.sum(0)
        self._widest = max(max(layer.weight.shape) for layer in layers)
        deep = any(layer.activation is Activation.RELU for layer in layers[2:-1])
        pays = deep and device == "cpu" and method != "interval" and 4 * layers[0].weight.shape[1] <= self._widest
        self._forward = Linearizer(layers) if pays else None

    def outputs(self, points: Tensor) -> Tensor:
        """In float64, so only close to the network's own."""
        for layer in self._layers:
            points = activate(layer.activation, points @ layer.weight.T + layer.bias)
        return points

    def below(self, inputs: Inputs, rows: Tensor) -> Linear:
        count = len(inputs.center)
        rows = rows.expand(count, -1, -1)
        size = max(1, _PASS[self.device.type] // (self._widest * max(1, rows.shape[1])))
        if self.method == "alpha":
            # Gradients keep every block of a pass in memory.
            kept = self._widest if len(self._layers) > 3 else inputs.center.shape[2]
            size = max(1, min(size, _GRADIENT[self.device.type] // (self._widest * kept)))
        bound = self._optimise if self.method == "alpha" else self._plain
        spans = [slice(at, at + size) for at in range(0, count or 1, size)]
        # NumPy and torch take turns here, and the idle threads of each would spin against those of the other.
        with _BLAS.limit(limits=1):
            parts = [bound(inputs.part(span), rows[span]) for span in spans]
        return parts[0] if len(parts) == 1 else Linear(*map(torch.cat, zip(*parts, strict=True)))

    @torch.inference_mode()
    def _plain(self, inputs: Inputs, rows: Tensor) -> Linear:
        relaxed = self._relax(inputs)
        return self._conclude(relaxed, relaxed.bands, rows)

    def _conclude(self, relaxed: _Relaxed, bands: Sequence[_Band], rows: Tensor) -> Linear:
        weights, offsets = self._substitute(bands, rows)
        return Linear(weights, offsets.where(relaxed.finite, torch.nan))

    def _substitute(self, bands: Sequence[_Band], factors: Tensor) -> Linear:
        """From factors on the activations of layer `len(bands)` to a lower bound in the inputs."""
        offsets = factors.new_zeros(factors.shape[:2])
        for layer, band in zip(self._layers[: len(bands)][::-1], bands[::-1], strict=True):
            sizes = factors.abs()
            offsets = offsets + weigh(factors, band.offset) - weigh(sizes, band.error)
            factors = (factors * band.slope).addcmul_(sizes, band.flare, value=-1) @ layer.weight
        return Linear(factors, offsets)

    def _relax(self, inputs: Inputs, slopes: Sequence[Slopes] | None = None) -> _Relaxed:
        neurons: list[_Neurons] = []
        bands: list[_Band] = []
        low, high = inputs.center - inputs.reach, inputs.center + inputs.reach
        largest = inputs.center.new_zeros((len(low), 1))
        rough = None if slopes else self._rough_sums(inputs)
        for index, layer in enumerate(self._layers):
            total = torch.maximum(-low, high).detach() @ layer.absolute.T + layer.bias.abs()
            largest = torch.maximum(largest, total.amax(2))
            rounding = layer_error(total, layer.weight.shape[1], layer.largest)
            # No sum here has more than `widest` terms, and those of a neuron are no larger than its total.
            slack = total * (FLOAT64 * self._widest) + (activation_error(layer.activation) + TINY)
            if layer is self._layers[-1] and layer.activation is Activation.IDENTITY:
                neurons.append(_Neurons(layer, -total, total, rounding, slack))
                bands.append(neurons[-1].band())
                break
            low, high = self._sums(inputs, bands, low, high, rough)
            low, high = low - rounding, high + rounding
            neurons.append(_Neurons(layer, low, high, rounding, slack))
            low, high = activate(layer.activation, low), activate(layer.activation, high)
            if error := activation_error(layer.activation):
                low, high = low - error, high + error
            if self.method == "interval":
                flat = torch.zeros_like(low)
                bands.append(_Band(flat, (low + high) / 2, flat, (high - low) / 2 + slack))
            else:
                bands.append(neurons[-1].band(slopes[index] if slopes else None))
        return _Relaxed(neurons, bands, largest < MAX32)

    def _rough_sums(self, inputs: Inputs) -> list[LayerBounds] | None:
        """One cheap forward pass shows the sign of most ReLUs in a deep network, which spares their substitution."""
        if self._forward is None or not len(inputs.center):
            return None
        center, radius = inputs.center[:, 0].T.numpy(), inputs.radius[:, 0].T.numpy()
        generators = None if inputs.generators is None else inputs.generators.permute(1, 2, 0).numpy()
        with np.errstate(all="ignore"):
            return self._forward.layer_bounds(linear_form(center, generators, radius))

    def _sums(
        self, inputs: Inputs, bands: Sequence[_Band], low: Tensor, high: Tensor, rough: list[LayerBounds] | None
    ) -> tuple[Tensor, Tensor]:
        """The range of the next layer's exact sums, given the range of what enters it."""
        layer = self._layers[len(bands)]
        if not bands and inputs.generators is not None:
            center = inputs.center @ layer.weight.T + layer.bias
            reach = Inputs(center, inputs.radius @ layer.absolute.T, inputs.generators @ layer.weight.T).reach
            return center - reach, center + reach
        center, reach = low.lerp(high, 0.5) @ layer.weight.T + layer.bias, (high - low) @ layer.absolute.T / 2
        low, high = center - reach, center + reach
        if not bands or self.method == "interval" or not len(low):
            return low, high
        if len(bands) > 1:
            if rough:
                low = torch.maximum(low, self.tensor(rough[len(bands)].low.T[:, None]))
                high = torch.minimum(high, self.tensor(rough[len(bands)].high.T[:, None]))
            return self._deep_sums(inputs, bands, low, high)
        lowest, highest = self._second_sums(inputs, bands[0])
        return torch.maximum(low, lowest), torch.minimum(high, highest)

    def _second_sums(self, inputs: Inputs, band: _Band) -> tuple[Tensor, Tensor]:
        """What substitution gives, without its (batch, neurons, neurons) tensor.

        A weight w takes the slope `w * slope + |w| * flare` in an upper bound, and `w * slope - |w| * flare` in a
        lower one. Both parts are plain matrix products.
        """
        first, second = self._layers[:2]
        sums = inputs.center @ first.weight.T
        center = band.offset.addcmul(band.slope, sums) @ second.weight.T + second.bias
        gap = band.error.addcmul(band.flare, sums) @ second.absolute.T
        directions, lengths = first.weight.T.contiguous()[None], inputs.radius
        if inputs.generators is not None:
            directions = torch.cat([directions.expand(len(sums), -1, -1), inputs.generators @ first.weight.T], 1)
            lengths = torch.cat([lengths, lengths.new_ones(len(sums), 1, inputs.generators.shape[1])], 2)
        slopes, weights = torch.stack([band.slope, band.flare]), torch.stack([second.weight.T, second.absolute.T])
        down, up = spreads(directions, lengths, slopes, weights, self._block_size(2 * directions.shape[1]))
        return center - gap - down, center + gap + up

    def _deep_sums(self, inputs: Inputs, bands: Sequence[_Band], low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
        """By substitution. A ReLU whose sign is already known gains nothing by it."""
        layer = self._layers[len(bands)]
        doubt = torch.minimum(-low, high)[:, 0]
        counts = ((doubt > 0) | (layer.activation is not Activation.RELU)).sum(1)
        # Sets with as many neurons in doubt go together, since a block bounds the same number for each.
        counts, order = counts.sort(descending=True)
        ranking, least = doubt.topk(int(counts[0])).indices, torch.cat([low, -high], 1)
        first, wanted = 0, counts.tolist()
        while first < len(wanted) and (count := wanted[first]):
            block = order[first : first + self._block_size(2 * count)]
            chosen = ranking[block, :count]
            weights, bias = layer.weight[chosen], layer.bias[chosen]
            earlier = [_Band(*(part.index_select(0, block) for part in band)) for band in bands]
            found = self._substitute(earlier, torch.cat([weights, -weights], 1)).minimum(inputs.part(block))
            found = found.view(-1, 2, count) + torch.stack([bias, -bias], 1)
            least[block] = least[block].scatter_reduce(2, chosen[:, None].expand_as(found), found, "amax")
            first += len(block)
        return least[:, :1], -least[:, 1:]

    def _block_size(self, rows: int) -> int:
        return max(1, _BLOCK[self.device.type] // (rows * self._widest))

    @torch.enable_grad()
    def _optimise(self, inputs: Inputs, rows: Tensor) -> Linear:
        """Each row has slopes of its own, and one more set serves the neurons' ranges. Each row keeps its best."""
        relaxed = self._relax(inputs)
        best = self._conclude(relaxed, relaxed.bands, rows)
        starts = (torch.stack([band.slope - band.flare, band.slope + band.flare]) for band in relaxed.bands)
        slopes = [each.repeat(1, 1, 1 + rows.shape[1], 1).requires_grad_() for each in starts]
        moments = [(torch.zeros_like(each), torch.zeros_like(each)) for each in slopes]
        for step in range(1, _ALPHA_STEPS + 1):
            if time.monotonic() > self.deadline:
                break
            relaxed = self._relax(inputs, [Slopes(*each[:, :, :1]) for each in slopes])
            own = [neurons.band(Slopes(*each[:, :, 1:])) for neurons, each in zip(relaxed.neurons, slopes, strict=True)]
            found = self._conclude(relaxed, own, rows)
            lowest = found.minimum(inputs)
            if not lowest.requires_grad:
                break
            gradients = torch.autograd.grad(lowest.nansum(), slopes, materialize_grads=True)
            with torch.no_grad():
                better = lowest > best.minimum(inputs)
                best = Linear(
                    found.weights.where(better[..., None], best.weights), found.offsets.where(better, best.offsets)
                )
                for layer, each, gradient, (mean, square) in zip(self._layers, slopes, gradients, moments, strict=True):
                    _ascend(each, gradient.nan_to_num(0.0, 0.0, 0.0), mean, square, step, layer.activation)
        return best


def _ascend(slopes: Tensor, gradient: Tensor, mean: Tensor, square: Tensor, step: int, activation: Activation) -> None:
    """One step of Adam, in place. torch's own optimisers take seconds to import."""
    rate = _ALPHA_RATE * _ALPHA_DECAY**step * {Activation.TANH: 0.2, Activation.SIGMOID: 0.05}.get(activation, 2.0)
    mean.lerp_(gradient, 0.5)
    square.lerp_(gradient.square(), 0.01)
    slopes.addcdiv_(mean / (1 - 0.5**step), (square / (1 - 0.99**step)).sqrt() + 1e-12, value=rate).clamp_(0.0, 1.0)
