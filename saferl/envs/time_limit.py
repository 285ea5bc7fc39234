"""An environment with another time limit."""

from collections.abc import Callable
from functools import partial

import gymnasium as gym

from saferl.envs.environment import Environment
from saferl.envs.gym_simulator import GymEnv
from saferl.envs.probing import layers


def with_time_limit(env: Environment, steps: int) -> Environment:
    """For an environment with a white-box model. One that has no limit stays without."""
    source = env.require_model("Changing the time limit").source
    return Environment(partial(_make, env.make, steps), name=env.name, model=source, cost_key=env.cost_key)


def _make(make: Callable[[], GymEnv], steps: int) -> GymEnv:
    instance = make()
    for layer in layers(instance):
        if isinstance(layer, gym.wrappers.TimeLimit):
            layer._max_episode_steps = steps
    return instance
