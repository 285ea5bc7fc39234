"""The product of a finite model and a formula's tracker: the arena of a safety game."""

from dataclasses import dataclass

import numpy as np

from saferl.core.arrays import Bools, Ints
from saferl.core.errors import require
from saferl.core.jit import kernel
from saferl.finite.formula_table import Tracker
from saferl.finite.model import Edges, FiniteModel


@dataclass(frozen=True, eq=False)
class Product:
    """A node is `memory * model.size + state`, or LOST or WON."""

    model: FiniteModel
    tracker: Tracker

    @property
    def size(self) -> int:
        return self.model.size * len(self.tracker.accepts)

    @property
    def moves(self) -> int:
        return self.model.actions

    @property
    def starts(self) -> Ints:
        """The node of each of the model's start states."""
        return self.nodes(self.tracker.first[self.tracker.labels.at_start(self.model.starts)], self.model.starts)

    def nodes(self, memories: Ints, states: Ints) -> Ints:
        return np.where(memories < 0, memories, memories * self.model.size + states)

    def open_obligation(self, nodes: Ints) -> Bools:
        """Where the formula would be violated if the episode ended."""
        violated = np.zeros(len(nodes), bool)
        violated[nodes >= 0] = ~self.tracker.accepts[nodes[nodes >= 0] // self.model.size]
        return violated

    def successors(self, states: Ints, moves: Ints) -> tuple[Ints, Ints]:
        memories, of_model = np.divmod(states, self.model.size)
        edges = self.model.successors(of_model, moves)
        return edges.offsets, self.follow(memories, edges, edges.targets)

    def follow(self, memories: Ints, edges: Edges, out: Ints) -> Ints:
        """Write into `out` the node that each of the model's edges leads to, given the memory before each pair."""
        labels = self.tracker.labels
        _follow(memories, *edges, labels.kind_of_event, labels.digits, self.tracker.following, self.model.size, out)
        return out


def require_memory(needed: float, states: int, limit_gb: float, key: str) -> None:
    """Refuse, before any of it is built, a model of `needed` bytes."""
    require(
        needed <= limit_gb * 2**30,
        f"The model has up to {states:,} states and needs an estimated {needed / 2**30:,.1f} GB, but {key} is "
        f"{limit_gb:g}. Raise that if the machine has the memory, or use a smaller model or a simpler formula.",
    )


@kernel
def _follow(
    memories: Ints, offsets: Ints, targets: Ints, events: Ints,
    kind_of_event: Ints, digits: Ints, following: Ints, size: int, out: Ints,
) -> None:  # fmt: skip
    for pair in range(len(memories)):
        for edge in range(offsets[pair], offsets[pair + 1]):
            label = kind_of_event[events[edge]]
            for digit in range(len(digits)):
                label = label * digits[digit, 1] + targets[edge] // digits[digit, 0] % digits[digit, 1]
            memory = following[memories[pair], label]
            out[edge] = memory if memory < 0 else memory * size + targets[edge]
