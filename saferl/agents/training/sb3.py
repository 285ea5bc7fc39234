"""Trains with Stable-Baselines3, and keeps the checkpoint that scores best."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import gymnasium as gym
import torch
from sb3_contrib import MaskablePPO
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecNormalize

from saferl.agents.settings import DqnSettings, PpoLagrangianSettings, PpoSettings
from saferl.agents.task import is_image
from saferl.agents.training.drills import Drill
from saferl.agents.training.keeper import Keeper
from saferl.agents.training.lagrangian import Constrained
from saferl.agents.training.lockstep import LockstepVecEnv
from saferl.agents.training.masked_dqn import MaskedDQN, MaskedNormalize, WithMask
from saferl.agents.training.recording import Recorded, TrainingLog
from saferl.agents.training.resume import Session
from saferl.agents.training.retraining import Penalised, Retraining, continue_from
from saferl.agents.training.step_signals import WithSignals
from saferl.agents.training.training import (
    EPISODES_FILE,
    History,
    Score,
    check_training,
    for_training,
    needs_convolutions,
)
from saferl.core.errors import explained
from saferl.core.policy import Policy
from saferl.core.progress import progress
from saferl.core.shield import Shield
from saferl.core.trace_file import save_traces
from saferl.envs.environment import Environment
from saferl.envs.gym_simulator import GymEnv
from saferl.envs.point_goal.environment import SafetyEnvironment, is_twin

_ADVICE = (
    "Check the environment with gymnasium.utils.env_checker.check_env; if the values are NaN, lower "
    "agent.learning_rate."
)


def train(
    env: Environment,
    settings: DqnSettings | PpoSettings,
    score: Callable[[Policy], Score],
    folder: Path,
    *,
    seed: int = 0,
    device: str = "cpu",
    shield: Shield | None = None,
    resume: Path | None = None,
    retraining: Retraining | None = None,
) -> History:
    """Fills the existing `folder` with the best checkpoint, the training episodes and the history.

    A long training keeps its state in the file `resume`, and goes on from there if it finds one.
    """
    masked = shield is not None and shield.mode == "pre"
    check_training(env, settings)
    env, settings = for_training(env, settings)
    began, session = time.monotonic(), Session(TrainingLog(env), folder)
    with (
        explained(f"Training on {env.name} failed", _ADVICE),
        _threads(torch.get_num_threads() if needs_convolutions(env.observation_space) else 1),
        closing(_vector_env(env, settings, session, seed, shield, retraining)) as vector,
        progress("agent: training steps", settings.steps) as advance,
    ):
        model = _algorithm(vector, settings, seed, device, masked)
        model.set_logger(Logger(None, []))
        if retraining and retraining.origin:
            continue_from(retraining.origin, model)
        if resume is not None and resume.exists():
            session.restore(model, resume)
            model.set_random_seed((seed * settings.envs + session.resumed_at) % (1 << 31))
            advance(session.resumed_at)
        keeper = Keeper(env, settings, score, session, resume, advance)
        left = settings.steps - session.resumed_at
        model.learn(left, keeper, log_interval=None, reset_num_timesteps=False)  # type: ignore[arg-type]
    history = session.history(time.monotonic() - began, settings, "twin" if is_twin(env) else "real")
    save_traces(session.log.traces(), folder / EPISODES_FILE)
    history.save(folder)
    if resume is not None:
        resume.unlink(missing_ok=True)
    return history


def _vector_env(
    env: Environment,
    settings: DqnSettings | PpoSettings,
    session: Session,
    seed: int,
    shield: Shield | None,
    retraining: Retraining | None,
) -> VecEnv:
    read = [*["cost"] * isinstance(settings, PpoLagrangianSettings), *(retraining.signals if retraining else ())]
    with_mask = shield is not None and shield.mode == "pre" and isinstance(settings, DqnSettings)

    def make() -> GymEnv:
        instance = WithSignals(env.make(), env, read) if read else env.make()
        if settings.starts and not shield:
            drill = Drill(instance, env.require_model("agent.starts"), settings.starts)
            instance = gym.wrappers.TimeLimit(drill, settings.drill_steps)
        recorded = Recorded(instance, session.log)
        trainable = _trainable(env.shielded(recorded, shield) if shield else recorded)
        return WithMask(trainable) if with_mask else trainable

    vector: VecEnv
    if isinstance(env, SafetyEnvironment) and env.in_lockstep:
        vector = LockstepVecEnv(env, settings.envs, settings.steps, seed, session.log, shield)
    else:
        vector = DummyVecEnv([make] * settings.envs)
    if isinstance(settings, PpoLagrangianSettings):
        vector = Constrained(vector, settings, session.multiplier, env.max_steps)
    if retraining:
        vector = Penalised(vector, retraining, settings.gamma)
    normalize = settings.normalize and not needs_convolutions(env.observation_space)
    return (MaskedNormalize if with_mask else VecNormalize)(vector, gamma=settings.gamma) if normalize else vector


def _trainable(env: GymEnv) -> GymEnv:
    """Stable-Baselines3 takes no nested observations, and counts discrete values from 0. Loading undoes both steps."""
    seen, actions = env.observation_space, env.action_space
    if not needs_convolutions(seen) and (not isinstance(seen, gym.spaces.Box) or is_image(seen) or not seen.shape):
        env = gym.wrappers.FlattenObservation(env)
    if isinstance(actions, gym.spaces.Discrete) and actions.start:
        env = gym.wrappers.TransformAction(env, lambda index: index + actions.start, gym.spaces.Discrete(actions.n))
    if isinstance(actions, gym.spaces.MultiDiscrete) and actions.start.any():
        counted = gym.spaces.MultiDiscrete(actions.nvec)
        env = gym.wrappers.TransformAction(env, lambda indices: indices + actions.start, counted)
    return env


def _algorithm(
    vector: VecEnv, settings: DqnSettings | PpoSettings, seed: int, device: str, masked: bool
) -> BaseAlgorithm:
    nested = isinstance(vector.observation_space, gym.spaces.Dict)
    policy = "MultiInputPolicy" if nested else "CnnPolicy" if is_image(vector.observation_space) else "MlpPolicy"
    # With networks this small, an unfused optimiser step costs as much as the gradient.
    optimizer = {"fused": True, "eps": 1e-5}
    shared: dict[str, Any] = {
        "learning_rate": settings.learning_rate,
        "gamma": settings.gamma,
        "batch_size": settings.batch_size,
        "n_steps": settings.n_steps,
        "policy_kwargs": {"net_arch": list(settings.hidden), "optimizer_kwargs": optimizer},
        # The copies of the environment take consecutive seeds, which two runs must not share.
        "seed": seed * settings.envs % (1 << 31),
        "device": device,
    }
    if isinstance(settings, PpoSettings):
        if isinstance(vector.action_space, gym.spaces.Box):
            shared["policy_kwargs"]["log_std_init"] = settings.log_std_init
        if settings.activation == "relu":
            shared["policy_kwargs"]["activation_fn"] = torch.nn.ReLU
        if settings.anneal:
            shared["learning_rate"] = LinearSchedule(settings.learning_rate, 0.0, 1.0)
        return (MaskablePPO if masked else PPO)(
            policy,
            vector,
            n_epochs=settings.n_epochs,
            gae_lambda=settings.gae_lambda,
            clip_range=settings.clip_range,
            ent_coef=settings.ent_coef,
            **shared,
        )
    # Stable-Baselines3 has no n-step buffer for Dict observations.
    shared["n_steps"] = 1 if nested else settings.n_steps
    return (MaskedDQN if masked else DQN)(
        policy,
        vector,
        buffer_size=settings.buffer_size,
        learning_starts=settings.learning_starts,
        train_freq=settings.train_freq,
        gradient_steps=settings.gradient_steps,
        target_update_interval=settings.target_update_interval,
        exploration_fraction=settings.exploration_steps / settings.steps,
        exploration_final_eps=settings.final_epsilon,
        **shared,
    )


@contextmanager
def _threads(count: int) -> Iterator[None]:
    """One thread is the fastest for a small network, and makes its training independent of the number of cores."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
