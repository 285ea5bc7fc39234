"""Branch and bound over start boxes and action sequences, for a fixed horizon."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import NamedTuple

import numpy as np

from saferl.bounds import affine
from saferl.bounds.affine import Affine
from saferl.bounds.symbols import narrow
from saferl.core.arrays import Bools, Floats, Ints
from saferl.core.box import Box
from saferl.verify.pieces import ANY_ACTION, Outcome, Pieces, Stepper

_BATCH = 2048
_NEGLIGIBLE = 0.05


@dataclass(frozen=True, eq=False)
class Claims:
    """Each claims: no trace that starts in its box and begins with its actions violates the formula.

    That is known up to position `cleared`. The batch is the last axis.
    """

    regions: Ints
    low: Floats
    high: Floats
    #: Shape (horizon, claims); ANY_ACTION after the prefix.
    actions: Ints
    cleared: Ints
    splits: Ints

    def __len__(self) -> int:
        return len(self.regions)

    def __getitem__(self, chosen: Ints | Bools | slice) -> "Claims":
        return Claims(*(getattr(self, field.name)[..., chosen] for field in fields(self)))

    @classmethod
    def concatenate(cls, parts: Sequence["Claims"]) -> "Claims":
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts], axis=-1) for field in fields(cls)))


class Doubt(NamedTuple):
    """Traces from `box` that begin with `actions` may violate the formula at `position`. Bounds cannot tell."""

    region: int
    box: Box
    actions: tuple[int, ...]
    position: int


class _Work(NamedTuple):
    """Claims, their pieces, and their boxes over the pieces' symbols."""

    claims: Claims
    pieces: Pieces
    origins: Affine

    def part(self, chosen: Ints | Bools | slice) -> "_Work":
        return _Work(self.claims[chosen], self.pieces[chosen], self.origins[:, chosen])


def _join(parts: Sequence[_Work]) -> _Work:
    claims, pieces, origins = zip(*parts, strict=True)
    return _Work(Claims.concatenate(claims), Pieces.concatenate(pieces), affine.concatenate(origins))


