"""Checks a model against the real environment. Proofs about a wrong model would be wrong, so a mismatch is refused."""

import copy
import math
import random
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from saferl.bounds.rounding import FLOAT32
from saferl.core.arrays import Floats
from saferl.core.errors import SafeRLError
from saferl.core.expr import Op
from saferl.core.program import Program
from saferl.envs.model import ModelGraph

RESETS = 64
STEPS = 512
_UNIFORM_RESETS = 1024
# The chance that one test of `uniform_start` refuses resets that are uniform.
_FALSE_ALARM = 1e-9
# Above the rounding of an environment that computes in float32, far below any slip in an equation.
_TOLERANCE = 1e-5


def check_model(model: ModelGraph, env: gym.Env[Any, Any], cost_key: str | None) -> dict[str, float]:
    """Compare resets, and steps from the start box, from the domain and along episodes.

    Returns the largest difference seen in each signal after one step. A sample shows a mismatch, never its absence.
    """
    try:
        _check_resets(model, env)
        if model.source.uniform_start:
            _check_uniform(model, env)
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


def _check_uniform(model: ModelGraph, env: gym.Env[Any, Any]) -> None:
    """Simulation draws such starts itself, so every rate would be about the wrong distribution."""
    states = []
    for seed in range(_UNIFORM_RESETS):
        env.reset(seed=seed)
        states.append(model.source.get_state(env))
    wide = model.start.radius > 0
    shares = (np.array(states) - model.start.low)[:, wide] / (2 * model.start.radius[wide])
    ordered, surprise = np.sort(shares, axis=0), math.log(2 / _FALSE_ALARM) / _UNIFORM_RESETS
    # The DKW band, the chance of an empty end, and Hoeffding's bound on products that lie in [-1/4, 1/4].
    band = math.sqrt(surprise / 2)
    uneven = np.abs(ordered - np.linspace(0, 1, _UNIFORM_RESETS)[:, None]) > band
    padded = np.maximum(ordered[0], 1 - ordered[-1]) > surprise
    linked = np.abs(np.triu((shares - 0.5).T @ (shares - 0.5), 1)) / _UNIFORM_RESETS > band / 2
    for index in np.flatnonzero(wide)[uneven.any(axis=0) | padded | linked.any(axis=0)]:
        raise _mismatch(
            model,
            f"it sets uniform_start, but resets do not draw {model.state_names[index]} uniformly and independently "
            "from its start range",
        )


def compared_signals(model: ModelGraph) -> list[str]:
    """Those that the real environment yields too. Reward and cost come last."""
    optional = [name for name in ("reward", "cost") if name in model.after_step]
    return [*model.state_names, *model.observation_names, "terminated", "truncated", *optional]


def _check_steps(model: ModelGraph, env: gym.Env[Any, Any], cost_key: str | None) -> dict[str, float]:
    names = [name for name in compared_signals(model) if name != "cost" or cost_key is not None]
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
        before = _random_state(env)
        observation, reward, terminated, truncated, info = env.step(action)
        # However rarely chance changes a step, a proof would then be wrong. No sample could rule that out.
        if _random_state(env) != before:
            raise _mismatch(
                model,
                "a step draws random numbers, and a model has none. Take the noise out of the environment, and "
                "state it as a disturbance",
            )
        values = [*model.source.get_state(env), *np.ravel(observation), terminated, truncated]
        values += [reward] if "reward" in names else []
        values += [info[cost_key]] if "cost" in names and cost_key is not None else []
        real.append(values)
        if terminated or truncated:
            position = 0
    return compare_steps(model, names, np.array(inputs), np.array(real, np.float64))


def _random_state(env: gym.Env[Any, Any]) -> object:
    """Changes with a draw from the environment's generator, or from a global one."""
    own = getattr(env.unwrapped.np_random, "bit_generator", None)
    return repr(own and own.state), np.random.get_state(legacy=False)["state"]["pos"], random.getstate()  # noqa: NPY002


def compare_steps(model: ModelGraph, names: Sequence[str], inputs: Floats, seen: Floats) -> dict[str, float]:
    """A row for each step: the model's `step_inputs`, and the real values of `names`, from `compared_signals`.

    Returns the largest difference in each. That of an observation is its own, given the real state.
    """
    predicted = Program(model.step_inputs, [model.after_step[name] for name in names])(inputs.T).T
    for index, column in np.argwhere(~_close(predicted, seen)):
        given = ", ".join(f"{name}={value:.6g}" for name, value in zip(model.step_inputs, inputs[index], strict=True))
        raise _mismatch(
            model,
            f"for {given} it gives {names[column]}={predicted[index, column]:.9g}, "
            f"but the environment gives {seen[index, column]:.9g}",
        )
    size = len(model.state_names)
    observed = slice(size, size + len(model.observation))
    predicted[:, observed] = model.observe(seen[:, :size].T).T
    differences = np.abs(predicted - seen)
    # Bounds on a cast to float32 leave room for a last bit or two.
    room = FLOAT32 / 2 * np.abs(seen[:, observed]) * [value.op is Op.FLOAT32 for value in model.observation]
    differences[:, observed] *= differences[:, observed] > room
    return dict(zip(names, np.fmax.reduce(differences, initial=0.0).tolist(), strict=True))


def _close(predicted: Floats, real: Floats) -> Any:
    return np.isclose(predicted, real, rtol=_TOLERANCE, atol=_TOLERANCE / 10)


def _mismatch(model: ModelGraph, detail: str) -> SafeRLError:
    return SafeRLError(
        f"The model {type(model.source).__name__} does not match the environment: {detail}. "
        "Correct the model, or leave it out to treat the environment as a black box."
    )
