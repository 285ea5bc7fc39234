"""The shield that a won game on a grid gives, step by step."""

from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import cast

import numpy as np

from saferl.core.arrays import Array, Batch, Bools, Floats, Ints
from saferl.core.shield import Shield
from saferl.envs.environment import Environment
from saferl.finite.game import WON, Bits, safe_moves
from saferl.rollout.settings import Disturbance
from saferl.shield.archive import Archive, solver_key
from saferl.shield.follower import Follower, index_in
from saferl.shield.grid.abstraction import Abstraction
from saferl.shield.grid.moves import Options
from saferl.shield.settings import ShieldSettings

#: The follower's memory, and by episode, steps done and move: whether that move is under way and wins.
Memory = tuple[Floats, Bools]
GRID_KIND = "grid"


@dataclass(frozen=True)
class Origin:
    """What sets up a shield's game again, and recognises it."""

    environment: str
    #: The name of the model's class.
    model: str
    formula: str
    params: dict[str, float]
    disturbance: Disturbance
    #: A digest of the model's equations, its actions and the formula's atoms.
    rules: str
    #: A digest of the arena, the starts and the winning region. It depends on how the machine rounds.
    solution: str


class GridShield(Shield):
    """At every step, the winning moves of the present cell join those under way. An action passes if it continues one.

    A move that is followed to its end keeps the formula and ends in a winning cell, so some move is always under way.
    Only a state outside the winning region has none. The agent then has a free hand until it enters the region.
    """

    name = "game"

    def __init__(
        self,
        env: Environment,
        settings: ShieldSettings,
        follower: Follower,
        arena: Abstraction,
        winning: Bits,
        origin: Origin,
    ) -> None:
        self.arena, self.winning, self._origin = arena, winning, origin
        self._follower, self.signals = follower, follower.signals
        self._forecaster = env.forecaster(self.signals)
        self._options = options = Options.of(env.action_space)
        self._spans = np.maximum(np.ptp(options.low, axis=0), np.finfo(np.float32).tiny)
        self._offers = np.eye(len(options.low), dtype=np.float32)[arena.sequences.T.ravel()]
        self.mode = settings.mode if options.single == len(options.low) else "post"
        self.penalty, self.made_for = settings.penalty, env.fingerprint
        self.fingerprint = f"{self} {self.penalty} {solver_key(origin.solution)}"

    def save(self, path: Path) -> None:
        """The winning region, as the cache holds it, and what it refers to. The arena's tables are far larger."""
        arena = self.arena
        header = {"kind": GRID_KIND, "mode": self.mode, "penalty": self.penalty, "width": arena.images.width}
        grid = {field.name: getattr(arena.grid, field.name) for field in fields(arena.grid)}
        arrays = {"winning": self.winning, "sequences": arena.sequences, **grid}
        Archive(path, {**header, "origin": asdict(self._origin)}, arrays).write()

    def start(self, state: Array) -> Batch:
        followed = self._follower.start(self._forecaster.resume(state).signals)
        under_way = np.zeros((len(followed), *self.arena.sequences.T.shape), bool)
        under_way[:, 0] = self._winning_moves(index_in(followed), state)
        return followed, under_way

    def advance(self, memory: Batch, actions: Array, state: Array, signals: Floats) -> Batch:
        followed, before = cast(Memory, memory)
        followed = self._follower.read(followed, signals)
        taken = (self._nearest(actions) == actions.reshape(len(actions), 1, -1)).all(axis=2)
        under_way, index = np.empty_like(before), index_in(followed)
        under_way[:, 0] = self._winning_moves(index, state)
        under_way[:, 1:] = before[:, :-1] & taken[:, self.arena.sequences.T[:-1]]
        under_way[index < 0] = False
        return followed, under_way

    def allowed(self, memory: Batch, state: Array) -> Bools:
        """For continuous actions the columns are the options."""
        under_way = cast(Memory, memory)[1]
        allowed: Bools = under_way.reshape(len(under_way), -1) @ self._offers > 0
        allowed[~allowed.any(axis=1)] = True
        return allowed

    def correct(self, memory: Batch, state: Array, actions: Array) -> Array:
        nearest = self._nearest(actions)
        # An infinite action must still be nearer to an allowed option than to a forbidden one.
        gaps = np.fmin(np.abs(nearest - actions.reshape(len(actions), 1, -1)) / self._spans, 1e100)
        best = np.where(self.allowed(memory, state), gaps.sum(axis=2), np.inf).argmin(axis=1)
        return np.asarray(nearest[np.arange(len(best)), best], actions.dtype).reshape(actions.shape)

    def wins(self, state: Array) -> Bools:
        """Whether each state, taken as the start of an episode, is covered by the guarantee."""
        followed, under_way = cast(Memory, self.start(state))
        return np.asarray(under_way.any(axis=(1, 2)) | (index_in(followed) == WON))

    def _nearest(self, actions: Array) -> Floats:
        """Shape (episodes, options, components): the point of each option that is nearest to the action."""
        return np.fmin(np.fmax(actions.reshape(len(actions), 1, -1), self._options.low), self._options.high)

    def _winning_moves(self, index: Ints, state: Array) -> Bools:
        cells = self.arena.grid.locate(state)
        inside = (cells >= 0) & (index >= 0)
        moves = np.zeros((len(cells), self.arena.moves), bool)
        moves[inside] = safe_moves(self.arena, self.winning, (index * self.arena.grid.size + cells)[inside])
        return moves
