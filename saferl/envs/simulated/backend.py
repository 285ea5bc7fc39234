"""A batch of episodes of a `Simulation`. The same two calls serve a remote one."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from saferl.core.arrays import Bools, Floats, Ints
from saferl.core.errors import SafeRLError, require
from saferl.core.random import Draws
from saferl.envs.simulation import BlackBox, GreyBox, Simulation
from saferl.envs.simulator import MAX_EPISODE_STEPS
from saferl.envs.variables import Variables

_BATCHED_CAPACITY = 1 << 14
_RESERVED = ("distance", "event", "log_prob", "action", "reward", "cost", "terminated", "truncated", "step", "obs")


@dataclass(frozen=True)
class Description:
    """What a simulation tells of itself. `Simulation` explains the fields that it shares."""

    horizon: int
    observed: tuple[str, ...] = ()
    episodic: bool = False
    event_bonus: float | None = None
    capacity: int = 1
    #: How many standard normal numbers a reset and a step take. A black box takes none, and a seed instead.
    start_size: int = 0
    step_size: int = 0
    #: log p(mode) of a reset and of a step.
    log_modes: tuple[float, float] = (0.0, 0.0)

    def __post_init__(self) -> None:
        require(
            1 <= self.horizon <= MAX_EPISODE_STEPS, f"A simulation's horizon must be from 1 to {MAX_EPISODE_STEPS}."
        )
        require(self.capacity >= 1, "A simulation's capacity must be at least 1.")
        require(
            min(self.start_size, self.step_size) >= 0, "A simulation's start_size and step_size cannot be negative."
        )
        for name in self.observed:
            require(
                name.isidentifier() and name not in _RESERVED and self.observed.count(name) == 1,
                f"A simulation cannot observe '{name}'. Use distinct identifiers, and none of {', '.join(_RESERVED)}.",
            )

    @property
    def grey(self) -> bool:
        return self.start_size + self.step_size > 0


class Readings(NamedTuple):
    """One row an episode. In an episodic simulation `distance` and `event` count only where `terminal` is set."""

    log_prob: Floats
    distance: Floats
    event: Bools
    terminal: Bools
    observation: Floats


class Backend(Protocol):
    """`chance` is a seed for each episode, or a row of standard normal numbers for each."""

    description: Description

    def reset(self, chance: Ints | Floats) -> Readings:
        """Begins the episodes 0, 1, and so on."""

    def step(self, episodes: Ints, chance: Ints | Floats) -> Readings: ...

    def close(self) -> None: ...


class LocalBackend:
    """With `hidden`, a grey box is driven by seeds, as a black box is. With `singly`, each episode has an instance."""

    def __init__(self, make: Callable[[], Simulation], *, hidden: bool = False, singly: bool = False) -> None:
        self._make = make
        with _blamed():
            self._instances: list[Any] = [first := make()]
            require(isinstance(first, GreyBox | BlackBox), f"{first!r} is no instance of a GreyBox or a BlackBox.")
            grey = first if isinstance(first, GreyBox) else None
            self.start = Variables(grey.start_variables if grey else {})
            self._step = Variables(grey.variables if grey else {})
            self._grey, self._hidden = grey is not None, hidden
            self.batched = grey is not None and grey.batched and not singly
            self.description = Description(
                first.horizon, tuple(first.observed), first.episodic, first.event_bonus,
                _BATCHED_CAPACITY if self.batched else first.capacity,
                *((0, 0) if hidden else (self.start.size, self._step.size)), (self.start.log_mode, self._step.log_mode),
            )  # fmt: skip
        self._count = self._steps = 0

    def reset(self, chance: Ints | Floats) -> Readings:
        self._count, self._steps = len(chance), 0
        with _blamed():
            while not self.batched and len(self._instances) < self._count:
                self._instances.append(self._make())
            return self._advance("reset", self.start, np.arange(self._count), chance)

    def step(self, episodes: Ints, chance: Ints | Floats) -> Readings:
        self._steps += 1
        with _blamed():
            return self._advance("step", self._step, episodes, chance)

    def close(self) -> None:
        pass

    def _advance(self, method: str, variables: Variables, episodes: Ints, chance: Any) -> Readings:
        if self._grey and (self._hidden or not self.description.grey):
            chance = Draws(chance.astype(np.uint64)).normal("variables", variables.size)
        if self.batched:
            return self._advance_together(method, variables, episodes, chance)
        instances = [self._instances[episode] for episode in episodes]
        if self._grey:
            values, log_prob = variables.unflatten(chance)
            for row, instance in enumerate(instances):
                getattr(instance, method)({name: batch[row] for name, batch in values.items()})
        else:
            generators = map(np.random.default_rng, chance.tolist())
            told = [getattr(instance, method)(own) for instance, own in zip(instances, generators, strict=True)]
            log_prob = np.array([0.0 if one is None and method == "reset" else one for one in told], np.float64)
        return self._readings(log_prob, np.array([self._read(instance) for instance in instances], np.float64).T)

    def _advance_together(self, method: str, variables: Variables, episodes: Ints, chance: Floats) -> Readings:
        """Episodes that have ended run on unseen, so that the simulation need not know how to drop them."""
        normals = np.zeros((self._count, variables.size))
        normals[episodes] = chance
        values, log_prob = variables.unflatten(normals)
        getattr(self._instances[0], method)(values)
        rows = [np.broadcast_to(row, self._count)[episodes] for row in self._read(self._instances[0])]
        return self._readings(log_prob[episodes], np.array(rows, np.float64))

    def _read(self, instance: Simulation) -> list[Any]:
        terminal = np.logical_or(instance.is_terminal(), self._steps >= self.description.horizon)
        known = not self.description.episodic or terminal.any()
        return [*((instance.distance(), instance.is_event()) if known else (0, False)), terminal, *instance.observe()]

    def _readings(self, log_prob: Floats, rows: Floats) -> Readings:
        names = self.description.observed
        require(len(rows) - 3 == len(names), f"observe gives {len(rows) - 3} numbers, but observed names {len(names)}.")
        return Readings(log_prob, rows[0], rows[1] != 0, rows[2] != 0, rows[3:].T)


@contextmanager
def _blamed() -> Iterator[None]:
    try:
        yield
    except SafeRLError:
        raise
    except Exception as error:
        raise SafeRLError(f"The simulation raised {type(error).__name__}: {error}") from error
