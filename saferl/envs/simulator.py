"""What the rollout engine needs from an environment: a batch of episodes that step together."""

from dataclasses import dataclass
from typing import Protocol

from saferl.core.arrays import Array, Batch, Bools, Floats, Keys

#: Where an environment has no time limit, an episode this long is taken to be endless.
MAX_EPISODE_STEPS = 100_000
#: An episode is held in memory as a whole.
MAX_TIME_LIMIT = 1_000_000


@dataclass(frozen=True, eq=False)
class Frame:
    """One position of every running episode."""

    observations: Batch
    #: Shape (signals, episodes), for the signals that the simulator was made for.
    signals: Floats
    #: Terminated or truncated.
    ended: Bools
    #: Shape (state variables, episodes), if the environment has a model. A finite one has the state's number.
    state: Array | None = None


class Simulator(Protocol):
    """One with randomness of its own may add `steer(draws)`: its next reset or step then draws from these."""

    def reset(self, keys: Keys, starts: Floats | None) -> Frame:
        """Begin one episode for each key. `starts`, of shape (episodes, state variables), replaces the own reset."""

    def step(self, actions: Array, pushes: Floats | None) -> Frame:
        """Add `pushes`, shaped like `starts`, to the state, then act."""

    def keep(self, running: Bools) -> None:
        """Drop the other episodes from the batch."""

    def close(self) -> None: ...


class EpisodeError(Exception):
    """One episode of a batch failed. The engine turns its place in the batch into its episode index."""

    def __init__(self, lane: int, message: str) -> None:
        super().__init__(message)
        self.lane = lane


def reset_seed(key: int) -> int:
    """The seed of the real environment. It has 32 bits because NumPy's legacy generators take no more."""
    return key >> 32
