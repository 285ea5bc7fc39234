"""Does any input in a box bring a network's outputs into a polytope? Branch and bound over the inputs.

Each round bounds a batch of boxes, tries the likeliest point of each, cuts off what the linear bounds exclude, and
halves the rest. Boxes keep float32 corners, and only their float32 points are covered, since the network reads no
others.
"""

import time
from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple

import torch
from torch import Tensor

from saferl.bounds.crown import Crown
from saferl.bounds.linear import Inputs, Linear, weigh
from saferl.bounds.rounding import FLOAT32, FLOAT64, TINY, TINY32
from saferl.core.arrays import Floats

_BATCH = {"cpu": 256, "cuda": 16_384}
_MIN_BATCH = 16
_SAMPLES = 256
_CLIPS = 2
_CANDIDATES = 4
# Numbers kept for waiting boxes. Past that, the newest go first, and the queue stops growing.
_QUEUE = 1 << 21
# The search evaluates in float64, so a point that misses by this little may yet succeed in float32.
_NEAR = 1e-5


class Cases(NamedTuple):
    """Case k holds at x if `low[k] <= x <= high[k]` and `on_outputs[k] @ y + on_inputs[k] @ x <= limits[k]`."""

    #: Float32 numbers, of shape (cases, inputs).
    low: Floats
    high: Floats
    #: Shapes (cases, rows, outputs), (cases, rows, inputs) and (cases, rows).
    on_outputs: Floats
    on_inputs: Floats
    limits: Floats


class Ending(Enum):
    #: No case holds anywhere.
    REFUTED = auto()
    #: `accept` took a point.
    ACCEPTED = auto()
    TIMED_OUT = auto()
    #: At some point the bounds cannot tell: a case is within rounding of holding, or the network overflows.
    STUCK = auto()


class _Boxes(NamedTuple):
    cases: Tensor
    low: Tensor
    high: Tensor
    #: By how much the best point of the parent missed its case.
    misses: Tensor

    def part(self, chosen: Tensor) -> "_Boxes":
        return _Boxes(*(field[chosen] for field in self))


