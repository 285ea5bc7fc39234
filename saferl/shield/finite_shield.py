"""The shields of finite models. Each follows the formula with a tracker, and differs in the actions that it allows."""

from abc import abstractmethod
from functools import cached_property
from typing import NamedTuple

import numpy as np

from saferl.core.arrays import Array, Batch, Bools, Floats, Ints
from saferl.core.digest import digest
from saferl.core.shield import Shield
from saferl.finite.game import LOST, safe_moves
from saferl.finite.product import Product
from saferl.shield.settings import ShieldSettings


class Solved(NamedTuple):
    """What takes time to compute."""

    tables: dict[str, Array]
    metrics: dict[str, float]


class FiniteShield(Shield):
    """The memory is the tracker's, shifted so that LOST is 0. Once the formula is settled, everything is allowed."""

    def __init__(self, product: Product, settings: ShieldSettings, made_for: str, solved: Solved) -> None:
        self.product, self.made_for, self.solved = product, made_for, solved
        self.mode, self.penalty = settings.mode, settings.penalty
        self.signals = product.tracker.labels.names
        self.memory_states = len(product.tracker.accepts) - LOST

    @abstractmethod
    def ranks(self, nodes: Ints) -> Array:
        """Shape (nodes, actions). 0 forbids an action, and the first of the highest replaces a forbidden one."""

    @cached_property
    def fingerprint(self) -> str:  # type: ignore[override]
        tracker = self.product.tracker
        tables = (tracker.first, tracker.following, tracker.labels.digits, *self.solved.tables.values())
        return digest((self.name, self.mode, self.penalty, self.signals, self.made_for), *tables)

    def start(self, state: Array) -> Batch:
        tracker = self.product.tracker
        return tracker.first[tracker.labels.at_start(state[0])] - LOST

    def advance(self, memory: Batch, actions: Array, state: Array, signals: Floats) -> Batch:
        tracker, memories = self.product.tracker, np.asarray(memory) + LOST
        live = memories >= 0
        memories[live] = tracker.following[memories[live], tracker.labels.after_step(state[0], signals)[live]]
        return np.asarray(memories - LOST)

    def allowed(self, memory: Batch, state: Array) -> Bools:
        return np.asarray(self._ranks_now(memory, state) > 0)

    def correct(self, memory: Batch, state: Array, actions: Array) -> Array:
        ranks = self._ranks_now(memory, state)
        return np.where(ranks[np.arange(len(ranks)), actions] > 0, actions, ranks.argmax(axis=1))

    def _ranks_now(self, memory: Batch, state: Array) -> Array:
        nodes = self.product.nodes(np.asarray(memory) + LOST, state[0])
        ranks = np.ones((len(nodes), self.product.moves), np.int32)
        ranks[nodes >= 0] = self.ranks(nodes[nodes >= 0])
        # Only noise that overrides the shield leads where no action is safe. The agent then has a free hand.
        ranks[~ranks.any(axis=1)] = 1
        return ranks


class GameShield(FiniteShield):
    """Its table `winning` has one bit a node."""

    name = "game"

    def ranks(self, nodes: Ints) -> Array:
        return safe_moves(self.product, self.solved.tables["winning"], nodes)


class ProbabilisticShield(FiniteShield):
    """Its table `nodes` holds, sorted, all that any actions can reach, and `ranks` has a row for each."""

    name = "probabilistic"

    def ranks(self, nodes: Ints) -> Array:
        return self.solved.tables["ranks"][np.searchsorted(self.solved.tables["nodes"], nodes)]
