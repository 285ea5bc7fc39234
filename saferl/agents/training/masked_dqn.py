"""DQN under a shield's mask: in acting, in exploring and in the learning target.

The mask rides at the end of each observation, so every replay buffer stores it. The network does not read it.
"""

from typing import Any

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import DQN
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.type_aliases import PyTorchObs
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from stable_baselines3.dqn.policies import DQNPolicy, QNetwork

from saferl.core.arrays import Array
from saferl.envs.gym_simulator import GymEnv


class WithMask(gym.ObservationWrapper[Any, Any, Any]):
    """For an environment with Box observations and a method `action_masks`."""

    def __init__(self, env: GymEnv) -> None:
        super().__init__(env)
        size = gym.spaces.flatdim(env.observation_space) + gym.spaces.flatdim(env.action_space)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (size,), np.float32)

    def observation(self, observation: Array) -> Array:
        return np.append(observation, self.get_wrapper_attr("action_masks")()).astype(np.float32)


class MaskedNormalize(VecNormalize):
    """Leaves the mask as it is, and is saved as the stock normaliser of the environment inside."""

    def normalize_obs(self, obs: Any) -> Any:
        normalized: Any = super().normalize_obs(obs)
        actions = gym.spaces.flatdim(self.action_space)
        normalized[..., -actions:] = obs[..., -actions:]
        return normalized

    def save(self, save_path: str) -> None:
        stock: Any = VecNormalize(DummyVecEnv([lambda: self.envs[0].env]), gamma=self.gamma)
        own: Any = self.obs_rms
        size = stock.obs_rms.mean.size
        stock.obs_rms.mean.flat, stock.obs_rms.var.flat = own.mean[:size], own.var[:size]
        stock.obs_rms.count, stock.ret_rms = own.count, self.ret_rms
        stock.save(save_path)


class _WithoutMask(BaseFeaturesExtractor):
    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        return observations[:, : self.features_dim]


class _MaskedNetwork(QNetwork):
    def forward(self, obs: PyTorchObs) -> torch.Tensor:
        values = super().forward(obs)
        # Finite, since the target multiplies it by zero at the end of an episode.
        return torch.where(torch.as_tensor(obs)[:, self.features_dim :] > 0, values, -1e30)


class _MaskedPolicy(DQNPolicy):
    def make_q_net(self) -> QNetwork:
        size = gym.spaces.flatdim(self.observation_space) - gym.spaces.flatdim(self.action_space)
        arguments = self._update_features_extractor(self.net_args, _WithoutMask(self.observation_space, size))
        return _MaskedNetwork(**arguments).to(self.device)


class MaskedDQN(DQN):
    """Trains on a vector of `WithMask` environments, and is saved as a stock DQN of the environment inside."""

    def __init__(self, policy: str, env: Any, **arguments: Any) -> None:
        inner = env.envs[0].env
        self._stock = DQN(policy, inner, buffer_size=1, policy_kwargs=arguments["policy_kwargs"], device="cpu")
        super().__init__(_MaskedPolicy, env, **arguments)

    def save(self, *arguments: Any, **keywords: Any) -> None:
        self._stock.policy.load_state_dict(self.policy.state_dict())
        self._stock.exploration_rate = self.exploration_rate
        self._stock.save(*arguments, **keywords)

    def _sample_action(self, *arguments: Any, **keywords: Any) -> tuple[Array, Array]:
        """Only a random action can be forbidden. Drawing it again among the allowed ones keeps it uniform."""
        actions, _ = super()._sample_action(*arguments, **keywords)
        masks = np.asarray(self._last_obs)[:, self.q_net.features_dim :].astype(np.int8)
        for lane in np.flatnonzero(masks[np.arange(len(actions)), actions] == 0):
            actions[lane] = self.action_space.sample(masks[lane])
        return actions, actions
