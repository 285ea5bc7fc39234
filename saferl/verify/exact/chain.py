"""The Markov chain of a closed loop on a finite model. Its nodes are the product's, with the shield's memory on top."""

from collections.abc import Callable

import numpy as np

from saferl.core.arrays import Bools, Floats, Ints
from saferl.envs.finite.simulator import observations_of
from saferl.envs.shielding import filtered_chances
from saferl.finite.chain import Chain
from saferl.finite.mdp import SINKS, Expansion, edge_bytes, unfold, with_action_noise
from saferl.finite.model import Edges
from saferl.finite.product import Product
from saferl.rollout.loop import Loop


def build_chain(loop: Loop, product: Product, memory_gb: float, tick: Callable[[], None]) -> tuple[Chain, Bools]:
    """Also returns the states in which the formula is open: violated if the episode ends there."""
    builder = _Builder(loop, product, memory_gb, tick)
    model, shield = product.model, loop.shield
    starts = builder.join(product.starts, np.asarray(shield.start(model.starts[None])) if shield else 0)
    mdp = unfold(builder.size, model.actions, starts, model.start_chances, builder.expand)
    is_open = product.open_obligation(np.where(mdp.nodes < 0, mdp.nodes, mdp.nodes % max(1, product.size)))
    return Chain(mdp, np.concatenate(builder.weights), np.zeros_like(is_open), tick), is_open


class _Builder:
    def __init__(self, loop: Loop, product: Product, memory_gb: float, tick: Callable[[], None]) -> None:
        self._loop, self._product, self._memory_gb, self._tick = loop, product, memory_gb, tick
        self._model = product.model
        self.size = product.size * (loop.shield.memory_states or 1 if loop.shield else 1)
        self.weights = [np.zeros((SINKS, product.moves))]
        self._nodes = self._edges = 0

    def join(self, nodes: Ints, shield_memory: Ints | int) -> Ints:
        return np.where(nodes < 0, nodes, nodes + shield_memory * self._product.size)

    def expand(self, nodes: Ints) -> Expansion:
        self._tick()
        shield_memory, of_product = np.divmod(nodes, self._product.size)
        memories, states = np.divmod(of_product, self._model.size)
        weights, possible = self._choices(states, shield_memory)
        self.weights.append(weights)
        rows, actions = (np.ascontiguousarray(indices) for indices in np.nonzero(possible))
        edges = self._model.successors(states[rows], actions)
        counts = np.zeros(possible.shape, np.int64)
        counts[possible] = lengths = np.diff(edges.offsets)
        targets = self._product.follow(memories[rows], edges, np.empty_like(edges.targets))
        if shield := self._loop.shield:
            signals = self._signals(shield.signals, edges)
            before, taken = np.repeat(shield_memory[rows], lengths), np.repeat(actions, lengths)
            targets = self.join(targets, np.asarray(shield.advance(before, taken, edges.targets[None], signals)))
        self._check_size(len(nodes), len(targets))
        return Expansion(counts.ravel(), targets, self._merged_chances(edges, targets))

    def _choices(self, states: Ints, shield_memory: Ints) -> tuple[Floats, Bools]:
        """The chance of each action that reaches the environment, and whether it is possible at all."""
        loop = self._loop
        observations = observations_of(self._model, loop.env.observation_space, states)
        everything = np.ones((len(states), self._model.actions), bool)
        choices = loop.policy.chances(observations, everything), loop.policy.possible(observations, everything)
        if loop.shield:
            choices = filtered_chances(loop.shield, shield_memory, states[None], loop.policy, observations, choices)
        if loop.noise.action is not None:
            return with_action_noise(choices[0], float(loop.noise.action[0])), everything
        return choices

    def _signals(self, names: tuple[str, ...], edges: Edges) -> Floats:
        rows = self._model.read(names, edges.targets)
        for row, name in enumerate(names):
            if name in self._model.events:
                rows[row] = self._model.events[name][edges.events]
        return rows

    def _merged_chances(self, edges: Edges, targets: Ints) -> Floats:
        """Outcomes of one action that end alike are one step of a path. The first of them gets their whole chance."""
        places = np.arange(len(targets))
        pairs = np.repeat(np.arange(len(edges.offsets) - 1), np.diff(edges.offsets))
        _, firsts, groups = np.unique(pairs * self._model.size + edges.targets, return_index=True, return_inverse=True)
        owners = np.where(targets[firsts[groups]] == targets, firsts[groups], places)
        return np.asarray(np.bincount(owners, self._model.chances(edges), len(places)), np.float64)

    def _check_size(self, nodes: int, edges: int) -> None:
        """How much of the model a deterministic agent reaches shows only as the chain grows."""
        self._nodes += nodes
        self._edges += edges
        if edge_bytes(self._edges, self._nodes * self._model.actions) > self._memory_gb * 2**30:
            raise MemoryError
