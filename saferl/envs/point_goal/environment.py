"""Safety-Gymnasium's tasks, with named signals, and with a twin for SafetyPointGoal1-v0."""

import copy
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal, cast

import gymnasium as gym
import numpy as np

from saferl.core.arrays import Array, Batch, Floats
from saferl.core.digest import digest
from saferl.core.errors import require
from saferl.envs.environment import Environment
from saferl.envs.gym_simulator import GymEnv, InstancePool
from saferl.envs.point_goal import twin as point_goal_twin
from saferl.envs.point_goal.real_robots import ENVIRONMENT, Crew, RealRobots
from saferl.envs.point_goal.robots import Description, Fleet, FleetSimulator, RobotEnv, Robots
from saferl.envs.point_goal.settings import TWIN_ID, PointGoalSettings
from saferl.envs.readout import Readout
from saferl.envs.simulator import Simulator

Sensors = Mapping[str, Callable[[Floats], Floats]]


class SafetyEnvironment(Environment):
    """`workers` is the number of processes that run the real task."""

    #: Its robots share nothing, and a probe would cost seconds.
    shares_state = False

    def __init__(self, settings: PointGoalSettings, workers: int = 1) -> None:
        self._crew = Crew(settings.id, settings.python, workers)
        self.has_twin = settings.id == TWIN_ID
        self.dynamics = settings.evaluate_on
        self._train_on = settings.train_on or ("twin" if self.has_twin else "real")
        description = point_goal_twin.DESCRIPTION if self.dynamics == "twin" else self._crew.describe()
        if (limit := settings.max_steps or description.max_steps) > description.max_steps:
            self._crew.close()
        require(
            limit <= description.max_steps,
            f"env.max_steps can only shorten episodes: {settings.id} ends them after {description.max_steps} steps.",
        )
        self.description = replace(description, max_steps=limit)
        name = "point_goal" if self.has_twin else settings.id
        super().__init__(partial(_instance, self._fleets(self.dynamics)), name=name)
        # The same whichever dynamics are evaluated, so that both take one agent from the cache.
        twin = inspect.getsource(point_goal_twin) if self._train_on == "twin" else ""
        identity = (settings.id, limit, settings.python or ENVIRONMENT.requirements, twin)
        self.fingerprint = digest(identity)
        # The navigation tasks, which name their sensors, end by time alone.
        self.in_lockstep = bool(description.parts)
        self._sensors = _sensors(description)
        self.signals = (*self._sensors, *self.signals)

    def on(self, dynamics: Literal["twin", "real"]) -> "SafetyEnvironment":
        """The same task on the "twin" or the "real" dynamics. Agents, shields and seeds serve both."""
        require(dynamics == "real" or self.has_twin, f"{self.name} has no twin.")
        other = copy.copy(self)
        other.dynamics, other.make = dynamics, partial(_instance, self._fleets(dynamics))
        other._pool = InstancePool(other.make)
        return other

    def for_training(self) -> "SafetyEnvironment":
        return self.on(self._train_on)

    def fleet(self, count: int) -> Fleet:
        return self._fleets(self.dynamics)(count)

    def state_of(self, instance: GymEnv) -> Array:
        """The observation: a shield knows no more than the agent."""
        return cast(RobotEnv, instance.unwrapped).observation

    def is_compiled(self, signals: Iterable[str]) -> bool:
        return self.dynamics == "twin"

    def simulator(self, signals: Sequence[str], *, real: bool = False) -> Simulator:
        return FleetSimulator(self._fleets("real" if real else self.dynamics), signals, self._readout(signals, {}))

    def readout(self, signals: Sequence[str]) -> Readout:
        return self._readout(signals, self._info_paths)

    def close(self) -> None:
        super().close()
        self._crew.close()

    def _readout(self, signals: Sequence[str], info_paths: Mapping[str, Any]) -> Readout:
        return _SensorReadout(self._sensors, signals, self.observation_space, self.action_space, info_paths, None)

    def _fleets(self, dynamics: str) -> Callable[[int], Fleet]:
        robots: Callable[[int], Robots] = partial(RealRobots, self._crew)
        return partial(Fleet, point_goal_twin.Twin if dynamics == "twin" else robots, self.description)


def is_twin(env: Environment) -> bool:
    return isinstance(env, SafetyEnvironment) and env.dynamics == "twin"


class _SensorReadout(Readout):
    def __init__(self, sensors: Sensors, signals: Sequence[str], *others: Any) -> None:
        super().__init__(signals, *others)
        self._sensors = [(row, sensors[name]) for row, name in enumerate(signals) if name in sensors]

    def _of_state(self, episodes: int, observations: Batch, state: Floats | None) -> Floats:
        rows = super()._of_state(episodes, observations, state)
        for row, read in self._sensors:
            rows[row] = read(np.asarray(observations))
        return rows


def _instance(fleets: Callable[[int], Fleet]) -> GymEnv:
    fleet = fleets(1)
    return gym.wrappers.TimeLimit(RobotEnv(fleet), fleet.description.max_steps)


def _sensors(description: Description) -> Sensors:
    """The signals that are functions of the observation."""
    sensors: dict[str, Callable[[Floats], Floats]] = {}
    if "velocimeter" in description.parts:
        sensors["speed"] = partial(_speed, description.columns("velocimeter").start)
    for part in description.parts:
        columns = description.columns(part)
        if part.endswith("_lidar"):
            sensors[f"{part.removesuffix('_lidar').removesuffix('s')}_proximity"] = partial(_strongest, columns)
            for index, column in enumerate(range(columns.start, columns.stop)):
                sensors[f"{part}[{index}]"] = partial(np.take, indices=column, axis=1)
    return sensors


def _speed(forward: int, observations: Floats) -> Floats:
    speed: Floats = np.hypot(observations[:, forward], observations[:, forward + 1])
    return speed


def _strongest(columns: slice, observations: Floats) -> Floats:
    strongest: Floats = observations[:, columns].max(axis=1)
    return strongest
