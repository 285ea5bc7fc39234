"""Soft actor-critic as an adversary. Stable-Baselines3 learns; the rollout engine collects, many episodes at once."""

from collections import deque
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import SAC
from stable_baselines3.common.logger import Logger

from saferl.core.arrays import Floats
from saferl.core.device import choose_device
from saferl.core.errors import SafeRLError, require
from saferl.core.network import Activation, Layer
from saferl.search.problem import Episodes
from saferl.stress.adversary import (
    NetworkAdversary,
    action_limits,
    input_names,
    save_adversary,
    scaled,
    seen_range,
    unscaled,
)
from saferl.stress.search import Search
from saferl.stress.settings import SacSettings

# Rewards are scaled so that the bonus is this much.
_BONUS = 10.0
_FIRST_ENTROPY_WEIGHT = 0.1


class _Spaces(gym.Env[Any, Any]):
    def __init__(self, inputs: int, actions: int) -> None:
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (inputs,))
        self.action_space = gym.spaces.Box(-1.0, 1.0, (actions,))


def sac(search: Search, settings: SacSettings, device: str) -> NetworkAdversary:
    # Networks this small learn more slowly on a GPU.
    learner = _Learner(search, settings, "cpu" if device == "auto" else choose_device(device))
    saved: deque[Path] = deque()
    owed = 0.0
    while search.left and learner.steps < settings.steps:
        before = learner.steps
        learner.collect()
        if learner.steps >= settings.update_after:
            owed += (learner.steps - before) * settings.num_batches / settings.update_every
            learner.train(int(owed))
            owed %= 1
        if settings.save_dir and learner.steps // settings.save_every > before // settings.save_every:
            saved.append(_checkpoint(learner, Path(settings.save_dir)))
            if 0 < settings.max_saved < len(saved):
                saved.popleft().unlink()
    return learner.adversary()


class _Learner:
    def __init__(self, search: Search, settings: SacSettings, device: str) -> None:
        self._search, self._settings, problem = search, settings, search.problem
        self._limits = action_limits(problem.layout, settings)
        self._inputs = input_names(problem.loop.env)
        self._unit = max(search.reward.bonus, _BONUS) / _BONUS
        self._range: tuple[Floats, Floats] | None = None
        self.steps = 0
        activation = {"relu": torch.nn.ReLU, "tanh": torch.nn.Tanh}[settings.activation]
        self._model = SAC(
            "MlpPolicy",
            _Spaces(len(self._inputs), problem.layout.step_size),
            learning_rate=lambda remaining: settings.learning_rate * (0.1 + 0.9 * remaining),
            buffer_size=settings.max_buffer_size,
            tau=1 - settings.polyak,
            gamma=settings.gamma,
            ent_coef=f"auto_{_FIRST_ENTROPY_WEIGHT}",
            target_entropy="auto" if settings.target_entropy is None else settings.target_entropy,
            policy_kwargs={
                "net_arch": list(settings.hidden_sizes), "n_critics": settings.num_q, "activation_fn": activation,
                "optimizer_kwargs": {"fused": True},
            },
            seed=int(search.generator.integers(2**31)),
            device=device,
        )  # fmt: skip
        self._model.set_logger(Logger(None, []))

    def collect(self) -> None:
        """About `update_every` steps, but no more than remain. At first `start_steps`, which fix the input range."""
        search, settings, horizon = self._search, self._settings, self._search.problem.horizon
        wanted = max(settings.update_every, settings.start_steps - self.steps)
        left, length = settings.steps - self.steps, max(1.0, self.steps / search.episodes) if self.steps else horizon
        scripts = search.sample(max(1, min(round(wanted / length), left // horizon)))
        episodes = search.run(search.problem.cut(scripts, min(horizon, left)), self._explore)
        if episodes.seen is not None and episodes.steps.any():
            self._remember(episodes, episodes.seen)

    def train(self, batches: int) -> None:
        if batches and self._range:
            self._model._current_progress_remaining = 1 - self.steps / self._settings.steps
            self._model.train(batches, self._settings.batch_size)

    def adversary(self) -> NetworkAdversary:
        if self._range is None:
            raise SafeRLError("Every episode was over at its start, so there is nothing to learn. Use stress=mcs.")
        hidden, actor = Activation[self._settings.activation.upper()], self._model.actor
        acting = _layers([*actor.latent_pi, actor.mu], hidden, Activation.TANH)
        critics = tuple(_layers(one, hidden, Activation.IDENTITY) for one in self._model.critic.q_networks)
        return NetworkAdversary(self._inputs, *self._range, self._limits, acting, critics, self._unit)

    def _explore(self, seen: Floats) -> Floats:
        if self._range is None or self.steps < self._settings.start_steps:
            return unscaled(self._search.generator.uniform(-1, 1, (len(seen), self._limits.shape[1])), *self._limits)
        inputs = torch.as_tensor(scaled(seen, *self._range), dtype=torch.float32, device=self._model.device)
        with torch.no_grad():
            return unscaled(self._model.actor(inputs).cpu().numpy(), *self._limits)

    def _remember(self, episodes: Episodes, seen: Floats) -> None:
        """The position is an input, so the time limit ends an episode like anything else."""
        taken = episodes.counted[:, 1:]
        if self._range is None:
            self._range = seen_range(seen[taken])
            self._range[1][-1] = self._search.problem.horizon
        inputs = scaled(seen[taken], *self._range)
        actions = scaled(self._search.problem.layout.by_step(episodes.scripts.normals)[taken], *self._limits)
        rewards = self._search.reward.of(episodes)[:, 1:][taken] / self._unit
        last = (np.arange(1, taken.shape[1] + 1) == episodes.steps[:, None])[taken]
        require(bool(np.isfinite(inputs).all()), "stress=sac needs finite observations.")
        for parts in zip(inputs, np.roll(inputs, -1, axis=0), actions, rewards, last, strict=True):
            self._model.replay_buffer.add(*parts, [{}])  # type: ignore[union-attr]
        self.steps += len(inputs)


def _layers(modules: Any, hidden: Activation, last: Activation) -> tuple[Layer, ...]:
    linear = [module for module in modules if isinstance(module, torch.nn.Linear)]
    return tuple(
        Layer(one.weight.numpy(force=True), one.bias.numpy(force=True), last if one is linear[-1] else hidden)
        for one in linear
    )


def _checkpoint(learner: _Learner, folder: Path) -> Path:
    path = folder / f"adversary-{learner.steps:09}.npz"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        save_adversary(learner.adversary(), path)
    except OSError as error:
        raise SafeRLError(f"stress.save_dir: cannot write {path} ({error.strerror}).") from error
    return path
