"""The reachable part of a finite model with every edge stored, and the probabilities of losing in it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from saferl.core.arrays import Array, Bools, Floats, Ints
from saferl.core.progress import progress
from saferl.core.traces import offsets_of
from saferl.finite.game import LOST, WON, every_move
from saferl.finite.model import FiniteModel
from saferl.finite.product import Product

if TYPE_CHECKING:
    from scipy.sparse import csr_array

#: The places of LOST and WON among an Mdp's states. The others follow.
LOST_AT, WON_AT, SINKS = 0, 1, 2
#: What `unfold` needs for every node, reachable or not.
BYTES_A_NUMBER = 4
_NODES_A_CHUNK = 1 << 14
# An edge takes half of this, and a chain copies its edges to solve it.
_BYTES_AN_EDGE, _BYTES_A_CHOICE = 24, 40


class Expansion(NamedTuple):
    """The edges of some nodes: one row for each node and action, which is empty if the action is never taken."""

    counts: Ints
    targets: Ints
    chances: Floats


@dataclass(frozen=True, eq=False)
class Mdp:
    """State `i` is node `nodes[i]`. Row `i * actions + a` holds its edges under action `a`; the sinks have none."""

    nodes: Ints
    actions: int
    offsets: Ints
    targets: Array
    chances: Floats
    starts: Ints
    start_chances: Floats

    @cached_property
    def matrix(self) -> "csr_array":
        from scipy.sparse import csr_array

        # Offsets of a wider type would make scipy copy the targets.
        offsets = self.offsets.astype(np.int32 if len(self.targets) < 2**31 else np.int64)
        return csr_array((self.chances, self.targets, offsets), shape=(len(offsets) - 1, len(self.nodes)))

    def risks(self, steps: int, choose: Callable[[Floats], Floats], at_end: Bools | None = None) -> Floats:
        """By state, the probability of LOST within so many steps.

        `choose` turns the risks of shape (states, actions) into one a state. `at_end`: lost when no step is left.
        """
        values = np.zeros(len(self.nodes)) if at_end is None else at_end.astype(np.float64)
        values[:SINKS] = 1.0, 0.0
        with progress("probabilities: steps", steps) as advance:
            for _ in range(steps):
                earlier = choose(self.action_risks(values))
                earlier[:SINKS] = 1.0, 0.0
                if np.array_equal(earlier, values):
                    break
                values = earlier
                advance(1)
        return values

    def action_risks(self, values: Floats) -> Floats:
        """Shape (states, actions): the expected value after one step."""
        return np.asarray(self.matrix @ values).reshape(-1, self.actions)

    def from_start(self, values: Floats) -> float:
        return min(1.0, float(self.start_chances @ values[self.starts]))


def memory_needed(model: FiniteModel, nodes: int) -> float:
    """An estimate in bytes, if all nodes are reachable and every action is taken in each."""
    states = np.random.default_rng(0).integers(model.size, size=64)
    branching = np.diff(model.successors(*every_move(states, model.actions)).offsets).mean()
    return nodes * edge_bytes(model.actions * float(branching), model.actions)


def edge_bytes(edges: float, choices: int) -> float:
    return edges * _BYTES_AN_EDGE + choices * _BYTES_A_CHOICE


def unfold(size: int, actions: int, starts: Ints, start_chances: Floats, expand: Callable[[Ints], Expansion]) -> Mdp:
    """Breadth first. `expand` gets the nodes in the order in which they become states."""
    # One more than each node's place, so that untouched pages stay zero. LOST and WON index from the end.
    places = np.zeros(size + SINKS, np.int32)
    places[[LOST, WON]] = LOST_AT + 1, WON_AT + 1
    found = [np.array([LOST, WON])]
    total = SINKS

    def place(nodes: Ints) -> Array:
        nonlocal total
        new = np.unique(nodes[places[nodes] == 0])
        places[new] = np.arange(total + 1, total + 1 + len(new))
        total += len(new)
        if len(new):
            found.append(new)
        return places[nodes] - 1

    first = place(starts).astype(np.int64)
    counts, targets, chances = [np.zeros(SINKS * actions, np.int64)], [np.zeros(0, np.int32)], [np.zeros(0)]
    done = 1
    with progress("model: reachable states") as advance:
        while done < len(found):
            frontier, done = np.concatenate(found[done:]), len(found)
            for nodes in np.array_split(frontier, -(-len(frontier) // _NODES_A_CHUNK)):
                part = expand(nodes)
                counts.append(part.counts)
                targets.append(place(part.targets))
                chances.append(part.chances)
                advance(len(nodes))
    edges = offsets_of(_joined(counts)), _joined(targets), _joined(chances)
    return Mdp(np.concatenate(found), actions, *edges, first, start_chances)


def _joined(parts: list[Array]) -> Array:
    """Empties `parts` as it goes, so that the edges are never held twice."""
    whole = np.empty(end := sum(map(len, parts)), parts[0].dtype)
    while parts:
        part = parts.pop()
        whole[end - len(part) : end], end = part, end - len(part)
    return whole


def unfold_product(product: Product) -> Mdp:
    """Under every action."""
    model = product.model

    def expand(nodes: Ints) -> Expansion:
        paired, actions = every_move(nodes, model.actions)
        memories, states = np.divmod(paired, model.size)
        edges = model.successors(states, actions)
        return Expansion(np.diff(edges.offsets), product.follow(memories, edges, edges.targets), model.chances(edges))

    return unfold(product.size, model.actions, product.starts, model.start_chances, expand)


def with_action_noise(values: Floats, chance: float) -> Floats:
    """Shape (states, actions). Right for the risks of actions and for their chances alike."""
    return (1 - chance) * values + chance * values.mean(axis=1, keepdims=True) if chance else values
