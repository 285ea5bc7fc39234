"""What a user's simulator subclasses to be stress-tested. The system under test is inside it, so it has no agent."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np

#: One value for each named variable. In a batched simulation, one row an episode.
Values = Mapping[str, Any]


class Simulation(ABC):
    """An episode ends at the first event, when `is_terminal` says so, or after `horizon` steps."""

    horizon: int
    #: The names of what `observe` returns. Each is a signal.
    observed: Sequence[str] = ()
    #: True if `is_event` and `distance` speak of the whole episode. They are then asked only at its end.
    episodic: bool = False
    #: The default of `stress.reward.event_bonus`.
    event_bonus: float | None = None
    #: How many episodes may be under way at once in one process: 1 if instances share any state.
    capacity: int = 256

    def observe(self) -> Sequence[Any]:
        return ()

    def is_terminal(self) -> Any:
        return False

    @abstractmethod
    def is_event(self) -> Any:
        """Whether the system has failed."""

    @abstractmethod
    def distance(self) -> Any:
        """How far it is from failing. It is smallest at a failure."""


class GreyBox(Simulation):
    """It declares its random variables, and is handed their values. It has no other randomness.

    A variable is a frozen distribution of `scipy.stats`, or a `Variable`.
    """

    #: Drawn anew, independently, for each step.
    variables: Mapping[str, Any]
    #: Drawn once, for `reset`.
    start_variables: Mapping[str, Any] = MappingProxyType({})
    #: True if every method also works on arrays with one row an episode, which is some hundred times faster.
    batched: bool = False

    @abstractmethod
    def reset(self, values: Values) -> None: ...

    @abstractmethod
    def step(self, values: Values) -> None: ...


class BlackBox(Simulation):
    """It draws its own random numbers, all from the generator that it is handed."""

    @abstractmethod
    def reset(self, generator: np.random.Generator) -> float | None:
        """May return the log-likelihood of the start."""

    @abstractmethod
    def step(self, generator: np.random.Generator) -> float | None:
        """Returns log p(what it drew) - log p(mode). With None, failures are not ranked."""
