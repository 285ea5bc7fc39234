"""What every agent is to the analyses."""

from abc import ABC, abstractmethod

import numpy as np

from saferl.core.arrays import Array, Batch, Bools, Floats
from saferl.core.network import Network
from saferl.core.program import Program
from saferl.core.random import Draws


class Policy(ABC):
    """A batched controller. It keeps no state of its own: its memory is passed in and out, its randomness is drawn.

    Verifiers rely on the attributes below, so each is a promise about `act`.
    """

    name: str = "agent"
    #: False if actions are sampled. Verifiers then cover every action in the action space.
    deterministic: bool = True
    #: If set and deterministic, the action is this network's on the flattened observation, and there is no memory.
    network: Network | None = None
    #: Likewise for a controller written as expressions: from the flat observation to the flat action.
    program: Program | None = None
    #: True if `act` may run on several threads at once. Other policies are copied into worker processes.
    thread_safe: bool = False
    #: True if actions are discrete and count from 0, there is no memory, and `chances` is the distribution of `act`.
    enumerable: bool = False

    def initial_memory(self, episodes: int) -> "Batch | None":
        """The memory at the start, with one row an episode."""
        return None

    @abstractmethod
    def act(self, observations: Batch, memory: "Batch | None", draws: Draws) -> "tuple[Array, Batch | None]":
        """Actions, shaped (episodes, *action_space.shape), and the new memory."""

    def chances(self, observations: Batch, allowed: Bools) -> Floats:
        """The chance of each action if only the allowed ones may be taken. Both have shape (episodes, actions)."""
        raise NotImplementedError(f"The agent {self.name} is not enumerable.")

    def possible(self, observations: Batch, allowed: Bools) -> Bools:
        """Every action that `chances` might give, were its arithmetic rounded otherwise. Proofs cover them all."""
        return self.chances(observations, allowed) > 0


def greedy_chances(scores: Array, allowed: Bools, epsilon: float = 0.0) -> Floats:
    """The first allowed action of the highest score or, with chance `epsilon`, any allowed action."""
    chances: Floats = allowed * (epsilon / allowed.sum(axis=1, keepdims=True))
    best = np.where(allowed, np.maximum(scores, np.finfo(scores.dtype).min), -np.inf).argmax(axis=1)
    chances[np.arange(len(chances)), best] += 1 - epsilon
    return chances
