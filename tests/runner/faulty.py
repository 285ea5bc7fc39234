"""An environment that fails in a chosen way, but never from the seed with which saferl first probes it."""

import os
import sys

import gymnasium as gym
import numpy as np


class Faulty(gym.Env):
    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float32)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, fault="", spares=0):
        """`spares` is the id of a process in which it never fails."""
        self._fault, self._spares, self._armed = fault, spares, True

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._steps = 0
        if seed is not None:
            self._armed = seed != 0 and os.getpid() != self._spares
        if self._armed and self._fault == "raises_at_reset":
            raise RuntimeError("no scene")
        observation = np.zeros(2, np.float32)
        return observation if self._armed and self._fault == "old_reset" else (observation, {})

    def step(self, action):
        self._steps += 1
        fault = self._fault if self._armed and self._steps == 3 else ""
        if fault == "raises":
            raise RuntimeError("lost contact")
        if fault == "crashes":
            os._exit(1)
        if fault == "exits":
            sys.exit(0)
        observation = np.float32([{"nan_observation": np.nan, "inf_observation": np.inf}.get(fault, 0), self._steps])
        reward = {"nan_reward": np.nan, "two_rewards": np.ones(2)}.get(fault, 1.0)
        info = {"cost": np.nan if fault == "nan_cost" else 0.0}
        if fault == "old_step":
            return observation, reward, False, info
        return observation, reward, self._steps >= 5 and self._fault != "endless", False, info


def raises(observation):
    raise KeyError("speed")


def says_left(observation):
    return "left"


def gives_nan(observation):
    return np.nan


gym.register("Faulty-v0", Faulty)
