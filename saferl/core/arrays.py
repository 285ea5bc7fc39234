"""Names for array types, and batches of observations."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Floats: TypeAlias = NDArray[np.float64]
Floats32: TypeAlias = NDArray[np.float32]
Ints: TypeAlias = NDArray[np.int64]
Bools: TypeAlias = NDArray[np.bool_]
Keys: TypeAlias = NDArray[np.uint64]

# One row an episode. Dict and Tuple spaces nest as they do in Gymnasium's vector environments.
Batch: TypeAlias = "Array | dict[str, Batch] | tuple[Batch, ...]"


def for_kernel(array: Array, dtype: type[np.floating]) -> Array:
    """Contiguous and writable, so that a kernel is compiled once. `np.require` takes longer than a small kernel."""
    return array if array.dtype == dtype and array.flags.carray else np.array(array, dtype, order="C")


def map_batch(function: Callable[[Array], Array], batch: Batch) -> Batch:
    """Apply `function` to every array of a batch."""
    if isinstance(batch, dict):
        return {key: map_batch(function, part) for key, part in batch.items()}
    if isinstance(batch, tuple):
        return tuple(map_batch(function, part) for part in batch)
    return function(batch)


def take_rows(batch: Batch, rows: Ints | Bools | int) -> Batch:
    """The given rows of a batch, or one item if `rows` is one index."""
    return map_batch(lambda array: array[rows], batch)
