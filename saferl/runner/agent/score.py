"""Scores a checkpoint on episodes that neither training nor any later stage sees. The spec plays no part."""

from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING

import gymnasium as gym
import numpy as np

from saferl.agents.settings import PpoLagrangianSettings, TrainedSettings, TrainingSettings
from saferl.agents.training.training import Score, for_training
from saferl.core.errors import require
from saferl.core.expr import as_expr, var
from saferl.core.policy import Policy
from saferl.core.program import Program
from saferl.core.shield import Shield
from saferl.core.traces import Traces
from saferl.envs.environment import Environment
from saferl.rollout.engine import rollout
from saferl.rollout.loop import Loop
from saferl.rollout.settings import Disturbance

if TYPE_CHECKING:
    from saferl.agents.training.retraining import Retraining

_COMPILED_EPISODES = 128
_REAL_EPISODES = 16
#: The endurance test: so many time limits in a row, from a start box so many times as wide.
_LEGS = 6
_START_SCALE = 2.0
#: The final state must not end the episode even this many times as far from the centre of the start box.
_CLEARANCE = 3.0


def make_score(
    env: Environment,
    settings: TrainedSettings,
    seed: int,
    workers: int | None,
    shield: Shield | None = None,
    retraining: "Retraining | None" = None,
) -> Callable[[Policy], Score]:
    if isinstance(settings, TrainingSettings):
        env, settings = for_training(env, settings)
    compiled = env.is_compiled(["reward"])
    episodes, target = _COMPILED_EPISODES if compiled else _REAL_EPISODES, _reward_threshold(env)
    if isinstance(settings, TrainingSettings):
        episodes = settings.eval_episodes or episodes
        target = target if settings.target_return is None else settings.target_return

    def score(policy: Policy) -> Score:
        loop = Loop(env, policy, shield=shield)
        signals = ["reward", "terminated", *["cost"] * isinstance(settings, PpoLagrangianSettings)]
        traces = rollout(loop, episodes, seed=seed, stage="checkpoint", signals=signals, workers=workers)
        if not isinstance(settings, PpoLagrangianSettings):
            return by_return(policy, traces)
        costs = traces.total("cost")
        require(bool(np.isfinite(costs).all()), "agent=ppo_lagrangian needs a finite cost at every step.")
        # The best of many checkpoints is partly a lucky one, so the limit must hold with a margin.
        margin = 2 * costs.std(ddof=1) / np.sqrt(episodes) if episodes > 1 else 0.0
        excess = max(0.0, float(costs.mean() + margin - settings.cost_limit))
        plain = by_return(policy, traces)
        return plain._replace(solved=plain.solved and not excess, mean_cost=float(costs.mean()), excess=excess)

    def by_return(policy: Policy, traces: Traces) -> Score:
        ended, returns = traces.final("terminated") > 0, traces.total("reward")
        mean_return = float(returns.mean())
        if mean_return < target:
            return Score(False, mean_return)
        # If episodes that run out of time return more than those that end, the task is to stay alive.
        survival = not ended.all() and (not ended.any() or returns[~ended].mean() > returns[ended].mean())
        # Under a shield, staying alive says nothing about the agent.
        if shield or not (env.model and compiled and survival):
            return Score(True, mean_return)
        endurance = _endurance(env, policy, episodes, seed)
        return Score(endurance == 1 and not ended.any(), mean_return, endurance)

    def less_penalty(retraining: "Retraining", gamma: float, policy: Policy) -> Score:
        loop, signals = Loop(env, policy, shield=shield), ["reward", *retraining.signals]
        traces = rollout(loop, episodes, seed=seed, stage="checkpoint", signals=signals, workers=workers)
        shaped = traces["reward"] - retraining.charge(traces.signals, gamma)
        return Score(False, float(shaped[traces.positions > 0].sum() / episodes))

    return partial(less_penalty, retraining, settings.gamma) if retraining else score


def _reward_threshold(env: Environment) -> float:
    """Infinite if Gymnasium has none, or has one for another time limit."""
    with closing(env.make()) as instance:
        made = instance.unwrapped.spec
    entry = gym.registry.get(made.id) if made else None
    if entry is None or entry.reward_threshold is None or entry.max_episode_steps != env.max_steps:
        return np.inf
    return float(entry.reward_threshold)


def _endurance(env: Environment, policy: Policy, episodes: int, seed: int) -> float:
    """The share of its hurdles that an episode clears: surviving each leg, and finishing well clear of termination.

    Many agents with a full return drift away slowly, or come to rest at the very edge.
    """
    model = env.require_model("The endurance test")
    names = model.state_names
    loop = Loop(env, policy, Disturbance(start_scale=_START_SCALE))
    states, running, cleared = None, episodes, 0
    for _ in range(_LEGS):
        traces = rollout(
            loop, running, seed=seed, stage="endurance", signals=[*names, "terminated"], starts=states, workers=1
        )
        states = np.column_stack([traces.final(name) for name in names])[traces.final("terminated") == 0]
        running = len(states)
        cleared += running
        if not running:
            break
    else:
        terminated = Program(names, [as_expr(model.source.terminated(tuple(map(var, names))))])
        centre = model.start.center
        cleared += int(np.sum(terminated((centre + _CLEARANCE * (np.asarray(states) - centre)).T) == 0))
    return cleared / (episodes * (_LEGS + 1))
