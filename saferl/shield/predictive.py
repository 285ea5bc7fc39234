"""A shield that simulates each action, and a backup policy after it, and lets it pass if no violation shows."""

import threading
from contextlib import nullcontext
from typing import cast

import gymnasium as gym
import numpy as np

from saferl.agents.factory import make_agent
from saferl.agents.settings import HeuristicSettings, PythonSettings
from saferl.agents.task import examples
from saferl.core.arrays import Array, Batch, Bools, Floats, Ints, take_rows
from saferl.core.digest import digest
from saferl.core.errors import SafeRLError, require
from saferl.core.policy import Policy
from saferl.core.random import Draws
from saferl.core.result import Result, Scope
from saferl.core.shield import Shield
from saferl.envs.environment import Environment
from saferl.finite.game import LOST, WON
from saferl.rollout.noise import Noise
from saferl.rollout.settings import Disturbance
from saferl.shield.follower import Follower, index_in, safety_automaton
from saferl.shield.settings import PredictiveSettings
from saferl.spec.spec import Spec

_USER = "shield=predictive"
_DEFAULTS, _UNDISTURBED = PredictiveSettings(), Disturbance()
# How far a continuous action that is replaced moves towards the backup's, in the order of preference.
_BLENDS = np.array([0.25, 0.5, 0.75, 1.0])
_PROBES = 64
# For a backup that is not thread-safe. It is global because shields are pickled.
_ONE_AT_A_TIME = threading.Lock()


class PredictiveShield(Shield):
    """The memory is the follower's and the position. After a violation the formula starts afresh."""

    name = "predictive"

    def __init__(self, env: Environment, spec: Spec, settings: PredictiveSettings, backup: Policy) -> None:
        space = env.action_space
        require(isinstance(space, gym.spaces.Discrete | gym.spaces.Box), f"{_USER} needs Discrete or Box actions.")
        require(backup.deterministic, f"shield.backup must be deterministic, and {backup.name} samples its actions.")
        env.check_signals(spec.formula.signals)
        self._follower = Follower(spec.formula, safety_automaton(spec.formula, env.step_signals, _USER))
        self.signals = self._follower.signals
        self._forecaster = env.forecaster(self.signals)
        self.backup, self.horizon, self._dtype = backup, settings.horizon, space.dtype
        self._shape = space.shape or ()
        self._choices = space.start + np.arange(space.n) if isinstance(space, gym.spaces.Discrete) else None
        self.mode = "post" if self._choices is None else settings.mode
        self.penalty, self.made_for = settings.penalty, env.fingerprint
        self.fingerprint = self._digest(env)

    def start(self, state: Array) -> Batch:
        followed = self._follower.start(self._forecaster.resume(state).signals)
        return _afresh(followed), np.zeros(len(followed), np.int64)

    def advance(self, memory: Batch, actions: Array, state: Array, signals: Floats) -> Batch:
        followed, positions = cast(tuple[Floats, Ints], memory)
        return _afresh(self._follower.read(followed, signals)), positions + 1

    def allowed(self, memory: Batch, state: Array) -> Bools:
        if self._choices is None:
            return super().allowed(memory, state)
        candidates = np.tile(self._choices, (state.shape[1], 1))
        lasts = self._steps_lasted(memory, state, candidates)
        allowed: Bools = lasts == self.horizon
        if (doomed := ~allowed.any(axis=1)).any():
            own = candidates[doomed] == self._backup_action(state[:, doomed])[:, None]
            allowed[doomed, (2 * lasts[doomed] + own).argmax(axis=1)] = True
        return allowed

    def correct(self, memory: Batch, state: Array, actions: Array) -> Array:
        corrected = actions.copy()
        if (blocked := self._steps_lasted(memory, state, actions[:, None])[:, 0] < self.horizon).any():
            corrected[blocked] = self._replace(take_rows(memory, blocked), state[:, blocked], actions[blocked])
        return corrected

    def _replace(self, memory: Batch, state: Array, actions: Array) -> Array:
        own, rows = self._backup_action(state), np.arange(len(actions))
        if self._choices is not None:
            allowed = self.allowed(memory, state)
            return np.asarray(self._choices[(allowed * (1 + (self._choices == own[:, None]))).argmax(axis=1)])
        shares = _BLENDS.reshape(-1, *[1] * len(self._shape))
        candidates = ((1 - shares) * actions[:, None] + shares * own[:, None]).astype(self._dtype)
        candidates[:, -1] = own
        lasts = self._steps_lasted(memory, state, candidates)
        # The nearest that is clear. If none is, the one that lasts longest, and of those the nearest to the backup's.
        longest = len(_BLENDS) - 1 - lasts[:, ::-1].argmax(axis=1)
        return np.asarray(candidates[rows, np.where(lasts.max(axis=1) == self.horizon, lasts.argmax(axis=1), longest)])

    def _steps_lasted(self, memory: Batch, state: Array, candidates: Array) -> Ints:
        """For candidates of shape (episodes, candidates, ...): the steps before a violation, or the whole horizon."""
        count = candidates.shape[1]
        episodes = np.repeat(np.arange(len(candidates)), count)
        followed, positions = cast(tuple[Floats, Ints], take_rows(memory, episodes))
        ahead = np.asarray(self._forecaster.resume(state).state)[:, episodes]
        actions = candidates.reshape(-1, *self._shape)
        lanes, lasts = np.arange(len(episodes)), np.full(len(episodes), self.horizon)
        backup_memory = self.backup.initial_memory(len(lanes))
        for step in range(self.horizon):
            frame = self._forecaster.step(ahead, actions, positions[lanes] + step + 1)
            followed, ahead = self._follower.read(followed, frame.signals), np.asarray(frame.state)
            index, observations = index_in(followed), frame.observations
            # A forecast that has broken down clears nothing.
            failed = (index == LOST) | (frame.ended & ~self._follower.accepts[index]) | np.isnan(ahead).any(axis=0)
            if (over := failed | frame.ended | (index == WON)).any():
                lasts[lanes[failed]] = step
                lanes, followed, ahead = lanes[~over], followed[~over], ahead[:, ~over]
                observations = take_rows(observations, ~over)
                backup_memory = None if backup_memory is None else take_rows(backup_memory, ~over)
            if not len(lanes) or step + 1 == self.horizon:
                break
            actions, backup_memory = self._ask_backup(observations, backup_memory, len(lanes))
        return lasts.reshape(-1, count)

    def _backup_action(self, state: Array) -> Array:
        count = state.shape[1]
        return self._ask_backup(self._forecaster.resume(state).observations, self.backup.initial_memory(count), count)[
            0
        ]

    def _ask_backup(self, observations: Batch, memory: "Batch | None", count: int) -> "tuple[Array, Batch | None]":
        with nullcontext() if self.backup.thread_safe else _ONE_AT_A_TIME:
            actions, memory = self.backup.act(observations, memory, Draws(np.zeros(count, np.uint64)))
        return np.asarray(actions, self._dtype).reshape(count, *self._shape), memory

    def _digest(self, env: Environment) -> str:
        """A backup's code can hide anywhere, so it counts by what it does on a sample of observations."""
        probes = examples(env.observation_space, _PROBES)
        answers = self._ask_backup(probes, self.backup.initial_memory(_PROBES), _PROBES)[0]
        space = env.action_space
        for action in answers:
            # Scaling a squashed action in float32 can carry it just past an end.
            near = isinstance(space, gym.spaces.Box) and np.allclose(action, np.clip(action, space.low, space.high))
            require(
                near or space.contains(action),
                f"shield.backup returned the action {action}, which is not in {space}.",
            )
        programs = [program.instructions for program in (self._follower.program, self.backup.program) if program]
        layers = self.backup.network.layers if self.backup.network else ()
        tables = (answers, self._follower.following, *(layer.weight for layer in layers))
        return digest((str(self), self.penalty, self.horizon, self.made_for, programs), *tables)


