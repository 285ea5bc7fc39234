"""Batches of points of a Gymnasium space, and the names of their components."""

from collections.abc import Iterator, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from saferl.core.arrays import Array, Batch
from saferl.core.errors import SafeRLError

ARRAY_SPACES = (gym.spaces.Box, gym.spaces.Discrete, gym.spaces.MultiDiscrete, gym.spaces.MultiBinary)


def component_names(prefix: str, space: gym.Space[Any]) -> tuple[str, ...]:
    """`obs` for a scalar, `obs[i]` in row-major order for an array, `obs.key` and `obs[i]` for nested spaces."""
    if isinstance(space, gym.spaces.Dict):
        return tuple(name for key, part in space.items() for name in component_names(f"{prefix}.{key}", part))
    if isinstance(space, gym.spaces.Tuple):
        return tuple(name for i, part in enumerate(space) for name in component_names(f"{prefix}[{i}]", part))
    if not isinstance(space, ARRAY_SPACES):
        raise SafeRLError(
            f"saferl cannot read the space {space}. Wrap the environment so that it uses Box, Discrete, "
            "MultiDiscrete or MultiBinary spaces, or a Dict or Tuple of them."
        )
    return tuple(f"{prefix}[{i}]" for i in range(int(np.prod(space.shape)))) if space.shape else (prefix,)


def stack(space: gym.Space[Any], items: Sequence[Any]) -> Batch:
    """A batch with one row an item."""
    if isinstance(space, gym.spaces.Dict):
        return {key: stack(part, [item[key] for item in items]) for key, part in space.items()}
    if isinstance(space, gym.spaces.Tuple):
        return tuple(stack(part, [item[i] for item in items]) for i, part in enumerate(space))
    return np.array(items, space.dtype).reshape(len(items), *(space.shape or ()))


def leaves(batch: Batch) -> Iterator[Array]:
    if isinstance(batch, dict | tuple):
        for part in batch.values() if isinstance(batch, dict) else batch:
            yield from leaves(part)
    else:
        yield batch


def components(batch: Batch) -> Array:
    """Shape (rows, components), in the order of `component_names`."""
    parts = [leaf.reshape(len(leaf), -1) for leaf in leaves(batch)]
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)
