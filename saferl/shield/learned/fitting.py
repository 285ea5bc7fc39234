"""Learns the risk of each action from exploration, for `shield=learned`."""

import warnings
from contextlib import closing
from dataclasses import replace

import gymnasium as gym
import numpy as np

from saferl.core.arrays import Array, Batch, Bools, Floats
from saferl.core.errors import require
from saferl.core.network import Activation, Layer, Network, Normalization
from saferl.core.policy import Policy
from saferl.core.progress import progress
from saferl.core.random import Draws
from saferl.core.result import Result
from saferl.core.traces import Traces
from saferl.envs.environment import Environment
from saferl.risk.labels import choose_event, label, label_signals
from saferl.rollout.engine import stream
from saferl.rollout.loop import Loop
from saferl.rollout.settings import Disturbance
from saferl.shield.learned.settings import LearnedSettings
from saferl.shield.learned.shield import LearnedShield, candidate_actions, network_inputs
from saferl.spec.spec import Spec

_FEWEST_EPISODES = 8
_CONTINUOUS_HOLD = 5
_HIDDEN, _BATCH, _UPDATES = (64, 64), 256, 3000
_INPUT_LIMIT = 10.0
_ASSUMPTIONS = (
    "It knows only states like those that exploration met, and its answers elsewhere are guesses.",
    "Exploration ran without a shield, so its unsafe steps really happened.",
    "It reads the sensors before disturbance.observation is added.",
)


def check_learned(env: Environment, spec: Spec, settings: LearnedSettings) -> None:
    require(env.finite is None, f"{env.name} has a finite model, so a shield for it can be proved. Use shield=game.")
    require(
        set(env.observation_names).issubset(env.default_signals),
        f"shield=learned takes at most 256 observations, and {env.name} has {len(env.observation_names)}.",
    )
    candidate_actions(env.action_space)
    require(
        settings.mode == "post" or isinstance(env.action_space, gym.spaces.Discrete),
        "shield.mode=pre needs Discrete actions. Set shield.mode=post.",
    )
    choose_event(settings.event, spec.formula, env.signals)


def learn_shield(
    env: Environment,
    spec: Spec,
    settings: LearnedSettings,
    disturbance: Disturbance,
    *,
    agent: Policy | None = None,
    seed: int = 0,
    workers: int | None = None,
) -> tuple[LearnedShield, Result]:
    """Exploration is random or, if there is an `agent` already, follows it half of the time."""
    from sklearn.metrics import roc_auc_score

    check_learned(env, spec, settings)
    event = choose_event(settings.event, spec.formula, env.signals)
    loop = Loop(env, _Explorer(env, agent, settings.hold), disturbance)
    signals = [*env.observation_names, *env.action_names, *label_signals(event, spec.formula)]
    traces = _explore(loop, signals, settings.steps, seed, workers)
    labels = label(traces, event, spec.formula, settings.horizon)
    entries = np.flatnonzero(labels.known)
    ahead, held = labels.ahead[entries], labels.held_out[entries]
    require(
        all(part.any() and not part.all() for part in (ahead[held], ahead[~held])),
        f"Of {len(ahead):,} explored steps, {ahead.sum():,} are followed by {labels.meaning}, and learning needs both "
        "kinds in several episodes. Raise shield.steps, or change shield.horizon or shield.hold.",
    )
    observations = np.column_stack([traces[name][entries] for name in env.observation_names])
    actions = np.column_stack([traces[name][entries + 1] for name in env.action_names])
    inputs = network_inputs(env.action_space, observations, actions)
    shield = LearnedShield(env, _fit(inputs[~held], ahead[~held], seed), settings)
    auc = float(roc_auc_score(ahead[held], shield.risk(observations[held].T, actions[held])))
    steps = int(traces.steps.sum())
    summary = (
        f"Unproved: it replaces actions by a learned risk of {labels.meaning}. That comes from {steps:,} steps of "
        f"exploration, and has AUC {auc:.3f} on held-out episodes. Only smc or the monitor shows what it achieves."
    )
    scope = loop.scope(region="states like the explored ones", horizon=settings.horizon)
    return shield, Result(
        summary,
        scope=replace(scope, shield=str(shield), dynamics=f"learned from {scope.dynamics}"),
        metrics={"exploration_steps": steps, "exploration_unsafe_steps": int(labels.unsafe.sum()), "auc": auc},
        assumptions=_ASSUMPTIONS,
    )


class _Explorer(Policy):
    name, deterministic = "exploration", False

    def __init__(self, env: Environment, agent: Policy | None, hold: int | None) -> None:
        self._agent, self._candidates = agent, candidate_actions(env.action_space)
        self._hold = hold or (1 if isinstance(env.action_space, gym.spaces.Discrete) else _CONTINUOUS_HOLD)
        self.thread_safe = agent is None or agent.thread_safe

    def initial_memory(self, episodes: int) -> "Batch | None":
        return self._agent.initial_memory(episodes) if self._agent else None

    def act(self, observations: Batch, memory: "Batch | None", draws: Draws) -> "tuple[Array, Batch | None]":
        choice, follow = Draws(draws.keys, draws.step // self._hold).uniform("exploration", 2).T
        actions = self._candidates[(choice * len(self._candidates)).astype(np.int64)]
        if self._agent:
            own, memory = self._agent.act(observations, memory, draws)
            actions[follow < 0.5] = np.reshape(own, actions.shape)[follow < 0.5]
        return actions, memory


def _explore(loop: Loop, signals: list[str], steps: int, seed: int, workers: int | None) -> Traces:
    """Whole episodes, up to the one that reaches `steps`."""
    parts: list[Traces] = []
    batches = stream(loop, _whole, seed=seed, stage="shield", signals=signals, workers=workers)
    with closing(batches), progress("shield: exploration steps", steps) as advance:
        while sum(int(part.steps.sum()) for part in parts) < steps or sum(map(len, parts)) < _FEWEST_EPISODES:
            parts.append(next(batches))
            advance(int(parts[-1].steps.sum()))
    traces = Traces.concatenate(parts)
    return traces.select(range(max(int(np.searchsorted(traces.steps.cumsum(), steps)) + 1, _FEWEST_EPISODES)))


def _whole(traces: Traces) -> Traces:
    return traces


def _fit(inputs: Floats, ahead: Bools, seed: int) -> Network:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.neural_network import MLPClassifier

    require(bool(np.isfinite(inputs).all()), "shield=learned needs finite observations.")
    mean, deviation = inputs.mean(axis=0), np.where(np.ptp(inputs, axis=0) > 0, inputs.std(axis=0), 1.0)
    standard = np.clip((inputs - mean) / deviation, -_INPUT_LIMIT, _INPUT_LIMIT).astype(np.float32)
    epochs = min(max(_UPDATES * _BATCH // len(inputs), 3), 50)
    classifier = MLPClassifier(_HIDDEN, batch_size=min(_BATCH, len(inputs)), max_iter=epochs, random_state=seed)
    # The labels are noisy, so training stops early on purpose.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        classifier.fit(standard, ahead)
    activations = [*[Activation.RELU] * len(_HIDDEN), Activation.SIGMOID]
    layers = map(Layer, (weight.T for weight in classifier.coefs_), classifier.intercepts_, activations)
    return Network(tuple(layers), Normalization(mean, deviation, _INPUT_LIMIT))
