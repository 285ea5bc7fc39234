"""Gymnasium's spaces as JSON, and back."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from saferl.agents.task import Space


def describe_space(space: Space) -> dict[str, Any]:
    match space:
        case spaces.Dict():
            return {"Dict": [(key, describe_space(part)) for key, part in space.items()]}
        case spaces.Tuple():
            return {"Tuple": [describe_space(part) for part in space]}
        case spaces.Box():
            # As text, since JSON has no infinity.
            return {"Box": [space.low.astype(str).tolist(), space.high.astype(str).tolist(), str(space.dtype)]}
        case spaces.Discrete():
            return {"Discrete": [int(space.n), int(space.start)]}
        case spaces.MultiDiscrete():
            return {"MultiDiscrete": [space.nvec.tolist(), space.start.tolist()]}
    return {"MultiBinary": space.shape}


def restore_space(record: Mapping[str, Any]) -> Space:
    match record:
        case {"Dict": pairs}:
            return spaces.Dict([(key, restore_space(part)) for key, part in pairs])
        case {"Tuple": items}:
            return spaces.Tuple(map(restore_space, items))
        case {"Box": [low, high, dtype]}:
            return spaces.Box(np.array(low).astype(dtype), np.array(high).astype(dtype), dtype=dtype)
        case {"Discrete": [count, start]}:
            return spaces.Discrete(count, start=start)
        case {"MultiDiscrete": [counts, start]}:
            return spaces.MultiDiscrete(counts, start=start)
    return spaces.MultiBinary(record["MultiBinary"])
