"""The finite model of a Gymnasium environment: its own, or its `P` table once that has matched the real thing."""

import copy
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.toy_text import FrozenLakeEnv

from saferl.core.errors import SafeRLError, require
from saferl.envs.finite.env import FiniteEnv
from saferl.envs.finite.simulator import GivenNumbers
from saferl.envs.gym_simulator import GymEnv
from saferl.finite.game import every_move
from saferl.finite.model import Digit, FiniteModel, uniform_for
from saferl.finite.table import Outcome, TableModel

# Any other wrapper might change observations, actions, rewards or the end, in states that no sample meets.
_HARMLESS = (gym.wrappers.TimeLimit, gym.wrappers.OrderEnforcing, gym.wrappers.PassiveEnvChecker)
_CHECKED_STATES = 600
_CHECKED_STEPS = 1000


def finite_model_of(env: GymEnv) -> FiniteModel:
    """Raises the reason, as a phrase, if there is none."""
    bare: Any = env.unwrapped
    require(isinstance(bare, FiniteEnv) or hasattr(bare, "P"), "it has no table P of transitions")
    while isinstance(env, gym.Wrapper):
        require(type(env) in _HARMLESS, f"the wrapper {type(env).__name__} may change what its transitions say")
        env = env.env
    if isinstance(bare, FiniteEnv):
        return bare.model
    try:
        # A copy, so that the check draws nothing and leaves the user's instance as it is.
        twin = copy.copy(bare)
        twin.render_mode = None
        model = _read_table(twin)
        _check_episodes(model, twin)
        _check_outcomes(model, twin)
    except Exception as error:
        detail = error if isinstance(error, SafeRLError | ValueError) else f"{type(error).__name__}: {error}"
        raise SafeRLError(f"its table P does not describe it ({detail})") from error
    return model


def _read_table(env: Any) -> TableModel:
    spaces = env.observation_space, env.action_space
    require(all(isinstance(s, gym.spaces.Discrete) and s.start == 0 for s in spaces), "its spaces are not Discrete")
    states, actions = (int(space.n) for space in spaces)
    env.reset(seed=0)
    reports_chance = "prob" in env.step(0)[4]

    def outcomes(state: int, action: int) -> Iterator[Outcome]:
        entries = env.P[state][action]
        require(
            abs(sum(entry[0] for entry in entries) - 1) < 1e-9 and all(p >= 0 <= s < states for p, s, _, _ in entries),
            f"P[{state}][{action}] is no distribution over its states",
        )
        for chance, target, reward, terminated in entries:
            extra = {"prob": chance} if reports_chance else {}
            yield Outcome(chance, target, {"reward": reward, "terminated": terminated, **extra})

    signals = {"obs": np.arange(states, dtype=float)}
    if isinstance(env, FrozenLakeEnv):
        signals |= {name: (np.ravel(env.desc) == mark).astype(float) for name, mark in (("hole", b"H"), ("goal", b"G"))}
    names = [f"action {action}" for action in range(actions)]
    starts = np.asarray(env.initial_state_distrib, np.float64)
    # Gymnasium gives whatever is missing to state 0.
    require(abs(starts.sum() - 1) < 1e-9 and starts.min() >= 0, "initial_state_distrib is no distribution")
    return TableModel([Digit(1, signals)], names, outcomes, starts)


def _check_episodes(model: FiniteModel, env: Any) -> None:
    """Random episodes, which can show state that the environment has and the table lacks."""
    generator = np.random.default_rng(0)
    for place in range(min(len(model.starts), _CHECKED_STATES)):
        _reset(model, env, place)
    for _ in range(_CHECKED_STEPS):
        if _step(model, env, int(generator.integers(model.actions)), generator.random()):
            _reset(model, env, int(generator.integers(len(model.starts))))


def _check_outcomes(model: FiniteModel, env: Any) -> None:
    """Every entry of the table or, if it is large, of a sample of its states."""
    sample = np.random.default_rng(0).permutation(model.size)[:_CHECKED_STATES]
    states, actions = every_move(sample, model.actions)
    edges = model.successors(states, actions)
    rows = np.split(model.chances(edges), edges.offsets[1:-1])
    for state, action, chances in zip(states.tolist(), actions.tolist(), rows, strict=True):
        for outcome in range(len(chances)):
            env.s = state
            _step(model, env, action, uniform_for(chances, outcome))


def _reset(model: FiniteModel, env: Any, place: int) -> None:
    GivenNumbers(env, uniform_for(model.start_chances, place))
    observation, _ = env.reset()
    require(observation == env.s == model.starts[place], "a reset does not follow initial_state_distrib")


def _step(model: FiniteModel, env: Any, action: int, number: float) -> bool:
    """Whether the step ended the episode."""
    state = int(env.s)
    (target,), (event,) = model.draw_steps(np.array([state]), np.array([action]), np.array([number]))
    GivenNumbers(env, number)
    observation, reward, terminated, truncated, info = env.step(action)
    seen = {**info, "action": action, "reward": reward, "terminated": terminated}
    require(
        observation == env.s == target
        and not truncated
        and all(seen[name] == values[event] for name, values in model.events.items()),
        f"action {action} in state {state} gave state {observation} and reward {reward}, unlike the table",
    )
    return bool(terminated)