def _afresh(followed: Floats) -> Floats:
    followed[index_in(followed) == LOST] = 0
    return followed


def make_predictive_shield(
    env: Environment,
    spec: Spec,
    settings: PredictiveSettings = _DEFAULTS,
    disturbance: Disturbance = _UNDISTURBED,
    *,
    backup: Policy | None = None,
) -> tuple[PredictiveShield, Result]:
    """Takes no time, so it is its own check. `backup` takes the place of `settings.backup`."""
    env.require_model(_USER)
    shield = PredictiveShield(env, spec, settings, backup or _load_backup(env, settings.backup))
    summary = (
        f"An action passes if a simulation of it, and then of the backup ({shield.backup.name}), shows no violation "
        f"within {shield.horizon} steps. This is not a proof of safety: measure what remains with the monitor or smc."
    )
    assumptions = [
        "Guaranteed only: where the simulation is exact, handing over to the backup after an action that passed "
        f"would keep the formula for {shield.horizon} steps, that action's included.",
        "Not guaranteed: anything beyond shield.horizon, or a start from which the backup fails. If no action is "
        "clear, the shield takes the one that puts the violation off longest.",
    ]
    noise = Noise(disturbance, env)
    if noise.action is not None or noise.push is not None:
        assumptions.append("The simulation leaves out action noise and pushes, so even that guarantee does not hold.")
    horizon = f"{shield.horizon} steps ahead"
    scope = Scope("each state that is met", horizon, str(disturbance), str(shield), "real, through its model")
    return shield, Result(summary, scope=scope, metrics={"horizon": shield.horizon}, assumptions=assumptions)


def _load_backup(env: Environment, name: str) -> Policy:
    try:
        if name == "heuristic":
            return make_agent(env, HeuristicSettings())
        return make_agent(env, PythonSettings(name.removeprefix("python:")) if name.startswith("python:") else name)
    except SafeRLError as error:
        raise SafeRLError(
            f"shield.backup={name} cannot be used. It takes heuristic, an agent's file, or python:file.py:function. "
            f"As an agent it gives: {error}"
        ) from error
