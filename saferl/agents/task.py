"""How an environment's spaces relate to those that an agent was trained on."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, TypeAlias

import numpy as np
from gymnasium import spaces

from saferl.core.arrays import Array, Batch
from saferl.core.errors import require
from saferl.envs.spaces import stack

Space: TypeAlias = spaces.Space[Any]
Adapter: TypeAlias = Callable[[Any], Any]
# Gym wrote "unbounded" as the largest float32.
_UNBOUNDED = 1e38


class Task(Protocol):
    """All that an agent needs to know of an environment."""

    name: str
    observation_space: Space
    action_space: Space


@dataclass
class Spaces:
    """A `Task` without an environment behind it."""

    name: str
    observation_space: Space
    action_space: Space


def flatten(space: Space, batch: Any) -> Array:
    """One row an item, with discrete values one-hot. Gymnasium and Stable-Baselines3 both flatten so."""
    if isinstance(space, spaces.Dict):
        return np.hstack([flatten(part, batch[key]) for key, part in space.items()])
    if isinstance(space, spaces.Tuple):
        return np.hstack([flatten(part, item) for part, item in zip(space, batch, strict=True)])
    rows: Array = batch.reshape(len(batch), -1)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
        hot = np.zeros((len(rows), sizes.sum()), np.float32)
        np.put_along_axis(hot, rows - np.ravel(space.start) + np.cumsum(sizes) - sizes, 1, axis=1)
        return hot
    return rows


def examples(space: Space, count: int) -> Batch:
    """A batch of points of the space, the same each time."""
    space = copy.deepcopy(space)
    space.seed(0)
    return stack(space, [space.sample() for _ in range(count)])


def is_image(space: Space) -> bool:
    """By Stable-Baselines3's rule, which decides whether it divides by 255."""
    return (
        isinstance(space, spaces.Box)
        and len(space.shape) == 3
        and space.dtype == np.uint8
        and bool(np.all(space.low == 0) and np.all(space.high == 255))
    )


def parts(space: Space) -> list[Space]:
    return list(space.values()) if isinstance(space, spaces.Dict) else [space]


def observation_adapter(task: Task, trained: Space, agent: str, check_bounds: bool) -> Adapter:
    """From the environment's batches to those of the space that the agent was trained on."""
    actual = task.observation_space
    flat = isinstance(trained, spaces.Box) and len(trained.shape) == 1 and not _fits(actual, trained, bounds=False)
    compared = spaces.flatten_space(actual) if flat else actual
    mismatch = f"{agent} was trained on the observations {trained}, but {task.name} has {actual}. "
    require(
        _fits(compared, trained, bounds=False),
        mismatch + "Choose the environment that it was trained on, with the same env.wrappers.",
    )
    require(
        _fits(compared, trained, bounds=check_bounds),
        mismatch + "If the environment is the right one despite its bounds, set agent.check_bounds=false.",
    )
    return partial(flatten, actual) if flat else partial(_adapt, actual, trained)


def action_offset(task: Task, trained: Space, agent: str) -> "Array | int":
    """What to add to the agent's action: Stable-Baselines3 counts from 0 where an environment may not."""
    actual = task.action_space
    fits = _fits(actual, trained, bounds=False)
    if fits and isinstance(actual, spaces.Box) and isinstance(trained, spaces.Box):
        fits = np.allclose([actual.low, actual.high], [trained.low, trained.high])
    require(
        fits,
        f"{agent} was trained on the actions {trained}, but {task.name} has {actual}. "
        "Choose the environment that it was trained on, with the same env.wrappers.",
    )
    return first_action(actual) - first_action(trained)


def first_action(space: Space) -> "Array | int":
    return getattr(space, "start", 0)


def _fits(actual: Space, trained: Space, *, bounds: bool) -> bool:
    match actual, trained:
        case spaces.Dict() as one, spaces.Dict() as other:
            return one.keys() == other.keys() and all(_fits(one[key], other[key], bounds=bounds) for key in one.keys())  # noqa: SIM118
        case spaces.Box() as one, spaces.Box() as other:
            if one.shape != other.shape:
                return _is_transposed(one, other)
            ends = np.array([[one.low, one.high], [other.low, other.high]], np.float64)
            return not bounds or bool(np.all(np.isclose(*ends) | (np.abs(ends).max(axis=0) > _UNBOUNDED)))
        case spaces.Discrete() as one, spaces.Discrete() as other:
            return bool(one.n == other.n)
        case spaces.MultiDiscrete() as one, spaces.MultiDiscrete() as other:
            return np.array_equal(one.nvec, other.nvec)
    return type(actual) is type(trained) and actual.shape == trained.shape


def _is_transposed(actual: spaces.Box, trained: spaces.Box) -> bool:
    """Stable-Baselines3 trains on images with their channels first."""
    return is_image(actual) and trained.shape == (actual.shape[2], *actual.shape[:2])


def _adapt(actual: Any, trained: Any, batch: Any) -> Batch:
    if isinstance(trained, spaces.Dict):
        return {key: _adapt(actual[key], part, batch[key]) for key, part in trained.items()}
    if isinstance(trained, spaces.Discrete | spaces.MultiDiscrete):
        return np.asarray(batch - actual.start + trained.start)
    return np.asarray(batch if actual.shape == trained.shape else batch.transpose(0, 3, 1, 2))