class InputSplitting:
    """`accept(case, point)` is shown points at which a case seems to hold, and returns True to end the search."""

    def __init__(self, crown: Crown, cases: Cases, accept: Callable[[int, Floats], bool], seed: int = 0) -> None:
        self._crown, self._accept, self._seed = crown, accept, seed
        self._low, self._high, self._on_outputs, self._on_inputs, self._limits = map(crown.tensor, cases)
        self.boxes_bounded = 0

    @torch.no_grad()
    def run(self, deadline: float) -> Ending:
        """At most until `time.monotonic()` passes `deadline`."""
        self._crown.deadline = deadline
        cases = torch.arange(len(self._low), device=self._crown.device)
        queue = _Boxes(cases, self._low, self._high, self._low.new_zeros(len(cases)))
        stuck = False
        while len(queue.cases):
            if time.monotonic() > deadline:
                return Ending.TIMED_OUT
            boxes, queue = self._take(queue)
            self.boxes_bounded += len(boxes.cases)
            excess = self._excess(boxes)
            boxes = _clip(boxes, excess)
            left = (boxes.low <= boxes.high).all(1)
            boxes, excess = boxes.part(left), Linear(excess.weights[left], excess.offsets[left])
            if not len(boxes.cases):
                continue
            misses = self._try_points(boxes, excess)
            if misses is None:
                return Ending.ACCEPTED
            wide = (boxes.low < boxes.high).any(1)
            stuck |= not bool(wide.all())
            halves = _halve(boxes._replace(misses=misses), self._crown.influence)
            queue = _Boxes(*map(torch.cat, zip(queue, *(half.part(wide) for half in halves), strict=True)))
        return Ending.STUCK if stuck else Ending.REFUTED

    def _take(self, queue: _Boxes) -> tuple[_Boxes, _Boxes]:
        """A proof needs every box whatever the order, so those nearest to a counterexample go first."""
        size = min(_BATCH[self._crown.device.type], max(_MIN_BATCH, self.boxes_bounded))
        order = queue.misses.argsort()
        if queue.low.numel() > _QUEUE:
            order = torch.arange(len(order) - 1, -1, -1, device=order.device)
        return queue.part(order[:size]), queue.part(order[size:].sort().values)

    def _excess(self, boxes: _Boxes) -> Linear:
        """Where a row of this is positive, the case fails. That holds however it is evaluated in float64."""
        inputs, limits = Inputs.box(boxes.low, boxes.high), self._limits[boxes.cases]
        weights, offsets = self._crown.below(inputs, self._on_outputs[boxes.cases])
        direct, sizes = self._on_inputs[boxes.cases], inputs.center.abs() + inputs.radius
        # Rows that name inputs speak of the real numbers that round to them.
        limits = limits + weigh(direct.abs(), FLOAT32 * sizes + TINY32)
        terms = weigh(weights.abs(), sizes) + offsets.abs() + limits.abs()
        return Linear(weights + direct, offsets - limits - terms * (FLOAT64 * boxes.low.shape[1]) - TINY)

    def _try_points(self, boxes: _Boxes, excess: Linear) -> Tensor | None:
        """By how much the best point of each box misses its case, or None once a point is accepted."""
        inputs = Inputs.box(boxes.low, boxes.high)
        shares = [torch.full_like(inputs.center, 0.5), (_tightest(excess, inputs) < 0).double()[:, None]]
        if self.boxes_bounded <= _MIN_BATCH:
            generator = torch.Generator(boxes.low.device).manual_seed(self._seed + self.boxes_bounded)
            noise = boxes.low.new_empty(len(boxes.low), _SAMPLES // len(boxes.low), boxes.low.shape[1])
            # A third of the coordinates land on the faces, where extremes tend to lie.
            shares.append(noise.uniform_(-0.25, 1.25, generator=generator).clamp(0.0, 1.0))
        points = boxes.low[:, None].lerp(boxes.high[:, None], torch.cat(shares, 1)).float().double()
        values = self._crown.outputs(points) @ self._on_outputs[boxes.cases].mT
        values = values + points @ self._on_inputs[boxes.cases].mT - self._limits[boxes.cases, None]
        misses, best = values.amax(2).nan_to_num(torch.inf).min(1)
        nearest, order = misses.topk(min(_CANDIDATES, len(misses)), largest=False)
        for index in order[nearest <= _NEAR].tolist():
            if self._accept(int(boxes.cases[index]), points[index, best[index]].cpu().numpy()):
                return None
        return misses


def _tightest(excess: Linear, inputs: Inputs) -> Tensor:
    """The weights of the row that comes nearest to excluding each box."""
    spread = weigh(excess.weights.abs(), inputs.radius)
    rows = (excess.minimum(inputs) / (spread + TINY)).nan_to_num(-torch.inf).argmax(1)
    return excess.weights[torch.arange(len(rows), device=rows.device), rows]


def _clip(boxes: _Boxes, excess: Linear) -> _Boxes:
    """Around the points at which no row is positive; `low > high` if there are none. NaN cuts nothing.

    With the other inputs at their best, a row reaches zero at `-minimum / weight` from the best end of an input.
    """
    low, high, weights = boxes.low, boxes.high, excess.weights
    empty = torch.zeros_like(boxes.cases, dtype=torch.bool)
    for _ in range(_CLIPS):
        minimum = excess.minimum(Inputs.box(low, high))
        empty |= (minimum > 0).any(1)
        steps = (minimum.clamp(max=0.0)[..., None] / weights).abs().nan_to_num(torch.inf)
        up, down = steps.where(weights > 0, torch.inf).amin(1), steps.where(weights < 0, torch.inf).amin(1)
        low, high = torch.maximum(low, high - down), torch.minimum(high, low + up)
        empty |= (low > high).any(1)
    # The nearest float32 number is no further in than the first one inside.
    return boxes._replace(low=low.float().double().masked_fill(empty[:, None], torch.inf), high=high.float().double())


def _halve(boxes: _Boxes, influence: Tensor) -> tuple[_Boxes, _Boxes]:
    """Across the input that widens the first layer most. No float32 number lies between the halves."""
    inputs = Inputs.box(boxes.low, boxes.high)
    # An input that the network ignores may still appear in a row.
    scores = inputs.radius[:, 0] * (influence + influence.mean() / 100 + 1e-30)
    chosen = torch.nn.functional.one_hot(scores.argmax(1), scores.shape[1]).bool()
    below = inputs.center[:, 0].float()
    below = below.where(below < boxes.high, boxes.low.float())
    above = below.nextafter(boxes.high.float())
    lower_half = boxes._replace(high=below.double().where(chosen, boxes.high))
    return lower_half, boxes._replace(low=above.double().where(chosen, boxes.low))
