"""Grows an invariant from the start box until the loop stays inside it, or a doubt arises.

A piece is followed until it lies within the cells found so far. Only one that stays outside for `patience` steps, or
grows unwieldy, adds the cells that hold it. Most cells so take a step or two, and the drift from rounding sets
outwards to cells occurs so seldom that the loop's own stability outweighs it.
"""

import time
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from saferl.core.arrays import Floats, Ints
from saferl.core.box import Box
from saferl.rollout.lattice import divide
from saferl.verify.pieces import Pieces
from saferl.verify.reach.invariant import Invariant, advance

MAX_CELLS = 20_000_000
_BATCH = 8192
_MAX_START_PARTS = 20_000
# In cells. The checker's batches differ, and with them the last bits of its bounds.
_PADDING = 1e-6


class Ending(Enum):
    CLOSED = auto()
    #: Some piece may violate the formula, or has left the grid.
    DOUBT = auto()
    #: The steps, the cells or the time allowed were used up.
    EXHAUSTED = auto()


@dataclass(frozen=True, eq=False)
class _Pool:
    """Pieces under way. A source is a cell's number or, if negative, a part of the start box."""

    pieces: Pieces
    sources: Ints
    ages: Ints

    def part(self, chosen: Ints | slice) -> "_Pool":
        return _Pool(self.pieces[chosen], self.sources[chosen], self.ages[chosen])

    def __add__(self, other: "_Pool") -> "_Pool":
        sources, ages = np.concatenate([self.sources, other.sources]), np.concatenate([self.ages, other.ages])
        return _Pool(Pieces.concatenate([self.pieces, other.pieces]), sources, ages)


class Closure:
    def __init__(self, invariant: Invariant, start: Box, patience: int) -> None:
        self.invariant = invariant
        self.patience = patience
        #: Into how many parts the start box is cut along each variable, so that a part is about as large as a cell.
        self.parts = _parts(np.abs(invariant.lattice.matrix).max(axis=0) * 2 * start.radius)
        self.steps_bounded = 0
        self.closed = False
        #: After a doubt: a state near it, and its position if it was reached straight from the start box.
        self.stuck: Floats | None = None
        self.stuck_from_start: int | None = None
        self._waiting = np.empty(0, np.int64)
        stepper = invariant.stepper
        outcome = stepper.begin(divide(start, self.parts, stepper.symbols))
        count = len(outcome.pieces)
        self._pool = _Pool(outcome.pieces, -1 - np.arange(count), np.zeros(count, np.int64))
        self._doubts = self._pool.part(np.flatnonzero(outcome.doubtful))
        self._pool = self._pool.part(np.flatnonzero(outcome.running))

    def run(self, threads: Executor, *, steps: float, deadline: float, report: Callable[[float], None]) -> Ending:
        while not len(self._doubts.pieces):
            self._refill()
            if not len(self._pool.pieces):
                self.closed = True
                return Ending.CLOSED
            if self.steps_bounded > steps or len(self.invariant.cells) > MAX_CELLS or time.monotonic() > deadline:
                return Ending.EXHAUSTED
            before = len(self.invariant.cells)
            self._advance(threads)
            report(len(self.invariant.cells) - before)
        first = int(np.argmin(self._doubts.sources))
        self.stuck = self._doubts.pieces.state.center[:, first]
        self.stuck_from_start = int(self._doubts.ages[first]) if self._doubts.sources[first] < 0 else None
        return Ending.DOUBT

    @property
    def steps_proved(self) -> int:
        """With a horizon: no trace from the start box violates the formula up to this position. -1 if not even at 0."""
        open_at = [self._pool.pieces.positions, self._doubts.pieces.positions - 1]
        open_at.append(self.invariant.cells.earliest[self._waiting])
        return int(np.concatenate(open_at).min(initial=self.invariant.stepper.problem.horizon or 0))

    def _refill(self) -> None:
        room = _BATCH - len(self._pool.pieces)
        if room > 0 and len(self._waiting):
            cells, self._waiting = self._waiting[:room], self._waiting[room:]
            self._pool += _Pool(self.invariant.pieces(cells), cells, np.zeros_like(cells))

    def _advance(self, threads: Executor) -> None:
        invariant = self.invariant
        taken, rest = self._pool.part(slice(_BATCH)), self._pool.part(slice(_BATCH, None))
        step = advance(invariant.stepper, taken.pieces, threads)
        self.steps_bounded += len(taken.pieces)
        pool = _Pool(step.pieces, taken.sources[step.parents], taken.ages[step.parents] + 1)
        ranges, inside = invariant.locate(pool.pieces, _PADDING)
        outside = step.running & inside & ~invariant.cells.covers(*ranges)

        extent = ranges.high - ranges.low + 1
        family = np.unique(pool.sources, return_inverse=True)[1]
        family_sizes = np.bincount(family, outside)
        unwieldy = (extent.max(axis=0) > self.patience // 2) | (family_sizes[family] > 2 * self.patience)
        settled = outside & (unwieldy | (pool.ages >= self.patience))
        # One such piece would add more cells than any proof can follow.
        exploded = settled & (np.prod(extent, axis=0, dtype=np.float64) > MAX_CELLS / 200)
        self._doubts = pool.part(np.flatnonzero(step.doubtful | (step.running & ~inside) | exploded))
        if len(self._doubts.pieces):
            self._pool = pool.part(np.flatnonzero(outside)) + rest
            return
        self._waiting = np.concatenate([self._waiting, invariant.cells.add(*ranges.part(settled))])
        self._pool = pool.part(np.flatnonzero(outside & ~settled)) + rest


def _parts(widths_in_cells: Floats) -> Ints:
    wanted = np.maximum(widths_in_cells, 1.0)
    while np.prod(np.ceil(wanted)) > _MAX_START_PARTS:
        wanted = np.maximum(wanted * 0.9, 1.0)
    return np.ceil(wanted).astype(np.int64)
