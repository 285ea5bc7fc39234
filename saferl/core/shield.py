"""What every shield is to the rollout engine, to training and to the verifiers."""

from abc import ABC, abstractmethod
from typing import Literal

from saferl.core.arrays import Array, Batch, Bools, Floats

#: A signal of shielded loops: 1 where the shield changed the action of the step.
INTERVENED = "shield.intervened"


class Shield(ABC):
    """A batched filter on actions. Like a policy it keeps no state: its memory, one row an episode, is passed in.

    `state` is the environment's, in shape (state variables, episodes); for a finite model, the state's number.
    """

    name: str
    #: Changes whenever the shield's behaviour does. Agents trained under it are cached by it.
    fingerprint: str
    #: The fingerprint of its environment. It is refused on any other.
    made_for: str
    #: `pre`: the agent chooses among `allowed`. `post`: it chooses freely, and `correct` has the last word.
    mode: Literal["pre", "post"] = "post"
    #: Taken from the reward in training for each action that is replaced.
    penalty: float = 0.0
    #: The signals that `advance` reads.
    signals: tuple[str, ...] = ()
    #: If set, `state` holds the components of the observation instead, so the environment needs no model.
    reads_observations: bool = False
    #: If set, the memory is one integer below this, and nothing is random. Verifiers can then enumerate it.
    memory_states: int | None = None

    @abstractmethod
    def start(self, state: Array) -> Batch:
        """The memory at position 0."""

    @abstractmethod
    def advance(self, memory: Batch, actions: Array, state: Array, signals: Floats) -> Batch:
        """The memory after a step that applied `actions` and led to `state`, with a row for each of `self.signals`."""

    @abstractmethod
    def correct(self, memory: Batch, state: Array, actions: Array) -> Array:
        """A new array: the actions that may pass as they are, and replacements for the others."""

    def allowed(self, memory: Batch, state: Array) -> Bools:
        """Shape (episodes, discrete actions): those that `correct` lets pass, at least one a row. Needed for `pre`."""
        raise NotImplementedError(f"The shield {self.name} only replaces actions.")

    def __str__(self) -> str:
        return f"{self.name} ({self.mode})"
