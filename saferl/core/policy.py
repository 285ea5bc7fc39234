"""What every agent is to the analyses."""

from abc import ABC, abstractmethod

from saferl.core.arrays import Array, Batch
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

    def initial_memory(self, episodes: int) -> "Batch | None":
        """The memory at the start, with one row an episode."""
        return None

    @abstractmethod
    def act(self, observations: Batch, memory: "Batch | None", draws: Draws) -> "tuple[Array, Batch | None]":
        """Actions, shaped (episodes, *action_space.shape), and the new memory."""
