"""Numbered copies of a Safety-Gymnasium task that step together. The real task and the twin both offer this."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import gymnasium as gym
import numpy as np

from saferl.core.arrays import Array, Bools, Floats, Ints, Keys
from saferl.envs.readout import Readout, Transitions
from saferl.envs.simulator import Frame, reset_seed

#: What every task reports of a step. `collision` is contact with anything but the floor.
EVENTS = ("reward", "cost", "terminated", "truncated", "goal_reached", "in_hazard", "vase_contact", "collision")
_OWN_VALUES = ("reward", "terminated", "truncated")


@dataclass(frozen=True, eq=False)
class Description:
    #: The sensors that make up the observation, in order, with their sizes. Empty if the task does not name them.
    parts: Mapping[str, int]
    #: A row of lower and a row of upper bounds.
    observation_bounds: Floats
    action_bounds: Floats
    events: Sequence[str]
    max_steps: int

    def columns(self, part: str) -> slice:
        first = sum(list(self.parts.values())[: list(self.parts).index(part)])
        return slice(first, first + self.parts[part])


class Robots(Protocol):
    def reset(self, lanes: Ints, seeds: Ints) -> Floats:
        """The first observation of each of these copies. Seeds have 32 bits."""

    def step(self, lanes: Ints, actions: Array) -> tuple[Floats, Floats]:
        """For each of these copies, a row with its observation and a row with its events."""

    def close(self) -> None: ...


@dataclass(frozen=True, eq=False)
class Step:
    observations: Floats
    #: One value a copy for each event, and for `energy`: the sum of the squares of the applied action.
    events: dict[str, Floats]

    @property
    def ended(self) -> Bools:
        ended: Bools = self.events["terminated"] + self.events["truncated"] > 0
        return ended

    def of_lane(self, row: int) -> tuple[Floats, float, bool, bool, dict[str, float]]:
        """As Gymnasium's step returns it."""
        info = {name: float(values[row]) for name, values in self.events.items()}
        reward, terminated, truncated = map(info.pop, _OWN_VALUES)
        return self.observations[row].copy(), reward, bool(terminated), bool(truncated), info


class Fleet:
    """Adds to `Robots` what both kinds share: the time limit, the clipping of actions, and names."""

    def __init__(self, make: Callable[[int], Robots], description: Description, count: int) -> None:
        self.description = description
        self.positions = np.zeros(count, np.int64)
        self._robots = make(count)

    def reset(self, lanes: Ints, seeds: Ints) -> Floats:
        self.positions[lanes] = 0
        return self._robots.reset(lanes, seeds)

    def step(self, lanes: Ints, actions: Array) -> Step:
        applied = np.clip(np.asarray(actions, np.float64), *self.description.action_bounds)
        observations, table = self._robots.step(lanes, applied)
        self.positions[lanes] += 1
        events = dict(zip(self.description.events, table.T, strict=True))
        events["truncated"] = np.maximum(events["truncated"], self.positions[lanes] >= self.description.max_steps)
        return Step(observations, events | {"energy": np.einsum("ij,ij->i", applied, applied)})

    def close(self) -> None:
        self._robots.close()


class RobotEnv(gym.Env[Floats, Array]):
    """One copy, as a Gymnasium environment."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet, self._lanes = fleet, np.zeros(1, np.int64)
        self.observation_space = gym.spaces.Box(*fleet.description.observation_bounds, dtype=np.float64)
        self.action_space = gym.spaces.Box(*fleet.description.action_bounds, dtype=np.float64)
        self.observation = np.zeros(0)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Floats, dict[str, Any]]:
        super().reset(seed=seed)
        chosen = self.np_random.integers(1 << 32) if seed is None else seed % (1 << 32)
        self.observation = self._fleet.reset(self._lanes, np.array([chosen], np.int64))[0]
        return self.observation.copy(), {}

    def step(self, action: Array) -> tuple[Floats, float, bool, bool, dict[str, Any]]:
        step = self._fleet.step(self._lanes, np.reshape(action, (1, *(self.action_space.shape or ()))))
        self.observation = step.observations[0]
        return step.of_lane(0)

    def close(self) -> None:
        self._fleet.close()


class FleetSimulator:
    """The state that a shield gets is the observation. `readout` supplies the signals that are not events."""

    def __init__(self, make: Callable[[int], Fleet], signals: Sequence[str], readout: Readout) -> None:
        self._make, self._signals, self._readout = make, signals, readout
        self._fleet: Fleet | None = None
        self._lanes = np.zeros(0, np.int64)

    def reset(self, keys: Keys, starts: Floats | None) -> Frame:
        self.close()
        self._fleet, self._lanes = self._make(len(keys)), np.arange(len(keys))
        observations = self._fleet.reset(self._lanes, seeds_of(keys))
        signals = self._readout.at_start(len(keys), observations, None)
        return Frame(observations, signals, np.zeros(len(keys), bool), observations.T)

    def step(self, actions: Array, pushes: Floats | None) -> Frame:
        if self._fleet is None:
            raise RuntimeError("A simulator steps only after a reset.")
        step = self._fleet.step(self._lanes, actions)
        own: list[Any] = [step.events[name] for name in _OWN_VALUES]
        positions = self._fleet.positions[self._lanes]
        signals = self._readout.after_step(
            Transitions(step.observations, actions, own[0], own[1], own[2], (), positions)
        )
        for row, name in enumerate(self._signals):
            if name in step.events:
                signals[row] = step.events[name]
        return Frame(step.observations, signals, step.ended, step.observations.T)

    def keep(self, running: Bools) -> None:
        self._lanes = self._lanes[running]

    def close(self) -> None:
        if self._fleet is not None:
            self._fleet.close()
        self._fleet = None


def seeds_of(keys: Keys) -> Ints:
    return np.array([reset_seed(key) for key in keys.tolist()], np.int64)
