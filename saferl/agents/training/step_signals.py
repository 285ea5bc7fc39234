"""Any signal of the latest step, for the wrappers that change the reward in training."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from saferl.agents.training.lockstep import LockstepVecEnv
from saferl.core.arrays import Array
from saferl.envs.environment import Environment
from saferl.envs.gym_simulator import GymEnv
from saferl.envs.readout import Transitions
from saferl.envs.spaces import stack

_SIGNALS_KEY = "saferl_signals"


def step_signals(venv: VecEnv, infos: Sequence[dict[str, Any]], names: Sequence[str]) -> dict[str, Array]:
    """One value a copy, of the step that returned `infos`."""
    if isinstance(inner := venv.unwrapped, LockstepVecEnv):
        return {name: inner.signal(name) for name in names}
    return {name: np.array([info[_SIGNALS_KEY][name] for info in infos]) for name in names}


class WithSignals(gym.Wrapper[Any, Any, Any, Any]):
    """Puts these signals into `info`, wherever the environment has them from."""

    def __init__(self, instance: GymEnv, env: Environment, names: Sequence[str]) -> None:
        super().__init__(instance)
        self._names = list(dict.fromkeys(names))
        self._readout, self._state_of = env.readout(self._names), env.state_of
        self._steps = 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self._steps = 0
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        actions: Array = np.asarray(stack(self.action_space, [action]))
        before = self._state_of(self.env)[:, None]
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._steps += 1
        step = Transitions(
            stack(self.observation_space, [observation]), actions, [reward], [terminated], [truncated], [info],
            self._steps, before, self._state_of(self.env)[:, None],
        )  # fmt: skip
        values = dict(zip(self._names, self._readout.after_step(step)[:, 0].tolist(), strict=True))
        return observation, reward, terminated, truncated, {**info, _SIGNALS_KEY: values}