class BranchAndBound:
    """Proves what bounds can. The caller gets every doubt, and may close a region at any time.

    `try_points(regions, points)` is shown likely counterexamples. `refute(doubt)` gets what is still doubtful after
    `splits` halvings; it returns True if there is no such trace, and must otherwise close the region.
    """

    def __init__(
        self,
        stepper: Stepper,
        regions: Sequence[Box],
        *,
        splits: int,
        try_points: Callable[[Ints, Floats], None],
        refute: Callable[[Doubt], bool],
        is_open: Bools,
    ) -> None:
        self._stepper = stepper
        self._splits = splits
        self._try_points = try_points
        self._refute = refute
        self._open = is_open
        self._scale = np.maximum(stepper.problem.model.domain.radius, 1e-9)[:, None]
        count, horizon = len(regions), stepper.problem.horizon or 0
        zeros = np.zeros(count, np.int64)
        low, high = np.array([box.low for box in regions]).T, np.array([box.high for box in regions]).T
        actions = np.full((horizon, count), ANY_ACTION)
        self._waiting = [Claims(np.arange(count), low, high, actions, zeros - 1, zeros)]
        self._stack: list[_Work] = []
        self._batch = max(16, min(_BATCH, (1 << 22) // horizon))
        self.steps_bounded = 0
        #: Regions with a trace that reaches the horizon while it may still owe something.
        self.unfinished = np.zeros(count, bool)

    def run(self, deadline: float) -> Bools:
        """Work until all is done or `time.monotonic()` passes `deadline`. Says which regions have no claim left."""
        while (self._stack or self._waiting) and time.monotonic() < deadline:
            if self._waiting:
                self._begin(Claims.concatenate(self._waiting))
            else:
                self._advance(self._take())
        done = self._open.copy()
        for claims in (*self._waiting, *(work.claims for work in self._stack)):
            done[claims.regions] = False
        return done

    def _begin(self, claims: Claims) -> None:
        """The most often split first, a batch at a time, so that the search stays depth first."""
        claims = claims[np.flatnonzero(self._open[claims.regions])]
        order = np.argsort(claims.splits, kind="stable")
        self._waiting = [claims[order[: -self._batch]]] if len(claims) > self._batch else []
        if len(claims := claims[order[-self._batch :]]):
            origins = affine.box(claims.low, claims.high, self._stepper.symbols)
            self._sort_out(claims, self._stepper.begin(origins), origins)

    def _take(self) -> _Work:
        """The newest work first, which keeps memory small and finds counterexamples early."""
        parts: list[_Work] = []
        room = self._batch
        while self._stack and room:
            work = self._stack.pop()
            if len(work.claims) > room:
                self._stack.append(work.part(slice(-room)))
                work = work.part(slice(-room, None))
            room -= len(work.claims)
            parts.append(work)
        work = _join(parts)
        return work.part(self._open[work.claims.regions])

    def _advance(self, work: _Work) -> None:
        if not len(work.claims):
            return
        positions = work.pieces.positions
        outcome, branches = self._stepper.advance(
            work.pieces, work.claims.actions[positions, np.arange(len(positions))]
        )
        self.steps_bounded += len(positions)
        parents = branches.parents
        origins = narrow(work.origins[:, parents], branches.low, branches.high)
        claims = work.claims[parents]
        claims.actions[positions[parents], np.arange(len(parents))] = branches.actions
        self._sort_out(replace(claims, low=origins.low, high=origins.high), outcome, origins)

    def _sort_out(self, claims: Claims, outcome: Outcome, origins: Affine) -> None:
        pieces = outcome.pieces
        doubtful = outcome.doubtful & (pieces.positions > claims.cleared)
        splittable = (claims.splits < self._splits) & np.any(claims.low < claims.high, axis=0)
        if self._stepper.problem.noise.every_step:
            splittable &= ~self._mostly_noise(pieces) | (claims.splits < 2 * self._stepper.dimensions)
        if doubtful.any():
            self._try_points(
                claims.regions[doubtful],
                origins.center.T[doubtful].clip(claims.low.T[doubtful], claims.high.T[doubtful]),
            )
        for index in np.flatnonzero(doubtful & ~splittable):
            region, position = int(claims.regions[index]), int(pieces.positions[index])
            box, actions = Box(claims.low[:, index], claims.high[:, index]), claims.actions[:position, index]
            if self._open[region] and not self._refute(Doubt(region, box, tuple(actions.tolist()), position)):
                self._open[region] = False
        if (again := doubtful & splittable).any():
            self._halve(replace(claims, cleared=pieces.positions - 1)[again], pieces[again])
        self.unfinished[claims.regions[outcome.unfinished & ~outcome.running & ~again]] = True
        if (onward := outcome.running & ~again).any():
            self._stack.append(_Work(claims, pieces, origins).part(onward))

    def _mostly_noise(self, pieces: Pieces) -> Bools:
        """Halving the box would hardly shrink these, since disturbances make up nearly all of their width."""
        size, state = self._stepper.dimensions, pieces.state
        of_box = np.abs(np.asarray(state.generators)[:size, :size]).sum(axis=0)
        return np.asarray(np.all(of_box <= _NEGLIGIBLE * (state.spread + state.radius)[:size], axis=0))

    def _halve(self, claims: Claims, pieces: Pieces) -> None:
        """Across the variable that spreads the piece most. Both halves start again, with tighter bounds."""
        size = self._stepper.dimensions
        widths = (claims.high - claims.low) / self._scale
        generators = np.asarray(pieces.state.generators)[:size, :size]
        influence = np.nan_to_num(np.abs(generators / self._scale).sum(axis=1), posinf=0.0)
        # The width keeps every variable in turn, even if the bounds have lost track of its influence.
        axes = np.argmax(np.where(widths > 0, influence + widths / 2, -1.0), axis=0), np.arange(len(claims))
        middle = (claims.low[axes] + claims.high[axes]) / 2
        upper_low, lower_high = claims.low.copy(), claims.high.copy()
        upper_low[axes] = lower_high[axes] = middle
        claims = replace(claims, splits=claims.splits + 1)
        self._waiting += [replace(claims, high=lower_high), replace(claims, low=upper_low)]
