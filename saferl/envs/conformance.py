"""Checks a model against the real environment. Proofs about a wrong model would be wrong, so a mismatch is refused."""

import copy
from typing import Any

import gymnasium as gym
import numpy as np

from saferl.core.arrays import Floats
from saferl.core.errors import SafeRLError
from saferl.core.program import Program
from saferl.envs.model import ModelGraph

RESETS = 64
STEPS = 512
# Above the rounding of an environment that computes in float32, far below any slip in an equation.
_TOLERANCE = 1e-5


def check_model(model: ModelGraph, env: gym.Env[Any, Any], cost_key: str | None) -> Floats:
    """Compare resets, and steps from the start box, from the domain and along episodes.

    Returns the largest difference seen in each state variable after one step. A sample shows a mismatch, never its
    absence.
    """
    try:
        _check_resets(model, env)
        return _check_steps(model, env, cost_key)
    except SafeRLError:
        raise
    except Exception as error:
        raise _mismatch(
            model, f"driving it raised {type(error).__name__}: {error}. Check get_state and set_state"
        ) from error


def _check_resets(model: ModelGraph, env: gym.Env[Any, Any]) -> None:
    for seed in range(RESETS):
        observation, _ = env.reset(seed=seed)
        state = model.source.get_state(env)
        if not model.start.contains(state):
            raise _mismatch(model, f"a reset gave the state {state.tolist()}, which lies outside its start ranges")
        if not _close(model.observe(state[:, None])[:, 0], np.ravel(observation)).all():
            raise _mismatch(model, f"in the state {state.tolist()} the real observation is {observation}")


def _check_steps(model: ModelGraph, env: gym.Env[Any, Any], cost_key: str | None) -> Floats:
    names = [*model.state_names, *model.observation_names, "terminated", "truncated"]
    names += ["reward"] if "reward" in model.after_step else []
    names += ["cost"] if "cost" in model.after_step and cost_key is not None else []
    generator = np.random.default_rng(0)
    actions = copy.deepcopy(env.action_space)
    actions.seed(0)
    inputs, real = [], []
    position = 0
    for index in range(STEPS):
        # The first half takes single steps from scattered states. The second follows episodes, which shows state
        # that the environment has and the model lacks.
        if position == 0 or index <= STEPS // 2:
            position = 0
            env.reset(seed=index)
            if index < STEPS // 2:
                model.source.set_state(env, model.domain.at(generator.random(len(model.state_names))))
        position += 1
        action = actions.sample()
        inputs.append(np.concatenate([model.source.get_state(env), np.ravel(action), [position]]))
        observation, reward, terminated, truncated, info = env.step(action)
        values = [*model.source.get_state(env), *np.ravel(observation), terminated, truncated]
        values += [reward] if "reward" in names else []
        values += [info[cost_key]] if "cost" in names and cost_key is not None else []
        real.append(values)
        if terminated or truncated:
            position = 0

    predicted = Program(model.step_inputs, [model.after_step[name] for name in names])(np.array(inputs).T).T
    seen = np.array(real, np.float64)
    for index, column in np.argwhere(~_close(predicted, seen)):
        given = ", ".join(f"{name}={value:.6g}" for name, value in zip(model.step_inputs, inputs[index], strict=True))
        raise _mismatch(
            model,
            f"for {given} it gives {names[column]}={predicted[index, column]:.9g}, "
            f"but the environment gives {seen[index, column]:.9g}",
        )
    differences: Floats = np.abs(predicted - seen)[:, : len(model.state_names)].max(axis=0)
    return differences


def _close(predicted: Floats, real: Floats) -> Any:
    return np.isclose(predicted, real, rtol=_TOLERANCE, atol=_TOLERANCE / 10)


def _mismatch(model: ModelGraph, detail: str) -> SafeRLError:
    return SafeRLError(
        f"The model {type(model.source).__name__} does not match the environment: {detail}. "
        "Correct the model, or leave it out to treat the environment as a black box."
    )
