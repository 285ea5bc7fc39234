"""Small environments of any spaces, and comparisons with Stable-Baselines3 itself."""

import gymnasium as gym
import numpy as np
import pytest

from saferl.core.arrays import take_rows
from saferl.core.random import Draws, episode_keys
from saferl.envs.environment import Environment
from saferl.envs.spaces import leaves


class Noise(gym.Env):
    """Shows random observations for five steps, and insists on valid actions."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        assert action in self.action_space
        return self.observation_space.sample(), 1.0, False, False, {}


@pytest.fixture(scope="session")
def noise_env():
    def make(observation_space, action_space):
        return Environment(lambda: gym.wrappers.TimeLimit(Noise(observation_space, action_space), 5), name="noise")

    return make


@pytest.fixture(scope="session")
def act():
    """The actions of a policy at the first step of one episode for each row, or for the chosen rows."""

    def first_actions(policy, observations, rows=None):
        rows = np.arange(len(next(leaves(observations)))) if rows is None else np.array(rows)
        draws = Draws(episode_keys(0, "test", rows))
        return policy.act(take_rows(observations, rows), policy.initial_memory(len(rows)), draws)[0]

    return first_actions
