"""Episodes of a finite environment: compiled, or real. Both feed on the same numbers, so a key gives one episode."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from saferl.core.arrays import Array, Bools, Floats, Ints, Keys
from saferl.core.random import Draws
from saferl.envs.gym_simulator import GymEnv, GymSimulator, InstancePool
from saferl.envs.readout import Readout
from saferl.envs.simulator import Frame
from saferl.envs.spaces import component_names
from saferl.finite.model import FiniteModel


class GivenNumbers:
    """Stands in for an environment's generator, and hands it the numbers of one reset or step."""

    def __init__(self, env: GymEnv, *numbers: float) -> None:
        self.left = list(numbers)
        env.unwrapped.np_random = self  # type: ignore[assignment]

    def random(self) -> float:
        if not self.left:
            raise ValueError("it draws more than one random number for a reset or a step")
        return self.left.pop()


def state_of(instances: Sequence[GymEnv]) -> Ints:
    """Shape (1, instances)."""
    return np.array([[env.unwrapped.s for env in instances]], np.int64)  # type: ignore[attr-defined]


def observations_of(model: FiniteModel, space: gym.Space[Any], states: Ints) -> Array:
    rows = model.read(component_names("obs", space), states)
    return rows.T.astype(space.dtype).reshape(len(states), *(space.shape or ()))


class _Chance:
    """One number for each episode and position: from its key, or from its row of `script` as far as that goes."""

    def __init__(self, keys: Keys, script: Floats | None) -> None:
        self._keys = keys
        self._script = np.empty((len(keys), 0)) if script is None else script
        #: An adversary's draws for the next step, in place of the keys'.
        self.steered: Draws | None = None

    def at(self, position: int) -> Floats:
        if position < self._script.shape[1]:
            return self._script[:, position]
        return (self.steered or Draws(self._keys, position)).uniform("environment")[:, 0]

    def keep(self, running: Bools) -> None:
        self._keys, self._script = self._keys[running], self._script[running]


class FiniteSimulator:
    def __init__(self, model: FiniteModel, signals: Sequence[str], space: gym.Space[Any], limit: int | None) -> None:
        self._model, self._space, self._limit = model, space, limit
        self._signals = signals

    def reset(self, keys: Keys, starts: Floats | None) -> Frame:
        self._chance, self._steps = _Chance(keys, starts), 0
        self._states = self._model.draw_starts(self._chance.at(0))
        return self._frame(None)

    def step(self, actions: Array, pushes: Floats | None) -> Frame:
        self._steps += 1
        chosen = np.ascontiguousarray(actions, np.int64)
        self._states, events = self._model.draw_steps(self._states, chosen, self._chance.at(self._steps))
        return self._frame(events)

    def steer(self, draws: Draws) -> None:
        if draws.step:
            self._chance.steered = draws

    def keep(self, running: Bools) -> None:
        self._states = self._states[running]
        self._chance.keep(running)

    def close(self) -> None:
        pass

    def _frame(self, events: Ints | None) -> Frame:
        model, count = self._model, len(self._states)
        rows = model.read(self._signals, self._states)
        terminated = np.zeros(count, bool) if events is None else model.events["terminated"][events] != 0
        truncated = self._steps == self._limit
        special = {"terminated": terminated, "truncated": truncated, "step": self._steps}
        for row, name in enumerate(self._signals):
            if name in special:
                rows[row] = special[name]
            elif name in model.events:
                rows[row] = np.nan if events is None else model.events[name][events]
        observations = observations_of(model, self._space, self._states)
        return Frame(observations, rows, terminated | truncated, self._states[None])


class RealFiniteSimulator(GymSimulator):
    def __init__(self, pool: InstancePool, readout: Readout) -> None:
        super().__init__(pool, readout, None)

    def reset(self, keys: Keys, starts: Floats | None) -> Frame:
        self._chance = _Chance(keys, starts)
        return super().reset(keys, None)

    def step(self, actions: Array, pushes: Floats | None) -> Frame:
        self._each(GivenNumbers, self._chance.at(self._steps + 1).tolist())
        return super().step(actions, None)

    def steer(self, draws: Draws) -> None:
        if draws.step:
            self._chance.steered = draws

    def keep(self, running: Bools) -> None:
        self._chance.keep(running)
        super().keep(running)

    def _reset_instances(self, keys: Keys) -> list[Any]:
        self._each(GivenNumbers, self._chance.at(0).tolist())
        return self._each(lambda env, _: env.reset(), keys)

    def _read_state(self) -> Array:
        return state_of(self._running)
